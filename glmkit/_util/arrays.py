"""Array types, and the guard that keeps numpy's floating-point warnings from the user."""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

P = ParamSpec("P")
R = TypeVar("R")


def quiet(function: Callable[P, R]) -> Callable[P, R]:
    """Overflow and 0/0 are expected on trial steps; the results are checked instead."""

    @wraps(function)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> R:
        with np.errstate(all="ignore"):
            return function(*args, **kwargs)

    return guarded


def times(factor: Array, other: Array) -> Array:
    """A product in which 0·∞ is 0, as it is in the limits that likelihoods take."""
    return np.where(factor == 0, 0.0, factor * other)


def by_row(values: Array, like: Array) -> Array:
    """One value per row, shaped to broadcast against an array with more axes."""
    return values.reshape(values.shape + (1,) * (like.ndim - values.ndim))


def same_attributes(left: object, right: object) -> bool:
    """Whether two objects hold equal values, of which some may be arrays."""
    ours, theirs = vars(left), vars(right)
    return ours.keys() == theirs.keys() and all(
        ours[name] is theirs[name] or np.array_equal(ours[name], theirs[name]) for name in ours
    )
