"""One fit's estimates, as a block of lines for each term."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from glmkit._util.arrays import Array
from glmkit.errors import GlmkitError
from glmkit.formula.coding import reference_position
from glmkit.formula.design import Design
from glmkit.formula.terms import Term
from glmkit.inference.coefficients import coefficient_table, ratio_on_request, tail, wald
from glmkit.inference.smooths import smooth_tests
from glmkit.linalg.rows import MAIN
from glmkit.model.model import Model
from glmkit.model.sections import Section
from glmkit.model.state import FitState
from glmkit.report import mixed, naming, words
from glmkit.report.journal import level_counts, level_exposures, p_text
from glmkit.report.regression import terms
from glmkit.report.regression.style import Style
from glmkit.tables.grid import Cell

#: By column: "rows", "events", "exposure", "estimate", "interval", "error" and "p".
Cells = dict[str, Cell]
REFERENCE = Cell("reference")
INCLUDED = Cell("included")


class Line(NamedTuple):
    label: str
    in_full: str
    cells: Cells


@dataclass
class Block:
    label: str
    #: Those by which `keep`, `drop` and `collapse` know it.
    names: set[str]
    #: What the estimates are, such as "Odds ratio".
    measure: str
    head: Cells = field(default_factory=dict)
    lines: dict[Hashable, Line] = field(default_factory=dict)
    #: Whether it is an intercept, or the thresholds that stand for one.
    is_baseline: bool = False
    #: Whether a penalty has set all of it to 0.
    is_zero: bool = False
    is_joint_test: bool = False


class Place(NamedTuple):
    #: The title of a class or part, and nothing for the main part.
    section: str
    term: Hashable


def is_one_row(design: Design, term: Term, style: Style) -> bool:
    """Whether a term gets one row, with a test of all its coefficients, in place of a row each."""
    is_named = not terms.term_names(design, term).isdisjoint(style.collapse)
    return naming.is_curve(design, term) or is_named


def measure(model: Model, part: str, exponentiate: bool) -> str:
    return words.capital((ratio_on_request(model, part) if exponentiate else None) or "estimate")


def count(value: float) -> Cell:
    return Cell(f"{value:,.0f}", value)


def blocks(fit: FitState, exponentiate: bool, style: Style) -> dict[Place, Block]:
    model, found = fit.model, dict[Place, Block]()
    table = pd.DataFrame({"estimate": model.estimates})
    if fit.has_errors:
        ci = style.ci if style.uncertainty == "interval" else "wald"
        table = mixed.by_coefficient(model, coefficient_table(fit, False, ci, style.alpha))
    records = table.to_dict("records")
    # The counts also tell which columns are 0/1, whose values may have labels.
    is_counted = style.counts or any(isinstance(key, tuple) for key in style.labels)
    counts = {part: level_counts(fit, part) for part in model.spec.designs if is_counted}
    exposures = level_exposures(fit) if style.counts else {}
    for at, section in enumerate(model.sections.each):
        is_ratio = exponentiate and ratio_on_request(model, section.part) is not None
        cells = {row: _cells(records[row], is_ratio, style) for row in section.rows}
        name = measure(model, section.part, exponentiate)
        if (design := section.design) is None:
            for label, row in zip(section.names, section.rows, strict=True):
                block = Block(label, {terms.INTERCEPT}, name, cells[row], is_baseline=True)
                found[Place("Thresholds", label)] = block
            continue
        title = _section_title(model, section)
        for term in sorted(design.terms, key=len):
            if not (rows := section.rows_of(design.layout.spans[term])):
                continue
            label = terms.term_label(design, term, style.labels)
            block = Block(label, terms.term_names(design, term), name, is_baseline=not term)
            tally = counts.get(section.part, {}).get(term)
            is_flag = tally is not None and _shows_both_values(design, term, style)
            block.is_zero = fit.path is not None and not model.estimates[rows].any()
            if design.is_smooth(term):
                _fill_smooth(block, model, term, style)
            elif is_one_row(design, term, style):
                block.head = {"estimate": cells[rows[0]]["estimate"] if block.is_zero else INCLUDED}
            else:
                _fill(block, design, term, [cells[row] for row in rows], style, is_flag)
                if style.counts and tally is not None:
                    own = exposures.get(term) if section.part == MAIN else None
                    _add_counts(block, tally, own, at)
            is_whole = style.p_values == "term" and block.lines and not design.is_smooth(term)
            if fit.has_errors and (is_whole or block.head.get("estimate") == INCLUDED):
                _test_as_a_whole(block, model, rows)
            place = Place(title, terms.term_key(design, term, style.labels, is_flag))
            if place in found:
                raise GlmkitError(
                    f"Two terms of {model.spec.formula!r} would both be shown as {label!r}. Give "
                    f"{':'.join(term)!r} a label of its own."
                )
            found[place] = block
    return found


def _section_title(model: Model, section: Section) -> str:
    is_main = section.part == MAIN and not model.mean_model.by_class
    return "" if is_main else words.section_title(model, section)


def _cells(row: dict[str, Any], is_ratio: bool, style: Style) -> Cells:
    names = ("estimate", "std_error", "p_value", "lower", "upper")
    estimate, error, p, lower, upper = (row.get(name, np.nan) for name in names)
    if np.isnan(estimate):
        return {"estimate": Cell("not estimable")}
    if is_ratio:
        estimate, lower, upper = np.exp([estimate, lower, upper])
        error *= estimate

    def text(value: float) -> str:
        return style.rounded(value, error, is_ratio)

    cells = {"estimate": Cell(text(estimate) + style.mark(p), estimate)}
    if not np.isnan(error):
        cells["error"] = Cell(f"({text(error)})", error)
    if not np.isnan(p):
        cells["p"] = Cell(p_text(p), p)
    if not np.isnan([lower, upper]).any():
        cells["interval"] = Cell(f"{text(lower)} to {text(upper)}")
    return cells


def _shows_both_values(design: Design, term: Term, style: Style) -> bool:
    """A 0/1 column is shown as a factor where its values have counts or labels."""
    factor = design.factors[term[0]]
    is_named = any(naming.level_label(factor, x, style.labels) != str(x) for x in (0, 1))
    return factor.levels is None and (style.counts or is_named)


def _fill(
    block: Block, design: Design, term: Term, cells: list[Cells], style: Style, is_flag: bool
) -> None:
    """A number goes beside its label. A factor gets a line for each level, the reference too."""
    factor = design.factors[term[0]] if len(term) == 1 else None
    if factor and is_flag:
        factor = replace(factor, levels=(0, 1))
    if factor and factor.levels and (reference := reference_position(factor)) is not None:
        if len(cells) < len(factor.levels):
            cells.insert(reference, {"estimate": REFERENCE})
        texts = [naming.level_label(factor, x, style.labels) for x in factor.levels]
        levels = [terms.Level(text, text, text) for text in texts]
    else:
        levels = terms.levels(design, term, style.labels)
    if len(levels) == 1 and not levels[0].label:
        block.head = cells[0]
        return
    for level, own in zip(levels, cells, strict=True):
        if level.key in block.lines:
            raise GlmkitError(
                f"Two levels of {block.label!r} would both be shown as {level.label!r}. Give each "
                "a label of its own."
            )
        block.lines[level.key] = Line(level.label, level.in_full, own)


def _fill_smooth(block: Block, model: Model, term: Term, style: Style) -> None:
    """Its effective degrees of freedom and its test: beside its label, or by level of its `by`."""
    design = model.spec.design
    for curve, test in zip(design.curves, smooth_tests(model).itertuples(), strict=True):
        if curve.term != term:
            continue
        cells = {"estimate": Cell(f"edf {test.edf:.2f}{style.mark(test.p_value)}")}
        if not np.isnan(test.p_value):
            cells["p"] = Cell(p_text(test.p_value), test.p_value)
        if curve.level is None:
            block.head = cells
        else:
            label = naming.level_label(design.factors[term[1]], curve.level, style.labels)
            block.lines[label] = Line(label, label, cells)


def _add_counts(block: Block, tally: Array, exposures: Array | None, section: int) -> None:
    """Only lines that are levels have counts. Those of contrasts have other keys."""
    for at, (key, line) in enumerate(block.lines.items()):
        if isinstance(key, str):
            line.cells["rows"] = count(tally[0, at])
            if len(tally) > 1:
                line.cells["events"] = count(tally[section + 1, at])
            if exposures is not None:
                line.cells["exposure"] = Cell(words.total(exposures[0, at]), exposures[0, at])


def _test_as_a_whole(block: Block, model: Model, rows: list[int]) -> None:
    test = wald(model, model.sections.selection[rows].toarray())
    p = float(tail(model, test.chi_square, len(rows))[1])
    block.head["p"] = Cell(p_text(p), p)
    block.is_joint_test = not np.isnan(p)
    for line in block.lines.values():
        line.cells.pop("p", None)
