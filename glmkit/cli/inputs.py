"""What DATA means on the command line."""

import glob
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from glmkit import datasets
from glmkit.data.files import PARQUET, File
from glmkit.errors import DataError, GlmkitError, nearest

FILE_OPTIONS = {
    "sep": "The column separator, if it cannot be told from the header.",
    "decimal": "The decimal mark: '.' or ','.",
    "thousands": "The mark between thousands.",
    "encoding": "The text encoding, if not UTF-8.",
    "sheet": "The sheet of an xlsx file.",
}


def file_options(command: Callable[..., None]) -> Callable[..., None]:
    for name, text in reversed(FILE_OPTIONS.items()):
        command = click.option(f"--{name}", help=text)(command)
    return command


def take_file_options(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name in FILE_OPTIONS if (value := options.pop(name)) is not None}


def is_pattern(name: str) -> bool:
    return glob.has_magic(name) and not Path(name).exists()


def matching_parquet(pattern: str) -> list[str]:
    paths = sorted(glob.glob(pattern, recursive=True))
    if not paths or not all(path.lower().endswith(PARQUET) for path in paths):
        raise DataError(f"The pattern '{pattern}' must match Parquet files, and only those.")
    return paths


def resolve(name: str, reading: dict[str, Any], on_dask: bool = False) -> Any:
    """A file, a bundled data set, or a Dask frame for a Parquet folder or pattern."""
    path = Path(name).expanduser()
    if not path.is_file() and name in datasets._ABOUT and not any(path.glob("*.parquet")):
        return datasets.load(name)
    if not (path.is_dir() or is_pattern(name) or on_dask):
        if not path.exists() and not path.suffix:
            hint = nearest(name, datasets._ABOUT)
            raise DataError(
                f"'{name}' is neither a file nor a bundled data set.{hint} 'glmkit datasets' "
                "lists them."
            )
        return File(path, **reading)
    with _needing_dask():
        import dask.dataframe as dd
    try:
        return dd.read_parquet(matching_parquet(name) if is_pattern(name) else path)
    except (OSError, ValueError) as error:
        raise DataError(f"Cannot read '{name}' as Parquet: {error}") from None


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
