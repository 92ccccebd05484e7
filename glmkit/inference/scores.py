"""The scores of a model on some rows, with what a reader must know of them."""

from collections import Counter
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from glmkit._util.arrays import Array
from glmkit.data.columns import Columns, Level, plain, sort_levels
from glmkit.errors import counted, joined, listing
from glmkit.formula.factors import level_positions
from glmkit.inference import quality
from glmkit.inference.deviance import Deviance, block_deviance, has_saturated_model, null_deviance
from glmkit.inference.ranking import Ranking
from glmkit.linalg.rows import MAIN, Rows
from glmkit.model.findings import Finding
from glmkit.model.frame import ModelFrame
from glmkit.model.model import Model
from glmkit.model.state import SAMPLE_ROWS, FitState

ORDER = (
    *("deviance", "absolute_error", "d2", "actual_to_expected", "gini"),
    *("auc", "log_loss", "brier", "accuracy"),
)


class Scores(NamedTuple):
    values: pd.Series
    findings: list[Finding]


def score(judged: FitState) -> Scores:
    """Every score that has a meaning for the model, on the rows that it is judged on."""
    model, frame = judged.model, judged.rows("score() without data")
    new_classes = _new_classes(model, frame)
    if new_classes:
        response = replace(model.response, labels=(*model.response.classes, *new_classes))
        frame = replace(frame, spec=replace(frame.spec, response=response))
    most = None if frame.source.in_memory else SAMPLE_ROWS
    sums: _Sums = frame.rows.sum(partial(_block_sums, model, most))

    values = {name: total / sums.weight for name, total in sums.losses.items()}
    if sums.deviance:
        values["deviance"] = sums.deviance[0].mean
    null = None
    if "absolute_error" in values:
        null = _spread_about_median(frame)
        values["d2"] = 1 - sums.losses["absolute_error"] / null if null else np.nan
    elif sums.deviance and has_saturated_model(model):
        null = null_deviance(model, frame.rows)
        values["d2"] = 1 - sums.deviance[0].total / null if null else np.nan
    # Neither a ratio of totals nor a share of one says anything of values with both signs.
    is_signed = sums.doubts["negative"] > 0
    if sums.deviance and not model.response.is_vector:
        values["actual_to_expected"] = np.nan if is_signed else np.divide(*sums.totals)
    for name, ranking in sums.rankings.items():
        values[name] = 1 - ranking.area() if name == "auc" else 1 - 2 * ranking.area()
    if is_signed and "gini" in values:
        values["gini"] = np.nan

    series = pd.Series({name: values[name] for name in ORDER if name in values}, dtype=float)
    expected = ["actual_to_expected", "gini"] if is_signed else []
    findings = [
        *_of_rows(model, frame, sums),
        *_of_infinity(model, sums, new_classes),
        *_of_undefined(model, series.drop(expected, errors="ignore"), null),
    ]
    return Scores(series, findings)


class _Sums(NamedTuple):
    weight: float
    #: Weighted totals of the scores that are means.
    losses: dict[str, float]
    #: One, or none for a model with no likelihood.
    deviance: tuple[Deviance, ...]
    #: Actual and expected.
    totals: Array
    rankings: dict[str, Ranking]
    #: How many rows there are of each kind that needs a word.
    doubts: Counter[str]


def _block_sums(model: Model, most: int | None, rows: Rows) -> _Sums:
    response, weights = model.response, rows.total_weights
    linear = model.linear(rows.matrices, rows.offsets)
    is_new: Any = np.zeros(len(rows), dtype=bool)
    if response.is_vector and response.labels:
        known = rows.y[:, : len(response.classes)]
        is_new = ~known.any(axis=1)
        rows = replace(rows, y=known)
    y, mean = model.mean_model.modelled(rows.y), model.mean_model.mean(linear)
    is_outside = model.is_outside(linear)

    losses, rankings, deviance, totals = {}, {}, [], np.zeros(2)
    if model.has_likelihood:
        found = block_deviance(model, rows)
        deviance.append(found._replace(total=np.inf) if is_new.any() else found)
    if response.is_classifier:
        losses["accuracy"] = 1 - quality.row_losses(model, "zero_one", rows)
    elif not model.has_likelihood:
        losses["absolute_error"] = np.abs(y - mean)
    if response.is_classifier and model.has_likelihood:
        log_loss = quality.row_losses(model, "cross_entropy", rows)
        losses["log_loss"] = np.where(is_new | is_outside, np.inf, log_loss)
        losses["brier"] = _brier(y, mean)
    if response.event is not None:
        # The linear predictor still tells rows apart where their probabilities round to 1.
        rising = np.sign(np.diff(model.link(np.array([0.25, 0.75]))))
        rankings["auc"] = Ranking(rising * linear.limit(), weights * (1 - y), weights * y, most)
    if not response.is_vector and (model.has_likelihood or not response.is_classifier):
        exposure = np.exp(rows.offset(MAIN)) if model.is_rate else rows.ones()
        rankings["gini"] = Ranking(mean / exposure, weights * exposure, weights * y, most)
        totals = np.array([weights @ y, weights @ mean])

    doubts = Counter(negative=int((y < 0).sum()), new=int(is_new.sum()))
    if model.absorbed is not None:  # an infinite effect settles a prediction, whatever the rest
        doubts["aliased"] = int((model.not_estimable(rows.matrices) & linear.is_finite()).sum())
    elif model.aliased:
        doubts["aliased"] = int(model.not_estimable(rows.matrices).sum())
    sums = {name: float(weights @ loss) for name, loss in losses.items()}
    return _Sums(float(weights.sum()), sums, tuple(deviance), totals, rankings, doubts)


def _brier(y: Array, mean: Array) -> Array:
    """The mean over a row's trials, each of which has one outcome."""
    if y.ndim == 1:
        return np.asarray(y * (1 - mean) ** 2 + (1 - y) * mean**2)
    return np.asarray(1 + (mean * (mean - 2.0 * y)).sum(axis=1))


def _spread_about_median(frame: ModelFrame) -> float:
    y = np.concatenate(frame.rows.sum(lambda rows: [rows.y]))
    return float(np.abs(y - np.median(y)).sum())


def _new_classes(model: Model, frame: ModelFrame) -> tuple[Level, ...]:
    """The labels of these rows that the model has no class for."""
    response, scope = model.response, model.spec.scope
    if not (response.is_vector and response.labels):
        return ()

    def unknown(columns: Columns) -> list[Level]:
        labels = scope.labels(response.expression, columns)
        found = [labels.levels[code] for code in pd.unique(labels.codes)]
        places = level_positions(found, response.classes)
        return [plain(level) for level, at in zip(found, places, strict=True) if at < 0]

    return sort_levels(set(frame.columns.sum(unknown)))


def _of_rows(model: Model, frame: ModelFrame, sums: _Sums) -> list[Finding]:
    findings = [*quality.lost_weights(model, frame), *quality.new_groups(model, frame)]
    if count := sums.doubts["aliased"]:
        names = joined(model.sections.columns_where(np.isnan(model.estimates)))
        causes = [f"tell {names} from other columns"] if model.aliased else []
        if model.absorbed is not None and (len(model.absorbed.sizes) > 1 or not causes):
            causes.append("link the absorbed levels that such a row combines")
        evidence = (
            f"The prediction for {counted(count, 'scored row')} is not estimable: the fitted data "
            f"could not {', or '.join(causes)}."
        )
        remedy = "The scores take those coefficients as 0, which is arbitrary."
        if not model.aliased:
            remedy = "The scores rest on an arbitrary choice of effects. Leave such rows out."
        findings.append(Finding("aliasing", "warning", evidence, remedy))
    return findings


def _of_infinity(model: Model, sums: _Sums, new_classes: tuple[Level, ...]) -> list[Finding]:
    """Why the deviance is infinite, if it is."""
    findings, name = [], model.response.name
    if new_classes:
        evidence = (
            f"The deviance is infinite: {name} is {listing(new_classes)} in "
            f"{counted(sums.doubts['new'], 'scored row')}, but in no fitted row, so the model "
            "gives that no probability."
        )
        findings.append(Finding("new class", "serious", evidence, "Correct or pool the class."))
    if sums.deviance:
        findings += quality.infinite_deviance(model, sums.deviance[0])
    return findings


def _of_undefined(model: Model, scores: pd.Series, null: float | None) -> list[Finding]:
    if not (names := list(scores.index[scores.isna()])):
        return []
    subject = f"{joined(names)} {'has' if len(names) == 1 else 'have'} no value"
    if null is not None and np.isnan(null):
        why = "an intercept alone cannot be fitted to the scored rows under this link"
        return [Finding("no baseline", "warning", f"{subject}: {why}.", "Use the deviance.")]
    why = f"{model.response.name} does not vary in the scored rows, so there is nothing to explain"
    return [Finding("one outcome", "warning", f"{subject}: {why}.", "Score more rows at once.")]


def dropped_rows(frame: ModelFrame) -> list[Finding]:
    """For new rows, of which no summary says how many were used."""
    if not frame.counts.missing:
        return []
    evidence = f"Not every row was scored: {frame.counts.describe()}."
    return [Finding("unscored rows", "warning", evidence, "Fill them in, or leave them out.")]
