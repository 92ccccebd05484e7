"""Solving for a step, and making sure that it is a good one."""

from typing import NamedTuple

import numpy as np

from glmkit._util.arrays import Array
from glmkit.linalg.blocks import MemoryBlocks
from glmkit.linalg.cholesky import Cholesky
from glmkit.linalg.rows import MAIN
from glmkit.solvers.objective import Evaluation, Objective

#: The loss is a sum of many terms, and is known to about this share of itself.
LOSS_ROUNDING = 1e-13
#: Where the loss is not convex, the expected information alone would give timid steps.
SHARES_OF_EXPECTED = (1 / 512, 1 / 64, 1 / 8, 1 / 2, 1.0)
# The first ridge, as a share of each diagonal entry and of the largest. Both grow until it works.
_RIDGE = 1e-13
_RIDGE_FLOOR = 1e-20
# A step must gain this share of what its slope promises (Armijo's rule).
_SUFFICIENT_DECREASE = 1e-4
# A flat tail can ask for a step of e^40. A pure-number predictor may move by this plus its size.
_LONGEST_STEP = 10.0
# Steps so short that the loss cannot judge them: with a decrement as small, and in any case.
_SHORT_STEP = 1e-6
_TINY_STEP = 1e-9
# Quasi-Newton steps go on while they shrink this much in the time that an information would take,
# and each by at least the second. The third is what is expected of a fresh information.
_WORTHWHILE_SHRINKAGE = 0.07
_SLOWEST_SHRINKAGE = 0.7
_FIRST_SHRINKAGE = 0.02
# An information costs so many scores, and more in proportion past so many numeric columns.
_INFORMATION_COST = 2.5
_WIDE = 50


class Step(NamedTuple):
    change: Array
    #: As a pure number: see `Objective.relative_step`.
    size: float
    #: score·change, the fall in the loss that the quadratic model promises.
    decrement: float
    factor: Cholesky
    #: Whether the information was positive definite without a ridge.
    is_exact: bool


def factorize(objective: Objective, information: Array | None) -> Cholesky | None:
    """The information of the free coefficients, if it is positive definite."""
    assert information is not None
    if len(objective.fixed):
        information = information[np.ix_(objective.free, objective.free)]
    return Cholesky.of(information)


def positive_definite(objective: Objective, current: Evaluation) -> tuple[Cholesky, bool]:
    """The observed information, else a blend with the expected, else with a ridge.

    The flag says that no ridge was needed.
    """
    if current.factor is not None:
        return current.factor, True
    if (factor := factorize(objective, observed := current.information)) is not None:
        return factor, True
    assert observed is not None
    if not objective.likelihood.is_canonical:
        current = objective.evaluate(current.coef, "expected") or current
        assert current.information is not None
        for share in SHARES_OF_EXPECTED:
            blend = current.information * share + (np.nan_to_num(observed) * (1 - share))
            if (factor := factorize(objective, blend)) is not None:
                return factor, True
    assert current.information is not None
    information = np.where(np.isfinite(current.information), current.information, 0.0)
    units, own = objective.sizes**2, np.abs(information.diagonal())
    ridge = _RIDGE * own + _RIDGE_FLOOR * (np.max(own / units) or 1.0) * units
    while (factor := factorize(objective, information + np.diag(ridge))) is None:
        ridge = 100 * ridge
        if not ((ridge > 0) & (ridge < np.inf)).all():  # beyond floating point: go down the score
            return factorize(objective, np.diag(units)), False  # type: ignore[return-value]
    return factor, False


def solve_free(objective: Objective, factor: Cholesky, score: Array) -> Array:
    """Solve information·change = score, keeping to what is fixed or constrained."""
    free = objective.free
    change = np.zeros(len(score))
    change[free] = factor.solve(score[free])
    if objective.constraint is not None:
        normal = objective.constraint[free]
        across = factor.solve(normal)
        change[free] -= across * (normal @ change[free]) / (normal @ across)
    return change


def weighted_least_squares(objective: Objective, current: Evaluation) -> Step:
    """Solve XᵀWX·change = XᵀW(z − η)."""
    factor, is_exact = positive_definite(objective, current)
    change = solve_free(objective, factor, current.score)
    size = objective.relative_step(current.coef, change)
    return Step(change, size, float(current.score @ change), factor, is_exact)


def line_search(
    objective: Objective, current: Evaluation, step: Step
) -> tuple[Evaluation | None, bool]:
    """Shorten the step until every mean is valid and the loss falls. Say if any was not valid."""
    share, met_invalid = 1.0, False
    if objective.likelihood.link.unitless:
        share = min(1.0, (_LONGEST_STEP + objective.length(current.coef)) / step.size)
    value = abs(current.value)
    is_too_short = step.size < _SHORT_STEP and step.decrement < _SHORT_STEP * value
    for attempt in range(60):
        trial = objective.evaluate(current.coef + share * step.change)
        due = _SUFFICIENT_DECREASE * share * step.decrement - LOSS_ROUNDING * value
        if trial is None:
            met_invalid = True
        elif trial.value <= current.value - due or is_too_short or step.size < _TINY_STEP:
            return trial, met_invalid
        share /= 2 if attempt < 20 else 8
    return None, met_invalid


def lbfgs_steps(
    objective: Objective,
    current: Evaluation,
    step: Step,
    tol: float,
    losses: list[float],
    most: int,
) -> Evaluation | None:
    """Go on from one information with scores alone, which cost a fraction of it, while that pays.

    None if the first step does not simply work, or if reading the rows is the cost, as on Dask.
    """
    if not has_cheap_scores(objective):
        return None
    cost = _information_cost(objective)
    pairs: list[tuple[Array, Array]] = []
    change = step.change
    shrinkage = min(_FIRST_SHRINKAGE, step.size)  # the least that any step has shrunk
    # The last step needs no pass of its own, once the one after it would be well under `tol`.
    while (
        objective.relative_step(current.coef, change) * shrinkage > tol / 3 and len(losses) < most
    ):
        trial = objective.evaluate(current.coef + change, None)
        if (
            trial is None
            or is_worse(trial, current)
            or not change @ (current.score - trial.score) > 0
        ):
            change = 0 * change
            break
        pairs.append((change, current.score - trial.score))
        losses.append(trial.loss)
        current = trial
        change = _two_loop(objective, step.factor, pairs, current.score)
        shrinkage = max(shrinkage, objective.length(change) / objective.length(pairs[-1][0]))
        if _is_information_due(objective.relative_step(current.coef, change), shrinkage, cost, tol):
            break
    if not pairs:
        return None
    final = objective.evaluate(current.coef + change)
    return objective.evaluate(current.coef) if final is None or is_worse(final, current) else final


def has_cheap_scores(objective: Objective) -> bool:
    """Whether the rows are many and in memory, so that a pass costs what it computes."""
    return isinstance(objective.rows, MemoryBlocks) and len(objective.rows.items) > 3


def _information_cost(objective: Objective) -> float:
    """In passes for the score alone."""
    assert isinstance(objective.rows, MemoryBlocks)
    width = len(objective.rows.items[0].matrices[MAIN].dense) if not objective.rows.steps else 0
    return _INFORMATION_COST * max(width / _WIDE, 1)


def _is_information_due(size: float, shrinkage: float, cost: float, tol: float) -> bool:
    """Whether Newton's step would now be quicker than going on at this shrinkage."""
    if shrinkage > _SLOWEST_SHRINKAGE or shrinkage**cost > _WORTHWHILE_SHRINKAGE:
        return True
    # From here, an information and one more score would finish: they cube the error.
    return size**3 < tol < size * shrinkage ** (cost + 2)


def is_worse(trial: Evaluation, current: Evaluation) -> bool:
    """By more than rounding error."""
    return trial.value > current.value + LOSS_ROUNDING * abs(current.value)


def _two_loop(
    objective: Objective, factor: Cholesky, pairs: list[tuple[Array, Array]], score: Array
) -> Array:
    shares = []
    for move, bend in reversed(pairs):
        shares.append(move @ score / (move @ bend))
        score = score - shares[-1] * bend
    change = solve_free(objective, factor, score)
    for (move, bend), share in zip(pairs, reversed(shares), strict=True):
        change = change + move * (share - bend @ change / (move @ bend))
    return change
