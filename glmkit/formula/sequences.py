"""R's ways of writing a vector of constants: c(), a:b and seq()."""

from typing import Any

import numpy as np

from glmkit._util import limits
from glmkit.errors import LimitError

# R's allowance for rounding, by which seq(0, 0.3, 0.1) reaches 0.3.
_FUZZ = 1e-10


def nested_list(*items: Any) -> list[Any]:
    """Python's [...], in which a list of lists is a matrix."""
    return [item.tolist() if isinstance(item, np.ndarray | np.generic) else item for item in items]


def combine(*items: Any) -> list[Any]:
    """R's c(), which joins vectors end to end."""
    flat = []
    for item in nested_list(*items):
        if isinstance(item, list | tuple | range):
            flat.extend(combine(*item))
        elif item is not None:
            flat.append(item)
    return flat


def seq(first: Any = None, to: Any = None, by: Any = None, **options: Any) -> list[Any]:
    """R's seq(from, to, by) and seq(from, to, length.out=). Whole numbers stay whole."""
    first = options.pop("from", first)
    count = options.pop("length_out", None)
    given = [value for value in (first, to, by, count) if value is not None]
    if options or first is None or to is None or len(given) > 3:
        raise ValueError("write seq(from, to, by) or seq(from, to, length.out=5)")
    if any(np.ndim(value) or not np.isfinite(value) for value in given):
        raise ValueError("a range runs between two finite numbers")
    if count is not None:
        _refuse_too_many(count - 1)
        return _whole_if_possible(np.linspace(first, to, int(np.ceil(count))))
    if by is None:
        by = 1 if first <= to else -1
    if by == 0 or (to - first) / by < 0:
        raise ValueError("its step does not lead from its start to its end")
    steps = int((to - first) / by + _FUZZ)
    _refuse_too_many(steps)
    values = first + by * np.arange(steps + 1)
    return _whole_if_possible(np.minimum(values, to) if by > 0 else np.maximum(values, to))


def _whole_if_possible(values: Any) -> list[Any]:
    return [int(value) for value in values] if (values % 1 == 0).all() else list(values.tolist())


def _refuse_too_many(steps: float) -> None:
    if steps > limits.SEQUENCE_STEPS:
        raise LimitError(
            f"A range has {steps:,.0f} steps; the limit is {limits.SEQUENCE_STEPS:,}. Compare with "
            "its ends instead, as in a <= x & x <= b."
        )
