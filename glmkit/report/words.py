"""A model described in sentences."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from glmkit.errors import counted, joined
from glmkit.formula.design import Design
from glmkit.inference.r_squared import r_squared
from glmkit.linalg.rows import MAIN
from glmkit.links import Identity, Logit
from glmkit.model.model import Model
from glmkit.model.options import FORMULAS
from glmkit.model.roles import GROUPS
from glmkit.model.sections import Section
from glmkit.model.state import FitState
from glmkit.report.counts import absorbed_levels, is_weighted
from glmkit.report.naming import group_label
from glmkit.tables.table import number

#: Models that are not likelihoods, by their method.
LINEAR = {
    "perceptron": "Perceptron",
    "separator": "Linear separator",
    "soft_separator": "Soft linear separator",
    "lad": "Least absolute deviations",
}
_METHODS = {"irls": "IRLS", "gradient": "gradient ascent", "sgd": "stochastic gradient ascent"}
_LONG = 40
AT_ZERO = "at a random effect of 0"


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def hidden_zeros(fit: FitState) -> int:
    """How many coefficients a table may leave out: a lasso's zeros, where it would be long."""
    estimates = fit.model.estimates
    return int((estimates == 0).sum()) if fit.path and len(estimates) > _LONG else 0


def zeros_note(count: int) -> str:
    return f"Not shown: {counted(count, 'coefficient')} of exactly 0."


def without_zeros(table: Any, is_zero: Any, fits: Iterable[FitState]) -> tuple[Any, list[str]]:
    """A comparison's rows less those that are all 0, if some fit hides its zeros; and a note."""
    if any(map(hidden_zeros, fits)) and is_zero.any():
        return table[~is_zero], [zeros_note(is_zero.sum())]
    return table, []


def kind(fit: FitState) -> str:
    """The model's usual name."""
    model = fit.model
    if fit.method in LINEAR:
        return LINEAR[fit.method]
    kinds = {"additive": model.spec.design.curves, "mixed": model.spec.groupings}
    noun = "regression"
    if model.spec.is_mixed:
        noun = " ".join([*(word for word, terms in kinds.items() if terms), "model"])
    if (
        model.response.event is not None
        and model.family.has_density
        and isinstance(model.link, Logit)
    ):
        return f"Logistic {noun}"
    if isinstance(model.link, Identity) and model.family.canonical_link == model.link:
        return capital(noun) if model.spec.design.curves else f"Linear {noun}"
    return f"{capital(model.mean_model.title)} {noun}"


def estimation(fit: FitState) -> str:
    """The criterion of a model with random effects or smooths."""
    name = "REML" if fit.is_restricted else "maximum likelihood"
    return name if fit.model.likelihood.is_linear else f"{name} with the Laplace approximation"


def total_name(model: Model) -> str:
    """What a discrete response adds up to. A quasi-Poisson one may be money or tonnes."""
    response = model.response
    is_counted = response.is_classifier or response.is_indicator or model.family.has_density
    return "Weighted total" if is_weighted(model) else "Events" if is_counted else "Total"


def total(value: float) -> str:
    """A sum, such as an exposure: whole, unless it is small."""
    return f"{value:,.0f}" if value >= 100 or value % 1 == 0 else number(float(value), 3)


def family(fit: FitState) -> str:
    """With its shape and its link."""
    found, title = fit.model.family, fit.model.mean_model.title
    if found.shape_value is not None:
        title += f", {found.shape_name} {number(float(found.shape_value))}"
        if not np.isnan(error := fit.statistic("shape_error")):
            title += f" (SE {number(error, 3)})"
    return f"{title}, {fit.model.link.name} link"


def penalty(fit: FitState) -> dict[str, str]:
    """By label; nothing, for a fit with no penalty."""
    if (path := fit.path) is None:
        return {}
    text = f"{path.name}, strength {number(path.strength)}"
    if path.folds:
        rule = "least held-out deviance" if path.chosen.rule == "min" else "one-standard-error rule"
        text += f", chosen by {path.folds}-fold cross-validation ({rule})"
    if not path.chosen.standardize:
        text += ", on the columns' own scales"
    if path.chosen.unpenalized:
        text += f"; not on {joined(path.chosen.unpenalized)}"
    return {"Penalty": text}


def folds(fit: FitState) -> str:
    """How the folds that chose a strength were made."""
    assert fit.path is not None
    if isinstance(column := fit.path.chosen.folds, str):
        return f"The folds were given by {column}."
    cluster = fit.model.spec.roles.get("cluster")
    name = "cluster" if cluster == "(cluster)" else cluster
    together = f", keeping the rows of each {name} together" if cluster else ""
    return f"The folds were drawn at random with seed {fit.options.seed or 0}{together}."


def unreferenced(*fits: FitState) -> list[str]:
    """How to read coefficients that a penalty leaves with no reference."""
    designs = [design for fit in fits for design in fit.model.spec.designs.values()]
    notes = []
    if any(d.is_by_level(name) for d in designs for term in d.penalized for name in term):
        notes.append(
            "A penalised factor has no reference level. To compare two levels, subtract their "
            "estimates, or divide their ratios."
        )
    if any(fit.model.has_every_class for fit in fits):
        notes.append(
            "Under a penalty no class is the reference. To compare two classes, subtract their "
            "estimates, or divide their ratios."
        )
    return notes


def formulas(fit: FitState) -> dict[str, str]:
    """By label."""
    others = {name: getattr(fit.options, name) for name in FORMULAS}
    given = {capital(name.replace("_", " ")): text for name, text in others.items() if text}
    return {"Formula": fit.model.spec.formula, **given}


def absorbed(model: Model, labels: Mapping[str, str]) -> dict[str, str]:
    """The absorbed factors with their sizes, by label; nothing, if there are none."""
    texts = [
        f"{group_label(groups, labels)} ({counted(count, 'level')})"
        for groups, count in absorbed_levels(model)
    ]
    return {"Absorbed": joined(texts, len(texts))} if texts else {}


def formulas_in_line(fit: FitState) -> str:
    """The formula, and then each other part's."""
    main, *others = formulas(fit).items()
    return "; ".join([main[1], *(f"{label.lower()} {text}" for label, text in others)])


def section_title(model: Model, section: Section) -> str:
    """Nothing, for the only section of a plain model."""
    if section.part != MAIN:
        return f"{capital(section.part)} part"
    if model.mean_model.by_class and model.mean_model.predictors.count(MAIN) == len(
        model.response.classes
    ):
        return f"Class {section.key}"
    if model.mean_model.by_class:
        return f"{section.key} against {model.response.classes[0]}"
    return "Main part" if model.has_parts else ""


def predicted(fit: FitState, labels: Mapping[str, str]) -> str:
    """A short name for what the model predicts."""
    response = fit.model.response
    name = labels.get(response.name, response.name)
    return response.axis_label(name, fit.model.spec.roles, fit.model.mean_model.centre)


def smooth_state(design: Design, name: str) -> Any:
    """What a smooth learned from the rows, its knots among it."""
    return design.scope.states[design.factors[name].expression.node.key]


def progress(fit: FitState) -> str:
    if fit.method == "perceptron":
        ending = "Separated the classes" if fit.status == "converged" else "DID NOT CONVERGE"
        return f"{ending} after {counted(fit.statistics['n_updates'], 'update')}"
    if fit.method in LINEAR:
        return "Solved exactly by a linear program"
    ending = {"converged": "Converged", "at_boundary": "Reached the edge of the valid region"}.get(
        fit.status, "DID NOT CONVERGE"
    )
    firth = ", with Firth's bias reduction" if fit.options.firth else ""
    if fit.path is not None:
        return "Converged: the optimality conditions hold" if fit.converged else ending
    steps = counted(len(fit.losses) - 1, "epoch" if fit.method == "sgd" else "iteration")
    if fit.converged and len(fit.losses) < 2 and fit.model.spec.absorbed:
        return ending
    if fit.model.spec.is_mixed:
        return f"{ending} in {steps}, by {estimation(fit)}"
    return f"{ending} in {steps} of {_METHODS[fit.method]}{firth}"


def roles(fit: FitState) -> dict[str, str]:
    names = {"freq_weights": "Frequency weights", "sampling_weights": "Sampling weights"}
    given = fit.model.spec.roles.items()
    return {
        names.get(r, capital(r)): "given as values" if c == f"({r})" else c
        for r, c in given
        if r not in GROUPS
    }


def statistics(fit: FitState) -> dict[str, Any]:
    """The figures under the table, by label."""
    model = fit.model
    if fit.method in LINEAR:
        errors = {
            capital(name.replace("_", " ")): number(fit.statistics[name])
            for name in ("training_error", "mean_absolute_error")
            if name in fit.statistics
        }
        return errors | _mistake_bound(fit)
    # A survey's degrees of freedom are its design's, which say nothing of the deviance.
    df = "" if fit.covariance == "survey" else f" on {round(fit.df_resid, 1):,.10g} df"
    found = {
        "Deviance": f"{number(fit.statistic('deviance'), 6)}{df}",
        "Null deviance": number(fit.statistic("null_deviance"), 6),
    }
    # With parts they only repeat the log-likelihood, and they take random effects as known.
    if model.has_parts or model.random is not None:
        found = {}
    if fit.path is not None or (model.smoothness and model.random is None):
        found["Effective df"] = f"{fit.counts.nobs - fit.df_resid:,.4g}"
    has_residual_row = model.random is not None and model.likelihood.is_linear
    if model.family.estimates_dispersion and not has_residual_row:
        found["Dispersion"] = number(model.scale)
    found |= {label: number(value) for label, value in explained(fit).items()}
    if fit.is_restricted:
        found["REML criterion"] = number(fit.statistic("criterion"), 6)
    if not np.isnan(llf := fit.statistic("llf")):
        aic, bic = fit.information_criteria()
        found |= {
            likelihood_name(fit): number(llf, 6),
            "AIC": number(aic, 6),
            "BIC": number(bic, 6),
        }
    return {label: text for label, text in found.items() if text}


def _mistake_bound(fit: FitState) -> dict[str, str]:
    """Of a perceptron. Rows that are not separable have no B and no bound."""
    if not (radius := fit.statistics.get("radius")):
        return {}
    found = {"R, the longest row": number(radius)}
    if (bound := fit.statistics["mistake_bound"]) == np.inf:
        return found | {"Mistake bound": "none, as the rows are not separable"}
    found["B, the shortest separator"] = number(np.sqrt(bound) / radius)
    return found | {"Mistake bound (R·B)²": number(bound)}


def likelihood_name(fit: FitState) -> str:
    """With smooths, `llf` is at the estimated curves, though REML chose them."""
    is_restricted = fit.is_restricted and not fit.model.smoothness
    return "Restricted log-likelihood" if is_restricted else "Log-likelihood"


def explained(fit: FitState) -> dict[str, float]:
    """R² and adjusted R² by label, where the model has them."""
    if (found := r_squared(fit)) is None:
        return {}
    about = "" if found.is_centred else " (uncentred)"
    values = {f"R²{about}": found.plain, f"Adjusted R²{about}": found.adjusted}
    return {label: value for label, value in values.items() if not np.isnan(value)}
