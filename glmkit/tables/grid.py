"""A table laid out for a reader, before it has a format."""

from dataclasses import dataclass
from itertools import groupby
from typing import Literal, NamedTuple

from glmkit.tables.styler import Span


class Cell(NamedTuple):
    text: str = ""
    #: The one number that the text rounds, for a spreadsheet.
    value: float | None = None


class Column(NamedTuple):
    #: The heading that it shares with its neighbours, if any.
    group: str
    title: str
    align: Literal["right", "center"]


class Row(NamedTuple):
    #: A "level" is indented under its term, and a row "below" continues the one above.
    kind: Literal["section", "term", "level", "below", "foot"]
    label: str
    cells: list[Cell]

    @property
    def texts(self) -> list[str]:
        return [self.label, *(cell.text for cell in self.cells)]


@dataclass(frozen=True)
class Grid:
    """Its text has no line breaks or control characters."""

    title: str
    columns: list[Column]
    rows: list[Row]
    notes: list[str]

    @property
    def head(self) -> list[str]:
        return ["", *(column.title for column in self.columns)]

    @property
    def flat_head(self) -> list[str]:
        """For a format with one row of headings."""
        return ["", *(": ".join(filter(None, column[:2])) for column in self.columns)]

    @property
    def spans(self) -> list[Span]:
        """The groups, from column 1 since the labels are column 0. None if no column has one."""
        spans, start = [], 1
        for group, members in groupby(column.group for column in self.columns):
            spans.append(Span(group, start, len(list(members))))
            start += spans[-1].width
        return spans if any(span.text for span in spans) else []

    @property
    def first_foot(self) -> int | None:
        """The row that has a rule above it."""
        return next((at for at, row in enumerate(self.rows) if row.kind == "foot"), None)

    @property
    def widths(self) -> list[int]:
        """In characters, with room for the indents and the groups' headings."""
        lines = [self.head, *([indented(row, "  "), *row.texts[1:]] for row in self.rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        for text, start, width in self.spans:
            widths[start] += max(len(text) - sum(widths[start : start + width]), 0)
        return widths


def indented(row: Row, indent: str) -> str:
    return indent + row.label if row.kind == "level" else row.label
