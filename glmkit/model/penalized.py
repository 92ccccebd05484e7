"""From a model frame to the state of a penalised fit, with its strength chosen."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from glmkit._util import limits
from glmkit._util.arrays import Array
from glmkit.errors import DataError, LimitError, joined
from glmkit.formula.design import Design
from glmkit.linalg.rows import MAIN, Rows
from glmkit.linalg.stack import Stack
from glmkit.model.folds import FoldOf, assign_folds, keep_lone_classes, labelled_folds
from glmkit.model.frame import ModelFrame
from glmkit.model.model import Model
from glmkit.model.options import Options
from glmkit.model.penalty import PATH_COLUMNS, ElasticNet, PenaltyPath
from glmkit.model.penalty_findings import choice_findings, fold_findings
from glmkit.model.solving import model_of, problem_of
from glmkit.model.state import FitState
from glmkit.solvers import path as paths
from glmkit.solvers.net import NetProblem, NetSpec
from glmkit.solvers.solve import Solution
from glmkit.solvers.submodel import solve_on

# The path's plot can show no more curves than this.
_TRACES = 60
_NO_COVARIANCE = np.zeros((0, 0))


def fit_penalized(frame: ModelFrame, options: Options, penalty: ElasticNet) -> FitState:
    """Follow the path, choose a strength, and fit it to full precision."""
    free = _free_fit(frame)
    folds, count, lone_classes = _folds(frame, options, penalty)
    problem = NetProblem(problem_of(frame), _net_spec(frame, penalty, folds, count), free)
    strengths = np.atleast_1d(np.array(penalty.strength, dtype=float))
    if penalty.strength is None:
        strengths = paths.default_strengths(problem)
    path = paths.fit_path(problem, strengths, options.control)
    cv_loss, cv_se = _pooled(path.held_out_losses, problem.fold_weights)
    cv_loss[np.isnan(path.losses)] = np.nan
    at = _chosen(cv_loss, cv_se, penalty.rule) if len(strengths) > 1 else 0
    fit = paths.fit_at(problem, strengths[at], path.coefs[at], options.control)

    coefs = [*path.coefs[:at], fit.last.coef, *path.coefs[at + 1 :]]
    path.losses[at] = fit.deviance
    solution = _solution(frame, problem, fit, free)
    model = model_of(frame, solution, _NO_COVARIANCE)
    nonzero = np.array([np.count_nonzero(coef[problem.whole.scales > 0]) for coef in coefs])
    columns = [strengths, nonzero, path.losses, cv_loss, cv_se]
    record = PenaltyPath(
        replace(penalty, strength=float(strengths[at])),
        dict(zip(PATH_COLUMNS, columns, strict=True)),
        _traces(model, problem, coefs),
        count,
    )
    lost = _names(model, problem.stack, np.flatnonzero(path.is_lost).tolist())
    # A lasso's count is whole, but for the damping that let its matrix be inverted.
    n_params = round(fit.effective_df, 0 if penalty.l1_ratio == 1 else 6) + len(fit.at_limits)
    return FitState(
        model,
        options,
        frame.counts,
        options.method,
        solution.status,
        covariance="none",
        n_params=n_params,
        df_resid=frame.counts.nobs - n_params + model.stack.size - len(model.shown),
        findings=(*choice_findings(record, at), *fold_findings(lone_classes, lost)),
        losses=tuple(solution.losses),
        path=record,
        frame=frame,
        solution=solution,
    )


def _is_penalized(design: Design) -> Array:
    """For each column."""
    found = np.zeros(len(design.names), dtype=bool)
    for term in design.penalized:
        span = design.layout.spans[term]
        found[span.start : span.stop] = True
    return found


def _free_fit(frame: ModelFrame) -> Solution:
    """Of the unpenalised columns alone. No penalty can help if they are separated."""
    columns = {
        part: np.flatnonzero(~_is_penalized(design)) for part, design in frame.spec.designs.items()
    }
    problem = problem_of(frame)
    free = solve_on(replace(problem, likelihood=problem.likelihood.symmetric(False)), columns)
    model = model_of(replace(frame, mean_model=free.objective.likelihood), free, _NO_COVARIANCE)
    names = model.sections.columns_where(np.isinf(model.estimates))
    if not (names := tuple(n for n in names if not n.endswith(": Intercept"))):
        return free
    remedy = "Take its term out of unpenalized, or pool levels."
    if names == ("Intercept",):
        remedy = (
            f"Check {frame.spec.response.name!r}: every row has one outcome, or a class has none."
        )
    raise DataError(
        f"{joined(names)} has no finite estimate, since the data is separated and the penalty "
        f"leaves it free. {remedy}"
    )


def _folds(
    frame: ModelFrame, options: Options, penalty: ElasticNet
) -> tuple[FoldOf, int, list[str]]:
    """As `keep_lone_classes` gives them. One strength needs none."""
    if isinstance(penalty.strength, float):
        return _no_folds, 0, []
    if isinstance(penalty.folds, str):
        labels, folds = labelled_folds(frame, penalty.folds)
        count = len(labels)
    else:
        count = penalty.folds
        folds = assign_folds(frame, count, options.seed or 0)
    if count > limits.FOLDS:
        raise LimitError(f"There are {count:,} folds; the limit is {limits.FOLDS:,}. Use fewer.")
    return keep_lone_classes(frame, folds, count)


def _net_spec(frame: ModelFrame, penalty: ElasticNet, folds: FoldOf, count: int) -> NetSpec:
    designs = frame.spec.designs
    main = designs[MAIN]
    indicators = [
        main.layout.spans[term]
        for term in main.terms
        if term in main.penalized and all(main.is_by_level(name) for name in term)
    ]
    return NetSpec(
        {part: _is_penalized(design) for part, design in designs.items()},
        max(indicators, key=len, default=range(0)),
        penalty.l1_ratio,
        penalty.standardize,
        count,
        folds,
    )


def _no_folds(rows: Rows) -> Array:
    return np.zeros(len(rows), dtype=np.intp)


def _pooled(losses: Array, weights: Array) -> tuple[Array, Array]:
    """The mean of the folds' held-out losses, and its standard error."""
    if not len(losses):
        return np.full(losses.shape[1], np.nan), np.full(losses.shape[1], np.nan)
    mean = np.average(losses, axis=0, weights=weights)
    variance = np.average((losses - mean) ** 2, axis=0, weights=weights)
    return mean, np.sqrt(variance / (len(losses) - 1))


def _chosen(cv_loss: Array, cv_se: Array, rule: str) -> int:
    if not np.isfinite(cv_loss).any():
        raise DataError(
            "No strength could be cross-validated: at each, some fold did not converge or gave a "
            "held-out row an invalid mean. Give stronger penalties, fewer folds, or another link."
        )
    best = int(np.nanargmin(cv_loss))
    return best if rule == "min" else int(np.argmax(cv_loss <= cv_loss[best] + cv_se[best]))


def _solution(
    frame: ModelFrame, problem: NetProblem, fit: paths.NetFit, free: Solution
) -> Solution:
    stack, coef = problem.stack, fit.last.coef.copy()
    if frame.mean_model.by_class:
        # Adding a number to a free coefficient of every class changes nothing, so they sum to 0.
        by_class = coef[stack.span(MAIN)].reshape(len(stack.members[MAIN]), -1)
        is_free = problem.whole.scales[stack.spans[0]] == 0
        by_class[:, is_free] -= by_class[:, is_free].mean(axis=0)
    direction = None
    if len(fit.at_limits):
        direction = np.zeros(stack.size)
        direction[fit.at_limits] = np.sign(coef[fit.at_limits])
        direction = stack.to_design(direction)
    return replace(
        free,
        objective=fit.objective,
        coef=coef,
        last=replace(fit.last, coef=coef),
        factor=None,
        status=fit.status,
        losses=fit.losses,
        direction=direction,
    )


def _traces(model: Model, problem: NetProblem, coefs: list[Array]) -> dict[str, Array]:
    units = np.where(problem.whole.scales > 0, problem.deviations, 0.0)
    sizes = reduce(np.maximum, map(np.abs, coefs)) * units
    largest = [at for at in np.argsort(-sizes, kind="stable")[:_TRACES] if sizes[at] > 0]
    pairs = zip(_names(model, problem.stack, largest), largest, strict=True)
    return {name: units[at] * np.array([coef[at] for coef in coefs]) for name, at in pairs}


def _names(model: Model, stack: Stack, positions: Sequence[int]) -> list[str]:
    """Of some working coefficients."""
    pairs = zip(stack.predictors, stack.design.spans, strict=True)
    own = np.concatenate([span.start + stack.bases[part].own_columns for part, span in pairs])
    names = dict(zip(model.sections.positions.tolist(), model.sections.names, strict=True))
    return [names[own[at]] for at in positions]
