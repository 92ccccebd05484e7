"""A fit's statistics. They cost passes over the rows, so each waits until it is first read."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd

from glmkit._util.arrays import Array
from glmkit.errors import GlmkitError
from glmkit.likelihoods import likelihood_of
from glmkit.likelihoods.base import Likelihood
from glmkit.likelihoods.distribution import FamilyDistribution
from glmkit.likelihoods.means import Linear
from glmkit.linalg.blocks import MemoryBlocks
from glmkit.linalg.rows import MAIN, Rows, scaled
from glmkit.model.frame import ModelFrame
from glmkit.model.model import Model
from glmkit.model.solving import solve_submodel
from glmkit.solvers.objective import Objective
from glmkit.solvers.solve import Solution
from glmkit.solvers.steps import factorize, solve_free

NAMES = (
    "deviance",
    "null_deviance",
    "llf",
    "null_llf",
    "shape_error",
    "fingerprint",
    "sorted_fingerprint",
)
# The difference that carries an error from a shape's predictor to the shape.
_SHAPE_STEP = 1e-5
# The width of the differences in log φ, and the step at which its maximum is found.
_WIDTH = 1e-3
_LEAST_STEP = 1e-6
# Other peaks are sought this far from deviance/n, on about this many rows.
_REACH = 2.5
_ROWS_FOR_PEAKS = 1000


@dataclass(frozen=True)
class Statistics:
    model: Model
    frame: ModelFrame
    solution: Solution

    def deviance(self) -> float:
        """With several parts there is no one saturated model, so it is −2·log-likelihood."""
        model = self.model
        if model.has_parts:
            return -2 * self.llf()
        if not model.constants:
            return _deviance(self.solution)

        def block(rows: Rows) -> float:
            at_shape = FamilyDistribution(model.family, model.fitted(rows), 1.0)
            return float(rows.total_weights @ at_shape.scaled_deviance(rows.y))

        return float(self.frame.rows.sum(block))

    def shape_error(self) -> float:
        """Of θ, the precision or the power. NaN if it has none."""
        model = self.model
        if (
            not (model.constants and model.has_errors)
            or not 0 < (model.family.shape_value or 0) < np.inf
        ):
            return np.nan
        part, value = list(model.constants.items())[-1]
        up, down = (
            model.likelihood.family_at({part: value + step}).shape_value or 0.0
            for step in (_SHAPE_STEP, -_SHAPE_STEP)
        )
        variance = self._variance(model.stack.span(part).start)
        return float((up - down) / (2 * _SHAPE_STEP) * np.sqrt(variance))

    def _variance(self, at: int) -> float:
        model, objective = self.model, self.solution.objective
        if self.solution.inverse is not None:
            return float(self.solution.inverse[at, at])
        if model.likelihood.is_shape_orthogonal and not model.has_parts:  # as R's glm.nb has it
            objective = replace(objective, fixed=model.shown)
        found = objective.evaluate(self.solution.coef, model.likelihood.information_of_parts)
        if found is None or (factor := factorize(objective, found.information)) is None:
            return np.nan
        unit = np.eye(1, objective.stack.size, at)[0]
        return float(unit @ solve_free(objective, factor, unit))

    def null_deviance(self) -> float:
        """At the fitted shape, so that the two deviances compare."""
        if self.model.has_parts:
            return -2 * self.null_llf()
        null = self._null
        if self.model.constants:
            held = likelihood_of(self.model.family, self.model.link)
            null = self._null_fit(held.with_classes(len(self.model.response.classes)))
        return np.nan if null is None else _deviance(null)

    def llf(self) -> float:
        return log_likelihood(self.solution)

    def null_llf(self) -> float:
        return np.nan if self._null is None else log_likelihood(self._null)

    def fingerprint(self) -> str:
        """The same for fits of the same response, with the same weights, on the same rows."""
        return self._fingerprint(slice(None))

    def sorted_fingerprint(self) -> str:
        """The same, whichever class is the reference."""
        if not self.model.mean_model.by_class:
            return ""
        return self._fingerprint(np.argsort(list(map(str, self.model.response.classes))))

    def _fingerprint(self, order: Array | slice) -> str:
        def block(rows: Rows) -> int:
            y = rows.y.reshape(len(rows), -1)[:, order]
            values = np.column_stack([y, scaled(rows.ones(), rows.precision), rows.copies]) + 0.0
            frame = pd.DataFrame(values, index=rows.origin.index)
            return int(pd.util.hash_pandas_object(frame).to_numpy().sum())

        return f"{self.frame.rows.sum(block) % 2**64:016x}"

    @cached_property
    def _null(self) -> Solution | None:
        return self._null_fit(self.model.likelihood)

    def _null_fit(self, likelihood: Likelihood) -> Solution | None:
        spec = replace(self.frame.spec, groupings=(), absorbed=())
        for part, design in spec.designs.items():
            has_constant = part != MAIN or self.solution.spans_constant
            spec = spec.with_design(part, design.with_terms([()] if has_constant else []))
        try:
            return solve_submodel(replace(self.frame, spec=spec, mean_model=likelihood))
        except GlmkitError:  # such as no intercept under the inverse link, where the mean is 1/0
            return None


def _deviance(solution: Solution) -> float:
    objective, likelihood = solution.objective, solution.objective.likelihood
    if likelihood.loss_is_deviance:
        return max(solution.last.loss, 0.0)

    def block(rows: Rows) -> float:
        mean = likelihood.mean(Linear(objective.linear(rows, solution.coef)[1]))
        return float(rows.total_weights @ likelihood.family.unit_deviance(rows.y, mean))

    return float(objective.rows.sum(block))


def log_likelihood(solution: Solution) -> float:
    """At the maximum-likelihood φ, where the solver left that out. NaN for quasi families."""
    objective, loss = solution.objective, solution.last.loss
    likelihood = objective.likelihood
    if not likelihood.family.has_density:
        return np.nan
    if not likelihood.uses_pearson:
        return _at_dispersion(objective, loss, 0.0)
    if loss <= 0:
        return np.inf
    guesses = [float(np.log(loss / objective.rows.sum(lambda rows: rows.copies.sum())))]
    if (ripple := likelihood.family.dispersion_ripple) is not None:
        guesses += _peaks(solution, guesses[0] + np.arange(-_REACH, _REACH, ripple))
    return max(_highest(partial(_at_dispersion, objective, loss), guess) for guess in guesses)


def _at_dispersion(objective: Objective, loss: float, log_dispersion: float) -> float:
    dispersion = float(np.exp(log_dispersion))
    saturated = objective.rows.sum(lambda rows: objective.likelihood.saturated(rows, dispersion))
    return float(saturated - loss / (2 * dispersion))


def _peaks(solution: Solution, grid: Array) -> list[float]:
    """The highest few along a grid of log φ, judged on some of the rows."""
    stride = solution.objective.rows.sum(len) // _ROWS_FOR_PEAKS + 1
    thinned = solution.objective.rows.sum(lambda rows: [rows.take(slice(None, None, stride))])
    few = replace(solution.objective, rows=MemoryBlocks([Rows.stack(thinned)]))
    loss = (few.evaluate(solution.coef, None) or solution.last).loss
    heights = np.array([_at_dispersion(few, loss, at) for at in grid])
    peaks = 1 + np.flatnonzero((heights[1:-1] > heights[:-2]) & (heights[1:-1] >= heights[2:]))
    return [float(grid[at]) for at in peaks[np.argsort(-heights[peaks])][:3]]


def _highest(function: Callable[[float], float], at: float) -> float:
    """Newton's method on differences. Deviance/n, where it starts, is exact or close."""
    middle = function(at)
    for _ in range(60):
        left, right = function(at - _WIDTH), function(at + _WIDTH)
        slope = (right - left) / (2 * _WIDTH)
        bend = (2 * middle - left - right) / _WIDTH**2
        step = float(np.clip(slope / bend, -1, 1)) if bend > 0 else float(np.sign(slope))
        if abs(step) < _WIDTH / 10 and bend > 0:  # within the parabola's reach
            return middle + slope * step / 2
        while abs(step) > _LEAST_STEP and not (trial := function(at + step)) >= middle:
            step /= 2
        if not abs(step) > _LEAST_STEP:
            break
        at, middle = at + step, trial
    return middle
