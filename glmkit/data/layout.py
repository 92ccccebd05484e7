"""Finding the header row and the separator at the top of a file."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import chain
from typing import NamedTuple

from glmkit.errors import DataError

BLANKS = " "
SEPARATORS = (",", ";", "\t", "|")
TOP_LINES = 200
_FIGURES = re.compile(r"\s*[-+]?[.,]?\d[\d.,:/-]*([eE][-+]?\d+)?\s*")
_DECIMAL_COMMA = re.compile(r"[-+]?[\d.]+,\d+([eE][-+]?\d+)?\s*")

Rows = Sequence[Sequence[str]]


class Header(NamedTuple):
    names: list[str]
    #: How many lines or rows come before the first row of data.
    skip: int
    separator: str = ","
    #: How many more cells than the header the first row has.
    surplus: int = 0


def fold(name: object) -> str:
    words = unicodedata.normalize("NFC", str(name)).replace("_", " ").split()
    return " ".join(words).casefold()


def matches(cells: Sequence[object], wanted: Collection[str]) -> int:
    return len({fold(cell) for cell in cells} & {fold(name) for name in wanted}) if wanted else 0


def header_row(rows: Rows, wanted: Collection[str], row_names: bool = False) -> int | None:
    """The row with most of the model's columns, or failing that the one that heads the data.

    With `row_names`, the header may have one cell fewer than the rows.
    """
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
    span = {at: count + (not rows[at][0].strip()) for at, count in filled.items()}
    full = next(at for at in filled if span[at] >= usual)
    data = next((at for at in filled if at >= full and _is_data(rows, at)), None)
    if data is None:
        return full
    if data > full and usual == 1 and _FIGURES.fullmatch(rows[data][0]):
        # In a single column, only an empty line tells a title from the header.
        return max(at for at in filled if at < data and at - 1 not in filled)
    if data > full:  # a title may be as full as a row with gaps
        return max((at for at in filled if full <= at < data), key=span.__getitem__)
    # A header may leave columns unnamed, but unlike a title it spans the table.
    above = max((at for at in filled if at < data), default=data)
    is_wide = len(rows[above]) + row_names >= usual and any(map(str.strip, rows[above][1:]))
    return above if is_wide and not _is_data(rows, above) else full


def is_like_data(names: Sequence[str]) -> bool:
    """Whether a header is mostly numbers, and so may be a first row instead."""
    return 2 * sum(map(bool, map(_FIGURES.fullmatch, names))) > len(names) and not _counts_up(names)


def _is_data(rows: Rows, at: int) -> bool:
    """Whether a row has a number, or a value that comes again in its column."""
    row = rows[at]
    if any(map(_FIGURES.fullmatch, row)):
        return not _counts_up(row)
    pairs = (zip(row, other, strict=False) for other in rows[at + 1 :] if other != row)
    return any(cell.strip() and cell == below for pair in pairs for cell, below in pair)


def _counts_up(row: Sequence[str]) -> bool:
    """Years or positions may name columns: 2019, 2020, 2024."""
    figures = [cell.strip() for cell in row if _FIGURES.fullmatch(cell)]
    if len(figures) < 2:
        return False
    if all(re.fullmatch(r"(19|20)\d\d", figure) for figure in figures):
        return figures == sorted(set(figures))
    return figures == [str(position) for position in range(len(figures))]


def text_header(lines: list[str], wanted: Collection[str], separator: str | None) -> Header:
    candidates = []
    for candidate in (*SEPARATORS, BLANKS) if separator is None else (separator,):
        text = lines
        if candidate == BLANKS:
            text = [line.replace("\t", " ").strip(" \n") + "\n" for line in lines]
        reader = csv.reader(text, delimiter=candidate, skipinitialspace=True)
        records = [(row, reader.line_num) for row in reader]
        rows = [row for row, _ in records]
        # Between bare commas, 1,5 for one and a half would look like a row name and a value.
        row_names = candidate != "," or all(line.startswith('"') for line in lines[:2])
        if (at := header_row(rows, wanted, row_names)) is None:
            continue
        names, skip = records[at]
        below = [row for row in rows[at + 1 :] if any(row)]
        if candidate == BLANKS and separator is None and not _are_columns(names, below, wanted):
            continue
        if candidate == "," and at > 0 and _DECIMAL_COMMA.fullmatch(lines[skip - 1]):
            continue  # one column with decimal commas, whose header is above
        if row_names and _has_row_names(names, below):
            names = ["", *names]
        width = len(names)
        agreeing = sum(len(row) == width for row in below)
        score = (matches(names, wanted), width > 1, agreeing, candidate != BLANKS, width)
        surplus = max(len(rows[at + 1]) - width, 0) if rows[at + 1 :] else 0
        candidates.append((score, Header(names, skip, candidate, surplus)))
    if not candidates:
        raise DataError("it is empty")
    return max(candidates, key=lambda candidate: candidate[0])[1]


def _are_columns(names: list[str], below: Rows, wanted: Collection[str]) -> bool:
    """Whether blanks separate columns, and not the words of a single one."""
    if len(names) < 2 or any(map(_FIGURES.fullmatch, names)):
        return False
    if 2 * sum(len(row) >= len(names) for row in below) < len(below):
        return False
    return bool(matches(names, wanted)) or any(map(_FIGURES.fullmatch, chain(*below)))


def _has_row_names(names: list[str], below: Rows) -> bool:
    """R's write.table gives each row a name of its own, and the header no cell for it."""
    return (
        all(len(row) == len(names) + 1 for row in below)
        and any(row[-1].strip() for row in below)
        and all(row[0].isdecimal() or not _FIGURES.fullmatch(row[0]) for row in below)
        and len({row[0] for row in below}) == len(below)
    )


def column_names(cells: Sequence[object], wanted: Collection[str]) -> list[str]:
    """The header's names, spelt as the model spells them."""
    names = [str(cell).strip() for cell in cells]
    exact = set(wanted)
    spelling = {fold(name): name for name in exact.difference(names)}
    return [name if name in exact else spelling.get(fold(name), name) for name in names]
