from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from glmkit._util.arrays import Array, quiet, times
from glmkit._util.calculus import log_ratio
from glmkit.errors import GlmkitError, quote
from glmkit.families.claims import ClaimSeries, counts_around
from glmkit.families.poisson import draw_counts
from glmkit.families.power import PowerVariance
from glmkit.families.support import Violation
from glmkit.links import Log

_RIPPLING_POWER = 1.2


@dataclass(frozen=True)
class Tweedie(PowerVariance):
    """Amounts with exact zeros: a Poisson number of Gamma claims. Var = φ·μ^power.

    The power is estimated unless it is given.
    """

    power: float | None = None  # type: ignore[assignment]

    name = "tweedie"
    shape_name = "power"
    estimates_dispersion = True
    default_link = Log()

    def __post_init__(self) -> None:
        if self.power is None:
            return
        if not isinstance(self.power, int | float) or not 1 < self.power < 2:
            raise GlmkitError(
                f"A Tweedie power lies strictly between 1 and 2, not {quote(self.power)}. "
                'For 1, 2 and 3 use family="poisson", "gamma" and "inverse_gaussian".'
            )

    @property
    def _claim_shape(self) -> float:
        return (2 - self._shape) / (self._shape - 1)

    def log_b(self, y: Array, dispersion: float | Array = 1.0) -> Array:
        peak = np.power(y, 2 - self._shape) / ((1 - self._shape) * (2 - self._shape))
        # Not self's: in a subclass with pieces of its own, that one calls log_b.
        return np.asarray(Tweedie.saturated_log_density(self, y, dispersion) - peak / dispersion)

    def saturated_log_density(self, y: Array, dispersion: float | Array) -> Array:
        y, dispersion = np.broadcast_arrays(y, dispersion)
        found, some = np.zeros(y.shape), y > 0
        series = ClaimSeries(y[some], dispersion[some], self._shape)
        found[some] = series.log_sum() - np.log(y[some])
        return found

    @property
    def dispersion_ripple(self) -> float | None:
        """Claims of nearly one size put the amounts on a lattice, which many a φ fits."""
        return np.sqrt(self._shape - 1) / 8 if self._shape < _RIPPLING_POWER else None

    def eta(self, mu: Array) -> Array:
        return np.power(mu, 1 - self._shape) / (1 - self._shape)

    def a(self, eta: Array) -> Array:
        return np.power(eta * (1 - self._shape), -self._claim_shape) / (2 - self._shape)

    def mean(self, eta: Array) -> Array:
        return np.power(eta * (1 - self._shape), 1 / (1 - self._shape))

    @quiet
    def unit_deviance(self, y: Array, mu: Array) -> Array:
        one, two, logs = 1 - self._shape, 2 - self._shape, log_ratio(y, mu)
        scaled = times(y, np.expm1(one * logs) / (one * mu)) - np.expm1(two * logs) / two
        return np.asarray(2 * np.power(mu, two) * np.where(y > 0, scaled, 1 / two))

    @quiet
    def cdf(self, y: Array, mu: Array, dispersion: float | Array = 1.0) -> Array:
        rate, scale = self._claims(mu, dispersion)
        total = np.exp(-rate) + np.zeros_like(y)
        for claims, stride in counts_around(rate, np.sqrt(rate)):
            chance = stride * np.exp(claims * np.log(rate) - rate - special.gammaln(claims + 1))
            total = total + times(chance, special.gammainc(claims * self._claim_shape, y / scale))
        return np.where(y < 0, 0.0, np.minimum(total, 1.0))

    def sample(self, mu: Array, dispersion: float | Array, rng: np.random.Generator) -> Array:
        rate, scale = self._claims(mu, dispersion)
        return rng.gamma(draw_counts(rate, rng) * self._claim_shape, scale)

    def _claims(self, mu: Array, dispersion: float | Array) -> tuple[Array, Array]:
        """The expected number of claims, and the scale of one."""
        rate = np.power(mu, 2 - self._shape) / (dispersion * (2 - self._shape))
        return rate, dispersion * (self._shape - 1) * np.power(mu, self._shape - 1)

    def violations(self, y: Array, trials: Array | None) -> Iterator[Violation]:
        yield Violation(
            y < 0, "the response of the Tweedie family cannot be negative", 'use family="gaussian"'
        )

    def just_below(self, y: Array, dispersion: float | Array) -> Array:
        return np.where(y > 0, y, -1.0)

    def _peak(self, t: Array) -> Array:
        return np.power(t, 2 - self._shape) / ((1 - self._shape) * (2 - self._shape))
