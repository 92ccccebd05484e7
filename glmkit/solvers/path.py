"""The path of an elastic net over its strengths, cross-validated, and the fit at one of them."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from glmkit._util import progress
from glmkit._util.arrays import Array
from glmkit.likelihoods.base import Information
from glmkit.linalg.blocks import MemoryBlocks, single_threaded_blas
from glmkit.linalg.rows import MAIN, Rows
from glmkit.solvers.estimable import lost_slopes
from glmkit.solvers.net import Fold, NetProblem
from glmkit.solvers.objective import Evaluation, Objective
from glmkit.solvers.penalized_irls import Asking, PenalizedIRLS, Stretch, follow
from glmkit.solvers.shared_pass import WHOLE, FoldedRows, LossesAt, Request
from glmkit.solvers.stopping import Control, Status

T = TypeVar("T")

STRENGTHS = 100
# The default grid ends at this share of its start: with more rows than columns, and with fewer.
_WEAKEST = 1e-4
_WEAKEST_IF_WIDE = 1e-2
# A ridge's grid starts at so many times the information of a column, and ends below it.
_RIDGE_REACH = 1e3
# A fold may borrow the information of all the rows if its scales are this close to theirs.
_ALIKE = 0.1
_ROWS_TO_BORROW = 100
# The fits that share a pass may hold as many numbers as the design, within these bounds.
_LEAST_CELLS = 1_000_000
_MOST_CELLS = 100_000_000
_FITS_AT_ONCE = 128
# Where reading is the cost, several stretches of the path are followed at once: from files, and
# from memory when the design has more cells than a cache holds.
_STRETCHES_ON_DASK = 10
_STRETCHES_IN_MEMORY = 3
_CACHED_CELLS = 4_000_000


class Path(NamedTuple):
    """By strength. A loss is NaN where a fit did not converge."""

    losses: Array
    coefs: list[Array]
    #: Per unit of weight, with a row for each fold.
    held_out_losses: Array
    #: For each coefficient, whether it is free, but some fold had to do without it.
    is_lost: Array


class NetFit(NamedTuple):
    objective: Objective
    last: Evaluation
    status: Status
    losses: list[float]
    #: As the path has it.
    deviance: float
    effective_df: float
    #: The positions of the free coefficients that have run off to infinity.
    at_limits: Array


@dataclass(frozen=True)
class Ridge:
    """Σ weights·coef², as a `Penalty`. On its active columns, an elastic net bends like one."""

    weights: Array
    information: Information = None

    def added(self, objective: Objective, bare: Evaluation) -> Evaluation:
        information = bare.information
        if information is not None:
            information = information + np.diag(self.weights)
        pull = self.weights * bare.coef
        return replace(
            bare, score=bare.score - pull, information=information, penalty=float(pull @ bare.coef)
        )


def default_strengths(problem: NetProblem) -> Array:
    """From the least that zeroes everything, or for a ridge all but, down to a weak penalty."""
    ratio, rows = problem.spec.l1_ratio, problem.row_count
    is_wide = rows <= problem.stack.bases[MAIN].rank
    share = _WEAKEST_IF_WIDE if is_wide else _WEAKEST
    strongest, weakest = problem.strongest or 1.0, np.inf
    if ratio < 1:
        # A ridge is strong or weak beside the information, which a lasso's threshold is not.
        bend = _typical_information(problem)
        weakest = bend * min(share, 0.1 / rows if not is_wide else np.inf) / (1 - ratio)
        if ratio == 0:
            strongest = _RIDGE_REACH * bend * max(1.0, problem.stack.bases[MAIN].rank / rows)
    return np.geomspace(strongest, min(strongest * share, weakest), STRENGTHS)


def _typical_information(problem: NetProblem) -> float:
    """Of a penalised column, on the scale on which it is penalised."""
    whole, likelihood = problem.whole, problem.likelihood

    def mean_weight(block: FoldedRows) -> float:
        rows = block[0]
        linear = problem.stack.dot(
            problem.stack.prepare(rows.matrices), problem.start, rows.offsets
        )
        weights = likelihood.derivatives(rows, linear, "expected").weights[0, 0]
        return float(rows.total_weights @ weights) / whole.weight

    is_penalized = (whole.scales > 0) & (problem.deviations > 0)
    spreads = (problem.deviations[is_penalized] / whole.scales[is_penalized]) ** 2
    return float(problem.rows.sum(mean_weight) * (np.median(spreads) if len(spreads) else 1.0))


def fit_path(problem: NetProblem, strengths: Array, control: Control) -> Path:
    """All the rows, and each fold's complement, at every strength."""
    held_out, is_lost = _folds(problem, control)
    folds = [problem.whole, *held_out]
    at_once = _fits_at_once(problem)
    stretches = int(np.clip(at_once // len(folds), 1, min(_stretches(problem), len(strengths))))
    fitted = itertools.count(1)

    def say() -> None:
        if (done := next(fitted)) % len(folds) == 0:
            progress.step(f"strength {done // len(folds)} of {len(strengths)}")

    def followers(stretch: Array) -> Iterator[Asking[Stretch]]:
        """Made as they are needed, so that only those in the present passes hold memory."""
        whole = PenalizedIRLS(problem, problem.whole, control.max_iter)
        yield follow(whole, stretch.tolist(), say)
        lender = whole if len(folds) <= at_once else None
        del whole
        for fold in held_out:
            own_lender = lender if _is_like_the_whole(problem, fold) else None
            yield follow(
                PenalizedIRLS(problem, fold, control.max_iter, own_lender), stretch.tolist(), say
            )

    waiting = itertools.chain.from_iterable(map(followers, np.array_split(strengths, stretches)))
    found = _together(problem, waiting)
    by_fold = [found[at :: len(folds)] for at in range(len(folds))]
    losses = np.array([np.concatenate([each.losses for each in own]) for own in by_fold])
    coefs = [coef for stretch in by_fold[0] for coef in stretch.coefs]
    return Path(losses[0], coefs, losses[1:] / problem.fold_weights[:, None], is_lost)


def _folds(problem: NetProblem, control: Control) -> tuple[list[Fold], Array]:
    """Each without the free slopes that it cannot estimate; and all such slopes."""
    folds = [problem.fold(at) for at in range(problem.spec.count)]
    if not folds or not problem.is_free_slope.any():
        return folds, np.zeros(problem.stack.size, dtype=bool)
    lost = _together(problem, (lost_slopes(problem, fold, control.max_iter) for fold in folds))
    pairs = zip(folds, lost, strict=True)
    folds = [replace(fold, is_pinned=fold.is_pinned | own) for fold, own in pairs]
    return folds, np.asarray(np.any(lost, axis=0))


def fit_at(problem: NetProblem, strength: float, start: Array, control: Control) -> NetFit:
    """All the rows at one strength, to full precision."""
    fit = PenalizedIRLS(problem, problem.whole, control.max_iter)

    def finish() -> Asking[tuple[bool, float, Array, float]]:
        yield from fit.begin(start)
        if not np.isfinite(fit.sums.loss):  # the path's last step may have left the valid means
            yield from fit.begin(problem.start)
        converged = yield from fit.finish(strength, control.tol)
        (deviance,) = yield LossesAt(WHOLE, fit.coef[None])
        return converged, deviance, fit.at_limits(), (yield from fit.effective_df(strength))

    ((converged, deviance, at_limits, effective_df),) = _together(problem, [finish()])
    net, sizes = problem.whole.net(strength), problem.sizes
    rows = problem.rows.map(_without_folds)
    # The least ridge keeps a lasso's dependent columns from making the information singular.
    weights = np.maximum(net.l2, fit.damping_of_all()) * problem.whole.weight
    inactive = np.flatnonzero((fit.coef == 0) & (net.l1 > 0))
    objective = Objective(rows, problem.likelihood, problem.stack, sizes, Ridge(weights), inactive)
    last = Evaluation(fit.coef, fit.sums.loss, fit.sums.score, None)
    status: Status = "converged"
    if not converged:
        status = "max_iter" if len(fit.losses) > control.max_iter else "line_search_failed"
    return NetFit(objective, last, status, fit.losses, deviance, effective_df, at_limits)


def _without_folds(block: FoldedRows) -> Rows:
    return block[0]


def _together(problem: NetProblem, fits: Iterable[Asking[T]]) -> list[T]:
    """The results of the fits, of which as many share each pass as there is room for."""
    waiting, results = iter(fits), []
    while batch := list(itertools.islice(waiting, _fits_at_once(problem))):
        results += _side_by_side(problem, batch)
    return results


def _side_by_side(problem: NetProblem, fits: Sequence[Asking[T]]) -> list[T]:
    """One pass answers a request from each fit, until all have ended."""
    results: list[Any] = [None] * len(fits)
    answers: dict[int, Any] = dict.fromkeys(range(len(fits)))
    with single_threaded_blas():
        while answers:
            requests: dict[int, Request] = {}
            for at, answer in answers.items():
                try:
                    requests[at] = fits[at].send(answer)
                except StopIteration as end:
                    results[at] = end.value
            found = problem.passes.answer(list(requests.values())) if requests else []
            answers = dict(zip(requests, found, strict=True))
    return results


def _stretches(problem: NetProblem) -> int:
    if not isinstance(problem.rows, MemoryBlocks):
        return _STRETCHES_ON_DASK
    is_large = problem.row_count * problem.rest_size > _CACHED_CELLS
    return _STRETCHES_IN_MEMORY if is_large and problem.takes_all_columns else 1


def _fits_at_once(problem: NetProblem) -> int:
    room = _MOST_CELLS
    if isinstance(problem.rows, MemoryBlocks):
        room = int(np.clip(problem.row_count * problem.rest_size, _LEAST_CELLS, _MOST_CELLS))
    return int(np.clip(room // _cells(problem), 1, _FITS_AT_ONCE))


def _cells(problem: NetProblem) -> int:
    """About how many numbers one fit holds: its information, and that matrix's factor."""
    rest = problem.rest_size
    rows = problem.row_count * len(problem.stack.predictors)
    if problem.spec.l1_ratio == 1:  # no more columns than rows are active
        rest = min(rest, 2 * rows)
    return 2 * min(rest, 2 * rows) * (rest + problem.stack.size - problem.rest_size) + 1


def _is_like_the_whole(problem: NetProblem, fold: Fold) -> bool:
    """Whether the information of all the rows will serve, which saves most of the work."""
    if problem.row_count < _ROWS_TO_BORROW * problem.stack.size or not problem.takes_all_columns:
        return False
    return bool(np.allclose(fold.scales, problem.whole.scales, _ALIKE, 0))
