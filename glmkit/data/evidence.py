"""What one pass over a file's cells shows of how it is written."""

from collections import defaultdict
from dataclasses import dataclass, field

import pandas as pd

from glmkit.data.numerals import Notation


@dataclass
class Evidence:
    """What the texts of one column show."""

    #: The decimal marks under which all of them are numbers.
    marks: set[str]
    are_flags: bool = True
    has_commas: bool = False
    #: The first that the two marks read differently, and its line.
    doubt: tuple[str, int] | None = None
    #: A line of the last piece that began with all above it numbers.
    numbers_until: int | None = None

    def add(self, column: pd.Series, cells: list[object], notation: Notation) -> None:
        """`cells` are the distinct ones of this piece of the column."""
        texts = [cell for cell in cells if isinstance(cell, str)]
        if self.marks and texts:
            self.numbers_until = column.first_valid_index()
        self.marks = {mark for mark in self.marks if notation.fits(texts, mark)}
        self.are_flags &= all(str(cell).lower() in ("true", "false") for cell in cells)
        self.has_commas |= bool(self.marks) and any("," in text for text in texts)
        if len(self.marks) == 2 and not self.doubt:
            example = next((text for text in texts if "." in text or "," in text), None)
            self.doubt = (example, (column == example).idxmax()) if example else None


@dataclass
class Found:
    """What one pass over the cells found. Columns go by their position, and rows by their line."""

    columns: dict[int, list[pd.Series]] = field(default_factory=lambda: defaultdict(list))
    evidence: dict[int, Evidence] = field(default_factory=dict)
    #: The columns that pandas did not leave as text, in some piece.
    converted: set[int] = field(default_factory=set)
    #: Those whose text it left in other pieces, or turned into something other than numbers.
    mixed: set[int] = field(default_factory=set)
    #: By a column's name, the dates that settle its layout.
    dates: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    #: The distinct texts of the columns that may be codes.
    codes: dict[int, set[str]] = field(default_factory=lambda: defaultdict(set))
    #: Copies of the header, and a totals row.
    skipped: list[int] = field(default_factory=list)
    #: Rows with no value at all.
    vacant: list[int] = field(default_factory=list)
    last_row: pd.Series = field(default_factory=pd.Series)
