"""Mean bias reduction: Firth's adjustment to the score."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from glmkit._util.arrays import Array
from glmkit.likelihoods.base import Information
from glmkit.linalg.cholesky import Cholesky
from glmkit.linalg.rows import Rows
from glmkit.linalg.stack import Pairs, Products
from glmkit.solvers.objective import Evaluation, Objective
from glmkit.solvers.steps import Step, weighted_least_squares
from glmkit.solvers.stopping import Control, SolverResult, Status

_DIFFERENCE = 1e-5
_LONGEST_STEP = 2.0
# Anderson's method mixes this many earlier steps, once they are this short, and may leap this
# many times as far as the plain step.
_MEMORY = 5
_SHORT_STEP = 0.3
_LONGEST_LEAP = 10
_RCOND = 1e-10
# The log determinant is known less well than the loss.
_ROUNDING = 1e-10


@dataclass(frozen=True)
class Firth:
    """The score gains ½·Σ hᵢ·(μ″/μ′)ᵢ·xᵢ, where h is the leverage.

    With a canonical link that is the gradient of Jeffreys' penalty, −log det(information).
    """

    information: Information = "expected"

    def added(self, objective: Objective, bare: Evaluation) -> Evaluation | None:
        assert bare.information is not None
        if (factor := Cholesky.of(bare.information)) is None:
            return None
        forms = objective.stack.forms(factor.inverse())
        score, products = objective.rows.sum(partial(_adjustment, objective, bare.coef, forms))
        return replace(
            bare,
            penalty=-factor.log_determinant,
            score=bare.score + score,
            information=bare.information + objective.stack.square(products),
        )


def _adjustment(
    objective: Objective, coef: Array, forms: Pairs, rows: Rows
) -> tuple[Array, Products]:
    stack, bend = objective.stack, objective.likelihood.link.curvature
    matrices, linear = objective.linear(rows, coef)
    weight = objective.likelihood.derivatives(rows, linear, "expected").weights[0, 0]
    half = rows.total_weights * weight * stack.quadratic(matrices, forms)[:, 0, 0] / 2
    fall = bend(linear[0] - _DIFFERENCE) - bend(linear[0] + _DIFFERENCE)
    stiffness = np.nan_to_num(np.maximum(fall, 0) / (2 * _DIFFERENCE))
    score = stack.tdot(matrices, [half * bend(linear[0])])
    return score, stack.products(matrices, {(0, 0): half * stiffness})


def firth_scoring(objective: Objective, current: Evaluation, control: Control) -> SolverResult:
    """Scoring steps, sped up by Anderson's method, since they leave out how the leverages move."""
    losses, seen = [current.loss], list[tuple[Array, Array]]()
    status: Status = "max_iter"
    while True:
        step = weighted_least_squares(objective, current)
        if step.size <= control.tol / 10 or step.decrement < control.enough:
            status = "converged"
        if status == "converged" or len(losses) > control.max_iter:
            break
        seen = [*seen[-_MEMORY:], (current.coef, step.change)] if step.size < _SHORT_STEP else []
        # Only a canonical link has a penalised likelihood by which to judge a step.
        worst = current.value + _ROUNDING * (abs(current.value) + 1)
        worst = worst if objective.likelihood.is_canonical else np.inf
        trials = (objective.evaluate(current.coef + c) for c in _changes(objective, step, seen))
        if (following := next((t for t in trials if t and t.value <= worst), None)) is None:
            status = "line_search_failed"
            break
        current = following
        losses.append(current.loss)
    return SolverResult(objective, current.coef, current, status, step.change, losses)


def _changes(objective: Objective, step: Step, seen: list[tuple[Array, Array]]) -> list[Array]:
    """Anderson's leap if there is one, then the plain step at ever shorter lengths."""
    changes = [step.change * min(1.0, _LONGEST_STEP / step.size) / 2**k for k in range(30)]
    if len(seen) < 2:
        return changes
    coefs, steps = (np.diff(part, axis=0).T for part in zip(*seen, strict=True))
    sizes = objective.sizes
    mix = np.linalg.lstsq(steps * sizes[:, None], step.change * sizes, rcond=_RCOND)[0]
    leap = step.change - (coefs + steps) @ mix
    is_near = objective.length(leap) < _LONGEST_LEAP * objective.length(step.change)
    return [leap, *changes] if is_near else changes
