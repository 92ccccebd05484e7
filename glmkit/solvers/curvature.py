"""The uncertainty at a peak of the marginal likelihood, from differences of its gradient."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from scipy import linalg

from glmkit._util import progress
from glmkit._util.arrays import Array
from glmkit.solvers.chart import Chart
from glmkit.solvers.descent import positive
from glmkit.solvers.laplace import Laplace, Mode

# Each difference is over this share of a standard error, and over no more than this in any t.
_STEP = 1e-4
_LONGEST_STEP = 1e-3
# Past this many main coefficients, the average information stands in for their own block.
_MOST_DIFFERENCED = 50
# Along a direction that was to be one standard error long, a curvature below this is flat.
_FLAT = 1e-3
# An entry takes part in a direction if it moves by this share of the most.
_TAKES_PART = 0.1


class Curvature(NamedTuple):
    """The variance parameters are the covariances and the coefficients of the other parts.

    A slope has a first axis of independent changes in them, each one standard error long.
    """

    #: Of the outer coefficients.
    covariance: Array
    #: The slopes of each component's covariance, and of all the coefficients but the main ones.
    component_slopes: list[Array]
    coef_slopes: Array
    #: The slopes of the main coefficients' covariance, where it is taken as given the rest.
    main_slopes: Array | None
    #: The components that take part in a combination which the data does not determine.
    flat: list[int]


def curvature(laplace: Laplace, mode: Mode, held: Collection[int], is_linear: bool) -> Curvature:
    """The `held` components count as known. A linear model's main block needs no differences."""
    chart = Chart.at(laplace, mode, held)
    count, gradient = len(chart.entries), laplace.gradient(mode)
    is_main = np.append(np.zeros(count, bool), np.isin(laplace.outer, laplace.main))
    average = chart.hessian(chart.origin, mode, gradient)
    directions = _whitening(average, is_main, count)
    hessian = directions.T @ average @ directions
    # Along a ridge the average information is exactly 0, which differences only come near.
    ridges = _flats(hessian, directions, count, -_FLAT)
    differenced = ~is_main | (not is_linear and is_main.sum() <= _MOST_DIFFERENCED)
    slope = chart.gradient(chart.origin, gradient)
    main = laplace.main_covariance(mode) if is_linear else None
    main_slopes = []
    for at in progress.counting("Standard errors", np.flatnonzero(differenced).tolist()):
        point = chart.origin + _STEP * directions[:, at]
        moved = laplace.near(mode, chart.roots(point), chart.coef(point, mode))
        if moved is not None:
            change = chart.gradient(point, laplace.gradient(moved)) - slope
            hessian[:, at] = directions.T @ change / _STEP
            hessian[at, ~differenced] = hessian[~differenced, at]
        if main is not None:
            main_slopes.append((laplace.main_covariance(moved or mode) - main) / _STEP)
    hessian = (hessian + hessian.T) / 2
    flat = ridges if ridges.entries else _flats(hessian, directions, count, -np.inf)
    root = flat.basis @ _inverse_root(positive(flat.basis.T @ hessian @ flat.basis) / 2)
    # The fewest independent changes that give the variance parameters their covariance.
    own = np.linalg.qr(root[~is_main].T, mode="r")
    changes = own @ directions[np.ix_(~is_main, ~is_main)].T
    slopes = [np.zeros((len(own), *each.shape)) for each in mode.roots]
    for entry, change, along in zip(
        chart.entries, chart.changes(chart.origin), changes.T, strict=False
    ):
        slopes[entry.component] += np.multiply.outer(along, change)
    coef_slopes = np.zeros((len(own), len(mode.coef)))
    coef_slopes[:, laplace.outer[~is_main[count:]]] = changes[:, count:]
    outer = (directions @ root)[count:]
    return Curvature(
        outer @ outer.T,
        slopes,
        coef_slopes,
        np.tensordot(own, main_slopes, 1) if main_slopes else None,
        sorted({chart.entries[at].component for at in flat.entries}),
    )


def _whitening(hessian: Array, is_main: Array, count: int) -> Array:
    """Directions about one standard error long, which keep the t apart from the coefficients."""
    directions = np.zeros_like(hessian)
    is_t = np.arange(len(hessian)) < count
    for chosen in (is_t, is_main, ~is_t & ~is_main):
        own = positive(hessian[np.ix_(chosen, chosen)])
        if chosen is is_t:
            own = own + np.eye(count) * (_STEP / _LONGEST_STEP) ** 2
        directions[np.ix_(chosen, chosen)] = _inverse_root(own)
    return directions


def _inverse_root(matrix: Array) -> Array:
    """R such that R·Rᵀ is the inverse."""
    return np.linalg.inv(np.linalg.cholesky(matrix)).T


class _Flat(NamedTuple):
    #: Of the directions that are not flat.
    basis: Array
    #: The entries that take part in those that are.
    entries: list[int]


def _flats(hessian: Array, directions: Array, count: int, lowest: float) -> _Flat:
    """Combinations of the t that cost nothing once the coefficients have followed them."""
    crossed = hessian[count:, :count]
    following = np.linalg.solve(positive(hessian[count:, count:]), crossed)
    values, vectors = np.linalg.eigh(hessian[:count, :count] - crossed.T @ following)
    is_flat = (lowest < values) & (values < _FLAT)
    moves = np.abs(directions[:count, :count] @ vectors[:, is_flat])
    takes_part = (moves > _TAKES_PART * moves.max(axis=0, initial=0.0)).any(axis=1)
    basis = linalg.block_diag(vectors[:, ~is_flat], np.eye(len(hessian) - count))
    return _Flat(basis, np.flatnonzero(takes_part).tolist())
