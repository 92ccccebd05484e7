"""IRLS with absorbed factors. The loop is the usual one, and only its least squares differ.

The coefficients are those of the net columns X, and then an effect for each level of the dummies
D. A step regresses X on D, solves for the coefficients on what is left, and then for the effects.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from glmkit._util import limits
from glmkit._util.arrays import Array
from glmkit.errors import DataError
from glmkit.likelihoods.base import Information, Likelihood
from glmkit.linalg.basis import Basis
from glmkit.linalg.blocks import Extent
from glmkit.linalg.coded import CodedMatrix
from glmkit.linalg.levels import Connection, LevelSystem, LevelTables, level_sums
from glmkit.linalg.rows import GROUPED, MAIN, Rows
from glmkit.linalg.stack import Stack
from glmkit.solvers.demeaning import Demeaning, net_columns
from glmkit.solvers.objective import Evaluation, Objective
from glmkit.solvers.rank import Rank

# A step's regressions on the dummies are solved to these shares of their energy: the columns',
# which only shape the step, and the score's. The third is where a score is rounding error.
_COLUMN_ENERGY = 1e-6
_SCORE_ENERGY = 1e-7
_ROUNDING_ENERGY = 1e-28
#: For the last regressions, from which the standard errors come.
FINAL_ENERGY = 1e-19
# A direction in which the net columns keep under this share of their length is not estimable.
_UNSEEN = 1e-11
# An observed weight under this share of the expected one gives way to it.
_LEAST_OBSERVED = 1e-3


class WeightedSums(NamedTuple):
    """XᵀWX, DᵀWX and DᵀWD."""

    gram: Array
    crossed: Array
    tables: LevelTables

    @classmethod
    def of(cls, rows: Rows, weights: Array) -> "WeightedSums":
        dummies, columns = rows.matrices[GROUPED], rows.matrices[MAIN].dense
        weighted = np.multiply(columns.T, weights[:, None], order="C")
        return cls(
            columns @ weighted, level_sums(dummies, weighted), LevelTables.of(dummies, weights)
        )


@dataclass
class Memory:
    """What one step passes on to the next."""

    connection: Connection = field(default_factory=Connection)
    regression: Array | None = None


@dataclass(frozen=True)
class Projection:
    """Solves with the information of the coefficients and the effects together."""

    sums: WeightedSums
    system: LevelSystem
    memory: Memory
    #: The sum of squares against which a score's rounding error is judged.
    scale: float
    energy: float = _COLUMN_ENERGY

    def to_energy(self, energy: float) -> "Projection":
        return replace(self, energy=energy)

    @cached_property
    def regression(self) -> Array:
        """Of X on D."""
        enough = self.energy * self.sums.gram.diagonal()
        self.memory.regression = self.system.solve(
            self.sums.crossed, enough, self.memory.regression
        )
        return self.memory.regression

    @cached_property
    def information(self) -> Array:
        """Of the coefficients alone, in a form in which the regression's error is squared."""
        regression, crossed = self.regression, self.sums.crossed
        net = self.sums.gram - 2 * regression.T @ crossed + self.system.gram(regression)
        return np.asarray((net + net.T) / 2)

    @cached_property
    def inverse(self) -> Array:
        scale = np.sqrt(self.sums.gram.diagonal())
        scale[scale == 0] = 1.0
        values, vectors = np.linalg.eigh(self.information / scale / scale[:, None])
        root = vectors[:, values > _UNSEEN] / np.sqrt(values[values > _UNSEEN]) / scale[:, None]
        return np.asarray(root @ root.T)

    def solve(self, score: Array, share: float = _SCORE_ENERGY) -> Array:
        own, of_effects = np.split(score, [len(self.sums.gram)])
        right = of_effects[:, None]
        enough = np.maximum(share * self.system.energy(right), _ROUNDING_ENERGY * self.scale)
        effects = self.system.solve(right, enough)[:, 0]
        change = self.inverse @ (own - self.sums.crossed.T @ effects)
        return np.append(change, effects - self.regression @ change)


@dataclass(frozen=True)
class AbsorbedObjective(Objective):
    #: How many levels each factor has.
    levels: Sequence[int] = ()
    memory: Memory = field(default_factory=Memory)

    @classmethod
    def of(cls, demeaning: Demeaning, rank: Rank, likelihood: Likelihood) -> "AbsorbedObjective":
        levels, basis = demeaning.system.sizes, rank.basis
        rows = demeaning.rows.map(partial(_netted, basis, demeaning.regression(basis)))
        if demeaning.count * basis.rank <= limits.DENSE_CELLS:
            rows = rows.stored()
        sizes = np.append(rank.sizes, np.ones(sum(levels)))
        stack, memory = (
            Stack((MAIN,), {MAIN: Basis(len(sizes))}),
            Memory(demeaning.system.connection),
        )
        return cls(rows, likelihood, stack, sizes, levels=levels, memory=memory)

    def evaluate(self, coef: Array, information: Information = "observed") -> Evaluation | None:
        found = self.rows.sum(partial(self._sums, coef, information))
        if found is None or not np.isfinite(found[0] + found[1].sum()):
            return None
        loss, score, gaps, squares, sums = found
        factor = self.projection(sums[0], squares) if sums else None
        return Evaluation(coef, float(loss), score, None, gaps.low, factor=factor)

    def projection(self, sums: WeightedSums, scale: float) -> Projection:
        system = LevelSystem(sums.tables, self.levels, self.memory.connection)
        return Projection(sums, system, self.memory, scale)

    def start(self) -> Evaluation:
        """As in R, from means near the responses. Else from one mean for all the rows."""
        lead = self.levels[0]

        def totals(rows: Rows) -> Array:
            y, block = self.likelihood.modelled(rows.y), rows.matrices[GROUPED].categorical[0]
            return np.array([block.totals(rows.total_weights * each) for each in (y, 1.0)])

        amounts, weights = self.rows.sum(totals)
        moments = self.rows.sum(lambda rows: self.likelihood.moments(rows, []))
        centre = float(np.asarray(next(self.likelihood.starts(moments))[MAIN])[0])
        means = np.append(0.0, amounts / weights)
        score, squares, sums = self.rows.sum(partial(self._working_sums, means, centre))
        fitted, flat = self.projection(sums, squares).solve(score), np.zeros(self.stack.size)
        flat[len(sums.gram) :][:lead] = centre
        for share in (1.0, 0.5, 0.1, 0.0):
            if (found := self.evaluate(flat + share * np.nan_to_num(fitted - flat))) is not None:
                return found
        raise DataError(
            f"No start gives every row a valid mean under the {self.likelihood.link.name} link. "
            "Check the offset, or choose another link."
        )

    def _sums(
        self, coef: Array, information: Information, rows: Rows
    ) -> tuple[float, Array, Extent, float, tuple[WeightedSums, ...]] | None:
        linear = [rows.matrices[MAIN].dot(coef) + rows.offsets.get(MAIN, 0.0)]
        if not (gaps := self.gaps(rows, linear[0])).low > 0:
            return None
        loss, (score,), weights = self.derivatives(rows, linear, information)
        if not np.isfinite(total := loss.sum()):
            return None
        score = rows.matrices[MAIN].tdot(score)
        if not information:
            return total, score, gaps, 0.0, ()
        weight = weights[0, 0]
        if information == "observed" and not self.likelihood.is_canonical:
            expected = self.derivatives(rows, linear, "expected").weights[0, 0]
            weight = np.where(weight > _LEAST_OBSERVED * expected, weight, expected)
        squares = abs(total) + weight @ np.square(linear[0])
        return total, score, gaps, squares, (WeightedSums.of(rows, weight),)

    def _working_sums(
        self, means: Array, centre: float, rows: Rows
    ) -> tuple[Array, float, WeightedSums]:
        """The regression of the working response, at means halfway from y to its group's."""
        likelihood, codes = self.likelihood, rows.matrices[GROUPED].categorical[0].codes
        linear = likelihood.link((likelihood.modelled(rows.y) + means[codes]) / 2)
        low, high = likelihood.bounds
        linear = np.where((low < linear) & (linear < high), linear, centre)
        _, (score,), weights = self.derivatives(rows, [linear], "expected")
        response = linear - rows.offset(MAIN)
        right = rows.matrices[MAIN].tdot(weights[0, 0] * response + score)
        return right, weights[0, 0] @ np.square(response), WeightedSums.of(rows, weights[0, 0])


def _netted(basis: Basis, regression: Array, rows: Rows) -> Rows:
    columns = np.ascontiguousarray(net_columns(basis, regression, rows).T)
    net, dummies = (
        CodedMatrix(columns, np.arange(basis.rank), (), basis.rank),
        rows.matrices[GROUPED],
    )
    return replace(rows, matrices={MAIN: net.beside(dummies), GROUPED: dummies})
