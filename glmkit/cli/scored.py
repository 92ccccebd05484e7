"""Writing the rows that `glmkit predict` has scored, piece by piece."""

import io
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd

from glmkit._util import atomic, progress
from glmkit.data.files import PARQUET
from glmkit.errors import GlmkitError, require_choice
from glmkit.tables.table import inert_frame


def write(pieces: Iterator[pd.DataFrame], output: str | None) -> None:
    """To a CSV, TSV or Parquet file, or as CSV to standard output. Text is always UTF-8."""
    if output is None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")
        _write_text(pieces, sys.stdout, ",")
        return
    suffix = Path(output).suffix.lower()
    require_choice("output format", suffix, (".csv", ".tsv", *PARQUET))
    with atomic.replacing(output) as scratch, progress.showing("Predicting"):
        if suffix in PARQUET:
            _write_parquet(pieces, scratch)
        else:
            with scratch.open("w", encoding="utf-8", newline="") as text:
                _write_text(pieces, text, "\t" if suffix == ".tsv" else ",")


def _write_text(pieces: Iterator[pd.DataFrame], target: TextIO, separator: str) -> None:
    for count, piece in enumerate(pieces):
        for at, dtype in enumerate(piece.dtypes):
            if isinstance(dtype, pd.ArrowDtype) and dtype.pyarrow_dtype.num_fields:
                cells = piece.iloc[:, at].array.__arrow_array__().to_pylist()
                piece.isetitem(at, np.array(list(map(_as_json, cells)), dtype=object))
            elif dtype == np.dtype(object):  # a sheet's TRUE must not be written as its 1
                piece.isetitem(at, _as_text(piece.iloc[:, at]))
        inert_frame(piece).to_csv(
            target, sep=separator, index=False, header=not count, lineterminator="\n"
        )


def _as_json(cell: Any) -> str | None:
    """A list or a record in one cell."""
    return None if cell is None else json.dumps(cell, default=str, ensure_ascii=False)


def _as_text(column: pd.Series) -> pd.Series:
    return column.map(str, na_action="ignore").astype("string")


def _write_parquet(pieces: Iterator[pd.DataFrame], path: Path) -> None:
    try:
        import pyarrow.parquet
    except ImportError:
        raise GlmkitError("Writing Parquet needs glmkit's 'parquet' extra.") from None
    tables = (pyarrow.Table.from_pandas(_storable(piece), preserve_index=False) for piece in pieces)
    if (first := next(tables, None)) is None:
        raise GlmkitError("The data has no rows.")
    # pandas cannot read back its own notes on Arrow's nested types, and needs none of them.
    schema = first.schema.remove_metadata()
    with pyarrow.parquet.ParquetWriter(path, schema) as writer:
        writer.write_table(first.cast(schema))
        for table in tables:
            writer.write_table(table.cast(schema))


def _storable(piece: pd.DataFrame) -> pd.DataFrame:
    """Parquet needs one name and one type for each column."""
    names = list(piece.columns)
    if names.count("") > 1:
        names = [name or f"Unnamed: {at}" for at, name in enumerate(names)]
    piece = piece.set_axis(names, axis=1)
    for name in piece.columns[piece.columns.duplicated()]:
        raise GlmkitError(
            f"The data has several columns named {name!r}, which Parquet cannot hold. Rename all "
            "but one, or write CSV."
        )
    for name, column in piece.items():
        if column.dtype == object and pd.api.types.infer_dtype(column) in (
            "mixed",
            "mixed-integer",
        ):
            piece[name] = _as_text(column)
    return piece
