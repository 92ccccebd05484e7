"""A model described in sentences."""

import re
from collections.abc import Mapping
from itertools import product
from typing import Any

import numpy as np

from glmkit.errors import counted, joined, quote
from glmkit.formula.design import Design
from glmkit.formula.terms import Term
from glmkit.inference.subject import Subject
from glmkit.inference.variables import wraps_column
from glmkit.links import Identity, Logit
from glmkit.tables.table import number

#: Models that are not likelihoods, by their method.
LINEAR = {
    "perceptron": "Perceptron",
    "separator": "Linear separator",
    "soft_separator": "Soft linear separator",
    "lad": "Least absolute deviations",
}
_METHODS = {"irls": "IRLS", "gradient": "gradient ascent", "sgd": "stochastic gradient ascent"}


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def kind(fit: Subject) -> str:
    family, link = fit.model.family, fit.model.link
    if fit.facts.method in LINEAR:
        return LINEAR[fit.facts.method]
    if family._outcome == "binary" and family._has_likelihood and isinstance(link, Logit):
        return "Logistic regression"
    if isinstance(link, Identity) and family._is_canonical(link):
        return "Linear regression"
    return f"{capital(family._title)} regression"


def family(fit: Subject) -> str:
    found = fit.model.family
    shape = (
        f", {found._shape_name} {number(float(found._shape))}" if found._shape is not None else ""
    )
    power = f", power {vars(found)['power']:g}" if "power" in vars(found) else ""
    return f"{found._title}{shape}{power}, {fit.model.link.name} link"


def outcome(fit: Subject, labels: Mapping[str, str]) -> str:
    """What is modelled, and which label is the event."""
    model, response = fit.model, fit.model.spec.response
    name, roles = labels.get(response.name, response.name), model.spec.roles
    if model.coef.ndim > 1:
        what = (
            "the shares of"
            if model.family._outcome == "shares"
            else f"the probabilities of {name} ="
        )
        return (
            f"{what} {joined(map(quote, response.classes))}, against {quote(response.classes[0])}"
        )
    if model.family._outcome == "binary":
        if response.parts:
            return f"the probability of {response.parts[0]}, against {response.parts[1]}"
        if "trials" in roles:
            return (
                f"the probability of {name}, out of {labels.get(roles['trials'], roles['trials'])}"
            )
        asked = "whether" if fit.facts.method in LINEAR else "the probability that"
        return (
            f"{asked} {name} = {quote(response.classes[1])} (the event), not "
            f"{quote(response.classes[0])}"
        )
    if "exposure" in roles:
        return f"the rate of {name} per unit of {labels.get(roles['exposure'], roles['exposure'])}"
    return f"the {'median' if fit.facts.method == 'lad' else 'mean'} of {name}"


def predicted(fit: Subject, labels: Mapping[str, str]) -> str:
    """A short name for what the model predicts."""
    model, response = fit.model, fit.model.spec.response
    name = labels.get(response.name, response.name)
    if model.coef.ndim > 1:
        return "Share" if model.family._outcome == "shares" else "Probability"
    if model.family._outcome == "binary":
        return f"Probability of {model.labels[1] if response.labels or response.parts else name}"
    if "exposure" in model.spec.roles:
        return f"{name}, rate"
    return f"{name}, {'median' if fit.facts.method == 'lad' else 'mean'}"


def term_label(design: Design, term: Term, labels: Mapping[str, str]) -> str:
    def factor(name: str) -> str:
        column = wraps_column(design.factors[name].expression.node)
        return labels.get(name, labels.get(column or name, name))

    return labels.get(":".join(term)) or " × ".join(map(factor, term)) or "Intercept"


def column_parts(design: Design) -> list[str]:
    """What sets each column apart in its term: its levels, or its number in a spline."""
    parts = []
    for group in design.layout.groups:
        each = [
            [re.sub(r"^\[(T\.)?(.*)\]$", r"\2", suffix, flags=re.DOTALL) for suffix in c.suffixes]
            if c.factor.levels
            else [f"basis {at + 1}" if suffix else "" for at, suffix in enumerate(c.suffixes)]
            for c in group.codings
        ]
        parts += [" × ".join(filter(None, chosen[::-1])) for chosen in product(*each[::-1])]
    return parts


def is_curve(design: Design, term: Term) -> bool:
    """A spline's or polynomial's coefficients mean nothing one by one."""
    return any(design.factors[name].width > 1 for name in term)


def column_labels(design: Design, labels: Mapping[str, str]) -> list[str]:
    parts, spans = column_parts(design), design.layout.spans
    return [
        ": ".join(filter(None, (term_label(design, term, labels), parts[at])))
        for term in spans
        for at in spans[term]
    ]


def progress(fit: Subject) -> str:
    facts = fit.facts
    if facts.method == "perceptron":
        ending = "Separated the classes" if facts.status == "converged" else "DID NOT CONVERGE"
        return f"{ending} after {counted(facts.computed['n_updates'], 'update')}"
    if facts.method in LINEAR:
        return "Solved exactly by a linear program"
    ending = {"converged": "Converged", "edge": "Reached the edge of the valid region"}.get(
        facts.status, "DID NOT CONVERGE"
    )
    firth = ", with Firth's bias reduction" if facts.firth else ""
    steps = counted(len(facts.history) - 1, "epoch" if facts.method == "sgd" else "iteration")
    return f"{ending} in {steps} of {_METHODS[facts.method]}{firth}"


def roles(fit: Subject) -> dict[str, str]:
    names = {"freq_weights": "Frequency weights"}
    given = fit.model.spec.roles.items()
    return {
        names.get(r, capital(r)): "given as values" if c == f"({r})" else c
        for r, c in given
        if r != "cluster"
    }


def statistics(fit: Subject) -> dict[str, Any]:
    """The figures under the table, by label."""
    facts, model = fit.facts, fit.model
    if facts.method in LINEAR:
        return {
            capital(name.replace("_", " ")): number(facts.computed[name])
            for name in ("training_error", "mean_absolute_error")
            if name in facts.computed
        }
    found = {
        "Deviance": f"{number(fit.statistic('deviance'), 6)} on {facts.df_resid:,} df",
        "Null deviance": number(fit.statistic("null_deviance"), 6),
        "Dispersion": number(model.dispersion) if model.family.estimates_dispersion else "",
    }
    if not np.isnan(llf := fit.statistic("llf")):
        aic, bic = fit.information_criteria()
        found |= {"Log-likelihood": number(llf, 6), "AIC": number(aic, 6), "BIC": number(bic, 6)}
    return {label: text for label, text in found.items() if text}
