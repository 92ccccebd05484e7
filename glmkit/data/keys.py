"""Keys that stand for values, whichever container or partition the values came in."""

import re
import zlib

import numpy as np
import pandas as pd

from glmkit._util.arrays import Array
from glmkit.data.columns import Columns, Labels, Level, Value, plain

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,19}")
#: Odd, so that multiplying by it loses no bits.
_MIXER = np.uint32(0x9E3779B1)
#: A prime, so that rows which change places seldom stay in their lane.
_LANES = 4093


def cluster_keys(value: Value) -> Array:
    """A 64-bit key for each row. 12, 12.0, "12" and the category 12 have the same one."""
    if isinstance(value, Labels):
        used, codes = np.unique(value.codes, return_inverse=True)
        return np.asarray(_level_keys([value.levels[at] for at in used])[codes])
    if value.dtype.kind in "Mm":
        value = value.astype(f"{value.dtype.kind}8[us]").view(np.int64)
    if value.dtype.kind != "f":
        return np.asarray(pd.util.hash_array(value.astype(np.uint64)))
    value = value.astype(float)
    bits = value.view(np.uint64).copy()
    whole = (value == np.trunc(value)) & (np.abs(value) < 2.0**63)
    bits[whole] = value[whole].astype(np.int64).view(np.uint64)
    return np.asarray(pd.util.hash_array(bits))


def _level_keys(levels: list[Level]) -> Array:
    levels = [plain(level) for level in levels]
    keys = np.asarray(pd.util.hash_array(np.array(list(map(str, levels)), dtype=object)))
    floats = [at for at, level in enumerate(levels) if isinstance(level, float)]
    keys[floats] = cluster_keys(np.array([levels[at] for at in floats], dtype=float))
    integers = {
        at: int(level) % 2**64
        for at, level in enumerate(levels)
        if isinstance(level, bool) or (_INTEGER.fullmatch(str(level)) and abs(int(level)) < 2**64)
    }
    keys[list(integers)] = cluster_keys(np.array(list(integers.values()), dtype=np.uint64))
    return keys


def array_checksum(values: Array) -> int:
    """Changes if a value is edited or moved. It costs one reading of the memory."""
    if len(values) < _LANES or values.itemsize > 8:
        return zlib.crc32(values.tobytes())
    bits = values.view(f"u{values.itemsize}")
    edge = len(bits) - len(bits) % _LANES
    lanes = bits[:edge].reshape(-1, _LANES).sum(axis=0, dtype=bits.dtype)
    return zlib.crc32(bits[edge:].tobytes(), zlib.crc32(lanes.tobytes()))


def rows_checksum(columns: Columns) -> int:
    """Adds up over partitions to the same total, however the rows are ordered and cut.

    It sees numbers to single precision, since Dask may add up their parts in any order.
    """
    mixed = np.zeros(len(columns), dtype=np.uint32)
    for name in sorted(columns.values):
        value = columns[name]
        if isinstance(value, Labels):
            levels = [zlib.crc32(str(level).encode(errors="replace")) for level in value.levels]
            bits = np.array([*levels, 0], dtype=np.uint32).take(value.codes)
        elif value.dtype.kind in "Mm":
            bits = cluster_keys(value).astype(np.uint32)
        else:
            bits = value.astype(np.float32).view(np.uint32)
        if name in columns.missing:
            bits[columns.missing[name]] = 0
        mixed ^= bits
        mixed *= _MIXER
        mixed ^= mixed >> 15
    return int(mixed.sum(dtype=np.uint64)) + len(columns)
