"""Arrow tables and Parquet files as pandas frames, with their categories and ids intact."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from glmkit.data.columns import EXACT_INTEGERS

#: About how many rows of a file make one partition.
_PARTITION_ROWS = 1_000_000


def index_columns(schema: Any) -> list[str]:
    """The columns in which pandas stored a frame's index."""
    stored = (schema.pandas_metadata or {}).get("index_columns", [])
    return [name for name in stored if isinstance(name, str) and name in schema.names]


def to_frame(table: Any, names: Sequence[str] | None = None) -> pd.DataFrame:
    """Those columns, or all, on the index that pandas stored."""
    index = index_columns(table.schema)
    if names is not None:
        table = table.select(list(dict.fromkeys([*names, *index])))
    frame = table.to_pandas()
    described = (table.schema.pandas_metadata or {}).get("columns", [])
    coded = {
        about.get("field_name") for about in described if about["pandas_type"] == "categorical"
    }
    fields = [(at, field) for at, field in enumerate(table.schema) if field.name not in index]
    for place, (at, field) in enumerate(fields):
        column = frame.iloc[:, place]
        if any(key.startswith(b"_PL_CATEGORICAL") for key in field.metadata or ()):
            # polars lists these levels as it met them. Only an Enum's order is the user's.
            column = column.astype(object).infer_objects()
        elif field.name in coded and not pa.types.is_dictionary(field.type):
            # Parquet gives back only categories of text as such.
            column = table.column(at).to_pandas(integer_object_nulls=True).astype("category")
        elif pa.types.is_integer(field.type) and column.dtype == float:
            if not (column.abs() >= EXACT_INTEGERS).any():
                continue
            ids = table.column(at)
            values = pc.fill_null(ids, 0).to_numpy().copy()
            column = pd.arrays.IntegerArray(values, column.isna().to_numpy(copy=True))
        else:
            continue
        frame.isetitem(place, pd.Series(column).array)
    return frame.set_axis([field.name for _, field in fields], axis=1)


def to_series(array: Any) -> pd.Series:
    return to_frame(pa.table({"values": array}))["values"]


def to_table(data: Any) -> Any:
    """A table, a batch, a dataset, or any stream of batches."""
    return data.to_table() if isinstance(data, ds.Dataset | ds.Scanner) else pa.table(data)


def parquet_dataset(paths: Path | list[str]) -> Any:
    """A file, a folder or several files. Folders named like year=2024 give a column."""
    found = ds.dataset(paths, partitioning="hive")
    stored = [fragment.physical_schema for fragment in found.get_fragments()]
    if not stored:
        raise ValueError("it has no Parquet files")
    schema = stored[0]
    if len(stored) > 1:  # a gap makes pandas store one file's integers as floats
        schema = pa.unify_schemas(stored, promote_options="permissive")
    keys = []
    for at, key in enumerate(found.partitioning.schema if found.partitioning else ()):
        if key.name not in schema.names:
            texts = found.partitioning.dictionaries[at].to_pandas()
            numbers = pd.to_numeric(texts, errors="coerce")
            is_decimal = pa.types.is_string(key.type) and numbers.nunique() == len(texts)
            if is_decimal:
                key = key.with_type(pa.from_numpy_dtype(numbers.dtype))
            keys.append(key)
            schema = schema.append(key)
    return ds.dataset(paths, schema, partitioning=ds.partitioning(pa.schema(keys), flavor="hive"))


def batches(dataset: Any, size: int, columns: list[str] | None = None) -> Iterator[Any]:
    """The rows in order, with a stored index as one more column. At least one batch."""
    found = dataset.to_batches(
        columns=columns, batch_size=size, batch_readahead=1, fragment_readahead=1
    )
    first = next(found, None)
    if first is None:
        first = dataset.schema.empty_table().select(columns or dataset.schema.names)
    for batch in chain([first], found):
        yield batch.replace_schema_metadata()


def text_columns(schema: Any, names: Iterable[str]) -> list[str]:
    return [name for name in names if "string" in str(schema.field(name).type)]


def parquet_pieces(dataset: Any) -> Iterator[Any]:
    """Each file, cut between its row groups if it is long."""
    for fragment in dataset.get_fragments():
        groups: list[int] = []
        rows = 0
        for group in fragment.row_groups:
            if rows >= _PARTITION_ROWS:
                yield fragment.subset(row_group_ids=groups)
                groups = []
                rows = 0
            groups.append(group.id)
            rows += group.num_rows
        yield fragment.subset(row_group_ids=groups)


def read_piece(piece: Any, schema: Any, columns: Sequence[str] | None = None) -> pd.DataFrame:
    """Dask passes `columns` when it needs only some."""
    chosen = None if columns is None else [*columns, *index_columns(schema)]
    return to_frame(piece.to_table(schema=schema, columns=chosen))
