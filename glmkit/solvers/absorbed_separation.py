"""Rows that absorbed effects, alone or with the predictors, fit exactly only at infinity.

Each function gives a direction that leaves every other row as it is, and moves these rows by at
least 1 towards their open ends.
"""

from functools import partial

import numpy as np

from glmkit._util.arrays import Array
from glmkit.likelihoods.base import Likelihood
from glmkit.linalg.blocks import Blocks, Extent
from glmkit.linalg.rows import GROUPED, MAIN, Rows
from glmkit.solvers.absorbed import (
    FINAL_ENERGY,
    AbsorbedObjective,
    Memory,
    Projection,
    WeightedSums,
)

# Beside the longest move of a direction: a move that makes a row suspect, and one that is error.
_MOVING = 1e-3
_STILL = 1e-7
_MOST_ROUNDS = 10


def extreme_levels(rows: Blocks[Rows], likelihood: Likelihood) -> Array:
    """−1 for each level whose rows could all go to −∞, such as one with only zeros; 1 for ∞."""

    def counts(block: Rows) -> Array:
        dummies = block.matrices[GROUPED]
        closed = (~ends[:, 0] for ends in likelihood.open_ends(block.y))
        return np.array([dummies.tdot(each.astype(float)) for each in closed])

    keep_up, keep_down = rows.sum(counts) > 0
    return np.asarray(1.0 * keep_up - keep_down)


def separating_direction(objective: AbsorbedObjective, heading: Array) -> Array | None:
    """Of the way that the coefficients were heading, the part that only separated rows see.

    The rows that it moves outwards are suspects. Least squares takes away what it does to all the
    others. If what is left moves some suspect inwards, that row is cleared and it is tried again.
    """
    for _ in range(_MOST_ROUNDS):
        longest = objective.rows.sum(partial(_outward_extent, objective, heading, 0.0)).high
        if not longest > 0:
            return None
        heading = heading / longest
        right, count, sums = objective.rows.sum(partial(_other_sums, objective, heading))
        system = objective.projection(sums, count).system
        projection = Projection(sums, system, Memory(), count, FINAL_ENERGY)
        found = heading - projection.solve(right, FINAL_ENERGY)
        moved = objective.rows.sum(partial(_outward_extent, objective, found, _STILL))
        if not moved.high > _MOVING:
            return None
        if moved.low > 0:
            return np.asarray(found / moved.low)
        heading = found
    return None


def _outward(objective: AbsorbedObjective, direction: Array, rows: Rows) -> tuple[Array, Array]:
    """Each row's move; and its size, which is negative unless it is towards an open end."""
    moves = rows.matrices[MAIN].dot(direction)
    low, high = objective.likelihood.open_ends(rows.y)
    return moves, np.abs(moves) * np.where(np.where(moves < 0, low[:, 0], high[:, 0]), 1, -1)


def _outward_extent(
    objective: AbsorbedObjective, direction: Array, least: float, rows: Rows
) -> Extent:
    outward = _outward(objective, direction, rows)[1]
    return Extent.of(outward[np.abs(outward) > least])


def _other_sums(
    objective: AbsorbedObjective, direction: Array, rows: Rows
) -> tuple[Array, float, WeightedSums]:
    moves, outward = _outward(objective, direction, rows)
    weights = np.where(outward > _MOVING, 0.0, 1.0)
    return rows.matrices[MAIN].tdot(weights * moves), len(rows), WeightedSums.of(rows, weights)
