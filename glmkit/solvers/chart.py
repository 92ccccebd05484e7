"""Coordinates for the covariances, in which the marginal likelihood is nearly quadratic.

Each root is A·T. The columns of A are the covariance's principal axes where the chart was made,
one unit long. T is lower triangular with sinh(t) on its diagonal, which is like t near 0 and like
exp(t) far from it. So 0 is an ordinary point, and no scale or order of the columns matters.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from glmkit._util.arrays import Array
from glmkit.likelihoods.dispersion import DISPERSION
from glmkit.solvers.laplace import Gradient, Laplace, Mode

#: A standard deviation under this share of the largest, or of a unit, is 0 but for rounding.
_ZERO = 1e-12


class Entry(NamedTuple):
    component: int
    row: int
    column: int


@dataclass(frozen=True)
class Chart:
    """A point is a t for each entry, and then the outer coefficients."""

    laplace: Laplace
    axes: list[Array]
    #: The diagonal of each T where the chart was made.
    deviations: list[Array]
    entries: list[Entry]
    origin: Array

    @classmethod
    def at(cls, laplace: Laplace, mode: Mode, held: Collection[int] = ()) -> "Chart":
        """The `held` components get no coordinates, and nor does a deviation of exactly 0."""
        axes, deviations, entries = [], [], []
        for at, unit in enumerate(laplace.units(mode.expansion)):
            directions, lengths, _ = np.linalg.svd(mode.roots[at] / unit)
            lengths[lengths < _ZERO * max(lengths[0], 1.0)] = 0.0
            axes.append(unit * directions)
            deviations.append(lengths)
            for column in () if at in held else np.flatnonzero(lengths).tolist():
                entries += [Entry(at, row, column) for row in range(column, len(lengths))]
        own = [np.arcsinh(deviations[at][i]) * (i == j) for at, i, j in entries]
        return cls(laplace, axes, deviations, entries, np.append(own, mode.coef[laplace.outer]))

    def roots(self, point: Array) -> list[Array]:
        triangles = [np.diag(each) for each in self.deviations]
        for (at, i, j), t in zip(self.entries, point, strict=False):
            triangles[at][i, j] = np.sinh(t) if i == j else t * np.hypot(1, self.deviations[at][i])
        return [axes @ triangle for axes, triangle in zip(self.axes, triangles, strict=True)]

    def coef(self, point: Array, mode: Mode) -> Array:
        """With the mode's own for those that are not outer."""
        coef = mode.coef.copy()
        coef[self.laplace.outer] = point[len(self.entries) :]
        return coef

    def sizes(self) -> Array:
        """For each entry, the share by which a t of 1 stretches its axis, or turns it."""
        lengths = [np.hypot(1, each) for each in self.deviations]
        return np.array([lengths[at][i] / lengths[at][j] for at, i, j in self.entries])

    def changes(self, point: Array) -> list[Array]:
        """For each entry, the derivative of its component's covariance."""
        roots, changes = self.roots(point), []
        for (at, i, j), t in zip(self.entries, point, strict=False):
            slope = np.cosh(t) if i == j else np.hypot(1, self.deviations[at][i])
            half = slope * np.outer(self.axes[at][:, i], roots[at][:, j])
            changes.append(half + half.T)
        return changes

    def gradient(self, point: Array, gradient: Gradient) -> Array:
        pairs = zip(self.entries, self.changes(point), strict=True)
        own = [np.sum(gradient.covariances[entry.component] * change) for entry, change in pairs]
        return np.append(own, gradient.outer)

    def hessian(self, point: Array, mode: Mode, gradient: Gradient) -> Array:
        """The average of the observed and the expected information, which needs no pass.

        It leaves out how the weights move. For a variance, and for φ, the average is half of what
        the penalised loss alone would give.
        """
        laplace, count = self.laplace, len(self.entries)
        moves = np.zeros((len(mode.step), count))
        for place, (entry, change) in enumerate(
            zip(self.entries, self.changes(point), strict=True)
        ):
            component = laplace.components[entry.component]
            inverse = np.linalg.inv(mode.floored[entry.component])
            move = inverse @ change @ inverse.T @ component.of(mode.standard)
            moves[component.span, place] = move.ravel() / np.sqrt(2)
        crossed = laplace.transposed_times(mode.floored, mode.expansion.crossed)
        if DISPERSION in (stack := laplace.objective.stack).members:
            crossed[:, np.isin(laplace.outer, stack.positions([DISPERSION]))] /= np.sqrt(2)
        both = np.hstack([-moves, crossed])
        hessian = -both.T @ mode.factor.solve(both)
        hessian[:count, :count] += moves.T @ moves
        hessian[count:, count:] += mode.expansion.outer
        hessian[:count, :count] += self._bend(gradient)
        return np.asarray(hessian + hessian.T)

    def _bend(self, gradient: Gradient) -> Array:
        """What comes of a covariance being the square of its root. Near 0, it is all there is."""
        bend = np.zeros((len(self.entries), len(self.entries)))
        if self.entries:
            owners, rows, columns = np.transpose(self.entries)
            for at, axes in enumerate(self.axes):
                own = np.flatnonzero(owners == at)
                slopes = (axes.T @ gradient.covariances[at] @ axes)[np.ix_(rows[own], rows[own])]
                bend[np.ix_(own, own)] = slopes * (columns[own, None] == columns[own])
        return bend
