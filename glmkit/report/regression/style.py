"""What a regression table shows, and how it rounds."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from glmkit.report.journal import figure

#: Beyond these, an exponent reads better than a row of zeros.
_MOST_DECIMALS = 6
_LARGEST_IN_FULL = 1e9


@dataclass(frozen=True)
class Style:
    """The options of `regression_table`, checked."""

    labels: Mapping[Any, str]
    keep: tuple[str, ...] | None
    drop: tuple[str, ...]
    collapse: tuple[str, ...]
    intercept: bool
    uncertainty: str
    p_values: bool | str
    #: From the largest down.
    stars: tuple[float, ...]
    counts: bool
    statistics: tuple[str, ...]
    ci: str
    alpha: float
    digits: int | None

    def mark(self, p: float) -> str:
        return "*" * sum(p < cut for cut in self.stars)

    def rounded(self, value: float, error: float, is_ratio: bool) -> str:
        """To `digits` decimals, or to as many as the error of its estimate calls for."""
        decimals = _decimals(value, error, is_ratio) if self.digits is None else self.digits
        is_tiny = self.digits is None and decimals > _MOST_DECIMALS
        if is_tiny or (value == 0 and not error > 0) or not abs(value) < _LARGEST_IN_FULL:
            return figure(value, error)
        return f"{value:z,.{decimals}f}".replace("-", "−")


def _decimals(value: float, error: float, is_ratio: bool) -> int:
    def showing(digits: int, size: float) -> int:
        return digits - 1 - int(np.floor(np.log10(size))) if 0 < size < np.inf else 0

    if is_ratio:  # two are usual, but 1.00 (1.00 to 1.00) says nothing
        needed = max(showing(1, error), showing(2, value))
        return max(needed, 0 if value >= 100 else 2)
    size = error if error > 0 else abs(value)
    return 0 if size >= 10 else max(showing(2, size), min(showing(3, size), 3))
