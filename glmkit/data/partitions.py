"""Blocks of rows on Dask. Dask reads, schedules and retries; this file only builds its graphs."""

import io
import pickle
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import cloudpickle
import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.dataframe.utils import make_meta

from glmkit._util import progress
from glmkit.data.columns import Columns
from glmkit.data.dates import has_open_layout, telling_dates
from glmkit.data.keys import rows_checksum
from glmkit.data.sources import MemorySource, Source
from glmkit.errors import DataError
from glmkit.linalg.blocks import Blocks, single_threaded_blas, tree_sum

T = TypeVar("T")
U = TypeVar("U")
Step = Callable[[Any], Sequence[Any]]
_FAN_IN = 4


@dataclass(frozen=True)
class DaskBlocks(Blocks[T]):
    """Each step turns one block into any number of blocks, starting from a partition."""

    frame: Any
    #: The frame as delayed partitions, which Dask may have fused.
    partitions: Sequence[Any]
    steps: tuple[Step, ...]
    #: Turns a partition into its first block.
    start: Callable[[pd.DataFrame], Columns]
    #: The checksum of the rows at the first pass, once there has been one.
    first_seen: list[int] = field(default_factory=list)

    def map(self, function: Callable[[T], U]) -> "DaskBlocks[U]":
        return self.split(partial(_singly, function))

    def split(self, function: Callable[[T], Sequence[U]]) -> "DaskBlocks[U]":
        return DaskBlocks(
            self.frame, self.partitions, (*self.steps, function), self.start, self.first_seen
        )

    def sum(self, function: Callable[[T], Any]) -> Any:
        packed = _packed((self.start, self.map(function).steps, tree_sum))
        work = dask.delayed(packed, traverse=False)
        level = [dask.delayed(_checked_run, pure=False)(work, part) for part in self.partitions]
        while len(level) > 1:
            groups = (level[at : at + _FAN_IN] for at in range(0, len(level), _FAN_IN))
            level = [dask.delayed(_sum_of_sums, pure=False)(*group) for group in groups]
        progress.step(f"a pass over {len(self.partitions):,} partitions")
        try:
            checksum, total = level[0].compute()
        except (OSError, KeyError) as error:
            if not self.first_seen:
                raise
            raise _changed() from error
        if not self.first_seen:
            self.first_seen.append(checksum)
        if checksum != self.first_seen[0]:
            raise _changed()
        if not total:
            raise DataError("No rows are left to use.")
        return total[0]

    def joined(self, function: Callable[[T], Any], like: Any) -> Any:
        """A lazy result whose partitions line up with the frame's."""
        work = _packed((self.start, self.map(function).steps, partial(_joined, like)))
        return self.frame.map_partitions(partial(_run, work), meta=like, enforce_metadata=False)

    def require_unchanged(self) -> None:
        """One pass, if an earlier one has left something to compare with."""
        if self.first_seen:
            replace(self, steps=()).sum(lambda _: 0)


def _changed() -> DataError:
    return DataError(
        "The rows of the Dask frame have changed since they were first read. Its files were "
        "edited, or it draws random numbers. Fit again, and persist() the frame if that may recur."
    )


class _Packer(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        # A function's closure may hold the whole frame's graph, which no worker needs.
        if isinstance(value, DaskBlocks | DaskSource):
            return tuple, ()
        return super().reducer_override(value)


def _packed(work: Any) -> bytes:
    buffer = io.BytesIO()
    _Packer(buffer).dump(work)
    return buffer.getvalue()


def _singly(function: Callable[[T], U], block: T) -> list[U]:
    return [function(block)]


def _through(steps: Sequence[Step], block: Any) -> Iterator[Any]:
    if not steps:
        yield block
        return
    for piece in steps[0](block):
        yield from _through(steps[1:], piece)


def _run(work: bytes, partition: pd.DataFrame) -> Any:
    start, steps, finish = pickle.loads(work)
    with np.errstate(all="ignore"), single_threaded_blas():
        return finish(_through(steps, start(partition)))


def _checked_run(work: bytes, partition: pd.DataFrame) -> tuple[int, list[Any]]:
    start, steps, finish = pickle.loads(work)
    with np.errstate(all="ignore"), single_threaded_blas():
        columns = start(partition)
        return rows_checksum(columns), finish(_through(steps, columns))


def _sum_of_sums(*sums: tuple[int, list[Any]]) -> tuple[int, list[Any]]:
    checksum = sum(part for part, _ in sums)
    return checksum, tree_sum(total for _, found in sums for total in found)


def _columns(names: list[str], dates: dict[str, set[str]], partition: pd.DataFrame) -> Columns:
    return Columns.of(partition, names).with_levels(dates)


def _dates_across(frame: Any, names: Sequence[str]) -> dict[str, set[str]]:
    """For columns of dates as text, a few that have every partition read as the whole would be."""
    found = {}
    unseen = [name for name in names if frame.dtypes[name].kind == "O"]
    partitions = frame.to_delayed() if unseen else ()
    for partition in partitions:
        for name, is_open in dask.delayed(_first_values)(partition[unseen]).compute().items():
            if is_open:
                parts = (dask.delayed(telling_dates)(part[name]) for part in partitions)
                found[name] = set().union(*dask.compute(*parts))
            unseen = [other for other in unseen if other != name]
        if not unseen:  # as a rule, the first partition shows what every column is
            break
    return found


def _first_values(partition: pd.DataFrame) -> dict[str, bool]:
    return {name: has_open_layout(column) for name, column in partition.items() if column.count()}


def _joined(like: Any, parts: Iterator[Any]) -> Any:
    return pd.concat(list(parts) or [like])


@dataclass(frozen=True)
class DaskSource(Source):
    frame: Any
    #: The blocks that were handed out, which know what their first pass saw.
    handed_out: list[DaskBlocks[Columns]] = field(default_factory=list)
    in_memory = False

    @classmethod
    def of(cls, frame: Any) -> "DaskSource":
        """The copy is of the recipe only, which assigning to the user's frame would change."""
        if all(isinstance(name, str) for name in frame.columns):
            return cls(frame.copy())
        return cls(frame.rename(columns={name: str(name) for name in frame.columns}))

    @property
    def index_names(self) -> list[Any]:
        return [self.frame.index.name]

    def with_index_column(self, name: str) -> "DaskSource":
        return self.attach(name, self.frame.index.to_series())

    def _verify(self) -> None:
        for blocks in self.handed_out[:1]:
            blocks.require_unchanged()

    def supplied(self, attached: Collection[str]) -> "DaskSource":
        self._verify()
        extra = [name for name in attached if name in self.names]
        return DaskSource(self.frame.drop(columns=extra) if extra else self.frame)

    def attach(self, name: str, values: Any) -> "DaskSource":
        if not isinstance(values, dd.Series | int | float):
            raise DataError(
                f"With a Dask frame, give {name.strip('()')} as a column name or a Dask Series."
            )
        return DaskSource(self.frame.assign(**{name: values}))

    def _select(self, names: Collection[str]) -> Any:
        """In the frame's own order: after categorize(), Dask's optimizer fails on any other."""
        wanted = set(names)
        return self.frame[[name for name in self.names if name in wanted] or self.names[:1]]

    def columns(self, names: Sequence[str]) -> Blocks[Columns]:
        chosen = self._select(names)
        start = partial(_columns, list(names), _dates_across(chosen, names))
        blocks: DaskBlocks[Columns] = DaskBlocks(chosen, chosen.to_delayed(), (), start)
        self.handed_out.append(blocks)
        return blocks

    def gather(self, blocks: Blocks[T], function: Callable[[T], Any], like: Any) -> Any:
        assert isinstance(blocks, DaskBlocks)
        blocks.require_unchanged()
        return blocks.joined(function, like.set_axis(make_meta(self.frame).index))

    def sample(self, names: Sequence[str], share: float) -> MemorySource:
        self._verify()
        part = self._select(names)
        rows = (part.sample(frac=share, random_state=0) if share < 1 else part).compute()
        return MemorySource(rows, dates=_dates_across(part, names))
