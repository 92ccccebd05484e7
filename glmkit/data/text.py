"""Text that is not what it seems: numbers, dates, and one label spelt two ways."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd

from glmkit._util.arrays import Array
from glmkit.data.columns import Columns, Labels, Level
from glmkit.data.dates import DATE
from glmkit.data.dates import parse_dates as parse_dates
from glmkit.errors import DataError

_NUMBER = re.compile(r"\s*[(+\-−]?[$€£¥]?\s?[-−]?[.,]?\d[\d.,'’\s]*([eE][-+]?\d+)?[%)€$£-]?\s*")
_MANY = 10


def date_advice(name: str) -> str:
    term = name if name.isidentifier() else f"`{name}`"
    return (
        f"Use days({term}) for a trend, year({term}), C(month({term})) or C(weekday({term})), "
        f"or C({term}) for a level per date."
    )


def disguise(levels: Sequence[Level]) -> tuple[str, bool] | None:
    """'numbers' or 'dates' if most levels read as such, and whether that is beyond doubt."""
    sample = [str(level) for level in levels[:: max(1, len(levels) // 300)]]
    dates = [text for text in sample if DATE.fullmatch(text)]
    numbers = [text for text in sample if _NUMBER.fullmatch(text)]
    kind, found = ("dates", dates) if len(dates) >= len(numbers) else ("numbers", numbers)
    if len(found) < 2 or len(found) < 0.6 * len(sample):
        return None
    if len(found) > _MANY:
        return kind, True
    # A few codes such as "1", "2", "3+" make a fine factor; decimals and stray words do not.
    odd = any(not re.search(r"\d", text) for text in sample)
    return (kind, False) if odd or any(re.search(r"\d[.,]\d", text) for text in numbers) else None


def first_non_number(name: str, columns: Columns) -> str | None:
    """Quote the value that keeps a column from being numeric, with its row."""
    columns = columns.everything()
    labels = columns[name]
    if not isinstance(labels, Labels) or not (labels.codes >= 0).any():
        return None
    texts = pd.Series([str(level) for level in labels.levels], dtype=object)
    for suspect in (~texts.str.fullmatch(_NUMBER), pd.to_numeric(texts, errors="coerce").isna()):
        if (rows := np.append(suspect.to_numpy(dtype=bool), False)[labels.codes]).any():
            at = int(rows.argmax())
            return f"{columns.show(name, at)} in {columns.where(at)}"
    return None


def numbers_advice(example: str | None) -> str:
    if example is None:
        return "Convert it with pandas.to_numeric."
    if re.match(r"['\"][^\w']*\d+[.,'’\s]\d", example):
        return (
            f"It has {example}. Say how its numbers are written, with the decimal and thousands "
            "options of gk.read or the command."
        )
    return f"It has {example}, which is not a number. Correct that value or leave it empty."


def as_numbers(value: object, name: str, columns: Columns, need: str) -> Array:
    """A column as floats, or an error that says why it cannot be."""
    if isinstance(value, Labels):
        example = first_non_number(name, columns) if name in columns.values else None
        raise DataError(
            f"Column {name!r} is text, but {need} needs numbers. {numbers_advice(example)}"
        )
    array = np.asarray(value)
    if array.dtype.kind in "Mm":
        raise DataError(
            f"Column {name!r} holds dates or times, but {need} needs numbers. {date_advice(name)}"
        )
    return array.astype(float, copy=False)


def look_alikes(levels: Sequence[Level]) -> list[list[str]]:
    """Groups of levels that differ only in case, spacing, punctuation or Unicode form."""
    groups = defaultdict(list)
    for level in levels:
        if isinstance(level, str):
            text = unicodedata.normalize("NFKC", level).casefold().strip()
            # Signs tell "A+" from "A-" and "<5" from ">5"; a mark between digits tells 1.5 from 15.
            key = re.sub(r"(?<=\d)[\s.,_\-–—/]+(?=\d)", "|", text)
            key = re.sub(r"[\s.,;:!?'’\"_/\u200b\ufeff]|(?<=\w)[\-–—](?=\w)|\s[\-–—]\s", "", key)
            groups[key or text].append(level)
    return [group for group in groups.values() if len(group) > 1]
