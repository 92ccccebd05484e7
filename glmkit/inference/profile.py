"""Profile intervals: where the deviance, refitted with one coefficient held, meets its cutoff."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from glmkit._util import progress
from glmkit._util.arrays import Array
from glmkit.errors import GlmkitError
from glmkit.inference.subject import Subject
from glmkit.solvers.firth import FirthObjective
from glmkit.solvers.newton import Settings, curvature, newton
from glmkit.solvers.objective import Objective, Point
from glmkit.solvers.solve import optimise


def why_no_profile(fit: Subject) -> str | None:
    if fit.facts.covariance != "model":
        return "Profile intervals rest on the likelihood, which robust errors distrust"
    if fit.facts.status not in ("converged", "edge"):
        return "Profile intervals need a fit that converged"
    if fit.facts.firth and not fit.model.family._is_canonical(fit.model.link):
        return "Firth's method has a penalised likelihood to profile only under the canonical link"
    return None


def profile_limits(fit: Subject, alpha: float) -> Array:
    """A row of (lower, upper) for each coefficient."""
    if reason := why_no_profile(fit):
        raise GlmkitError(f'{reason}. Use the "wald" intervals.')
    training, model = fit.solved("A profile interval"), fit.model
    solution = training.solution
    objective, theta = solution.objective, solution.theta
    if objective.fits_shape and solution.family._shape_is_orthogonal:
        objective, theta = replace(objective, family=solution.family, fits_shape=False), theta[:-1]
    best = objective.evaluate(theta) or solution.point
    theta, cutoff = best.theta, model.critical(alpha) ** 2 * model.dispersion
    estimates = model.estimates.T.ravel()
    limits = np.full((len(estimates), 2), np.nan)
    if not cutoff > 1e-25 * abs(fit.statistic("null_deviance") if model.df < np.inf else 0):
        return limits if np.isnan(cutoff) else np.column_stack([estimates, estimates])
    with progress.showing("Profiling", training.options.progress):
        for at in np.flatnonzero(~np.isnan(estimates)).tolist():
            normal = np.zeros(len(theta))
            normal[: objective.n_coef] = _row(fit, at)
            if np.isfinite(estimates[at]):
                profile = _Profile(replace(objective, constraint=normal), best, best.loss, cutoff)
                limits[at] = [replace(profile).limit(side) for side in (-1, 1)]
            else:
                side = -int(np.sign(estimates[at]))
                limits[at] = sorted(
                    [estimates[at], _from_infinity(fit, objective, best, normal, cutoff, side)]
                )
    return limits


def _row(fit: Subject, at: int) -> Array:
    """One design coefficient as a combination of working ones."""
    model = fit.model
    row = np.zeros((model.classes, model.basis.rank))
    row[at // len(model.coef)] = model.basis.as_matrix[[at % len(model.coef)]].toarray()
    return row.ravel()


def _from_infinity(
    fit: Subject, reduced: Objective, best: Point, normal: Array, cutoff: float, side: int
) -> float:
    """The finite end of a one-sided interval, approached along the separating direction."""
    model = fit.model
    assert model.direction is not None
    rows = fit.rows("A profile interval").rows
    whole = replace(reduced, rows=rows, pinned=np.zeros(0, dtype=np.intp), constraint=normal)
    direction = np.zeros(len(normal))
    direction[: whole.n_coef] = whole.basis.from_design(model.direction).T.ravel()
    for distance in 2.0 ** np.arange(-12, 40):
        point = whole.evaluate(best.theta + distance * direction)
        if point is not None and point.loss < best.loss + cutoff / 2:
            stride = abs(normal @ direction) * distance / 2
            return _Profile(whole, point, best.loss, cutoff).limit(side, stride)
    return np.nan


@dataclass
class _Profile:
    objective: Objective
    #: The last constrained optimum, from which the next is started.
    point: Point
    least: float
    cutoff: float

    def limit(self, side: int, stride: float | None = None) -> float:
        from scipy.optimize import brentq

        near = self._value(self.point)
        if stride is None:
            stride = float(np.sqrt(self.cutoff * self._tangent()[1]))
        seen = {near: self._excess_at(self.point)}
        if self._guide.barrier and (inside := self._guide.evaluate(self.point.theta)) is not None:
            self.point = newton(self._guide, inside, Settings(enough=1e-6 * self.cutoff)).point
            stride = max(stride, float(np.sqrt(self.cutoff * self._tangent()[1])))

        def excess(value: float) -> float:
            if value not in seen:
                seen[value] = self._excess(value)
            return seen[value]

        for _ in range(60):
            far = near + side * stride
            if not excess(far) < 0:
                if np.isnan(excess(far)):
                    return np.nan
                return float(
                    brentq(
                        lambda v: np.nan_to_num(excess(v), nan=1.0),
                        near,
                        far,
                        xtol=1e-7 * stride,
                        rtol=1e-15,
                    )
                )
            near, stride = far, 2 * stride
        return side * np.inf

    def _value(self, point: Point) -> float:
        assert self.objective.constraint is not None
        return float(self.objective.constraint @ point.theta)

    def _tangent(self) -> tuple[Array, float]:
        """How the other coefficients follow a unit change of the held one, and its variance."""
        objective = self.objective
        assert objective.constraint is not None
        across = np.zeros(len(self.point.theta))
        across[objective.free] = curvature(objective, self.point)[0].solve(
            objective.constraint[objective.free]
        )
        variance = float(objective.constraint @ across)
        return across / variance, variance

    def _excess_at(self, point: Point) -> float:
        # On the square-root scale the profile is nearly straight, so few steps find its root.
        return float(np.sqrt(max(point.loss - self.least, 0.0) / self.cutoff) - 1)

    def _excess(self, value: float) -> float:
        """Walk to `value` in steps that keep every mean valid. Beyond the edge it is excluded."""
        share, settings, guide = 1.0, Settings(enough=1e-10 * self.cutoff), self._guide
        for _ in range(40):
            move = share * (value - self._value(self.point))
            trial = guide.evaluate(self.point.theta + move * self._tangent()[0])
            if trial is None or (share > 0.01 and trial.loss > self.point.loss + 100 * self.cutoff):
                share /= 3
                continue
            path = (newton if guide.barrier else optimise)(guide, trial, settings)
            self.point = path.point
            if share == 1:
                if guide.barrier:
                    path = optimise(
                        self.objective, self.objective.evaluate(path.point.theta) or trial, settings
                    )
                unsure = path.status in ("exhausted", "stuck") and self._excess_at(path.point) > 0
                return np.nan if unsure else self._excess_at(path.point)
            share = min(1.0, 4 * share)
        return 1.0

    @cached_property
    def _guide(self) -> Objective:
        """What the walk follows: near an edge, a path that a barrier keeps clear of it."""
        objective = self.objective
        if not objective.is_bounded or isinstance(objective, FirthObjective):
            return objective
        return replace(objective, barrier=self.cutoff / objective.total_weight() / 4)
