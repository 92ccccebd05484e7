"""The highest peak of the marginal likelihood: its start, its limits, its rivals and its zeros."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from glmkit._util.arrays import Array
from glmkit.solvers.descent import Descent, descend
from glmkit.solvers.laplace import EXACT, Expansion, Gradient, Laplace, Mode, Roots
from glmkit.solvers.separation import Separation, find_separation
from glmkit.solvers.stopping import Control, Status

# Standard deviations, in their component's unit: those tried in a search for other peaks, those
# tried on the way out of 0, and the one below which the steps were heading for 0.
_GRID = np.append(0.0, np.logspace(-0.5, 4, 14))
_ESCAPES = (1.0, 0.1, 0.01)
_NEARLY_ZERO = 1e-2
# Other peaks come of having few levels, and are sought where that costs little.
_FEW_LEVELS = 200
_SCANNED_EFFECTS = 20_000
_SCANNED_PRODUCTS = 1e8
# With few rows the expansion of the loss holds only nearby, so the search also starts afresh from
# deviations of this many units.
_FEW_ROWS = 1_000
_WIDE = 20.0
# A dip in the expansion is followed up if it is no higher than this above the present one.
_PROMISING = 2.0
_MOST_RESTARTS = 10
_RESCALINGS = 4
_GAIN = 1e-7
_ROUGH = 1e-4


class Peak(NamedTuple):
    laplace: Laplace
    mode: Mode
    gradient: Gradient
    status: Status
    #: The criterion at the start and after each step.
    values: list[float]
    separation: Separation | None


class _Start(NamedTuple):
    laplace: Laplace
    mode: Mode
    separation: Separation | None


def highest_peak(
    whole: Laplace, coef: Array, known: Separation | None, control: Control
) -> Peak | None:
    """From a fit without the effects, and its separation. None if there is no valid start."""
    peaks = []
    limits = [known]
    if known is not None and whole.objective.likelihood.has_soft_limits and not whole.is_restricted:
        limits.append(None)  # with the effects, the best may lie short of the limit
    for limit in limits:
        laplace, start = _at_limit(whole, limit, coef)
        if (mode := _first_mode(laplace, start)) is not None:
            peaks.append(_to_the_limit(whole, laplace, mode, limit, control))
    if not peaks:
        return None
    best = peaks[-1] if is_better(peaks[-1], peaks[0]) else peaks[0]
    afresh = _far_starts(best)
    for _ in range(_MOST_RESTARTS if best.status in ("converged", "line_search_failed") else 0):
        starts = chain(_out_of_zero(best), _other_dips(best), afresh)
        found = (_to_the_limit(whole, *start, control) for start in starts)
        if (better := next((peak for peak in found if is_better(peak, best)), None)) is None:
            break
        best = better._replace(values=best.values + better.values)
    return _with_exact_zeros(best)


def is_better(peak: Peak, best: Peak) -> bool:
    margin = _GAIN + peak.mode.noise + best.mode.noise
    if peak.status == "converged" and best.status != "converged":
        margin = -margin
    elif peak.status == "line_search_failed" and best.status == "converged":
        return False  # it ran into an edge, where Laplace's approximation does not hold
    return peak.mode.value < best.mode.value - margin


def _at_limit(whole: Laplace, limit: Separation | None, coef: Array) -> tuple[Laplace, Array]:
    if limit is None:
        return whole, coef
    objective, coef = limit.reduce(whole.objective, coef)
    return replace(whole, objective=objective), coef


def _first_mode(laplace: Laplace, coef: Array) -> Mode | None:
    """Each variance starts from how much more its effects' scores vary than chance would have."""
    zeros = np.zeros(laplace.size)
    if (expansion := laplace.expansion(zeros, coef, "expected")) is None:
        return None
    roots = []
    for at, unit in enumerate(laplace.units(expansion)):
        squares = np.mean(laplace.components[at].of(expansion.inner_score * unit) ** 2, axis=1)
        roots.append(unit * np.diag(np.sqrt(np.maximum(squares - 1, 1))))
    if _is_cheap(laplace, expansion):
        roots = _rescaled(laplace, expansion, roots)
    for share in (1.0, 0.1, 0.01):
        shrunk = [share * root for root in roots]
        if (mode := laplace.mode(shrunk, shrunk, coef, zeros, _ROUGH)) is not None:
            return mode
    return None


def _rescaled(laplace: Laplace, expansion: Expansion, roots: list[Array]) -> list[Array]:
    """Fellner and Schall's updates on the expansion at no effects, which take no pass."""
    units = laplace.units(expansion)
    for _ in range(_RESCALINGS):
        if (factor := expansion.inner.factor(laplace.components, roots)) is None:
            break
        standard = factor.solve(laplace.transposed_times(roots, expansion.inner_score))
        for at, component in enumerate(laplace.components):
            used = (1 - np.einsum("lii->li", factor.inverse_blocks(component))).sum()
            ratio = np.sum(component.of(standard) ** 2) / max(used, _NEARLY_ZERO)
            roots[at] = roots[at] * max(np.sqrt(ratio), units[at] / roots[at].max())
    return roots


def _to_the_limit(
    whole: Laplace, laplace: Laplace, mode: Mode, known: Separation | None, control: Control
) -> Peak:
    """Descend. When coefficients diverge, as θ does, go to their limit and on from there."""
    values, may_diverge = list[float](), True
    while True:
        left = replace(control, max_iter=control.max_iter - max(len(values) - 1, 0))
        descent = descend(laplace, mode, left, may_diverge=may_diverge)
        mode, values = descent.mode, values[:-1] + descent.values
        if descent.status != "diverging":
            return Peak(laplace, mode, descent.gradient, descent.status, values, known)
        if (limit := _limit(whole, descent, known)) is None:
            may_diverge = False
        else:
            known, laplace, mode = limit


def _limit(
    whole: Laplace, descent: Descent, known: Separation | None
) -> tuple[Separation, Laplace, Mode] | None:
    """The model at the limit that the steps were heading for, if it is no worse."""
    mode = descent.mode
    if (limit := find_separation(whole.objective, mode.coef, descent.step, known)) is None:
        return None
    laplace, coef = _at_limit(whole, limit, mode.coef)
    found = laplace.mode(mode.roots, mode.floored, coef, mode.standard)
    if found is None or found.value > mode.value + mode.noise + found.noise:
        return None
    return limit, laplace, found


def _principal(peak: Peak) -> Iterator[tuple[int, Array, Array]]:
    """Each component's place, its principal axes one unit long, and its deviations along them."""
    for at, unit in enumerate(peak.laplace.units(peak.mode.expansion)):
        directions, deviations, _ = np.linalg.svd(peak.mode.roots[at] / unit)
        yield at, unit * directions, deviations


def _with_root(roots: Roots, at: int, root: Array) -> list[Array]:
    return [*roots[:at], root, *roots[at + 1 :]]


def _is_cheap(laplace: Laplace, expansion: Expansion) -> bool:
    """Whether the information can be factored many times over."""
    size, rest = laplace.size, len(expansion.inner.rest)
    return size <= _SCANNED_EFFECTS and size * rest**2 <= _SCANNED_PRODUCTS


def has_few_rows(peak: Peak) -> bool:
    """Whether other peaks are likely, and cheap to seek by starting again."""
    count = peak.laplace.objective.rows.sum(lambda rows: rows.copies.sum())
    return bool(count <= _FEW_ROWS) and _is_cheap(peak.laplace, peak.mode.expansion)


def _far_starts(peak: Peak) -> Iterator[_Start]:
    """With the effects nearly free, and then with a weak direction of a covariance taken away."""
    laplace, mode = peak.laplace, peak.mode
    if not has_few_rows(peak):
        return
    trials = [[axes * np.maximum(each, _WIDE) for _, axes, each in _principal(peak)]]
    for at, axes, deviations in _principal(peak):
        rank = int((deviations > _NEARLY_ZERO).sum())
        if rank > 1 and deviations[rank - 1] < _WIDE:
            is_kept = np.arange(len(deviations)) < rank - 1
            trials.append(_with_root(mode.roots, at, axes * deviations * is_kept))
    pairs = [(roots, mode.coef) for roots in trials]
    if laplace.objective.likelihood.has_soft_limits and peak.separation is None:
        # A shape or a zero part may have taken the spread that the effects would explain better.
        is_main = np.isin(np.arange(len(mode.coef)), laplace.main)
        pairs.append((trials[0], mode.coef * is_main))
    for roots, coef in pairs:
        if (start := laplace.near(mode, roots, coef, _ROUGH)) is not None:
            yield _Start(laplace, start, peak.separation)


def _out_of_zero(peak: Peak) -> Iterator[_Start]:
    """A root has no slope at 0, but its covariance has. If that is downhill, 0 is not the best."""
    laplace, mode = peak.laplace, peak.mode
    for at, axes, deviations in _principal(peak):
        if not (is_zero := deviations < _NEARLY_ZERO).any():
            continue
        unused = axes[:, is_zero]
        slopes, vectors = np.linalg.eigh(unused.T @ peak.gradient.covariances[at] @ unused)
        for length in _ESCAPES:
            if slopes[0] * length**2 > -_GAIN:
                break
            root = axes * deviations
            root[:, -1] = length * unused @ vectors[:, 0]
            found = laplace.near(mode, _with_root(mode.roots, at, root), mode.coef)
            if found is not None and found.value < mode.value:
                yield _Start(laplace, found, peak.separation)
                break


def _other_dips(peak: Peak) -> Iterator[_Start]:
    """Move one deviation at a time, on the expansion of the loss, which takes no pass."""
    laplace, mode = peak.laplace, peak.mode
    if not _is_cheap(laplace, mode.expansion):
        return
    for at, axes, deviations in _principal(peak):
        for axis in range(len(deviations) if laplace.components[at].levels <= _FEW_LEVELS else 0):
            grid = np.sort(np.append(_GRID, deviations[axis]))
            is_moved = np.arange(len(deviations)) == axis
            trials = [
                _with_root(mode.roots, at, axes * np.where(is_moved, length, deviations))
                for length in grid
            ]
            found = (laplace.extrapolate(mode, roots, mode.coef) for roots in trials)
            values = np.array([np.inf if each is None else each[1] for each in found])
            for dip in _dips(values, int(np.searchsorted(grid, deviations[axis]))):
                if (start := laplace.near(mode, trials[dip], mode.coef, _ROUGH)) is not None:
                    yield _Start(laplace, start, peak.separation)


def _dips(values: Array, here: int) -> Iterator[int]:
    """The promising minima that a ridge parts from the place `here`."""
    padded = np.pad(values, 1, constant_values=np.inf)
    is_dip = (values < padded[:-2]) & (values <= padded[2:]) & (values < values[here] + _PROMISING)
    for dip in np.flatnonzero(is_dip).tolist():
        ridge = values[min(dip, here) : max(dip, here) + 1].max()
        if ridge > max(values[dip], values[here]) + _GAIN:
            yield dip


def _with_exact_zeros(peak: Peak) -> Peak:
    """Steps only come near 0. Each deviation that they were taking there goes the whole way."""
    laplace, mode = peak.laplace, peak.mode
    for at, axes, deviations in _principal(peak):
        for count in range(int((deviations < _NEARLY_ZERO).sum()), 0, -1):
            root = axes * deviations
            root[:, -count:] = 0.0
            found = laplace.near(mode, _with_root(mode.roots, at, root), mode.coef)
            if found is not None and found.value <= mode.value + mode.noise + found.noise:
                mode = found
                break
    if mode.decrement > EXACT:
        mode = laplace.mode(mode.roots, mode.floored, mode.coef, mode.standard) or mode
    return peak._replace(mode=mode)
