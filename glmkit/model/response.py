"""The left side of a formula, coded as its family needs it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from glmkit._util import limits
from glmkit._util.arrays import Array
from glmkit.data.columns import Columns, Labels, Level, as_labels
from glmkit.data.text import as_numbers, disguise, first_non_number, numbers_advice
from glmkit.errors import DataError, GlmkitError, LimitError, listing, quote
from glmkit.families.base import ExponentialFamily
from glmkit.families.vector import VectorFamily
from glmkit.formula.expression import Call
from glmkit.formula.factors import FactorSummary, find_level, level_positions, warn_of_look_alikes
from glmkit.formula.scope import Scope
from glmkit.formula.terms import Expression
from glmkit.linalg.blocks import Blocks


@dataclass(frozen=True)
class Response:
    expression: Expression
    #: The labels of a categorical response. Of two, the second is the event.
    labels: tuple[Level, ...] | None = None
    #: R's other form of binomial: shares, whose weights are their trials.
    weighted_shares: bool = False

    @property
    def name(self) -> str:
        return self.expression.name

    @property
    def parts(self) -> tuple[str, ...]:
        """The names of the columns in cbind(), if that is what the response is."""
        node, source = self.expression.node, self.expression.source
        if not isinstance(node, Call) or node.function != "cbind":
            return ()
        unnamed = (source[slice(*part.span)].strip("`") for part in node.args)
        return (*unnamed, *(name for name, _ in node.options))

    @property
    def classes(self) -> tuple[Level, ...]:
        return self.labels or self.parts or (0, 1)

    def encode(
        self,
        scope: Scope,
        columns: Columns,
        family: ExponentialFamily,
        trials: Array | None,
        weights: Array | None,
    ) -> tuple[Array, Array | None, Array | None]:
        """y, trials and weights, with y checked against the family's support."""
        value = scope.evaluate(self.expression, columns)
        if self.labels is not None:
            codes = self._codes(as_labels(value), columns)
            if isinstance(family, VectorFamily):
                return (
                    np.equal(codes[:, None], np.arange(len(self.labels)), order="F").view(np.uint8),
                    None,
                    weights,
                )
            value = codes
        y = as_numbers(value, self.name, columns, f"the {family._title} family")
        shown = y = scope.require_finite(self.expression, y, columns)
        if self.parts and family._takes_trials:
            trials = y.sum(axis=1)
            if not isinstance(family, VectorFamily):
                self._refuse(columns, shown, y < 0, "a count cannot be negative", "")
                y = y[:, 0]
        elif self.weighted_shares and weights is not None:
            self._refuse(
                columns, shown, y > 1, "a share cannot exceed 1", "give trials= for counts"
            )
            y, trials, weights = y * weights, weights, None
        for violation in family._violations(y, trials):
            self._refuse(columns, shown, *violation)
        return (y if trials is None else (y.T / trials).T), trials, weights

    def _codes(self, labels: Labels, columns: Columns) -> Array:
        assert self.labels is not None
        codes = level_positions(labels.levels, self.labels)[labels.codes]
        if (codes < 0).any():
            at = int((codes < 0).argmax())
            raise DataError(
                f"Column {self.name!r} has {quote(labels.levels[labels.codes[at]])} in "
                f"{columns.where(at)}, but the model knows only {listing(self.labels)}. Correct "
                "the row."
            )
        return np.asarray(codes)

    def _refuse(self, columns: Columns, y: Array, bad: Array, rule: str, remedy: str) -> None:
        if not bad.any():
            return
        at = tuple(np.argwhere(bad)[0])
        name = self.parts[at[1]] if len(at) > 1 else self.name
        raise DataError(
            f"Column {name!r} has {listing(np.atleast_1d(y[at]))} in {columns.where(at[0])}, but "
            f"{rule}. Correct the row{', or ' if remedy else ''}{remedy}."
        )


def learn_response(
    expression: Expression,
    scope: Scope,
    parts: Blocks[Columns],
    family: ExponentialFamily,
    event: Any,
    reference: Any,
    labelled: bool,
) -> Response:
    response, kind = Response(expression), family._outcome
    if event is not None and (kind != "binary" or response.parts):
        raise GlmkitError(
            "event= chooses between the two labels of a yes-or-no response. Leave it out."
        )
    if response.parts or (kind == "shares" and isinstance(family, VectorFamily)):
        _check_parts(response, family, reference)
        return response
    if kind not in ("binary", "classes"):
        parts.sum(lambda columns: _check_numeric(response, scope, columns, family))
        return response
    as_factor = labelled or kind == "classes" or event is not None or reference is not None
    summary = parts.sum(
        lambda columns: FactorSummary.of(
            response.name, scope.evaluate(expression, columns), as_factor
        )
    )
    if summary.width:
        return response
    labels = summary.levels(reference)
    if len(labels) > limits.CLASSES:
        raise LimitError(
            f"{response.name!r} has more than {limits.CLASSES} distinct values, the limit on "
            "classes. Pool them, or use a family for numbers."
        )
    if len(labels) < 2 or (kind == "binary" and len(labels) > 2):
        advice = (
            'Correct the stray ones, or use family="multinomial".'
            if labels[1:]
            else "There is nothing to model."
        )
        if disguise(labels) and response.name in scope.columns:
            advice = numbers_advice(
                parts.sum(lambda columns: [first_non_number(response.name, columns)])[0]
            )
        raise DataError(
            f"Column {response.name!r} should have two labels, but has {listing(labels)}. {advice}"
        )
    warn_of_look_alikes(response.name, labels)
    if event is not None and find_level(event, labels, response.name) != labels[1]:
        labels = labels[::-1]
    return Response(expression, labels)


def with_shares(response: Response, scope: Scope, parts: Blocks[Columns]) -> Response:
    """For a weighted binomial with no trials: see whether any response is a fraction."""

    def fractions(columns: Columns) -> int:
        y = np.asarray(scope.evaluate(response.expression, columns))
        return int(((y > 0) & (y < 1)).sum())

    if response.labels or response.parts:
        return response
    return replace(response, weighted_shares=parts.sum(fractions) > 0)


def _check_parts(response: Response, family: ExponentialFamily, reference: Any) -> None:
    count = len(response.parts)
    if reference is not None:
        raise GlmkitError("The first column in cbind() is the reference. Reorder them instead.")
    if count > limits.CLASSES:
        raise LimitError(f"cbind() has {count} columns; the limit on classes is {limits.CLASSES}.")
    if isinstance(family, VectorFamily):
        if count < 2 or len(set(response.parts)) < count:
            raise GlmkitError(
                f"The {family._title} family needs a different column for each class: cbind(a, b, "
                "c) ~ x."
            )
    elif count != 2 or not family._takes_trials:
        raise GlmkitError(
            f"{response.name} does not suit the {family._title} family. cbind(successes, failures) "
            'needs family="binomial"; more columns need "multinomial" or "dirichlet".'
        )


def _check_numeric(
    response: Response, scope: Scope, columns: Columns, family: ExponentialFamily
) -> int:
    value = scope.evaluate(response.expression, columns.take(slice(0, 2)))
    if isinstance(value, Labels) and not any(
        char.isdigit() for level in value.levels[:50] for char in str(level)
    ):
        better = "bernoulli" if len(value.levels) == 2 else "multinomial"
        raise DataError(
            f"Column {response.name!r} holds the labels {listing(value.levels)}, but the "
            f'{family._title} family needs numbers. Use family="{better}".'
        )
    if not isinstance(value, Labels) and value.ndim > 1:
        raise DataError(
            f"{response.name} gives several columns, but the {family._title} family needs one."
        )
    return 0
