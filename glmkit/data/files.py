"""The one reader of files. It opens its source once, so a pipe is as good as a file."""

import bz2
import csv
import gzip
import io
import lzma
import sys
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, fields
from functools import partial
from itertools import islice
from pathlib import Path, PurePath
from typing import IO, Any

import pandas as pd

from glmkit._util.atomic import PathLike
from glmkit.data import layout, tidy
from glmkit.data.cells import Cells, Delimited, Rewind, Sheet
from glmkit.data.columns import EXACT_INTEGERS, Level, exact_series
from glmkit.data.numerals import Notation
from glmkit.data.written import FileRows
from glmkit.errors import DataError, DataWarning, listing, nearest, refuse_unknown, warn

STANDARD_INPUT = "-"
PARQUET = (".parquet", ".pq")
_EXCEL = (".xlsx", ".xlsm")
_LABELLED = (".dta", ".sav", ".zsav")
_UNREAD = (".xls", ".xlsb", ".ods", ".numbers", ".tar", ".rds", ".rdata", ".sas7bdat")
_DECOMPRESS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_EXTRAS = {"openpyxl": "excel", "pyarrow": "parquet", "pyreadstat": "labelled"}
# XML's ParseError is a SyntaxError.
_DAMAGED = (EOFError, SyntaxError, zipfile.BadZipFile, zlib.error, lzma.LZMAError)


@dataclass(frozen=True)
class File:
    """A path, and how to read it."""

    path: Path
    sep: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    encoding: str | None = None
    sheet: str | int | None = None
    na: Collection[str] | None = None
    text: Collection[str] = ()

    @property
    def is_parquet(self) -> bool:
        return self.path.suffix.lower() in PARQUET or self.path.is_dir()

    @contextmanager
    def rows(
        self,
        wanted: Collection[str],
        levels: Mapping[str, Collection[Level]],
        *,
        hold: bool = False,
        only_wanted: bool = False,
    ) -> Iterator[FileRows | pd.DataFrame]:
        """The rows of a text file or a sheet, or the frame of a file that stores its own types.

        With `hold`, the file's bytes are kept, and so its text outlasts the block.
        """
        if self.is_parquet:
            dataset = self.dataset()
            with self.explained():
                from glmkit.data import arrow

                frame = arrow.to_frame(dataset.to_table())
            yield frame.set_axis(layout.column_names(frame.columns, wanted), axis=1)
            return
        with self.explained():
            is_piped = str(self.path) == STANDARD_INPUT
            opened = nullcontext(sys.stdin.buffer) if is_piped else self.path.open("rb")
        with opened as source:
            with self.explained():
                rewind: Rewind
                if hold or is_piped or not source.seekable():
                    rewind = partial(io.BytesIO, source.read())
                else:
                    rewind = partial(_from_start, source.fileno())
                found = self._read(*_unpacked(rewind, self.path), wanted, levels, only_wanted)
            yield found

    def dataset(self, paths: list[str] | None = None) -> Any:
        """This Parquet file or folder as an Arrow dataset, or the `paths` that it stands for."""
        with self.explained():
            from glmkit.data import arrow

            self._refuse_text_options()
            return arrow.parquet_dataset(paths or self.path)

    def _read(
        self,
        rewind: Rewind,
        suffix: str,
        wanted: Collection[str],
        levels: Mapping[str, Collection[Level]],
        only_wanted: bool,
    ) -> FileRows | pd.DataFrame:
        if suffix in (*_UNREAD, *PARQUET):
            raise DataError("save it as CSV, TSV or xlsx, or as a Parquet file of its own")
        if suffix in _LABELLED:
            from glmkit.data.labelled import read_labelled

            self._refuse_text_options()
            with rewind() as file:
                return read_labelled(file, suffix, self.encoding, wanted)
        cells: Cells
        if suffix in _EXCEL:
            with rewind() as file:
                cells = Sheet.of(file, self.sheet, wanted)
        else:
            separator = {r"\t": "\t", r"\s+": layout.BLANKS}.get(self.sep or "", self.sep)
            cells = Delimited.of(rewind, self.encoding or "utf-8-sig", separator, wanted)
        notation = Notation(self.decimal, self.thousands)
        missing = tidy.MISSING if self.na is None else self.na
        reading = tidy.Reading(notation, missing, wanted, levels, self.text, only_wanted)
        return FileRows(tidy.tidy(cells, reading), cells, reading)

    def _refuse_text_options(self) -> None:
        if self.na is not None or self.text:
            raise DataError("it stores its own types and gaps, so leave out na and text")

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Whatever goes wrong in reading becomes an error that names the file."""
        try:
            yield
            return
        except FileNotFoundError:
            folder = self.path.parent
            siblings = (
                [path.name for path in islice(folder.iterdir(), 1000)] if folder.is_dir() else []
            )
            raise DataError(
                f"There is no file '{self.path}'.{nearest(self.path.name, siblings)}"
            ) from None
        except UnicodeError:
            why = (
                f"it is not {(self.encoding or 'utf-8').upper()} text. Give the encoding option, "
                "such as 'cp1252' for a Windows file or 'utf-16'"
            )
        except ImportError as error:
            library = (error.name or "").partition(".")[0]
            why = f"that needs glmkit's {_EXTRAS.get(library, 'all')!r} extra"
        except (pd.errors.ParserError, csv.Error) as error:
            why = (
                f"its rows do not fit its header ({str(error).strip()}). A value that holds the "
                "separator must be in quotes; the sep option sets the separator"
            )
        except _DAMAGED as error:
            why = f"it is damaged, or is not what its name says ({error})"
        except (OSError, ValueError, LookupError, TypeError, RuntimeError) as error:
            why = str(error).rstrip(".")
        raise DataError(f"Cannot read '{self.path}': {why}.")


def _from_start(descriptor: int) -> IO[bytes]:
    file = open(descriptor, "rb", closefd=False)  # noqa: SIM115 - the caller closes it
    file.seek(0)
    return file


def _unpacked(rewind: Rewind, path: PurePath) -> tuple[Rewind, str]:
    """The bytes inside a compressed file, and the suffix that says what they are."""
    suffix = path.suffix.lower()
    if suffix in _DECOMPRESS:
        return partial(_decompressed, rewind, suffix), PurePath(path.stem).suffix.lower()
    if suffix != ".zip":
        return rewind, suffix
    with zipfile.ZipFile(rewind()) as archive:
        members = [name for name in archive.namelist() if not name.endswith("/")]
    # macOS adds hidden files to what it packs.
    members = [name for name in members if not PurePath(name).name.startswith(".")]
    if len(members) != 1:
        raise DataError(f"it must hold one file, but holds {listing(members) or 'none'}")
    return partial(_member, rewind, members[0]), PurePath(members[0]).suffix.lower()


def _decompressed(rewind: Rewind, suffix: str) -> Any:
    return _DECOMPRESS[suffix](rewind())


def _member(rewind: Rewind, name: str) -> IO[bytes]:
    return zipfile.ZipFile(rewind()).open(name)


def read(path: PathLike, *, columns: Collection[str] = (), **options: Any) -> pd.DataFrame:
    """Read a text, xlsx, Parquet, Stata or SPSS file as people really save them.

    Title lines, empty rows, semicolons, padding and unambiguous decimal commas give the same
    frame as a clean file. What is ambiguous is an error that names the option to set.

    Parameters
    ----------
    path : str or path
        It may be compressed, or a pipe. "-" is standard input.
    columns : list of str, optional
        Columns that the file should have. They identify the header row, the separator and the
        sheet, and match in any letter case.
    **options
        `sep`, `decimal`, `thousands`, `encoding` (UTF-8 by default) and `sheet`; `na`, the words
        that mean missing in place of the usual ones; and `text`, the columns that stay text.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> path = pathlib.Path(tempfile.mkdtemp()) / "doses.csv"
    >>> _ = path.write_text("Trial 7\\n\\nDOSE;n\\n1,5;3\\n2,25;4\\n")
    >>> read(path, columns=["dose"]).dose.tolist()
    [1.5, 2.25]
    """
    refuse_unknown(options, ["columns", *(option.name for option in fields(File)[1:])])
    given = {name: value for name, value in options.items() if value is not None}
    for name in {"na", "text"}.intersection(given):
        given[name] = _words(given[name])
    file = File(Path(path).expanduser(), **given)
    columns = _words(columns)
    with file.rows([*columns, *file.text], {}) as rows:
        frame = rows if isinstance(rows, pd.DataFrame) else _with_codes_apart(rows)
    if isinstance(rows, FileRows) and not columns and layout.is_like_data(frame.columns):
        warn(
            f"The columns of '{path}' are named {listing(frame.columns, 4)}. If that is a row of "
            "data, add a header above it.",
            DataWarning,
        )
    for name in set(file.text).difference(frame.columns):
        raise DataError(f"text names {name!r}, which '{path}' lacks.{nearest(name, frame.columns)}")
    return frame


def _words(given: Any) -> list[str]:
    return [str(word) for word in (given if pd.api.types.is_list_like(given) else [given])]


def _with_codes_apart(rows: FileRows) -> pd.DataFrame:
    """A frame forgets how its numbers were written. Keep long ids, and point out merged codes."""
    frame = rows.frame.reset_index(drop=True)
    long = [
        name
        for name, column in frame.items()
        if column.dtype == float and column.max() >= EXACT_INTEGERS and frame[name].ndim == 1
    ]
    for name, spelling in rows.spellings(long).items():
        texts = spelling.texts
        if all(str(text).isdecimal() for text in texts.levels):
            frame[name] = exact_series([*map(int, texts.levels), None]).take(texts.codes).array
    for name, merged in rows.merged_codes():
        if name not in long:
            warn(
                f"Column {name!r} has {listing(merged[:2])}, which were read as equal numbers. If "
                f"they are codes, keep them apart with text=[{name!r}].",
                DataWarning,
            )
    return frame
