"""From blocks of rows to estimates: rank, start, iteration and separation, in that order."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy import sparse

from glmkit._util.arrays import Array
from glmkit.errors import DataError, GlmkitError
from glmkit.likelihoods.base import Information, Likelihood
from glmkit.linalg.basis import Basis
from glmkit.linalg.blocks import Blocks
from glmkit.linalg.cholesky import Cholesky
from glmkit.linalg.coded import CodedMatrix
from glmkit.linalg.rows import MAIN, Rows
from glmkit.linalg.stack import Stack
from glmkit.solvers.minimize import Minimum, lowest_minimum, rough_minimum
from glmkit.solvers.objective import Evaluation, Objective, Penalty
from glmkit.solvers.rank import CONSTANT_RANK, Rank, find_rank, without_noise
from glmkit.solvers.separation import Separation
from glmkit.solvers.start import Starts
from glmkit.solvers.steps import factorize, positive_definite
from glmkit.solvers.stopping import Control, SolverResult, Status
from glmkit.solvers.subsample import subsample


@dataclass(frozen=True)
class Problem:
    rows: Blocks[Rows]
    likelihood: Likelihood
    #: For each part that has a design. The likelihood's other parts are constants.
    bases: Mapping[str, Basis]
    #: The parts whose design starts with an intercept, and those that have an offset.
    intercepts: frozenset[str]
    offsets: frozenset[str]
    #: The information from which the standard errors come.
    information: Information = "expected"
    penalty: Penalty | None = None
    #: The user's starting coefficients, for the main design's columns.
    start: Array | None = None


class Peak(NamedTuple):
    """Another maximum of the likelihood, for the designs' columns."""

    #: How much higher its loss is.
    gap: float
    coef: Array
    direction: Array | None


@dataclass(frozen=True)
class Solution:
    objective: Objective
    coef: Array
    #: With the information that the problem asked for, and no penalty.
    last: Evaluation
    #: None if no one has needed it yet.
    factor: Cholesky | None
    status: Status
    losses: list[float]
    ranks: Mapping[str, Rank]
    spans_constant: bool
    #: For the designs' columns: where the estimates run off to, if the data is separated.
    direction: Array | None
    #: The peaks that are nearly as high, the highest first.
    rivals: tuple[Peak, ...] = ()
    #: In the basis of `ranks`.
    separation: Separation | None = None
    #: Where effects or wiggles were integrated out, what stands for the inverse information.
    inverse: Array | None = None
    #: As `SolverResult.trace`.
    trace: Sequence[tuple[int, Array]] = ()

    def inverse_information(self) -> Array:
        """With 0 for the coefficients that separation left undetermined, or a lasso at 0."""
        if self.inverse is not None:
            return self.inverse
        if (factor := self.factor) is None:
            expected = self.objective.evaluate(self.coef, "expected") or self.last
            factor = positive_definite(self.objective, expected)[0]
        inverse, free = factor.inverse(), self.objective.free
        if not len(self.objective.fixed):
            return inverse
        full = np.zeros((len(self.coef), len(self.coef)))
        full[np.ix_(free, free)] = inverse
        return full


def solve(problem: Problem, control: Control) -> Solution:
    """Fit a likelihood, from no starting values."""
    ranks, head_start = _subsample_start(problem, control)
    starts = _starts(problem, ranks)
    minimum = lowest_minimum(starts.objective, _candidates(problem, starts), control, head_start)
    if minimum is None:
        raise _no_valid_start(problem.likelihood)
    result, last, factor = minimum.result, minimum.result.last, minimum.result.factor
    objective, status = result.objective, result.status
    if problem.penalty or factor is None or not problem.likelihood.is_canonical:
        evaluate = partial(
            replace(objective, penalty=None).evaluate, information=problem.information
        )
        last = evaluate(result.coef) or evaluate(last.coef) or last
        if (factor := factorize(objective, last.information)) is None:
            factor = positive_definite(objective, last)[0]  # no error from this can be trusted
            status = "line_search_failed" if status == "converged" else status
    spans_constant = (
        problem.likelihood.intercept_part is not None or starts.main_constant is not None
    )
    direction = design_direction(minimum.separation, starts.objective.stack, ranks)
    return Solution(
        objective,
        result.coef,
        last,
        factor,
        status,
        result.losses,
        ranks,
        spans_constant,
        direction,
        tuple(_peak(rival, result, starts) for rival in minimum.rivals),
        minimum.separation,
        trace=result.trace,
    )


def _peak(rival: Minimum, best: SolverResult, starts: Starts) -> Peak:
    coef = rival.result.objective.stack.to_design(rival.result.coef)
    direction = design_direction(rival.separation, starts.objective.stack, starts.ranks)
    return Peak(rival.result.last.value - best.last.value, coef, direction)


def _ranks(problem: Problem) -> dict[str, Rank]:
    likelihood = problem.likelihood

    def design(part: str, rows: Rows) -> tuple[CodedMatrix, Array]:
        return rows.matrices[part], likelihood.informative(part, rows)

    ranks = dict.fromkeys(likelihood.predictors, CONSTANT_RANK)
    for part, basis in problem.bases.items():
        ranks[part] = find_rank(problem.rows.map(partial(design, part)), basis)
    if likelihood.intercept_part is not None:
        ranks[MAIN] = ranks[MAIN].without_first()
    return ranks


def _starts(problem: Problem, ranks: Mapping[str, Rank]) -> Starts:
    likelihood = problem.likelihood
    stack = Stack(
        likelihood.predictors, {part: ranks[part].basis for part in likelihood.predictors}
    )
    sizes = stack.spread({part: rank.sizes for part, rank in ranks.items()})
    objective = Objective(problem.rows, likelihood, stack, sizes, problem.penalty)
    intercepts = problem.intercepts | (ranks.keys() - problem.bases.keys())
    if likelihood.intercept_part is not None:
        intercepts -= {MAIN}
    return Starts(objective, ranks, intercepts, problem.offsets)


def _candidates(problem: Problem, starts: Starts) -> Iterator[Array]:
    """The user's start, then ours. A simpler likelihood, if there is one, is fitted first."""
    if (simpler := problem.likelihood.simpler) is not None:
        first = _rough_fit(replace(problem, likelihood=simpler), starts.ranks)
        if first is None:
            raise _no_valid_start(problem.likelihood)
        starts = replace(starts, simpler=first)
    if problem.start is not None:
        coef = starts.with_main(starts.objective.stack.only([MAIN]).from_design(problem.start))
        if starts.objective.evaluate(coef, None) is None:
            raise GlmkitError("start gives some row a mean that is not valid. Leave it out.")
        yield coef
    if problem.penalty is None:
        yield from starts
        return
    # A penalised likelihood can have one peak near the plain estimates and another near 0.
    yield from islice(filter(starts.objective.evaluate, starts), 1)
    if (plain := _rough_fit(replace(problem, penalty=None), starts.ranks)) is not None:
        yield starts.objective.stack.from_design(plain.objective.stack.to_design(plain.coef))


def _rough_fit(problem: Problem, ranks: Mapping[str, Rank]) -> SolverResult | None:
    starts = _starts(problem, ranks)
    return rough_minimum(starts.objective, _candidates(problem, starts))


def _subsample_start(problem: Problem, control: Control) -> tuple[dict[str, Rank], Array | None]:
    """Take the ranks and a start from a fraction of the rows, if their fit is well behaved."""
    likelihood, few = problem.likelihood, None
    if control.method == "irls" and problem.penalty is None and problem.start is None:
        width = sum(problem.bases[p].rank for p in likelihood.predictors if p in problem.bases)
        few = subsample(problem.rows, width)
    if few is None:
        return _ranks(problem), None
    ranks = _ranks(small := replace(problem, rows=few))
    if any(rank.aliases or rank.basis.mixed for rank in ranks.values()):
        return _ranks(problem), None
    try:
        fit = _rough_fit(small, ranks)
    except GlmkitError:  # the whole data may have what these rows lack
        return ranks, None
    if fit is None or any(basis.mixed for basis in fit.objective.stack.bases.values()):
        return ranks, None
    if fit.status == "converged":
        return ranks, fit.coef + fit.step
    return ranks, fit.coef if fit.status == "diverging" and likelihood.has_soft_limits else None


def design_direction(
    separation: Separation | None, stack: Stack, ranks: Mapping[str, Rank]
) -> Array | None:
    """Where the coefficients of the designs' own columns run off to."""
    if separation is None:
        return None
    direction = sparse.csc_array(stack.to_design(separation.direction)[:, None])
    sizes = stack.spread({part: rank.design_sizes for part, rank in ranks.items()})
    return np.asarray(without_noise(direction, sizes).toarray().ravel())


def _no_valid_start(likelihood: Likelihood) -> DataError:
    return DataError(
        f"No coefficients give every row a valid mean under the {likelihood.link.name} link. "
        "Add an intercept, check the offset, or choose another link."
    )
