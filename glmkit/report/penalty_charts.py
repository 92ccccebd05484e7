"""Plots of a penalty's path: the coefficients, and the held-out deviance, by strength."""

from typing import Any

import numpy as np

from glmkit.errors import GlmkitError
from glmkit.linalg.rows import MAIN
from glmkit.model.penalty import PenaltyPath
from glmkit.model.state import FitState
from glmkit.report import style
from glmkit.report.style import BLUE, GREY, PALE

_NAMED_CURVES = 6


def path(ax: Any, fit: FitState) -> Any:
    """The curves that are largest at the chosen strength are named, and the others grey."""
    found = _path_of(fit)
    strengths = found.columns["strength"]
    chosen = int(np.argmin(np.abs(strengths - found.strength)))
    ranked = sorted(found.traces, key=lambda name: -abs(found.traces[name][chosen]))
    for at, name in enumerate(ranked):
        look = {"color": PALE, "linewidth": 0.9, "zorder": 1}
        if at < _NAMED_CURVES:
            look = {**style.series(at), **style.keyed(name), "linewidth": 1.6}
        ax.plot(strengths, found.traces[name], **look)
    ax.axhline(0, color=GREY, linewidth=0.6)
    return _finish(ax, found, "Standardised coefficient", "" if ranked else None)


def cross_validation(ax: Any, fit: FitState) -> Any:
    found = _path_of(fit)
    strengths, loss, error = (found.columns[name] for name in ("strength", "cv_loss", "cv_se"))
    ax.fill_between(strengths, loss - error, loss + error, color=BLUE, alpha=0.15, linewidth=0)
    ax.plot(strengths, loss, color=BLUE, marker="o" if len(loss) < 30 else None, markersize=4)
    if found.chosen.rule == "1se":
        best = np.nanargmin(loss)
        ax.axhline(loss[best] + error[best], color=GREY, linewidth=0.9, linestyle=":")
    return _finish(ax, found, "Held-out deviance, mean", None)


def variables_by_size(fit: FitState) -> list[str]:
    """The columns that a penalised fit uses, those with the largest coefficients first."""
    model, sizes = fit.model, dict[str, float]()
    assert fit.path is not None
    at = int(np.argmin(np.abs(fit.path.columns["strength"] - fit.path.strength)))
    standardised = {name: abs(values[at]) for name, values in fit.path.traces.items()}
    for section in model.sections.each:
        design = section.design
        for term in design.terms if design is not None else ():
            assert design is not None
            rows = section.rows_of(design.layout.spans[term])
            if model.estimates[rows].any():
                size = max(standardised.get(model.sections.names[row], 0.0) for row in rows)
                size = size if term in design.penalized or section.part != MAIN else np.inf
                sizes |= {name: max(size, sizes.get(name, 0.0)) for name in design.inputs(term)}
    return sorted(sizes, key=lambda name: -sizes[name])


def _path_of(fit: FitState) -> PenaltyPath:
    if fit.path is None or not fit.path.folds:
        raise GlmkitError(
            'This plot needs a fit along several strengths, such as one with penalty="lasso".'
        )
    return fit.path


def _finish(ax: Any, found: PenaltyPath, label: str, legend: str | None) -> Any:
    strengths = found.columns["strength"]
    ax.axvline(found.strength, color=GREY, linewidth=0.9, linestyle="--")
    ax.set_xscale("log")
    style.log_axis(ax.xaxis, strengths[-1], strengths[0])
    ax.set_xlim(strengths[0] * 1.1, strengths[-1] / 1.1)
    return style.finish(ax, "Strength of the penalty (weaker to the right)", label, legend)


def largest_first(fit: FitState, names: list[str]) -> list[str]:
    """Under a penalty, those that it kept, by their coefficients. Otherwise as they are."""
    if fit.path is None:
        return names
    return [name for name in variables_by_size(fit) if name in names]
