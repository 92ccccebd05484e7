"""The random effects as users read them: covariances, each level's effect, and their table."""

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg, special

from glmkit._util import progress
from glmkit._util.arrays import Array
from glmkit.errors import GlmkitError, listing, nearest, quote, require_alpha, require_choice
from glmkit.formula.random import Grouping
from glmkit.inference.coefficients import level, unfound_limits
from glmkit.links import CLogLog, Logit, Probit
from glmkit.model.model import Model
from glmkit.model.random import RandomEffects, components_of
from glmkit.model.state import FitState
from glmkit.tables.table import Table

RESIDUAL = "Residual"
#: Of the latent response that each link cuts into classes.
LATENT_VARIANCES: dict[type, float] = {Logit: np.pi**2 / 3, Probit: 1.0, CLogLog: np.pi**2 / 6}


class Parameter(NamedTuple):
    """A standard deviation or a correlation, of some columns of one component."""

    group: str
    name: str
    levels: int
    component: int
    columns: tuple[int, ...]


def require_random(model: Model) -> RandomEffects:
    if model.random is None:
        raise GlmkitError("The model has no random effects. Add a term such as (1 | g).")
    return model.random


def find_grouping(model: Model, group: str | None) -> Grouping:
    """By its name, in which a:b is b:a. A model with one group needs none."""
    require_random(model)
    groupings = model.spec.groupings
    if group is None and len(groupings) == 1:
        return groupings[0]
    typed = sorted(part.strip().strip("`") for part in str(group).split(":"))
    for grouping in groupings:
        if group == grouping.name or typed == sorted(e.name for e in grouping.groups.expressions):
            return grouping
    names = [grouping.name for grouping in groupings]
    problem = "Name a group." if group is None else f"{quote(group)} is not a group of the model."
    raise GlmkitError(f"{problem}{nearest(group, names)} Its groups are {listing(names)}.")


def random_cov(model: Model, group: str | None) -> pd.DataFrame:
    grouping = find_grouping(model, group)
    pairs = zip(components_of(model.spec.groupings), require_random(model).covariances, strict=True)
    blocks = [covariance for (owner, _, _), covariance in pairs if owner is grouping]
    return pd.DataFrame(linalg.block_diag(*blocks), grouping.names, grouping.names)


def by_level(model: Model, group: str | None, values: Array) -> pd.DataFrame:
    """One group's share of a value for each effect."""
    grouping = find_grouping(model, group)
    start = next(
        c.start for owner, _, c in components_of(model.spec.groupings) if owner is grouping
    )
    own = values[start : start + grouping.size].reshape(len(grouping.names), -1)
    return pd.DataFrame(own.T, grouping.groups.index(), grouping.names, copy=True)


def parameters(model: Model) -> Iterator[Parameter]:
    for at, (grouping, block, component) in enumerate(components_of(model.spec.groupings)):
        names, owner = grouping.names[block], grouping.name
        for i, name in enumerate(names):
            yield Parameter(owner, f"sd({name})", component.levels, at, (i,))
        for i, j in combinations(range(len(names)), 2):
            yield Parameter(owner, f"cor({names[i]}, {names[j]})", component.levels, at, (i, j))


def random_table(fit: FitState, ci: str, alpha: float) -> Table:
    """Standard deviations and correlations, with Wald or profile intervals."""
    require_choice("interval method", ci, ("wald", "profile"))
    require_alpha(alpha)
    model, critical = fit.model, -special.ndtri(alpha / 2)
    random, rows = require_random(model), {}
    for each in parameters(model):
        own = random.covariances[each.component], random.slopes[each.component]
        is_singular = random.ranks()[each.component] == 1
        found = _correlation(*own, each.columns, is_singular) if each.columns[1:] else None
        estimate, error = found or _deviation(*own, each.columns[0])
        forth, back = (np.arctanh, np.tanh) if found else (np.log, np.exp)
        ends = back(forth(estimate) + np.array([-critical, critical]) * error)
        rows[each.group, each.name] = [estimate, *ends, each.levels]
    if _has_residual(model):
        margin = critical * np.linalg.norm(random.dispersion_slopes) / 2
        deviations = np.sqrt(model.scale) * np.exp([0.0, -margin, margin])
        rows[RESIDUAL, "sd"] = [*deviations, fit.counts.nobs]
    index = pd.MultiIndex.from_tuples(rows, names=["group", None])
    frame = pd.DataFrame(rows.values(), index, ["estimate", "lower", "upper", "levels"])
    if ci == "profile":
        frame[["lower", "upper"]] = _profile_limits(fit, alpha)
        kind = "restricted (REML) likelihood" if fit.is_restricted else "likelihood"
        notes = [f"{level(alpha)} intervals from the profile of the {kind}."]
        return fit.table(frame, notes + unfound_limits(frame))
    notes = [f"{level(alpha)} Wald intervals, from the log of a deviation and Fisher's z."]
    if frame["lower"].isna().any():
        notes.append("An estimate at the end of its range has no Wald interval.")
    notes.append(
        "Wald intervals fail for a deviation near 0 or a correlation near ±1. For those, use "
        'random_table(ci="profile").'
    )
    return fit.table(frame, notes)


def _profile_limits(fit: FitState, alpha: float) -> Array:
    """A row for each of `parameters`, and one for a residual deviation."""
    from glmkit.inference.mixed_profile import correlation_limits, deviation_limits, residual_limits

    if not fit.converged:
        raise GlmkitError('Profile intervals need a fit that converged. Use the "wald" intervals.')
    model, found = fit.model, dict[tuple[int, ...], Array]()
    for each in progress.counting("Profiling", list(parameters(model)), fit.options.progress):
        at, columns = each.component, each.columns
        if len(columns) == 1:
            limits = deviation_limits(fit, at, columns[0], alpha)
        elif any(found[at, column][0] == 0 for column in columns):
            limits = np.array([-1.0, 1.0])  # with a deviation of 0, all correlations fit alike
        else:
            limits = correlation_limits(fit, at, columns, alpha)
        found[(at, *columns)] = limits
    residual = [residual_limits(fit, alpha)] if _has_residual(model) else []
    return np.array([*found.values(), *residual])


def _has_residual(model: Model) -> bool:
    return model.likelihood.is_linear and bool(np.isfinite(model.scale))


def _deviation(covariance: Array, slopes: Array, i: int) -> tuple[float, float]:
    """With the standard error of its log."""
    variance = covariance[i, i]
    return np.sqrt(variance), np.linalg.norm(slopes[:, i, i]) / (2 * variance or np.nan)


def _correlation(
    covariance: Array, slopes: Array, columns: tuple[int, ...], is_perfect: bool
) -> tuple[float, float]:
    """With the standard error of its inverse hyperbolic tangent."""
    i, j = columns
    scale = np.sqrt(covariance[i, i]) * np.sqrt(covariance[j, j]) or np.nan
    estimate = np.clip(covariance[i, j] / scale, -1, 1)
    if is_perfect:
        return np.sign(estimate), np.nan
    shares = slopes[:, i, i] / covariance[i, i] + slopes[:, j, j] / covariance[j, j]
    error = np.linalg.norm(slopes[:, i, j] / scale - estimate * shares / 2)
    return estimate, error / (1 - estimate**2)


def intraclass_correlations(model: Model) -> pd.Series:
    """Each group's share of the variance that is left. For classes, it is on a latent scale."""
    random = require_random(model)
    if (reason := why_no_intraclass(model)) is not None:
        raise GlmkitError(f"This model has no one intraclass correlation, since {reason}.")
    variances = np.array([covariance[0, 0] for covariance in random.covariances])
    residual = model.scale if model.likelihood.is_linear else LATENT_VARIANCES[type(model.link)]
    names = [grouping.name for grouping in model.spec.groupings]
    return pd.Series(variances / (variances.sum() + residual), names, name="icc")


def why_no_intraclass(model: Model) -> str | None:
    if any(grouping.names != ["Intercept"] for grouping in model.spec.groupings):
        return "with random slopes it changes with the predictors"
    if model.likelihood.is_linear:
        return None if np.isfinite(model.scale) else "its residual variance differs by row"
    is_cut = model.mean_model.takes_trials or model.response.is_classifier
    if not is_cut or type(model.link) not in LATENT_VARIANCES:
        return "its residual variance changes with the mean"
    return None
