"""The generalized linear model: a family, a link and one linear predictor."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from glmkit._util.arrays import Array, times
from glmkit.errors import DataError
from glmkit.families.consistency import require_consistent_pieces
from glmkit.likelihoods.base import Information, Likelihood, RowDerivatives, Start
from glmkit.likelihoods.distribution import FamilyDistribution
from glmkit.linalg.rows import MAIN, Rows

# The square of anything beyond this, or its inverse, is lost to floating point.
_LARGEST_ROOT = 1e145


class GLM(Likelihood):
    loss_is_deviance = True

    @cached_property
    def is_canonical(self) -> bool:
        return self.link == self.family.canonical_link

    @property
    def uses_pearson(self) -> bool:
        return self.family.estimates_dispersion

    def derivatives(
        self, rows: Rows, linear: Sequence[Array], information: Information
    ) -> RowDerivatives:
        loss, score, weight = self.terms(rows.y, linear[0], information)
        derivatives = RowDerivatives(loss, [score], {} if weight is None else {(0, 0): weight})
        if rows.separated is None:
            return derivatives
        at_limit = rows.separated[:, 0] != 0
        if at_limit.any():
            mean = self.link.inverse(rows.separated[:, 0] * np.inf)
            limit = FamilyDistribution(self.family, mean, 1.0).scaled_deviance(rows.y)
            derivatives = derivatives._replace(loss=np.where(at_limit, limit, loss)).held(at_limit)
        return derivatives

    def terms(
        self, y: Array, linear: Array, information: Information
    ) -> tuple[Array, Array, Array | None]:
        """The unit deviance, the score (y − μ)·μ′/V(μ) and the working weight μ′²/V(μ)."""
        family, link = self.family, self.link
        mu = link.inverse(linear)
        residual = family.T(y) - mu
        deviance = family.unit_deviance(y, mu)
        if self.is_canonical:
            scale = family.canonical_scale
            weight = scale**2 * family.variance(scale * linear) if information else None
            return deviance, scale * residual, weight
        slope = link.slope(linear)
        root_variance = family.root_variance(mu)
        root_weight = times(slope, 1 / root_variance)
        score = times(residual, root_weight / root_variance)
        weight = root_weight * root_weight if information else None
        if information == "observed":
            bend = link.curvature(linear) - slope * family.variance_growth(mu)
            weight = root_weight * root_weight - times(score, bend)
        return deviance, score, weight

    def moments(self, rows: Rows, linear: Sequence[Array]) -> Array:
        y, weights = self.modelled(rows.y), rows.total_weights
        return np.array([weights @ y, weights @ np.abs(y), weights.sum()])

    def starts(self, moments: Array) -> Iterator[Start]:
        """The link of the mean response, or of a valid mean of its size."""
        mean, size = moments[:2] / moments[2]
        low, high = self.mean_range
        if not low < mean < high or not np.isfinite(self.link(mean)):
            mean = (low + high) / 2 if high < np.inf else max(mean, low, 0) + (size or 0.5)
        mean = np.asarray(mean)
        if size:
            self._check_scale(mean, size)
        if not self.family.is_standard:
            require_consistent_pieces(self.family, mean)
        yield {MAIN: [float(self.link(mean))]}

    def _check_scale(self, mean: Array, size: float) -> None:
        """Deviances and weights that underflow would give wrong errors without a sign."""
        slope = self.link.slope(self.link(mean))
        roots = np.abs(np.append(size, slope)) / self.family.root_variance(mean)
        if ((roots < 1 / _LARGEST_ROOT) | (roots > _LARGEST_ROOT)).any():
            raise DataError(
                f"The response's values are about {size:.0e}, a size at which this model's "
                "deviance or weights are beyond floating point. Rescale the column."
            )
