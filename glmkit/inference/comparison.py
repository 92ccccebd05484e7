"""Several fits of the same rows, side by side."""

from collections.abc import Mapping
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy import special

from glmkit.errors import GlmkitError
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
            {"estimate": fit.model.estimates, "std_error": fit.model.errors},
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
    frame[["df", "statistic", "p_value"]] = np.nan
    notes = []
    for (before, earlier), (name, later) in pairwise(fits.items()):
        small, large = sorted([earlier, later], key=lambda fit: fit.n_params)
        obstacle, is_on_boundary = nesting(small, large)
        if obstacle:
            notes.append(f"{name} is not tested against {before}: {obstacle}.")
            continue
        kind, *test = _test(small, large, is_on_boundary)
        frame.loc[name, ["df", "statistic", "p_value"]] = test
        notes.append(f"{name} against {before}: {kind} test.")
    if len({fit.model.response.is_discrete for fit in fits.values()}) > 1:
        notes.append(
            "A probability and a density are in different units, so AIC and BIC do not compare "
            "them."
        )
    if len({fit.model.has_parts for fit in fits.values()}) > 1:
        notes.append("With several parts the deviance is −2·llf, so compare llf and AIC instead.")
    return noted(frame, notes, _warnings(fits))


def _test(
    small: FitState, large: FitState, is_on_boundary: bool
) -> tuple[str, float, float, float]:
    df, model = large.n_params - small.n_params, large.model
    if model.likelihood.uses_pearson and not is_on_boundary:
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
