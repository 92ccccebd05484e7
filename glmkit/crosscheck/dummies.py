"""Absorbed factors as ordinary dummies, and the rows that count beside them."""

from collections.abc import Sequence

import numpy as np
from scipy import linalg

from glmkit._util.arrays import Array

# Dummies are 0 or 1, so a pivot is either far above this or rounding error.
_REDUNDANT = 1e-8


def independent_dummies(factors: Sequence[Array]) -> Array:
    """A column for each level of these codes, less those that the others add up to."""
    dummies = np.hstack([codes[:, None] == np.unique(codes) for codes in factors]).astype(float)
    triangle, order = linalg.qr(dummies.T @ dummies, mode="r", pivoting=True)
    pivots = np.abs(triangle.diagonal())
    return dummies[:, np.sort(order[pivots > _REDUNDANT * np.sqrt(pivots[0])])]


def outside_extreme_levels(factors: Sequence[Array], extremes: Sequence[Array]) -> Array:
    """The rows left when levels go that lie wholly in one of the `extremes`, again and again."""
    kept, count = np.ones(len(factors[0]), dtype=bool), -1
    while count != (count := kept.sum()):
        for codes in factors:
            for is_extreme in extremes:
                kept &= np.bincount(codes, kept & ~is_extreme)[codes] > 0
    return kept


def not_singletons(factors: Sequence[Array]) -> Array:
    """The rows left when those alone in a level go, again and again."""
    kept, count = np.ones(len(factors[0]), dtype=bool), -1
    while count != (count := kept.sum()):
        for codes in factors:
            kept &= np.bincount(codes, kept)[codes] > 1
    return kept


def nested_effects(factors: Sequence[Array], ways: Sequence[Array]) -> int:
    """Of the factors whose levels each lie in one cluster: their effects, less a constant."""
    nested = [
        codes
        for codes in factors
        if any(np.unique([codes, way], axis=1).shape[1] == len(np.unique(codes)) for way in ways)
    ]
    return independent_dummies(nested).shape[1] - 1 if nested else 0
