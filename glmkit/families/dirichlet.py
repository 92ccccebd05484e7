from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from glmkit._util.arrays import Array
from glmkit.families.base import Derivatives, Notation, Violation
from glmkit.families.simplex import INSIDE, Simplex
from glmkit.families.vector import SOFTMAX, VectorFamily, softmax_jacobian
from glmkit.links import Link


@dataclass(frozen=True)
class Dirichlet(Simplex, VectorFamily):
    """Shares that sum to 1, with a softmax mean and one precision."""

    precision: float | None = None

    name = "dirichlet"
    _notation = Notation("1 / ∏ yₖ", "log yₖ", "precision·μₖ", "Σ log Γ(ηₖ) − log Γ(Σ ηₖ)")

    def T(self, y: Array) -> Array:
        return np.log(y)

    def eta(self, mu: Array) -> Array:
        return self._precision * mu

    def sample(self, mu: Array, dispersion: float | Array, rng: np.random.Generator) -> Array:
        draws = rng.gamma(self.eta(mu))
        return np.asarray(draws / draws.sum(axis=-1, keepdims=True))

    def _joint_derivatives(
        self, link: Link, y: Array, linear: Array, observed: bool, closed: Array | None
    ) -> Derivatives:
        mu = SOFTMAX.inverse(linear)
        parts = self._chain(y, self.eta(mu), softmax_jacobian(mu), observed)
        if not observed:
            return parts
        mixed = mu[:, 1:, None] * parts.score[:, None, :]
        bend = parts.score[:, :, None] * np.eye(linear.shape[1]) - mixed - mixed.swapaxes(1, 2)
        return parts._replace(weight=parts.weight - bend)

    def _violations(self, y: Array, trials: Array | None) -> Iterator[Violation]:
        divide = "divide each share by the row's total"
        rule = "a Dirichlet share lies strictly between 0 and 1"
        yield Violation((y < 0) | (y > 1), rule, divide)
        yield Violation((y == 0) | (y == 1), rule, INSIDE)
        yield Violation(np.abs(y.sum(axis=1) - 1) > 1e-6, "the shares must sum to 1", divide)

    def _ratio_name(self, link: Link) -> str | None:
        return "ratio of relative shares"
