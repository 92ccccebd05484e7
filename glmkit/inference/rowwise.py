"""A value for each fitted row: residuals, influence and simulated responses."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from glmkit._util.arrays import Array, times
from glmkit.errors import GlmkitError, require_choice, require_positive, require_seed
from glmkit.inference.subject import Subject
from glmkit.linalg.rows import Rows, scaled
from glmkit.model.frame import ModelFrame
from glmkit.model.model import Model

RESIDUALS = ("deviance", "pearson", "response", "working", "quantile")
INFLUENCE = ["leverage", "cooks_distance", "std_resid"]


def per_row(
    dataset: ModelFrame, function: Callable[[Rows], Array], columns: Sequence[Any] | None = None
) -> Any:
    """A Series or frame on the rows' index; a lazy one on Dask."""

    def labelled(values: Array, index: pd.Index) -> Any:
        return (
            pd.Series(values, index)
            if columns is None
            else pd.DataFrame(values, index, list(columns))
        )

    like = labelled(np.zeros(0 if columns is None else (0, len(columns))), pd.RangeIndex(0))
    return dataset.table.gather(
        dataset.rows, lambda rows: labelled(function(rows), rows.origin.index), like
    )


def row_dispersion(model: Model, rows: Rows) -> Array:
    """φ of each row's own distribution. Weights scale it only where φ is a parameter."""
    size = rows.precision if model.family.estimates_dispersion else rows.trials
    return model.dispersion / scaled(rows.ones(), size)


def _generator(seed: int | None, rows: Rows) -> np.random.Generator:
    """Blocks, which may run in any order, each get a stream of their own."""
    require_seed(seed)
    if seed is None:
        return np.random.default_rng()
    first = pd.util.hash_pandas_object(rows.origin.index[:1]).to_numpy()[0]
    return np.random.default_rng(
        [seed, int(first), int(rows.origin.rows[0]), int(np.float64(rows.y.sum()).view(np.uint64))]
    )


def residuals(model: Model, dataset: ModelFrame, kind: str, seed: int | None) -> Any:
    require_choice("kind of residual", kind, RESIDUALS)
    columns = None
    if model.coef.ndim > 1 and kind != "deviance":
        if kind == "quantile":
            raise GlmkitError(
                'Classes have no order, and so no quantile residuals. Use "pearson" or "deviance".'
            )
        columns = model.spec.response.classes[kind == "working" :]
    return per_row(dataset, partial(residual, model, kind, seed), columns)


def residual(model: Model, kind: str, seed: int | None, rows: Rows) -> Array:
    family, linear = model.family, model.finite_linear(rows.matrix, rows.offset)
    mu = model.mean(linear, model.push(rows.matrix))
    raw, root = family._modelled(rows.y) - mu, np.sqrt(scaled(rows.ones(), rows.precision))
    if kind == "response":
        return raw
    if kind == "pearson":
        return scaled(times(raw, 1 / family._deviation(mu)), root)
    if kind == "working":
        return (
            times(raw, 1 / model.link.slope(linear))
            if raw.ndim == 1
            else np.asarray(raw[:, 1:] / mu[:, 1:] - raw[:, :1] / mu[:, :1])
        )
    if kind == "deviance":
        size = root * np.sqrt(np.maximum(family.unit_deviance(rows.y, mu), 0.0))
        return size if raw.ndim > 1 else times(np.sign(raw), size)
    dispersion = row_dispersion(model, rows)
    below, up_to = family._cdf_below(rows.y, mu, dispersion), family.cdf(rows.y, mu, dispersion)
    chance = below + (up_to - below) * _generator(seed, rows).random(len(rows))
    return np.asarray(special.ndtri(np.clip(chance, 2.0**-53, 1 - 2.0**-53)))


def influence(fit: Subject, dataset: ModelFrame) -> Any:
    model = fit.model
    return per_row(
        dataset,
        partial(_influence, model, model.expanded(fit.inverse_information), fit.facts.n_coef),
        INFLUENCE,
    )


def _influence(model: Model, forms: Any, n_coef: int, rows: Rows) -> Array:
    k, family, push = model.classes, model.family, model.push(rows.matrix)
    closed = None if push is None else family._margins(model.link, rows.y, push) > 0
    parts = family._derivatives(
        model.link, rows.y, model.finite_linear(rows.matrix, rows.offset), False, closed
    )
    score = scaled(parts.score, rows.precision).reshape(-1, k)
    spread = model.row_forms(rows.matrix, forms)
    hat = scaled(parts.weight, rows.precision).reshape(-1, k, k) @ spread
    leverage = np.trace(hat, axis1=1, axis2=2)
    left = np.where(leverage / k < 1 - 1e-10, 1 - leverage / k, np.nan)
    cooks = np.einsum("na,nab,nb->n", score, spread, score) / (left**2 * model.dispersion * n_coef)
    return np.column_stack(
        [
            leverage,
            cooks,
            residual(model, "deviance", None, rows) / np.sqrt(left * model.dispersion),
        ]
    )


def simulate(model: Model, dataset: ModelFrame, n: int, seed: int | None) -> Any:
    require_positive("n", n, whole=True)
    columns: Any = [f"sim_{at + 1}" for at in range(n)]
    if model.coef.ndim > 1:
        columns = pd.MultiIndex.from_product([columns, model.spec.response.classes])

    def draw(rows: Rows) -> Array:
        mu, dispersion, rng = (
            model.fitted(rows.matrix, rows.offset),
            row_dispersion(model, rows),
            _generator(seed, rows),
        )
        draws = (model.family.sample(mu, dispersion, rng) for _ in range(n))
        if rows.trials is not None and (model.spec.response.parts or "trials" in model.spec.roles):
            draws = (np.rint(scaled(share, rows.trials)) for share in draws)
        return np.column_stack(list(draws)).astype(float)

    result = per_row(dataset, draw, columns)
    return result.set_axis(columns, axis=1) if dataset.table.in_memory else result
