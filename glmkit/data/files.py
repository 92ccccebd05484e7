"""Reading CSV, TSV, Parquet and xlsx files, through pandas."""

import csv
import warnings
import zipfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from glmkit._util.arrays import Array
from glmkit._util.atomic import PathLike
from glmkit.data import layout, tidy
from glmkit.errors import DataError, GlmkitError, listing, nearest, refuse_unknown

PARQUET = (".parquet", ".pq")
EXCEL = (".xlsx", ".xlsm")


@dataclass(frozen=True)
class File:
    """A path, and how to read it."""

    path: Path
    sep: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    encoding: str = "utf-8-sig"
    sheet: str | int | None = None

    @property
    def is_parquet(self) -> bool:
        return self.path.suffix.lower() in PARQUET or self.path.is_dir()

    @property
    def is_excel(self) -> bool:
        return self.path.suffix.lower() in EXCEL

    def load(self, wanted: Collection[str] = ()) -> tuple[pd.DataFrame, Array | None]:
        """The frame, and the line that each of its rows stands on."""
        with self._explained():
            if self.is_parquet:
                frame = pd.read_parquet(self.path)
                return frame.set_axis(layout.column_names(frame.columns, wanted), axis=1), None
            raw, header = self._sheet(wanted) if self.is_excel else self._text(wanted)
            raw = tidy.without_repeated_header(raw, header.names)
            raw = raw.set_axis(layout.column_names(header.names, wanted), axis=1)
            frame = tidy.tidy(raw, self._notation(header), wanted or raw.columns)
            frame = tidy.without_filler(tidy.without_totals(tidy.without_filler(frame)))
            return frame.reset_index(drop=True), frame.index.to_numpy()

    def stream(
        self, wanted: Collection[str], as_text: Collection[str], size: int
    ) -> Iterator[tuple[pd.DataFrame, pd.DataFrame, Array | None]]:
        """Pieces of the file: its cells as written, the wanted columns as values, and the lines."""
        with self._explained():
            if self.is_parquet or self.is_excel:
                for frame in self._batches(size) if self.is_parquet else [self.load(wanted)[0]]:
                    yield (
                        frame,
                        frame.set_axis(layout.column_names(frame.columns, wanted), axis=1),
                        None,
                    )
                return
            header, done = self._header(wanted), 0
            names = layout.column_names(header.names, wanted)
            notation = self._notation(header)
            for cells in self._records(header, dtype=str, na_filter=False, chunksize=size):
                cells = cells[cells.fillna("").ne("").any(axis=1)].set_axis(names, axis=1)
                labels = cells.loc[:, cells.columns.isin(as_text)].apply(tidy.stripped)
                numbers = cells.loc[:, cells.columns.isin(set(wanted) - set(as_text))]
                values = pd.concat([labels, tidy.tidy(numbers, notation, wanted)], axis=1)
                index, done = pd.RangeIndex(done, done + len(cells)), done + len(cells)
                written = cells.set_axis(header.names, axis=1).set_axis(index)
                yield written, values.set_axis(index), cells.index.to_numpy()

    def _notation(self, header: layout.Header) -> tidy.NumberFormat:
        return tidy.NumberFormat(self.decimal, self.thousands, wary=header.separator == ";")

    def _batches(self, size: int) -> Iterator[pd.DataFrame]:
        import pyarrow.dataset

        dataset, done = pyarrow.dataset.dataset(self.path, partitioning="hive"), 0
        for batch in dataset.to_batches(batch_size=size, batch_readahead=1, fragment_readahead=1):
            frame = batch.to_pandas(types_mapper=pd.ArrowDtype, ignore_metadata=True)
            yield frame.set_axis(pd.RangeIndex(done, done + len(frame)))
            done += len(frame)

    def _header(self, wanted: Collection[str]) -> layout.Header:
        with self.path.open(encoding=self.encoding, newline="") as text:
            top = [line.lstrip("\ufeff") for line in islice(text, layout.TOP_LINES)]
        if any("\0" in line for line in top):
            raise DataError(
                "it is not plain text. If it is UTF-16, say so with the encoding option"
            )
        return layout.text_header(top, wanted, "\t" if self.sep == r"\t" else self.sep)

    def _records(self, header: layout.Header, **options: Any) -> Iterator[pd.DataFrame]:
        """Frames indexed by line number."""
        with self.path.open(encoding=self.encoding) as text, warnings.catch_warnings():
            warnings.simplefilter("error", pd.errors.ParserWarning)
            result = pd.read_csv(
                text,
                sep=header.separator,
                skiprows=header.skip,
                names=range(len(header.names)),
                index_col=False,
                skip_blank_lines=False,
                skipinitialspace=True,
                keep_default_na=False,
                na_values=tidy.MISSING,
                low_memory=False,
                **options,
            )
            for frame in [result] if isinstance(result, pd.DataFrame) else result:
                yield frame.set_axis(frame.index + header.skip + 1)

    def _text(self, wanted: Collection[str]) -> tuple[pd.DataFrame, layout.Header]:
        header = self._header(wanted)
        if not (self.decimal or self.thousands or header.separator == ";"):
            (frame,) = self._records(header)
            if not tidy.has_comma_numbers(frame):
                return frame, header
        # Beside decimal commas, pandas's reading of 1.234 cannot be trusted.
        (frame,) = self._records(header, dtype=str)
        return frame, header

    def _sheet(self, wanted: Collection[str]) -> tuple[pd.DataFrame, layout.Header]:
        with pd.ExcelFile(self.path, engine="openpyxl") as book:
            names = book.sheet_names
            if self.sheet is not None and self.sheet not in (*names, *range(len(names))):
                raise DataError(
                    f"it has no sheet {self.sheet!r}.{nearest(self.sheet, names)} "
                    f"Its sheets are {listing(names)}"
                )
            options = {"header": None, "dtype": object, "keep_default_na": False}
            found = {}
            for name in names if self.sheet is None else [self.sheet]:
                top = (
                    pd.read_excel(book, name, nrows=layout.TOP_LINES, **options)
                    .astype(str)
                    .to_numpy()
                )
                if (at := layout.header_row(top.tolist(), wanted)) is not None:
                    found[name] = (layout.matches(top[at], wanted), at, top[at].tolist())
            if not found:
                raise DataError("it is empty")
            most = max(count for count, *_ in found.values())
            best = [name for name in found if found[name][0] == most]
            if len(best) > 1:
                raise DataError(
                    f"the sheets {listing(best)} could each be meant. Choose with the sheet option"
                )
            _, at, header = found[best[0]]
            cells = pd.read_excel(book, best[0], **options).iloc[at + 1 :]
        names = header + [""] * (cells.shape[1] - len(header))
        return cells.set_axis(cells.index + 1), layout.Header(names, at + 1)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            if self.path.suffix.lower() in (".xls", ".ods", ".numbers", ".gz", ".zip"):
                raise DataError("save it as CSV, TSV, Parquet or xlsx")
            yield
        except FileNotFoundError:
            folder = self.path.parent
            siblings = (
                [path.name for path in islice(folder.iterdir(), 1000)] if folder.is_dir() else []
            )
            raise DataError(
                f"There is no file '{self.path}'.{nearest(self.path.name, siblings)}"
            ) from None
        except UnicodeError:
            raise self._cannot(
                f"it is not {self.encoding.removesuffix('-sig').upper()} text. Give the encoding "
                "option, such as 'cp1252' for a Windows file or 'utf-16'"
            ) from None
        except ImportError:
            extra = "excel" if self.is_excel else "parquet"
            raise self._cannot(f"that needs glmkit's {extra!r} extra") from None
        except (pd.errors.ParserError, pd.errors.ParserWarning, csv.Error) as error:
            raise self._cannot(
                f"its rows do not fit its header ({str(error).strip()}). A value that holds the "
                "separator must be in quotes; the sep option sets the separator"
            ) from None
        except (OSError, ValueError, LookupError, TypeError, zipfile.BadZipFile) as error:
            raise self._cannot(str(error).rstrip(".")) from error

    def _cannot(self, why: str) -> GlmkitError:
        return DataError(f"Cannot read '{self.path}': {why}.")


def read(path: PathLike, *, columns: Collection[str] = (), **options: Any) -> pd.DataFrame:
    """Read a CSV, TSV, Parquet or xlsx file as people really save them.

    Title lines, empty rows, semicolons, padding and unambiguous decimal commas give the same
    frame as a clean file. What is ambiguous is an error that names the option to set.

    Parameters
    ----------
    path : str or path
    columns : list of str, optional
        Columns that the file should have. They identify the header row, the separator and the
        sheet, and match in any letter case.
    **options
        `sep`, `decimal`, `thousands`, `encoding` (UTF-8 by default) and `sheet`.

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
    wanted = [columns] if isinstance(columns, str) else columns
    return File(Path(path).expanduser(), **given).load(wanted)[0]
