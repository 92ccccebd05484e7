"""Which columns each term gets, and their names: patsy's rules, without its dense matrices."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import product
from typing import Any

import numpy as np
import patsy
from scipy import sparse

from glmkit._util import limits
from glmkit._util.arrays import Array
from glmkit.errors import FormulaError, LimitError
from glmkit.formula.factors import Factor, find_level
from glmkit.formula.patsy_internals import pick_contrasts_for_term
from glmkit.formula.terms import Term


@dataclass(frozen=True)
class Coding:
    """How one factor enters one group of columns.

    A level's indicator is stored unless it is `omitted`. With a `matrix`, every indicator is
    stored, and the matrix turns them into the design's columns.
    """

    factor: Factor
    suffixes: Sequence[str]
    omitted: int | None = None
    matrix: Array | None = None

    @property
    def stored(self) -> int:
        return len(self.suffixes) if self.matrix is None else len(self.matrix)


@dataclass(frozen=True)
class Group:
    """The product of some factors' codings. The first factor varies fastest, as in patsy."""

    codings: tuple[Coding, ...]
    #: The first of its stored columns.
    start: int

    @cached_property
    def places(self) -> Array:
        """Its stored columns, by combination of numeric columns (rows) and cell of levels."""
        sizes = [coding.stored for coding in self.codings]
        stored = np.arange(self.start, self.start + math.prod(sizes))
        numeric = [at for at, coding in enumerate(self.codings) if coding.factor.levels is None]
        if len(numeric) == len(sizes):
            return stored[:, None]
        grid = stored.reshape(sizes, order="F")
        axes = [*numeric, *(at for at in range(len(sizes)) if at not in numeric)]
        count = math.prod(sizes[at] for at in numeric)
        return np.ascontiguousarray(grid.transpose(axes).reshape((count, -1), order="F"))


@dataclass(frozen=True)
class Layout:
    names: tuple[str, ...]
    groups: tuple[Group, ...]
    #: Each term's columns of the design.
    spans: dict[Term, range]
    stored: int
    #: From stored columns to the design's; None when they are the same.
    contrasts: sparse.csr_array | None


def lay_out(
    terms: Sequence[Term], factors: Mapping[str, Factor], penalized: Collection[Term] = ()
) -> Layout:
    plan = _plan(terms, factors, penalized)
    _refuse_if_too_wide(plan, factors)
    names: list[str] = []
    groups, spans, stored = [], {}, 0
    for term, subterms in plan.items():
        first = len(names)
        for subterm in subterms:
            own = [factors[name] for name in subterm]
            if is_smooth_term(term, factors):  # a curve for each level, whatever its contrasts
                own = [replace(factor, contrast=None) for factor in own]
            codings = tuple(map(_coding, own, subterm.values()))
            labelled = (
                [coding.factor.name + suffix for suffix in coding.suffixes]
                for coding in codings[::-1]
            )
            names += [":".join(parts[::-1]) or "Intercept" for parts in product(*labelled)]
            groups.append(Group(codings, stored))
            stored += math.prod(coding.stored for coding in codings)
        spans[term] = range(first, len(names))
    if len(set(names)) < len(names):
        twice = next(name for at, name in enumerate(names) if name in names[:at])
        raise FormulaError(
            f"Two coefficients would both be named {twice!r}. Rename the column or level."
        )
    return Layout(tuple(names), tuple(groups), spans, stored, _contrasts(groups))


def is_smooth_term(term: Term, factors: Mapping[str, Factor]) -> bool:
    """Its first factor is the smooth, and any other is its `by` variable."""
    return bool(term and factors[term[0]].wiggles)


def _plan(
    terms: Sequence[Term], factors: Mapping[str, Factor], penalized: Collection[Term]
) -> dict[Term, list[dict[str, bool]]]:
    """For each term, its groups of factors, each marked True if it keeps all its levels."""
    numeric = {name for name, factor in factors.items() if factor.levels is None}
    buckets: dict[frozenset[str], list[Term]] = {frozenset(): []}
    for term in terms:
        buckets.setdefault(frozenset(numeric.intersection(term)), []).append(term)
    plan = {}
    for shared, bucket in buckets.items():
        used: set[Any] = set()
        for term in sorted(bucket, key=len):
            if is_smooth_term(term, factors):
                plan[term] = [dict.fromkeys(term, True)]
                continue
            if term in penalized:  # a penalty identifies every level, unless contrasts were given
                plan[term] = [
                    {name: reference_position(factors[name]) is not None for name in term}
                ]
                continue
            only_numbers = len(bucket) == 1 and len(shared) == len(term)
            picks = (
                [{}] if only_numbers else pick_contrasts_for_term(patsy.Term(term), numeric, used)
            )
            plan[term] = [
                {name: pick.get(name, True) for name in term if name in numeric or name in pick}
                for pick in picks
            ]
    return plan


def _refuse_if_too_wide(
    plan: Mapping[Term, list[dict[str, bool]]], factors: Mapping[str, Factor]
) -> None:
    def size(name: str, full: bool) -> int:
        factor = factors[name]
        return (
            factor.width
            if factor.levels is None
            else len(factor.levels) - (not full and not factor.contrast)
        )

    widths = {
        term: sum(math.prod(size(*pair) for pair in subterm.items()) for subterm in subterms)
        for term, subterms in plan.items()
    }
    if sum(widths.values()) > limits.COEFFICIENTS:
        widest = max(widths, key=lambda term: widths[term])
        raise LimitError(
            f"The model has {sum(widths.values()):,} coefficients; the limit is "
            f"{limits.COEFFICIENTS:,}. The term {':'.join(widest)!r} alone has {widths[widest]:,}. "
            "Leave out an id column, or pool rare levels."
        )


def reference_position(factor: Factor) -> int | None:
    """The level that treatment coding leaves out; None under other codings."""
    contrast = factor.contrast or {"kind": "Treatment", "argument": None}
    if factor.levels is None or contrast["kind"] != "Treatment":
        return None
    given, count = contrast["argument"], len(factor.levels)
    if given is None:
        return 0
    if given not in factor.levels and isinstance(given, int) and -count <= given < count:
        return given % count  # patsy also takes a position
    return factor.levels.index(find_level(given, factor.levels, factor.name))


def _coding(factor: Factor, full: bool) -> Coding:
    levels = factor.levels
    if levels is None:
        return Coding(
            factor, [f"[{at}]" for at in range(factor.width)] if factor.width > 1 else [""]
        )
    if (omitted := reference_position(factor)) is not None:
        if full:
            return Coding(factor, [f"[{level}]" for level in levels])
        return Coding(factor, [f"[T.{x}]" for at, x in enumerate(levels) if at != omitted], omitted)
    if len(levels) > limits.CONTRAST_LEVELS:
        raise LimitError(
            f"{factor.name} has {len(levels):,} levels; contrasts other than Treatment allow "
            f"{limits.CONTRAST_LEVELS:,}."
        )
    assert factor.contrast is not None
    try:
        coded = _contrast_matrix(factor.contrast, list(levels), full)
    except patsy.PatsyError as error:
        raise FormulaError(f"Cannot code {factor.name}: {error.message}.") from None
    if len(coded.matrix) != len(levels) or not np.isfinite(coded.matrix).all():
        raise FormulaError(
            f"The contrast of {factor.name} needs a finite row for each of its {len(levels)} "
            "levels."
        )
    return Coding(factor, coded.column_suffixes, matrix=coded.matrix)


def _contrast_matrix(contrast: Mapping[str, Any], levels: list[Any], full: bool) -> Any:
    kind = contrast["kind"]
    argument = contrast["argument"]
    if kind == "matrix":
        matrix = np.asarray(argument, dtype=float)
        return patsy.ContrastMatrix(matrix, [f"[custom{at}]" for at in range(matrix.shape[1])])
    maker = {"Sum": patsy.Sum, "Helmert": patsy.Helmert, "Poly": patsy.Poly, "Diff": patsy.Diff}
    scheme = maker[kind]() if argument is None else maker[kind](argument)
    return scheme.code_with_intercept(levels) if full else scheme.code_without_intercept(levels)


def _contrasts(groups: Sequence[Group]) -> sparse.csr_array | None:
    if all(coding.matrix is None for group in groups for coding in group.codings):
        return None
    blocks = []
    for group in groups:
        parts = [
            sparse.eye_array(c.stored) if c.matrix is None else sparse.csr_array(c.matrix)
            for c in group.codings
        ]
        blocks.append(
            reduce(lambda fast, slow: sparse.kron(slow, fast), parts, sparse.eye_array(1))
        )
    return sparse.csr_array(sparse.block_diag(blocks))
