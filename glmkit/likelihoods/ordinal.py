"""Cumulative link models: one predictor with the slopes, and a constant one for each threshold."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from glmkit._util.arrays import Array, times
from glmkit.errors import GlmkitError
from glmkit.likelihoods.base import Information, Likelihood, RowDerivatives, Start
from glmkit.likelihoods.means import Linear, Quantity, heading
from glmkit.linalg.rows import MAIN, Rows
from glmkit.links import Cauchit, Link, Logit

THRESHOLD = "threshold"
# A determinant this far below 0, as a share of its terms, is rounding error.
_ROUNDING = 1e-9


@dataclass(frozen=True, eq=False)
class OrdinalLikelihood(Likelihood):
    """A row's probability is F(upper) − F(lower): its class's thresholds, less x·β."""

    classes: int = 2

    is_inverse_link = False
    intercept_part = THRESHOLD
    loss_is_deviance = True
    bounds = (-np.inf, np.inf)

    def __post_init__(self) -> None:
        if self.link.mean_range != (0, 1):
            raise GlmkitError(
                f"The ordinal family needs a link for probabilities, not {self.link.name}: "
                '"logit", "probit", "cloglog" or "cauchit".'
            )

    @property
    def is_multimodal(self) -> bool:  # type: ignore[override]
        """The other links' densities are log-concave, and so is the likelihood."""
        return isinstance(self.link, Cauchit)

    @property
    def predictors(self) -> tuple[str, ...]:
        return (MAIN, *[THRESHOLD] * (self.classes - 1))

    @property
    def quantities(self) -> dict[str, Quantity]:
        predictor = f"the {self.link.name} of being at or below each class, where x·β is 0"
        ratio = "odds" if isinstance(self.link, Logit) else None
        return {THRESHOLD: Quantity("threshold", predictor, ratio, ("", ""))}

    @property
    def simpler(self) -> Likelihood | None:
        return replace(self, link=Logit()) if self.is_multimodal else None

    def with_classes(self, count: int) -> Self:
        return replace(self, classes=count)

    def derivatives(
        self, rows: Rows, linear: Sequence[Array], information: Information
    ) -> RowDerivatives:
        code = self._codes(rows.y)
        upper, lower = _around(code, linear).T
        has_upper, has_lower = code < self.classes - 1, code > 0
        if rows.separated is not None:
            has_upper &= rows.separated[:, 0] == 0
            has_lower &= rows.separated[:, 1] == 0
        log_p, up, down = _interval(self.link, upper, lower, has_upper, has_lower)
        is_class = [rows.y[:, at] for at in range(self.classes)]

        def by_threshold(as_upper: Array, as_lower: Array) -> list[Array]:
            return [
                is_class[j] * as_upper + is_class[j + 1] * as_lower for j in range(self.classes - 1)
            ]

        scores = [down - up, *by_threshold(up, -down)]
        if not information:
            return RowDerivatives(-2 * log_p, scores, {})
        both = -up * down
        of_upper = times(up, up - self.link.curvature(upper))
        of_lower = times(down, down + self.link.curvature(lower))
        if information == "expected":  # where that is indefinite, the scores' product stands in
            is_convex = (of_upper + of_lower >= 0) & (
                of_upper * of_lower >= both**2 * (1 - _ROUNDING)
            )
            of_upper, of_lower = np.where(is_convex, [of_upper, of_lower], [up**2, down**2])
        weights = {(0, 0): of_upper + of_lower + 2 * both}
        crossed = by_threshold(-(of_upper + both), -(of_lower + both))
        for a, own in enumerate(by_threshold(of_upper, of_lower), 1):
            weights |= {(0, a): crossed[a - 1], (a, a): own}
            if a > 1:
                weights[a - 1, a] = is_class[a - 1] * both
        return RowDerivatives(-2 * log_p, scores, weights)

    def mean(self, linear: Linear) -> Array:
        cuts = self._cuts(linear)
        below, above = np.exp(self.link.log_tails(cuts))
        from_below = np.diff(below, prepend=0, append=1)
        from_above = -np.diff(above, prepend=1, append=0)
        # Each from the side on which its digits survive.
        is_low = np.pad(below, [(0, 0), (1, 0)]) < 0.5
        return np.asarray(np.where(is_low, from_below, from_above))

    def mean_jacobian(self, linear: Linear) -> Array:
        cuts = self._cuts(linear)
        density = np.where(np.isinf(cuts), 0.0, self.link.slope(cuts))
        steps = np.eye(self.classes, self.classes - 1) - np.eye(self.classes, self.classes - 1, -1)
        by_threshold = density[:, None, :] * steps
        return np.concatenate([-by_threshold.sum(axis=2, keepdims=True), by_threshold], axis=2)

    def margins(self, y: Array, change: Sequence[Array]) -> Array:
        code = self._codes(y)
        return np.asarray(
            _around(code, change) * np.column_stack([code < self.classes - 1, code > 0])
        )

    def open_ends(self, y: Array) -> tuple[Array, Array]:
        return np.tile([False, True], (len(y), 1)), np.tile([True, False], (len(y), 1))

    def moments(self, rows: Rows, linear: Sequence[Array]) -> Array:
        return np.asarray(rows.total_weights @ rows.y)

    def starts(self, moments: Array) -> Iterator[Start]:
        if self.simpler is not None:
            yield {}
        shares = np.cumsum(moments)[:-1] / moments.sum()
        yield {MAIN: lambda rows: 0 * rows.ones(), THRESHOLD: self.link(shares).tolist()}

    def _codes(self, y: Array) -> Array:
        return np.asarray(y @ np.arange(self.classes, dtype=np.uint8), dtype=np.intp)

    def _cuts(self, linear: Linear) -> Array:
        """τⱼ − x·β, at its limit, with axes (row, threshold)."""
        cuts = np.column_stack([threshold - linear.values[0] for threshold in linear.values[1:]])
        if linear.rates is None:
            return cuts
        main, thresholds = linear.rates[0][:, None], np.array(linear.rates[1:])
        signs = heading(thresholds - main, np.abs(thresholds) + np.abs(main))
        return np.where(signs, signs * np.inf, cuts)


class FisherOrdinal(OrdinalLikelihood):
    """Its weights are the mean over all classes, where the solver's are those of the row's own.

    A score test needs these: a class that some rows happen to lack still counts for them.
    """

    def derivatives(
        self, rows: Rows, linear: Sequence[Array], information: Information
    ) -> RowDerivatives:
        loss, scores, _ = super().derivatives(rows, linear, None)
        density, chances = self.link.slope(self._cuts(Linear(linear))), self.mean(Linear(linear))
        # Each threshold's density, over the chance of the class below it and of the one above.
        down, up = (np.where(p > 0, density / p, 0.0) for p in (chances[:, :-1], chances[:, 1:]))
        own, beside = density * (down + up), -up[:, :-1] * density[:, 1:]
        crossed = own + np.pad(beside, [(0, 0), (0, 1)]) + np.pad(beside, [(0, 0), (1, 0)])
        weights = {(0, 0): crossed.sum(axis=1)}
        for a in range(1, self.classes):
            weights |= {(0, a): -crossed[:, a - 1], (a, a): own[:, a - 1]}
            if a > 1:
                weights[a - 1, a] = beside[:, a - 2]
        return RowDerivatives(loss, scores, weights)


def _around(code: Array, linear: Sequence[Array]) -> Array:
    """The threshold above and below each row's class, less x·β. The ends repeat their neighbour."""
    thresholds = np.array(linear[1:])
    places = np.minimum(code, len(thresholds) - 1), np.maximum(code - 1, 0)
    row = () if thresholds.ndim == 1 else (np.arange(len(code)),)
    return np.array([thresholds[(place, *row)] - linear[0] for place in places]).T


def _interval(
    link: Link, upper: Array, lower: Array, has_upper: Array, has_lower: Array
) -> tuple[Array, Array, Array]:
    """log p for p = F(upper) − F(lower), and each end's density over p, from the nearer tail."""
    upper_below, upper_above = link.log_tails(upper)
    lower_below, lower_above = link.log_tails(lower)
    from_above = has_lower & (~has_upper | (upper + lower > 0))
    whole = np.where(from_above, lower_above, upper_below * has_upper)
    beyond = np.where(
        has_upper & has_lower, np.where(from_above, upper_above, lower_below), -np.inf
    )
    share = -np.expm1(beyond - whole)
    near, far = 1 / share, np.exp(beyond - whole) / share
    (upper_up, upper_down), (lower_up, lower_down) = link.hazards(upper), link.hazards(lower)
    up = np.where(from_above, times(far, upper_down), times(has_upper, near * upper_up))
    down = np.where(from_above, near * lower_down, times(far, lower_up))
    return whole + np.log(share), up, down
