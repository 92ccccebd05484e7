"""The printed summary, for a terminal or a notebook."""

import html

import numpy as np
import pandas as pd

from glmkit._util.arrays import quiet
from glmkit.inference.smooths import smooth_tests
from glmkit.model.state import FitState
from glmkit.report import logarithms, mixed, words
from glmkit.tables.table import Table, aligned, noted, number, p_value, wrapped

_FIGURES_IN_LINE = 4
_LINE_WIDTH = 100


class Summary(str):
    """Text that shows as itself at the prompt."""

    def __repr__(self) -> str:
        return str(self)


def _heading(fit: FitState) -> dict[str, str]:
    lines = words.formulas(fit)
    if fit.model.has_likelihood:
        lines["Family"] = words.family(fit)
    return {
        **lines,
        **words.absorbed(fit.model, {}),
        **words.penalty(fit),
        "Models": fit.model.describe({}),
        **words.roles(fit),
        "Rows": fit.counts.describe(),
    }


def _footing(fit: FitState) -> list[str]:
    """A line for the deviances, one for R², and one for the likelihood."""
    starts = (*list(words.explained(fit))[:1], "REML criterion", words.likelihood_name(fit))
    lines: list[list[str]] = [[]]
    for label, text in words.statistics(fit).items():
        figure = f"{label}: {text}"
        is_long = len("   ".join([*lines[-1], figure])) > _LINE_WIDTH
        if label in starts or is_long or len(lines[-1]) == _FIGURES_IN_LINE:
            lines.append([])
        lines[-1].append(figure)
    return [*("   ".join(line) for line in lines if line), f"{words.progress(fit)}."]


def _stars(p: float) -> str:
    return "*" * sum(p < cut for cut in (0.05, 0.01, 0.001))


def _rows(fit: FitState, table: Table) -> list[str]:
    titles = {
        "std_error": "std. error",
        "statistic": "z" if fit.model.df == np.inf else "t",
        "p_value": "p-value",
    }
    frame = mixed.by_coefficient(fit.model, table).drop(columns="edf", errors="ignore")
    rows = [["", *(titles.get(name, name) for name in frame.columns), ""]]
    hides_zeros, values = words.hidden_zeros(fit) > 0, frame.to_numpy()
    for section in fit.model.sections.each:
        if title := words.section_title(fit.model, section):
            rows.append([title, *[""] * (len(rows[0]) - 1)])
        curves = section.design.curves if section.design else ()
        of_curves = {row for curve in curves for row in section.rows_of(curve.columns)}
        for name, row in zip(section.names, section.rows, strict=True):
            estimate, *rest = values[row]
            if row in of_curves or (hides_zeros and estimate == 0):
                continue
            pairs = zip(frame.columns[1:], rest, strict=True)
            cells = [(p_value if column == "p_value" else number)(x) for column, x in pairs]
            mark = _stars(rest[2]) if rest else ""
            if not np.isfinite(estimate):
                mark = "not estimable" if np.isnan(estimate) else "separated"
            rows.append([f"  {name}" if title else name, number(estimate), *cells, mark])
    return aligned(rows, [True, *[False] * len(frame.columns), True])


def _smooth_rows(fit: FitState) -> list[str]:
    """Under headings of their own, since their test is not a coefficient's."""
    if not fit.model.smoothness:
        return []
    rows = [["Smooths", "edf", "test df", mixed.smooth_statistic(fit.model), "p-value", ""]]
    for name, *figures, p in smooth_tests(fit.model).itertuples():
        rows.append([name, *map(number, figures), p_value(p), _stars(p)])
    return ["", *aligned(rows, [True, False, False, False, False, True])]


def _random_table(fit: FitState) -> Table | None:
    rows, notes = mixed.random_rows(fit, {})
    if not rows:
        return None
    frame = pd.DataFrame(rows).rename(columns={"icc": "ICC"})
    if frame["ICC"].isna().all():
        del frame["ICC"]
    frame["levels"] = ["" if row.levels is None else f"{row.levels:,}" for row in rows]
    return noted(frame.set_index(["group", "name"]).rename_axis(["Random effects", None]), notes)


def _random_rows(fit: FitState) -> list[str]:
    if (table := _random_table(fit)) is None:
        return []
    rows = [["Random effects", "", *table.columns]]
    rows += [[*key, *map(number, values)] for key, *values in table.itertuples()]
    lines = aligned(rows, [True, True, *[False] * len(table.columns)])
    return ["", *lines, *wrapped([" ".join(table.notes)])]


@quiet
def summary(fit: FitState, table: Table) -> Summary:
    heading = aligned([[f"{label}:", text] for label, text in _heading(fit).items()], [True, True])
    legend = " Stars: * p < 0.05, ** p < 0.01, *** p < 0.001." if "p_value" in table else ""
    if zeros := words.hidden_zeros(fit):
        legend += f" {words.zeros_note(zeros)}"
    notes = [" ".join(table.attrs["notes"]) + legend, *logarithms.elasticity_notes(fit.model, {})]
    lines = [
        words.kind(fit),
        *heading,
        "",
        *_rows(fit, table),
        *_smooth_rows(fit),
        *wrapped(notes),
        *_random_rows(fit),
        *wrapped(f"Warning: {finding}" for finding in fit.findings),
        "",
        *_footing(fit),
    ]
    return Summary("\n".join(lines))


@quiet
def summary_html(fit: FitState, table: Table) -> str:
    above = "<br>".join(
        f"<b>{label}:</b> {html.escape(text)}" for label, text in _heading(fit).items()
    )
    below = "<br>".join(
        map(html.escape, [*logarithms.elasticity_notes(fit.model, {}), *_footing(fit)])
    )
    title = html.escape(words.kind(fit))
    tables = "".join(each._repr_html_() for each in (table, _random_table(fit)) if each is not None)
    return (
        '<div class="tex2jax_ignore '
        f'mathjax_ignore"><h4>{title}</h4><p>{above}</p>{tables}<p>{below}</p></div>'
    )
