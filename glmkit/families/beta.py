from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from glmkit._util.arrays import Array
from glmkit.families.simplex import INSIDE, Simplex
from glmkit.families.support import ResponseKind, Violation
from glmkit.links import Logit


@dataclass(frozen=True)
class Beta(Simplex):
    """A share strictly between 0 and 1: Var = μ(1 − μ)/(1 + precision)."""

    precision: float | None = None

    name = "beta"
    response_kind = ResponseKind.SHARE
    default_link = Logit()
    title = "beta"

    def T(self, y: Array) -> Array:
        return np.stack([np.log(y), np.log1p(-y)], axis=-1)

    def eta(self, mu: Array) -> Array:
        return np.stack([self._shape * mu, self._shape * (1 - mu)], axis=-1)

    def root_variance(self, mu: Array) -> Array:
        return np.asarray(np.sqrt(mu * (1 - mu) / (1 + self._shape)))

    def cdf(self, y: Array, mu: Array, dispersion: float | Array = 1.0) -> Array:
        precision = self._shape
        return np.asarray(special.betainc(precision * mu, precision * (1 - mu), np.clip(y, 0, 1)))

    def sample(self, mu: Array, dispersion: float | Array, rng: np.random.Generator) -> Array:
        return rng.beta(self._shape * mu, self._shape * (1 - mu))

    def violations(self, y: Array, trials: Array | None) -> Iterator[Violation]:
        rule = "a beta response lies strictly between 0 and 1"
        yield Violation((y < 0) | (y > 1), rule, "divide percentages by 100")
        yield Violation(y == 0, rule, f'allow for zeros with hurdle="~ 1", or {INSIDE}')
        yield Violation(y == 1, rule, INSIDE)
