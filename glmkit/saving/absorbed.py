"""Absorbed effects as plain data, and back."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from glmkit._util.arrays import Array
from glmkit.linalg.levels import LevelTables
from glmkit.model.absorbed import AbsorbedEffects
from glmkit.saving.plain import entries, from_entries, numbers

_NUMBERS = ("effects", "regression", "null", "null_coef")


def encode_absorbed(absorbed: AbsorbedEffects | None) -> dict[str, Any] | None:
    if absorbed is None:
        return None
    tables = None
    if absorbed.tables is not None:
        diagonal, border, upper = absorbed.tables
        tables = {"diagonal": numbers(diagonal), "border": entries(border), "upper": entries(upper)}
    return {
        **{name: numbers(getattr(absorbed, name).ravel()) for name in _NUMBERS},
        "direction": None if absorbed.direction is None else numbers(absorbed.direction),
        "rank": absorbed.rank,
        "is_rank_exact": absorbed.is_rank_exact,
        "unused": np.flatnonzero(~absorbed.is_used).tolist(),
        "singletons": np.flatnonzero(absorbed.is_singleton).tolist(),
        "tables": tables,
    }


def decode_absorbed(
    saved: Mapping[str, Any], sizes: Sequence[int], columns: int, rank: int
) -> AbsorbedEffects:
    """`columns` and `rank` count the main design's columns, and its working ones."""
    levels, tables = sum(sizes), None

    def shaped(values: Any, *shape: int) -> Array:
        if not np.isfinite(array := np.array(values, dtype=float).reshape(shape)).all():
            raise ValueError("the absorbed effects have a value that is not finite")
        return array

    def marked(places: Any) -> Array:
        if not all(isinstance(at, int) and 0 <= at < levels for at in places):
            raise ValueError("an absorbed level is marked that the design lacks")
        return np.isin(np.arange(levels), np.array(places, dtype=np.intp))

    if not 0 < saved["rank"] <= levels:
        raise ValueError("the rank of the absorbed effects does not suit their levels")

    if (own := saved["tables"]) is not None:
        tables = LevelTables(
            shaped(own["diagonal"], levels),
            sparse.csr_array(from_entries(own["border"], sizes[0], levels)),
            sparse.csr_array(from_entries(own["upper"], levels - sizes[0])),
        )
    return AbsorbedEffects(
        tuple(sizes),
        shaped(saved["effects"], levels),
        None if saved["direction"] is None else shaped(saved["direction"], levels),
        shaped(saved["regression"], levels, rank - 1),
        shaped(saved["null"], levels),
        shaped(saved["null_coef"], columns),
        int(saved["rank"]),
        bool(saved["is_rank_exact"]),
        ~marked(saved["unused"]),
        marked(saved["singletons"]),
        tables,
    )
