"""Predictions along one variable, their contrasts to one value, and those of a factor's levels."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations, product
from typing import Any

import numpy as np
import pandas as pd

from glmkit._util import limits, progress
from glmkit._util.arrays import Array
from glmkit.errors import GlmkitError, LimitError, joined, require_alpha, require_choice
from glmkit.formula.design import Design
from glmkit.inference import grids
from glmkit.inference.averages import Averages, cautions, unchanged
from glmkit.inference.coefficients import exponentiated, level, ratio_name, where_main_holds
from glmkit.inference.delta import Estimates, tested, whose_effects
from glmkit.inference.grids import exposure_note, typical_exposure
from glmkit.inference.reliability import examined
from glmkit.inference.variables import Variable, describe, grid, labelled_rows, pick, whole_if_so
from glmkit.linalg.rows import MAIN
from glmkit.model.model import Model
from glmkit.model.predict import LIMITS, Predictor, Query, require_part
from glmkit.model.state import FitState
from glmkit.tables.table import Table, number

__all__ = ["against_reference", "contrasts", "effect", "exposure_note", "typical_exposure"]

_POINTS = 60
# A balanced design's degrees of freedom differ only by rounding.
_DF_DECIMALS = 4
# This many give the quantiles of the studentized range to five digits.
_QUANTILE_NODES = 6


def _varied(
    fit: FitState, variables: Mapping[str, Variable], variable: Variable, by: str | None, at: Any
) -> dict[str, Any]:
    """The values of `by`, and then the variable's own."""
    varied: dict[str, Any] = {}
    if by is not None:
        other = pick(fit, variables, by)
        varied[other.name] = grids.by_values(other)
    if variable.name in varied:
        raise GlmkitError("by= must name another variable.")
    if at is not None:
        return {**varied, variable.name: variable.given(at, "at")}
    spread = variable.levels or np.linspace(variable.extent.low, variable.extent.high, _POINTS)
    return {**varied, variable.name: spread}


def _index(
    model: Model, variables: Mapping[str, Variable], varied: grids.Varied, classes: Sequence[Any]
) -> pd.Index:
    keys = product(*(variables[name].shown(values) for name, values in varied.items()))
    return labelled_rows(model, list(keys), list(varied), classes)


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
    predictor = Predictor(model, query)
    varied = _varied(fit, variables, pick(fit, variables, name), by, at)
    columns = grid(variables, varied)
    matrices = model.spec.matrices(columns)[0]
    typical = typical_exposure(fit) if predictor.is_mean else None
    offsets, exposure = grids.grid_offsets(model, columns, typical)
    linear = model.linear(matrices, offsets)
    values = np.stack(predictor.estimates(matrices, linear), axis=-1) / exposure[:, None, None]
    values[predictor.not_estimable(matrices, linear) | model.is_outside(linear)] = np.nan
    index = _index(model, variables, varied, predictor.classes or ())
    frame = pd.DataFrame(values.reshape(len(index), -1), index, LIMITS[: values.shape[-1]])
    held = grids.held_at(model, variables, varied, typical is None)
    what = f"{level(query.alpha)} confidence band" if model.has_errors else "Predictions"
    notes = [what + (f", at {joined(held, 12)}." if held else ".")]
    if typical is not None:
        notes.append(exposure_note(fit, varied))
    return fit.table(
        frame, notes + (whose_effects(fit.model) if query.part in (None, MAIN) else [])
    )


def against_reference(
    fit: FitState,
    name: str,
    by: str | None,
    at: Any,
    query: Query,
    reference: Any,
    exponentiate: bool,
) -> Table:
    """A dose-response curve: each value of a variable against one, within each group of `by`."""
    model, variables = fit.model.at_zero, describe(fit, "effect()")
    variable, part = pick(fit, variables, name), query.part or MAIN
    require_part(model, part)
    reference = variable.one(reference, "reference")
    varied = _varied(fit, variables, variable, by, at)
    if at is None and variable.levels is None:  # so that the band closes at the reference
        varied[variable.name] = np.union1d(variable.choices or varied[variable.name], [reference])
    base = {**varied, variable.name: [reference] * len(varied[variable.name])}
    if query.scale == "link":
        _require_in_part(fit.model, variable, part)
        classes, typical = _predicted_classes(model, part), None
        estimates = _link_contrasts(model, variables, varied, base, part)
        what = ratio_name(model, part) if exponentiate else f"difference on {_scale(model, part)}"
        notes = where_main_holds(model) if part == MAIN else []
    else:
        if query.part is not None:
            raise GlmkitError(
                "With reference=, a part is compared on the scale of its link. Leave out scale=, "
                "or leave out part= to compare the overall mean."
            )
        classes = list(model.response.classes) if model.response.is_vector else []
        typical = typical_exposure(fit)
        estimates, notes = _mean_contrasts(model, variables, varied, base, typical, exponentiate)
        notes += [] if typical is None else [exposure_note(fit, varied)]
        what = "ratio of means" if exponentiate else "difference in means"
    index = _index(model, variables, varied, classes)
    frame = tested(model, estimates, query.alpha, index)
    frame = (exponentiated(frame) if exponentiate else frame).filter(LIMITS)
    against = f"{variable.name} = {number(whole_if_so(variable.shown([reference])[0]))}"
    held = grids.held_at(model, variables, varied, typical is None and query.scale != "link")
    note = f"The {what} against {against}"
    note += f", in the {part} part" if model.has_parts and query.scale == "link" else ""
    note += f", at {joined(held, 12)}" if held else ""
    note += f"; {level(query.alpha)} pointwise intervals." if model.has_errors else "."
    notes += whose_effects(fit.model) if part == MAIN else []
    gradient = np.where(np.isfinite(estimates.values)[:, None], estimates.gradient, 0.0)
    findings = examined(fit, gradient, [f"the contrast to {against}"] * len(index))
    return fit.table(
        frame,
        [note, *notes],
        findings,
        scale=what,
        is_ratio=exponentiate,
        variable=variable.name,
        is_number=variable.levels is None,
        reference=variable.shown([reference])[0],
    )


def _link_contrasts(
    model: Model,
    variables: Mapping[str, Variable],
    varied: grids.Varied,
    base: grids.Varied,
    part: str,
) -> Estimates:
    design, ends = model.spec.designs[part], [grid(variables, each) for each in (varied, base)]
    after, before = (design.basis.to_sparse(design.matrix(each)) for each in ends)
    offsets = [grids.grid_offsets(model, each)[0].get(part, 0.0) for each in ends]
    each = [grids.combined(model, after - before, a) for a in model.stack.members[part]]
    values = np.column_stack([found[0] + offsets[0] - offsets[1] for found in each])
    gradient = np.stack([found[1] for found in each], axis=1)
    return Estimates.fixed(values.ravel(), gradient.reshape(values.size, -1))


def _mean_contrasts(
    model: Model,
    variables: Mapping[str, Variable],
    varied: grids.Varied,
    base: grids.Varied,
    typical: float | None,
    is_ratio: bool,
) -> tuple[Estimates, list[str]]:
    ends = [grid(variables, each) for each in (varied, base)]
    both = [Averages(model, grids.as_population(model, x, len(x), typical)) for x in ends]
    after, before = (each.mean(unchanged) for each in both)
    notes = cautions(model, both[0].population, any(each.has_invalid for each in both))
    return after.log_ratio(before) if is_ratio else after.less(before), notes


def _require_in_part(model: Model, variable: Variable, part: str) -> None:
    holders = [key for key, d in model.spec.designs.items() if variable.name in d.variables]
    if not holders:
        raise GlmkitError(
            f"{variable.name!r} has only a random slope, so at a random effect of 0 it makes no "
            "difference. Add it to the formula's fixed terms."
        )
    if part not in holders:
        raise GlmkitError(f'{variable.name!r} is not in the {part} part. Pass part="{holders[0]}".')


def _predicted_classes(model: Model, part: str) -> list[Any]:
    """The classes that have a linear predictor in a part, if it has one for each."""
    keys = [section.key for section in model.sections.each if section.part == part]
    return keys if len(keys) > 1 or (model.mean_model.by_class and part == MAIN) else []


def _scale(model: Model, part: str) -> str:
    return f"the {model.mean_model.links[part].name} scale"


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
    _require_in_part(model, factor, part)
    groups = [None] if within is None else grids.by_values(within)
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
    classes = _predicted_classes(model, part) or [None]
    frames, combinations_tested = [], []
    for a, rows in progress.counting("Contrasts", list(product(model.stack.members[part], means))):
        weights = np.zeros((len(labels), len(model.coef)))
        weights[:, model.stack.design.spans[a]] = rows[later] - rows[earlier]
        estimates, working = model.combine(weights)
        frame = tested(model, Estimates.fixed(estimates, working), alpha, labels)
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
    scale = _scale(model, part)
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
    if part == MAIN:
        notes += [*whose_effects(model), *where_main_holds(model)]
    return fit.table(frame, notes, findings)


def _level_means(
    design: Design, variables: dict[str, Variable], factor: Variable, within: Variable | None
) -> Array:
    """Design rows by group and level, averaged over the factors that the level meets."""
    inputs = [design.inputs(term) for term in design.terms]
    partners = {name for names in inputs if factor.name in names for name in names}
    varied: dict[str, Any] = {} if within is None else {within.name: grids.by_values(within)}
    varied[factor.name] = factor.levels
    balanced = {
        n: v.levels for n, v in variables.items() if n in partners and v.levels and n not in varied
    }
    means = grids.design_means(design, variables, varied, balanced)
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
    df = frame["df"].to_numpy() if "df" in frame else np.full(len(frame), model.df)
    critical = model.critical(alpha / count, df)
    if method == "tukey":
        p, critical = _tukey(frame["statistic"].to_numpy(), df, known, levels, alpha)
    elif method == "holm":
        order = np.argsort(p)
        p = np.maximum.accumulate(p[order] * np.arange(count, 0, -1))[np.argsort(order)]
    else:
        p = stats.false_discovery_control(p) if method == "fdr" else p * count
    frame.loc[known, "p_value"] = np.minimum(p, 1.0)
    margin = critical * frame["std_error"]
    return frame.assign(lower=frame["estimate"] - margin, upper=frame["estimate"] + margin)


def _tukey(
    statistics: Array, df: Array, known: Array, levels: int, alpha: float
) -> tuple[Array, Array]:
    """The p-values of the `known` contrasts, and the critical values of all."""
    from scipy import stats

    batches = np.array_split(np.flatnonzero(known), -(-int(known.sum()) // 20))
    p = [
        stats.studentized_range.sf(np.abs(statistics[at]) * np.sqrt(2), levels, df[at])
        for at in progress.counting("Tukey's adjustment", batches)
    ]
    critical = np.full(len(df), np.nan)
    critical[known] = _range_quantiles(alpha, levels, df[known]) / np.sqrt(2)
    return np.concatenate(p), critical


def _range_quantiles(alpha: float, levels: int, df: Array) -> Array:
    """Each takes a tenth of a second, so many are interpolated: its log is smooth in 1/df."""
    from scipy import stats

    def logs(inverse_df: Array) -> Array:
        return np.asarray(np.log(stats.studentized_range.isf(alpha, levels, 1 / inverse_df)))

    distinct, places = np.unique(df.round(_DF_DECIMALS), return_inverse=True)
    if len(distinct) <= _QUANTILE_NODES:
        return np.asarray(stats.studentized_range.isf(alpha, levels, distinct)[places])
    curve = np.polynomial.Chebyshev.interpolate(logs, _QUANTILE_NODES - 1, 1 / distinct[[-1, 0]])
    return np.asarray(np.exp(curve(1 / df)))
