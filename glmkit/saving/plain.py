"""Arrays as JSON holds them, and back."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from glmkit._util.arrays import Array


def numbers(values: Any) -> Any:
    """JSON has no NaN or infinity, so those are written as text."""
    array = np.asarray(values, dtype=float)
    if np.isfinite(array).all():
        return array.tolist()
    return np.where(np.isfinite(array), array.astype(object), array.astype(str)).tolist()


def lower_triangle(square: Array) -> list[Any]:
    """Row by row."""
    return [numbers(row[: at + 1]) for at, row in enumerate(square)]


def symmetric(lower: list[Any]) -> Array:
    """The inverse of `lower_triangle`."""
    if any(len(row) != at + 1 for at, row in enumerate(lower)):
        raise ValueError("its covariance is not a triangle")
    square = np.zeros((len(lower), len(lower)))
    for at, row in enumerate(lower):
        square[at, : at + 1] = square[: at + 1, at] = np.array(row, dtype=float)
    return square


def entries(matrix: Any) -> dict[str, Any]:
    """Of a sparse matrix."""
    found = sparse.coo_array(matrix)
    return {
        "shape": list(map(int, found.shape)),
        "rows": found.row.tolist(),
        "columns": found.col.tolist(),
        "values": numbers(found.data),
    }


def from_entries(saved: Mapping[str, Any], rows: int, columns: int = 0) -> sparse.csc_array:
    """The inverse of `entries`, for this many rows, and no more columns unless told so."""
    if saved["shape"][0] != rows or saved["shape"][1] > max(rows, columns):
        raise ValueError("a matrix has the wrong shape")
    at = tuple(np.array(saved[axis], dtype=np.intp) for axis in ("rows", "columns"))
    return sparse.csc_array(
        (np.array(saved["values"], dtype=float), at), shape=tuple(saved["shape"])
    )
