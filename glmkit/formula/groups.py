"""The levels of a grouping column, or of a combination of columns. There may be millions."""

import math
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from glmkit._util.arrays import Array
from glmkit.data.columns import Columns, Labels, Level, Numeral, as_labels, plain, sort_levels
from glmkit.errors import DataError, LimitError
from glmkit.formula.expression import Name
from glmkit.formula.factors import level_positions, warn_of_look_alikes
from glmkit.formula.scope import Scope
from glmkit.formula.terms import Expression
from glmkit.linalg.blocks import Blocks

# Comparing spellings takes microseconds a level. Beyond this many, they are ids, not names.
_MOST_NAMES = 50_000


@dataclass(frozen=True, eq=False)
class GroupFactor:
    expression: Expression
    #: Sorted numbers, or objects in the order to show them.
    levels: Array

    @cached_property
    def _places(self) -> dict[Level, int]:
        return {level: at for at, level in enumerate(self.levels.tolist())}

    @cached_property
    def _alike(self) -> dict[str, list[int]]:
        alike = defaultdict(list)
        for at, level in enumerate(self.levels.tolist()):
            alike[_rough_spelling(level)].append(at)
        return dict(alike)

    def _respelt(self, found: list[Level]) -> Array:
        """Only levels that look alike are compared, so a block's time does not grow with all."""
        texts = [level.text for level in found if isinstance(level, Numeral)]
        keys = set(map(_rough_spelling, [*found, *texts]))
        near = sorted(at for key in keys for at in self._alike.get(key, ()))
        return np.array([*near, -1])[level_positions(found, self.levels[near].tolist())]

    def positions(self, scope: Scope, columns: Columns) -> Array:
        """Each row's place among the levels, or −1."""
        codes, found = _factorized(self.expression, scope, columns)
        if found.dtype != object and self.levels.dtype != object:
            at = np.minimum(np.searchsorted(self.levels, found), len(self.levels) - 1)
            return np.asarray(np.where(self.levels[at] == found, at, -1)[codes])
        at = np.array([self._places.get(level, -1) for level in found.tolist()], dtype=np.intp)
        if (is_new := at < 0).any():  # it may be spelt another way, as 7 is by "7"
            at[is_new] = self._respelt(found[is_new].tolist())
        return np.asarray(at[codes])


@dataclass(frozen=True, eq=False)
class Groups:
    factors: tuple[GroupFactor, ...]
    #: With several factors, the combinations that occur: sorted places in the table of them all.
    cells: Array | None = None

    @classmethod
    def learn(
        cls, expressions: Sequence[Expression], scope: Scope, parts: Blocks[Columns]
    ) -> "Groups":
        groups = cls(tuple(GroupFactor(each, _levels(each, scope, parts)) for each in expressions))
        if len(expressions) == 1:
            return groups
        if math.prod(groups._shape) >= 2**63:
            raise LimitError(
                f"{groups.name} combines too many large factors. Make one column of it first."
            )
        found = parts.sum(lambda columns: [pd.unique(groups._combined(scope, columns))])
        return cls(groups.factors, np.unique(np.concatenate(found)))

    def __len__(self) -> int:
        return len(self.factors[0].levels if self.cells is None else self.cells)

    @property
    def expressions(self) -> list[Expression]:
        return [factor.expression for factor in self.factors]

    @property
    def name(self) -> str:
        return ":".join(expression.name for expression in self.expressions)

    @property
    def text(self) -> str:
        return ":".join(expression.text for expression in self.expressions)

    def index(self) -> pd.Index:
        """The levels. Those of several factors are a MultiIndex."""
        names = [expression.name for expression in self.expressions]
        if self.cells is None:
            return pd.Index(self.factors[0].levels.tolist(), name=names[0])
        places = zip(self.factors, np.unravel_index(self.cells, self._shape), strict=True)
        return pd.MultiIndex.from_arrays([f.levels[at].tolist() for f, at in places], names=names)

    def text_levels(self) -> dict[str, list[Level]]:
        """The levels of each column that is not plain numbers. They help to read a file."""
        texts = (factor for factor in self.factors if factor.levels.dtype == object)
        return {name: f.levels.tolist() for f in texts for name in f.expression.names}

    def positions(self, scope: Scope, columns: Columns) -> Array:
        """Each row's place among the levels, or −1."""
        combined = self._combined(scope, columns)
        if self.cells is None:
            return combined
        codes, found = pd.factorize(combined)
        at = np.minimum(np.searchsorted(self.cells, found), len(self.cells) - 1)
        return np.asarray(np.where(self.cells[at] == found, at, -1)[codes])

    @property
    def _shape(self) -> tuple[int, ...]:
        return tuple(len(factor.levels) for factor in self.factors)

    def _combined(self, scope: Scope, columns: Columns) -> Array:
        combined = self.factors[0].positions(scope, columns)
        for factor in self.factors[1:]:
            own = factor.positions(scope, columns)
            combined = np.where((combined < 0) | (own < 0), -1, combined * len(factor.levels) + own)
        return combined


def _rough_spelling(level: Level) -> str:
    """The same for any two spellings of one level."""
    text = unicodedata.normalize("NFC", str(level)).lower().removesuffix(" 00:00:00")
    try:
        return str(float(text.replace(",", ".")) + 0.0)
    except ValueError:
        return text.removesuffix(".0")


def _values(expression: Expression, scope: Scope, columns: Columns) -> Array | Labels:
    if isinstance(expression.node, Name):
        values = columns.as_written(expression.node.name)
    else:
        values = scope.evaluate(expression, columns)
    if isinstance(values, Labels):
        return values
    if values.ndim > 1:
        raise DataError(f"{expression.name} has several columns, so it cannot be a group.")
    if values.dtype.kind == "f":
        return scope.require_finite(expression, values.astype(float, copy=False), columns)
    is_integer = values.dtype.kind in "iu" and values.dtype != np.uint64
    return values.astype(np.int64, copy=False) if is_integer else as_labels(values)


def _factorized(expression: Expression, scope: Scope, columns: Columns) -> tuple[Array, Array]:
    """A code for each row, and the values that occur."""
    values = _values(expression, scope, columns)
    if not isinstance(values, Labels):
        return pd.factorize(values)  # type: ignore[no-any-return]
    codes, used = pd.factorize(values.codes)
    return codes, np.array([values.levels[at] for at in used.tolist()], dtype=object)


def _levels(expression: Expression, scope: Scope, parts: Blocks[Columns]) -> Array:
    def seen(columns: Columns) -> list[tuple[Array, bool]]:
        values = _values(expression, scope, columns)
        if not isinstance(values, Labels):
            return [(pd.unique(values), False)]
        used = np.flatnonzero(np.bincount(values.codes)).tolist()
        return [(np.array([plain(values.levels[at]) for at in used], object), values.ordered)]

    found, ordered = zip(*parts.sum(seen), strict=True)
    if len({each.dtype == object for each in found}) > 1:
        raise DataError(
            f"{expression.name!r} is text in some partitions and numbers in others. Give it one "
            "dtype."
        )
    if found[0].dtype != object:
        levels = np.unique(np.concatenate(found))
        # A gap makes a column of ids floats, but they are still whole numbers.
        is_whole = np.abs(levels).max() < 2**53 and not (levels % 1).any()
        return levels.astype(np.int64) if is_whole else levels
    distinct, longest = set(np.concatenate(found).tolist()), max(found, key=len)
    has_order = all(ordered) and len(longest) == len(distinct)
    levels = longest if has_order else np.array(sort_levels(distinct), dtype=object)
    if len(levels) <= _MOST_NAMES:
        warn_of_look_alikes(expression.name, levels.tolist())
    return levels
