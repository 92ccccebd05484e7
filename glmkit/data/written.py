"""A file's rows together with the text that they were read from."""

import threading
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

import pandas as pd

from glmkit._util import limits
from glmkit.data import layout
from glmkit.data.cells import Cells, is_numeric, read_texts
from glmkit.data.columns import Labels
from glmkit.data.numerals import Spelling
from glmkit.data.tidy import Reading

#: Enough to meet codes such as 250.1 and 250.10, and little beside reading a large file.
_CELLS_SEARCHED = 100_000
#: Blocks of rows ask for a column's text from several threads, and one pass should serve them all.
_SPELLING = threading.Lock()


@dataclass(frozen=True)
class FileRows:
    """A file's rows, indexed by their lines. Their text stays at hand."""

    frame: pd.DataFrame
    cells: Cells
    reading: Reading
    _labels: dict[str, Labels] = field(default_factory=dict)
    _spellings: dict[str, Spelling] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        """Of all the file's columns, by position."""
        return layout.column_names(self.cells.header.names, self.reading.wanted)

    def labels(self, name: str) -> Labels | None:
        """A column of numbers as the labels that the file gives. None for any other column."""
        with _SPELLING:
            if name not in self._labels:
                if name not in self.frame or not is_numeric(self.frame[name]):
                    return None
                if name not in self._spellings:  # a model with one such factor often has more
                    likely = {name, *self._possible_codes()}
                    self._spellings.update(self.spellings(likely.difference(self._spellings)))
                self._labels[name] = self._spellings[name].labels(name)
            return self._labels[name]

    def _possible_codes(self) -> list[str]:
        """The wanted columns of numbers that repeat as a factor's do."""
        top = self.frame.head(2 * limits.COEFFICIENTS)
        chosen = top.columns.isin(self.reading.wanted) & ~top.columns.duplicated(keep=False)
        return [
            name
            for name, column in top.loc[:, chosen].items()
            if is_numeric(column) and column.nunique() < min(column.count(), limits.COEFFICIENTS)
        ]

    def spellings(self, names: Collection[str]) -> dict[str, Spelling]:
        """Those columns of numbers with their text, from one more pass over the cells."""
        header = self.names
        texts = read_texts(self.cells, [header.index(name) for name in names], self.frame.index)
        return {header[at]: Spelling.of(texts[at], self.frame[header[at]]) for at in texts}

    def merged_codes(self) -> Iterator[tuple[str, list[str]]]:
        """The columns whose first rows have different texts for one number, with those texts."""
        header = self.names
        most = -(-_CELLS_SEARCHED // len(header))
        top = next(self.cells.pieces(range(len(header)), most=most))
        top = top[top.index.isin(self.frame.index[:most])]
        texts = dict(zip(header, top.to_numpy(dtype=object).T, strict=True))
        for name, column in self.frame.head(len(top)).items():
            if is_numeric(column) and header.count(name) == 1:
                numbers = column.to_numpy()
                if len(set(texts[name])) > len(pd.unique(numbers)):
                    spelt = pd.Categorical(texts[name].astype(str))
                    if merged := Spelling.of(spelt, column).merged:
                        yield name, merged
