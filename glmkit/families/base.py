"""The exponential family: everything that a fit needs, derived from b, T, η and a."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import ClassVar

import numpy as np

from glmkit._util.arrays import Array, quiet, same_attributes
from glmkit._util.calculus import derivative
from glmkit.errors import GlmkitError
from glmkit.families.support import ResponseKind, Violation
from glmkit.links import Link, as_link

_EXPONENT = ("T", "eta", "a")
_PIECES = ("b", "log_b", *_EXPONENT)
#: What a subclass may restate, so long as it agrees with the pieces.
DERIVED = ("mean", "variance", "unit_deviance")
#: Each closed form, and the pieces that it stands in for.
_CLOSED_FORMS = {
    "b": ("log_b",),
    "log_b": ("b",),
    **dict.fromkeys([*DERIVED, "modelled", "_peak"], _EXPONENT),
    **dict.fromkeys(["canonical_link", "canonical_scale"], ("eta",)),
    **dict.fromkeys(["root_variance", "variance_growth"], _EXPONENT),
    **dict.fromkeys(["saturated_log_density", "cdf", "sample"], _PIECES),
}
# A step off the edge of the support, as a share of T.
_NUDGE = 1e-13


class ExponentialFamily(ABC):
    """p(y; η) = b(y, φ)·exp((η·T(y) − a(η))/φ).

    A subclass that defines `b` (or `log_b`), `T`, `eta` and `a` can be fitted: the mean,
    variance, deviance, likelihood and canonical link follow from them. A subclass that overrides
    one of these pieces loses the closed forms that it would inherit, and is fitted as written.

    Attributes
    ----------
    name : str
    estimates_dispersion : bool
        Whether φ is free. Then `b` takes it as a second argument.
    mean_range : (float, float)
        The open interval of valid means.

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

    #: The name within a sentence.
    title: ClassVar[str] = ""
    response_kind: ClassVar[ResponseKind] = ResponseKind.AMOUNT
    takes_trials: ClassVar[bool] = False
    has_density: ClassVar[bool] = True
    #: η over the canonical link, such as −1 for the Gamma's link 1/μ.
    canonical_scale: ClassVar[float] = 1.0
    #: The attribute, such as "theta", that holds a shape. None there asks for its estimate.
    shape_name: ClassVar[str | None] = None
    #: Whether all the mathematics is glmkit's own, so that hand-derived formulas hold.
    is_standard: ClassVar[bool] = True
    #: The pieces and closed forms that the user wrote.
    overrides: ClassVar[frozenset[str]] = frozenset()

    def __init_subclass__(cls) -> None:
        cls.name = vars(cls).get("name", cls.__name__)
        cls.title = vars(cls).get("title", cls.__name__)
        for name in ("default_link", "canonical_link"):
            if isinstance(link := getattr(cls, name), str | type):
                setattr(cls, name, as_link(link))
        owner = {name: _owner(cls, name) for name in (*_PIECES, *_CLOSED_FORMS)}
        users = {name for name, kind in owner.items() if not is_built_in(kind)}
        for name, pieces in _CLOSED_FORMS.items():
            depth = cls.__mro__.index(owner[name])
            if any(cls.__mro__.index(owner[piece]) < depth for piece in users & set(pieces)):
                setattr(cls, name, vars(ExponentialFamily)[name])
        cls.is_standard = not users - {"cdf", "sample", *DERIVED}
        defaults = vars(ExponentialFamily)
        cls.overrides = frozenset(n for n in users if getattr(cls, n) is not defaults[n])

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"

    # The four pieces

    def b(self, y: Array, dispersion: float | Array = 1.0) -> Array:
        """The base measure."""
        return np.exp(self._written("log_b")(y, dispersion))

    def log_b(self, y: Array, dispersion: float | Array = 1.0) -> Array:
        """The logarithm of the base measure. Define either this or `b`."""
        b = self._written("b")
        return np.log(b(y, dispersion) if self.estimates_dispersion else b(y))

    def _written(self, name: str) -> Callable[..., Array]:
        """The nearest `b` or `log_b` that does not just call the other, as super() may need."""
        for kind in type(self).__mro__:
            if vars(kind).get(name) not in (None, vars(ExponentialFamily)[name]):
                return vars(kind)[name].__get__(self)  # type: ignore[no-any-return]
        raise GlmkitError(f"{self.title} must define b(y) or log_b(y).")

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
        """Var[T]/φ = a″(η). It takes η, not the mean."""
        return np.asarray(1 / derivative(self.eta, self.mean(eta)))

    def root_variance(self, mu: Array) -> Array:
        """√V(μ). It overflows much later than V."""
        return np.asarray(np.sqrt(1 / derivative(self.eta, mu)))

    def variance_growth(self, mu: Array) -> Array:
        """V′(μ)/V(μ)."""
        return np.asarray(-derivative(self.eta, mu, 2) / derivative(self.eta, mu))

    @property
    def canonical_link(self) -> Link:
        """The link whose linear predictor is η, or a multiple of it."""
        return CanonicalLink(self)

    @property
    def default_link(self) -> Link:
        """The link of a fit that names none."""
        return self.canonical_link

    def modelled(self, y: Array) -> Array:
        """The quantity whose mean the link models."""
        return self.T(y)

    @property
    def transforms_response(self) -> bool:
        """Whether the mean that is modelled is that of some T(y) other than y."""
        probe = np.array([0.0, 0.5, 1.0, 3.0])
        with np.errstate(all="ignore"):
            return not self.is_standard and not np.array_equal(self.modelled(probe), probe)

    @quiet
    def unit_deviance(self, y: Array, mu: Array) -> Array:
        """Twice the log-density lost by using `mu` in place of the best mean for y, at φ = 1."""
        t = self.T(y)
        eta = self.eta(mu)
        return np.asarray(2 * (self._peak(t) - (eta * t - self.a(eta))))

    def saturated_log_density(self, y: Array, dispersion: float | Array) -> Array:
        """log p(y) at the best mean for y. Less deviance/2φ, it is the log-density at any mean."""
        return self.log_b(y, dispersion) + self._peak(self.T(y)) / dispersion

    def _peak(self, t: Array) -> Array:
        """The largest value of η·t − a(η). On the edge of the support it is a limit."""
        peak = np.full(np.shape(t), np.nan)
        for nudge in (0.0, _NUDGE, -_NUDGE):
            eta = self.eta(t + nudge * np.maximum(np.abs(t), 1))
            peak = np.where(np.isfinite(peak), peak, eta * t - self.a(eta))
        return peak

    # The distribution

    def cdf(self, y: Array, mu: Array, dispersion: float | Array = 1.0) -> Array:
        """P(Y ≤ y). Quantile residuals and prediction intervals need it."""
        raise self._lacks("a distribution function", "cdf")

    def sample(self, mu: Array, dispersion: float | Array, rng: np.random.Generator) -> Array:
        """One draw for each mean. Simulation needs it."""
        raise self._lacks("a way to draw values", "sample")

    def just_below(self, y: Array, dispersion: float | Array) -> Array:
        """The value at which `cdf` gives P(Y < y)."""
        return y

    def violations(self, y: Array, trials: Array | None) -> Iterator[Violation]:
        """The rules of the support, and who breaks them. With `trials`, y counts successes."""
        yield from ()

    def _lacks(self, what: str, method: str) -> GlmkitError:
        if self.has_density:
            return GlmkitError(f"{self.title} has no {method}(), and this needs {what}.")
        return GlmkitError(
            f"The {self.title} family gives only a mean and a variance, and this needs {what}. "
            "Fit a family with a likelihood."
        )

    @property
    def dispersion_ripple(self) -> float | None:
        """If the likelihood can have several peaks in φ: a step of log φ that misses none."""
        return None

    # The shape

    @property
    def shape_value(self) -> float | None:
        """θ, the precision or the like, if the family has one and it is known."""
        return getattr(self, self.shape_name) if self.shape_name else None

    @property
    def needs_shape(self) -> bool:
        """Whether the shape is yet to be estimated."""
        return self.shape_name is not None and self.shape_value is None

    def with_shape(self, value: float | Array | None) -> "ExponentialFamily":
        """This family at another shape, which may differ by row."""
        other = copy.copy(self)
        vars(other)[str(self.shape_name)] = value
        return other

    @property
    def _shape(self) -> float:
        if (value := self.shape_value) is None:
            raise GlmkitError(
                f"{self.shape_name} is not known yet. Give it, or use the family of a fit."
            )
        return value


def is_built_in(kind: type) -> bool:
    """Whether glmkit wrote this class."""
    return kind.__module__.startswith("glmkit.families")


def _owner(kind: type, name: str) -> type:
    return next(base for base in kind.__mro__ if name in vars(base))


class CanonicalLink(Link):
    """The link for which the linear predictor is a family's η."""

    name = "canonical"

    def __init__(self, family: ExponentialFamily) -> None:
        self.family = family
        self.mean_range = family.mean_range

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, CanonicalLink) or type(self.family) is not type(other.family):
            return False
        return same_attributes(self.family, other.family)

    __hash__ = Link.__hash__

    def __call__(self, mu: Array) -> Array:
        return self.family.eta(mu)

    def inverse(self, linear: Array) -> Array:
        mean = self.family.mean(linear)
        if not np.isinf(linear).any():
            return mean
        # No derivative can be taken at a limit. There the mean is where η is infinite.
        low, high = self.mean_range
        ends = np.array([0.0, 1.0])
        with np.errstate(all="ignore"):
            etas = self(ends)
        low, high = ends[etas == -np.inf].max(initial=low), ends[etas == np.inf].min(initial=high)
        return np.where(np.isinf(linear), np.where(linear < 0, low, high), mean)

    def slope(self, linear: Array) -> Array:
        return self.family.variance(linear)
