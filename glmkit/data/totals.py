"""Telling a row of totals from a row of data."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from glmkit.errors import DataWarning, warn

_TOTAL = re.compile(r"((grand|sub)[ -]?)?(totals?|sum|summe|gesamt)\b:?", re.IGNORECASE)
#: Totals are often rounded.
_SUM_TOLERANCE = 1e-4


def label_in(row: Iterable[object]) -> str | None:
    """The cell that calls this row a total."""
    return next(filter(_TOTAL.fullmatch, (str(cell).strip() for cell in row)), None)


def summed_columns(frame: pd.DataFrame) -> int:
    """In how many columns the last row holds the sum of three or more rows above it."""
    count = 0
    for _, column in frame.items():
        if column.dtype.kind in "iuf" and len(column) > 3:
            values = column.to_numpy()
            total = float(np.nansum(values[:-1]))
            if abs(float(values[-1]) - total) <= _SUM_TOLERANCE * abs(total):
                count += int(np.count_nonzero(np.nan_to_num(values[:-1])) > 2)
    return count


def warn_of_totals(frame: pd.DataFrame, summed: int) -> None:
    if summed >= 2 or (summed and frame.tail(1).select_dtypes("number").count().sum() == 1):
        warn(
            f"Line {frame.index[-1]} holds the sums of the rows above it. Remove it if it is a "
            "Total.",
            DataWarning,
        )
    for name, column in frame.items():
        if column.dtype.kind == "O" and len(column) > 3:
            for label in filter(_TOTAL.fullmatch, map(str, column.unique().tolist())):
                warn(
                    f"Line {(column == label).idxmax()} has {label!r} in column {name!r}, and was "
                    "read as data. Remove it if it is a totals row.",
                    DataWarning,
                )
