"""From a model frame to the state of a fit, with model-based standard errors."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace

import numpy as np

from glmkit._util.arrays import Array, times
from glmkit.errors import DataError, joined
from glmkit.families.base import ExponentialFamily
from glmkit.likelihoods import likelihood_of
from glmkit.likelihoods.dispersion import DISPERSION
from glmkit.likelihoods.zeros import ZeroMixture
from glmkit.linalg.blocks import Extent, single_threaded_blas
from glmkit.linalg.rows import Rows
from glmkit.model import explain
from glmkit.model.findings import Finding
from glmkit.model.frame import ModelFrame, coefficient_count
from glmkit.model.model import Model
from glmkit.model.options import Options
from glmkit.model.separated import separation_findings
from glmkit.model.solving import model_of, solve_frame, solve_submodel
from glmkit.model.state import FitState

# A row's standard deviation has collapsed at this share of its mean, which is rounding error. In
# a fit that did not converge, it is on its way at this share of both its mean and the typical one.
# For a mean of 0, the log dispersions span this much.
_COLLAPSED = 1e-13
_COLLAPSING = 1e-5
_WIDEST_SPAN = 60.0
# On smaller matrices, BLAS's threads gain less than they take from the passes while they wait.
_WORTH_THREADS = 1500
FAMILY_LIMIT = "limit of the family"


def fit_frame(frame: ModelFrame, options: Options) -> FitState:
    """Solve, estimate φ, and say what the reader must know."""
    has_small_matrices = bool(frame.spec.absorbed) or _dense_order(frame) < _WORTH_THREADS
    with single_threaded_blas() if has_small_matrices else nullcontext():
        state = _solved(frame, options)
    model = state.model
    if (beyond := model.likelihood.beyond(model.constants)) is not None:
        return _limiting_fit(frame, options, *beyond)
    if model.likelihood.uses_pearson and model.random is None:
        state = _with_pearson(state)
    if DISPERSION in model.stack.members and not model.response.is_discrete:
        _refuse_collapse(state)
    if "sampling_weights" in frame.spec.roles:  # by which a saved model knows its rows
        state.statistics["loss"] = state.solved().last.loss
    found = (*explain.findings(state), *_separation(state), *_second_peak(state), *state.findings)
    return replace(state, findings=found)


def _dense_order(frame: ModelFrame) -> int:
    """At most, of the matrix that is factored. The largest group's effects are eliminated first."""
    others = sum(grouping.size for grouping in frame.spec.groupings[1:])
    return coefficient_count(frame.spec, frame.mean_model) + others


def _solved(frame: ModelFrame, options: Options) -> FitState:
    if frame.spec.absorbed:
        from glmkit.model.absorbed_fit import fit_absorbed

        return fit_absorbed(frame, options)
    if frame.spec.is_mixed:
        from glmkit.model.mixed import fit_mixed

        return fit_mixed(frame, options)
    if (penalty := options.elastic_net) is not None:
        from glmkit.model.penalized import fit_penalized

        return fit_penalized(frame, options, penalty)
    return _plain_fit(frame, options)


def _plain_fit(frame: ModelFrame, options: Options) -> FitState:
    solution = solve_frame(frame, options)
    model = model_of(frame, solution, solution.inverse_information())
    return FitState(
        model,
        options,
        frame.counts,
        options.method,
        solution.status,
        covariance="model",
        n_params=model.stack.size,
        df_resid=frame.counts.nobs - len(model.shown),
        losses=tuple(solution.losses),
        frame=frame,
        solution=solution,
    )


def _with_pearson(state: FitState) -> FitState:
    model, df_resid = state.model, state.df_resid
    assert state.frame is not None
    pearson = state.frame.rows.sum(lambda rows: _pearson(model, rows))
    dispersion = float(pearson / df_resid) if df_resid > 0 else np.nan
    scaled = replace(
        model, covariance=model.covariance * dispersion, dispersion=dispersion, df=df_resid
    )
    return replace(state, model=scaled, n_params=state.n_params + model.family.has_density)


def _limiting_fit(
    frame: ModelFrame, options: Options, family: ExponentialFamily, why: str
) -> FitState:
    if frame.spec.groupings and not family.has_density:
        raise DataError(f'{why}. For counts with random effects, use family="negative_binomial".')
    options = replace(options, family=family.name, link=frame.mean_model.link)
    state = fit_frame(replace(frame, mean_model=options.likelihood()), options)
    evidence = f"{why}, so this is the {family.title} fit."
    remedy = f'Use family="{family.name}", as refit() will unless you give it another.'
    finding = Finding(FAMILY_LIMIT, "warning", evidence, remedy)
    return replace(state, findings=(finding, *state.findings))


def for_likelihood_ratios(fit: FitState) -> FitState:
    """The fit at its exact optimum. As in R, θ stays at its estimate."""
    model, frame = fit.model, fit.rows("A likelihood-ratio test")
    if model.constants and model.likelihood.is_shape_orthogonal and not model.has_parts:
        frame = replace(frame, mean_model=likelihood_of(model.family, model.link))
    elif fit.method == "irls":
        return fit
    return fit_frame(frame, Options(model.family, model.link))


def _pearson(model: Model, rows: Rows) -> Array:
    distribution = model.distribution(rows, 1.0)
    residuals = model.likelihood.modelled(rows.y) - distribution.mean
    return np.asarray(rows.copies @ times(residuals, 1 / distribution.standard_deviation) ** 2)


def _separation(state: FitState) -> list[Finding]:
    if state.model.absorbed is not None:
        return []  # the rows were left out, and that has been said
    if state.path is not None:
        return list(explain.limits(state.model))
    if state.options.step is None:
        return separation_findings(state.model, state.solved())
    # A given step runs as written, and cannot tell an infinite estimate from a slow one.
    limit = solve_submodel(state.rows())
    model = model_of(state.rows(), limit, limit.inverse_information())
    return separation_findings(model, limit, is_reached=False)


def _second_peak(state: FitState) -> Iterator[Finding]:
    """The nearest one at which an estimate is more than a standard error away."""
    model = state.model
    for peak in state.solution.rivals if state.solution and model.has_errors else ():
        ours = model.estimates
        theirs = replace(model, coef=peak.coef, direction=peak.direction).estimates
        is_moved = np.isfinite(ours) & (np.abs(theirs - ours) > model.errors)
        if names := model.sections.columns_where(is_moved):
            yield Finding(
                "second peak",
                "warning",
                f"The likelihood has a second peak, lower by only {peak.gap / 2:.2g} in the "
                f"log-likelihood, with quite different estimates of {joined(names)}. The data "
                "cannot tell the two apart, and the standard errors do not allow for that.",
                "Use fewer terms, and do not rely on those estimates.",
            )
            return


def _refuse_collapse(state: FitState) -> None:
    """A density grows without bound around a row that is fitted exactly, as its spread shrinks."""
    model = state.model

    def spreads(rows: Rows) -> tuple[Array, Array]:
        """Each row's standard deviation, and the same over its mean. A hurdle's zeros have none."""
        found = model.distribution(rows)
        found = found.other if isinstance(found, ZeroMixture) else found
        spread = found.standard_deviation.reshape(len(rows), -1)
        relative = (spread / np.abs(found.mean).reshape(spread.shape)).max(axis=1)
        is_used = model.likelihood.informative(DISPERSION, rows) > 0
        return np.where(is_used, spread[:, 0], np.nan), np.where(is_used, relative, np.nan)

    def tightest(rows: Rows) -> tuple[list[tuple[bool, float, str]], Extent]:
        spread, relative = spreads(rows)
        is_collapsed = (relative < _COLLAPSED) | ((relative < _COLLAPSING) & (spread < least))
        logs = model.linear(rows.matrices, rows.offsets).values[model.stack.members[DISPERSION][0]]
        at = int(np.lexsort([spread, ~is_collapsed])[0])
        return [(not is_collapsed[at], spread[at], rows.origin.where(at))], Extent.of(logs)

    blocks, least = state.rows().rows, 0.0
    if not state.converged:
        total = blocks.sum(lambda rows: np.nansum(spreads(rows)[0]))
        least = _COLLAPSING * total / state.counts.used
    found, logs = blocks.sum(tightest)
    is_sound, _, where = min(found)
    if not is_sound or logs.high - logs.low > _WIDEST_SPAN:
        raise DataError(
            f"The model fits {where} exactly, and any like it, so their "
            f"{model.mean_model.quantities[DISPERSION].name} has no finite estimate and the "
            "likelihood no maximum. Pool the level that they share, or use fewer terms."
        )
