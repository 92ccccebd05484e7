"""Whether the responses vary more than the model says, by Pearson's residuals."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from glmkit._util.arrays import Array
from glmkit.inference.dependence import Dependence, design_effect
from glmkit.inference.leverage import Hat, fitted_df, observation_derivatives
from glmkit.inference.quality import Outcomes
from glmkit.likelihoods.dispersion import DISPERSION
from glmkit.likelihoods.zeros import ZERO
from glmkit.linalg.rows import GROUPED, MAIN, Rows
from glmkit.model.findings import Finding
from glmkit.model.state import FitState

# The least ratio that is reported: where the family fixes the variance, and where the likelihood
# estimates φ. Squared residuals of amounts have long tails, so there it takes more.
_OVERDISPERSED = 1.15
_UNLIKE_PEARSON = 1.5
# A squared residual counts for less once its own variance is above this, for each class.
_WILD = 3
# The width of a difference in the mean, as a share of it.
_DIFFERENCE = 1e-6


class _Squares(NamedTuple):
    """Squared Pearson residuals, their variance under the model, and how often each occurs."""

    values: Array
    spread: Array
    frequency: Array
    dependence: Dependence


def overdispersion(fit: FitState, outcomes: Outcomes, chance: float) -> list[Finding] | None:
    """What a right model would give with this chance. None if the check does not apply."""
    model, response = fit.model, fit.model.response
    is_estimated = DISPERSION in model.stack.members
    if is_estimated and model.family.estimates_dispersion and fit.has_errors:
        is_mixed = model.spec.is_mixed
        ratio, p = _test_mixed(fit, outcomes) if is_mixed else _test(_squares(outcomes), 1, 1.0)
        return [_unlike_pearson(fit, ratio)] if ratio > _UNLIKE_PEARSON and p < chance else []
    is_single = response.is_classifier and (outcomes.dispersion == 1).all()
    has_own_spread = model.family.shape_name and not response.is_discrete
    if is_estimated or model.likelihood.uses_pearson or is_single or has_own_spread:
        return None
    ratio, p = (_test_mixed if model.spec.is_mixed else _test_plain)(fit, outcomes)
    if model.spec.is_mixed and np.isnan(ratio):
        return None
    return [_overdispersed(fit, ratio)] if ratio > _OVERDISPERSED and p < chance else []


def _test_plain(fit: FitState, outcomes: Outcomes) -> tuple[float, float]:
    model = fit.model
    squares, count = _squares(outcomes), max(len(model.response.classes) - 1, 1)
    if model.absorbed is not None:
        return _test(squares, 1, 1 - _leverages(fit, outcomes))
    used = fitted_df(fit) / fit.counts.nobs
    if ZERO in model.stack.members:
        share = squares.frequency.sum() / outcomes.frequency.sum()
        used = min(used, model.stack.bases[MAIN].rank / fit.counts.nobs) / share
    return _test(squares, count, count - used * design_effect(outcomes.frame))


def _leverages(fit: FitState, outcomes: Outcomes) -> Array:
    """With absorbed factors: a lower bound, and an even share of what that lacks of the trace."""
    rows, sampled = outcomes.rows, outcomes.dependence.sampled
    derivatives = observation_derivatives(fit.model, rows)
    least = sampled * Hat.of(fit, [MAIN], exact=False).matrices(rows, derivatives)[:, 0, 0]
    left = np.maximum(1 - least, 0.0)
    repeats = outcomes.frequency / sampled * (derivatives.weights[0, 0] > 0)
    due = repeats.sum() * (1 - fitted_df(fit) / fit.counts.nobs)
    return np.asarray(1 - left * due / (repeats @ left))


def _test_mixed(fit: FitState, outcomes: Outcomes) -> tuple[float, float]:
    """Each row is due 1 less its leverage. One with an effect to itself shows only the prior."""
    rows, frequency, first = outcomes.rows, outcomes.frequency, 0
    for grouping in fit.model.spec.groupings:
        sizes = fit.rows().rows.sum(partial(_level_sizes, first))
        is_shared = sizes[rows.matrices[GROUPED].categorical[first].codes] > len(grouping.names)
        frequency, first = frequency * is_shared, first + len(grouping.names)
    squares = _squares(replace(outcomes, frequency=frequency))
    if not squares.frequency.any():
        return np.nan, np.nan
    hat = Hat.of(fit, [MAIN]).matrices(rows, observation_derivatives(fit.model, rows))
    return _test(squares, 1, 1 - frequency @ hat[:, 0, 0] / squares.frequency.sum())


def _level_sizes(place: int, rows: Rows) -> Array:
    levels = rows.matrices[GROUPED].categorical[place]
    return np.bincount(levels.codes, rows.copies, len(levels.at) + 1)


def _test(squares: _Squares, count: int, expected: float | Array) -> tuple[float, float]:
    """Their ratio to what is `expected` of each, and its tail in a chi-square of like spread."""
    usable = np.isfinite(squares.values + squares.spread) & (squares.spread > 0)
    usable &= squares.frequency > 0
    columns = np.broadcast_arrays(squares.values, squares.spread, squares.frequency, expected)
    values, spread, frequency, each = (column[usable] for column in columns)
    if not each.sum() > 0:
        return np.nan, np.nan
    # Rows with next to no variance have wild squared residuals, so they count for less.
    share = np.minimum(1, _WILD * count / spread)
    due = frequency @ (share * each)
    ratio = frequency @ (share * values) / due
    variances, residuals = share**2 * spread * each / count, share * (values - ratio * each)
    df = 2 * due**2 / squares.dependence.take(usable).variance(variances, residuals)
    return float(ratio), float(special.chdtrc(df, ratio * df))


def _squares(outcomes: Outcomes) -> _Squares:
    """With a zero part, of the positive responses: the zeros say nothing of the family's spread."""
    model, y, dispersion = outcomes.model, outcomes.y, outcomes.dispersion
    if (mean := outcomes.mean).ndim > 1:
        squares = np.nansum((y - mean) ** 2 / mean, axis=1) / dispersion
        inverses = np.nansum(np.where(mean > 0, 1 / mean, 0), axis=1)
        spread = 2 * (mean.shape[1] - 1) + dispersion * inverses
        return _Squares(squares, spread, outcomes.frequency, outcomes.dependence)
    family, linear = model.family, model.linear(outcomes.rows.matrices, outcomes.rows.offsets)
    mean = model.link.inverse(linear.limit())
    if DISPERSION in model.stack.members:
        dispersion = dispersion * np.exp(linear.limit(model.stack.members[DISPERSION][0]))
    deviation = np.sqrt(dispersion) * family.root_variance(mean)
    growth, step = family.variance_growth, _DIFFERENCE * mean
    bend = (growth(mean + step) - growth(mean - step)) / (2 * step)
    kurtosis = 3 + deviation**2 * (2 * growth(mean) ** 2 + bend)
    squares = ((y - mean) / deviation) ** 2
    if ZERO not in model.stack.members:
        return _Squares(squares, kurtosis - 1, outcomes.frequency, outcomes.dependence)
    if model.response.is_discrete:
        # Take the mass at 0 out of the moments. Distances are in standard deviations.
        odds = 1 / np.expm1(family.unit_deviance(0 * y, mean) / 2)
        centre, skewness = mean * (1 + odds) / deviation, deviation * growth(mean)
        shift = -mean * odds / deviation
        second = (1 + odds) * (1 + shift**2) - odds * centre**2
        whole = kurtosis + 4 * shift * skewness + 6 * shift**2 + shift**4
        kurtosis = ((1 + odds) * whole - odds * centre**4) / second**2
        squares = (y / deviation - centre) ** 2 / second
    return _Squares(squares, kurtosis - 1, outcomes.frequency * (y > 0), outcomes.dependence)


def _overdispersed(fit: FitState, ratio: float) -> Finding:
    model, title = fit.model, fit.model.mean_model.title
    subject = "The positive counts" if ZERO in model.stack.members else "The residuals"
    evidence = f"{subject} vary {ratio:.2f} times as much as the {title} family allows"
    better = 'family="negative_binomial"' if model.has_parts else model.response.if_overdispersed
    missing = "a missing term"
    if model.random is not None:  # they need a likelihood, which a quasi family lacks
        better = "an effect for each row, (1 | row), from a column that numbers the rows"
        if not model.response.is_classifier and model.family.shape_name is None:
            better = f'family="negative_binomial" or {better}'
    elif model.absorbed is not None:  # θ is biased where each effect has few rows
        better = "cluster=" if not fit.is_robust else "a quasi family for the size of the spread"
    elif fit.has_errors and not (fit.is_robust or fit.options.firth or model.mean_model.by_class):
        missing += ", such as a curve s(x) or groups (1 | g)"
    remedy = f"Look for {missing}, or use {better}"
    if not fit.has_errors:
        return Finding("overdispersion", "note", f"{evidence}.", f"{remedy}.")
    if fit.is_robust:
        evidence += "; the robust errors allow for that."
        return Finding("overdispersion", "note", evidence, f"{remedy}.")
    evidence += f", so standard errors are {_how_much(fit, ratio)} too small."
    robust = "" if model.spec.is_mixed else ', or cov="HC1"'
    return Finding("overdispersion", "serious", evidence, f"{remedy}{robust}.")


def _how_much(fit: FitState, ratio: float) -> str:
    """Random effects take up the excess for what differs only between their levels."""
    return f"{'about' if fit.model.random is None else 'up to'} {np.sqrt(ratio):.1f} times"


def _unlike_pearson(fit: FitState, ratio: float) -> Finding:
    evidence = (
        f"Pearson's estimate of the dispersion is {ratio:.2f} times the maximum-likelihood one"
    )
    if fit.is_robust:
        evidence += "; the robust errors allow for that."
        remedy = "Prediction intervals and AIC still rest on the family, so read them with caution."
        if fit.covariance == "survey":
            remedy = "Prediction intervals still rest on the family, so read them with caution."
        return Finding("overdispersion", "note", evidence, remedy)
    evidence += f" that the standard errors use, so they are {_how_much(fit, ratio)} too small."
    advice = 'Pass cov="HC1".'
    if fit.model.spec.is_mixed:
        advice = "Look for outliers, and for a term that dispersion= lacks."
    remedy = f"The tails are longer than the family allows. {advice}"
    return Finding("overdispersion", "serious", evidence, remedy)
