"""The printed summary, for a terminal or a notebook."""

import html

import numpy as np

from glmkit._util.arrays import quiet
from glmkit.model.state import FitState
from glmkit.report import words
from glmkit.tables.table import Table, aligned, number, p_value, wrapped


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
        **words.penalty(fit),
        "Models": fit.model.describe({}),
        **words.roles(fit),
        "Rows": fit.counts.describe(),
    }


def _footing(fit: FitState) -> list[str]:
    figures = [f"{label}: {text}" for label, text in words.statistics(fit).items()]
    return [
        *filter(None, ("   ".join(figures[:3]), "   ".join(figures[3:]))),
        f"{words.progress(fit)}.",
    ]


def _rows(fit: FitState, table: Table) -> list[str]:
    titles = {
        "std_error": "std. error",
        "statistic": "z" if fit.model.df == np.inf else "t",
        "p_value": "p-value",
    }
    rows = [["", *(titles.get(name, name) for name in table.columns), ""]]
    hides_zeros, values = words.hidden_zeros(fit) > 0, iter(table.to_numpy())
    for section in fit.model.sections.each:
        if title := words.section_title(fit.model, section):
            rows.append([title, *[""] * (len(rows[0]) - 1)])
        curves = section.design.curves if section.design else ()
        hidden = {row for curve in curves for row in section.rows_of(curve.columns)}
        names = [
            name for name, row in zip(section.names, section.rows, strict=True) if row not in hidden
        ]
        for at, name in enumerate([*names, *(curve.name for curve in curves)]):
            estimate, *rest = next(values)
            if hides_zeros and estimate == 0:
                continue
            pairs = zip(table.columns[1:], rest, strict=True)
            cells = [(p_value if column == "p_value" else number)(x) for column, x in pairs]
            mark = "*" * sum(rest[2] < cut for cut in (0.05, 0.01, 0.001)) if rest else ""
            if at < len(names) and not np.isfinite(estimate):
                mark = "not estimable" if np.isnan(estimate) else "separated"
            rows.append([f"  {name}" if title else name, number(estimate), *cells, mark])
    return aligned(rows, [True, *[False] * len(table.columns), True])


@quiet
def summary(fit: FitState, table: Table) -> Summary:
    heading = aligned([[f"{label}:", text] for label, text in _heading(fit).items()], [True, True])
    legend = " Stars: * p < 0.05, ** p < 0.01, *** p < 0.001." if "p_value" in table else ""
    if zeros := words.hidden_zeros(fit):
        legend += f" {words.zeros_note(zeros)}"
    notes = [" ".join(table.attrs["notes"]) + legend, *(f"Warning: {f}" for f in fit.findings)]
    lines = [words.kind(fit), *heading, "", *_rows(fit, table), *wrapped(notes), "", *_footing(fit)]
    return Summary("\n".join(lines))


@quiet
def summary_html(fit: FitState, table: Table) -> str:
    above = "<br>".join(
        f"<b>{label}:</b> {html.escape(text)}" for label, text in _heading(fit).items()
    )
    below = "<br>".join(map(html.escape, _footing(fit)))
    title = html.escape(words.kind(fit))
    return (
        '<div class="tex2jax_ignore '
        f'mathjax_ignore"><h4>{title}</h4><p>{above}</p>{table._repr_html_()}<p>{below}</p></div>'
    )
