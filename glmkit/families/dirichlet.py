from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from glmkit._util.arrays import Array, by_row
from glmkit.families.simplex import INSIDE, Simplex
from glmkit.families.support import ResponseKind, Violation
from glmkit.links import Softmax


@dataclass(frozen=True)
class Dirichlet(Simplex):
    """Shares that sum to 1, with a softmax mean and one precision."""

    precision: float | None = None

    name = "dirichlet"
    response_kind = ResponseKind.SHARES
    default_link = Softmax()

    def T(self, y: Array) -> Array:
        return np.log(y)

    def eta(self, mu: Array) -> Array:
        return mu * by_row(np.asarray(self._shape), mu)

    def root_variance(self, mu: Array) -> Array:
        return np.asarray(np.sqrt(mu * (1 - mu) / (1 + by_row(np.asarray(self._shape), mu))))

    def sample(self, mu: Array, dispersion: float | Array, rng: np.random.Generator) -> Array:
        draws = rng.gamma(self.eta(mu))
        return np.asarray(draws / draws.sum(axis=-1, keepdims=True))

    def violations(self, y: Array, trials: Array | None) -> Iterator[Violation]:
        divide = "divide each share by the row's total"
        rule = "a Dirichlet share lies strictly between 0 and 1"
        yield Violation((y < 0) | (y > 1), rule, divide)
        yield Violation((y == 0) | (y == 1), rule, INSIDE)
        yield Violation(np.abs(y.sum(axis=1) - 1) > 1e-6, "the shares must sum to 1", divide)
