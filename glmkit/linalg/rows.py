"""One block of rows, as the solver sees it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from glmkit._util.arrays import Array, by_row
from glmkit.linalg.coded import CodedMatrix

#: The part of a model that its own formula describes.
MAIN = "main"
#: Among the matrices, that of the effects by group. It is always kept as codes.
GROUPED = "(groups)"


@dataclass(frozen=True)
class Rows:
    """What is absent is neutral: weights, frequencies and trials of 1, an offset of 0."""

    #: By part. A part with no matrix is a constant.
    matrices: Mapping[str, CodedMatrix]
    y: Array
    offsets: Mapping[str, Array] = field(default_factory=dict)
    weights: Array | None = None
    frequencies: Array | None = None
    trials: Array | None = None
    #: By row and margin: −1 or 1 where separation has sent the margin to −∞ or ∞, else 0.
    separated: Array | None = None
    #: The columns that the rows were made from. The solver never looks inside.
    origin: Any = None

    def __len__(self) -> int:
        return len(self.y)

    @property
    def precision(self) -> Array | None:
        """How many times smaller than φ·V(μ) the variance of one observation is."""
        return product(self.weights, self.trials)

    @property
    def repeats(self) -> Array:
        """How many single outcomes each row stands for."""
        return scaled(self.copies, self.trials)

    @property
    def copies(self) -> Array:
        """How many observations each row stands for."""
        return scaled(self.ones(), self.frequencies)

    @property
    def total_weights(self) -> Array:
        """Weights × trials × frequencies."""
        return scaled(self.copies, self.precision)

    def ones(self) -> Array:
        return np.ones(len(self))

    def offset(self, part: str) -> Array:
        return self.offsets[part] if part in self.offsets else np.zeros(len(self))

    def take(self, rows: Array | slice) -> "Rows":
        arrays = {
            name: value[rows] for name, value in vars(self).items() if isinstance(value, np.ndarray)
        }
        matrices = {part: matrix.take(rows) for part, matrix in self.matrices.items()}
        offsets = {part: offset[rows] for part, offset in self.offsets.items()}
        return Rows(matrices, offsets=offsets, **arrays)

    @staticmethod
    def stack(blocks: Sequence["Rows"]) -> "Rows":
        first = blocks[0]
        arrays = {
            name: np.concatenate([getattr(block, name) for block in blocks])
            for name, value in vars(first).items()
            if isinstance(value, np.ndarray)
        }
        matrices = {p: CodedMatrix.stack([b.matrices[p] for b in blocks]) for p in first.matrices}
        offsets = {p: np.concatenate([b.offsets[p] for b in blocks]) for p in first.offsets}
        return Rows(matrices, offsets=offsets, **arrays)

    def unpacked(self) -> "Rows":
        unpacked = {p: matrix.unpacked() for p, matrix in self.matrices.items() if p != GROUPED}
        return replace(self, matrices={**self.matrices, **unpacked})


def scaled(values: Array, factor: Array | None) -> Array:
    """Each row times its factor, if there is one."""
    return values if factor is None else values * by_row(factor, values)


def product(left: Array | None, right: Array | None) -> Array | None:
    """The product of two factors, either of which may be absent."""
    return right if left is None else scaled(left, right)
