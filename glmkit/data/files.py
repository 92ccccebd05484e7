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
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, fields
from itertools import islice
from pathlib import Path, PurePath
from typing import IO, Any

import pandas as pd

from glmkit._util.atomic import PathLike
from glmkit.data import layout, tidy
from glmkit.data.cells import Cells, Delimited, Sheet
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
    def opened(
        self, wanted: Collection[str], *, hold: bool = False
    ) -> Iterator[Cells | pd.DataFrame]:
        """The cells of a text file or a sheet, or the frame of a file that stores its own types.

        With `hold`, the file's bytes are kept, and so its cells outlast the block.
        """
        if self.is_parquet:
            dataset = self.dataset()
            with self.explained():
                from glmkit.data import arrow

                frame = arrow.to_frame(dataset.to_table())
            yield frame.set_axis(layout.column_names(frame.columns, wanted), axis=1)
            return
        with ExitStack() as stack:
            with self.explained():
                is_piped = str(self.path) == STANDARD_INPUT
                file = sys.stdin.buffer if is_piped else stack.enter_context(self.path.open("rb"))
                if is_piped or not file.seekable():
                    file = io.BytesIO(file.read())
                file, suffix = _unpacked(file, self.path)
                content = self._content(io.BytesIO(file.read()) if hold else file, suffix, wanted)
            yield content

    def survey(
        self,
        cells: Cells,
        wanted: Collection[str],
        levels: Mapping[str, Collection[Level]],
        *,
        keep: bool,
    ) -> tidy.Survey:
        """`wanted` are the model's columns, and `levels` those that it knows."""
        with self.explained():
            notation = Notation(self.decimal, self.thousands)
            missing = tidy.MISSING if self.na is None else self.na
            reading = tidy.Reading(notation, missing, wanted, levels, self.text)
            return tidy.Survey(cells, reading, keep=keep)

    def rows(
        self,
        content: Cells | pd.DataFrame,
        wanted: Collection[str],
        levels: Mapping[str, Collection[Level]],
    ) -> FileRows | pd.DataFrame:
        """All the rows of what was opened."""
        if isinstance(content, pd.DataFrame):
            return content
        survey = self.survey(content, wanted, levels, keep=True)
        return FileRows(survey.frame(), content, survey.reading)

    def dataset(self, paths: list[str] | None = None) -> Any:
        """This Parquet file or folder as an Arrow dataset, or the `paths` that it stands for."""
        with self.explained():
            from glmkit.data import arrow

            self._refuse_text_options()
            return arrow.parquet_dataset(paths or self.path)

    def _content(
        self, file: IO[bytes], suffix: str, wanted: Collection[str]
    ) -> Cells | pd.DataFrame:
        if suffix in (*_UNREAD, *PARQUET):
            raise DataError("save it as CSV, TSV or xlsx, or as a Parquet file of its own")
        if suffix in _LABELLED:
            from glmkit.data.labelled import read_labelled

            self._refuse_text_options()
            return read_labelled(file, suffix, self.encoding, wanted)
        if suffix in _EXCEL:
            return Sheet.of(file, self.sheet, wanted)
        separator = {r"\t": "\t", r"\s+": layout.BLANKS}.get(self.sep or "", self.sep)
        return Delimited.of(file, self.encoding or "utf-8-sig", separator, wanted)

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


def _unpacked(file: IO[bytes], path: PurePath) -> tuple[IO[bytes], str]:
    """What is inside a compressed file, and the suffix that says what it is."""
    suffix = path.suffix.lower()
    if suffix in _DECOMPRESS:
        return _DECOMPRESS[suffix](file), PurePath(path.stem).suffix.lower()
    if suffix != ".zip":
        return file, suffix
    archive = zipfile.ZipFile(file)
    members = [name for name in archive.namelist() if not name.endswith("/")]
    # macOS adds hidden files to what it packs.
    members = [name for name in members if not PurePath(name).name.startswith(".")]
    if len(members) != 1:
        raise DataError(f"it must hold one file, but holds {listing(members) or 'none'}")
    return archive.open(members[0]), PurePath(members[0]).suffix.lower()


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
    with file.opened(wanted := [*columns, *file.text]) as content:
        rows = file.rows(content, wanted, {})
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
        if column.dtype == float and column.abs().max() >= EXACT_INTEGERS and frame[name].ndim == 1
    ]
    for name, spelling in rows.spellings(long).items():
        texts = spelling.texts
        if all(str(text).removeprefix("-").isdecimal() for text in texts.levels):
            frame[name] = exact_series([*map(int, texts.levels), None]).take(texts.codes).array
    for name, merged in rows.merged_codes():
        if name not in long:
            warn(
                f"Column {name!r} has {listing(merged[:2])}, which were read as equal numbers. If "
                f"they are codes, keep them apart with text=[{name!r}].",
                DataWarning,
            )
    return frame
