"""A block of the design, stored as numeric columns plus factor codes."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
from scipy import sparse

from glmkit.arrays import Array, by_row

# Up to this many columns, a factor is quicker as dummies inside one block than as codes.
NARROW = 6


class Strand(NamedTuple):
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
    strands: tuple[Strand, ...]
    width: int

    def __len__(self) -> int:
        return int(self.dense.shape[1])

    def take(self, rows: Array | slice) -> "CodedMatrix":
        codes = {id(strand.codes): strand.codes[rows] for strand in self.strands}
        strands = tuple(
            Strand(codes[id(s.codes)], None if s.values is None else s.values[rows], s.at)
            for s in self.strands
        )
        return CodedMatrix(
            np.ascontiguousarray(self.dense[:, rows]), self.dense_at, strands, self.width
        )

    @staticmethod
    def stack(blocks: Sequence["CodedMatrix"]) -> "CodedMatrix":
        codes: dict[int, Array] = {}
        strands = []
        for parts in zip(*(block.strands for block in blocks), strict=True):
            shared = codes.setdefault(id(parts[0].codes), np.concatenate([s.codes for s in parts]))
            values = [s.values for s in parts if s.values is not None]
            strands.append(Strand(shared, np.concatenate(values) if values else None, parts[0].at))
        dense = np.concatenate([block.dense for block in blocks], axis=1)
        return CodedMatrix(dense, blocks[0].dense_at, tuple(strands), blocks[0].width)

    def unpacked(self) -> "CodedMatrix":
        """The form in which products are quickest. It is larger, so it lives for one block only."""
        if all(len(s.at) > NARROW and s.codes.dtype == np.intp for s in self.strands):
            return self
        narrow = [strand for strand in self.strands if len(strand.at) <= NARROW]
        wide = [strand for strand in self.strands if len(strand.at) > NARROW]
        dummies = [s.scale((s.codes == np.arange(1, len(s.at) + 1)[:, None]).T).T for s in narrow]
        codes = {id(strand.codes): strand.codes.astype(np.intp) for strand in wide}
        return CodedMatrix(
            np.concatenate([self.dense, *dummies]) if narrow else self.dense,
            np.concatenate([self.dense_at, *(strand.at for strand in narrow)]),
            tuple(strand._replace(codes=codes[id(strand.codes)]) for strand in wide),
            self.width,
        )

    def extended(self, combinations: Array) -> "CodedMatrix":
        """With the columns X·combinations added at the end."""
        count = combinations.shape[1]
        return CodedMatrix(
            np.concatenate([self.dense, self.dot(combinations).T]),
            np.concatenate([self.dense_at, self.width + np.arange(count)]),
            self.strands,
            self.width + count,
        )

    def absolute(self) -> "CodedMatrix":
        strands = tuple(
            s if s.values is None else s._replace(values=np.abs(s.values)) for s in self.strands
        )
        return CodedMatrix(np.abs(self.dense), self.dense_at, strands, self.width)

    def dot(self, coef: Array) -> Array:
        """X·coef, for one vector or several side by side."""
        product: Array = (coef[self.dense_at].T @ self.dense).T
        for strand in self.strands:
            table = np.zeros((len(strand.at) + 1, *coef.shape[1:]))
            table[1:] = coef[strand.at]
            product += strand.scale(table.take(strand.codes, axis=0))
        return product

    def tdot(self, values: Array) -> Array:
        """Xᵀ·values, for one vector or several side by side."""
        product = np.zeros((self.width, *values.shape[1:]))
        product[self.dense_at] = self.dense @ values
        for strand in self.strands:
            columns = np.atleast_2d(strand.scale(values).T)
            totals = np.column_stack([strand.totals(column) for column in columns])
            product[strand.at] = totals.reshape(len(strand.at), *values.shape[1:])
        return product

    def gram(self, weights: Array) -> Gram:
        """XᵀWX."""
        places = [(self.dense_at, self.dense_at)]
        if not self.strands:
            return Gram(self.width, places, [_weighted_square(self.dense, weights)])
        weighted = np.multiply(self.dense.T, weights[:, None], order="C")
        tables = [self.dense @ weighted]
        ones, starts = np.ones(len(self)), np.arange(len(self) + 1)
        for strand in self.strands if len(self.dense_at) else ():
            # One sparse product does a bincount for every numeric column, and frees the GIL.
            values = ones if strand.values is None else strand.values
            levels = sparse.csc_array(
                (values, strand.codes, starts), (len(strand.at) + 1, len(self))
            )
            places.append((strand.at, self.dense_at))
            tables.append((levels @ weighted)[1:])
        for left, right in combinations_with_replacement(self.strands, 2):
            values = left.scale(right.scale(weights))
            places.append((left.at, right.at))
            if left.codes is right.codes:
                tables.append(left.totals(values))
            else:
                shape = (len(left.at) + 1, len(right.at) + 1)
                cells = np.multiply(left.codes, shape[1], dtype=np.intp) + right.codes
                table = np.bincount(cells, values, shape[0] * shape[1])
                tables.append(table.reshape(shape)[1:, 1:])
        return Gram(self.width, places, tables)

    def quadratic(self, square: Array) -> Array:
        """xᵀ·square·x for each row x. `square` is symmetric."""
        inner = square[np.ix_(self.dense_at, self.dense_at)] @ self.dense
        entries = [self._entries(strand) for strand in self.strands]
        crossed = square[self.dense_at] if entries else square
        for columns, values in entries:
            inner += 2 * values * crossed[:, columns]
        total: Array = np.einsum("ij,ij->j", inner, self.dense)
        for left, right in combinations_with_replacement(entries, 2):
            total += (1 if left is right else 2) * left[1] * right[1] * square[left[0], right[0]]
        return total

    def to_sparse(self) -> sparse.csr_array:
        entries = [self._entries(strand) for strand in self.strands]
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
    def _entries(strand: Strand) -> tuple[Array, Array]:
        """Each row's column and value; the value is 0 where the row has no column."""
        columns = np.concatenate([strand.at[:1], strand.at])[strand.codes]
        return columns, strand.scale((strand.codes > 0).astype(float))


def _weighted_square(columns: Array, weights: Array) -> Array:
    """Where the weights have one sign, numpy sees A·Aᵀ and does half the work."""
    if weights.min() < 0 < weights.max():
        return np.asarray((columns * weights) @ columns.T)
    rooted = columns * np.sqrt(np.abs(weights))
    return np.asarray(rooted @ rooted.T * (-1.0 if weights.min() < 0 else 1.0))
