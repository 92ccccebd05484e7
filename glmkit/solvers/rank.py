"""Which columns are aliased, and a basis in which the others keep their digits.

A Gram matrix resolves columns only down to about 1e-8 of their length. So a column that the
earlier ones nearly explain is replaced by its residual, computed row by row, and tested again.
This is Cholesky QR with reorthogonalisation, applied only to the columns that need it.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import sparse

from glmkit._util.arrays import Array
from glmkit.errors import DataError
from glmkit.linalg.basis import Basis
from glmkit.linalg.blocks import Blocks
from glmkit.linalg.cholesky import Cholesky, dependent_columns
from glmkit.linalg.coded import CodedMatrix
from glmkit.solvers.objective import Evaluation, Objective

# The smallest eigenvalue of a scaled Gram matrix: above which it needs no test, and below which
# it costs digits that matter.
_PLAINLY_INDEPENDENT = 1e-5
ILL_CONDITIONED = 1e-8
# The share of a column's squared length that must be new; more, in a chain of dependences.
_WEAK = 1e-3
_MILDLY_WEAK = 0.3
# An entry of a null vector this small beside the largest is rounding error.
_NOISE = 1e-12
# A residual this small beside the terms that made it is rounding error.
ALIASED = 1e-13


@dataclass(frozen=True)
class Rank:
    basis: Basis
    sizes: Array
    #: The root mean square of each design column.
    design_sizes: Array
    #: For each aliased column, the combination of design columns that is 0 on every row.
    aliases: dict[int, sparse.csc_array]
    #: XᵀX of the working columns, divided by the number of rows.
    gram: Array

    def without_first(self) -> "Rank":
        """For a design whose intercept another part stands in for."""
        basis = self.basis.select(np.arange(1, self.basis.rank))
        return replace(self, basis=basis, sizes=self.sizes[1:], gram=self.gram[1:, 1:])


CONSTANT_RANK = Rank(Basis(1), np.ones(1), np.ones(1), {}, np.ones((1, 1)))

#: Blocks of a design, each with a 1 for the rows that count and a 0 for the others.
Design = Blocks[tuple[CodedMatrix, Array]]


def _mean_gram(rows: Design, basis: Basis) -> Array:
    gram, count = rows.sum(lambda block: (basis.prepare(block[0]).gram(block[1]), len(block[1])))
    square = basis.reduce_square(gram.matrix())
    square /= count
    return square


def _is_well_conditioned(gram: Array) -> bool:
    factor = Cholesky.of(gram)
    return factor is not None and factor.rcond > _PLAINLY_INDEPENDENT


def _weak_columns(gram: Array) -> tuple[Array, sparse.csc_array]:
    """A chain of mild dependences can be as bad as one strong one, so then all are taken."""
    weak, change = dependent_columns(gram, _WEAK)
    if not len(weak) and ((factor := Cholesky.of(gram)) is None or factor.rcond < ILL_CONDITIONED):
        return dependent_columns(gram, _MILDLY_WEAK)
    return weak, change


def find_rank(rows: Design, basis: Basis) -> Rank:
    """Test the columns in order, so that the later of two dependent ones is aliased."""
    return rank_of(partial(_mean_gram, rows), basis)


def rank_of(
    mean_gram: Callable[[Basis], Array], basis: Basis, design_sizes: Array | None = None
) -> Rank:
    """`design_sizes` are those of the columns, if the Gram matrix is of only a part of each."""
    gram = mean_gram(basis)
    is_whole = design_sizes is None
    design_sizes = np.sqrt(gram.diagonal()) if design_sizes is None else design_sizes
    if is_whole and _is_well_conditioned(gram):
        return Rank(basis, design_sizes, basis.to_design(design_sizes), {}, gram)
    aliases = {}
    design_sizes = basis.to_design(design_sizes)
    for _ in range(50):
        sizes = np.sqrt(gram.diagonal())
        transform, own = basis.as_matrix, basis.own_columns
        dead = sizes <= ALIASED * (abs(transform).T @ design_sizes)
        for position in np.flatnonzero(dead):
            aliases[int(own[position])] = transform[:, [position]]
        if dead.any():
            alive = np.flatnonzero(~dead)
            basis, gram = basis.select(alive), gram[np.ix_(alive, alive)]
        weak = np.zeros(0)
        if not _is_well_conditioned(gram):
            weak, change = _weak_columns(gram)
        if not len(weak):
            cleaned = {j: without_noise(aliases[j], design_sizes) for j in sorted(aliases)}
            return Rank(basis, sizes[~dead], design_sizes, cleaned, gram)
        basis = basis.recombine(change, weak)
        gram = mean_gram(basis)
    raise DataError(
        "The design's columns are too nearly dependent to tell apart. Centre or drop some."
    )


def without_noise(vectors: sparse.csc_array, sizes: Array) -> sparse.csc_array:
    """Drop the entries of null vectors that are rounding error beside the largest."""
    vectors = sparse.csc_array(vectors, copy=True)
    weights = np.where(sizes > 0, sizes, 1.0)[vectors.indices] * np.abs(vectors.data)
    owner = np.repeat(np.arange(vectors.shape[1]), np.diff(vectors.indptr))
    largest = np.zeros(vectors.shape[1])
    np.maximum.at(largest, owner, weights)
    vectors.data[weights < _NOISE * largest[owner]] = 0.0
    vectors.eliminate_zeros()
    return vectors


def rebased(
    objective: Objective, part: str, current: Evaluation, coef: Array
) -> tuple[Objective, Array] | None:
    """The same model and coefficients, with a part's basis made fit for the working weights.

    Weights of very different sizes can make independent columns nearly dependent.
    """
    span = objective.stack.span(part)
    if len(objective.stack.members[part]) > 1 or objective.constraint is not None:
        return None
    assert current.information is not None
    free = objective.free[(objective.free >= span.start) & (objective.free < span.stop)]
    inner = current.information[np.ix_(free, free)]
    if not (inner.diagonal() > 0).all() or not np.isfinite(inner).all():
        return None
    weak, inner_change = _weak_columns(inner)
    if not len(weak):
        return None
    free = free - span.start
    identity = sparse.eye_array(span.stop - span.start, format="csc")
    shift = identity[:, free] @ (inner_change - sparse.eye_array(len(free))) @ identity[free]
    change = sparse.csc_array(identity + shift)
    stack = objective.stack.with_basis(
        part, objective.stack.bases[part].recombine(change, free[weak])
    )
    coef, sizes = coef.copy(), objective.sizes.copy()
    # Only strong columns are added to weak ones, so shift² = 0 and I − shift undoes it.
    coef[span] -= shift @ coef[span]
    sizes[span] = abs(change).T @ sizes[span]
    return replace(objective, stack=stack, sizes=sizes), coef
