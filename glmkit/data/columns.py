"""Columns of any pandas dtype, reduced to numbers, flags, dates or coded labels."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from glmkit._util.arrays import Array
from glmkit.errors import DataError, DataWarning, quote, warn

Level: TypeAlias = str | int | float | bool
#: From here on, a float cannot tell an integer from the next.
EXACT_INTEGERS = 2**53


class Numeral(float):
    """A level that a file wrote as a number. A model with the level "250.10" needs its text."""

    def __new__(cls, value: Any, text: str) -> "Numeral":
        return super().__new__(cls, value)

    def __init__(self, value: Any, text: str) -> None:
        self.value: int | float = value
        self.text = text

    def __getnewargs__(self) -> tuple[Any, ...]:
        return self.value, self.text

    def __repr__(self) -> str:
        return repr(self.value)


@dataclass(frozen=True)
class Labels:
    """A categorical column. Code −1 is a missing value."""

    codes: Array
    levels: tuple[Level, ...]
    #: Whether the user gave the levels their order. If not, they are sorted.
    ordered: bool = False
    #: What a formula says about the coding, once it has asked for a factor.
    coding: Mapping[str, Any] | None = None

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Array | slice) -> "Labels":
        return Labels(self.codes[rows], self.levels, self.ordered, self.coding)


Value: TypeAlias = Array | Labels


def plain(level: Any) -> Level:
    """A level as a value that JSON can hold."""
    if isinstance(level, Numeral):
        level = level.value
    if isinstance(level, np.generic) and level.dtype.kind in "biufU":
        level = level.item()
    if type(level) in (str, int, bool) or (type(level) is float and np.isfinite(level)):
        return level  # type: ignore[no-any-return]
    return str(level).removesuffix(" 00:00:00")


def sort_levels(levels: Any) -> tuple[Level, ...]:
    return tuple(sorted(levels, key=lambda level: (isinstance(level, str), level)))


def as_labels(values: Any) -> Labels:
    if isinstance(values, Labels):
        return values
    if values.dtype == bool:
        return Labels(np.asarray(values).view(np.int8), (False, True), ordered=True)
    # A Series would wrap its distinct values in an Index, which costs as much as finding them.
    is_extension = isinstance(values, pd.Series) and not isinstance(values.dtype, np.dtype)
    codes, uniques = values.array.factorize() if is_extension else pd.factorize(values)
    found = [
        plain(level)
        for level in (pd.Index(uniques) if uniques.dtype.kind in "Mm" else uniques).tolist()
    ]
    levels = sort_levels({level for level in found if not isinstance(level, str) or level.strip()})
    position = {level: at for at, level in enumerate(levels)}
    recode = np.array([*(position.get(level, -1) for level in found), -1])
    return Labels(recode.astype(np.min_scalar_type(-len(levels) - 1))[codes], levels)


def exact_series(values: Sequence[Any]) -> pd.Series:
    """As pandas would make it, except that a gap does not round long integers to floats."""
    series = pd.Series(values)
    if series.dtype == float and (series.abs() >= EXACT_INTEGERS).any():
        whole = [value for value in values if not pd.isna(value)]
        if all(isinstance(value, int | np.integer) or value % 1 == 0 for value in whole) and any(
            not isinstance(value, float) for value in whole
        ):
            return _integers(pd.Series(values, dtype=object))
    return series


def _integers(series: pd.Series) -> pd.Series:
    """Python's whole numbers in the dtype that holds them, or else as text."""
    whole = [None if pd.isna(value) else int(value) for value in series]
    present = [value for value in whole if value is not None]
    for dtype in (np.int64, np.uint64):
        if np.iinfo(dtype).min <= min(present) and max(present) <= np.iinfo(dtype).max:
            values = np.array([value or 0 for value in whole], dtype=dtype)
            return pd.Series(pd.arrays.IntegerArray(values, series.isna().to_numpy(copy=True)))
    return pd.Series([None if value is None else str(value) for value in whole], dtype="string")


def clean(series: pd.Series, name: str) -> tuple[Value, Array | None]:
    """The column's values, and where they are missing. Plain numbers are not copied."""
    dtype = series.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
        values = series.to_numpy()
        has_gaps = dtype.kind == "f" and len(values) and np.isnan(values.min())
        return values, np.isnan(values) if has_gaps else None
    if isinstance(dtype, pd.ArrowDtype) and hasattr(dtype.pyarrow_dtype, "index_type"):
        return clean(series.array.__arrow_array__().to_pandas(), name)  # a dictionary
    if isinstance(dtype, pd.CategoricalDtype):
        levels = tuple(map(plain, dtype.categories.tolist()))
        values = Labels(series.array.codes, levels, ordered=True)
    elif dtype.kind in "biu":
        kind = {"b": bool, "i": np.int64, "u": np.uint64}[dtype.kind]
        return series.to_numpy(dtype=kind, na_value=kind(0)), _if_any(series.isna().to_numpy())
    elif dtype.kind == "f":
        return clean(pd.Series(series.to_numpy(dtype=float, na_value=np.nan)), name)
    elif dtype.kind in "Mm":
        stamps = pd.TimedeltaIndex(series) if dtype.kind == "m" else pd.DatetimeIndex(series)
        values = (stamps.tz_localize(None) if dtype.kind == "M" else stamps).to_numpy()
        return values, _if_any(np.isnat(values))
    elif dtype.kind == "c":
        raise DataError(f"Column {name!r} holds complex numbers. Use its real part or its modulus.")
    elif dtype != np.dtype(object) and pd.api.types.is_string_dtype(dtype):
        values = as_labels(series)
    else:
        return _clean_objects(series.astype(object), name)
    return values, _if_any(values.codes < 0)


def _clean_objects(series: pd.Series, name: str) -> tuple[Value, Array | None]:
    kind = pd.api.types.infer_dtype(series, skipna=True)
    if kind != "string":
        kind = pd.api.types.infer_dtype(series.dropna())
    dtypes = {"boolean": "boolean", "timedelta": "timedelta64[ns]"}
    try:
        if kind in dtypes:
            return clean(series.astype(dtypes[kind]), name)
        if kind in ("integer", "floating", "mixed-integer-float", "decimal", "empty"):
            numbers = series.where(series.notna(), np.nan).astype(float)
            is_long = (numbers.abs() >= EXACT_INTEGERS).any()
            if kind == "integer" and not is_long:
                return clean(numbers.astype("Int64"), name)
            if kind in ("integer", "decimal") and is_long and (numbers.dropna() % 1 == 0).all():
                return clean(_integers(series), name)
            return clean(numbers, name)
        if kind in ("date", "datetime", "datetime64"):
            if kind == "datetime":  # each keeps its own clock, whatever its zone
                series = series.map(lambda time: time.replace(tzinfo=None), na_action="ignore")
            return clean(pd.to_datetime(series), name)
        labels = as_labels(series)
    except (TypeError, ValueError, OverflowError) as error:
        raise DataError(
            f"Column {name!r} holds values that are neither numbers nor labels, such as "
            f"{quote(series.dropna().iloc[0])} ({error}). Convert it first."
        ) from None
    return labels, _if_any(labels.codes < 0)


def _if_any(mask: Array) -> Array | None:
    return mask if mask.any() else None


@dataclass(frozen=True)
class Columns:
    """Some rows of a cleaned frame. Taking rows copies nothing until a column is asked for."""

    values: Mapping[str, Value]
    missing: Mapping[str, Array]
    full_index: pd.Index
    rows: range | Array
    #: The line of the file that each row came from.
    lines: Array | None = None
    #: Columns set for just these rows, such as a variable moved for a marginal effect.
    changed: Mapping[str, Value] = field(default_factory=dict)
    #: For rows from a file: a whole column of numbers as labels, by its name.
    written: Callable[[str], Labels | None] | None = None

    @classmethod
    def of(
        cls, frame: pd.DataFrame, names: Any, lines: Array | None = None, each: Any = map
    ) -> "Columns":
        """`each` maps a function over the columns."""
        given = [(frame[name], name) for name in names]
        cleaned = dict(zip(names, each(lambda pair: clean(*pair), given), strict=True))
        values = {name: column[0] for name, column in cleaned.items()}
        missing = {name: gaps for name, (_, gaps) in cleaned.items() if gaps is not None}
        return cls(values, missing, frame.index, range(len(frame)), lines)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, name: str) -> Value:
        return self.changed[name] if name in self.changed else self.values[name][self._selector]

    def as_written(self, name: str) -> Value:
        """A column that is to serve as labels, such as a factor or a cluster."""
        if self.written and name not in self.changed and (labels := self.written(name)):
            return labels[self._selector]
        value = self[name]
        if isinstance(value, Labels) or value.dtype != float:
            return value
        if EXACT_INTEGERS <= value.max(initial=0.0) < 2**64:
            warn(
                f"Column {name!r} holds floats too long to be exact, so different ids may have "
                "merged. Load it as integers or text.",
                DataWarning,
            )
        return value

    def as_codes(self, name: str, beside_text: bool) -> Value:
        """A file's column of numbers as its text, if that holds codes or is to meet other text."""
        labels = self.as_written(name)
        if not isinstance(labels, Labels) or all(isinstance(x, str) for x in labels.levels):
            return labels
        texts = tuple(level.text for level in labels.levels if isinstance(level, Numeral))
        return Labels(labels.codes, texts) if texts and beside_text else self[name]

    def with_levels(self, extra: Mapping[str, Collection[str]]) -> "Columns":
        """With more levels for columns of text, such as some that other partitions have."""
        values = dict(self.values)
        for name, more in extra.items():
            if isinstance(labels := values.get(name), Labels):
                added = sorted(set(more).difference(labels.levels))
                values[name] = replace(labels, levels=(*labels.levels, *added))
        return replace(self, values=values)

    @property
    def _selector(self) -> Array | slice:
        return slice(self.rows.start, self.rows.stop) if isinstance(self.rows, range) else self.rows

    @property
    def index(self) -> pd.Index:
        return self.full_index[self._selector]

    @property
    def positions(self) -> Array:
        rows = self.rows
        return np.arange(rows.start, rows.stop) if isinstance(rows, range) else rows

    def take(self, rows: Array | slice) -> "Columns":
        chosen = self.rows[rows] if isinstance(rows, slice) else self.positions[rows]
        changed = {name: value[rows] for name, value in self.changed.items()}
        return Columns(
            self.values, self.missing, self.full_index, chosen, self.lines, changed, self.written
        )

    def everything(self) -> "Columns":
        return replace(self, rows=range(len(self.full_index)), changed={})

    def complete(self, tolerated: Collection[str] = ()) -> "Columns":
        """The rows with no missing value, outside the `tolerated` columns."""
        if not (masks := [gaps for name, gaps in self.missing.items() if name not in tolerated]):
            return self
        return self.take(~np.logical_or.reduce(masks)[self._selector])

    def gaps(self, names: Iterable[str]) -> Array:
        """Which rows miss a value in any of these columns."""
        gaps = np.zeros(len(self), dtype=bool)
        for name in names:
            if name in self.changed:
                value = self.changed[name]
                gaps |= value.codes < 0 if isinstance(value, Labels) else pd.isna(value)
            elif name in self.missing:
                gaps |= self.missing[name][self._selector]
        return gaps

    def cut(self, size: int) -> list["Columns"]:
        """Equal blocks of at most `size` rows."""
        count = -(-len(self) // size)
        edges = [len(self) * at // count for at in range(count + 1)] if count else []
        return [self.take(slice(*edges[at : at + 2])) for at in range(count)]

    def setting(self, changed: Mapping[str, Value]) -> "Columns":
        return replace(self, changed={**self.changed, **changed})

    def where(self, position: int) -> str:
        row = self.rows[position]
        line = "" if self.lines is None else f" (line {self.lines[row]} of the file)"
        return f"row {quote(self.full_index[row])}{line}"

    def show(self, name: str, position: int) -> str:
        value = self[name]
        if isinstance(value, Labels):
            return quote(value.levels[value.codes[position]])
        return quote(
            plain(pd.Index(value[position : position + 1])[0])
            if value.dtype.kind in "Mm"
            else value[position]
        )
