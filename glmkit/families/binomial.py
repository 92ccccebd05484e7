from collections.abc import Iterator

import numpy as np
from scipy import special

from glmkit._util.arrays import Array, quiet, times
from glmkit.families.base import ExponentialFamily
from glmkit.families.support import WHOLE, ResponseKind, Violation, fractional
from glmkit.links import Logit


class Binomial(ExponentialFamily):
    """The share y of successes in m trials. The dispersion of a row is 1/m."""

    name = "binomial"
    mean_range = (0.0, 1.0)
    canonical_link = Logit()
    response_kind = ResponseKind.BINARY
    takes_trials = True

    def log_b(self, y: Array, dispersion: float | Array = 1.0) -> Array:
        trials = 1 / dispersion
        return np.asarray(-np.log1p(trials) - special.betaln(trials * y + 1, trials * (1 - y) + 1))

    def T(self, y: Array) -> Array:
        return y

    def eta(self, mu: Array) -> Array:
        return np.asarray(special.logit(mu))

    def a(self, eta: Array) -> Array:
        return np.maximum(eta, 0) + np.log1p(np.exp(-np.abs(eta)))

    def mean(self, eta: Array) -> Array:
        return np.asarray(special.expit(eta))

    def variance(self, eta: Array) -> Array:
        return self.mean(eta) * self.mean(-eta)

    @quiet
    def unit_deviance(self, y: Array, mu: Array) -> Array:
        failures = times(1 - y, np.log1p(-y) - np.log1p(-mu))
        return np.asarray(2 * (special.rel_entr(y, mu) + failures))

    def cdf(self, y: Array, mu: Array, dispersion: float | Array = 1.0) -> Array:
        trials = np.rint(1 / dispersion)
        successes = np.floor(y * trials + WHOLE)
        inside = special.betainc(trials - successes, successes + 1, 1 - mu)
        return np.where(successes < 0, 0.0, np.where(successes >= trials, 1.0, inside))

    def sample(self, mu: Array, dispersion: float | Array, rng: np.random.Generator) -> Array:
        trials = np.rint(1 / dispersion).astype(np.int64)
        return np.asarray(rng.binomial(trials, mu) / trials)

    def just_below(self, y: Array, dispersion: float | Array) -> Array:
        return y - dispersion

    def _peak(self, t: Array) -> Array:
        return np.asarray(special.xlogy(t, t) + special.xlog1py(1 - t, -t))

    def root_variance(self, mu: Array) -> Array:
        return np.asarray(np.sqrt(mu * (1 - mu)))

    def variance_growth(self, mu: Array) -> Array:
        return np.asarray(1 / mu - 1 / (1 - mu))

    def violations(self, y: Array, trials: Array | None) -> Iterator[Violation]:
        yield Violation(y < 0, "successes cannot be negative")
        if trials is None:
            remedy = "give trials= for counts, or event= if the values are two labels"
            yield Violation(y > 1, "a share of successes cannot exceed 1", remedy)
        else:
            yield Violation(y > trials, "that is more successes than the row has trials")
        if self.has_density:
            yield Violation(
                fractional(y),
                "a binomial response counts whole successes",
                'give the counts with trials=; for shares, use family="quasibinomial" or "beta"',
            )
