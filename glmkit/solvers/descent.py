"""Quasi-Newton steps down the Laplace criterion, in the covariances and the outer coefficients."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from glmkit._util import progress
from glmkit._util.arrays import Array
from glmkit.linalg.cholesky import Cholesky
from glmkit.linalg.rows import MAIN
from glmkit.solvers.chart import Chart
from glmkit.solvers.laplace import EXACT, Gradient, Laplace, Mode, Roots
from glmkit.solvers.stopping import Control, Status

#: A function of the roots and the coefficients, whose square is added to the criterion.
Restraint = Callable[[Roots, Array], float]

# The decrement is in squared standard errors. Converged is this share of the tolerance, or the
# second figure once rounding error has the last word.
_SHARE_OF_TOL = 1e-3
_UNRESOLVED = 1e-6
# Steps, in a t or in a predictor with no units: the longest, and the longest within one chart.
_LONGEST = 2.0
_LONGEST_IN_MAIN = 10.0
_LONG = 0.5
# Coefficients that still move this far, when so little is left to gain, are heading for a limit.
_DRIFT = 0.2
_DRIFT_DECREMENT = 1e-6
_SUFFICIENT_DECREASE = 1e-4
_MOST_HALVINGS = 25
_LEAST_EIGENVALUE = 1e-10
_RESTRAINT_STEP = 1e-6
# After this many steps that do not halve the decrement, or this many in all, the average
# information is misleading. Differences of the gradient then replace it, over this share of a
# standard error.
_SLOW_STEPS = 5
_MANY_STEPS = 40
_MOST_DIFFERENCED = 60
_DIFFERENCE = 1e-4
# A deviation of this many units leaves no digits for the residuals.
_UNBOUNDED = 1e9


class Descent(NamedTuple):
    mode: Mode
    gradient: Gradient
    status: Status
    #: The criterion at the start and after each step.
    values: list[float]
    #: The last step of the coefficients, taken or not.
    step: Array


def descend(
    laplace: Laplace,
    mode: Mode,
    control: Control,
    restraint: Restraint | None = None,
    may_diverge: bool = False,
) -> Descent:
    """The average information gives each step, corrected by what the last few steps showed."""
    values, chart, stalls, least = [mode.value], None, 0, np.inf
    while True:
        progress.step(f"iteration {len(values)}, criterion {mode.value:.8g}")
        if chart is None:
            chart = Chart.at(laplace, mode)
            point, visited = chart.origin, list[tuple[Array, Array]]()
        gradient = laplace.gradient(mode)
        slope, hessian = chart.gradient(point, gradient), chart.hessian(point, mode, gradient)
        is_slow = stalls >= _SLOW_STEPS or len(values) > _MANY_STEPS
        if is_slow and len(point) <= _MOST_DIFFERENCED:
            hessian = _differenced(chart, point, mode, slope, hessian)
            visited.clear()
        if restraint is not None:
            pull = _restraint_slope(chart, point, mode, restraint)
            slope = slope + 2 * restraint(mode.roots, mode.coef) * pull
            hessian = hessian + 2 * np.outer(pull, pull)
        visited.append((point, slope))
        step = _step(chart, mode, hessian, visited)
        decrement = float(-slope @ step) / 2
        of_coef = chart.coef(point + step, mode) - mode.coef
        moved = laplace.objective.relative_step(mode.coef, of_coef)
        stalls, least = stalls + 1 if least / 2 < decrement else 0, min(least, decrement)

        status: Status | None = None
        if may_diverge and decrement < _DRIFT_DECREMENT and moved > _DRIFT:
            status = "diverging"
        elif decrement < (_UNRESOLVED if stalls > _SLOW_STEPS else _SHARE_OF_TOL * control.tol):
            status = "converged"
        elif max(each[0] for each in chart.deviations) > _UNBOUNDED:
            status = "hit_boundary"
        elif len(values) > control.max_iter:
            status = "max_iter"
        elif found := _line_search(chart, point, step, mode, decrement, restraint):
            length = max(np.abs(step[: len(chart.entries)]).max(initial=0.0), moved) * found[1]
            mode, point = found[0], point + found[1] * step
            if is_slow and restraint is None:
                mode = _main_followed(laplace, mode)
            values.append(mode.value)
            chart = None if length > _LONG or is_slow else chart
        elif len(visited) > 1:
            chart = None  # try again without the corrections
        else:
            status = "converged" if decrement < _UNRESOLVED + mode.noise else "line_search_failed"
        if status is not None:
            return Descent(mode, gradient, status, values, of_coef)


def positive(hessian: Array) -> Array:
    """With the size of each eigenvalue, so that a step leads away from a saddle."""
    if (factor := Cholesky.of(hessian)) is not None and factor.rcond > _LEAST_EIGENVALUE:
        return hessian
    scale = np.sqrt(np.abs(hessian.diagonal()))
    scale[scale == 0] = 1.0
    values, vectors = np.linalg.eigh(hessian / scale / scale[:, None])
    root = scale[:, None] * vectors * np.sqrt(np.maximum(np.abs(values), _LEAST_EIGENVALUE))
    return np.asarray(root @ root.T)


def _differenced(chart: Chart, point: Array, mode: Mode, slope: Array, average: Array) -> Array:
    """The observed Hessian, along directions in which the average one is the identity."""
    is_t = np.arange(len(point)) < len(chart.entries)
    root = np.linalg.cholesky(positive(positive(average) + np.diag(is_t)))
    directions = np.linalg.inv(root).T
    changes = []
    for moved in point + _DIFFERENCE * directions.T:
        found = chart.laplace.near(mode, chart.roots(moved), chart.coef(moved, mode))
        if found is None:
            return average
        changes.append(chart.gradient(moved, chart.laplace.gradient(found)) - slope)
    whitened = np.array(changes) @ directions / _DIFFERENCE
    values, vectors = np.linalg.eigh((whitened + whitened.T) / 2)
    return np.asarray((root @ vectors * np.abs(values)) @ (root @ vectors).T)


def _main_followed(laplace: Laplace, mode: Mode) -> Mode:
    """A step in the main coefficients alone, back to the floor of a valley that bends."""
    if laplace.is_restricted:
        return mode
    coef, slope = mode.coef.copy(), laplace.gradient(mode).outer[: len(laplace.main)]
    coef[laplace.main] -= laplace.main_covariance(mode) @ slope / 2
    found = laplace.near(mode, mode.roots, coef)
    return found if found is not None and found.value < mode.value else mode


def _step(chart: Chart, mode: Mode, hessian: Array, visited: list[tuple[Array, Array]]) -> Array:
    hessian, slope = positive(hessian), visited[-1][1]
    for (start, first), (end, second) in pairwise(visited):  # BFGS
        move, bend = end - start, second - first
        expected = hessian @ move
        if move @ bend > _LEAST_EIGENVALUE * (move @ expected):
            hessian = hessian + np.outer(bend, bend / (move @ bend))
            hessian -= np.outer(expected, expected / (move @ expected))
    # Damping each coordinate by its own slope keeps a flat one from holding back the others.
    laplace, count = chart.laplace, len(chart.entries)
    sizes = laplace.objective.sizes.copy()
    sizes[laplace.objective.stack.span(MAIN)] = 0.0
    sizes = np.append(chart.sizes(), sizes[laplace.outer])
    factor = Cholesky.of(positive(hessian + np.diag(np.abs(slope) * sizes / _LONGEST)))
    step = 0 * slope if factor is None else -factor.solve(slope)
    excess = np.abs(step * sizes).max(initial=0.0) / _LONGEST
    if laplace.objective.likelihood.link.unitless:
        main = np.abs(step[count:] * laplace.objective.sizes[laplace.outer]).max(initial=0.0)
        excess = max(excess, main / (_LONGEST_IN_MAIN + laplace.objective.length(mode.coef)))
    return np.asarray(step / max(excess, 1.0))


def _line_search(
    chart: Chart,
    point: Array,
    step: Array,
    mode: Mode,
    decrement: float,
    restraint: Restraint | None,
) -> tuple[Mode, float] | None:
    """The new mode, and the share of the step that led to it."""

    def value(at: Mode) -> float:
        return at.value + (0.0 if restraint is None else restraint(at.roots, at.coef) ** 2)

    share = 1.0
    for _ in range(_MOST_HALVINGS):
        # Far from the optimum, a rough mode is enough to judge the step and to find the next.
        gain = share * decrement
        tol = max(min(1e-3, 1e-4 * gain, 1e-3 * gain**2 / chart.laplace.size), EXACT)
        trial = point + share * step
        found = chart.laplace.near(mode, chart.roots(trial), chart.coef(trial, mode), tol)
        due = value(mode) - _SUFFICIENT_DECREASE * gain + mode.noise
        if found is not None and value(found) <= due + found.noise:
            return found, share
        share /= 2
    return None


def _restraint_slope(chart: Chart, point: Array, mode: Mode, restraint: Restraint) -> Array:
    def at(moved: Array) -> float:
        return restraint(chart.roots(moved), chart.coef(moved, mode))

    steps = _RESTRAINT_STEP * np.eye(len(point))
    return np.array([(at(point + h) - at(point - h)) / (2 * _RESTRAINT_STEP) for h in steps])
