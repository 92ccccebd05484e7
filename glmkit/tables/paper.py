"""A table for a paper, and its forms as text, HTML, LaTeX and Markdown."""

import html
import re
import zlib
from typing import Any

import pandas as pd

from glmkit.tables import markup, office
from glmkit.tables.grid import Grid, Row, indented
from glmkit.tables.latex import as_latex, with_notes
from glmkit.tables.styler import in_full, styler
from glmkit.tables.table import Table, noted
from glmkit.tables.targets import deliver, is_replaced
from glmkit.tables.text import wrapped

_GAP = "  "
_PAGE = '<!DOCTYPE html>\n<meta charset="utf-8">\n<title>{}</title>\n{}\n'
_STYLES = {
    "": "border-collapse: collapse; border-top: 2px solid; border-bottom: 2px solid; "
    "font-variant-numeric: tabular-nums",
    "caption": "caption-side: top; text-align: left; font-weight: bold; padding: 0.4em 0",
    "tr": "background: none",
    "th, td": "padding: 0.15em 0.7em; white-space: nowrap; vertical-align: bottom",
    "thead": "border-bottom: 1px solid",
    "thead th": "text-align: center",
    "tbody th": "text-align: left; font-weight: normal",
}
_ROW_STYLES = {
    "section": "font-weight: bold; padding-top: 0.6em",
    "level": "padding-left: 1.9em",
}
# Only its tail keeps the last digit of a starred or bracketed number from lining up.
_TAIL = re.compile(r"(?<=\d)[*)]*$")
_OPENING_QUOTE = re.compile(r"(?<![^\s(])'(?=\S)")
_SHRUNK_TO_FIT = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"


class Paper:
    """A table with headings, indents, rules and notes. Make one with `regression_table`.

    The exports write to a path or a stream. Given neither, those of text return it.
    """

    def __init__(self, grid: Grid) -> None:
        self._grid = grid

    @property
    def notes(self) -> tuple[str, ...]:
        """The sentences below the table."""
        return tuple(self._grid.notes)

    def to_frame(self) -> Table:
        """The cells as text, with the notes."""
        grid = self._grid
        cells = [row.texts[1:] for row in grid.rows]
        labels = [row.label for row in grid.rows]
        return noted(pd.DataFrame(cells, labels, grid.flat_head[1:], dtype=object), grid.notes)

    def __repr__(self) -> str:
        grid = self._grid
        columns = [[indented(row, _GAP) for row in grid.rows]]
        for at in range(len(grid.columns)):
            columns.append(_lined_up([row.cells[at].text for row in grid.rows]))
        widths = [max(w, *map(len, texts)) for w, texts in zip(grid.widths, columns, strict=True)]

        def line(label: str, *texts: str) -> str:
            cells = (
                text.center(width) if column.align == "center" else text.rjust(width)
                for text, width, column in zip(texts, widths[1:], grid.columns, strict=True)
            )
            return _GAP.join([label.ljust(widths[0]), *cells])

        head = [line(*grid.head)] if any(grid.head) else []
        if grid.spans:
            groups = []
            for text, start, count in grid.spans:
                room = sum(widths[start : start + count]) + len(_GAP) * (count - 1)
                is_wide = text and count > 1
                groups.append(f" {text} ".center(room, "-") if is_wide else text.center(room))
            head.insert(0, _GAP.join([" " * widths[0], *groups]))
        rule = "-" * len(line(*grid.head))
        body = [line(*texts) for texts in zip(*columns, strict=True)]
        if grid.first_foot:
            body.insert(grid.first_foot, rule)
        lines = [*wrapped(filter(None, [grid.title])), *head, rule, *body, rule]
        return "\n".join([*map(str.rstrip, lines), *wrapped(grid.notes)])

    def _repr_html_(self) -> str:
        grid = self._grid
        rows = [list(map(html.escape, row.texts)) for row in grid.rows]
        spans = [span._replace(text=html.escape(span.text)) for span in grid.spans]
        styled = styler(list(map(html.escape, grid.head)), rows, spans)
        if not any(grid.head):
            styled.hide(axis=1, level=1 if spans else None)
        styled.set_table_styles([{"selector": s, "props": p} for s, p in _styles(grid).items()])
        # Tables on one page need different names, and the same table should get the same one.
        name = f"{zlib.crc32(repr(grid).encode()):08x}"
        with in_full():
            table = styled.to_html(table_uuid=name, caption=html.escape(grid.title) or None)
        notes = (
            f'<div style="font-size: 85%; max-width: 55em">{markup.paragraphs(grid.notes)}</div>'
        )
        return markup.untypeset(table + notes.replace("<p>", '<p style="margin: 0.3em 0">'))

    def to_html(self, buf: Any = None) -> str | None:
        """A table with its own styles. A path gets a whole page."""
        text = self._repr_html_()
        if is_replaced(buf, "w"):
            text = _PAGE.format(html.escape(self._grid.title or "Table"), text)
        return deliver(buf, text)

    def to_markdown(self, buf: Any = None) -> str | None:
        """A pipe table, with the title above it and the notes below."""
        grid = self._grid
        rule = [":--", *(":-:" if c.align == "center" else "--:" for c in grid.columns)]
        rows = [list(map(markup.as_markdown, grid.flat_head)), rule]
        for row in grid.rows:
            label, *cells = map(markup.as_markdown, row.texts)
            marked = {"section": f"**{label}**", "level": f"&emsp;{label}"}
            rows.append([marked.get(row.kind, label), *cells])
        title = f"**{markup.as_markdown(grid.title)}**\n\n" if grid.title else ""
        return deliver(buf, title + markup.pipe_table(rows, grid.notes))

    def to_latex(
        self,
        buf: Any = None,
        *,
        label: str | None = None,
        position: str | None = None,
        longtable: bool = False,
    ) -> str | None:
        """A table for the booktabs and graphicx packages, which shrinks if it is too wide.

        With a title, a `label` or a `position` it is a float. A `longtable` runs over pages in
        place of shrinking, and needs that package.
        """
        grid = self._grid
        rows = list(map(_latex_row, grid.rows))
        if grid.first_foot:
            rows[grid.first_foot][0] = "\\midrule\n" + rows[grid.first_foot][0]
        spans = [span._replace(text=as_latex(span.text)) for span in grid.spans]
        styled = styler(list(map(as_latex, grid.head)), rows, spans)
        if not any(grid.head):
            styled.hide(axis=1, level=1 if spans else None)
        elif spans:
            rules = (
                rf"\cmidrule(lr){{{s.start + 1}-{s.start + s.width}}}" for s in spans if s.text
            )
            styled.data.columns.names = [None, "".join(rules)]  # the corner starts that line
        with in_full():
            table = styled.to_latex(
                column_format="l" + "".join(column.align[0] for column in grid.columns),
                position=position,
                label=label,
                caption=as_latex(grid.title) or None,
                hrules=True,
                multicol_align="c",
                environment="longtable" if longtable else None,
            )
        table = table.replace(r"\begin{tabular}", f"\\noindent{_SHRUNK_TO_FIT}\n\\begin{{tabular}}")
        table = table.replace(r"\end{tabular}", r"\end{tabular}}\par\smallskip")
        if longtable:  # it cannot shrink to fit, so it is set tight
            table = f"{{\\footnotesize\\setlength{{\\tabcolsep}}{{3pt}}\n{table}}}\n"
        notes = (_OPENING_QUOTE.sub("`", as_latex(note)) for note in grid.notes)
        return deliver(buf, with_notes(table, notes))

    def to_docx(self, target: Any) -> None:
        """A Word file. Given a python-docx Document, it adds the table to the end of that."""
        office.write_docx(self._grid, target)

    def to_excel(self, target: Any, sheet_name: str = "Sheet1") -> None:
        """A workbook with the numbers unrounded. Given a pandas ExcelWriter, it adds a sheet."""
        office.write_xlsx(self._grid, target, sheet_name)


def _lined_up(texts: list[str]) -> list[str]:
    """With the numbers padded to one width, and their last digits above one another."""
    tails = {text: len(found[0]) for text in texts if (found := _TAIL.search(text))}
    most = max(tails.values(), default=0)
    padded = {text: text + " " * (most - tail) for text, tail in tails.items()}
    width = max(map(len, padded.values()), default=0)
    return [padded[text].rjust(width) if text in padded else text for text in texts]


def _styles(grid: Grid) -> dict[str, str]:
    styles = dict(_STYLES)
    for at, column in enumerate(grid.columns):
        styles[f"td.col{at}, th.level{int(bool(grid.spans))}.col{at}"] = (
            f"text-align: {column.align}"
        )
    for span in grid.spans if any(grid.head) else ():
        if span.text:  # a background, since neighbouring borders would run together
            styles[f"th.level0.col{span.start - 1}"] = (
                "background: linear-gradient(currentColor, currentColor) bottom / 92% 1px no-repeat"
            )
    for at, row in enumerate(grid.rows):
        if row.kind in _ROW_STYLES:
            styles[f"th.row{at}"] = _ROW_STYLES[row.kind]
    if grid.first_foot:
        styles[f".row{grid.first_foot}"] = "border-top: 1px solid"
    return styles


def _latex_row(row: Row) -> list[str]:
    label, *cells = map(as_latex, row.texts)
    # Stars take no width, so that the numbers above one another stay in line.
    cells = [
        re.sub(r"(\{\*\})+$", lambda stars: rf"\rlap{{$^{{{'*' * stars[0].count('*')}}}$}}", cell)
        for cell in cells
    ]
    marked = {"section": rf"\textbf{{{label}}}", "level": rf"\quad {label}"}
    return [marked.get(row.kind, label), *cells]
