from collections.abc import Iterator

import numpy as np
from scipy import special

from glmkit._util.arrays import Array, times
from glmkit.families.base import Derivatives, Notation, Violation, fractional
from glmkit.families.vector import SOFTMAX, VectorFamily
from glmkit.links import Link, with_reference


class Multinomial(VectorFamily):
    """Softmax regression. y holds each class's share of m trials; the dispersion is 1/m."""

    name = "multinomial"
    canonical_link = SOFTMAX
    _title = "multinomial"
    _outcome = "classes"
    _takes_trials = True
    _notation = Notation("m! / ∏ (m·yₖ)!", "(y₂, …, yₖ)", "log(μₖ / μ₁)", "log(1 + Σ exp(ηₖ))")

    def log_b(self, y: Array, dispersion: float | Array = 1.0) -> Array:
        trials = np.asarray(1 / dispersion)
        ways = special.gammaln(trials + 1) - special.gammaln(trials[..., None] * y + 1).sum(axis=-1)
        return np.asarray(ways)

    def T(self, y: Array) -> Array:
        return y[..., 1:]

    def eta(self, mu: Array) -> Array:
        return SOFTMAX(mu)

    def a(self, eta: Array) -> Array:
        return np.asarray(special.logsumexp(with_reference(eta), axis=-1))

    def mean(self, eta: Array) -> Array:
        return self.T(SOFTMAX.inverse(eta))

    def variance(self, eta: Array) -> Array:
        return _covariance(self.mean(eta))

    def unit_deviance(self, y: Array, mu: Array) -> Array:
        return np.asarray(2 * special.rel_entr(y, mu).sum(axis=-1))

    def sample(self, mu: Array, dispersion: float | Array, rng: np.random.Generator) -> Array:
        trials = np.rint(np.ones(len(mu)) / dispersion).astype(np.int64)
        return np.asarray(rng.multinomial(trials, mu) / trials[:, None])

    def _saturated_log_density(self, y: Array, dispersion: float | Array) -> Array:
        return np.asarray(self.log_b(y, dispersion) - special.entr(y).sum(axis=-1) / dispersion)

    def _deviation(self, mu: Array) -> Array:
        return np.asarray(np.sqrt(mu * (1 - mu)))

    def _derivatives(
        self, link: Link, y: Array, linear: Array, observed: bool, closed: Array | None = None
    ) -> Derivatives:
        log_mu = SOFTMAX.log_probabilities(linear, closed)
        loss = -times(y, log_mu).sum(axis=1)
        if np.count_nonzero(y) > len(y):
            loss -= special.entr(y).sum(axis=1)
        mean = np.exp(self.T(log_mu))
        return Derivatives(2 * loss, self.T(y) - mean, _covariance(mean))

    def _violations(self, y: Array, trials: Array | None) -> Iterator[Violation]:
        yield Violation(y < 0, "a count cannot be negative", "")
        remedy = 'use family="dirichlet" for shares'
        yield Violation(fractional(y), "a multinomial count is a whole number", remedy)

    def _ratio_name(self, link: Link) -> str | None:
        return "relative risk ratio"


def _covariance(mean: Array) -> Array:
    """diag(μ) − μμᵀ for each row."""
    product = np.multiply(mean[..., :, None], -mean[..., None, :], order="F")
    diagonal = np.arange(mean.shape[-1])
    product[..., diagonal, diagonal] += mean
    return product
