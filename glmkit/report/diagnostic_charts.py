"""Plots of how well a model fits."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import ticker
from scipy import special

from glmkit._util.arrays import Array
from glmkit.errors import GlmkitError
from glmkit.inference import quality, rowwise
from glmkit.inference.quality import Outcomes
from glmkit.model.model import Model
from glmkit.model.state import FitState
from glmkit.report import style
from glmkit.report.naming import value_labels
from glmkit.report.style import BLUE, GREY, ORANGE, PALE

_MOST_DISTRIBUTIONS = 20_000
_BANDS = 10
_GUIDE = {"color": GREY, "linewidth": 0.8, "linestyle": "--"}


def best_residuals(fit: FitState) -> tuple[Array, str]:
    """Quantile residuals where the family has them."""
    if fit.solution is None:
        return rowwise.residuals(fit.model, fit.at_hand, "response", 0).to_numpy(), "Residual"
    try:
        return rowwise.residuals(
            fit.model, fit.at_hand, "quantile", 0
        ).to_numpy(), "Quantile residual"
    except GlmkitError:
        values = rowwise.residuals(fit.model, fit.at_hand, "deviance", 0).to_numpy()
        return values / np.sqrt(fit.model.dispersion), "Scaled deviance residual"


def residuals(ax: Any, outcomes: Outcomes, values: Array, name: str) -> Any:
    fitted, label = outcomes.mean, "Fitted value"
    if fitted.ndim > 1:  # classes in order
        fitted, label = fitted @ np.arange(1, fitted.shape[1] + 1), "Expected place of the class"
    ax.axhline(0, **_GUIDE)
    style.cloud(ax, fitted, values)
    if len(fitted) >= 60:
        groups = np.array_split(np.argsort(fitted, kind="stable"), min(len(fitted) // 30, 20))
        ax.plot(
            [np.median(fitted[g]) for g in groups],
            [np.median(values[g]) for g in groups],
            color=ORANGE,
        )
    return style.finish(ax, label, name)


def qq(ax: Any, values: Array, name: str) -> Any:
    values = np.sort(values[np.isfinite(values)])
    count = len(values)
    ranks = np.arange(count)
    if count > 600:  # evenly along the axis, so that the tails keep their detail
        reach = special.ndtri(0.5 / count)
        ranks = np.unique((special.ndtr(np.linspace(reach, -reach, 600)) * count).astype(int))
    expected = special.ndtri((ranks + 0.5) / count)
    band = (
        special.ndtri(special.betaincinv(ranks + 1, count - ranks, share))
        for share in (0.025, 0.975)
    )
    ax.fill_between(expected, *band, color=PALE, alpha=0.6, linewidth=0)
    ax.axline((0, 0), slope=1, **_GUIDE)
    style.cloud(ax, expected, values[ranks])
    return style.finish(ax, "Standard normal quantile", name)


def most_influential(table: pd.DataFrame) -> pd.DataFrame:
    """Up to three rows, of those whose Cook's distance is above the usual 4/n."""
    worst = table.dropna().nlargest(3, "cooks_distance").sort_values("std_resid")
    return worst[worst["cooks_distance"] > 4 / len(table)]


def influence(ax: Any, table: pd.DataFrame) -> Any:
    ax.axhline(0, **_GUIDE)
    style.cloud(ax, table["leverage"].to_numpy(), table["std_resid"].to_numpy())
    worst = most_influential(table)
    for at, (label, row) in enumerate(worst.iterrows()):
        lift = 12 * (at - (len(worst) - 1) / 2) - 3  # a line apart, for points that are close
        spot = (row["leverage"], row["std_resid"])
        ax.plot(*spot, "o", color=ORANGE, markersize=5)
        is_left = row["leverage"] < table["leverage"].max() / 4
        ax.annotate(
            style.short(label, 16),
            spot,
            (14 if is_left else -14, lift),
            textcoords="offset points",
            ha="left" if is_left else "right",
            fontsize=8.5,
            arrowprops={"arrowstyle": "-", "color": GREY, "linewidth": 0.5, "shrinkA": 0},
            **style.literal(),
        )
    ax.margins(0.08, 0.12)
    ax.xaxis.set_major_locator(ticker.MaxNLocator(5))
    return style.finish(ax, "Leverage", "Standardized residual")


def calibration(ax: Any, outcomes: Outcomes) -> Any:
    table = quality.calibration(outcomes, 10)
    ax.axline((0, 0), slope=1, **_GUIDE)
    ax.vlines(table["predicted"], table["lower"], table["upper"], color=BLUE, linewidth=1.2)
    ax.plot(table["predicted"], table["observed"], "o", color=BLUE, markersize=5)
    return style.finish(ax, "Predicted probability", "Observed share")


def roc(ax: Any, outcomes: Outcomes) -> Any:
    false, true, area = quality.roc(outcomes)
    shown = np.unique(
        np.searchsorted(false + true, np.linspace(0, 2, 500)).clip(max=len(false) - 1)
    )
    ax.plot([0, 1], [0, 1], **_GUIDE)
    ax.plot(false[shown], true[shown], color=BLUE, linewidth=1.8)
    ax.text(0.97, 0.05, f"AUC {area:.3f}", ha="right", transform=ax.transAxes)
    return style.finish(ax, "False positive rate", "True positive rate")


def rootogram(ax: Any, model: Model, outcomes: Outcomes) -> Any:
    if model.response.is_classifier or not model.response.is_discrete:
        raise GlmkitError(f"A rootogram is for counts, not the {model.mean_model.title} family.")
    top = max(np.quantile(outcomes.y, 0.995), 3)
    width = max(np.ceil(top / min(30, max(len(outcomes.y) // 3, 4))), 1)
    edges = np.append(0, np.arange(1, top + width + 1, width))  # zero has a bar of its own
    seen = np.histogram(outcomes.y, edges - 0.5, weights=outcomes.frequency)[0]
    # Past a few thousand rows, each row that is drawn on stands for its neighbours in the mean.
    order = np.argsort(outcomes.mean)
    starts = np.arange(0, len(order), stride := -(-len(order) // _MOST_DISTRIBUTIONS))
    chosen = order[np.minimum(starts + stride // 2, len(order) - 1)]
    below = model.distribution(outcomes.rows.take(chosen)).cdf(edges[:, None] - 1)
    due = np.diff(below @ np.add.reduceat(outcomes.frequency[order], starts))
    middle, root = (edges[:-1] + edges[1:] - 1) / 2, np.sqrt(np.maximum(due, 0))
    middle[0] = (1 - width) / 2
    ax.bar(middle, np.sqrt(seen), 0.85 * width, root - np.sqrt(seen), color="#9CC3DE", linewidth=0)
    ax.plot(middle, root, "o-", color=ORANGE, markersize=3.5, linewidth=1.2)
    ax.axhline(0, color=GREY, linewidth=0.8)
    ax.use_sticky_edges = False
    ax.xaxis.set_major_locator(ticker.MaxNLocator(8, integer=True))
    return style.finish(ax, "Count", "√ number of rows")


def lift(ax: Any, outcomes: Outcomes) -> Any:
    table = quality.lift(outcomes, 10)
    ax.plot(
        table.index,
        table["expected_rate"],
        "s--",
        color=ORANGE,
        markersize=4,
        **style.keyed("Expected"),
    )
    ax.plot(
        table.index, table["actual_rate"], "o-", color=BLUE, markersize=5, **style.keyed("Actual")
    )
    ax.set_xticks(table.index)
    measure = "Mean" if (outcomes.exposure == 1).all() else "Rate per unit of exposure"
    return style.finish(ax, "Group, from lowest prediction to highest", measure, "")


def actual_vs_expected(ax: Any, outcomes: Outcomes) -> Any:
    style.cloud(ax, outcomes.mean.ravel(), outcomes.y.ravel())
    ax.axline((outcomes.mean.mean(),) * 2, slope=1, **_GUIDE)
    return style.finish(ax, "Expected", "Actual")


def one_way(ax: Any, fit: FitState, by: str, labels: Mapping[str, str]) -> Any:
    """Actual and expected rates by one column's levels or bands, over their exposure."""
    table = quality.actual_vs_expected(fit, by, _BANDS)
    x, is_ordered = np.arange(len(table)), table.index.dtype.kind in "iuf"
    names, label = value_labels(by, table.index, labels), labels.get(by, by)
    if is_banded := any(isinstance(name, pd.Interval) for name in names):
        names = [name if pd.isna(name) else f"≤ {style.rounded(name.right)}" for name in names]
    line = "-" if is_ordered or is_banded else ""
    size = 1.0 if len(x) < 30 else 0.4
    expected, actual = (table[name] / table["exposure"] for name in ("expected", "actual"))
    look = {"markerfacecolor": "none", "markersize": 8 * size, "linewidth": 1}
    ax.plot(x, expected, f"s{line * 2}", color=ORANGE, **look, **style.keyed("Expected"))
    ax.plot(x, actual, f"o{line}", color=BLUE, markersize=4.5 * size, **style.keyed("Actual"))
    style.level_ticks(ax, ["missing" if pd.isna(name) else name for name in names])
    ax.set_xlim(-0.5, len(x) - 0.5)
    style.floor_bars(ax, x, table["exposure"].to_numpy(), 0.6, fit.model.mean_model.mean_range[0])
    return style.finish(ax, label, "Rate per unit of exposure" if fit.model.is_rate else "Mean", "")


def confusion(ax: Any, model: Model, outcomes: Outcomes) -> Any:
    table = quality.confusion(model, outcomes)
    counts, names = table.to_numpy(), [style.short(label, 16) for label in table.index]
    shares = np.nan_to_num(counts / counts.sum(axis=1, keepdims=True))
    ax.pcolormesh(
        shares, cmap=style.BLUES, vmin=0, vmax=1.5, edgecolors="white", rasterized=len(names) > 12
    )
    if len(names) <= 12:
        for (row, column), count in np.ndenumerate(counts):
            ink = "white" if shares[row, column] > 0.55 else "black"
            ax.text(
                column + 0.5,
                row + 0.5,
                f"{count:,.0f}",
                ha="center",
                va="center",
                color=ink,
                fontsize=10 if len(names) < 7 else 7,
            )
        tilt = {"rotation": 30, "ha": "right"} if sum(map(len, names)) > 40 else {}
        ax.set_xticks(np.arange(len(names)) + 0.5, names, **tilt, **style.literal())
        ax.set_yticks(np.arange(len(names)) + 0.5, names, **style.literal())
    ax.invert_yaxis()
    return style.finish(ax, "Predicted", "Actual")
