"""From blocks of rows to estimates, for a model with random effects or smooths.

The wiggles of a smooth are effects like any other: one column, with a level for each wiggle. They
leave the main design while the model is fitted, and join it again in the result.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from glmkit._util.arrays import Array
from glmkit.errors import DataError
from glmkit.linalg.basis import Basis
from glmkit.linalg.bordered import Component
from glmkit.linalg.coded import CodedMatrix
from glmkit.linalg.rows import GROUPED, MAIN, Rows
from glmkit.linalg.stack import Stack
from glmkit.linalg.whitening import whitened
from glmkit.solvers.effect_sums import LEAD, OTHERS, with_effects
from glmkit.solvers.laplace import Laplace
from glmkit.solvers.marginal import Peak, has_few_rows, highest_peak, is_better
from glmkit.solvers.objective import Objective
from glmkit.solvers.rank import Rank
from glmkit.solvers.separation import Separation
from glmkit.solvers.solve import Problem, solve
from glmkit.solvers.stopping import Control
from glmkit.solvers.submodel import widened_rank

_ROUNDING = 1e-14
# Past this many of its standard errors, an effect takes all the digits of the information.
_WIDEST = 1e7


class Effects(NamedTuple):
    """What a model has under a quadratic penalty."""

    #: Of the random effects, with the matrix that gives each one's working columns.
    components: tuple[Component, ...]
    whitenings: tuple[Array, ...]
    #: How many columns the largest group has.
    lead: int
    #: For each curve, its penalised columns of the main design.
    wiggles: tuple[range, ...]

    @property
    def size(self) -> int:
        """How many random effects there are."""
        return int(self.components[-1].span.stop) if self.components else 0

    @property
    def wiggly_columns(self) -> Array:
        return np.array([at for columns in self.wiggles for at in columns], dtype=np.intp)


@dataclass(frozen=True)
class MixedSolution:
    """The whole stack has the solver's main columns, then the wiggles, then the other parts."""

    problem: Problem
    effects: Effects
    peak: Peak
    #: Of the columns that are not penalised.
    ranks: Mapping[str, Rank]
    spans_constant: bool

    @cached_property
    def stack(self) -> Stack:
        basis, wiggly = self.ranks[MAIN].basis, self.effects.wiggly_columns
        added = self.problem.bases[MAIN].select(wiggly).as_matrix
        transform = sparse.csc_array(sparse.hstack([basis.as_matrix, added]))
        stack = self.peak.laplace.objective.stack
        return stack.with_basis(MAIN, replace(basis, transform=transform))

    @cached_property
    def wiggles(self) -> Array:
        """The places of the wiggles in the whole stack."""
        return np.arange(self.ranks[MAIN].basis.rank, self.stack.span(MAIN).stop)

    @cached_property
    def places(self) -> Array:
        """Those of the solver's coefficients."""
        return np.delete(np.arange(self.stack.size), self.wiggles)

    @property
    def coef(self) -> Array:
        mode = self.peak.mode
        return self.widened(mode.coef, mode.effects[self.effects.size :])

    @property
    def separation(self) -> Separation | None:
        if (found := self.peak.separation) is None:
            return None
        null_space = (
            sparse.eye_array(self.stack.size, format="csc")[:, self.places] @ found.null_space
        )
        direction, fixed = self.widened(found.direction), self.places[found.fixed]
        return Separation(direction, sparse.csc_array(null_space), fixed, found.count)

    def widened(self, values: Array, of_wiggles: Array | float = 0.0) -> Array:
        """From the solver's coefficients to the whole stack's, along the last axis."""
        whole = np.empty((*values.shape[:-1], self.stack.size))
        whole[..., self.places] = values
        whole[..., self.wiggles] = of_wiggles
        return whole


def solve_mixed(
    problem: Problem, effects: Effects, is_restricted: bool, control: Control
) -> MixedSolution:
    """The fit without the effects gives the rank, the separation and the start."""
    basis, wiggly = problem.bases[MAIN], effects.wiggly_columns
    free = np.delete(np.arange(basis.columns), wiggly)
    columns, free_basis = basis.restricted(free)
    arrange = partial(_arranged, effects, columns, basis.restricted(wiggly)[0])
    rows = problem.rows.map(arrange).stored()
    bases: dict[str, Basis] = {**problem.bases, MAIN: free_basis}
    unpenalised = replace(problem, rows=rows, bases=bases)
    plain = solve(unpenalised, Control())

    stack = Stack(problem.likelihood.predictors, {p: r.basis for p, r in plain.ranks.items()})
    sizes = stack.spread({part: rank.sizes for part, rank in plain.ranks.items()})
    objective = Objective(rows, problem.likelihood, stack, sizes)
    laplace = Laplace(objective, _components(effects), is_restricted)
    coef = stack.from_design(plain.objective.stack.to_design(plain.coef))
    if _is_exact(objective, coef):
        raise _no_residual("The terms")
    peak = highest_peak(laplace, coef, plain.separation, control)
    if peak is not None and _is_unbounded(peak, len(effects.components)):
        raise _no_residual("The random effects" if effects.components else "The smooths")
    if _is_jammed(laplace, peak) and MAIN in problem.intercepts:
        peak = highest_peak(laplace, _levelled(objective, coef), plain.separation, control)
    if peak is None or _is_jammed(laplace, peak):
        what = "random effects" if effects.components else "smooths"
        raise DataError(
            f"Under the {problem.likelihood.link.name} link, the {what} take some means to the "
            "edge of what the family allows, where the marginal likelihood cannot be "
            "approximated. Choose a link with no edge, such as the logit for a probability or "
            "the log for a positive mean."
        )
    if problem.likelihood.is_multimodal and has_few_rows(peak):
        for start, limit in _starts_given_effects(unpenalised, peak):
            other = highest_peak(laplace, start, limit, control)
            if other is not None and is_better(other, peak):
                peak = other
    ranks = {**plain.ranks, MAIN: widened_rank(plain.ranks[MAIN], basis.select(free))}
    return MixedSolution(problem, effects, peak, ranks, plain.spans_constant)


def _starts_given_effects(
    problem: Problem, peak: Peak
) -> Iterator[tuple[Array, Separation | None]]:
    """Without the effects, a zero part may explain what they do. So its peaks are sought again."""
    objective, mode = peak.laplace.objective, peak.mode

    def offset(rows: Rows) -> Rows:
        main = with_effects(objective, mode.effects, 0 * mode.coef, rows)[1][0]
        return replace(rows, offsets={**rows.offsets, MAIN: main})

    rows = problem.rows.map(offset).stored()
    found = solve(replace(problem, rows=rows, offsets=problem.offsets | {MAIN}), Control())
    coef = objective.stack.from_design(found.objective.stack.to_design(found.coef))
    yield coef, found.separation
    for rival in found.rivals:
        if rival.direction is None:
            yield objective.stack.from_design(rival.coef), None


def _is_exact(objective: Objective, coef: Array) -> bool:
    """Whether a row's error is no more than the rounding of its linear predictor."""

    def sums(rows: Rows) -> tuple[float, int]:
        linear = objective.linear(rows, coef)[1]
        return objective.derivatives(rows, linear, "expected").weights[0, 0].sum(), len(rows)

    weight, count = objective.rows.sum(sums)
    rounding = _ROUNDING * (objective.predictor_scale(coef) or 1.0)
    return bool(weight / count * rounding**2 > 1)


def _is_unbounded(peak: Peak, count: int) -> bool:
    """Whether the residuals vanish beside the curves, or beside the first `count` components."""
    pairs = zip(peak.mode.roots[:count], peak.laplace.units(peak.mode.expansion), strict=False)
    is_wide = any(np.abs(root).max() > _WIDEST * unit for root, unit in pairs)
    return is_wide or peak.status == "hit_boundary"


def _no_residual(subject: str) -> DataError:
    return DataError(
        f"{subject} leave no residual variation to speak of, so the likelihood has no maximum. "
        "If the response is the same on all the rows of a group, analyse one row for each group. "
        "Otherwise, leave out the term that determines it."
    )


def _is_jammed(laplace: Laplace, peak: Peak | None) -> bool:
    """Whether the edge of the valid means has stopped the search."""
    if peak is None:
        return True
    return laplace.objective.likelihood.is_bounded and peak.status == "line_search_failed"


def _levelled(objective: Objective, coef: Array) -> Array:
    """With every row at the average of the main predictor, which is well inside its bounds."""

    def sums(rows: Rows) -> tuple[float, int]:
        return (objective.linear(rows, coef)[1][0] - rows.offset(MAIN)).sum(), len(rows)

    total, count = objective.rows.sum(sums)
    level = coef.copy()
    level[objective.stack.span(MAIN)] = 0.0
    level[0] = total / count
    return level


def _components(effects: Effects) -> tuple[Component, ...]:
    components, start = list(effects.components), effects.size
    for columns in effects.wiggles:
        components.append(Component(start, 1, len(columns)))
        start += len(columns)
    return tuple(components)


def _arranged(effects: Effects, free: Array, wiggly: Array, rows: Rows) -> Rows:
    grouped = rows.matrices.get(GROUPED, CodedMatrix.of_codes((), len(rows)))
    lead, others = whitened(grouped, effects.components, effects.whitenings, effects.lead)
    main = rows.matrices[MAIN]
    others = others.beside(main.select(wiggly).unpacked())
    return replace(
        rows, matrices={**rows.matrices, MAIN: main.select(free), LEAD: lead, OTHERS: others}
    )
