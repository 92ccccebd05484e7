"""Giving a loaded model its rows again."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from glmkit._util.arrays import Array
from glmkit.errors import DataError, GlmkitWarning, warn
from glmkit.inference import quality
from glmkit.inference.leverage import observation_derivatives
from glmkit.inference.sandwich import with_covariance
from glmkit.linalg.rows import Rows
from glmkit.model.fitting import FAMILY_LIMIT, fit_frame
from glmkit.model.frame import ModelFrame, bind
from glmkit.model.model import Model
from glmkit.model.state import FitState

_SAME_LOSS = 1e-8
_SAME_ESTIMATE = 1e-6


def with_rows(saved: FitState, data: Any) -> FitState:
    """The rows are the fitted ones if the saved coefficients have the saved loss on them."""
    model = saved.model
    frame = bind(model.spec, model.mean_model, data)
    fitted = frame.keeping(partial(_is_finite, model)) if saved.counts.separated else frame
    if fitted.counts.nobs != saved.counts.nobs or not _has_saved_loss(saved, fitted):
        raise DataError(
            f"These are not the {saved.counts.used:,} rows that the model was fitted on. For other "
            "rows, use predict(data), loss(kind, data) or refit(data=...)."
        )
    if not model.has_likelihood:
        return replace(saved, frame=frame)
    likelihood = saved.options.likelihood().with_classes(len(model.response.classes))
    frame = replace(frame, mean_model=likelihood)
    fresh = with_covariance(fit_frame(frame, saved.settled_options))
    # The saved options name the family that the fit ran into, so a new fit cannot find that out.
    limits = [finding for finding in saved.findings if finding.kind == FAMILY_LIMIT]
    fresh = replace(fresh, findings=(*limits, *fresh.findings))
    if saved.path is not None:
        fresh = replace(fresh, options=saved.options, path=saved.path, findings=saved.findings)
    slack = _SAME_ESTIMATE * np.nan_to_num(model.errors) + _SAME_ESTIMATE**1.5
    if not np.isclose(
        fresh.model.estimates, model.estimates, _SAME_ESTIMATE, slack, equal_nan=True
    ).all():
        warn(
            "The model was fitted to its rows again, and the estimates are not quite those that "
            "were saved. Load it without data= for the saved ones.",
            GlmkitWarning,
        )
    return fresh


def _is_finite(model: Model, rows: Rows) -> Array:
    return model.linear(rows.matrices, rows.offsets).is_finite()


def _loss(model: Model, rows: Rows) -> float:
    return float(rows.copies @ observation_derivatives(model, rows).loss)


def _has_saved_loss(saved: FitState, frame: ModelFrame) -> bool:
    model, statistics = saved.model, saved.statistics
    for name, kind in (("mean_absolute_error", "absolute"), ("training_error", "zero_one")):
        if name in statistics:
            return bool(np.isclose(quality.loss(model, frame, kind), statistics[name], _SAME_LOSS))
    if "loss" in statistics:  # where the likelihood does not give it
        return bool(
            np.isclose(frame.rows.sum(partial(_loss, model)), statistics["loss"], _SAME_LOSS)
        )
    is_deviance = model.likelihood.loss_is_deviance and not model.has_parts

    def loss(rows: Rows) -> float:
        own = _loss(model, rows)
        return own if is_deviance else own - 2 * model.likelihood.saturated(rows, 1.0)

    wanted = statistics["deviance"] if is_deviance else -2 * statistics["llf"]
    rounding = _SAME_LOSS**1.5 * abs(np.nan_to_num(statistics["null_deviance"]))
    return bool(np.isclose(frame.rows.sum(loss), wanted, _SAME_LOSS, rounding))
