"""What lets a reader repeat a fit: a methods paragraph, the call, and versions."""

import platform
from collections.abc import Mapping
from importlib import metadata
from typing import Any

import numpy as np

from glmkit._util.version import __version__
from glmkit.errors import joined
from glmkit.families import FAMILIES
from glmkit.families.base import ExponentialFamily
from glmkit.inference.subject import Subject
from glmkit.links import LINKS, Link
from glmkit.report import words
from glmkit.report.journal import Journal

_FUNCTIONS = {
    "perceptron": "perceptron",
    "separator": "linear_separator",
    "soft_separator": "linear_separator",
    "lad": "lad",
}
_ESTIMATION = {
    "irls": "by iteratively reweighted least squares",
    "gradient": "by gradient ascent",
    "sgd": "by stochastic gradient ascent",
    "perceptron": "by the perceptron algorithm",
    "separator": "by a linear program that separates the classes",
    "soft_separator": "by a linear program that minimises the hinge loss",
    "lad": "by least absolute deviations, solved exactly as a linear program",
}


def versions() -> str:
    libraries = (
        f"{name} {metadata.version(name)}"
        for name in ("numpy", "scipy", "pandas", "patsy", "statsmodels")
    )
    return ", ".join([f"glmkit {__version__}", f"Python {platform.python_version()}", *libraries])


def _typed(name: str, value: Any) -> str:
    """An option as source code. Values for each row are named, never listed."""
    if isinstance(value, ExponentialFamily):
        return f"gk.{value!r}" if type(value) is FAMILIES.get(value.name) else repr(value)
    if isinstance(value, Link):
        return repr(value.name) if value == LINKS.get(value.name) else repr(value)
    if isinstance(value, type):
        return value.__name__
    if name == "env":
        return "{" + ", ".join(f"{key!r}: {key}" for key in value) + "}"
    if isinstance(value, np.generic):
        value = value.item()
    return repr(value) if isinstance(value, str | int | float | dict) else name


def call(fit: Subject) -> str:
    options = fit.options().changed()
    options.pop("progress", None)
    if fit.facts.method in _FUNCTIONS:
        options.pop("family", None)
        options |= fit.facts.computed.get("arguments", {})
    arguments = [
        repr(fit.model.spec.formula),
        "data",
        *(f"{name}={_typed(name, value)}" for name, value in options.items()),
    ]
    body = "".join(f"    {argument},\n" for argument in arguments)
    return f"import glmkit as gk\n\nfit = gk.{_FUNCTIONS.get(fit.facts.method, 'glm')}(\n{body})"


def paragraph(fit: Subject, table: Journal, labels: Mapping[str, str], confirmed: bool) -> str:
    model, facts, counts = fit.model, fit.facts, fit.facts.counts
    terms = [words.term_label(model.design, term, labels) for term in model.design.ordered_terms]
    how = _ESTIMATION[facts.method]
    if facts.method not in words.LINEAR:
        criterion = (
            "Firth's bias reduction"
            if facts.firth
            else "maximum likelihood"
            if model.family._has_likelihood
            else "quasi-likelihood"
        )
        how = (
            f"with a generalized linear model ({words.family(fit)}), fitted by {criterion} "
            f"through{how[2:]}"
        )
    sentences = [f"We modelled {words.outcome(fit, labels)} {how}."]
    sentences += [f"The terms were {joined(terms, 30)}."] * bool(terms)
    sentences += [
        f"{role}: {column}."
        for role, column in words.roles(fit).items()
        if role not in ("Exposure", "Trials")
    ]
    dropped = f", after excluding {counts.incomplete:,} with missing values" * bool(
        counts.incomplete
    )
    sentences.append(
        f"The analysis used {counts.used:,} of {counts.supplied:,} rows{dropped}."
        if counts.used < counts.supplied
        else f"The analysis used all {counts.used:,} rows."
    )
    if model.family.estimates_dispersion and facts.method not in words.LINEAR:
        sentences.append("The dispersion was estimated from Pearson's statistic.")
    if table.interval:
        sentences.append(
            f"Standard errors are {fit.errors_in_words}, and 95% confidence intervals are "
            f"{table.interval} intervals."
        )
    sentences += [f"Terms were tested by type II {table.test} tests."] * bool(table.test)
    sentences += [
        note.rpartition(". ")[0] + "." if ". " in note else note for note in facts.notes.values()
    ]
    checked = ", and the estimates were confirmed with statsmodels" * confirmed
    return " ".join([*sentences, f"The model was fitted with glmkit {__version__}{checked}."])
