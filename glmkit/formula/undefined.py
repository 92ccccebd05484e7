"""How a function of a formula says that it has no value on some rows, which it cannot name."""

from typing import Any

import numpy as np

from glmkit._util.arrays import Array
from glmkit.errors import DataError


class UndefinedRow(Exception):
    """An expression has no value on the row at this position."""


class UnlistedRows(Exception):
    """The rows in this mask belong to none of a factor's levels, which the text describes."""


class UnlistedError(DataError):
    """`UnlistedRows`, worded for the user. Scoring with unseen= recovers from it."""

    rows: Array


def defined(values: Any) -> Any:
    """NaN would compare as False and so pass unnoticed."""
    if isinstance(values, np.ndarray) and values.dtype.kind == "f" and np.isnan(values).any():
        raise UndefinedRow(int(np.argwhere(np.atleast_1d(np.isnan(values)))[0, 0]))
    return values


class WrongKind(ValueError):
    """Holds the place of an argument, and the rest of a sentence that begins with its name."""
