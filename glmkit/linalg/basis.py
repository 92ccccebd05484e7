"""The working basis: the independent, well-conditioned columns in which a model is fitted."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy import linalg, sparse

from glmkit._util.arrays import Array
from glmkit.linalg.coded import CodedMatrix


@dataclass(frozen=True)
class Basis:
    """Working columns are Z·contrasts·transform, where Z is the coded matrix.

    Z·contrasts is the design. `transform` drops its aliased columns and replaces nearly dependent
    ones by what is new in them. Those, listed in `mixed`, are computed row by row before any
    product is formed, which is what keeps their digits. None stands for the identity.
    """

    columns: int
    contrasts: sparse.csr_array | None = None
    transform: sparse.csc_array | None = None
    mixed: tuple[int, ...] = field(default=())

    @property
    def rank(self) -> int:
        return self.columns if self.transform is None else int(self.transform.shape[1])

    @property
    def as_matrix(self) -> sparse.csc_array:
        if self.transform is None:
            return sparse.eye_array(self.columns, format="csc")
        return self.transform

    @property
    def own_columns(self) -> Array:
        """The design column that each working column stands for: the last that it draws on."""
        transform = self.as_matrix
        if not self.rank:
            return np.zeros(0, dtype=np.intp)
        return np.maximum.reduceat(transform.indices, transform.indptr[:-1])

    def from_design(self, coef: Array) -> Array:
        """The inverse of `to_design`. Entries for columns that the basis drops are ignored."""
        own = self.own_columns
        if not self.mixed:
            return np.asarray(coef[own])
        upper = sparse.csr_array(self.as_matrix)[own].toarray()
        return np.asarray(linalg.solve_triangular(upper, coef[own]))

    def select(self, keep: Array) -> "Basis":
        """Only the working columns at the sorted positions `keep`."""
        mixed = np.flatnonzero(np.isin(keep, self.mixed))
        return replace(self, transform=self.as_matrix[:, keep], mixed=tuple(mixed.tolist()))

    def recombine(self, change: sparse.csc_array, mixed: Array) -> "Basis":
        """Working columns times `change`, which alters only the columns `mixed`."""
        transform = sparse.csc_array(self.as_matrix @ change)
        return replace(
            self, transform=transform, mixed=tuple(sorted({*self.mixed, *mixed.tolist()}))
        )

    def restricted(self, keep: Array) -> tuple[Array, "Basis"]:
        """The prepared columns that the working columns `keep` need, and their basis."""
        if self._map is None:
            return keep, Basis(len(keep))
        chosen = self._map[:, keep]
        needed = np.flatnonzero(np.diff(chosen.indptr))
        return needed, Basis(len(keep), sparse.csr_array(chosen[needed]))

    def to_design(self, coef: Array) -> Array:
        """Working coefficients as coefficients of the design's columns."""
        return coef if self.transform is None else np.asarray(self.transform @ coef)

    def to_coded(self, coef: Array) -> Array:
        """Coefficients of the design's columns as coefficients of Z."""
        return coef if self.contrasts is None else np.asarray(self.contrasts @ coef)

    def prepare(self, matrix: CodedMatrix) -> CodedMatrix:
        """The matrix on which `expand` and `reduce` act: Z, then the mixed columns."""
        matrix = matrix.unpacked()
        return matrix.extended(self._combinations) if self.mixed else matrix

    def expand(self, coef: Array) -> Array:
        return coef if self._map is None else np.asarray(self._map @ coef)

    def reduce(self, product: Array) -> Array:
        return product if self._map is None else np.asarray(self._transposed @ product)

    def expand_absolute(self, coef: Array) -> Array:
        """As `expand`, with nothing allowed to cancel."""
        return np.abs(coef) if self._map is None else np.asarray(abs(self._map) @ np.abs(coef))

    def reduce_square(self, square: Array) -> Array:
        return self.reduce(self.reduce(square).T).T

    def to_sparse(self, matrix: CodedMatrix) -> sparse.csr_array:
        """The working columns of a block."""
        prepared = self.prepare(matrix).to_sparse()
        return prepared if self._map is None else sparse.csr_array(prepared @ self._map)

    @cached_property
    def _combinations(self) -> Array:
        return self.to_coded(self.as_matrix[:, list(self.mixed)].toarray())

    @cached_property
    def _map(self) -> sparse.csr_array | None:
        if self.transform is None:
            return self.contrasts
        is_mixed = np.isin(np.arange(self.rank), self.mixed)
        plain = self.transform @ sparse.diags_array((~is_mixed).astype(float))
        if self.contrasts is not None:
            plain = self.contrasts @ plain
        appended = sparse.eye_array(self.rank, format="csr")[np.flatnonzero(is_mixed)]
        stacked = sparse.csr_array(sparse.vstack([plain, appended]))
        stacked.eliminate_zeros()
        return stacked

    @cached_property
    def _transposed(self) -> sparse.csr_array:
        assert self._map is not None
        return sparse.csr_array(self._map.T)
