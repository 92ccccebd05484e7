"""A smooth's columns and its penalty, from patsy's splines."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import patsy

from glmkit._util.arrays import Array

# Gauss's two points, as shares of an interval. They integrate the square of a line exactly.
_POINTS = (1 + np.array([-1, 1]) / np.sqrt(3)) / 2
# A second difference this wide stays within the interval, where it is exact for a cubic.
_STEP = 0.2


def curve_columns(x: Array, state: Mapping[str, Any]) -> Array:
    """patsy has a column for each knot. The fit's values at the knots only change that basis."""
    knots, values = state["knots"], np.array(state["values"])
    spline, values = (patsy.cc, values[:-1]) if state["is_cyclic"] else (patsy.cr, values)
    basis = spline(x, knots=knots[1:-1], lower_bound=knots[0], upper_bound=knots[-1])
    return np.asarray(basis @ values)


def roughness(state: Mapping[str, Any]) -> Array:
    """∫f″² as a quadratic form in those columns, with x on a range of 1."""
    knots = np.array(state["knots"])
    state = {**state, "knots": (knots := (knots - knots[0]) / np.ptp(knots))}
    widths = np.repeat(np.diff(knots), len(_POINTS))
    points = np.repeat(knots[:-1], len(_POINTS)) + widths * np.resize(_POINTS, len(widths))
    below, at, above = (curve_columns(points + k * _STEP * widths, state) for k in (-1, 0, 1))
    bends = (below - 2 * at + above) / np.square(_STEP * widths)[:, None]
    return np.asarray(bends.T * (widths / len(_POINTS)) @ bends)
