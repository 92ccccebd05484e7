"""The basis of s(x): a cubic spline whose penalty ∫f″² is the sum of its squared coefficients.

A natural spline has a straight line first, which the penalty leaves free. The other columns, and
all those of a cyclic spline, are its wiggles, from the broadest to the finest.
"""

from typing import Any

import numpy as np
from scipy import linalg

from glmkit._util import limits
from glmkit._util.arrays import Array
from glmkit.formula.stream import Stream
from glmkit.formula.transforms import State, Transform, whole


def _learn(x: Stream, k: Any = 10, bs: Any = "cr", period: Any = None) -> State:
    if not isinstance(bs, str) or bs not in ("cr", "cc"):
        raise ValueError('bs is "cr" for a cubic spline, or "cc" for a cyclic one')
    is_cyclic = bs == "cc"
    if period is not None and not is_cyclic:
        raise ValueError('period is for a cyclic smooth. Add bs="cc"')
    count = whole(k, "k", 3 + is_cyclic, limits.SPLINE_DF)
    if x.mean().ndim:
        raise ValueError("a smooth is of one column")
    distinct = _distinct(x, period)
    if len(distinct) < count:
        fix = f"Write k={len(distinct)}" if len(distinct) >= 3 + is_cyclic else "Use it as a factor"
        raise ValueError(f"it has {len(distinct)} distinct values for {count} knots. {fix}")
    knots = np.quantile(distinct, np.linspace(0, 1, count))
    # On a range of 1, so that the units of x change nothing.
    places = (knots - knots[0]) / (knots[-1] - knots[0])
    wiggles = (_cyclic_wiggles if is_cyclic else _natural_wiggles)(np.diff(places))
    free = np.ones((count, 1)) if is_cyclic else np.column_stack([np.ones(count), places])
    wiggles -= free @ np.linalg.lstsq(free, wiggles)[0]
    wiggles = wiggles @ np.linalg.svd(wiggles, full_matrices=False)[2].T
    wiggles *= np.where(wiggles[0] + wiggles[1] / np.pi < 0, -1, 1)
    values = np.column_stack([free[:, 1:], wiggles])
    if is_cyclic:
        values[-1] = values[0]
    state = {"knots": knots.tolist(), "is_cyclic": is_cyclic}
    values -= x.mean(lambda block: _curves(block, values=values, **state))
    return {**state, "values": values.tolist()}


def _distinct(x: Stream, period: Any) -> Array:
    """The values from whose quantiles the knots come. The ends of a period count among them."""
    values = x.histogram.values
    if period is None:
        return np.concatenate([[x.extent.low], values[1:-1], [x.extent.high]])[: len(values)]
    ends = np.asarray(period, dtype=float)
    if ends.shape != (2,) or not -np.inf < ends[0] < ends[1] < np.inf:
        raise ValueError("period takes the two ends that meet, as in c(0.5, 12.5) or c(0, 24)")
    is_inside = (values >= ends[0]) & (values <= ends[1])
    wrapped = ends[0] + (values[~is_inside] - ends[0]) % (ends[1] - ends[0])
    return np.unique(np.concatenate([ends, values[is_inside], wrapped]))


def _natural_wiggles(widths: Array) -> Array:
    """The values at the knots of curves whose second derivatives are orthonormal.

    f″ is linear between knots, so ∫f″² is γᵀBγ for its values γ at the inner knots. Bγ is also
    how much the slope of the chords changes at each of them.
    """
    beside = np.diag(widths[1:-1], 1) / 6
    bends = np.linalg.cholesky(np.diag(widths[:-1] + widths[1:]) / 3 + beside + beside.T)
    return _summed(widths[:, None] * _summed(bends))


def _cyclic_wiggles(widths: Array) -> Array:
    """As above, where the slope and the value must come back to where they started."""
    beside = np.roll(np.diag(widths), 1, axis=1) / 6
    bends = np.linalg.cholesky(np.diag(widths + np.roll(widths, 1)) / 3 + beside + beside.T)
    slopes = np.cumsum(bends @ linalg.null_space(bends.sum(axis=0)[None]), axis=0)
    return _summed(widths[:, None] * (slopes - widths @ slopes))


def _summed(steps: Array) -> Array:
    return np.vstack([np.zeros(steps.shape[1]), np.cumsum(steps, axis=0)])


def _spline(knots: list[float], values: Any, is_cyclic: bool) -> Any:
    from scipy.interpolate import CubicSpline  # slow to import

    return CubicSpline(knots, values, bc_type="periodic" if is_cyclic else "natural")


def _curves(x: Array, knots: list[float], values: Any, is_cyclic: bool) -> Array:
    """Beyond the end knots, a natural spline goes on as a straight line."""
    spline = _spline(knots, values, is_cyclic)
    inside = x if is_cyclic else np.clip(x, knots[0], knots[-1])
    curves = spline(inside)
    if (beyond := x != inside).any():
        curves[beyond] += (x - inside)[beyond, None] * spline(inside[beyond], nu=1)
    return np.asarray(curves)


def _slopes(x: Array, knots: list[float], values: Any, is_cyclic: bool) -> Array:
    inside = x if is_cyclic else np.clip(x, knots[0], knots[-1])
    return np.asarray(_spline(knots, values, is_cyclic)(inside, nu=1))


def wiggle_count(state: State) -> int:
    """How many of the columns, counted from the last, are under the penalty."""
    return len(state["knots"]) - 2


SMOOTH = Transform(_learn, _curves, _slopes)
