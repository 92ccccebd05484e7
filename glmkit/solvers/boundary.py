"""IRLS made safe against two hazards: lopsided weights, and the edge of the valid means."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from glmkit._util.arrays import Array, times
from glmkit.linalg.rows import MAIN, Rows
from glmkit.linalg.stack import Products
from glmkit.solvers.irls import irls
from glmkit.solvers.objective import Evaluation, Objective
from glmkit.solvers.rank import ILL_CONDITIONED, rebased
from glmkit.solvers.stopping import Control, SolverResult

# An optimum this near the edge, relative to the predictor, may only be jammed against it.
_NEAR_EDGE = 1e-6
# The barrier's strengths, as shares of the mean deviance, and each fit's tolerance beside that.
_BARRIERS = 10.0 ** -np.arange(1, 12)
_TOL_PER_BARRIER = 1e-3
# A barrier is too weak to matter when it is within this many times the decrement that is enough.
_BARRIER_ENOUGH = 1e4
# The gap to the edge has settled if it keeps this share as the barrier shrinks.
_SETTLED_GAP = 0.9


@dataclass(frozen=True)
class Barrier:
    """The penalty −2·strength·Σ log(distance to each finite edge)."""

    strength: float
    information: None = None

    def added(self, objective: Objective, bare: Evaluation) -> Evaluation:
        penalty, score, products = objective.rows.sum(partial(self._sums, objective, bare.coef))
        information = bare.information
        if information is not None:
            information = information + objective.stack.square(products)
        return replace(bare, penalty=penalty, score=bare.score + score, information=information)

    def _sums(self, objective: Objective, coef: Array, rows: Rows) -> tuple[float, Array, Products]:
        matrices, linear = objective.linear(rows, coef)
        strength = self.strength * rows.total_weights
        if rows.separated is not None:
            strength = strength * (rows.separated[:, 0] == 0)
        penalty, score, weight = np.zeros((3, len(rows)))
        for edge in filter(np.isfinite, objective.likelihood.bounds):
            distance = linear[0] - edge
            terms = [(strength, distance)]
            if objective.likelihood.link.unitless:  # level off, or drive separated rows for ever
                terms.append((-strength, distance + np.sign(distance)))
            for factor, length in terms:
                penalty -= 2 * times(factor, np.log(np.abs(length)))
                score += times(factor, 1 / length)
                weight += times(factor, length**-2)
        scores = [score, *(0 * score for _ in linear[1:])]
        stack = objective.stack
        return (
            penalty.sum(),
            stack.tdot(matrices, scores),
            stack.products(matrices, {(0, 0): weight}),
        )


def guarded_irls(objective: Objective, start: Evaluation, control: Control) -> SolverResult:
    """IRLS, which falls back on a barrier if it ends at the edge of the valid means."""
    result = _rebasing_irls(objective, start, control)
    if not objective.likelihood.is_bounded or result.status in ("diverging", "max_iter"):
        return result
    near = _NEAR_EDGE * result.objective.predictor_scale(result.coef)
    if result.status == "converged" and result.last.gap > near:
        return result
    return _follow_barrier(objective, start, control, result)


def _rebasing_irls(objective: Objective, start: Evaluation, control: Control) -> SolverResult:
    """IRLS, in a new basis whenever the working weights spoil the present one."""
    result = irls(objective, start, control)
    for _ in range(3):
        is_spoilt = result.factor is None or result.factor.rcond < ILL_CONDITIONED
        if not is_spoilt or result.status in ("diverging", "hit_boundary") or control.enough:
            break
        if (changed := rebased(result.objective, MAIN, result.last, result.coef)) is None:
            break
        objective, coef = changed
        if (restart := objective.evaluate(coef)) is None:
            break
        earlier = result.losses
        left = max(control.max_iter - len(earlier) + 1, 0)
        result = irls(objective, restart, replace(control, max_iter=left))
        result.losses[:1] = earlier
    return result


def _follow_barrier(
    objective: Objective, start: Evaluation, control: Control, jammed: SolverResult
) -> SolverResult:
    """Approach from inside, behind a shrinking logarithmic barrier.

    Step halving alone can jam against an edge that the optimum is not on. If the rows nearest
    the edge keep closing in as the barrier shrinks, the optimum is on it.
    """
    total_weight = objective.total_weight()
    unit = (abs(jammed.last.loss) or abs(start.loss) or total_weight) / total_weight
    coef, result = start.coef, jammed
    losses, gaps = list(jammed.losses), list[float]()
    for share in _BARRIERS:
        fenced = replace(objective, penalty=Barrier(share * unit))
        if (current := fenced.evaluate(coef)) is None:
            break
        result = _rebasing_irls(fenced, current, replace(control, tol=_TOL_PER_BARRIER * share))
        objective, coef = replace(result.objective, penalty=None), result.last.coef
        bare = objective.evaluate(coef)
        assert bare is not None
        gaps.append(bare.gap)
        losses.append(bare.loss)
        result = SolverResult(objective, coef, bare, result.status, result.step, losses)
        is_weak = share * unit * total_weight < _BARRIER_ENOUGH * control.enough
        if result.status in ("diverging", "max_iter") or is_weak:
            return result
        if len(gaps) > 1 and gaps[-1] > _SETTLED_GAP * gaps[-2]:
            inside = _rebasing_irls(objective, bare, control)
            if inside.status == "converged" and inside.last.gap > gaps[-1] / 2:
                inside.losses[:1] = losses
                return inside
    is_closing_in = len(gaps) > 2 and gaps[-1] < gaps[-3] / 2
    return replace(result, status="at_boundary" if is_closing_in else "line_search_failed")
