"""The Dirichlet likelihood, shared by the Dirichlet family and its two-class case, the beta."""

import numpy as np
from scipy import special

from glmkit._util.arrays import Array
from glmkit.errors import GlmkitError, require_positive
from glmkit.families.base import Derivatives, ExponentialFamily, ShapeDerivatives
from glmkit.links import Link

INSIDE = (
    "move the shares inside with (y·(n − 1) + 1/k)/n for n rows and k classes, "
    'or use family="quasibinomial", which allows 0 and 1'
)


class Simplex(ExponentialFamily):
    """T = log of the shares, η = precision × their means, a = Σ log Γ(η) − log Γ(Ση)."""

    precision: float | None
    mean_range = (0.0, 1.0)
    _outcome = "shares"
    _shape_name = "precision"
    _shape_is_orthogonal = False

    def __post_init__(self) -> None:
        if self.precision is not None:
            require_positive("precision", self.precision)

    @property
    def _precision(self) -> float:
        if self.precision is None:
            raise GlmkitError("precision is not known yet. Give it, or use the family of a fit.")
        return self.precision

    def log_b(self, y: Array, dispersion: float | Array = 1.0) -> Array:
        return np.asarray(-self.T(y).sum(axis=-1))

    def a(self, eta: Array) -> Array:
        return np.asarray(special.gammaln(eta).sum(axis=-1) - special.gammaln(eta.sum(axis=-1)))

    def mean(self, eta: Array) -> Array:
        return np.asarray(special.digamma(eta) - special.digamma(eta.sum(axis=-1, keepdims=True)))

    def variance(self, eta: Array) -> Array:
        own = special.zeta(2, eta)[..., None] * np.eye(eta.shape[-1])
        return np.asarray(own - special.zeta(2, eta.sum(axis=-1))[..., None, None])

    def unit_deviance(self, y: Array, mu: Array) -> Array:
        t = self.T(y)
        return np.asarray(2 * (self._peak(t) - self._exponent(t, self.eta(mu))))

    def _exponent(self, t: Array, eta: Array) -> Array:
        return np.asarray((eta * t).sum(axis=-1) - self.a(eta))

    def _peak(self, t: Array) -> Array:
        """The best mean for one row is near its shares but not at them: Newton finds it."""
        eta = self._precision * np.exp(t) + 0.5
        eta *= self._precision / eta.sum(axis=-1, keepdims=True)
        for _ in range(100):
            pull, give = t - special.digamma(eta), 1 / special.zeta(2, eta)
            level = (pull * give).sum(axis=-1, keepdims=True) / give.sum(axis=-1, keepdims=True)
            change = (pull - level) * give / eta
            eta = eta * (1 + change / np.maximum(1, -2 * change.min(axis=-1, keepdims=True)))
            if np.abs(change).max(initial=0) < 1e-8:
                break
        return self._exponent(t, eta)

    def _saturated_log_density(self, y: Array, dispersion: float | Array) -> Array:
        return self.log_b(y) + self._peak(self.T(y))

    def _deviation(self, mu: Array) -> Array:
        return np.asarray(np.sqrt(mu * (1 - mu) / (1 + self._precision)))

    def _check_pieces(self, mu: Array) -> None:
        """Here `eta` takes the mean of y rather than of T(y), so the usual identity is not due."""

    def _with_shape(self, shape: float | None) -> ExponentialFamily:
        if shape == np.inf:
            raise GlmkitError(
                "The model fits the shares exactly, so their precision is infinite. "
                "Use fewer terms or more rows."
            )
        return type(self)(10.0 if shape is None else shape)  # type: ignore[call-arg]

    def _shape_moments(self, y: Array, mu: Array) -> tuple[Array, Array]:
        return mu * (1 - mu), (y - mu) ** 2

    def _derivatives(
        self, link: Link, y: Array, linear: Array, observed: bool, closed: Array | None = None
    ) -> Derivatives:
        return self._joint_derivatives(link, y, linear, observed, closed)._replace(shape=None)

    def _chain(self, y: Array, eta: Array, jacobian: Array, observed: bool) -> Derivatives:
        """Carry the derivatives in η to the linear predictors and the log-precision.

        The caller adds its link's curvature to the observed weight.
        """
        t, jacobian = self.T(y), self._precision * jacobian
        residual, spread = t - self.mean(eta), special.zeta(2, eta)
        score = np.einsum("nj,nja->na", residual, jacobian)
        own = (eta * residual).sum(axis=1)
        cross = np.einsum("nj,nja->na", spread * eta, jacobian)
        total = self._precision**2 * special.zeta(2, self._precision)
        information = (spread * eta**2).sum(axis=1) - total
        if observed:
            cross, information = cross - score, information - own
        return Derivatives(
            -2 * (self.log_b(y) + self._exponent(t, eta)),
            score,
            np.einsum("nja,nj,njb->nab", jacobian, spread, jacobian),
            ShapeDerivatives(own, cross, information),
        )
