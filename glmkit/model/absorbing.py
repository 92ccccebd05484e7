"""Solving a model frame that has absorbed factors, less the rows that they separate."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from glmkit._util.arrays import Array
from glmkit.errors import DataError
from glmkit.likelihoods import likelihood_of
from glmkit.likelihoods.base import Likelihood
from glmkit.likelihoods.dispersion import DISPERSION
from glmkit.linalg.basis import Basis
from glmkit.linalg.blocks import Extent
from glmkit.linalg.connectivity import referenced
from glmkit.linalg.rows import GROUPED, MAIN, Rows
from glmkit.model.frame import ModelFrame
from glmkit.solvers.absorbed import AbsorbedObjective
from glmkit.solvers.absorbed_separation import extreme_levels, separating_direction
from glmkit.solvers.demeaning import Demeaning
from glmkit.solvers.irls import irls
from glmkit.solvers.objective import Evaluation, Objective
from glmkit.solvers.rank import Rank
from glmkit.solvers.solve import Problem, Solution, solve
from glmkit.solvers.stopping import Control, SolverResult

# Long steps count as diverging once the decrement is below this share of the loss.
_DIVERGING = 1e-5
# A row at an open end whose loss is under this share of the mean may be separated unseen.
_FITTED_EXACTLY = 1e-9
# An entry of a direction that moves a row by less than this is rounding error.
_NOISE = 1e-8
# The shape and the means take turns until its log moves by less than this.
_SETTLED_SHAPE = 1e-8
_MOST_TURNS = 100
# A row this near the edge of the valid means, relative to the predictor, is up against it.
_NEAR_EDGE = 1e-6


class Direction(NamedTuple):
    """Where separation sends the design's coefficients and the effects."""

    coef: Array
    effects: Array

    def rates(self, basis: Basis, rows: Rows) -> Array:
        rates = rows.matrices[GROUPED].dot(self.effects)
        return (
            rates + rows.matrices[MAIN].dot(basis.to_coded(self.coef)) if self.coef.any() else rates
        )


@dataclass(frozen=True)
class _Remainder:
    """The rows that are not separated, and the direction that separates the others."""

    whole: ModelFrame
    frame: ModelFrame
    direction: Direction | None = None

    def without(self, found: Direction) -> "_Remainder":
        """Rows that were left out before may go either way along it, so it must count for less."""
        basis, total = self.whole.spec.design.basis, found
        if self.direction is not None:
            extent = self.whole.rows.sum(lambda rows: Extent.of(np.abs(found.rates(basis, rows))))
            pairs = zip(self.direction, found, strict=True)
            total = Direction(*((1 + extent.high) * old + new for old, new in pairs))
        frame = self.frame.keeping(lambda rows: np.abs(found.rates(basis, rows)) < 0.5)
        if not frame.counts.used:
            raise DataError(
                f"The absorbed effects and the predictors fit every value of "
                f"{frame.spec.response.name!r} exactly, at infinity, so no rows are left. "
                "Absorb fewer factors, or ones within whose levels the response varies."
            )
        return _Remainder(self.whole, frame, total)


class Fitted(NamedTuple):
    demeaning: Demeaning
    rank: Rank
    result: SolverResult

    def in_designs(self, coef: Array) -> Direction:
        """From the coefficients of the net columns."""
        basis = self.rank.basis
        own, effects = np.split(coef, [basis.rank])
        return Direction(basis.to_design(own), effects - self.demeaning.regression(basis) @ own)


class Absorption(NamedTuple):
    #: The rows that are left, and the direction that separates the others.
    frame: ModelFrame
    direction: Direction | None
    #: How many of those others are in levels that have one extreme response throughout.
    in_extreme_levels: int
    fitted: Fitted
    #: The fit of θ at the fitted means, if the family has one to estimate.
    shape: Solution | None


def solve_absorbed(frame: ModelFrame, control: Control) -> Absorption:
    """Separated rows are left out, until the rest has a finite optimum."""
    likelihood = frame.mean_model
    assert isinstance(likelihood, Likelihood)
    means, remainder = likelihood.simpler or likelihood, _Remainder(frame, frame)
    by_levels = None
    while True:
        while (ends := extreme_levels(remainder.frame.rows, means)).any():
            remainder = remainder.without(Direction(np.zeros(len(frame.spec.design.names)), ends))
        by_levels = remainder.frame.counts.separated if by_levels is None else by_levels
        fitted, direction = _fit(remainder.frame, means, control)
        if direction is None:
            break
        remainder = remainder.without(_cleaned(fitted, direction))
    shape = None
    if means is not likelihood:
        fitted, shape = _with_shape(fitted, likelihood, control)
    return Absorption(remainder.frame, remainder.direction, by_levels, fitted, shape)


def _fit(
    frame: ModelFrame, likelihood: Likelihood, control: Control
) -> tuple[Fitted, Array | None]:
    """The optimum; or, where there is none, a direction that separates some rows."""
    basis = frame.spec.design.basis
    demeaning = Demeaning.of(frame.rows, [len(groups) for groups in frame.spec.absorbed])
    rank = demeaning.rank(basis.select(np.arange(1, basis.columns)))
    objective = AbsorbedObjective.of(demeaning, rank, likelihood)
    current, losses = objective.start(), list[float]()
    threshold = _DIVERGING * abs(current.value)
    while True:
        left = control.max_iter - max(len(losses) - 1, 0)
        result = _irls_inside(
            objective, current, replace(control, max_iter=left, diverging_below=threshold)
        )
        losses = result.losses = losses[:-1] + result.losses
        direction = None
        if result.status != "converged":
            direction = separating_direction(objective, result.step)
        if direction is None and result.status != "diverging" and _has_exact_rows(result):
            direction = separating_direction(objective, result.coef)
        if direction is not None or result.status != "diverging":
            return Fitted(demeaning, rank, result), direction
        current, threshold = result.last, _DIVERGING * float(result.last.score @ result.step)


def _irls_inside(objective: Objective, start: Evaluation, control: Control) -> SolverResult:
    """There is no barrier to fall back on, so halved steps go on until a mean reaches the edge."""
    losses = [start.loss]
    while True:
        left = control.max_iter - (len(losses) - 1)
        result = irls(objective, start, replace(control, max_iter=left))
        losses = result.losses = losses + result.losses[1:]
        if result.status not in ("converged", "hit_boundary"):
            return result
        if result.last.gap <= _NEAR_EDGE * objective.predictor_scale(result.coef):
            return replace(result, status="hit_boundary")
        if result.status == "converged":
            return result
        start = result.last


def _has_exact_rows(result: SolverResult) -> bool:
    objective = result.objective

    def least(rows: Rows) -> tuple[Extent, int]:
        linear = rows.matrices[MAIN].dot(result.coef) + rows.offset(MAIN)
        is_open = np.logical_or(*objective.likelihood.open_ends(rows.y))[:, 0]
        losses = objective.derivatives(rows, [linear], None).loss
        return Extent.of(losses[is_open]), len(rows)

    losses, count = objective.rows.sum(least)
    return bool(losses.low < _FITTED_EXACTLY * result.last.loss / count)


def _cleaned(fitted: Fitted, direction: Array) -> Direction:
    """Without the rounding error that would make every estimate infinite."""
    own, effects = fitted.in_designs(direction)
    system = fitted.demeaning.system
    # Three factors can trade effects among themselves in more ways than `referenced` takes out.
    moves_rows = np.abs(system.dot(effects[:, None])[:, 0]) > _NOISE * system.tables.diagonal
    effects = referenced(system, effects) if moves_rows.any() else 0 * effects
    own = np.where(np.abs(own * fitted.rank.design_sizes) > _NOISE, own, 0.0)
    return Direction(own, np.where(np.abs(effects) > _NOISE, effects, 0.0))


def _with_shape(
    fitted: Fitted, likelihood: Likelihood, control: Control
) -> tuple[Fitted, Solution]:
    """θ is orthogonal to the means, so each is fitted in turn at the other, as by R's glm.nb."""
    result, previous, losses = fitted.result, np.inf, list[float]()
    for _ in range(_MOST_TURNS):
        rows = result.objective.rows.map(partial(_at_means, result.coef)).stored()
        problem = Problem(rows, likelihood, {MAIN: Basis(0)}, frozenset(), frozenset([MAIN]))
        shape = solve(problem, Control())
        value = np.inf if shape.direction is not None else float(shape.coef[-1])
        losses.append(shape.last.loss)
        if value == previous or abs(value - previous) < _SETTLED_SHAPE:
            break
        held = likelihood_of(likelihood.family_at({DISPERSION: value}), likelihood.link)
        objective, previous = replace(result.objective, likelihood=held), value
        result = _irls_inside(objective, objective.evaluate(result.coef) or result.last, control)
    else:
        result.status = "max_iter"
    result.losses = losses
    return fitted._replace(result=result), shape


def _at_means(coef: Array, rows: Rows) -> Rows:
    main = rows.matrices[MAIN]
    offsets = {MAIN: main.dot(coef) + rows.offset(MAIN)}
    return replace(rows, matrices={MAIN: main.select(np.zeros(0, np.intp))}, offsets=offsets)
