"""The state of a fit with absorbed factors: its model, its errors and its degrees of freedom."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import linalg, sparse

from glmkit._util import limits
from glmkit._util.arrays import Array
from glmkit.likelihoods.dispersion import DISPERSION
from glmkit.linalg.connectivity import membership, rank_and_null, referenced, singleton_levels
from glmkit.linalg.levels import LevelSystem
from glmkit.linalg.rows import GROUPED, MAIN, Rows
from glmkit.linalg.stack import Stack
from glmkit.model.absorbed import AbsorbedEffects
from glmkit.model.absorbed_checks import absorbed_findings, require_absorbable
from glmkit.model.absorbing import Absorption, solve_absorbed
from glmkit.model.frame import ModelFrame
from glmkit.model.model import Model
from glmkit.model.options import Options
from glmkit.model.solving import with_effects_as_offset
from glmkit.model.state import FitState
from glmkit.solvers.absorbed import FINAL_ENERGY, Projection
from glmkit.solvers.objective import Evaluation, Objective
from glmkit.solvers.rank import CONSTANT_RANK, Rank
from glmkit.solvers.solve import Solution


def fit_absorbed(frame: ModelFrame, options: Options) -> FitState:
    """The working columns are an intercept, and the others centred under the working weights."""
    require_absorbable(frame, options)
    found = solve_absorbed(frame, options.control)
    frame, (demeaning, rank, result) = found.frame, found.fitted
    last = result.last
    if not result.objective.likelihood.is_canonical:
        last = result.objective.evaluate(result.coef, "expected") or last
    projection: Projection = last.factor.to_energy(FINAL_ENERGY)
    system = projection.system
    centres, regression = _centred(system, demeaning.regression(rank.basis) + projection.regression)
    slopes, effects = found.fitted.in_designs(result.coef)
    level, effects = _centred(system, referenced(demeaning.system, effects))
    own = result.coef[: rank.basis.rank]
    working = np.append(level + centres @ own, own)
    total = system.tables.diagonal[: system.sizes[0]].sum()
    information = linalg.block_diag(total, projection.information)
    inverse = linalg.block_diag(1 / total, projection.inverse)

    ranks = {MAIN: _with_intercept(found, centres)}
    loss, direction = last.loss, None if found.direction is None else found.direction.coef
    coef = np.append(level, slopes[1:])
    if (shape := found.shape) is not None:
        ranks[DISPERSION], loss = CONSTANT_RANK, shape.last.loss
        coef, working = np.append(coef, shape.coef), np.append(working, shape.coef)
        variance = _shape_variance(shape)
        inverse = linalg.block_diag(inverse, variance)
        information = linalg.block_diag(information, 1 / variance if variance else 0.0)
        if direction is not None or shape.direction is not None:
            direction = np.append(
                0 * slopes if direction is None else direction,
                0.0 if shape.direction is None else shape.direction,
            )
    stack = Stack(frame.mean_model.predictors, {part: each.basis for part, each in ranks.items()})
    absorbed = _effects(found, system, effects, regression)
    aliases = {MAIN: ranks[MAIN].aliases} if ranks[MAIN].aliases else {}
    model = Model(
        frame.spec, frame.mean_model, stack, coef, inverse, aliases, direction, absorbed=absorbed
    )

    status = result.status
    if status == "converged" and not system.connection.is_solved:
        status = "line_search_failed"
    rows = frame.rows.map(partial(with_effects_as_offset, effects))
    sizes = stack.spread({part: each.sizes for part, each in ranks.items()})
    objective = Objective(rows, model.likelihood, stack, sizes)
    if aliases:
        model = replace(model, aliases={MAIN: _about_average(model, objective, working)})
    evaluation = Evaluation(working, loss, 0 * working, information)
    solution = Solution(
        objective,
        working,
        evaluation,
        None,
        status,
        result.losses,
        ranks,
        True,
        direction,
        inverse=inverse,
    )
    state = FitState(
        model,
        options,
        frame.counts,
        options.method,
        status,
        covariance="model",
        n_params=stack.size - 1 + absorbed.rank,
        df_resid=frame.counts.nobs - rank.basis.rank - absorbed.rank,
        losses=tuple(result.losses),
        frame=frame,
        solution=solution,
    )
    return replace(state, findings=tuple(absorbed_findings(state, found.in_extreme_levels)))


def _about_average(
    model: Model, objective: Objective, working: Array
) -> dict[int, sparse.csc_array]:
    """The effects average 0, so the intercept takes up the average of what they stand in for.

    At the average effect, an aliased column then has a prediction only at its own average.
    """
    basis = model.spec.design.basis

    def totals(rows: Rows) -> Array:
        linear = objective.linear(rows, working)[1]
        weights = objective.derivatives(rows, linear, "expected").weights[0, 0] * rows.ones()
        return basis.reduce(rows.matrices[MAIN].tdot(weights))

    sums = objective.rows.sum(totals)
    first = sparse.eye_array(len(sums), 1, format="csc")
    pairs = model.aliases[MAIN].items()
    return {at: null - first * float((sums @ null).item() / sums[0]) for at, null in pairs}


def _centred(system: LevelSystem, values: Array) -> tuple[Array, Array]:
    """The weighted mean of D·values over the rows, and the values with each factor's taken out."""
    values, weights, total = values.copy(), system.tables.diagonal, np.zeros(values.shape[1:])
    for span in system.spans:
        mean = weights[span] @ values[span] / weights[span].sum()
        values[span] -= mean
        total += mean
    return total, values


def _with_intercept(found: Absorption, centres: Array) -> Rank:
    """A column that separation takes to infinity is not aliased, though no row is left for it."""
    rank = found.fitted.rank
    first = sparse.eye_array(rank.basis.columns, 1, format="csc")
    centred = rank.basis.as_matrix - first @ sparse.csc_array(centres[None])
    transform = sparse.csc_array(sparse.hstack([first, centred]))
    transform.eliminate_zeros()
    basis = replace(rank.basis, transform=transform, mixed=tuple(range(1, len(centres) + 1)))
    is_infinite = (
        np.zeros(basis.columns, bool) if found.direction is None else found.direction.coef != 0
    )
    aliases = {at: null for at, null in rank.aliases.items() if not is_infinite[at]}
    design_sizes = np.append(1.0, rank.design_sizes[1:])
    return Rank(
        basis, np.append(1.0, rank.sizes), design_sizes, aliases, linalg.block_diag(1.0, rank.gram)
    )


def _shape_variance(shape: Solution) -> float:
    observed = shape.objective.evaluate(shape.coef)
    assert observed is not None and observed.information is not None
    return float(1 / observed.information[0, 0]) if len(shape.objective.free) else 0.0


def _effects(
    found: Absorption, system: LevelSystem, effects: Array, regression: Array
) -> AbsorbedEffects:
    demeaning, rank, _ = found.fitted
    count, is_exact, null = rank_and_null(demeaning.system)
    null_coef = np.zeros(rank.basis.columns)
    if rank.aliases:
        vectors = sparse.hstack(list(rank.aliases.values()))
        lengths = abs(vectors).T @ rank.design_sizes
        mix = np.random.default_rng(0).uniform(1, 2, len(lengths))
        null_coef = vectors @ (mix / np.where(lengths > 0, lengths, 1.0))
        null = null - demeaning.exact_regression(rank.basis.to_coded(null_coef))
    counts_repeats = "freq_weights" in found.frame.spec.roles

    def members(rows: Rows) -> Array:
        return membership(rows.matrices[GROUPED], rows.copies if counts_repeats else rows.ones())

    is_small = sum(system.sizes[1:]) <= limits.CROSSED_EFFECTS
    return AbsorbedEffects(
        tuple(system.sizes),
        effects,
        None if found.direction is None else found.direction.effects,
        regression,
        null,
        null_coef,
        count,
        is_exact,
        demeaning.system.tables.diagonal > 0,
        singleton_levels(found.frame.rows.sum(members)),
        system.tables if is_small else None,
    )
