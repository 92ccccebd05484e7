"""Plots of what a marginal likelihood estimates: each level's effect, and each smooth curve."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import ticker
from scipy import special

from glmkit._util.arrays import Array
from glmkit.errors import GlmkitError, listing, nearest, quote
from glmkit.formula.design import Curve
from glmkit.formula.factors import find_level
from glmkit.formula.logs import natural_log_of
from glmkit.formula.random import Grouping
from glmkit.formula.smooth_basis import SMOOTH
from glmkit.inference import random_effects
from glmkit.model.model import Model
from glmkit.model.state import FitState
from glmkit.report import naming, style, words
from glmkit.report.style import BLUE, GREY, PALE

#: Up to this many levels are named, and up to this many drawn.
MOST_NAMED = 40
MOST_DRAWN = 300
#: Beyond this many, bands in one plot hide each other.
MOST_BANDS = 3
_POINTS = 200
_RUG_MARKS = 400


def level_effects(model: Model, grouping: Grouping, errors: Array) -> list[pd.DataFrame]:
    """For each of a group's columns, its levels' effects in rising order, with 95% limits."""
    values = random_effects.require_random(model).effects
    effects = random_effects.by_level(model, grouping.name, values)
    margins = random_effects.by_level(model, grouping.name, errors * special.ndtri(0.975))
    tables = []
    for name in grouping.names:
        order = np.argsort(effects[name].to_numpy(), kind="stable")
        estimate, margin = effects[name].iloc[order], margins[name].to_numpy()[order]
        limits = {"lower": estimate - margin, "upper": estimate + margin}
        tables.append(pd.DataFrame({"estimate": estimate, **limits}))
    return tables


def caterpillar(ax: Any, model: Model, table: pd.DataFrame, group: str, effect: str) -> Any:
    """Named levels if they are few. Otherwise by rank, with both ends among those drawn."""
    count = len(table)
    ranks = np.unique(np.rint(np.linspace(0, count - 1, min(count, MOST_DRAWN))).astype(int))
    shown, is_named = table.iloc[ranks], count <= MOST_NAMED
    ax.axvline(0, color=GREY, linewidth=0.8, linestyle="--")
    width = 1.6 if is_named else float(np.clip(120 / len(ranks), 0.6, 1.2))
    colour = BLUE if is_named else "#9CC3DE"
    ax.hlines(ranks + 1, shown["lower"], shown["upper"], color=colour, linewidth=width)
    ax.plot(shown["estimate"], ranks + 1, "o", color=BLUE, markersize=4.5 if is_named else 2)
    if is_named:
        levels = (key if isinstance(key, tuple) else (key,) for key in shown.index)
        names = [style.short(":".join(map(str, key)), 24) for key in levels]
        ax.set_yticks(ranks + 1, names, **style.literal())
        ax.set_ylim(0.4, count + 0.6)
        ax.grid(axis="y", color=PALE, linewidth=0.4)
        ax.set_axisbelow(True)
    else:
        ax.yaxis.set_major_formatter(ticker.StrMethodFormatter("{x:,.0f}"))
        ax.margins(y=0.02)
        group = f"Rank among {count:,} levels of {group}"
    what = "Random intercept" if effect == "Intercept" else f"Random slope on {effect}"
    return style.finish(ax, what + _on_scale(model), group)


def find_curves(model: Model, term: str | None, level: Any) -> list[Curve]:
    """By a smooth's name, a curve's, or the column that is smoothed."""
    design = model.spec.design
    if not design.curves:
        raise GlmkitError("The model has no smooths. Add a term such as s(x).")

    def names(curve: Curve) -> tuple[str, ...]:
        return ":".join(curve.term), design.text(curve.term), curve.name

    curves = [curve for curve in design.curves if term is None or term in names(curve)]
    curves = curves or [c for c in design.curves if [term] == design.inputs(c.term[:1])]
    if len({curve.term for curve in curves}) != 1:
        known = list(dict.fromkeys(":".join(curve.term) for curve in design.curves))
        problem = "Name one smooth." if curves else f"{quote(term)} is not a smooth of the model."
        raise GlmkitError(f"{problem}{nearest(term, known)} Its smooths are {listing(known)}.")
    if level is None:
        return curves
    if curves[0].level is None:
        raise GlmkitError(f"{curves[0].name} has one curve for all rows. Leave out level=.")
    levels = [curve.level for curve in curves if curve.level is not None]
    return [curves[levels.index(find_level(level, levels, curves[0].term[-1]))]]


def curve_values(model: Model, curve: Curve) -> pd.DataFrame:
    """On the link's scale, with a pointwise 95% band, by the value of the smooth's argument.

    Where `by` is a number, its own coefficient is added, so that the curve is its whole slope.
    """
    design = model.spec.design
    state = words.smooth_state(design, curve.term[0])
    x = np.linspace(state["knots"][0], state["knots"][-1], _POINTS)
    weights = np.zeros((len(x), len(model.coef)))
    weights[:, curve.columns] = SMOOTH.apply(x, **state)
    if _is_slope(curve):
        weights[:, design.layout.spans[curve.term[1:]]] = 1.0
    # A line that another term already has is that term's, and no part of the curve.
    estimate, working = replace(model, aliases={}).combine(weights)
    margin = model.critical(0.05) * model.standard_errors(working)
    limits = {"lower": estimate - margin, "upper": estimate + margin}
    return pd.DataFrame({"estimate": estimate, **limits}, x)


def smooth(ax: Any, fit: FitState, curves: Sequence[Curve], labels: Mapping[str, str]) -> Any:
    """Some curves of one term. A model that has its rows gets a rug for each."""
    model, design, term = fit.model, fit.model.spec.design, curves[0].term
    argument = naming.smooth_argument(design, term[0])
    column = natural_log_of(argument.node)
    shown = np.exp if column else np.asarray
    colours, rugs = style.shades(len(curves)), _rugs(fit, curves)
    ax.axhline(0, color=GREY, linewidth=0.8, linestyle="--")
    for at, curve in enumerate(curves):
        table, colour = curve_values(model, curve), colours[at]
        x, haze = shown(table.index.to_numpy()), min(0.16, 0.6 / len(curves))
        ax.fill_between(x, table["lower"], table["upper"], color=colour, alpha=haze, linewidth=0)
        look = {**style.series(at), "color": colour, **style.keyed(curve.level)}
        ax.plot(x, table["estimate"], linewidth=1.8, **look)
    step = min(0.03, 0.15 / len(curves))
    for at, values in enumerate(rugs):
        look = {"color": colours[at], "linewidth": 0.6, "alpha": 0.6, "rasterized": True}
        ends = step * at, step * (at + 0.9)
        ax.vlines(shown(values), *ends, transform=ax.get_xaxis_transform(), **look)
    low, high = ax.get_ylim()
    ax.set_ylim(low - step * len(rugs) * (high - low), high)
    across = naming.smoothed_label(design, term[0], labels)
    if column:
        ax.set_xscale("log")
        style.log_axis(ax.xaxis, x[0], x[-1])
        across = f"{labels.get(column, column)} (log scale)"
    by = naming.factor_label(design, term[-1], labels)
    up = f"Coefficient of {by}" if _is_slope(curves[0]) else "Smooth effect"
    return style.finish(ax, across, up + _on_scale(model), by if curves[1:] else None)


def _is_slope(curve: Curve) -> bool:
    return len(curve.term) == 2 and curve.level is None


def _on_scale(model: Model) -> str:
    return "" if model.likelihood.is_linear else f" ({model.link.name} link)"


def _rugs(fit: FitState, curves: Sequence[Curve]) -> list[Array]:
    """The values in each curve's rows; of many rows, evenly spaced quantiles."""
    if fit.frame is None:
        return []
    design, term = fit.model.spec.design, curves[0].term
    argument, by = naming.smooth_argument(design, term[0]), design.with_terms([term[1:]])
    blocks = fit.at_hand.columns.sum(
        lambda columns: [(design.scope.evaluate(argument, columns), by.values(columns))]
    )
    x, rugs = np.concatenate([values for values, _ in blocks]).astype(float), []
    for curve in curves:
        own = x
        if (levels := design.factors[term[-1]].levels) is not None:
            codes = np.concatenate([values[term[-1]] for _, values in blocks])
            own = x[codes == levels.index(curve.level)]
        if len(own) > _RUG_MARKS:
            own = np.quantile(own, np.linspace(0, 1, _RUG_MARKS), method="nearest")
        rugs.append(np.unique(own))
    return rugs
