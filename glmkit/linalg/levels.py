"""DᵀWD for the dummies D of several factors, and its solution by conjugate gradients.

It is singular, since every factor's dummies sum to 1. Any solution serves, as all give one D·x.
The largest factor's own block is diagonal and is eliminated, so only the others are iterated on.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations, pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from glmkit._util.arrays import Array
from glmkit.linalg.coded import CategoricalBlock, CodedMatrix

# A level that keeps under this share of its weight, once the lead is eliminated, has no effect of
# its own.
_NESTED = 1e-12
# After this many steps, the levels count as weakly connected and get the stronger preconditioner.
_PATIENCE = 30
_MOST_STEPS = 2_000


class LevelTables(NamedTuple):
    """Sums of weights, which add up over blocks of rows."""

    diagonal: Array
    #: Between the lead and the other factors; and among those, above the diagonal.
    border: sparse.csr_array
    upper: sparse.csr_array

    @classmethod
    def of(cls, dummies: CodedMatrix, weights: Array) -> "LevelTables":
        lead, *others = dummies.categorical
        count, rest = len(lead.at), dummies.width - len(lead.at)
        first = np.subtract(lead.codes, 1, dtype=np.int32)
        places = [np.add(each.codes, each.at[0] - count - 1, dtype=np.int32) for each in others]
        border = _table([(first, each) for each in places], weights, (count, rest))
        upper = _table(list(combinations(places, 2)), weights, (rest, rest))
        return cls(dummies.tdot(weights), border, upper)


def _table(pairs: list[tuple[Array, Array]], weights: Array, shape: tuple[int, int]) -> Any:
    if not pairs:
        return sparse.csr_array(shape)
    rows, columns = (np.concatenate(side) for side in zip(*pairs, strict=True))
    return sparse.csr_array((np.tile(weights, len(pairs)), (rows, columns)), shape=shape)


def level_sums(dummies: CodedMatrix, values: Array) -> Array:
    """Dᵀ·values, for values with axes (row, column)."""
    return np.vstack([_totals(block, values) for block in dummies.categorical])


def _totals(block: CategoricalBlock, values: Array) -> Array:
    """One sparse product does a bincount for every column, and frees the GIL."""
    count = len(values)
    members = (np.ones(count), block.codes, np.arange(count + 1))
    return np.asarray(sparse.csc_array(members, (len(block.at) + 1, count)) @ values)[1:]


@dataclass
class Connection:
    """What one solution has learned of the levels, for later ones with other weights."""

    is_weak: bool = False
    #: False once a solution has fallen short of what was asked.
    is_solved: bool = True


@dataclass(frozen=True)
class LevelSystem:
    tables: LevelTables
    #: How many levels each factor has, the lead first.
    sizes: Sequence[int]
    connection: Connection = field(default_factory=Connection)
    #: For the pairs of factors that have been asked about, the connected set of each level.
    sets: dict[tuple[int, int], Array] = field(default_factory=dict)

    @property
    def spans(self) -> list[slice]:
        return [slice(*ends) for ends in pairwise([0, *np.cumsum(self.sizes).tolist()])]

    def dot(self, values: Array) -> Array:
        """For values with axes (level, column)."""
        lead, rest = np.split(values, self.sizes[:1])
        first = self.tables.diagonal[: len(lead), None] * lead + self.tables.border @ rest
        return np.vstack([first, self.tables.border.T @ lead + self.rest @ rest])

    def gram(self, values: Array) -> Array:
        """valuesᵀ·DᵀWD·values, in one pass over the tables where `dot` takes two."""
        lead, rest = np.split(values, self.sizes[:1])
        crossed = lead.T @ (self.tables.border @ rest)
        own = lead.T @ (self.tables.diagonal[: len(lead), None] * lead)
        return np.asarray(own + crossed + crossed.T + rest.T @ (self.rest @ rest))

    def energy(self, right: Array) -> Array:
        """For each column, about how much of a sum of squares its solution would explain."""
        return np.asarray(_inverse(self.tables.diagonal) @ np.square(right))

    def solve(self, right: Array, enough: Array, start: Array | None = None) -> Array:
        """Each column is done when the energy of its residual is under its `enough`."""
        lead, rest = np.split(right, self.sizes[:1])
        lead = lead * self._lead_inverse
        found = np.zeros_like(rest) if start is None else start[len(lead) :].copy()
        eliminated = lead if start is None else self._lead_given(lead, found)
        residual = rest - self.tables.border.T @ eliminated - self.rest @ found
        is_done = not self.connection.is_weak and self._iterate(
            found, residual, enough, self._jacobi, _PATIENCE
        )
        if not is_done:
            self.connection.is_weak = True
            is_done = self._iterate(found, residual, enough, self._approximate, _MOST_STEPS)
            self.connection.is_solved &= is_done
        return np.vstack([self._lead_given(lead, found), found])

    @cached_property
    def rest(self) -> sparse.csr_array:
        """Among the levels outside the lead."""
        diagonal = sparse.diags_array(self.tables.diagonal[self.sizes[0] :])
        return sparse.csr_array(self.tables.upper + self.tables.upper.T + diagonal)

    def _iterate(
        self,
        found: Array,
        residual: Array,
        enough: Array,
        precondition: Callable[[Array], Array],
        most: int,
    ) -> bool:
        """Preconditioned conjugate gradients, on all columns at once. It updates its arrays."""
        direction, previous = np.zeros_like(found), np.ones(found.shape[1])
        for _ in range(most):
            turned = precondition(residual)
            energy = np.einsum("ij,ij->j", residual, turned)
            if not (is_open := energy > enough).any():
                return True
            direction = turned + direction * np.where(is_open, energy / previous, 0.0)
            image = self._schur(direction)
            bend = np.einsum("ij,ij->j", direction, image)
            if not (is_open := is_open & (bend > 0)).any():  # only rounding error is left
                return True
            length = np.where(is_open, energy / bend, 0.0)
            found += length * direction
            residual -= length * image
            previous = energy
        return False

    def _lead_given(self, alone: Array, others: Array) -> Array:
        """The lead's solution, from what it would be if the others' were 0."""
        return np.asarray(alone - self._lead_inverse * (self.tables.border @ others))

    def _schur(self, values: Array) -> Array:
        border = self.tables.border
        return np.asarray(self.rest @ values - border.T @ (self._lead_inverse * (border @ values)))

    @cached_property
    def _lead_inverse(self) -> Array:
        return _inverse(self.tables.diagonal[: self.sizes[0]])[:, None]

    @cached_property
    def _schur_inverse(self) -> Array:
        """Of the diagonal of what is left once the lead is eliminated."""
        border, own = self.tables.border, self.tables.diagonal[self.sizes[0] :]
        squares = sparse.csr_array((border.data**2, border.indices, border.indptr), border.shape)
        left = own - squares.T @ self._lead_inverse[:, 0]
        return _inverse(np.where(left > _NESTED * own, left, 0.0))[:, None]

    def _jacobi(self, residual: Array) -> Array:
        return np.asarray(self._schur_inverse * residual)

    def _approximate(self, residual: Array) -> Array:
        """Each factor with the lead is a graph, whose Laplacian has a sparse approximate factor."""
        is_free = self._schur_inverse > 0
        residual, turned = residual * is_free, np.zeros_like(residual)
        for leads, places, factored in self._graphs:
            for own, column in zip(turned.T, residual[places].T, strict=True):
                own[places] = factored.apply(np.append(np.zeros(leads), column))[leads:]
        return np.asarray(turned * is_free)

    @cached_property
    def _graphs(self) -> list[tuple[int, Array, Any]]:
        import within  # slow to import, and seldom needed

        graphs = []
        for span in self.spans[1:]:
            first = span.start - self.sizes[0]
            table = self.tables.border[:, first : span.stop - self.sizes[0]]
            table.eliminate_zeros()
            # A level of the lead that meets one level of this factor links it to no other.
            cells = table[np.flatnonzero(np.diff(table.indptr) > 1)].tocoo()
            if cells.nnz:
                places, columns = np.unique(cells.col, return_inverse=True)
                design = np.asfortranarray(np.column_stack([cells.row, columns]), dtype=np.uint32)
                method = within.PreconditionerConfig.Additive()
                factored = within.Solver(design, cells.data, method).preconditioner
                graphs.append((cells.shape[0], first + places, factored))
        return graphs


def _inverse(values: Array) -> Array:
    """With 0 for 0."""
    return np.divide(1.0, values, out=np.zeros_like(values), where=values > 0)
