"""Hurdles: zero or not, and then a positive amount or a count that cannot be 0."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy import special

from glmkit import families
from glmkit._util.arrays import Array
from glmkit.families.support import ResponseKind, Violation
from glmkit.likelihoods.base import Information, Likelihood, RowDerivatives, Start
from glmkit.likelihoods.means import Quantity
from glmkit.likelihoods.truncated import Truncated
from glmkit.likelihoods.zeros import ZERO, WithZeros, require_positives, zero_logit
from glmkit.linalg.rows import Rows, scaled


class Hurdle(WithZeros):
    """`inner` never gives a zero, and sees only the positive responses."""

    suits = (
        *(families.Poisson, families.NegativeBinomial),
        *(families.Gamma, families.InverseGaussian, families.Beta),
    )

    @classmethod
    def of(cls, plain: Likelihood) -> Self:
        has_zeros = plain.response_kind is ResponseKind.COUNT
        return super().of(Truncated(plain.link, plain.family, plain) if has_zeros else plain)

    @property
    def title(self) -> str:
        return f"hurdle {self.family.title}"

    @property
    def quantities(self) -> dict[str, Quantity]:
        limits = ("no zeros", "only zeros")
        remains = ("the zero-truncated model" if isinstance(self.inner, Truncated) else "", "")
        zero = Quantity("chance of a zero", "the logit of a zero", "odds ratio", limits, remains)
        return {**self.inner.quantities, ZERO: zero}

    def rows_in_words(self, part: str) -> str:
        return "every row" if part == ZERO else "every row with a positive response"

    def violations(self, y: Array, trials: Array | None) -> Iterator[Violation]:
        for violation in self.inner.violations(y, trials):
            yield violation._replace(rows=violation.rows & (y != 0))

    def informative(self, part: str, rows: Rows) -> Array:
        return rows.ones() if part == ZERO else np.where(rows.y > 0, 1.0, 0.0)

    def derivatives(
        self, rows: Rows, linear: Sequence[Array], information: Information
    ) -> RowDerivatives:
        is_zero = rows.y == 0
        separated = None if rows.separated is None else rows.separated[:, :-1]
        inner = replace(self._positive(rows), separated=separated)
        loss, scores, weights = self.inner.derivatives(inner, linear[:-1], information).held(
            is_zero
        )
        logit = zero_logit(rows, linear)
        zero, rest = special.expit(logit), special.expit(-logit)
        # Weights that divide φ are not in the multiplier, so the zero part takes them here.
        weight = scaled(rows.ones(), self.size(rows))
        log_p = weight * special.log_expit(np.where(is_zero, logit, -logit))
        if information:
            weights[len(scores), len(scores)] = weight * zero * rest
        scores = [*scores, weight * np.where(is_zero, rest, -zero)]
        return RowDerivatives(np.where(is_zero, 0.0, loss) - 2 * log_p, scores, weights)

    def margins(self, y: Array, change: Sequence[Array]) -> Array:
        inner = self.inner.margins(y, change[:-1]) * (y > 0)[:, None]
        return np.column_stack([inner, change[-1]])

    def open_ends(self, y: Array) -> tuple[Array, Array]:
        low, high = self.inner.open_ends(self._stand_in(y))
        return np.column_stack([low, y > 0]), np.column_stack([high, y == 0])

    def implied(self, y: Array, signs: Array) -> Array:
        return np.column_stack([self.inner.implied(y, signs[:, :-1]), signs[:, -1]])

    def moments(self, rows: Rows, linear: Sequence[Array]) -> tuple[Array, Any]:
        positive = replace(self._positive(rows), frequencies=rows.copies * (rows.y > 0))
        totals = [rows.total_weights @ (rows.y == 0), rows.total_weights @ (rows.y > 0)]
        return np.array(totals), self.inner.moments(positive, linear[:-1])

    def starts(self, moments: tuple[Array, Any]) -> Iterator[Start]:
        zeros, others = moments[0]
        require_positives(others)
        zero = {} if self.simpler else {ZERO: [np.log((zeros + 0.5) / (others + 0.5))]}
        return ({**start, **zero} for start in self.inner.starts(moments[1]))

    def _stand_in(self, y: Array) -> Array:
        """Any valid response, in place of each zero."""
        return np.where(y > 0, y, min(self.mean_range[1] / 2, 1.0))

    def _positive(self, rows: Rows) -> Rows:
        return replace(rows, y=self._stand_in(rows.y))
