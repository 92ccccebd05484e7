"""Predictions along one variable, and pairwise contrasts of a factor's levels."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import combinations, product
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from glmkit._util import limits, progress
from glmkit._util.arrays import Array
from glmkit.data.columns import Columns
from glmkit.errors import GlmkitError, LimitError, joined, quote, require_alpha, require_choice
from glmkit.formula.design import Design
from glmkit.formula.factors import find_level
from glmkit.inference.coefficients import (
    exponentiated,
    level,
    ratio_name,
    wald_frame,
    where_main_holds,
)
from glmkit.inference.reliability import examined
from glmkit.inference.variables import Variable, as_floats, describe, grid, pick
from glmkit.likelihoods.means import Linear
from glmkit.linalg.rows import MAIN, scaled
from glmkit.model.model import Model
from glmkit.model.predict import LIMITS, Predictor, Query, require_part
from glmkit.model.roles import role_values
from glmkit.model.state import FitState
from glmkit.tables.table import Table, number


def _spread_over(variable: Variable, points: int) -> Sequence[Any] | Array:
    if variable.levels is not None:
        return variable.levels
    return np.linspace(variable.extent.low, variable.extent.high, points)


def _by_values(variable: Variable) -> Sequence[Any]:
    """Its levels; or for a number, its mean and the points halfway to each end."""
    if variable.levels is not None:
        return variable.levels
    ends = (variable.extent.low, variable.typical, variable.extent.high)
    if ends[0] == 0 and ends[2] == 1:
        return [0.0, 1.0]
    return [float(f"{(end + variable.typical) / 2:.6g}") for end in ends]


def typical_exposure(fit: FitState) -> float | None:
    """The mean exposure, if the rate depends on it, as that of a truncated count does."""
    model, roles = fit.model, fit.model.spec.roles
    if "exposure" not in roles or model.mean_model.is_inverse_link:
        return None
    others = [np.zeros(2)] * (len(model.stack.predictors) - 1)
    once, twice = model.mean_model.mean(Linear([np.log([1.0, 2.0]), *others]))
    if np.allclose(twice, 2 * once):
        return None

    def total(columns: Columns) -> float:
        copies = scaled(np.ones(len(columns)), role_values(roles, "freq_weights", columns))
        return float(scaled(copies, role_values(roles, "exposure", columns)).sum())

    return float(fit.rows().columns.sum(total) / fit.counts.nobs)


def exposure_note(fit: FitState, varied: Collection[str] = ()) -> str:
    """What the rates are, where `typical_exposure` has one."""
    name = fit.model.spec.roles["exposure"]
    at = (
        "that exposure" if name in varied else f"the mean exposure, {number(typical_exposure(fit))}"
    )
    return (
        f"This mean is not proportional to exposure, so each rate is the prediction at {at}, "
        "divided by it."
    )


def effect(
    fit: FitState,
    name: str,
    by: str | None,
    at: Any,
    query: Query,
    variables: Any = None,
) -> Table:
    """Predictions with a band along one variable, the others typical."""
    model, variables = fit.model.at_zero, variables or describe(fit, "effect()")
    query = query if model.has_errors else replace(query, interval=None)
    predictor, variable = Predictor(model, query), pick(fit, variables, name)
    varied: dict[str, Any] = {}
    if by is not None:
        other = pick(fit, variables, by)
        varied[other.name] = _by_values(other)
    if variable.name in varied:
        raise GlmkitError("by= must name another variable.")
    varied[variable.name] = _spread_over(variable, 60) if at is None else _given(variable, at)
    columns = grid(variables, varied)
    roles = {role: column for role, column in model.spec.roles.items() if role == "offset"}
    matrices = model.spec.matrices(columns)[0]
    offsets = replace(model.spec, roles=roles).offsets(columns)
    typical = typical_exposure(fit) if predictor.is_mean else None
    exposure = np.ones(len(columns))
    if typical is not None:
        column = model.spec.roles["exposure"]
        exposure *= as_floats(columns[column]) if column in variables else typical
        offsets[MAIN] = offsets.get(MAIN, 0.0) + np.log(exposure)
    linear = model.linear(matrices, offsets)
    values = np.stack(predictor.estimates(matrices, linear), axis=-1) / exposure[:, None, None]
    values[predictor.not_estimable(matrices, linear) | model.is_outside(linear)] = np.nan
    shown = {
        key: variables[key].column(x) if variables[key].is_date else x for key, x in varied.items()
    }
    if predictor.classes is not None:
        shown["class" if "class" not in shown else "(class)"] = predictor.classes
    index = pd.MultiIndex.from_product([list(x) for x in shown.values()], names=list(shown))
    index = index if index.nlevels > 1 else index.get_level_values(0)
    frame = pd.DataFrame(values.reshape(len(index), -1), index, LIMITS[: values.shape[-1]])
    held = [
        f"{key} = {number(other.typical)}" for key, other in variables.items() if key not in varied
    ]
    if "exposure" in model.spec.roles and typical is None:
        held.append("one unit of exposure")
    what = f"{level(query.alpha)} confidence band" if model.has_errors else "Predictions"
    notes = [what + (f", at {joined(held, 12)}." if held else ".")]
    if typical is not None:
        notes.append(exposure_note(fit, varied))
    return fit.table(frame, notes)


def _given(variable: Variable, at: Any) -> Sequence[Any] | Array:
    try:
        values = np.atleast_1d(at)
        if isinstance(at, Mapping | set) or values.ndim > 1:
            raise TypeError
        if variable.levels is None:
            return as_floats(pd.to_datetime(values).to_numpy() if variable.is_date else values)
    except (TypeError, ValueError):
        raise GlmkitError(
            f"at= takes values of {variable.name!r}, as a list, not {quote(at)}. To set other "
            "variables, pass rows to predict()."
        ) from None
    return [find_level(value, variable.levels, variable.name) for value in values]


def contrasts(
    fit: FitState,
    name: str,
    by: str | None,
    adjust: str | None,
    exponentiate: bool,
    alpha: float,
    part: str,
) -> Table:
    """Pairwise differences of a factor's levels, in one part's linear predictor."""
    require_part(fit.model, part)
    require_choice("adjust", adjust, (None, "holm", "bonferroni", "tukey", "fdr"))
    require_alpha(alpha)
    model, variables = fit.model, describe(fit, "contrasts()")
    if adjust is not None:
        model.require_errors("Adjusted p-values")
    factor, within = pick(fit, variables, name), None if by is None else pick(fit, variables, by)
    if factor.levels is None or within is factor:
        raise GlmkitError(
            f"contrasts() compares the levels of a factor, by another variable. Write C({name}) "
            "in the formula, or use marginal_effects()."
        )
    if factor.name not in model.spec.designs[part].variables:
        elsewhere = next(
            key for key, design in model.spec.designs.items() if factor.name in design.variables
        )
        raise GlmkitError(f'{name!r} is not in the {part} part. Pass part="{elsewhere}".')
    groups = [None] if within is None else _by_values(within)
    if len(groups) * math.comb(len(factor.levels), 2) > limits.COMPARISONS:
        raise LimitError(
            f"{name!r} gives more than {limits.COMPARISONS:,} pairs, the limit. Pool its levels."
        )
    means = _level_means(model.spec.designs[part], variables, factor, within)
    earlier, later = np.array(list(combinations(range(len(factor.levels)), 2))).T
    labels = [
        f"{factor.levels[b]} {'/' if exponentiate else '-'} {factor.levels[a]}"
        for a, b in zip(earlier, later, strict=True)
    ]
    sections = [section for section in model.sections.each if section.part == part]
    classes = (
        [section.key for section in sections]
        if len(sections) > 1 or (model.mean_model.by_class and part == MAIN)
        else [None]
    )
    frames, combinations_tested = [], []
    for a, rows in progress.counting("Contrasts", list(product(model.stack.members[part], means))):
        weights = np.zeros((len(labels), len(model.coef)))
        weights[:, model.stack.design.spans[a]] = rows[later] - rows[earlier]
        estimates, working = model.combine(weights)
        frame = wald_frame(model, estimates, model.standard_errors(working), alpha, labels)
        frames.append(_adjusted(model, frame, adjust, len(factor.levels), alpha))
        if fit.is_robust:
            combinations_tested.append(np.where(np.isfinite(estimates)[:, None], working, 0.0))
    findings = []
    if fit.is_robust:
        names = labels * len(frames)
        findings = examined(fit, np.concatenate(combinations_tested), names, [name] * len(names))
    keys = {"class": classes, None if within is None else within.name: groups}
    keys = {key: values for key, values in keys.items() if values[0] is not None}
    frame = pd.concat(frames)
    if keys:
        frame.index = pd.MultiIndex.from_product([*keys.values(), labels], names=[*keys, None])
    scale = f"the {model.mean_model.links[part].name} scale"
    if exponentiate:
        scale, frame = f"the scale of the {ratio_name(model, part)}", exponentiated(frame)
    if model.has_parts:
        scale += f" of the {part} part"
    method = {
        None: "Not adjusted for multiplicity." if model.has_errors else "",
        "tukey": "P-values and intervals: Tukey.",
    }.get(adjust, f"P-values: {adjust}; intervals: Bonferroni.")
    notes = [
        f"On {scale}, with other factors weighted equally and numbers at their means. {method}"
    ]
    return fit.table(frame, notes + (where_main_holds(model) if part == MAIN else []), findings)


def _level_means(
    design: Design, variables: dict[str, Variable], factor: Variable, within: Variable | None
) -> Array:
    """Design rows by group and level, averaged over the factors that the level meets."""
    inputs = [design.inputs(term) for term in design.terms]
    partners = {name for names in inputs if factor.name in names for name in names}
    varied: dict[str, Any] = {} if within is None else {within.name: _by_values(within)}
    varied[factor.name] = factor.levels
    count = math.prod(map(len, varied.values()))
    varied |= {
        n: v.levels for n, v in variables.items() if n in partners and v.levels and n not in varied
    }
    if (size := math.prod(map(len, varied.values()))) > 2_000_000:
        raise LimitError(
            f"{factor.name!r} interacts with more than 2,000,000 cells of other factors, too many "
            "to average."
        )
    averaging = sparse.kron(sparse.eye_array(count), np.full((1, size // count), count / size))
    means = averaging @ design.basis.to_sparse(design.matrix(grid(variables, varied)))
    return np.asarray(means.toarray()).reshape(-1, len(factor.levels or ()), len(design.names))


def _adjusted(
    model: Model, frame: pd.DataFrame, method: str | None, levels: int, alpha: float
) -> pd.DataFrame:
    from scipy import stats

    if method is None:
        return frame
    known = frame["p_value"].notna().to_numpy()
    p, count = frame["p_value"].to_numpy()[known], int(known.sum())
    if count < 2:
        return frame
    critical = model.critical(alpha / count)
    if method == "tukey":
        ranges = np.abs(frame["statistic"][known].to_numpy()) * np.sqrt(2)
        batches = progress.counting("Tukey's adjustment", np.array_split(ranges, -(-count // 20)))
        p = np.concatenate(
            [stats.studentized_range.sf(batch, levels, model.df) for batch in batches]
        )
        critical = stats.studentized_range.isf(alpha, levels, model.df) / np.sqrt(2)
    elif method == "holm":
        order = np.argsort(p)
        p = np.maximum.accumulate(p[order] * np.arange(count, 0, -1))[np.argsort(order)]
    else:
        p = stats.false_discovery_control(p) if method == "fdr" else p * count
    frame.loc[known, "p_value"] = np.minimum(p, 1.0)
    margin = critical * frame["std_error"]
    return frame.assign(lower=frame["estimate"] - margin, upper=frame["estimate"] + margin)
