"""Newton's method made safe against two hazards: lopsided weights, and the edge of valid means."""

from dataclasses import replace

import numpy as np

from glmkit.solvers.newton import Path, Settings, newton, reach
from glmkit.solvers.objective import Objective, Point
from glmkit.solvers.rank import ILL_CONDITIONED, rebased


def minimise(objective: Objective, point: Point, settings: Settings) -> Path:
    path = _settle(objective, point, settings)
    if not objective.is_bounded or path.status in ("drifting", "exhausted"):
        return path
    if path.status == "converged" and path.point.gap > 1e-6 * reach(path.objective, path.theta):
        return path
    return _follow_barrier(objective, point, settings, path)


def _settle(objective: Objective, point: Point, settings: Settings) -> Path:
    """Newton's method, in a new basis whenever the working weights spoil the present one."""
    path = newton(objective, point, settings)
    for _ in range(3):
        spoilt = path.factor is None or path.factor.independence < ILL_CONDITIONED
        if not spoilt or path.status in ("drifting", "cornered") or settings.enough:
            break
        assert path.point.information is not None
        if (change := rebased(path.objective, path.point.information)) is None:
            break
        objective, carry = change
        if (restart := objective.evaluate(carry(path.theta))) is None:
            break
        left = max(settings.max_iter - len(path.losses) + 1, 0)
        earlier, path = path.losses, newton(objective, restart, replace(settings, max_iter=left))
        path.losses[:1] = earlier
    return path


def _follow_barrier(objective: Objective, start: Point, settings: Settings, jammed: Path) -> Path:
    """Approach from inside, behind a shrinking logarithmic barrier.

    Step halving alone can jam against an edge that the optimum is not on. If the rows nearest
    the edge keep closing in as the barrier shrinks, the optimum is on it.
    """
    total_weight = objective.total_weight()
    strength = abs(jammed.point.loss) / total_weight or abs(start.loss) / total_weight or 1.0
    theta, losses, gaps, path = start.theta, list(jammed.losses), [], jammed
    for barrier in strength * 10.0 ** -np.arange(1, 12):
        fenced = replace(objective, barrier=barrier)
        if (point := fenced.evaluate(theta)) is None:
            break
        path = _settle(fenced, point, replace(settings, tol=1e-3 * barrier / strength))
        objective, theta = replace(path.objective, barrier=0.0), path.point.theta
        gaps.append(path.point.gap)
        bare = objective.evaluate(theta)
        assert bare is not None
        losses.append(bare.loss)
        path = replace(
            path, objective=objective, theta=theta, point=bare, losses=losses, factor=None
        )
        if (
            path.status in ("drifting", "exhausted")
            or barrier * total_weight < 1e4 * settings.enough
        ):
            return path
        if len(gaps) > 1 and gaps[-1] > 0.9 * gaps[-2]:
            inside = _settle(objective, bare, settings)
            if inside.status == "converged" and inside.point.gap > 0.5 * gaps[-1]:
                inside.losses[:1] = losses
                return inside
    closing_in = len(gaps) > 2 and gaps[-1] < 0.5 * gaps[-3]
    return replace(path, status="edge" if closing_in else "stuck")
