"""An elastic net made ready to fit: its basis, its start, and each fold's scales."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy import sparse

from glmkit._util.arrays import Array
from glmkit.likelihoods.base import Likelihood
from glmkit.linalg.arrow import Arrow
from glmkit.linalg.basis import Basis
from glmkit.linalg.blocks import Blocks
from glmkit.linalg.rows import MAIN, Rows
from glmkit.linalg.stack import Stack
from glmkit.solvers.active_set import Net
from glmkit.solvers.shared_pass import (
    NO_LEVELS,
    WHOLE,
    FoldedRows,
    InformationAt,
    SharedPass,
    Sums,
    SumsAt,
    WorkingSet,
    columns_of,
)
from glmkit.solvers.solve import Problem, Solution

# A standard deviation this small beside the mean is rounding error: the column is constant.
_CONSTANT = 1e-13
# A mean this many standard deviations from 0 would cost the information its digits.
_FAR = 100.0
# A factor with this many levels is eliminated first.
_MANY_LEVELS = 50
# Up to so many columns, or with so many rows for each, the information covers them all.
_FEW_COLUMNS = 64
_TALL = 50
# Otherwise it takes those whose score is this near their threshold; at least so many of them.
_NEAR = 0.93
_NEWCOMERS = 30
# The first strength is a hair above the least that zeroes everything, or rounding would decide.
_HAIR = 1 + 1e-7
# On the way down to the first strength, each is this share of the last.
_STONE = 0.5
_MOST_STONES = 12
# A deviance can fall to 0, so this share of the first one is added in judging a step.
_SHARE_OF_NULL = 1e-2


@dataclass(frozen=True)
class Fold:
    """The rows that one fit is trained on."""

    #: The fold that it holds out, or WHOLE.
    index: int
    weight: float
    #: For each coefficient, what multiplies it in the penalty. 0 leaves it free.
    scales: Array
    #: The penalised columns that say nothing on these rows, and are held at 0.
    is_pinned: Array
    l1_ratio: float

    @property
    def holds_out(self) -> bool:
        return self.index != WHOLE

    def net(self, strength: float) -> Net:
        l1 = np.where(self.is_pinned, np.inf, strength * self.l1_ratio * self.scales)
        return Net(l1, strength * (1 - self.l1_ratio) * self.scales**2)


@dataclass(frozen=True)
class Moments:
    """Of a design's columns, with a row for each fold."""

    weights: Array
    means: Array
    #: Σ w·(x − mean)².
    squares: Array

    def merge(self, other: "Moments") -> "Moments":
        weights = self.weights + other.weights
        share = np.nan_to_num(other.weights / weights)[:, None]
        gap = other.means - self.means
        between = gap**2 * self.weights[:, None] * share
        return Moments(weights, self.means + gap * share, self.squares + other.squares + between)

    def without(self, fold: int) -> tuple[Array, Array]:
        """The means and standard deviations of the other folds."""
        weights = np.where(np.arange(len(self.weights)) == fold, 0.0, self.weights)
        mean = weights @ self.means / weights.sum()
        squares = (weights > 0) @ self.squares + weights @ (self.means - mean) ** 2
        deviation = np.sqrt(squares / weights.sum())
        return mean, np.where(deviation > _CONSTANT * np.abs(mean), deviation, 0.0)


def _moments(bases: Mapping[str, Basis], count: int, block: FoldedRows) -> dict[str, Moments]:
    rows, folds = block
    found = {
        part: Moments(np.zeros(count), *np.zeros((2, count, basis.columns)))
        for part, basis in bases.items()
    }
    for fold in np.unique(folds):
        own = rows.take(np.flatnonzero(folds == fold))
        weights = own.total_weights
        for part, basis in bases.items():
            matrix = own.matrices[part]
            means = matrix.tdot(weights) / weights.sum()
            squares = matrix.squared_deviations(weights, means)
            if basis.contrasts is not None:
                # A contrast mixes only indicators that never meet, so no cross-product is needed.
                mixed, sizes = basis.reduce(means), squares + weights.sum() * means**2
                by_size = basis.contrasts.power(2).T @ sizes - weights.sum() * mixed**2
                is_own = np.diff(sparse.csc_array(basis.contrasts).indptr) == 1
                squares = np.where(is_own, basis.contrasts.power(2).T @ squares, by_size.clip(0))
                means = mixed
            found[part].weights[fold] = weights.sum()
            found[part].means[fold] = means
            found[part].squares[fold] = squares
    return found


@dataclass(frozen=True)
class NetSpec:
    """Which columns a penalty falls on, and how."""

    #: By part, whether each design column is penalised.
    penalized: Mapping[str, Array]
    #: The design columns of the main part's largest penalised factor.
    levels: range
    l1_ratio: float
    standardize: bool
    #: How many folds there are, which is 0 for no cross-validation, and which each row is in.
    #: A row in the fold `count` is never held out.
    count: int
    folds: Callable[[Rows], Array]


class NetProblem:
    """`free` is the fit of the unpenalised columns alone, from which every path starts."""

    def __init__(self, problem: Problem, spec: NetSpec, free: Solution) -> None:
        self.spec = spec
        self.likelihood: Likelihood = problem.likelihood
        self.rows: Blocks[FoldedRows] = problem.rows.map(partial(_folded, spec.folds)).stored()
        self._problem = problem
        self._free = free
        self._moments = self.rows.sum(partial(_moments, problem.bases, spec.count + 1))
        self.row_count: int = problem.rows.sum(len)
        bases = {part: free.objective.stack.bases[part] for part in self.likelihood.predictors}
        bases |= {part: self._basis(part) for part in problem.bases}
        self.stack = Stack(self.likelihood.predictors, bases)
        self.passes = SharedPass(self.rows, self.likelihood, self.stack)
        self.whole = self.fold(WHOLE)
        #: What the loss per unit of weight is at least taken to be, in judging a step.
        self.least_scale = 1.0
        if self.likelihood.loss_is_deviance:
            self.least_scale = _SHARE_OF_NULL * abs(free.last.loss) / self.whole.weight

    @property
    def fold_weights(self) -> Array:
        """Of the rows that each fold holds out."""
        return np.asarray(self._moments[MAIN].weights[:-1])

    def fold(self, index: int) -> Fold:
        scales, pinned = {}, {}
        for part, basis in self.stack.bases.items():
            scales[part], pinned[part] = np.zeros(basis.rank), np.zeros(basis.rank, dtype=bool)
            if part in self._moments:
                own = basis.own_columns
                is_penalized = self.spec.penalized[part][own]
                mean, deviation = (each[own] for each in self._moments[part].without(index))
                scales[part] = is_penalized * (deviation if self.spec.standardize else 1.0)
                is_idle = (deviation == 0) & ((mean == 0) | (part in self._problem.intercepts))
                pinned[part] = is_penalized & is_idle
        weight = np.delete(self._moments[MAIN].weights, [] if index == WHOLE else [index]).sum()
        spread = self.stack.spread
        return Fold(index, float(weight), spread(scales), spread(pinned), self.spec.l1_ratio)

    @cached_property
    def is_penalized(self) -> Array:
        return np.asarray((self.whole.scales > 0) | self.whole.is_pinned)

    @cached_property
    def is_free_slope(self) -> Array:
        return np.asarray(~self.is_penalized & (self.deviations > 0))

    @cached_property
    def free_columns(self) -> WorkingSet:
        return WorkingSet(self.stack, columns_of(self.stack, ~self.is_penalized), NO_LEVELS)

    @cached_property
    def free_information(self) -> Arrow:
        """The expected information of those columns, on all the rows, at the start."""
        request = InformationAt(WHOLE, self.start, self.whole.weight, 1.0, self.free_columns)
        (information,) = self.passes.answer([request])
        assert isinstance(information, Arrow)
        return information

    @cached_property
    def strongest(self) -> float:
        """The least strength at which every penalised coefficient is 0. For a ridge, 0."""
        whole = self.whole
        if not whole.l1_ratio:
            return 0.0
        (sums,) = self.passes.answer([SumsAt(WHOLE, self.start)])
        assert isinstance(sums, Sums)
        can_enter = self.is_penalized & ~whole.is_pinned
        pull = np.abs(sums.score[can_enter]) / whole.scales[can_enter] / whole.weight
        return float(_HAIR * pull.max(initial=0.0) / whole.l1_ratio)

    @cached_property
    def deviations(self) -> Array:
        """The standard deviation of each coefficient's column."""
        by_part = {part: np.zeros(basis.rank) for part, basis in self.stack.bases.items()}
        for part, moments in self._moments.items():
            by_part[part] = moments.without(WHOLE)[1][self.stack.bases[part].own_columns]
        return self.stack.spread(by_part)

    @cached_property
    def sizes(self) -> Array:
        """The root mean square of each working column, or 1 for a column of zeros."""
        by_part = {}
        for part, basis in self.stack.bases.items():
            by_part[part] = self._free.ranks[part].sizes
            if part in self._moments:
                own = basis.own_columns
                mean, deviation = (each[own] for each in self._moments[part].without(WHOLE))
                sizes = np.hypot(
                    np.where(np.isin(np.arange(len(own)), basis.mixed), 0, mean), deviation
                )
                sizes[~self.spec.penalized[part][own]] = by_part[part]
                by_part[part] = np.where(sizes > 0, sizes, 1.0)
        return self.stack.spread(by_part)

    @cached_property
    def start(self) -> Array:
        free = self._free.objective.stack
        coef = free.to_design(self._free.coef)
        # A symmetric softmax has a predictor more, which starts at 0.
        coef = np.append(np.zeros(self.stack.design.size - len(coef)), coef)
        return self.stack.from_design(coef)

    @cached_property
    def levels(self) -> Array:
        """The working columns of the factor that is eliminated first, if any."""
        if len(self.spec.levels) < _MANY_LEVELS:
            return NO_LEVELS
        return np.flatnonzero(np.isin(self.stack.bases[MAIN].own_columns, self.spec.levels))

    @cached_property
    def rest_size(self) -> int:
        return self.stack.size - len(self.levels) * len(self.stack.members[MAIN])

    @cached_property
    def takes_all_columns(self) -> bool:
        is_small = self.rest_size <= max(_FEW_COLUMNS, self.row_count / _TALL)
        return is_small or self.spec.l1_ratio == 0

    def working_set(self, coef: Array, score: Array, net: Net) -> WorkingSet:
        """The active columns, and those that are about to be."""
        if np.isinf(net.l1[self.is_penalized]).all() and self.is_free_slope.any():
            return self.free_columns
        if self.takes_all_columns:
            return self._everything
        is_active = np.asarray((coef != 0) | (net.l1 == 0))
        urge = np.where(is_active, 0.0, np.abs(score) / net.l1)
        for a in self.stack.members[MAIN]:
            urge[self.stack.spans[a].start + self.levels] = 0.0
        near = np.flatnonzero(urge > _NEAR)
        is_active[near[np.argsort(-urge[near])[: max(_NEWCOMERS, is_active.sum())]]] = True
        return self._working_set(is_active)

    def stepping_stones(self, first: float) -> Array:
        """Strengths to pass on the way to the first, so that columns enter a few at a time."""
        if first >= _STONE * self.strongest or self.takes_all_columns:
            return np.zeros(0)
        count = min(int(np.log(first / self.strongest) / np.log(_STONE)), _MOST_STONES)
        return np.geomspace(self.strongest, first, count + 2)[1:-1]

    @cached_property
    def _everything(self) -> WorkingSet:
        return self._working_set(np.ones(self.stack.size, dtype=bool))

    def _working_set(self, chosen: Array) -> WorkingSet:
        stack, columns = self.stack, columns_of(self.stack, chosen)
        columns[MAIN] = np.setdiff1d(columns[MAIN], self.levels, assume_unique=True)
        size = sum(len(columns[part]) for part in stack.predictors)
        if self.spec.l1_ratio == 1 or size <= 2 * self.row_count * len(stack.predictors):
            return WorkingSet(stack, columns, self.levels)
        columns[MAIN] = np.union1d(columns[MAIN], self.levels)
        return WorkingSet(stack, columns, NO_LEVELS, is_wide=True)

    def _basis(self, part: str) -> Basis:
        """The free columns as their own fit has them, and the penalised ones as they are.

        One that is far from 0 is centred, which changes only the intercept.
        """
        free = self._free.ranks[part].basis
        penalized = np.flatnonzero(self.spec.penalized[part])
        mean, deviation = (each[penalized] for each in self._moments[part].without(WHOLE))
        is_far = (np.abs(mean) > _FAR * deviation) & (deviation > 0)
        is_far &= part in self._problem.intercepts
        if not is_far.any() and not free.mixed and free.rank + len(penalized) == free.columns:
            return self._problem.bases[part]
        shape = (free.columns, len(penalized))
        far = np.flatnonzero(is_far)
        columns = sparse.csc_array((np.ones(shape[1]), (penalized, np.arange(shape[1]))), shape)
        columns -= sparse.csc_array((mean[far], (0 * far, far)), shape)
        order = np.argsort(np.append(free.own_columns, penalized))
        is_mixed = np.append(np.isin(np.arange(free.rank), free.mixed), is_far)[order]
        transform = sparse.csc_array(
            sparse.hstack([free.as_matrix, columns], format="csc")[:, order]
        )
        return replace(free, transform=transform, mixed=tuple(np.flatnonzero(is_mixed).tolist()))


def _folded(folds: Callable[[Rows], Array], rows: Rows) -> FoldedRows:
    return rows, folds(rows)
