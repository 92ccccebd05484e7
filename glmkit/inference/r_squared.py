"""R² and adjusted R² of a linear model, as R's summary.lm defines them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from glmkit.inference.coefficients import wald
from glmkit.linalg.rows import MAIN
from glmkit.model.state import FitState


class RSquared(NamedTuple):
    plain: float
    #: NaN for a penalty or a survey, whose degrees of freedom are not rows less coefficients.
    adjusted: float
    #: Whether the variation is about the mean. With no intercept it is about 0.
    is_centred: bool


def r_squared(fit: FitState) -> RSquared | None:
    """The weighted share of the variation of y − offset that is explained.

    None unless the model is linear, with one variance and no random effects.
    """
    model = fit.model
    is_linear = model.has_likelihood and model.likelihood.is_linear
    if not is_linear or model.has_parts or model.random is not None:
        return None
    is_centred = model.spec.design.has_intercept or bool(model.spec.absorbed)
    total = fit.statistic("null_deviance") if is_centred else _about_zero(fit)
    if not total > 0:
        return None
    left = fit.statistic("deviance") / total
    if is_centred and fit.n_coef == 1 and not model.spec.absorbed:
        left = 1.0  # the two deviances are of one model, and differ only by rounding
    adjusted = np.nan
    if fit.path is None and fit.covariance != "survey" and fit.df_resid > 0:
        adjusted = 1 - left * (fit.counts.nobs - is_centred) / fit.df_resid
    return RSquared(float(1 - left), float(adjusted), is_centred)


def _about_zero(fit: FitState) -> float:
    """Σw·(y − offset)². With no rows, a Wald test of every coefficient gives the fitted part."""
    if fit.frame is not None:
        rows = fit.frame.rows
        return float(rows.sum(lambda rows: rows.total_weights @ (rows.y - rows.offset(MAIN)) ** 2))
    if fit.covariance != "model" or fit.model.smoothness:
        return np.nan
    weights = np.delete(np.eye(len(fit.model.coef)), fit.model.aliased, axis=0)
    explained = wald(replace(fit.model, aliases={}), weights).chi_square * fit.model.scale
    return float(explained + fit.statistic("deviance"))
