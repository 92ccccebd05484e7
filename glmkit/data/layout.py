"""Finding the header row and the separator at the top of a file."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from glmkit.errors import DataError

BLANKS = " "
SEPARATORS = (",", ";", "\t", "|")
TOP_LINES = 200
_FIGURES = re.compile(r"\s*[-+]?[.,]?\d[\d.,:/-]*([eE][-+]?\d+)?\s*")

Rows = Sequence[Sequence[str]]


class Header(NamedTuple):
    names: list[str]
    #: How many lines or rows come before the first row of data.
    skip: int
    separator: str = ","


def fold(name: object) -> str:
    return " ".join(str(name).replace("_", " ").split()).casefold()


def matches(cells: Sequence[object], wanted: Collection[str]) -> int:
    return len({fold(cell) for cell in cells} & {fold(name) for name in wanted}) if wanted else 0


def header_row(rows: Rows, wanted: Collection[str]) -> int | None:
    """The row with most of the model's columns, or failing that the one that heads the data."""
    filled = {at: sum(bool(cell.strip()) for cell in row) for at, row in enumerate(rows)}
    filled = {at: count for at, count in filled.items() if count}
    if not filled:
        return None
    usual = max(Counter(filled.values()).items(), key=lambda pair: pair[::-1])[0]
    named = {at: matches(rows[at], wanted) for at in filled}
    if most := max(named.values()):
        best = [at for at in filled if named[at] == most]
        return next((at for at in best if filled[at] > usual / 2), best[0])
    # A blank first cell is how R and pandas head their row names.
    full = next(at for at in filled if filled[at] + (not rows[at][0].strip()) >= usual)
    # A header may leave columns unnamed, and a title may be as full as a row with gaps.
    data = next((at for at in filled if at >= full and _is_data(rows, at)), full)
    near = [at for at in filled if at < data and filled[at] >= usual / 2 and not _is_data(rows, at)]
    if data == full and not (near and _is_data(rows, full)):
        return full
    fullest = max((at for at in near if at >= full), key=filled.__getitem__, default=None)
    return near[-1] if fullest is None else fullest


def _is_data(rows: Rows, at: int) -> bool:
    """Whether a row has a number, or a value that comes again in its column."""
    row = rows[at]
    if any(map(_FIGURES.fullmatch, row)):
        return not _counts_up(row)
    pairs = (zip(row, other, strict=False) for other in rows[at + 1 :] if other != row)
    return any(cell.strip() and cell == below for pair in pairs for cell, below in pair)


def _counts_up(row: Sequence[str]) -> bool:
    """Years or positions may name columns: 2019, 2020, 2021."""
    figures = [cell.strip() for cell in row if _FIGURES.fullmatch(cell)]
    if len(figures) < 2 or not re.fullmatch(r"0|1|(19|20)\d\d", figures[0]):
        return False
    return figures == [str(int(figures[0]) + step) for step in range(len(figures))]


def text_header(lines: list[str], wanted: Collection[str], separator: str | None) -> Header:
    candidates = []
    for candidate in (*SEPARATORS, BLANKS) if separator is None else (separator,):
        text = lines
        if candidate == BLANKS:
            text = [line.replace("\t", " ").strip(" \n") + "\n" for line in lines]
        reader = csv.reader(text, delimiter=candidate, skipinitialspace=True)
        records = [(row, reader.line_num) for row in reader]
        rows = [row for row, _ in records]
        if (at := header_row(rows, wanted)) is None:
            continue
        names, skip = records[at]
        below = [row for row in rows[at + 1 :] if any(row)]
        if _has_row_names(names, below, candidate != "," or lines[skip - 1].startswith('"')):
            names = ["", *names]
        width = len(names)
        agreeing = sum(len(row) == width for row in below) + 1 if width > 1 else 0
        if candidate == BLANKS and agreeing < max(2, len(below) / 2):
            agreeing = -1  # words in a single column
        score = (matches(names, wanted), agreeing, candidate != BLANKS, width)
        candidates.append((score, Header(names, skip, candidate)))
    if not candidates:
        raise DataError("it is empty")
    return max(candidates, key=lambda candidate: candidate[0])[1]


def _has_row_names(names: list[str], below: Rows, as_r_writes: bool) -> bool:
    """R's write.table gives each row a name of its own, and the header no cell for it.

    Bare commas are not taken that way: 1,5 for one and a half would look the same.
    """
    return (
        as_r_writes
        and all(len(row) == len(names) + 1 for row in below)
        and any(row[-1].strip() for row in below)
        and len({row[0] for row in below}) == len(below)
    )


def column_names(cells: Sequence[object], wanted: Collection[str]) -> list[str]:
    """The header's names, spelt as the model spells them."""
    names = [str(cell).strip() for cell in cells]
    exact = set(wanted)
    spelling = {fold(name): name for name in exact.difference(names)}
    return [name if name in exact else spelling.get(fold(name), name) for name in names]
