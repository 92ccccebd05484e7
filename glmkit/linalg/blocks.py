"""Sums over blocks of rows: all that the solver asks of its data."""

import operator
import os
import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, Generic, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

T = TypeVar("T")
U = TypeVar("U")


def add(left: Any, right: Any) -> Any:
    """Add two summaries of the same shape. Lists are joined, and None absorbs anything."""
    if left is None or right is None:
        return None
    if hasattr(left, "merge"):
        return left.merge(right)
    if isinstance(left, tuple):
        make = getattr(left, "_make", tuple)  # a named record stays one
        return make(map(add, left, right))
    if type(left) is dict:
        return {key: add(value, right[key]) for key, value in left.items()}
    return operator.add(left, right)


@dataclass(frozen=True)
class Extent:
    """The least and the greatest value seen."""

    low: float
    high: float

    @classmethod
    def of(cls, values: Any) -> "Extent":
        return cls(float(np.min(values, initial=np.inf)), float(np.max(values, initial=-np.inf)))

    def merge(self, other: "Extent") -> "Extent":
        return Extent(min(self.low, other.low), max(self.high, other.high))


def tree_sum(summaries: Iterable[Any]) -> list[Any]:
    """Add pairwise in a fixed order, holding few summaries at once. Empty for no summaries."""
    stack: list[tuple[int, Any]] = []
    for summary in summaries:
        height = 0
        while stack and stack[-1][0] == height:
            summary, height = add(stack.pop()[1], summary), height + 1
        stack.append((height, summary))
    while len(stack) > 1:
        stack[-2:] = [(0, add(stack[-2][1], stack[-1][1]))]
    return [summary for _, summary in stack]


class Blocks(ABC, Generic[T]):
    """A sequence of blocks, in memory or spread over a cluster."""

    @abstractmethod
    def map(self, function: Callable[[T], U]) -> "Blocks[U]":
        """Blocks that are made afresh in each pass, and so cost no memory."""

    @abstractmethod
    def split(self, function: Callable[[T], Sequence[U]]) -> "Blocks[U]":
        """Cut each block into any number of smaller ones."""

    @abstractmethod
    def sum(self, function: Callable[[T], Any]) -> Any:
        """One pass: the `add` of every block's summary."""

    def stored(self) -> "Blocks[T]":
        """The same blocks, kept ready if they fit in memory."""
        return self


@dataclass(frozen=True)
class MemoryBlocks(Blocks[T]):
    items: Sequence[Any]
    steps: tuple[Callable[[Any], Any], ...] = ()

    def map(self, function: Callable[[T], U]) -> "MemoryBlocks[U]":
        return MemoryBlocks(self.items, (*self.steps, function))

    def split(self, function: Callable[[T], Sequence[U]]) -> "MemoryBlocks[U]":
        return MemoryBlocks([piece for pieces in self.each(function) for piece in pieces])

    def sum(self, function: Callable[[T], Any]) -> Any:
        if len(self.items) == 1:
            return self._run(function, self.items[0])
        with closing(self.each(function)) as each:  # an interrupt must let go of BLAS too
            return tree_sum(each)[0]

    def stored(self) -> "MemoryBlocks[T]":
        return MemoryBlocks(list(self.each(lambda block: block)))

    def at(self, index: int) -> T:
        return self._run(lambda block: block, self.items[index])

    def each(self, function: Callable[[T], U]) -> Generator[U, None, None]:
        """The results in order, whichever thread makes them."""
        if len(self.items) <= 1:
            yield from (self._run(function, item) for item in self.items)
            return
        with single_threaded_blas() as threads, ThreadPoolExecutor(threads) as pool:
            running: deque[Future[U]] = deque()
            for item in self.items:
                running.append(pool.submit(self._run, function, item))
                if len(running) > 2 * threads:
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()

    def _run(self, function: Callable[[T], U], item: Any) -> U:
        with np.errstate(all="ignore"):
            for step in self.steps:
                item = step(item)
            return function(item)


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


class _Hold:
    """BLAS's thread count is global, so concurrent fits share one hold on it."""

    lock = threading.Lock()
    users = 0
    threads = 1
    limiter: Any = None


@contextmanager
def single_threaded_blas() -> Iterator[int]:
    """Hold BLAS to one thread, and yield how many the user's limits and affinity allow."""
    with _Hold.lock:
        if not _Hold.users:
            affinity = getattr(os, "sched_getaffinity", None)
            cores = len(affinity(0)) if affinity else os.cpu_count() or 1
            _Hold.threads = min([cores, *(lib.num_threads for lib in _blas().lib_controllers)])
            _Hold.limiter = _blas().limit(limits=1)
        _Hold.users += 1
    try:
        yield _Hold.threads
    finally:
        with _Hold.lock:
            _Hold.users -= 1
            if not _Hold.users:
                _Hold.limiter.restore_original_limits()
