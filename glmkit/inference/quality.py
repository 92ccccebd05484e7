"""How well predictions match outcomes, on the fitted rows or on others."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from glmkit._util.arrays import Array, times
from glmkit.errors import GlmkitError, require_choice, require_positive
from glmkit.inference.rowwise import row_dispersion
from glmkit.linalg.rows import Rows, scaled
from glmkit.links import Log
from glmkit.model.frame import ModelFrame
from glmkit.model.model import Model

LOSSES = ("zero_one", "squared", "absolute", "logistic", "cross_entropy")


@dataclass(frozen=True)
class Outcomes:
    """Rows in memory, as plain arrays."""

    y: Array
    mean: Array
    #: Weights × trials × frequencies.
    weight: Array
    frequency: Array
    dispersion: Array
    #: exp(offset) under the log link, else 1.
    exposure: Array

    @classmethod
    def of(cls, model: Model, dataset: ModelFrame) -> "Outcomes":
        def arrays(rows: Rows) -> list[tuple[Array, ...]]:
            ones, is_rate = rows.ones(), rows.offset is not None and isinstance(model.link, Log)
            exposure = np.exp(rows.offset) if is_rate and rows.offset is not None else ones
            y, mean = model.family._modelled(rows.y), model.fitted(rows.matrix, rows.offset)
            return [
                (
                    y,
                    mean,
                    rows.weigh(ones),
                    scaled(ones, rows.frequencies),
                    row_dispersion(model, rows),
                    exposure,
                )
            ]

        return cls(*map(np.concatenate, zip(*dataset.rows.sum(arrays), strict=True)))


def require_binary(model: Model, what: str) -> None:
    if model.family._outcome != "binary":
        raise GlmkitError(
            f"{what} is for yes-or-no outcomes, not the {model.family._title} family. See lift()."
        )


def _bins(values: Array, weight: Array, count: int) -> Array:
    """Groups of about equal weight in rising order. Ties stay together, to rounding error."""
    require_positive("bins", count, whole=True)
    position = np.unique(
        np.log(values).round(10) if (values > 0).all() else values, return_inverse=True
    )[1]
    totals = np.bincount(position, weight)
    group = ((np.cumsum(totals) - totals / 2) / totals.sum() * count).astype(np.intp)
    return np.unique(group, return_inverse=True)[1][position]


def calibration(outcomes: Outcomes, bins: int) -> pd.DataFrame:
    group = _bins(outcomes.mean, outcomes.weight, bins)
    size = np.bincount(group, outcomes.weight)
    predicted, observed = (
        np.bincount(group, outcomes.weight * v) / size for v in (outcomes.mean, outcomes.y)
    )
    z2 = 1.959963984540054**2  # Wilson's 95% interval
    centre = (observed + z2 / (2 * size)) / (1 + z2 / size)
    margin = np.sqrt(z2 * (observed * (1 - observed) + z2 / (4 * size)) / size) / (1 + z2 / size)
    columns = {
        "n": size,
        "predicted": predicted,
        "observed": observed,
        "lower": centre - margin,
        "upper": centre + margin,
    }
    return pd.DataFrame(columns, pd.RangeIndex(1, len(size) + 1, name="bin"))


def roc(outcomes: Outcomes) -> tuple[Array, Array, float]:
    """False and true positive rates, and the area under their curve."""
    position = np.unique(-outcomes.mean, return_inverse=True)[1]
    rates = [
        np.append(0, np.cumsum(np.bincount(position, outcomes.weight * v)))
        for v in (1 - outcomes.y, outcomes.y)
    ]
    false, true = (rate / rate[-1] for rate in rates)
    return false, true, float(np.trapezoid(true, false))


def totals(outcomes: Outcomes, group: Array) -> pd.DataFrame:
    exposure, actual, expected = (
        np.bincount(group, outcomes.weight * v)
        for v in (outcomes.exposure, outcomes.y, outcomes.mean)
    )
    return pd.DataFrame(
        {"exposure": exposure, "actual": actual, "expected": expected, "ratio": actual / expected}
    )


def require_single(model: Model, what: str) -> None:
    if model.coef.ndim > 1:
        raise GlmkitError(
            f"{what} needs one mean per row, and the {model.family._title} family has several. "
            "See loss()."
        )


def lift(outcomes: Outcomes, bins: int) -> pd.DataFrame:
    frame = totals(
        outcomes,
        _bins(outcomes.mean / outcomes.exposure, outcomes.weight * outcomes.exposure, bins),
    )
    frame["actual_rate"], frame["expected_rate"] = (
        frame.actual / frame.exposure,
        frame.expected / frame.exposure,
    )
    frame["lift"] = frame.actual_rate * frame.exposure.sum() / frame.actual.sum()
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1, name="bin"))


def totals_by(outcomes: Outcomes, values: pd.Series, bins: int) -> pd.DataFrame:
    """Actual against expected by a column's levels, or by bins of a number."""
    if values.dtype.kind in "iuf" and values.nunique() > bins:
        values = pd.qcut(values, bins, duplicates="drop")
    group, labels = pd.factorize(values, sort=True, use_na_sentinel=False)
    return totals(outcomes, group).set_axis(pd.Index(labels, name=values.name))


def confusion(model: Model, outcomes: Outcomes) -> pd.DataFrame:
    y, mean = outcomes.y, outcomes.mean
    predicted = mean.argmax(axis=1) if mean.ndim > 1 else (mean >= 0.5).astype(np.intp)
    shares = y.T if y.ndim > 1 else (1 - y, y)
    classes = model.labels
    counts = [np.bincount(predicted, share * outcomes.weight, len(classes)) for share in shares]
    return pd.DataFrame(
        counts, pd.Index(classes, name="actual"), pd.Index(classes, name="predicted")
    )


def loss(
    model: Model, dataset: ModelFrame, kind: str, offered: tuple[str, ...] | None = None
) -> float:
    require_choice("loss", kind, LOSSES)
    by_outcome = {"binary": LOSSES, "classes": ("zero_one", "squared", "absolute", "cross_entropy")}
    offered = offered or by_outcome.get(model.family._outcome, ("squared", "absolute"))
    if kind not in offered:
        raise GlmkitError(
            f"The {kind} loss does not apply to this model. It has: {', '.join(offered)}."
        )

    def block(rows: Rows) -> tuple[float, float]:
        weight = rows.repeats
        return float(weight @ _row_losses(model, kind, rows)), float(weight.sum())

    total, count = dataset.rows.sum(block)
    return float(total / count)


def _row_losses(model: Model, kind: str, rows: Rows) -> Array:
    y, linear, push = (
        model.family._modelled(rows.y),
        model.finite_linear(rows.matrix, rows.offset),
        model.push(rows.matrix),
    )
    mean = model.mean(linear, push)
    if kind in ("squared", "absolute"):
        return np.asarray(
            (np.abs(y - mean) ** (2 if kind == "squared" else 1)).reshape(len(y), -1).sum(axis=1)
        )
    if y.ndim > 1:
        return np.asarray(
            1 - y[np.arange(len(y)), mean.argmax(axis=1)]
            if kind == "zero_one"
            else -times(y, np.log(mean)).sum(axis=1)
        )
    if kind == "zero_one":
        return np.where(mean >= 0.5, 1 - y, y)
    log_mean, log_rest = model.link.log_tails(
        linear if push is None else np.where(push == 0, linear, push * np.inf)
    )
    return -times(y, log_mean) - times(1 - y, log_rest)
