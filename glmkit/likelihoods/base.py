"""A likelihood over several linear predictors: all that the solver asks of a model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple, TypeAlias

import numpy as np

from glmkit._util.arrays import Array, same_attributes
from glmkit.families.base import ExponentialFamily
from glmkit.families.support import ResponseKind, Violation
from glmkit.likelihoods.distribution import Distribution, FamilyDistribution
from glmkit.likelihoods.means import Linear, MeanModel
from glmkit.linalg.rows import Rows, product, scaled
from glmkit.linalg.stack import Pairs
from glmkit.links import Identity

#: "expected" may be any stand-in that is never indefinite. None asks for no weights.
Information: TypeAlias = Literal["observed", "expected"] | None
#: By part: a constant for each of its predictors, or a target for each row.
Start: TypeAlias = Mapping[str, Sequence[float] | Callable[[Rows], Array]]


class RowDerivatives(NamedTuple):
    """For each row: −2·log density up to a constant, and the log density's derivatives."""

    loss: Array
    #: The first derivative in each linear predictor.
    scores: list[Array]
    #: The working weights: minus the second derivatives, or their expectation.
    weights: Pairs

    def scaled(self, factor: Array | None) -> "RowDerivatives":
        if factor is None:
            return self
        weights = {pair: weight * factor for pair, weight in self.weights.items()}
        return RowDerivatives(self.loss * factor, [s * factor for s in self.scores], weights)

    def held(self, rows: Array, at: int | None = None) -> "RowDerivatives":
        """With no derivative on `rows` in the predictor `at`, or in any."""

        def cleared(values: Array, *predictors: int) -> Array:
            return np.where(rows, 0.0, values) if at is None or at in predictors else values

        scores = [cleared(score, a) for a, score in enumerate(self.scores)]
        weights = {pair: cleared(weight, *pair) for pair, weight in self.weights.items()}
        return RowDerivatives(self.loss, scores, weights)


@dataclass(frozen=True, eq=False)
class Likelihood(MeanModel, ABC):
    """A subclass gives `derivatives` and `starts`. The defaults suit one mean and one link."""

    family: ExponentialFamily

    #: Whether the loss is the deviance. If not, it is −2·log density less `saturated`.
    loss_is_deviance: ClassVar[bool] = False
    #: Whether a predictor's limit can be best overall though it is worse for some rows.
    has_soft_limits: ClassVar[bool] = False
    #: Whether every start must be tried, since peaks can differ.
    is_multimodal: ClassVar[bool] = False
    #: The information behind the standard errors when the model has several parts.
    information_of_parts: ClassVar[Information] = "observed"
    #: Whether tests may hold a constant shape at its estimate, as R does with θ.
    is_shape_orthogonal: ClassVar[bool] = False

    @property
    def title(self) -> str:
        return self.family.title

    @property
    def response_kind(self) -> ResponseKind:
        return self.family.response_kind

    @property
    def takes_trials(self) -> bool:
        return self.family.takes_trials

    @cached_property
    def mean_range(self) -> tuple[float, float]:
        lows, highs = zip(self.family.mean_range, self.link.mean_range, strict=True)
        return max(lows), min(highs)

    def modelled(self, y: Array) -> Array:
        return self.family.modelled(y)

    def violations(self, y: Array, trials: Array | None) -> Iterator[Violation]:
        yield from self.family.violations(y, trials)
        if not self.family.is_standard:
            shares, dispersion = (y, 1.0) if trials is None else (y / trials, 1 / trials)
            valid = np.isfinite(self.family.saturated_log_density(shares, dispersion))
            yield Violation(~valid, f"that is outside the support of {self.title}")

    # The solver's questions

    @abstractmethod
    def derivatives(
        self, rows: Rows, linear: Sequence[Array], information: Information
    ) -> RowDerivatives:
        """Before `multiplier` and frequencies. Margins in `rows.separated` are at their limits."""

    def multiplier(self, rows: Rows) -> Array | None:
        """The factor on one observation's log density."""
        return rows.precision

    @property
    def is_canonical(self) -> bool:
        """Whether the observed information is the expected."""
        return False

    @property
    def is_linear(self) -> bool:
        """Whether the loss is a sum of squares in the main coefficients, as the Gaussian's is."""
        return isinstance(self.link, Identity) and self.family.canonical_link == self.link

    def informative(self, part: str, rows: Rows) -> Array:
        """1 on the rows that say anything of a part's coefficients, else 0."""
        return rows.ones()

    @property
    def simpler(self) -> "Likelihood | None":
        """A likelihood over some of the parts, whose rough fit starts them."""
        return None

    @abstractmethod
    def moments(self, rows: Rows, linear: Sequence[Array]) -> Any:
        """Sums over one block for `starts`, given the predictors of `simpler`."""

    @abstractmethod
    def starts(self, moments: Any) -> Iterator[Start]:
        """For the parts that `simpler` lacks, the best bet first."""

    # Separation sends some margins, which are linear in the predictors, to infinity.

    def margins(self, y: Array, change: Sequence[Array]) -> Array:
        """What a change of the predictors does to them, with axes (row, margin)."""
        return np.column_stack(np.broadcast_arrays(*change))

    def open_ends(self, y: Array) -> tuple[Array, Array]:
        """Which margins may go to −∞, and which to ∞. The others must stay finite."""
        target = self.link(np.clip(self.modelled(y), *self.link.mean_range))[:, None]
        return target == -np.inf, target == np.inf

    def implied(self, y: Array, signs: Array) -> Array:
        """The margins that head for a limit, with those that cease to matter once they do."""
        return signs

    # After the fit

    @property
    def uses_pearson(self) -> bool:
        """Whether φ is left out of the likelihood, to be estimated from Pearson's statistic."""
        return False

    def without(self, parts: Collection[str]) -> "Likelihood | None":
        """What this becomes when some parts vanish at a limit. None if they cannot."""
        return None if parts else self

    def is_like(self, other: "Likelihood") -> bool:
        """Whether both are one model of the response, whatever their formulas."""
        ours, theirs = self.family, other.family
        same = type(ours) is type(theirs) and same_attributes(ours, theirs)
        return same and self.title == other.title and self.link == other.link

    def beyond(self, constants: Mapping[str, float]) -> tuple[ExponentialFamily, str] | None:
        """If a shape has run out of this family: the family that it ran into, and why."""
        return None

    def family_at(self, constants: Mapping[str, float]) -> ExponentialFamily:
        """The family, with what the constant parts have estimated."""
        return self.family

    def size(self, rows: Rows) -> Array | None:
        """What divides φ in a row's own distribution. Weights do only where φ is a parameter."""
        return rows.precision if self.family.estimates_dispersion else rows.trials

    def distribution(self, linear: Linear, dispersion: float | Array) -> Distribution:
        """Of each row's response. `dispersion` is Pearson's φ, or 1, over the row's `size`."""
        return FamilyDistribution(self.family, self.mean(linear), dispersion)

    def saturated(self, rows: Rows, dispersion: float) -> float:
        """One block's log-likelihood where the loss is 0."""
        if not self.loss_is_deviance:
            return 0.0
        size = self.size(rows)
        terms = self.family.saturated_log_density(
            rows.y, dispersion / (1 if size is None else size)
        )
        weights = None if self.family.estimates_dispersion else rows.weights
        return float(scaled(terms, product(weights, rows.frequencies)).sum())
