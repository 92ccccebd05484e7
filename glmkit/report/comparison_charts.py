"""Plots of one model against another."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

from glmkit.inference import held_out
from glmkit.model.state import FitState
from glmkit.report import style
from glmkit.report.gallery import Gallery, Picture

SCORE_TITLES = {
    "deviance": "Mean deviance",
    "d2": "D²",
    "actual_to_expected": "Actual / expected",
    "gini": "Gini",
    "auc": "AUC",
    "log_loss": "Log loss",
    "brier": "Brier",
    "accuracy": "Accuracy",
}


def double_lift(ax: Any, one: FitState, other: FitState, names: Sequence[str]) -> Any:
    table = held_out.double_lift(one, other)
    ax.plot(
        table.index, table["actual"], "o-", color="black", markersize=5, **style.keyed("Actual")
    )
    lines = (("first", "s--", style.BLUE), ("second", "^:", style.ORANGE))
    for name, (column, look, colour) in zip(names, lines, strict=True):
        ax.plot(table.index, table[column], look, color=colour, markersize=4, **style.keyed(name))
    ax.set_xticks(table.index)
    measure = "Rate per unit of exposure" if one.model.is_rate or other.model.is_rate else "Mean"
    first, second = (style.short(name, 14) for name in names)
    return style.finish(ax, f"Group, as {first} rises against {second}", measure, "")


def double_lifts(gallery: Gallery, fits: Mapping[str, FitState]) -> Iterator[Picture]:
    """Each fit against the one before it, where both have rows and one mean for each."""
    for (before, earlier), (name, later) in pairwise(fits.items()):
        if all(f.frame is not None and not f.model.response.is_vector for f in (earlier, later)):
            caption = (
                "The groups at each end are where the two models disagree most. The better model "
                "stays closer to the actual line."
            )
            caption = " ".join([caption, *later.sample_notes])
            title = f"{name} against {before}"
            yield from gallery.draw(title, caption, double_lift, later, earlier, (name, before))
