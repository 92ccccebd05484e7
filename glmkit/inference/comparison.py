"""Several fits of the same rows, side by side."""

from collections.abc import Mapping
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy import special

from glmkit.errors import GlmkitError, joined
from glmkit.inference.nesting import nesting
from glmkit.model.state import FitState
from glmkit.tables.table import Table, noted

# Two log-likelihoods this close are of one model.
_NO_GAIN = 1e-8


def require_same_rows(fits: Mapping[str, FitState]) -> None:
    (first_name, first), *others = fits.items()
    for name, fit in others:
        sizes = (first.counts.used, fit.counts.used)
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
    parts = {
        name: pd.DataFrame(
            {
                "estimate": fit.model.estimates,
                "std_error": fit.model.errors if fit.has_errors else np.nan,
            },
            fit.model.sections.names,
        )
        for name, fit in fits.items()
    }
    return noted(pd.concat(parts, axis=1, sort=False), warnings=_warnings(fits))


def _warnings(fits: Mapping[str, FitState]) -> list[str]:
    return [f"{name}: {note}" for name, fit in fits.items() for note in fit.findings]


def statistics(fits: Mapping[str, FitState]) -> Table:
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
    spare = np.array([fit.counts.nobs for fit in fits.values()]) - frame.parameters - 1
    correction = 2 * frame.parameters * (frame.parameters + 1) / spare.where(spare > 0)
    frame["aicc"] = frame.aic + correction
    frame[["delta_aic", "aic_weight", "df", "statistic", "p_value"]] = np.nan
    notes = _rank_by_aic(frame, fits)
    for (before, earlier), (name, later) in pairwise(fits.items()):
        if not (earlier.has_errors and later.has_errors):
            notes.append(f"{name} is not tested against {before}: no test holds under a penalty.")
            continue
        small, large = sorted([earlier, later], key=lambda fit: fit.n_params)
        obstacle, is_on_boundary = nesting(small, large)
        if obstacle:
            notes.append(f"{name} is not tested against {before}: {obstacle}.")
            continue
        kind, *test = _test(small, large, is_on_boundary)
        frame.loc[name, ["df", "statistic", "p_value"]] = test
        notes.append(f"{name} against {before}: {kind} test.")
    if not all(fit.has_errors for fit in fits.values()):
        notes.append(
            "A penalised fit counts effective parameters, so its AIC is only a guide. Held-out "
            "scores, from test=, compare it better."
        )
    if len({fit.model.has_parts for fit in fits.values()}) > 1:
        notes.append("With several parts the deviance is −2·llf, so compare llf and AIC instead.")
    return noted(frame, notes, _warnings(fits))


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


def _test(
    small: FitState, large: FitState, is_on_boundary: bool
) -> tuple[str, float, float, float]:
    df, model = large.n_params - small.n_params, large.model
    # Only then are both deviances free of φ, and so on one scale.
    if small.model.likelihood.uses_pearson and model.likelihood.uses_pearson:
        fall = max(small.statistic("deviance") - large.statistic("deviance"), 0.0)
        ratio = fall / df / np.float64(model.dispersion)
        return "F", df, ratio, special.fdtrc(df, model.df, ratio)
    statistic = max(2 * (large.statistic("llf") - small.statistic("llf")), 0.0)
    p = special.chdtrc(df, statistic)
    if not is_on_boundary:
        return "likelihood-ratio", df, statistic, p
    # Half the time, the parameter on the boundary adds nothing.
    without = special.chdtrc(df - 1, statistic) if df > 1 else float(statistic < _NO_GAIN)
    return "boundary likelihood-ratio", df, statistic, (p + without) / 2
