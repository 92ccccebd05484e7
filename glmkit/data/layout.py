"""Finding the header row and the separator at the top of a file."""

import csv
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from glmkit.errors import DataError

SEPARATORS = (",", ";", "\t", "|")
TOP_LINES = 200


class Header(NamedTuple):
    names: list[str]
    #: How many lines or rows come before the first row of data.
    skip: int
    separator: str = ","


def fold(name: object) -> str:
    return " ".join(str(name).replace("_", " ").split()).casefold()


def matches(cells: Sequence[object], wanted: Collection[str]) -> int:
    return len({fold(cell) for cell in cells} & {fold(name) for name in wanted})


def header_row(rows: Sequence[Sequence[str]], wanted: Collection[str]) -> int | None:
    """The row with most of the model's columns, or failing that the first full row."""
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    if not any(filled):
        return None
    named = [matches(row, wanted) for row in rows]
    usual = Counter(filter(None, filled)).most_common(1)[0][0]
    if max(named):
        best = [at for at, count in enumerate(named) if count == max(named)]
        return next((at for at in best if filled[at] > usual / 2), best[0])
    # A blank first cell is how R and pandas head their row names.
    return next(
        at
        for at, row in enumerate(rows)
        if filled[at] and filled[at] + (not row[0].strip()) >= usual
    )


def text_header(lines: list[str], wanted: Collection[str], separator: str | None) -> Header:
    candidates = []
    for candidate in SEPARATORS if separator is None else (separator,):
        reader = csv.reader(lines, delimiter=candidate, skipinitialspace=True)
        records = [(row, reader.line_num) for row in reader]
        rows = [row for row, _ in records]
        if (at := header_row(rows, wanted)) is not None:
            width = len(rows[at])
            agreeing = sum(len(row) == width for row in rows) if width > 1 else 0
            score = (matches(rows[at], wanted), agreeing, width)
            candidates.append((score, Header(rows[at], records[at][1], candidate)))
    if not candidates:
        raise DataError("it is empty")
    return max(candidates, key=lambda candidate: candidate[0])[1]


def column_names(cells: Sequence[object], wanted: Collection[str]) -> list[str]:
    """The header's names, spelt as the model spells them."""
    names = [str(cell).strip() for cell in cells]
    spelling = {fold(name): name for name in wanted if name not in names}
    return [name if name in wanted else spelling.get(fold(name), name) for name in names]
