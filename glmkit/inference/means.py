"""The mean response at each level of a factor: over a balanced grid, or standardised over rows."""

import math
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from glmkit._util import limits, progress
from glmkit.errors import GlmkitError, LimitError, joined, require_alpha, require_choice
from glmkit.inference import grids
from glmkit.inference.averages import Averages, cautions, of_what, unchanged, with_value
from glmkit.inference.coefficients import level
from glmkit.inference.delta import Estimates, absorbed_notes, for_average, tested, whose_effects
from glmkit.inference.population import column_names, population_of
from glmkit.inference.reliability import examined
from glmkit.inference.shrinkage import Shrinkage
from glmkit.inference.variables import Variable, describe, labelled_rows, pick
from glmkit.linalg.rows import MAIN
from glmkit.links import Identity, Link, Log, Logit
from glmkit.model.model import Model
from glmkit.model.state import FitState
from glmkit.tables.table import Table

_By = str | Sequence[str] | None


def means(fit: FitState, name: str, by: _By, over: str, random: bool, alpha: float) -> Table:
    require_choice("over", over, ("grid", "rows"))
    require_choice("random", random, (False, True))
    require_alpha(alpha)
    variables = describe(fit, "means()")
    factor = pick(fit, variables, name)
    if factor.choices is None and name.startswith("is.na("):
        raise GlmkitError(f"means() takes a column. marginal_effects() has the effect of {name}.")
    if factor.choices is None:
        raise GlmkitError(
            f"means() is for the levels of a factor, and {name!r} is a number. Write C({name}) in "
            "the formula, or use effect()."
        )
    if over == "grid":
        table = _over_grid(fit, variables, factor, by, alpha)
    else:
        table = _over_rows(fit, variables, factor, by, random, alpha)
    table.attrs["over"] = over
    return table


def _over_rows(
    fit: FitState,
    variables: Mapping[str, Variable],
    factor: Variable,
    by: _By,
    random: bool,
    alpha: float,
) -> Table:
    model, levels = for_average(fit.model, random), factor.choices or ()
    population = population_of(fit, model, variables, by)
    _require_another(factor, population.by)
    averages = Averages(model, population, Shrinkage.of(fit, model))
    each = [averages.mean(with_value(factor, x)) for x in progress.counting("Means", levels)]
    stacked = Estimates.stack(each, model.stack.size)
    places = np.arange(len(stacked.values)).reshape(len(levels), len(population.keys), -1)
    estimates = Estimates(*(part[places.transpose(1, 0, 2).ravel()] for part in stacked))
    keys = [(*key, value) for key in population.keys for value in factor.shown(levels)]
    index = labelled_rows(model, keys, [*population.by, factor.name])
    notes = [
        f"The mean response if every row had that level of {factor.name}.",
        *population.notes,
        *whose_effects(fit.model, random),
        *absorbed_notes(fit, estimates),
        *cautions(model, population, averages.has_invalid),
    ]
    return _table(fit, model, *_within_range(model, estimates), index, alpha, notes)


def _over_grid(
    fit: FitState, variables: Mapping[str, Variable], factor: Variable, by: _By, alpha: float
) -> Table:
    model = fit.model.at_zero
    others = [pick(fit, variables, name) for name in column_names(by)]
    _require_another(factor, [other.name for other in others])
    varied = {v.name: v.choices or grids.by_values(v) for v in (*others, factor)}
    if math.prod(map(len, varied.values())) > limits.COMPARISONS:
        raise LimitError(
            f"{joined(varied)} make more than {limits.COMPARISONS:,} means, the limit. Pool levels."
        )
    balanced = {
        name: choices
        for name in model.mean_variables
        if name not in varied and (choices := variables[name].choices)
    }
    typical = grids.typical_exposure(fit)
    held = grids.held_at(model, variables, {*varied, *balanced}, typical is None)
    note = "The mean response" + (f" at {joined(held, 12)}" if held else "")
    if balanced:
        scale = model.link.name if model.mean_model.is_inverse_link else "response"
        note += f", with the levels of {joined(balanced, 12)} weighted equally on the {scale} scale"
    notes = [f"{note}.", *whose_effects(fit.model)]
    if model.absorbed is not None and fit.is_robust:
        notes.append("The error of that average is approximate. Those of contrasts() are not.")
    if typical is not None:
        notes.append(grids.exposure_note(fit, varied))
    keys = list(product(*(variables[name].shown(values) for name, values in varied.items())))
    index = labelled_rows(model, keys, list(varied))
    if model.mean_model.is_inverse_link:
        linear = _mean_predictors(model, variables, varied, balanced)
        return _table(fit, model, linear, model.link, index, alpha, notes)
    cells = grids.as_population(
        model, grids.crossed(variables, varied, balanced), len(keys), typical
    )
    averages = Averages(model, cells)
    estimates = averages.mean(unchanged)
    notes += cautions(model, cells, averages.has_invalid)
    return _table(fit, model, *_within_range(model, estimates), index, alpha, notes)


def _require_another(factor: Variable, by: Sequence[str]) -> None:
    if factor.name in by:
        raise GlmkitError("by= must name another variable.")


def _mean_predictors(
    model: Model, variables: Mapping[str, Variable], varied: grids.Varied, balanced: grids.Varied
) -> Estimates:
    """The linear predictor, averaged over the grid."""
    rows = grids.design_means(model.spec.design, variables, varied, balanced)
    values, gradient = grids.combined(model, rows)
    shifting = {*model.spec.offset_variables, model.spec.roles.get("offset")}
    cells = grids.crossed(variables, varied, {n: x for n, x in balanced.items() if n in shifting})
    if (offset := grids.grid_offsets(model, cells)[0].get(MAIN)) is not None:
        values = values + offset.reshape(len(values), -1).mean(axis=1)
    return Estimates.fixed(values, gradient)


def _within_range(model: Model, estimates: Estimates) -> tuple[Estimates, Link]:
    """On a scale from which intervals cannot leave the valid means."""
    low, high = model.mean_model.mean_range
    scale = Logit() if high == 1 else Log() if low == 0 else Identity()
    centre = scale(estimates.values)
    return estimates.through(centre, 1 / scale.slope(centre)), scale


def _table(
    fit: FitState,
    model: Model,
    estimates: Estimates,
    scale: Link,
    index: pd.Index,
    alpha: float,
    notes: list[str],
) -> Table:
    """`estimates` are on the `scale`, and the table is on the response's."""
    low, high = model.mean_model.bounds if scale is model.link else (-np.inf, np.inf)
    values = estimates.values
    values = np.where(np.isfinite(values) & ((values < low) | (values > high)), np.nan, values)
    frame = tested(model, estimates._replace(values=values), alpha, index)
    frame["estimate"] = scale.inverse(values)
    if model.has_errors:
        frame = frame.drop(columns=["statistic", "p_value"])
        frame["std_error"] *= np.abs(scale.slope(values))
        ends: Any = scale.inverse(np.clip(frame[["lower", "upper"]].to_numpy(), low, high))
        frame[["lower", "upper"]] = np.sort(ends, axis=1)
        source = "" if isinstance(scale, Identity) else f", from the {scale.name} scale"
        notes = [*notes, f"{level(alpha)} intervals{source}."]
    if np.isnan(values).any():
        notes = [
            *notes,
            "A level with no estimate needs predictions that are not estimable or valid.",
        ]
    notes = [*notes, *of_what(model)]
    gradient = np.where(np.isfinite(values)[:, None], estimates.gradient, 0.0)
    names = [f"the mean at {key}" for key in index]
    return fit.table(frame, notes, examined(fit, gradient, names, ["means"] * len(names)))
