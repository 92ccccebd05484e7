from collections.abc import Iterator

import numpy as np
from scipy import special

from glmkit._util.arrays import Array, quiet
from glmkit._util.calculus import log_gamma_tail
from glmkit.families.power import PowerVariance
from glmkit.families.support import ResponseKind, Violation, count_violations
from glmkit.links import Log

# Where y/μ − 1 is below this, it has lost the digits of y/μ.
_FAR_BELOW = -0.999
# numpy refuses a mean near 2⁶³. Far below that, the normal approximation is exact to rounding.
_NORMAL = 1e15


def draw_counts(mu: Array, rng: np.random.Generator) -> Array:
    """Poisson draws, for any mean. A separated row's may be infinite."""
    is_usual = mu < _NORMAL
    if np.all(is_usual):
        return rng.poisson(mu)
    large = np.rint(mu * (1 + rng.standard_normal(np.shape(mu)) / np.sqrt(np.maximum(mu, _NORMAL))))
    return np.where(is_usual, rng.poisson(np.where(is_usual, mu, 0.0)), large)


class Poisson(PowerVariance):
    """Counts: p(y) = exp(y·log λ − λ) / y!."""

    name = "poisson"
    power = 1.0
    canonical_link = Log()
    response_kind = ResponseKind.COUNT

    def log_b(self, y: Array, dispersion: float | Array = 1.0) -> Array:
        return -np.asarray(special.gammaln(y + 1))

    def eta(self, mu: Array) -> Array:
        return np.log(mu)

    def a(self, eta: Array) -> Array:
        return np.exp(eta)

    def mean(self, eta: Array) -> Array:
        return np.exp(eta)

    @quiet
    def unit_deviance(self, y: Array, mu: Array) -> Array:
        # log1p keeps the digits of huge counts; a zero count contributes only its mean.
        residual = y - mu
        growth = np.where(y > 0, residual / mu, 0.0)
        logs = np.log1p(growth)
        if (far := growth < _FAR_BELOW).any():
            logs = np.where(far, np.log(y / mu), logs)
        return np.asarray(2 * (y * logs - residual))

    def cdf(self, y: Array, mu: Array, dispersion: float | Array = 1.0) -> Array:
        return np.where(y < 0, 0.0, special.gammaincc(np.floor(y) + 1, mu))

    def sample(self, mu: Array, dispersion: float | Array, rng: np.random.Generator) -> Array:
        return draw_counts(mu, rng)

    def just_below(self, y: Array, dispersion: float | Array) -> Array:
        return y - 1

    def saturated_log_density(self, y: Array, dispersion: float | Array) -> Array:
        return np.where(y > 0, -np.log(2 * np.pi * y) / 2 - log_gamma_tail(y), 0.0)

    def violations(self, y: Array, trials: Array | None) -> Iterator[Violation]:
        yield from count_violations(y, self.title, whole=self.has_density)
