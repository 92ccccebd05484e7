"""Cells and notes as Markdown, LaTeX and HTML, in which users' text stays text."""

import html
import re
from collections.abc import Iterable
from dataclasses import dataclass

from glmkit.tables.cells import Cells
from glmkit.tables.text import one_line

_LATEX = str.maketrans(
    {
        **{char: f"\\{char}" for char in "&%$#_{}"},
        **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
        **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}"},
        **{"*": "{*}", "≠": r"$\neq$", "−": "$-$"},
    }
)
_MARKDOWN_INLINE = re.compile(r"[\\`*\[\]<>|$&~]|(?<![^\W_])_|_(?![^\W_])")
# Where a backslash keeps a paragraph from becoming a heading, a rule or a list.
_MARKDOWN_BLOCK = re.compile(r"^(?=[#+-])|^\d+(?=[.)](\s|$))")


def markdown(cells: Cells, notes: Iterable[str]) -> str:
    """A pipe table, then a paragraph for each note."""
    head = cells.head or [""] * len(cells.is_text)  # a pipe table must have one
    rule = [":--" if text else "--:" for text in cells.is_text]
    rows = (map(_as_markdown, row) for row in cells.rows)
    lines = [f"| {' | '.join(row)} |" for row in (map(_as_markdown, head), rule, *rows)]
    for note in notes:
        lines += ["", _MARKDOWN_BLOCK.sub(r"\g<0>\\", _as_markdown(note).strip(), count=1)]
    return "\n".join(lines) + "\n"


def _as_markdown(text: str) -> str:
    return _MARKDOWN_INLINE.sub(r"\\\g<0>", one_line(text))


@dataclass(frozen=True)
class Latex:
    """How to set a table in LaTeX. The names and meanings are pandas'."""

    caption: str | tuple[str, str] | None = None
    label: str | None = None
    position: str | None = None
    column_format: str | None = None
    longtable: bool | None = False
    bold_rows: bool = False
    escape: bool | None = True

    def render(self, cells: Cells, notes: Iterable[str]) -> str:
        """The table for the booktabs package, with its notes inside the float if there is one."""
        columns = self.column_format or "".join("l" if text else "r" for text in cells.is_text)
        top = [r"\toprule"]
        if cells.head is not None:
            top += [self._row(cells.head, 0), r"\midrule"]
        n_bold = cells.n_labels if self.bold_rows else 0
        body = [*(self._row(row, n_bold) for row in cells.rows), r"\bottomrule"]
        below = [rf"\par{{\footnotesize {_as_latex(note)}\par}}" for note in notes]
        title = self._title()
        place = f"[{self.position}]" if self.position else ""
        if self.longtable:
            lines = [rf"\begin{{longtable}}{place}{{{columns}}}"]
            if title:
                lines += ["".join(title) + r" \\", *top, r"\endfirsthead"]
            lines += [*top, r"\endhead", *body, r"\end{longtable}", *below]
        else:
            lines = [rf"\begin{{tabular}}{{{columns}}}", *top, *body, r"\end{tabular}", *below]
            if title or place:
                lines = [rf"\begin{{table}}{place}", *title, *lines, r"\end{table}"]
        return "\n".join(lines) + "\n"

    def _text(self, text: str) -> str:
        return text if self.escape is False else _as_latex(text)

    def _row(self, row: list[str], n_bold: int) -> str:
        texts = [self._text(cell) for cell in row]
        texts[:n_bold] = [rf"\textbf{{{text}}}" for text in texts[:n_bold]]
        return " & ".join(texts) + r" \\"

    def _title(self) -> list[str]:
        lines = []
        if isinstance(self.caption, tuple):
            full, short = map(self._text, self.caption)
            lines.append(rf"\caption[{short}]{{{full}}}")
        elif self.caption:
            lines.append(rf"\caption{{{self._text(self.caption)}}}")
        if self.label:
            lines.append(rf"\label{{{self.label}}}")
        return lines


def _as_latex(text: str) -> str:
    return one_line(text).translate(_LATEX)


def paragraphs(notes: Iterable[str]) -> str:
    """The notes as HTML."""
    return "".join(f"<p>{html.escape(note)}</p>" for note in notes)


def notebook(cells: Cells, notes: Iterable[str]) -> str:
    """An HTML table and its notes."""
    lines = ["".join(f"<th>{html.escape(cell)}</th>" for cell in cells.head or ())]
    lines += ["".join(f"<td>{html.escape(cell)}</td>" for cell in row) for row in cells.rows]
    body = "".join(f"<tr>{line}</tr>" for line in lines)
    # The classes keep a notebook from typesetting $x_1$ in a user's label.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><table>{body}</table>{paragraphs(notes)}</div>'
    )
