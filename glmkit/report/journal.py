"""The coefficient table as a journal prints it: by term, with reference levels and counts."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from glmkit._util.arrays import Array
from glmkit.errors import joined
from glmkit.formula.coding import reference_position
from glmkit.formula.design import Design
from glmkit.formula.logs import logarithm
from glmkit.formula.terms import Term
from glmkit.inference.anova import anova
from glmkit.inference.coefficients import coefficient_table, ratio_if_any, where_main_holds
from glmkit.inference.profile import why_no_profile
from glmkit.inference.smooths import smooth_tests
from glmkit.inference.variables import wraps_column
from glmkit.linalg.rows import MAIN, Rows, scaled
from glmkit.model.model import WHY_NO_ERRORS, Model
from glmkit.model.sections import Section
from glmkit.model.state import FitState
from glmkit.report import counts, logarithms, mixed, naming, words
from glmkit.tables.table import number

FOLD_AFTER = 15
_MOST_LINES = 1500
_MOST_NAMED = 12
# Rows × terms up to which a marginal likelihood is maximised again without each term.
_MOST_MIXED_REFITS = 200_000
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
    by_part = {part: level_counts(fit, part) for part in model.spec.designs}
    exposures = level_exposures(fit)
    sections, columns, hidden = {}, {}, list[str]()
    for at, section in enumerate(model.sections.each):
        own = tests
        if tests is not None and model.has_parts:
            own = tests[tests.index.isin([section.part], 0)].droplevel(0)
        tallies = {
            term: _tallies(tally, at, exposures.get(term) if section.part == MAIN else None)
            for term, tally in by_part.get(section.part, {}).items()
        }
        blocks = _blocks(model, section, records, labels, tallies, own)
        if words.hidden_zeros(fit):
            hidden += [block.head.label for block in blocks if block.is_zero]
            blocks = [block for block in blocks if not block.is_zero]
        title = words.section_title(model, section)
        sections[title], columns[title] = blocks, _columns(model, section.part, blocks)
    if hidden:
        names = joined(dict.fromkeys(hidden), _MOST_NAMED)
        notes.append(f"Terms are left out where their coefficients are all exactly 0: {names}.")
    if model.smoothness:
        notes.append(
            "edf: a smooth's effective degrees of freedom. Its p is of an approximate "
            f"{mixed.smooth_statistic(model)} test that the curve is flat."
        )
    notes += [*mixed.conditional_note(model), *logarithms.elasticity_notes(model, labels)]
    notes += [*naming.coding_notes(model, labels), *counts.counting_notes(model)]
    notes += naming.interaction_notes(model, labels)
    if ratio_if_any(model):
        notes += _logged_ratios(model, labels)
    notes += where_main_holds(model)
    for part in model.sections.parts[1:]:
        notes.append(f"The {part} part models {model.mean_model.quantities[part].predictor}.")
    return Journal(
        columns, sections, notes, table, interval, None if tests is None else tests.attrs["test"]
    )


def _logged_ratios(model: Model, labels: Mapping[str, str]) -> list[str]:
    """A step of 1 in a logarithm multiplies its column by the base."""
    design, notes = model.spec.design, []
    for term in design.ordered_terms:
        if len(term) == 1 and (found := logarithm(design.factors[term[0]].expression.node)):
            column, base = found
            notes.append(
                f"The ratio of {naming.term_label(design, term, labels)} is for {base:.3g} times "
                f"the {labels.get(column, column)}."
            )
    return notes


def _columns(model: Model, part: str, blocks: list[TermBlock]) -> dict[str, str]:
    """The titles of those that these lines fill. It aligns their decimals too."""
    ratio = ratio_if_any(model, part)
    titles = {
        "rows": "Rows",
        "events": words.total_name(model) if model.response.is_discrete else "",
        "exposure": "Exposure",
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
    tallies: Mapping[Term, list[dict[str, str]]],
    tests: pd.DataFrame | None,
) -> list[TermBlock]:
    design, ratio = section.design, ratio_if_any(model, section.part)
    if design is None:
        rows = zip(section.names, section.rows, strict=True)
        return [TermBlock(Line(name, *_cells(records[row], ratio)), []) for name, row in rows]
    blocks, parts = [], naming.column_parts(design, labels)
    room = max(_MOST_LINES // (max(len(design.terms), 1) * len(model.sections.each)), 300)
    for term in sorted(design.terms, key=len):
        span = design.layout.spans[term]
        if not (rows_of_term := section.rows_of(span)):
            continue
        if design.is_smooth(term):
            blocks.append(_smooth_block(model, term, labels))
            continue
        lines = [
            Line(parts[at], *_cells(records[row], ratio))
            for at, row in zip(span, rows_of_term, strict=True)
        ]
        for line in lines if ratio and naming.is_curve(design, term) else ():
            line.cells |= {"ratio": "", "interval": ""}
        lines = _with_levels(design, term, lines, tallies.get(term, []), labels)
        head = Line(naming.term_label(design, term, labels))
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


def _smooth_block(model: Model, term: Term, labels: Mapping[str, str]) -> TermBlock:
    """One line, or one for each level of its `by`."""
    design, tests, lines = model.spec.design, smooth_tests(model), []
    label = naming.term_label(design, term, labels)
    for curve, test in zip(design.curves, tests.itertuples(), strict=True):
        if curve.term == term:
            by = design.factors[term[-1]]
            name = label if curve.level is None else naming.level_label(by, curve.level, labels)
            lines.append(Line(name, {"p": p_text(test.p_value)}, f"edf {test.edf:.2f}"))
    if design.factors[term[-1]].levels is None:
        return TermBlock(lines[0], [])
    return TermBlock(Line(label), lines)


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
    possible &= not fit.model.spec.is_mixed  # whose Wald intervals match its tests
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
    if fit.model.coefficient_df is not None:
        notes.append("Both use t on Satterthwaite's degrees of freedom.")
    table = coefficient_table(fit, False, "profile" if profile else "wald", 0.05)
    return mixed.by_coefficient(fit.model, table), interval, notes


def _tests(fit: FitState, notes: list[str]) -> pd.DataFrame | None:
    designs = fit.model.spec.designs.values()
    terms, predictors = (
        sum(len(design.terms) for design in designs),
        len(fit.model.stack.predictors),
    )
    has_plain = any(not d.is_smooth(term) for d in designs for term in d.ordered_terms)
    if fit.covariance == "none" or not has_plain:
        return None
    dear = fit.counts.used * terms * max(fit.n_coef, 100) * predictors > 4e9 or terms > 60
    dear |= fit.model.spec.is_mixed and fit.counts.used * terms > _MOST_MIXED_REFITS
    refits = fit.solution is not None and fit.rows().source.in_memory and not dear
    # With few groups, Satterthwaite's F holds better than a likelihood ratio.
    tests = anova(fit, 2, by_wald=not refits or fit.model.covariance_slopes is not None)
    why = (
        " Refitting would be slow at this size."
        if fit.solution is not None
        and not refits
        and not fit.model.spec.is_mixed
        and fit.model.absorbed is None
        else ""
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
    """For each lone factor or 0/1 column: the part's rows by level, then each class's events."""
    model = fit.model
    has_events = part == MAIN and model.response.is_discrete and not model.mean_model.intercept_part

    def measures(rows: Rows) -> list[Array]:
        used = model.likelihood.informative(part, rows) if model.has_likelihood else rows.ones()
        used = used * counts.observations(model, rows)
        if not has_events:
            return [used]
        events = scaled(rows.y, counts.trials(model, rows))
        by_class = events.T[-len(model.stack.members[MAIN]) :] if events.ndim > 1 else [events]
        return [used, *by_class]

    return _by_level(fit, part, measures)


def level_exposures(fit: FitState) -> dict[Term, Array]:
    """As `level_counts`, with one measure. It is empty if the model has no exposure."""
    if not fit.model.has_exposure:
        return {}
    return _by_level(fit, MAIN, lambda rows: [counts.exposures(fit.model, rows)])


def _by_level(
    fit: FitState, part: str, measures: Callable[[Rows], list[Array]]
) -> dict[Term, Array]:
    """The totals of some measures of the rows, with axes (measure, level)."""
    design = fit.model.spec.designs[part]
    lone = [design.factors[term[0]] for term in design.terms if len(term) == 1]
    factors = [f for f in lone if f.levels or (f.width == 1 and wraps_column(f.expression.node))]
    if not factors or fit.frame is None:
        return {}
    design = design.with_terms([(factor.name,) for factor in factors])

    def tally(rows: Rows) -> tuple[Array, ...]:
        columns, values, found = [rows.ones(), *measures(rows)], design.values(rows.origin), []
        for factor in factors:
            codes, count = values[factor.name], len(factor.levels or ())
            if not factor.levels:  # 0, 1, and anything else
                codes, count = np.where(codes == 0, 0, np.where(codes == 1, 1, 2)), 3
            found.append(np.array([np.bincount(codes, each, count) for each in columns]))
        return tuple(found)

    totals: dict[Term, Array] = {}
    for factor, total in zip(factors, fit.rows().rows.sum(tally), strict=True):
        if factor.levels:
            totals[factor.name,] = total[1:]
        elif total[0, :2].all() and not total[0, 2]:
            totals[factor.name,] = total[1:, :2]
    return totals


def _tallies(tally: Array, section: int, exposures: Array | None) -> list[dict[str, str]]:
    """Each level's cells."""
    columns = {"rows": [f"{count:,.0f}" for count in tally[0]]}
    if len(tally) > 1:
        columns["events"] = [f"{count:,.0f}" for count in tally[section + 1]]
    if exposures is not None:
        columns["exposure"] = list(map(words.total, exposures[0]))
    return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]


def _with_levels(
    design: Design,
    term: Term,
    lines: list[Line],
    tallies: list[dict[str, str]],
    labels: Mapping[str, str],
) -> list[Line]:
    """Put in the reference level, and each level's counts. A 0/1 column is a factor here."""
    if len(term) != 1:
        return lines
    factor = design.factors[term[0]]
    if factor.levels is None and tallies:
        no, yes = (naming.level_label(factor, level, labels) for level in (0, 1))
        lines = [Line(no, remark="reference"), Line(yes, lines[0].cells, lines[0].remark)]
    elif factor.levels is None or (reference := reference_position(factor)) is None:
        return lines
    elif len(lines) < len(factor.levels):
        name = naming.level_label(factor, factor.levels[reference], labels)
        lines.insert(reference, Line(name, remark="reference"))
    for line, cells in zip(lines, tallies, strict=False):
        line.cells |= cells
    return lines


def _align_decimals(rows: list[dict[str, str]], key: str) -> None:
    after = [len(row[key].partition(".")[2]) for row in rows]
    for row, count in zip(rows, after, strict=True):
        row[key] += _POINT_SPACE * (not count and any(after)) + _FIGURE_SPACE * (max(after) - count)
