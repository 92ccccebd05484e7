"""The beta and Dirichlet likelihoods, at a given precision or with its log as a predictor."""

from collections.abc import Iterator, Sequence
from itertools import combinations_with_replacement

import numpy as np
from scipy import special

from glmkit._util.arrays import Array
from glmkit.families.base import ExponentialFamily
from glmkit.likelihoods.base import Information, Likelihood, RowDerivatives, Start
from glmkit.likelihoods.dispersion import DISPERSION, WithShape, positive
from glmkit.likelihoods.means import Linear
from glmkit.likelihoods.softmax import SoftmaxMean
from glmkit.linalg.rows import MAIN, Rows

# Any moderate precision gives means that are good enough to start from.
_FIRST_PRECISION = 10.0
_HIGHEST_START = 1e13


def _by_chain_rule(
    family: ExponentialFamily,
    y: Array,
    mu: Array,
    jacobian: Array,
    linear: Sequence[Array],
    information: Information,
) -> RowDerivatives:
    """From η = precision·μ to the predictors. The caller adds its link's curvature."""
    count = jacobian.shape[2]
    is_free = len(linear) > count
    precision = positive(linear[count]) if is_free else np.asarray(family.shape_value)
    eta = precision[..., None] * mu
    jacobian = precision[..., None, None] * jacobian
    slopes = [*np.moveaxis(jacobian, 2, 0), eta][: len(linear)]
    t = family.T(y)
    residual = t - family.mean(eta)
    scores = [(residual * slope).sum(axis=1) for slope in slopes]
    weights = {}
    if information:
        spread = special.zeta(2, eta)
        for a, b in combinations_with_replacement(range(len(slopes)), 2):
            weights[a, b] = (slopes[a] * spread * slopes[b]).sum(axis=1)
    if information and is_free:
        weights[count, count] -= precision**2 * special.zeta(2, precision)
        for a in range(count + 1) if information == "observed" else ():
            weights[a, count] -= scores[a]
    log_density = family.log_b(y) + (eta * t).sum(axis=1) - family.a(eta)
    return RowDerivatives(-2 * log_density, scores, weights)


class BetaLikelihood(Likelihood):
    def derivatives(
        self, rows: Rows, linear: Sequence[Array], information: Information
    ) -> RowDerivatives:
        mu = np.exp(np.stack(self.link.log_tails(linear[0]), axis=-1))
        jacobian = self.link.slope(linear[0])[:, None, None] * np.array([[1.0], [-1.0]])
        found = _by_chain_rule(self.family, rows.y, mu, jacobian, linear, information)
        if information == "observed":
            found.weights[0, 0] -= found.scores[0] * self.link.curvature(linear[0])
        return found

    def moments(self, rows: Rows, linear: Sequence[Array]) -> Array:
        return np.array([rows.total_weights @ rows.y, rows.total_weights.sum()])

    def starts(self, moments: Array) -> Iterator[Start]:
        yield {MAIN: [float(self.link(moments[0] / moments[1]))]}


class DirichletLikelihood(SoftmaxMean):
    def against_first(
        self, rows: Rows, linear: Sequence[Array], information: Information
    ) -> RowDerivatives:
        means = Linear(linear[: self.classes - 1])
        mu = self.mean(means)
        jacobian = self.mean_jacobian(means)
        found = _by_chain_rule(self.family, rows.y, mu, jacobian, linear, information)
        scores = found.scores
        for a, b in found.weights if information == "observed" else ():
            if b < self.classes - 1:
                bend = scores[a] * (a == b) - mu[:, a + 1] * scores[b] - mu[:, b + 1] * scores[a]
                found.weights[a, b] -= bend
        return found


class _FreePrecision(WithShape):
    information_of_parts = "expected"  # as in betareg

    def moments(self, rows: Rows, linear: Sequence[Array]) -> Array:
        mu = self.mean(Linear(linear))
        terms = (mu * (1 - mu), (rows.y - mu) ** 2)
        return np.array([np.sum(rows.total_weights @ term) for term in terms])

    def starts(self, moments: Array) -> Iterator[Start]:
        yield {DISPERSION: [np.log(moments[0] / max(moments[1], moments[0] / _HIGHEST_START))]}


class BetaWithPrecision(_FreePrecision, BetaLikelihood):
    @property
    def simpler(self) -> Likelihood:
        return BetaLikelihood(self.link, self.family.with_shape(_FIRST_PRECISION))


class DirichletWithPrecision(_FreePrecision, DirichletLikelihood):
    @property
    def simpler(self) -> Likelihood:
        family = self.family.with_shape(_FIRST_PRECISION)
        return DirichletLikelihood(self.link, family, self.classes)
