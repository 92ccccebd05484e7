"""The allow-list: the operators, constants and stateless functions that a formula may use."""

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from glmkit._util.arrays import Array
from glmkit.data.columns import Labels, as_labels, plain
from glmkit.data.text import parse_dates
from glmkit.errors import listing


class UndefinedRow(Exception):
    """An expression has no value on the row at this position."""


def defined(values: Any) -> Any:
    """NaN would compare as False and so pass unnoticed."""
    if isinstance(values, np.ndarray) and values.dtype.kind == "f" and np.isnan(values).any():
        raise UndefinedRow(int(np.argwhere(np.atleast_1d(np.isnan(values)))[0, 0]))
    return values


def _log(x: Array, base: float | None = None) -> Array:
    return np.log(x) if base is None else np.log(x) / np.log(base)


def _arithmetic(binary: Callable[..., Any], unary: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands: (binary if len(operands) == 2 else unary)(*operands)


def _cut(
    x: Array, breaks: Any, labels: Any = None, right: bool = True, include_lowest: bool = False
) -> Labels:
    if np.ndim(breaks) != 1 or len(breaks) < 2 or not (np.diff(breaks) > 0).all():
        raise ValueError("give its breaks in rising order, as in cut(age, c(0, 40, 65, Inf))")
    codes = np.searchsorted(breaks, x, side="left" if right else "right") - 1
    if include_lowest:
        codes[x == breaks[0 if right else -1]] = 0 if right else len(breaks) - 2
    if (outside := (codes < 0) | (codes > len(breaks) - 2)).any():
        raise UndefinedRow(int(outside.argmax()))
    names = [(f"({a:g},{b:g}]" if right else f"[{a:g},{b:g})") for a, b in pairwise(breaks)]
    if include_lowest:
        at = 0 if right else -1
        names[at] = f"[{names[at][1:-1]}]"
    return _factor(Labels(codes, tuple(names), ordered=True), labels=labels, levels=names)


#: Their arguments become floats first, so that no integer overflows and 9**9**9 cannot hang.
NUMERIC: dict[str, Callable[..., Any]] = {
    "+": _arithmetic(np.add, np.positive),
    "-": _arithmetic(np.subtract, np.negative),
    **{"*": np.multiply, "/": np.divide, "**": np.power, "%": np.mod, "//": np.floor_divide},
    **{
        name: getattr(np, name)
        for name in [
            "log2",
            "log10",
            "log1p",
            "exp",
            "expm1",
            "sqrt",
            "abs",
            "sign",
            "floor",
            "trunc",
        ]
    },
    **{name: getattr(np, name) for name in ["sin", "cos", "tan", "sinh", "cosh", "tanh"]},
    **{
        "asin": np.arcsin,
        "acos": np.arccos,
        "atan": np.arctan,
        "asinh": np.arcsinh,
        "ceiling": np.ceil,
    },
    **{
        "qlogis": special.logit,
        "plogis": special.expit,
        "qnorm": special.ndtri,
        "pnorm": special.ndtr,
    },
    "log": _log,
    "round": lambda x, digits=0: np.round(x, int(digits)),
    "pmin": lambda *values: reduce(np.minimum, values),
    "pmax": lambda *values: reduce(np.maximum, values),
    "offset": lambda x: x,
    "cbind": lambda *columns: np.column_stack(columns),
    "cut": _cut,
    "np.clip": lambda x, low, high: np.clip(x, low, high),
}


def numpy_function(name: str) -> Callable[..., Any] | None:
    """An elementwise numpy ufunc, by a name such as np.log."""
    module, _, attribute = name.partition(".")
    function = vars(np).get(attribute) if module in ("np", "numpy") else None
    if not isinstance(function, np.ufunc) or function.signature or function.nout != 1:
        return None
    return function


def _objects(value: Any) -> Any:
    return np.array(value.levels, dtype=object)[value.codes] if isinstance(value, Labels) else value


def _compare(test: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    sides = [defined(left), defined(right)]
    if any(getattr(side, "dtype", np.dtype(float)).kind == "M" for side in sides):
        return test(
            *(np.datetime64(side) if isinstance(side, str) else _dates(side) for side in sides)
        )
    is_text = [
        isinstance(s, str) or (isinstance(s, Labels) and isinstance(s.levels[0], str))
        for s in sides
    ]
    if is_text[0] != is_text[1]:
        raise ValueError("it compares text with a number")
    if is_text[0] and test not in (operator.eq, operator.ne):
        raise ValueError("text has no order. Use == or %in%, or days() for dates")
    if isinstance(left, Labels) and np.isscalar(right):
        return np.array([test(level, right) for level in left.levels])[left.codes]
    return np.asarray(test(*map(_objects, sides)), dtype=bool)


def _member(x: Any, choices: Any) -> Array:
    tests = (_compare(operator.eq, x, plain(choice)) for choice in np.atleast_1d(choices))
    return np.asarray(reduce(np.logical_or, tests))


def _truth(value: Any) -> Any:
    if isinstance(value, Labels | str):
        raise ValueError("text is neither true nor false. Compare it, as in g == 'a'")
    return np.asarray(defined(value), dtype=bool)


def _ifelse(test: Any, yes: Any, no: Any) -> Any:
    chosen = np.where(_truth(test), _objects(yes), _objects(no))
    return as_labels(chosen.astype(object)) if chosen.dtype.kind in "OU" else chosen


def _contrast(kind: str, *args: Any, **options: Any) -> dict[str, Any]:
    """One of patsy's codings, as plain data. Each takes at most one argument."""
    given = [*args, *options.values()]
    if len(given) > (kind in ("Treatment", "Sum", "Poly")) or set(options) - {
        "reference",
        "omit",
        "scores",
    }:
        raise ValueError(f"{kind} does not take these arguments")
    return {"kind": kind, "argument": np.asarray(given[0]).tolist() if given else None}


def _factor(x: Any, levels: Any = None, labels: Any = None, ordered: bool = False) -> Labels:
    column = as_labels(defined(x))
    if levels is not None:
        wanted = [plain(level) for level in levels]
        position = {level: at for at, level in enumerate(wanted)}
        codes = np.array([position.get(level, -1) for level in column.levels])[column.codes]
        if (codes < 0).any():
            absent = (column.levels[code] for code in np.unique(column.codes[codes < 0]))
            raise ValueError(f"its levels leave out {listing(absent)}")
        column = Labels(codes, tuple(wanted), ordered=True)
    if labels is not None:
        if levels is None or len(set(labels)) != len(column.levels):
            raise ValueError("labels need levels, and one distinct label for each")
        column = replace(column, levels=tuple(map(plain, labels)))
    coding = {"contrast": _contrast("Poly")} if ordered else {}
    return replace(column, coding={**(column.coding or {}), **coding})


def _categorical(data: Any, contrast: Any = None, levels: Any = None) -> Labels:
    column = _factor(data, levels)
    if contrast is None:
        return column
    if not isinstance(contrast, dict):
        matrix = np.array(contrast, dtype=float)
        if matrix.ndim != 2:
            raise ValueError("a contrast is Treatment, Sum, Helmert, Poly, Diff or a matrix")
        contrast = {"kind": "matrix", "argument": matrix.tolist()}
    return replace(column, coding={**(column.coding or {}), "contrast": contrast})


def _relevel(x: Any, ref: Any) -> Labels:
    column = _factor(x)
    return replace(column, coding={**(column.coding or {}), "first": plain(ref)})


def _dates(x: Any) -> Array:
    values = parse_dates(x, "the column") if isinstance(x, Labels) else np.asarray(x)
    if values.dtype.kind not in "Mm":
        raise ValueError("it needs dates")
    return values


def _days(x: Any) -> Array:
    """Days since 1970, or the length of a duration in days."""
    values = _dates(x)
    elapsed = values - np.datetime64("1970-01-01") if values.dtype.kind == "M" else values
    return np.asarray(elapsed / np.timedelta64(1, "D"))


def _date_part(part: str, x: Any) -> Array:
    return np.asarray(getattr(pd.DatetimeIndex(_dates(x)), part), dtype=np.int64) + (
        part == "weekday"
    )


def _as_numeric(x: Any) -> Array:
    if isinstance(x, Labels):  # the labels' own values; R would give their codes
        return np.array(x.levels, dtype=object)[x.codes].astype(float)
    return _days(x) if np.asarray(x).dtype.kind in "Mm" else np.asarray(x, dtype=float)


def _combine(*items: Any) -> list[Any]:
    return [item.tolist() if isinstance(item, np.ndarray | np.generic) else item for item in items]


_CONTRASTS = ("Treatment", "Sum", "Helmert", "Poly", "Diff")
_COMPARISONS = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"}

GENERAL: dict[str, Callable[..., Any]] = {
    **{symbol: partial(_compare, getattr(operator, name)) for symbol, name in _COMPARISONS.items()},
    "&": lambda left, right: _truth(left) & _truth(right),
    "|": lambda left, right: _truth(left) | _truth(right),
    "!": lambda value: ~_truth(value),
    "%in%": _member,
    "I": lambda value: value,
    "c": _combine,
    **{"ifelse": _ifelse, "np.where": _ifelse, "numpy.where": _ifelse},
    **{"C": _categorical, "factor": _factor, "as.factor": _factor, "relevel": _relevel},
    "as.numeric": _as_numeric,
    "as.integer": lambda x: np.trunc(_as_numeric(x)),
    "days": _days,
    **{part: partial(_date_part, part) for part in ("year", "month", "weekday", "hour")},
    **{kind: partial(_contrast, kind) for kind in _CONTRASTS},
}

CONSTANTS: dict[str, Any] = {
    **dict.fromkeys(["TRUE", "True", "T"], True),
    **dict.fromkeys(["FALSE", "False", "F"], False),
    **dict.fromkeys(["NULL", "None"], None),
    **{"pi": np.pi, "np.pi": np.pi, "np.e": np.e, "Inf": np.inf, "np.inf": np.inf},
    **{kind: _contrast(kind) for kind in _CONTRASTS},
    **{f"contr.{kind.lower()}": _contrast(kind) for kind in _CONTRASTS[:4]},
}
