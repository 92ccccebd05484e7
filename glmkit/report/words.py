"""A model described in sentences."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from itertools import product
from typing import Any

import numpy as np

from glmkit.errors import counted, joined
from glmkit.formula.coding import Coding
from glmkit.formula.design import Design
from glmkit.formula.terms import Term
from glmkit.inference.variables import wraps_column
from glmkit.linalg.rows import MAIN
from glmkit.links import Identity, Logit
from glmkit.model.model import Model
from glmkit.model.options import FORMULAS
from glmkit.model.roles import GROUPS
from glmkit.model.sections import Section
from glmkit.model.state import FitState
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
    if (
        model.response.event is not None
        and model.family.has_density
        and isinstance(model.link, Logit)
    ):
        return "Logistic regression"
    if isinstance(model.link, Identity) and model.family.canonical_link == model.link:
        return "Linear regression"
    return f"{capital(model.mean_model.title)} regression"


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


def term_label(design: Design, term: Term, labels: Mapping[str, str]) -> str:
    def factor(name: str) -> str:
        column = wraps_column(design.factors[name].expression.node)
        return labels.get(name, labels.get(column or name, name))

    return labels.get(":".join(term)) or " × ".join(map(factor, term)) or "Intercept"


def column_parts(design: Design, contrasted: Collection[str] = ()) -> list[str]:
    """What sets each column apart in its term: its levels, or its number in a spline.

    The levels of the factors in `contrasted` name their reference too.
    """
    parts = []
    for group in design.layout.groups:
        each = [_coding_parts(coding, contrasted) for coding in group.codings]
        parts += [" × ".join(filter(None, chosen[::-1])) for chosen in product(*each[::-1])]
    return parts


def _coding_parts(coding: Coding, contrasted: Collection[str]) -> list[str]:
    if not coding.factor.levels:
        return [f"basis {at + 1}" if suffix else "" for at, suffix in enumerate(coding.suffixes)]
    parts = [re.sub(r"^\[(T\.)?(.*)\]$", r"\2", text, flags=re.DOTALL) for text in coding.suffixes]
    if coding.omitted is None or coding.factor.name not in contrasted:
        return parts
    return [f"{part} against {_reference(coding)}" for part in parts]


def _reference(coding: Coding) -> Any:
    levels = coding.factor.levels
    return None if levels is None or coding.omitted is None else levels[coding.omitted]


def unlike_factors(fits: Iterable[FitState]) -> set[str]:
    """The factors whose levels these fits do not all measure from the same reference."""
    references: dict[tuple[str, frozenset[str], str], set[Any]] = defaultdict(set)
    for fit in fits:
        for part, design in fit.model.spec.designs.items():
            for group in design.layout.groups:
                names = frozenset(coding.factor.name for coding in group.codings)
                for coding in group.codings:
                    references[part, names, coding.factor.name].add(_reference(coding))
    return {name for (*_, name), found in references.items() if len(found) > 1}


def is_curve(design: Design, term: Term) -> bool:
    """A spline's or polynomial's coefficients mean nothing one by one."""
    return any(design.factors[name].width > 1 for name in term)


def column_labels(
    design: Design, labels: Mapping[str, str], contrasted: Collection[str] = ()
) -> list[str]:
    parts, spans = column_parts(design, contrasted), design.layout.spans
    return [
        ": ".join(filter(None, (term_label(design, term, labels), parts[at])))
        for term in spans
        for at in spans[term]
    ]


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
    return f"{ending} in {steps} of {_METHODS[fit.method]}{firth}"


def roles(fit: FitState) -> dict[str, str]:
    names = {"freq_weights": "Frequency weights"}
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
        return {
            capital(name.replace("_", " ")): number(fit.statistics[name])
            for name in ("training_error", "mean_absolute_error")
            if name in fit.statistics
        }
    found = {
        "Deviance": f"{number(fit.statistic('deviance'), 6)} on {round(fit.df_resid, 1):,.10g} df",
        "Null deviance": number(fit.statistic("null_deviance"), 6),
    }
    if model.has_parts:  # then they only repeat the log-likelihood
        found = {}
    if fit.path is not None:
        found["Effective df"] = f"{fit.counts.nobs - fit.df_resid:,.4g}"
    if model.family.estimates_dispersion:
        found["Dispersion"] = number(model.scale)
    if not np.isnan(llf := fit.statistic("llf")):
        aic, bic = fit.information_criteria()
        found |= {"Log-likelihood": number(llf, 6), "AIC": number(aic, 6), "BIC": number(bic, 6)}
    return {label: text for label, text in found.items() if text}
