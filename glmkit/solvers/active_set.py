"""Weighted least squares under an elastic net: the step of penalised IRLS.

While the signs of the coefficients are held, the penalty is quadratic, and the minimum is one
linear solve. So the method looks for the right signs, and what is not active is exactly 0.
"""

from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from glmkit._util.arrays import Array

# A coefficient enters once its score is above its threshold by more than rounding error.
_ENTRY = 1 + 1e-11
_MOST_SOLVES = 2000


class Factor(Protocol):
    def solve(self, right: Array) -> Array: ...

    def inverse_diagonal(self) -> Array: ...


class Matrix(Protocol):
    """XᵀWX, in whatever form suits its shape."""

    def diagonal(self) -> Array: ...

    def dot(self, vector: Array) -> Array: ...

    def factor(self, active: Array, ridge: Array) -> Factor | None: ...


class Indefinite(Exception):
    """The information is not positive definite on the active columns."""


class Net(NamedTuple):
    """The penalty Σ l1·|β| + l2·β²/2. An infinite l1 holds a coefficient at 0."""

    l1: Array
    l2: Array

    def at(self, positions: Array) -> "Net":
        return Net(self.l1[positions], self.l2[positions])

    def rise(self, before: Array, after: Array) -> float:
        """The penalty's change, with no digits lost to its size."""
        (at,) = (after != before).nonzero()
        old, new = before[at], after[at]
        return float(
            self.l1[at] @ (np.abs(new) - np.abs(old))
            + self.l2[at] @ ((new - old) * (new + old)) / 2
        )

    def violations(self, coef: Array, score: Array) -> Array:
        """How far each coefficient is from its optimality condition."""
        slope = score - self.l2 * coef
        excess: Array = np.maximum(np.abs(slope) - self.l1, 0.0)
        return np.where(coef == 0, excess, np.abs(slope - np.copysign(self.l1, coef)))


@dataclass
class LeastSquares:
    """Keeps its last factor, since the active set seldom changes from one step to the next."""

    information: Matrix
    #: A slight pull towards the present coefficients, which picks one of many equal minima.
    damping: Array
    _kept: tuple[Array, Array, Factor] | None = field(default=None, repr=False)

    def factor(self, active: Array, l2: Array) -> Factor:
        kept = self._kept
        if kept is not None and (active == kept[0]).all() and (l2 == kept[1]).all():
            return kept[2]
        if (factor := self.information.factor(active, np.maximum(l2, self.damping))) is None:
            raise Indefinite
        self._kept = active, l2, factor
        return factor

    def minimum(self, coef: Array, score: Array, net: Net, guess: Array | None = None) -> Array:
        """Of ½·ΔᵀXᵀWX·Δ − score·Δ + penalty(coef + Δ). A good `guess` saves solves."""
        problem = _Problem(self, coef, score, net)
        point, is_lowest = _Point(coef, score - net.l2 * coef, 0.0), False
        if guess is not None and (guessed := problem.point(guess)).value < 0:
            point = guessed
        while problem.solves < _MOST_SOLVES:
            entering = (
                (point.coef == 0) & (np.abs(point.slope) > net.l1 * _ENTRY) & problem.is_kinked
            )
            if is_lowest and not entering.any():
                break
            signs = np.where(entering, np.sign(point.slope), np.sign(point.coef))
            following, is_now_lowest = problem.descend(point, signs * problem.is_kinked)
            if not following.value < point.value and is_now_lowest:
                break
            point, is_lowest = following, is_now_lowest
        return point.coef


class _Point(NamedTuple):
    coef: Array
    #: Minus the gradient of all but the l1 term.
    slope: Array
    #: Against that at the start.
    value: float


class _Problem:
    def __init__(self, squares: LeastSquares, start: Array, score: Array, net: Net) -> None:
        self.squares = squares
        self.start = start
        self.score = score
        self.net = net
        self.is_kinked = net.l1 > 0
        self.is_smooth = ~self.is_kinked
        self.finite_l1 = np.where(net.l1 < np.inf, net.l1, 0.0)
        self.damping = np.maximum(squares.damping - net.l2, 0.0)
        self.solves = 0

    def point(self, coef: Array) -> _Point:
        change = coef - self.start
        bend = self.squares.information.dot(change) + self.damping * change
        value = change @ (bend / 2 - self.score) + self.net.rise(self.start, coef)
        return _Point(coef, self.score - bend - self.net.l2 * coef, float(value))

    def descend(self, point: _Point, signs: Array) -> tuple[_Point, bool]:
        """A lower point, and whether it is the lowest that has its signs."""
        first = target = self._lowest(point, signs)
        bold = signs
        # Dropping at once all that changed sign is usually right, and saves many solves.
        while (crossed := (bold != 0) & (target * bold <= 0)).any():
            bold = np.where(crossed, 0.0, bold)
            target = self._lowest(point, bold)
        if (found := self.point(target)).value < point.value or bold is signs:
            return found, True
        # Otherwise go as far as the signs hold, which always descends.
        while (refused := (point.coef == 0) & (signs != 0) & (first * signs <= 0)).any():
            signs = np.where(refused, 0.0, signs)
            first = self._lowest(point, signs)
        if not (crossed := (signs != 0) & (first * signs <= 0)).any():
            return self.point(first), True
        shares = np.where(crossed, point.coef / (point.coef - first), np.inf)
        coef = point.coef + shares.min() * (first - point.coef)
        return self.point(np.where(shares == shares.min(), 0.0, coef)), False

    def _lowest(self, point: _Point, signs: Array) -> Array:
        """The minimum if these signs held. A sign of 0 holds a coefficient with a kink at 0."""
        self.solves += 1
        active = (signs != 0) | self.is_smooth
        coef, slope = point.coef * active, point.slope
        if np.count_nonzero(dropped := point.coef - coef):
            slope = slope + self.squares.information.dot(dropped)  # right where it is active
        step = self.squares.factor(active, self.net.l2).solve(slope - self.finite_l1 * signs)
        return np.where(active, coef + step, 0.0)
