"""From linear predictors to a mean: all that predicting needs of a model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from glmkit._util.arrays import Array
from glmkit.families.support import ResponseKind, Violation
from glmkit.linalg.rows import MAIN
from glmkit.links import Link

# Two rates within this share of each other are one.
_TIED_RATES = 1e-9


def heading(difference: Array, size: Array) -> Array:
    """The sign of a difference between rates of about this size, or 0 if they are tied."""
    return np.asarray(np.sign(difference) * (np.abs(difference) > _TIED_RATES * size))


class Linear(NamedTuple):
    """Each linear predictor on some rows. A constant one is a scalar."""

    values: Sequence[Array]
    #: Under separation, the fit is the limit of values + t·rates as t grows.
    rates: Sequence[Array] | None = None

    def limit(self, at: int = 0) -> Array:
        """One predictor, infinite where separation drives it."""
        if self.rates is None:
            return self.values[at]
        return np.where(self.rates[at] == 0, self.values[at], np.copysign(np.inf, self.rates[at]))

    def is_finite(self, at: int = 0) -> Array:
        return np.asarray(True if self.rates is None else self.rates[at] == 0)


class Quantity(NamedTuple):
    """The words for a part."""

    name: str
    #: What the linear predictor is.
    predictor: str
    #: What exp(coefficient) is.
    ratio: str | None
    #: What rows have where the part's predictor is −∞, and where it is ∞.
    limits: tuple[str, str]
    #: The model that is left at each limit, unless that is the one without this part.
    remains: tuple[str, str] = ("", "")


@dataclass(frozen=True, eq=False)
class MeanModel:
    """By default, the mean is the inverse link of the first predictor."""

    link: Link

    #: False if the mean draws on several predictors.
    is_inverse_link: ClassVar[bool] = True
    #: Whether the main part has a predictor for each class, or for each but the first.
    by_class: ClassVar[bool] = False
    #: A constant part that takes the place of the main part's intercept.
    intercept_part: ClassVar[str | None] = None
    #: Whether any two numbers, such as −1 and 1, may be the labels of a yes-or-no response.
    takes_any_labels: ClassVar[bool] = False
    #: What the prediction is of the response.
    centre: ClassVar[str] = "mean"

    @property
    def title(self) -> str:
        """The name within a sentence."""
        raise NotImplementedError

    @property
    def response_kind(self) -> ResponseKind:
        raise NotImplementedError

    @property
    def takes_trials(self) -> bool:
        return False

    @property
    def mean_range(self) -> tuple[float, float]:
        """The open interval of valid means."""
        return self.link.mean_range

    @property
    def predictors(self) -> tuple[str, ...]:
        """The part to which each linear predictor belongs."""
        return (MAIN,)

    @property
    def mean_parts(self) -> tuple[str, ...]:
        """The parts whose formulas bear on the mean."""
        return (MAIN,)

    @property
    def links(self) -> dict[str, Link]:
        """What each part's linear predictor is the link of."""
        return {MAIN: self.link}

    @property
    def quantities(self) -> dict[str, Quantity]:
        """What each part models. The response has the words for the main one, as a rule."""
        return {}

    def rows_in_words(self, part: str) -> str:
        """The rows from which a part is estimated."""
        return "every row"

    def with_classes(self, count: int) -> Self:
        """This model, once the response has shown how many classes it has."""
        return self

    def symmetric(self, is_symmetric: bool = True) -> Self:
        """With a linear predictor for every class, so that none is a reference; or without."""
        return self

    def predicted_classes(self, classes: Sequence[Any]) -> list[Any]:
        """Those that have a linear predictor, where the main part is `by_class`."""
        return list(classes[-self.predictors.count(MAIN) :])

    @cached_property
    def bounds(self) -> tuple[float, float]:
        """The open interval in which the first predictor gives a valid mean."""
        low, high = sorted(self.link(np.array(self.mean_range)).tolist())
        return (low, high) if low < high else (-np.inf, np.inf)

    @property
    def is_bounded(self) -> bool:
        return self.bounds != (-np.inf, np.inf)

    def violations(self, y: Array, trials: Array | None) -> Iterator[Violation]:
        """The rules for the response, and the rows that break each."""
        yield from ()

    def modelled(self, y: Array) -> Array:
        """The quantity whose mean is modelled."""
        return y

    def mean(self, linear: Linear) -> Array:
        """A value for each row, or a column for each class."""
        return self.link.inverse(linear.limit())

    def mean_jacobian(self, linear: Linear) -> Array:
        """∂mean/∂predictor, with axes (row, class, predictor)."""
        jacobian = np.zeros((len(linear.values[0]), 1, len(linear.values)))
        jacobian[:, 0, 0] = np.where(linear.is_finite(), self.link.slope(linear.values[0]), 0.0)
        return jacobian


class Median(MeanModel):
    """Least absolute deviations: the linear predictor is the median. There is no likelihood."""

    title = "median"
    centre = "median"
    response_kind = ResponseKind.AMOUNT


class SignRule(MeanModel):
    """A halfspace: the event where the linear predictor is not negative."""

    title = "halfspace"
    centre = "side"
    takes_any_labels = True
    response_kind = ResponseKind.BINARY
