"""Where an export goes: back to the caller, to a stream, or whole to a path."""

import os
from typing import Any

from glmkit._util import atomic


def is_replaced(target: Any, mode: str) -> bool:
    return isinstance(target, str | os.PathLike) and "w" in mode


def deliver(target: Any, text: str, encoding: str | None = None, mode: str = "w") -> str | None:
    """Return the text, or write it to a stream or a path."""
    if target is None:
        return text
    if hasattr(target, "write"):
        target.write(text)
    elif is_replaced(target, mode):
        with atomic.replacing(target) as scratch:
            scratch.write_text(text, encoding or "utf-8", newline="")
    else:
        with open(os.path.expanduser(target), mode, encoding="utf-8", newline="") as file:
            file.write(text)
    return None


def deliver_bytes(target: Any, content: bytes) -> None:
    if is_replaced(target, "w"):
        with atomic.replacing(target) as scratch:
            scratch.write_bytes(content)
    else:
        target.write(content)
