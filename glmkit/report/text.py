"""The printed summary, for a terminal or a notebook."""

import html

import numpy as np

from glmkit._util.arrays import quiet
from glmkit.inference.subject import Subject
from glmkit.report import words
from glmkit.tables.table import Table, aligned, number, p_value, wrapped


class Summary(str):
    """Text that shows as itself at the prompt."""

    def __repr__(self) -> str:
        return str(self)


def _heading(fit: Subject) -> dict[str, str]:
    family = {} if fit.facts.method in words.LINEAR else {"Family": words.family(fit)}
    lines = {"Formula": fit.model.spec.formula, **family, "Models": words.outcome(fit, {})}
    return {**lines, **words.roles(fit), "Rows": fit.facts.counts.describe()}


def _footing(fit: Subject) -> list[str]:
    figures = [f"{label}: {text}" for label, text in words.statistics(fit).items()]
    return [
        *filter(None, ("   ".join(figures[:3]), "   ".join(figures[3:]))),
        f"{words.progress(fit)}.",
    ]


def _rows(fit: Subject, table: Table) -> list[str]:
    titles = {
        "std_error": "std. error",
        "statistic": "z" if fit.model.df == np.inf else "t",
        "p_value": "p-value",
    }
    rows = [["", *(titles.get(name, name) for name in table.columns), ""]]
    names = fit.model.design.names
    for at, (estimate, *rest) in enumerate(table.to_numpy()):
        if fit.model.coef.ndim > 1 and at % len(names) == 0:
            response = fit.model.spec.response
            rows.append(
                [f"{table.index[at][0]} against {response.classes[0]}", *[""] * (len(rows[0]) - 1)]
            )
        cells = [
            (p_value if name == "p_value" else number)(x)
            for name, x in zip(table.columns[1:], rest, strict=True)
        ]
        stars = "*" * sum(rest[2] < cut for cut in (0.05, 0.01, 0.001)) if rest else ""
        mark = (
            "not estimable" if np.isnan(estimate) else "separated" if np.isinf(estimate) else stars
        )
        rows.append(
            [
                "  " * (fit.model.coef.ndim - 1) + names[at % len(names)],
                number(estimate),
                *cells,
                mark,
            ]
        )
    return aligned(rows, [True, *[False] * len(table.columns), True])


@quiet
def summary(fit: Subject, table: Table) -> Summary:
    heading = aligned([[f"{label}:", text] for label, text in _heading(fit).items()], [True, True])
    legend = " Stars: * p < 0.05, ** p < 0.01, *** p < 0.001." if "p_value" in table else ""
    notes = [" ".join(table.attrs["notes"]) + legend, *table.notes[len(table.attrs["notes"]) :]]
    lines = [words.kind(fit), *heading, "", *_rows(fit, table), *wrapped(notes), "", *_footing(fit)]
    return Summary("\n".join(lines))


@quiet
def summary_html(fit: Subject, table: Table) -> str:
    above = "<br>".join(
        f"<b>{label}:</b> {html.escape(text)}" for label, text in _heading(fit).items()
    )
    below = "<br>".join(map(html.escape, _footing(fit)))
    title = html.escape(words.kind(fit))
    return (
        '<div class="tex2jax_ignore '
        f'mathjax_ignore"><h4>{title}</h4><p>{above}</p>{table._repr_html_()}<p>{below}</p></div>'
    )
