"""The left side of a formula. Each kind of response learns, checks and words itself."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from glmkit._util.arrays import Array
from glmkit.data.columns import Columns, Labels, Level
from glmkit.data.sources import Source
from glmkit.data.text import as_numbers
from glmkit.errors import DataError, GlmkitError, listing
from glmkit.families.support import Violation
from glmkit.formula.expression import Call
from glmkit.formula.scope import Scope
from glmkit.formula.terms import Expression, parse_formula
from glmkit.likelihoods.base import Likelihood
from glmkit.likelihoods.means import MeanModel
from glmkit.linalg.blocks import Blocks
from glmkit.linalg.rows import Rows
from glmkit.links import Link, Log, Logit
from glmkit.model.roles import SHIFTS

# So many rows are enough to show that most counts are not just 0 or 1.
_FIRST_ROWS = 200


class Coded(NamedTuple):
    y: Array
    trials: Array | None
    weights: Array | None


class Evidence(NamedTuple):
    """What a response is learned from."""

    scope: Scope
    blocks: Blocks[Columns]
    model: MeanModel
    source: Source
    roles: Mapping[str, str]
    event: Any
    #: The label that the user wants first.
    reference: Any


@dataclass(frozen=True)
class Response:
    """An amount: one number for each row."""

    expression: Expression
    #: The labels of a categorical response. Of two, the second is the event.
    labels: tuple[Level, ...] | None = None
    #: R's other form of binomial: shares, whose weights are their trials.
    weighted_shares: bool = False
    #: What a family for counts was given, if not counts or rates: "indicator" or "amount".
    holds: str | None = None

    #: Whether it counts events, and so has probabilities rather than a density.
    is_discrete: ClassVar[bool] = False
    #: Whether each outcome is one of a few classes.
    is_classifier: ClassVar[bool] = False
    #: Whether y and its mean have a column for each class.
    is_vector: ClassVar[bool] = False
    losses: ClassVar[tuple[str, ...]] = ("squared", "absolute")
    usual_ratios: ClassVar[Mapping[type[Link], str]] = {Log: "ratio of means"}
    if_overdispersed: ClassVar[str] = "a family with a dispersion"

    @property
    def name(self) -> str:
        return self.expression.name

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the columns in cbind(), if that is what the response is."""
        node, source = self.expression.node, self.expression.source
        if not isinstance(node, Call) or node.function != "cbind":
            return ()
        unnamed = (source[slice(*part.span)].strip("`") for part in node.args)
        return (*unnamed, *(name for name, _ in node.options))

    @property
    def classes(self) -> tuple[Level, ...]:
        """The labels, by their code."""
        return self.labels or self.columns

    @property
    def event(self) -> Level | None:
        """The label whose probability is modelled, if there is just one."""
        return None

    @property
    def is_indicator(self) -> bool:
        """Whether it is 0 or 1 under a family for counts, whose mean is then a risk."""
        return self.holds == "indicator"

    @property
    def ratios(self) -> Mapping[type[Link], str]:
        """What exp(coefficient) means under each link."""
        if self.holds is None:
            return self.usual_ratios
        return {Log: "risk ratio"} if self.is_indicator else Response.usual_ratios

    # Learning and checking

    def learned(self, evidence: Evidence) -> Self:
        """With what the fitted rows show, such as their labels."""
        self._refuse_event(evidence)
        if self.columns:
            raise self._unsuited(evidence.model)
        evidence.blocks.sum(lambda columns: self._check_numeric(evidence, columns))
        return self

    def encode(
        self, scope: Scope, columns: Columns, model: MeanModel, given: Mapping[str, Array | None]
    ) -> Coded:
        """y, checked against the support, with its trials and weights."""
        y = self._numbers(scope, columns, model)
        self._check(columns, y, *model.violations(y, None))
        return Coded(y, None, given["weights"])

    def _numbers(self, scope: Scope, columns: Columns, model: MeanModel) -> Array:
        value = scope.evaluate(self.expression, columns)
        y = as_numbers(value, self.name, columns, f"the {model.title} family")
        return scope.require_finite(self.expression, y, columns)

    def _check(self, columns: Columns, shown: Array, *violations: Violation) -> None:
        for bad, rule, remedy in violations:
            if bad.any():
                at = tuple(np.argwhere(bad)[0])
                name = self.columns[at[1]] if len(at) > 1 else self.name
                raise DataError(
                    f"Column {name!r} has {listing(np.atleast_1d(shown[at]))} in "
                    f"{columns.where(at[0])}, but {rule}. Correct the row"
                    f"{', or ' if remedy else ''}{remedy}."
                )

    def _check_numeric(self, evidence: Evidence, columns: Columns) -> int:
        value = evidence.scope.evaluate(self.expression, columns.take(slice(0, 2)))
        needs = f"the {evidence.model.title} family needs"
        if not isinstance(value, Labels):
            if value.ndim > 1:
                raise DataError(f"{self.name} gives several columns, but {needs} one.")
        elif not any(char.isdigit() for level in value.levels[:50] for char in str(level)):
            better = "bernoulli" if len(value.levels) == 2 else "multinomial"
            raise DataError(
                f"Column {self.name!r} holds the labels {listing(value.levels)}, but {needs} "
                f'numbers. Use family="{better}".'
            )
        return 0

    def _refuse_event(self, evidence: Evidence) -> None:
        if evidence.event is not None:
            raise GlmkitError(
                "event= chooses between the two labels of a yes-or-no response. Leave it out."
            )

    def _unsuited(self, model: MeanModel) -> GlmkitError:
        return GlmkitError(
            f"{self.name} does not suit the {model.title} family. cbind(successes, failures) "
            'needs family="binomial"; more columns need "multinomial" or "dirichlet".'
        )

    # Its values

    def grain(self, dispersion: Array) -> Array | None:
        """The step between a row's possible values, or None if there is none."""
        return None

    def outcome_totals(self, rows: Rows) -> Array:
        """How often each outcome of a discrete response occurs."""
        return np.atleast_1d(rows.repeats @ rows.y)

    def certain(self, rows: Rows, heading: Array) -> Array:
        """Which of the `extremes` separation makes certain, where the mean has this heading."""
        return np.column_stack([heading < 0, heading > 0])

    # Its words. `name` is its label, and `roles` holds the labels of the other columns.

    def extremes(self, roles: Mapping[str, str]) -> list[str]:
        return [f"{self.name} at its lowest", f"{self.name} at its highest"]

    def describe(self, name: str, roles: Mapping[str, str], centre: str) -> str:
        """What is modelled. `centre` is "mean", "median" or "side"."""
        if "exposure" in roles:
            unit = "exposure" if roles["exposure"] == "(exposure)" else roles["exposure"]
            return f"the rate of {name} per unit of {unit}"
        return f"the {centre} of {name}"

    def axis_label(self, name: str, roles: Mapping[str, str], centre: str) -> str:
        return f"{name}, {'rate' if 'exposure' in roles else centre}"


class Count(Response):
    is_discrete = True
    usual_ratios: ClassVar[Mapping[type[Link], str]] = {Log: "rate ratio"}
    if_overdispersed = 'family="negative_binomial" or "quasipoisson"'

    def learned(self, evidence: Evidence) -> Self:
        """With an exposure or an offset its ratios are of rates, whatever its values."""
        super().learned(evidence)
        is_shifted = not evidence.roles.keys().isdisjoint(SHIFTS)
        if is_shifted or parse_formula(self.expression.source, ["."]).offsets:
            return self

        def has_others(columns: Columns) -> bool:
            y = evidence.scope.evaluate(self.expression, columns)
            return isinstance(y, Labels) or bool(((y != 0) & (y != 1)).any())

        def others(columns: Columns) -> int:
            return int(has_others(columns.take(slice(0, _FIRST_ROWS))) or has_others(columns))

        if not evidence.blocks.sum(others):
            return replace(self, holds="indicator")
        is_quasi = isinstance(evidence.model, Likelihood) and not evidence.model.family.has_density
        return replace(self, holds="amount") if is_quasi else self

    def describe(self, name: str, roles: Mapping[str, str], centre: str) -> str:
        if self.is_indicator:
            return f"the risk that {name} = 1"
        return super().describe(name, roles, centre)

    def axis_label(self, name: str, roles: Mapping[str, str], centre: str) -> str:
        return f"Risk of {name}" if self.is_indicator else super().axis_label(name, roles, centre)

    def grain(self, dispersion: Array) -> Array:
        return np.ones_like(dispersion)

    def extremes(self, roles: Mapping[str, str]) -> list[str]:
        return [f"{self.name} = 0", f"{self.name} = 0, which the zero part accounts for"]


class Share(Response):
    usual_ratios: ClassVar[Mapping[type[Link], str]] = {Log: "ratio of means", Logit: "odds ratio"}
