"""When an iteration stops, and what it then reports."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from glmkit._util.arrays import Array
from glmkit.linalg.cholesky import Cholesky
from glmkit.solvers.objective import Evaluation, Objective
from glmkit.solvers.steps import Step

Status: TypeAlias = Literal[
    "converged", "at_boundary", "diverging", "hit_boundary", "line_search_failed", "max_iter"
]
CONVERGED = ("converged", "at_boundary")

# Newton's steps shrink fast near an optimum. One this long beside the last has stalled.
_STALLED = 0.7
_STALLS_TO_DIVERGE = 2
_INVALID_STEPS_TO_GIVE_UP = 6
# Relative steps that are rounding error: in any case, once stalled, and once stalled with a
# decrement that the loss cannot resolve.
_ROUNDING_STEP = 1e-14
_STALLED_ROUNDING_STEP = 1e-11
_UNRESOLVED_STEP = 1e-7
_UNRESOLVED_DECREMENT = 1e-14
# A last step this short, relative to the predictor and to the edge, is safe to take unseen.
_SAFE_STEP = 1e-6
_SAFE_SHARE_OF_GAP = 1e-3


@dataclass(frozen=True)
class Control:
    method: str = "irls"
    max_iter: int = 200
    tol: float = 1e-9
    step: float | None = None
    batch_size: int | None = None
    #: Of sgd's shuffling. None takes the rows in their order.
    seed: int | None = 0
    #: Stop as diverging when steps stay long though the Newton decrement is below this.
    diverging_below: float = 0.0
    #: Stop as soon as the decrement is below this, wherever the coefficients are heading.
    enough: float = 0.0


@dataclass
class SolverResult:
    """Where a method ended. `coef` may be one last, negligible step beyond `last`."""

    objective: Objective
    coef: Array
    last: Evaluation
    status: Status
    step: Array
    losses: list[float]
    #: Of the information at `last`, if it is positive definite.
    factor: Cholesky | None = None
    #: Of a gradient method: the iteration or epoch of each update, and the coefficients after it.
    trace: Sequence[tuple[int, Array]] = ()


@dataclass
class Stopping:
    """Watches the steps of IRLS. No rescaling of y, X or the weights changes its verdict."""

    objective: Objective
    control: Control
    #: The loss at the start and after each step.
    losses: list[float]
    invalid_steps: int = 0
    _stalls: int = 0
    _last_size: float = np.inf

    @property
    def has_stalled(self) -> bool:
        return self._stalls > 0

    def status(self, current: Evaluation, step: Step) -> Status | None:
        """Why to stop before taking `step`, or None to go on."""
        self._stalls = self._stalls + 1 if step.size > _STALLED * self._last_size else 0
        self._last_size = step.size
        if step.decrement < self.control.enough:
            return "converged"
        if self._is_negligible(step, abs(current.value)):
            return "converged" if step.is_exact else "line_search_failed"
        if self._stalls >= _STALLS_TO_DIVERGE and step.decrement < self.control.diverging_below:
            return "diverging"
        can_jam = self.objective.likelihood.is_bounded and self.objective.penalty is None
        if can_jam and self.invalid_steps >= _INVALID_STEPS_TO_GIVE_UP:
            return "hit_boundary"
        return "max_iter" if len(self.losses) > self.control.max_iter else None

    def result(self, current: Evaluation, step: Step, status: Status) -> SolverResult:
        coef = current.coef
        is_clear = self.objective.length(step.change) < _SAFE_SHARE_OF_GAP * current.gap
        if status == "converged" and is_clear and step.size < _SAFE_STEP:
            coef = coef + step.change
        factor = step.factor if step.is_exact else None
        return SolverResult(self.objective, coef, current, status, step.change, self.losses, factor)

    def _is_negligible(self, step: Step, value: float) -> bool:
        """A rule on the deviance alone would miss both separation and groups of small weight."""
        tol = self.control.tol
        if step.size <= _ROUNDING_STEP or (step.size <= tol and step.decrement <= tol * value):
            return True
        unresolved = (
            step.size <= _UNRESOLVED_STEP and step.decrement <= _UNRESOLVED_DECREMENT * value
        )
        if self.has_stalled and (unresolved or step.size <= _STALLED_ROUNDING_STEP):
            return True
        # Coefficients of exactly 0 give a link with units nothing else to measure against.
        has_units = not self.objective.likelihood.link.unitless
        return has_units and step.decrement <= _UNRESOLVED_DECREMENT**2 * value
