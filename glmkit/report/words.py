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
from glmkit.formula.expression import Call, Name, Node, walk
from glmkit.formula.factors import Factor
from glmkit.formula.groups import Groups
from glmkit.formula.terms import Expression, Term
from glmkit.inference.r_squared import r_squared
from glmkit.inference.variables import wraps_column
from glmkit.linalg.rows import MAIN
from glmkit.links import Identity, Log, Logit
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
AT_ZERO = "at a random effect of 0"
_LOG_BASES = {"log": np.e, "log2": 2.0, "log10": 10.0}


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
    return "Events" if is_counted else "Total"


def has_exposure(model: Model) -> bool:
    """Whether exp(offset) is an exposure. Any offset but a logarithm may be another model's fit."""
    spec = model.spec
    offsets = [_inside_offset(each) for each in spec.design.offsets]
    is_logged = all(
        isinstance(n, Call) and n.function.removeprefix("np.") == "log" for n in offsets
    )
    return model.is_rate and is_logged and "offset" not in spec.roles


def _inside_offset(offset: Expression) -> Node:
    node = offset.node
    return node.args[0] if isinstance(node, Call) and node.function == "offset" else node


def offset_labels(design: Design, labels: Mapping[str, str]) -> list[str]:
    """Of the formula's offset() terms."""
    return [_labelled(each.source, _inside_offset(each), labels) for each in design.offsets]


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


def group_label(groups: Groups, labels: Mapping[str, str]) -> str:
    names = (labels.get(each.name, each.name) for each in groups.expressions)
    return labels.get(groups.name, ":".join(names))


def absorbed(model: Model, labels: Mapping[str, str]) -> dict[str, str]:
    """The absorbed factors with their sizes, by label; nothing, if there are none."""
    texts = [f"{group_label(g, labels)} ({counted(len(g), 'level')})" for g in model.spec.absorbed]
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


def term_label(design: Design, term: Term, labels: Mapping[str, str]) -> str:
    factors = [factor_label(design, name, labels) for name in term]
    is_by_level = design.is_smooth(term) and design.factors[term[-1]].levels
    link = ", by " if is_by_level else " × "
    return labels.get(":".join(term)) or link.join(factors) or "Intercept"


def factor_label(design: Design, name: str, labels: Mapping[str, str]) -> str:
    """Its own label, or that of its column, which shows through a spline or another call."""
    factor = design.factors[name]
    node = factor.expression.node
    if name in labels:
        return labels[name]
    if (column := wraps_column(node)) is not None:
        return labels.get(column, column)
    if labels.keys().isdisjoint(factor.expression.names):
        return name
    if factor.width > 1 and isinstance(node, Call) and len(design.inputs((name,))) == 1:
        return f"{_labelled(factor.expression.source, node.args[0], labels)}, {curve_name(factor)}"
    return _labelled(factor.expression.source, node, labels)


def curve_name(factor: Factor) -> str:
    """Of a factor that has several columns of numbers."""
    node = factor.expression.node
    if isinstance(node, Call) and node.function == "poly":
        return "polynomial"
    return "smooth" if factor.wiggles else "spline"


def _labelled(source: str, node: Node, labels: Mapping[str, str]) -> str:
    """An expression as it was typed, with labels in place of its columns."""
    start, stop = node.span
    text = source[start:stop]
    named = (each for each in walk(node) if isinstance(each, Name) and each.name in labels)
    for each in sorted(named, key=lambda each: each.span, reverse=True):
        text = text[: each.span[0] - start] + labels[each.name] + text[each.span[1] - start :]
    return text


def smooth_state(design: Design, name: str) -> Any:
    """What a smooth learned from the rows, its knots among it."""
    return design.scope.states[design.factors[name].expression.node.key]


def smooth_argument(design: Design, name: str) -> Expression:
    """The x of s(x)."""
    smooth = design.factors[name].expression
    assert isinstance(smooth.node, Call)
    return Expression.parse(smooth.source[slice(*smooth.node.args[0].span)])


def smoothed_label(design: Design, name: str, labels: Mapping[str, str]) -> str:
    argument = smooth_argument(design, name)
    return _labelled(argument.source, argument.node, labels)


def logarithm(node: Node) -> tuple[str, float] | None:
    """The column and the base, if an expression is just the logarithm of a column."""
    if isinstance(node, Call) and len(node.children) == len(node.args) == 1:
        base, column = _LOG_BASES.get(node.function.removeprefix("np.")), node.args[0]
        if base and isinstance(column, Name):
            return column.name, base
    return None


def natural_log_of(node: Node) -> str | None:
    """The column, if an expression is just its natural logarithm."""
    column, base = logarithm(node) or (None, None)
    return column if base == np.e else None


def is_logged(model: Model, column: str) -> bool:
    """Whether some term of the model reads the column through its logarithm."""
    nodes = (node for f in model.spec.factors.values() for node in walk(f.expression.node))
    return any(found[0] == column for found in map(logarithm, nodes) if found)


def elasticities(model: Model) -> dict[Term, str]:
    """The terms log(x) whose coefficient is d log(y) / d log(x), with their columns."""
    if model.has_parts or model.response.is_vector:
        return {}
    is_log_linear = natural_log_of(model.response.expression.node) is not None
    if not isinstance(model.link, Identity if is_log_linear else Log):
        return {}
    design, found = model.spec.design, dict[Term, str]()
    uses = [name for term in design.terms for name in design.inputs(term)]
    uses += [*model.spec.offset_variables, *model.spec.roles.values()]
    for term in design.terms:
        column = natural_log_of(design.factors[term[0]].expression.node) if term else None
        if len(term) == 1 and column and uses.count(column) == 1:
            found[term] = column
    return found


def elasticity_notes(model: Model, labels: Mapping[str, str]) -> list[str]:
    notes, design = [], model.spec.design
    name = natural_log_of(model.response.expression.node) or model.response.name
    is_risk = model.response.is_classifier or model.response.is_indicator
    outcome = "the risk" if is_risk else labels.get(name, name)
    for term, column in elasticities(model).items():
        (row,) = model.sections.each[0].rows_of(design.layout.spans[term])
        value = float(model.estimates[row])
        if np.isfinite(value) and value:
            notes.append(
                f"The coefficient of {term_label(design, term, labels)} is an elasticity: where "
                f"{labels.get(column, column)} is 1% higher, {outcome} is about "
                f"{number(abs(value), 3)}% {'higher' if value > 0 else 'lower'}."
            )
    return notes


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
    found = {
        "Deviance": f"{number(fit.statistic('deviance'), 6)} on {round(fit.df_resid, 1):,.10g} df",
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
