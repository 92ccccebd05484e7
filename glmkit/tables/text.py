"""Numbers, notes and columns as plain text."""

import re
import textwrap
from collections.abc import Iterable
from typing import Any

import numpy as np

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")


def number(value: Any, digits: int = 4) -> str:
    """A float to so many significant digits, and blank if NaN. Anything else as it is."""
    if not isinstance(value, float | np.floating):
        return str(value)
    if np.isnan(value := float(value)):
        return ""
    if 10 ** (digits - 1) <= abs(value) < 1e9:
        return f"{value:.0f}"
    return f"{value + 0.0:#.{digits}g}" if value else "0"


def p_value(value: float) -> str:
    """Three significant digits, down to the precision of a double."""
    return "" if np.isnan(value) else "<1e-16" if value < 1e-16 else f"{value:#.3g}"


def visible(text: str) -> str:
    """With control characters spelt out, since a terminal would obey them."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


def one_line(text: str) -> str:
    """With a blank for each line break or tab, and other control characters spelt out."""
    return visible(" ".join(text.replace("\t", " ").splitlines()))


def wrapped(notes: Iterable[str]) -> list[str]:
    """Each note as a paragraph with a hanging indent."""
    return [
        textwrap.fill(one_line(note), 96, subsequent_indent="  ", break_on_hyphens=False)
        for note in notes
    ]


def aligned(rows: list[list[str]], is_text: list[bool]) -> list[str]:
    """A line for each row, with text to the left of its column and numbers to the right."""
    rows = [[visible(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            c.ljust(w) if text else c.rjust(w)
            for c, w, text in zip(row, widths, is_text, strict=True)
        ).rstrip()
        for row in rows
    ]
