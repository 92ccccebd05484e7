"""The design as plain data: what a formula has learned, applied to any block of rows."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import compress, product
from typing import NamedTuple

import numpy as np

from glmkit._util.arrays import Array, quiet
from glmkit.data.columns import Columns, Labels, Level
from glmkit.data.text import as_numbers, look_alikes
from glmkit.errors import DataError, listing, nearest, quote
from glmkit.formula.coding import Coding, Layout, is_smooth_term, lay_out, reference_position
from glmkit.formula.derivative import differentiate, undefined_slope
from glmkit.formula.dual import Dual
from glmkit.formula.factors import Factor, level_positions
from glmkit.formula.forward import just_above
from glmkit.formula.scope import Scope
from glmkit.formula.terms import Expression, Term
from glmkit.formula.undefined import UnlistedError
from glmkit.linalg.basis import Basis
from glmkit.linalg.coded import CategoricalBlock, CodedMatrix

Values = dict[str, Array]
#: Sums of squares beyond these are too near the ends of floating point to solve with.
_LARGEST_SQUARE = 1e300
_SMALLEST_SQUARE = 1e-290


class Curve(NamedTuple):
    """A smooth, or its curve for one level of a factor. Each has its own smoothness."""

    name: str
    term: Term
    level: Level | None
    #: Its columns of the design, and those of them that are under the penalty.
    columns: range
    wiggles: range


@dataclass(frozen=True)
class Design:
    scope: Scope
    factors: Mapping[str, Factor]
    terms: tuple[Term, ...]
    offsets: tuple[Expression, ...] = ()
    #: The terms under a penalty. Their factors have a column for every level.
    penalized: frozenset[Term] = frozenset()

    @cached_property
    def layout(self) -> Layout:
        return lay_out(self.terms, self.factors, self.penalized)

    @property
    def names(self) -> tuple[str, ...]:
        return self.layout.names

    @property
    def has_intercept(self) -> bool:
        return () in self.terms

    @property
    def basis(self) -> Basis:
        return Basis(len(self.names), self.layout.contrasts)

    @property
    def ordered_terms(self) -> list[Term]:
        """Without the intercept, as R lists them: as typed, lower orders first."""
        return sorted(filter(None, self.terms), key=len)

    @cached_property
    def variables(self) -> list[str]:
        """The columns that the predictors read."""
        return list(dict.fromkeys(name for term in self.terms for name in self.inputs(term)))

    @cached_property
    def open_factors(self) -> frozenset[str]:
        """Those with no reference level in any term. A level that they never saw has no effect."""
        if not self.penalized:
            return frozenset()
        closed = {name for term in self.terms if term not in self.penalized for name in term}
        return frozenset(filter(self.is_by_level, self.factors.keys() - closed))

    @cached_property
    def curves(self) -> tuple[Curve, ...]:
        curves = []
        for term in filter(self.is_smooth, self.terms):
            smooth, span = self.factors[term[0]], self.layout.spans[term]
            for at, level in enumerate(self.factors[term[-1]].levels or [None]):
                name = ":".join(term) + ("" if level is None else f"[{level}]")
                columns = span[at * smooth.width : (at + 1) * smooth.width]
                curves.append(Curve(name, term, level, columns, columns[-smooth.wiggles :]))
        return tuple(curves)

    def is_smooth(self, term: Term) -> bool:
        return is_smooth_term(term, self.factors)

    def text(self, term: Term) -> str:
        """A term as it could be typed."""
        texts = [self.factors[name].expression.text for name in term]
        if self.is_smooth(term) and len(term) == 2:
            return f"{texts[0][:-1]}, by={texts[1]})"
        return ":".join(texts) or "1"

    def is_by_level(self, name: str) -> bool:
        """Whether a factor's columns are indicators of its levels, and not numbers or contrasts."""
        return reference_position(self.factors[name]) is not None

    def inputs(self, term: Term) -> list[str]:
        """The columns that one term reads."""
        read = (self.scope.inputs(self.factors[name].expression) for name in term)
        return list(dict.fromkeys(name for names in read for name in names))

    def with_terms(self, terms: Sequence[Term]) -> "Design":
        factors = {name: self.factors[name] for term in terms for name in term}
        return replace(self, factors=factors, terms=tuple(terms))

    def block_size(self) -> int:
        """Rows per block: enough to dwarf its cross-tables, few enough to stay in cache."""
        shapes = [group.places.shape for group in self.layout.groups]
        vectors = sum(count * min(cells, 3) for count, cells in shapes)
        sizes = [count * cells for count, cells in shapes if cells > 1]
        tables = (sum(sizes) ** 2 - sum(size**2 for size in sizes)) // 2
        floor = 50_000 if max(sizes, default=0) > 6 else 4096
        return int(
            min(
                max(700_000 // max(vectors, 1), floor, tables // 2),
                2**20,
                max(4096, 2**23 // max(vectors, 1)),
            )
        )

    def values(self, columns: Columns, unseen: str = "error") -> Values:
        """Each factor on these rows: floats, or positions among its levels (−1 if unseen)."""
        values = {}
        for name, factor in self.factors.items():
            if factor.levels is None:
                value = self.scope.evaluate(factor.expression, columns)
                values[name] = as_numbers(value, name, columns, "the model")
            else:
                values[name] = self._positions(factor, columns, unseen)
        return values

    def _positions(self, factor: Factor, columns: Columns, unseen: str) -> Array:
        """A value outside cut()'s bands or factor()'s levels counts as an unseen level."""
        try:
            labels = self.scope.labels(factor.expression, columns)
        except UnlistedError as error:
            if unseen == "error":
                raise DataError(
                    f'{error} To predict it anyway, pass unseen="reference" or unseen="nan".'
                ) from None
            codes = np.full(len(columns), -1)
            if (listed := ~error.rows).any():
                codes[listed] = self._positions(factor, columns.take(listed), unseen)
            return codes
        return _codes(factor, labels, columns, unseen, factor.name in self.open_factors)

    def offset(self, columns: Columns) -> Array | None:
        parts = [
            self.scope.require_finite(
                offset, np.asarray(self.scope.evaluate(offset, columns)), columns
            )
            for offset in self.offsets
        ]
        return reduce(np.add, parts) if parts else None

    def matrix(self, columns: Columns, values: Values | None = None) -> CodedMatrix:
        values = self.values(columns) if values is None else values
        dense_at, plan = self._plan
        dense, blocks, row = np.empty((len(dense_at), len(columns))), [], 0
        for numeric, categorical, places in plan:
            products = _products([values[name] for name in numeric])
            if categorical:
                codes = _cells(categorical, values)
                blocks += [
                    CategoricalBlock(codes, v, at) for v, at in zip(products, places, strict=True)
                ]
                continue
            for value in products:
                dense[row], row = 1.0 if value is None else value, row + 1
        squares = [
            np.einsum("ij,ij->i", dense, dense),
            [s.values @ s.values for s in blocks if s.values is not None],
        ]
        sizes = np.concatenate(squares)
        overflowed = not (sizes < _LARGEST_SQUARE).all()
        if overflowed or (sizes < _SMALLEST_SQUARE).any():
            self._check_numbers(values, columns, overflowed)
        return CodedMatrix(dense, dense_at, tuple(blocks), self.layout.stored)

    @quiet
    def slope_matrix(
        self, columns: Columns, variable: str, values: Values | None = None
    ) -> CodedMatrix:
        """d(row of `matrix`)/d(variable), laid out alike.

        Categorical factors are held, except at a corner such as that of I(x > 3):I(x - 3).
        """
        values = self.values(columns) if values is None else values
        duals, above = {}, {}
        for name, factor in self.factors.items():
            if factor.levels is None:
                duals[name], above[name] = differentiate(
                    self.scope, factor.expression, columns, variable, values[name]
                )
        dense_at, plan = self._plan
        dense = []
        blocks = []
        for numeric, categorical, places in plan:
            held = _cells(categorical, values) if categorical else None
            choices, risen = (
                product(*(each[name].columns() for name in numeric[::-1]))
                for each in (duals, above)
            )
            for chosen, beyond, at in zip(choices, risen, places, strict=True):
                slope, codes = np.zeros(len(columns)), held
                if any(dual.moving.any() for dual in (*chosen, *beyond)):
                    now, then = reduce(Dual.times, chosen), reduce(Dual.times, beyond)
                    corner = (now.value == 0) & (then.value == 0)
                    slope = np.where(corner, then.slope, now.slope)
                    if held is not None and corner.any():
                        moved = self._levels_above(categorical, columns, variable, values)
                        codes = np.where(corner, _cells(categorical, moved), held)
                if codes is not None:
                    slope = np.where(codes > 0, slope, 0.0)
                if not np.isfinite(slope).all():
                    position = int(np.isfinite(slope).argmin())
                    steepest = max(numeric, key=lambda name: duals[name].steepness(position))
                    expression = self.factors[steepest].expression
                    raise undefined_slope(self.scope, expression, columns, variable, position)
                if codes is None:
                    dense.append(slope)
                else:
                    blocks.append(CategoricalBlock(codes, slope, at))
        stacked = np.array(dense).reshape(len(dense_at), len(columns))
        return CodedMatrix(stacked, dense_at, tuple(blocks), self.layout.stored)

    def _levels_above(
        self, codings: list[Coding], columns: Columns, variable: str, values: Values
    ) -> Values:
        """`values`, with the levels that the least rise in the variable leads to."""
        moved = dict(values)
        for factor in (coding.factor for coding in codings):
            if self.scope.varies(factor.expression.node, variable):
                with suppress(ValueError):  # the variable is a code, or cannot rise
                    found = self._positions(factor, just_above(columns, variable), "nan")
                    moved[factor.name] = np.where(found < 0, values[factor.name], found)
        return moved

    @cached_property
    def _plan(self) -> tuple[Array, list[tuple[list[str], list[Coding], list[Array]]]]:
        plan, dense_at = [], list[int]()
        for group in self.layout.groups:
            numeric = [c.factor.name for c in group.codings if c.factor.levels is None]
            categorical = [c for c in group.codings if c.factor.levels is not None]
            plan.append((numeric, categorical, list(group.places)))
            dense_at += [] if categorical else group.places[:, 0].tolist()
        return np.array(dense_at, dtype=np.intp), plan

    def _check_numbers(self, values: Values, columns: Columns, overflowed: bool) -> None:
        sizes = {}
        for name, factor in self.factors.items():
            if factor.levels is None:
                finite = self.scope.require_finite(factor.expression, values[name], columns)
                sizes[name] = np.abs(finite).max(initial=0.0)
        extreme = (
            [max(sizes, key=lambda name: sizes[name])]
            if overflowed
            else [n for n in sizes if 0 < sizes[n] < math.sqrt(_SMALLEST_SQUARE)]
        )
        if extreme and (overflowed or len(columns) > 1):
            raise DataError(
                f"{extreme[0]!r} reaches {quote(sizes[extreme[0]])}, a size whose square floating "
                "point cannot hold. Rescale the column."
            )


def _codes(factor: Factor, labels: Labels, columns: Columns, unseen: str, is_open: bool) -> Array:
    assert factor.levels is not None
    if labels.levels == factor.levels:
        return labels.codes
    positions = level_positions(labels.levels, factor.levels)
    codes = positions.astype(np.min_scalar_type(-len(factor.levels) - 1))[labels.codes]
    if unseen != "error" or codes.min(initial=0) >= 0:
        return np.asarray(codes)
    refused = positions < 0
    if is_open:  # but a known level that is spelt another way must not lose its effect
        alike = look_alikes([*factor.levels, *compress(labels.levels, refused)])
        known = set(factor.levels)
        misspelt = {level for group in alike if not known.isdisjoint(group) for level in group}
        refused &= np.array([level in misspelt for level in labels.levels])
    if refused[labels.codes].any():
        at = int(refused[labels.codes].argmax())
        level = labels.levels[labels.codes[at]]
        raise DataError(
            f"Column {factor.name!r} has {quote(level)} in {columns.where(at)}, a level that the "
            f"model never saw.{nearest(level, factor.levels)} It knows {listing(factor.levels)}. "
            'Correct the row, or pass unseen="reference" or unseen="nan".'
        )
    return np.asarray(codes)


def _products(factors: list[Array]) -> list[Array | None]:
    """Every product of one column from each factor, the first varying fastest."""
    if not factors:
        return [None]
    if len(factors) == 1 and factors[0].ndim == 1:
        return [factors[0]]
    columns = [np.ascontiguousarray(np.atleast_2d(factor.T)) for factor in factors[::-1]]
    return [reduce(np.multiply, chosen) for chosen in product(*columns)]


def _cells(codings: list[Coding], values: Values) -> Array:
    """One code for a combination of levels: 0 if any is omitted or unseen, else from 1 up."""
    if len(codings) == 1 and codings[0].omitted == 0:
        return values[codings[0].factor.name]
    cells, present, stride = np.ones(1, dtype=np.intp), np.ones(1, dtype=bool), 1
    for coding in codings:
        codes = values[coding.factor.name].astype(np.intp)
        if coding.omitted is not None:
            present = present & (codes != coding.omitted)
            codes -= codes > coding.omitted
        else:
            present = present & (codes >= 0)
        cells, stride = cells + codes * stride, stride * coding.stored
    size = math.prod(coding.stored for coding in codings)
    return np.asarray(cells * present).astype(np.min_scalar_type(-size - 1))
