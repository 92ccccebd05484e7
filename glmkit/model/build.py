"""From a solution to a model and the facts about it."""

from dataclasses import replace

import numpy as np

from glmkit.errors import (
    AliasingWarning,
    ConvergenceWarning,
    GlmkitWarning,
    SeparationWarning,
    warn,
)
from glmkit.model import explain
from glmkit.model.model import Model
from glmkit.model.sandwich import sandwich
from glmkit.model.statistics import Facts
from glmkit.model.training import Training

_WARNINGS = {
    "convergence": ConvergenceWarning,
    "separation": SeparationWarning,
    "aliasing": AliasingWarning,
}


def build(training: Training) -> tuple[Model, Facts]:
    solution, dataset, options = training.solution, training.dataset, training.options
    objective, family, kind = solution.objective, solution.family, options.covariance
    n_coef = objective.n_coef
    df_resid, dispersion, df = dataset.counts.nobs - n_coef, 1.0, np.inf
    if family.estimates_dispersion:
        dispersion, df = solution.point.pearson / df_resid if df_resid > 0 else np.nan, df_resid
    inverse = solution.inverse_information()
    model = Model(
        dataset.spec,
        family,
        training.link,
        objective.basis.to_design(objective.coef(solution.theta)),
        objective.basis,
        inverse[:n_coef, :n_coef] * dispersion
        if family.estimates_dispersion
        else inverse[:n_coef, :n_coef],
        solution.rank.aliases,
        solution.direction,
        dispersion,
        df,
    )
    clusters = None
    if kind != "model":
        covariance, clusters = sandwich(model, training, inverse, kind, n_coef)
        model = replace(model, covariance=covariance)
    n_params = (
        n_coef
        + (family.estimates_dispersion and family._has_likelihood)
        + dataset.family._needs_shape
    )
    history = tuple(solution.losses)
    notes = _notes(model, training, df_resid)
    facts = Facts(
        dataset.counts,
        solution.status,
        history,
        kind,
        clusters,
        options.method,
        options.firth,
        n_coef,
        n_params,
        df_resid,
        notes,
    )
    return model, facts


def _notes(model: Model, training: Training, df_resid: int) -> dict[str, str]:
    notes = {"convergence": explain.convergence(training)}
    if model.direction is not None:
        notes["separation"] = explain.separation(model, training)
    if model.aliases:
        notes["aliasing"] = explain.aliasing(model)
    if model.family._shape == np.inf:
        notes["shape"] = (
            "The counts show no overdispersion: theta is infinite, and this is the Poisson fit. "
            'Use family="poisson".'
        )
    if model.family.estimates_dispersion and df_resid <= 0:
        notes["saturated"] = (
            "The model has a coefficient for every row, so the dispersion and the standard errors "
            "cannot be estimated. Use fewer terms or more rows."
        )
    return {kind: note for kind, note in notes.items() if note}


def announce(facts: Facts) -> None:
    for kind, note in facts.notes.items():
        warn(note, _WARNINGS.get(kind, GlmkitWarning))
