"""A frame and its notes as sheets of a workbook, in which text is never a formula."""

import io
import os
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from glmkit.errors import GlmkitError, require_choice
from glmkit.tables.targets import deliver_bytes

_ENGINES = {".xlsx": "openpyxl", ".xlsm": "openpyxl", ".ods": "odf"}
_LONGEST_SHEET_NAME = 31
_NOTES_SUFFIX = " notes"
# Widths are in characters, and heights in points. The notes fit across an upright page.
_NOTES_WIDTH = 80
_NUMBER_WIDTH = 11
_LINE_HEIGHT = 15
_TALLEST_ROW = 409


def write(frame: pd.DataFrame, notes: Sequence[str], target: Any, **options: Any) -> None:
    """Write to a path, a binary stream or a pandas ExcelWriter, with `to_excel`'s options."""
    with workbook(target, options) as writer:
        _add_sheets(frame, notes, writer, options)


@contextmanager
def workbook(target: Any, options: dict[str, Any]) -> Iterator[Any]:
    """A writer, whose file appears only once it is whole. Its own options leave `options`."""
    if isinstance(target, pd.ExcelWriter):
        yield target
        return
    is_path = isinstance(target, str | os.PathLike)
    engine = options.pop("engine", None)
    if engine is None:
        suffix = Path(target).suffix.lower() if is_path else ".xlsx"
        require_choice("workbook format", suffix, _ENGINES)
        engine = _ENGINES[suffix]
    book = io.BytesIO()
    try:
        writer = pd.ExcelWriter(book, engine, engine_kwargs=options.pop("engine_kwargs", None))
    except ImportError as error:
        raise GlmkitError(
            f"Cannot write a workbook: {error}. glmkit's 'excel' extra writes .xlsx files."
        ) from None
    yield writer
    writer.close()
    deliver_bytes(target, book.getvalue())


def _add_sheets(
    frame: pd.DataFrame, notes: Sequence[str], writer: Any, options: dict[str, Any]
) -> None:
    """The notes have a sheet of their own, so that the table reads back as it was."""
    name = options.pop("sheet_name", "Sheet1")
    is_new = name not in writer.sheets
    name = _add_sheet(frame, writer, name, options)
    if is_new and writer.engine == "openpyxl":
        _fit_columns(writer.sheets[name])
    name = name[: _LONGEST_SHEET_NAME - len(_NOTES_SUFFIX)] + _NOTES_SUFFIX
    if not notes and name not in writer.sheets:
        return
    # One cell at the table's own corner, so that tables which share a sheet keep their notes.
    corner = {key: options.get(key, 0) for key in ("startrow", "startcol")}
    cell = pd.DataFrame(["\n".join(notes)])
    name = _add_sheet(cell, writer, name, {"header": False, "index": False, **corner})
    # A spreadsheet does not always fit a row's height to its text.
    lines = sum(len(textwrap.wrap(note, _NOTES_WIDTH)) for note in notes)
    height = min(_LINE_HEIGHT * (lines + 1), _TALLEST_ROW)
    if writer.engine == "openpyxl":
        from openpyxl.styles import Alignment  # type: ignore[import-untyped, unused-ignore]

        sheet = writer.sheets[name]
        written = sheet.cell(corner["startrow"] + 1, corner["startcol"] + 1)
        written.alignment = Alignment(wrap_text=True, vertical="top")
        sheet.column_dimensions[written.column_letter].width = _NOTES_WIDTH
        sheet.row_dimensions[written.row].height = height
    elif writer.engine == "xlsxwriter":
        wrapping = writer.book.add_format({"text_wrap": True, "valign": "top"})
        writer.sheets[name].set_column(corner["startcol"], corner["startcol"], _NOTES_WIDTH)
        writer.sheets[name].set_row(corner["startrow"], height, wrapping)


def _fit_columns(sheet: Any) -> None:
    """Text that is wider than its column is hidden by the next cell."""
    from openpyxl.utils import get_column_letter

    for at, values in enumerate(sheet.iter_cols(values_only=True)):
        longest = max((len(value) for value in values if isinstance(value, str)), default=0)
        width = min(max(longest + 2, _NUMBER_WIDTH), _NOTES_WIDTH)
        sheet.column_dimensions[get_column_letter(at + 1)].width = width


def _add_sheet(frame: pd.DataFrame, writer: Any, name: str, options: dict[str, Any]) -> str:
    """Write the frame, and give the name that its sheet got."""
    if writer.engine == "openpyxl":
        return _add_with_openpyxl(frame, writer, name, options)
    if writer.engine == "xlsxwriter":
        sheet = writer.sheets.get(name) or writer.book.add_worksheet(name)
        sheet.add_write_handler(str, _write_as_text)
        try:
            frame.to_excel(writer, sheet_name=name, **options)
        finally:
            sheet.add_write_handler(str, lambda *_: None)  # the user's own formulas work again
    else:
        frame.to_excel(writer, sheet_name=name, **options)  # odf never guesses at formulas
    return name


def _write_as_text(sheet: Any, row: int, column: int, text: str, *style: Any) -> Any:
    """A handler for xlsxwriter, which goes on in its own way after None."""
    return sheet.write_string(row, column, text, *style) if text else None


def _add_with_openpyxl(frame: pd.DataFrame, writer: Any, name: str, options: dict[str, Any]) -> str:
    from openpyxl.utils import exceptions  # type: ignore[import-untyped, unused-ignore]

    if writer.book.write_only:
        raise GlmkitError("A write_only workbook would run text as formulas. Leave write_only out.")
    sheets = writer.sheets
    theirs = {cell: cell.value for cell in _live_cells(writer, name)}
    try:
        frame.to_excel(writer, sheet_name=name, **options)
    except exceptions.IllegalCharacterError as error:
        raise GlmkitError(
            f"A workbook cannot hold control characters: {str(error)!r} Use to_csv()."
        ) from None
    finally:  # the user's writer saves even what a failure has left half written
        # Under if_sheet_exists="new", openpyxl makes up another name.
        name = next((title for title in writer.sheets if title not in sheets), name)
        for cell in _live_cells(writer, name):
            if theirs.get(cell) != cell.value:
                cell.data_type = "s"
                cell.quotePrefix = True  # it stays text when someone edits the cell
    return name


def _live_cells(writer: Any, name: str) -> list[Any]:
    """The cells that openpyxl has taken for formulas, or for errors such as #N/A."""
    rows = writer.sheets[name].iter_rows() if name in writer.sheets else ()
    return [cell for row in rows for cell in row if cell.data_type in ("f", "e")]
