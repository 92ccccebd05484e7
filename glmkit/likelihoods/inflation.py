"""Zero inflation: a zero is structural, or else a count that happens to be 0."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from glmkit import families
from glmkit._util.arrays import Array, times
from glmkit.likelihoods.base import Information, Likelihood, RowDerivatives, Start
from glmkit.likelihoods.dispersion import DISPERSION
from glmkit.likelihoods.means import Quantity
from glmkit.likelihoods.zeros import ZERO, WithZeros, require_positives, zero_logit
from glmkit.linalg.blocks import Extent
from glmkit.linalg.rows import Rows

# In a sample this small, the zeros at one end of a column can make a peak of their own.
_SMALL_SAMPLE = 2000
# So many columns are tried, of those that say the most of the zeros.
_STEEP_COLUMNS = 5


class ZeroInflated(WithZeros):
    has_soft_limits = True
    is_multimodal = True
    suits = (families.Poisson, families.NegativeBinomial)
    if_not = " For amounts with exact zeros, use hurdle=."

    @property
    def quantities(self) -> dict[str, Quantity]:
        what, limits = "of a structural zero", ("no excess zeros", "only zeros")
        zero = Quantity(f"chance {what}", f"the logit {what}", "odds ratio", limits)
        return {**self.inner.quantities, ZERO: zero}

    @property
    def title(self) -> str:
        return f"zero-inflated {self.inner.title}"

    @property
    def simpler(self) -> Likelihood:
        return self.inner.simpler or self.inner

    def without(self, parts: Collection[str]) -> Likelihood | None:
        return self.inner.without(set(parts) - {ZERO}) if ZERO in parts else super().without(parts)

    def derivatives(
        self, rows: Rows, linear: Sequence[Array], information: Information
    ) -> RowDerivatives:
        loss, scores, weights = self.inner.derivatives(rows, linear[:-1], information)
        logit = zero_logit(rows, linear)
        structural, log_rest = special.expit(logit), special.log_expit(-logit)
        # The two ways to this response. At y = 0, every count's loss is exactly −2·log p.
        as_count = log_rest - loss / 2
        as_structural = np.where(rows.y == 0, special.log_expit(logit), -np.inf)
        log_p = np.logaddexp(as_count, as_structural)
        is_count, is_structural = np.exp(as_count - log_p), np.exp(as_structural - log_p)
        last = len(scores)
        weights = {pair: times(is_count, weight) for pair, weight in weights.items()}
        if information:  # as if it were known which zeros are structural
            weights[last, last] = structural * np.exp(log_rest)
        if information == "observed":  # less what not knowing costs
            doubt = is_count * is_structural
            slopes = [*scores, -rows.ones()]
            for b, right in enumerate(slopes):
                for a, left in enumerate(slopes[: b + 1]):
                    weights[a, b] = weights.get((a, b), 0.0) - times(doubt, left * right)
        scores = [*(times(is_count, score) for score in scores), is_structural - structural]
        return RowDerivatives(-2 * log_p, scores, weights)

    def open_ends(self, y: Array) -> tuple[Array, Array]:
        """A zero may be put down wholly to either part, and a count to the main one."""
        low, high = self.inner.open_ends(y)
        high[:, 0] = low[:, 0] & (self.link(np.array(np.inf)) == np.inf)
        return np.column_stack([low, np.full(len(y), True)]), np.column_stack([high, y == 0])

    def implied(self, y: Array, signs: Array) -> Array:
        """Once one part makes a zero certain, the others have nothing to say of it."""
        is_certain = (signs[:, -1] > 0) | (signs[:, :-1] < 0).any(axis=1)
        towards_zero = np.append(np.full(signs.shape[1] - 1, -1), 1) * is_certain[:, None]
        towards_zero[:, 0] *= self.inner.open_ends(y)[0][:, 0]
        return np.where(signs, signs, towards_zero)

    def moments(self, rows: Rows, linear: Sequence[Array]) -> "_Moments":
        by_chance = np.exp(-self.link.inverse(linear[0]))
        weights = rows.total_weights
        totals = np.array([weights.sum(), weights @ (rows.y == 0), weights @ by_chance])
        columns = None
        if len(rows) <= _SMALL_SAMPLE:
            surplus = weights * ((rows.y == 0) - by_chance)
            places = range(rows.matrices[ZERO].width)
            columns = tuple(_Column.of(_column(at, rows), rows, surplus) for at in places)
        return _Moments(len(rows), int(np.count_nonzero(rows.y)), totals, columns)

    def starts(self, moments: "_Moments") -> Iterator[Start]:
        """From few structural zeros to many; flat, and then steep."""
        require_positives(moments.positives)
        zeros, by_chance = moments.totals[1:] / moments.totals[0]
        excess = np.clip((zeros - by_chance) / (1 - by_chance), 0.05, 0.9)
        level = special.logit(np.clip(zeros, 0.05, 0.95))
        targets: list[Any] = [[special.logit(excess)], [-4.0]]
        targets.append(lambda rows: level + 5 * ((rows.y == 0) - zeros))
        if moments.rows <= _SMALL_SAMPLE:
            targets += _steep_targets(moments)
        for at, target in enumerate(targets):
            thetas = (
                {DISPERSION: [0.0 if at == 1 else 1.5]} if DISPERSION in self.predictors else {}
            )
            yield {**thetas, ZERO: target}


class _Column(NamedTuple):
    """Of the zero part's design."""

    #: On all rows, and on those with a positive count.
    whole: Extent
    inner: Extent
    #: Of x, x² and x times the row's surplus of zeros.
    sums: Array

    @classmethod
    def of(cls, x: Array, rows: Rows, surplus: Array) -> "_Column":
        sums = [rows.total_weights @ x, rows.total_weights @ x**2, surplus @ x]
        return cls(Extent.of(x), Extent.of(x[rows.y > 0]), np.array(sums))

    def promise(self, totals: Array) -> tuple[bool, float]:
        """Whether it ends in zeros alone, and how closely it goes with their surplus."""
        total, squares, product = self.sums
        mean = total / totals[0]
        closeness = (product - mean * (totals[1] - totals[2])) ** 2 / (squares - mean * total)
        return self.whole != self.inner, float(closeness)


class _Moments(NamedTuple):
    rows: int
    positives: int
    #: Of the weights: in all, on zeros, and on the zeros that Poisson counts would give.
    totals: Array
    #: None in a large sample.
    columns: tuple[_Column, ...] | None


def _steep_targets(moments: _Moments) -> Iterator[Callable[[Rows], Array]]:
    """Logits that rise to either end of a column, and past its last positive count."""
    varying = [(at, c) for at, c in enumerate(moments.columns or ()) if c.whole.low < c.whole.high]
    varying.sort(key=lambda found: found[1].promise(moments.totals), reverse=True)
    for at, (whole, inner, _) in varying[:_STEEP_COLUMNS]:
        middle = (whole.low + whole.high) / 2
        for end, last in ((whole.low, inner.low), (whole.high, inner.high)):
            for foot, rise in ((middle, 8.0), (last, 12.0)):
                if foot != end and np.isfinite(foot):
                    yield partial(_ramp, at, foot, rise / (end - foot))


def _column(at: int, rows: Rows) -> Array:
    matrix = rows.matrices[ZERO]
    return matrix.dot(np.eye(1, matrix.width, at)[0])


def _ramp(at: int, foot: float, slope: float, rows: Rows) -> Array:
    return slope * (_column(at, rows) - foot) - 4
