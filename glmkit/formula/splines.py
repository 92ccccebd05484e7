"""R's bs() and ns(), which extrapolate as R's do; rms's rcs(); and patsy's cr(), cc() and te()."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import patsy

from glmkit._util import limits
from glmkit._util.arrays import Array
from glmkit.formula.stream import Stream
from glmkit.formula.transforms import State, Transform, whole


def _knots(
    x: Stream, df: Any, knots: Any, fixed: int, bounds: Any
) -> tuple[list[float], float, float]:
    """Inner knots and boundaries. `fixed` is the degrees of freedom with no inner knot."""
    inner = None if df is None else whole(df, "df", fixed, limits.SPLINE_DF) - fixed
    ends = (x.extent.low, x.extent.high)
    low, high = (
        end if given is None else float(given) for given, end in zip(bounds, ends, strict=True)
    )
    if not low < high:
        raise ValueError("its argument does not vary")
    if knots is None:
        knots = x.quantiles(np.linspace(0, 1, inner + 2)[1:-1], low, high) if inner else []
        knots = _off_the_boundary(np.asarray(knots), low, high)
    knots = np.sort(np.atleast_1d(np.asarray(knots, dtype=float)))
    whole(len(knots) + fixed, "df", 1, limits.SPLINE_DF)
    if len(knots) and not low < knots[0] <= knots[-1] < high:
        raise ValueError(f"its knots must lie strictly between {low:g} and {high:g}")
    return knots.tolist(), low, high


def _off_the_boundary(knots: Array, low: float, high: float) -> Array:
    """Heavy ties can put a quantile on a boundary. Like R, move it an eighth of the way in."""
    inside = knots[(knots > low) & (knots < high)]
    first, last = inside.min(initial=high), inside.max(initial=low)
    moved = np.where(knots <= low, low + (first - low) / 8, knots)
    return np.where(knots >= high, high - (high - last) / 8, moved)


def _bs(
    x: Stream,
    df: Any = None,
    knots: Any = None,
    degree: int = 3,
    include_intercept: bool = False,
    lower_bound: Any = None,
    upper_bound: Any = None,
    *,
    intercept: bool = False,
    Boundary_knots: Any = None,
) -> State:
    degree, intercept = (
        whole(degree, "degree", 0, limits.POLY_DEGREE),
        bool(intercept or include_intercept),
    )
    bounds = (lower_bound, upper_bound) if Boundary_knots is None else Boundary_knots
    inner, low, high = _knots(x, df, knots, degree + intercept, bounds)
    return {"knots": inner, "low": low, "high": high, "degree": degree, "intercept": intercept}


def _basis(knots: list[float], low: float, high: float, degree: int, intercept: bool) -> Any:
    from scipy.interpolate import BSpline  # slow to import

    padded = np.concatenate([[low] * (degree + 1), knots, [high] * (degree + 1)])
    return BSpline(padded, np.eye(len(knots) + degree + 1)[:, int(not intercept) :], degree)


def _b_spline(x: Array, **state: Any) -> Array:
    """Beyond a boundary, the last polynomial piece goes on."""
    return np.asarray(_basis(**state)(x))


def _b_spline_slope(x: Array, **state: Any) -> Array:
    return np.asarray(_basis(**state)(x, nu=1))


def _ns(
    x: Stream,
    df: Any = None,
    knots: Any = None,
    intercept: bool = False,
    Boundary_knots: Any = (None, None),
) -> State:
    inner, low, high = _knots(x, df, knots, 1 + bool(intercept), Boundary_knots)
    state = {"knots": inner, "low": low, "high": high, "intercept": bool(intercept)}
    bends = _basis(inner, low, high, 3, bool(intercept))([low, high], nu=2)
    return {**state, "natural": np.linalg.qr(bends.T, mode="complete")[0][:, 2:].tolist()}


def _natural_spline(x: Array, natural: list[list[float]], **state: Any) -> Array:
    """Beyond a boundary, the curve goes on as a straight line."""
    basis, inside = _basis(degree=3, **state), np.clip(x, state["low"], state["high"])
    values = basis(inside)
    if (beyond := x != inside).any():
        values[beyond] += (x - inside)[beyond, None] * basis(inside[beyond], nu=1)
    return np.asarray(values @ np.array(natural))


def _natural_spline_slope(x: Array, natural: list[list[float]], **state: Any) -> Array:
    inside = np.clip(x, state["low"], state["high"])
    return np.asarray(_basis(degree=3, **state)(inside, nu=1) @ np.array(natural))


def _rcs(x: Stream, k: Any = 5) -> State:
    """Harrell's knots. In a small sample, the outer ones are the fifth value from each end."""
    if np.ndim(k):
        knots = np.unique(np.asarray(k, dtype=float))
    else:
        count = whole(k, "number of knots", 3, limits.SPLINE_DF)
        outer = 0.1 if count == 3 else 0.05 if count < 7 else 0.025
        shares = np.linspace(outer, 1 - outer, count)
        if 10 <= x.count < 100:
            shares[[0, -1]] = 4 / (x.count - 1), 1 - 4 / (x.count - 1)
        knots = np.unique(x.quantiles(shares))
        if len(knots) < count:
            advice = "Ask for fewer, or give" if count > 3 else "Give"
            raise ValueError(
                f"ties leave only {len(knots)} distinct knots of {count}. {advice} them, as in "
                "rcs(x, c(1, 5, 20))"
            )
    if not 3 <= len(knots) <= limits.SPLINE_DF or not np.isfinite(knots).all():
        raise ValueError("it needs at least 3 distinct knots")
    return {"knots": knots.tolist()}


def _restricted(x: Array, knots: list[float], power: int = 3) -> Array:
    """x, and truncated cubes that cancel beyond the last knot, in the units of x, as in rms."""
    *inner, second_last, last = knots
    cubes = np.maximum(x[:, None] - knots, 0.0) ** power
    share = (last - np.array(inner)) / (last - second_last)
    bends = cubes[:, :-2] - cubes[:, -2:-1] * share + cubes[:, -1:] * (share - 1)
    return np.column_stack([x, bends / (last - knots[0]) ** 2])


def _restricted_slope(x: Array, knots: list[float]) -> Array:
    return np.column_stack([np.ones(len(x)), 3 * _restricted(x, knots, 2)[:, 1:]])


def _cubic(
    cyclic: bool,
    x: Stream,
    df: Any = None,
    knots: Any = None,
    lower_bound: Any = None,
    upper_bound: Any = None,
    constraints: Any = None,
) -> State:
    low = x.extent.low if lower_bound is None else float(lower_bound)
    high = x.extent.high if upper_bound is None else float(upper_bound)
    if knots is None:
        taken = (
            0
            if constraints is None
            else 1
            if isinstance(constraints, str)
            else len(np.atleast_2d(constraints))
        )
        least = 1 if cyclic else max(3 - taken, 1)  # patsy's cr() needs an inner knot
        count = whole(df, "df", least, limits.SPLINE_DF) + taken - 2 + cyclic
        distinct = x.histogram.values
        distinct = distinct[(distinct >= low) & (distinct <= high)]
        knots = np.quantile(distinct, np.linspace(0, 1, count + 2)[1:-1])
    whole(len(knots) + 1, "df", 1, limits.SPLINE_DF + 1)
    state = {
        "knots": np.asarray(knots, dtype=float).tolist(),
        "lower_bound": low,
        "upper_bound": high,
    }
    free = partial(_cubic_spline, cyclic, constraints=None, **state)
    return {**state, "constraints": _constraints(x, constraints, free)}


def _constraints(x: Stream, given: Any, free: Callable[[Array], Array]) -> Any:
    if isinstance(given, str):
        if given != "center":
            raise ValueError("constraints must be 'center' or a matrix")
        given = x.mean(free)
    return None if given is None else np.atleast_2d(given).tolist()


def _cubic_spline(cyclic: bool, x: Array, **state: Any) -> Array:
    return np.asarray((patsy.cc if cyclic else patsy.cr)(x, **state))


def _cubic_spline_slope(cyclic: bool, x: Array, **state: Any) -> Array:
    """patsy gives only values, but four of them fix each cubic piece.

    Beyond a boundary cc() repeats itself, and cr() goes on as a straight line.
    """
    from scipy.interpolate import PPoly  # slow to import

    knots = np.unique([state["lower_bound"], *state["knots"], state["upper_bound"]])
    widths = np.diff(knots)
    shares = np.linspace(0, 1, 4)
    points = np.minimum(knots[:-1] + np.outer(shares, widths), knots[-1])
    values = _cubic_spline(cyclic, points.ravel(), **state)
    pieces = np.linalg.solve(np.vander(shares), values.reshape(4, -1)).reshape(4, len(widths), -1)
    pieces /= (widths ** np.arange(3, -1, -1)[:, None])[:, :, None]
    spline = PPoly(pieces, knots, extrapolate="periodic" if cyclic else True)
    return np.asarray(spline(x if cyclic else np.clip(x, knots[0], knots[-1]), nu=1))


def tensor_product(*margins: Array) -> Array:
    whole(int(np.prod([np.shape(m)[1:] or (1,) for m in margins])), "df", 1, 10 * limits.SPLINE_DF)
    return np.asarray(patsy.te(*margins))


SPLINES = {
    "bs": Transform(_bs, _b_spline, _b_spline_slope),
    "ns": Transform(_ns, _natural_spline, _natural_spline_slope),
    "rcs": Transform(_rcs, _restricted, _restricted_slope),
    "cr": Transform(
        partial(_cubic, False), partial(_cubic_spline, False), partial(_cubic_spline_slope, False)
    ),
    "cc": Transform(
        partial(_cubic, True), partial(_cubic_spline, True), partial(_cubic_spline_slope, True)
    ),
    "te": Transform(
        lambda x, constraints=None: {"constraints": _constraints(x, constraints, np.asarray)},
        lambda x, constraints: np.asarray(patsy.te(x, constraints=constraints)),
    ),
}
