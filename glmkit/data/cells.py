"""The cells of a text file or a sheet as they are written, below their header."""

import io
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import IO, Any, TypeAlias

import pandas as pd

from glmkit.data import layout
from glmkit.errors import DataError, listing, nearest

CELLS_AT_ONCE = 500_000
FEWEST_ROWS = 1000


@dataclass(frozen=True)
class Delimited:
    file: IO[bytes]
    encoding: str
    header: layout.Header

    @classmethod
    def of(
        cls, file: IO[bytes], encoding: str, separator: str | None, wanted: Collection[str]
    ) -> "Delimited":
        with _from_start(file, encoding) as text:
            top = [line.lstrip("\ufeff") for line in islice(text, layout.TOP_LINES)]
        if top and "\0" in top[0]:
            raise DataError(
                "it is not plain text. If it is UTF-16, say so with the encoding option"
            )
        header = layout.text_header(top, wanted, separator)
        if header.skip == layout.TOP_LINES:
            raise DataError(f"no row of data starts in its first {layout.TOP_LINES} lines")
        return cls(file, encoding, header)

    def pieces(
        self, as_text: Collection[int], missing: Collection[str] = (), most: int | None = None
    ) -> Iterator[pd.DataFrame]:
        """At most so many rows, by their line, with columns by their position.

        Those in `as_text` are left as they are. pandas reads the others as numbers if it can.
        """
        names, skip, separator, surplus = self.header
        width, blanks = len(names), separator == layout.BLANKS
        # Spare columns show a row that is too long. Without enough of them for the first row,
        # pandas would take its first cells for an index and shift every column.
        columns = range(width + surplus + 1)
        # Between blanks a gap would shift the cells after it, so the last cell must be seen.
        as_text = {*as_text, width - 1} if blanks else set(as_text)
        with _from_start(self.file, self.encoding) as text, _naming_long_rows(skip):
            for _ in range(skip):
                text.readline()
            for piece in pd.read_csv(
                text,
                sep=r"\s+" if blanks else separator,
                names=columns,
                dtype=dict.fromkeys(as_text, str),
                na_values={at: ["", *missing] for at in columns if at not in as_text},
                keep_default_na=False,
                skip_blank_lines=False,
                skipinitialspace=True,
                low_memory=False,
                nrows=most,
                chunksize=max(CELLS_AT_ONCE // width, FEWEST_ROWS),
            ):
                piece.index += skip + 1
                if (long := piece.iloc[:, width:].notna().any(axis=1)).any():
                    raise _misfit(long.idxmax(), "more")
                if blanks and (short := ~_is_empty(piece[0]) & _is_empty(piece[width - 1])).any():
                    raise _misfit(short.idxmax(), "fewer")
                yield piece.iloc[:, :width]


@contextmanager
def _from_start(file: IO[bytes], encoding: str) -> Iterator[IO[str]]:
    file.seek(0)
    text = io.TextIOWrapper(file, encoding)
    try:
        yield text
    finally:
        if not file.closed:
            text.detach()  # the file stays open for the next pass


@contextmanager
def _naming_long_rows(skip: int) -> Iterator[None]:
    """pandas counts its lines from the first row of data."""
    try:
        yield
    except pd.errors.ParserError as error:
        if found := re.search(r"fields in line (\d+)", str(error)):
            raise _misfit(skip + int(found[1]), "more") from None
        raise


def _is_empty(column: pd.Series) -> pd.Series:
    return column.isna() | (column == "")


def _misfit(line: int, how: str) -> DataError:
    return DataError(
        f"line {line} has {how} cells than the header. A value that holds the separator must be in "
        "quotes; the sep option sets the separator"
    )


@dataclass(frozen=True)
class Sheet:
    cells: pd.DataFrame
    header: layout.Header

    @classmethod
    def of(cls, file: IO[bytes], choice: str | int | None, wanted: Collection[str]) -> "Sheet":
        import openpyxl

        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        sheets = {sheet.title: sheet for sheet in book.worksheets}
        titles = list(sheets)
        if choice is not None and choice not in (*titles, *range(len(titles))):
            raise DataError(
                f"it has no sheet {choice!r}.{nearest(choice, titles)} "
                f"Its sheets are {listing(titles)}"
            )
        if choice is not None:
            titles = [choice if isinstance(choice, str) else titles[choice]]
        found = {}
        for title in titles:
            top = [list(map(str, row)) for row in islice(_rows(sheets[title]), layout.TOP_LINES)]
            if (at := layout.header_row(top, wanted)) is not None:
                found[title] = layout.Header(top[at], at + 1)
        if not found:
            raise DataError("it is empty")
        most = max(layout.matches(header.names, wanted) for header in found.values())
        best = [title for title in found if layout.matches(found[title].names, wanted) == most]
        if len(best) > 1:
            raise DataError(
                f"the sheets {listing(best)} could each be meant. Choose with the sheet option"
            )
        names, skip, *_ = found[best[0]]
        rows = list(_rows(sheets[best[0]]))[skip:]
        width = max(map(len, [names, *rows]))
        names, *rows = (row + [""] * (width - len(row)) for row in [names, *rows])
        cells = pd.DataFrame(
            rows, range(skip + 1, skip + 1 + len(rows)), range(width), dtype=object
        )
        return cls(cells, layout.Header(names, skip))

    def pieces(
        self, as_text: Collection[int], missing: Collection[str] = (), most: int | None = None
    ) -> Iterator[pd.DataFrame]:
        """One piece, whose cells are the sheet's own text, numbers and dates."""
        yield self.cells[:most]


def _rows(sheet: Any) -> Iterator[list[Any]]:
    sheet.reset_dimensions()  # some programs state a wrong size
    for row in sheet.iter_rows(values_only=True):
        yield ["" if cell is None else cell for cell in row]


Cells: TypeAlias = Delimited | Sheet


def read_texts(cells: Cells, positions: list[int], lines: pd.Index) -> dict[int, pd.Categorical]:
    """The text of some columns on some lines, from one pass over the cells."""
    found: dict[int, list[pd.Categorical]] = {at: [] for at in positions}
    for piece in cells.pieces(positions) if positions else ():
        rows = lines.get_indexer(piece.index) >= 0
        for at in positions:
            codes, texts = pd.factorize(piece[at][rows].astype(str).fillna(""))
            found[at].append(pd.Categorical.from_codes(codes, texts))
    return {at: pd.api.types.union_categoricals(found[at]) for at in positions}


def is_numeric(column: pd.Series) -> bool:
    return bool(column.dtype.kind in "iuf")
