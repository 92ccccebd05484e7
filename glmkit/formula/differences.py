"""Slopes and jumps of a user's own function, of which only values can be had."""

from collections.abc import Callable

import numpy as np

from glmkit._util.arrays import Array, by_row

#: Takes one number for each row, and gives a value or a row of values for each; NaN outside its
#: domain.
RowFunction = Callable[[Array], Array]

_FIRST_STEP = np.pi / 1000  # of |x| or 1; irrational, so as not to keep time with a staircase
_HALVINGS = 70
_EXTRAPOLATIONS = 3
_EXACT = 1e-11  # a relative error past which smaller steps gain nothing
_ACCEPTABLE = 1e-6  # an estimate that settles no better than this is no slope
_ROUNDING = 50  # how much the extrapolations magnify the rounding of one value
_INTERVALS = 256
_TRISECTIONS = 30  # they narrow an interval to about the spacing of floats
#: A jump smaller than this share of a function's range is taken for rounding.
SMALLEST_JUMP = 1e-6


def numerical_slope(function: RowFunction, x: Array, side: Array) -> Array:
    """The slope on each row's `side` (±1), or else on the other; NaN where neither has one.

    Central differences would average the two sides of a kink, and turn a jump into a slope.
    """
    slope = _one_sided(function, x, side)
    if np.isnan(slope).any():
        slope = np.where(np.isnan(slope), _one_sided(function, x, -side), slope)
    return slope


def _one_sided(function: RowFunction, x: Array, side: Array) -> Array:
    """Ridders' method: each element keeps the best extrapolation along a ladder of steps."""
    centre = function(x)
    precision = np.finfo(centre.dtype).eps
    step = side * np.maximum(np.abs(x), 1.0) * _FIRST_STEP
    best = np.full(centre.shape, np.nan)
    best_error = np.full(centre.shape, np.inf)
    settled = np.zeros(centre.shape, dtype=bool)
    done = ~np.isfinite(centre)
    previous = [best] * (_EXTRAPOLATIONS + 1)
    for _ in range(_HALVINGS):
        moved = x + step
        width = by_row(moved - x, centre)
        value = function(moved).astype(float)
        tableau = [(value - centre) / width]
        for order in range(_EXTRAPOLATIONS):
            tableau.append(tableau[-1] + (tableau[-1] - previous[order]) / (2 ** (order + 1) - 1))
        size = np.abs(centre) + np.abs(value) + np.abs(by_row(x, centre) * tableau[0])
        noise = _ROUNDING * precision * size / np.abs(width)
        change = np.abs(tableau[-1] - previous[-1])
        better = ~done & (change + noise < best_error)
        best = np.where(better, tableau[-1], best)
        best_error = np.where(better, change + noise, best_error)
        # A slope of 0 has no relative error, so it settles once it is lost in the noise.
        settled = np.where(better, change <= _ACCEPTABLE * np.abs(best) + noise, settled)
        done |= settled & (~better | (best_error <= _EXACT * np.abs(best)) | (best_error == 0))
        done |= noise >= best_error
        if done.all():
            break
        previous = tableau
        step = step / 2
    return np.where(settled, best, np.nan)


def finds_jump(function: RowFunction, x: Array) -> bool:
    """Whether the function jumps within the range of `x`, whose rows are `probe_rows`."""
    edges = np.quantile(np.unique(x), np.linspace(0, 1, len(x) + 1))
    values = np.concatenate([function(edges[:-1]), function(edges[1:])])
    share = max(SMALLEST_JUMP, _ROUNDING * np.finfo(values.dtype).eps)
    least = share * np.ptp(values[np.isfinite(values)])
    # The greatest rise leads to a stair; the oddest, to a small jump on a slope.
    return any((_last_rise(function, edges, oddest) > least).any() for oddest in (False, True))


def _last_rise(function: RowFunction, edges: Array, oddest: bool) -> Array:
    """Each row narrows one interval to a point, across which only a jump leaves a rise."""
    low = edges[:-1]
    high = edges[1:]
    rows = np.arange(len(low))
    for _ in range(_TRISECTIONS):
        points = np.linspace(low, high, 4)
        rises = np.diff([function(point).reshape(len(rows), -1) for point in points], axis=0)
        rises[~np.isfinite(rises)] = 0.0
        usual = np.median(rises, axis=0) if oddest else 0.0
        third = np.abs(rises - usual).max(axis=2).argmax(axis=0)
        low = points[third, rows]
        high = points[third + 1, rows]
    return np.asarray(np.abs(rises[third, rows]))


def probe_rows(x: Array) -> Array:
    """The positions of the rows that `finds_jump` needs, from the least x to the greatest."""
    return np.argsort(x)[np.linspace(0, len(x) - 1, _INTERVALS).astype(np.intp)]
