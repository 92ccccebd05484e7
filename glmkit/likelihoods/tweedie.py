"""The Tweedie likelihood, with predictors for log φ and for the logit of the power less 1."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy import special

from glmkit._util.arrays import Array, times
from glmkit.errors import DataError
from glmkit.families import Gamma, QuasiPoisson
from glmkit.families.base import ExponentialFamily
from glmkit.families.claims import ClaimSeries
from glmkit.likelihoods.base import Information, RowDerivatives, Start
from glmkit.likelihoods.dispersion import DISPERSION, WithDispersion, positive
from glmkit.likelihoods.distribution import Distribution, FamilyDistribution
from glmkit.likelihoods.glm import GLM
from glmkit.likelihoods.means import Linear, Quantity
from glmkit.likelihoods.zeros import require_positives
from glmkit.linalg.rows import Rows, scaled

POWER = "power"
# Powers of 1.007 and 1.9997. Beyond them the family is all but its neighbour.
_LOWEST = -5.0
_HIGHEST = 8.0
_SMALL_SAMPLE = 200


def _power(logit: float | Array) -> float:
    return 1 + float(special.expit(np.clip(logit, _LOWEST, _HIGHEST)))


class TweedieLikelihood(WithDispersion):
    """A power that the family gives has no predictor."""

    is_multimodal = True

    @property
    def predictors(self) -> tuple[str, ...]:
        return (*super().predictors, *[POWER] * self.family.needs_shape)

    @property
    def quantities(self) -> dict[str, Quantity]:
        name, limits = "dispersion", ("no spread", "only zeros")
        return {DISPERSION: Quantity(name, f"the log of the {name}", f"ratio of {name}s", limits)}

    @property
    def simpler(self) -> GLM:
        return GLM(self.link, self.family.with_shape(self.family.shape_value or _power(0.0)))

    def multiplier(self, rows: Rows) -> None:
        """Weights divide φ instead."""

    def derivatives(
        self, rows: Rows, linear: Sequence[Array], information: Information
    ) -> RowDerivatives:
        y, power = rows.y, self._power_at(linear)
        is_certain = np.zeros(len(y), bool) if rows.separated is None else rows.separated[:, 1] > 0
        dispersion = positive(np.where(is_certain, np.inf, linear[1])) / scaled(
            rows.ones(), rows.weights
        )
        glm = GLM(self.link, self.family.with_shape(power))
        loss, (score,), weights = glm.derivatives(rows, linear, information).scaled(1 / dispersion)
        mu = self.link.inverse(linear[0])
        if rows.separated is not None:
            mu = np.where(rows.separated[:, 0], 0.0, mu)
        sums = _exponent(y, mu, dispersion, power - 1)
        some = y > 0
        saturated, of_series = _series(y[some], dispersion[some], power)
        loss[some] -= 2 * saturated
        sums[:, some] += of_series
        by_dispersion, by_power, *bends = sums
        if information == "observed":
            growth = (power - 1) * (2 - power) * times(score, np.log(mu))
            weights |= {(0, 1): score, (0, 2): growth}
            weights |= {(1, 1): -bends[0], (1, 2): -bends[1], (2, 2): -bends[2]}
        elif information:  # both are orthogonal to the mean, and their scores' products stand in
            weights |= {(1, 1): by_dispersion**2, (2, 2): by_power**2}
            weights[1, 2] = by_dispersion * by_power
        scores = [score, by_dispersion, by_power][: len(linear)]
        weights = {pair: weight for pair, weight in weights.items() if max(pair) < len(linear)}
        derivatives = RowDerivatives(loss, scores, weights)
        if rows.separated is not None:
            derivatives = derivatives.held(is_certain)
        if all(_LOWEST < logit < _HIGHEST for logit in linear[2:]):
            return derivatives
        # The power stays at its limit. Any weight for it leaves the others their Newton steps.
        derivatives = derivatives.held(np.full(len(y), True), at=2)
        if information:
            derivatives.weights[2, 2] = rows.ones()
        return derivatives

    def open_ends(self, y: Array) -> tuple[Array, Array]:
        """An infinite φ gives only zeros, whatever the mean."""
        low, high = super().open_ends(y)
        high[:, 1] = y == 0
        padding = [(0, 0), (0, int(self.family.needs_shape))]
        return np.pad(low, padding), np.pad(high, padding)

    def implied(self, y: Array, signs: Array) -> Array:
        """Once the mean or φ makes a zero certain, the other has nothing to say of it."""
        low, high = self.open_ends(y)
        return np.where(signs.any(axis=1, keepdims=True), 1 * high - low, signs)

    def moments(self, rows: Rows, linear: Sequence[Array]) -> Array:
        deviance = self.simpler.derivatives(replace(rows, separated=None), linear, None).loss
        return np.array([rows.total_weights @ deviance, rows.copies.sum(), rows.y.sum()])

    def starts(self, moments: Array) -> Iterator[Start]:
        """A small sample can have a second peak at a low power."""
        require_positives(moments[2])
        log_dispersion = np.log(moments[0] / moments[1])
        if self.family.needs_shape:
            for logit in (0.0, -2.0) if moments[1] <= _SMALL_SAMPLE else (0.0,):
                yield {DISPERSION: [log_dispersion], POWER: [logit]}
        else:
            for step in (0.0, -1.0, 1.0) if self.family.dispersion_ripple else (0.0,):
                yield {DISPERSION: [log_dispersion + step]}

    def family_at(self, constants: Mapping[str, float]) -> ExponentialFamily:
        if POWER not in constants:
            return self.family
        return self.family.with_shape(_power(constants[POWER]))

    def beyond(self, constants: Mapping[str, float]) -> tuple[ExponentialFamily, str] | None:
        logit = constants.get(POWER, 0.0)
        if logit >= _HIGHEST:
            return Gamma(), "The Tweedie power runs to 2, as it can when no response is 0"
        if logit > _LOWEST:
            return None
        if DISPERSION in constants:
            return QuasiPoisson(), "The Tweedie power runs to 1, as it does for counts"
        raise DataError(
            "The Tweedie power runs to 1, where there is no likelihood for dispersion= to use. "
            'Give the power, as in gk.Tweedie(1.5), or use family="gamma" for positive amounts '
            'and "negative_binomial" for counts.'
        )

    def distribution(self, linear: Linear, dispersion: float | Array) -> Distribution:
        family = self.family.with_shape(self._power_at(linear.values))
        return FamilyDistribution(family, self.mean(linear), dispersion * positive(linear.limit(1)))

    def _power_at(self, linear: Sequence[Array]) -> float:
        return self.family.shape_value or _power(np.ravel(linear[2])[0])


# Each of these gives the derivatives of a part of the log density, in s = log φ and in
# t = logit(q), where q is the power less 1: by s, t, ss, st and tt.


def _exponent(y: Array, mu: Array, dispersion: Array, q: float) -> Array:
    """Of (η·y − a(η))/φ, which is −(amount + claims)."""
    amount = times(y, mu**-q) / (q * dispersion)
    claims = mu ** (1 - q) / ((1 - q) * dispersion)
    slope, log_mu = q * (1 - q), np.log(np.where(mu > 0, mu, 1.0))
    # The derivatives of their logarithms by t. The second is the same for both.
    of_amount = -slope * log_mu - (1 - q)
    of_claims = -slope * log_mu + q
    second = slope * (1 - (1 - 2 * q) * log_mu)
    total = amount + claims
    by_t = amount * of_amount + claims * of_claims
    by_tt = amount * of_amount**2 + claims * of_claims**2 + total * second
    return np.array([total, -by_t, -total, by_t, -by_tt])


def _series(y: Array, dispersion: Array, power: float) -> tuple[Array, Array]:
    """The saturated log density; then those of log b(y, φ), which are moments of the claims j."""
    series, q = ClaimSeries(y, dispersion, power), power - 1
    alpha = series.shape
    # A term's log has the derivatives −j(1 + α) by s, and j·first + g(j) by t.
    first = q - alpha * (series.log_scaled + 1 - q)
    second = alpha * (series.log_scaled + 2 * (1 - q)) + (1 + alpha) * q * (1 - q)
    g = series.of_claims(lambda j: j * alpha * special.digamma(j * alpha))
    h = series.of_claims(lambda j: (j * alpha) ** 2 * special.zeta(2, j * alpha))
    g_at_mode, sums = g(series.mode), np.zeros((7, len(y)))
    for claims, term in series.terms():  # about the mode, so that the variances keep their digits
        j = claims - series.mode
        t = j * first + (g(claims) - g_at_mode)
        sums += term * np.array([np.ones_like(j), j, t, j * j, j * t, t * t, h(claims)])
    j, t, jj, jt, tt, mean_h = sums[1:] / sums[0]
    claims = series.mode + j
    by_t = series.mode * first + g_at_mode + t
    mean_g = by_t - claims * first
    return series.log_peak + np.log(sums[0] / y), np.array(
        [
            -(1 + alpha) * claims,
            by_t,
            (1 + alpha) ** 2 * (jj - j * j),
            alpha * claims - (1 + alpha) * (jt - j * t),
            claims * second - mean_g - mean_h + tt - t * t,
        ]
    )
