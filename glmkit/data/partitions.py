"""Blocks of rows on Dask. Dask reads, schedules and retries; this file only builds its graphs."""

import io
import pickle
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import cloudpickle
import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd

from glmkit._util import progress
from glmkit.data.columns import Columns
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

    def map(self, function: Callable[[T], U]) -> "DaskBlocks[U]":
        return self.split(partial(_singly, function))

    def split(self, function: Callable[[T], Sequence[U]]) -> "DaskBlocks[U]":
        return DaskBlocks(self.frame, self.partitions, (*self.steps, function))

    def sum(self, function: Callable[[T], Any]) -> Any:
        work = dask.delayed(_packed((self.map(function).steps, tree_sum)), traverse=False)
        level = [dask.delayed(_run, pure=False)(work, part) for part in self.partitions]
        while len(level) > 1:
            groups = (level[at : at + _FAN_IN] for at in range(0, len(level), _FAN_IN))
            level = [dask.delayed(_sum_of_sums, pure=False)(*group) for group in groups]
        progress.step(f"a pass over {len(self.partitions):,} partitions")
        if not (total := level[0].compute()):
            raise DataError("No rows are left to use.")
        return total[0]

    def joined(self, function: Callable[[T], Any], like: Any) -> Any:
        """A lazy result whose partitions line up with the frame's."""
        work = _packed((self.map(function).steps, partial(_joined, like)))
        return self.frame.map_partitions(partial(_run, work), meta=like, enforce_metadata=False)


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
    steps, finish = pickle.loads(work)
    with np.errstate(all="ignore"), single_threaded_blas():
        return finish(_through(steps, partition))


def _sum_of_sums(*sums: list[Any]) -> list[Any]:
    return tree_sum(total for found in sums for total in found)


def _joined(like: Any, parts: Iterator[Any]) -> Any:
    return pd.concat(list(parts) or [like])


@dataclass(frozen=True)
class DaskSource(Source):
    frame: Any
    in_memory = False

    def attach(self, name: str, values: Any) -> "DaskSource":
        if not isinstance(values, dd.Series | int | float):
            raise DataError(
                f"With a Dask frame, give {name.strip('()')} as a column name or a Dask Series."
            )
        return DaskSource(self.frame.assign(**{name: values}))

    def columns(self, names: Sequence[str]) -> Blocks[Columns]:
        chosen = self.frame[list(names) or self.names[:1]]
        blocks: DaskBlocks[pd.DataFrame] = DaskBlocks(chosen, chosen.to_delayed(), ())
        return blocks.map(partial(Columns.of, names=list(names)))

    def gather(self, blocks: Blocks[T], function: Callable[[T], Any], like: Any) -> Any:
        assert isinstance(blocks, DaskBlocks)
        return blocks.joined(function, like.set_axis(self.frame._meta.index))

    def sample(self, names: Sequence[str], share: float) -> MemorySource:
        part = self.frame[list(names)]
        return MemorySource(
            (part.sample(frac=share, random_state=0) if share < 1 else part).compute()
        )
