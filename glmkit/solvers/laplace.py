"""Laplace's approximation to the marginal likelihood, and its exact gradient.

The effects are b = Λu, for standard normal u. At the mode of u, −2·log-likelihood is

    loss + |u|² + log|ΛᵀZᵀWZΛ + I|

where W holds the observed weights. For a Gaussian response this is exact. A restricted likelihood
(REML) integrates the main coefficients out too, as effects with a flat prior.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from glmkit._util.arrays import Array
from glmkit.likelihoods.base import Information
from glmkit.linalg.bordered import Bordered, Component, Factored, times
from glmkit.linalg.rows import MAIN
from glmkit.solvers.effect_sums import determinant_slopes, effect_sums
from glmkit.solvers.objective import Objective
from glmkit.solvers.steps import LOSS_ROUNDING

#: The Newton decrement at which a mode is as good as it can be.
EXACT = 1e-16
# A decrement below this that has stopped shrinking is rounding error.
_STALLED_DECREMENT = 1e-7
#: The gradient needs Λ⁻¹, so no standard deviation is below this share of its component's unit.
FLOOR = 1e-5
_MOST_STEPS = 100
_MOST_HALVINGS = 40

Roots = Sequence[Array]


class Expansion(NamedTuple):
    """The loss to second order. Inner are the effects and the integrated coefficients."""

    loss: float
    inner_score: Array
    outer_score: Array
    inner: Bordered
    #: The information between the inner and the outer, and among the outer.
    crossed: Array
    outer: Array


@dataclass(frozen=True)
class Mode:
    #: For each component, a square root of its covariance; and the one in use, with its floor.
    roots: Roots
    floored: Roots
    coef: Array
    #: u, and b.
    standard: Array
    effects: Array
    expansion: Expansion
    factor: Factored
    #: The Newton step that is left, and the fall that it promises.
    step: Array
    decrement: float
    #: False where the expected information had to stand in, which is not at a mode.
    is_observed: bool

    @property
    def penalized_loss(self) -> float:
        return float(self.expansion.loss + self.standard @ self.standard)

    @property
    def value(self) -> float:
        """−2·log-likelihood, up to a constant."""
        return self.penalized_loss - self.decrement + self.factor.log_determinant

    @property
    def noise(self) -> float:
        """How far off `value` may be, by rounding, by the floor and by the step that is left."""
        count = len(self.standard)
        rounding = 10 * LOSS_ROUNDING * (abs(self.expansion.loss) + count)
        return float(rounding + FLOOR**2 * count + np.sqrt(self.decrement * count))


class Gradient(NamedTuple):
    #: Of `Mode.value` in each component's covariance, and in the outer coefficients.
    covariances: list[Array]
    outer: Array


@dataclass(frozen=True)
class Laplace:
    objective: Objective
    components: tuple[Component, ...]
    is_restricted: bool

    @property
    def size(self) -> int:
        """How many effects there are."""
        return int(self.components[-1].span.stop)

    @cached_property
    def main(self) -> Array:
        """The main part's coefficients that separation has left free. They come first."""
        free = self.objective.free
        return np.asarray(free[free < self.objective.stack.span(MAIN).stop])

    @property
    def integrated(self) -> Array:
        return self.main if self.is_restricted else self.main[:0]

    @property
    def outer(self) -> Array:
        return self.objective.free[len(self.integrated) :]

    def times(self, roots: Roots, values: Array) -> Array:
        return times(self.components, roots, values)

    def transposed_times(self, roots: Roots, values: Array) -> Array:
        return times(self.components, [root.T for root in roots], values)

    def expansion(self, effects: Array, coef: Array, information: Information) -> Expansion | None:
        """One pass over the rows. None if some mean is not valid."""
        stack, integrated, outer = self.objective.stack, self.integrated, self.outer
        sums = self.objective.rows.sum(
            partial(effect_sums, self.objective, effects, coef, information)
        )
        if sums is None or not np.isfinite(sums.score).all():
            return None
        crossed, square = np.zeros((self.size, stack.size)), stack.square(sums.products)
        for a, product in sums.crossed.items():
            crossed[:, stack.spans[a]] = stack.bases[stack.predictors[a]].reduce(product.T).T
        lead, below = sums.border.shape[0], square[integrated]
        beside = crossed[:, integrated]
        rest = np.vstack(
            [
                np.hstack([sums.others.matrix(), beside[lead:]]),
                np.hstack([beside[lead:].T, below[:, integrated]]),
            ]
        )
        return Expansion(
            float(sums.loss),
            *self._split(sums.score),
            Bordered.of(sums.blocks, [sums.border, beside[:lead]], rest),
            np.vstack([crossed[:, outer], below[:, outer]]),
            square[np.ix_(outer, outer)],
        )

    def units(self, expansion: Expansion) -> list[float]:
        """For each component, the standard error of a typical effect if it were a fixed one."""
        diagonal = np.abs(expansion.inner.diagonal())
        return [float(1 / np.sqrt(diagonal[each.span].mean() or 1.0)) for each in self.components]

    def near(self, known: Mode, roots: Roots, coef: Array, tol: float = EXACT) -> Mode | None:
        """The mode at other parameters, from where the expansion at a known one puts it."""
        floored = list(map(_floored, roots, self.units(known.expansion)))
        if (guess := self.extrapolate(known, floored, coef)) is None:
            return self.mode(roots, floored, coef, np.zeros(self.size), tol)
        coef = coef.copy()
        coef[self.integrated] = known.coef[self.integrated] + guess[0][self.size :]
        return self.mode(roots, floored, coef, guess[0][: self.size], tol)

    def extrapolate(self, known: Mode, roots: Roots, coef: Array) -> tuple[Array, float] | None:
        """With no pass: the mode of the expansion, and its value up to a constant."""
        expansion = known.expansion
        if (factor := expansion.inner.factor(self.components, roots)) is None:
            return None
        effects = np.append(known.effects, np.zeros(len(self.integrated)))
        moved = expansion.crossed @ (coef - known.coef)[self.outer]
        score = expansion.inner_score - moved + expansion.inner.dot(effects)
        solved = factor.solve(score := self.transposed_times(roots, score))
        return solved, factor.log_determinant - float(score @ solved)

    def mode(
        self, roots: Roots, floored: Roots, coef: Array, standard: Array, tol: float = EXACT
    ) -> Mode | None:
        """Penalised IRLS, from this start. None if it finds no mode."""
        current, previous = self._point(roots, floored, coef, standard), np.inf
        for _ in range(_MOST_STEPS):
            if current is None:
                return None
            has_stalled = previous / 4 < current.decrement < _STALLED_DECREMENT
            if current.decrement <= tol or has_stalled:
                return current if current.is_observed else None
            previous, current = current.decrement, self._line_search(current)
        return None

    def gradient(self, mode: Mode) -> Gradient:
        """One pass. The mode moves with the parameters, and the determinant with the mode."""
        factor, floored = mode.factor, mode.floored
        variances = factor.row_variances(self._expand if self.is_restricted else np.asarray)
        slopes = partial(determinant_slopes, self.objective, mode.effects, mode.coef, variances)
        inner, outer = self._split(self.objective.rows.sum(partial(slopes, self.is_restricted)))
        adjoint = factor.solve(self.transposed_times(floored, inner))
        standard, covariances = mode.standard + mode.step[: self.size], []
        for component, root in zip(self.components, floored, strict=True):
            own = component.of(standard)
            moments = (component.of(adjoint) - own) @ own.T
            moments += component.levels * np.eye(component.width)
            moments -= factor.inverse_blocks(component).sum(axis=0)
            inverse = np.linalg.inv(root)
            covariances.append(inverse.T @ (moments + moments.T) @ inverse / 2)
        pull = mode.expansion.crossed.T @ self.times(floored, 2 * mode.step - adjoint)
        return Gradient(covariances, outer - 2 * mode.expansion.outer_score + pull)

    def main_covariance(self, mode: Mode) -> Array:
        """Of the main coefficients, if all the other parameters were known."""
        count = len(self.main)
        if self.is_restricted:
            inverse = mode.factor.rest_inverse
            return inverse[len(inverse) - count :, len(inverse) - count :]
        crossed = self.transposed_times(mode.floored, mode.expansion.crossed[:, :count])
        information = mode.expansion.outer[:count, :count] - crossed.T @ mode.factor.solve(crossed)
        return np.linalg.inv(information)

    def _split(self, values: Array) -> tuple[Array, Array]:
        """From the effects and all the coefficients, to the inner and the outer."""
        of_coef = values[self.size :]
        return np.append(values[: self.size], of_coef[self.integrated]), of_coef[self.outer]

    def _expand(self, values: Array) -> Array:
        basis, count = self.objective.stack.bases[MAIN], len(values) - len(self.main)
        main = np.zeros((basis.rank, *values.shape[1:]))
        main[self.main] = values[count:]
        return np.concatenate([values[:count], basis.expand(main)])

    def _point(
        self, roots: Roots, floored: Roots, coef: Array, standard: Array, below: float = np.inf
    ) -> Mode | None:
        """None if it is not valid, or if its penalised loss is not `below` this."""
        effects = self.times(floored, standard)
        for information in ("observed", "expected"):
            expansion = self.expansion(effects, coef, information)
            if expansion is None or not expansion.loss + standard @ standard <= below:
                return None
            if (factor := expansion.inner.factor(self.components, floored)) is not None:
                score = self.transposed_times(floored, expansion.inner_score)
                score[: self.size] -= standard
                step = factor.solve(score)
                state = expansion, factor, step, abs(float(score @ step)), information == "observed"
                return Mode(roots, floored, coef, standard, effects, *state)
        return None

    def _line_search(self, current: Mode) -> Mode | None:
        step, loss = current.step, current.penalized_loss
        below = loss + LOSS_ROUNDING * abs(loss)
        if current.decrement < _STALLED_DECREMENT:  # too short for the loss to judge
            below = np.inf
        for _ in range(_MOST_HALVINGS):
            coef = current.coef.copy()
            coef[self.integrated] += step[self.size :]
            standard = current.standard + step[: self.size]
            if trial := self._point(current.roots, current.floored, coef, standard, below):
                return trial
            step = step / 2
        return None


def _floored(root: Array, unit: float) -> Array:
    """Along its principal axes, in which a tiny deviation keeps its digits."""
    axes, deviations, _ = np.linalg.svd(root)
    return np.asarray(axes * np.maximum(deviations, FLOOR * unit))
