"""Factoring Gram matrices: to solve with them, and to find their dependent columns."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse
from scipy.linalg import lapack

from glmkit._util.arrays import Array, by_row

_WORTH_ELIMINATING = 100
_PANEL = 128


@dataclass(frozen=True)
class Cholesky:
    """A positive definite matrix, factored after scaling it to a unit diagonal.

    A large factor's own block is diagonal. It is eliminated first, so only the Schur complement
    of the other columns is factored.
    """

    scale: Array
    block: slice
    rest: Array | slice
    cross: Array
    lower: Array

    @classmethod
    def of(cls, gram: Array, eliminating: bool = True) -> "Cholesky | None":
        """None if the matrix is not positive definite. `eliminating` looks for such a block."""
        diagonal = gram.diagonal()
        if len(diagonal) and not 0 < diagonal.min() <= diagonal.max() < np.inf:
            return None
        scale = 1 / np.sqrt(diagonal)
        block = _diagonal_block(gram) if eliminating else slice(0, 0)
        rest: Array | slice = slice(None)
        if block.stop:
            rest = np.r_[: block.start, block.stop : len(gram)]
            cross = gram[block][:, rest] * scale[block, None] * scale[rest]
            schur = gram[np.ix_(rest, rest)] * scale[rest, None] * scale[rest] - cross.T @ cross
        else:
            cross, schur = gram[:0], gram * scale[:, None] * scale
        if not schur.size:
            return cls(scale, block, rest, cross, schur)
        lower, failed = lapack.dpotrf(schur.T, lower=True, overwrite_a=True)
        return None if failed or np.isnan(lower[-1, -1]) else cls(scale, block, rest, cross, lower)

    @property
    def rcond(self) -> float:
        """About the smallest eigenvalue of the scaled matrix. Pivots alone can overstate it."""
        return float(lapack.dpocon(self.lower, 1.0, uplo="L")[0]) if self.lower.size else 1.0

    @property
    def log_determinant(self) -> float:
        return float(2 * (np.log(self.lower.diagonal()).sum() - np.log(self.scale).sum()))

    def solve(self, right: Array) -> Array:
        scale = by_row(self.scale, right)
        result: Array = right * scale
        if self.block.stop:
            result[self.rest] -= self.cross.T @ result[self.block]
        if self.lower.size:
            result[self.rest] = lapack.dpotrs(self.lower, result[self.rest], lower=True)[0]
        if self.block.stop:
            result[self.block] -= self.cross @ result[self.rest]
        return result * scale

    def half_solve(self, right: Array) -> Array:
        """L⁻¹·right, for a factor with no block eliminated."""
        scaled: Array = right * by_row(self.scale, right)
        return lapack.dtrtrs(self.lower, scaled, lower=True)[0] if scaled.size else scaled

    def back_solve(self, half: Array) -> Array:
        """L⁻ᵀ·half, which completes `half_solve`."""
        solved = lapack.dtrtrs(self.lower, half, lower=True, trans=1)[0] if half.size else half
        return np.asarray(solved * by_row(self.scale, half))

    def inverse(self) -> Array:
        size, block, rest = len(self.scale), self.block, self.rest
        if not self.lower.size:
            return np.diag(self.scale**2)
        root = lapack.dtrtri(self.lower, lower=True)[0]
        factor = np.empty((len(root), size))
        factor[:, rest] = root
        factor[:, block] = -root @ self.cross.T
        factor *= self.scale
        inverse: Array = factor.T @ factor
        inverse.reshape(-1)[:: size + 1][block] += self.scale[block] ** 2
        return inverse


def _diagonal_block(gram: Array) -> slice:
    """The longest run of columns that are orthogonal to each other, if it is long."""
    best = slice(0, 0)
    if len(gram) < _WORTH_ELIMINATING:
        return best
    touching = np.flatnonzero(gram.diagonal(1)) + 1
    edges = np.concatenate([[0], touching, [len(gram)]])
    for at in np.argsort(-np.diff(edges))[:1]:
        run = slice(int(edges[at]), int(edges[at + 1]))
        if run.stop - run.start >= _WORTH_ELIMINATING:
            # The run may hold several factors whose neighbouring columns happen not to meet.
            nonzero = gram[run, run] != 0
            np.fill_diagonal(nonzero, False)
            best = _longest_clear(nonzero, run.start)
    return best if best.stop - best.start >= _WORTH_ELIMINATING else slice(0, 0)


def _longest_clear(nonzero: Array, shift: int) -> slice:
    size = len(nonzero)
    if not nonzero.any():
        return slice(shift, shift + size)
    earlier = np.tril(nonzero)[:, ::-1]
    starts = np.maximum.accumulate(np.where(earlier.any(axis=1), size - earlier.argmax(axis=1), 0))
    end = int((np.arange(size) - starts).argmax())
    return slice(shift + int(starts[end]), shift + end + 1)


def dependent_columns(gram: Array, threshold: float) -> tuple[Array, sparse.csc_array]:
    """Find, in order, the columns that the earlier independent ones all but explain.

    Returns their positions and a unit upper triangular matrix. Its column j takes from column j
    its projection on those earlier columns, if j is dependent, and is the identity's otherwise.
    """
    size = len(gram)
    lengths = np.sqrt(gram.diagonal())
    live = np.flatnonzero(lengths > 0)
    work = gram[np.ix_(live, live)] / lengths[live, None] / lengths[live]
    strong = _factor_skipping(work, threshold)
    weak = live[~strong]
    change = sparse.eye_array(size, format="csc")
    if len(weak):
        lower = np.tril(work)
        coef = linalg.solve_triangular(
            lower[np.ix_(strong, strong)], lower[np.ix_(~strong, strong)].T, lower=True, trans="T"
        )
        rows, columns = np.nonzero(np.abs(coef) > 1e-15)
        sources, targets = live[strong][rows], weak[columns]
        values = coef[rows, columns] * lengths[targets] / lengths[sources]
        change = change - sparse.csc_array((values, (sources, targets)), shape=(size, size))
    return np.setdiff1d(np.arange(size), live[strong]), change


def _factor_skipping(work: Array, threshold: float) -> Array:
    """Overwrite the lower triangle with a Cholesky factor that skips small pivots."""
    size = len(work)
    strong = np.ones(size, dtype=bool)
    for start in range(0, size, _PANEL):
        stop = min(start + _PANEL, size)
        work[start:, start:stop] -= work[start:, :start] @ work[start:stop, :start].T
        for j in range(start, stop):
            column = work[j:, j] - work[j:, start:j] @ work[j, start:j]
            strong[j] = column[0] > threshold
            work[j:, j] = column / np.sqrt(column[0]) if strong[j] else 0.0
    return strong
