"""Whatever the user passes as data, behind one small interface."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from glmkit._util.arrays import Array
from glmkit.data.columns import Columns, Labels, Value
from glmkit.data.dates import has_open_layout, telling_dates
from glmkit.data.keys import array_checksum
from glmkit.data.series import own_series, shape_of
from glmkit.errors import DataError, listing, nearest, quote
from glmkit.linalg.blocks import Blocks, MemoryBlocks

T = TypeVar("T")

# With so many rows, reading a column takes much longer than handing it to a thread.
_WORTH_THREADS = 250_000


class Source(ABC):
    frame: Any
    in_memory = True

    @property
    def names(self) -> list[str]:
        return list(self.frame.columns.tolist())

    @property
    def index_names(self) -> list[Any]:
        return list(self.frame.index.names)

    def column(self, name: str) -> Any:
        """As the user gave it, whether in the frame or attached."""
        return self.frame[name]

    @abstractmethod
    def with_index_column(self, name: str) -> "Source":
        """With a level of the index as a column too."""

    def require(self, names: Collection[str], purpose: str) -> None:
        known = self.names
        present = set(known)
        for name in names:
            if name not in present:
                raise DataError(
                    f"The data has no column {name!r}, which {purpose}.{nearest(name, known)} "
                    f"Its columns are {listing(known, 12)}."
                )
            if len(present) < len(known) and known.count(name) > 1:
                raise DataError(
                    f"The data has {known.count(name)} columns named {name!r}. Rename all but one."
                )

    def require_unchanged(self) -> None:  # noqa: B027 - most sources need no such check
        """Refuse to go on if the columns that were used have been edited since."""

    @abstractmethod
    def supplied(self, attached: Collection[str]) -> "Source":
        """Without the columns that `attach` added."""

    @abstractmethod
    def attach(self, name: str, values: Any) -> "Source":
        """With one more column, from a Series or an array. The user's frame is left alone."""

    @abstractmethod
    def columns(self, names: Sequence[str]) -> Blocks[Columns]: ...

    @abstractmethod
    def gather(self, blocks: Blocks[T], function: Callable[[T], Any], like: Any) -> Any:
        """Join a Series or frame made from each block. `like` is an empty one of its kind."""

    @abstractmethod
    def sample(self, names: Sequence[str], share: float) -> "MemorySource":
        """About that share of the rows, the same on every call."""


@dataclass(frozen=True)
class Columnar:
    """A frame held in another form. Its columns become pandas's only when they are asked for."""

    columns: pd.Index
    index: pd.Index
    fetch: Callable[[list[str]], pd.DataFrame]
    #: Copies, which outlast an edit of the arrays that the other library's frame was made from.
    fetched: dict[str, pd.Series] = field(default_factory=dict)

    def __getitem__(self, names: str | list[str]) -> Any:
        if isinstance(names, str):
            return self[[names]][names]
        if new := [name for name in names if name not in self.fetched]:
            self.fetched.update(self.fetch(new).items())
        columns = {name: self.fetched[name].array for name in names}
        return pd.DataFrame(columns, self.index, copy=False)


@dataclass(frozen=True)
class MemorySource(Source):
    frame: pd.DataFrame | Columnar
    #: The line of the file that each row came from.
    lines: Array | None = None
    #: A file's column of numbers as labels, by its name.
    written: Callable[[str], Labels | None] | None = None
    #: For a piece of a larger table: the dates from elsewhere that settle a column's layout.
    dates: Mapping[str, Collection[str]] = field(default_factory=dict)
    attached: Mapping[str, pd.Series] = field(default_factory=dict)
    #: Set if the frame shares memory with the user's: each array in use, with its checksum.
    checksums: dict[str, tuple[Array, int]] | None = None
    #: False if the rows came without labels, as an array's do. A Series then goes by position.
    has_index: bool = True
    #: Columns that are clean already and have no gaps, so that pandas need not see them.
    ready: Mapping[str, Value] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        own = [name for name in super().names if name not in self.attached]
        return [*own, *self.attached]

    def column(self, name: str) -> Any:
        return self.attached[name] if name in self.attached else self.frame[name]

    def with_index_column(self, name: str) -> "MemorySource":
        return self.attach(name, self.frame.index.get_level_values(name))

    def supplied(self, attached: Collection[str]) -> "MemorySource":
        self.require_unchanged()
        kept = {name: column for name, column in self.attached.items() if name not in attached}
        return replace(self, attached=kept)

    def require_unchanged(self) -> None:
        for name, (values, checksum) in list((self.checksums or {}).items()):
            if array_checksum(values) != checksum:
                raise DataError(
                    f"Column {name!r} has changed since the fit: the frame shares it with an "
                    "array that was edited. Fit again, on frame.copy() if the array will change."
                )

    def attach(self, name: str, values: Any) -> "MemorySource":
        index, role = self.frame.index, name.strip("()")
        if self.has_index and isinstance(values, pd.Series) and not values.index.equals(index):
            if not values.index.is_unique:
                raise DataError(
                    f"{role} cannot be aligned: its index repeats labels. Pass a column name."
                )
            if len(absent := index[~index.isin(values.index)]):
                raise DataError(
                    f"{role} is a Series with no value for row {quote(absent[0])} of the data. "
                    "Give it the data's index, or pass its .to_numpy() to match rows by position."
                )
            values = values.reindex(index)
        if (shape := shape_of(values)) not in ((), (len(index),)):
            raise DataError(
                f"{role} has shape {shape}, but the data has {len(index):,} rows. "
                "Give one value per row, or a column name."
            )
        column = own_series(values) if shape else pd.Series(np.array(values).item(), index)
        return replace(self, attached={**self.attached, name: column.set_axis(index)})

    def columns(self, names: Sequence[str]) -> Blocks[Columns]:
        if self.ready and not self.attached and self.ready.keys() >= set(names):
            values, index = {name: self.ready[name] for name in names}, self.frame.index
            return MemoryBlocks([Columns(values, {}, index, range(len(index)))])
        each: Any = _in_threads if len(self.frame.index) >= _WORTH_THREADS else map
        columns = Columns.of(self._select(names), names, self.lines, each)
        if self.checksums is not None:
            new = {
                name: value
                for name, value in columns.values.items()
                if isinstance(value, np.ndarray)
                and name not in self.checksums
                and name not in self.attached
            }
            checksums = each(array_checksum, new.values())
            for (name, value), checksum in zip(new.items(), checksums, strict=True):
                self.checksums[name] = (value, checksum)
        if self.written or self.dates:
            columns = replace(columns.with_levels(self.dates), written=self.written)
        return MemoryBlocks([columns])

    def _select(self, names: Sequence[str]) -> pd.DataFrame:
        """A frame with at least these columns."""
        frame = self.frame
        if isinstance(frame, Columnar):
            frame = frame[[name for name in dict.fromkeys(names) if name not in self.attached]]
        for name in self.attached.keys() & names:
            frame = frame.copy(deep=False)
            frame[name] = self.attached[name].array
        return frame

    def gather(self, blocks: Blocks[T], function: Callable[[T], Any], like: Any) -> Any:
        assert isinstance(blocks, MemoryBlocks)
        parts = list(blocks.each(function))
        return parts[0] if len(parts) == 1 else pd.concat(parts or [like])

    def sample(self, names: Sequence[str], share: float) -> "MemorySource":
        chosen = np.random.default_rng(0).random(len(self.frame.index)) < share
        written = partial(_written_in, self.written, chosen) if self.written else None
        frame = self._select(names)
        texts = (name for name in names if frame[name].dtype.kind == "O")
        dates = {name: telling_dates(frame[name]) for name in texts if has_open_layout(frame[name])}
        return MemorySource(frame.loc[chosen, list(names)], written=written, dates=dates)


def _in_threads(function: Callable[[Any], T], items: Iterable[Any]) -> Iterator[T]:
    return MemoryBlocks[Any](list(items)).each(function)


def _written_in(written: Callable[[str], Labels | None], rows: Array, name: str) -> Labels | None:
    labels = written(name)
    return None if labels is None else labels[rows]
