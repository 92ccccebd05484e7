"""The one way in for whatever the user passes as data."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from glmkit.data.files import File
from glmkit.data.sources import MemorySource, Source
from glmkit.errors import DataError

# From pandas 3 on, a shallow copy is safe from the user's later edits.
_COPIES_ON_WRITE = int(pd.__version__.split(".")[0]) >= 3


def as_source(data: Any, wanted: Collection[str] = ()) -> Source:
    """`wanted` are the model's columns, which help to read a file."""
    lines, library = None, type(data).__module__.split(".")[0]
    if isinstance(data, Source):
        return data
    if isinstance(data, str | os.PathLike):
        data = File(Path(data).expanduser())
    if isinstance(data, File):
        frame, lines = data.load(wanted)
    elif isinstance(data, pd.DataFrame):
        frame = data.copy(deep=not _COPIES_ON_WRITE)
    elif library in ("dask", "dask_expr") and hasattr(data, "columns"):
        from glmkit.data.partitions import DaskSource

        return DaskSource(data)
    elif library in ("polars", "pyarrow") and hasattr(data, "schema"):
        frame = (data.collect() if hasattr(data, "collect") else data).to_pandas()
        if library == "polars":  # only an Enum's levels have an order that the user chose
            for name, kind in data.collect_schema().items():
                if type(kind).__name__ == "Categorical":
                    frame[name] = frame[name].astype(object)
    elif isinstance(data, Mapping):
        frame = _from_mapping(data)
    else:
        raise DataError(
            f"data is a {type(data).__name__}. Pass a pandas, polars or Dask frame, an Arrow "
            "table, a mapping of columns, or the path of a file."
        )
    if frame.columns.inferred_type != "string":
        frame = frame.set_axis([str(name) for name in frame.columns], axis=1)
    return MemorySource(frame, lines)


def _from_mapping(data: Mapping[Any, Any]) -> pd.DataFrame:
    try:
        return pd.DataFrame(dict(data), index=None if any(map(np.ndim, data.values())) else [0])
    except ValueError as error:
        shapes = ", ".join(
            f"{name}: {np.shape(np.asarray(v, dtype=object))}" for name, v in data.items()
        )
        raise DataError(
            f"The columns must be flat and equally long, but their shapes are {shapes}."
        ) from error
