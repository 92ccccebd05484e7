"""RᵀR for a matrix R with more columns than rows, solved in the space of its rows."""

from dataclasses import dataclass, field

import numpy as np

from glmkit._util.arrays import Array
from glmkit.linalg.cholesky import Cholesky

# A ridge this small beside its diagonal entry is too weak to be inverted without loss.
_WEAK_RIDGE = 1e-8
# Two ridges are one if their ratio varies by less than this.
_PROPORTIONAL = 1e-12


@dataclass
class _Kernel:
    """R·D⁻¹·Rᵀ on some columns. A path asks for it again and again, with D scaled."""

    columns: Array
    ridge: Array
    product: Array

    def scaled_to(self, columns: Array, ridge: Array) -> Array | None:
        if not len(columns) or not np.array_equal(columns, self.columns):
            return None
        ratios = self.ridge / ridge
        return self.product * ratios[0] if np.ptp(ratios) < _PROPORTIONAL * ratios[0] else None


@dataclass(frozen=True)
class Wide:
    #: Rᵀ: a row for each coefficient.
    root: Array
    _kept: list[_Kernel] = field(default_factory=list)

    def merge(self, other: "Wide") -> "Wide":
        return Wide(np.concatenate([self.root, other.root], axis=1))

    def diagonal(self) -> Array:
        return np.asarray(np.einsum("ij,ij->i", self.root, self.root))

    def dot(self, vector: Array) -> Array:
        return np.asarray(self.root @ (vector @ self.root))

    def factor(self, active: Array, ridge: Array) -> "WideFactor | None":
        """Of the rows and columns `active`, with `ridge` added, by Woodbury's identity."""
        is_ridged = active & (ridge > _WEAK_RIDGE * self.diagonal())
        is_ridged &= is_ridged.sum() > self.root.shape[1]
        columns, others = np.flatnonzero(is_ridged), np.flatnonzero(active & ~is_ridged)
        kernel = self._kept[0].scaled_to(columns, ridge[columns]) if self._kept else None
        if kernel is None:
            whitened = self.root[columns] / np.sqrt(ridge[columns, None])
            kernel = whitened.T @ whitened
            self._kept[:] = [_Kernel(columns, ridge[columns], kernel)]
        if (rows := Cholesky.of(kernel + np.eye(len(kernel)), eliminating=False)) is None:
            return None
        solved = rows.solve(self.root[others].T)
        schur = Cholesky.of(self.root[others] @ solved + np.diag(ridge[others]), eliminating=False)
        if schur is None:
            return None
        inverse_ridge = np.where(is_ridged, 1 / ridge, 0.0)
        return WideFactor(self.root, inverse_ridge, others, rows, solved, schur)


@dataclass(frozen=True)
class WideFactor:
    root: Array
    #: 0 but for the columns that have a ridge to speak of.
    inverse_ridge: Array
    #: The other active columns.
    others: Array
    #: Of I + R·D⁻¹·Rᵀ; its inverse times the other columns; and their Schur complement.
    rows: Cholesky
    solved: Array
    schur: Cholesky

    def solve(self, right: Array) -> Array:
        """With 0 for what is not active."""
        image = (right * self.inverse_ridge) @ self.root
        others = self.schur.solve(right[self.others] - image @ self.solved)
        fitted = self.rows.solve(image) + self.solved @ others
        result: Array = (right - self.root @ fitted) * self.inverse_ridge
        result[self.others] = others
        return result

    def inverse_diagonal(self) -> Array:
        inverse = self.schur.inverse()
        left = self.rows.inverse() - self.solved @ inverse @ self.solved.T
        explained = ((self.root @ left) * self.root).sum(axis=1)
        result: Array = self.inverse_ridge * (1 - self.inverse_ridge * explained)
        result[self.others] = inverse.diagonal()
        return result
