from collections.abc import Iterator

import numpy as np
from scipy import special

from glmkit._util.arrays import Array
from glmkit.families.base import ExponentialFamily
from glmkit.families.support import Violation
from glmkit.links import Identity

_LARGEST = 1e150


class Gaussian(ExponentialFamily):
    """Any real number, with constant variance φ."""

    name = "gaussian"
    estimates_dispersion = True
    canonical_link = Identity()

    def log_b(self, y: Array, dispersion: float | Array = 1.0) -> Array:
        return np.asarray(-(y**2) / (2 * dispersion) - np.log(2 * np.pi * dispersion) / 2)

    def T(self, y: Array) -> Array:
        return y

    def eta(self, mu: Array) -> Array:
        return mu

    def a(self, eta: Array) -> Array:
        return np.asarray(eta**2 / 2)

    def mean(self, eta: Array) -> Array:
        return eta

    def variance(self, eta: Array) -> Array:
        return np.ones_like(eta, dtype=float)

    def unit_deviance(self, y: Array, mu: Array) -> Array:
        return np.asarray(np.square(y - mu))

    def cdf(self, y: Array, mu: Array, dispersion: float | Array = 1.0) -> Array:
        return np.asarray(special.ndtr((y - mu) / np.sqrt(dispersion)))

    def sample(self, mu: Array, dispersion: float | Array, rng: np.random.Generator) -> Array:
        return rng.normal(mu, np.sqrt(dispersion))

    def saturated_log_density(self, y: Array, dispersion: float | Array) -> Array:
        return np.asarray(np.zeros_like(y, dtype=float) - np.log(2 * np.pi * dispersion) / 2)

    def root_variance(self, mu: Array) -> Array:
        return np.ones_like(mu)

    def variance_growth(self, mu: Array) -> Array:
        return np.zeros_like(mu)

    def violations(self, y: Array, trials: Array | None) -> Iterator[Violation]:
        yield Violation(
            np.abs(y) > _LARGEST, "its square is too large to hold", "rescale the column"
        )
