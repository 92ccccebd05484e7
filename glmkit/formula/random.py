"""The design of the random effects: for each group, the columns whose effects differ by level."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from glmkit._util import limits
from glmkit._util.arrays import Array
from glmkit.data.columns import Columns
from glmkit.errors import DataError, FormulaError, LimitError, joined, listing
from glmkit.formula.design import Design
from glmkit.formula.groups import Groups
from glmkit.formula.terms import RandomTerm
from glmkit.linalg.blocks import Blocks
from glmkit.linalg.coded import CodedMatrix


class Varying(NamedTuple):
    """The left side of one random term."""

    design: Design
    is_correlated: bool


@dataclass(frozen=True, eq=False)
class Grouping:
    """All the random terms on one group. Different terms are independent of each other."""

    groups: Groups
    terms: tuple[Varying, ...]

    @property
    def name(self) -> str:
        return self.groups.name

    @cached_property
    def names(self) -> list[str]:
        """Of its columns."""
        return [name for term in self.terms for name in term.design.names]

    @property
    def size(self) -> int:
        return len(self.names) * len(self.groups)

    @cached_property
    def blocks(self) -> list[slice]:
        """The runs of columns whose effects may be correlated."""
        blocks, start = [], 0
        for term in self.terms:
            stop = start + len(term.design.names)
            step = stop - start if term.is_correlated else 1
            blocks += [slice(at, at + step) for at in range(start, stop, step)]
            start = stop
        return blocks

    @property
    def texts(self) -> list[str]:
        """Each term as it could be typed."""
        return [self.term_text(*term) for term in self.terms]

    def term_text(self, design: Design, is_correlated: bool) -> str:
        left = [*([] if design.has_intercept else ["0"]), *map(design.text, design.terms)]
        bar = "|" if is_correlated or design.terms == ((),) else "||"
        return f"({' + '.join(left)} {bar} {self.groups.text})"

    @cached_property
    def inputs(self) -> list[str]:
        """The columns that give the levels."""
        scope = self.terms[0].design.scope
        return [name for each in self.groups.expressions for name in scope.inputs(each)]

    def positions(self, columns: Columns) -> Array:
        """Each row's level, or −1."""
        return self.groups.positions(self.terms[0].design.scope, columns)

    def dense(self, matrices: Sequence[CodedMatrix]) -> list[Array | None]:
        """Each column in full, from a matrix for each term. None stands for ones."""
        values: list[Array | None] = []
        for (design, _), matrix in zip(self.terms, matrices, strict=True):
            stored, contrasts = matrix.transposed(), design.layout.contrasts
            values += list(stored if contrasts is None else contrasts.T @ stored)
        return [None if np.all(column == 1) else column for column in values]


def learn_groupings(
    terms: Sequence[RandomTerm], learned: Design, parts: Blocks[Columns]
) -> tuple[Grouping, ...]:
    """From the most effects to the fewest, which is the order in which they are eliminated."""
    by_group: dict[frozenset[str], list[RandomTerm]] = {}
    for term in terms:
        by_group.setdefault(frozenset(each.node.key for each in term.group), []).append(term)
    groupings = sorted(_learned(by_group.values(), learned, parts), key=lambda each: -each.size)
    if (crossed := sum(grouping.size for grouping in groupings[1:])) > limits.CROSSED_EFFECTS:
        raise LimitError(
            f"Beside {groupings[0].name}, the largest group, there are {crossed:,} random effects "
            f"of {joined(each.name for each in groupings[1:])}; the limit is "
            f"{limits.CROSSED_EFFECTS:,}. Pool their rare levels, or leave a group or a slope out."
        )
    return tuple(groupings)


def _learned(
    by_group: Iterable[list[RandomTerm]], learned: Design, parts: Blocks[Columns]
) -> Iterator[Grouping]:
    for terms in by_group:
        groups = Groups.learn(terms[0].group, learned.scope, parts)
        varying = (Varying(learned.with_terms(term.terms), term.is_correlated) for term in terms)
        grouping = Grouping(groups, tuple(varying))
        _check(grouping)
        yield grouping


def _check(grouping: Grouping) -> None:
    name, group = grouping.name, grouping.groups.text
    if len(grouping.groups) < 2:
        raise DataError(
            f"{name!r} has only the level {listing(grouping.groups.index())} in the rows used, so "
            f"nothing shows how its levels vary. Leave out {joined(grouping.texts)}."
        )
    for column, count in Counter(grouping.names).items():
        if count > 1:
            raise FormulaError(
                f"{joined(grouping.texts)} give {name!r} more than one random {column}. A term has "
                f"an intercept unless it says 0, as in (1 | {group}) + (0 + x | {group})."
            )
    if len(grouping.names) > limits.RANDOM_COLUMNS:
        raise LimitError(
            f"{name!r} has {len(grouping.names):,} random effects for each level; the limit is "
            f"{limits.RANDOM_COLUMNS}. For a factor f of many levels, write (1 | {group}/f)."
        )
