"""Responses that fall into classes: yes or no, several labels, or shares of a whole."""

from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar, Self

import numpy as np

from glmkit._util import limits
from glmkit._util.arrays import Array
from glmkit.data.columns import Columns, Level, sort_levels
from glmkit.data.text import disguise, first_non_number, numbers_advice
from glmkit.errors import (
    DataError,
    DataWarning,
    GlmkitError,
    LimitError,
    joined,
    listing,
    quote,
    warn,
)
from glmkit.families.support import ResponseKind, Violation
from glmkit.formula.expression import Call, Name, Node
from glmkit.formula.factors import FactorSummary, find_level, level_positions, warn_of_look_alikes
from glmkit.formula.scope import Scope
from glmkit.likelihoods.means import MeanModel
from glmkit.linalg.rows import Rows
from glmkit.links import CLogLog, Link, Log, Logit, Softmax
from glmkit.model.response import Coded, Count, Evidence, Response, Share


class _Labelled(Response):
    is_discrete = True
    is_classifier = True

    def _summary(self, evidence: Evidence, as_factor: bool) -> FactorSummary:
        def summarise(columns: Columns) -> FactorSummary:
            read = evidence.scope.labels if as_factor else evidence.scope.evaluate
            return FactorSummary.of(self.name, read(self.expression, columns), as_factor)

        summary: FactorSummary = evidence.blocks.sum(summarise)
        return summary

    def _with_labels(self, labels: tuple[Level, ...], evidence: Evidence, most: int) -> Self:
        if len(labels) > limits.CLASSES:
            raise LimitError(
                f"{self.name!r} has more than {limits.CLASSES} distinct values, the limit on "
                "classes. Pool them, or use a family for numbers."
            )
        if not 2 <= len(labels) <= most:
            advice = 'Correct the stray ones, or use family="multinomial".'
            if len(labels) < 2:
                advice = "There is nothing to model."
            if disguise(labels) and self.name in evidence.scope.columns:
                examples = evidence.blocks.sum(lambda block: [first_non_number(self.name, block)])
                advice = numbers_advice(examples[0])
            raise DataError(
                f"Column {self.name!r} should have two labels, but has {listing(labels)}. {advice}"
            )
        warn_of_look_alikes(self.name, labels)
        return replace(self, labels=labels)

    def _codes(self, scope: Scope, columns: Columns) -> Array:
        assert self.labels is not None
        found = scope.labels(self.expression, columns)
        codes = level_positions(found.levels, self.labels)[found.codes]
        if (codes < 0).any():
            at = int((codes < 0).argmax())
            raise DataError(
                f"Column {self.name!r} has {quote(found.levels[found.codes[at]])} in "
                f"{columns.where(at)}, but the model knows only {listing(self.labels)}. Correct "
                "the row."
            )
        return np.asarray(codes)

    def _check_cbind(self, evidence: Evidence) -> None:
        self._refuse_event(evidence)
        if evidence.reference is not None:
            raise GlmkitError("The first column in cbind() is the reference. Reorder them instead.")
        if "trials" in evidence.roles:
            raise GlmkitError("cbind() already gives the trials. Leave out trials=.")
        if (count := len(self.columns)) > limits.CLASSES:
            raise LimitError(
                f"cbind() has {count} columns; the limit on classes is {limits.CLASSES}."
            )


class Binary(_Labelled):
    losses = ("zero_one", "squared", "absolute", "logistic", "cross_entropy")
    usual_ratios: ClassVar[Mapping[type[Link], str]] = {
        Log: "risk ratio",
        Logit: "odds ratio",
        CLogLog: "hazard ratio",
    }
    if_overdispersed = 'family="quasibinomial"'

    @property
    def classes(self) -> tuple[Level, ...]:
        return self.labels or self.columns[::-1] or (0, 1)

    @property
    def event(self) -> Level:
        return self.classes[1]

    def learned(self, evidence: Evidence) -> Self:
        if self.columns:
            self._check_cbind(evidence)
            if len(self.columns) != 2 or not evidence.model.takes_trials:
                raise self._unsuited(evidence.model)
            return self
        is_named = evidence.event is not None or evidence.reference is not None
        summary = self._summary(evidence, is_named or evidence.model.takes_any_labels)
        if summary.width:
            return replace(self, weighted_shares=self._holds_shares(evidence))
        found = self._with_labels(summary.levels(evidence.reference), evidence, 2)
        labels = found.classes
        if (
            evidence.event is not None
            and find_level(evidence.event, labels, self.name) != labels[1]
        ):
            return replace(self, labels=labels[::-1])
        return found

    def _holds_shares(self, evidence: Evidence) -> bool:
        def fractions(columns: Columns) -> int:
            y = np.asarray(evidence.scope.evaluate(self.expression, columns))
            return int(((y > 0) & (y < 1)).sum())

        may = "weights" in evidence.roles and "trials" not in evidence.roles
        return may and evidence.model.takes_trials and bool(evidence.blocks.sum(fractions))

    def encode(
        self, scope: Scope, columns: Columns, model: MeanModel, given: Mapping[str, Array | None]
    ) -> Coded:
        trials, weights = given["trials"], given["weights"]
        if self.labels is not None:
            shown = y = self._codes(scope, columns).astype(float)
        else:
            shown = y = self._numbers(scope, columns, model)
        if self.columns:
            self._check(columns, shown, Violation(y < 0, "a count cannot be negative"))
            y, trials = y[:, 0], y.sum(axis=1)
        elif self.weighted_shares and weights is not None:
            too_large = Violation(y > 1, "a share cannot exceed 1", "give trials= for counts")
            self._check(columns, shown, too_large)
            y, trials, weights = y * weights, weights, None
        self._check(columns, shown, *model.violations(y, trials))
        return Coded(y if trials is None else y / trials, trials, weights)

    def grain(self, dispersion: Array) -> Array:
        return dispersion

    def outcome_totals(self, rows: Rows) -> Array:
        return np.array([rows.repeats @ (1 - rows.y), rows.repeats @ rows.y])

    def extremes(self, roles: Mapping[str, str]) -> list[str]:
        if "trials" in roles:
            return [f"{self.name} = 0", f"{self.name} = {roles['trials']}"]
        if self.columns:
            return [f"{column} = 0" for column in self.columns]
        return [f"{self.name} = {quote(label)}" for label in self.classes]

    def describe(self, name: str, roles: Mapping[str, str], centre: str) -> str:
        if self.columns:
            return f"the probability of {self.columns[0]}, against {self.columns[1]}"
        if "trials" in roles:
            return f"the probability of {name}, out of {roles['trials']}"
        if self.weighted_shares:
            return f"the probability of which {name} is the observed share"
        asked = "whether" if centre == "side" else "the probability that"
        return f"{asked} {name} = {quote(self.event)} (the event), not {quote(self.classes[0])}"

    def axis_label(self, name: str, roles: Mapping[str, str], centre: str) -> str:
        return f"Probability of {self.event if self.labels or self.columns else name}"


class Classes(_Labelled):
    is_vector = True
    losses: ClassVar[tuple[str, ...]] = ("zero_one", "squared", "absolute", "cross_entropy")
    usual_ratios: ClassVar[Mapping[type[Link], str]] = {Softmax: "relative risk ratio"}

    def learned(self, evidence: Evidence) -> Self:
        if self.columns:
            return self._from_cbind(evidence)
        self._refuse_event(evidence)
        labels = self._summary(evidence, as_factor=True).levels(evidence.reference)
        return self._with_labels(labels, evidence, limits.CLASSES)

    def _from_cbind(self, evidence: Evidence) -> Self:
        self._check_cbind(evidence)
        if len(set(self.columns)) < max(len(self.columns), 2):
            raise GlmkitError(
                f"The {evidence.model.title} family needs a different column for each class: "
                "cbind(a, b, c) ~ x."
            )
        return self

    def encode(
        self, scope: Scope, columns: Columns, model: MeanModel, given: Mapping[str, Array | None]
    ) -> Coded:
        if self.labels is not None:
            codes = self._codes(scope, columns)[:, None]
            y = np.equal(codes, np.arange(len(self.labels)), order="F").view(np.uint8)
            return Coded(y, None, given["weights"])
        y = self._numbers(scope, columns, model)
        trials = y.sum(axis=1) if model.takes_trials else None
        self._check(columns, y, *model.violations(y, trials))
        return Coded(y if trials is None else y / trials[:, None], trials, given["weights"])

    def certain(self, rows: Rows, heading: Array) -> Array:
        assert rows.separated is not None
        return np.asarray(rows.separated[:, : len(self.classes)] != 0)

    def extremes(self, roles: Mapping[str, str]) -> list[str]:
        if self.columns:
            return [f"no {column}" for column in self.columns]
        return [f"{self.name} ≠ {quote(label)}" for label in self.classes]

    def describe(self, name: str, roles: Mapping[str, str], centre: str) -> str:
        return f"the probabilities of {name} = {self._listed}"

    def axis_label(self, name: str, roles: Mapping[str, str], centre: str) -> str:
        return "Probability"

    @property
    def _listed(self) -> str:
        return joined(map(quote, self.classes))


class Ordered(Classes):
    usual_ratios: ClassVar[Mapping[type[Link], str]] = {Logit: "odds ratio of a higher class"}

    def learned(self, evidence: Evidence) -> Self:
        self._refuse_event(evidence)
        if self.columns or evidence.reference is not None:
            raise GlmkitError(
                "An ordinal response is one column, and has an order in place of a reference "
                "class. For counts of each class, give a row for each with freq_weights=."
            )

        def summarise(columns: Columns) -> FactorSummary:
            return FactorSummary.of(
                self.name, evidence.scope.evaluate(self.expression, columns), True
            )

        summary = evidence.blocks.sum(summarise)
        labels = summary.levels()
        node = self.expression.node
        while isinstance(node, Call) and len(node.children) == 1:  # factor(), with no levels
            node = node.children[0]
        if not _is_ordered(node, evidence, summary):
            if any(isinstance(label, str) for label in labels):
                text = self.expression.source[slice(*node.span)]
                raise DataError(
                    f"Column {self.name!r} holds the labels {listing(labels)}, which have no "
                    f"order. List them in order, as in factor({text}, levels = c(lowest, ..., "
                    "highest)), or make the column an ordered category."
                )
            labels = tuple(sort_levels(labels))
        if empty := [label for label in summary.order or () if label not in labels]:
            warn(
                f"No row used has {self.name} = {listing(empty)}, so the model has no such class, "
                "and gives it no probability. Pool it with a neighbour if it can occur.",
                DataWarning,
            )
        return self._with_labels(labels, evidence, limits.CLASSES)

    def certain(self, rows: Rows, heading: Array) -> Array:
        assert rows.separated is not None
        is_closed = (rows.separated != 0) | (rows.y[:, [-1, 0]] == 1)
        return np.asarray((rows.y == 1) & is_closed.all(axis=1, keepdims=True))

    def extremes(self, roles: Mapping[str, str]) -> list[str]:
        return [f"{self.name} = {quote(label)}" for label in self.classes]

    def describe(self, name: str, roles: Mapping[str, str], centre: str) -> str:
        shown = [*map(quote, self.classes)]
        order = " < ".join(shown if len(shown) <= 8 else [*shown[:4], "…", shown[-1]])
        return f"the probabilities of {name} = {order}; a positive coefficient favours the higher"


def _is_ordered(node: Node, evidence: Evidence, summary: FactorSummary) -> bool:
    """A category lists its levels somehow, but that is a scale only if it says so."""
    if summary.order is None or not isinstance(node, Name):
        return summary.order is not None
    dtype = evidence.source.column(node.name).dtype
    return bool(getattr(getattr(dtype, "pyarrow_dtype", dtype), "ordered", False))


class Shares(Classes):
    is_discrete = False
    is_classifier = False
    losses = Response.losses
    usual_ratios: ClassVar[Mapping[type[Link], str]] = {Softmax: "ratio of relative shares"}

    def learned(self, evidence: Evidence) -> Self:
        return self._from_cbind(evidence)

    def describe(self, name: str, roles: Mapping[str, str], centre: str) -> str:
        return f"the shares of {self._listed}"

    def axis_label(self, name: str, roles: Mapping[str, str], centre: str) -> str:
        return "Share"


RESPONSES: dict[ResponseKind, type[Response]] = {
    ResponseKind.AMOUNT: Response,
    ResponseKind.COUNT: Count,
    ResponseKind.SHARE: Share,
    ResponseKind.BINARY: Binary,
    ResponseKind.CLASSES: Classes,
    ResponseKind.ORDERED: Ordered,
    ResponseKind.SHARES: Shares,
}
