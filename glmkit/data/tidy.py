"""From a file's cells to the frame that a clean file would give.

One pass over the cells notes how each column is written. Its format is then decided once, for the
whole file, and serves for all its rows at once or piece by piece.
"""

import unicodedata
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from glmkit.data import dates, layout, totals
from glmkit.data.cells import Cells, Sheet, is_numeric, read_texts
from glmkit.data.columns import EXACT_INTEGERS, Level, exact_series, plain
from glmkit.data.evidence import Evidence, Found
from glmkit.data.numerals import Notation, Spelling
from glmkit.errors import DataError, DataWarning, quote, warn

# "None" is left out: it is too often a real level, such as a treatment.
MISSING = ("NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>")
_SHEET_ERRORS = {"#REF!", "#DIV/0!", "#VALUE!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!"}
#: A column's format is one of these, or the decimal mark of its numbers.
_TEXT, _FLAGS = "text", "flags"


@dataclass(frozen=True)
class Reading:
    """What is known of a file before it is read."""

    notation: Notation
    missing: Collection[str]
    wanted: Collection[str]
    #: The levels that a fitted model knows, by column.
    levels: Mapping[str, Collection[Level]]
    #: Columns that stay text.
    text: Collection[str] = ()

    def words_for_missing(self, name: str) -> set[str]:
        return {"", *self.missing}.difference(self.levels.get(name, ()))


class Survey:
    """How a file is written. With `keep`, the same pass collects its columns for `frame`."""

    def __init__(self, cells: Cells, reading: Reading, *, keep: bool) -> None:
        self.cells = cells
        self.reading = reading
        self.keep = keep
        self.names = layout.column_names(cells.header.names, reading.wanted)
        #: Semicolons hint at a locale in which 1.234 may be a thousand and more.
        self.is_wary = cells.header.separator == ";"
        #: Columns with levels such as "042". One piece alone may not show that it has codes.
        self.coded = {
            name
            for name, known in reading.levels.items()
            if not keep and any(reading.notation.fits([k], ".") for k in known if type(k) is str)
        }
        self._settle(totals_line=None)
        label = totals.label_in(self.found.last_row)
        if label and totals.summed_columns(map(self.values, self.pieces())):
            line = self.found.last_row.name
            warn(f"Line {line} is a totals row ({label!r}), so it was left out.", DataWarning)
            self._settle(line)

    def pieces(self) -> Iterator[pd.DataFrame]:
        """The rows of data, with every cell as the file has it."""
        for piece in self.cells.pieces(range(len(self.names))):
            yield piece[self.skipped.get_indexer(piece.index) < 0]

    def strays(self) -> set[int]:
        """For each wanted column of text, a line of the piece that first shows it to be text."""
        return {
            seen.numbers_until
            for at, seen in self.found.evidence.items()
            if self.names[at] in self.reading.wanted and seen.numbers_until and not seen.marks
        }

    def code_columns(self) -> set[int]:
        """The columns of numbers that, as factors, keep their text."""
        texts = {at: pd.Series(list(seen), dtype=object) for at, seen in self.found.codes.items()}
        numbers = {at: self._typed(column, at) for at, column in texts.items()}
        return {
            at
            for at, column in numbers.items()
            if is_numeric(column) and Spelling.of(pd.Categorical(texts[at]), column).are_codes
        }

    def values(self, piece: pd.DataFrame) -> pd.DataFrame:
        """Some columns of a piece, as the whole file's frame would have them."""
        columns = {
            at: self._typed(_stripped(column, self.reading, self.names[at])[0], at)
            for at, column in piece.items()
        }
        return pd.DataFrame(columns, piece.index, copy=False)

    def frame(self) -> pd.DataFrame:
        """The columns that were kept, indexed by line. The survey lets go of them."""
        columns, found = {}, self.found
        for at, name in enumerate(self.names):
            pieces = found.columns.pop(at)
            if at in found.evidence and len({piece.dtype for piece in pieces}) > 1:
                pieces = [piece.astype(object) for piece in pieces]
            column = pd.concat(pieces)
            if len(self.skipped):
                column = column.drop(self.skipped, errors="ignore")
            column = self._typed(column, at) if at in found.evidence else _narrowed(column)
            if name or column.count():
                columns[at] = column
        frame = pd.DataFrame(columns, copy=False)
        frame = frame.set_axis([self.names[at] for at in columns], axis=1)
        totals.warn_of_totals(frame)
        totals.warn_of_notes(frame, self.reading.wanted)
        return frame

    def _settle(self, totals_line: int | None) -> None:
        """pandas reads numbers far faster than Python can, so it does wherever that is safe."""
        reading, everything = self.reading, set(range(len(self.names)))
        words = {name for name, known in reading.levels.items() if set(known) & {*reading.missing}}
        words.update(self.coded)
        as_text = {at for at in everything if self.names[at] in words.union(reading.text)}
        if self.is_wary or isinstance(self.cells, Sheet) or "." not in reading.notation.marks:
            as_text = everything
        self._scan(as_text, totals_line)
        # Beside 1,5 or 1.234.567, pandas's reading of 1.234 cannot be trusted.
        in_doubt = any(
            seen.has_commas or seen.marks == {","} for seen in self.found.evidence.values()
        )
        if self.found.mixed or (in_doubt and self.found.converted):
            self._scan(everything if in_doubt else as_text | self.found.mixed, totals_line)
        found = self.found
        sure = {m for seen in found.evidence.values() if len(seen.marks) == 1 for m in seen.marks}
        decimal = sure.pop() if len(sure) == 1 else None
        self.formats = {at: self._format(at, decimal) for at in found.evidence}
        # An empty row is layout, but NA,NA is a row of data.
        vacant, empty = pd.Index(found.vacant, dtype=int), []
        if len(vacant):
            ends = read_texts(self.cells, sorted({0, len(self.names) - 1}), vacant).values()
            rows = zip(vacant, *ends, strict=True)
            empty = [line for line, *texts in rows if not "".join(texts).strip()]
        self.skipped = pd.Index([*found.skipped, *empty], dtype=int)

    def _scan(self, as_text: set[int], totals_line: int | None) -> None:
        self.found = found = Found()
        for piece in self.cells.pieces(as_text, self.reading.missing):
            if (skipped := _repeats_header(piece, self.cells) | (piece.index == totals_line)).any():
                found.skipped.extend(piece.index[skipped])
                piece = piece[~skipped]
            vacant = np.ones(len(piece), dtype=bool)
            for at, column in piece.items():
                if at in as_text or pd.api.types.infer_dtype(column) == "string":
                    column = self._note(at, column)
                elif not is_numeric(column):
                    found.mixed.add(at)
                elif column.first_valid_index() is not None:
                    found.converted.add(at)
                if vacant.any():
                    vacant &= column.isna().to_numpy()
                if self.keep:
                    found.columns[at].append(column)
            found.vacant.extend(piece.index[vacant])
            if not vacant.all():
                found.last_row = piece.iloc[np.flatnonzero(~vacant)[-1]]
        found.mixed |= found.converted.intersection(found.evidence)

    def _note(self, at: int, column: pd.Series) -> pd.Series:
        """Add a piece of a column of text to the evidence, and give it back stripped."""
        name, notation = self.names[at], self.reading.notation
        column, cells = _stripped(column, self.reading, name)
        self.found.evidence.setdefault(at, Evidence(notation.marks)).add(column, cells, notation)
        if name not in self.reading.wanted or name in self.reading.text:
            return column
        if not _SHEET_ERRORS.isdisjoint(cells):
            line = column.isin(_SHEET_ERRORS).idxmax()
            raise DataError(
                f"Column {name!r} has the spreadsheet error {quote(column[line])} in line {line}. "
                "Correct the cell, or make it missing with the na option."
            )
        if name in self.coded and self.found.evidence[at].marks:
            self.found.codes[at].update(cell for cell in cells if isinstance(cell, str))
        if not self.keep and dates.has_open_layout(column):
            self.found.dates[name].update(dates.telling_dates(column))
        return column

    def _format(self, at: int, decimal: str | None) -> str:
        """`decimal` is the mark that the file's other columns show."""
        name, seen = self.names[at], self.found.evidence[at]
        if name in self.reading.text:
            return _TEXT
        if not seen.marks:
            return _FLAGS if seen.are_flags else _TEXT
        if len(seen.marks) == 1 or not seen.doubt:
            return max(seen.marks)
        example, line = seen.doubt
        # 1.234 is a decimal unless the file shows otherwise; 1,234 needs the file to show which.
        if decimal == "." or not (decimal or self.is_wary or "," in example):
            return "."
        if decimal == "," and "," in example:
            return ","
        if name in self.reading.wanted and example not in self.reading.levels.get(name, ()):
            raise DataError(
                f"Column {name!r} has {quote(example)} in line {line}, where the mark could be a "
                "decimal point or separate thousands. Say which with the decimal or thousands "
                "option."
            )
        return _TEXT

    def _typed(self, column: pd.Series, at: int) -> pd.Series:
        """A stripped column in its format. One with no format is numbers that pandas could read."""
        form = self.formats.get(at, ".")
        if form == _TEXT:
            if column.dtype == object:  # a sheet's number 1 and its text "1" are one level
                column = column.map(lambda cell: str(plain(cell)), na_action="ignore")
            return column
        codes, distinct = pd.factorize(column)
        cells = distinct.tolist()
        texts = [cell for cell in cells if isinstance(cell, str)]
        values: list[int | float]
        if form == _FLAGS:
            values = [text.lower() == "true" for text in texts]
        else:
            values = self.reading.notation.numbers(texts, form)
            words = pd.Series(list(self.reading.words_for_missing(self.names[at])))
            if gaps := set(pd.to_numeric(words, errors="coerce").dropna()):  # -99.0 is -99
                values = [np.nan if value in gaps else value for value in values]
        lookup = dict(zip(texts, values, strict=True))
        typed = [lookup.get(cell, cell) for cell in cells]
        if (codes < 0).any():
            typed.append(np.nan)
        return _narrowed(exact_series(typed).take(codes).set_axis(column.index))


def _stripped(column: pd.Series, reading: Reading, name: str) -> tuple[pd.Series, list[object]]:
    """The column without padding and words for missing, and its distinct cells."""
    if column.dtype == object:  # a sheet's TRUE would be hashed as its 1
        column = column.map(lambda cell: str(cell) if isinstance(cell, bool) else cell)
        column = column.astype(object)
    codes, distinct = pd.factorize(column)
    cells, missing = distinct.tolist(), reading.words_for_missing(name)
    # macOS may store an accent apart from its letter.
    bare = [unicodedata.normalize("NFC", c.strip()) if isinstance(c, str) else c for c in cells]
    bare = [np.nan if str(cell) in missing else cell for cell in bare]
    if bare != cells:
        column = pd.Series([*bare, np.nan], dtype=column.dtype).take(codes).set_axis(column.index)
    return column, [cell for cell in bare if cell is not np.nan]


def _repeats_header(piece: pd.DataFrame, cells: Cells) -> pd.Series:
    """Files that were joined end to end repeat their header, and maybe a byte-order mark."""
    named = {at: name.strip() for at, name in enumerate(cells.header.names) if name.strip()}
    rows = piece if len(named) > 1 else piece[:0]
    for at, name in named.items():
        if rows.empty or is_numeric(rows[at]):
            return pd.Series(False, piece.index)
        spelt = [name, cells.header.names[at], f"\ufeff{name}", f'\ufeff"{name}"']
        rows = rows[rows[at].isin(spelt)]
    return pd.Series(piece.index.isin(rows.index), piece.index)


def _narrowed(column: pd.Series) -> pd.Series:
    """Give whole numbers back their type, which an empty row took from them."""
    if column.dtype == float:
        for values in (column.to_numpy()[:100], column.to_numpy()):
            if not ((np.abs(values) < EXACT_INTEGERS) & (values == np.trunc(values))).all():
                return column
        return column.astype(np.int64)
    return column.infer_objects()
