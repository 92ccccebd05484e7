"""Whatever the user passes as data, behind one small interface."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from glmkit._util.arrays import Array
from glmkit.data.columns import Columns
from glmkit.errors import DataError, listing, nearest, quote
from glmkit.linalg.blocks import Blocks, MemoryBlocks

T = TypeVar("T")


class Source(ABC):
    frame: Any
    in_memory = True

    @property
    def names(self) -> list[str]:
        return list(self.frame.columns.tolist())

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

    def supplied(self, attached: Collection[str]) -> "Source":
        """Without the columns that `attach` added."""
        extra = [name for name in attached if name in self.names]
        return replace(self, frame=self.frame.drop(columns=extra)) if extra else self  # type: ignore[type-var]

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
class MemorySource(Source):
    frame: pd.DataFrame
    lines: Array | None = None

    def attach(self, name: str, values: Any) -> "MemorySource":
        index, role = self.frame.index, name.strip("()")
        if isinstance(values, pd.Series) and not values.index.equals(index):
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
        if isinstance(values, pd.Series | pd.Categorical):
            values = pd.array(values, dtype=values.dtype, copy=True)
        elif (values := np.array(values)).shape not in ((), (len(index),)):
            raise DataError(
                f"{role} has shape {values.shape}, but the data has {len(index):,} rows. "
                "Give one value per row, or a column name."
            )
        frame = self.frame.copy(deep=False)
        frame[name] = values if np.ndim(values) else values.item()
        return MemorySource(frame, self.lines)

    def columns(self, names: Sequence[str]) -> Blocks[Columns]:
        return MemoryBlocks([Columns.of(self.frame, names, self.lines)])

    def gather(self, blocks: Blocks[T], function: Callable[[T], Any], like: Any) -> Any:
        assert isinstance(blocks, MemoryBlocks)
        parts = list(blocks.each(function))
        return parts[0] if len(parts) == 1 else pd.concat(parts or [like])

    def sample(self, names: Sequence[str], share: float) -> "MemorySource":
        chosen = np.random.default_rng(0).random(len(self.frame)) < share
        return MemorySource(self.frame.loc[chosen, list(names)])
