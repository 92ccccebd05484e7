"""The area under a curve of two cumulative shares, along rows in the order of a prediction."""

from dataclasses import dataclass

import numpy as np

from glmkit._util.arrays import Array

# Predictions this close, as a share of their size, differ by rounding error alone.
_TIED = 1e-12
_MANTISSA_BITS = 52


@dataclass(frozen=True)
class Ranking:
    """Two amounts at each value of a key. Blocks of rows merge into one ranking."""

    keys: Array
    across: Array
    up: Array
    #: Past this many distinct keys, their last bits are dropped. None keeps every row.
    most: int | None
    dropped_bits: int = 0

    def merge(self, other: "Ranking") -> "Ranking":
        keys = np.concatenate([self.keys, other.keys])
        across = np.concatenate([self.across, other.across])
        up = np.concatenate([self.up, other.up])
        bits = max(self.dropped_bits, other.dropped_bits)
        if self.most is None:
            return Ranking(keys, across, up, None)
        distinct, at = np.unique(_shortened(keys, bits), return_inverse=True)
        while len(distinct) > self.most and bits < _MANTISSA_BITS:
            bits += 1
            distinct = _shortened(distinct, bits)
            distinct = distinct[np.append(True, distinct[1:] != distinct[:-1])]
        if bits:
            at = np.searchsorted(distinct, _shortened(keys, bits))
        return Ranking(distinct, np.bincount(at, across), np.bincount(at, up), self.most, bits)

    def area(self) -> float:
        """Under the share of `up` against that of `across`, by rising key, with ties pooled."""
        order = np.argsort(self.keys)
        keys = self.keys[order]
        is_new = ~np.isclose(keys[1:], keys[:-1], rtol=_TIED, atol=0)
        starts = np.flatnonzero(np.append(True, is_new))
        across = np.add.reduceat(self.across[order], starts)
        up = np.add.reduceat(self.up[order], starts)
        return float(across @ (np.cumsum(up) - up / 2) / across.sum() / up.sum())


def _shortened(keys: Array, bits: int) -> Array:
    """Rounded towards 0, which keeps their order."""
    shift = np.uint64(bits)
    return np.asarray((keys.view(np.uint64) >> shift) << shift).view(float)
