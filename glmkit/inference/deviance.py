"""The deviance of a fitted model on any rows, and that of an intercept fitted to those rows."""

from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from glmkit._util.arrays import Array
from glmkit.errors import GlmkitError
from glmkit.likelihoods import likelihood_of
from glmkit.likelihoods.distribution import FamilyDistribution
from glmkit.likelihoods.means import Linear
from glmkit.linalg.basis import Basis
from glmkit.linalg.blocks import Blocks, Extent
from glmkit.linalg.coded import CodedMatrix
from glmkit.linalg.rows import MAIN, Rows, scaled
from glmkit.model.model import Model
from glmkit.solvers.solve import Problem, solve
from glmkit.solvers.stopping import CONVERGED, Control


class Deviance(NamedTuple):
    """Sums over rows."""

    total: float
    weight: float
    #: The rows whose response the model rules out.
    impossible: int
    #: Those of them for which it gives no valid mean.
    outside: int

    @property
    def mean(self) -> float:
        return self.total / self.weight


def has_saturated_model(model: Model) -> bool:
    """Whether the deviance is 0 for a perfect fit. If not, it is −2·log-likelihood."""
    return not model.has_parts or model.likelihood.loss_is_deviance


def block_deviance(model: Model, rows: Rows) -> Deviance:
    """As `Fit.deviance` defines it, at the fitted coefficients and shape."""
    linear, constant = model.linear(rows.matrices, rows.offsets), 0.0
    if has_saturated_model(model):
        weights, losses = rows.total_weights, _unit_deviances(model, rows, linear)
    else:
        weights = scaled(rows.copies, model.likelihood.multiplier(rows))
        losses = _log_losses(model, rows, linear)
        constant = -2 * model.likelihood.saturated(rows, 1.0)
    # At a mean on the edge of its range, the formulas give ∞ − ∞ where the limit is ∞.
    outside = model.is_outside(linear)
    impossible = ~np.isfinite(losses) | outside
    total = weights @ np.where(impossible, np.inf, losses) + constant
    return Deviance(float(total), float(weights.sum()), int(impossible.sum()), int(outside.sum()))


def _unit_deviances(model: Model, rows: Rows, linear: Linear) -> Array:
    likelihood = model.likelihood

    def from_means() -> Array:
        at_shape = FamilyDistribution(model.family, likelihood.mean(linear), 1.0)
        return at_shape.scaled_deviance(rows.y)

    if not likelihood.loss_is_deviance:
        return from_means()
    # The solver's loss keeps its digits where a probability rounds to 1.
    losses = likelihood.derivatives(rows, linear.values, None).loss
    if linear.rates is None:
        return losses
    is_finite = reduce(np.logical_and, map(linear.is_finite, range(len(linear.values))))
    return np.where(is_finite, losses, from_means())


def _log_losses(model: Model, rows: Rows, linear: Linear) -> Array:
    likelihood = model.likelihood
    if linear.rates is None:
        return likelihood.derivatives(rows, linear.values, None).loss
    signs = np.sign(likelihood.margins(rows.y, linear.rates))
    may_fall, may_rise = likelihood.open_ends(rows.y)
    is_ruled_out = (((signs < 0) & ~may_fall) | ((signs > 0) & ~may_rise)).any(axis=1)
    losses = likelihood.derivatives(replace(rows, separated=signs), linear.values, None).loss
    return np.where(is_ruled_out, np.inf, losses)


class _Summary(NamedTuple):
    totals: Array
    weight: float
    #: Of each column of the response, and of the offset.
    responses: tuple[Extent, ...]
    offset: Extent


def _summary(model: Model, rows: Rows) -> _Summary:
    weights, columns = rows.total_weights, rows.y.reshape(len(rows), -1).T
    totals = weights @ model.likelihood.modelled(rows.y)
    extents = tuple(Extent.of(column.astype(float)) for column in columns)
    return _Summary(totals, weights.sum(), extents, Extent.of(rows.offset(MAIN)))


def null_deviance(model: Model, blocks: Blocks[Rows]) -> float:
    """Of an intercept and the offset, at the model's shape. NaN if they cannot be fitted."""
    summary = blocks.sum(partial(_summary, model))
    is_level = summary.offset.low == summary.offset.high
    if is_level and all(extent.low == extent.high for extent in summary.responses):
        return 0.0
    likelihood, mean = likelihood_of(model.family, model.link), summary.totals / summary.weight
    low, high = likelihood.mean_range
    if is_level and likelihood.loss_is_deviance and np.all((low <= mean) & (mean <= high)):
        return float(blocks.sum(partial(_deviance_at, model, mean)))
    classes: Array | slice = slice(None)
    if model.response.is_vector:  # a class that these rows lack has no threshold
        classes = np.flatnonzero(mean)
        if len(classes) == 1:
            return 0.0
        likelihood = likelihood.with_classes(len(classes))
    blocks = blocks.map(partial(_intercept_only, classes))
    offsets = model.spec.offset_parts & {MAIN}
    try:
        null = solve(
            Problem(blocks, likelihood, {MAIN: Basis(1)}, frozenset({MAIN}), offsets), Control()
        )
    except GlmkitError:
        return np.nan
    if null.status not in CONVERGED:
        return np.nan
    if likelihood.loss_is_deviance:
        return max(null.last.loss, 0.0)

    def at_fitted_means(rows: Rows) -> float:
        fitted = likelihood.mean(Linear(null.objective.linear(rows, null.coef)[1]))
        return _deviance_at(model, fitted, rows)

    return float(blocks.sum(at_fitted_means))


def _deviance_at(model: Model, mean: Array, rows: Rows) -> float:
    at_shape = FamilyDistribution(model.family, np.broadcast_to(mean, rows.y.shape), 1.0)
    return float(rows.total_weights @ at_shape.scaled_deviance(rows.y))


def _intercept_only(classes: Array | slice, rows: Rows) -> Rows:
    return replace(rows, matrices={MAIN: CodedMatrix.ones(len(rows))}, y=rows.y[..., classes])
