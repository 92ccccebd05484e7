"""Transforms that learn from the fitted rows. Their state is plain data, applied to any rows."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from glmkit._util import limits
from glmkit._util.arrays import Array
from glmkit.errors import LimitError
from glmkit.formula.stream import Stream

State = dict[str, Any]
#: A polynomial whose squared norm falls to this share of the last one's is only rounding.
_VANISHED = 1e-22


class Transform(NamedTuple):
    learn: Callable[..., State]
    apply: Callable[..., Array]
    #: The derivative of `apply` in its argument, in the same shape. None if it has no such thing.
    slope: Callable[..., Array] | None = None


def whole(value: Any, name: str, least: int, most: int) -> int:
    if not isinstance(value, int | float) or value % 1 or value < least:
        raise ValueError(f"{name} must be a whole number of at least {least}")
    if value > most:
        raise LimitError(
            f"A {name} of {value:,.0f} is past the limit of {most}. Use a smaller one."
        )
    return int(value)


def _spread(x: Stream, centre: Any, ddof: float) -> Any:
    spread = np.sqrt(x.mean(lambda values: (values - centre) ** 2) * x.count / (x.count - ddof))
    if not np.all(spread > 0):
        raise ValueError("its argument does not vary")
    return spread.tolist()


def _standardize(x: Stream, center: bool = True, rescale: bool = True, ddof: int = 0) -> State:
    mean = x.mean()
    return {
        "centre": (mean * center).tolist(),
        "spread": _spread(x, mean, ddof) if rescale else 1.0,
    }


def _scale(x: Stream, center: Any = True, scale: Any = True) -> State:
    """R's: it divides by n − 1, and takes numbers for either part."""
    centre = x.mean().tolist() if center is True else float(center)
    return {
        "centre": centre,
        "spread": _spread(x, centre, 1) if scale is True else float(scale or 1),
    }


def _rescaled(x: Array, centre: Any, spread: Any) -> Array:
    return np.asarray((x - centre) / spread)


def _rescaled_slope(x: Array, centre: Any, spread: Any) -> Array:
    return np.asarray(np.ones_like(x) / spread)


def _poly(x: Stream, degree: int = 1, raw: bool = False) -> State:
    """Orthogonal polynomials by their three-term recurrence, scaled as R's are."""
    degree = whole(degree, "degree", 1, limits.POLY_DEGREE)
    if raw:
        return {"degree": degree}
    origin, unit = float(x.mean()), (x.extent.high - x.extent.low) or 1.0
    alpha: list[float] = []
    norms: list[float] = []

    def moments(values: Array) -> Array:
        z = (values - origin) / unit
        square = _recurrence(z, alpha, norms)[-1] ** 2
        return np.column_stack([square, z * square])

    for _ in range(degree + 1):
        norm, moment = x.mean(moments) * x.count
        if norms and not norm > _VANISHED * norms[-1]:
            raise ValueError("its degree must be less than the number of distinct values")
        alpha.append(float(moment / norm))
        norms.append(float(norm))
    return {"degree": degree, "origin": origin, "unit": unit, "alpha": alpha[:-1], "norms": norms}


def _recurrence(z: Array, alpha: list[float], norms: list[float]) -> list[Array]:
    terms = [np.ones_like(z)]
    for k, shift in enumerate(alpha):
        terms.append((z - shift) * terms[k] - (norms[k] / norms[k - 1] * terms[k - 1] if k else 0))
    return terms


def _polynomials(x: Array, degree: int, **orthogonal: Any) -> Array:
    if not orthogonal:
        return np.power.outer(x, np.arange(1, whole(degree, "degree", 1, limits.POLY_DEGREE) + 1))
    z, norms = (x - orthogonal["origin"]) / orthogonal["unit"], orthogonal["norms"]
    return np.asarray(
        np.column_stack(_recurrence(z, orthogonal["alpha"], norms)[1:]) / np.sqrt(norms[1:])
    )


def _polynomial_slopes(x: Array, degree: int, **orthogonal: Any) -> Array:
    if not orthogonal:
        powers = np.arange(1, degree + 1)
        return np.asarray(powers * np.power.outer(x, powers - 1))
    z = (x - orthogonal["origin"]) / orthogonal["unit"]
    alpha = orthogonal["alpha"]
    norms = orthogonal["norms"]
    terms = _recurrence(z, alpha, norms)
    slopes = [np.zeros_like(z)]
    for k, shift in enumerate(alpha):
        earlier = norms[k] / norms[k - 1] * slopes[k - 1] if k else 0
        slopes.append(terms[k] + (z - shift) * slopes[k] - earlier)
    return np.asarray(np.column_stack(slopes[1:]) / np.sqrt(norms[1:]) / orthogonal["unit"])


def _quantile(
    x: Stream, probs: Any = (0, 0.25, 0.5, 0.75, 1), *, names: bool = True, type: int = 7
) -> Array:
    if type != 7:
        raise ValueError("only R's default quantiles, of type 7, are available")
    shares = np.asarray(probs, dtype=float)
    if not ((shares >= 0) & (shares <= 1)).all():
        raise ValueError("its probs must lie between 0 and 1")
    return x.quantiles(shares)


def _statistic(compute: Callable[..., Any]) -> Transform:
    """A summary such as mean(x): a constant, fixed by the fitted rows."""

    def learn(x: Stream, *args: Any, na_rm: bool = True, **options: Any) -> State:
        return {"value": np.asarray(compute(x, *args, **options)).tolist()}

    return Transform(learn, lambda x, value: np.asarray(value))


TRANSFORMS = {
    "center": Transform(lambda x: _standardize(x, rescale=False), _rescaled, _rescaled_slope),
    "standardize": Transform(_standardize, _rescaled, _rescaled_slope),
    "scale": Transform(_scale, _rescaled, _rescaled_slope),
    "poly": Transform(_poly, _polynomials, _polynomial_slopes),
    "mean": _statistic(lambda x: x.mean()),
    "sd": _statistic(lambda x: _spread(x, x.mean(), 1)),
    "median": _statistic(lambda x: x.quantiles(0.5)),
    "quantile": _statistic(_quantile),
    "min": _statistic(lambda x: x.extent.low),
    "max": _statistic(lambda x: x.extent.high),
}
