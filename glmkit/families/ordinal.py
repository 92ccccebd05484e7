import numpy as np

from glmkit._util.arrays import Array
from glmkit.families.multinomial import Multinomial
from glmkit.families.support import ResponseKind
from glmkit.links import Logit


class Ordinal(Multinomial):
    """Classes in order, with P(Y ≤ j) = F(τⱼ − x·β). y is 1 in the column of the row's class."""

    name = "ordinal"
    title = "ordinal"
    response_kind = ResponseKind.ORDERED
    takes_trials = False
    default_link = Logit()

    def cdf(self, y: Array, mu: Array, dispersion: float | Array = 1.0) -> Array:
        return np.asarray((y * np.cumsum(mu, axis=-1)).sum(axis=-1))

    def just_below(self, y: Array, dispersion: float | Array) -> Array:
        return np.concatenate([y[..., 1:], 0 * y[..., :1]], axis=-1)
