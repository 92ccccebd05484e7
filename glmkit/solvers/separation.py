"""Finding the direction in which the likelihood rises for ever, if there is one.

The iteration names suspects: rows that are being pushed towards an edge of the support. A
direction must leave all other rows still, so it lies in their null space, which is usually tiny.
A linear program over that space and the suspects decides, and one more pass checks its answer.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from glmkit._util.arrays import Array
from glmkit.errors import LimitError
from glmkit.linalg.cholesky import Cholesky, dependent_columns
from glmkit.linalg.coded import CodedMatrix
from glmkit.linalg.rows import Rows
from glmkit.solvers.objective import Objective
from glmkit.solvers.programs import separating_direction
from glmkit.solvers.rank import without_noise

Rule = Callable[[Rows], Array]
_MOST_ENTRIES = 200_000_000


@dataclass(frozen=True)
class Separation:
    #: In the working basis. Each separated margin is at least 1 along it, and the others are 0.
    direction: Array
    #: The changes of θ that the remaining rows do not see: a column for each pinned position.
    null_space: sparse.csc_array
    pinned: Array
    count: int

    def reduce(self, objective: Objective, theta: Array) -> tuple[Objective, Array]:
        """The model of what is left to fit, and θ with its pinned part taken out."""
        rows = objective.rows.map(partial(_with_closed, objective, self.direction)).stored()
        rest = theta - self.null_space @ theta[self.pinned]
        return replace(objective, rows=rows, pinned=self.pinned), rest


def _change(objective: Objective, matrix: CodedMatrix, theta: Array) -> Array:
    return matrix.dot(objective.basis.expand(objective.coef(theta)))


def _margins(objective: Objective, rows: Rows, theta: Array) -> Array:
    change = _change(objective, objective.basis.prepare(rows.matrix), theta)
    return objective.family._margins(objective.link, rows.y, change)


def _pushed(objective: Objective, direction: Array, rows: Rows) -> Array:
    return _margins(objective, rows, direction) > 0.5


def _with_closed(objective: Objective, direction: Array, rows: Rows) -> Rows:
    return replace(rows, closed=_pushed(objective, direction, rows))


def _unit_margins(objective: Objective, rows: Rows) -> Array:
    """Each margin's change for a unit change of each linear predictor: (row, margin, class)."""
    units = np.eye(objective.classes).reshape(-1, *objective.outputs)
    changes = (np.broadcast_to(unit, (len(rows), *objective.outputs)) for unit in units)
    return np.stack([objective.family._margins(objective.link, rows.y, c) for c in changes], axis=2)


def find_separation(
    objective: Objective, theta: Array, step: Array, known: Separation | None
) -> Separation | None:
    family, link = objective.family, objective.link

    def suspects(rows: Rows) -> Array:
        moving = _margins(objective, rows, step) > 1e-3
        moving |= _margins(objective, rows, theta) > 15
        if known is not None:
            moving |= _pushed(objective, known.direction, rows)
        return np.asarray(moving & family._movable(link, rows.y))

    rule: Rule = suspects
    for _ in range(3):
        pinned, space, gram = _null_space(objective, rule)
        if not len(pinned):
            return None
        margins = _suspect_margins(objective, rule, space)
        if not margins.shape[0]:
            return None
        found = separating_direction(margins)
        assert found is not None
        separated = margins @ found > 0.5
        if not separated.any():
            return None
        if separated.all():
            heading = theta[pinned] * objective.theta_sizes[pinned]
            if known is not None:
                heading += 30 * known.direction[pinned] * objective.theta_sizes[pinned]
            direction = space @ _towards(margins, found, heading)
            direction, count = _confirmed(objective, direction, pinned, gram)
            if count <= (known.count if known else 0):
                return None
            unit = sparse.diags_array(objective.theta_sizes[pinned])
            return Separation(direction, sparse.csc_array(space @ unit), pinned, count)
        rule = partial(_pushed, objective, space @ found)
    return None


def _null_space(objective: Objective, rule: Rule) -> tuple[Array, sparse.csc_array, Array]:
    """The directions that move none of the margins outside `rule`, each of unit size."""

    def summarise(rows: Rows) -> tuple[object, ...]:
        units = _unit_margins(objective, rows) * ~rule(rows)[:, :, None]
        weight = np.einsum("nja,njb->nab", units, units)
        matrix = objective.basis.prepare(rows.matrix)
        return objective.grams(matrix, weight if objective.outputs else weight[:, 0, 0]), len(rows)

    grams, count = objective.rows.sum(summarise)
    gram, sizes = objective.square(grams), objective.theta_sizes
    faint = gram.diagonal() < 1e-24 * count * sizes**2
    gram[faint], gram[:, faint] = 0.0, 0.0
    pinned, change = dependent_columns(gram, 1e-11)
    space = without_noise(change[:, pinned], sizes) @ sparse.diags_array(1 / sizes[pinned])
    return pinned, sparse.csc_array(space), gram


def _suspect_margins(objective: Objective, rule: Rule, space: sparse.csc_array) -> sparse.csr_array:
    """The suspects' margins along the null space, without repeats or rows of zeros."""
    rank = objective.basis.rank
    by_class = [space[a * rank : (a + 1) * rank].tocsr() for a in range(objective.classes)]

    def collect(rows: Rows) -> list[sparse.csr_array]:
        at, margin = np.nonzero(rule(rows))
        if not len(at):
            return []
        part = rows.take(at)
        matrix = objective.basis.to_sparse(part.matrix)
        units = _unit_margins(objective, part)[np.arange(len(at)), margin]
        terms = [sparse.diags_array(units[:, a]) @ matrix for a in range(objective.classes)]
        values: Any = sum(term @ vectors for term, vectors in zip(terms, by_class, strict=True))
        sizes = sum(abs(term) @ abs(vectors) for term, vectors in zip(terms, by_class, strict=True))
        return [_distinct(sparse.csr_array(values.multiply(abs(values) > 1e-12 * sizes)))]

    parts = objective.rows.sum(collect)
    if sum(part.nnz for part in parts) > _MOST_ENTRIES:
        raise LimitError(
            "The model seems separated on too many rows to confirm it. Fit a sample of the rows "
            "to see which predictors separate the response."
        )
    empty = sparse.csr_array((0, space.shape[1]))
    return _distinct(sparse.csr_array(sparse.vstack([empty, *parts])))


def _distinct(margins: sparse.csr_array) -> sparse.csr_array:
    margins.eliminate_zeros()
    margins = margins[np.flatnonzero(np.diff(margins.indptr))]
    keys = margins @ np.random.default_rng(0).normal(size=margins.shape[1])
    return margins[np.sort(np.unique(keys, return_index=True)[1])]


def _towards(margins: sparse.csr_array, found: Array, heading: Array) -> Array:
    """Of the many separating directions, the one that the iteration was taking, or nearly.

    Every undetermined coefficient gets a sign this way, where a vertex would leave some at 0.
    """
    heading = heading / (np.abs(heading).max() or 1.0)
    heading = heading + 1e-4 * np.random.default_rng(0).uniform(0.5, 1, len(heading))
    along = margins @ heading
    if along.min() <= 1e-9 * np.abs(along).max():
        heading = found + heading / (4 * np.abs(along).max())
    return np.asarray(heading / (margins @ heading).min())


def _confirmed(
    objective: Objective, direction: Array, pinned: Array, gram: Array
) -> tuple[Array, int]:
    """Polish the direction on the rows; count its separated margins, or 0 if it fails on any."""
    basis, family = objective.basis, objective.family

    def leak(rows: Rows) -> Array:
        margins = _margins(objective, rows, direction)
        pull = np.einsum("nj,nja->na", margins * (margins < 0.5), _unit_margins(objective, rows))
        return basis.prepare(rows.matrix).tdot(pull if objective.outputs else pull[:, 0])

    free = np.delete(np.arange(len(direction)), pinned)
    if len(free) and (factor := Cholesky.of(gram[np.ix_(free, free)])) is not None:
        correction = factor.solve(objective.flatten(objective.rows.sum(leak))[free])
        direction = direction.copy()
        direction[free] -= correction
    rounding = 1e-12 * objective.length(direction)

    def verify(rows: Rows) -> tuple[int, int]:
        margins = _margins(objective, rows, direction)
        size = (
            basis.prepare(rows.matrix)
            .absolute()
            .dot(np.abs(basis.expand(objective.coef(direction))))
        )
        allowed = rounding + 1e-12 * size.reshape(len(rows), -1).sum(axis=1, keepdims=True)
        pushed = (margins > 0.5) & family._movable(objective.link, rows.y)
        return int(pushed.sum()), int((~pushed & (np.abs(margins) > allowed)).sum())

    count, broken = objective.rows.sum(verify)
    return direction, 0 if broken else count
