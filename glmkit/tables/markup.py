"""Cells and notes as Markdown and HTML, in which users' text stays text."""

import html
import re
from collections.abc import Iterable

import pandas as pd

from glmkit.tables.cells import Cells
from glmkit.tables.text import one_line

_MARKDOWN_INLINE = re.compile(r"[\\`*\[\]<>|$&~]|(?<![^\W_])_|_(?![^\W_])")
# Where a backslash keeps a paragraph from becoming a heading, a rule or a list.
_MARKDOWN_BLOCK = re.compile(r"^(?=[#+-])|^\d+(?=[.)](\s|$))")


def markdown(cells: Cells, notes: Iterable[str]) -> str:
    """A pipe table, then a paragraph for each note."""
    head = cells.head or [""] * len(cells.is_text)  # a pipe table must have one
    rule = [":--" if text else "--:" for text in cells.is_text]
    rows = (map(as_markdown, row) for row in cells.rows)
    return pipe_table([map(as_markdown, head), rule, *rows], notes)


def pipe_table(rows: Iterable[Iterable[str]], notes: Iterable[str]) -> str:
    """From rows that are Markdown already, the second of which is the rule."""
    lines = [f"| {' | '.join(row)} |" for row in rows]
    for note in notes:
        lines += ["", _MARKDOWN_BLOCK.sub(r"\g<0>\\", as_markdown(note).strip(), count=1)]
    return "\n".join(lines) + "\n"


def as_markdown(text: str) -> str:
    return _MARKDOWN_INLINE.sub(r"\\\g<0>", one_line(text))


def paragraphs(notes: Iterable[str]) -> str:
    """The notes as HTML."""
    return "".join(f"<p>{html.escape(note)}</p>" for note in notes)


def notebook(cells: Cells, notes: Iterable[str]) -> str:
    """An HTML table and its notes."""
    table = pd.DataFrame(cells.rows, columns=cells.head).to_html(index=False, border=0)
    return untypeset(table + paragraphs(notes))


def untypeset(markup: str) -> str:
    """The classes keep a notebook from typesetting $x_1$ in a user's label."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{markup}</div>'
