"""Iteratively reweighted least squares.

At the linear predictor η = Xβ, with mean μ, each row has

    a working weight      W = w·μ′(η)² / V(μ)
    a working response    z = η + (y − μ) / μ′(η)

and the next β is the weighted least-squares fit of z on X. It is solved here for the change in β,
XᵀWX·Δβ = XᵀW(z − η), which keeps more digits and never divides by a weight of 0. The right side is
the score and the left the information, so this is also Newton's method. With several linear
predictors, W is a small matrix for each row and z a vector.
"""

from glmkit._util import progress
from glmkit.solvers.objective import Evaluation, Objective
from glmkit.solvers.steps import lbfgs_steps, line_search, weighted_least_squares
from glmkit.solvers.stopping import Control, SolverResult, Stopping


def irls(objective: Objective, start: Evaluation, control: Control) -> SolverResult:
    """Minimise the objective. Each evaluation of it is one pass, which sums XᵀWX and XᵀW(z − η)."""
    current = start
    losses = [start.loss]
    stopping = Stopping(objective, control, losses)
    while True:
        progress.step(f"iteration {len(losses)}, deviance {current.loss:.8g}")

        # Regress the working response on X, with the working weights.
        step = weighted_least_squares(objective, current)
        if status := stopping.status(current, step):
            return stopping.result(current, step, status)

        # Move, and reweight. On large data, cheap steps come first, while they simply work.
        following = None
        if step.is_exact and not stopping.has_stalled:
            following = lbfgs_steps(objective, current, step, control.tol, losses, control.max_iter)
        if following is None:
            following, met_invalid_mean = line_search(objective, current, step)
            stopping.invalid_steps += met_invalid_mean
        if following is None:
            return stopping.result(current, step, "line_search_failed")
        current = following
        losses.append(current.loss)
