"""Plots of means, marginal effects, dose-response curves and relativities, from their tables."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from glmkit._util.arrays import Array
from glmkit.errors import GlmkitError, require_choice
from glmkit.inference.rating_table import BASE, RatingTable
from glmkit.model.predict import LIMITS
from glmkit.model.state import FitState
from glmkit.report import estimate_charts, style, words
from glmkit.report.naming import value_labels
from glmkit.report.style import GREY, PALE

_MOST_SERIES = 14
_MOST_TICKS = 14
# With more values than this, a number's relativities are a curve.
_FEW_VALUES = 8
# The share of the height that the bars of exposure may take.
_BARS = 0.22
# Past this many side by side, a bar would be thinner than a line.
_MOST_BARS = 200
# A positive variable whose median lies within this share of its range is drawn on a log axis.
_SKEWED = 0.1


def means(ax: Any, fit: FitState, table: pd.DataFrame, labels: Mapping[str, str]) -> Any:
    """The factor's levels across, with a series for each subgroup and class."""
    factor = table.index.names[-1 - fit.model.response.is_vector]
    legend = _draw(ax, table, factor, labels, is_curve=False)
    quantity = words.predicted(fit, labels)
    if table.attrs.get("over") == "rows" and "exposure" in fit.model.spec.roles:
        name = fit.model.response.name  # each row has its own exposure, so it is not a rate
        quantity = f"Mean {labels.get(name, name)}"
    return style.finish(ax, labels.get(factor, factor), quantity, legend)


def marginal_effects(ax: Any, fit: FitState, table: pd.DataFrame, labels: Mapping[str, str]) -> Any:
    """A row for each effect, with a series for each subgroup, fixed value and class."""
    if table.empty:
        raise GlmkitError("The model has no variable with a marginal effect to draw.")
    is_ratio, effect = table.attrs["scale"] == "ratio", "(effect)"
    frame = pd.DataFrame(table).rename_axis([effect, *table.index.names[1:]])
    found, legend = _series(frame, effect, labels)
    series = {name: rows.rename(lambda x: _effect_label(x, labels)) for name, rows in found.items()}
    estimate_charts.forest(ax, series, "ratio" if is_ratio else None, legend or "")
    name = labels.get(fit.model.response.name, fit.model.response.name)
    what = "Ratio of means" if is_ratio else "Change in the mean"
    ax.set_xlabel(
        f"{what} of {style.short(name)}" + (" (log scale)" if is_ratio else ""), **style.literal()
    )
    if (count := len(estimate_charts.row_names(series))) > estimate_charts.MOST_ROWS:
        style.footnote(ax, f"The first {estimate_charts.MOST_ROWS} of {count:,} effects.")
    return ax


def dose_response(ax: Any, table: pd.DataFrame, labels: Mapping[str, str]) -> Any:
    """The contrast to the reference value, from `effect(reference=)`."""
    name, what = table.attrs["variable"], table.attrs["scale"]
    reference, is_ratio = table.attrs["reference"], table.attrs["is_ratio"]
    is_curve = table.attrs["is_number"] and len(table.index.unique(name)) > 2
    ax.axhline(float(is_ratio), color=GREY, linewidth=0.8, linestyle="--")
    legend = _draw(ax, table, name, labels, is_curve)
    if is_curve:
        ax.plot([reference], [float(is_ratio)], "o", color="black", markersize=4)
    if is_ratio:
        _ratio_axis(ax, table.filter(LIMITS))
        what += " (log scale)"
    across = f"{style.short(labels.get(name, name), 30)}, against {_text(reference)}"
    return style.finish(ax, across, words.capital(what), legend)


def relativities(ax: Any, table: RatingTable, variable: str, labels: Mapping[str, str]) -> Any:
    """One variable's relativities over its exposure, or an interaction's with a series a level."""
    require_choice("variable", variable, rated(table))
    layout = table.attrs["layouts"].get(variable)
    rows = pd.DataFrame(table).xs(variable).rename(columns={"relativity": "estimate"})
    if layout is None:  # a random intercept's levels have no order of their own
        rows, name = rows.sort_values("estimate").rename_axis(variable), variable
    else:
        rows.index = pd.MultiIndex.from_product(list(layout.values()), names=list(layout))
        name = max(layout, key=lambda key: len(layout[key]))
    exposure = rows["exposure"].groupby(level=name, sort=False).sum()
    is_number = pd.Index(exposure.index.tolist()).dtype.kind in "iufM"
    is_curve = variable in table.attrs["layouts"] and is_number and len(exposure) > _FEW_VALUES
    ax.axhline(1.0, color=GREY, linewidth=0.8, linestyle="--")
    legend = _draw(ax, rows, name, labels, is_curve)
    _ratio_axis(ax, rows.filter(LIMITS))
    if is_curve:
        _unskew(ax, np.array(exposure.index.tolist()))
    _exposure_bars(ax, exposure, is_curve)
    up = "Further relativity" if legend is not None else "Relativity"
    return style.finish(ax, labels.get(name, name), f"{up} (log scale)", legend)


def rated(table: RatingTable) -> list[str]:
    """The variables, interactions and groups that have a chart."""
    return list(dict.fromkeys(key[0] for key in table.index if key != BASE))


def _text(value: Any) -> str:
    if isinstance(value, pd.Timestamp):
        return str(value.date())
    return f"{value:g}" if isinstance(value, float) else str(value)


def _effect_label(name: str, labels: Mapping[str, str]) -> str:
    if name in labels or not (name.endswith("]") and "[T." in name):
        return labels.get(name, name)
    variable, _, level = name[:-1].partition("[T.")
    return f"{labels.get(variable, variable)}: {level}"


def _series(
    table: pd.DataFrame, name: str, labels: Mapping[str, str]
) -> tuple[dict[str, pd.DataFrame], str | None]:
    """The rows along one level of the index, for each value of the others; and a legend's title."""
    frame = pd.DataFrame(table).reindex(columns=LIMITS)
    others = [key for key in frame.index.names if key != name]
    if not others:
        return {"": frame.set_axis(frame.index.get_level_values(0))}, None
    series = {}
    for key, rows in frame.groupby(level=others if others[1:] else others[0], sort=False):
        pairs = zip(others, key if others[1:] else [key], strict=True)
        label = ", ".join(_text(value_labels(other, [value], labels)[0]) for other, value in pairs)
        series[label] = rows.droplevel(others)
    if len(series) > _MOST_SERIES:
        raise GlmkitError(
            f"{len(series):,} series are too many to tell apart; the limit is {_MOST_SERIES}. Read "
            "the table, or choose fewer subgroups."
        )
    return series, ", ".join(labels.get(key, key) for key in others)


def _draw(
    ax: Any, table: pd.DataFrame, name: str, labels: Mapping[str, str], is_curve: bool
) -> str | None:
    """Curves with bands, or points with intervals. It gives the legend's title."""
    series, legend = _series(table.replace([np.inf, -np.inf], np.nan), name, labels)
    count, colours = len(series), style.shades(len(series))
    for at, (label, rows) in enumerate(series.items()):
        colour, tag = colours[at], style.keyed(label)
        if is_curve:
            x = np.array(rows.index.tolist())
            order = np.argsort(x)
            estimate, lower, upper = rows.to_numpy()[order].T
            haze, dashes = min(0.15, 0.9 / count), style.series(at)["linestyle"]
            ax.fill_between(x[order], lower, upper, color=colour, alpha=haze, linewidth=0)
            ax.plot(x[order], estimate, color=colour, linestyle=dashes, linewidth=1.8, **tag)
            continue
        is_crowded = len(rows) * count > 40
        x = np.arange(len(rows)) + (at - (count - 1) / 2) * min(0.14, 0.8 / count)
        look = {"color": colour, "rasterized": len(rows) > 500}
        ax.vlines(x, rows["lower"], rows["upper"], linewidth=0.6 if is_crowded else 1.6, **look)
        marker = style.MARKERS[at % len(style.MARKERS)]
        ax.plot(x, rows["estimate"], marker, markersize=2.5 if is_crowded else 5, **look, **tag)
    if not is_curve:
        _level_ticks(ax, value_labels(name, next(iter(series.values())).index, labels))
    return legend


def _level_ticks(ax: Any, levels: list[Any]) -> None:
    step = -(-len(levels) // _MOST_TICKS)
    names = [style.short(_text(level), 20) for level in levels[::step]]
    tilt = {"rotation": 35, "ha": "right"} if len(names) * max(map(len, names)) > 40 else {}
    ax.set_xticks(range(0, len(levels), step), names, **tilt, **style.literal())
    ax.set_xlim(-0.6, len(levels) - 0.4)


def _ratio_axis(ax: Any, values: pd.DataFrame) -> None:
    logs = np.log(np.append(values.to_numpy(), 1.0))
    logs = logs[np.abs(logs) < 200]
    room = 0.06 * np.ptp(logs) or 0.1
    low, high = np.exp([logs.min() - room, logs.max() + room])
    ax.set_ylim(low, high)
    ax.set_yscale("log")
    style.log_axis(ax.yaxis, low, high)


def _unskew(ax: Any, x: Array) -> None:
    if x.dtype.kind in "iuf" and x.min() > 0 and np.median(x) - x.min() < _SKEWED * np.ptp(x):
        ax.set_xscale("log")
        style.log_axis(ax.xaxis, x.min(), x.max())


def _exposure_bars(ax: Any, exposure: pd.Series, is_curve: bool) -> None:
    """Grey bars in a strip of their own, below the estimates."""
    low, high = ax.get_ylim()
    ax.set_yticks([tick for tick in ax.get_yticks() if low <= tick <= high])
    ax.set_ylim(low / (high / low) ** (_BARS / (1 - _BARS)), high)
    x: Array = np.array(exposure.index.tolist()) if is_curve else np.arange(len(exposure))
    heights, strip = 0.9 * _BARS * exposure.to_numpy() / exposure.max(), ax.get_xaxis_transform()
    look = {"color": PALE, "transform": strip, "rasterized": len(x) > 40}
    gaps = np.diff(x) if len(x) > 1 else np.ones(1)
    if gaps.sum() > _MOST_BARS * gaps.min() or ax.get_xscale() == "log":
        ax.vlines(x, 0, heights, linewidth=1 if len(x) > _MOST_BARS else 2.5, **look)
    else:
        ax.bar(x, heights, 0.8 * gaps.min(), linewidth=0, **look)
    ax.text(1.01, 0, "Exposure", rotation=90, transform=ax.transAxes, color=GREY, size=7.5)
