"""Plots of what a model says: coefficients, effects, a decision boundary, and the path to them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.colors import ListedColormap

from glmkit._util.arrays import Array
from glmkit.data.columns import Columns
from glmkit.errors import GlmkitError, counted, joined
from glmkit.inference import effects
from glmkit.inference.quality import Outcomes
from glmkit.inference.variables import Variable, as_floats, describe, grid, pick
from glmkit.linalg.rows import MAIN
from glmkit.model.predict import LIMITS, Query
from glmkit.model.state import FitState
from glmkit.report import logarithms, mixed, naming, style, words
from glmkit.report.style import GREY, PALE

MOST_ROWS = 40
LABEL_WIDTH = 36
_POINTS = 60
_MOST_CURVES = 24


def forest(ax: Any, tables: Mapping[str, pd.DataFrame], ratio: str | None, legend: str = "") -> Any:
    """Each table is a series of estimates and limits, indexed by the labels to show."""
    names = row_names(tables)[:MOST_ROWS]
    frames = [
        table[~table.index.duplicated()]
        .reindex(names)
        .reindex(columns=["estimate", "lower", "upper"])
        for table in tables.values()
    ]
    null, values = (
        float(bool(ratio)),
        np.concatenate([frame.to_numpy().ravel() for frame in frames]),
    )
    scaled = np.log(np.append(values, null)) if ratio else np.append(values, null)
    scaled = scaled[np.isfinite(scaled) & (np.abs(scaled) < (200 if ratio else np.inf))]
    ends = np.array([scaled.min(), scaled.max()]) + np.array([-1, 1]) * (
        0.06 * np.ptp(scaled) or 1.0
    )
    low, high = np.exp(ends) if ratio else ends
    if ratio:
        ax.set_xscale("log")
        style.log_axis(ax.xaxis, low, high)
    ax.axvline(null, color=GREY, linewidth=0.8, linestyle="--")
    for at, (label, frame) in enumerate(zip(tables, frames, strict=True)):
        y = np.arange(len(names)) + (at - (len(tables) - 1) / 2) * 0.66 / len(tables)
        colour, (estimate, lower, upper) = (
            style.series(at)["color"],
            frame.clip(low, high).to_numpy().T,
        )
        inside = (estimate > low) & (estimate < high)
        ax.hlines(y, lower, upper, color=colour, linewidth=1.6)
        ax.plot(
            estimate[inside],
            y[inside],
            style.MARKERS[at % 7],
            color=colour,
            markersize=5,
            **style.keyed(label),
        )
        for end, arrow in ((low, "<"), (high, ">")):  # an infinite estimate points off the axis
            ax.plot(
                estimate[estimate == end], y[estimate == end], arrow, color=colour, clip_on=False
            )
    ax.set_yticks(
        range(len(names)), [style.folded(name, LABEL_WIDTH) for name in names], **style.literal()
    )
    ax.set(xlim=(low, high), ylim=(max(len(names), 1) - 0.5, -0.5))
    ax.grid(axis="y", color=PALE, linewidth=0.4)
    style.finish(
        ax,
        f"{words.capital(ratio)} (log scale)" if ratio else "Coefficient",
        "",
        legend if len(tables) > 1 else None,
    )
    return ax


def forest_series(
    fit: FitState,
    table: pd.DataFrame,
    labels: Mapping[str, str],
    part: str | None = None,
    contrasted: Collection[str] = (),
) -> dict[str, pd.DataFrame]:
    """One part's coefficients by class, in the formula's order, without the intercept.

    With no `part`, every part and the columns of splines too, for a comparison. A smooth has no
    coefficients to show.
    """
    model, series = fit.model, dict[str, list[pd.DataFrame]]()
    table = mixed.by_coefficient(model, table)
    for section in model.sections.each:
        if (design := section.design) is None or part not in (None, section.part):
            continue
        prefix = "" if part or section.part == MAIN else f"{words.capital(section.part)}: "
        named = naming.column_labels(design, labels, contrasted)
        terms = [term for term in design.terms if not design.is_smooth(term)]
        plain = [
            term
            for term in design.ordered_terms
            if term in terms and not (part and naming.is_curve(design, term))
        ]
        if not plain and (part or not design.curves):
            plain = terms
        spans = [design.layout.spans[term] for term in plain]
        spans = [span for span in spans if section.rows_of(span)]
        rows = table.iloc[[row for span in spans for row in section.rows_of(span)]]
        rows = rows.set_axis([prefix + named[at] for span in spans for at in span])
        key = str(section.key) if model.mean_model.by_class and section.part == MAIN else ""
        series.setdefault(key, []).append(rows)
    return {key: pd.concat(frames) for key, frames in series.items()}


def row_names(series: Mapping[str, pd.DataFrame]) -> list[str]:
    return list(dict.fromkeys(name for table in series.values() for name in table.index))


def largest(series: Mapping[str, pd.DataFrame], ratio: str | None) -> Mapping[str, pd.DataFrame]:
    """Where the rows are too many to draw, the largest in any series, and none that is all 0."""
    if len(row_names(series)) <= MOST_ROWS:
        return series
    estimates = pd.concat([table["estimate"] for table in series.values()])
    sizes = (np.log(estimates) if ratio else estimates).abs().groupby(level=0, sort=False).max()
    names = sizes[sizes > 0].nlargest(MOST_ROWS).index
    return {key: table[~table.index.duplicated()].reindex(names) for key, table in series.items()}


def effect(
    ax: Any,
    fit: FitState,
    variables: Mapping[str, Variable],
    name: str,
    by: str | None,
    labels: Mapping[str, str],
    part: str | None = None,
) -> Any:
    variable = pick(fit, variables, name)
    variable = replace(variable, levels=variable.order)
    along: Any = variable.order
    values = _values(fit, variable)
    is_logged = False
    if variable.levels is None and not variable.is_date:
        if np.isin(values, (0, 1)).all():
            along = np.array([0.0, 1.0])
            variable = replace(variable, levels=(0, 1))
        elif (
            is_logged := logarithms.is_logged(fit.model, variable.name) and variable.extent.low > 0
        ):
            along = np.geomspace(variable.extent.low, variable.extent.high, _POINTS)
    table = effects.effect(fit, name, by, along, Query(interval="confidence", part=part), variables)
    frame, levels = pd.DataFrame(table).reindex(columns=LIMITS), list(table.index.names)
    others = [key for key in levels if key != variable.name]
    groups = (
        list(frame.groupby(level=others if others[1:] else others[0], sort=False))
        if others
        else [("", frame)]
    )
    keys = [key if isinstance(key, tuple) else (key,) for key, _ in groups]
    if others:
        columns = zip(others, zip(*keys, strict=True), strict=True)
        keys = list(zip(*(naming.value_labels(*each, labels) for each in columns), strict=True))
    names = [", ".join(map(style.rounded, key)) for key in keys]
    if len(set(names)) < len(names):
        names = [", ".join(map(str, key)) for key in keys]
    looks = _looks(keys[:_MOST_CURVES])
    dodge, haze = min(0.12, 0.8 / len(looks)), min(0.15, 0.9 / len(looks))
    for at, (look, marker) in enumerate(looks):
        rows, tag = groups[at][1], style.keyed(names[at])
        x = rows.index.get_level_values(variable.name).to_numpy()
        if variable.levels is None:
            ax.fill_between(
                x, rows["lower"], rows["upper"], color=look["color"], alpha=haze, linewidth=0
            )
            ax.plot(x, rows["estimate"], linewidth=1.8, **look, **tag)
        else:
            spot = np.arange(len(x)) + (at - (len(looks) - 1) / 2) * dodge
            ax.vlines(
                spot,
                rows["lower"],
                rows["upper"],
                color=look["color"],
                linewidth=1.6 if len(x) < 30 else 0.5,
            )
            ax.plot(
                spot,
                rows["estimate"],
                marker,
                color=look["color"],
                markersize=5 if len(x) < 30 else 2,
                **tag,
            )
    across = labels.get(variable.name, variable.name)
    if is_logged:
        ax.set_xscale("log")
        style.log_axis(ax.xaxis, variable.extent.low, variable.extent.high)
        across += " (log scale)"
    _distribution(ax, fit, variable, values, labels)
    if len(names) > len(looks):
        _say_left_out(ax, names[len(looks) :])
    legend = (
        ", ".join(labels.get(key, key) for key in others if key in variables) if others else None
    )
    quantity = words.predicted(fit, labels)
    if part not in (None, MAIN):
        quantity = words.capital(fit.model.mean_model.quantities[str(part)].name)
    elif fit.model.random is not None:
        quantity += f"\n{words.AT_ZERO}"
    return style.finish(ax, across, quantity, legend)


def _looks(keys: list[tuple[Any, ...]]) -> list[tuple[dict[str, Any], str]]:
    """A line and a marker for each. With a group and a class, the class has the colour."""
    firsts, lasts = (list(dict.fromkeys(key[end] for key in keys)) for end in (0, -1))
    colours, looks = style.shades(len(lasts)), []
    for key in keys:
        at = firsts.index(key[0])
        line = {"color": colours[lasts.index(key[-1])], "linestyle": _dashes(at, len(key) > 1)}
        looks.append((line, style.MARKERS[at % len(style.MARKERS)]))
    return looks


def _dashes(at: int, must_differ: bool) -> Any:
    if must_differ and at >= len(style.DASHES):  # a dash, then more and more dots
        return (0, (4, 1, *(1, 1) * (at - len(style.DASHES) + 2)))
    return style.series(at)["linestyle"]


def _say_left_out(ax: Any, names: list[str]) -> None:
    listed = joined((f"[{style.short(name, 20)}]" for name in names), 6)
    style.footnote(ax, f"Not drawn: {listed}. effect() gives them all.")


def _values(fit: FitState, variable: Variable) -> Array:
    """On the rows at hand that have one: numbers, or positions among the levels."""

    def block(columns: Columns) -> list[Array]:
        if variable.levels is not None:
            return [variable.positions(columns)]
        return [as_floats(columns[variable.name])[~columns.gaps([variable.name])]]

    return np.concatenate(fit.at_hand.columns.sum(block))


def _distribution(
    ax: Any, fit: FitState, variable: Variable, values: Array, labels: Mapping[str, str]
) -> None:
    """Where the data lies, as grey bars along the bottom."""
    x: Any
    width: Any
    if variable.levels is not None:
        counts = np.bincount(values[values >= 0].astype(int), minlength=len(variable.levels))
        x, width = np.arange(len(counts)), 0.5
        style.level_ticks(ax, naming.level_names(variable, labels))
        ax.set_xlim(-0.5, len(counts) - 0.5)
    elif ax.get_xscale() == "log":
        counts, edges = np.histogram(np.log(values), 30)
        edges = np.exp(edges)
        x, width = (edges[1:] + edges[:-1]) / 2, 0.9 * np.diff(edges)
    else:
        counts, edges = np.histogram(values, 30)
        x, width = variable.column((edges[1:] + edges[:-1]) / 2), 0.9 * (edges[1] - edges[0])
    style.floor_bars(ax, x, counts, width, fit.model.mean_model.mean_range[0])


def convergence(ax: Any, fits: Sequence[FitState], names: Sequence[str]) -> Any:
    histories = [fit.history().iloc[:, 0].to_numpy() for fit in fits]
    is_marginal = any(fit.model.spec.is_mixed for fit in fits)
    best = min(history.min() for history in histories)
    for at, (history, name) in enumerate(zip(histories, names, strict=True)):
        left = np.maximum(history - best, 1e-12 * (abs(best) or 1))
        ax.plot(
            left,
            marker="o" if len(left) < 30 else None,
            markersize=4,
            **style.series(at),
            **style.keyed(name),
        )
    ax.set_yscale("log")
    style.log_axis(ax.yaxis, *ax.get_ylim())
    ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    return style.finish(
        ax,
        "Iteration or epoch" if any(fit.method == "sgd" for fit in fits) else "Iteration",
        f"{'Criterion' if is_marginal else 'Deviance'} above the lowest",
        "" if len(fits) > 1 else None,
    )


def boundary_axes(fit: FitState) -> list[Variable]:
    variables = describe(fit, "A decision boundary")
    numeric = [v for v in variables.values() if v.levels is None and not v.is_date]
    if not fit.model.response.is_classifier or len(numeric) != 2 or len(variables) != 2:
        raise GlmkitError(
            "A decision boundary needs a classifier with two numeric predictors; this model has "
            f"{counted(len(variables), 'predictor')} and the {fit.model.mean_model.title} family."
        )
    return numeric


def boundary(ax: Any, fit: FitState, labels: Mapping[str, str]) -> Any:
    model, axes = fit.model.at_zero, boundary_axes(fit)
    lines = {v.name: np.linspace(v.extent.low, v.extent.high, 300) for v in axes}
    matrices = model.spec.matrices(grid({v.name: v for v in axes}, lines))[0]
    mean = model.mean_model.mean(model.linear(matrices, {}))
    region = (mean.argmax(axis=1) if mean.ndim > 1 else mean >= 0.5).reshape(300, 300).T.astype(int)
    classes, response = model.response.classes, model.response
    shades = ListedColormap([style.series(at)["color"] for at in range(len(classes))])
    ax.pcolormesh(
        *lines.values(),
        region,
        cmap=shades,
        vmin=-0.5,
        vmax=len(classes) - 0.5,
        alpha=0.14,
        rasterized=True,
    )
    sample = fit.at_hand.sample(3000)
    y = Outcomes.of(fit, sample).y
    actual = y.argmax(axis=1) if y.ndim > 1 else (y >= 0.5).astype(int)

    def places(columns: Columns) -> tuple[list[Array], ...]:
        """A row that misses a value has no place, whatever stands in for it."""
        gaps = columns.gaps(lines)
        return tuple([np.where(gaps, np.nan, np.asarray(columns[name]))] for name in lines)

    points = list(map(np.concatenate, sample.columns.sum(places)))
    for at, label in enumerate(classes):
        look = {
            "color": style.series(at)["color"],
            "marker": style.MARKERS[at % 7],
            "linewidths": 0,
            "alpha": 0.8,
        }
        ax.scatter(
            *(values[actual == at] for values in points),
            s=16,
            rasterized=True,
            clip_on=False,
            **look,
            **style.keyed(label),
        )
    across, up, legend = (labels.get(name, name) for name in (*lines, response.name))
    if fit.model.random is not None:
        legend += f", {words.AT_ZERO}"
    return style.finish(ax, across, up, legend)
