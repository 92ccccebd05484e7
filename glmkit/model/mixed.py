"""Fitting a model frame that has random effects or smooths."""

from dataclasses import replace
from functools import partial

import numpy as np

from glmkit._util.arrays import Array
from glmkit.errors import DataError, joined
from glmkit.likelihoods import with_free_dispersion
from glmkit.likelihoods.dispersion import DISPERSION
from glmkit.linalg.bordered import times
from glmkit.linalg.rows import GROUPED
from glmkit.linalg.whitening import triangles
from glmkit.model.frame import ModelFrame
from glmkit.model.mixed_checks import require_estimable
from glmkit.model.mixed_findings import mixed_findings
from glmkit.model.model import Model, Smoothness
from glmkit.model.options import Options
from glmkit.model.random import RandomEffects, components_of
from glmkit.model.solving import problem_of, with_effects_as_offset
from glmkit.model.state import FitState
from glmkit.solvers.mixed import Effects, MixedSolution, solve_mixed
from glmkit.solvers.objective import Objective
from glmkit.solvers.posterior import Posterior
from glmkit.solvers.solve import Solution, design_direction

# A random column of which only this share is new is a combination of the earlier ones.
_DEPENDENT = 1e-11


def fit_mixed(frame: ModelFrame, options: Options) -> FitState:
    """As with a plain fit, a smooth's covariance is left for Pearson's φ to multiply."""
    require_estimable(frame, options)
    likelihood, spec = problem_of(frame).likelihood, frame.spec
    found = solve_marginal(frame, options)
    posterior = Posterior(found, likelihood.is_linear)
    stack, peak = found.stack.only(likelihood.predictors), found.peak
    kept, coef = slice(stack.size), found.coef
    dispersion = float(np.exp(coef[-1])) if likelihood.uses_pearson else 1.0
    covariance = posterior.covariance()[kept, kept]
    effective_df = posterior.effective_df()
    of_curves = effective_df[len(found.effects.components) :]
    random = _random_effects(frame, posterior, effective_df, kept) if spec.groupings else None

    solution = _conditional(frame, found, random, covariance / dispersion)
    aliases = {part: rank.aliases for part, rank in found.ranks.items() if rank.aliases}
    design_coef = stack.to_design(coef[kept])
    model = Model(
        spec, likelihood, stack, design_coef, covariance / dispersion, aliases, solution.direction
    )
    model = replace(model, random=random, smoothness=_smoothness(model, posterior, of_curves))
    df_resid = frame.counts.nobs - len(model.shown) + len(found.wiggles) - sum(effective_df)
    n_params = stack.size - len(found.wiggles) + sum(of_curves)
    statistics = {"criterion": criterion(found)}
    shift = statistics["criterion"] - peak.mode.value
    if random is not None:
        model = replace(model, covariance=covariance, dispersion=dispersion)
        if (slopes := posterior.covariance_slopes()) is not None:
            model = replace(model, covariance_slopes=slopes[:, kept, kept], df=df_resid)
        n_params += sum(c.width * (c.width + 1) // 2 for c in random.components)
        n_params += likelihood.uses_pearson
        statistics["loss"] = solution.last.loss
        statistics["llf"] = _given_curves(found) if of_curves else -statistics["criterion"] / 2
    state = FitState(
        model,
        options,
        frame.counts,
        options.method,
        peak.status,
        covariance="model",
        n_params=n_params,
        df_resid=df_resid,
        losses=tuple(value + shift for value in peak.values),
        statistics=statistics,
        frame=frame,
        solution=solution,
        marginal=found,
    )
    flat = posterior.curvature.flat if random is not None else []
    return replace(state, findings=tuple(mixed_findings(state, flat)))


def solve_marginal(frame: ModelFrame, options: Options) -> MixedSolution:
    """The peak alone, with no standard errors. φ is a parameter of it, if the family has one."""
    problem = problem_of(frame)
    is_restricted = options.is_restricted(frame.spec, problem.likelihood)
    problem = replace(problem, likelihood=with_free_dispersion(problem.likelihood))
    return solve_mixed(problem, _effects(frame), is_restricted, options.control)


def criterion(found: MixedSolution) -> float:
    """−2·log of the marginal likelihood, or of the restricted one."""
    integrated = len(found.peak.laplace.integrated)
    return float(found.peak.mode.value - 2 * _saturated(found) - integrated * np.log(2 * np.pi))


def _saturated(found: MixedSolution) -> float:
    return float(
        found.problem.rows.sum(partial(found.problem.likelihood.saturated, dispersion=1.0))
    )


def _given_curves(found: MixedSolution) -> float:
    """The log-likelihood at the estimated curves, with only the random effects integrated out."""
    mode, effects = found.peak.mode, found.effects
    roots, standard = mode.roots[: len(effects.components)], mode.standard[: effects.size]
    factor = mode.expansion.inner.head(effects.size).factor(effects.components, roots)
    assert factor is not None
    value = mode.expansion.loss + standard @ standard + factor.log_determinant
    return float(_saturated(found) - value / 2)


def _effects(frame: ModelFrame) -> Effects:
    spec = frame.spec
    wiggles = tuple(curve.wiggles for curve in spec.design.curves)
    if not spec.groupings:
        return Effects((), (), 0, wiggles)
    groupings, blocks, components = zip(*components_of(spec.groupings), strict=True)
    found = triangles(frame.rows.map(lambda rows: rows.matrices[GROUPED]), components)
    for grouping, block, triangle in zip(groupings, blocks, found, strict=True):
        is_new = np.abs(triangle.diagonal()) > _DEPENDENT * np.linalg.norm(triangle, axis=0)
        if not is_new.all():
            *earlier, name = grouping.names[block][: int(is_new.argmin()) + 1]
            what = f"a linear combination of {joined(earlier)}" if earlier else "0 on every row"
            raise DataError(
                f"In {joined(grouping.texts)}, the column {name} is {what}, so it cannot have a "
                "random effect of its own. Leave it out."
            )
    whitenings = tuple(np.linalg.inv(each) if len(each) > 1 else np.eye(1) for each in found)
    return Effects(components, whitenings, len(spec.groupings[0].names), wiggles)


def _random_effects(
    frame: ModelFrame, posterior: Posterior, effective_df: list[float], kept: slice
) -> RandomEffects:
    found, curvature = posterior.solution, posterior.curvature
    effects, mode, count = found.effects, found.peak.mode, len(found.effects.components)
    working = np.zeros(effects.size)
    for component, root in zip(effects.components, mode.roots, strict=False):
        # The floor under a deviation of 0 leaves a trace of an effect, which this takes away.
        own = component.of(mode.effects)
        working[component.span] = (root @ np.linalg.lstsq(root, own)[0]).ravel()
    information, crossed = posterior.information()
    stack, of_dispersion = found.peak.laplace.objective.stack, np.zeros(len(curvature.coef_slopes))
    if DISPERSION in stack.members and DISPERSION not in frame.spec.designs:
        of_dispersion = curvature.coef_slopes[:, stack.span(DISPERSION).start]
    pairs = zip(effects.whitenings, curvature.component_slopes, strict=False)
    return RandomEffects(
        effects.components,
        times(effects.components, effects.whitenings, working),
        effects.whitenings,
        tuple(mode.roots[:count]),
        information,
        crossed[:, kept],
        tuple(effective_df[:count]),
        tuple(whitening @ slopes @ whitening.T for whitening, slopes in pairs),
        of_dispersion,
    )


def _smoothness(model: Model, posterior: Posterior, edf: list[float]) -> tuple[Smoothness, ...]:
    curves, found = model.spec.design.curves, []
    for curve, own, reference in zip(curves, edf, posterior.reference_df(), strict=True):
        lines = sum(at not in model.aliased for at in curve.columns if at not in curve.wiggles)
        found.append(Smoothness(lines + own, lines + reference, posterior.gram(curve.columns)))
    return tuple(found)


def _conditional(
    frame: ModelFrame, found: MixedSolution, random: RandomEffects | None, inverse: Array
) -> Solution:
    """The model as a plain one, in which the estimated effects are an offset."""
    problem = problem_of(frame)
    stack = found.stack.only(problem.likelihood.predictors)
    rows = frame.rows
    if random is not None:
        rows = rows.map(partial(with_effects_as_offset, random.effects))
    sizes = found.widened(found.peak.laplace.objective.sizes, 1.0)[: stack.size]
    objective, coef = Objective(rows, problem.likelihood, stack, sizes), found.coef[: stack.size]
    direction = None
    if (separation := found.separation) is not None:
        null_space = separation.null_space[: stack.size]
        separation = replace(
            separation, direction=separation.direction[: stack.size], null_space=null_space
        )
        objective = separation.reduce(objective, coef)[0]
        direction = design_direction(separation, stack, found.ranks)
    last = objective.evaluate(coef, None)
    assert last is not None
    ranks = {part: found.ranks[part] for part in stack.members}
    return Solution(
        objective,
        coef,
        last,
        None,
        found.peak.status,
        found.peak.values,
        ranks,
        found.spans_constant,
        direction,
        inverse=inverse,
    )
