"""What values a response may take."""

from collections.abc import Iterator
from enum import Enum
from typing import NamedTuple

import numpy as np

from glmkit._util.arrays import Array

#: A product this near a whole number is that number.
WHOLE = 1e-7


class ResponseKind(Enum):
    """Names the class in `glmkit.model` that learns, checks and words such a response."""

    AMOUNT = "amount"
    COUNT = "count"
    SHARE = "share"
    BINARY = "binary"
    CLASSES = "classes"
    ORDERED = "ordered"
    SHARES = "shares"

    @property
    def is_vector(self) -> bool:
        """Whether y has a column for each class."""
        return self in (ResponseKind.CLASSES, ResponseKind.ORDERED, ResponseKind.SHARES)


class Violation(NamedTuple):
    """The responses that break one rule of a family's support."""

    rows: Array
    rule: str
    remedy: str = ""


def fractional(values: Array) -> Array:
    """Where values are not whole numbers, allowing for the rounding of a product."""
    if np.array_equal(whole := np.rint(values), values):
        return np.zeros(values.shape, dtype=bool)
    return np.asarray(np.abs(values - whole) > WHOLE * np.maximum(np.abs(values), 1))


def count_violations(y: Array, title: str, whole: bool = True) -> Iterator[Violation]:
    """The rules for counts."""
    yield Violation(y < 0, f"a {title} response cannot be negative", 'use family="gaussian"')
    if whole:
        yield Violation(
            fractional(y),
            f"a {title} response is a whole number",
            'model the count with exposure=, or use family="quasipoisson" for rates and amounts',
        )
