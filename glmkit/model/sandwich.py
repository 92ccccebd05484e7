"""Robust covariances: expected information as the bread, the rows' own scores as the meat."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from glmkit._util.arrays import Array
from glmkit.data.columns import Labels
from glmkit.errors import DataError, GlmkitError
from glmkit.linalg.rows import Rows, scaled
from glmkit.model.model import Model
from glmkit.model.training import Training


@dataclass(frozen=True)
class ClusterScores:
    """A row of summed scores for each cluster, known by the hash of its label."""

    keys: Array
    scores: sparse.csr_array

    @classmethod
    def of(cls, keys: Array, scores: Any) -> "ClusterScores":
        distinct, position = np.unique(keys, return_inverse=True)
        members = sparse.csr_array((np.ones(len(keys)), (position, np.arange(len(keys)))))
        return cls(distinct, sparse.csr_array(members @ scores))

    def merge(self, other: "ClusterScores") -> "ClusterScores":
        return ClusterScores.of(
            np.append(self.keys, other.keys),
            sparse.vstack([self.scores, other.scores], format="csr"),
        )


def row_scores(training: Training, rows: Rows) -> tuple[Array, Array, Array | None]:
    """For one observation of each row: score (n, k), weight (n, k, k) and the shape's score."""
    objective, theta = training.solution.objective, training.solution.theta
    parts = objective.derivatives(rows, objective.linear(rows, theta)[1], theta, observed=False)
    k, precision = objective.classes, rows.precision
    shape = (
        None
        if parts.shape is None or objective.family._shape_is_orthogonal
        else scaled(parts.shape.score, precision)
    )
    return (
        scaled(parts.score, precision).reshape(-1, k),
        scaled(parts.weight, precision).reshape(-1, k, k),
        shape,
    )


def sandwich(
    model: Model, training: Training, bread: Array, kind: str, n_coef: int
) -> tuple[Array, int | None]:
    """The covariance, and the number of clusters. `bread` is the inverse information."""
    objective, nobs = training.solution.objective, training.dataset.counts.nobs
    size = objective.n_coef + (objective.fits_shape and not objective.family._shape_is_orthogonal)
    bread, clusters = bread[:size, :size], None
    ratio = nobs / (nobs - n_coef) if nobs > n_coef else np.nan
    if kind == "cluster":
        total = objective.rows.sum(lambda rows: _cluster_scores(training, rows))
        if (clusters := len(total.keys)) < 2:
            raise DataError(
                f"Column {model.spec.roles['cluster']!r} has only one cluster. Clustered errors "
                "need many."
            )
        pieces = (total.scores[at : at + 20_000] for at in range(0, clusters, 20_000))
        meat = sum(_outer(piece) for piece in pieces) * (
            clusters / (clusters - 1) * ratio * (nobs - 1) / nobs
        )
    else:
        power = {"HC2": 0.5, "HC3": 1.0}.get(kind)
        forms = model.expanded(bread) if power else {}
        grams, shape = objective.rows.sum(lambda rows: _meat(model, training, power, forms, rows))
        meat = objective.square(grams)
        if shape:
            cross = objective.flatten(shape[0])
            meat = np.block([[meat, cross[:, None]], [cross, shape[1]]])
        meat *= ratio if kind == "HC1" else 1.0
    covariance = (bread @ meat @ bread)[: objective.n_coef, : objective.n_coef]
    return (covariance + covariance.T) / 2, clusters


def _outer(scores: Any) -> Array:
    if scores.nnz > 0.05 * np.prod(scores.shape):
        dense = scores.toarray()
        return np.asarray(dense.T @ dense)
    return np.asarray((scores.T @ scores).toarray())


def _meat(
    model: Model, training: Training, power: float | None, forms: Any, rows: Rows
) -> tuple[Any, ...]:
    objective = training.solution.objective
    score, weight, shape = row_scores(training, rows)
    if power:
        hat = weight @ model.row_forms(rows.matrix, forms)
        values, vectors = (
            (hat[:, 0], np.ones_like(hat)) if objective.classes == 1 else np.linalg.eig(hat)
        )
        if (values.real > 1 - 1e-9).any():
            where = rows.origin.where(int(values.real.max(axis=1).argmax()))
            raise GlmkitError(
                f'HC2 and HC3 divide by 1 − leverage, which is 0 for {where}. Use cov="HC1".'
            )
        own = (
            score
            if objective.classes == 1
            else np.linalg.solve(vectors, score[:, :, None])[:, :, 0]
        )
        score = np.einsum("nab,nb->na", vectors, own / (1 - values) ** power).real
    matrix, repeated = objective.basis.prepare(rows.matrix), scaled(score, rows.frequencies)
    outer = repeated[:, :, None] * score[:, None, :]
    grams = objective.grams(matrix, outer if objective.outputs else outer[:, 0, 0])
    if shape is None:
        return grams, ()
    return grams, (matrix.tdot(repeated * shape[:, None]), scaled(shape**2, rows.frequencies).sum())


def _cluster_scores(training: Training, rows: Rows) -> ClusterScores:
    score, _, shape = row_scores(training, rows)
    matrix = training.solution.objective.basis.to_sparse(rows.matrix)
    blocks = [sparse.diags_array(column) @ matrix for column in scaled(score, rows.frequencies).T]
    blocks += [] if shape is None else [sparse.csr_array(scaled(shape, rows.frequencies)[:, None])]
    labels = rows.origin.as_written(training.dataset.spec.roles["cluster"])
    if isinstance(labels, Labels):
        used, codes = np.unique(labels.codes, return_inverse=True)
        keys = pd.util.hash_array(np.array([str(labels.levels[at]) for at in used], dtype=object))[
            codes
        ]
    else:
        keys = pd.util.hash_array(labels + 0.0 if labels.dtype.kind == "f" else labels)
    return ClusterScores.of(keys, sparse.hstack(blocks, format="csr"))
