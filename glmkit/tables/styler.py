"""pandas' Styler, for cells that are text already."""

import sys
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import pandas as pd


class Span(NamedTuple):
    """A heading over some neighbouring columns."""

    text: str
    start: int
    width: int


def styler(head: list[str], rows: list[list[str]], spans: list[Span] | None = None) -> Any:
    """The first column is the labels, and has no heading. Positions stand for repeating texts."""
    frame = pd.DataFrame([row[1:] for row in rows], columns=range(1, len(head)), dtype=object)
    if spans:
        owners = [at for at, span in enumerate(spans) for _ in range(span.width)]
        frame.columns = pd.MultiIndex.from_arrays([owners, frame.columns])
    styled = frame.style.format(str).format_index(lambda at: rows[at][0])
    styled.format_index(head.__getitem__, axis=1, level=1 if spans else 0)
    if spans:
        styled.format_index(lambda at: spans[at].text, axis=1, level=0)
    return styled


def in_full() -> AbstractContextManager[Any]:
    """Left to the user's options, a Styler may cut a table short without a word."""
    settings = {
        "styler.render.max_elements": sys.maxsize,
        "styler.render.max_rows": None,
        "styler.render.max_columns": None,
        "styler.sparse.columns": True,
        "styler.latex.environment": None,
    }
    return pd.option_context(*(x for pair in settings.items() for x in pair))  # type: ignore[no-any-return]
