"""A path is smooth, so the fits at the last strengths say much about the next."""

from dataclasses import dataclass

import numpy as np

from glmkit._util.arrays import Array
from glmkit.solvers.active_set import Net

# The last move is carried on for at most so many times its length.
_FARTHEST = 2.0


@dataclass
class Trail:
    strength: float = np.nan
    optimum: Array | None = None
    #: How the strength and the optimum changed from the fit before.
    fall: float = np.nan
    move: Array | None = None
    #: How far the optimum lay beyond the first step towards it.
    miss: Array | None = None

    def add(self, strength: float, optimum: Array, first_target: Array | None) -> None:
        self.fall = self.strength - strength
        self.move = None if self.optimum is None else optimum - self.optimum
        self.miss = None if first_target is None else optimum - first_target
        self.strength, self.optimum = strength, optimum

    def guess(self, strength: float, net: Net) -> Array | None:
        """The optimum if the path ran straight on, whose zeros are most of the right ones."""
        if self.optimum is None or not net.l1.any():
            return None
        return self._carried(strength, net, self.optimum, self.move)

    def corrected(self, strength: float, net: Net, first_target: Array) -> Array:
        """A first step misses by about as much as the last one did."""
        return self._carried(strength, net, first_target, self.miss)

    def _carried(self, strength: float, net: Net, coef: Array, move: Array | None) -> Array:
        """A coefficient stops at its kink."""
        if move is None or not self.fall > 0:
            return coef
        moved = coef + min((self.strength - strength) / self.fall, _FARTHEST) * move
        return np.where((moved * coef > 0) | (net.l1 == 0), moved, 0.0)
