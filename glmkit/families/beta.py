from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from glmkit._util.arrays import Array
from glmkit.families.base import Derivatives, Notation, Violation
from glmkit.families.simplex import INSIDE, Simplex
from glmkit.links import Link, Logit


@dataclass(frozen=True)
class Beta(Simplex):
    """A share strictly between 0 and 1: Var = μ(1 − μ)/(1 + precision)."""

    precision: float | None = None

    name = "beta"
    default_link = Logit()
    _title = "beta"
    _notation = Notation(
        "1 / (y·(1 − y))", "(log y, log(1 − y))", "precision·(μ, 1 − μ)", "log B(η₁, η₂)"
    )

    def T(self, y: Array) -> Array:
        return np.stack([np.log(y), np.log1p(-y)], axis=-1)

    def eta(self, mu: Array) -> Array:
        return np.asarray(self._precision * np.stack([mu, 1 - mu], axis=-1))

    def cdf(self, y: Array, mu: Array, dispersion: float | Array = 1.0) -> Array:
        precision = self._precision
        return np.asarray(special.betainc(precision * mu, precision * (1 - mu), np.clip(y, 0, 1)))

    def sample(self, mu: Array, dispersion: float | Array, rng: np.random.Generator) -> Array:
        return rng.beta(self._precision * mu, self._precision * (1 - mu))

    def _joint_derivatives(
        self, link: Link, y: Array, linear: Array, observed: bool, closed: Array | None
    ) -> Derivatives:
        eta = self._precision * np.exp(np.stack(link.log_tails(linear), axis=-1))
        jacobian = link.slope(linear)[:, None, None] * np.array([[1.0], [-1.0]])
        loss, score, weight, shape = self._chain(y, eta, jacobian, observed)
        assert shape is not None
        score, weight = score[:, 0], weight[:, 0, 0]
        if observed:
            weight = weight - score * link.curvature(linear)
        return Derivatives(loss, score, weight, shape._replace(cross=shape.cross[:, 0]))

    def _modelled(self, y: Array) -> Array:
        return y

    def _violations(self, y: Array, trials: Array | None) -> Iterator[Violation]:
        rule = "a beta response lies strictly between 0 and 1"
        yield Violation((y < 0) | (y > 1), rule, "divide percentages by 100")
        yield Violation((y == 0) | (y == 1), rule, INSIDE)

    def _ratio_name(self, link: Link) -> str | None:
        return "odds ratio" if isinstance(link, Logit) else super()._ratio_name(link)
