"""Predictions for any rows, with confidence or prediction intervals."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from scipy import special

from glmkit._util.arrays import Array
from glmkit.data.columns import Columns
from glmkit.errors import (
    AliasingWarning,
    GlmkitError,
    GlmkitWarning,
    counted,
    joined,
    require_alpha,
    require_choice,
    warn,
)
from glmkit.families.vector import softmax_jacobian
from glmkit.formula.coding import reference_position
from glmkit.linalg.coded import CodedMatrix
from glmkit.model.frame import ModelFrame
from glmkit.model.model import Model
from glmkit.model.predictive import prediction_limits
from glmkit.model.spec import SHIFTS, role_values

LIMITS = ["estimate", "lower", "upper"]
#: Its kind, the position of its first row, how many rows it touches, and the first in words.
Doubt: TypeAlias = tuple[str, int, int, str]


@dataclass(frozen=True)
class Query:
    scale: str = "response"
    interval: str | None = None
    alpha: float = 0.05
    unseen: str = "error"
    #: Offset, exposure, trials or weights for the new rows, in place of the remembered columns.
    given: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        require_choice("scale", self.scale, ("response", "link"))
        require_choice("interval", self.interval, (None, "confidence", "prediction"))
        require_choice("unseen", self.unseen, ("error", "reference", "nan"))
        require_alpha(self.alpha)
        if self.interval == "prediction" and self.scale == "link":
            raise GlmkitError(
                'A prediction interval is for a new response, so it needs scale="response".'
            )


def predict(
    model: Model, source: Any, query: Query, finish: Callable[[Any], Any] = lambda x: x
) -> Any:
    """`source` is new data, or the fitted ModelFrame. `finish` acts on each block's result."""
    forms = model.expanded(model.covariance) if query.interval else {}
    if isinstance(source, ModelFrame):
        if any(value is not None for value in query.given.values()):
            raise GlmkitError(
                "offset=, exposure=, trials= and weights= describe new rows, so they need data."
            )
        table, parts, roles = source.table, source.parts, dict(model.spec.roles)
    else:
        weighted = model.family.estimates_dispersion or model.spec.response.weighted_shares
        sized = ("trials", "weights")[: 1 + (weighted and query.given.get("trials") is None)]
        needed = SHIFTS + (sized if query.interval == "prediction" else ())
        table, names, roles = model.spec.new_rows(source, needed, query.given)
        parts = table.columns(names)
    blocks = parts.split(partial(Columns.cut, size=model.design.block_size()))
    doubts: list[Doubt] = []
    at_once = table.in_memory  # a lazy result can only warn block by block

    def block(columns: Columns) -> Any:
        found: list[Doubt] = []
        values = _block(model, query, roles, forms, columns, found)
        if at_once:
            doubts.extend(found)
        else:
            _warn(model, found)
        return finish(_labelled(model, query, values, columns.index))

    like = finish(_labelled(model, query, np.zeros((0, _width(model, query))), pd.RangeIndex(0)))
    result = table.gather(blocks, block, like)
    _warn(model, doubts)
    return result


def most_likely(model: Model, predicted: Any) -> pd.Series:
    """The user's label for the likeliest class; of two, the event wins a tie."""
    chances = predicted.to_numpy()
    best = (chances >= 0.5).astype(int) if chances.ndim == 1 else chances.argmax(axis=1)
    labels = pd.Series(model.labels).take(best).set_axis(predicted.index)
    unknown = (
        np.isnan(chances).reshape(len(best), -1).any(axis=1)
        if len(best)
        else np.zeros(0, dtype=bool)
    )
    return (labels.astype(object).mask(unknown) if unknown.any() else labels).rename(
        model.spec.response.name
    )


def _width(model: Model, query: Query) -> int:
    return (3 if query.interval else 1) * (
        model.classes + (model.coef.ndim > 1 and query.scale == "response")
    )


def _labelled(model: Model, query: Query, values: Array, index: pd.Index) -> Any:
    if model.coef.ndim == 1:
        return (
            pd.DataFrame(values, index, LIMITS)
            if query.interval
            else pd.Series(values[:, 0], index)
        )
    classes = list(model.spec.response.classes[query.scale == "link" :])
    return pd.DataFrame(
        values, index, pd.MultiIndex.from_product([LIMITS, classes]) if query.interval else classes
    )


def _block(
    model: Model,
    query: Query,
    roles: Mapping[str, str],
    forms: Any,
    columns: Columns,
    doubts: list[Doubt],
) -> Array:
    rows, design = columns.complete(), model.design
    result = np.full((len(columns), _width(model, query)), np.nan)
    if not len(rows):
        return result
    values, unseen = design.values(rows, query.unseen), np.zeros(len(rows), dtype=bool)
    for name, factor in design.factors.items():
        if factor.levels is not None and query.unseen != "error":
            unseen |= (values[name] < 0) & (query.unseen == "nan")
            values[name] = np.where(values[name] < 0, reference_position(factor) or 0, values[name])
    matrix = design.matrix(rows, values)
    linear, push = model.finite_linear(matrix, model.spec.offset(rows, roles)), model.push(matrix)
    outside = model.is_outside(linear, push) & (query.scale == "response")
    for kind, mask in (("aliased", model.not_estimable(matrix)), ("outside", outside)):
        if (mask := mask & ~unseen).any():
            at = int(mask.argmax())
            doubts.append((kind, rows.rows[at], int(mask.sum()), rows.where(at)))
    if query.interval == "prediction":
        found = _with_prediction(model, query, roles, forms, rows, matrix, linear, push)
    else:
        found = with_confidence(model, query, forms, matrix, linear, push)
    found[unseen] = np.nan
    if rows is columns:
        return found
    result[np.searchsorted(columns.positions, rows.positions)] = found
    return result


def with_confidence(
    model: Model, query: Query, forms: Any, matrix: CodedMatrix, linear: Array, push: Array | None
) -> Array:
    """The estimate and, if an interval is asked for, its limits, side by side."""
    limit = linear if push is None else np.where(push == 0, linear, push * np.inf)
    estimate = limit if query.scale == "link" else model.mean(linear, push)
    if not query.interval:
        return estimate.reshape(len(linear), -1)
    spread, critical = model.row_forms(matrix, forms), model.critical(query.alpha)
    if linear.ndim > 1 and query.scale == "response":  # each class on its own logit scale
        slope = softmax_jacobian(estimate) / (estimate * (1 - estimate))[:, :, None]
        margin = critical * np.sqrt(np.einsum("nja,nab,njb->nj", slope, spread, slope))
        ends = [special.expit(special.logit(estimate) + side * margin) for side in (-1, 1)]
        return np.column_stack([estimate, *ends])
    margin = critical * np.sqrt(np.abs(spread.diagonal(axis1=1, axis2=2))).reshape(linear.shape)
    margin[~np.isfinite(limit)] = np.nan
    ends = [linear - margin, linear + margin]
    if query.scale == "response":
        bounds = model.family._bounds(model.link)
        ends = list(np.sort([model.link.inverse(np.clip(end, *bounds)) for end in ends], axis=0))
    return np.column_stack([estimate, *ends])


def _with_prediction(
    model: Model,
    query: Query,
    roles: Mapping[str, str],
    forms: Any,
    rows: Columns,
    matrix: CodedMatrix,
    linear: Array,
    push: Array | None,
) -> Array:
    family = model.family
    if linear.ndim > 1:
        raise GlmkitError(
            'Classes and shares have no single range to predict. Use interval="confidence", or '
            "simulate()."
        )
    size = role_values(roles, "trials" if family._takes_trials else "weights", rows)
    if family._takes_trials and size is None:
        response = model.spec.response
        if response.weighted_shares and "weights" in roles:
            size = role_values(roles, "weights", rows)
        elif response.parts and set(model.design.scope.inputs(response.expression)) <= set(
            rows.values
        ):
            size = np.asarray(model.design.scope.evaluate(response.expression, rows)).sum(axis=1)
        elif response.parts or response.weighted_shares:
            raise GlmkitError(
                "A prediction interval for a share depends on its trials. Give trials=."
            )
    if size is None or not (family._takes_trials or family.estimates_dispersion):
        size = np.ones(len(rows))
    error = np.sqrt(np.abs(model.row_forms(matrix, forms)[:, 0, 0]))
    ends = prediction_limits(model, linear, error, model.dispersion / size, query.alpha)
    if push is not None:
        ends[push != 0] = np.nan
    return np.column_stack([model.mean(linear, push), ends])


def _warn(model: Model, doubts: list[Doubt]) -> None:
    for kind in sorted({doubt[0] for doubt in doubts}):
        found = sorted(doubt[1:] for doubt in doubts if doubt[0] == kind)
        rows = f"{counted(sum(count for _, count, _ in found), 'row')}, first {found[0][2]},"
        if kind == "aliased":
            names = joined(model.design.names[at] for at in model.aliases)
            warn(
                f"The prediction for {rows} is not estimable: the fitted data could not tell "
                f"{names} from other columns. It takes those coefficients as 0, which is "
                "arbitrary.",
                AliasingWarning,
            )
        else:
            warn(
                f"The prediction for {rows} is not a valid {model.family._title} mean: the "
                f"{model.link.name} link does not hold that far from the fitted data.",
                GlmkitWarning,
            )
