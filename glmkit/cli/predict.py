"""`glmkit predict`."""

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TextIO

import click
import pandas as pd

import glmkit as gk
from glmkit._util import atomic, progress
from glmkit.cli import inputs
from glmkit.data.files import PARQUET, File
from glmkit.data.sources import MemorySource
from glmkit.errors import GlmkitError, require_choice
from glmkit.inference.variables import wraps_column
from glmkit.linear.halfspaces import Halfspace
from glmkit.tables.table import inert_frame

ROWS_AT_ONCE = 100_000


@click.command()
@click.argument("model")
@click.argument("data")
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    help="A .csv, .tsv or .parquet file. Default: CSV on standard output.",
)
@click.option(
    "--scale",
    type=click.Choice(["response", "link"]),
    default="response",
    help="The mean, or the linear predictor.",
)
@click.option(
    "--interval",
    type=click.Choice(["confidence", "prediction"]),
    help="Add lower and upper limits.",
)
@click.option("--alpha", type=float, default=0.05, help="0.05 gives 95% intervals.")
@click.option(
    "--unseen",
    type=click.Choice(["error", "reference", "nan"]),
    default="error",
    help="What to do with a new level.",
)
@click.option(
    "--column",
    default="prediction",
    help="The name of the new column, or the start of their names.",
)
@inputs.file_options
def predict(model: str, data: str, output: str | None, column: str, **options: Any) -> None:
    """Add the predictions of a saved MODEL to the rows of DATA.

    A large file is read piece by piece. Its rows keep their order and their columns.

    \b
    glmkit predict model.json policies.csv -o priced.csv --interval confidence
    """
    reading, fit = inputs.take_file_options(options), gk.load(model)
    if isinstance(fit, Halfspace) and options["interval"]:
        raise GlmkitError("A halfspace has no standard errors, and so no --interval.")
    suffix = Path(output or "-.csv").suffix.lower()
    require_choice("output format", suffix, (".csv", ".tsv", *PARQUET))
    pieces = _predicted(fit, _pieces(fit, data, reading), column, options)
    if output is None:
        _write_text(pieces, sys.stdout, ",")
        return
    with atomic.replacing(output) as scratch, progress.showing("Predicting"):
        if suffix in PARQUET:
            _write_parquet(pieces, scratch)
        else:
            with scratch.open("w", encoding="utf-8", newline="") as text:
                _write_text(pieces, text, "\t" if suffix == ".tsv" else ",")


def _pieces(
    fit: Any, data: str, reading: dict[str, Any]
) -> Iterator[tuple[pd.DataFrame, pd.DataFrame, Any]]:
    spec = fit._model.spec
    # One piece may hold only levels that look like numbers, such as "007".
    as_text = [
        wraps_column(f.expression.node) or ""
        for f in spec.design.factors.values()
        if f.levels and isinstance(f.levels[0], str)
    ]
    if inputs.is_pattern(data):
        sources = [File(Path(path)) for path in inputs.matching_parquet(data)]
    else:
        sources = [File(Path(data)) if Path(data).is_dir() else inputs.resolve(data, reading)]
    for source in sources:
        yield from (
            source.stream(spec.columns, as_text, ROWS_AT_ONCE)
            if isinstance(source, File)
            else [(source, source, None)]
        )


def _predicted(
    fit: Any,
    pieces: Iterable[tuple[pd.DataFrame, pd.DataFrame, Any]],
    name: str,
    options: dict[str, Any],
) -> Iterator[pd.DataFrame]:
    if isinstance(fit, Halfspace):
        options = {key: options[key] for key in ("scale", "unseen")}
    elif not isinstance(fit, gk.Fit):
        options = {key: value for key, value in options.items() if key != "scale"}
    done = 0
    for written, values, lines in pieces:
        result = fit.predict(MemorySource(values, lines), **options)
        added = _named(result, name, bool(options.get("interval")))
        if taken := set(added.columns) & set(written.columns):
            raise GlmkitError(
                f"The data already has a column {taken.pop()!r}. Choose another name with --column."
            )
        done += len(written)
        progress.step(f"{done:,} rows")
        yield pd.concat([written, added], axis=1)


def _named(result: Any, name: str, has_interval: bool) -> pd.DataFrame:
    """Columns such as `name`, `name_lower` and `name_setosa`."""
    added = pd.DataFrame(result)
    if result.ndim == 1:
        return added.set_axis([name], axis=1)
    names = []
    for key in added.columns:
        parts = key if isinstance(key, tuple) else (key,)
        # Without an interval, "estimate" can only be the name of a class.
        if has_interval and parts[0] == "estimate":
            parts = parts[1:]
        names.append("_".join([name, *map(str, parts)]))
    return added.set_axis(names, axis=1)


def _write_text(pieces: Iterable[pd.DataFrame], target: TextIO, separator: str) -> None:
    for at, piece in enumerate(pieces):
        inert_frame(piece).to_csv(
            target, sep=separator, index=False, header=not at, lineterminator="\n"
        )


def _write_parquet(pieces: Iterable[pd.DataFrame], path: Path) -> None:
    try:
        import pyarrow.parquet
    except ImportError:
        raise GlmkitError("Writing Parquet needs glmkit's 'parquet' extra.") from None
    tables = (pyarrow.Table.from_pandas(piece, preserve_index=False) for piece in pieces)
    if (first := next(tables, None)) is None:
        raise GlmkitError("The data has no rows.")
    with pyarrow.parquet.ParquetWriter(path, first.schema) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table.cast(first.schema))
