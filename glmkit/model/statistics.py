"""A fit's statistics. They cost passes over the rows, so each waits until it is first read."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from glmkit._util.arrays import Array
from glmkit.errors import GlmkitError
from glmkit.likelihoods import likelihood_of
from glmkit.likelihoods.base import Likelihood
from glmkit.likelihoods.means import Linear
from glmkit.linalg.rows import MAIN, Rows, scaled
from glmkit.model.frame import ModelFrame
from glmkit.model.model import Model
from glmkit.model.solving import solve_submodel
from glmkit.solvers.solve import Solution

NAMES = ("deviance", "null_deviance", "llf", "null_llf", "fingerprint", "sorted_fingerprint")
# The width of the differences in log φ, and the step at which its maximum is found.
_WIDTH = 1e-3
_LEAST_STEP = 1e-6


@dataclass(frozen=True)
class Statistics:
    model: Model
    frame: ModelFrame
    solution: Solution

    def deviance(self) -> float:
        """With several parts there is no one saturated model, so it is −2·log-likelihood."""
        return -2 * self.llf() if self.model.has_parts else _deviance(self.solution)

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
        spec = self.frame.spec
        for part, design in spec.designs.items():
            has_constant = part != MAIN or self.solution.spans_constant
            spec = spec.with_design(part, design.with_terms([()] if has_constant else []))
        try:
            return solve_submodel(replace(self.frame, spec=spec, mean_model=likelihood))
        except GlmkitError:  # such as no intercept under the inverse link, where the mean is 1/0
            return None


def _deviance(solution: Solution) -> float:
    objective = solution.objective
    if objective.likelihood.loss_is_deviance:
        return max(solution.last.loss, 0.0)
    stack = objective.stack.design

    def block(rows: Rows) -> float:
        rates = None if solution.direction is None else stack.dot(rows.matrices, solution.direction)
        rates = None if rates is None else [np.where(abs(r) > 0.5, r, 0.0) for r in rates]
        linear = Linear(objective.linear(rows, solution.coef)[1], rates)
        distribution = objective.likelihood.distribution(linear, 1.0)
        return float(rows.total_weights @ distribution.scaled_deviance(rows.y))

    return float(objective.rows.sum(block))


def log_likelihood(solution: Solution) -> float:
    """At the maximum-likelihood φ, where the solver left that out. NaN for quasi families."""
    likelihood, rows = solution.objective.likelihood, solution.objective.rows
    if not likelihood.family.has_density:
        return np.nan
    loss = solution.last.loss

    def at(log_dispersion: float) -> float:
        dispersion = float(np.exp(log_dispersion))
        saturated = rows.sum(lambda block: likelihood.saturated(block, dispersion))
        return float(saturated - loss / (2 * dispersion))

    if not likelihood.uses_pearson:
        return at(0.0)
    if loss <= 0:
        return np.inf
    return _highest(at, float(np.log(loss / rows.sum(lambda block: block.copies.sum()))))


def _highest(function: Callable[[float], float], at: float) -> float:
    """Newton's method on differences. Deviance/n, where it starts, is exact or close."""
    middle = function(at)
    for _ in range(60):
        left, right = function(at - _WIDTH), function(at + _WIDTH)
        slope = (right - left) / (2 * _WIDTH)
        bend = (2 * middle - left - right) / _WIDTH**2
        step = float(np.clip(slope / bend, -1, 1)) if bend > 0 else float(np.sign(slope))
        while abs(step) > _LEAST_STEP and not (trial := function(at + step)) >= middle:
            step /= 2
        if not abs(step) > _LEAST_STEP:
            break
        at, middle = at + step, trial
    return middle
