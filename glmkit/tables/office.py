"""A table for a paper in Word, through python-docx, and in Excel, through openpyxl."""

import io
import math
import os
import re
from importlib import import_module
from pathlib import Path
from typing import Any

import pandas as pd

from glmkit.errors import GlmkitError, quote, require_choice
from glmkit.tables.grid import Cell, Grid, Row
from glmkit.tables.targets import deliver_bytes

# Word's sizes, in points. A character's width is a share of the font's size.
_FONT, _SMALLEST_FONT, _NOTE_FONT = 10.0, 7.0, 8.5
_CHARACTER = 0.52
#: Characters to spare, so that no number breaks where a wider font stands in.
_SPARE = 1.5
_CELL_MARGINS = 12
_PAGE_MARGIN = 72
_INDENT = 10
#: Longer labels wrap, and leave the room to the numbers.
_WIDEST_LABEL = 30
#: A longer table cannot be kept on one page.
_ROWS_ON_A_PAGE = 40
# Excel's sizes: widths are in characters, and heights in points.
_PADDING = 3
_LINE_HEIGHT = 13
_SHEET_NAME = re.compile(r"[^\\/*?:\[\]\x00-\x1f]{1,31}")
_NUMBER = re.compile(r"(\(?)−?\d[\d,]*(?:\.(\d+))?([*)]*)")


def _require(library: str, extra: str) -> Any:
    try:
        return import_module(library)
    except ImportError:
        raise GlmkitError(
            f"This export needs glmkit's {extra!r} extra: pip install 'glmkit[{extra}]'."
        ) from None


def _save(document: Any, target: Any, suffix: str) -> None:
    if isinstance(target, str | os.PathLike):
        require_choice("file format", Path(target).suffix.lower(), [suffix])
    elif not hasattr(target, "write"):
        raise GlmkitError(f"Cannot write to {quote(target)}. Give a path such as 'table{suffix}'.")
    content = io.BytesIO()
    document.save(content)
    deliver_bytes(target, content.getvalue())


def _lines(grid: Grid) -> tuple[list[Row], int]:
    """The headings and then the rows, and how many are headings."""
    groups = [Cell() for _ in grid.columns]
    for span in grid.spans:
        groups[span.start - 1] = Cell(span.text)
    both = (groups, [Cell(column.title) for column in grid.columns])
    head = [Row("term", "", cells) for cells in both if any(cell.text for cell in cells)]
    return [*head, *grid.rows], len(head)


def _rules(grid: Grid, n_head: int) -> dict[int, list[int]]:
    """By line, the columns that have a rule below them. The top rule is not among them."""
    every = list(range(len(grid.head)))
    rules = {n_head + end - 1: every for end in (0, grid.first_foot or 0, len(grid.rows))}
    if n_head > 1:
        rules[0] = [at + 1 for at, column in enumerate(grid.columns) if column.group]
    return rules


# Word


def write_docx(grid: Grid, target: Any) -> None:
    docx = _require("docx", "word")
    if hasattr(target, "add_table"):
        _add_to_document(grid, target)
        return
    from docx.enum.section import WD_ORIENT
    from docx.shared import Pt, RGBColor

    document = docx.Document()
    document.core_properties.title = grid.title[:255]  # the most that the format holds
    document.core_properties.author = document.core_properties.comments = ""
    document.styles["Normal"].font.name = "Times New Roman"
    caption = document.styles["Caption"].font
    caption.color.rgb, caption.size = RGBColor(0, 0, 0), Pt(_FONT + 1)
    page = document.sections[0]
    page.left_margin = page.right_margin = Pt(_PAGE_MARGIN)
    if sum(_word_widths(grid, _NOTE_FONT)) > _text_width(page):
        page.orientation = WD_ORIENT.LANDSCAPE
        page.page_width, page.page_height = page.page_height, page.page_width
    _add_to_document(grid, document)
    _save(document, target, ".docx")


def _text_width(page: Any) -> float:
    return float(page.page_width.pt - page.left_margin.pt - page.right_margin.pt)


def _word_widths(grid: Grid, font: float) -> list[float]:
    label, *others = grid.widths
    lengths = min(label, _WIDEST_LABEL), *(n + _SPARE for n in others)
    return [_CHARACTER * font * n + _CELL_MARGINS for n in lengths]


def _add_to_document(grid: Grid, document: Any) -> None:
    from docx.enum.text import WD_ALIGN_PARAGRAPH
    from docx.shared import Pt

    if grid.title:
        style = "Caption" if "Caption" in document.styles else None
        document.add_paragraph(grid.title, style).paragraph_format.keep_with_next = True
    room, font = _text_width(document.sections[-1]), _FONT
    while font > _SMALLEST_FONT and sum(_word_widths(grid, font)) > room:
        font -= 0.5
    needed = _word_widths(grid, font)
    widths = [Pt(width * room / sum(needed)) for width in needed]
    lines, n_head = _lines(grid)
    rules = _rules(grid, n_head)
    aligns = ["left", *(column.align for column in grid.columns)]
    table = document.add_table(0, len(widths))
    table.autofit = False
    for column, width in zip(table.columns, widths, strict=True):
        column.width = width
    for at, line in enumerate(lines):
        cells = table.add_row().cells
        spans = grid.spans if at == 0 else []
        if at < n_head:  # it repeats on each page
            _xml(cells[0]).getparent().get_or_add_trPr().append(_element("tblHeader"))
        for span in spans:
            cells[span.start].merge(cells[span.start + span.width - 1])
        merged = {span.start + k for span in spans for k in range(1, span.width)}
        for place, (cell, text) in enumerate(zip(cells, line.texts, strict=True)):
            if place in merged:
                continue
            _draw_rules(cell, top=at == 0, bottom=place in rules.get(at, ()))
            paragraph = cell.paragraphs[0]
            run = paragraph.add_run(text)
            run.font.size = Pt(font)
            run.bold = at < n_head or (line.kind == "section" and not place)
            form = paragraph.paragraph_format
            form.alignment = WD_ALIGN_PARAGRAPH.from_xml("center" if spans else aligns[place])
            form.space_before = form.space_after = Pt(1)
            form.line_spacing = Pt(1.25 * font)
            form.keep_with_next = len(lines) <= _ROWS_ON_A_PAGE
            if line.kind == "level" and not place:
                form.left_indent = Pt(_INDENT)
    for note in grid.notes:
        paragraph = document.add_paragraph()
        paragraph.add_run(note).font.size = Pt(_NOTE_FONT)
        form = paragraph.paragraph_format
        form.space_before, form.space_after, form.line_spacing = Pt(3), Pt(0), 1


def _element(tag: str, **attributes: str) -> Any:
    from docx.oxml import OxmlElement
    from docx.oxml.ns import qn

    return OxmlElement(f"w:{tag}", {qn(f"w:{name}"): text for name, text in attributes.items()})


def _xml(cell: Any) -> Any:
    return cell.paragraphs[0].paragraph_format.element.getparent()


def _draw_rules(cell: Any, **sides: bool) -> None:
    """python-docx has no call for a cell's borders."""
    if any(sides.values()):
        borders = _element("tcBorders")
        borders.extend(_element(side, val="single", sz="6") for side, on in sides.items() if on)
        _xml(cell).get_or_add_tcPr().append(borders)


# Excel


def write_xlsx(grid: Grid, target: Any, name: str) -> None:
    openpyxl = _require("openpyxl", "excel")
    if not isinstance(name, str) or not _SHEET_NAME.fullmatch(name):
        raise GlmkitError(
            f"Excel cannot name a sheet {quote(name)}. Use 1 to 31 characters, without \\ / * ? : "
            "[ or ]."
        )
    if not isinstance(target, pd.ExcelWriter):
        book = openpyxl.Workbook()
        book.active.title = name
        _fill_sheet(grid, book.active)
        _save(book, target, ".xlsx")
    elif target.engine != "openpyxl" or target.book.write_only:
        raise GlmkitError('This table needs a plain ExcelWriter(path, engine="openpyxl").')
    elif name.casefold() in map(str.casefold, target.sheets):
        raise GlmkitError(f"The workbook has a sheet {name!r} already. Give another sheet_name.")
    else:
        _fill_sheet(grid, target.book.create_sheet(name))


def _fill_sheet(grid: Grid, sheet: Any) -> None:
    from openpyxl.styles import Alignment, Border, Font, Side
    from openpyxl.utils import get_column_letter

    widths = [width + _PADDING for width in grid.widths]
    for place, width in enumerate(widths):
        sheet.column_dimensions[get_column_letter(place + 1)].width = width

    def paragraph(row: int, text: str, font: Any) -> None:
        cell = _put(sheet.cell(row, 1), Cell(text))
        cell.font, cell.alignment = font, Alignment(wrap_text=True, vertical="top")
        sheet.merge_cells(None, row, 1, row, len(widths))
        # Excel does not fit a row's height to merged cells.
        sheet.row_dimensions[row].height = _LINE_HEIGHT * math.ceil(len(text) / sum(widths)) + 3

    plain, bold = Font("Calibri", 11), Font("Calibri", 11, bold=True)
    if grid.title:
        paragraph(1, grid.title, bold)
    top = 2 if grid.title else 1
    lines, n_head = _lines(grid)
    rules, rule = _rules(grid, n_head), Side("thin")
    aligns = ["left", *(column.align for column in grid.columns)]
    for at, line in enumerate(lines):
        for place, content in enumerate([Cell(line.label), *line.cells]):
            cell = _put(sheet.cell(top + at, place + 1), content)
            cell.font = bold if at < n_head or (line.kind == "section" and not place) else plain
            cell.alignment = Alignment(
                "center" if grid.spans and at == 0 else aligns[place],
                indent=int(line.kind == "level" and not place),
            )
            below = rule if place in rules.get(at, ()) else None
            cell.border = Border(top=rule if at == 0 else None, bottom=below)
    for span in grid.spans:
        if span.width > 1:
            sheet.merge_cells(None, top, span.start + 1, top, span.start + span.width)
    for at, note in enumerate(grid.notes):
        paragraph(top + len(lines) + at, note, Font("Calibri", 9))
    sheet.freeze_panes = f"B{top + n_head}"
    sheet.sheet_view.showGridLines = False
    sheet.sheet_properties.pageSetUpPr.fitToPage = True
    sheet.page_setup.fitToHeight = 0


def _put(cell: Any, content: Cell) -> Any:
    """A number keeps all its digits, and its format shows it as the text does."""
    if content.value is not None and (parts := _NUMBER.fullmatch(content.text)):
        before, decimals, after = parts.groups("")
        digits = f"#,##0.{'0' * len(decimals)}".rstrip(".")
        cell.value = float(content.value)
        cell.number_format = f'"{before}"{digits}"{after}"'.replace('""', "")
    elif content.text:
        cell.value = content.text
        cell.data_type = "s"  # never a formula
        cell.quotePrefix = True  # nor when someone edits the cell
    return cell
