"""How rows link the levels of absorbed factors, and so how many effects can be told apart."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
from scipy import sparse

from glmkit._util.arrays import Array
from glmkit.linalg.coded import CodedMatrix
from glmkit.linalg.levels import LevelSystem, level_sums

# Null vectors are found to this share of their energy. They have entries of about 1, so a
# singular value below the second figure is error.
_NULL_ENERGY = 1e-20
_NOISE = 1e-5
# Null vectors times cells of the tables. Past it, the count of the pairs' sets stands.
_MOST_WORK = 30_000_000


def connected_sets(system: LevelSystem, first: int, second: int, live: Array) -> tuple[int, Array]:
    """How many sets the `live` levels of two factors form, and the set of each of their levels."""
    if (first, second) not in system.sets:
        system.sets[first, second] = _labels(system, first, second)
    labels, spans = system.sets[first, second], system.spans
    is_live = np.append(live[spans[first]], live[spans[second]])
    return int(np.count_nonzero(np.bincount(labels, is_live))), labels


def _labels(system: LevelSystem, first: int, second: int) -> Array:
    from scipy.sparse import csgraph

    spans, lead = system.spans, system.sizes[0]
    right = slice(spans[second].start - lead, spans[second].stop - lead)
    table: Any = system.tables.border
    if first:
        table = system.tables.upper[spans[first].start - lead : spans[first].stop - lead]
    table, count = table[:, right], system.sizes[first]
    table.eliminate_zeros()
    starts = np.append(table.indptr, np.full(system.sizes[second], table.nnz))
    graph = sparse.csr_array((table.data, table.indices + count, starts), (len(starts) - 1,) * 2)
    return np.asarray(csgraph.connected_components(graph, directed=False)[1])


def pairwise_rank(system: LevelSystem, factors: Sequence[int], live: Array) -> int:
    """The rank of some factors' dummies. Exact for two; for more, it may be too high."""
    redundant = dict.fromkeys(factors, 0)
    for first, second in combinations(factors, 2):
        redundant[second] = max(redundant[second], connected_sets(system, first, second, live)[0])
    return sum(int(live[system.spans[at]].sum()) - count for at, count in redundant.items())


def null_vectors(system: LevelSystem, count: int) -> Array:
    """Random changes of the effects that change no fitted row."""
    vectors = np.random.default_rng(0).normal(size=(len(system.tables.diagonal), count))
    right = system.dot(vectors)
    return np.asarray(vectors - system.solve(right, _NULL_ENERGY * system.energy(right)))


def rank_and_null(system: LevelSystem) -> tuple[int, bool, Array]:
    """The rank of the dummies, whether that is exact, and one generic null vector.

    Null vectors that are 0 beyond the first two factors are those two's connected sets. The others
    are counted by how many directions some random ones take on the later factors.
    """
    live, factors = system.tables.diagonal > 0, range(len(system.sizes))
    if len(factors) < 3:
        return pairwise_rank(system, factors, live), True, _null_of_pair(system, live)
    later = live & (np.arange(len(live)) >= system.spans[2].start)
    most = pairwise_rank(system, factors, live)
    if_all_free = pairwise_rank(system, factors[:2], live) + int(later.sum())
    count, vectors = if_all_free - most + 1, None
    while count * system.tables.border.nnz <= _MOST_WORK:
        vectors = null_vectors(system, count)
        found = int((np.linalg.svd(vectors[later], compute_uv=False) > _NOISE).sum())
        if found < count:
            return if_all_free - found, True, vectors[:, 0]
        most, count = if_all_free - found, 2 * count
    return most, False, (null_vectors(system, 1) if vectors is None else vectors)[:, 0]


def _null_of_pair(system: LevelSystem, live: Array) -> Array:
    rng = np.random.default_rng(0)
    if len(system.sizes) == 1:
        return np.where(live, 0.0, rng.normal(size=len(live)))
    null = rng.normal(size=len(live))[connected_sets(system, 0, 1, live)[1]]
    null[system.spans[1]] *= -1
    return null


def referenced(system: LevelSystem, values: Array) -> Array:
    """The same D·values, with the first level of each connected set of a later factor at 0."""
    values, live, lead = values.copy(), system.tables.diagonal > 0, system.sizes[0]
    for at, span in enumerate(system.spans[1:], 1):
        labels = connected_sets(system, 0, at, live)[1]
        sets, firsts = np.unique(labels[lead:], return_index=True)
        shifts = np.zeros(labels.max() + 1)
        shifts[sets] = values[span][firsts] * live[span][firsts]
        values[:lead] += shifts[labels[:lead]]
        values[span] -= shifts[labels[lead:]]
    return values


def membership(dummies: CodedMatrix, copies: Array) -> Array:
    """For each level, its number of rows, and then the sum of their places in each factor."""
    places = (block.codes + (block.at[0] - 1.0) for block in dummies.categorical)
    return level_sums(dummies, np.column_stack([copies, *places]))


def singleton_levels(members: Array) -> Array:
    """The levels that fit a row exactly: those with one row, and those that this leaves with one.

    `members` is the sum of `membership`. Where one row is left, its sums are that row's places.
    """
    members, is_single = members.astype(np.int64), np.zeros(len(members), dtype=bool)
    frontier = np.flatnonzero(members[:, 0] == 1)
    while len(frontier):
        rows, first = np.unique(members[frontier], axis=0, return_index=True)
        is_single[frontier[first]] = True
        for places in rows[:, 1:].T:
            np.subtract.at(members, places, rows)
        touched = np.unique(rows[:, 1:])
        frontier = touched[members[touched, 0] == 1]
    return is_single
