"""Profile intervals: where the deviance, refitted with one coefficient held, meets its cutoff."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from glmkit._util import progress
from glmkit._util.arrays import Array
from glmkit.errors import GlmkitError
from glmkit.inference.mixed_profile import coefficient_limits
from glmkit.linalg.rows import Rows
from glmkit.model.fitting import for_likelihood_ratios
from glmkit.model.state import FitState
from glmkit.solvers.boundary import Barrier
from glmkit.solvers.irls import irls
from glmkit.solvers.minimize import minimize
from glmkit.solvers.objective import Evaluation, Objective
from glmkit.solvers.steps import positive_definite
from glmkit.solvers.stopping import Control

# A cutoff this small beside the null deviance is that of an exact fit.
_EXACT_FIT = 1e-25
# Shares of the cutoff: the gain at which a start is near enough, and at which a refit is done.
_ROUGH_GAIN = 1e-6
_FINE_GAIN = 1e-10
# A limit is found to this share of the last stride, or to rounding error.
_ROOT_WIDTH = 1e-7
_ROOT_ROUNDING = 1e-15
_MOST_DOUBLINGS = 60
_MOST_MOVES = 40
# A move that costs this many cutoffs is shortened, down to this share of the way.
_OVERSHOOT = 100
_SHORTEST_MOVE = 0.01
# How far along the separating direction a finite start is sought.
_DISTANCES = 2.0 ** np.arange(-12, 40)
# A margin moves with the separating direction if it does so by this share of its terms.
_MOVES = 1e-9


def why_no_profile(fit: FitState) -> str | None:
    """None if the fit has profile intervals."""
    if fit.covariance != "model":
        return "Profile intervals rest on the likelihood, which robust errors distrust"
    if not fit.converged:
        return "Profile intervals need a fit that converged"
    if fit.options.firth and not fit.model.likelihood.is_canonical:
        return "Firth's method has a penalised likelihood to profile only under the canonical link"
    if fit.model.absorbed is not None:
        return "Profile intervals would fit the absorbed effects again at every point"
    if fit.model.smoothness:
        return "With a smooth the coefficients are integrated out, which leaves none to profile"
    if fit.model.random is not None and fit.model.is_separated:
        return "With random effects, profile intervals need every estimate to be finite"
    return None


def profile_limits(fit: FitState, alpha: float) -> Array:
    """A row of (lower, upper) for each coefficient."""
    if reason := why_no_profile(fit):
        raise GlmkitError(f'{reason}. Use the "wald" intervals.')
    fit.rows("A profile interval")
    if fit.model.random is not None:
        return coefficient_limits(fit, alpha)
    shown, fit = fit.options.progress, for_likelihood_ratios(fit)
    model, solution = fit.model, fit.solved()
    objective, estimates = solution.objective, model.estimates
    best = objective.evaluate(solution.coef) or solution.last
    cutoff = model.critical(alpha) ** 2 * model.dispersion
    limits = np.full((len(estimates), 2), np.nan)
    if not cutoff > _EXACT_FIT * abs(fit.statistic("null_deviance") if model.df < np.inf else 0):
        return limits if np.isnan(cutoff) else np.column_stack([estimates, estimates])
    margins = _margins(fit) if np.isinf(estimates).any() else np.zeros((0, 0))
    for at in progress.counting("Profiling", np.flatnonzero(~np.isnan(estimates)).tolist(), shown):
        normal = model.combine(model.sections.selection[[at]].toarray())[1][0]
        if np.isfinite(estimates[at]):
            profile = _Profile(replace(objective, constraint=normal), best, best.value, cutoff)
            limits[at] = [replace(profile).limit(side) for side in (-1, 1)]
        elif _is_unidentified(margins, normal):
            limits[at] = -np.inf, np.inf
        else:
            side = -int(np.sign(estimates[at]))
            limits[at] = [estimates[at], _from_infinity(fit, best, normal, cutoff, side)][::side]
    return limits


def _margins(fit: FitState) -> Array:
    """The distinct margins that matter, by working coefficient, and last where each is heading."""
    assert fit.model.direction is not None
    objective = fit.solved().objective
    stack, direction = objective.stack, objective.stack.from_design(fit.model.direction)

    def block(rows: Rows) -> list[Array]:
        assert rows.separated is not None
        matrices = stack.prepare(rows.matrices)
        changes = (stack.dot(matrices, unit) for unit in np.eye(stack.size))
        margins = np.column_stack(
            [objective.likelihood.margins(rows.y, change).ravel() for change in changes]
        )
        rates = margins @ direction
        heading = np.sign(rates) * (np.abs(rates) > _MOVES * (np.abs(margins) @ np.abs(direction)))
        is_finite = rows.separated.ravel() == 0
        found = np.column_stack([margins, np.where(is_finite, 0.0, heading)])
        return [np.unique(found[is_finite | (heading != 0)], axis=0)]

    return np.unique(np.concatenate(objective.rows.sum(block)), axis=0)


def _is_unidentified(margins: Array, normal: Array) -> bool:
    """Whether the same limit can be reached with this coefficient held, at any value.

    So it is with the difference between two levels that both run to infinity.
    """
    from scipy.optimize import linprog

    rates, heading = margins[:, :-1], margins[:, -1]
    moving = -(rates * heading[:, None])[heading != 0]
    held = np.vstack([rates[heading == 0], normal / np.abs(normal).max()])
    found = linprog(
        0 * normal, moving, -np.ones(len(moving)), held, np.zeros(len(held)), (None, None)
    )
    return bool(found.success)


def _from_infinity(
    fit: FitState, best: Evaluation, normal: Array, cutoff: float, side: int
) -> float:
    """The finite end of a one-sided interval, approached along the separating direction."""
    assert fit.model.direction is not None
    unfixed = np.zeros(0, dtype=np.intp)
    whole = replace(fit.solved().objective, rows=fit.rows().rows, fixed=unfixed, constraint=normal)
    direction = whole.stack.from_design(fit.model.direction)
    for distance in _DISTANCES:
        start = whole.evaluate(best.coef + distance * direction)
        if start is not None and start.value < best.value + cutoff / 2:
            stride = abs(normal @ direction) * distance / 2
            return _Profile(whole, start, best.value, cutoff).limit(side, stride)
    return np.nan


@dataclass
class _Profile:
    objective: Objective
    #: The last constrained optimum, from which the next is started.
    current: Evaluation
    least: float
    cutoff: float

    def limit(self, side: int, stride: float | None = None) -> float:
        from scipy.optimize import brentq

        near = self._value(self.current)
        if stride is None:
            stride = float(np.sqrt(self.cutoff * self._tangent()[1]))
        seen = {near: self._excess_at(self.current)}
        if self._is_fenced and (inside := self._guide.evaluate(self.current.coef)) is not None:
            self.current = irls(self._guide, inside, Control(enough=_ROUGH_GAIN * self.cutoff)).last
            stride = max(stride, float(np.sqrt(self.cutoff * self._tangent()[1])))

        def excess(value: float) -> float:
            if value not in seen:
                seen[value] = self._excess(value)
            return seen[value]

        for _ in range(_MOST_DOUBLINGS):
            far = near + side * stride
            if not excess(far) < 0:
                if np.isnan(excess(far)):
                    return np.nan
                return float(
                    brentq(
                        lambda v: np.nan_to_num(excess(v), nan=1.0),
                        near,
                        far,
                        xtol=_ROOT_WIDTH * stride,
                        rtol=_ROOT_ROUNDING,
                    )
                )
            near, stride = far, 2 * stride
        return side * np.inf

    def _value(self, current: Evaluation) -> float:
        assert self.objective.constraint is not None
        return float(self.objective.constraint @ current.coef)

    def _tangent(self) -> tuple[Array, float]:
        """How the other coefficients follow a unit change of the held one, and its variance."""
        objective = self.objective
        assert objective.constraint is not None
        across = np.zeros(len(self.current.coef))
        across[objective.free] = positive_definite(objective, self.current)[0].solve(
            objective.constraint[objective.free]
        )
        variance = float(objective.constraint @ across)
        return across / variance, variance

    def _excess_at(self, current: Evaluation) -> float:
        # On the square-root scale the profile is nearly straight, so few steps find its root.
        return float(np.sqrt(max(current.value - self.least, 0.0) / self.cutoff) - 1)

    def _excess(self, value: float) -> float:
        """Walk to `value` in steps that keep every mean valid. Beyond the edge it is excluded."""
        share, control, guide = 1.0, Control(enough=_FINE_GAIN * self.cutoff), self._guide
        for _ in range(_MOST_MOVES):
            move = share * (value - self._value(self.current))
            trial = guide.evaluate(self.current.coef + move * self._tangent()[0])
            if trial is None or (
                share > _SHORTEST_MOVE
                and trial.value > self.current.value + _OVERSHOOT * self.cutoff
            ):
                share /= 3
                continue
            result = (irls if self._is_fenced else minimize)(guide, trial, control)
            self.current = result.last
            if share == 1:
                if self._is_fenced:
                    result = minimize(
                        self.objective, self.objective.evaluate(result.last.coef) or trial, control
                    )
                unsure = (
                    result.status in ("max_iter", "line_search_failed")
                    and self._excess_at(result.last) > 0
                )
                return np.nan if unsure else self._excess_at(result.last)
            share = min(1.0, 4 * share)
        return 1.0

    @cached_property
    def _guide(self) -> Objective:
        """What the walk follows: near an edge, a result that a barrier keeps clear of it."""
        objective = self.objective
        if not self._is_fenced:
            return objective
        return replace(objective, penalty=Barrier(self.cutoff / objective.total_weight() / 4))

    @property
    def _is_fenced(self) -> bool:
        return self.objective.likelihood.is_bounded and self.objective.penalty is None
