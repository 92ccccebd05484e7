from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from glmkit._util.arrays import Array, times
from glmkit._util.calculus import digamma_tail, log_gamma_tail, log_ratio, trigamma_tail
from glmkit.errors import GlmkitError, require_positive
from glmkit.families.base import (
    Derivatives,
    ExponentialFamily,
    Notation,
    ShapeDerivatives,
    Violation,
)
from glmkit.families.poisson import Poisson, count_violations
from glmkit.links import Link, Log


@dataclass(frozen=True)
class NegativeBinomial(ExponentialFamily):
    """Overdispersed counts: Var = μ + μ²/θ. θ is estimated unless it is given."""

    theta: float | None = None

    name = "negative_binomial"
    mean_range = (0.0, np.inf)
    default_link = Log()
    _title = "negative binomial"
    _outcome = "count"
    _shape_name = "theta"
    _limit_family = Poisson
    _log_ratio_name = "rate ratio"
    _notation = Notation("Γ(y + θ) / (Γ(θ)·y!)", "y", "log(μ / (μ + θ))", "−θ·log(1 − exp(η))")

    def __post_init__(self) -> None:
        if self.theta is not None:
            require_positive("theta", self.theta)

    @property
    def _theta(self) -> float:
        if self.theta is None:
            raise GlmkitError("theta is not known yet. Give it, or use the family of a fit.")
        return self.theta

    def log_b(self, y: Array, dispersion: float | Array = 1.0) -> Array:
        return np.asarray(-np.log(y + self._theta) - special.betaln(self._theta, y + 1))

    def T(self, y: Array) -> Array:
        return y

    def eta(self, mu: Array) -> Array:
        return -np.log1p(self._theta / mu)

    def a(self, eta: Array) -> Array:
        return -self._theta * np.log(-np.expm1(eta))

    def mean(self, eta: Array) -> Array:
        return self._theta / np.expm1(-eta)

    def variance(self, eta: Array) -> Array:
        return self._deviation(self.mean(eta)) ** 2

    def unit_deviance(self, y: Array, mu: Array) -> Array:
        theta = self._theta
        odds = log_ratio(y / (y + theta), mu / (mu + theta))
        return 2 * (times(y, odds) - theta * self._log_growth(y, mu))

    def cdf(self, y: Array, mu: Array, dispersion: float | Array = 1.0) -> Array:
        theta = self._theta
        return np.where(y < 0, 0.0, special.betainc(theta, np.floor(y) + 1, theta / (theta + mu)))

    def sample(self, mu: Array, dispersion: float | Array, rng: np.random.Generator) -> Array:
        return rng.poisson(rng.gamma(self._theta, mu / self._theta))

    def _log_growth(self, y: Array, mu: Array) -> Array:
        """log((y + θ)/(μ + θ)), keeping its digits when θ dwarfs both."""
        excess = (y - mu) / (mu + self._theta)
        far = np.log((y + self._theta) / (mu + self._theta))
        return np.where(excess > -0.5, np.log1p(excess), far)

    def _saturated_log_density(self, y: Array, dispersion: float | Array) -> Array:
        theta = np.asarray(self._theta)
        tails = log_gamma_tail(y + theta) - log_gamma_tail(theta) - log_gamma_tail(y)
        return np.where(y > 0, tails - np.log(2 * np.pi * y * (1 + y / theta)) / 2, 0.0)

    def _deviation(self, mu: Array) -> Array:
        return np.sqrt(mu) * np.sqrt(1 + mu / self._theta)

    def _variance_growth(self, mu: Array) -> Array:
        return 1 / mu + 1 / (mu + self._theta)

    def _violations(self, y: Array, trials: Array | None) -> Iterator[Violation]:
        yield from count_violations(y, self._title)

    def _with_shape(self, shape: float | None) -> ExponentialFamily:
        return PoissonLimit() if shape is None or shape == np.inf else NegativeBinomial(shape)

    def _shape_moments(self, y: Array, mu: Array) -> tuple[Array, Array]:
        return mu**2, (y - mu) ** 2 - y

    def _joint_derivatives(
        self, link: Link, y: Array, linear: Array, observed: bool, closed: Array | None
    ) -> Derivatives:
        loss, score, weight, _ = self._derivatives(link, y, linear, observed, closed)
        theta, mu = np.asarray(self._theta), link.inverse(linear)
        if closed is not None:
            mu = np.where(closed[:, 0], 0.0, mu)
        excess = (y - mu) / (mu + theta)
        tails = digamma_tail(theta) - digamma_tail(y + theta)
        own = theta * (self._log_growth(y, mu) - excess + tails)
        if observed:
            bend = trigamma_tail(theta) - trigamma_tail(y + theta) - excess**2 / (y + theta)
            shape = ShapeDerivatives(own, -score * mu / (mu + theta), theta**2 * bend - own)
        else:  # θ is orthogonal to the mean, and its squared score stands in for a long series
            shape = ShapeDerivatives(own, np.zeros_like(own), own**2)
        return Derivatives(loss - 2 * self._saturated_log_density(y, 1.0), score, weight, shape)


class PoissonLimit(Poisson):
    """The negative binomial at θ = ∞, which is its estimate when there is no overdispersion."""

    name = "negative_binomial"
    theta = np.inf
    _title = "negative binomial"
    _shape_name = "theta"
    _limit_family = Poisson

    def __repr__(self) -> str:
        return "NegativeBinomial(theta=inf)"
