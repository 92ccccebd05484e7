"""A value for each fitted row: residuals, influence and simulated responses."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from glmkit._util.arrays import Array, times
from glmkit.errors import GlmkitError, require_choice, require_positive, require_seed
from glmkit.inference.dependence import design_effect, is_sampled
from glmkit.inference.leverage import Hat, fitted_df, observation_derivatives
from glmkit.inference.random_effects import require_random
from glmkit.likelihoods.distribution import Distribution
from glmkit.linalg import bordered
from glmkit.linalg.rows import MAIN, Rows, scaled
from glmkit.linalg.stack import as_matrices
from glmkit.model.frame import ModelFrame
from glmkit.model.model import Model
from glmkit.model.state import FitState

RESIDUALS = ("deviance", "pearson", "response", "working", "quantile")
INFLUENCE = ["leverage", "cooks_distance", "std_resid"]
_LEAST_CHANCE = 2.0**-53


def _per_row(
    frame: ModelFrame, function: Callable[[Rows], Array], columns: Sequence[Any] | None = None
) -> Any:
    """A Series or frame on the rows' index; a lazy one on Dask."""

    def labelled(values: Array, index: pd.Index) -> Any:
        return (
            pd.Series(values, index)
            if columns is None
            else pd.DataFrame(values, index, list(columns))
        )

    like = labelled(np.zeros(0 if columns is None else (0, len(columns))), pd.RangeIndex(0))
    return frame.source.gather(
        frame.rows, lambda rows: labelled(function(rows), rows.origin.index), like
    )


def _generator(seed: int | None, rows: Rows) -> np.random.Generator:
    """Blocks, which may run in any order, each get a stream of their own."""
    require_seed(seed)
    if seed is None:
        return np.random.default_rng()
    first = pd.util.hash_pandas_object(rows.origin.index[:1]).to_numpy()[0]
    return np.random.default_rng(
        [seed, int(first), int(rows.origin.rows[0]), int(np.float64(rows.y.sum()).view(np.uint64))]
    )


def residuals(model: Model, frame: ModelFrame, kind: str, seed: int | None) -> Any:
    """With classes, all kinds but the deviance and the quantile have a column for each."""
    require_choice("kind of residual", kind, RESIDUALS)
    columns, by_class = None, model.mean_model.by_class
    if by_class and kind == "quantile":
        raise GlmkitError(
            'Classes have no order, and so no quantile residuals. Use "pearson" or "deviance".'
        )
    if kind == "working" and not (by_class or model.mean_model.is_inverse_link):
        raise GlmkitError(
            "A mean that draws on several linear predictors has no working residual. Use "
            '"quantile".'
        )
    if model.response.is_vector and kind not in ("deviance", "quantile"):
        columns = model.response.classes[kind == "working" :]
    return _per_row(frame, partial(_residual, model, kind, seed), columns)


def _residual(model: Model, kind: str, seed: int | None, rows: Rows) -> Array:
    if kind == "quantile":
        distribution = model.distribution(rows)
        below, up_to = distribution.cdf_below(rows.y), distribution.cdf(rows.y)
        chance = below + (up_to - below) * _generator(seed, rows).random(len(rows))
        return np.asarray(special.ndtri(np.clip(chance, _LEAST_CHANCE, 1 - _LEAST_CHANCE)))
    mu = model.fitted(rows)
    raw = model.mean_model.modelled(rows.y) - mu
    if kind == "response":
        return raw
    if kind == "working" and raw.ndim > 1:
        return np.asarray(raw[:, 1:] / mu[:, 1:] - raw[:, :1] / mu[:, :1])
    if kind == "working":
        return times(raw, 1 / model.link.slope(model.linear(rows.matrices, rows.offsets).values[0]))
    distribution = model.distribution(
        rows, 1.0 if model.likelihood.uses_pearson else 1 / model.residual_scale
    )
    # Weights that are not already in the row's own distribution multiply its log density.
    root = np.sqrt(
        scaled(rows.ones(), rows.precision) / scaled(rows.ones(), model.likelihood.size(rows))
    )
    if kind == "pearson":
        return scaled(times(raw, 1 / distribution.standard_deviation), root)
    size = root * np.sqrt(np.maximum(distribution.scaled_deviance(rows.y), 0.0))
    if model.mean_model.by_class:
        return size
    if raw.ndim > 1:  # an ordered class is high if more of the distribution lies below it
        raw = distribution.cdf_below(rows.y) + distribution.cdf(rows.y) - 1
        return np.where(raw < 0, -size, size)
    return times(np.sign(raw), size)


class _Yardstick(NamedTuple):
    """How Cook's distance is measured."""

    #: The number of coefficients, times what sampling weights do to their variance.
    size: float
    without_effects: bool
    #: A sampled row goes with all its weight, where a repeated one goes a copy at a time.
    is_sampled: bool


def influence(
    fit: FitState, frame: ModelFrame, part: str = MAIN, *, on_slopes: bool = False
) -> Any:
    """On the coefficients of one part. Thresholds go with the main part.

    Absorbed effects count as their dummies would, unless `on_slopes`. That gives lower bounds,
    quickly, and for Cook's distance of the table's coefficients alone.
    """
    parts = [part, *filter(None, [fit.model.mean_model.intercept_part])]
    hat = Hat.of(fit, parts, exact=not on_slopes)
    # The trace of the hat matrix, which a penalty makes less than the number of coefficients.
    size = min(hat.stack.size, fitted_df(fit))
    if fit.model.spec.is_mixed:
        size = hat.stack.size - (penalized_df(fit.model) if part == MAIN else 0)
    if fit.model.absorbed is not None:
        size = hat.stack.size - 1 if on_slopes else fitted_df(fit)
    yardstick = _Yardstick(
        size * design_effect(fit.rows()), on_slopes or fit.model.absorbed is None, is_sampled(frame)
    )
    return _per_row(frame, partial(_influence, fit.model, hat, yardstick), INFLUENCE)


def penalized_df(model: Model) -> float:
    """How many degrees of freedom the smooths' penalties take from their columns."""
    curves = model.spec.design.curves
    columns = sum(at not in model.aliased for curve in curves for at in curve.columns)
    return columns - sum(each.effective_df for each in model.smoothness)


def _influence(model: Model, hat: Hat, yardstick: _Yardstick, rows: Rows) -> Array:
    derivatives, spread = observation_derivatives(model, rows), hat.spread(rows)
    if yardstick.is_sampled:
        derivatives = derivatives.scaled(rows.copies)
    scores = np.column_stack([derivatives.scores[a] for a in hat.predictors])
    leverage = np.einsum("nab,nba->n", as_matrices(derivatives.weights, hat.predictors), spread)
    share = leverage / len(hat.predictors)
    left = np.where(share < hat.full, 1 - share, np.nan)
    distance = np.einsum("na,nab,nb->n", scores, spread, scores)
    if yardstick.without_effects:  # a row may move its own group's effect freely
        distance = np.maximum(distance - scores[:, 0] ** 2 * hat.spread_of_effects(rows), 0.0)
    cooks = distance / (left**2 * model.dispersion * (yardstick.size or np.nan))
    standardized = _residual(model, "deviance", None, rows) / np.sqrt(left * model.residual_scale)
    return np.column_stack([leverage, cooks, standardized])


def simulate(model: Model, frame: ModelFrame, n: int, seed: int | None, random: bool = True) -> Any:
    """Counts where the response was given as counts, and otherwise shares or values.

    They are given the estimated random effects. Without `random`, each draw has new ones.
    """
    require_positive("n", n, whole=True)
    if not model.dispersion > 0:
        raise GlmkitError(
            "The model fits every row exactly, so it has no dispersion to draw with. Use fewer "
            "terms."
        )
    columns: Any = [f"sim_{at + 1}" for at in range(n)]
    if model.response.is_vector:
        columns = pd.MultiIndex.from_product([columns, model.response.classes])

    require_seed(seed)
    # A group's rows may lie in several blocks, so all blocks draw the effects from these seeds.
    seeds = [] if random or model.random is None else np.random.SeedSequence(seed).spawn(n)

    def draw(rows: Rows) -> Array:
        distribution, rng = model.distribution(rows), _generator(seed, rows)
        each = (_in_new_groups(model, rows, own) for own in seeds) if seeds else [distribution] * n
        draws = [own.sample(rng) for own in each]
        if rows.trials is not None and not model.response.weighted_shares:
            draws = [np.rint(scaled(share, rows.trials)) for share in draws]
        return np.column_stack(draws).astype(float)

    result = _per_row(frame, draw, columns)
    return result.set_axis(columns, axis=1) if frame.source.in_memory else result


def _in_new_groups(model: Model, rows: Rows, seed: np.random.SeedSequence) -> Distribution:
    random = require_random(model)
    standard = np.random.default_rng(seed).standard_normal(len(random.effects))
    roots = [left @ right for left, right in zip(random.whitenings, random.roots, strict=True)]
    effects = bordered.times(random.components, roots, standard)
    drawn = replace(model, random=replace(random, effects=effects))
    if drawn.is_outside(drawn.linear(rows.matrices, rows.offsets)).any():
        raise GlmkitError(
            f"New random effects give some rows no valid mean under the {model.link.name} link. "
            "Simulate with the estimated effects, or choose another link, such as the log."
        )
    return drawn.distribution(rows)
