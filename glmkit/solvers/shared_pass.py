"""One pass over the rows that serves many fits: every fold, at its own coefficients."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, TypeAlias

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
NO_LEVELS = np.zeros(0, dtype=np.intp)
# Copying out the columns in use pays if they are under this share of at least so many.
_FEW = 0.25
_WORTH_CUTTING = 100


class Sums(NamedTuple):
    """Over a fit's training rows. The loss is infinite if some row's mean is not valid."""

    loss: float
    score: Array


class SumsAt(NamedTuple):
    """A request for `Sums`."""

    fold: int
    coef: Array
    #: The positions at which the score is wanted, if not at all. Elsewhere it may be given as 0.
    wanted: Array | None = None


class LossesAt(NamedTuple):
    """A request for the deviance at each row of `coefs`: of the fold's own rows, or of all."""

    fold: int
    coefs: Array


class InformationAt(NamedTuple):
    """A request for XᵀWX per unit of weight. The coefficients outside `columns` are 0."""

    fold: int
    coef: Array
    total_weight: float
    #: Of the expected information, in a blend with the observed.
    expected_share: float
    columns: "WorkingSet"


Request: TypeAlias = SumsAt | LossesAt | InformationAt
Answer: TypeAlias = Sums | Array | Arrow | Wide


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


@dataclass(frozen=True)
class SharedPass:
    rows: Blocks[FoldedRows]
    likelihood: Likelihood
    stack: Stack

    def answer(self, requests: Sequence[Request]) -> list[Answer]:
        return list(self.rows.sum(partial(self._block, requests)))

    def _block(self, requests: Sequence[Request], block: FoldedRows) -> tuple[Answer, ...]:
        rows, folds = block
        matrices = self.stack.prepare(rows.matrices)
        for_sums = [request for request in requests if isinstance(request, SumsAt)]
        sums = iter(self._sums(for_sums, rows, folds, matrices))

        def answer(request: Request) -> Answer:
            if isinstance(request, SumsAt):
                return next(sums)
            if isinstance(request, LossesAt):
                return self._losses(request, rows, folds, matrices)
            return self._information(request, rows, folds, matrices)

        return tuple(map(answer, requests))

    def _sums(
        self, requests: Sequence[SumsAt], rows: Rows, folds: Array, matrices: Matrices
    ) -> list[Sums]:
        if not requests:
            return []
        coefs = np.array([request.coef for request in requests])
        is_needed = np.asarray(coefs.any(axis=0))
        wanted = [request.wanted for request in requests if request.wanted is not None]
        for positions in wanted:
            is_needed[positions] = True
        stack, cut, needed = self._cut(matrices, is_needed)
        linear = stack.dot_each(cut, coefs[:, needed], rows.offsets)
        scores = np.empty((len(linear), len(requests), len(rows)))
        losses = np.empty(len(requests))
        held_out = {fold: np.flatnonzero(folds == fold) for fold in {r.fold for r in requests}}
        for at, request in enumerate(requests):
            found = self._derivatives(rows, [each[at] for each in linear], None)
            found.loss[held_out[request.fold]] = 0.0
            losses[at] = found.loss.sum()
            scores[:, at] = found.scores
            scores[:, at, held_out[request.fold]] = 0.0
        losses[np.isnan(losses)] = np.inf
        if len(wanted) < len(requests):
            totals = self.stack.tdot_each(matrices, scores)
        else:
            totals = np.zeros_like(coefs)
            totals[:, needed] = stack.tdot_each(cut, scores)
        return list(map(Sums, losses.tolist(), totals))

    def _losses(self, request: LossesAt, rows: Rows, folds: Array, matrices: Matrices) -> Array:
        stack, matrices, needed = self._cut(matrices, np.asarray(request.coefs.any(axis=0)))
        rows = replace(rows, matrices=matrices)
        if request.fold != WHOLE:
            rows = rows.take(np.flatnonzero(folds == request.fold))
        losses = np.zeros(len(request.coefs))
        if len(rows):
            linear = stack.dot_each(rows.matrices, request.coefs[:, needed], rows.offsets)
            for at in range(len(losses)):
                losses[at] = self._derivatives(rows, [each[at] for each in linear], None).loss.sum()
            if not self.likelihood.loss_is_deviance:  # so that it is −2·log-likelihood in full
                losses -= 2 * self.likelihood.saturated(rows, 1.0)
        return np.where(np.isnan(losses), np.inf, losses)

    def _cut(self, matrices: Matrices, is_needed: Array) -> tuple[Stack, Matrices, Array | slice]:
        """Only the columns that are needed, if they are few; and their coefficients' positions."""
        stack = self.stack
        is_few = np.count_nonzero(is_needed) < _FEW * stack.size
        if not is_few or len(matrices[MAIN].dense) < _WORTH_CUTTING:
            return stack, matrices, slice(None)
        columns = columns_of(stack, is_needed)
        columns |= {part: np.arange(1) for part in columns if part not in matrices}
        positions = WorkingSet(stack, columns, NO_LEVELS).positions
        return *_selected(stack, matrices, columns), positions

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
        stack, rest = _selected(self.stack, matrices, working.columns)
        coef = request.coef[working.positions]
        split = len(coef) - stack.size
        linear = stack.dot(rest, coef[split:], rows.offsets)
        if split:
            own, levels = _selected(self.stack, matrices, {MAIN: working.levels})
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


def columns_of(stack: Stack, is_chosen: Array) -> dict[str, Array]:
    """By part, the working columns that have a chosen coefficient in any of its predictors."""
    return {
        part: np.flatnonzero(is_chosen[stack.span(part)].reshape(len(members), -1).any(axis=0))
        for part, members in stack.members.items()
    }


def _selected(
    stack: Stack, matrices: Matrices, columns: dict[str, Array]
) -> tuple[Stack, Matrices]:
    """Prepared matrices cut down to some columns."""
    bases, selected = {}, {}
    for part, kept in columns.items():
        needed, bases[part] = stack.bases[part].restricted(kept)
        if part in matrices:
            selected[part] = matrices[part].select(needed)
    return Stack(stack.only(list(columns)).predictors, bases), selected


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
