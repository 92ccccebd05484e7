"""Gradient ascent, θ ← θ + α·Xᵀ(T(y) − μ), on all rows or on shuffled mini-batches.

With a step given, the rule runs as written, on the design's own columns. Without one it runs on
columns whitened once by the information at the start, so that one α suits them all.
"""

from collections.abc import Callable

import numpy as np

from glmkit._util import progress
from glmkit._util.arrays import Array
from glmkit.errors import GlmkitError
from glmkit.linalg.blocks import MemoryBlocks
from glmkit.solvers.newton import Path, Settings, Status, curvature, direction, reach
from glmkit.solvers.objective import Objective, Point

Ascent = Callable[[Array], Array]
Update = Callable[[Point], Point | None]


def descend(objective: Objective, point: Point, settings: Settings) -> Path:
    start = objective.evaluate(point.theta, "expected") or point
    factor = curvature(objective, start)[0]

    def whitened(score: Array) -> Array:
        return direction(objective, factor, score)

    ascent = whitened if settings.step is None else _unscaled(objective)
    stochastic = settings.method == "sgd"
    update = (_epochs if stochastic else _full_steps)(objective, ascent, settings)
    count = objective.rows.sum(len)
    losses = [point.loss]
    status: Status = "exhausted"
    patience = 1.0
    for _ in range(settings.max_iter):
        noise = objective.family.estimates_dispersion * abs(point.loss) / count or 1.0
        if _is_close(objective, point, whitened(point.score) / patience, noise, settings):
            # The start's information may flatter the distance left, so ask the present one.
            here = objective.evaluate(point.theta) or start
            left = direction(objective, curvature(objective, here)[0], here.score)
            if _is_close(objective, point, left, noise, settings):
                status = "converged"
                break
            patience /= 2
        if (following := update(point)) is None:
            status = "stuck"
            break
        point = following
        losses.append(point.loss)
        progress.step(f"iteration {len(losses)}, deviance {point.loss:.8g}")
    final = objective.evaluate(point.theta) or start
    step = direction(objective, curvature(objective, final)[0], final.score)
    return Path(objective, final.theta, final, status, step, losses)


def _is_close(
    objective: Objective, point: Point, step: Array, noise: float, settings: Settings
) -> bool:
    gain = point.score @ step
    move = objective.length(step) / (reach(objective, point.theta) or 1.0)
    if settings.method == "sgd":  # within a tenth of a standard error, and 0.1% of the deviance
        return bool(gain <= min(0.01 * noise, 1e-3 * abs(point.loss)) or move < 1e-6)
    return move <= 10 * settings.tol or bool(gain <= 1e-24 * abs(point.loss))


def _unscaled(objective: Objective) -> Ascent:
    """The design's own gradient, carried into the working basis."""
    basis = objective.basis
    undo = basis.from_design(np.eye(basis.columns)) if basis.mixed else None

    def ascent(score: Array) -> Array:
        step = score.copy()
        if undo is not None:
            step[: objective.n_coef] = (undo @ (undo.T @ objective.coef(score))).T.ravel()
        step[objective.pinned] = 0.0
        return step

    return ascent


def _full_steps(objective: Objective, ascent: Ascent, settings: Settings) -> Update:
    rate, recent = settings.step or 1.0, []

    def update(point: Point) -> Point | None:
        nonlocal rate
        step = ascent(point.score)
        if settings.step is not None:
            return objective.evaluate(point.theta + rate * step, None)
        recent.append(point.loss)
        for _ in range(80):
            trial = objective.evaluate(point.theta + rate * step, None)
            if trial is not None and trial.loss <= max(recent[-8:]) + 1e-13 * abs(point.loss):
                # Barzilai and Borwein: the next α is the inverse of the curvature just met.
                bend = step @ (point.score - trial.score)
                rate *= min(step @ point.score / bend, 1e3) if bend > 0 else 2.0
                return trial
            rate /= 2
        return None

    return update


def _epochs(objective: Objective, ascent: Ascent, settings: Settings) -> Update:
    blocks = objective.rows
    if not isinstance(blocks, MemoryBlocks):
        raise GlmkitError(
            'method="sgd" needs the rows in memory. Use "irls" or "gradient" on Dask.'
        )
    rng = np.random.default_rng(settings.seed)
    count = blocks.sum(len)
    size = settings.batch_size or int(np.clip(count // 200, 8, 1024))
    rate = settings.step or min(count / size, 8.0) / 2

    def epoch(theta: Array) -> Array | None:
        for index in rng.permutation(len(blocks.items)):
            block = blocks.at(index)
            shuffled = block.take(rng.permutation(len(block)))
            for first in range(0, len(block), size):
                batch = shuffled.take(slice(first, first + size))
                point = objective.assemble(theta, objective.summarise(theta, None, batch))
                if point is None:
                    return None
                theta = theta + rate * ascent(point.score)
        return theta

    def update(point: Point) -> Point | None:
        nonlocal rate
        theta = epoch(point.theta)
        trial = None if theta is None else objective.evaluate(theta, None)
        if settings.step is not None:
            return trial
        if trial is not None and trial.loss < point.loss:
            rate *= 1.1
            return trial
        rate /= 2
        return point if rate > 1e-12 else None

    return update
