"""From a file's cells to the frame that a clean file would give.

One pass over the cells keeps the columns and notes how they write numbers. Each format is then
decided once, for the whole file.
"""

import unicodedata
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from glmkit.data import layout, totals
from glmkit.data.cells import Cells, Sheet, is_numeric, read_texts
from glmkit.data.columns import EXACT_INTEGERS, Level, exact_series
from glmkit.data.numerals import Notation
from glmkit.errors import DataError, DataWarning, quote, warn

# "None" is left out: it is too often a real level, such as a treatment.
MISSING = ("NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>")
_SHEET_ERRORS = ("#REF!", "#DIV/0!", "#VALUE!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!")
#: TRUE, True and true, and as many of false.
_FLAG_SPELLINGS = 6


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
    #: Whether to let go of the columns that are not wanted.
    only_wanted: bool = False
    #: The line of a totals row.
    totals: int | None = None

    def words_for_missing(self, name: str) -> set[str]:
        return {"", *self.missing}.difference(self.levels.get(name, ()))


@dataclass
class _Survey:
    """What one pass over the cells found."""

    columns: dict[int, list[pd.Series]] = field(default_factory=lambda: defaultdict(list))
    #: For each column of text, the decimal marks under which all of it is numbers.
    marks: dict[int, set[str]] = field(default_factory=dict)
    #: The columns that pandas did not leave as text, in some piece.
    converted: set[int] = field(default_factory=set)
    #: Those whose text it left in other pieces, or turned into something other than numbers.
    mixed: set[int] = field(default_factory=set)
    has_commas: bool = False
    #: For each row that is not a copy of the header, whether it has no value at all.
    vacant: list[pd.Series] = field(default_factory=list)
    last_row: list[object] = field(default_factory=list)


def _survey(cells: Cells, names: list[str], reading: Reading, as_text: set[int]) -> _Survey:
    found, wanted = _Survey(), set(reading.wanted)
    for piece in cells.pieces(as_text, reading.missing):
        if (skipped := _repeats_header(piece, cells) | (piece.index == reading.totals)).any():
            piece = piece[~skipped]
        vacant = np.ones(len(piece), dtype=bool)
        for at, column in piece.items():
            if at in as_text or pd.api.types.infer_dtype(column) == "string":
                column, texts = _stripped(column, reading.words_for_missing(names[at]))
                marks = found.marks.get(at, reading.notation.marks)
                found.marks[at] = {mark for mark in marks if reading.notation.fits(texts, mark)}
                found.has_commas |= bool(found.marks[at]) and any("," in text for text in texts)
            elif not is_numeric(column):
                found.mixed.add(at)
            elif column.first_valid_index() is not None:
                found.converted.add(at)
            if vacant.any():
                vacant &= column.isna().to_numpy()
            if names[at] in wanted or not reading.only_wanted:
                found.columns[at].append(column)
        found.vacant.append(pd.Series(vacant, piece.index))
        if not vacant.all():
            found.last_row = piece.iloc[np.flatnonzero(~vacant)[-1]].tolist()
    found.mixed |= found.converted.intersection(found.marks)
    return found


def _stripped(column: pd.Series, missing: set[str]) -> tuple[pd.Series, list[str]]:
    """The column without padding and words for missing, and its distinct texts."""
    if column.dtype == object:  # a sheet's TRUE would be hashed as its 1
        column = column.map(lambda cell: str(cell) if isinstance(cell, bool) else cell)
    codes, distinct = pd.factorize(column)
    cells = distinct.tolist()
    # macOS may store an accent apart from its letter.
    bare = [unicodedata.normalize("NFC", c.strip()) if isinstance(c, str) else c for c in cells]
    bare = [np.nan if str(cell) in missing else cell for cell in bare]
    if bare != cells:
        column = pd.Series([*bare, np.nan], dtype=column.dtype).take(codes).set_axis(column.index)
    return column, [cell for cell in bare if isinstance(cell, str)]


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


def tidy(cells: Cells, reading: Reading) -> pd.DataFrame:
    """Strip padding, read numbers, and leave out the rows that are not data. Index by line."""
    names = layout.column_names(cells.header.names, reading.wanted)
    everything = set(range(len(names)))
    # Semicolons hint at a locale in which 1.234 may be a thousand and more.
    wary = cells.header.separator == ";"
    labelled = {name for name, known in reading.levels.items() if set(known) & set(reading.missing)}
    as_text = {at for at in everything if names[at] in labelled or names[at] in reading.text}
    if wary or isinstance(cells, Sheet) or "." not in reading.notation.marks:
        as_text = everything
    found = _survey(cells, names, reading, as_text)
    # Beside 1,5 or 1.234.567, pandas's reading of 1.234 cannot be trusted.
    in_doubt = found.has_commas or {","} in found.marks.values()
    if found.mixed or (in_doubt and found.converted):
        as_text = everything if in_doubt else as_text | found.mixed
        del found
        found = _survey(cells, names, reading, as_text)
    label = totals.label_in(found.last_row)
    if label and reading.only_wanted:  # the sums that prove it may be in any column
        return tidy(cells, replace(reading, only_wanted=False))
    frame = _frame(cells, names, found, reading, wary)
    summed = totals.summed_columns(frame)
    if label and summed and reading.totals is None:
        warn(
            f"Line {frame.index[-1]} is a totals row ({label!r}), so it was left out.", DataWarning
        )
        return tidy(cells, replace(reading, totals=frame.index[-1]))
    totals.warn_of_totals(frame, summed)
    return frame


def _frame(
    cells: Cells, names: list[str], found: _Survey, reading: Reading, wary: bool
) -> pd.DataFrame:
    vacant = pd.concat(found.vacant)
    if vacant.any():  # an empty row is layout, but NA,NA is a row of data
        first = read_texts(cells, [0], vacant.index[vacant])[0]
        vacant[vacant] = np.array([not text.strip() for text in first])
    sure = {mark for marks in found.marks.values() if len(marks) == 1 for mark in marks}
    decimal = sure.pop() if len(sure) == 1 else None
    columns = {}
    for at in sorted(found.columns):
        pieces = found.columns.pop(at)
        if at in found.marks and len({piece.dtype for piece in pieces}) > 1:
            pieces = [piece.astype(object) for piece in pieces]
        column = pd.concat(pieces).rename(names[at])
        if vacant.any():
            column = column[~vacant.to_numpy()]
        if at in found.marks and names[at] not in reading.text:
            column = _typed(column, found.marks[at], decimal, wary, reading)
        if names[at] or column.count():
            columns[at] = _narrowed(column)
    frame = pd.DataFrame(columns, vacant.index[~vacant.to_numpy()], copy=False)
    return frame.set_axis([names[at] for at in columns], axis=1)


def _typed(
    column: pd.Series, marks: set[str], decimal: str | None, wary: bool, reading: Reading
) -> pd.Series:
    """Text as numbers or flags, if all of it reads so."""
    if column.name in reading.wanted and (errors := column.isin(_SHEET_ERRORS)).any():
        raise DataError(
            f"Column {column.name!r} has the spreadsheet error {quote(column[errors].iloc[0])} in "
            f"line {errors.idxmax()}. Correct the cell, or make it missing with the na option."
        )
    codes, distinct = pd.factorize(column)
    if not marks and len(distinct) > _FLAG_SPELLINGS:
        return column
    cells = distinct.tolist()
    texts = [cell for cell in cells if isinstance(cell, str)]
    readings = {mark: reading.notation.numbers(texts, mark) for mark in marks}
    values: list[int | float] | None = next(iter(readings.values()), None)
    if len(readings) == 2 and readings["."] != readings[","]:
        example = next(t for t, a, b in zip(texts, *readings.values(), strict=True) if a != b)
        # 1.234 is a decimal unless the file shows otherwise; 1,234 needs the file to show which.
        if decimal == "." or not (decimal or wary or "," in example):
            values = readings["."]
        elif decimal == "," and "," in example:
            values = readings[","]
        elif column.name in reading.wanted and example not in reading.levels.get(column.name, ()):
            raise DataError(
                f"Column {column.name!r} has {quote(example)} in line "
                f"{(column == example).idxmax()}, where the mark could be a decimal point or "
                "separate thousands. Say which with the decimal or thousands option."
            )
        else:
            values = None
    elif values is None and {str(cell).lower() for cell in cells} <= {"true", "false"}:
        values = [text.lower() == "true" for text in texts]
    if values is None:
        return column
    lookup = dict(zip(texts, values, strict=True))
    typed = [lookup.get(cell, cell) for cell in cells]
    if (codes < 0).any():
        typed.append(np.nan)
    return exact_series(typed).take(codes).set_axis(column.index)


def _narrowed(column: pd.Series) -> pd.Series:
    """Give whole numbers back their type, which an empty row took from them."""
    if column.dtype == float:
        for values in (column.to_numpy()[:100], column.to_numpy()):
            if not ((np.abs(values) < EXACT_INTEGERS) & (values == np.trunc(values))).all():
                return column
        return column.astype(np.int64)
    return column.infer_objects()
