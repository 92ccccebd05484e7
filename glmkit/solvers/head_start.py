"""Getting near the optimum of a large problem before its first information is summed."""

from dataclasses import replace
from typing import NamedTuple

from glmkit._util.arrays import Array
from glmkit.linalg.blocks import MemoryBlocks
from glmkit.solvers.objective import Evaluation, Objective
from glmkit.solvers.steps import factorize, has_cheap_scores, lbfgs_steps, weighted_least_squares
from glmkit.solvers.stopping import Control


class HeadStart(NamedTuple):
    coef: Array
    #: Something like the information there, which came free.
    information: Array | None = None

    def advanced(
        self, objective: Objective, control: Control
    ) -> tuple[Evaluation | None, list[float]]:
        """Where steps on the scores alone lead, and the losses on the way."""
        is_usable = self.information is not None and has_cheap_scores(objective)
        if not is_usable or factorize(objective, self.information) is None:
            return objective.evaluate(self.coef), []
        if (start := objective.evaluate(self.coef, None)) is None:
            return None, []
        step = weighted_least_squares(objective, replace(start, information=self.information))
        losses = [start.loss]
        found = lbfgs_steps(objective, start, step, control.tol, losses, control.max_iter)
        return (objective.evaluate(self.coef), []) if found is None else (found, losses)


def at_typical_weight(objective: Objective, coef: Array, mean_gram: Array) -> HeadStart:
    """At a flat start the weights are much alike, so XᵀX from the test of rank serves for XᵀWX."""
    assert isinstance(objective.rows, MemoryBlocks)
    rows = objective.rows.at(0)
    weights = objective.derivatives(rows, objective.linear(rows, coef)[1], "expected").weights
    return HeadStart(coef, mean_gram * weights[0, 0].mean() * objective.rows.sum(len))
