"""What is known of the coefficients and the effects, at the peak of the marginal likelihood."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from glmkit._util.arrays import Array
from glmkit.errors import DataError
from glmkit.linalg.bordered import Bordered, Factored
from glmkit.linalg.rows import MAIN
from glmkit.solvers.curvature import Curvature, curvature
from glmkit.solvers.laplace import Expansion, Laplace
from glmkit.solvers.mixed import MixedSolution


@dataclass(frozen=True)
class Posterior:
    """Coefficients are those of the solution's whole stack."""

    solution: MixedSolution
    #: Whether the main coefficients are independent of the variances, as a Gaussian model's are.
    is_linear: bool

    @cached_property
    def curvature(self) -> Curvature:
        """As in mgcv, the smoothness of the curves counts as known."""
        peak, effects = self.solution.peak, self.solution.effects
        curves = range(len(effects.components), len(peak.laplace.components))
        return curvature(peak.laplace, peak.mode, curves, self.is_linear)

    def covariance(self) -> Array:
        """Integrated coefficients take the variances as known, and the others allow for them."""
        solution, (laplace, expansion, factor) = self.solution, self._system
        covariance = np.zeros((solution.stack.size, solution.stack.size))
        if not (solution.peak.laplace.is_restricted or self.is_linear):
            free = solution.places[solution.peak.laplace.outer]
            covariance[np.ix_(free, free)] = self.curvature.covariance
            return covariance
        inner, outer = self._inner, solution.places[laplace.outer]
        first = len(factor.rest_covariance) - len(inner)
        covariance[np.ix_(inner, inner)] = factor.rest_covariance[first:, first:]
        if len(outer):
            roots = solution.peak.mode.roots
            followed = factor.solve(laplace.transposed_times(roots, expansion.crossed))
            slopes = np.zeros((len(covariance), len(outer)))
            slopes[inner] = -laplace.times(roots, followed)[solution.effects.size :]
            slopes[outer] = np.eye(len(outer))
            covariance += (
                slopes @ self.curvature.covariance[-len(outer) :, -len(outer) :] @ slopes.T
            )
        return covariance

    def covariance_slopes(self) -> Array | None:
        """How a linear model's covariance moves with the variances, for Satterthwaite's method."""
        if (slopes := self.curvature.main_slopes) is None:
            return None
        size, main = self.solution.stack.size, self.solution.places[self._system[0].main]
        whole = np.zeros((len(slopes), size, size))
        whole[:, main[:, None], main] = slopes
        return whole

    def information(self) -> tuple[Bordered, Array]:
        """Among the random effects, and between them and the coefficients."""
        laplace, expansion, _ = self._system
        count = self.solution.effects.size
        crossed = np.zeros((count, self.solution.stack.size))
        crossed[:, self._inner] = expansion.inner.beside_head(count)
        crossed[:, self.solution.places[laplace.outer]] = expansion.crossed[:count]
        return expansion.inner.head(count), crossed

    def effective_df(self) -> list[float]:
        """Of each component: how much of its effects the data has decided, not the prior."""
        laplace, _, factor = self._system
        kept = (1 - np.einsum("lii->li", factor.inverse_blocks(c)) for c in laplace.components)
        return [max(float(each.sum()), 0.0) for each in kept]

    def reference_df(self) -> list[float]:
        """Of each curve's wiggles: tr(2F − F²), where the effective degrees of freedom are tr F."""
        laplace, _, factor = self._system
        lead, count = factor.eliminated.shape[0], self.solution.effects.size
        wiggles = slice(count - lead, laplace.size - lead)
        kept = 1 - np.square(factor.rest_inverse[wiggles, wiggles]).sum(axis=0)
        curves = laplace.components[len(self.solution.effects.components) :]
        return [max(float(kept[c.start - count :][: c.levels].sum()), 0.0) for c in curves]

    def gram(self, columns: range) -> Array:
        """XᵀWX of some columns of the main design. Those that were dropped get 0."""
        basis, rest = self.solution.stack.bases[MAIN], self._system[1].inner.rest
        units = np.zeros((basis.columns, len(columns)))
        units[columns] = np.eye(len(columns))
        working, first = basis.from_design(units)[self._inner], len(rest) - len(self._inner)
        return np.asarray(working.T @ rest[first:, first:] @ working)

    @property
    def _inner(self) -> Array:
        return np.append(self.solution.wiggles, self.solution.places[self._system[0].main])

    @cached_property
    def _system(self) -> tuple[Laplace, Expansion, Factored]:
        """With the main coefficients among the effects, and the information that errors use."""
        peak = self.solution.peak
        laplace, mode = replace(peak.laplace, is_restricted=True), peak.mode
        wanted = "expected" if self.is_linear else self.solution.problem.information
        for information in (wanted, "expected"):
            expansion = laplace.expansion(mode.effects, mode.coef, information)
            if expansion and (factor := expansion.inner.factor(laplace.components, mode.roots)):
                return laplace, expansion, factor
        raise DataError(
            "The random effects leave the other coefficients undetermined. If the response never "
            "varies within a group, analyse one row for each group."
        )
