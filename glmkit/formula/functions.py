"""The allow-list: the operators, constants and stateless functions that a formula may use."""

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from glmkit._util.arrays import Array
from glmkit.data.columns import Labels, Numeral, as_labels, plain
from glmkit.data.text import parse_dates
from glmkit.errors import quote
from glmkit.formula.categorical import CONTRASTS, contrast, cut, factor, relevel, with_contrast
from glmkit.formula.sequences import combine, seq
from glmkit.formula.undefined import WrongKind, defined


def _log(x: Array, base: Any = None) -> Array:
    if base is None:
        return np.log(x)
    if np.ndim(base) == 0 and base in (2, 10):  # exact, as in R, so that log(1000, 10) is 3
        return np.log2(x) if base == 2 else np.log10(x)
    return np.asarray(np.log(x) / np.log(base))


def _clip(x: Array, low: Any = None, high: Any = None, **named: Any) -> Array:
    """numpy's clip(), in which None is no bound."""
    low = named.pop("a_min", named.pop("min", low))
    high = named.pop("a_max", named.pop("max", high))
    if named:
        raise ValueError("write np.clip(x, low, high)")
    return np.asarray(np.clip(x, -np.inf if low is None else low, np.inf if high is None else high))


def _arithmetic(binary: Callable[..., Any], unary: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands: (binary if len(operands) == 2 else unary)(*operands)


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
        "acosh": np.arccosh,
        "atanh": np.arctanh,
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
    "pmin": lambda *values, na_rm=False: reduce(np.minimum, values),
    "pmax": lambda *values, na_rm=False: reduce(np.maximum, values),
    "offset": lambda x: x,
    "cbind": lambda *columns: np.column_stack(columns),
    "np.clip": _clip,
    "numpy.clip": _clip,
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


def is_text(value: Any) -> bool:
    """Whether a constant, a vector of them or a column is text."""
    if isinstance(value, Labels):
        value = value.levels[:1]
    return any(map(is_text, value)) if isinstance(value, list | tuple) else isinstance(value, str)


def _text_against_number(sides: list[Any]) -> ValueError:
    clash = "so this compares text with a number"
    for at, side in enumerate(sides):
        if isinstance(side, Labels) and is_text(side):
            advice = f"holds labels, {clash}. Compare it with one, such as {quote(side.levels[0])}"
            if side.ordered:
                advice += ". In a Stata or SPSS file, the value labels replace the codes"
            return WrongKind(at, advice)
    return WrongKind(
        int(is_text(sides[0])),
        f"holds numbers, {clash}. Leave out the quotes, or load the column as text",
    )


def refuse_respelt(place: int, column: Any, texts: Any) -> None:
    """A file's 1.0 is meant by "1", and its 400 by "00400", though as text they differ."""
    if not isinstance(column, Labels) or not isinstance(texts, str | list | tuple):
        return
    wanted = [text for text in combine(texts) if isinstance(text, str)]
    meant = {float(text): text for text in wanted if text.removeprefix("-").isdecimal()}
    for level in column.levels:
        if isinstance(level, Numeral) and level in meant and level.text not in wanted:
            raise WrongKind(
                place,
                f"has {level.text} in the file, which is not written as {meant[level]!r} is. Spell "
                "them alike, or leave out the quotes to compare numbers",
            )


def _compare(test: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    sides = [defined(left), defined(right)]
    is_equality = test in (operator.eq, operator.ne)
    for at, side in enumerate(sides):
        if is_equality and isinstance(side, list) and (len(side) > 1 or is_text(side)):
            raise WrongKind(
                1 - at, "is compared with a list. Write x %in% c(...), or !(x %in% c(...))"
            )
    if any(getattr(side, "dtype", np.dtype(float)).kind == "M" for side in sides):
        return test(
            *(
                np.datetime64(s) if isinstance(s, str) else _dates(s, at)
                for at, s in enumerate(sides)
            )
        )
    if is_text(left) != is_text(right):
        raise _text_against_number(sides)
    if is_text(left) and not is_equality:
        raise ValueError("text has no order. Use == or %in%, or days() for dates")
    if isinstance(left, Labels) and np.isscalar(right):
        return np.array([test(level, right) for level in left.levels])[left.codes]
    return np.asarray(test(*map(_objects, sides)), dtype=bool)


def _are_numbers(values: Any) -> bool:
    return not isinstance(values, Labels) and np.asarray(values).dtype.kind in "biuf"


def _member(x: Any, choices: Any) -> Array:
    if _are_numbers(x) and _are_numbers(choices):
        return np.isin(defined(x), choices)
    tests = (_compare(operator.eq, x, plain(choice)) for choice in np.atleast_1d(choices))
    return np.asarray(reduce(np.logical_or, tests))


def _truth(value: Any) -> Any:
    if isinstance(value, Labels | str | dict):
        raise ValueError("text is neither true nor false. Compare it, as in g == 'a'")
    return np.asarray(defined(value), dtype=bool)


def _ifelse(test: Any, yes: Any, no: Any) -> Any:
    chosen = np.where(_truth(test), _objects(yes), _objects(no))
    return as_labels(chosen.astype(object)) if chosen.dtype.kind in "OU" else chosen


def _dates(x: Any, place: int = 0) -> Array:
    values = parse_dates(x, "the column") if isinstance(x, Labels) else np.asarray(x)
    if values.dtype.kind not in "Mm":
        raise WrongKind(
            place,
            "holds numbers, but this needs dates. If they are Excel's serial dates, format the "
            'cells as dates, or convert with pandas.to_datetime(column, unit="D", '
            'origin="1899-12-30")',
        )
    return values


def days(x: Any) -> Array:
    """Days since 1970, or the length of a duration in days."""
    values = _dates(x)
    elapsed = values - np.datetime64("1970-01-01") if values.dtype.kind == "M" else values
    return np.asarray(elapsed / np.timedelta64(1, "D"))


def _date_part(part: str, x: Any) -> Array:
    dates = pd.DatetimeIndex(_dates(x))
    values = dates.day_of_week + 1 if part == "weekday" else getattr(dates, part)
    return np.asarray(values, dtype=np.int64)


def _as_numeric(x: Any) -> Array:
    if isinstance(x, Labels):  # the labels' own values; R would give their codes
        try:
            return np.asarray(_objects(x).astype(float))
        except ValueError:
            raise WrongKind(
                0,
                "has labels that are not numbers, and their positions are not used as scores. "
                "Write cut(x, breaks, labels=FALSE) for a band's number, or give the scores, as "
                'in as.numeric(factor(g, levels=c("low", "high"), labels=c(1, 2)))',
            ) from None
    return days(x) if np.asarray(x).dtype.kind in "Mm" else np.asarray(x, dtype=float)


IFELSE = ("ifelse", "np.where", "numpy.where")
_COMPARISONS = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"}

GENERAL: dict[str, Callable[..., Any]] = {
    **{symbol: partial(_compare, getattr(operator, name)) for symbol, name in _COMPARISONS.items()},
    "&": lambda left, right: _truth(left) & _truth(right),
    "|": lambda left, right: _truth(left) | _truth(right),
    "!": lambda value: ~_truth(value),
    "%in%": _member,
    "I": lambda value: value,
    "c": combine,
    ":": seq,
    "seq": seq,
    "cut": cut,
    **dict.fromkeys(IFELSE, _ifelse),
    **{"C": with_contrast, "factor": factor, "as.factor": factor, "relevel": relevel},
    "as.numeric": _as_numeric,
    "as.integer": lambda x: np.trunc(_as_numeric(x)),
    "days": days,
    **{part: partial(_date_part, part) for part in ("year", "month", "weekday", "hour")},
    **{kind: partial(contrast, kind) for kind in CONTRASTS},
}

CONSTANTS: dict[str, Any] = {
    **dict.fromkeys(["TRUE", "True", "T"], True),
    **dict.fromkeys(["FALSE", "False", "F"], False),
    **dict.fromkeys(["NULL", "None"], None),
    **{"pi": np.pi, "np.pi": np.pi, "np.e": np.e, "Inf": np.inf, "np.inf": np.inf},
    **{kind: contrast(kind) for kind in CONTRASTS},
    **{f"contr.{kind.lower()}": contrast(kind) for kind in CONTRASTS[:4]},
}
