"""A second linear predictor for the spread: log φ, log θ or the log of the precision."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from glmkit._util.arrays import Array
from glmkit._util.calculus import digamma_tail, trigamma_tail
from glmkit.families.base import ExponentialFamily
from glmkit.likelihoods.base import Information, Likelihood, RowDerivatives, Start
from glmkit.likelihoods.distribution import Distribution, FamilyDistribution
from glmkit.likelihoods.glm import GLM
from glmkit.likelihoods.means import Linear, Quantity
from glmkit.linalg.rows import MAIN, Rows, scaled
from glmkit.links import Link, Log

DISPERSION = "dispersion"
# exp() of this stands for infinity, and its square can still be held.
_LARGEST_LOG = 230.0
_LOG_STEP = 1e-3


def positive(log: Array) -> Array:
    """exp(), kept within what the formulas can bear."""
    return np.asarray(np.exp(np.clip(log, -_LARGEST_LOG, _LARGEST_LOG)))


class WithDispersion(Likelihood):
    """A likelihood whose predictors are the mean's and then the dispersion's."""

    @property
    def predictors(self) -> tuple[str, ...]:
        return (*super().predictors, DISPERSION)

    @property
    def links(self) -> dict[str, Link]:
        return {MAIN: self.link, DISPERSION: Log()}

    @property
    def quantities(self) -> dict[str, Quantity]:
        name = self.family.shape_name or "dispersion"
        limits = ("only zeros", "no overdispersion")
        return {DISPERSION: Quantity(name, f"the log of the {name}", f"ratio of {name}s", limits)}

    def margins(self, y: Array, change: Sequence[Array]) -> Array:
        count = self.predictors.count(MAIN)
        own = (np.broadcast_to(each, len(y)) for each in change[count:])
        return np.column_stack([super().margins(y, change[:count]), *own])

    def open_ends(self, y: Array) -> tuple[Array, Array]:
        closed = np.zeros(len(y), dtype=bool)
        low, high = super().open_ends(y)
        return np.column_stack([low, closed]), np.column_stack([high, closed])


class WithShape(WithDispersion):
    """The last predictor is the log of the family's shape."""

    def family_at(self, constants: Mapping[str, float]) -> ExponentialFamily:
        if DISPERSION not in constants:
            return self.family
        return self.family.with_shape(float(np.exp(constants[DISPERSION])))

    def distribution(self, linear: Linear, dispersion: float | Array) -> Distribution:
        family = self.family.with_shape(positive(linear.limit(-1)))
        return FamilyDistribution(family, self.mean(linear), dispersion)


class DoubleGLM(WithDispersion):
    """log p(y) = log p(y; μ = y, φ) − D/2, where D is the unit deviance over φ.

    The first term does not hold μ, so the score of log φ is D/2 less its mean. That mean and its
    variance are ½ for the Gaussian and the inverse Gaussian, whose D is a chi-square.
    """

    @property
    def simpler(self) -> GLM:
        return GLM(self.link, self.family)

    def multiplier(self, rows: Rows) -> None:
        """Weights divide φ instead."""

    def peak(self, y: Array, dispersion: Array) -> Array:
        """log p(y; μ = y, φ)."""
        return self.family.saturated_log_density(y, dispersion)

    def half_deviance_moments(self, y: Array, dispersion: Array) -> tuple[Any, Any]:
        return 0.5, 0.5

    def derivatives(
        self, rows: Rows, linear: Sequence[Array], information: Information
    ) -> RowDerivatives:
        dispersion = positive(linear[1]) / (1 if rows.precision is None else rows.precision)
        deviance, (score,), weights = self.simpler.derivatives(rows, linear, information).scaled(
            1 / dispersion
        )
        mean, variance = self.half_deviance_moments(rows.y, dispersion)
        own = deviance / 2 - mean
        if information == "observed":
            weights |= {(0, 1): score, (1, 1): variance + own}
        elif information:
            weights[1, 1] = variance * rows.ones()
        loss = deviance - 2 * self.peak(rows.y, dispersion)
        return RowDerivatives(loss, [score, own], weights)

    def moments(self, rows: Rows, linear: Sequence[Array]) -> Array:
        deviance = self.simpler.derivatives(replace(rows, separated=None), linear, None).loss
        return np.array([rows.copies @ scaled(deviance, rows.precision), rows.copies.sum()])

    def starts(self, moments: Array) -> Iterator[Start]:
        yield {DISPERSION: [max(np.log(moments[0] / moments[1]), -_LARGEST_LOG)]}

    def distribution(self, linear: Linear, dispersion: float | Array) -> Distribution:
        return super().distribution(linear, dispersion * positive(linear.limit(1)))


class DoubleGamma(DoubleGLM):
    def half_deviance_moments(self, y: Array, dispersion: Array) -> tuple[Any, Any]:
        shape = 1 / dispersion
        return shape * digamma_tail(shape), shape**2 * trigamma_tail(shape)


class ExtendedQuasi(DoubleGLM):
    """Nelder and Pregibon's stand-in for a density, with which a quasi family can judge φ."""

    def peak(self, y: Array, dispersion: Array) -> Array:
        return np.asarray(-np.log(dispersion) / 2)


class DifferencedDispersion(DoubleGLM):
    """For a family that the user wrote, whose density alone says how it changes with φ."""

    def half_deviance_moments(self, y: Array, dispersion: Array) -> tuple[Any, Any]:
        down, middle, up = (self.peak(y, dispersion * np.exp(k * _LOG_STEP)) for k in (-1, 0, 1))
        mean = (down - up) / (2 * _LOG_STEP)
        return mean, mean - (down - 2 * middle + up) / _LOG_STEP**2
