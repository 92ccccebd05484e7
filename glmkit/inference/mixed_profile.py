"""Profile intervals of a marginal likelihood: for deviations, correlations and coefficients.

A quantity is held by a spring: the square of its distance from a target joins the criterion.
Wherever the quantity comes to rest, all else is at its best, so that is a point of the profile.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from glmkit._util import progress
from glmkit._util.arrays import Array
from glmkit.inference.refits import by_maximum_likelihood, marginal_of
from glmkit.likelihoods.dispersion import DISPERSION
from glmkit.model.state import FitState
from glmkit.solvers.descent import descend
from glmkit.solvers.laplace import Mode, Roots
from glmkit.solvers.marginal import Peak
from glmkit.solvers.stopping import Control

_PURPOSE = "A profile interval"
# The spring, in reciprocal standard errors, and how much stiffer it gets on the way to an edge.
_STIFFNESS = 3.0
_STIFFENING = 4.0
# The criterion is found to 1e-7, far below what moves a limit. A refit that is slow has
# overshot, to where a deviation collapses, and is better tried again nearer.
_CONTROL = Control(tol=1e-4, max_iter=50)
# This near its edge, in radians or in standard errors of one effect, a quantity is on it.
_EDGE = 1e-3
# Deviations in those units: the steps cannot leave 0, so one below the first starts at the second.
_NEARLY_ZERO = 1e-2
_OFF_ZERO = 0.1
# Shares of the cutoff's root: near enough to interpolate, and too far to be the same limit.
_NEAR = 1e-3
_ASTRAY = 2e-2
# A stride aims this far beyond where the last two points put the cutoff.
_BEYOND = 1.1
_MOST_STRIDES = 16
_MOST_REFINEMENTS = 30
_MOST_HALVINGS = 8


class Quantity(NamedTuple):
    """A function of the roots and the coefficients, on a scale where its profile is smooth."""

    of: Callable[[Roots, Array], float]
    #: About its standard error.
    error: float
    edges: tuple[float, float] = (-np.inf, np.inf)


class _Point(NamedTuple):
    target: float
    value: float
    #: The root of the criterion's rise over that of the cutoff, less 1. NaN if it is not known.
    excess: float
    mode: Mode


def deviation_limits(fit: FitState, component: int, column: int, alpha: float) -> Array:
    found = marginal_of(fit, _PURPOSE)
    laplace, row = found.peak.laplace, found.effects.whitenings[component][column]
    unit = laplace.units(found.peak.mode.expansion)[component] * np.linalg.norm(row)

    def size(roots: Roots, coef: Array) -> float:
        return float(np.arcsinh(np.linalg.norm(row @ roots[component]) / unit))

    error = 1 / np.sqrt(2 * laplace.components[component].levels)
    return np.asarray(
        unit * np.sinh(_limits(found.peak, Quantity(size, error, (0, np.inf)), alpha))
    )


def correlation_limits(
    fit: FitState, component: int, columns: tuple[int, ...], alpha: float
) -> Array:
    """For two deviations that are both clear of 0.

    A correlation is the cosine of the angle between two rows of the root. A predictor far from 0
    crowds it against ±1, so the angle is stretched until the working columns' own is a right one.
    """
    found = marginal_of(fit, _PURPOSE)
    rows = found.effects.whitenings[component][list(columns)]
    stretch = np.divide(*_half_angle(rows))

    def angle(roots: Roots, coef: Array) -> float:
        sine, cosine = _half_angle(rows @ roots[component])
        return float(2 * np.arctan2(sine, stretch * cosine))

    error = 1 / np.sqrt(found.effects.components[component].levels)
    angles = _limits(found.peak, Quantity(angle, error, (0, np.pi)), alpha)[::-1]
    return np.asarray(np.cos(2 * np.arctan(stretch * np.tan(angles / 2))))


def _half_angle(rows: Array) -> Array:
    """The sine and the cosine of half the angle between two rows."""
    one, other = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    return np.asarray(np.linalg.norm([one - other, one + other], axis=1) / 2)


def residual_limits(fit: FitState, alpha: float) -> Array:
    """Of a linear model's residual standard deviation."""
    peak = marginal_of(fit, _PURPOSE).peak
    at = peak.laplace.objective.stack.span(DISPERSION).start
    log_variance = Quantity(lambda _, coef: float(coef[at]), np.sqrt(2 / fit.counts.nobs))
    return np.exp(_limits(peak, log_variance, alpha) / 2)


def coefficient_limits(fit: FitState, alpha: float) -> Array:
    """A row for each coefficient. REML has integrated them out, so these are by ML."""
    fit = by_maximum_likelihood(fit)
    model, peak = fit.model, marginal_of(fit, _PURPOSE).peak
    limits = np.full((len(model.estimates), 2), np.nan)
    wanted = np.flatnonzero(np.isfinite(model.estimates) & fit.converged).tolist()
    for at in progress.counting("Profiling", wanted, fit.options.progress):
        normal = model.combine(model.sections.selection[[at]].toarray())[1][0]
        limits[at] = _limits(peak, _combination(normal, model.errors[at]), alpha)
    return limits


def _combination(normal: Array, error: float) -> Quantity:
    return Quantity(lambda _, coef: float(normal @ coef[: len(normal)]), error)


def _limits(peak: Peak, quantity: Quantity, alpha: float) -> Array:
    critical = float(-special.ndtri(alpha / 2))
    return np.array([_Profile(peak, quantity, critical).limit(side) for side in (-1, 1)])


@dataclass
class _Profile:
    """One side of one quantity's profile."""

    peak: Peak
    quantity: Quantity
    critical: float
    stiffness: float = _STIFFNESS

    def limit(self, side: int) -> float:
        """Stride out until the cutoff is passed, or the edge is reached. NaN if a refit fails."""
        mode, edge = self.peak.mode, self.quantity.edges[side > 0]
        estimate = self.quantity.of(mode.roots, mode.coef)
        inside = _Point(estimate, estimate, -1.0, mode)
        stride = self.critical * self.quantity.error
        for _ in range(_MOST_STRIDES):
            if abs(inside.value - edge) < 2 * _EDGE:
                return edge
            stride = max(stride, _EDGE * self.quantity.error)
            room = abs(edge - inside.target) - _EDGE
            if room < _EDGE:  # the target is at the edge, but the spring has given way
                self.stiffness *= _STIFFENING
                inside = inside._replace(target=inside.value)
                room = stride = abs(edge - inside.value) - _EDGE
            found = self._toward(inside, inside.target + side * min(stride, room))
            if not found.excess < 0:
                return self._between(inside, found)
            rise, stride = found.excess - inside.excess, abs(found.target - inside.target)
            stride *= min(-_BEYOND * found.excess / rise, 2.0) if rise > 0 else 2.0
            inside = found
        return np.nan if np.isfinite(edge) else edge

    def _between(self, inside: _Point, outside: _Point) -> float:
        """The Illinois variant of false position, on the targets."""
        ends, weights, last = [inside, outside], [inside.excess, outside.excess], -1
        for _ in range(_MOST_REFINEMENTS):
            nearest = min(ends, key=lambda point: abs(point.excess))
            if np.isnan(weights).any() or abs(nearest.excess) < _NEAR:
                break
            share = weights[0] / (weights[0] - weights[1])
            found = self._held(nearest.mode, (1 - share) * ends[0].target + share * ends[1].target)
            side = int(not found.excess < 0)
            if side == last:
                weights[1 - side] /= 2
            ends[side], weights[side], last = found, found.excess, side
        inside, outside = ends
        if not min(-inside.excess, outside.excess) < _ASTRAY:
            return np.nan
        share = inside.excess / (inside.excess - outside.excess)
        return float((1 - share) * inside.value + share * outside.value)

    def _toward(self, start: _Point, target: float) -> _Point:
        """As far towards the target as a refit succeeds."""
        for _ in range(_MOST_HALVINGS):
            if not np.isnan((found := self._held(start.mode, target)).excess):
                break
            target = (start.target + target) / 2
        return found

    def _held(self, start: Mode, target: float) -> _Point:
        of, weight = self.quantity.of, self.stiffness / self.quantity.error
        descent = descend(
            self.peak.laplace,
            self._off_zero(start),
            _CONTROL,
            lambda roots, coef: weight * (of(roots, coef) - target),
        )
        mode = descent.mode
        excess = np.sqrt(max(mode.value - self.peak.mode.value, 0.0)) / self.critical - 1
        # A refit that stopped short is too high, which matters only beyond the cutoff.
        is_unsure = descent.status != "converged" and excess > 0
        return _Point(target, of(mode.roots, mode.coef), np.nan if is_unsure else excess, mode)

    def _off_zero(self, mode: Mode) -> Mode:
        laplace, roots, is_moved = self.peak.laplace, [], False
        for root, unit in zip(mode.roots, laplace.units(mode.expansion), strict=True):
            axes, deviations, _ = np.linalg.svd(root / unit)
            is_zero = deviations < _NEARLY_ZERO
            roots.append(unit * axes * np.where(is_zero, _OFF_ZERO, deviations))
            is_moved |= bool(is_zero.any())
        return (laplace.near(mode, roots, mode.coef) if is_moved else None) or mode
