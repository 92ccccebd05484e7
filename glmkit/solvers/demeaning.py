"""The design net of the absorbed effects: each column less its regression on the dummies."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from glmkit._util.arrays import Array
from glmkit.errors import DataError
from glmkit.linalg.basis import Basis
from glmkit.linalg.blocks import Blocks
from glmkit.linalg.levels import LevelSystem, LevelTables, level_sums
from glmkit.linalg.rows import GROUPED, MAIN, Rows
from glmkit.solvers.rank import ALIASED, Rank, rank_of

# Each regression on the dummies is solved to this share of the column's squared length.
_ENERGY = 1e-10
# If the dummies explain all but this share, what is left is worked out row by row and tried again.
_MOSTLY_EXPLAINED = 1e-2
_MOST_ROUNDS = 12


def net_columns(basis: Basis, regression: Array | None, rows: Rows) -> Array:
    """The working columns less D·regression, with axes (row, column)."""
    columns = basis.prepare(rows.matrices[MAIN]).dot(basis.expand(np.eye(basis.rank)))
    return columns if regression is None else columns - rows.matrices[GROUPED].dot(regression)


@dataclass
class Demeaning:
    """With a weight of 1 for every row, as the rank of a plain design is found."""

    rows: Blocks[Rows]
    system: LevelSystem
    #: Of the working columns of the last basis that was tried, by their design columns.
    _regressions: dict[int, Array] = field(default_factory=dict)

    @classmethod
    def of(cls, rows: Blocks[Rows], sizes: Sequence[int]) -> "Demeaning":
        tables = rows.sum(lambda block: LevelTables.of(block.matrices[GROUPED], block.ones()))
        return cls(rows, LevelSystem(tables, sizes))

    @property
    def count(self) -> float:
        """Of the rows."""
        return float(self.system.tables.diagonal[: self.system.sizes[0]].sum())

    def rank(self, basis: Basis) -> Rank:
        """A column that the effects explain shrinks in each round, until it is rounding error."""
        squares = self.rows.sum(lambda rows: np.square(net_columns(basis, None, rows)).sum(axis=0))
        sizes = np.sqrt(squares / self.count)
        return rank_of(partial(self._mean_gram, basis.to_design(sizes)), basis, sizes)

    def regression(self, basis: Basis) -> Array:
        """Of the working columns of the basis that `rank` gave, with axes (level, column)."""
        columns = [self._regressions[at] for at in basis.own_columns.tolist()]
        return np.array(columns).reshape(basis.rank, sum(self.system.sizes)).T.copy()

    def exact_regression(self, coded: Array) -> Array:
        """Of one combination of the stored columns, which the effects explain in full."""
        right = self.rows.sum(
            lambda rows: rows.matrices[GROUPED].tdot(rows.matrices[MAIN].dot(coded))
        )
        return self.system.solve(right[:, None], _ENERGY**2 * self.system.energy(right[:, None]))[
            :, 0
        ]

    def _mean_gram(self, design_sizes: Array, basis: Basis) -> Array:
        def products(regression: Array | None, rows: Rows) -> tuple[Array, Array]:
            columns = net_columns(basis, regression, rows)
            return columns.T @ columns, level_sums(rows.matrices[GROUPED], columns)

        negligible = self.count * (ALIASED * (abs(basis.as_matrix).T @ design_sizes)) ** 2
        regression = None
        for _ in range(_MOST_ROUNDS):
            gram, crossed = self.rows.sum(partial(products, regression))
            squares = gram.diagonal()
            found = self.system.solve(crossed, _ENERGY * squares)
            regression = found if regression is None else regression + found
            net = gram - crossed.T @ found
            is_dead = squares <= negligible
            if (is_dead | (net.diagonal() > _MOSTLY_EXPLAINED * squares)).all():
                self._regressions = dict(zip(basis.own_columns.tolist(), regression.T, strict=True))
                return np.asarray(np.outer(~is_dead, ~is_dead) * (net + net.T) / (2 * self.count))
        raise DataError(
            "The absorbed factors are linked by so few rows that glmkit cannot tell whether they "
            "explain a predictor. Absorb fewer factors, or keep the largest connected set."
        )
