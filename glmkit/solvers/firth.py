"""Mean bias reduction: Firth's adjustment to the score."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from glmkit._util.arrays import Array
from glmkit.linalg.cholesky import Cholesky
from glmkit.linalg.rows import Rows
from glmkit.solvers.newton import Path, Settings, curvature, direction
from glmkit.solvers.objective import Information, Objective, Point


@dataclass(frozen=True)
class FirthObjective(Objective):
    """The score gains ½·Σ hᵢ·(μ″/μ′)ᵢ·xᵢ, where h is the leverage.

    With a canonical link that is the gradient of ½·log det(information), which joins the loss.
    """

    def evaluate(self, theta: Array, information: Information = "expected") -> Point | None:
        point = super().evaluate(theta, "expected")
        if point is None or point.information is None:
            return None
        if (factor := Cholesky.of(point.information)) is None:
            return None
        inverse = self.basis.expand_square(factor.inverse())
        shift, gram = self.rows.sum(partial(self._adjustment, theta, inverse))
        return replace(
            point,
            loss=point.loss - factor.log_determinant,
            score=point.score + self.flatten(shift),
            information=point.information + self.square((gram,)),
        )

    def _adjustment(self, theta: Array, inverse: Array, rows: Rows) -> tuple[object, ...]:
        matrix, linear = self.linear(rows, theta)
        weight = rows.weigh(self.derivatives(rows, linear, theta, observed=False).weight)
        half, bend = weight * matrix.quadratic(inverse) / 2, self.link.curvature
        stiffness = np.maximum(bend(linear - 1e-5) - bend(linear + 1e-5), 0) / 2e-5
        return matrix.tdot(half * bend(linear)), matrix.gram(half * np.nan_to_num(stiffness))


def solve_adjusted(objective: Objective, point: Point, settings: Settings) -> Path:
    """Scoring steps, sped up by Anderson's method, since they leave out how the leverages move."""
    losses, seen = [point.loss], list[tuple[Array, Array]]()
    while True:
        step = direction(objective, curvature(objective, point)[0], point.score)
        scale = 1.0 if objective.link.unitless else objective.length(point.theta)
        move = objective.length(step) / (scale or 1.0)
        if move <= settings.tol / 10 or point.score @ step < settings.enough:
            return Path(objective, point.theta, point, "converged", step, losses)
        if len(losses) > settings.max_iter:
            return Path(objective, point.theta, point, "exhausted", step, losses)
        seen = [*seen[-5:], (point.theta, step)] if move < 0.3 else []
        trials = [step * min(1.0, 2 / move) / 2**halvings for halvings in range(30)]
        if len(seen) > 1:
            thetas, steps = (np.diff(part, axis=0).T for part in zip(*seen, strict=True))
            sizes = objective.theta_sizes
            mix = np.linalg.lstsq(steps * sizes[:, None], step * sizes, rcond=1e-10)[0]
            if objective.length(leap := step - (thetas + steps) @ mix) < 10 * move * scale:
                trials.insert(0, leap)
        # Only a canonical link has a penalised likelihood by which to judge a step.
        worst = point.loss + 1e-10 * (abs(point.loss) + 1) if objective.is_canonical else np.inf
        points = (objective.evaluate(point.theta + trial) for trial in trials)
        if (better := next((p for p in points if p and p.loss <= worst), None)) is None:
            return Path(objective, point.theta, point, "stuck", step, losses)
        point = better
        losses.append(point.loss)
