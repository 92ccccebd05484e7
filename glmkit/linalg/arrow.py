"""Symmetric matrices in which a large factor's levels never meet each other."""

from dataclasses import dataclass

import numpy as np

from glmkit._util.arrays import Array
from glmkit.linalg.cholesky import Cholesky


@dataclass(frozen=True)
class Arrow:
    """[[blocks, border], [borderᵀ, corner]], with a small block on the diagonal for each level.

    A vector holds the levels' entries first, level by level, and then the rest. Work and memory
    are linear in the levels.
    """

    #: With axes (level, entry, entry).
    blocks: Array
    #: With axes (level, entry, rest).
    border: Array
    corner: Array

    @classmethod
    def dense(cls, corner: Array) -> "Arrow":
        """With no levels."""
        return cls(np.zeros((0, 1, 1)), np.zeros((0, 1, len(corner))), corner)

    def merge(self, other: "Arrow") -> "Arrow":
        return Arrow(
            self.blocks + other.blocks, self.border + other.border, self.corner + other.corner
        )

    @property
    def split(self) -> int:
        """Where the rest begins."""
        return int(self.blocks.shape[0] * self.blocks.shape[1])

    def diagonal(self) -> Array:
        return np.concatenate([self.blocks.diagonal(0, 1, 2).ravel(), self.corner.diagonal()])

    def dot(self, vector: Array) -> Array:
        if not (split := self.split):
            return np.asarray(self.corner @ vector)
        levels, rest, border = vector[:split], vector[split:], _flat(self.border)
        own = _each(self.blocks, levels) + border @ rest
        return np.concatenate([own, levels @ border + self.corner @ rest])

    def factor(self, active: Array, ridge: Array) -> "ArrowFactor | None":
        """Of the rows and columns `active`, with `ridge` added. None unless positive definite."""
        split, width = self.split, self.blocks.shape[1]
        rest = np.flatnonzero(active[split:])
        schur = self.corner.take(rest, axis=0).take(rest, axis=1)
        schur.reshape(-1)[:: len(rest) + 1] += ridge[split:][rest]
        inverses, solved = self.blocks, self.border[:, :, :0]
        if split:
            kept = active[:split].reshape(-1, width)
            both = kept[:, :, None] & kept[:, None, :]
            added = np.where(kept, ridge[:split].reshape(kept.shape), 1.0)
            if (found := _inverses(self.blocks * both + added[:, :, None] * np.eye(width))) is None:
                return None
            inverses, border = found * both, self.border[:, :, rest]
            solved = inverses * border if width == 1 else inverses @ border
            schur -= _flat(border).T @ _flat(solved)
        if (cholesky := Cholesky.of(schur, eliminating=False)) is None:
            return None
        return ArrowFactor(inverses, _flat(solved), cholesky, split + rest, len(active))


@dataclass(frozen=True)
class ArrowFactor:
    """The levels are eliminated first, so only the Schur complement of the rest is factored."""

    #: Of each level's block.
    inverses: Array
    #: blocks⁻¹·border.
    solved: Array
    schur: Cholesky
    #: The positions of the active ones among the rest.
    rest: Array
    size: int

    def solve(self, right: Array) -> Array:
        """With 0 for what is not active."""
        result = np.zeros(self.size)
        if not (split := len(self.solved)):
            result[self.rest] = self.schur.solve(right[self.rest])
            return result
        rest = self.schur.solve(right[self.rest] - right[:split] @ self.solved)
        result[self.rest] = rest
        result[:split] = _each(self.inverses, right[:split]) - self.solved @ rest
        return result

    def inverse_diagonal(self) -> Array:
        result, inverse = np.zeros(self.size), self.schur.inverse()
        result[self.rest] = inverse.diagonal()
        if split := len(self.solved):
            through_rest = ((self.solved @ inverse) * self.solved).sum(axis=1)
            result[:split] = self.inverses.diagonal(0, 1, 2).ravel() + through_rest
        return result


def _flat(by_level: Array) -> Array:
    return by_level.reshape(by_level.shape[0] * by_level.shape[1], by_level.shape[2])


def _each(blocks: Array, vector: Array) -> Array:
    """Each level's block times its entries."""
    return np.asarray(np.einsum("lab,lb->la", blocks, vector.reshape(blocks.shape[:2]))).ravel()


def _inverses(blocks: Array) -> Array | None:
    """None unless every block is positive definite."""
    if blocks.shape[1] == 1:
        return 1 / blocks if (blocks > 0).all() else None
    try:
        roots = np.linalg.inv(np.linalg.cholesky(blocks))
    except np.linalg.LinAlgError:
        return None
    return np.asarray(roots.transpose(0, 2, 1) @ roots)
