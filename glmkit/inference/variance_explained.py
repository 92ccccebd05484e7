"""Nakagawa's R²: the shares of the variance on the link scale that a mixed model explains."""

from functools import partial
from typing import NamedTuple

import numpy as np

from glmkit._util.arrays import Array
from glmkit.inference.random_effects import LATENT_VARIANCES, require_random
from glmkit.linalg.rows import GROUPED, Rows, scaled
from glmkit.linalg.whitening import by_component
from glmkit.links import Log
from glmkit.model.model import Model
from glmkit.model.random import components_of
from glmkit.model.state import FitState


class _Means(NamedTuple):
    """Over the observations."""

    fixed: float
    response: float
    #: Of 1/weight, which multiplies a row's variance.
    looseness: float


def variance_explained(fit: FitState) -> tuple[float, float]:
    """By the fixed effects, and by those and the random ones. NaN with no one residual variance."""
    model, count = fit.model, fit.counts.nobs
    blocks = fit.rows("pseudo_r2() with random effects").rows
    if model.is_separated:
        return np.nan, np.nan
    totals, of_effects = blocks.sum(partial(_totals, model))
    means, variances = _Means(*totals / count), of_effects / count
    fixed = blocks.sum(lambda rows: rows.copies @ (_fixed(model, rows) - means.fixed) ** 2)
    fixed /= count - 1
    # An effect for each row is overdispersion, which explains nothing.
    shared = [each.levels < fit.counts.used for _, _, each in components_of(model.spec.groupings)]
    if fit.counts.used < count:  # unless frequencies make each row a group
        shared = [True] * len(shared)
    total = fixed + variances.sum() + _residual_variance(model, means)
    return float(fixed / total), float((fixed + variances[shared].sum()) / total)


def _fixed(model: Model, rows: Rows) -> Array:
    return model.at_zero.linear(rows.matrices, {}).values[0]


def _totals(model: Model, rows: Rows) -> tuple[Array, Array]:
    random = require_random(model)
    columns = (values for _, values in by_component(rows.matrices[GROUPED], random.components))
    pairs = zip(columns, random.covariances, strict=True)
    variances = [(z * (covariance @ z)).sum(axis=0) @ rows.copies for z, covariance in pairs]
    y = rows.y if rows.y.ndim == 1 else np.zeros(len(rows))
    looseness = 1 / scaled(rows.ones(), model.likelihood.size(rows))
    return np.array([_fixed(model, rows), y, looseness]) @ rows.copies, np.array(variances)


def _residual_variance(model: Model, means: _Means) -> float:
    """Of a latent response for classes, and the log-normal approximation under the log link."""
    if model.mean_model.takes_trials or model.response.is_classifier:
        return LATENT_VARIANCES.get(type(model.link), np.nan)
    if model.has_parts:
        return np.nan
    dispersion = model.scale * means.looseness
    if model.likelihood.is_linear:
        return dispersion
    if not isinstance(model.link, Log) or not means.response > 0:
        return np.nan
    variation = model.family.root_variance(np.array([means.response]))[0] / means.response
    return float(np.log1p(dispersion * variation**2))
