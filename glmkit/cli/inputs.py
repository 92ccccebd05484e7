"""What DATA means on the command line."""

import glob
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from glmkit import datasets
from glmkit.data.files import PARQUET, STANDARD_INPUT, File
from glmkit.errors import DataError, GlmkitError, nearest

FILE_OPTIONS = {
    "sep": "The column separator, if it cannot be told from the header. ' ' is any blanks.",
    "decimal": "The decimal mark: '.' or ','.",
    "thousands": "The mark between thousands.",
    "encoding": "The text encoding, if not UTF-8.",
    "sheet": "The sheet of an xlsx file.",
}


def file_options(command: Callable[..., None]) -> Callable[..., None]:
    command = click.option(
        "--na",
        metavar="WORD",
        multiple=True,
        help="A word that means missing, in place of NA, NULL and the like. '' leaves none.",
    )(command)
    for name, text in reversed(FILE_OPTIONS.items()):
        command = click.option(f"--{name}", help=text)(command)
    return command


def take_file_options(options: dict[str, Any]) -> dict[str, Any]:
    given = {name: options.pop(name) for name in (*FILE_OPTIONS, "na")}
    return {name: value for name, value in given.items() if value not in (None, ())}


def is_pattern(name: str) -> bool:
    return glob.has_magic(name) and not Path(name).exists()


def matching_parquet(pattern: str) -> list[str]:
    paths = sorted(glob.glob(pattern, recursive=True))
    if not paths or not all(path.lower().endswith(PARQUET) for path in paths):
        raise DataError(f"The pattern '{pattern}' must match Parquet files, and only those.")
    return paths


def parquet_dataset(name: str, reading: dict[str, Any]) -> Any:
    """The Parquet file, folder or pattern of that name."""
    file = File(Path(name).expanduser(), **reading)
    return file.dataset(matching_parquet(name) if is_pattern(name) else None)


def is_bundled(name: str) -> bool:
    path = Path(name)
    return name in datasets.ABOUT and not path.is_file() and not any(path.rglob("*.parquet"))


def resolve(name: str, reading: dict[str, Any], on_dask: bool = False) -> Any:
    """A file, a bundled data set, or a Dask frame for a Parquet folder or pattern."""
    path = Path(name).expanduser()
    if is_bundled(name):
        return datasets.load(name)
    if not (path.is_dir() or is_pattern(name) or on_dask):
        if not path.exists() and not path.suffix and name != STANDARD_INPUT:
            hint = nearest(name, datasets.ABOUT)
            raise DataError(
                f"'{name}' is neither a file nor a bundled data set.{hint} 'glmkit datasets' "
                "lists them."
            )
        return File(path, **reading)
    with _needing_dask():
        import dask.dataframe as dd

        from glmkit.data import arrow
    dataset = parquet_dataset(name, reading)
    return dd.from_map(
        arrow.read_piece,
        list(arrow.parquet_pieces(dataset)),
        schema=dataset.schema,
        meta=arrow.to_frame(dataset.schema.empty_table()),
        enforce_metadata=False,
    )


@contextmanager
def _needing_dask() -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise GlmkitError(
            f"A folder, a pattern or --scheduler needs glmkit's 'dask' extra ({error})."
        ) from None


@contextmanager
def cluster(address: str | None) -> Iterator[None]:
    if address is None:
        yield
        return
    with _needing_dask():
        from distributed import Client
    try:
        client = Client(address)
    except (OSError, ValueError) as error:
        raise GlmkitError(f"Cannot reach a Dask scheduler at '{address}': {error}") from None
    with client:
        yield
