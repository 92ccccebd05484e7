"""From a model frame to the state of a fit, with model-based standard errors."""

from dataclasses import replace

import numpy as np

from glmkit._util.arrays import Array, times
from glmkit.errors import DataError
from glmkit.families.base import ExponentialFamily
from glmkit.likelihoods import likelihood_of
from glmkit.likelihoods.dispersion import DISPERSION
from glmkit.linalg.blocks import Extent
from glmkit.linalg.rows import Rows
from glmkit.model import explain
from glmkit.model.findings import Finding
from glmkit.model.frame import ModelFrame
from glmkit.model.model import Model
from glmkit.model.options import Options
from glmkit.model.penalized import fit_penalized
from glmkit.model.separated import separation_findings
from glmkit.model.solving import model_of, solve_frame, solve_submodel
from glmkit.model.state import FitState

# A row's standard deviation has collapsed at this share of its mean: rounding error, or if the
# fit did not converge, on its way there. For a mean of 0, the log dispersions span this much.
_COLLAPSED = 1e-13
_COLLAPSING = 1e-5
_WIDEST_SPAN = 60.0


def fit_frame(frame: ModelFrame, options: Options) -> FitState:
    """Solve, estimate φ, and say what the reader must know."""
    penalty = options.elastic_net
    state = (
        _plain_fit(frame, options) if penalty is None else fit_penalized(frame, options, penalty)
    )
    model = state.model
    if (beyond := model.likelihood.beyond(model.constants)) is not None:
        return _limiting_fit(frame, options, *beyond)
    if model.likelihood.uses_pearson:
        state = _with_pearson(state)
    if DISPERSION in model.stack.members and not model.response.is_discrete:
        _refuse_collapse(state)
    found = (*explain.findings(state), *_separation(state), *state.findings)
    return replace(state, findings=found)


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
    if family.has_density or options.dispersion is None:
        options = replace(options, family=family.name, link=frame.mean_model.link)
        state = fit_frame(replace(frame, mean_model=options.likelihood()), options)
        evidence = f"{why}, so this is the {family.title} fit."
        finding = Finding(
            "limit of the family", "warning", evidence, f'Use family="{family.name}".'
        )
        return replace(state, findings=(finding, *state.findings))
    raise DataError(f'{why}. Use family="negative_binomial", which takes dispersion= too.')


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
    if state.path is not None:
        return list(explain.limits(state.model))
    if state.options.step is None:
        return separation_findings(state.model, state.solved())
    # A given step runs as written, and cannot tell an infinite estimate from a slow one.
    limit = solve_submodel(state.rows())
    model = model_of(state.rows(), limit, limit.inverse_information())
    return separation_findings(model, limit, is_reached=False)


def _refuse_collapse(state: FitState) -> None:
    """A density grows without bound around a row that is fitted exactly, as its spread shrinks."""
    model = state.model
    least = _COLLAPSED if state.converged else _COLLAPSING

    def tightest(rows: Rows) -> tuple[list[tuple[float, float, str]], Extent]:
        distribution = model.distribution(rows)
        spread = distribution.standard_deviation.reshape(len(rows), -1)
        relative = (spread / np.abs(distribution.mean).reshape(spread.shape)).max(axis=1)
        logs = model.linear(rows.matrices, rows.offsets).values[model.stack.members[DISPERSION][0]]
        at = int(np.nanargmin(np.append(relative, np.inf)) % len(rows))
        at = at if relative[at] < least else int(spread[:, 0].argmin())
        return [(relative[at], spread[at, 0], rows.origin.where(at))], Extent.of(logs)

    found, logs = state.rows().rows.sum(tightest)
    if (
        collapsed := [row for row in found if row[0] < least]
    ) or logs.high - logs.low > _WIDEST_SPAN:
        where = min(collapsed or found, key=lambda row: row[1])[2]
        raise DataError(
            f"The model fits {where} exactly, and any like it, so their "
            f"{model.mean_model.quantities[DISPERSION].name} has no finite estimate and the "
            "likelihood no maximum. Pool the level that they share, or use fewer terms."
        )
