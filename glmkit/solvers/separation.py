"""Finding the direction in which the likelihood rises for ever, if there is one.

The iteration names suspects: margins that it is driving towards an open end. A direction must
leave all other margins still, so it lies in their null space, which is usually tiny. A linear
program over that space and the suspects decides, and one more pass checks its answer.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations_with_replacement

import numpy as np
from scipy import sparse

from glmkit._util.arrays import Array
from glmkit.errors import LimitError
from glmkit.linalg.cholesky import Cholesky, dependent_columns
from glmkit.linalg.rows import Rows
from glmkit.linalg.stack import Products
from glmkit.solvers.linear_programs import FEASIBILITY, separating_direction
from glmkit.solvers.objective import Objective
from glmkit.solvers.rank import without_noise

#: By row and margin: −1 or 1 for one that heads for −∞ or ∞, else 0.
Suspects = Callable[[Rows], Array]

_MOST_ENTRIES = 200_000_000
# A margin is suspect if one step moves it this far, or if it is already this far out.
_MOVING = 1e-3
_FAR = 15.0
# Along a direction, a separated margin is at least 1 and the others are 0.
_SEPARATED = 0.5
# The share of a column's squared length below which the other margins do not see it.
_UNSEEN = 1e-11
_ROUNDING = 1e-12
# Breaks ties, so that every undetermined coefficient gets a sign.
_JITTER = 1e-4


@dataclass(frozen=True)
class Separation:
    #: In the working basis.
    direction: Array
    #: The changes that the remaining margins do not see: a column for each fixed coefficient.
    null_space: sparse.csc_array
    fixed: Array
    count: int

    def reduce(self, objective: Objective, coef: Array) -> tuple[Objective, Array]:
        """The model of what is left to fit, and the coefficients without their fixed part."""
        rows = objective.rows.map(partial(_with_separated, objective, self.direction)).stored()
        rest = coef - self.null_space @ coef[self.fixed]
        return replace(objective, rows=rows, fixed=self.fixed), rest


def _margins(objective: Objective, rows: Rows, coef: Array) -> Array:
    change = objective.stack.dot(objective.stack.prepare(rows.matrices), coef)
    return objective.likelihood.margins(rows.y, change)


def _signs(margins: Array, least: float) -> Array:
    return np.asarray((margins > least).view(np.int8) - (margins < -least).view(np.int8))


def _separated(objective: Objective, direction: Array, rows: Rows) -> Array:
    return _signs(_margins(objective, rows, direction), _SEPARATED)


def _with_separated(objective: Objective, direction: Array, rows: Rows) -> Rows:
    return replace(rows, separated=_separated(objective, direction, rows))


def _if_open(objective: Objective, rows: Rows, signs: Array) -> Array:
    low, high = objective.likelihood.open_ends(rows.y)
    return np.asarray(signs * np.where(signs < 0, low, high))


def _unit_margins(objective: Objective, rows: Rows) -> list[Array]:
    """For each linear predictor, how a unit change of it moves each margin."""
    units = np.eye(len(objective.stack.predictors))[:, :, None]
    changes = np.broadcast_to(units, (*units.shape[:2], len(rows)))
    return [objective.likelihood.margins(rows.y, list(change)) for change in changes]


def find_separation(
    objective: Objective, coef: Array, step: Array, known: Separation | None
) -> Separation | None:
    """A separation of more margins than the `known` one, where `step` from `coef` suggests it."""

    def heading_out(rows: Rows) -> Array:
        signs = np.zeros(1, dtype=np.int8)
        clues = [(step, _MOVING), (coef, _FAR), *([(known.direction, _SEPARATED)] if known else [])]
        for vector, least in clues:
            found = _if_open(objective, rows, _signs(_margins(objective, rows, vector), least))
            signs = np.where(found, found, signs)
        return objective.likelihood.implied(rows.y, signs)

    suspects: Suspects = heading_out
    for _ in range(3):
        fixed, space, gram = _null_space(objective, suspects)
        if not len(fixed) or not (margins := _along(objective, suspects, space)).shape[0]:
            return None
        found = separating_direction(margins)
        assert found is not None
        separated = margins @ found > _SEPARATED
        if not separated.any():
            return None
        if separated.all():
            heading = coef if known is None else coef + 2 * _FAR * known.direction
            direction = space @ _towards(margins, found, (heading * objective.sizes)[fixed])
            direction, count = _confirmed(objective, direction, fixed, gram)
            if count <= (known.count if known else 0):
                return None
            unit = sparse.diags_array(objective.sizes[fixed])
            return Separation(direction, sparse.csc_array(space @ unit), fixed, count)
        suspects = partial(_separated, objective, space @ found)
    return None


def _null_space(objective: Objective, suspects: Suspects) -> tuple[Array, sparse.csc_array, Array]:
    """The directions that move no margin but the suspects, each of unit size."""
    stack, sizes = objective.stack, objective.sizes

    def products(rows: Rows) -> tuple[Products, int]:
        units, others = _unit_margins(objective, rows), suspects(rows) == 0
        pairs = combinations_with_replacement(range(len(units)), 2)
        weights = {(a, b): (units[a] * units[b] * others).sum(axis=1) for a, b in pairs}
        return stack.products(stack.prepare(rows.matrices), weights), len(rows)

    total, count = objective.rows.sum(products)
    gram = stack.square(total)
    faint = gram.diagonal() < _ROUNDING**2 * count * sizes**2
    gram[faint], gram[:, faint] = 0.0, 0.0
    fixed, change = dependent_columns(gram, _UNSEEN)
    space = without_noise(change[:, fixed], sizes) @ sparse.diags_array(1 / sizes[fixed])
    return fixed, sparse.csc_array(space), gram


def _along(objective: Objective, suspects: Suspects, space: sparse.csc_array) -> sparse.csr_array:
    """The suspects' signed margins along the null space, without repeats or rows of zeros."""

    def collect(rows: Rows) -> list[sparse.csr_array]:
        signs = suspects(rows)
        at, margin = np.nonzero(signs)
        if not len(at):
            return []
        part, own = rows.take(at), (np.arange(len(at)), margin)
        units = [unit[own] * signs[at, margin] for unit in _unit_margins(objective, part)]
        matrix = objective.stack.to_sparse(part.matrices, units)
        values = matrix @ space
        is_real = abs(values) > _ROUNDING * (abs(matrix) @ abs(space))
        return [_distinct(sparse.csr_array(values.multiply(is_real)))]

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
    heading = heading + _JITTER * np.random.default_rng(0).uniform(0.5, 1, len(heading))
    along = margins @ heading
    if along.min() <= FEASIBILITY * np.abs(along).max():
        heading = found + heading / (4 * np.abs(along).max())
    return np.asarray(heading / (margins @ heading).min())


def _confirmed(
    objective: Objective, direction: Array, fixed: Array, gram: Array
) -> tuple[Array, int]:
    """Polish the direction on the rows; count its separated margins, or 0 if it fails on any."""
    stack = objective.stack

    def leak(rows: Rows) -> Array:
        margins = _margins(objective, rows, direction)
        margins = margins * (np.abs(margins) < _SEPARATED)
        pulls = [(margins * unit).sum(axis=1) for unit in _unit_margins(objective, rows)]
        return stack.tdot(stack.prepare(rows.matrices), pulls)

    free = np.delete(np.arange(len(direction)), fixed)
    if len(free) and (factor := Cholesky.of(gram[np.ix_(free, free)])) is not None:
        correction = factor.solve(objective.rows.sum(leak)[free])
        direction = direction.copy()
        direction[free] -= correction

    def verify(rows: Rows) -> tuple[int, int]:
        margins = _margins(objective, rows, direction)
        size = sum(
            stack.bound(stack.prepare(rows.matrices), direction), objective.length(direction)
        )
        is_moved = np.abs(margins) > _ROUNDING * np.asarray(size)[:, None]
        is_separated = _if_open(objective, rows, _signs(margins, _SEPARATED)) != 0
        return int(is_separated.sum()), int((is_moved & ~is_separated).sum())

    count, broken = objective.rows.sum(verify)
    return direction, 0 if broken else count
