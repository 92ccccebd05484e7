"""The binomial and Poisson GLMs, in forms that keep their digits in the tails and are quick."""

import numpy as np
from scipy import special

from glmkit._util.arrays import Array, times
from glmkit.likelihoods.base import Information
from glmkit.likelihoods.glm import GLM

# y·log y − y for small counts.
_PEAKS = special.xlogy(np.arange(256.0), np.arange(256.0) / np.e)
# Below this linear predictor the mean underflows, but its logarithm is at hand.
_UNDERFLOW = -600


class BinomialGLM(GLM):
    def terms(
        self, y: Array, linear: Array, information: Information
    ) -> tuple[Array, Array, Array | None]:
        """Written without 1 − μ, which has no digits left in the upper tail."""
        rest = 1 - y
        has_shares = y @ rest
        if self.is_canonical and not has_shares:
            found = _logistic(rest - y, linear, information)
            if found is not None:
                return found
        peak = special.xlogy(y, y) + special.xlog1py(rest, -y) if has_shares else 0.0
        if self.is_canonical:
            # Seen from the nearer tail, one exponential gives a, its mean and its variance.
            side, size = np.copysign(1.0, linear), np.abs(linear)
            odds = np.exp(-size)
            near = 1 / (1 + odds)
            far = odds * near
            missed = (0.5 + 0.5 * side) - side * y
            deviance = 2 * (np.log1p(odds) + missed * size + peak)
            return deviance, side * (far - missed), near * far if information else None
        log_mu, log_rest = self.link.log_tails(linear)
        up, down = self.link.hazards(linear)
        deviance = 2 * (peak - times(y, log_mu) - times(rest, log_rest))
        pull, drag = times(y, up), times(rest, down)
        if information != "observed":
            return deviance, pull - drag, times(up, down) if information else None
        bend = self.link.curvature(linear)
        return deviance, pull - drag, times(pull, up - bend) + times(drag, down + bend)


def _logistic(
    wrong: Array, linear: Array, information: Information
) -> tuple[Array, Array, Array | None] | None:
    """For yes or no. `wrong` is the sign of a predictor that misses. None if the odds overflow."""
    odds = np.exp(wrong * linear)
    if not odds.max() < np.inf:
        return None
    # This is the inner loop of a logistic fit, so arrays are written over once they have served.
    total = 1 + odds
    missed = odds / total
    # The logarithm, with what rounding took from `total`, is log1p(odds) in half its time.
    lost = np.subtract(odds, total - 1, out=odds)
    loss = np.divide(lost, total, out=lost)
    weight = missed / total if information else None
    loss += np.log(total, out=total)
    loss *= 2
    missed *= wrong
    return loss, np.negative(missed, out=missed), weight


class PoissonGLM(GLM):
    def terms(
        self, y: Array, linear: Array, information: Information
    ) -> tuple[Array, Array, Array | None]:
        if not self.is_canonical:
            return super().terms(y, linear, information)
        mu = np.exp(linear)
        if y.max() < len(_PEAKS) < len(y) and np.array_equal(counts := y.astype(np.intp), y):
            # Small counts lose no digits to η·y − a(η).
            deviance = 2 * (_PEAKS.take(counts) - y * linear + mu)
        else:
            deviance = self.family.unit_deviance(y, mu)
            if linear.min() < _UNDERFLOW:
                from_logs = 2 * (special.xlogy(y, y) - y * linear - y)
                deviance = np.where(linear < _UNDERFLOW, from_logs, deviance)
        return deviance, y - mu, mu if information else None
