"""What zero inflation and hurdles share: a last predictor for the logit of a zero."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from scipy import special

from glmkit._util.arrays import Array, times
from glmkit.errors import DataError
from glmkit.families.base import ExponentialFamily
from glmkit.likelihoods.base import Likelihood
from glmkit.likelihoods.distribution import Distribution
from glmkit.likelihoods.means import Linear
from glmkit.likelihoods.wrapping import Wrapping
from glmkit.linalg.rows import Rows
from glmkit.links import Link, Logit

ZERO = "zero"


class WithZeros(Wrapping):
    """The predictors of `inner`, which describes the other responses, and then the zero part's."""

    #: The families that it can wrap, and advice for the others.
    suits: ClassVar[tuple[type[ExponentialFamily], ...]]
    if_not: ClassVar[str] = ""

    @classmethod
    def of(cls, plain: Likelihood) -> Self:
        """The plain likelihood, with a zero part."""
        return cls(plain.link, plain.family, plain)

    @property
    def predictors(self) -> tuple[str, ...]:
        return (*self.inner.predictors, ZERO)

    @property
    def mean_parts(self) -> tuple[str, ...]:
        return (*self.inner.mean_parts, ZERO)

    @property
    def links(self) -> dict[str, Link]:
        return {**self.inner.links, ZERO: Logit()}

    def multiplier(self, rows: Rows) -> Array | None:
        return self.inner.multiplier(rows)

    def mean(self, linear: Linear) -> Array:
        return times(special.expit(-linear.limit(-1)), self.inner.mean(_inner(linear)))

    def mean_jacobian(self, linear: Linear) -> Array:
        zero, rest = special.expit(linear.limit(-1)), special.expit(-linear.limit(-1))
        gradient = self.inner.mean_jacobian(_inner(linear))[:, 0]
        by_zero = -times(zero * rest, self.inner.mean(_inner(linear)))
        return np.column_stack([times(rest[:, None], gradient), by_zero])[:, None]

    def distribution(self, linear: Linear, dispersion: float | Array) -> Distribution:
        other = self.inner.distribution(_inner(linear), dispersion)
        return ZeroMixture(linear.limit(-1), other, 1 / dispersion)


def require_positives(total: float) -> None:
    """`total` is 0 if no response is positive."""
    if not total:
        raise DataError("Every response is 0, so there are no counts or amounts to model.")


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
    #: The row's weight, where that divides φ in `other`. Residuals count the zero part as often.
    weight: float | Array

    @property
    def chances(self) -> tuple[Array, Array]:
        return special.expit(self.logit), special.expit(-self.logit)

    @property
    def mean(self) -> Array:
        return times(self.chances[1], self.other.mean)

    @property
    def standard_deviation(self) -> Array:
        zero, rest = self.chances
        between = zero * self.other.mean**2 / self.weight
        return np.sqrt(times(rest, self.other.standard_deviation**2 + between))

    def scaled_deviance(self, y: Array) -> Array:
        positive = self.other.scaled_deviance(y) - 2 * self.weight * special.log_expit(-self.logit)
        return np.where(y > 0, positive, -2 * self.weight * np.log(self.cdf(0 * y)))

    def cdf(self, y: Array) -> Array:
        zero, rest = self.chances
        return np.asarray(zero * (y >= 0) + times(rest, self.other.cdf(y)))

    def cdf_below(self, y: Array) -> Array:
        zero, rest = self.chances
        return np.asarray(zero * (y > 0) + times(rest, self.other.cdf_below(y)))

    def sample(self, rng: np.random.Generator) -> Array:
        return np.where(rng.random(len(self.logit)) < self.chances[0], 0.0, self.other.sample(rng))
