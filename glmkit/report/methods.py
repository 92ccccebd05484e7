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
from glmkit.linalg.rows import MAIN
from glmkit.links import LINKS, Link
from glmkit.model.penalty import ElasticNet
from glmkit.model.state import FitState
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
    if isinstance(value, ElasticNet):
        return f"gk.{value!r}"
    if isinstance(value, Link):
        return repr(value.name) if value == LINKS.get(value.name) else repr(value)
    if isinstance(value, type):
        return value.__name__
    if name == "env":
        return "{" + ", ".join(f"{key!r}: {key}" for key in value) + "}"
    if isinstance(value, np.generic):
        value = value.item()
    return repr(value) if isinstance(value, str | int | float | dict) else name


def call(fit: FitState) -> str:
    options = fit.options.changed()
    options.pop("progress", None)
    if fit.method in _FUNCTIONS:
        options.pop("family", None)
        options |= fit.statistics.get("arguments", {})
    arguments = [
        repr(fit.model.spec.formula),
        "data",
        *(f"{name}={_typed(name, value)}" for name, value in options.items()),
    ]
    body = "".join(f"    {argument},\n" for argument in arguments)
    return f"import glmkit as gk\n\nfit = gk.{_FUNCTIONS.get(fit.method, 'glm')}(\n{body})"


def paragraph(fit: FitState, table: Journal, labels: Mapping[str, str], confirmed: bool) -> str:
    """For the methods section of a paper."""
    model, counts = fit.model, fit.counts
    how, subject = _ESTIMATION[fit.method], f"We modelled {model.describe(labels)}"
    sentences = [f"{subject} {how}."]
    if model.has_likelihood:
        criterion = "maximum likelihood" if model.family.has_density else "quasi-likelihood"
        criterion = "Firth's bias reduction" if fit.options.firth else criterion
        criterion = criterion if fit.path is None else f"penalised {criterion}"
        kind = "model with several parts" if model.has_parts else "generalized linear model"
        kind = "cumulative link model" if model.mean_model.intercept_part else kind
        sentences = [
            f"{subject}.",
            f"We used a {kind} ({words.family(fit)}), fitted by {criterion} through{how[2:]}.",
        ]
    for part, design in model.spec.designs.items():
        terms = joined(
            (words.term_label(design, term, labels) for term in design.ordered_terms), 30
        )
        if part != MAIN:
            predictor = words.capital(model.mean_model.quantities[part].predictor)
            sentences.append(f"{predictor} was {f'linear in {terms}' if terms else 'constant'}.")
        elif terms:
            sentences.append(f"The terms were {terms}.")
    if fit.path is not None:
        scaled = ", on standardised columns" if fit.path.chosen.standardize else ""
        sentences.append(
            f"The penalty{scaled}{',' if scaled else ''} was the {words.penalty(fit)['Penalty']}."
        )
        if fit.path.folds:
            sentences.append(words.folds(fit))
    roles = words.roles(fit).items()
    sentences += [
        f"{role}: {column}." for role, column in roles if role not in ("Exposure", "Trials")
    ]
    used = (
        f"{counts.used:,} of {counts.supplied:,}"
        if counts.used < counts.supplied
        else f"all {counts.used:,}"
    )
    dropped = (
        f", after excluding {counts.incomplete:,} with missing values" if counts.incomplete else ""
    )
    sentences.append(f"The analysis used {used} rows{dropped}.")
    if model.has_likelihood and model.likelihood.uses_pearson:
        sentences.append("The dispersion was estimated from Pearson's statistic.")
    if table.interval:
        sentences.append(
            f"Standard errors are {fit.errors_in_words}, and 95% confidence intervals are "
            f"{table.interval} intervals."
        )
    if table.test:
        sentences.append(f"Terms were tested by type II {table.test} tests.")
    sentences += [finding.evidence for finding in fit.findings]
    checked = ", and the estimates were confirmed with statsmodels" if confirmed else ""
    return " ".join([*sentences, f"The model was fitted with glmkit {__version__}{checked}."])
