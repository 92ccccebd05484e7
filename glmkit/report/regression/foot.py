"""What a regression table says of each fit below its estimates: rows of figures, and notes."""

from collections.abc import Callable

import numpy as np

from glmkit.errors import counted, joined
from glmkit.inference.coefficients import level, where_main_holds
from glmkit.inference.quality import pseudo_r2
from glmkit.inference.random_effects import why_no_intraclass
from glmkit.model.state import FitState
from glmkit.report import counts, logarithms, mixed, naming, words
from glmkit.report.journal import figure
from glmkit.report.regression.style import Style
from glmkit.report.regression.terms import Labels, expression_label, in_words


def foot_rows(fit: FitState, labels: Labels) -> dict[str, str]:
    """The rows that every table shows under the estimates, by label."""
    model = fit.model
    rows = {"N": f"{fit.counts.nobs:,}"}
    if fit.frame is not None and model.response.is_discrete and not model.response.is_vector:
        blocks = fit.rows().rows
        events = blocks.sum(lambda block: counts.trials(model, block) @ block.y)
        rows[words.total_name(model)] = f"{events:,.0f}"
        trials = blocks.sum(lambda block: counts.trials(model, block).sum())
        if model.response.is_classifier and trials != fit.counts.nobs:
            rows["Trials"] = f"{trials:,.0f}"
    if fit.frame is not None and model.has_exposure:
        total = fit.rows().rows.sum(lambda block: counts.exposures(model, block).sum())
        rows["Exposure"] = words.total(total)
    if fit.clusters:
        rows["Clusters"] = f"{fit.clusters:,}"
    if model.has_likelihood and model.family.shape_value is not None:
        rows[words.capital(str(model.family.shape_name))] = figure(model.family.shape_value)
    for groups, count in counts.absorbed_levels(model):
        rows[f"{naming.group_label(groups, labels)}: absorbed levels"] = f"{count:,}"
    explained = {label: _fixed(value, 3) for label, value in words.explained(fit).items()}
    return rows | _random_rows(fit, labels) | explained


def _random_rows(fit: FitState, labels: Labels) -> dict[str, str]:
    """Each group's levels, standard deviations, correlations and intraclass correlation."""
    rows, group = {}, ""
    for row in mixed.random_rows(fit, labels)[0]:
        group = row.group or group
        if row.levels is not None:
            rows[f"{group}: levels"] = f"{row.levels:,}"
        rows[f"{group}: {row.name}"] = figure(row.estimate)
        if not np.isnan(row.icc):
            rows[f"{group}: ICC"] = _fixed(row.icc, 3)
    return rows


def _fixed(value: float, decimals: int) -> str:
    return f"{value:z,.{decimals}f}".replace("-", "−") if np.isfinite(value) else ""


#: Those that `statistics` may add: the label, the decimals, and the value.
STATISTICS: dict[str, tuple[str, int, Callable[[FitState], float]]] = {
    "deviance": ("Deviance", 1, lambda fit: fit.statistic("deviance")),
    "llf": ("Log-likelihood", 1, lambda fit: fit.statistic("llf")),
    "aic": ("AIC", 1, lambda fit: fit.information_criteria()[0]),
    "bic": ("BIC", 1, lambda fit: fit.information_criteria()[1]),
    "pseudo_r2": ("McFadden's R²", 3, lambda fit: pseudo_r2(fit)["mcfadden"]),
}


def requested_rows(fit: FitState, style: Style) -> dict[str, str]:
    chosen = [STATISTICS[name] for name in style.statistics if fit.model.has_likelihood]
    names = {STATISTICS["llf"][0]: words.likelihood_name(fit)}
    return {names.get(label, label): _fixed(value(fit), places) for label, places, value in chosen}


def outcome(fit: FitState, labels: Labels) -> str:
    return expression_label(fit.model.response.expression, labels)


def description(fit: FitState, labels: Labels) -> str:
    """The kind of model, and what it models."""
    model, kind = fit.model, words.kind(fit)
    if kind[1:].startswith(f"{model.mean_model.title[1:]} ") and model.has_likelihood:
        kind += f" ({model.link.name} link)"
    return f"{kind} for {_modelled(fit, labels)}."


def _modelled(fit: FitState, labels: Labels) -> str:
    """Of two labels it names the event, unless that is a plain 1 or True."""
    model, response, name = fit.model, fit.model.response, outcome(fit, labels)
    if response.event is None or response.columns or "trials" in model.spec.roles:
        return model.describe({**labels, response.name: name})
    other, event = (labels.get((response.name, label), label) for label in response.classes)
    return name if (other, event) == (0, 1) else f"{name} ({event} against {other})"


def method_notes(fit: FitState, exponentiate: bool, style: Style) -> list[str]:
    """How the numbers were made, and how to read them."""
    model, labels = fit.model, style.labels
    notes = [description(fit, labels)]
    for role, column in words.roles(fit).items():
        if role not in ("Exposure", "Trials"):
            notes.append(f"{role}: {labels.get(column, column)}.")
    for offset in model.spec.design.offsets:
        notes.append(f"Offset: {expression_label(offset, labels)}.")
    notes += [*naming.coding_notes(model, labels), *counts.counting_notes(model)]
    notes += naming.interaction_notes(model, labels)
    for part in model.sections.parts[1:]:
        if part in model.spec.designs or style.intercept:
            notes.append(f"The {part} part models {model.mean_model.quantities[part].predictor}.")
    notes += [f"{note.partition('. ')[0]}." for note in where_main_holds(model)]
    if model.spec.is_mixed:
        notes += [f"Fitted by {words.estimation(fit)}.", *mixed.conditional_note(model)]
    if model.random is not None:
        notes.append(_random_legend(fit))
    if model.smoothness:
        notes.append(
            "edf: a smooth's effective degrees of freedom. Its test is Wood's approximate "
            f"{mixed.smooth_statistic(model)} test."
        )
    notes += logarithms.elasticity_notes(model, labels) if not exponentiate else []
    if fit.options.firth:
        notes.append("Estimates have Firth's bias reduction.")
    for text in words.penalty(fit).values():
        notes.append(
            f"Penalty: {in_words(text, model, labels)}. Penalised estimates have no valid "
            "standard errors or intervals."
        )
    notes += words.unreferenced(fit)
    designs = model.spec.designs.values()
    if any(not d.has_intercept and any(f.levels for f in d.factors.values()) for d in designs):
        notes.append(
            "With no intercept, a factor that has no reference gives each level's own value."
        )
    if fit.has_errors:
        notes += _uncertainty(fit, exponentiate, style)
    return notes


def group_notes(fit: FitState, labels: Labels) -> list[str]:
    """The absorbed and random effects, for which the estimates are adjusted too."""
    spec = fit.model.spec
    kinds = {"Absorbed": spec.absorbed, "Random": [each.groups for each in spec.groupings]}
    return [
        f"{kind} effects: {joined([naming.group_label(g, labels) for g in groups], len(groups))}."
        for kind, groups in kinds.items()
        if groups
    ]


def _random_legend(fit: FitState) -> str:
    model = fit.model
    scale = "" if model.likelihood.is_linear else f", on the {model.link.name} scale"
    text = f"sd: standard deviation of a random effect{scale}."
    if any(block.stop - block.start > 1 for g in model.spec.groupings for block in g.blocks):
        text += " cor: correlation."
    if why_no_intraclass(model) is None:
        text += f" ICC: {'' if model.likelihood.is_linear else 'latent '}intraclass correlation."
    return text


def _uncertainty(fit: FitState, exponentiate: bool, style: Style) -> list[str]:
    errors = fit.errors_in_words
    if column := fit.model.spec.roles.get("cluster"):
        errors = errors.replace(f" of {column}", f" of {style.labels.get(column, column)}")
    notes = [f"Standard errors are {errors}."]
    if style.uncertainty == "interval":
        kind = "Wald" if style.ci == "wald" else "profile-likelihood"
        notes.insert(0, f"CI: {level(style.alpha)} {kind} confidence interval.")
    elif exponentiate:
        notes.append("The errors of ratios are by the delta method.")
    if style.p_values or style.stars:
        notes.append("P-values are from Wald tests.")
    if fit.model.coefficient_df is not None:
        notes.append("Degrees of freedom are Satterthwaite's.")
    return notes


def dropped_note(fits: list[FitState]) -> list[str]:
    dropped = [fit.counts.incomplete for fit in fits]
    fewest, most = min(dropped), max(dropped)
    rows = counted(most, "row") if fewest == most else f"up to {counted(most, 'row')}"
    return [f"Left out for missing values: {rows}."] if most else []


def warnings(fit: FitState, labels: Labels) -> list[str]:
    """The evidence alone, since the remedies are for the author and not for the reader."""
    return [in_words(finding.evidence, fit.model, labels) for finding in fit.findings]
