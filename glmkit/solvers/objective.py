"""The deviance, score and information, as one sum over blocks of rows."""

from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import combinations_with_replacement
from typing import Any, Literal, TypeAlias

import numpy as np

from glmkit._util.arrays import Array, times
from glmkit.families.base import Derivatives, ExponentialFamily
from glmkit.linalg.basis import Basis
from glmkit.linalg.blocks import Blocks, Extent, MemoryBlocks
from glmkit.linalg.coded import CodedMatrix, Gram
from glmkit.linalg.rows import Rows, scaled
from glmkit.links import Link

Information: TypeAlias = Literal["observed", "expected"] | None


@dataclass(frozen=True)
class Point:
    """The objective at one θ. The score and information are those of −loss/2."""

    theta: Array
    loss: float
    score: Array
    information: Array | None
    pearson: float = np.nan
    #: The least distance from a row's linear predictor to the edge of the valid region.
    gap: float = np.inf


@dataclass(frozen=True)
class Objective:
    """θ holds the working coefficients, class after class, then the log of a fitted shape."""

    rows: Blocks[Rows]
    family: ExponentialFamily
    link: Link
    basis: Basis
    #: The root mean square of each working column.
    sizes: Array
    #: The shape of one row's linear predictor: () or (classes − 1,).
    outputs: tuple[int, ...] = ()
    fits_shape: bool = False
    barrier: float = 0.0
    #: Positions in θ that stay at 0, because separation left them undetermined.
    pinned: Array = field(default_factory=lambda: np.zeros(0, dtype=np.intp))
    #: A vector c such that steps keep c·θ as it is.
    constraint: Array | None = None

    @property
    def classes(self) -> int:
        return self.outputs[0] if self.outputs else 1

    @property
    def n_coef(self) -> int:
        return self.classes * self.basis.rank

    @cached_property
    def free(self) -> Array:
        return np.delete(np.arange(self.n_coef + self.fits_shape), self.pinned)

    @cached_property
    def bounds(self) -> tuple[float, float]:
        return self.family._bounds(self.link)

    @property
    def is_bounded(self) -> bool:
        return self.bounds != (-np.inf, np.inf)

    @property
    def coasts(self) -> bool:
        """Whether a pass is cheap without the information. On Dask, reading is the cost."""
        return isinstance(self.rows, MemoryBlocks) and len(self.rows.items) > 3

    @cached_property
    def is_canonical(self) -> bool:
        """Whether the observed information is the expected one."""
        return self.family._is_canonical(self.link) and not self.fits_shape

    @cached_property
    def theta_sizes(self) -> Array:
        return np.concatenate([*[self.sizes] * self.classes, [1.0] * self.fits_shape])

    def total_weight(self) -> float:
        return float(self.rows.sum(lambda rows: rows.weigh(rows.ones()).sum()))

    def length(self, theta: Array) -> float:
        """About how far θ moves the linear predictor, whatever the columns' units."""
        return float(np.abs(theta * self.theta_sizes).max(initial=0.0))

    def coef(self, theta: Array) -> Array:
        """The coefficients, with a column per class if there are classes."""
        return theta[: self.n_coef].reshape(*self.outputs, self.basis.rank).T

    def family_at(self, theta: Array) -> ExponentialFamily:
        if not self.fits_shape:
            return self.family
        return self.family._with_shape(float(np.exp(np.clip(theta[-1], -300, 300))))

    def linear(self, rows: Rows, theta: Array) -> tuple[CodedMatrix, Array]:
        """A block's working matrix and linear predictor."""
        matrix = self.basis.prepare(rows.matrix)
        linear = matrix.dot(self.basis.expand(self.coef(theta)))
        return matrix, linear if rows.offset is None else linear + rows.offset

    def derivatives(self, rows: Rows, linear: Array, theta: Array, observed: bool) -> Derivatives:
        family = self.family_at(theta)
        derive = family._joint_derivatives if self.fits_shape else family._derivatives
        return derive(self.link, rows.y, linear, observed, rows.closed)

    def evaluate(self, theta: Array, information: Information = "observed") -> Point | None:
        """One pass over the rows. None if some mean is not valid."""
        total = self.rows.sum(partial(self.summarise, theta, information))
        return self.assemble(theta, total)

    def assemble(self, theta: Array, total: Any) -> Point | None:
        if total is None:
            return None
        loss, score, grams, shape, pearson, gaps = total
        score = self.flatten(score)
        matrix = self.square(grams) if grams else None
        if shape:
            score = np.append(score, shape[0])
            if matrix is not None:
                cross = self.flatten(shape[1])
                matrix = np.block([[matrix, cross[:, None]], [cross, shape[2]]])
        if not np.isfinite(loss + score.sum()):
            return None
        return Point(theta, float(loss), score, matrix, float(pearson), gaps.low)

    def flatten(self, product: Array) -> Array:
        """A product with the working matrix, laid out as θ is."""
        return self.basis.reduce(product).T.ravel()

    def grams(self, matrix: CodedMatrix, weight: Array) -> tuple[Gram, ...]:
        if not self.outputs:
            return (matrix.gram(weight),)
        pairs = combinations_with_replacement(range(self.classes), 2)
        return tuple(matrix.gram(weight[:, a, b]) for a, b in pairs)

    def square(self, grams: tuple[Gram, ...]) -> Array:
        blocks = [self.basis.reduce_square(gram.matrix()) for gram in grams]
        if len(blocks) == 1:
            return blocks[0]
        k, rank = self.classes, self.basis.rank
        square = np.empty((k, rank, k, rank))
        for (a, b), block in zip(combinations_with_replacement(range(k), 2), blocks, strict=True):
            square[a, :, b] = square[b, :, a] = block
        return square.reshape(k * rank, k * rank)

    def summarise(self, theta: Array, information: Information, rows: Rows) -> Any:
        matrix, linear = self.linear(rows, theta)
        gaps = Extent(np.inf, -np.inf)
        if self.is_bounded:
            open_linear = linear if rows.closed is None else linear[~rows.closed[:, 0]]
            span = Extent.of(open_linear)
            gaps = Extent(min(span.low - self.bounds[0], self.bounds[1] - span.high), np.inf)
            if not gaps.low > 0:
                return None
        parts = self.derivatives(rows, linear, theta, information == "observed")
        weight = rows.total_weight
        pearson = np.nan
        if self.family.estimates_dispersion and (information == "expected" or self.is_canonical):
            pearson = scaled(times(parts.score, parts.score / parts.weight), weight).sum()
        loss, score, curve = (scaled(part, weight) for part in parts[:3])
        if self.barrier:
            loss, score, curve = self._with_barrier(rows, linear, loss, score, curve)
        total = loss.sum()
        if not np.isfinite(total):
            return None
        shape: tuple[Any, ...] = ()
        if parts.shape is not None:
            own, cross, own_weight = (scaled(part, weight) for part in parts.shape)
            shape = (own.sum(), matrix.tdot(cross), own_weight.sum())
        grams = self.grams(matrix, curve) if information else ()
        return total, matrix.tdot(score), grams, shape, pearson, gaps

    def _with_barrier(
        self, rows: Rows, linear: Array, loss: Array, score: Array, curve: Array
    ) -> tuple[Array, Array, Array]:
        """Add −2ε·log(distance) for each finite edge."""
        strength = self.barrier * (1.0 if rows.closed is None else ~rows.closed[:, 0])
        strength = rows.weigh(strength * rows.ones())
        for edge in filter(np.isfinite, self.bounds):
            distance = linear - edge
            loss = loss - 2 * times(strength, np.log(np.abs(distance)))
            score = score + times(strength, 1 / distance)
            curve = curve + times(strength, distance**-2)
            if self.link.unitless:  # level it off, or it would drive separated rows away for ever
                beyond = distance + np.sign(distance)
                loss = loss + 2 * times(strength, np.log(np.abs(beyond)))
                score, curve = (
                    score - times(strength, 1 / beyond),
                    curve - times(strength, beyond**-2),
                )
        return loss, score, curve
