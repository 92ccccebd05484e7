"""The coefficient table as a journal prints it: by term, with reference levels and counts."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from glmkit._util.arrays import Array
from glmkit.formula.coding import reference_position
from glmkit.formula.terms import Term
from glmkit.inference.anova import anova
from glmkit.inference.coefficients import coefficient_table
from glmkit.inference.profile import why_no_profile
from glmkit.inference.subject import Subject
from glmkit.linalg.rows import Rows, scaled
from glmkit.report import words
from glmkit.tables.table import number

FOLD_AFTER = 15
_MOST_LINES = 1500
_FIGURE_SPACE, _POINT_SPACE = "\u2007", "\u2008"


@dataclass
class Line:
    label: str
    cells: dict[str, str] = field(default_factory=dict)
    remark: str = ""


@dataclass
class TermBlock:
    head: Line
    lines: list[Line]


@dataclass
class Journal:
    columns: dict[str, str]
    #: A list of terms for each class.
    sections: dict[str, list[TermBlock]]
    notes: list[str]
    #: For the forest plot, on the ratio scale where there is one.
    estimates: pd.DataFrame
    ratio: str | None
    interval: str
    test: str | None


def p_text(p: float) -> str:
    return "" if np.isnan(p) else "<0.001" if p < 0.001 else f"{p:.3f}"


def figure(value: float, error: float = np.nan) -> str:
    """Three digits, or as many as show the first two of the error."""
    digits = 3
    if np.isfinite(value) and value and error > 0:
        digits = int(np.clip(np.floor(np.log10(abs(value))) - np.floor(np.log10(error)) + 2, 3, 7))
    return number(float(value), digits).replace("inf", "∞").replace("-", "−")


def journal(fit: Subject, labels: Mapping[str, str]) -> Journal:
    model, design = fit.model, fit.model.design
    table, interval, notes = _estimates(fit)
    ratio = model.family._ratio_name(model.link) if fit.facts.method not in words.LINEAR else None
    tests = _tests(fit, notes)
    counts = _counts(fit) if fit.dataset is not None else {}
    records, parts = table.to_dict("records"), words.column_parts(design)
    sections = {}
    for a, name in enumerate(model.labels[1:] if model.coef.ndim > 1 else [None]):
        blocks = []
        for term in [*[()] * design.has_intercept, *design.ordered_terms]:
            span = design.layout.spans[term]
            lines = [Line(parts[at], *_cells(records[a * len(parts) + at], ratio)) for at in span]
            for line in lines if ratio and words.is_curve(design, term) else ():
                line.cells |= {"ratio": "", "interval": ""}
            lines = _with_levels(fit, term, lines, counts.get(term), a)
            head = Line(words.term_label(design, term, labels))
            if len(lines) == 1 and not lines[0].label:
                head, lines = Line(head.label, lines[0].cells, lines[0].remark), []
            if term and tests is not None:
                head.cells["test"] = p_text(tests["p_value"][":".join(term)])
            if len(lines) > (room := max(_MOST_LINES // (len(design.terms) * model.classes), 300)):
                lines[room:] = [Line("…", remark=f"{len(lines) - room:,} more, in fit.table()")]
            blocks.append(TermBlock(head, lines))
        sections["" if name is None else f"{name} against {model.labels[0]}"] = blocks
    titles = {
        "rows": "Rows",
        "events": "Events",
        "estimate": "Estimate",
        "error": "SE",
        "ratio": words.capital(ratio or ""),
    }
    titles |= {
        "interval": f"95% CI{' of ratio' if ratio else ''}",
        "p": "p",
        "test": "Term p" + ", all classes" * (model.classes > 1),
    }
    every = [
        line
        for blocks in sections.values()
        for block in blocks
        for line in (block.head, *block.lines)
    ]
    columns = {
        key: title for key, title in titles.items() if any(line.cells.get(key) for line in every)
    }
    for key in ("estimate", "error", "ratio"):
        _align_decimals([line.cells for line in every if line.cells.get(key)], key)
    estimates = np.exp(table[["estimate", "lower", "upper"]]) if ratio else table
    return Journal(
        columns,
        sections,
        notes,
        estimates,
        ratio,
        interval,
        None if tests is None else tests.attrs["test"],
    )


def _estimates(fit: Subject) -> tuple[pd.DataFrame, str, list[str]]:
    facts = fit.facts
    if facts.covariance == "none":
        note = (
            "A halfspace has no likelihood, and so no standard errors. Only the weights' signs "
            "and ratios matter."
        )
        return pd.DataFrame({"estimate": fit.model.estimates}), "", [note]
    possible = fit.training is not None and why_no_profile(fit) is None
    cheap = facts.n_coef <= 30 and facts.counts.used * facts.n_coef * fit.model.classes <= 150_000
    cheap &= facts.status == "converged" and (fit.model.direction is None or fit.model.classes == 1)
    profile = possible and cheap and fit.rows("").table.in_memory
    interval = "profile-likelihood" if profile else "Wald"
    why = ", since profiles would be slow for this fit" if possible and not profile else ""
    notes = [
        f"CI: {interval} confidence interval{why}. SE: standard error, {fit.errors_in_words}. p: "
        "Wald test."
    ]
    return (
        pd.DataFrame(coefficient_table(fit, False, "profile" if profile else "wald", 0.05)),
        interval,
        notes,
    )


def _tests(fit: Subject, notes: list[str]) -> pd.DataFrame | None:
    facts, terms = fit.facts, len(fit.model.design.terms)
    if facts.covariance == "none" or not fit.model.design.ordered_terms:
        return None
    dear = (
        facts.counts.used * terms * max(facts.n_coef, 100) * fit.model.classes > 4e9 or terms > 60
    )
    refits = fit.training is not None and fit.rows("").table.in_memory and not dear
    tests = anova(fit, 2, wald=not refits)
    why = (
        " Refitting would be slow at this size." if fit.training is not None and not refits else ""
    )
    across = ", across all classes" if fit.model.coef.ndim > 1 else ""
    notes.append(
        f"Term p: {tests.attrs['test']} test of the whole term{across}, after all terms that do "
        f"not contain it.{why}"
    )
    return tests


def _cells(row: dict[str, Any], ratio: str | None) -> tuple[dict[str, str], str]:
    estimate, error = row["estimate"], row.get("std_error", np.nan)
    if np.isnan(estimate):
        return {}, "not estimable"
    cells = {
        "estimate": figure(estimate, error),
        "error": figure(error),
        "p": p_text(row.get("p_value", np.nan)),
    }
    shown = np.array([estimate, row.get("lower", np.nan), row.get("upper", np.nan)])
    if ratio:
        shown, error = np.exp(shown), 10 * error * np.exp(estimate)
        cells["ratio"] = figure(shown[0], error)
    if not np.isnan(shown[1:]).any():
        cells["interval"] = f"{figure(shown[1], error)} to {figure(shown[2], error)}"
    return cells, ""


def _counts(fit: Subject) -> dict[Term, Array]:
    """For each factor on its own: rows by level, then events by level for each class."""
    model = fit.model
    terms = [
        term
        for term in model.design.terms
        if len(term) == 1 and model.design.factors[term[0]].levels
    ]
    design = model.design.with_terms(terms)

    def tally(rows: Rows) -> tuple[Array, ...]:
        repeats, values = scaled(rows.ones(), rows.frequencies), design.values(rows.origin)
        columns = [repeats]
        if model.family._outcome in ("binary", "count", "classes"):
            events = scaled(rows.y, rows.repeats)
            columns += list(events.T[1:] if events.ndim > 1 else [events])
        return tuple(
            np.array(
                [
                    np.bincount(values[name], c, len(design.factors[name].levels or ()))
                    for c in columns
                ]
            )
            for (name,) in terms
        )

    return dict(zip(terms, fit.rows("").rows.sum(tally), strict=True)) if terms else {}


def _with_levels(
    fit: Subject, term: Term, lines: list[Line], counts: Array | None, a: int
) -> list[Line]:
    """Put in the reference level, and each level's counts."""
    factor = fit.model.design.factors[term[0]] if len(term) == 1 else None
    if factor is None or factor.levels is None or (reference := reference_position(factor)) is None:
        return lines
    if len(lines) < len(factor.levels):
        lines.insert(reference, Line(str(factor.levels[reference]), remark="reference"))
    for at, line in enumerate(lines if counts is not None else ()):
        assert counts is not None
        line.cells["rows"] = f"{counts[0, at]:,.0f}"
        if len(counts) > 1:
            line.cells["events"] = f"{counts[a + 1, at]:,.0f}"
    return lines


def _align_decimals(rows: list[dict[str, str]], key: str) -> None:
    after = [len(row[key].partition(".")[2]) for row in rows]
    for row, count in zip(rows, after, strict=True):
        row[key] += _POINT_SPACE * (not count and any(after)) + _FIGURE_SPACE * (max(after) - count)
