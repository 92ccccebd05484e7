"""A progress line on the terminal, shown only once work has proved to be long."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_bar: ContextVar[Any] = ContextVar("progress", default=None)


@contextmanager
def showing(title: str, enabled: bool | None = None) -> Iterator[None]:
    """Show the steps taken inside. By default, only on a terminal and after a second."""
    wanted = enabled if enabled is not None else sys.stderr is not None and sys.stderr.isatty()
    if not wanted or _bar.get() is not None:
        yield
        return
    from tqdm import tqdm

    layout = "{desc} [{elapsed}{postfix}]"
    delay = 0 if enabled else 1
    with tqdm(desc=title, bar_format=layout, delay=delay, leave=False, miniters=0) as bar:
        token = _bar.set(bar)
        try:
            yield
        finally:
            _bar.reset(token)


def step(text: str) -> None:
    if (bar := _bar.get()) is not None:
        bar.set_postfix_str(text, refresh=False)
        bar.update()
