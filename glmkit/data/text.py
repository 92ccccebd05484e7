"""Text that is not what it seems: numbers, dates, and one label spelt two ways."""

import re
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd

from glmkit._util.arrays import Array
from glmkit.data.columns import Columns, Labels, Level
from glmkit.errors import DataError, listing, quote

_NUMBER = re.compile(r"\s*[(+\-−]?[$€£¥]?\s?[-−]?[.,]?\d[\d.,'’\s]*([eE][-+]?\d+)?[%)€$£-]?\s*")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    rf"\s*(\d{{1,4}}([-/.])\d{{1,2}}\2\d{{1,4}}|\d{{1,2}}[-/. ]+{_MONTH}[-/, ]+\d{{2,4}}"
    rf"|{_MONTH} \d{{1,2}},? \d{{4}})([T ].*)?",
    re.IGNORECASE,
)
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
    dates = [text for text in sample if _DATE.fullmatch(text)]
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
    if re.match(r"'[^']*\d[.,'’\s]\d", example):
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


def parse_dates(labels: Labels, name: str) -> Array:
    """Text as dates, where day and month cannot be mistaken for each other."""
    texts = pd.Index([str(level).strip() for level in labels.levels], dtype=object)
    readings = [pd.to_datetime(texts, format="ISO8601", errors="coerce", utc=True)]
    if readings[0].hasnans:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            guess = pd.tseries.api.guess_datetime_format
            layouts = {
                guess(text, dayfirst=first) for text in texts[:20] for first in (False, True)
            }
        layouts |= {"%d/%m/%y", "%m/%d/%y", "%d.%m.%y", "%d-%b-%y", "%d %b %Y", "%b %d, %Y"}
        usable = sorted(layout for layout in layouts if layout and not re.match("%Y.%d", layout))
        readings += [pd.to_datetime(texts, format=f, errors="coerce", utc=True) for f in usable]
    whole = [reading for reading in readings if not reading.hasnans]
    if not whole:
        best = min(readings, key=lambda reading: reading.isna().sum())
        raise DataError(
            f"Column {name!r} has {listing(texts[best.isna()], 3)}, which cannot be read as dates "
            "like the rest. Write dates as 2024-01-31."
        )
    for other in whole[1:]:
        if (differs := np.asarray(other != whole[0])).any():
            raise DataError(
                f"Column {name!r} has {quote(texts[differs.argmax()])}, which could be day-first "
                "or month-first. Write dates as 2024-01-31, or convert with pandas.to_datetime."
            )
    return np.asarray(whole[0].tz_localize(None).to_numpy()[labels.codes])
