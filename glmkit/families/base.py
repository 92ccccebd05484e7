"""The exponential family: everything that a fit needs, derived from b, T, η and a."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar, Literal, NamedTuple

import numpy as np

from glmkit._util.arrays import Array, times
from glmkit._util.calculus import derivative
from glmkit.errors import GlmkitError
from glmkit.links import Link, Log, Softmax


class ShapeDerivatives(NamedTuple):
    """Per row, in the log of a shape parameter: score, cross information, own information."""

    score: Array
    cross: Array
    weight: Array


class Derivatives(NamedTuple):
    """Per row: the deviance up to a constant, and the score and weight in the linear predictor."""

    loss: Array
    score: Array
    weight: Array
    shape: ShapeDerivatives | None = None


class Violation(NamedTuple):
    """The responses that break one rule of a family's support."""

    rows: Array
    rule: str
    remedy: str


class Notation(NamedTuple):
    """A family's four pieces, written out for the report."""

    b: str
    T: str
    eta: str
    a: str


class ExponentialFamily(ABC):
    """p(y; η) = b(y, φ)·exp((η·T(y) − a(η))/φ).

    A subclass that defines `b` (or `log_b`), `T`, `eta` and `a` can be fitted: the mean,
    variance, deviance, likelihood and canonical link follow from them. Set
    `estimates_dispersion` if φ is free, and define `cdf` and `sample` for quantile residuals,
    prediction intervals and simulation.

    Examples
    --------
    >>> class Geometric(ExponentialFamily):
    ...     def b(self, y, dispersion=1.0):
    ...         return np.ones_like(y)
    ...     def T(self, y):
    ...         return y
    ...     def eta(self, mu):
    ...         return np.log(mu / (1 + mu))
    ...     def a(self, eta):
    ...         return -np.log1p(-np.exp(eta))
    >>> family = Geometric()
    >>> family.variance(family.eta(np.array([3.0]))).round(5)
    array([12.])
    """

    name: ClassVar[str] = ""
    estimates_dispersion: ClassVar[bool] = False
    mean_range: ClassVar[tuple[float, float]] = (-np.inf, np.inf)

    _title: ClassVar[str] = ""
    _outcome: ClassVar[Literal["amount", "count", "binary", "classes", "shares"]] = "amount"
    _notation: ClassVar[Notation | None] = None
    _has_likelihood: ClassVar[bool] = True
    _takes_trials: ClassVar[bool] = False
    _allows_firth: ClassVar[bool] = False
    #: The canonical link may be a multiple of η, such as the Gamma's 1/μ for η = −1/μ.
    _eta_per_linear: ClassVar[float] = 1.0
    _log_ratio_name: ClassVar[str] = "ratio of means"

    def __init_subclass__(cls) -> None:
        cls.name = vars(cls).get("name", cls.__name__)
        cls._title = vars(cls).get("_title", cls.__name__)

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"

    # The four pieces

    def b(self, y: Array, dispersion: float | Array = 1.0) -> Array:
        """The base measure."""
        return np.exp(self.log_b(y, dispersion))

    def log_b(self, y: Array, dispersion: float | Array = 1.0) -> Array:
        if type(self).b is ExponentialFamily.b:
            raise GlmkitError(f"{self._title} must define b(y) or log_b(y).")
        return np.log(self.b(y, dispersion) if self.estimates_dispersion else self.b(y))

    @abstractmethod
    def T(self, y: Array) -> Array:
        """The sufficient statistic."""

    @abstractmethod
    def eta(self, mu: Array) -> Array:
        """The natural parameter at which T has mean `mu`."""

    @abstractmethod
    def a(self, eta: Array) -> Array:
        """The log-partition function."""

    # What follows from them

    def mean(self, eta: Array) -> Array:
        """E[T] = a′(η)."""
        return derivative(self.a, eta)

    def variance(self, eta: Array) -> Array:
        """Var[T]/φ = a″(η)."""
        return np.asarray(1 / derivative(self.eta, self.mean(eta)))

    @property
    def canonical_link(self) -> Link:
        return CanonicalLink(self)

    @property
    def default_link(self) -> Link:
        return self.canonical_link

    def unit_deviance(self, y: Array, mu: Array) -> Array:
        t, eta = self.T(y), self.eta(mu)
        return np.asarray(2 * (self._peak(t) - (eta * t - self.a(eta))))

    def cdf(self, y: Array, mu: Array, dispersion: float | Array = 1.0) -> Array:
        """P(Y ≤ y)."""
        raise self._lacks("a distribution function", "cdf")

    def sample(self, mu: Array, dispersion: float | Array, rng: np.random.Generator) -> Array:
        """One draw for each mean."""
        raise self._lacks("a way to draw values", "sample")

    def _lacks(self, what: str, method: str) -> GlmkitError:
        if self._has_likelihood:
            return GlmkitError(f"{self._title} has no {method}(), and this needs {what}.")
        return GlmkitError(
            f"The {self._title} family gives only a mean and a variance, and this needs {what}. "
            "Fit a family with a likelihood."
        )

    def _cdf_below(self, y: Array, mu: Array, dispersion: float | Array) -> Array:
        """P(Y < y)."""
        return self.cdf(y - 1 if self._outcome == "count" else y, mu, dispersion)

    def _peak(self, t: Array) -> Array:
        """The largest value of η·t − a(η). On the edge of the support it is a limit."""
        peak = np.full(np.shape(t), np.nan)
        for nudge in (0.0, 1e-13, -1e-13):
            eta = self.eta(t + nudge * np.maximum(np.abs(t), 1))
            peak = np.where(np.isfinite(peak), peak, eta * t - self.a(eta))
        return peak

    def _saturated_log_density(self, y: Array, dispersion: float | Array) -> Array:
        """log p(y) at μ = y. Less deviance/2φ, it is the log-density at any mean."""
        return self.log_b(y, dispersion) + self._peak(self.T(y)) / dispersion

    def _modelled(self, y: Array) -> Array:
        """The quantity whose mean the link models."""
        return self.T(y)

    def _deviation(self, mu: Array) -> Array:
        """√V(μ). It overflows much later than V."""
        return np.asarray(np.sqrt(1 / derivative(self.eta, mu)))

    def _variance_growth(self, mu: Array) -> Array:
        """V′(μ)/V(μ)."""
        return np.asarray(-derivative(self.eta, mu, 2) / derivative(self.eta, mu))

    # What the solver asks

    def _derivatives(
        self, link: Link, y: Array, linear: Array, observed: bool, closed: Array | None = None
    ) -> Derivatives:
        """`closed` marks rows that separation fits exactly; they contribute nothing."""
        parts = self._row_derivatives(link, y, linear, observed)
        if closed is None:
            return parts
        loss, score, weight = (np.where(closed[:, 0], 0.0, part) for part in parts[:3])
        return Derivatives(loss, score, weight)

    def _row_derivatives(self, link: Link, y: Array, linear: Array, observed: bool) -> Derivatives:
        mu = link.inverse(linear)
        residual, loss = self.T(y) - mu, self.unit_deviance(y, mu)
        if self._is_canonical(link):
            scale = self._eta_per_linear
            return Derivatives(loss, scale * residual, scale**2 * self.variance(scale * linear))
        slope, deviation = link.slope(linear), self._deviation(mu)
        root = times(slope, 1 / deviation)
        score, weight = times(residual, root / deviation), root * root
        if observed:
            bend = link.curvature(linear) - slope * self._variance_growth(mu)
            weight = weight - times(score, bend)
        return Derivatives(loss, score, weight)

    def _is_canonical(self, link: Link) -> bool:
        return link == self.canonical_link

    def _check_link(self, link: Link) -> None:
        if isinstance(link, Softmax):
            raise GlmkitError('The softmax link needs family="multinomial" or "dirichlet".')

    def _check_pieces(self, mu: Array) -> None:
        """Catch a subclass whose η and a do not belong together."""
        back = self.mean(self.eta(mu))
        if not np.allclose(back, mu, rtol=1e-6, atol=1e-9):
            raise GlmkitError(
                f"In {self._title}, eta() and a() do not agree: a′(eta(mu)) should be mu, but at "
                f"mu = {mu.item():.6g} it is {back.item():.6g}. eta() takes the mean of T(y)."
            )

    def _means(self, link: Link) -> tuple[float, float]:
        """The open interval of means that both the family and the link allow."""
        ranges = (self.mean_range, link.mean_range)
        return max(low for low, _ in ranges), min(high for _, high in ranges)

    def _bounds(self, link: Link) -> tuple[float, float]:
        """The open interval of linear predictors that give a valid mean."""
        low, high = sorted(link(np.array(self._means(link))).tolist())
        return (low, high) if low < high else (-np.inf, np.inf)

    def _violations(self, y: Array, trials: Array | None) -> Iterator[Violation]:
        """The rules of the support. With `trials`, y counts successes."""
        valid = np.isfinite(self._saturated_log_density(y, 1.0))
        yield Violation(~valid, f"that is outside the support of {self._title}", "")

    def _ratio_name(self, link: Link) -> str | None:
        """What exp(coefficient) means, if anything."""
        return self._log_ratio_name if isinstance(link, Log) else None

    # Separation

    def _edges(self, link: Link, y: Array) -> Array:
        """−1 or 1 where a row is fitted best at a linear predictor of −∞ or ∞, else 0."""
        target = link(np.clip(self._modelled(y), *link.mean_range))
        return np.where(np.isinf(target), np.sign(target), 0.0)

    def _movable(self, link: Link, y: Array) -> Array:
        """Which margins may grow without bound. The others must stay at 0."""
        return np.asarray(self._edges(link, y) != 0)[:, None]

    def _margins(self, link: Link, y: Array, change: Array) -> Array:
        """How far a change of the linear predictor moves each row towards its edge."""
        return np.where(self._edges(link, y) < 0, -change, change)[:, None]

    def _limit(self, link: Link, linear: Array, push: Array) -> Array:
        """The mean at linear + t·push as t grows without bound."""
        return link.inverse(np.where(push == 0, linear, push * np.inf))

    # A shape parameter that is estimated beside the coefficients

    #: The attribute that holds it. None there means "to be estimated".
    _shape_name: ClassVar[str | None] = None
    _shape_is_orthogonal: ClassVar[bool] = True
    #: The simpler family that this one becomes at an infinite shape.
    _limit_family: ClassVar[type | None] = None

    @property
    def _shape(self) -> float | None:
        return getattr(self, self._shape_name) if self._shape_name else None

    @property
    def _needs_shape(self) -> bool:
        return self._shape_name is not None and self._shape is None

    def _with_shape(self, shape: float | None) -> "ExponentialFamily":
        """This family at a shape; for None, at one that serves to start from."""
        return self

    def _shape_moments(self, y: Array, mu: Array) -> tuple[Array, Array]:
        """Per-row terms whose sums, divided, give a first estimate of the shape."""
        raise NotImplementedError

    def _joint_derivatives(
        self, link: Link, y: Array, linear: Array, observed: bool, closed: Array | None
    ) -> Derivatives:
        """As `_derivatives`, with the shape's part, and a loss that compares across shapes."""
        raise NotImplementedError


class CanonicalLink(Link):
    """The link for which the linear predictor is a family's η."""

    name = "canonical"

    def __init__(self, family: ExponentialFamily) -> None:
        self.family = family
        self.mean_range = family.mean_range

    def __call__(self, mu: Array) -> Array:
        return self.family.eta(mu)

    def inverse(self, linear: Array) -> Array:
        return self.family.mean(linear)

    def slope(self, linear: Array) -> Array:
        return self.family.variance(linear)


def fractional(values: Array) -> Array:
    """Where values are not whole numbers, allowing for the rounding of a product."""
    if np.array_equal(whole := np.rint(values), values):
        return np.zeros(values.shape, dtype=bool)
    return np.asarray(np.abs(values - whole) > 1e-7 * np.maximum(np.abs(values), 1))
