"""The loss, score and information at some coefficients, as one sum over blocks of rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from glmkit._util.arrays import Array
from glmkit.likelihoods.base import Information, Likelihood, RowDerivatives
from glmkit.linalg.blocks import Blocks, Extent
from glmkit.linalg.rows import MAIN, Rows, product
from glmkit.linalg.stack import Matrices, Products, Stack


@dataclass(frozen=True)
class Evaluation:
    """The score and information are those of −value/2."""

    coef: Array
    #: The deviance, or −2·log-likelihood. It never holds a penalty.
    loss: float
    #: XᵀW(z − η), for the working weights W and the working response z.
    score: Array
    #: XᵀWX.
    information: Array | None
    #: The least distance from a row's linear predictor to the edge of the valid region.
    gap: float = np.inf
    penalty: float = 0.0
    #: Where the information is too large to be a matrix, something that can `solve` with it.
    factor: Any = None

    @property
    def value(self) -> float:
        """What the solver minimises."""
        return self.loss + self.penalty


class Penalty(Protocol):
    @property
    def information(self) -> Information:
        """The information that it needs at every evaluation, if any."""

    def added(self, objective: "Objective", bare: Evaluation) -> Evaluation | None:
        """The evaluation with this penalty, and its part of the score and the information."""


class BlockSums(NamedTuple):
    loss: float
    score: Array
    products: Products
    gaps: Extent


@dataclass(frozen=True)
class Objective:
    """`coef` holds the working coefficients of each linear predictor in turn."""

    rows: Blocks[Rows]
    likelihood: Likelihood
    stack: Stack
    #: For each coefficient, the root mean square of its column.
    sizes: Array
    penalty: Penalty | None = None
    #: The coefficients that steps leave alone.
    fixed: Array = field(default_factory=lambda: np.zeros(0, dtype=np.intp))
    #: A vector c such that steps keep c·coef as it is.
    constraint: Array | None = None

    @cached_property
    def free(self) -> Array:
        return np.delete(np.arange(self.stack.size), self.fixed)

    def total_weight(self) -> float:
        return float(self.rows.sum(lambda rows: rows.total_weights.sum()))

    def length(self, coef: Array) -> float:
        """About how far `coef` moves the linear predictors, whatever the columns' units."""
        return float(np.abs(coef * self.sizes).max(initial=0.0))

    def predictor_scale(self, coef: Array) -> float:
        """The size against which a change of the main linear predictor is judged."""
        if self.likelihood.link.unitless:
            return 1.0
        return float(np.abs(coef * self.sizes)[self.stack.span(MAIN)].max(initial=0.0))

    def relative_step(self, coef: Array, step: Array) -> float:
        """The length of a step, as a pure number. Only the main part's link can have units."""
        moves = np.abs(step * self.sizes)
        if not self.likelihood.link.unitless:
            main = moves[self.stack.span(MAIN)]
            main[main > 0] /= self.predictor_scale(coef)
        return float(moves.max(initial=0.0))

    def linear(self, rows: Rows, coef: Array) -> tuple[Matrices, Sequence[Array]]:
        """A block's working matrices and linear predictors."""
        matrices = self.stack.prepare(rows.matrices)
        return matrices, self.stack.dot(matrices, coef, rows.offsets)

    def evaluate(self, coef: Array, information: Information = "observed") -> Evaluation | None:
        """One pass over the rows. None if some mean is not valid."""
        if self.penalty is not None:
            information = self.penalty.information or information
        bare = self.assemble(coef, self.rows.sum(partial(self.block_sums, coef, information)))
        return bare if bare is None or self.penalty is None else self.penalty.added(self, bare)

    def block_sums(self, coef: Array, information: Information, rows: Rows) -> BlockSums | None:
        matrices, linear = self.linear(rows, coef)
        gaps = self.gaps(rows, linear[0])
        if not gaps.low > 0:
            return None
        derivatives = self.derivatives(rows, linear, information)
        loss = derivatives.loss.sum()
        if not np.isfinite(loss):
            return None
        score = self.stack.tdot(matrices, derivatives.scores)
        return BlockSums(loss, score, self.stack.products(matrices, derivatives.weights), gaps)

    def assemble(self, coef: Array, sums: BlockSums | None) -> Evaluation | None:
        if sums is None or not np.isfinite(sums.loss + sums.score.sum()):
            return None
        information = self.stack.square(sums.products) if sums.products else None
        return Evaluation(coef, float(sums.loss), sums.score, information, sums.gaps.low)

    def derivatives(
        self, rows: Rows, linear: Sequence[Array], information: Information
    ) -> RowDerivatives:
        """With each row's weight and frequency."""
        weight = product(self.likelihood.multiplier(rows), rows.frequencies)
        return self.likelihood.derivatives(rows, linear, information).scaled(weight)

    def gaps(self, rows: Rows, linear: Array) -> Extent:
        """Its low end is how near the main predictor comes to the edge of the valid region."""
        if not self.likelihood.is_bounded:
            return Extent(np.inf, np.inf)
        low, high = self.likelihood.bounds
        span = Extent.of(linear if rows.separated is None else linear[rows.separated[:, 0] == 0])
        return Extent(min(span.low - low, high - span.high), np.inf)
