import numpy as np
from scipy import special

from glmkit._util.arrays import Array, quiet
from glmkit.families.power import PowerVariance
from glmkit.links import InverseSquared


class InverseGaussian(PowerVariance):
    """Positive amounts with a long right tail: Var = φ·μ³."""

    name = "inverse_gaussian"
    power = 3.0
    estimates_dispersion = True
    canonical_link = InverseSquared()
    title = "inverse Gaussian"
    canonical_scale = -0.5

    def log_b(self, y: Array, dispersion: float | Array = 1.0) -> Array:
        return InverseGaussian.saturated_log_density(self, y, dispersion) - 1 / (2 * dispersion * y)

    def eta(self, mu: Array) -> Array:
        return np.asarray(-0.5 / mu**2)

    def a(self, eta: Array) -> Array:
        return np.asarray(-np.sqrt(-2 * eta))

    def mean(self, eta: Array) -> Array:
        return np.asarray(1 / np.sqrt(-2 * eta))

    @quiet
    def unit_deviance(self, y: Array, mu: Array) -> Array:
        return np.asarray(((y - mu) / mu) ** 2 / y)

    @quiet
    def cdf(self, y: Array, mu: Array, dispersion: float | Array = 1.0) -> Array:
        root = 1 / np.sqrt(dispersion * y)
        mirror = np.exp(2 / (dispersion * mu) + special.log_ndtr(-root * (y / mu + 1)))
        return np.where(y > 0, special.ndtr(root * (y / mu - 1)) + mirror, 0.0)

    def sample(self, mu: Array, dispersion: float | Array, rng: np.random.Generator) -> Array:
        return rng.wald(mu, 1 / dispersion)

    def saturated_log_density(self, y: Array, dispersion: float | Array) -> Array:
        return np.asarray(-np.log(2 * np.pi * dispersion) / 2 - 1.5 * np.log(y))
