"""The one way in for whatever the user passes as data."""

import os
from collections.abc import Collection, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from glmkit.data.columns import EXACT_INTEGERS, Labels, Level, Value
from glmkit.data.files import File
from glmkit.data.series import own_series, shape_of
from glmkit.data.sources import Columnar, MemorySource, Source
from glmkit.data.written import FileRows
from glmkit.errors import DataError

# From pandas 3 on, a shallow copy is safe from the user's later edits of the frame.
_COPIES_ON_WRITE = int(pd.__version__.split(".")[0]) >= 3
_PLAIN = (float, int, bool, str, type(None), np.float64, np.int64)


def as_source(
    data: Any, wanted: Collection[str] = (), levels: Mapping[str, Collection[Level]] | None = None
) -> Source:
    """`wanted` are the model's columns and `levels` those it knows. Both help to read a file."""
    if isinstance(data, str | os.PathLike):
        data = File(Path(data).expanduser())
    if isinstance(data, File):
        with data.opened(wanted, hold=True) as content:
            rows = data.rows(content, wanted, levels or {})
        data = rows if isinstance(rows, FileRows) else _stored(rows)
    source = data if isinstance(data, Source) else _source(data, wanted)
    # An index serves as a column only when it is named, so that "." leaves it out.
    for name in source.index_names:
        if name in wanted and name not in source.names:
            source = source.with_index_column(name)
    return source


def _source(data: Any, wanted: Collection[str]) -> Source:
    if isinstance(data, FileRows):
        frame = data.frame.reset_index(drop=True)
        return MemorySource(frame, data.frame.index.to_numpy(), data.labels, has_index=False)
    if isinstance(data, pd.DataFrame):
        if not _COPIES_ON_WRITE:
            return _in_memory(data.copy())
        # pandas cannot see an edit of the array that a frame was made from with copy=False.
        # Checksums notice one, where a copy would double the memory of every fit.
        return _in_memory(data.copy(deep=False), checksums={})
    if isinstance(data, pd.Series):
        is_column = data.name in wanted and not data.index.isin(wanted).any()
        if is_column:
            return _in_memory(data.copy().to_frame())
        row = {name: [value] for name, value in data.items()}
        frame = _from_columns(row).set_axis([0 if data.name is None else data.name])
        return _in_memory(frame, has_index=data.name is not None)
    if isinstance(data, Mapping) and (record := _record(data)) is not None:
        return record
    if isinstance(data, Mapping):
        has_index = any(isinstance(values, pd.Series | Mapping) for values in data.values())
        return _in_memory(_from_columns(data), has_index=has_index)
    if isinstance(data, list | tuple) and data and all(isinstance(row, Mapping) for row in data):
        names = dict.fromkeys(name for row in data for name in row)
        return _source({name: [row.get(name) for row in data] for name in names}, wanted)
    return _from_library(data)


def _record(data: Mapping[Any, Any]) -> MemorySource | None:
    """One row of plain values, as a service scores it. A frame would cost more than the model."""
    row, ready = {}, dict[str, Value]()
    for name, given in data.items():
        value = given[0] if type(given) is list and len(given) == 1 else given
        if type(name) is not str or type(value) not in _PLAIN:
            return None
        row[name] = [value]
        if isinstance(value, str) and value.strip():
            ready[name] = Labels(np.zeros(1, np.int8), (value,))
        elif isinstance(value, int | float | np.int64) and -EXACT_INTEGERS < value < EXACT_INTEGERS:
            ready[name] = np.array([value])
    names = pd.Index(list(row), object)
    frame = Columnar(names, pd.RangeIndex(1), lambda wanted: _from_columns(row)[wanted])
    return MemorySource(frame, has_index=False, ready=ready) if row else None


def _in_memory(
    frame: pd.DataFrame, checksums: dict[str, Any] | None = None, has_index: bool = True
) -> MemorySource:
    if frame.columns.inferred_type != "string":
        frame = frame.set_axis([str(name) for name in frame.columns], axis=1)
    return MemorySource(frame, checksums=checksums, has_index=has_index)


def _stored(frame: pd.DataFrame | Columnar) -> MemorySource:
    """Rows from a file or another library. Only an index that pandas stored there is their own."""
    return MemorySource(frame, has_index=not frame.index.equals(pd.RangeIndex(len(frame.index))))


def _from_columns(data: Mapping[Any, Any]) -> pd.DataFrame:
    data = {name: pd.Series(v) if isinstance(v, Mapping) else v for name, v in data.items()}
    shapes = {name: shape_of(values) for name, values in data.items()}
    try:
        columns = dict(data)
        for name, values in data.items():
            if len(shapes[name]) == 1 and not isinstance(values, pd.Series):
                columns[name] = own_series(values).array
        return pd.DataFrame(columns, index=None if any(shapes.values()) else [0])
    except ValueError as error:
        listed = ", ".join(f"{name}: {shape}" for name, shape in shapes.items())
        raise DataError(
            f"The columns must be flat and equally long, but their shapes are {listed}."
        ) from error


def _from_library(data: Any) -> Source:
    import narwhals as nw

    if nw.dependencies.is_dask_dataframe(data):
        from glmkit.data.partitions import DaskSource

        return DaskSource.of(data)
    is_arrow = nw.dependencies.is_pyarrow_table(data)  # whose names may repeat
    frame = data if is_arrow else nw.from_native(data, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        frame = frame.collect()
    if isinstance(frame, nw.DataFrame):
        index = pd.RangeIndex(len(frame))
        fetch = partial(_fetch, frame.clone().to_native(), index)
        return _stored(Columnar(pd.Index(frame.columns), index, fetch))
    is_stream = hasattr(data, "__arrow_c_stream__") and hasattr(data, "schema")
    if is_stream or (hasattr(data, "to_table") and hasattr(data, "count_rows")):
        from glmkit.data import arrow

        table = arrow.to_table(data)
        stored = arrow.index_columns(table.schema)
        names = pd.Index([name for name in table.column_names if name not in stored])
        index = arrow.to_frame(table, []).index
        return _stored(Columnar(names, index, partial(arrow.to_frame, table)))
    raise DataError(
        f"data is a {type(data).__name__}. Pass a pandas, polars or Dask frame, an Arrow table, a "
        "mapping of columns, a list of records, or the path of a file."
    )


def _fetch(frame: Any, index: pd.Index, names: list[str]) -> pd.DataFrame:
    try:
        return pd.DataFrame({name: own_series(frame[name]) for name in names}, index, copy=False)
    except ImportError:
        raise DataError("A frame of this kind needs glmkit's 'polars' extra.") from None
