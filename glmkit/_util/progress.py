"""A progress line on the terminal, shown only once work has proved to be long."""

import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

Item = TypeVar("Item")

_bar: ContextVar[Any] = ContextVar("progress", default=None)
_declined: ContextVar[bool] = ContextVar("progress_declined", default=False)


@contextmanager
def showing(title: str, enabled: bool | None = None) -> Iterator[None]:
    """Show the steps taken inside. By default, only on a terminal and after a second.

    Work that is nested inside shares the line, and stays quiet if `enabled` is False.
    """
    if enabled is False:
        with _setting(_declined, True):
            yield
        return
    on_terminal = sys.stderr is not None and sys.stderr.isatty()
    wanted = enabled or (on_terminal and not _declined.get())
    if not wanted or _bar.get() is not None:
        yield
        return
    from tqdm import tqdm

    layout = "{desc} [{elapsed}{postfix}]"
    delay = 0 if enabled else 1
    with (
        tqdm(desc=title, bar_format=layout, delay=delay, leave=False, miniters=0) as bar,
        _setting(_bar, bar),
    ):
        yield


@contextmanager
def _setting(variable: ContextVar[Any], value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def step(text: str) -> None:
    """Say what is being done now, if a line is showing."""
    if (bar := _bar.get()) is not None:
        bar.set_postfix_str(text, refresh=False)
        bar.update()


def counting(title: str, items: Collection[Item], enabled: bool | None = None) -> Iterator[Item]:
    """Each of the items, showing "k of n" beside the steps that are taken for it.

    Loop over the result directly: the line is cleared when the loop lets go of it.
    """
    with showing(title, enabled):
        bar = _bar.get()
        if bar is None or enabled is False:
            yield from items
            return
        outer = bar.desc
        heading = title if outer == title else f"{outer}: {title}"
        try:
            for at, item in enumerate(items, 1):
                bar.set_description_str(f"{heading}, {at:,} of {len(items):,}", refresh=False)
                step("")
                # tqdm skips an update that closely follows another, and this item may be long.
                if at == 1 and bar.format_dict["elapsed"] >= bar.delay:
                    bar.refresh()
                yield item
        finally:
            bar.set_description_str(outer, refresh=False)
