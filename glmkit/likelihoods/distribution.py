"""The fitted distribution of each row's response."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from glmkit._util.arrays import Array, by_row
from glmkit.families.base import ExponentialFamily


class Distribution(Protocol):
    """What residuals, prediction intervals, simulation and checks ask."""

    @property
    def mean(self) -> Array: ...

    @property
    def standard_deviation(self) -> Array: ...

    def scaled_deviance(self, y: Array) -> Array: ...

    def cdf(self, y: Array) -> Array: ...

    def cdf_below(self, y: Array) -> Array:
        """P(Y < y)."""

    def sample(self, rng: np.random.Generator) -> Array: ...


@dataclass(frozen=True)
class FamilyDistribution:
    family: ExponentialFamily
    mean: Array
    dispersion: float | Array

    @property
    def standard_deviation(self) -> Array:
        root = self.family.root_variance(self.mean)
        return np.asarray(root * by_row(np.asarray(np.sqrt(self.dispersion)), root))

    def scaled_deviance(self, y: Array) -> Array:
        exact = (self.family.modelled(y) == self.mean).reshape(len(y), -1).all(axis=1)
        # A mean that separation has put on the edge of its range may give 0/0.
        deviance = self.family.unit_deviance(y, self.mean)
        return np.asarray(np.where(exact & np.isnan(deviance), 0.0, deviance) / self.dispersion)

    def cdf(self, y: Array) -> Array:
        return self.family.cdf(y, self.mean, self.dispersion)

    def cdf_below(self, y: Array) -> Array:
        return self.cdf(self.family.just_below(y, self.dispersion))

    def sample(self, rng: np.random.Generator) -> Array:
        return self.family.sample(self.mean, self.dispersion, rng)
