from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from glmkit._util.arrays import Array, times
from glmkit._util.calculus import log_ratio
from glmkit.errors import GlmkitError, quote
from glmkit.families.power import PowerVariance
from glmkit.links import Log


@dataclass(frozen=True)
class Tweedie(PowerVariance):
    """Amounts with exact zeros: a Poisson number of Gamma claims. Var = φ·μ^power."""

    power: float

    name = "tweedie"
    estimates_dispersion = True
    default_link = Log()

    def __post_init__(self) -> None:
        if not isinstance(self.power, int | float) or not 1 < self.power < 2:
            raise GlmkitError(
                f"A Tweedie power lies strictly between 1 and 2, not {quote(self.power)}. "
                'For 1, 2 and 3 use family="poisson", "gamma" and "inverse_gaussian".'
            )

    @property
    def _claim_shape(self) -> float:
        return (2 - self.power) / (self.power - 1)

    def log_b(self, y: Array, dispersion: float | Array = 1.0) -> Array:
        power, shape = self.power, self._claim_shape
        positive = np.where(y > 0, y, 1.0)
        log_z = shape * np.log(positive / (dispersion * (power - 1)))
        log_z -= np.log(dispersion * (2 - power))
        mode = positive ** (2 - power) / (dispersion * (2 - power))
        total = np.full(np.shape(mode), -np.inf)
        for claims, stride in _counts_around(mode, np.sqrt(mode * (power - 1))):
            term = claims * log_z - special.gammaln(claims + 1) - special.gammaln(claims * shape)
            total = np.logaddexp(total, term + np.log(stride))
        return np.where(y > 0, total - np.log(positive), 0.0)

    def eta(self, mu: Array) -> Array:
        return np.power(mu, 1 - self.power) / (1 - self.power)

    def a(self, eta: Array) -> Array:
        return np.power(eta * (1 - self.power), -self._claim_shape) / (2 - self.power)

    def mean(self, eta: Array) -> Array:
        return np.power(eta * (1 - self.power), 1 / (1 - self.power))

    def unit_deviance(self, y: Array, mu: Array) -> Array:
        one, two, logs = 1 - self.power, 2 - self.power, log_ratio(y, mu)
        scaled = times(y, np.expm1(one * logs) / (one * mu)) - np.expm1(two * logs) / two
        return np.asarray(2 * np.power(mu, two) * np.where(y > 0, scaled, 1 / two))

    def cdf(self, y: Array, mu: Array, dispersion: float | Array = 1.0) -> Array:
        rate, scale = self._claims(mu, dispersion)
        total = np.exp(-rate) + np.zeros_like(y)
        for claims, stride in _counts_around(rate, np.sqrt(rate)):
            chance = stride * np.exp(claims * np.log(rate) - rate - special.gammaln(claims + 1))
            total = total + times(chance, special.gammainc(claims * self._claim_shape, y / scale))
        return np.where(y < 0, 0.0, np.minimum(total, 1.0))

    def sample(self, mu: Array, dispersion: float | Array, rng: np.random.Generator) -> Array:
        rate, scale = self._claims(mu, dispersion)
        return rng.gamma(rng.poisson(rate) * self._claim_shape, scale)

    def _claims(self, mu: Array, dispersion: float | Array) -> tuple[Array, Array]:
        """The expected number of claims, and the scale of one."""
        rate = np.power(mu, 2 - self.power) / (dispersion * (2 - self.power))
        return rate, dispersion * (self.power - 1) * np.power(mu, self.power - 1)

    def just_below(self, y: Array, dispersion: float | Array) -> Array:
        return np.where(y > 0, y, -1.0)

    def _peak(self, t: Array) -> Array:
        return np.power(t, 2 - self.power) / ((1 - self.power) * (2 - self.power))


def _counts_around(centre: Array, spread: Array) -> Iterator[tuple[Array, Array]]:
    """The claim counts that matter to a bell-shaped sum, and how many each stands for.

    A wide bell is smooth, so every k-th term times k is its sum to rounding error.
    """
    stride = np.maximum(np.floor(spread / 3), 1)
    first = np.maximum(np.floor(centre - 9 * spread - 2), 1)
    steps = (centre + 9 * spread + 10 - first) / stride
    for step in range(int(np.max(steps, initial=0, where=np.isfinite(steps))) + 1):
        yield first + step * stride, stride
