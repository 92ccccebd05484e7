"""What a transform may ask about its argument, answered over all blocks of rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from glmkit._util import limits
from glmkit._util.arrays import Array
from glmkit.errors import GlmkitWarning, warn
from glmkit.linalg.blocks import Blocks, Extent, MemoryBlocks


@dataclass(frozen=True)
class Histogram:
    """Sorted distinct values with their counts. Past `capacity`, neighbours are pooled."""

    values: Array
    counts: Array
    capacity: float
    exact: bool = True

    @classmethod
    def of(cls, values: Array, counts: Array, capacity: float, exact: bool = True) -> "Histogram":
        distinct, position = np.unique(values, return_inverse=True)
        totals = np.bincount(position, counts, len(distinct))
        if len(distinct) <= capacity:
            return cls(distinct, totals, capacity, exact)
        pool = ((np.cumsum(totals) - totals / 2) / totals.sum() * capacity / 2).astype(np.intp)
        pooled = np.bincount(pool, totals)
        means = np.bincount(pool, totals * distinct) / pooled
        return cls(means[pooled > 0], pooled[pooled > 0], capacity, exact=False)

    def merge(self, other: "Histogram") -> "Histogram":
        values, counts = np.append(self.values, other.values), np.append(self.counts, other.counts)
        return Histogram.of(values, counts, self.capacity, self.exact and other.exact)


@dataclass(frozen=True)
class Stream:
    """Blocks of values with their frequencies, so that a frequency of 2 acts as a repeated row."""

    blocks: Blocks[tuple[Array, Array]]
    name: str

    @cached_property
    def count(self) -> float:
        return float(self.blocks.sum(lambda block: block[1].sum()))

    @cached_property
    def extent(self) -> Extent:
        extent: Extent = self.blocks.sum(lambda block: Extent.of(block[0]))
        return extent

    def mean(self, function: Callable[[Array], Array] = np.asarray) -> Array:
        total, count = self.blocks.sum(
            lambda block: (block[1] @ function(block[0]), block[1].sum())
        )
        return np.asarray(total / count)

    @cached_property
    def histogram(self) -> Histogram:
        capacity = np.inf if isinstance(self.blocks, MemoryBlocks) else limits.EXACT_QUANTILE_VALUES
        histogram: Histogram = self.blocks.sum(lambda block: Histogram.of(*block, capacity))
        return histogram

    def quantiles(self, shares: Array, low: float = -np.inf, high: float = np.inf) -> Array:
        """R's default quantiles of the values between `low` and `high`."""
        histogram = self.histogram
        if not histogram.exact:
            warn(
                f"{self.name} meets more than {limits.EXACT_QUANTILE_VALUES:,} distinct values, so "
                "its quantiles come from a sketch, good to about 1 in 10,000 in rank.",
                GlmkitWarning,
            )
        inside = (histogram.values >= low) & (histogram.values <= high)
        values, ends = histogram.values[inside], np.cumsum(histogram.counts[inside])
        if not len(values):
            raise ValueError("no value lies between its boundaries")
        rank = np.asarray(shares) * max(ends[-1] - 1, 0)
        below, above = (
            values[np.minimum(np.searchsorted(ends, np.floor(rank) + up, "right"), len(values) - 1)]
            for up in (0, 1)
        )
        return np.asarray(below + (rank % 1) * (above - below))
