"""Counts that cannot be 0: p(y)/(1 − p(0))."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from glmkit._util.arrays import Array
from glmkit.likelihoods.base import Information, RowDerivatives, Start
from glmkit.likelihoods.dispersion import DISPERSION
from glmkit.likelihoods.distribution import Distribution, FamilyDistribution
from glmkit.likelihoods.means import Linear, Quantity, heading
from glmkit.likelihoods.wrapping import Wrapping
from glmkit.linalg.rows import MAIN, Rows
from glmkit.links import Log

# exp(−this) stands for 0 at a limit. A distribution function has fewer digits to spare.
_DEPTH = 60.0
_SHALLOW_DEPTH = 18.0


class Truncated(Wrapping):
    """As the mean falls to 0, every count is 1. If θ falls with it, they follow the log series.

    So with θ there is a third margin, log μ − log θ, which stays finite in that second limit.
    """

    @property
    def mean_parts(self) -> tuple[str, ...]:
        return self.predictors

    @property
    def quantities(self) -> dict[str, Quantity]:
        main = Quantity("mean", "", None, ("no count above 1", "endless counts"))
        found = {MAIN: main, **self.inner.quantities}
        if DISPERSION in found:
            limits = ("the log series of theta = 0", found[DISPERSION].limits[1])
            found[DISPERSION] = found[DISPERSION]._replace(
                limits=limits, remains=("the log series", "")
            )
            found[MAIN] = main._replace(limits=("no count above 1, or theta = 0", main.limits[1]))
        return found

    def derivatives(
        self, rows: Rows, linear: Sequence[Array], information: Information
    ) -> RowDerivatives:
        if rows.separated is not None:
            linear = self._at_limit(linear, rows.separated, _DEPTH)
        plain = replace(rows, separated=None)
        loss, scores, weights = self.inner.derivatives(plain, linear, information)
        zero = self.inner.derivatives(replace(plain, y=0 * rows.y), linear, information)
        odds = 1 / np.expm1(zero.loss / 2)  # of a zero
        scores = [score + odds * other for score, other in zip(scores, zero.scores, strict=True)]
        for a, b in weights:
            lost = odds * zero.scores[a] * (1 + odds) * zero.scores[b]
            weights[a, b] = weights[a, b] + odds * zero.weights[a, b] - lost
            if information == "expected":
                weights[a, b] = np.maximum(weights[a, b], 0.0) if a == 0 else scores[a] ** 2
        derivatives = RowDerivatives(loss + 2 * np.log(-np.expm1(-zero.loss / 2)), scores, weights)
        if rows.separated is None:
            return derivatives
        derivatives = derivatives.held(self._only_ones(rows.separated))
        return derivatives.held(rows.separated[:, 1] > 0, at=1) if len(linear) > 1 else derivatives

    def mean(self, linear: Linear) -> Array:
        return _TruncatedCounts(self._untruncated(linear, _DEPTH)).mean

    def mean_jacobian(self, linear: Linear) -> Array:
        values = self._limits(linear, _DEPTH)
        mu = self.link.inverse(values[0])
        zero = self.inner.derivatives(Rows({}, np.zeros(len(mu))), values, None)
        odds = 1 / np.expm1(zero.loss / 2)
        of_log = np.column_stack([odds * score for score in zero.scores])
        of_log[:, 0] += self.link.slope(values[0]) / mu
        return np.asarray(np.nan_to_num(of_log) * self.mean(linear)[:, None])[:, None]

    def distribution(self, linear: Linear, dispersion: float | Array) -> Distribution:
        return _TruncatedCounts(self._untruncated(linear, _SHALLOW_DEPTH))

    def margins(self, y: Array, change: Sequence[Array]) -> Array:
        own = [*change, change[0] - change[1]] if len(change) > 1 else change
        return np.column_stack(np.broadcast_arrays(*own))

    def open_ends(self, y: Array) -> tuple[Array, Array]:
        can_vanish = np.full(len(y), isinstance(self.link, Log))
        if len(self.predictors) == 1:
            return (can_vanish & (y == 1))[:, None], np.zeros((len(y), 1), dtype=bool)
        low = np.column_stack([can_vanish, can_vanish, np.full(len(y), True)])
        return low, np.tile([False, True, False], (len(y), 1))

    def implied(self, y: Array, signs: Array) -> Array:
        """Once every count is 1, θ has nothing to say."""
        if signs.shape[1] == 1:
            return signs
        return np.where(self._only_ones(signs)[:, None] & (signs == 0), [-1, 1, -1], signs)

    def moments(self, rows: Rows, linear: Sequence[Array]) -> Any:
        return self.inner.moments(rows, linear)

    def starts(self, moments: Array) -> Iterator[Start]:
        """Truncation spoils the moments' estimate of θ."""
        if DISPERSION not in self.predictors:
            return self.inner.starts(moments)
        return ({DISPERSION: [np.log(theta)]} for theta in (1.0, 20.0, 0.05))

    def _only_ones(self, signs: Array) -> Array:
        return np.asarray((signs[..., 0] < 0) & (signs[..., -1] < 0))

    def _at_limit(self, linear: Sequence[Array], signs: Array, depth: float) -> list[Array]:
        """Finite predictors at which the limit is reached to rounding error."""
        if len(linear) == 1:
            return [np.where(self._only_ones(signs), -depth, linear[0])]
        log_theta = np.where(signs[:, 1], signs[:, 1] * depth, linear[1])
        main = linear[0] + np.where(signs[:, 1] < 0, log_theta - linear[1], 0.0)
        return [np.where(self._only_ones(signs), np.minimum(log_theta, 0) - depth, main), log_theta]

    def _limits(self, linear: Linear, depth: float) -> Sequence[Array]:
        if linear.rates is None:
            return linear.values
        margins = self.margins(linear.rates[0], linear.rates)
        signs = heading(margins, np.abs(margins).max(axis=1, keepdims=True))
        return self._at_limit(linear.values, signs, depth)

    def _untruncated(self, linear: Linear, depth: float) -> FamilyDistribution:
        found = self.inner.distribution(Linear(self._limits(linear, depth)), 1.0)
        assert isinstance(found, FamilyDistribution)
        return found


@dataclass(frozen=True)
class _TruncatedCounts:
    counts: FamilyDistribution

    @cached_property
    def _positive(self) -> Array:
        """1 − p(0). At y = 0 the deviance is −2·log p."""
        zeros = np.zeros_like(self.counts.mean)
        deviance = self.counts.family.unit_deviance(zeros, self.counts.mean)
        return np.asarray(-np.expm1(-deviance / 2))

    @property
    def mean(self) -> Array:
        return np.where(self.counts.mean == 0, 1.0, self.counts.mean / self._positive)

    @property
    def standard_deviation(self) -> Array:
        square = (self.counts.standard_deviation**2 + self.counts.mean**2) / self._positive
        return np.asarray(np.sqrt(np.maximum(square - self.mean**2, 0.0)))

    def scaled_deviance(self, y: Array) -> Array:
        """Against the mean at which the truncated mean is y, which bisection finds."""
        low, high = np.full(len(y), -2 * _DEPTH), np.log(np.maximum(y, 1.0))
        for _ in range(35):
            best = _TruncatedCounts(replace(self.counts, mean=np.exp((low + high) / 2)))
            is_above = best.mean >= y
            low, high = np.where(is_above, [low, (low + high) / 2], [(low + high) / 2, high])
        return self._loss(y) - best._loss(y)

    def cdf(self, y: Array) -> Array:
        return np.where(y < 1, 0.0, 1 - (1 - self.counts.cdf(y)) / self._positive)

    def cdf_below(self, y: Array) -> Array:
        return self.cdf(y - 1)

    def sample(self, rng: np.random.Generator) -> Array:
        """By inverting the distribution function, since nearly every plain draw may be 0."""
        chance = rng.random(len(self.mean))
        low, high = np.zeros(len(chance)), np.ceil(self.mean)
        while (short := self.cdf(high) < chance).any():
            low, high = np.where(short, [high, 2 * high], [low, high])
        while (high - low > 1).any():
            middle = np.ceil((low + high) / 2)
            low, high = np.where(self.cdf(middle) < chance, [middle, high], [low, middle])
        return high

    def _loss(self, y: Array) -> Array:
        return np.asarray(self.counts.scaled_deviance(y) + 2 * np.log(self._positive))
