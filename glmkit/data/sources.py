"""Whatever the user passes as data, behind one small interface."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from glmkit.arrays import Array
from glmkit.data.columns import Columns
from glmkit.data.files import File
from glmkit.errors import DataError, listing, nearest, quote
from glmkit.matrices.blocks import Blocks, MemoryBlocks

T = TypeVar("T")
# From pandas 3 on, a shallow copy is safe from the user's later edits.
_COPIES_ON_WRITE = int(pd.__version__.split(".")[0]) >= 3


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


def as_source(data: Any, wanted: Collection[str] = ()) -> Source:
    """`wanted` are the model's columns, which help to read a file."""
    lines, library = None, type(data).__module__.split(".")[0]
    if isinstance(data, Source):
        return data
    if isinstance(data, str | os.PathLike):
        data = File(Path(data).expanduser())
    if isinstance(data, File):
        frame, lines = data.load(wanted)
    elif isinstance(data, pd.DataFrame):
        frame = data.copy(deep=not _COPIES_ON_WRITE)
    elif library in ("dask", "dask_expr") and hasattr(data, "columns"):
        from glmkit.data.partitions import DaskSource

        return DaskSource(data)
    elif library in ("polars", "pyarrow") and hasattr(data, "schema"):
        frame = (data.collect() if hasattr(data, "collect") else data).to_pandas()
        if library == "polars":  # only an Enum's levels have an order that the user chose
            for name, kind in data.collect_schema().items():
                if type(kind).__name__ == "Categorical":
                    frame[name] = frame[name].astype(object)
    elif isinstance(data, Mapping):
        frame = _from_mapping(data)
    else:
        raise DataError(
            f"data is a {type(data).__name__}. Pass a pandas, polars or Dask frame, an Arrow "
            "table, a mapping of columns, or the path of a file."
        )
    if frame.columns.inferred_type != "string":
        frame = frame.set_axis([str(name) for name in frame.columns], axis=1)
    return MemorySource(frame, lines)


def _from_mapping(data: Mapping[Any, Any]) -> pd.DataFrame:
    try:
        return pd.DataFrame(dict(data), index=None if any(map(np.ndim, data.values())) else [0])
    except ValueError as error:
        shapes = ", ".join(
            f"{name}: {np.shape(np.asarray(v, dtype=object))}" for name, v in data.items()
        )
        raise DataError(
            f"The columns must be flat and equally long, but their shapes are {shapes}."
        ) from error
