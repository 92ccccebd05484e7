"""Links between a mean μ and a linear predictor."""

from abc import ABC, abstractmethod

import numpy as np
from scipy import special

from glmkit._util.arrays import Array, same_attributes
from glmkit._util.calculus import derivative
from glmkit.errors import require_choice

__all__ = [
    "CLogLog",
    "Cauchit",
    "Identity",
    "Inverse",
    "InverseSquared",
    "Link",
    "Log",
    "Logit",
    "Probit",
    "Sqrt",
]


class Link(ABC):
    """g(μ) = linear predictor. A subclass needs only `__call__` and `inverse`.

    Attributes
    ----------
    name : str
        What tables and messages call it. By default it is the name of the class.
    mean_range : (float, float)
        The open interval of means that the link allows.

    Examples
    --------
    >>> class CubeRoot(Link):
    ...     def __call__(self, mu):
    ...         return np.cbrt(mu)
    ...     def inverse(self, linear):
    ...         return linear**3
    >>> CubeRoot().slope(np.array([2.0])).round(6)
    array([12.])
    """

    name = ""
    mean_range = (-np.inf, np.inf)
    #: Whether the linear predictor is a pure number, or carries the response's units.
    unitless = False

    def __init_subclass__(cls) -> None:
        cls.name = vars(cls).get("name", cls.__name__)

    @abstractmethod
    def __call__(self, mu: Array) -> Array:
        """The linear predictor that gives this mean."""

    @abstractmethod
    def inverse(self, linear: Array) -> Array:
        """The mean that this linear predictor gives."""

    def slope(self, linear: Array) -> Array:
        """μ′, the derivative of the mean in the linear predictor."""
        return derivative(self.inverse, linear)

    def curvature(self, linear: Array) -> Array:
        """μ″/μ′."""
        return np.asarray(derivative(self.inverse, linear, 2) / self.slope(linear))

    def log_tails(self, linear: Array) -> tuple[Array, Array]:
        """log μ and log(1 − μ), for probabilities."""
        mu = self.inverse(linear)
        return np.log(mu), np.log1p(-mu)

    def hazards(self, linear: Array) -> tuple[Array, Array]:
        """μ′/μ and μ′/(1 − μ), for probabilities."""
        slope, (log_mu, log_rest) = self.slope(linear), self.log_tails(linear)
        return slope * np.exp(-log_mu), slope * np.exp(-log_rest)

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other) and same_attributes(self, other)

    def __hash__(self) -> int:
        return hash(type(self))

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class Identity(Link):
    name = "identity"

    def __call__(self, mu: Array) -> Array:
        return mu

    def inverse(self, linear: Array) -> Array:
        return linear

    def slope(self, linear: Array) -> Array:
        return np.ones_like(linear)

    def curvature(self, linear: Array) -> Array:
        return np.zeros_like(linear)


class _Power(Link):
    power: float
    mean_range = (0.0, np.inf)

    def __call__(self, mu: Array) -> Array:
        return np.power(mu, self.power)

    def inverse(self, linear: Array) -> Array:
        return np.power(linear, 1 / self.power)

    def slope(self, linear: Array) -> Array:
        return np.power(linear, 1 / self.power - 1) / self.power

    def curvature(self, linear: Array) -> Array:
        return (1 / self.power - 1) / linear


class Inverse(_Power):
    name = "inverse"
    power = -1.0
    mean_range = (-np.inf, np.inf)


class InverseSquared(_Power):
    name = "inverse_squared"
    power = -2.0


class Sqrt(_Power):
    name = "sqrt"
    power = 0.5


class Log(Link):
    name = "log"
    mean_range = (0.0, np.inf)
    unitless = True

    def __call__(self, mu: Array) -> Array:
        return np.log(mu)

    def inverse(self, linear: Array) -> Array:
        return np.exp(linear)

    def slope(self, linear: Array) -> Array:
        return np.exp(linear)

    def curvature(self, linear: Array) -> Array:
        return np.ones_like(linear)

    def log_tails(self, linear: Array) -> tuple[Array, Array]:
        return linear, np.where(linear < -1, np.log1p(-np.exp(linear)), np.log(-np.expm1(linear)))

    def hazards(self, linear: Array) -> tuple[Array, Array]:
        return np.ones_like(linear), 1 / np.expm1(-linear)


class _Probability(Link):
    mean_range = (0.0, 1.0)
    unitless = True


class Logit(_Probability):
    name = "logit"

    def __call__(self, mu: Array) -> Array:
        return np.asarray(special.logit(mu))

    def inverse(self, linear: Array) -> Array:
        return np.asarray(special.expit(linear))

    def slope(self, linear: Array) -> Array:
        return self.inverse(linear) * self.inverse(-linear)

    def curvature(self, linear: Array) -> Array:
        return -np.tanh(linear / 2)

    def log_tails(self, linear: Array) -> tuple[Array, Array]:
        return special.log_expit(linear), special.log_expit(-linear)

    def hazards(self, linear: Array) -> tuple[Array, Array]:
        return self.inverse(-linear), self.inverse(linear)


class Probit(_Probability):
    name = "probit"

    def __call__(self, mu: Array) -> Array:
        return np.asarray(special.ndtri(mu))

    def inverse(self, linear: Array) -> Array:
        return np.asarray(special.ndtr(linear))

    def slope(self, linear: Array) -> Array:
        return np.asarray(np.exp(-(linear**2) / 2 - np.log(2 * np.pi) / 2))

    def curvature(self, linear: Array) -> Array:
        return -linear

    def log_tails(self, linear: Array) -> tuple[Array, Array]:
        return special.log_ndtr(linear), special.log_ndtr(-linear)

    def hazards(self, linear: Array) -> tuple[Array, Array]:
        scale, z = np.sqrt(2 / np.pi), linear / np.sqrt(2)
        return scale / special.erfcx(-z), scale / special.erfcx(z)


class CLogLog(_Probability):
    name = "cloglog"

    def __call__(self, mu: Array) -> Array:
        return np.log(-np.log1p(-mu))

    def inverse(self, linear: Array) -> Array:
        return -np.expm1(-np.exp(linear))

    def slope(self, linear: Array) -> Array:
        return np.asarray(np.exp(linear - np.exp(linear)))

    def curvature(self, linear: Array) -> Array:
        return -np.expm1(linear)

    def log_tails(self, linear: Array) -> tuple[Array, Array]:
        rate = np.exp(linear)
        small = linear + np.log(special.exprel(-rate))
        return np.where(linear < 0, small, np.log1p(-np.exp(-rate))), -rate

    def hazards(self, linear: Array) -> tuple[Array, Array]:
        rate = np.exp(linear)
        return 1 / special.exprel(rate), rate


class Cauchit(_Probability):
    name = "cauchit"

    def __call__(self, mu: Array) -> Array:
        return np.where(mu < 0.5, -1 / np.tan(np.pi * mu), 1 / np.tan(np.pi * (1 - mu)))

    def inverse(self, linear: Array) -> Array:
        return np.arctan2(1, -linear) / np.pi

    def slope(self, linear: Array) -> Array:
        return np.asarray(1 / (np.pi * (1 + linear**2)))

    def curvature(self, linear: Array) -> Array:
        return np.asarray(-2 * linear / (1 + linear**2))

    def log_tails(self, linear: Array) -> tuple[Array, Array]:
        return np.log(self.inverse(linear)), np.log(self.inverse(-linear))


class Softmax(_Probability):
    """Log-odds against the first class. Classes run along the last axis."""

    name = "softmax"

    def __call__(self, mu: Array) -> Array:
        return np.log(mu[..., 1:] / mu[..., :1])

    def inverse(self, linear: Array) -> Array:
        return np.exp(self.log_probabilities(linear))

    def log_probabilities(self, linear: Array, closed: Array | None = None) -> Array:
        """`closed` marks the classes that separation has ruled out of a row."""
        scores = with_reference(linear)
        if closed is not None:
            scores[closed] = -np.inf
        scores -= scores.max(axis=-1, keepdims=True)
        # The leader's 1 stays out of the sum, or a nearly certain row would lose its digits.
        leads = scores == 0
        rest = (np.exp(scores) - leads).sum(axis=-1, keepdims=True)
        scores -= np.log1p(rest + (leads.sum(axis=-1, keepdims=True) - 1))
        return scores


def with_reference(linear: Array) -> Array:
    """Scores for every class, the first at 0. Column-major, so that sums over classes are fast."""
    scores = np.zeros((*linear.shape[:-1], linear.shape[-1] + 1), order="F")
    scores[..., 1:] = linear
    return scores


LINKS: dict[str, Link] = {
    link.name: link
    for link in (
        *(Identity(), Log(), Logit(), Probit(), CLogLog(), Cauchit()),
        *(Inverse(), InverseSquared(), Sqrt(), Softmax()),
    )
}


def as_link(link: str | Link | type[Link]) -> Link:
    if isinstance(link, type) and issubclass(link, Link):
        return link()
    if isinstance(link, Link):
        return link
    name = link.lower() if isinstance(link, str) else link
    require_choice("link", name, LINKS)
    return LINKS[name]
