"""The frame that results come in: it carries its notes, and exports with users' text inert."""

import html
import re
import textwrap
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from glmkit._util import atomic

_LATEX = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}"},
    **{"*": "{*}", "\n": " ", "≠": r"$\neq$", "−": "$-$"},
}
_PLAIN_NUMBER = re.compile(r"[-+]?([\d.,]+([eE][-+]?\d+)?|inf)?")


def number(value: Any, digits: int = 4) -> str:
    if not isinstance(value, float | np.floating):
        return str(value)
    if np.isnan(value := float(value)):
        return ""
    if 10 ** (digits - 1) <= abs(value) < 1e9:
        return f"{value:.0f}"
    return f"{value + 0.0:#.{digits}g}" if value else "0"


def p_value(value: float) -> str:
    return "" if np.isnan(value) else "<1e-16" if value < 1e-16 else f"{value:#.3g}"


def inert(cell: Any) -> Any:
    """A leading apostrophe keeps a spreadsheet from running text as a formula."""
    if isinstance(cell, str) and cell.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r")):
        return cell if _PLAIN_NUMBER.fullmatch(cell.strip()) else f"'{cell}"
    return cell


def inert_frame(frame: pd.DataFrame) -> pd.DataFrame:
    safe = pd.DataFrame(frame).rename(index=inert, columns=inert)
    safe.index.names = [inert(name) for name in safe.index.names]
    for at, dtype in enumerate(safe.dtypes):
        if dtype.kind not in "biufMm":
            codes, cells = pd.factorize(safe.iloc[:, at])
            safe.isetitem(at, np.array([*map(inert, cells.tolist()), None], dtype=object)[codes])
    return safe


def wrapped(notes: Iterable[str]) -> list[str]:
    return [
        textwrap.fill(note, 96, subsequent_indent="  ", break_on_hyphens=False) for note in notes
    ]


class Table(pd.DataFrame):  # type: ignore[misc]
    """A pandas frame with `notes`: what a reader must know before trusting its numbers.

    The notes are printed, shown in a notebook, and written by `to_markdown` and `to_latex`.
    `to_csv` repeats those that are warnings in a last column, `warning`.
    """

    @property
    def _constructor(self) -> type["Table"]:
        return Table

    @property
    def notes(self) -> tuple[str, ...]:
        return (
            *self.attrs.get("notes", ()),
            *(f"Warning: {w}" for w in self.attrs.get("warnings", ())),
        )

    def _cells(self) -> list[list[str]]:
        """The header, then each row, as text."""

        def label(name: Any) -> str:
            return (
                " ".join(map(str, name)).strip()
                if isinstance(name, tuple)
                else ""
                if name is None
                else str(name)
            )

        columns = [self.index.get_level_values(at).map(str) for at in range(self.index.nlevels)]
        for name, column in self.items():
            columns.append([(p_value if name == "p_value" else number)(v) for v in column.tolist()])
        return [
            [*map(label, self.index.names), *map(label, self.columns)],
            *map(list, zip(*columns, strict=True)),
        ]

    def _is_text(self) -> list[bool]:
        return [True] * self.index.nlevels + [dtype.kind not in "iuf" for dtype in self.dtypes]

    def __repr__(self) -> str:
        most = pd.get_option("display.max_rows") or len(self)
        if len(self) > max(most, 300) or not self.size:
            return "\n".join([repr(pd.DataFrame(self)), *wrapped(self.notes)])
        return "\n".join([*aligned(self._cells(), self._is_text()), *wrapped(self.notes)])

    def _repr_html_(self) -> str:
        head, *rows = ([html.escape(cell) for cell in row] for row in self.head(1000)._cells())
        lines = ["".join(f"<th>{cell}</th>" for cell in head)]
        lines += ["".join(f"<td>{cell}</td>" for cell in row) for row in rows]
        notes = [*self.notes, *[f"The first 1,000 of {len(self):,} rows."] * (len(self) > 1000)]
        body = "".join(f"<tr>{line}</tr>" for line in lines)
        after = "".join(f"<p>{html.escape(note)}</p>" for note in notes)
        # The classes keep a notebook from typesetting $x_1$ in a user's label.
        return f'<div class="tex2jax_ignore mathjax_ignore"><table>{body}</table>{after}</div>'

    def to_csv(self, path_or_buf: Any = None, **options: Any) -> str | None:
        """As pandas's, but text that a spreadsheet would run gets a leading apostrophe."""
        frame = pd.DataFrame(self)
        if warnings := self.attrs.get("warnings"):
            frame = frame.assign(warning=" ".join(warnings))
        safe = inert_frame(frame)
        if path_or_buf is None or hasattr(path_or_buf, "write") or "a" in options.get("mode", ""):
            return safe.to_csv(path_or_buf, **options)  # type: ignore[no-any-return]
        with atomic.replacing(path_or_buf) as scratch:
            safe.to_csv(scratch, **options)
        return None

    def to_markdown(self, buf: Any = None) -> str | None:
        """A pipe table, then the notes."""

        def escaped(text: str) -> str:
            return re.sub(r"([\\`*\[\]<>|$&~]|(?<!\w)_|_(?!\w))", r"\\\1", text).replace("\n", " ")

        head, *rows = ([*map(escaped, row)] for row in self._cells())
        rule = [":--" if text else "--:" for text in self._is_text()]
        lines = [f"| {' | '.join(row)} |" for row in (head, rule, *rows)]
        return _deliver(
            buf, "\n".join([*lines, *(f"\n{escaped(note)}" for note in self.notes)]) + "\n"
        )

    def to_latex(self, buf: Any = None) -> str | None:
        """A tabular for the booktabs package, then the notes."""
        escapes = str.maketrans(_LATEX)
        head, *rows = (
            " & ".join(c.translate(escapes) for c in row) + r" \\" for row in self._cells()
        )
        columns = "".join("l" if text else "r" for text in self._is_text())
        lines = [
            rf"\begin{{tabular}}{{{columns}}}",
            r"\toprule",
            head,
            r"\midrule",
            *rows,
            r"\bottomrule",
            r"\end{tabular}",
        ]
        notes = (rf"\par{{\footnotesize {note.translate(escapes)}\par}}" for note in self.notes)
        return _deliver(buf, "\n".join([*lines, *notes]) + "\n")


def aligned(rows: list[list[str]], is_text: list[bool]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            c.ljust(w) if text else c.rjust(w)
            for c, w, text in zip(row, widths, is_text, strict=True)
        ).rstrip()
        for row in rows
    ]


def _deliver(target: Any, text: str) -> str | None:
    if target is None:
        return text
    if hasattr(target, "write"):
        target.write(text)
    else:
        atomic.write_text(target, text)
    return None


def noted(
    frame: Any, notes: Iterable[str] = (), warnings: Iterable[str] = (), **attrs: Any
) -> Table:
    table = Table(frame)
    table.attrs = {"notes": tuple(notes), "warnings": tuple(warnings), **attrs}
    return table
