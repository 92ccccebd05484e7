"""What zero inflation and hurdles share: a last predictor for the logit of a zero."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from scipy import special

from glmkit._util.arrays import Array, times
from glmkit.families.base import ExponentialFamily
from glmkit.likelihoods.base import Likelihood
from glmkit.likelihoods.distribution import Distribution
from glmkit.likelihoods.means import Linear, Quantity
from glmkit.linalg.rows import Rows
from glmkit.links import Link, Logit

ZERO = "zero"


@dataclass(frozen=True, eq=False)
class WithZeros(Likelihood):
    """The predictors of `inner`, which describes the other responses, and then the zero part's."""

    inner: Likelihood

    is_inverse_link = False
    zero: ClassVar[Quantity]

    @property
    def has_soft_limits(self) -> bool:  # type: ignore[override]
        return self.inner.has_soft_limits

    @property
    def predictors(self) -> tuple[str, ...]:
        return (*self.inner.predictors, ZERO)

    @property
    def mean_parts(self) -> tuple[str, ...]:
        return (*self.inner.mean_parts, ZERO)

    @property
    def links(self) -> dict[str, Link]:
        return {**self.inner.links, ZERO: Logit()}

    @property
    def quantities(self) -> dict[str, Quantity]:
        return {**self.inner.quantities, ZERO: self.zero}

    def around(self, inner: Likelihood | None) -> Likelihood | None:
        """The same zero part with another `inner`."""
        return None if inner is None else replace(self, family=inner.family, inner=inner)

    def without(self, parts: Collection[str]) -> Likelihood | None:
        return self.around(self.inner.without(parts))

    def multiplier(self, rows: Rows) -> Array | None:
        return self.inner.multiplier(rows)

    def family_at(self, constants: Mapping[str, float]) -> ExponentialFamily:
        return self.inner.family_at(constants)

    def saturated(self, rows: Rows, dispersion: float) -> float:
        return self.inner.saturated(rows, dispersion)

    def mean(self, linear: Linear) -> Array:
        return times(special.expit(-linear.limit(-1)), self.inner.mean(_inner(linear)))

    def mean_jacobian(self, linear: Linear) -> Array:
        zero, rest = special.expit(linear.limit(-1)), special.expit(-linear.limit(-1))
        gradient = self.inner.mean_jacobian(_inner(linear))[:, 0]
        by_zero = -times(zero * rest, self.inner.mean(_inner(linear)))
        return np.column_stack([times(rest[:, None], gradient), by_zero])[:, None]

    def distribution(self, linear: Linear, dispersion: float | Array) -> Distribution:
        return ZeroMixture(linear.limit(-1), self.inner.distribution(_inner(linear), dispersion))


def _inner(linear: Linear) -> Linear:
    """Without the zero part."""
    return Linear(linear.values[:-1], None if linear.rates is None else linear.rates[:-1])


def zero_logit(rows: Rows, linear: Sequence[Array]) -> Array:
    """The zero part's predictor, infinite where it is separated."""
    if rows.separated is None:
        return linear[-1]
    signs = rows.separated[:, -1]
    return np.where(signs, signs * np.inf, linear[-1])


@dataclass(frozen=True)
class ZeroMixture:
    """0 with some chance, and otherwise a draw from `other`."""

    logit: Array
    other: Distribution

    @property
    def chances(self) -> tuple[Array, Array]:
        return special.expit(self.logit), special.expit(-self.logit)

    @property
    def mean(self) -> Array:
        return times(self.chances[1], self.other.mean)

    @property
    def standard_deviation(self) -> Array:
        zero, rest = self.chances
        return np.sqrt(times(rest, self.other.standard_deviation**2 + zero * self.other.mean**2))

    def scaled_deviance(self, y: Array) -> Array:
        positive = self.other.scaled_deviance(y) - 2 * special.log_expit(-self.logit)
        return np.where(y > 0, positive, -2 * np.log(self.cdf(0 * y)))

    def cdf(self, y: Array) -> Array:
        zero, rest = self.chances
        return np.asarray(zero * (y >= 0) + times(rest, self.other.cdf(y)))

    def cdf_below(self, y: Array) -> Array:
        zero, rest = self.chances
        return np.asarray(zero * (y > 0) + times(rest, self.other.cdf_below(y)))

    def sample(self, rng: np.random.Generator) -> Array:
        return np.where(rng.random(len(self.logit)) < self.chances[0], 0.0, self.other.sample(rng))
