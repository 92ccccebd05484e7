"""Several fits of the same rows, side by side."""

from collections.abc import Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from glmkit.errors import GlmkitError, joined
from glmkit.inference.nesting import Nesting, has_same_fixed_effects, nesting
from glmkit.inference.random_tests import boundary_tail
from glmkit.inference.refits import by_maximum_likelihood, covariance_count, has_restricted_llf
from glmkit.model.state import FitState
from glmkit.tables.table import Table, noted


class _Test(NamedTuple):
    name: str
    df: float
    statistic: float
    p_value: float


def require_same_rows(fits: Mapping[str, FitState]) -> None:
    (first_name, first), *others = fits.items()
    for name, fit in others:
        sizes = (first.counts.used, fit.counts.used)
        if sizes[0] != sizes[1] and first.counts.separated != fit.counts.separated:
            raise GlmkitError(
                f"{first_name} was fitted on {sizes[0]:,} rows and {name} on {sizes[1]:,}, since "
                "absorbed effects leave out the rows that they fit exactly. Drop the levels whose "
                "response is at one extreme throughout, and fit both again."
            )
        if sizes[0] != sizes[1]:
            raise GlmkitError(
                f"{first_name} was fitted on {sizes[0]:,} rows and {name} on {sizes[1]:,}, so "
                "they cannot be compared. Drop the rows that are incomplete for either, and fit "
                "both again."
            )
        if not _same_rows(first, fit):
            raise GlmkitError(
                f"{first_name} and {name} differ in their rows, response or weights, so they "
                "cannot be compared."
            )


def _same_rows(one: FitState, other: FitState) -> bool:
    if one.statistic("fingerprint") == other.statistic("fingerprint"):
        return True
    # The same classes may come in another order.
    prints = [fit.statistic("sorted_fingerprint") for fit in (one, other)]
    return bool(prints[0]) and prints[0] == prints[1]


def coefficients(fits: Mapping[str, FitState]) -> Table:
    """Without those of a smooth's basis, which mean nothing one by one."""
    parts, notes = {}, []
    for name, fit in fits.items():
        model = fit.model
        errors = model.errors if fit.has_errors else np.nan
        frame = pd.DataFrame(
            {"estimate": model.estimates, "std_error": errors}, model.sections.names
        )
        parts[name] = frame.drop(frame.index[model.sections.of_curves])
        if model.smoothness:
            pairs = zip(model.spec.design.curves, model.smoothness, strict=True)
            curves = (f"{curve.name} with edf {s.effective_df:.2f}" for curve, s in pairs)
            notes.append(f"{name} also has {joined(curves)}.")
    return noted(pd.concat(parts, axis=1, sort=False), notes, _warnings(fits))


def _warnings(fits: Mapping[str, FitState]) -> list[str]:
    return [f"{name}: {note}" for name, fit in fits.items() for note in fit.findings]


def statistics(given: Mapping[str, FitState]) -> Table:
    fits, stranded, notes = _on_one_criterion(given)
    rows = {
        name: (
            fit.n_params,
            fit.statistic("deviance"),
            fit.statistic("llf"),
            *fit.information_criteria(),
        )
        for name, fit in fits.items()
    }
    frame = pd.DataFrame(
        list(rows.values()), list(rows), ["parameters", "deviance", "llf", "aic", "bic"]
    )
    frame.loc[stranded, ["deviance", "llf", "aic", "bic"]] = np.nan
    spare = np.array([fit.counts.nobs for fit in fits.values()]) - frame.parameters - 1
    correction = 2 * frame.parameters * (frame.parameters + 1) / spare.where(spare > 0)
    frame["aicc"] = frame.aic + correction
    frame[["delta_aic", "aic_weight", "df", "statistic", "p_value"]] = np.nan
    notes += _rank_by_aic(frame, fits)
    for (before, earlier), (name, later) in pairwise(fits.items()):
        if not (earlier.has_errors and later.has_errors):
            notes.append(f"{name} is not tested against {before}: no test holds under a penalty.")
            continue
        small, large, found = _ordered(earlier, later)
        if {before, name} & set(stranded):
            found = Nesting("that needs a refit by maximum likelihood")
        if found.obstacle:
            notes.append(f"{name} is not tested against {before}: {found.obstacle}.")
            continue
        kind, *test = _test(small, large, found.on_boundary)
        frame.loc[name, ["df", "statistic", "p_value"]] = test
        notes.append(f"{name} against {before}: {kind}.")
    if any(fit.model.smoothness for fit in fits.values()):
        notes.append(
            "A smooth counts by its effective degrees of freedom, with its smoothness taken as "
            "known, so its AIC is approximate."
        )
    if not all(fit.has_errors for fit in fits.values()):
        notes.append(
            "A penalised fit counts effective parameters, so its AIC is only a guide. Held-out "
            "scores, from test=, compare it better."
        )
    if len({fit.model.has_parts for fit in fits.values()}) > 1:
        notes.append("With several parts the deviance is −2·llf, so compare llf and AIC instead.")
    if any(fit.model.random is not None and not fit.model.has_parts for fit in fits.values()):
        notes.append("With random effects the deviance is given them, so compare llf and AIC.")
    return noted(frame, notes, _warnings(given))


def _on_one_criterion(
    fits: Mapping[str, FitState],
) -> tuple[Mapping[str, FitState], list[str], list[str]]:
    """The fits with likelihoods that compare, the names of those that have none, and notes."""
    restricted = [name for name, fit in fits.items() if has_restricted_llf(fit)]
    if not restricted:
        return fits, [], []
    first, *others = fits.values()
    if len(restricted) == len(fits) and all(_share_reml(first, other) for other in others):
        return fits, [], ["The fits have the same fixed effects, so they are compared by REML."]
    stranded = [name for name in restricted if fits[name].frame is None]
    refits = {
        name: by_maximum_likelihood(fits[name]) for name in restricted if name not in stranded
    }
    notes = ["REML compares only fits that all use it, with the same fixed effects."]
    if refits:
        notes.append(f"So this table is from a refit of {joined(refits)} by maximum likelihood.")
    if stranded:
        notes.append(
            f"A saved model cannot be fitted again, so load {joined(stranded)} with "
            "gk.load(path, data=...)."
        )
    return {**fits, **refits}, stranded, notes


def _share_reml(one: FitState, other: FitState) -> bool:
    return one.is_restricted and other.is_restricted and has_same_fixed_effects(one, other)


def _ordered(one: FitState, other: FitState) -> tuple[FitState, FitState, Nesting]:
    """The smaller and the larger. With smooths, the larger can have fewer effective parameters."""
    small, large = sorted([one, other], key=lambda fit: fit.n_params)
    found = nesting(small, large)
    has_curves = small.model.smoothness or large.model.smoothness
    if found.obstacle and has_curves and not (reverse := nesting(large, small)).obstacle:
        return large, small, reverse
    return small, large, found


def _rank_by_aic(frame: pd.DataFrame, fits: Mapping[str, FitState]) -> list[str]:
    """Fill in ΔAIC and Akaike's weights among the fits whose AICs compare, and say which do not."""
    ranked = [name for name, fit in fits.items() if fit.converged and np.isfinite(frame.aic[name])]
    notes = []
    if others := [name for name in fits if name not in ranked]:
        notes.append(
            f"ΔAIC and Akaike weights leave out {joined(others)}, for lack of a finite, maximised "
            "likelihood."
        )
    if (obstacle := _unlike_likelihoods([fits[name] for name in ranked])) is not None:
        return [*notes, obstacle]
    if len(ranked) > 1:
        delta = frame.aic[ranked] - frame.aic[ranked].min()
        frame.loc[ranked, "delta_aic"] = delta
        frame.loc[ranked, "aic_weight"] = special.softmax(-delta.to_numpy() / 2)
    return notes


def _unlike_likelihoods(fits: list[FitState]) -> str | None:
    """Why these likelihoods are not of the same thing, if they are not."""
    is_mixed = len({fit.model.response.is_discrete for fit in fits}) > 1
    if not is_mixed and not any(fit.model.response.is_discrete for fit in fits):
        # Some models of amounts give a zero a probability, and others give it a density.
        has_atoms = {fit.model.family.mean_range[0] == 0 for fit in fits}
        is_mixed = len(has_atoms) > 1 and all(map(_may_have_zeros, fits))
    if is_mixed:
        return (
            "A probability and a density are in different units, so AIC and BIC do not compare "
            "them."
        )
    weighted = [fit.model for fit in fits if "weights" in fit.model.spec.roles]
    if len({model.family.estimates_dispersion for model in weighted}) > 1:
        return (
            "Weights divide the dispersion in one family and count as repeats in another, so AIC "
            "and BIC do not compare them."
        )
    return None


def _may_have_zeros(fit: FitState) -> bool:
    if fit.frame is not None:
        return bool(fit.rows().rows.sum(lambda rows: int((rows.y == 0).sum())))
    return not any(rule.rows.any() for rule in fit.model.likelihood.violations(np.zeros(1), None))


def _test(small: FitState, large: FitState, on_boundary: int) -> _Test:
    model, df = large.model, large.n_params - small.n_params
    statistic, caveat = 2 * (large.statistic("llf") - small.statistic("llf")), ""
    added = covariance_count(model.spec.groupings) - covariance_count(small.model.spec.groupings)
    if model.smoothness and added and _share_reml(small, large):
        df = _unpenalized(large) - _unpenalized(small)
        statistic = small.statistic("criterion") - large.statistic("criterion")
    elif model.smoothness or small.model.smoothness:
        # On a sliver of a degree of freedom, the least gain would be significant.
        df = max(df + _allowance(large) - _allowance(small), 1.0)
        caveat = ", which is approximate, on the curves' reference degrees of freedom"
    # Only then are both deviances free of φ, and so on one scale.
    if small.model.likelihood.uses_pearson and model.likelihood.uses_pearson and not model.random:
        fall = max(small.statistic("deviance") - large.statistic("deviance"), 0.0)
        ratio = fall / df / np.float64(model.dispersion)
        return _Test(f"F test{caveat}", df, ratio, special.fdtrc(df, model.df, ratio))
    statistic = max(statistic, 0.0)
    if not on_boundary:
        return _Test(f"likelihood-ratio test{caveat}", df, statistic, special.chdtrc(df, statistic))
    if on_boundary > 1:
        caveat += ". Several parameters are on the boundary, so the p-value is an upper bound"
    name = f"boundary likelihood-ratio test{caveat}"
    return _Test(name, df, statistic, boundary_tail(statistic, df))


def _unpenalized(fit: FitState) -> int:
    """The parameters outside the curves."""
    return round(fit.n_params - sum(curve.effective_df for curve in fit.model.smoothness))


def _allowance(fit: FitState) -> float:
    """How far the curves' reference degrees of freedom exceed their effective ones."""
    return sum(curve.reference_df - curve.effective_df for curve in fit.model.smoothness)
