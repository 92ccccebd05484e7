"""The negative binomial with log θ as a second linear predictor."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from glmkit._util.arrays import Array
from glmkit._util.calculus import digamma_tail, trigamma_tail
from glmkit.families import NegativeBinomial, Poisson
from glmkit.likelihoods.base import Information, Likelihood, RowDerivatives, Start
from glmkit.likelihoods.discrete import PoissonGLM
from glmkit.likelihoods.dispersion import DISPERSION, WithShape, positive
from glmkit.likelihoods.glm import GLM
from glmkit.linalg.rows import Rows

# θ this many times the mean count is all but Poisson, yet its score still has digits.
_NEARLY_POISSON = 1e8


class NegativeBinomialLikelihood(WithShape):
    has_soft_limits = True
    is_shape_orthogonal = True

    @property
    def simpler(self) -> PoissonGLM:
        return PoissonGLM(self.link, Poisson())

    def without(self, parts: Collection[str]) -> Likelihood | None:
        return self.simpler if set(parts) == {DISPERSION} else super().without(parts)

    def derivatives(
        self, rows: Rows, linear: Sequence[Array], information: Information
    ) -> RowDerivatives:
        y, log_theta = rows.y, linear[1]
        if rows.separated is not None:
            log_theta = np.where(rows.separated[:, 1], rows.separated[:, 1] * np.inf, log_theta)
        theta = positive(log_theta)
        family = self.family.with_shape(theta)
        assert isinstance(family, NegativeBinomial)
        deviance, (score,), weights = GLM(self.link, family).derivatives(rows, linear, information)
        mu = self.link.inverse(linear[0])
        excess = (y - mu) / (mu + theta)
        tails = digamma_tail(theta) - digamma_tail(y + theta)
        own = theta * (family.log_growth(y, mu) - excess + tails)
        if information == "observed":
            bend = trigamma_tail(theta) - trigamma_tail(y + theta) - excess**2 / (y + theta)
            weights |= {(0, 1): -score * mu / (mu + theta), (1, 1): theta**2 * bend - own}
        elif information:  # θ is orthogonal to the mean; its squared score stands in for a series
            weights[1, 1] = own**2
        loss = deviance - 2 * family.saturated_log_density(y, 1.0)
        derivatives = RowDerivatives(loss, [score, own], weights)
        if rows.separated is None:
            return derivatives
        return derivatives.held((rows.separated[:, 0] != 0) | (rows.separated[:, 1] != 0), at=1)

    def open_ends(self, y: Array) -> tuple[Array, Array]:
        """θ = ∞ is the Poisson, and θ = 0 gives only zeros."""
        low, high = super().open_ends(y)
        low[:, 1] = y == 0
        high[:, 1] = True
        return low, high

    def moments(self, rows: Rows, linear: Sequence[Array]) -> Array:
        y, mu = rows.y, self.link.inverse(linear[0])
        terms = (mu**2, (y - mu) ** 2 - y, y, rows.ones())
        return np.array([rows.total_weights @ term for term in terms])

    def starts(self, moments: Array) -> Iterator[Start]:
        """By moments. One dominant row can hide a better peak, so small values stand by."""
        squares, excess, total, count = moments
        nearly_poisson = _NEARLY_POISSON * max(total / count, 1.0)
        guess = min(squares / excess, nearly_poisson) if excess > 0 else nearly_poisson
        for theta in (guess, 3.0, 0.3):
            yield {DISPERSION: [np.log(theta)]}
