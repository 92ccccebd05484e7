"""The two passes over the rows that a model with random effects needs.

The effects add Z·b to the main linear predictor. Z is two matrices: that of the largest group,
and that of all the other effects, among which are the wiggles of the smooths.
"""

from collections.abc import Sequence
from itertools import combinations_with_replacement, product
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from glmkit._util.arrays import Array
from glmkit.likelihoods.base import Information
from glmkit.linalg.bordered import RowVariances
from glmkit.linalg.coded import CodedMatrix, Gram
from glmkit.linalg.rows import GROUPED, MAIN, Rows
from glmkit.linalg.stack import Matrices, Products
from glmkit.solvers.objective import Objective

LEAD = GROUPED
OTHERS = "(other effects)"

# Up to this many cells, a block's table of the lead against the other effects is dense.
_DENSE_CELLS = 4_000_000
# The difference that gives a third derivative, as a share of the predictor's scale. It is wide,
# since the standard errors difference the result again, which magnifies its rounding.
_STEP = 5e-4


class EffectSums(NamedTuple):
    loss: float
    #: Of the effects, and then of the coefficients.
    score: Array
    #: ZᵀWZ: within each level of the lead, between it and the others, and among those.
    blocks: Array
    border: Any
    others: Gram
    #: ZᵀWX for each linear predictor that has a weight in common with the main one.
    crossed: dict[int, Array]
    products: Products


def effect_sums(
    objective: Objective, effects: Array, coef: Array, information: Information, rows: Rows
) -> EffectSums | None:
    """None if some mean is not valid."""
    matrices, linear = with_effects(objective, effects, coef, rows)
    if not objective.gaps(rows, linear[0]).low > 0:
        return None
    loss, scores, weights = objective.derivatives(rows, linear, information)
    if not np.isfinite(total := loss.sum()):
        return None
    lead, others, stack = rows.matrices[LEAD], rows.matrices[OTHERS], objective.stack
    crossed = {}
    for (a, b), weight in weights.items():
        if a == 0:
            own = matrices.get(stack.predictors[b]) or CodedMatrix.ones(len(rows))
            crossed[b] = np.vstack([lead.cross(own, weight), others.cross(own, weight)])
    return EffectSums(
        total,
        _tdot(objective, rows, matrices, scores),
        _level_blocks(lead, weights[0, 0]),
        _border(lead, others, weights[0, 0]),
        others.gram(weights[0, 0]),
        crossed,
        stack.products(matrices, weights),
    )


def determinant_slopes(
    objective: Objective,
    effects: Array,
    coef: Array,
    variances: RowVariances,
    with_main: bool,
    rows: Rows,
) -> Array:
    """How the log determinant moves with each effect and coefficient, through the weights.

    A change in a row's weight counts by the variance of its linear predictor. The slope of the
    main weight in any predictor is that of their common weight in the main one.
    """
    matrices, linear = with_effects(objective, effects, coef, rows)
    rest = rows.matrices[OTHERS]
    variance = variances(rows.matrices[LEAD], rest.beside(matrices[MAIN]) if with_main else rest)
    step = _STEP * _scale(objective, rows, linear)
    ends = linear[0] + step, linear[0] - step
    up, down = (objective.derivatives(rows, [end, *linear[1:]], "observed").weights for end in ends)
    share = variance / (ends[0] - ends[1])
    slopes = [(up.get((0, a), 0.0) - down.get((0, a), 0.0)) * share for a in range(len(linear))]
    return _tdot(objective, rows, matrices, slopes)


def with_effects(
    objective: Objective, effects: Array, coef: Array, rows: Rows
) -> tuple[Matrices, list[Array]]:
    """A block's working matrices, and its linear predictors with the effects."""
    matrices, (main, *others) = objective.linear(rows, coef)
    lead = rows.matrices[LEAD]
    main = main + lead.dot(effects[: lead.width]) + rows.matrices[OTHERS].dot(effects[lead.width :])
    return matrices, [main, *others]


def _tdot(objective: Objective, rows: Rows, matrices: Matrices, values: Sequence[Array]) -> Array:
    of_effects = [rows.matrices[name].tdot(values[0]) for name in (LEAD, OTHERS)]
    return np.concatenate([*of_effects, objective.stack.tdot(matrices, values)])


def _level_blocks(lead: CodedMatrix, weights: Array) -> Array:
    columns = lead.categorical
    if not columns:
        return np.zeros((0, 1, 1))
    blocks = np.empty((len(columns[0].at), len(columns), len(columns)))
    for i, j in combinations_with_replacement(range(len(columns)), 2):
        values = columns[i].scale(columns[j].scale(weights))
        blocks[:, i, j] = blocks[:, j, i] = columns[i].totals(values)
    return blocks


def _border(lead: CodedMatrix, others: CodedMatrix, weights: Array) -> Any:
    if not lead.width * others.width:
        return np.zeros((lead.width, others.width))
    if not others.categorical:
        return lead.cross(others, weights)
    if lead.width * others.width > _DENSE_CELLS:
        weighted = sparse.diags_array(weights) @ others.to_sparse()
        return sparse.csr_array(lead.to_sparse().T @ weighted)
    # One count fills the whole table, which is far larger than the block.
    cells, values = [], []
    for left, right in product(*(map(CodedMatrix.entries, m.categorical) for m in (lead, others))):
        cells.append(left[0] * others.width + right[0])
        values.append(left[1] * right[1] * weights)
    table = np.bincount(np.concatenate(cells), np.concatenate(values), lead.width * others.width)
    table = table.reshape(lead.width, others.width)
    if len(others.dense):
        table[:, others.dense_at] = lead.tdot((others.dense * weights).T)
    return table


def _scale(objective: Objective, rows: Rows, linear: Sequence[Array]) -> Any:
    """Over which each row's weights change: 1 under a link with no units."""
    likelihood = objective.likelihood
    scale: Any = 1.0
    if not likelihood.link.unitless:
        typical = np.abs(objective.derivatives(rows, linear, "expected").weights[0, 0]).mean()
        scale = np.abs(linear[0]) + (1 / np.sqrt(typical) if typical > 0 else 1.0)
    if not likelihood.is_bounded:
        return scale
    low, high = likelihood.bounds
    gap = np.minimum(linear[0] - low, high - linear[0])
    return np.minimum(scale, np.where(gap > 0, gap, np.inf))  # a separated row may lie beyond
