"""A block of the design, stored as numeric columns plus factor codes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import accumulate, combinations_with_replacement, pairwise
from operator import iadd
from typing import NamedTuple

import numpy as np
from scipy import sparse

from glmkit._util.arrays import Array, by_row

# Up to this many columns, a factor is quicker as dummies inside one block than as codes.
NARROW = 6
# Rows that are weighted at a time. A copy of the whole block would cost more than its product.
_STRIP = 4096


class CategoricalBlock(NamedTuple):
    """Columns of which each row has at most one: a factor's indicators, perhaps times a number.

    Code k > 0 puts the row's value in column `at[k - 1]`; code 0 puts it nowhere.
    """

    codes: Array
    values: Array | None
    at: Array

    def scale(self, values: Array) -> Array:
        return values if self.values is None else values * by_row(self.values, values)

    def totals(self, values: Array) -> Array:
        return np.bincount(self.codes, values, len(self.at) + 1)[1:]


class Gram(NamedTuple):
    """XᵀWX as cross-tables, which are cheap to add. A 1-D table is a diagonal."""

    width: int
    places: list[tuple[Array, Array]]
    tables: list[Array]

    def merge(self, other: "Gram") -> "Gram":
        return self._replace(tables=[a + b for a, b in zip(self.tables, other.tables, strict=True)])

    def matrix(self) -> Array:
        if len(self.tables) == 1 and self.places[0][0].tolist() == [*range(self.width)]:
            return self.tables[0]
        gram = np.zeros((self.width, self.width))
        for (left, right), table in zip(self.places, self.tables, strict=True):
            rows = left if table.ndim == 1 else left[:, None]
            gram[rows, right] = table
            if left is not right:
                gram[right, rows] = table
        return gram


@dataclass(frozen=True)
class CodedMatrix:
    """`dense` holds one numeric column per row of its array, for the columns `dense_at`."""

    dense: Array
    dense_at: Array
    categorical: tuple[CategoricalBlock, ...]
    width: int

    @classmethod
    def ones(cls, rows: int) -> "CodedMatrix":
        """An intercept alone."""
        return cls(np.ones((1, rows)), np.zeros(1, dtype=np.intp), (), 1)

    @classmethod
    def of_codes(cls, blocks: Sequence[CategoricalBlock], rows: int) -> "CodedMatrix":
        """These blocks side by side, with no numeric column."""
        starts = [0, *accumulate(len(block.at) for block in blocks)]
        placed = (
            b._replace(at=np.arange(*ends))
            for b, ends in zip(blocks, pairwise(starts), strict=True)
        )
        return cls(np.zeros((0, rows)), np.zeros(0, dtype=np.intp), tuple(placed), starts[-1])

    def __len__(self) -> int:
        return int(self.dense.shape[1])

    def take(self, rows: Array | slice) -> "CodedMatrix":
        codes = {id(block.codes): block.codes[rows] for block in self.categorical}
        categorical = tuple(
            CategoricalBlock(codes[id(s.codes)], None if s.values is None else s.values[rows], s.at)
            for s in self.categorical
        )
        dense = self.dense.take(np.arange(len(self))[rows], axis=1)
        return CodedMatrix(dense, self.dense_at, categorical, self.width)

    @staticmethod
    def stack(blocks: Sequence["CodedMatrix"]) -> "CodedMatrix":
        codes: dict[int, Array] = {}
        categorical = []
        for parts in zip(*(block.categorical for block in blocks), strict=True):
            shared = codes.setdefault(id(parts[0].codes), np.concatenate([s.codes for s in parts]))
            values = [s.values for s in parts if s.values is not None]
            categorical.append(
                CategoricalBlock(shared, np.concatenate(values) if values else None, parts[0].at)
            )
        dense = np.concatenate([block.dense for block in blocks], axis=1)
        return CodedMatrix(dense, blocks[0].dense_at, tuple(categorical), blocks[0].width)

    def unpacked(self) -> "CodedMatrix":
        """The form in which products are quickest. It is larger, so it lives for one block only."""
        if all(len(s.at) > NARROW and s.codes.dtype == np.intp for s in self.categorical):
            return self
        narrow = [block for block in self.categorical if len(block.at) <= NARROW]
        wide = [block for block in self.categorical if len(block.at) > NARROW]
        dummies = [s.scale((s.codes == np.arange(1, len(s.at) + 1)[:, None]).T).T for s in narrow]
        codes = {id(block.codes): block.codes.astype(np.intp) for block in wide}
        return CodedMatrix(
            np.concatenate([self.dense, *dummies]) if narrow else self.dense,
            np.concatenate([self.dense_at, *(block.at for block in narrow)]),
            tuple(block._replace(codes=codes[id(block.codes)]) for block in wide),
            self.width,
        )

    def extended(self, combinations: Array) -> "CodedMatrix":
        """With the columns X·combinations added at the end."""
        count = combinations.shape[1]
        return CodedMatrix(
            np.concatenate([self.dense, self.dot(combinations).T]),
            np.concatenate([self.dense_at, self.width + np.arange(count)]),
            self.categorical,
            self.width + count,
        )

    def beside(self, other: "CodedMatrix") -> "CodedMatrix":
        """With the columns of `other` added at the end."""
        moved = (block._replace(at=block.at + self.width) for block in other.categorical)
        return CodedMatrix(
            np.concatenate([self.dense, other.dense]),
            np.concatenate([self.dense_at, other.dense_at + self.width]),
            (*self.categorical, *moved),
            self.width + other.width,
        )

    def select(self, columns: Array) -> "CodedMatrix":
        """Only the columns at these sorted positions."""
        if len(columns) == self.width:
            return self
        place = np.full(self.width, -1)
        place[columns] = np.arange(len(columns))
        categorical = []
        for block in self.categorical:
            if (kept := place[block.at] >= 0).all():
                categorical.append(block._replace(at=place[block.at]))
            elif kept.any():
                codes = np.append(0, np.cumsum(kept) * kept)[block.codes]
                categorical.append(CategoricalBlock(codes, block.values, place[block.at[kept]]))
        kept = place[self.dense_at] >= 0
        dense_at = place[self.dense_at[kept]]
        return CodedMatrix(self.dense[kept], dense_at, tuple(categorical), len(columns))

    def squared_deviations(self, weights: Array, means: Array) -> Array:
        """Σ w·(x − mean)² for each column. Numeric columns lose no digits to a large mean."""
        totals = np.zeros(self.width)
        deviations = self.dense - means[self.dense_at, None]
        totals[self.dense_at] = np.square(deviations, out=deviations) @ weights
        for block in self.categorical:
            values = block.scale(np.ones(len(self))) - np.append(0.0, means[block.at])[block.codes]
            elsewhere = np.maximum(weights.sum() - block.totals(weights), 0.0)
            totals[block.at] = block.totals(weights * values**2) + elsewhere * means[block.at] ** 2
        return totals

    def absolute(self) -> "CodedMatrix":
        categorical = tuple(
            s if s.values is None else s._replace(values=np.abs(s.values)) for s in self.categorical
        )
        return CodedMatrix(np.abs(self.dense), self.dense_at, categorical, self.width)

    def dot(self, coef: Array) -> Array:
        """X·coef, for one vector or several side by side."""
        product: Array = (coef[self.dense_at].T @ self.dense).T
        for block in self.categorical:
            table = np.zeros((len(block.at) + 1, *coef.shape[1:]))
            table[1:] = coef[block.at]
            product += block.scale(table.take(block.codes, axis=0))
        return product

    def tdot(self, values: Array) -> Array:
        """Xᵀ·values, for one vector or several side by side."""
        product = np.zeros((self.width, *values.shape[1:]))
        product[self.dense_at] = (values.T @ self.dense.T).T  # the quicker way round for BLAS
        for block in self.categorical:
            columns = np.atleast_2d(block.scale(values).T)
            totals = np.column_stack([block.totals(column) for column in columns])
            product[block.at] = totals.reshape(len(block.at), *values.shape[1:])
        return product

    def gram(self, weights: Array) -> Gram:
        """XᵀWX."""
        places = [(self.dense_at, self.dense_at)]
        if not self.categorical:
            return Gram(self.width, places, [_weighted_square(self.dense, weights)])
        weighted = np.multiply(self.dense.T, weights[:, None], order="C")
        tables = [self.dense @ weighted]
        ones, starts = np.ones(len(self)), np.arange(len(self) + 1)
        for block in self.categorical if len(self.dense_at) else ():
            # One sparse product does a bincount for every numeric column, and frees the GIL.
            values = ones if block.values is None else block.values
            levels = sparse.csc_array((values, block.codes, starts), (len(block.at) + 1, len(self)))
            places.append((block.at, self.dense_at))
            tables.append((levels @ weighted)[1:])
        for left, right in combinations_with_replacement(self.categorical, 2):
            values = left.scale(right.scale(weights))
            places.append((left.at, right.at))
            if left.codes is right.codes:
                tables.append(left.totals(values))
            else:
                tables.append(_cross_table(left, right, values))
        return Gram(self.width, places, tables)

    def cross(self, other: "CodedMatrix", weights: Array) -> Array:
        """XᵀWZ, where Z is another design on the same rows."""
        product = np.zeros((self.width, other.width))
        if len(other.dense):
            product[:, other.dense_at] = self.tdot((other.dense * weights).T)
        for right in other.categorical:
            values = right.scale(weights)
            for at, column in zip(self.dense_at, self.dense, strict=True):
                product[at, right.at] = right.totals(column * values)
            for left in self.categorical:
                product[np.ix_(left.at, right.at)] = _cross_table(left, right, left.scale(values))
        return product

    def quadratic(self, square: Array) -> Array:
        """xᵀ·square·x for each row x. `square` is symmetric."""
        inner = square[np.ix_(self.dense_at, self.dense_at)] @ self.dense
        entries = [self.entries(block) for block in self.categorical]
        crossed = square[self.dense_at] if entries else square
        for columns, values in entries:
            inner += 2 * values * crossed[:, columns]
        total: Array = np.einsum("ij,ij->j", inner, self.dense)
        for left, right in combinations_with_replacement(entries, 2):
            total += (1 if left is right else 2) * left[1] * right[1] * square[left[0], right[0]]
        return total

    def transposed(self) -> Array:
        """Xᵀ in full."""
        result = np.zeros((self.width, len(self)))
        result[self.dense_at] = self.dense
        for block in self.categorical:
            columns, values = self.entries(block)
            result[columns, np.arange(len(self))] += values
        return result

    def to_sparse(self) -> sparse.csr_array:
        entries = [self.entries(block) for block in self.categorical]
        columns = np.vstack(
            [np.broadcast_to(self.dense_at[:, None], self.dense.shape), *(e[0] for e in entries)]
        )
        values = np.vstack([self.dense, *(e[1] for e in entries)])
        starts = np.arange(len(self) + 1) * len(values)
        shape = (len(self), self.width)
        matrix = sparse.csr_array((values.T.ravel(), columns.T.ravel(), starts), shape=shape)
        matrix.eliminate_zeros()
        return matrix

    @staticmethod
    def entries(block: CategoricalBlock) -> tuple[Array, Array]:
        """Each row's column and value; the value is 0 where the row has no column."""
        columns = np.concatenate([block.at[:1], block.at])[block.codes]
        return columns, block.scale((block.codes > 0).astype(float))


def _cross_table(left: CategoricalBlock, right: CategoricalBlock, values: Array) -> Array:
    shape = (len(left.at) + 1, len(right.at) + 1)
    cells = np.multiply(left.codes, shape[1], dtype=np.intp) + right.codes
    return np.bincount(cells, values, shape[0] * shape[1]).reshape(shape)[1:, 1:]


def _weighted_square(columns: Array, weights: Array) -> Array:
    """Where the weights have one sign, numpy sees A·Aᵀ and does half the work."""
    if not weights.min() < 0:
        roots = np.sqrt(weights)
        strips = (slice(start, start + _STRIP) for start in range(0, len(roots), _STRIP))
        rooted = (columns[:, strip] * roots[strip] for strip in strips)
        return np.asarray(reduce(iadd, (each @ each.T for each in rooted)))
    if weights.max() > 0:
        return np.asarray((columns * weights) @ columns.T)
    return -_weighted_square(columns, -weights)
