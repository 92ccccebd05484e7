"""The meat of a sandwich from clusters' scores: one way, or Cameron, Gelbach and Miller's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from glmkit._util.arrays import Array
from glmkit.data.keys import cluster_keys
from glmkit.errors import DataError, counted
from glmkit.inference.leverage import observation_derivatives
from glmkit.linalg.coded import CodedMatrix
from glmkit.linalg.connectivity import rank_and_null
from glmkit.linalg.levels import LevelSystem, LevelTables
from glmkit.linalg.rows import GROUPED, MAIN, Rows
from glmkit.model.model import Model
from glmkit.model.roles import CLUSTERS
from glmkit.model.state import FitState

_CLUSTERS_AT_ONCE = 20_000
# Past this share of filled cells, a dense product is the quicker.
_DENSE = 0.05
#: Odd, so that multiplying a key by it loses no bits.
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class Meat(NamedTuple):
    matrix: Array
    #: Of tests and intervals.
    df: float
    #: Of the clusters and strata, by role.
    counts: Mapping[str, int]
    #: If it is a difference of matrices, those of each single way of clustering.
    fallback: Sequence[Array] | None = None


@dataclass(frozen=True)
class ClusterSums:
    """A row of sums for each cluster, known by the hash of its label."""

    keys: Array
    sums: sparse.csr_array

    @classmethod
    def of(cls, keys: Array, values: Any) -> "ClusterSums":
        position, distinct = pd.factorize(keys, sort=True)
        entries = np.ones(len(keys)), position, np.arange(len(keys) + 1)
        members = sparse.csc_array(entries, (len(distinct), len(keys)))
        return cls(distinct, sparse.csr_array(members @ values))

    def merge(self, other: "ClusterSums") -> "ClusterSums":
        sums = sparse.vstack([self.sums, other.sums], format="csr")
        return ClusterSums.of(np.append(self.keys, other.keys), sums)


def cluster_ways(model: Model) -> dict[str, tuple[str, ...]]:
    """By role, the columns that tell its clusters apart. A survey's are numbered within strata."""
    roles = model.spec.roles
    within = [roles["strata"]] if "strata" in roles else []
    return {role: (*within, roles[role]) for role in CLUSTERS if role in roles}


def row_clusters(columns: Sequence[str], rows: Rows) -> Array:
    """The key of each row's combination of these columns."""
    keys = (cluster_keys(rows.origin.as_written(name)) for name in columns)
    return np.asarray(reduce(lambda left, right: pd.util.hash_array(left * _MIXER + right), keys))


def row_scores(model: Model, rows: Rows) -> Any:
    """With axes (row, working coefficient). Sparse, unless it would be full."""
    scores = observation_derivatives(model, rows).scaled(rows.frequencies).scores
    matrices = model.net(rows.matrices)
    if model.absorbed is None:
        return model.stack.to_sparse(matrices, scores)
    return np.column_stack([(matrices[MAIN].dense * scores[0]).T, *scores[1:]])


def square(scores: sparse.csr_array) -> Array:
    """The sum of the rows' outer products."""
    total = np.zeros((scores.shape[1], scores.shape[1]))
    for start in range(0, scores.shape[0], _CLUSTERS_AT_ONCE):
        some = scores[start : start + _CLUSTERS_AT_ONCE]
        if some.nnz > _DENSE * np.prod(some.shape):
            total += (dense := some.toarray()).T @ dense
        else:
            total += (some.T @ some).toarray()
    return total


def informative_rows(fit: FitState) -> int:
    """A singleton's own effect fits it exactly, so it has no residual to count."""
    absorbed = fit.model.absorbed
    return fit.counts.nobs - (0 if absorbed is None else int(absorbed.is_singleton.sum()))


def clustered_meat(fit: FitState) -> Meat:
    """The ways are added, and what they share is taken off. Each has its own G/(G − 1)."""
    model, ways = fit.model, cluster_ways(fit.model)
    subsets = [each for size in range(len(ways)) for each in combinations(ways, size + 1)]

    def sums(rows: Rows) -> tuple[ClusterSums, ...]:
        scores, kept = row_scores(model, rows), counted_rows(model, rows)
        columns = ([name for role in subset for name in ways[role]] for subset in subsets)
        return tuple(
            ClusterSums.of(row_clusters(each, rows)[kept], scores[kept]) for each in columns
        )

    terms, counts = [], dict[str, int]()
    for subset, found in zip(subsets, fit.rows().rows.sum(sums), strict=True):
        if (count := len(found.keys)) < 2:
            raise _too_few(fit, model.spec.roles[subset[0]], count)
        counts[subset[0]] = counts.get(subset[0], count)
        terms.append(square(found.sums) * count / (count - 1))
    rows = informative_rows(fit)
    left = fit.df_resid + nested_effects(fit)
    terms = [term * ((rows - 1) / left if fit.df_resid > 0 else np.nan) for term in terms]
    meat = sum(term * (-1) ** (len(each) + 1) for each, term in zip(subsets, terms, strict=True))
    df = model.df if model.df == np.inf else min(model.df, min(counts.values()) - 1)
    return Meat(np.asarray(meat), df, counts, terms[: len(ways)] if len(ways) > 1 else None)


def _too_few(fit: FitState, column: str, count: int) -> DataError:
    amount, aside = "only one cluster" if count else "no clusters", ""
    if singletons := fit.counts.nobs - informative_rows(fit):
        aside = f", but for {counted(singletons, 'row')} that the absorbed effects fit exactly"
    return DataError(f"Column {column!r} has {amount}{aside}. Clustered errors need many.")


def counted_rows(model: Model, rows: Rows) -> Any:
    """All the rows but the singletons."""
    if model.absorbed is None or not model.absorbed.is_singleton.any():
        return slice(None)
    return np.flatnonzero(~model.absorbed.singletons(rows.matrices[GROUPED]))


def nested_effects(fit: FitState) -> int:
    """Absorbed effects within clusters cost them no degrees of freedom, but for one constant."""
    model, absorbed, blocks = fit.model, fit.model.absorbed, fit.rows().rows
    if absorbed is None:
        return 0
    is_nested = np.zeros(len(absorbed.sizes), dtype=bool)
    for way in cluster_ways(model).values():
        count, total, squares = blocks.sum(partial(_key_moments, model, way))
        is_nested |= [each.all() for each in absorbed.split(count * squares == total**2)]
    nested = np.flatnonzero(is_nested).tolist()
    if not nested:
        return 0
    if is_nested.all():  # each singleton takes one effect with it
        return absorbed.rank - int(absorbed.is_singleton.sum()) - 1
    if len(nested) == 1:
        return int(np.count_nonzero(absorbed.split(count)[nested[0]])) - 1

    def tables(rows: Rows) -> LevelTables:
        weights, factors = np.zeros(len(rows)), rows.matrices[GROUPED].categorical
        weights[counted_rows(model, rows)] = 1.0
        dummies = CodedMatrix.of_codes([factors[at] for at in nested], len(rows))
        return LevelTables.of(dummies, weights)

    system = LevelSystem(blocks.sum(tables), [absorbed.sizes[at] for at in nested])
    return rank_and_null(system)[0] - 1


def _key_moments(model: Model, way: Sequence[str], rows: Rows) -> Array:
    """By level, the sums of 1, k and k² for its rows' keys k. They are exact, modulo 2⁶⁴."""
    kept, dummies = counted_rows(model, rows), rows.matrices[GROUPED]
    keys, moments = row_clusters(way, rows)[kept], np.zeros((3, dummies.width + 1), np.uint64)
    for block in dummies.categorical:
        for totals, values in zip(moments, (np.uint64(1), keys, keys * keys), strict=True):
            np.add.at(totals[block.at[0] :], block.codes[kept], values)
    return moments[:, 1:]
