"""Running a method from each start in turn, and following it out to a limit if it diverges."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from glmkit._util.arrays import Array
from glmkit.solvers.boundary import guarded_irls
from glmkit.solvers.firth import Firth, firth_scoring
from glmkit.solvers.gradient import gradient_descent
from glmkit.solvers.head_start import HeadStart
from glmkit.solvers.objective import Evaluation, Objective
from glmkit.solvers.separation import Separation, find_separation
from glmkit.solvers.stopping import CONVERGED, Control, SolverResult

# Long steps count as diverging once the decrement is below this share of the loss. A soft limit
# needs more patience, since a finite optimum may lie just short of it.
_DIVERGING = 1e-4
_DIVERGING_SOFTLY = 1e-11
# Two minima within this share of each other are one.
_SAME_MINIMUM = 1e-9
# A column has next to no information if, for its size, it has this share of the most.
_FLAT = 1e-12
# Another minimum is a rival if its loss is higher by an amount in this range.
_RIVAL_GAPS = (1e-4, 2.0)
_MOST_FAILED_STARTS = 3
_ROUGH = Control(tol=1e-2, max_iter=30)


class Minimum(NamedTuple):
    result: SolverResult
    separation: Separation | None = None
    #: Other minima that are nearly as low, the lowest first.
    rivals: tuple["Minimum", ...] = ()


def minimize(objective: Objective, start: Evaluation, control: Control) -> SolverResult:
    """Run the method that the objective and the control call for."""
    if isinstance(objective.penalty, Firth):
        return firth_scoring(objective, start, control)
    if control.method == "irls":
        return guarded_irls(objective, start, control)
    return gradient_descent(objective, start, control)


def rough_minimum(objective: Objective, starts: Iterable[Array]) -> SolverResult | None:
    """Good enough to start from. Where it diverges, it simply stops."""
    found = []
    for start in filter(None, map(objective.evaluate, starts)):
        control = replace(_ROUGH, diverging_below=_DIVERGING * abs(start.value))
        found.append(guarded_irls(objective, start, control))
        if not objective.likelihood.is_multimodal:
            break
    return min(found, key=lambda result: result.last.value, default=None)


def lowest_minimum(
    objective: Objective, starts: Iterable[Array], control: Control, head_start: HeadStart | None
) -> Minimum | None:
    """The best of the starts, of which one is usually enough. None if none is valid."""
    likelihood, best, failures = objective.likelihood, None, 0
    start, before = (None, []) if head_start is None else head_start.advanced(objective, control)
    if start is not None:
        left = replace(control, max_iter=control.max_iter - len(before))
        best = _to_the_limit(objective, start, left)
        best.result.losses[:0] = before
        if best.result.status in CONVERGED:
            return best
    converged = []
    for start in filter(None, map(objective.evaluate, starts)):
        found = _to_the_limit(objective, start, control)
        if likelihood.is_multimodal and found.result.status in CONVERGED:
            converged.append(found)
        if best is None or _is_better(found.result, best.result):
            best = found
        # A user who caps the iterations, or asks for a gradient method, wants that very path.
        if control.max_iter < Control.max_iter or control.method != "irls":
            break
        failures += found.result.status not in CONVERGED
        may_be_local = likelihood.has_soft_limits and best.separation is not None
        is_settled = best.result.status in CONVERGED and not may_be_local
        tries_all = likelihood.is_multimodal or (objective.penalty and likelihood.is_canonical)
        if not tries_all and (is_settled or failures == _MOST_FAILED_STARTS):
            break
    return best and best._replace(rivals=_rivals(best, converged))


def _rivals(best: Minimum, others: list[Minimum]) -> tuple[Minimum, ...]:
    low, high = (best.result.last.value + gap for gap in _RIVAL_GAPS)
    near = (other for other in others if low < other.result.last.value < high)
    return tuple(sorted(near, key=lambda other: other.result.last.value))


def _is_better(result: SolverResult, best: SolverResult) -> bool:
    """Lower; or as low, and converged where the other did not."""
    slack = _SAME_MINIMUM * abs(best.last.value)
    if result.status in CONVERGED and best.status not in CONVERGED:
        return result.last.value <= best.last.value + slack
    return result.last.value < best.last.value - slack


def _to_the_limit(objective: Objective, start: Evaluation, control: Control) -> Minimum:
    if objective.penalty is not None:  # which keeps the estimates finite
        return Minimum(minimize(objective, start, control))
    if control.method == "irls":
        return _separating_irls(objective, start, control)
    if control.step is not None:  # the rule runs exactly as written
        return Minimum(minimize(objective, start, control))
    # A gradient method cannot tell an infinite estimate from a slow one, so IRLS is asked.
    probe, separation, _ = _separating_irls(objective, start, Control(tol=control.tol))
    if separation is not None:
        objective = probe.objective
        start = objective.evaluate(np.zeros(len(probe.coef))) or probe.last
    return Minimum(minimize(objective, start, control), separation)


def _separating_irls(whole: Objective, start: Evaluation, control: Control) -> Minimum:
    """Iterate; when the estimates diverge, look for separation and go on with what is left."""
    share = _DIVERGING_SOFTLY if whole.likelihood.has_soft_limits else _DIVERGING
    threshold = share * abs(start.value)
    objective, losses, known = whole, [start.loss], None
    while True:
        left = control.max_iter - len(losses) + 1
        result = guarded_irls(
            objective, start, replace(control, max_iter=left, diverging_below=threshold)
        )
        losses = result.losses = losses + result.losses[1:]
        # Weights can underflow before the divergence is seen, so a flat optimum is suspect too.
        is_suspect = result.status not in CONVERGED or _is_flat(result)
        if is_suspect and (limit := _limit(whole, result, known)) is not None:
            known, objective, start = limit
        elif result.status == "diverging":
            threshold = _DIVERGING * float(result.last.score @ result.step)
            objective, start = result.objective, result.last
        else:
            return Minimum(result, known)


def _limit(
    whole: Objective, result: SolverResult, known: Separation | None
) -> tuple[Separation, Objective, Evaluation] | None:
    """The model at the limit that `result` was heading for, if there is one and it is no worse."""
    coef, step, stack = result.coef, result.step, result.objective.stack
    if stack is not whole.stack:
        coef, step = (whole.stack.from_design(stack.to_design(vector)) for vector in (coef, step))
    if (separation := find_separation(whole, coef, step, known)) is None:
        return None
    objective, coef = separation.reduce(whole, coef)
    start = objective.evaluate(coef)
    if start is None or start.value > result.last.value + _SAME_MINIMUM * (
        abs(result.last.value) + 1
    ):
        return None
    return separation, objective, start


def _is_flat(result: SolverResult) -> bool:
    objective, information = result.objective, result.last.information
    likelihood = objective.likelihood
    if result.factor is None or not (likelihood.link.unitless or likelihood.has_soft_limits):
        return False
    assert information is not None
    share = (information.diagonal() / objective.sizes**2)[objective.free]
    return bool(len(share) and share.min() < _FLAT * share.max())
