"""Hiding another library's warnings, in one thread only.

`warnings.catch_warnings` swaps the filters of the whole process, so two threads that overlap in it
can leave every warning off for good. Here one shared filter matches only in the threads that ask.
"""

import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class _ThreadPattern(threading.local):
    """Stands for a filter's regular expression, and matches nothing until a thread says so."""

    # Compiled code, so that no thread is interrupted halfway through the list of filters.
    match: Any = re.compile("(?!)").match


_ANY_MESSAGE = re.compile("").match
_pattern = _ThreadPattern()
_FILTER = ("ignore", _pattern, Warning, None, 0)


class _SharedFilter:
    """Keeps the filter in place for as long as any thread needs it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.blocks = 0
        self.threads: set[int] = set()
        self.lists: list[Any] = []

    def acquire(self) -> None:
        with self.lock:
            self.blocks += 1
            self.threads.add(threading.get_ident())
            filters: Any = warnings.filters
            if not self.lists or filters[:1] != [_FILTER]:
                filters.insert(0, _FILTER)
                self.lists.append(filters)

    def release(self) -> None:
        with self.lock:
            self.blocks -= 1
            if self.blocks:
                return
            current: Any = warnings.filters
            # The libraries use catch_warnings themselves. Where their threads overlapped, they
            # may have left one of their temporary copies in the place of the user's list.
            if len(self.threads) > 1 and _FILTER in current:
                warnings.filters = self.lists[0]
            for filters in (*self.lists, current):
                while _FILTER in filters:
                    filters.remove(_FILTER)
            self.threads.clear()
            self.lists.clear()


_shared = _SharedFilter()


@contextmanager
def silenced() -> Iterator[None]:
    """Hide the warnings that this thread raises, even those that the user has made errors.

    A filter that is added inside the block comes first, so import statsmodels before entering.
    """
    before = _pattern.match
    _shared.acquire()
    try:
        _pattern.match = _ANY_MESSAGE
        yield
    finally:
        _pattern.match = before
        _shared.release()
