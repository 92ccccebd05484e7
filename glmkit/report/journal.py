"""The coefficient table as a journal prints it: by term, with reference levels and counts."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from glmkit._util.arrays import Array
from glmkit.errors import joined
from glmkit.formula.coding import reference_position
from glmkit.formula.design import Design
from glmkit.formula.terms import Term
from glmkit.inference.anova import anova
from glmkit.inference.coefficients import coefficient_table, ratio_if_any, where_main_holds
from glmkit.inference.profile import why_no_profile
from glmkit.linalg.rows import MAIN, Rows, scaled
from glmkit.model.model import WHY_NO_ERRORS, Model
from glmkit.model.sections import Section
from glmkit.model.state import FitState
from glmkit.report import words
from glmkit.tables.table import number

FOLD_AFTER = 15
_MOST_LINES = 1500
_MOST_NAMED = 12
_FIGURE_SPACE, _POINT_SPACE = "\u2007", "\u2008"


@dataclass
class Line:
    label: str
    cells: dict[str, str] = field(default_factory=dict)
    remark: str = ""

    @property
    def is_zero(self) -> bool:
        return self.cells.get("estimate") == figure(0.0)


@dataclass
class TermBlock:
    head: Line
    lines: list[Line]

    @property
    def is_zero(self) -> bool:
        return all(line.is_zero for line in self.lines or [self.head] if line.cells)


@dataclass
class Journal:
    #: For each section, the titles of the columns that it fills.
    columns: dict[str, dict[str, str]]
    #: A list of terms for each class.
    sections: dict[str, list[TermBlock]]
    notes: list[str]
    #: For the forest plots.
    estimates: pd.DataFrame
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


def journal(fit: FitState, labels: Mapping[str, str]) -> Journal:
    """A block of lines for each term of each class or part."""
    model = fit.model
    table, interval, notes = _estimates(fit)
    tests, records = _tests(fit, notes), table.to_dict("records")
    counts = {part: level_counts(fit, part) for part in model.spec.designs}
    sections, columns, hidden = {}, {}, list[str]()
    for at, section in enumerate(model.sections.each):
        own = tests
        if tests is not None and model.has_parts:
            own = tests[tests.index.isin([section.part], 0)].droplevel(0)
        blocks = _blocks(model, section, records, labels, counts.get(section.part, {}), at, own)
        if words.hidden_zeros(fit):
            hidden += [block.head.label for block in blocks if block.is_zero]
            blocks = [block for block in blocks if not block.is_zero]
        title = words.section_title(model, section)
        sections[title], columns[title] = blocks, _columns(model, section.part, blocks)
    if hidden:
        names = joined(dict.fromkeys(hidden), _MOST_NAMED)
        notes.append(f"Terms are left out where their coefficients are all exactly 0: {names}.")
    notes += where_main_holds(model)
    for part in model.sections.parts[1:]:
        notes.append(f"The {part} part models {model.mean_model.quantities[part].predictor}.")
    return Journal(
        columns, sections, notes, table, interval, None if tests is None else tests.attrs["test"]
    )


def _columns(model: Model, part: str, blocks: list[TermBlock]) -> dict[str, str]:
    """The titles of those that these lines fill. It aligns their decimals too."""
    ratio = ratio_if_any(model, part)
    titles = {
        "rows": "Rows",
        "events": "Events",
        "estimate": "Estimate",
        "error": "SE",
        "ratio": words.capital(ratio or ""),
        "interval": "95% CI of ratio" if ratio else "95% CI",
        "p": "p",
        "test": "Term p, all classes" if len(model.stack.members[part]) > 1 else "Term p",
    }
    if ratio and part == model.mean_model.intercept_part:
        titles["interval"] = f"95% CI of {ratio}"
    cells = [line.cells for block in blocks for line in (block.head, *block.lines)]
    for key in ("estimate", "error", "ratio"):
        _align_decimals([own for own in cells if own.get(key)], key)
    # A remark, such as "not estimable", stands in the column of estimates.
    filled = {"estimate", *(key for own in cells for key, text in own.items() if text)}
    return {key: title for key, title in titles.items() if key in filled}


def _blocks(
    model: Model,
    section: Section,
    records: list[dict[str, Any]],
    labels: Mapping[str, str],
    counts: Mapping[Term, Array],
    place: int,
    tests: pd.DataFrame | None,
) -> list[TermBlock]:
    design, ratio = section.design, ratio_if_any(model, section.part)
    if design is None:
        rows = zip(section.names, section.rows, strict=True)
        return [TermBlock(Line(name, *_cells(records[row], ratio)), []) for name, row in rows]
    blocks, parts = [], words.column_parts(design)
    room = max(_MOST_LINES // (max(len(design.terms), 1) * len(model.sections.each)), 300)
    for term in sorted(design.terms, key=len):
        span = design.layout.spans[term]
        if not (rows_of_term := section.rows_of(span)):
            continue
        lines = [
            Line(parts[at], *_cells(records[row], ratio))
            for at, row in zip(span, rows_of_term, strict=True)
        ]
        for line in lines if ratio and words.is_curve(design, term) else ():
            line.cells |= {"ratio": "", "interval": ""}
        lines = _with_levels(design, term, lines, counts.get(term), place)
        head = Line(words.term_label(design, term, labels))
        if len(lines) == 1 and not lines[0].label:
            head, lines = Line(head.label, lines[0].cells, lines[0].remark), []
        if term and tests is not None:
            head.cells["test"] = p_text(tests["p_value"][":".join(term)])
        if not model.has_errors and len(lines) > FOLD_AFTER:  # a lasso's zeros are folded away
            lines.sort(key=lambda line: line.is_zero)
        if len(lines) > room:
            lines[room:] = [Line("…", remark=f"{len(lines) - room:,} more, in fit.table()")]
        blocks.append(TermBlock(head, lines))
    return blocks


def _estimates(fit: FitState) -> tuple[pd.DataFrame, str, list[str]]:
    if fit.covariance == "none":
        note = (
            "A halfspace has no likelihood, and so no standard errors. Only the weights' signs "
            "and ratios matter."
        )
        if fit.path is not None:
            note = f"The fit is penalised. {WHY_NO_ERRORS}"
        return pd.DataFrame({"estimate": fit.model.estimates}), "", [note, *words.unreferenced(fit)]
    possible = fit.solution is not None and why_no_profile(fit) is None
    cheap = (
        fit.n_coef <= 30
        and fit.counts.used * fit.n_coef * len(fit.model.stack.predictors) <= 150_000
    )
    cheap &= fit.status == "converged" and (
        not fit.model.is_separated or len(fit.model.sections.each) == 1
    )
    profile = possible and cheap and fit.rows().source.in_memory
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


def _tests(fit: FitState, notes: list[str]) -> pd.DataFrame | None:
    designs = fit.model.spec.designs.values()
    terms, predictors = (
        sum(len(design.terms) for design in designs),
        len(fit.model.stack.predictors),
    )
    if fit.covariance == "none" or not any(design.ordered_terms for design in designs):
        return None
    dear = fit.counts.used * terms * max(fit.n_coef, 100) * predictors > 4e9 or terms > 60
    refits = fit.solution is not None and fit.rows().source.in_memory and not dear
    tests = anova(fit, 2, by_wald=not refits)
    why = (
        " Refitting would be slow at this size." if fit.solution is not None and not refits else ""
    )
    across = ", across all classes" if fit.model.mean_model.by_class else ""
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


def level_counts(fit: FitState, part: str) -> dict[Term, Array]:
    """For each factor on its own: the part's rows by level, then events by level for each class."""
    model, design = fit.model, fit.model.spec.designs[part]
    terms = [term for term in design.terms if len(term) == 1 and design.factors[term[0]].levels]
    has_events = part == MAIN and model.response.is_discrete and not model.mean_model.intercept_part
    design = design.with_terms(terms)

    def tally(rows: Rows) -> tuple[Array, ...]:
        used = model.likelihood.informative(part, rows) if model.has_likelihood else rows.ones()
        columns, values = [used * rows.copies], design.values(rows.origin)
        if has_events:
            events = scaled(rows.y, rows.repeats)
            columns += list(
                events.T[-len(model.stack.members[MAIN]) :] if events.ndim > 1 else [events]
            )
        return tuple(
            np.array(
                [
                    np.bincount(values[name], c, len(design.factors[name].levels or ()))
                    for c in columns
                ]
            )
            for (name,) in terms
        )

    return dict(zip(terms, fit.rows().rows.sum(tally), strict=True)) if terms and fit.frame else {}


def _with_levels(
    design: Design, term: Term, lines: list[Line], counts: Array | None, a: int
) -> list[Line]:
    """Put in the reference level, and each level's counts."""
    factor = design.factors[term[0]] if len(term) == 1 else None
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
