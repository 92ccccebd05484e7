"""What the Dirichlet family shares with its two-class case, the beta."""

import numpy as np
from scipy import special

from glmkit._util.arrays import Array
from glmkit.errors import require_positive
from glmkit.families.base import ExponentialFamily

INSIDE = (
    "move the shares inside with (y·(n − 1) + 1/k)/n for n rows and k classes, "
    'or use family="quasibinomial", which allows 0 and 1'
)
# A Newton step of this share of η is the last.
_SETTLED = 1e-8


class Simplex(ExponentialFamily):
    """T = log of the shares, η = precision × their means, a = Σ log Γ(η) − log Γ(Ση)."""

    precision: float | None
    mean_range = (0.0, 1.0)
    shape_name = "precision"

    def __post_init__(self) -> None:
        if self.precision is not None:
            require_positive("precision", self.precision)

    def log_b(self, y: Array, dispersion: float | Array = 1.0) -> Array:
        return np.asarray(-self.T(y).sum(axis=-1))

    def a(self, eta: Array) -> Array:
        return np.asarray(special.gammaln(eta).sum(axis=-1) - special.gammaln(eta.sum(axis=-1)))

    def mean(self, eta: Array) -> Array:
        return np.asarray(special.digamma(eta) - special.digamma(eta.sum(axis=-1, keepdims=True)))

    def variance(self, eta: Array) -> Array:
        own = special.zeta(2, eta)[..., None] * np.eye(eta.shape[-1])
        return np.asarray(own - special.zeta(2, eta.sum(axis=-1))[..., None, None])

    def modelled(self, y: Array) -> Array:
        return y

    def unit_deviance(self, y: Array, mu: Array) -> Array:
        t = self.T(y)
        return np.asarray(2 * (self._peak(t) - self._exponent(t, self.eta(mu))))

    def _exponent(self, t: Array, eta: Array) -> Array:
        return np.asarray((eta * t).sum(axis=-1) - self.a(eta))

    def _peak(self, t: Array) -> Array:
        """The best mean for one row is near its shares but not at them: Newton finds it."""
        precision = np.asarray(self._shape)[..., None]
        eta = precision * np.exp(t) + 0.5
        eta *= precision / eta.sum(axis=-1, keepdims=True)
        for _ in range(100):
            pull, give = t - special.digamma(eta), 1 / special.zeta(2, eta)
            level = (pull * give).sum(axis=-1, keepdims=True) / give.sum(axis=-1, keepdims=True)
            change = (pull - level) * give / eta
            eta = eta * (1 + change / np.maximum(1, -2 * change.min(axis=-1, keepdims=True)))
            if np.abs(change).max(initial=0) < _SETTLED:
                break
        return self._exponent(t, eta)

    def saturated_log_density(self, y: Array, dispersion: float | Array) -> Array:
        return self.log_b(y) + self._peak(self.T(y))
