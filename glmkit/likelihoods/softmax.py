"""Softmax: a linear predictor for each class but the first, all on one design."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import special

from glmkit._util.arrays import Array, times
from glmkit.likelihoods.base import Information, Likelihood, RowDerivatives, Start
from glmkit.likelihoods.means import Linear
from glmkit.linalg.rows import MAIN, Rows
from glmkit.linalg.stack import outer
from glmkit.links import Softmax, with_reference

_SOFTMAX = Softmax()
# A class whose rate trails the leader's by more than this share of them is ruled out.
_TIED_RATES = 1e-9


@dataclass(frozen=True, eq=False)
class SoftmaxMean(Likelihood):
    """What the multinomial and Dirichlet likelihoods share."""

    classes: int = 2
    #: Whether the first class has a predictor too. Only a penalty can identify it.
    is_symmetric: bool = False

    is_inverse_link = False
    by_class = True
    bounds = (-np.inf, np.inf)

    @property
    def predictors(self) -> tuple[str, ...]:
        return (MAIN,) * (self.classes - 1 + self.is_symmetric)

    def with_classes(self, count: int) -> Self:
        return replace(self, classes=count)

    def symmetric(self, is_symmetric: bool = True) -> Self:
        return replace(self, is_symmetric=is_symmetric)

    def derivatives(
        self, rows: Rows, linear: Sequence[Array], information: Information
    ) -> RowDerivatives:
        if not self.is_symmetric:
            return self.against_first(rows, linear, information)
        contrasts = [*self._columns(linear).T, *linear[self.classes :]]
        found = self.symmetric(False).against_first(rows, contrasts, information)
        return _with_first(found, self.classes - 1)

    @abstractmethod
    def against_first(
        self, rows: Rows, linear: Sequence[Array], information: Information
    ) -> RowDerivatives:
        """`derivatives`, where the first class's predictor is 0."""

    def mean(self, linear: Linear) -> Array:
        ruled_out = None
        if linear.rates is not None:
            rates = with_reference(self._columns(linear.rates))
            behind = rates.max(axis=1, keepdims=True) - rates
            ruled_out = behind > _TIED_RATES * np.abs(rates).max(axis=1, keepdims=True)
        return np.exp(_SOFTMAX.log_probabilities(self._columns(linear.values), ruled_out))

    def mean_jacobian(self, linear: Linear) -> Array:
        mu = self.mean(linear)
        jacobian = np.zeros((*mu.shape, len(linear.values)))
        first = 0 if self.is_symmetric else 1
        identity = np.eye(self.classes)[:, first:]
        jacobian[:, :, : self.classes - first] = mu[:, :, None] * (identity - mu[:, None, first:])
        return jacobian

    def margins(self, y: Array, change: Sequence[Array]) -> Array:
        """How far the observed class gains on each of the others."""
        scores = with_reference(self._columns(change))
        return np.asarray(np.take_along_axis(scores, y.argmax(axis=1)[:, None], axis=1) - scores)

    def open_ends(self, y: Array) -> tuple[Array, Array]:
        return np.zeros(y.shape, dtype=bool), y == 0

    def moments(self, rows: Rows, linear: Sequence[Array]) -> Array:
        return np.asarray(rows.total_weights @ rows.y)

    def starts(self, moments: Array) -> Iterator[Start]:
        shares = np.where(moments > 0, moments / moments.sum(), 0.01)
        yield {MAIN: _SOFTMAX(shares).tolist()}

    def _columns(self, values: Sequence[Array]) -> Array:
        """Each class's predictor, against the first's."""
        if self.is_symmetric:
            return np.asarray(np.array(values[1 : self.classes]) - values[0]).T
        return np.array(values[: self.classes - 1]).T


def _with_first(found: RowDerivatives, others: int) -> RowDerivatives:
    """Raising the first class's predictor is lowering those of all the others."""
    weights = {(a + 1, b + 1): weight for (a, b), weight in found.weights.items()}
    if weights:
        for b in range(len(found.scores)):
            weights[0, b + 1] = -np.sum(
                [found.weights[min(a, b), max(a, b)] for a in range(others)], 0
            )
        weights[0, 0] = -np.sum([weights[0, b + 1] for b in range(others)], 0)
    return RowDerivatives(found.loss, [-np.sum(found.scores[:others], 0), *found.scores], weights)


class MultinomialLikelihood(SoftmaxMean):
    loss_is_deviance = True
    is_canonical = True

    def against_first(
        self, rows: Rows, linear: Sequence[Array], information: Information
    ) -> RowDerivatives:
        y = rows.y
        ruled_out = None if rows.separated is None else rows.separated != 0
        log_mu = _SOFTMAX.log_probabilities(self._columns(linear), ruled_out)
        loss = -times(y, log_mu).sum(axis=1)
        if np.count_nonzero(y) > len(y):
            loss -= special.entr(y).sum(axis=1)
        mu = np.exp(log_mu[:, 1:])
        weights = {}
        if information:  # diag(μ) − μμᵀ
            weights = outer(list(mu.T), list(-mu.T))
            for a, column in enumerate(mu.T):
                weights[a, a] += column
        return RowDerivatives(2 * loss, list((y[:, 1:] - mu).T), weights)
