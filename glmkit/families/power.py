from collections.abc import Iterator

import numpy as np

from glmkit._util.arrays import Array
from glmkit.families.base import ExponentialFamily
from glmkit.families.support import Violation


class PowerVariance(ExponentialFamily):
    """What the families with a positive mean and V(μ) = μ^power share."""

    power: float
    mean_range = (0.0, np.inf)

    def T(self, y: Array) -> Array:
        return y

    def variance(self, eta: Array) -> Array:
        return np.power(self.mean(eta), self.power)

    def root_variance(self, mu: Array) -> Array:
        return np.power(mu, self.power / 2)

    def variance_growth(self, mu: Array) -> Array:
        return self.power / mu

    def violations(self, y: Array, trials: Array | None) -> Iterator[Violation]:
        rule = f"the response of the {self.title} family"
        yield Violation(y < 0, f"{rule} cannot be negative", 'use family="gaussian"')
        remedy = 'allow for zeros with hurdle="~ 1" or family="tweedie"'
        yield Violation(y == 0, f"{rule} must be positive", remedy)
