"""Dates written as text. One layout must fit a whole column."""

import re
from collections.abc import Iterable
from itertools import product

import numpy as np
import pandas as pd

from glmkit._util.arrays import Array
from glmkit.data.columns import Labels
from glmkit.errors import DataError, listing, quote

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DATE = re.compile(
    rf"\s*(\d{{1,4}}([-/.])\d{{1,2}}\2\d{{1,4}}|\d{{1,2}}[-/. ]+{_MONTH}[-/, ]+\d{{2,4}}"
    rf"|{_MONTH} \d{{1,2}},? \d{{4}})([T ].*)?",
    re.IGNORECASE,
)
#: A time of day keeps its own clock, as it does in a frame with a time zone.
_ZONE = (
    r"(?i)((?:T\d\d(?:\d\d){0,2}|\d:\d\d)(?:\.\d+)?(?:\s?[AP]M)?)"
    r"\s*(?:Z|UTC|GMT|[-+]\d\d:?(?:\d\d)?){1,2}$"
)
_CLOCK = r"(?i),?[T\s]+(\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))?\s?([AP]M)?$"
_WEEKDAY = r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\s+"
_LAYOUTS = (
    *(mark.join(order) for mark, order in product("/-. ", ["dmY", "mdY", "Ymd", "mY"])),
    *("d/m/y", "m/d/y", "d.m.y", "d b Y", "b d Y", "Y b d", "d b y", "b Y"),
)


def _readings(texts: pd.Series) -> list[pd.Series]:
    """The texts as dates under each layout, NaT where it does not fit."""
    texts = texts.str.strip().str.replace(_ZONE, r"\1", regex=True)
    iso = pd.to_datetime(texts, format="ISO8601", errors="coerce", utc=True).dt.tz_localize(None)
    if not iso.hasnans:
        return [iso]
    clock = texts.str.extract(_CLOCK)
    hours, minutes, seconds = (clock[at].astype(float).fillna(0.0) for at in range(3))
    half = clock[3].astype(object).map({"AM": 0, "am": 0, "PM": 12, "pm": 12}).astype(float)
    hours = hours.where(half.isna(), hours % 12 + half)
    elapsed = (3600 * hours + 60 * minutes + seconds).where((hours < 24) & (minutes < 60))
    times = pd.to_timedelta((elapsed * 1e6).round(), unit="us")
    days = texts.str.replace(_CLOCK, "", regex=True).str.replace(_WEEKDAY, "", regex=True)
    codes, distinct = pd.factorize(days)
    plain = pd.Series([_plain_day(day) for day in distinct], dtype=object)
    layouts = (re.sub("([a-zY])", r"%\1", layout) for layout in _LAYOUTS)
    found = (pd.to_datetime(plain, format=layout, errors="coerce") for layout in layouts)
    return [iso, *(times + day.to_numpy()[codes] for day in found if day.count())]


def _plain_day(text: str) -> str:
    """Around a month's name, punctuation says nothing: 31-Jan-2024, January 31st, 2024."""
    if not re.search(_MONTH, text, re.IGNORECASE):
        return text
    text = re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", text)
    return " ".join(re.split(r"[-/.,\s]+", re.sub(f"(?i){_MONTH}", r" \1 ", text))).strip()


def parse_dates(labels: Labels, name: str) -> Array:
    """Text as dates, where day and month cannot be mistaken for each other."""
    texts = pd.Series([str(level) for level in labels.levels], dtype=object)
    readings = _readings(texts)
    whole = [reading for reading in readings if not reading.hasnans]
    if not whole:
        best = max(readings, key=pd.Series.count)
        raise DataError(
            f"Column {name!r} has {listing(texts[best.isna()], 3)}, which cannot be read as dates "
            "like the rest. Write dates as 2024-01-31."
        )
    for other in whole[1:]:
        if (differs := other != whole[0]).any():
            raise DataError(
                f"Column {name!r} has {quote(texts[differs.idxmax()])}, which could be day-first "
                "or month-first. Write dates as 2024-01-31, or convert with pandas.to_datetime."
            )
    return np.asarray(whole[0].to_numpy()[labels.codes])


def has_open_layout(column: pd.Series) -> bool:
    """Whether a column starts with a date such as 01/02/2024, whose layout other rows settle."""
    first = column.dropna().head(100).astype(str)
    return bool(first.str.match(r"\s*(\w+,? )?\d\d?[-/. ]\d\d?[-/. ]\d\d").any())


def telling_dates(column: Iterable[object]) -> set[str]:
    """A few of a column's texts that rule out every layout that all of them would.

    Set beside any part of the column, they have it read as the whole would be.
    """
    texts = pd.Series(column).dropna().drop_duplicates().astype(str).astype(object)
    texts = texts[texts.str.strip() != ""].reset_index(drop=True)
    misfits = (texts[reading.isna()] for reading in _readings(texts))
    return {*texts.head(1), *(found.iloc[0] for found in misfits if len(found))}
