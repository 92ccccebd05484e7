"""Making a frame read from a text file or a sheet equal to what a clean file would give."""

import re
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd

from glmkit.errors import DataError, DataWarning, quote, warn

# "None" is left out: it is too often a real level, such as a treatment.
MISSING = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>"]
_TOTAL = re.compile(r"((grand|sub)[ -]?)?(totals?|sum|summe|gesamt)\b:?", re.IGNORECASE)
_GROUP_MARKS = " '’\u00a0\u202f"


@dataclass
class NumberFormat:
    """How a file writes numbers. The decimal mark is learned from columns that leave no doubt."""

    decimal: str | None = None
    thousands: str | None = None
    #: Semicolons hint at a locale in which 1.234 may be a thousand and more.
    wary: bool = False

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ",") or (
            self.decimal and self.decimal == self.thousands
        ):
            raise DataError("decimal must be '.' or ',', and differ from thousands.")
        self.decimal = self.decimal or {",": ".", ".": ","}.get(self.thousands or "")
        self.given = self.decimal is not None

    def readings(self, texts: pd.Series) -> dict[str, pd.Series]:
        """The column as numbers, under each decimal mark that fits all of it."""
        found = {}
        for mark in [self.decimal] if self.given and self.decimal else [".", ","]:
            groups = re.escape(self.thousands or {".": ",", ",": "."}[mark] + _GROUP_MARKS)
            point = re.escape(mark)
            whole = rf"(\d+|[1-9]\d{{0,2}}([{groups}]\d{{3}})+)"
            number = re.compile(rf"[-+−]?(({whole}({point}\d*)?|{point}\d+)([eE][-+]?\d+)?|[Ii]nf)")
            if all(map(number.fullmatch, texts)):
                bare = texts.str.replace(f"[{groups}]", "", regex=True).str.replace("−", "-")
                found[mark] = bare.str.replace(mark, ".").astype(float)
        return found


def is_text(column: pd.Series) -> bool:
    return bool(column.dtype == object or pd.api.types.is_string_dtype(column.dtype))


def has_comma_numbers(frame: pd.DataFrame) -> bool:
    texts = (
        column.dropna().head(1000).astype(str) for _, column in frame.items() if is_text(column)
    )
    return any(text.str.fullmatch(r"\s*[-+−]?[\d.]*\d,\d+\s*").any() for text in texts)


def tidy(frame: pd.DataFrame, notation: NumberFormat, wanted: Collection[str]) -> pd.DataFrame:
    """Strip padding and read numbers. The index holds line numbers; no row is dropped."""
    columns = [column for _, column in frame.items()]
    texts = {at: stripped(column) for at, column in enumerate(columns) if is_text(column)}
    distinct = {at: _distinct_text(column) for at, column in texts.items()}
    readings = {at: notation.readings(values) for at, values in distinct.items()}
    sure = {mark for found in readings.values() if len(found) == 1 for mark in found}
    if notation.decimal is None and len(sure) == 1:
        notation.decimal = sure.pop()
    for at, column in texts.items():
        numbers = _choose(readings[at], notation, column, distinct[at], wanted)
        if numbers is not None:
            lookup = dict(zip(distinct[at], numbers, strict=True))
            column = column.map(lambda cell, lookup=lookup: lookup.get(cell, cell))
        elif set(distinct[at].str.lower()) <= {"true", "false"}:
            column = column.map(
                lambda cell: cell.lower() == "true" if isinstance(cell, str) else cell
            )
        columns[at] = column.infer_objects()
    return pd.concat(columns, axis=1) if columns else frame


def stripped(column: pd.Series) -> pd.Series:
    codes, cells = pd.factorize(column)
    bare = [cell.strip() if isinstance(cell, str) else cell for cell in cells.tolist()]
    values = [np.nan if isinstance(cell, str) and cell in MISSING else cell for cell in bare]
    return pd.Series(
        np.array([*values, np.nan], dtype=object)[codes], column.index, object, column.name
    )


def _distinct_text(column: pd.Series) -> pd.Series:
    return pd.Series([cell for cell in column.unique() if isinstance(cell, str)], dtype=object)


def _choose(
    found: dict[str, pd.Series],
    notation: NumberFormat,
    column: pd.Series,
    distinct: pd.Series,
    wanted: Collection[str],
) -> pd.Series | None:
    if len(found) < 2 or found["."].equals(found[","]):
        return next(iter(found.values()), None)
    example = distinct[found["."] != found[","]].iloc[0]
    # 1.234 is a decimal unless the file shows otherwise; 1,234 needs the file to show which.
    if notation.decimal == "." or not (notation.decimal or notation.wary or "," in example):
        return found["."]
    if notation.decimal == "," and "," in example:
        return found[","]
    if column.name not in wanted:
        return None
    raise DataError(
        f"Column {column.name!r} has {quote(example)} in line {(column == example).idxmax()}, "
        "where the mark could be a decimal point or separate thousands. Say which with the "
        "decimal or thousands option."
    )


def without_filler(frame: pd.DataFrame) -> pd.DataFrame:
    """Drop empty rows and unnamed empty columns, and give whole numbers back their type."""
    present = frame.notna().to_numpy()
    frame = frame.loc[present.any(axis=1), present.any(axis=0) | (frame.columns != "")]
    return pd.concat([_narrowed(column) for _, column in frame.items()], axis=1)


def _narrowed(column: pd.Series) -> pd.Series:
    if column.dtype == float and (column.abs() < 2**53).all() and (column % 1 == 0).all():
        return column.astype(np.int64)
    return column.infer_objects()


def without_repeated_header(frame: pd.DataFrame, header: list[str]) -> pd.DataFrame:
    """Files that were joined end to end repeat their header."""
    named = [at for at, name in enumerate(header) if name.strip()]
    if len(named) < 2 or not all(is_text(frame.iloc[:, at]) for at in named):
        return frame
    for_all = frame[frame.iloc[:, named[0]] == header[named[0]]]
    repeats = (for_all.iloc[:, named] == [header[at] for at in named]).all(axis=1)
    return frame.drop(index=repeats.index[repeats])


def without_totals(frame: pd.DataFrame) -> pd.DataFrame:
    """Point out a totals row, and leave it out if both its label and its sums prove it one."""
    if len(frame) < 4:
        return frame
    numbers = frame.select_dtypes("number")
    last, sums = numbers.iloc[-1], numbers.iloc[:-1].sum()
    summed = int((np.isclose(last, sums, rtol=1e-4) & (numbers.iloc[:-1] != 0).sum().gt(2)).sum())
    labels = [cell for cell in frame.iloc[-1] if isinstance(cell, str) and _TOTAL.fullmatch(cell)]
    line = frame.index[-1]
    if labels and summed:
        warn(f"Line {line} is a totals row ({labels[0]!r}), so it was left out.", DataWarning)
        frame = frame.iloc[:-1]
    elif summed >= 2 or (summed and last.count() == 1):
        warn(
            f"Line {line} holds the sums of the rows above it. Remove it if it is a Total.",
            DataWarning,
        )
    for name, column in frame.items():
        if is_text(column):
            for label in filter(_TOTAL.fullmatch, _distinct_text(column)):
                warn(
                    f"Line {(column == label).idxmax()} has {label!r} in column {name!r}, and was "
                    "read as data. Remove it if it is a totals row.",
                    DataWarning,
                )
    return frame
