"""Robust covariances: the inverse information as the bread, the rows' own scores as the meat."""

from dataclasses import replace
from functools import partial

import numpy as np

from glmkit._util.arrays import Array
from glmkit.errors import GlmkitError, counted
from glmkit.inference.clusters import Meat, clustered_meat, informative_rows
from glmkit.inference.leverage import FULL_LEVERAGE, Hat, observation_derivatives
from glmkit.inference.reliability import robust_findings
from glmkit.inference.survey import survey_findings, survey_meat
from glmkit.linalg.rows import Rows, scaled
from glmkit.linalg.stack import Products, outer
from glmkit.model.findings import Finding
from glmkit.model.roles import CLUSTERS
from glmkit.model.state import FitState

_HAT_POWERS = {"HC2": 0.5, "HC3": 1.0}
# A negative variance under this share of the largest is rounding error.
_ROUNDING = 1e-9


def with_covariance(fit: FitState) -> FitState:
    """The fit with the covariance that its options ask for."""
    kind, model = fit.options.covariance, fit.model
    if not fit.is_robust:
        return fit
    meat = {"cluster": clustered_meat, "survey": survey_meat}.get(kind, _row_meat)(fit)
    bread = fit.solved().inverse_information()
    if model.absorbed is not None:
        # Residuals sum to 0 within the absorbed levels, and so say little of their average effect.
        own = max(meat.matrix[0, 0], model.dispersion / bread[0, 0])
        meat.matrix[0], meat.matrix[:, 0] = 0.0, 0.0
        meat.matrix[0, 0] = own
    covariance, findings = _without_negatives(bread, meat)
    model = replace(model, covariance=covariance, df=meat.df)
    clusters = min((n for role, n in meat.counts.items() if role in CLUSTERS), default=None)
    fit = replace(fit, model=model, covariance=kind, clusters=clusters, design_counts=meat.counts)
    if kind == "survey":
        fit = replace(fit, df_resid=meat.df)
        findings += survey_findings(fit)
    return replace(fit, findings=(*fit.findings, *findings, *robust_findings(fit)))


def _without_negatives(bread: Array, meat: Meat) -> tuple[Array, list[Finding]]:
    """Multiway errors subtract, so a direction can come out with a negative variance.

    The directions are taken against the model-based covariance, so that no column's units matter.
    """
    covariance, free = bread @ meat.matrix @ bread, np.flatnonzero(bread.diagonal() > 0)
    covariance, own = (covariance + covariance.T) / 2, np.ix_(free, free)
    if meat.fallback is None or not len(free) or not np.isfinite(covariance).all():
        return covariance, []
    root = np.linalg.cholesky(bread[own])
    variances, directions = np.linalg.eigh(root.T @ meat.matrix[own] @ root)
    if not (count := int((variances < -_ROUNDING * np.abs(variances).max()).sum())):
        return covariance, []
    directions = root @ directions
    one_way = [((each[own] @ directions) * directions).sum(axis=0) for each in meat.fallback]
    variances = np.where(variances < 0, np.max(one_way, axis=0), variances)
    covariance[own] = (directions * variances) @ directions.T
    evidence = (
        "The multiway covariance is not positive definite: it gives a negative variance to "
        f"{counted(count, 'combination')} of the coefficients. There, the largest one-way variance "
        "was used instead."
    )
    remedy = (
        "This comes of few clusters, or of dummies for them. Absorb such a factor after a bar, or "
        "cluster one way."
    )
    return covariance, [Finding("covariance repaired", "warning", evidence, remedy)]


def _row_meat(fit: FitState) -> Meat:
    kind, model = fit.options.covariance, fit.model
    hat = Hat.of(fit, model.sections.parts) if kind in _HAT_POWERS else None
    meat = model.net_stack.square(fit.rows().rows.sum(partial(_meat, fit, hat)))
    if kind == "HC1":
        meat *= informative_rows(fit) / fit.df_resid if fit.df_resid > 0 else np.nan
    return Meat(meat, model.df, {})


def _meat(fit: FitState, hat: Hat | None, rows: Rows) -> Products:
    derivatives = observation_derivatives(fit.model, rows)
    scores = list(derivatives.scores)
    if hat is not None:
        matrices = hat.matrices(rows, derivatives)
        own = np.column_stack([scores[a] for a in hat.predictors])
        if hat.absorbed is not None:
            # A row that the effects alone fit exactly, as a singleton, has no say in any slope.
            is_silent = derivatives.weights[0, 0] * hat.spread_of_effects(rows) > FULL_LEVERAGE
            matrices[is_silent], own[is_silent] = 0.0, 0.0
        adjusted = _adjusted(own, matrices, _HAT_POWERS[fit.options.covariance], rows)
        for a, column in zip(hat.predictors, adjusted.T, strict=True):
            scores[a] = column
    stack = fit.model.net_stack
    repeated = [scaled(score, rows.frequencies) for score in scores]
    return stack.products(stack.prepare(fit.model.net(rows.matrices)), outer(repeated, scores))


def _adjusted(scores: Array, hat: Array, power: float, rows: Rows) -> Array:
    """(I − H)^−power times each row's scores."""
    is_single = scores.shape[1] == 1
    values, vectors = (hat[:, 0], np.ones_like(hat)) if is_single else np.linalg.eig(hat)
    if (values.real > FULL_LEVERAGE).any():
        where = rows.origin.where(int(values.real.max(axis=1).argmax()))
        raise GlmkitError(
            f"HC2 and HC3 divide by 1 − leverage, which is 0 for {where}. Pool its level, or leave "
            "the row out."
        )
    own = scores if is_single else np.linalg.solve(vectors, scores[:, :, None])[:, :, 0]
    return np.asarray(np.einsum("nab,nb->na", vectors, own / (1 - values) ** power).real)
