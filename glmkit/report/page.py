"""Assembling a report, and writing it as one HTML file."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import jinja2
import numpy as np
import pandas as pd

from glmkit._util import atomic, progress
from glmkit._util.arrays import quiet
from glmkit._util.atomic import PathLike
from glmkit.crosscheck.verdict import crosscheck
from glmkit.errors import GlmkitError, counted, nearest
from glmkit.inference import check, quality
from glmkit.inference.coefficients import coefficient_table
from glmkit.inference.subject import Subject
from glmkit.report import estimate_charts, figures, methods, words
from glmkit.report.journal import FOLD_AFTER, figure, journal, p_text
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
    environment.filters.update(number=number, p=p_text, thousands="{:,.0f}".format)
    return environment


def _checked_labels(labels: Mapping[str, str], fits: list[Subject]) -> dict[str, str]:
    """A label for a column that the model lacks is harmless, unless it is a near miss."""
    if not isinstance(labels, Mapping):
        raise GlmkitError("labels must be a mapping, such as {'lwt': \"Mother's weight\"}.")
    known = {
        name
        for fit in fits
        for name in (*fit.model.spec.columns, *map(":".join, fit.model.design.terms))
    }
    present = {name for fit in fits if fit.dataset is not None for name in fit.dataset.table.names}
    for name in labels:
        if present and name not in known | present and (hint := nearest(name, known)):
            raise GlmkitError(f"labels names {name!r}, which is neither a column nor a term.{hint}")
    return {name: str(label) for name, label in labels.items()}


@quiet
def write_report(
    fit: Subject, path: PathLike, title: str | None, labels: Mapping[str, str], test: Any
) -> None:
    labels = _checked_labels(labels, [fit])
    with (
        atomic.replacing(path) as scratch,
        progress.showing("Writing the report", fit.options().progress),
    ):
        page = _templates().get_template("fit.html").render(_contents(fit, title, labels, test))
        scratch.write_text(page, encoding="utf-8")


def _contents(
    fit: Subject, title: str | None, labels: Mapping[str, str], test: Any
) -> dict[str, Any]:
    model, has_rows, gallery = fit.model, fit.dataset is not None, figures.Gallery()
    judged = fit.on(test) if test is not None else fit if has_rows else None
    own = quality.Outcomes.of(model, fit.at_hand) if has_rows else None
    outcomes = own if test is None or judged is None else quality.Outcomes.of(model, judged.at_hand)
    findings = check.check(fit) if fit.training else check.as_findings(list(check.stated(fit)), [])
    progress.step("the cross-check")
    second = crosscheck(fit) if has_rows and fit.facts.covariance != "none" else None
    table = journal(fit, labels)
    effects, effects_text = figures.effects(gallery, fit, labels)
    response = model.spec.response.name
    return {
        "title": title or f"{words.kind(fit)} of {labels.get(response, response)}",
        "sentence": _sentence(fit, labels),
        "formula": model.spec.formula,
        "progress": words.progress(fit),
        "converged": fit.facts.status == "converged",
        "crosscheck": second,
        "comparisons": [] if second is None else list(second.table.head(_MOST_ROWS).itertuples()),
        "findings": findings.to_dict("records"),
        "checked": fit.training is not None,
        "has_rows": has_rows,
        "sampled": fit.sample_notes if has_rows else [],
        "data": _data(fit, labels),
        "table": table,
        "fold_after": FOLD_AFTER,
        "warnings": list(fit.facts.notes.values()),
        "forest": figures.forest(
            gallery, estimate_charts.forest_series(fit, table.estimates, labels), table.ratio
        ),
        "effects": effects,
        "effects_text": effects_text,
        "statistics": words.statistics(fit),
        "held_out": test is not None,
        "scores": {} if judged is None or outcomes is None else _scores(judged, outcomes),
        "quality": [] if outcomes is None else list(figures.quality(gallery, fit, outcomes)),
        "residuals": [] if own is None else list(figures.residuals(gallery, fit, own)),
        "history": list(figures.history(gallery, fit)),
        "notation": None if fit.facts.method in words.LINEAR else model.family._notation,
        "paragraph": methods.paragraph(fit, table, labels, second is not None and second.ok),
        "call": methods.call(fit),
        "versions": methods.versions(),
        "omitted": gallery.omitted,
    }


def _sentence(fit: Subject, labels: Mapping[str, str]) -> str:
    family = "" if fit.facts.method in words.LINEAR else f" Family: {words.family(fit)}."
    return f"This model predicts {words.outcome(fit, labels)}.{family}"


def _data(fit: Subject, labels: Mapping[str, str]) -> dict[str, str]:
    counts, model = fit.facts.counts, fit.model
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
    lines |= {"Rows used": f"{counts.used:,}"}
    lines |= (
        {"Observations, by frequency weight": f"{counts.nobs:,}"}
        if counts.nobs != counts.used
        else {}
    )
    if fit.dataset is not None and model.family._outcome in ("binary", "count", "classes"):
        events = fit.dataset.rows.sum(lambda rows: rows.repeats @ rows.y)
        if model.coef.ndim > 1:
            lines |= {
                f"Class {label}": f"{n:,.0f}"
                for label, n in zip(model.labels[:20], events, strict=False)
            }
        else:
            lines["Events"] = f"{events:,.0f}"
    lines |= {"Clusters": f"{fit.facts.clusters:,}"} if fit.facts.clusters else {}
    return lines | {role: labels.get(column, column) for role, column in words.roles(fit).items()}


def _scores(judged: Subject, outcomes: quality.Outcomes) -> dict[str, str]:
    model, dataset = judged.model, judged.at_hand
    scores = {"Rows judged": f"{len(outcomes.y):,}"}
    if model.family._outcome in ("binary", "classes"):
        scores["Misclassified"] = f"{quality.loss(model, dataset, 'zero_one'):.1%}"
        if judged.facts.covariance != "none":
            scores["Log loss"] = figure(quality.loss(model, dataset, "cross_entropy"))
        return scores
    scores["Mean absolute error"] = figure(quality.loss(model, dataset, "absolute"))
    if model.coef.ndim == 1 and model.family.mean_range[0] == 0:
        scores["Actual / expected"] = (
            f"{outcomes.weight @ outcomes.y / (outcomes.weight @ outcomes.mean):.3f}"
        )
    return scores


@quiet
def write_comparison(
    fits: Mapping[str, Subject],
    statistics: Table,
    path: PathLike,
    title: str | None,
    labels: Mapping[str, str],
) -> None:
    labels, series = _checked_labels(labels, list(fits.values())), {}
    for name, fit in fits.items():
        for label, part in estimate_charts.forest_series(
            fit, coefficient_table(fit, False, "wald", 0.05), labels, curves=True
        ).items():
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
    first = next(iter(fits.values()))
    page = (
        _templates()
        .get_template("comparison.html")
        .render(
            title=title or f"Comparison of {counted(len(fits), 'model')}",
            sentence=(
                f"Each model predicts {words.outcome(first, labels)}. Rows: "
                f"{first.facts.counts.describe()}."
            ),
            models={
                name: (fit.model.spec.formula, words.family(fit), fit.errors_in_words)
                for name, fit in fits.items()
            },
            statistics=statistics,
            cells=pd.concat(columns, axis=1, sort=False).fillna("").head(_MOST_ROWS),
            forest=figures.forest(figures.Gallery(), series, None),
            calls=[methods.call(fit) for fit in fits.values()],
            versions=methods.versions(),
        )
    )
    atomic.write_text(path, page)
