"""The frame that results come in: it carries its notes, and exports with users' text inert."""

from collections.abc import Iterable
from dataclasses import fields
from typing import Any

import pandas as pd

from glmkit._util import atomic
from glmkit.errors import GlmkitError, refuse_unknown
from glmkit.tables import excel, markup
from glmkit.tables.cells import Layout, selected
from glmkit.tables.inert import inert_frame
from glmkit.tables.latex import Latex
from glmkit.tables.targets import deliver, is_replaced
from glmkit.tables.text import aligned, number, p_value, visible, wrapped

__all__ = ["Table", "aligned", "inert_frame", "noted", "number", "p_value", "wrapped"]

_MOST_PRINTED_ROWS = 300
_MOST_NOTEBOOK_ROWS = 1000
_LAYOUT_OPTIONS = [option.name for option in fields(Layout)]
_LATEX_OPTIONS = [option.name for option in fields(Latex)]


class Table(pd.DataFrame):  # type: ignore[misc]
    """A pandas frame with `notes`: what a reader must know before trusting its numbers.

    The notes are printed, shown in a notebook, and written by the exports. `to_csv` has room for
    two kinds, in last columns: `outcome` says what is modelled, and `warning` has the warnings.
    """

    @property
    def _constructor(self) -> type["Table"]:
        return Table

    @property
    def notes(self) -> tuple[str, ...]:
        """How to read the table, what it models, and then its warnings."""
        notes = list(self.attrs.get("notes", ()))
        if outcome := self.attrs.get("outcome"):
            notes.append(f"Models {outcome}.")
        return (*notes, *(f"Warning: {text}" for text in self.attrs.get("warnings", ())))

    def __repr__(self) -> str:
        most = pd.get_option("display.max_rows") or len(self)
        if len(self) > max(most, _MOST_PRINTED_ROWS) or not self.size:
            return self._above_notes(repr(pd.DataFrame(self)))
        cells = Layout().cells(self)
        return self._above_notes("\n".join(aligned([cells.head or [], *cells.rows], cells.is_text)))

    def _above_notes(self, text: str) -> str:
        return "\n".join([*map(visible, text.split("\n")), *wrapped(self.notes)])

    def _repr_html_(self) -> str:
        notes = list(self.notes)
        if len(self) > _MOST_NOTEBOOK_ROWS:
            notes.append(f"The first {_MOST_NOTEBOOK_ROWS:,} of {len(self):,} rows.")
        return markup.notebook(Layout().cells(self.head(_MOST_NOTEBOOK_ROWS)), notes)

    def to_string(self, buf: Any = None, *, encoding: str | None = None, **options: Any) -> Any:
        """As pandas', then the notes."""
        return deliver(buf, self._above_notes(pd.DataFrame(self).to_string(**options)), encoding)

    def to_html(self, buf: Any = None, *, encoding: str | None = None, **options: Any) -> Any:
        """As pandas', then the notes."""
        text = pd.DataFrame(self).to_html(**options) + markup.paragraphs(self.notes)
        return deliver(buf, text, encoding)

    def to_csv(self, path_or_buf: Any = None, **options: Any) -> str | None:
        """As pandas', but text that a spreadsheet would run gets a leading apostrophe."""
        header = options.get("header")
        frame = selected(pd.DataFrame(self), options.pop("columns", None), header).copy()
        last = {
            "outcome": self.attrs.get("outcome"),
            "warning": " ".join(self.attrs.get("warnings", ())),
        }
        for name, text in last.items():
            if text:
                frame.insert(frame.shape[1], name, text, allow_duplicates=True)
                if pd.api.types.is_list_like(header):
                    options["header"] = [*options["header"], name]
        safe = inert_frame(frame)
        if not is_replaced(path_or_buf, options.get("mode", "w")):
            return safe.to_csv(path_or_buf, **options)  # type: ignore[no-any-return]
        with atomic.replacing(path_or_buf) as scratch:
            safe.to_csv(scratch, **options)
        return None

    def to_excel(self, excel_writer: Any, sheet_name: str = "Sheet1", **options: Any) -> None:
        """As pandas', but text is never a formula. The notes go on a second sheet."""
        excel.write(pd.DataFrame(self), self.notes, excel_writer, sheet_name=sheet_name, **options)

    def to_markdown(
        self,
        buf: Any = None,
        *,
        mode: str = "w",
        tablefmt: str = "pipe",
        floatfmt: str | None = None,
        headers: Any = "keys",
        missingval: str = "",
        **options: Any,
    ) -> str | None:
        """A pipe table, then the notes.

        It also takes `index`, and the options by which `to_latex` chooses and formats cells.
        """
        refuse_unknown(options, _LAYOUT_OPTIONS)
        if tablefmt not in ("pipe", "github"):
            raise GlmkitError(
                f"to_markdown writes pipe tables, not tablefmt={tablefmt!r}. For that, without "
                "the notes or escapes, use pandas.DataFrame(table).to_markdown()."
            )
        options.setdefault("na_rep", missingval)
        if floatfmt is not None:
            if not isinstance(floatfmt, str):
                raise GlmkitError("floatfmt is one format, such as '.2f'. Or use formatters=.")
            options["float_format"] = f"{{:{floatfmt}}}"
        frame = pd.DataFrame(self)
        if not isinstance(headers, str):
            names = list(headers)
            if len(names) == self.index.nlevels + self.shape[1]:  # the index is named too
                frame = frame.rename_axis(names[: self.index.nlevels])
                names = names[self.index.nlevels :]
            options["header"] = names or False
        return deliver(buf, markup.markdown(Layout(**options).cells(frame), self.notes), mode=mode)

    def to_latex(
        self,
        buf: Any = None,
        *,
        encoding: str | None = None,
        multirow: bool | None = None,
        multicolumn: bool | None = None,
        multicolumn_format: str | None = None,
        **options: Any,
    ) -> str | None:
        """A table for the booktabs package, then the notes. It takes pandas' options.

        Cells and the caption are escaped unless `escape` is False. No cells are merged: the
        header is one row whatever `multicolumn` says, and `multirow` blanks repeated labels.
        """
        refuse_unknown(options, [*_LAYOUT_OPTIONS, *_LATEX_OPTIONS])
        latex = Latex(**{key: options.pop(key) for key in _LATEX_OPTIONS if key in options})
        options.setdefault("sparsify", multirow)
        return deliver(buf, latex.render(Layout(**options).cells(self), self.notes), encoding)


def noted(
    frame: Any, notes: Iterable[str] = (), warnings: Iterable[str] = (), **attrs: Any
) -> Table:
    """The frame as a table. Among the `attrs`, `outcome` completes the note "Models ...."."""
    table = Table(frame)
    table.attrs = {"notes": tuple(notes), "warnings": tuple(warnings), **attrs}
    return table
