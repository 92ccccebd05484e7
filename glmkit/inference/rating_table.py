"""The table of relativities, which lays its interactions out two ways, on screen and in Excel."""

import re
from collections.abc import Sequence
from itertools import product
from typing import Any

import pandas as pd

from glmkit.errors import GlmkitError, require_choice
from glmkit.tables.excel import workbook
from glmkit.tables.table import Table, noted

#: The row of the base rate.
BASE = ("base", "")
# Excel allows 31 characters, and a number may have to set two names apart.
_SHEET_NAME = 27
_WIDTHS = (12, 50)
# Four decimals would hide a smaller number.
_SMALL = 0.01


def cell_label(levels: Sequence[Any]) -> Any:
    """One variable's level as it is, and those of several as "a:b"."""
    return levels[0] if len(levels) == 1 else ":".join(map(str, levels))


class RatingTable(Table):
    """Relativities by (variable, level). An interaction's rows are labelled ("a:b", "x:y")."""

    @property
    def _constructor(self) -> type["RatingTable"]:
        return RatingTable

    def two_way(self, interaction: str, column: str = "relativity") -> Table:
        """One column for an interaction such as "area:use", with its last variable across."""
        if not (known := self._interactions()):
            raise GlmkitError("The table has no interaction, so it has no two-way table.")
        require_choice("interaction", interaction, known)
        require_choice("column", column, list(self.columns))
        layout = self.attrs["layouts"][interaction]
        *down, across = layout
        values = self[column].xs(interaction, level="variable")
        cells = values.reindex([cell_label(cell) for cell in product(*layout.values())])
        index = pd.MultiIndex.from_product([layout[name] for name in down], names=down)
        frame = pd.DataFrame(
            cells.to_numpy().reshape(len(index), -1),
            index if len(down) > 1 else index.get_level_values(0),
            pd.Index(layout[across], name=across),
        )
        notes = [f"The {column} of {interaction}, with {across} across."]
        if column not in ("exposure", "actual"):
            notes.append(
                "It is a further factor, which multiplies the variables' own relativities."
            )
        return noted(frame, notes, self.attrs.get("warnings", ()))

    def to_excel(self, excel_writer: Any, sheet_name: str = "Relativities", **options: Any) -> None:
        """The rows, then the notes, and then a sheet with each interaction's two-way table."""
        with workbook(excel_writer, options) as writer:
            self._add_sheets(writer, sheet_name, options)

    def _interactions(self) -> list[str]:
        """Those that still have rows here."""
        if list(self.index.names) != ["variable", "level"]:
            return []
        present, layouts = set(self.index.get_level_values(0)), self.attrs.get("layouts", {})
        return [name for name, layout in layouts.items() if len(layout) > 1 and name in present]

    def _add_sheets(self, writer: Any, sheet_name: str, options: dict[str, Any]) -> None:
        # Every row names its variable, so that a lookup or a filter finds it.
        Table.to_excel(self, writer, sheet_name, **{"merge_cells": False, **options})
        if not options:  # otherwise the layout is the user's
            _dress(writer, sheet_name, self.index.nlevels)
        for interaction in self._interactions() if "relativity" in self else ():
            table = self.two_way(interaction)
            *down, last = table.index.names
            corner = [*down, f"{last} \\ {table.columns.name}"]
            name = _free_name(" × ".join(self.attrs["layouts"][interaction]), writer)
            noted(table.rename_axis(corner)).to_excel(writer, name, merge_cells=False)
            _dress(writer, name, len(corner))
            if writer.engine == "openpyxl":  # a comment leaves the cells as a program expects them
                from openpyxl.comments import Comment  # type: ignore[import-untyped, unused-ignore]

                writer.sheets[name]["A1"].comment = Comment(table.notes[-1], "")


def _free_name(title: str, writer: Any) -> str:
    stem = re.sub(r"[\\/*?:\[\]']", "_", title)[:_SHEET_NAME]
    taken = {name.casefold() for name in writer.sheets}
    names = [stem, *(f"{stem} {count}" for count in range(2, len(taken) + 2))]
    return next(name for name in names if name.casefold() not in taken)


def _dress(writer: Any, name: str, labels: int) -> None:
    """Widths, formats and headings that stay in view. The numbers keep all their digits."""
    if writer.engine != "openpyxl":
        return
    from openpyxl.styles import Alignment, Font  # type: ignore[import-untyped, unused-ignore]

    sheet = writer.sheets[name]
    sheet.freeze_panes = sheet.cell(2, labels + 1)
    sheet.sheet_properties.pageSetUpPr.fitToPage = True
    sheet.page_setup.fitToHeight = 0  # printed one page wide, on as many as it takes
    for at, (head, *cells) in enumerate(sheet.iter_cols()):
        is_label = at < labels
        texts = [head, *cells] if is_label else [head]
        width = max(len(str(cell.value or "")) for cell in texts) + 2
        sheet.column_dimensions[head.column_letter].width = min(max(width, _WIDTHS[0]), _WIDTHS[1])
        head.font = Font(name=head.font.name, size=head.font.size, bold=True)
        for cell in (head, *cells):
            cell.alignment = Alignment(horizontal="left" if is_label else "right")
        for cell in () if is_label else cells:
            if head.value in ("exposure", "actual"):
                cell.number_format = "#,##0.0"
            elif isinstance(cell.value, float | int):
                cell.number_format = "0.000E+00" if 0 < cell.value < _SMALL else "0.0000"
