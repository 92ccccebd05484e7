"""One block of rows, as the solver sees it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from glmkit._util.arrays import Array, by_row
from glmkit.linalg.coded import CodedMatrix


@dataclass(frozen=True)
class Rows:
    """None stands for the neutral value: weights, frequencies and trials of 1, an offset of 0."""

    matrix: CodedMatrix
    y: Array
    offset: Array | None = None
    weights: Array | None = None
    frequencies: Array | None = None
    trials: Array | None = None
    #: The margins that separation has sent to infinity.
    closed: Array | None = None
    #: The columns that the rows were made from. The solver never looks inside.
    origin: Any = None

    def __len__(self) -> int:
        return len(self.y)

    @property
    def precision(self) -> Array | None:
        """How many times smaller than φ·V(μ) the variance of one observation is."""
        return _product(self.weights, self.trials)

    @property
    def total_weight(self) -> Array | None:
        return _product(self.precision, self.frequencies)

    @property
    def repeats(self) -> Array:
        """How many single outcomes each row stands for."""
        return scaled(scaled(self.ones(), self.frequencies), self.trials)

    def weigh(self, values: Array) -> Array:
        return scaled(values, self.total_weight)

    def ones(self) -> Array:
        return np.ones(len(self))

    def take(self, rows: Array | slice) -> "Rows":
        arrays = {
            name: value[rows] for name, value in vars(self).items() if isinstance(value, np.ndarray)
        }
        return replace(self, matrix=self.matrix.take(rows), origin=None, **arrays)

    @staticmethod
    def stack(blocks: Sequence["Rows"]) -> "Rows":
        arrays = {
            name: np.concatenate([getattr(block, name) for block in blocks])
            for name, value in vars(blocks[0]).items()
            if isinstance(value, np.ndarray)
        }
        return Rows(CodedMatrix.stack([block.matrix for block in blocks]), **arrays)

    def unpacked(self) -> "Rows":
        matrix = self.matrix.unpacked()
        return self if matrix is self.matrix else replace(self, matrix=matrix)


def scaled(values: Array, factor: Array | None) -> Array:
    return values if factor is None else values * by_row(factor, values)


def _product(left: Array | None, right: Array | None) -> Array | None:
    return right if left is None else scaled(left, right)
