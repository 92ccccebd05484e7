"""Telling a row of totals, or a footnote, from a row of data."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable

import numpy as np
import pandas as pd

from glmkit.errors import DataWarning, quote, warn

_TOTAL = re.compile(r"((grand|sub)[ -]?)?(totals?|sum|summe|gesamt)\b:?", re.IGNORECASE)
#: Totals are often rounded.
_SUM_TOLERANCE = 1e-4


def label_in(row: Iterable[object]) -> str | None:
    """The cell that calls this row a total."""
    return next(filter(_TOTAL.fullmatch, (str(cell).strip() for cell in row)), None)


def summed_columns(pieces: Iterable[pd.DataFrame]) -> int:
    """In how many columns the last row holds the sum of three or more rows above it."""
    sums: dict[int, float] = defaultdict(float)
    nonzero: Counter[int] = Counter()
    last: dict[int, float] = {}
    for piece in pieces:
        for at, (_, column) in enumerate(piece.items()):
            if column.dtype.kind in "iuf" and len(column):
                values = column.to_numpy(dtype=float, na_value=np.nan)
                sums[at] += float(np.nansum(values))
                nonzero[at] += int(np.count_nonzero(np.abs(values) > 0))
                last[at] = float(values[-1])
    above = {at: sums[at] - last[at] for at in last if nonzero[at] - bool(last[at]) > 2}
    return sum(abs(last[at] - total) <= _SUM_TOLERANCE * abs(total) for at, total in above.items())


def warn_of_notes(frame: pd.DataFrame, wanted: Collection[str]) -> None:
    """A footnote's row is dropped for its gaps, but has by then made its column text."""
    if frame.empty or frame.iloc[-1, 1:].count():
        return
    first = frame.iloc[:, 0]
    if first.name not in wanted or first.dtype.kind != "O":
        return
    is_note = first.notna() & frame.iloc[:, 1:].isna().all(axis=1)
    others = first[~is_note].dropna().drop_duplicates().astype(str).str.replace(",", ".")
    if is_note.any() and len(others) and pd.to_numeric(others, errors="coerce").notna().all():
        line = is_note[::-1].idxmax()
        warn(
            f"Line {line} has only {quote(first[line])}, which makes column {first.name!r} text "
            "and not numbers. Remove it if it is a note.",
            DataWarning,
        )


def warn_of_totals(frame: pd.DataFrame) -> None:
    summed = summed_columns([frame])
    if summed >= 2 or (summed and frame.tail(1).select_dtypes("number").count().sum() == 1):
        warn(
            f"Line {frame.index[-1]} holds the sums of the rows above it. Remove it if it is a "
            "Total.",
            DataWarning,
        )
    for name, column in frame.items():
        if column.dtype.kind == "O" and len(column) > 3:
            for label in filter(_TOTAL.fullmatch, map(str, column.unique().tolist())):
                warn(
                    f"Line {(column == label).idxmax()} has {label!r} in column {name!r}, and was "
                    "read as data. Remove it if it is a totals row.",
                    DataWarning,
                )
