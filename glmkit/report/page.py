"""Assembling a report, and writing it as one HTML file."""

from collections.abc import Collection, Mapping
from functools import cache
from typing import Any

import jinja2
import numpy as np
import pandas as pd

from glmkit._util import atomic, progress
from glmkit._util.arrays import quiet
from glmkit._util.atomic import PathLike
from glmkit.crosscheck.verdict import crosscheck
from glmkit.errors import GlmkitError, counted, joined
from glmkit.inference import check, quality
from glmkit.inference.coefficients import coefficient_table
from glmkit.inference.rating_levels import exposure_and_actual
from glmkit.inference.scores import dropped_rows, score
from glmkit.model.state import FitState
from glmkit.report import (
    diagnostic_figures,
    estimate_charts,
    figures,
    methods,
    mixed,
    naming,
    words,
)
from glmkit.report.comparison_charts import SCORE_TITLES, double_lifts
from glmkit.report.counts import absorbed_levels, exposures, trials
from glmkit.report.gallery import Gallery
from glmkit.report.journal import FOLD_AFTER, figure, journal, p_text
from glmkit.report.notation import notation_of
from glmkit.tables.table import Table, number

_MOST_ROWS = 600


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("glmkit.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(number=number, figure=figure, p=p_text, thousands="{:,.0f}".format)
    return environment


def _checked_labels(labels: Mapping[Any, str], fits: list[FitState]) -> dict[str, str]:
    if not isinstance(labels, Mapping):
        raise GlmkitError("labels must be a mapping, such as {'lwt': \"Mother's weight\"}.")
    known = {name for fit in fits for name in fit.model.spec.columns}
    designs = (design for fit in fits for design in fit.model.spec.designs.values())
    known |= {":".join(term) for design in designs for term in design.terms}
    known |= {grouping.name for fit in fits for grouping in fit.model.spec.groupings}
    naming.require_known(labels, fits, known)
    return {name: str(label) for name, label in labels.items()}


@quiet
def write_report(
    fit: FitState, path: PathLike, title: str | None, labels: Mapping[str, str], judged: FitState
) -> None:
    """`judged` is the fit itself, or the fit on held-out rows."""
    labels = _checked_labels(labels, [fit])
    with (
        atomic.replacing(path) as scratch,
        progress.showing("Writing the report", fit.options.progress),
    ):
        page = _templates().get_template("fit.html").render(_contents(fit, title, labels, judged))
        scratch.write_text(page, encoding="utf-8")


def _contents(
    fit: FitState, title: str | None, labels: Mapping[str, str], judged: FitState
) -> dict[str, Any]:
    model, has_rows, gallery = fit.model, fit.frame is not None, Gallery()
    own = quality.Outcomes.of(fit) if has_rows else None
    outcomes = own if judged is fit else quality.Outcomes.of(judged)
    findings = check.check(fit) if fit.solution else check.as_table(fit, fit.findings)
    progress.step("the cross-check")
    second = crosscheck(fit) if has_rows and (fit.has_errors or model.has_likelihood) else None
    table = journal(fit, labels)
    effects, effects_text = figures.effects(gallery, fit, labels)
    response = model.response.name
    is_scored = judged is not fit or (has_rows and model.is_rate and model.has_likelihood)
    further, doubts = _further_scores(judged, judged is not fit) if is_scored else ({}, [])
    random_rows, random_notes = mixed.random_rows(fit, labels)
    return {
        "title": title or f"{words.kind(fit)} of {labels.get(response, response)}",
        "sentence": _sentence(fit, labels),
        "formulas": words.formulas(fit),
        "progress": words.progress(fit),
        "converged": fit.status == "converged",
        "crosscheck": second,
        "comparisons": [] if second is None else list(second.table.head(_MOST_ROWS).itertuples()),
        "findings": findings.to_dict("records"),
        "checked": fit.solution is not None,
        "checks": joined(checks := findings.attrs.get("checked", ()), len(checks)),
        "has_rows": has_rows,
        "sampled": fit.sample_notes if has_rows else [],
        "data": _data(fit, labels),
        "table": table,
        "fold_after": FOLD_AFTER,
        "warnings": list(map(str, fit.findings)),
        "forest": figures.forests(gallery, fit, table.estimates, labels),
        "random_rows": random_rows,
        "random_notes": random_notes,
        "has_correlations": any(row.name.startswith("cor(") for row in random_rows),
        "has_icc": any(not np.isnan(row.icc) for row in random_rows),
        "caterpillars": figures.caterpillars(gallery, fit, labels),
        "smooths": list(figures.smooths(gallery, fit, labels)),
        "penalty": list(figures.penalty(gallery, fit)),
        "effects": effects,
        "effects_text": effects_text,
        "relativities": figures.relativities(gallery, fit, labels),
        "statistics": words.statistics(fit),
        "held_out": judged is not fit,
        "scores": {} if outcomes is None else _scores(judged, outcomes) | further,
        "doubts": doubts,
        "quality": []
        if outcomes is None
        else list(diagnostic_figures.quality(gallery, judged, outcomes, labels)),
        "residuals": [] if own is None else list(diagnostic_figures.residuals(gallery, fit, own)),
        "history": list(figures.history(gallery, fit)),
        "notation": notation_of(model) if model.has_likelihood else None,
        "paragraph": methods.paragraph(fit, table, labels, second is not None and second.ok),
        "call": methods.call(fit),
        "versions": methods.versions(),
        "omitted": gallery.omitted,
    }


def _sentence(fit: FitState, labels: Mapping[str, str]) -> str:
    family = "" if fit.method in words.LINEAR else f" Family: {words.family(fit)}."
    penalty = "".join(f" {label}: {text}." for label, text in words.penalty(fit).items())
    return f"This model predicts {fit.model.describe(labels)}.{family}{penalty}"


def _data(fit: FitState, labels: Mapping[str, str]) -> dict[str, str]:
    counts, model = fit.counts, fit.model
    lines = {
        "Rows supplied": f"{counts.supplied:,}",
        "Dropped for missing values": f"{counts.incomplete:,}",
    }
    lines |= {
        f"… missing {labels.get(name, name)}": f"{count:,}"
        for name, count in counts.missing.items()
    }
    lines |= (
        {"Dropped for zero weight or trials": f"{counts.weightless:,}"} if counts.weightless else {}
    )
    lines |= (
        {"Left out as perfectly predicted": f"{counts.separated:,}"} if counts.separated else {}
    )
    lines |= {"Rows used": f"{counts.used:,}"}
    lines |= (
        {"Observations, by frequency weight": f"{counts.nobs:,}"}
        if counts.nobs != counts.used
        else {}
    )
    if fit.frame is not None and model.response.is_discrete:
        events = fit.frame.rows.sum(lambda rows: trials(model, rows) @ rows.y)
        if model.response.is_vector:
            lines |= {
                f"Class {label}": f"{n:,.0f}"
                for label, n in zip(model.response.classes[:20], events, strict=False)
            }
        else:
            name = words.total_name(model)
            if name != "Events":
                name += f" of {labels.get(model.response.name, model.response.name)}"
            lines[name] = f"{events:,.0f}"
    if fit.frame is not None and model.has_exposure:
        shares = exposure_and_actual(fit)  # weighted as the fit is
        exposure, actual = fit.frame.rows.sum(lambda rows: shares(rows).sum(axis=1))
        total = fit.frame.rows.sum(lambda rows: exposures(model, rows).sum())
        lines |= {
            "Total exposure": words.total(total),
            "Overall rate": figure(actual / exposure),
        }
    random = [(grouping.groups, len(grouping.groups)) for grouping in model.spec.groupings]
    for groups, count in (*random, *absorbed_levels(model)):
        lines[f"Levels of {naming.group_label(groups, labels)}"] = f"{count:,}"
    lines |= {"Clusters": f"{fit.clusters:,}"} if fit.clusters else {}
    return lines | {role: labels.get(column, column) for role, column in words.roles(fit).items()}


def _scores(judged: FitState, outcomes: quality.Outcomes) -> dict[str, str]:
    """Weighted as the plots beside them are."""
    model, scores = judged.model, {"Rows judged": f"{len(outcomes.y):,}"}
    weighted = ", weighted" if outcomes.rows.weights is not None else ""

    def loss(kind: str) -> float:
        losses = quality.row_losses(model, kind, outcomes.rows)
        return float(np.average(losses, weights=outcomes.weight))

    if model.response.is_classifier:
        scores[f"Misclassified{weighted}"] = f"{loss('zero_one'):.1%}"
        if model.has_likelihood:
            scores[f"Log loss{weighted}"] = figure(loss("cross_entropy"))
        return scores
    scores[f"Mean absolute error{weighted}"] = figure(loss("absolute"))
    if not model.response.is_vector and model.mean_model.mean_range[0] == 0:
        scores["Actual / expected"] = (
            f"{outcomes.weight @ outcomes.y / (outcomes.weight @ outcomes.mean):.3f}"
        )
    return scores


def _further_scores(judged: FitState, is_held_out: bool) -> tuple[dict[str, str], list[str]]:
    """Those of `score` that the figures beside the plots lack, and what a reader must know."""
    values, findings = score(judged)
    wanted = ("deviance", "d2", "brier" if judged.model.response.is_classifier else "gini")
    known = values.filter(wanted).dropna()
    shown = {SCORE_TITLES[name]: number(value).replace("inf", "∞") for name, value in known.items()}
    dropped = dropped_rows(judged.rows()) if is_held_out else []
    return shown, list(map(str, [*dropped, *findings]))


@quiet
def write_comparison(
    fits: Mapping[str, FitState],
    statistics: Table,
    judged: Mapping[str, FitState],
    scores: Table | None,
    path: PathLike,
    title: str | None,
    labels: Mapping[str, str],
) -> None:
    """`judged` are the fits themselves, or the fits on the held-out rows that `scores` is of."""
    labels, series, gallery = _checked_labels(labels, list(fits.values())), {}, Gallery()
    contrasted = naming.unlike_factors(fits.values())
    for name, fit in fits.items():
        table = pd.DataFrame({"estimate": fit.model.estimates, "std_error": np.nan})
        if fit.has_errors:
            table = coefficient_table(fit, False, "wald", 0.05)
        own = estimate_charts.forest_series(fit, table, labels, contrasted=contrasted)
        for label, part in own.items():
            series[f"{name} {label}".strip()] = part[~part.index.duplicated()]

    def cell(row: Any) -> str:
        error = f" ({figure(row.std_error)})" if np.isfinite(row.std_error) else ""
        return (
            figure(row.estimate, row.std_error) + error
            if not np.isnan(row.estimate)
            else "not estimable"
        )

    columns = {
        name: pd.Series([cell(row) for row in part.itertuples()], part.index, object)
        for name, part in series.items()
    }
    cells = pd.concat(columns, axis=1, sort=False)
    for rows_of in (_smooth_rows, _random_rows, _explained_rows):
        rows = {name: pd.Series(rows_of(fit, labels), dtype=object) for name, fit in fits.items()}
        if len(further := pd.concat(rows, axis=1, sort=False)):
            cells = pd.concat([cells, further])
    cells, notes = _shortened(cells.fillna(""), fits.values())
    is_penalized = any(fit.path is not None for fit in fits.values())
    first = next(iter(fits.values()))
    page = (
        _templates()
        .get_template("comparison.html")
        .render(
            title=title or f"Comparison of {counted(len(fits), 'model')}",
            sentence=(
                f"Each model predicts {first.model.describe(labels)}. Rows: "
                f"{first.counts.describe()}."
            ),
            models={
                name: (
                    words.formulas_in_line(fit),
                    _described(fit),
                    fit.has_errors and fit.errors_in_words,
                )
                for name, fit in fits.items()
            },
            statistics=statistics,
            cells=cells,
            notes=notes,
            fold_after=estimate_charts.MOST_ROWS,
            forest=figures.forest(gallery, series, None, is_penalized=is_penalized),
            scores=None if scores is None else scores.rename(columns=SCORE_TITLES),
            lifts=list(double_lifts(gallery, judged)),
            omitted=gallery.omitted,
            calls=[methods.call(fit) for fit in fits.values()],
            versions=methods.versions(),
        )
    )
    atomic.write_text(path, page)


def _described(fit: FitState) -> str:
    fitted = [f"fitted by {words.estimation(fit)}"] if fit.model.spec.is_mixed else []
    return "; ".join([words.family(fit), *words.penalty(fit).values(), *fitted])


def _smooth_rows(fit: FitState, labels: Mapping[str, str]) -> dict[str, str]:
    design, rows = fit.model.spec.design, {}
    for curve, smoothness in zip(design.curves, fit.model.smoothness, strict=True):
        name = naming.term_label(design, curve.term, labels)
        name += "" if curve.level is None else f": {curve.level}"
        rows[name] = f"edf {smoothness.effective_df:.2f}"
    return rows


def _random_rows(fit: FitState, labels: Mapping[str, str]) -> dict[str, str]:
    rows, group = {}, ""
    for row in mixed.random_rows(fit, labels)[0]:
        group = row.group or group
        rows[f"{group}: {row.name}"] = figure(row.estimate)
    return rows


def _explained_rows(fit: FitState, labels: Mapping[str, str]) -> dict[str, str]:
    return {label: figure(value) for label, value in words.explained(fit).items()}


def _shortened(cells: pd.DataFrame, fits: Collection[FitState]) -> tuple[pd.DataFrame, list[str]]:
    """The coefficients that a comparison has room for, and notes on them and on the rest."""
    cells, hidden = words.without_zeros(cells, cells.isin(["", figure(0.0)]).all(axis=1), fits)
    notes = [*words.unreferenced(*fits), *hidden]
    if len(cells) > _MOST_ROWS:
        notes.append(f"Only the first {_MOST_ROWS} of {len(cells):,} rows are shown.")
    return cells.head(_MOST_ROWS), notes
