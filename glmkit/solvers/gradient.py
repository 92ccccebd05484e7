"""Gradient ascent, β ← β + α·Xᵀ(T(y) − μ), on all rows or on shuffled mini-batches.

With a step given, the rule runs as written, on the design's own columns. Without one it runs on
columns whitened by the information at the start, so that one α suits them all. A long run whitens
them afresh now and then, since the information can be quite different near the optimum.
"""

from collections.abc import Callable

import numpy as np

from glmkit._util import limits, progress
from glmkit._util.arrays import Array
from glmkit.errors import GlmkitError
from glmkit.linalg.blocks import MemoryBlocks
from glmkit.solvers.objective import Evaluation, Objective
from glmkit.solvers.steps import (
    LOSS_ROUNDING,
    positive_definite,
    solve_free,
    weighted_least_squares,
)
from glmkit.solvers.stopping import Control, SolverResult, Status

# sgd stops within this many standard errors and this share of the deviance, or at this step.
_SGD_ERRORS = 0.1
_SGD_SHARE_OF_LOSS = 1e-3
_SGD_STEP = 1e-6
# A decrement that is rounding error, for coefficients of exactly 0.
_NO_DECREMENT = 1e-24
# The columns are whitened again after every so many iterations.
_STALE = 25
# Bounds on how α adapts.
_FASTEST_GROWTH = 1e3
_LEAST_RATE = 1e-12

Ascent = Callable[[Array], Array]
#: It gives where one iteration or epoch leads, and the coefficients after each of its updates.
Update = Callable[[Evaluation], tuple[Evaluation | None, list[Array]]]


def gradient_descent(objective: Objective, current: Evaluation, control: Control) -> SolverResult:
    """Minimise the loss by `control.method`, "gradient" or "sgd"."""
    start = objective.evaluate(current.coef, "expected") or current
    factor = positive_definite(objective, start)[0]

    def whitened(score: Array) -> Array:
        return solve_free(objective, factor, score)

    ascent = whitened if control.step is None else _unscaled(objective)
    stochastic = control.method == "sgd"
    update = (_epochs if stochastic else _full_steps)(objective, ascent, control)
    count = objective.rows.sum(len)
    losses = [current.loss]
    status: Status = "max_iter"
    patience, trace = 1.0, [(0, current.coef)]
    for done in range(control.max_iter):
        if done and not done % _STALE:
            fresh = objective.evaluate(current.coef, "expected") or start
            factor = positive_definite(objective, fresh)[0]
        noise = objective.likelihood.uses_pearson * abs(current.loss) / count or 1.0
        if _is_close(objective, current, whitened(current.score) / patience, noise, control):
            # The start's information may flatter the distance left, so ask the present one.
            here = objective.evaluate(current.coef) or start
            left = weighted_least_squares(objective, here).change
            if _is_close(objective, current, left, noise, control):
                status = "converged"
                break
            patience /= 2
        following, visited = update(current)
        if following is None:
            status = "line_search_failed"
            break
        current = following
        trace += [(done + 1, coef) for coef in visited[: _most_kept(objective) - len(trace)]]
        losses.append(current.loss)
        progress.step(f"iteration {len(losses)}, deviance {current.loss:.8g}")
    final = objective.evaluate(current.coef) or start
    step = weighted_least_squares(objective, final).change
    return SolverResult(objective, final.coef, final, status, step, losses, trace=trace)


def _most_kept(objective: Objective) -> int:
    return max(min(limits.KEPT_STEPS, limits.KEPT_COEFFICIENTS // max(objective.stack.size, 1)), 1)


def _is_close(
    objective: Objective, current: Evaluation, step: Array, noise: float, control: Control
) -> bool:
    decrement = float(current.score @ step)
    size = objective.relative_step(current.coef, step)
    if control.method == "sgd":
        enough = min(_SGD_ERRORS**2 * noise, _SGD_SHARE_OF_LOSS * abs(current.loss))
        return decrement <= enough or size < _SGD_STEP
    return size <= 10 * control.tol or decrement <= _NO_DECREMENT * abs(current.loss)


def _unscaled(objective: Objective) -> Ascent:
    """The design's own gradient, carried into the working basis."""
    stack = objective.stack
    undo = {
        part: basis.from_design(np.eye(basis.columns))
        for part, basis in stack.bases.items()
        if basis.mixed
    }

    def ascent(score: Array) -> Array:
        step = score.copy()
        for part, span in zip(stack.predictors, stack.spans, strict=True):
            if part in undo:
                step[span] = undo[part] @ (undo[part].T @ score[span])
        step[objective.fixed] = 0.0
        return step

    return ascent


def _full_steps(objective: Objective, ascent: Ascent, control: Control) -> Update:
    rate, recent = control.step or 1.0, []

    def moved(current: Evaluation) -> Evaluation | None:
        nonlocal rate
        step = ascent(current.score)
        if control.step is not None:
            return objective.evaluate(current.coef + rate * step, None)
        recent.append(current.loss)
        for _ in range(80):
            trial = objective.evaluate(current.coef + rate * step, None)
            if trial is not None and trial.loss <= max(recent[-8:]) + LOSS_ROUNDING * abs(
                current.loss
            ):
                # Barzilai and Borwein: the next α is the inverse of the curvature just met.
                bend = step @ (current.score - trial.score)
                rate *= min(step @ current.score / bend, _FASTEST_GROWTH) if bend > 0 else 2.0
                return trial
            rate /= 2
        return None

    def update(current: Evaluation) -> tuple[Evaluation | None, list[Array]]:
        following = moved(current)
        return following, [] if following is None else [following.coef]

    return update


def _epochs(objective: Objective, ascent: Ascent, control: Control) -> Update:
    blocks = objective.rows
    if not isinstance(blocks, MemoryBlocks):
        raise GlmkitError(
            'method="sgd" needs the rows in memory. Use "irls" or "gradient" on Dask.'
        )
    rng, most = np.random.default_rng(control.seed), _most_kept(objective)
    order = np.arange if control.seed is None else rng.permutation
    count = blocks.sum(len)
    size = control.batch_size or int(np.clip(count // 200, 8, 1024))
    rate = control.step or min(count / size, 8.0) / 2

    def epoch(coef: Array, visited: list[Array]) -> Array | None:
        for index in order(len(blocks.items)):
            block = blocks.at(index)
            shuffled = block.take(order(len(block)))
            for first in range(0, len(block), size):
                batch = shuffled.take(slice(first, first + size))
                current = objective.assemble(coef, objective.block_sums(coef, None, batch))
                if current is None:
                    return None
                coef = coef + rate * ascent(current.score)
                if len(visited) < most:
                    visited.append(coef)
        return coef

    def update(current: Evaluation) -> tuple[Evaluation | None, list[Array]]:
        nonlocal rate
        visited: list[Array] = []
        coef = epoch(current.coef, visited)
        trial = None if coef is None else objective.evaluate(coef, None)
        if control.step is not None:
            return trial, visited
        if trial is not None and trial.loss < current.loss:
            rate *= 1.1
            return trial, visited
        rate /= 2
        return current if rate > _LEAST_RATE else None, []

    return update
