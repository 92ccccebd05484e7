from collections.abc import Iterator

import numpy as np
from scipy import special

from glmkit._util.arrays import Array, times
from glmkit.families.base import Derivatives, ExponentialFamily, Notation, Violation, fractional
from glmkit.links import CLogLog, Link, Logit


class Binomial(ExponentialFamily):
    """The share y of successes in m trials. The dispersion of a row is 1/m."""

    name = "binomial"
    mean_range = (0.0, 1.0)
    canonical_link = Logit()
    _outcome = "binary"
    _takes_trials = True
    _allows_firth = True
    _log_ratio_name = "risk ratio"
    _notation = Notation("C(m, my), with φ = 1/m", "y", "log(μ / (1 − μ))", "log(1 + exp(η))")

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

    def unit_deviance(self, y: Array, mu: Array) -> Array:
        failures = times(1 - y, np.log1p(-y) - np.log1p(-mu))
        return np.asarray(2 * (special.rel_entr(y, mu) + failures))

    def cdf(self, y: Array, mu: Array, dispersion: float | Array = 1.0) -> Array:
        trials = np.rint(1 / dispersion)
        successes = np.floor(y * trials + 1e-7)
        inside = special.betainc(trials - successes, successes + 1, 1 - mu)
        return np.where(successes < 0, 0.0, np.where(successes >= trials, 1.0, inside))

    def sample(self, mu: Array, dispersion: float | Array, rng: np.random.Generator) -> Array:
        trials = np.rint(1 / dispersion).astype(np.int64)
        return np.asarray(rng.binomial(trials, mu) / trials)

    def _cdf_below(self, y: Array, mu: Array, dispersion: float | Array) -> Array:
        return self.cdf(y - dispersion, mu, dispersion)

    def _peak(self, t: Array) -> Array:
        return np.asarray(special.xlogy(t, t) + special.xlog1py(1 - t, -t))

    def _deviation(self, mu: Array) -> Array:
        return np.asarray(np.sqrt(mu * (1 - mu)))

    def _variance_growth(self, mu: Array) -> Array:
        return np.asarray(1 / mu - 1 / (1 - mu))

    def _row_derivatives(self, link: Link, y: Array, linear: Array, observed: bool) -> Derivatives:
        """Written without 1 − μ, which has no digits left in the upper tail."""
        rest = 1 - y
        peak = self._peak(y) if y @ rest else 0.0
        if self._is_canonical(link):
            # Seen from the nearer tail, one exponential gives a, its mean and its variance.
            side, size = np.copysign(1.0, linear), np.abs(linear)
            odds = np.exp(-size)
            near = 1 / (1 + odds)
            far, missed = odds * near, (0.5 + 0.5 * side) - side * y
            loss = 2 * (np.log1p(odds) + missed * size + peak)
            return Derivatives(loss, side * (far - missed), near * far)
        (log_mu, log_rest), (up, down) = link.log_tails(linear), link.hazards(linear)
        loss = 2 * (peak - times(y, log_mu) - times(rest, log_rest))
        gain, drag = times(y, up), times(rest, down)
        if not observed:
            return Derivatives(loss, gain - drag, times(up, down))
        bend = link.curvature(linear)
        return Derivatives(loss, gain - drag, times(gain, up - bend) + times(drag, down + bend))

    def _violations(self, y: Array, trials: Array | None) -> Iterator[Violation]:
        yield Violation(y < 0, "successes cannot be negative", "")
        if trials is None:
            remedy = "give trials= for counts, or event= if the values are two labels"
            yield Violation(y > 1, "a share of successes cannot exceed 1", remedy)
        else:
            yield Violation(y > trials, "that is more successes than the row has trials", "")
        if self._has_likelihood:
            yield Violation(
                fractional(y),
                "a binomial response counts whole successes",
                'give the counts with trials=; for shares, use family="quasibinomial" or "beta"',
            )

    def _ratio_name(self, link: Link) -> str | None:
        names: dict[type, str] = {Logit: "odds ratio", CLogLog: "hazard ratio"}
        return names.get(type(link)) or super()._ratio_name(link)
