"""Robust covariances: the inverse information as the bread, the rows' own scores as the meat."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import sparse

from glmkit._util.arrays import Array
from glmkit.errors import DataError, GlmkitError
from glmkit.inference.leverage import FULL_LEVERAGE, Hat, observation_derivatives
from glmkit.inference.reliability import ClusterSums, robust_findings, row_clusters
from glmkit.linalg.rows import Rows, scaled
from glmkit.linalg.stack import Products, outer
from glmkit.model.state import FitState

_HAT_POWERS = {"HC2": 0.5, "HC3": 1.0}
_CLUSTERS_AT_ONCE = 20_000
# Past this share of filled cells, a dense product is the quicker.
_DENSE = 0.05


def with_covariance(fit: FitState) -> FitState:
    """The fit with the covariance that its options ask for."""
    kind, model, clusters = fit.options.covariance, fit.model, None
    if not fit.is_robust:
        return fit
    nobs, df = fit.counts.nobs, model.df
    small_sample = nobs / fit.df_resid if fit.df_resid > 0 else np.nan
    if kind == "cluster":
        meat, clusters = _clustered_meat(fit)
        meat *= clusters / (clusters - 1) * small_sample * (nobs - 1) / nobs
        df = df if df == np.inf else min(df, clusters - 1)
    else:
        hat = Hat.of(fit, model.sections.parts) if kind in _HAT_POWERS else None
        meat = model.stack.square(fit.rows().rows.sum(partial(_meat, fit, hat)))
        meat *= small_sample if kind == "HC1" else 1.0
    bread = fit.solved().inverse_information()
    covariance = bread @ meat @ bread
    model = replace(model, covariance=(covariance + covariance.T) / 2, df=df)
    fit = replace(fit, model=model, covariance=kind, clusters=clusters)
    return replace(fit, findings=(*fit.findings, *robust_findings(fit)))


def _meat(fit: FitState, hat: Hat | None, rows: Rows) -> Products:
    derivatives = observation_derivatives(fit.model, rows)
    scores = list(derivatives.scores)
    if hat is not None:
        matrices = hat.matrices(rows, derivatives)
        own = np.column_stack([scores[a] for a in hat.predictors])
        adjusted = _adjusted(own, matrices, _HAT_POWERS[fit.options.covariance], rows)
        for a, column in zip(hat.predictors, adjusted.T, strict=True):
            scores[a] = column
    stack = fit.model.stack
    repeated = [scaled(score, rows.frequencies) for score in scores]
    return stack.products(stack.prepare(rows.matrices), outer(repeated, scores))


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


def _clustered_meat(fit: FitState) -> tuple[Array, int]:
    model = fit.model

    def scores(rows: Rows) -> ClusterSums:
        derivatives = observation_derivatives(model, rows).scaled(rows.frequencies)
        return ClusterSums.of(
            row_clusters(model, rows), model.stack.to_sparse(rows.matrices, derivatives.scores)
        )

    sums = fit.rows().rows.sum(scores).sums
    if (count := sums.shape[0]) < 2:
        raise DataError(
            f"Column {model.spec.roles['cluster']!r} has only one cluster. Clustered errors need "
            "many."
        )
    starts = range(0, count, _CLUSTERS_AT_ONCE)
    return np.asarray(sum(_square(sums[at : at + _CLUSTERS_AT_ONCE]) for at in starts)), count


def _square(scores: sparse.csr_array) -> Array:
    if scores.nnz > _DENSE * np.prod(scores.shape):
        dense = scores.toarray()
        return np.asarray(dense.T @ dense)
    return np.asarray((scores.T @ scores).toarray())
