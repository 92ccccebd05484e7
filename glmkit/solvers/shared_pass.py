"""One pass over the rows that serves many fits: every fold, at its own coefficients."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from glmkit._util.arrays import Array
from glmkit.likelihoods.base import Information, Likelihood, RowDerivatives
from glmkit.linalg.arrow import Arrow
from glmkit.linalg.blocks import Blocks
from glmkit.linalg.rows import MAIN, Rows, product, scaled
from glmkit.linalg.stack import Matrices, Pairs, Stack, as_matrices
from glmkit.linalg.wide import Wide

#: In place of a fold, for the fit that holds out no rows.
WHOLE = -1
#: A block of rows, and the fold of each.
FoldedRows = tuple[Rows, Array]


class Sums(NamedTuple):
    """At some coefficients. A loss is infinite if some row's mean is not valid."""

    loss: float
    held_out_loss: float
    score: Array


class SumsAt(NamedTuple):
    """A request for `Sums`."""

    fold: int
    coef: Array


class InformationAt(NamedTuple):
    """A request for XᵀWX per unit of weight. The coefficients outside `columns` are 0."""

    fold: int
    coef: Array
    total_weight: float
    #: Of the expected information, in a blend with the observed.
    expected_share: float
    columns: "WorkingSet"


@dataclass(frozen=True)
class WorkingSet:
    """The columns on which an information is formed."""

    stack: Stack
    #: By part, its working columns; and apart from those, the levels of the main part's factor.
    columns: dict[str, Array]
    levels: Array
    #: Whether to keep √W·X itself, which is the smaller when columns outnumber rows.
    is_wide: bool = False

    @property
    def positions(self) -> Array:
        """Among all the coefficients, in the information's order."""
        stack = self.stack
        starts = np.array([stack.spans[a].start for a in stack.members[MAIN]])
        pairs = zip(stack.predictors, stack.spans, strict=True)
        rest = [span.start + self.columns[part] for part, span in pairs]
        return np.concatenate([np.add.outer(self.levels, starts).ravel(), *rest])

    def select(self, matrices: Matrices, columns: dict[str, Array]) -> tuple[Stack, Matrices]:
        """Prepared matrices cut down to some columns."""
        bases, selected = {}, {}
        for part, kept in columns.items():
            needed, bases[part] = self.stack.bases[part].restricted(kept)
            if part in matrices:
                selected[part] = matrices[part].select(needed)
        return Stack(self.stack.only(list(columns)).predictors, bases), selected


@dataclass(frozen=True)
class SharedPass:
    rows: Blocks[FoldedRows]
    likelihood: Likelihood
    stack: Stack

    def answer(self, requests: Sequence[SumsAt | InformationAt]) -> list[Sums | Arrow | Wide]:
        return list(self.rows.sum(partial(self._block, requests)))

    def _block(
        self, requests: Sequence[SumsAt | InformationAt], block: FoldedRows
    ) -> tuple[Sums | Arrow | Wide, ...]:
        rows, folds = block
        matrices = self.stack.prepare(rows.matrices)
        sums = iter(
            self._sums([r for r in requests if isinstance(r, SumsAt)], rows, folds, matrices)
        )
        return tuple(
            next(sums) if isinstance(r, SumsAt) else self._information(r, rows, folds, matrices)
            for r in requests
        )

    def _sums(
        self, requests: Sequence[SumsAt], rows: Rows, folds: Array, matrices: Matrices
    ) -> list[Sums]:
        if not requests:
            return []
        linear = self.stack.dot_each(matrices, np.array([r.coef for r in requests]), rows.offsets)
        scores = np.empty((len(linear), len(requests), len(rows)))
        losses = []
        for at, request in enumerate(requests):
            found = self._derivatives(rows, [each[at] for each in linear], None)
            held = np.flatnonzero(folds == request.fold)
            held_out_loss = found.loss[held].sum()
            found.loss[held] = 0.0
            scores[:, at] = found.scores
            scores[:, at, held] = 0.0
            losses.append((found.loss.sum(), held_out_loss))
        totals = zip(
            np.nan_to_num(losses, nan=np.inf, posinf=np.inf).tolist(),
            self.stack.tdot_each(matrices, scores),
            strict=True,
        )
        return [Sums(loss, held_out, score) for (loss, held_out), score in totals]

    def _derivatives(self, rows: Rows, linear: list[Array], kind: Information) -> RowDerivatives:
        likelihood = self.likelihood
        found = likelihood.derivatives(rows, linear, kind)
        if likelihood.is_bounded:
            low, high = likelihood.bounds
            found.loss[(linear[0] <= low) | (linear[0] >= high)] = np.inf
        return found.scaled(product(likelihood.multiplier(rows), rows.frequencies))

    def _weights(self, rows: Rows, linear: list[Array], share: float) -> Pairs:
        if share in (0, 1):
            return self._derivatives(rows, linear, "expected" if share else "observed").weights
        observed, expected = (self._weights(rows, linear, end) for end in (0, 1))
        return {
            pair: (1 - share) * weight + share * expected.get(pair, 0.0)
            for pair, weight in (dict.fromkeys(expected, np.zeros(1)) | observed).items()
        }

    def _information(
        self, request: InformationAt, rows: Rows, folds: Array, matrices: Matrices
    ) -> Arrow | Wide:
        working = request.columns
        stack, rest = working.select(matrices, working.columns)
        coef = request.coef[working.positions]
        split = len(coef) - stack.size
        linear = stack.dot(rest, coef[split:], rows.offsets)
        if split:
            own, levels = working.select(matrices, {MAIN: working.levels})
            effects = own.dot(levels, coef[:split].reshape(len(working.levels), -1).T.ravel())
            for a, effect in enumerate(effects):
                linear[a] = linear[a] + effect
        is_held = folds == request.fold
        weights = {
            pair: np.where(is_held, 0.0, weight / request.total_weight)
            for pair, weight in self._weights(rows, linear, request.expected_share).items()
        }
        if working.is_wide:
            return _root(stack, rest, weights)
        corner = stack.square(stack.products(rest, weights))
        if not split:
            return Arrow.dense(corner)
        return replace(_border(own, levels, stack, rest, weights), corner=corner)


def _border(own: Stack, levels: Matrices, stack: Stack, rest: Matrices, weights: Pairs) -> Arrow:
    """The levels against themselves and against the rest. Their columns are indicators."""
    indicators, count = levels[MAIN], len(own.predictors)
    blocks = np.zeros((indicators.width, count, count))
    border = np.zeros((indicators.width, count, stack.size))
    for pair, weight in weights.items():
        for a, b in {pair, pair[::-1]}:
            if a >= count:
                continue
            part = stack.predictors[b]
            if b < count:
                blocks[:, a, b] = indicators.tdot(weight)
            if part in rest:
                crossed = rest[part].cross(indicators, weight)
                border[:, a, stack.spans[b]] = stack.bases[part].reduce(crossed).T
            else:
                border[:, a, stack.spans[b].start] = indicators.tdot(weight)
    return Arrow(blocks, border, np.zeros((0, 0)))


def _root(stack: Stack, matrices: Matrices, weights: Pairs) -> Wide:
    """√W·X, with a row for each eigenvector of each row's weights."""
    values, vectors = np.linalg.eigh(as_matrices(weights, range(len(stack.predictors))))
    row, which = np.nonzero(values > 0)
    roots = scaled(vectors[row, :, which], np.sqrt(values[row, which]))
    columns = {
        part: stack.bases[part].reduce(matrix.take(row).transposed())
        for part, matrix in matrices.items()
    }
    ones = np.ones((1, len(row)))
    pairs = zip(stack.predictors, roots.T, strict=True)
    return Wide(np.concatenate([columns.get(part, ones) * root for part, root in pairs]))
