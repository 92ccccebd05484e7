"""Dual numbers, and the textbook derivative of each elementwise function of a formula."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from glmkit._util.arrays import Array
from glmkit.formula.functions import NUMERIC, numpy_function


class Dual(NamedTuple):
    """Values with their slopes in one variable. The three arrays have one shape."""

    value: Array
    slope: Array
    #: False where the value is constant nearby. That is more than a slope of 0: it tells
    #: sqrt(pmax(x, 0)) below 0, which is flat, from sqrt(x^2) at 0, which has no slope.
    moving: Array

    @classmethod
    def of(cls, value: Any, slope: Any = 0.0, moving: Any = False) -> "Dual":
        """By default, a constant."""
        return cls(*np.broadcast_arrays(value, np.where(moving, slope, 0.0), moving))

    def columns(self) -> list["Dual"]:
        """One for each column of a matrix, or this one alone."""
        if self.value.ndim < 2:
            return [self]
        return [Dual(*column) for column in zip(*(part.T for part in self), strict=True)]

    def steepness(self, position: int) -> float:
        """The largest size of slope in one row, where no slope counts as infinite."""
        return float(np.nan_to_num(np.abs(self.slope[position]), nan=np.inf).max())

    def times(self, other: "Dual") -> "Dual":
        """The product rule. A factor that is 0 with a finite slope cancels an infinite one."""
        slope = np.zeros(())
        moving = self.moving | other.moving
        for first, second in ((self, other), (other, self)):
            is_zero = first.value == 0
            cancels = ~second.moving | (is_zero & np.isfinite(first.slope))
            slope = slope + np.where(cancels, 0.0, first.value * second.slope)
            moving = moving & ~(is_zero & ~first.moving)
        return Dual.of(self.value * other.value, slope, moving)


def choose(test: Array, yes: Dual, no: Dual) -> Dual:
    """The branch in force on each row, whatever the other holds."""
    return Dual(*(np.where(test, *parts) for parts in zip(yes, no, strict=True)))


def chain(value: Array, partials: Sequence[Any], args: Sequence[Dual]) -> Dual:
    """The chain rule, from a function's value and its partial derivatives."""
    terms = (
        np.where(arg.moving, partial * arg.slope, 0.0)
        for partial, arg in zip(partials, args, strict=True)
    )
    return Dual.of(value, sum(terms), reduce(np.logical_or, (arg.moving for arg in args)))


def _larger(first: Dual, second: Dual) -> Dual:
    """At a tie, the branch in force is the one that a rise in the variable leads to."""
    tied = (first.value == second.value) & ~(second.slope > first.slope) & ~np.isnan(second.slope)
    return choose((first.value > second.value) | tied | np.isnan(second.value), first, second)


def _negative(arg: Dual) -> Dual:
    return Dual(-arg.value, -arg.slope, arg.moving)


def _smaller(first: Dual, second: Dual) -> Dual:
    return _negative(_larger(_negative(first), _negative(second)))


def _absolute(arg: Dual) -> Dual:
    return _larger(arg, _negative(arg))


def _smooth(function: Callable[..., Any], *partials: Callable[..., Any]) -> Callable[..., Dual]:
    def rule(*args: Dual) -> Dual:
        values = [arg.value for arg in args]
        slopes = [
            partial(*values) if arg.moving.any() else 0.0
            for partial, arg in zip(partials, args, strict=True)
        ]
        return chain(function(*values), slopes, args)

    return rule


def _divide(top: Dual, bottom: Dual) -> Dual:
    quotient = top.value / bottom.value
    result = chain(quotient, [1 / bottom.value, -quotient / bottom.value], [top, bottom])
    return choose((top.value == 0) & ~top.moving, Dual.of(quotient), result)


def _clip(x: Dual, low: Dual | None = None, high: Dual | None = None) -> Dual:
    raised = x if low is None else _larger(x, low)
    return raised if high is None else _smaller(raised, high)


def _logarithm(x: Dual, base: Dual | None = None) -> Dual:
    natural = _smooth(np.log, np.reciprocal)
    return natural(x) if base is None else _divide(natural(x), natural(base))


def _normal_density(x: Array) -> Array:
    return np.asarray(np.exp(-x * x / 2) / np.sqrt(2 * np.pi))


_LOG_2 = np.log(2)
_POWER = (
    lambda x, p: np.where(p == 0, 0.0, p * x ** (p - 1)),
    lambda x, p: special.xlogy(x**p, x),
)
_PARTIALS: dict[Any, tuple[Callable[..., Any], ...]] = {
    np.add: (lambda a, b: 1.0, lambda a, b: 1.0),
    np.subtract: (lambda a, b: 1.0, lambda a, b: -1.0),
    **dict.fromkeys([np.power, np.float_power], _POWER),
    np.remainder: (lambda a, b: 1.0, lambda a, b: -np.floor_divide(a, b)),
    np.fmod: (lambda a, b: 1.0, lambda a, b: -np.rint((a - np.fmod(a, b)) / b)),
    np.hypot: (lambda a, b: a / np.hypot(a, b), lambda a, b: b / np.hypot(a, b)),
    np.arctan2: (lambda a, b: b / (a * a + b * b), lambda a, b: -a / (a * a + b * b)),
    np.logaddexp: (lambda a, b: special.expit(a - b), lambda a, b: special.expit(b - a)),
    np.logaddexp2: (
        lambda a, b: special.expit((a - b) * _LOG_2),
        lambda a, b: special.expit((b - a) * _LOG_2),
    ),
    np.nextafter: (lambda a, b: 1.0, lambda a, b: 0.0),
    np.heaviside: (lambda a, b: 0.0, lambda a, b: a == 0),
    np.reciprocal: (lambda x: -1 / (x * x),),
    np.square: (lambda x: 2 * x,),
    np.sqrt: (lambda x: 0.5 / np.sqrt(x),),
    np.cbrt: (lambda x: 1 / (3 * np.cbrt(x) ** 2),),
    np.exp: (np.exp,),
    np.expm1: (np.exp,),
    np.exp2: (lambda x: np.exp2(x) * _LOG_2,),
    np.log2: (lambda x: 1 / (x * _LOG_2),),
    np.log10: (lambda x: 1 / (x * np.log(10)),),
    np.log1p: (lambda x: 1 / (1 + x),),
    np.sin: (np.cos,),
    np.cos: (lambda x: -np.sin(x),),
    np.tan: (lambda x: 1 / np.cos(x) ** 2,),
    np.sinh: (np.cosh,),
    np.cosh: (np.sinh,),
    np.tanh: (lambda x: 1 / np.cosh(x) ** 2,),
    np.arcsin: (lambda x: 1 / np.sqrt((1 - x) * (1 + x)),),
    np.arccos: (lambda x: -1 / np.sqrt((1 - x) * (1 + x)),),
    np.arctan: (lambda x: 1 / (1 + x * x),),
    np.arcsinh: (lambda x: 1 / np.hypot(1, x),),
    np.arccosh: (lambda x: 1 / np.sqrt((x - 1) * (x + 1)),),
    np.arctanh: (lambda x: 1 / ((1 - x) * (1 + x)),),
    **dict.fromkeys([np.degrees, np.rad2deg], (lambda x: 180 / np.pi,)),
    **dict.fromkeys([np.radians, np.deg2rad], (lambda x: np.pi / 180,)),
    special.logit: (lambda p: 1 / (p * (1 - p)),),
    special.expit: (lambda x: special.expit(x) * special.expit(-x),),
    special.ndtr: (_normal_density,),
    special.ndtri: (lambda p: 1 / _normal_density(special.ndtri(p)),),
}


def _cbind(*args: Dual) -> Dual:
    return Dual(*(np.column_stack(parts) for parts in zip(*args, strict=True)))


# By the function itself, so that every spelling of it shares the rule.
_RULES: dict[Any, Callable[..., Dual]] = {
    **{function: _smooth(function, *partials) for function, partials in _PARTIALS.items()},
    **dict.fromkeys([np.positive, np.conjugate, NUMERIC["offset"]], lambda x: x),
    **dict.fromkeys([np.absolute, np.fabs], _absolute),
    **dict.fromkeys([np.maximum, np.fmax, NUMERIC["pmax"]], lambda *args: reduce(_larger, args)),
    **dict.fromkeys([np.minimum, np.fmin, NUMERIC["pmin"]], lambda *args: reduce(_smaller, args)),
    **dict.fromkeys([np.log, NUMERIC["log"]], _logarithm),
    np.negative: _negative,
    np.multiply: Dual.times,
    np.divide: _divide,
    np.copysign: lambda x, sign: _absolute(x).times(Dual.of(np.copysign(1.0, sign.value))),
    NUMERIC["+"]: lambda *args: _RULES[np.add if len(args) == 2 else np.positive](*args),
    NUMERIC["-"]: lambda *args: _RULES[np.subtract if len(args) == 2 else np.negative](*args),
    NUMERIC["np.clip"]: _clip,
    NUMERIC["cbind"]: _cbind,
}
_WITH_JUMPS = (np.remainder, np.fmod, np.heaviside, np.copysign, np.arctan2)


def rule_of(name: str) -> Callable[..., Dual] | None:
    """How a numeric function acts on dual numbers; None for a step, such as floor()."""
    return _RULES.get(NUMERIC.get(name) or numpy_function(name))


def is_sawtooth(name: str) -> bool:
    """Whether a numeric function has jumps as well as slopes, as %% does."""
    return (NUMERIC.get(name) or numpy_function(name)) in _WITH_JUMPS
