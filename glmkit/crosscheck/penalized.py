"""A penalised fit made again: statsmodels' likelihood, under scipy's bounded minimiser.

statsmodels' own elastic net leaves a coefficient at 0 for good once it has been there, so it can
stop short. Here a coefficient is the difference of two that are not negative, which makes the
lasso smooth.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from statsmodels.discrete.discrete_model import MNLogit
from statsmodels.genmod.generalized_linear_model import GLM

from glmkit._util.arrays import Array
from glmkit.crosscheck.raw import RawRows
from glmkit.crosscheck.reference import NoSuchModel, Reference, copies, their_family
from glmkit.families import Multinomial, as_family
from glmkit.linalg.rows import MAIN
from glmkit.model.state import FitState

_SEARCH = {"maxiter": 20_000, "maxfun": 100_000, "ftol": 0.0, "gtol": 0.0, "maxcor": 30}
_RESTARTS = 4
# A deviation this small beside the mean is that of a constant column.
_CONSTANT = 1e-12


class _Loss(NamedTuple):
    #: The deviance and its gradient, from coefficients with a row for each linear predictor.
    at: Callable[[Array], tuple[float, Array]]
    #: The intercept of each linear predictor at the start, and how far a predictor may move.
    start: Array
    unit: float


def penalized_reference(fit: FitState, rows: RawRows) -> Reference:
    """At the strength that was chosen."""
    assert fit.path is not None
    design, penalty = fit.model.spec.design, fit.path.chosen
    own = fit.model.stack.bases[MAIN].own_columns
    spans = (design.layout.spans[term] for term in design.penalized)
    is_penalized = np.isin(own, [at for span in spans for at in span])
    matrix, weights = rows.matrices[MAIN], rows.weights * rows.trials * rows.frequencies
    mean = np.average(matrix, axis=0, weights=weights)
    deviation = np.sqrt(np.average((matrix - mean) ** 2, axis=0, weights=weights))
    deviation[deviation < _CONSTANT * np.abs(mean)] = 0.0
    centre = np.where(own > 0, mean, 0.0) if design.has_intercept else 0 * mean
    spread = np.where(deviation > 0, deviation, 1.0)
    loss = _loss(fit, rows, (matrix - centre) / spread, weights)
    scales = is_penalized * (deviation if penalty.standardize else 1.0) / spread
    l1 = fit.path.strength * penalty.l1_ratio * scales
    l2 = fit.path.strength * (1 - penalty.l1_ratio) * scales**2
    shape = (2, len(loss.start), len(own))

    def objective(halves: Array) -> tuple[float, Array]:
        up, down = halves.reshape(shape) * loss.unit
        deviance, slope = loss.at(up - down)
        value = (
            deviance / (2 * weights.sum()) + (l1 * (up + down) + l2 * (up - down) ** 2 / 2).sum()
        )
        slope = slope / (2 * weights.sum()) + l2 * (up - down)
        if not np.isfinite(value):
            return ceiling, np.zeros(halves.size)
        return float(value), np.ravel([l1 + slope, l1 - slope]) * loss.unit

    halves = np.zeros(shape)
    if design.has_intercept:
        halves[:, :, 0] = np.maximum([loss.start, -loss.start], 0) / loss.unit
    # scipy's line search steps back from a high loss, but gives up at an infinite one.
    ceiling = loss.at(np.subtract(*halves) * loss.unit)[0] / weights.sum()
    if not np.isfinite(ceiling):  # with no intercept, a link may have no valid mean at 0
        return Reference(np.full(halves[0].size, np.nan), np.zeros(0), {"deviance": np.nan})
    found = halves.ravel()
    for _ in range(_RESTARTS):
        bounds = [(0, None)] * found.size
        found = minimize(objective, found, jac=True, bounds=bounds, options=_SEARCH).x
    standardised = np.subtract(*found.reshape(shape)) * loss.unit
    coef = standardised / spread
    coef[:, 0] -= coef @ centre
    if len(coef) > 1:
        coef[:, ~is_penalized] -= coef[:, ~is_penalized].mean(axis=0)
    remarks = ["Its likelihood was minimised under the same penalty by scipy."]
    statistics = {"deviance": loss.at(standardised)[0]}
    return Reference(coef.ravel(), np.zeros(0), statistics, remarks=remarks)


def _loss(fit: FitState, rows: RawRows, matrix: Array, weights: Array) -> _Loss:
    family = as_family(fit.options.family)
    if type(family) is Multinomial:
        return _multinomial(rows, matrix, weights)
    if len(fit.model.stack.predictors) > 1:
        raise NoSuchModel("a penalty for a model with a shape to estimate, or with parts")
    theirs = their_family(family, fit.model.link)
    model = GLM(rows.y, matrix, theirs, offset=rows.offsets[MAIN], var_weights=weights)
    lowest, highest = family.mean_range

    def at(coef: Array) -> tuple[float, Array]:
        means = model.predict(coef[0])
        if means.min() < lowest or means.max() > highest:
            return np.inf, np.zeros_like(coef)
        deviance = theirs.deviance(rows.y, means, weights)
        return float(deviance), -2 * model.score(coef[0], scale=1.0)[None]

    mean = np.average(rows.y, weights=weights)
    start = theirs.link(mean) - np.average(rows.offsets[MAIN], weights=weights)
    unit = abs(theirs.link.deriv(mean)) * np.sqrt(np.cov(rows.y, aweights=weights, ddof=0))
    return _Loss(at, np.array([start]), float(unit) / 10 or 1.0)


def _multinomial(rows: RawRows, matrix: Array, weights: Array) -> _Loss:
    count = rows.y.shape[1]
    row, label = np.divmod(copies(rows.y * weights[:, None]), count)
    model = MNLogit(label, matrix[row], check_rank=False)
    saturated = np.log(rows.y[row, label]).sum()

    def at(coef: Array) -> tuple[float, Array]:
        llf, score = model.loglike_and_score((coef[1:] - coef[0]).ravel())
        score = score.reshape(count - 1, -1)
        return float(2 * (saturated - llf)), -2 * np.vstack([-score.sum(axis=0), score])

    return _Loss(at, np.zeros(count), 1.0)
