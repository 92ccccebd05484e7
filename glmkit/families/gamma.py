import numpy as np
from scipy import special

from glmkit._util.arrays import Array, quiet
from glmkit._util.calculus import log_gamma_tail, log_ratio
from glmkit.families.power import PowerVariance
from glmkit.links import Inverse


class Gamma(PowerVariance):
    """Positive amounts with a constant coefficient of variation, √φ."""

    name = "gamma"
    power = 2.0
    estimates_dispersion = True
    canonical_link = Inverse()
    canonical_scale = -1.0

    def log_b(self, y: Array, dispersion: float | Array = 1.0) -> Array:
        shape = 1 / dispersion
        return np.asarray(shape * np.log(shape * y) - np.log(y) - special.gammaln(shape))

    def eta(self, mu: Array) -> Array:
        return -1 / mu

    def a(self, eta: Array) -> Array:
        return -np.log(-eta)

    def mean(self, eta: Array) -> Array:
        return -1 / eta

    @quiet
    def unit_deviance(self, y: Array, mu: Array) -> Array:
        return np.asarray(2 * ((y - mu) / mu - log_ratio(y, mu)))

    def cdf(self, y: Array, mu: Array, dispersion: float | Array = 1.0) -> Array:
        return np.asarray(special.gammainc(1 / dispersion, np.maximum(y, 0) / (mu * dispersion)))

    def sample(self, mu: Array, dispersion: float | Array, rng: np.random.Generator) -> Array:
        return rng.gamma(1 / dispersion, mu * dispersion)

    def saturated_log_density(self, y: Array, dispersion: float | Array) -> Array:
        tail = log_gamma_tail(np.asarray(1 / dispersion))
        return np.asarray(-np.log(2 * np.pi * dispersion) / 2 - tail - np.log(y))
