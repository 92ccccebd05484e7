from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from glmkit._util.arrays import Array, quiet, times
from glmkit._util.calculus import log_gamma_tail, log_ratio
from glmkit.errors import require_positive
from glmkit.families.base import ExponentialFamily
from glmkit.families.poisson import Poisson, draw_counts
from glmkit.families.support import ResponseKind, Violation, count_violations
from glmkit.links import Log

# Past this θ/μ, rounding θ/(θ + μ) would cost more than what is left of the overdispersion.
_LIKE_POISSON = 1e8


@dataclass(frozen=True)
class NegativeBinomial(ExponentialFamily):
    """Overdispersed counts: Var = μ + μ²/θ. θ is estimated unless it is given."""

    theta: float | None = None

    name = "negative_binomial"
    mean_range = (0.0, np.inf)
    default_link = Log()
    title = "negative binomial"
    response_kind = ResponseKind.COUNT
    shape_name = "theta"

    def __post_init__(self) -> None:
        if self.theta is not None:
            require_positive("theta", self.theta)

    def log_b(self, y: Array, dispersion: float | Array = 1.0) -> Array:
        return np.asarray(-np.log(y + self._shape) - special.betaln(self._shape, y + 1))

    def T(self, y: Array) -> Array:
        return y

    def eta(self, mu: Array) -> Array:
        return -np.log1p(self._shape / mu)

    def a(self, eta: Array) -> Array:
        return -self._shape * np.log(-np.expm1(eta))

    def mean(self, eta: Array) -> Array:
        return self._shape / np.expm1(-eta)

    def variance(self, eta: Array) -> Array:
        return self.root_variance(self.mean(eta)) ** 2

    @quiet
    def unit_deviance(self, y: Array, mu: Array) -> Array:
        theta = self._shape
        odds = log_ratio(y / (y + theta), mu / (mu + theta))
        return 2 * (times(y, odds) - theta * self.log_growth(y, mu))

    def cdf(self, y: Array, mu: Array, dispersion: float | Array = 1.0) -> Array:
        theta = self._shape
        if np.any(poisson := theta > _LIKE_POISSON * mu):
            theta = np.where(poisson, _LIKE_POISSON * mu + 1, theta)  # type: ignore[assignment]
        return np.where(y < 0, 0.0, special.betainc(theta, np.floor(y) + 1, theta / (theta + mu)))

    def sample(self, mu: Array, dispersion: float | Array, rng: np.random.Generator) -> Array:
        return draw_counts(rng.gamma(self._shape, mu / self._shape), rng)

    def log_growth(self, y: Array, mu: Array) -> Array:
        """log((y + θ)/(μ + θ)), keeping its digits when θ dwarfs both."""
        excess = (y - mu) / (mu + self._shape)
        far = np.log((y + self._shape) / (mu + self._shape))
        return np.where(excess > -0.5, np.log1p(excess), far)

    def just_below(self, y: Array, dispersion: float | Array) -> Array:
        return y - 1

    def saturated_log_density(self, y: Array, dispersion: float | Array) -> Array:
        theta = np.asarray(self._shape)
        tails = log_gamma_tail(y + theta) - log_gamma_tail(theta) - log_gamma_tail(y)
        return np.where(y > 0, tails - np.log(2 * np.pi * y * (1 + y / theta)) / 2, 0.0)

    def root_variance(self, mu: Array) -> Array:
        return np.sqrt(mu) * np.sqrt(1 + mu / self._shape)

    def variance_growth(self, mu: Array) -> Array:
        return 1 / mu + 1 / (mu + self._shape)

    def violations(self, y: Array, trials: Array | None) -> Iterator[Violation]:
        yield from count_violations(y, self.title)

    def with_shape(self, value: float | Array | None) -> ExponentialFamily:
        if isinstance(value, float) and value == np.inf:
            return PoissonLimit()
        return super().with_shape(value)


class PoissonLimit(Poisson):
    """The negative binomial at θ = ∞, which is its estimate when there is no overdispersion."""

    name = "negative_binomial"
    theta = np.inf
    title = "negative binomial"
    shape_name = "theta"

    def __repr__(self) -> str:
        return "NegativeBinomial(theta=inf)"

    def with_shape(self, value: float | Array | None) -> ExponentialFamily:
        return NegativeBinomial().with_shape(value)
