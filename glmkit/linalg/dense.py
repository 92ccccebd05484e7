"""A dense symmetric matrix that is factored many times, on sets of columns that hardly differ."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from glmkit._util.arrays import Array
from glmkit.linalg.cholesky import Cholesky


class _Eliminated(NamedTuple):
    """What is left of the matrix once the columns of its core are eliminated."""

    core: Array
    others: Array
    ridge: Array
    factor: Cholesky
    #: L⁻¹ times the core's rows of the other columns, and the Schur complement of those.
    half_solved: Array
    schur: Array


@dataclass(frozen=True)
class Dense:
    matrix: Array
    #: The columns that are likely to be in every set. They are factored once.
    core: Array
    _kept: list[_Eliminated] = field(default_factory=list)

    def diagonal(self) -> Array:
        return self.matrix.diagonal()

    def dot(self, vector: Array) -> Array:
        return np.asarray(self.matrix @ vector)

    def factor(self, active: Array, ridge: Array) -> "DenseFactor | None":
        """Of the rows and columns `active`, with `ridge` added. None unless positive definite."""
        left = self._kept[0] if self._kept else None
        if left is None or not (active[left.core].all() and np.array_equal(ridge, left.ridge)):
            self._kept.clear()
            if (left := self._eliminate(self.core & active, ridge)) is None:
                return None
            self._kept.append(left)
        kept = np.flatnonzero(active[left.others])
        schur = Cholesky.of(left.schur.take(kept, axis=0).take(kept, axis=1), eliminating=False)
        return None if schur is None else DenseFactor(left, kept, schur)

    def _eliminate(self, is_core: Array, ridge: Array) -> _Eliminated | None:
        core, others = np.flatnonzero(is_core), np.flatnonzero(~is_core)
        if (factor := Cholesky.of(self._ridged(core, ridge), eliminating=False)) is None:
            return None
        half = factor.half_solve(self.matrix.take(others, axis=0).take(core, axis=1).T)
        schur = self._ridged(others, ridge) - half.T @ half
        return _Eliminated(core, others, ridge, factor, half, schur)

    def _ridged(self, columns: Array, ridge: Array) -> Array:
        block: Array = self.matrix.take(columns, axis=0).take(columns, axis=1)
        block.reshape(-1)[:: len(columns) + 1] += ridge[columns]
        return block


@dataclass(frozen=True)
class DenseFactor:
    left: _Eliminated
    #: The active ones among the columns outside the core.
    kept: Array
    schur: Cholesky

    def solve(self, right: Array) -> Array:
        """With 0 for what is not active."""
        left, result = self.left, np.zeros(len(right))
        half = left.factor.half_solve(right[left.core])
        rest = (right[left.others] - half @ left.half_solved)[self.kept]
        result[left.others[self.kept]] = self.schur.solve(rest)
        half -= left.half_solved @ result[left.others]
        result[left.core] = left.factor.back_solve(half)
        return result

    def inverse_diagonal(self) -> Array:
        left, result = self.left, np.zeros(len(self.left.ridge))
        inverse = self.schur.inverse()
        solved = left.factor.back_solve(left.half_solved[:, self.kept])
        result[left.others[self.kept]] = inverse.diagonal()
        through_others = ((solved @ inverse) * solved).sum(axis=1)
        result[left.core] = left.factor.inverse().diagonal() + through_others
        return result
