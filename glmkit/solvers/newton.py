"""Iteratively reweighted least squares, written as Newton's method with step halving."""

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

import numpy as np

from glmkit._util import progress
from glmkit._util.arrays import Array
from glmkit.linalg.cholesky import Cholesky
from glmkit.solvers.objective import Objective, Point

Status: TypeAlias = Literal["converged", "edge", "drifting", "cornered", "stuck", "exhausted"]


@dataclass(frozen=True)
class Settings:
    method: str = "irls"
    max_iter: int = 200
    tol: float = 1e-9
    step: float | None = None
    batch_size: int | None = None
    seed: int | None = 0
    #: Give up as drifting when steps stay long while the deviance has less than this to gain.
    drift: float = 0.0
    #: Stop as soon as the deviance has less than this to gain, wherever θ is heading.
    enough: float = 0.0


@dataclass
class Path:
    """Where a method ended. `theta` is one last, negligible step beyond `point`."""

    objective: Objective
    theta: Array
    point: Point
    status: Status
    step: Array
    losses: list[float] = field(default_factory=list)
    factor: Cholesky | None = None


def factorise(objective: Objective, information: Array) -> Cholesky | None:
    if len(objective.pinned):
        information = information[np.ix_(objective.free, objective.free)]
    return Cholesky.of(information)


def curvature(objective: Objective, point: Point) -> tuple[Cholesky, bool]:
    """The observed information where it is positive definite, else the expected, else a ridge.

    The flag says that no ridge was needed.
    """
    information = point.information
    assert information is not None
    if (factor := factorise(objective, information)) is not None:
        return factor, True
    if not objective.is_canonical:
        expected = objective.evaluate(point.theta, "expected")
        if expected is not None and expected.information is not None:
            information = expected.information
        if (factor := factorise(objective, information)) is not None:
            return factor, True
    information = np.where(np.isfinite(information), information, 0.0)
    units, own = objective.theta_sizes**2, np.abs(information.diagonal())
    floor = 1e-20 * (np.max(own / units) or 1.0) * units
    ridge = 1e-13
    while (factor := factorise(objective, information + np.diag(ridge * own + floor))) is None:
        ridge, floor = 100 * ridge, 100 * floor
    return factor, False


def direction(objective: Objective, factor: Cholesky, score: Array) -> Array:
    free = objective.free
    step = np.zeros(len(score))
    step[free] = factor.solve(score[free])
    if objective.constraint is not None:
        normal = objective.constraint[free]
        across = factor.solve(normal)
        step[free] -= across * (normal @ step[free]) / (normal @ across)
    return step


def reach(objective: Objective, theta: Array) -> float:
    """The size against which a step of the linear predictor is judged."""
    return 1.0 if objective.link.unitless else objective.length(theta)


def newton(objective: Objective, point: Point, settings: Settings) -> Path:
    """Stop when the step is negligible. No rescaling of y, X or the weights changes that."""
    losses = [point.loss]
    status: Status = "exhausted"
    last_move, lingering, cornered = np.inf, 0, 0
    while True:
        factor, sound = curvature(objective, point)
        step = direction(objective, factor, point.score)
        gain, length, scale = (
            float(point.score @ step),
            objective.length(step),
            reach(objective, point.theta),
        )
        move = length / scale if scale else (np.inf if length else 0.0)
        stalled = move > 0.7 * last_move
        lingering = lingering + 1 if stalled else 0
        progress.step(f"iteration {len(losses)}, deviance {point.loss:.8g}")
        if gain < settings.enough or (
            sound and _is_done(objective, point, gain, move, stalled, settings)
        ):
            last = step if length < 1e-3 * point.gap and move < 1e-6 else 0.0
            return Path(objective, point.theta + last, point, "converged", step, losses, factor)
        if lingering >= 2 and gain < settings.drift:
            status = "drifting"
        elif cornered >= 6:
            status = "cornered"
        elif len(losses) <= settings.max_iter:
            better, invalid = None, False
            if sound and not stalled and objective.coasts:
                better = _coast(objective, point, factor, step, settings, losses)
            if better is None:
                better, invalid = _search(objective, point, step, gain, move)
            if better is not None:
                point, last_move = better, move
                cornered += invalid and objective.is_bounded and not objective.barrier
                losses.append(point.loss)
                continue
            status = "stuck"
        return Path(objective, point.theta, point, status, step, losses, factor if sound else None)


def _is_done(
    objective: Objective, point: Point, gain: float, move: float, stalled: bool, settings: Settings
) -> bool:
    loss = abs(point.loss)
    if move <= settings.tol and gain <= settings.tol * loss:
        return True
    at_rounding_error = move <= 1e-14 or (stalled and move <= 1e-7 and gain <= 1e-14 * loss)
    at_rounding_error |= stalled and move <= 1e-11
    # Coefficients of exactly 0 give a link with units nothing else to measure against.
    return at_rounding_error or (not objective.link.unitless and gain <= 1e-28 * loss)


def _coast(
    objective: Objective,
    point: Point,
    factor: Cholesky,
    step: Array,
    settings: Settings,
    losses: list[float],
) -> Point | None:
    """Take BFGS steps from the last information, on scores alone, for as long as they shrink fast.

    A score costs a fraction of the information. None if the first step does not simply work.
    """
    pairs: list[tuple[Array, Array]] = []
    close = settings.tol * reach(objective, point.theta) / 2
    while objective.length(step) > 30 * close and len(losses) < settings.max_iter:
        trial = objective.evaluate(point.theta + step, None)
        if (
            trial is None
            or trial.loss > point.loss + 1e-13 * abs(point.loss)
            or not step @ (point.score - trial.score) > 0
        ):
            step = 0 * step
            break
        pairs.append((step, point.score - trial.score))
        losses.append(trial.loss)
        point, score, shares = trial, trial.score, []
        for move, change in reversed(pairs):
            shares.append(move @ score / (move @ change))
            score = score - shares[-1] * change
        step = direction(objective, factor, score)
        for (move, change), share in zip(pairs, reversed(shares), strict=True):
            step = step + move * (share - change @ step / (move @ change))
        if objective.length(step) > 0.35 * objective.length(pairs[-1][0]):
            break
    if not pairs:
        return None
    final = objective.evaluate(point.theta + step)
    if final is None or final.loss > point.loss + 1e-13 * abs(point.loss):
        return objective.evaluate(point.theta)
    return final


def _search(
    objective: Objective, point: Point, step: Array, gain: float, move: float
) -> tuple[Point | None, bool]:
    """Shorten the step until every mean is valid and the deviance falls."""
    share, invalid = 1.0, False
    if objective.link.unitless:  # a flat tail can ask for a step of e^40
        share = min(1.0, (10 + objective.length(point.theta)) / move)
    for attempt in range(60):
        trial = objective.evaluate(point.theta + share * step)
        invalid |= trial is None
        if trial is not None:
            allowed = point.loss - 1e-4 * share * gain + 1e-13 * abs(point.loss)
            # The deviance cannot judge a step whose gain is below its own rounding error.
            if (
                trial.loss <= allowed
                or (move < 1e-6 and gain < 1e-6 * abs(point.loss))
                or move < 1e-9
            ):
                return trial, invalid
        share /= 2 if attempt < 20 else 8
    return None, invalid
