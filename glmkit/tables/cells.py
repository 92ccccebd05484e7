"""A frame as a grid of text, under the options that pandas' exports share."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from glmkit.errors import GlmkitError, listing, nearest
from glmkit.tables.text import number, p_value

Formatter = Callable[[Any], str]


@dataclass(frozen=True)
class Cells:
    """The header, if there is one, and the rows. The first `n_labels` columns are the index."""

    head: list[str] | None
    rows: list[list[str]]
    is_text: list[bool]
    n_labels: int


@dataclass(frozen=True)
class Layout:
    """Which cells to show, and how. The names and meanings are pandas'."""

    columns: Sequence[Hashable] | None = None
    header: bool | Sequence[str] = True
    index: bool = True
    index_names: bool = True
    sparsify: bool | None = False
    na_rep: str = ""
    float_format: str | Formatter | None = None
    formatters: Mapping[Hashable, Formatter] | Sequence[Formatter] | None = None
    decimal: str = "."

    def cells(self, frame: pd.DataFrame) -> Cells:
        """The frame as text."""
        formatters = self.formatters or {}
        if not isinstance(formatters, Mapping):
            _require_one_each("formatters", formatters, frame)
            formatters = dict(zip(frame.columns, formatters, strict=True))
        frame = selected(frame, self.columns, self.header)
        labels = self._labels(frame.index) if self.index else []
        values = [
            [self._text(value, name, formatters.get(name)) for value in column.tolist()]
            for name, column in frame.items()
        ]
        head = None
        if self.header is not False:
            corner = frame.index.names if self.index_names else [None] * len(labels)
            names = frame.columns if self.header is True else self.header
            head = [_heading(name) for name in (*corner[: len(labels)], *names)]
        return Cells(
            head,
            [list(row) for row in zip(*labels, *values, strict=True)],
            [True] * len(labels) + [dtype.kind not in "iuf" for dtype in frame.dtypes],
            len(labels),
        )

    def _labels(self, index: pd.Index) -> list[list[str]]:
        levels = [list(map(str, index.get_level_values(at))) for at in range(index.nlevels)]
        if self.sparsify:
            repeats = [False] + [True] * (len(index) - 1)
            for level in levels[:-1]:
                repeats = [same and level[at] == level[at - 1] for at, same in enumerate(repeats)]
                level[:] = ["" if repeats[at] else text for at, text in enumerate(level)]
        return levels

    def _text(self, value: Any, column: Hashable, formatter: Formatter | None) -> str:
        if pd.isna(value) is True:
            return self.na_rep
        if formatter is not None:
            return str(formatter(value))
        if not isinstance(value, float | np.floating):
            return str(value)
        if callable(self.float_format):
            text = self.float_format(value)
        elif self.float_format is not None:
            template = self.float_format
            text = template.format(value) if "{" in template else template % value
        else:
            text = p_value(float(value)) if str(column).endswith("p_value") else number(value)
        return text.replace(".", self.decimal)


def selected(frame: pd.DataFrame, columns: Sequence[Hashable] | None, header: Any) -> pd.DataFrame:
    """The chosen columns, once it is sure that they exist and that `header` suits them."""
    if columns is not None:
        for name in columns:
            if name not in frame.columns:
                raise GlmkitError(
                    f"The table has no column {name!r}.{nearest(name, frame.columns)} "
                    f"Its columns are {listing(frame.columns, 12)}."
                )
        frame = frame[list(columns)]
    if pd.api.types.is_list_like(header):
        _require_one_each("header", header, frame)
    return frame


def _require_one_each(option: str, given: Sequence[Any], frame: pd.DataFrame) -> None:
    if len(given) != frame.shape[1]:
        raise GlmkitError(
            f"{option} has a length of {len(given)}, but needs one for each of "
            f"{listing(frame.columns, 12)}."
        )


def _heading(name: Any) -> str:
    if isinstance(name, tuple):
        return " ".join(map(str, name)).strip()
    return "" if name is None else str(name)
