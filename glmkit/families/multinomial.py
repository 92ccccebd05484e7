from collections.abc import Iterator

import numpy as np
from scipy import special

from glmkit._util.arrays import Array, quiet
from glmkit.families.base import ExponentialFamily
from glmkit.families.support import ResponseKind, Violation, fractional
from glmkit.links import Softmax, with_reference


class Multinomial(ExponentialFamily):
    """Softmax regression. y holds each class's share of m trials; the dispersion is 1/m."""

    name = "multinomial"
    mean_range = (0.0, 1.0)
    canonical_link = Softmax()
    title = "multinomial"
    response_kind = ResponseKind.CLASSES
    takes_trials = True

    def log_b(self, y: Array, dispersion: float | Array = 1.0) -> Array:
        trials = np.asarray(1 / dispersion)
        ways = special.gammaln(trials + 1) - special.gammaln(trials[..., None] * y + 1).sum(axis=-1)
        return np.asarray(ways)

    def T(self, y: Array) -> Array:
        return y[..., 1:]

    def eta(self, mu: Array) -> Array:
        return Softmax()(mu)

    def a(self, eta: Array) -> Array:
        return np.asarray(special.logsumexp(with_reference(eta), axis=-1))

    def mean(self, eta: Array) -> Array:
        return self.T(Softmax().inverse(eta))

    def variance(self, eta: Array) -> Array:
        mean = self.mean(eta)[..., None]
        return np.asarray(mean * (np.eye(mean.shape[-2]) - mean.swapaxes(-1, -2)))

    def modelled(self, y: Array) -> Array:
        return y

    @quiet
    def unit_deviance(self, y: Array, mu: Array) -> Array:
        return np.asarray(2 * special.rel_entr(y, mu).sum(axis=-1))

    def sample(self, mu: Array, dispersion: float | Array, rng: np.random.Generator) -> Array:
        trials = np.rint(np.ones(len(mu)) / dispersion).astype(np.int64)
        return np.asarray(rng.multinomial(trials, mu) / trials[:, None])

    def saturated_log_density(self, y: Array, dispersion: float | Array) -> Array:
        return np.asarray(self.log_b(y, dispersion) - special.entr(y).sum(axis=-1) / dispersion)

    def root_variance(self, mu: Array) -> Array:
        return np.asarray(np.sqrt(mu * (1 - mu)))

    def violations(self, y: Array, trials: Array | None) -> Iterator[Violation]:
        yield Violation(y < 0, "a count cannot be negative")
        remedy = 'use family="dirichlet" for shares'
        yield Violation(fractional(y), "a multinomial count is a whole number", remedy)
