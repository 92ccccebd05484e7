"""Predictions along one variable, and pairwise contrasts of a factor's levels."""

import math
from collections.abc import Sequence
from itertools import combinations, product
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from glmkit._util import limits
from glmkit._util.arrays import Array
from glmkit.errors import GlmkitError, LimitError, joined, require_alpha, require_choice
from glmkit.formula.factors import find_level
from glmkit.inference.coefficients import level, ratio_name, wald_frame
from glmkit.inference.subject import Subject
from glmkit.inference.variables import Variable, as_floats, describe, grid, pick
from glmkit.model.model import Model
from glmkit.model.predict import LIMITS, Query, with_confidence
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


def effect(
    fit: Subject,
    name: str,
    by: str | None,
    at: Any,
    scale: str,
    alpha: float,
    variables: Any = None,
) -> Table:
    model, variables = fit.model, variables or describe(fit, "effect()")
    query, variable = Query(scale, "confidence", alpha), pick(fit, variables, name)
    varied = {} if by is None else {(other := pick(fit, variables, by)).name: _by_values(other)}
    if variable.name in varied:
        raise GlmkitError("by= must name another variable.")
    varied[variable.name] = _spread_over(variable, 60) if at is None else _given(variable, at)  # type: ignore[assignment]
    columns = grid(variables, varied)
    matrix = model.design.matrix(columns)
    roles = {role: column for role, column in model.spec.roles.items() if role == "offset"}
    linear = model.finite_linear(matrix, model.spec.offset(columns, roles))
    values = with_confidence(
        model, query, model.expanded(model.covariance), matrix, linear, model.push(matrix)
    )
    values[model.not_estimable(matrix) | model.is_outside(linear, model.push(matrix))] = np.nan
    shown = {
        key: variables[key].column(x) if variables[key].is_date else x for key, x in varied.items()
    }
    if linear.ndim > 1:
        shown["class" if "class" not in shown else "(class)"] = model.spec.response.classes[
            scale == "link" :
        ]
    index = pd.MultiIndex.from_product([list(x) for x in shown.values()], names=list(shown))
    rows = values.reshape(len(columns), 3, -1).swapaxes(1, 2).reshape(-1, 3)
    frame = pd.DataFrame(rows, index if index.nlevels > 1 else index.get_level_values(0), LIMITS)
    held = [
        f"{key} = {number(other.typical)}" for key, other in variables.items() if key not in varied
    ]
    held += ["one unit of exposure"] * ("exposure" in model.spec.roles)
    return fit.table(
        frame, [f"{level(alpha)} confidence band" + (f", at {joined(held, 12)}." if held else ".")]
    )


def _given(variable: Variable, at: Any) -> Sequence[Any] | Array:
    if variable.levels is not None:
        return [find_level(value, variable.levels, variable.name) for value in np.atleast_1d(at)]
    return as_floats(
        pd.to_datetime(np.atleast_1d(at)).to_numpy() if variable.is_date else np.atleast_1d(at)
    )


def contrasts(
    fit: Subject, name: str, by: str | None, adjust: str | None, exponentiate: bool, alpha: float
) -> Table:
    require_choice("adjust", adjust, (None, "holm", "bonferroni", "tukey", "fdr"))
    require_alpha(alpha)
    model, variables = fit.model, describe(fit, "contrasts()")
    factor, within = pick(fit, variables, name), None if by is None else pick(fit, variables, by)
    if factor.levels is None or within is factor:
        raise GlmkitError(
            f"contrasts() compares the levels of a factor, by another variable. Write C({name}) "
            "in the formula, or use marginal_effects()."
        )
    groups = [None] if within is None else _by_values(within)
    if len(groups) * math.comb(len(factor.levels), 2) > limits.COMPARISONS:
        raise LimitError(
            f"{name!r} gives more than {limits.COMPARISONS:,} pairs, the limit. Pool its levels."
        )
    means = _level_means(model, variables, factor, within)
    earlier, later = np.array(list(combinations(range(len(factor.levels)), 2))).T
    labels = [
        f"{factor.levels[b]} {'/' if exponentiate else '-'} {factor.levels[a]}"
        for a, b in zip(earlier, later, strict=True)
    ]
    classes = model.spec.response.classes[1:] if model.coef.ndim > 1 else (None,)
    frames = []
    for unit, rows in product(np.eye(model.classes), means):
        estimates, working = model.combine(np.kron(unit, rows[later] - rows[earlier]))
        frame = wald_frame(model, estimates, model.standard_errors(working), alpha, labels)
        frames.append(_adjusted(model, frame, adjust, len(factor.levels), alpha))
    keys = {"class": classes, None if within is None else within.name: groups}
    keys = {key: values for key, values in keys.items() if values[0] is not None}
    frame = pd.concat(frames)
    if keys:
        frame.index = pd.MultiIndex.from_product([*keys.values(), labels], names=[*keys, None])
    scale = f"the {model.link.name} scale"
    if exponentiate:
        scale, frame[LIMITS] = f"the scale of the {ratio_name(model)}", np.exp(frame[LIMITS])
        frame["std_error"] *= frame["estimate"]
    method = {
        None: "Not adjusted for multiplicity.",
        "tukey": "P-values and intervals: Tukey.",
    }.get(adjust, f"P-values: {adjust}; intervals: Bonferroni.")
    return fit.table(
        frame,
        [f"On {scale}, with other factors weighted equally and numbers at their means. {method}"],
    )


def _level_means(
    model: Model, variables: dict[str, Variable], factor: Variable, within: Variable | None
) -> Array:
    """Design rows by group and level, averaged over the factors that the level meets."""
    design = model.design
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

    known = frame["p_value"].notna().to_numpy()
    p, count = frame["p_value"].to_numpy()[known], int(known.sum())
    if method is None or count < 2:
        return frame
    critical = model.critical(alpha / count)
    if method == "tukey":
        p = stats.studentized_range.sf(
            np.abs(frame["statistic"][known]) * np.sqrt(2), levels, model.df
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
