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
from glmkit.report import mixed, naming, words
from glmkit.report.journal import Journal

_MOST_TERMS = 30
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


def _listed(terms: list[str]) -> str:
    """With semicolons, if commas would not show where a term ends."""
    if 1 < len(terms) <= _MOST_TERMS and any(", " in term for term in terms):
        return f"{'; '.join(terms[:-1])}; and {terms[-1]}"
    return joined(terms, _MOST_TERMS)


def _mixed_kind(fit: FitState) -> str:
    model = fit.model
    kind = "additive" if model.smoothness else "linear"
    if model.mean_model.intercept_part:
        kind = "cumulative link additive" if model.smoothness else "cumulative link"
    elif not model.likelihood.is_linear:
        kind = f"generalized {kind}"
    kind += " mixed model" if model.random is not None else " model"
    if model.has_parts and not model.mean_model.intercept_part:
        kind += " with several parts"
    return f"{'an' if kind.startswith('a') else 'a'} {kind}"


def paragraph(fit: FitState, table: Journal, labels: Mapping[str, str], confirmed: bool) -> str:
    """For the methods section of a paper."""
    model, counts = fit.model, fit.counts
    how, subject = _ESTIMATION[fit.method], f"We modelled {model.describe(labels)}"
    sentences = [f"{subject} {how}."]
    if model.has_likelihood:
        criterion = "maximum likelihood" if model.family.has_density else "quasi-likelihood"
        criterion = "weighted pseudo-likelihood" if fit.covariance == "survey" else criterion
        criterion = "Firth's bias reduction" if fit.options.firth else criterion
        criterion = criterion if fit.path is None else f"penalised {criterion}"
        kind = "model with several parts" if model.has_parts else "generalized linear model"
        kind = "cumulative link model" if model.mean_model.intercept_part else kind
        used = f"a {kind} ({words.family(fit)}), fitted by {criterion} through{how[2:]}"
        if model.spec.is_mixed:
            used = f"{_mixed_kind(fit)} ({words.family(fit)}), fitted by {words.estimation(fit)}"
        sentences = [f"{subject}.", f"We used {used}."]
    for part, design in model.spec.designs.items():
        terms = _listed([naming.term_label(design, term, labels) for term in design.ordered_terms])
        if part != MAIN:
            predictor = words.capital(model.mean_model.quantities[part].predictor)
            sentences.append(f"{predictor} was {f'linear in {terms}' if terms else 'constant'}.")
        elif terms:
            sentences.append(f"The {'fixed ' if model.random else ''}terms were {terms}.")
    sentences += naming.coding_notes(model, labels)
    if offsets := naming.offset_labels(model.spec.design, labels):
        sentences.append(f"The offset was {' + '.join(offsets)}.")
    for factors in words.absorbed(model, labels).values():
        sentences.append(f"Fixed effects of {factors} were absorbed.")
    if model.smoothness:
        sentences.append(mixed.smooth_sentence(model.spec.design, labels))
    if model.random is not None:
        sentences.append(mixed.random_sentence(model, labels))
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
    if model.has_likelihood and model.likelihood.uses_pearson and model.random is None:
        sentences.append("The dispersion was estimated from Pearson's statistic.")
    if table.interval:
        sentences.append(
            f"Standard errors are {fit.errors_in_words}, and 95% confidence intervals are "
            f"{table.interval} intervals."
        )
    if model.coefficient_df is not None:
        sentences.append("Coefficients were tested on Satterthwaite's degrees of freedom.")
    if table.test:
        terms = "Terms other than smooths" if model.smoothness else "Terms"
        sentences.append(f"{terms} were tested by type II {table.test} tests.")
    if model.smoothness:
        sentences.append(
            "The errors and the curves' bands come from the Bayesian posterior covariance, given "
            "the smoothness. Smooths were tested by Wood's (2013) approximate "
            f"{mixed.smooth_statistic(model)} test."
        )
    sentences += [finding.evidence for finding in fit.findings]
    checked = ", and the estimates were confirmed with statsmodels" if confirmed else ""
    return " ".join([*sentences, f"The model was fitted with glmkit {__version__}{checked}."])
