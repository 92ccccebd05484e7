from collections.abc import Iterator

import numpy as np
from scipy import special

from glmkit._util.arrays import Array
from glmkit._util.calculus import log_gamma_tail
from glmkit.families.base import Derivatives, Notation, Violation, fractional
from glmkit.families.power import PowerVariance
from glmkit.links import Link, Log

_PEAKS = special.xlogy(np.arange(256.0), np.arange(256.0) / np.e)


class Poisson(PowerVariance):
    """Counts: p(y) = exp(y·log λ − λ) / y!."""

    name = "poisson"
    power = 1.0
    canonical_link = Log()
    _outcome = "count"
    _allows_firth = True
    _log_ratio_name = "rate ratio"
    _notation = Notation("1 / y!", "y", "log μ", "exp(η)")

    def log_b(self, y: Array, dispersion: float | Array = 1.0) -> Array:
        return -np.asarray(special.gammaln(y + 1))

    def eta(self, mu: Array) -> Array:
        return np.log(mu)

    def a(self, eta: Array) -> Array:
        return np.exp(eta)

    def mean(self, eta: Array) -> Array:
        return np.exp(eta)

    def unit_deviance(self, y: Array, mu: Array) -> Array:
        # log1p keeps the digits of huge counts; a zero count contributes only its mean.
        residual = y - mu
        growth = np.where(y > 0, residual / mu, 0.0)
        logs = np.log1p(growth)
        if (far := growth < -0.999).any():
            logs = np.where(far, np.log(y / mu), logs)
        return np.asarray(2 * (y * logs - residual))

    def cdf(self, y: Array, mu: Array, dispersion: float | Array = 1.0) -> Array:
        return np.where(y < 0, 0.0, special.gammaincc(np.floor(y) + 1, mu))

    def sample(self, mu: Array, dispersion: float | Array, rng: np.random.Generator) -> Array:
        return rng.poisson(mu)

    def _row_derivatives(self, link: Link, y: Array, linear: Array, observed: bool) -> Derivatives:
        if not self._is_canonical(link):
            return super()._row_derivatives(link, y, linear, observed)
        mu = self.mean(linear)
        if y.max() < len(_PEAKS) < len(y) and np.array_equal(counts := y.astype(np.intp), y):
            # Small counts lose no digits to η·y − a(η), and their logarithms are looked up.
            return Derivatives(2 * (_PEAKS.take(counts) - y * linear + mu), y - mu, mu)
        loss = self.unit_deviance(y, mu)
        if linear.min() < -600:  # the mean underflows, but its logarithm is at hand
            loss = np.where(linear < -600, 2 * (special.xlogy(y, y) - y * linear - y), loss)
        return Derivatives(loss, y - mu, mu)

    def _saturated_log_density(self, y: Array, dispersion: float | Array) -> Array:
        return np.where(y > 0, -np.log(2 * np.pi * y) / 2 - log_gamma_tail(y), 0.0)

    def _violations(self, y: Array, trials: Array | None) -> Iterator[Violation]:
        yield from count_violations(y, self._title, whole=self._has_likelihood)


def count_violations(y: Array, title: str, whole: bool = True) -> Iterator[Violation]:
    yield Violation(y < 0, f"a {title} response cannot be negative", 'use family="gaussian"')
    if whole:
        yield Violation(
            fractional(y),
            f"a {title} response is a whole number",
            'model the count with exposure=, or use family="quasipoisson" for rates and amounts',
        )
