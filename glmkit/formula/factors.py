"""Learning what each factor is: so many numeric columns, or a set of levels."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from glmkit._util import limits
from glmkit._util.arrays import Array
from glmkit.data import text
from glmkit.data.columns import (
    Columns,
    Labels,
    Level,
    Numeral,
    Value,
    as_labels,
    plain,
    sort_levels,
)
from glmkit.data.numerals import parse_number
from glmkit.errors import DataError, DataWarning, LimitError, listing, nearest, quote, warn
from glmkit.formula.expression import Call, Name, walk
from glmkit.formula.scope import Scope
from glmkit.formula.terms import Expression
from glmkit.linalg.blocks import Blocks

#: The relative change that rounding may make in a row's value when other rows are left out.
_SAME_VALUE = 1e-9


@dataclass(frozen=True)
class Factor:
    expression: Expression
    #: None for a numeric factor.
    levels: tuple[Level, ...] | None = None
    width: int = 1
    contrast: Mapping[str, Any] | None = None
    #: Of a smooth: how many of its last columns are under the penalty.
    wiggles: int = 0

    @property
    def name(self) -> str:
        return self.expression.name


@dataclass(frozen=True)
class FactorSummary:
    """What some rows show of a factor. A width of 0 means that it is categorical."""

    name: str
    width: int = 0
    seen: frozenset[Level] = frozenset()
    #: The order that the user gave to the levels, if all the rows agree on one.
    order: tuple[Level, ...] | None = None
    coding: Mapping[str, Any] | None = None
    is_text: bool = False

    @classmethod
    def of(cls, name: str, value: Value, as_factor: bool = False) -> "FactorSummary":
        if not isinstance(value, Labels) and value.dtype != bool and not as_factor:
            if value.dtype.kind in "Mm":
                raise DataError(
                    f"Column {name!r} holds dates or times, which cannot be used bare. "
                    f"{text.date_advice(name)}"
                )
            return cls(name, width=1 if value.ndim == 1 else value.shape[1])
        labels = as_labels(value)
        used = np.zeros(len(labels.levels), dtype=bool)
        for start in range(0, len(labels), 65_536):  # most factors show every level at once
            used[labels.codes[start : start + 65_536]] = True
            if used.all():
                break
        # A flag keeps both levels, so that a constant one is reported as aliased.
        used |= labels.levels == (False, True) and isinstance(labels.levels[0], bool)
        seen = frozenset(
            plain(labels.levels[at]) for at in np.flatnonzero(used)[: limits.COEFFICIENTS + 1]
        )
        is_text = not labels.ordered and labels.coding is None and isinstance(value, Labels)
        order = tuple(map(plain, labels.levels)) if labels.ordered else None
        return cls(name, 0, seen, order, labels.coding, is_text)

    def merge(self, other: "FactorSummary") -> "FactorSummary":
        if self.width != other.width:
            raise DataError(
                f"{self.name!r} is text in some partitions and numbers in others. Give it one "
                "dtype."
            )
        order = None
        if self.order is not None and other.order is not None:
            short, long = sorted([self.order, other.order], key=len)
            inside = set(short)
            order = long if tuple(level for level in long if level in inside) == short else None
        seen = self.seen if len(self.seen) > limits.COEFFICIENTS else self.seen | other.seen
        if order is None and {int, float} <= set(map(type, [*self.seen, *other.seen])):
            # A gap made one partition's integers floats, as it would the whole column's.
            seen = frozenset(_as_float(level) for level in seen)
        return replace(self, seen=seen, order=order)

    def levels(self, first: Any = None) -> tuple[Level, ...]:
        """The levels in use, in their order, with the reference moved to the front."""
        levels = (
            sort_levels(self.seen)
            if self.order is None
            else tuple(x for x in self.order if x in self.seen)
        )
        last = [
            level
            for level in dict.fromkeys((self.coding or {}).get("last", ()))
            if level in self.seen
        ]
        levels = (*(level for level in levels if level not in last), *last)
        first = (self.coding or {}).get("first") if first is None else first
        if first is None:
            return levels
        first = find_level(first, levels, self.name)
        return (first, *(level for level in levels if level != first))


def _as_float(level: Level) -> Level:
    return float(level) if type(level) is int and float(level) == level else level


def known_levels(factors: Iterable[Factor]) -> dict[str, set[Level]]:
    """For each column, the levels of the factors that read it. They help to read a file."""
    known: dict[str, set[Level]] = defaultdict(set)
    for factor in factors:
        # addNA() has made the level "NA" of gaps, so in a file that word is still a gap.
        calls = (node for node in walk(factor.expression.node) if isinstance(node, Call))
        made = {"NA" for c in calls if c.function == "addNA" and len(c.children) == 1}
        for name in factor.expression.names if factor.levels else ():
            known[name].update(set(factor.levels or ()) - made)
    return dict(known)


def find_level(wanted: Any, levels: Sequence[Level], name: str) -> Level:
    """The command line and R both spell a level as text."""
    if (at := int(level_positions([plain(wanted)], levels)[0])) >= 0:
        return levels[at]
    raise DataError(
        f"{name!r} has no level {quote(wanted)} in the rows used.{nearest(wanted, levels)} "
        f"Its levels are {listing(levels)}."
    )


def level_positions(found: Sequence[Level], known: Sequence[Level]) -> Array:
    """Where each found level is among the known ones, or −1.

    1, 1.0 and "1" are one level. A number also matches the one text that spells it, as 400 does
    "00400", but "250.1" and "250.10" are two levels.
    """
    exact = {level: at for at, level in enumerate(known)}
    positions = np.array([exact.get(level, -1) for level in found], dtype=np.intp)
    if (positions >= 0).all():
        return positions
    spelt = {_spelling(level): at for at, level in enumerate(known)}
    spelling_of = defaultdict(list)
    for level in known:
        if isinstance(level, str) and (number := _number(level)) is not None:
            spelling_of[number].append(level)
    for at in np.flatnonzero(positions < 0).tolist():
        level = found[at]
        if isinstance(level, Numeral) and (level.text in exact or not level.is_integer()):
            positions[at] = exact.get(level.text, exact.get(level.text.replace(",", "."), -1))
        elif isinstance(level, str):
            number = _number(level)
            positions[at] = spelt.get(_spelling(level), -1)
            if number is not None and number in exact:
                positions[at] = exact[number]
        elif len(texts := spelling_of.get(level, [])) > 1:
            raise DataError(
                f"The number {quote(level)} could be any of the levels {listing(texts)}. Give "
                "the level, or its column, as text."
            )
        else:
            positions[at] = spelt.get(_spelling(level), exact[texts[0]] if texts else -1)
    return positions


def _number(text: str) -> int | float | None:
    try:
        return None if "_" in text else parse_number(text)
    except ValueError:
        return None


def _spelling(level: Level) -> str:
    spelt = unicodedata.normalize("NFC", str(level)).removesuffix(" 00:00:00").removesuffix(".0")
    return spelt.title() if spelt.lower() in ("true", "false") else spelt


def learn_factors(
    expressions: Sequence[Expression],
    scope: Scope,
    parts: Blocks[Columns],
    reference: Mapping[str, Any],
    sizes: Callable[[Columns], Array] | None = None,
) -> dict[str, Factor]:
    """With each row's `sizes`, a factor that names no reference gets its largest level for one."""

    def sight(columns: Columns) -> tuple[FactorSummary, ...]:
        head = columns.take(slice(0, 64)) if len(columns) > 4096 else columns
        found = []
        for expression in expressions:
            # A numeric factor shows its width on a few rows; levels need them all.
            value = scope.evaluate(expression, head)
            _require_rowwise(expression, scope, head, value)
            if head is not columns and (isinstance(value, Labels) or value.dtype == bool):
                value = scope.evaluate(expression, columns)
            found.append(FactorSummary.of(expression.name, value))
        return tuple(found)

    factors, unused = {}, dict(reference)
    for expression, summary in zip(expressions, parts.sum(sight), strict=True):
        if summary.width:
            factors[expression.name] = Factor(expression, width=summary.width)
            continue
        keys = [key for key in (expression.name, *scope.inputs(expression)[:1]) if key in reference]
        _check_levels(expression, summary, parts)
        levels = summary.levels(reference[keys[0]] if keys else None)
        contrast = _contrast(summary, levels)
        if keys and contrast is not None:
            raise DataError(
                f"{expression.name} has its own contrast, so reference= cannot apply. Give just "
                "one."
            )
        if sizes and not keys and contrast is None and "first" not in (summary.coding or {}):
            totals = parts.sum(partial(_level_totals, expression, scope, levels, sizes))
            # The levels keep their order, which is often that of bands.
            contrast = {"kind": "Treatment", "argument": levels[int(totals.argmax())]}
        factors[expression.name] = Factor(expression, levels, contrast=contrast)
        unused = {key: level for key, level in unused.items() if key not in keys}
    for key in unused:
        choices = [name for name, factor in factors.items() if factor.levels]
        raise DataError(
            f"reference names {key!r}, which is not a factor of the model.{nearest(key, choices)} "
            "A numeric column becomes one as C(column)."
        )
    return factors


def _level_totals(
    expression: Expression,
    scope: Scope,
    levels: Sequence[Level],
    sizes: Callable[[Columns], Array],
    columns: Columns,
) -> Array:
    labels = scope.labels(expression, columns)
    places = level_positions(labels.levels, levels)[labels.codes]
    return np.bincount(places, sizes(columns), len(levels))


def _contrast(summary: FactorSummary, levels: Sequence[Level]) -> Mapping[str, Any] | None:
    """Where a file writes 03, Treatment(3) means that level, as it does among numbers."""
    coding = summary.coding or {}
    contrast: Mapping[str, Any] | None = coding.get("contrast")
    if contrast and coding.get("numerals") and isinstance(contrast["argument"], int):
        at = int(level_positions([contrast["argument"]], levels)[0])
        if at >= 0:
            return {**contrast, "argument": levels[at]}
    return contrast


def _require_rowwise(expression: Expression, scope: Scope, columns: Columns, value: Value) -> None:
    """A function such as x − x.mean() would change with the rows that it is given."""
    if not scope.env or len(columns) < 2 or isinstance(value, Labels) or value.dtype.kind != "f":
        return
    if any(isinstance(node, Call) and node.function in scope.env for node in walk(expression.node)):
        half = slice(len(columns) // 2, None)
        again = np.asarray(scope.evaluate(expression, columns.take(half)))
        if not np.allclose(again, value[half], rtol=_SAME_VALUE, atol=0, equal_nan=True):
            raise DataError(
                f"{expression.name} gives a row another value when the other rows change, so "
                "predictions would be wrong. Use center(), scale() or mean(), or make a column "
                "first."
            )


def _check_levels(expression: Expression, summary: FactorSummary, parts: Blocks[Columns]) -> None:
    name, levels = expression.name, summary.levels()
    if summary.is_text and isinstance(expression.node, Name) and (found := text.disguise(levels)):
        column, (kind, certain) = expression.node.name, found
        if kind == "dates":
            advice = text.date_advice(column)
        else:
            examples = parts.sum(lambda columns: [text.first_non_number(column, columns)])
            advice = text.numbers_advice(next(filter(None, examples), None))
            advice += f" Write C({expression.text}) if it is meant as a factor."
        message = f"Column {column!r} is text, but its values mostly read as {kind}."
        if certain:
            raise DataError(f"{message} {advice}")
        warn(f"{message} It was used as a factor. {advice}", DataWarning)
    if len(levels) > limits.COEFFICIENTS:
        raise LimitError(
            f"{name!r} has more than {limits.COEFFICIENTS:,} levels, the limit on coefficients. "
            f"If it is an id column, write (1 | {expression.text}), or pass it as cluster=."
        )
    if len(levels) < 2:
        raise DataError(
            f"{name!r} has only the level {listing(levels)} in the rows used. Leave it out of the "
            "formula."
        )
    warn_of_look_alikes(name, levels)


def warn_of_look_alikes(name: str, levels: Sequence[Level]) -> None:
    if groups := text.look_alikes(levels):
        shown = "; ".join(listing(group) for group in groups[:5])
        warn(
            f"Column {name!r} has levels that differ only in case, spacing, punctuation or Unicode "
            f"form: {shown}. They were kept apart; spell them alike if they are one level.",
            DataWarning,
        )
