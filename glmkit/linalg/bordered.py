"""The information of random effects, whose largest group is block diagonal with a border.

With effects b = Λu, where u is standard normal, the matrix to factor is ΛᵀGΛ + I. The largest
group, the lead, is eliminated a level at a time, and only what is left is a dense matrix. Its last
columns may have no prior, and then get neither a Λ nor a 1.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from glmkit._util.arrays import Array
from glmkit.linalg.cholesky import Cholesky
from glmkit.linalg.coded import CodedMatrix

# A border with this share of its cells filled is quicker as a dense matrix.
_FULL_ENOUGH = 0.03
_SMALL = 100_000
_ENTRIES_AT_ONCE = 2_000_000


class Component(NamedTuple):
    """Effects that share a covariance: `width` columns, each with a run of `levels` effects."""

    start: int
    width: int
    levels: int

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + self.width * self.levels)

    def of(self, values: Array) -> Array:
        """Its entries along the first axis, with a row for each column."""
        return values[self.span].reshape(self.width, -1)


def times(components: Sequence[Component], roots: Sequence[Array], values: Array) -> Array:
    """Λ·values, where each component has its own root. Any further entries stay as they are."""
    result = np.array(values, order="C")
    for component, root in zip(components, roots, strict=True):
        own = result[component.span]
        own[...] = (root @ component.of(result)).reshape(own.shape)
    return result


@dataclass(frozen=True)
class Bordered:
    #: Of the lead, with axes (level, column, column).
    blocks: Array
    #: Between the lead and the rest. Dense or sparse.
    border: Any
    rest: Array

    @classmethod
    def of(cls, blocks: Array, borders: Sequence[Any], rest: Array) -> "Bordered":
        """With the pieces of the border side by side, in the form that suits them."""
        cells = blocks.shape[0] * blocks.shape[1] * len(rest)
        if cells < _SMALL or sum(piece.size for piece in borders) > _FULL_ENOUGH * cells:
            filled = [dense(piece) for piece in borders if piece.shape[1]] or [borders[0]]
            return cls(blocks, filled[0] if len(filled) == 1 else np.hstack(filled), rest)
        pieces = [sparse.csr_array(piece) for piece in borders]
        return cls(blocks, sparse.csr_array(sparse.hstack(pieces)), rest)

    @property
    def lead(self) -> int:
        """How many effects the lead has."""
        return int(self.border.shape[0])

    def diagonal(self) -> Array:
        return np.append(np.einsum("lii->il", self.blocks), self.rest.diagonal())

    def dot(self, vector: Array) -> Array:
        lead, rest = vector[: self.lead], vector[self.lead :]
        first = _by_level(self.blocks, lead) + self.border @ rest
        return np.append(first, self.border.T @ lead + self.rest @ rest)

    def head(self, size: int) -> "Bordered":
        """Its first rows and columns, which hold the lead."""
        count = size - self.lead
        return Bordered(self.blocks, self.border[:, :count], self.rest[:count, :count])

    def beside_head(self, size: int) -> Array:
        """The other columns of those rows."""
        count = size - self.lead
        return np.vstack([dense(self.border[:, count:]), self.rest[:count, count:]])

    def factor(self, components: Sequence[Component], roots: Sequence[Array]) -> "Factored | None":
        """None if ΛᵀGΛ + I is not positive definite."""
        count = sum(component.start < self.lead for component in components)
        lead_root = _block_diagonal(roots[:count]) if count else np.ones((1, 1))
        blocks = lead_root.T @ self.blocks @ lead_root + np.eye(len(lead_root))
        if (half := _inverse_roots(blocks)) is None:
            return None
        whitener = half @ lead_root.T
        eliminated = _by_level(whitener, self.border)
        others = [each._replace(start=each.start - self.lead) for each in components[count:]]
        transposed = [root.T for root in roots[count:]]
        schur = self.rest - dense(eliminated.T @ eliminated)
        schur = times(others, transposed, times(others, transposed, schur).T)
        with_prior = np.arange(others[-1].span.stop if others else 0)
        schur[with_prior, with_prior] += 1
        if (rest := Cholesky.of(schur)) is None:
            return None
        return Factored(half, whitener, eliminated, others, roots[count:], rest)


@dataclass(frozen=True)
class Factored:
    #: For each level of the lead, the inverse of its Cholesky factor, and that times Λᵀ.
    half: Array
    whitener: Array
    #: The border, times the whitener.
    eliminated: Any
    #: The components of the rest, placed within it, and their roots.
    others: Sequence[Component]
    roots: Sequence[Array]
    rest: Cholesky

    @property
    def log_determinant(self) -> float:
        lead = -2 * np.log(np.einsum("lii->il", self.half)).sum()
        return float(lead + self.rest.log_determinant)

    def solve(self, right: Array) -> Array:
        count = self.eliminated.shape[0]
        lead = _by_level(self.half, right[:count])
        carried = times(self.others, [root.T for root in self.roots], self.eliminated.T @ lead)
        rest = self.rest.solve(right[count:] - carried)
        lead -= self.eliminated @ times(self.others, self.roots, rest)
        return np.concatenate([_by_level(self.half.transpose(0, 2, 1), lead), rest])

    # Those entries of the inverse that are wanted. The lead's are dense, so none is formed whole.

    @cached_property
    def rest_inverse(self) -> Array:
        return self.rest.inverse()

    def inverse_blocks(self, component: Component) -> Array:
        """The covariance of u at each level, with axes (level, column, column)."""
        count = self.eliminated.shape[0]
        if component.start < count:
            first = component.start // component.levels
            own = self.half[:, :, first : first + component.width]
            return np.asarray(own.transpose(0, 2, 1) @ self._inflation @ own)
        places = component.of(np.arange(-count, len(self.rest_inverse))).T
        return np.asarray(self.rest_inverse[places[:, :, None], places[:, None, :]])

    def row_variances(self, expand: Callable[[Array], Array] = np.asarray) -> "RowVariances":
        """`expand` takes the rest's entries, along the first axis, to its matrix's columns."""
        half_form = expand(self.rest_covariance).T
        product = None if self._product is None else expand(self._product.T).T
        pull = _Product(self.eliminated, half_form, product)
        return RowVariances(self.whitener, self._inflation, pull, expand(half_form))

    @cached_property
    def rest_covariance(self) -> Array:
        """The covariance of the rest's effects b."""
        return times(self.others, self.roots, times(self.others, self.roots, self.rest_inverse).T)

    @cached_property
    def _product(self) -> Array | None:
        return None if sparse.issparse(self.eliminated) else self.eliminated @ self.rest_covariance

    @cached_property
    def _inflation(self) -> Array:
        """For each level of the lead, I and what not knowing the rest adds to it."""
        levels, width, _ = self.half.shape
        if self._product is not None:
            shape = (width, levels, len(self.rest_covariance))
            added = np.einsum(
                "ilr,jlr->lij", *(m.reshape(shape) for m in (self.eliminated, self._product))
            )
            return np.asarray(added + np.eye(width))
        cells, product = (
            self.eliminated.tocoo(),
            _Product(self.eliminated, self.rest_covariance, None),
        )
        level, added = cells.row % levels, []
        for j in range(width):
            terms = cells.data * product.at(j * levels + level, cells.col)
            added.append(np.bincount(cells.row, terms, width * levels).reshape(width, levels))
        return np.asarray(np.transpose(added, (2, 0, 1)) + np.eye(width))


class _Product(NamedTuple):
    """left·right. If `left` is sparse, only the entries that are asked for are worked out."""

    left: Any
    right: Array
    whole: Array | None

    def block(self, rows: Array, columns: Array) -> Array:
        if self.whole is not None:
            return np.asarray(self.whole[:, columns].take(rows, axis=0))
        distinct, places = np.unique(rows, return_inverse=True)
        return np.asarray((self.left[distinct] @ self.right[:, columns])[places])

    def at(self, rows: Array, columns: Array) -> Array:
        if self.whole is not None:
            return np.asarray(self.whole[rows, columns])
        counts, result = np.diff(self.left.indptr)[rows], np.empty(len(rows))
        batch = np.cumsum(counts) // _ENTRIES_AT_ONCE
        for at in np.split(np.arange(len(rows)), np.flatnonzero(np.diff(batch)) + 1):
            own = self.left[rows[at]]
            own.data = own.data * self.right[own.indices, np.repeat(columns[at], counts[at])]
            result[at] = own.sum(axis=1)
        return result


@dataclass(frozen=True)
class RowVariances:
    """aᵀΛ(ΛᵀGΛ + I)⁻¹Λᵀa for each row a of the design: the variance of its linear predictor."""

    whitener: Array
    inflation: Array
    pull: _Product
    form: Array

    def __call__(self, lead: CodedMatrix, rest: CodedMatrix) -> Array:
        total = rest.quadratic(self.form)
        if not lead.categorical:
            return total
        level = np.maximum(lead.categorical[0].codes - 1, 0)
        values = np.array([CodedMatrix.entries(block)[1] for block in lead.categorical])
        whitened = np.einsum("nij,jn->in", self.whitener.take(level, axis=0), values)
        total += np.einsum("in,nij,jn->n", whitened, self.inflation.take(level, axis=0), whitened)
        entries = [CodedMatrix.entries(block) for block in rest.categorical]
        for j, own in enumerate(whitened if rest.width else ()):
            rows = j * len(self.whitener) + level
            pull = np.einsum("nd,dn->n", self.pull.block(rows, rest.dense_at), rest.dense)
            for columns, entry in entries:
                pull += entry * self.pull.at(rows, columns)
            total -= 2 * own * pull
        return total


def dense(matrix: Any) -> Array:
    return np.asarray(matrix.toarray() if sparse.issparse(matrix) else matrix)


def _block_diagonal(squares: Sequence[Array]) -> Array:
    """scipy's own takes longer than all the rest of a small model's factor."""
    size, start = sum(map(len, squares)), 0
    whole = np.zeros((size, size))
    for square in squares:
        own = slice(start, start := start + len(square))
        whole[own, own] = square
    return whole


def _by_level(matrices: Array, values: Any) -> Any:
    """A block diagonal matrix times `values`, whose first axis runs over columns, then levels."""
    levels, width, _ = matrices.shape
    if sparse.issparse(values):
        diagonals = [
            [sparse.diags_array(each) for each in row] for row in matrices.transpose(1, 2, 0)
        ]
        return sparse.block_array(diagonals, format="csr") @ values
    split = values.reshape(width, levels, *values.shape[1:])
    return np.einsum("lij,jl...->il...", matrices, split).reshape(values.shape)


def _inverse_roots(blocks: Array) -> Array | None:
    """The inverse of each block's Cholesky factor. None if one is not positive definite."""
    if not np.isfinite(blocks).all():
        return None
    if blocks.shape[1] == 1:  # LAPACK's cost for each call would be all of it
        return 1 / np.sqrt(blocks) if (blocks > 0).all() else None
    try:
        return np.linalg.inv(np.linalg.cholesky(blocks))
    except np.linalg.LinAlgError:
        return None
