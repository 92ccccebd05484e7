"""Findings about a fit, with evidence and remedies. docs/inference.md gives the rules."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import get_args

import numpy as np
import pandas as pd
from scipy import special

from glmkit._util.arrays import Array
from glmkit.errors import DataError, GlmkitError, counted, joined, listing, quote
from glmkit.formula.design import Design
from glmkit.inference.collinearity import vif
from glmkit.inference.parallel import parallel_slopes
from glmkit.inference.quality import Outcomes
from glmkit.inference.rowwise import influence
from glmkit.likelihoods.dispersion import DISPERSION
from glmkit.linalg.rows import MAIN, Rows, product
from glmkit.model.findings import Finding, Severity
from glmkit.model.frame import bind
from glmkit.model.options import allows_firth
from glmkit.model.roles import GROUPS
from glmkit.model.state import FitState
from glmkit.tables.table import Table, wrapped

#: A finding needs evidence that would be this rare under a right model.
CHANCE = 0.001
_OVERDISPERSED = 1.15
_DRAWS = 20_000
_EXCESS_ZEROS = 1.05
_EVENTS_PER_COEFFICIENT = 5
_INFLATED = np.sqrt(10)
# Dropped rows differ if their mean is this many standard deviations from the others'.
_DIFFERENT = 0.1


class Findings(Table):
    """A row for each finding, the most severe first. It prints as sentences."""

    def __repr__(self) -> str:
        lines = [
            f"[{row.severity}] {row.finding}: {row.evidence} Remedy: {row.remedy}"
            for row in self.itertuples()
        ]
        return "\n".join(wrapped([*(lines or ["No findings."]), *self.notes]))


def check(fit: FitState) -> Findings:
    """What the fit already warned of, and what its rows show."""
    fit.rows("check()")
    outcomes = Outcomes.of(fit)
    found = [*fit.findings, *_overdispersion(fit, outcomes), *_zeros(fit, outcomes)]
    found += [*_events(fit), *_collinearity(fit), *_influential(fit), *_missing(fit)]
    found += parallel_slopes(fit, CHANCE) if fit.has_errors else ()
    return as_table(found, fit.sample_notes)


def as_table(found: Iterable[Finding], notes: Iterable[str] = ()) -> Findings:
    """Ranked by severity."""
    ranked = sorted(found, key=lambda finding: get_args(Severity).index(finding.severity))
    table = Findings(pd.DataFrame(ranked, columns=["finding", "severity", "evidence", "remedy"]))
    table.attrs = {"notes": tuple(notes)}
    return table


def _overdispersion(fit: FitState, outcomes: Outcomes) -> Iterator[Finding]:
    model, response = fit.model, fit.model.response
    is_free = model.likelihood.uses_pearson or DISPERSION in model.stack.members
    is_single = response.is_classifier and (outcomes.dispersion == 1).all()
    if is_free or is_single or (model.family.shape_name and not response.is_discrete):
        return
    squares, spread = _squared_residuals(fit, outcomes)
    count = max(len(response.classes) - 1, 1)
    # Rows with next to no variance have wild squared residuals, so they count for less.
    usable = np.isfinite(squares + spread)
    frequency, squares, spread = outcomes.frequency[usable], squares[usable], spread[usable]
    weight = frequency * np.minimum(1, 3 * count / spread)
    expected = count - 1 + fit.df_resid / fit.counts.nobs
    if expected <= 0 or not len(weight):
        return
    due = weight.sum() * expected
    ratio = weight @ squares / due
    df = 2 * due**2 / ((weight**2 / frequency) @ spread * expected / count)
    if ratio > _OVERDISPERSED and special.chdtrc(df, ratio * df) < CHANCE:
        evidence = (
            f"The residuals vary {ratio:.2f} times as much as the {model.mean_model.title} family "
            "allows"
        )
        better = 'family="negative_binomial"' if model.has_parts else response.if_overdispersed
        remedy = f"Look for a missing term, or use {better}"
        if not fit.has_errors:
            yield Finding("overdispersion", "note", f"{evidence}.", f"{remedy}.")
        elif fit.is_robust:
            yield Finding(
                "overdispersion",
                "note",
                f"{evidence}; the robust errors allow for that.",
                f"{remedy}.",
            )
        else:
            evidence += f", so standard errors are about {np.sqrt(ratio):.1f} times too small."
            yield Finding("overdispersion", "serious", evidence, f'{remedy}, or cov="HC1".')


def _squared_residuals(fit: FitState, outcomes: Outcomes) -> tuple[Array, Array]:
    """Pearson's, and their variance under the model."""
    mean, dispersion, family = outcomes.mean, outcomes.dispersion, fit.model.family
    if mean.ndim > 1:
        squares = np.nansum((outcomes.y - mean) ** 2 / mean, axis=1) / dispersion
        inverses = np.nansum(np.where(mean > 0, 1 / mean, 0), axis=1)
        return squares, 2 * (mean.shape[1] - 1) + dispersion * inverses
    variance = outcomes.distribution.standard_deviation**2
    squares = (outcomes.y - mean) ** 2 / variance
    if not fit.model.mean_model.is_inverse_link:  # no closed form, so simulate
        rng, repeats = np.random.default_rng(0), range(_DRAWS // len(mean) + 1)
        draws = [(outcomes.distribution.sample(rng) - mean) ** 2 / variance for _ in repeats]
        return squares, np.full(len(squares), np.nanvar(draws))
    growth, step = family.variance_growth, 1e-6 * mean
    bend = (growth(mean + step) - growth(mean - step)) / (2 * step)
    return squares, 2 + variance * (2 * growth(mean) ** 2 + bend)


def _zeros(fit: FitState, outcomes: Outcomes) -> Iterator[Finding]:
    model = fit.model
    if model.response.is_classifier or not model.response.is_discrete:
        return
    try:
        chance = outcomes.distribution.cdf(np.zeros_like(outcomes.y))
    except GlmkitError:  # the family has no distribution function
        return
    seen, due, variance = (
        outcomes.frequency @ v for v in (outcomes.y == 0, chance, chance * (1 - chance))
    )
    if seen > _EXCESS_ZEROS * due and seen - due > 2 - special.ndtri(CHANCE) * np.sqrt(variance):
        remedy = (
            'Pass zero_inflation="~ 1" or hurdle="~ 1", with the terms that may explain the zeros.'
        )
        if model.family.shape_name is None:
            remedy = f'Try family="negative_binomial" first. If zeros remain, p{remedy[1:]}'
        evidence = f"{seen:,.0f} responses are 0, where the model expects {due:,.0f}."
        yield Finding("excess zeros", "warning", evidence, remedy)


def _events(fit: FitState) -> Iterator[Finding]:
    model = fit.model
    if not (model.response.is_discrete and model.family.has_density and model.has_errors):
        return

    def totals(rows: Rows) -> Array:
        # Where φ is fixed, a weight multiplies the log density just as a frequency does.
        return model.response.outcome_totals(
            replace(rows, frequencies=product(rows.frequencies, rows.weights))
        )

    rarest = fit.rows().rows.sum(totals).min()
    design = model.spec.design
    slopes = len(design.names) - len(model.aliases.get(MAIN, ())) - design.has_intercept
    if model.mean_model.intercept_part is None and rarest < _EVENTS_PER_COEFFICIENT * slopes:
        firth = " or firth=True" if allows_firth(model.likelihood) and not fit.options.firth else ""
        yield Finding(
            "too few events",
            "note" if fit.options.firth else "warning",
            f"The rarest outcome occurs {counted(rarest, 'time')} for "
            f"{counted(slopes, 'coefficient')}: under {_EVENTS_PER_COEFFICIENT} each.",
            f"Use fewer terms{firth}, and profile intervals.",
        )


def _collinearity(fit: FitState) -> Iterator[Finding]:
    design = fit.model.spec.design
    try:
        inflation = vif(fit)["se_inflation"]
    except (GlmkitError, np.linalg.LinAlgError):
        return
    # Powers and interactions of one variable are collinear by construction, and harmlessly.
    inputs = {":".join(term): design.inputs(term) for term in design.ordered_terms}
    uses = pd.Series([v for names in inputs.values() for v in names], dtype=object).value_counts()
    inflated = [
        f"{term} ({times:.1f} times)"
        for term, times in inflation.items()
        if times > _INFLATED and all(uses[name] == 1 for name in inputs[term])
    ]
    if inflated:
        yield Finding(
            "collinearity",
            "warning",
            f"Other predictors make the intervals wider for {joined(inflated)}.",
            "Drop or combine overlapping predictors, unless only predictions matter.",
        )


def _influential(fit: FitState) -> Iterator[Finding]:
    table = influence(fit, fit.at_hand)
    # In a model with hardly more rows than coefficients, every row is influential.
    is_extreme = (table["cooks_distance"] > 1) & (table["std_resid"].abs() > 2)
    if len(worst := table["cooks_distance"][is_extreme].nlargest(5)):
        yield Finding(
            "influential rows",
            "warning",
            f"Cook's distance is above 1 for row{'s' if len(worst) > 1 else ''} "
            f"{listing(worst.index)}, and reaches {worst.max():.3g}.",
            "Check those rows for errors, and see whether the conclusions hold without them.",
        )


def _missing(fit: FitState) -> Iterator[Finding]:
    """Do the rows dropped for a missing predictor have another response than those used?"""
    frame, spec, response = fit.rows(), fit.model.spec, fit.model.response
    if not fit.counts.incomplete:
        return
    read = (*spec.scope.inputs(response.expression), *spec.offset_variables)
    alone = Design(
        replace(spec.scope, columns=tuple(dict.fromkeys(read))), {}, (), spec.design.offsets
    )
    roles = {role: name for role, name in spec.roles.items() if role not in GROUPS}

    def moments(rows: Rows) -> Array:
        """Of the response per unit of exposure or trial."""
        y = frame.mean_model.modelled(rows.y).reshape(len(rows), -1).T
        exposure = np.exp(rows.offset(MAIN)) if fit.model.is_rate else rows.ones()
        actual, size = (
            y * (rows.repeats / rows.copies),
            exposure * rows.repeats / rows.copies + 0 * y,
        )
        return np.array([1 + 0 * y, actual, size, actual**2, actual * size, size**2]) @ rows.copies

    try:
        everyone = bind(
            replace(spec, designs={MAIN: alone}, roles=roles), frame.mean_model, frame.source
        )
        whole, used = everyone.rows.sum(moments), frame.rows.sum(moments)
    except DataError:  # a dropped row has a response that the model cannot take
        return
    dropped = whole - used
    _, actual, size, squares, products, sizes = whole
    rate = actual / size
    variance = (squares - 2 * rate * products + rate**2 * sizes) / size
    rates = dropped[1] / dropped[2], used[1] / used[2]
    z = np.abs(rates[0] - rates[1]) / np.sqrt(variance * (1 / dropped[2] + 1 / used[2]))
    at = int(np.nan_to_num(z).argmax())
    is_large = abs(rates[0][at] - rates[1][at]) > _DIFFERENT * min(
        np.sqrt(variance[at]), abs(rate[at]) or np.inf
    )
    if dropped[0, 0] >= 10 and z[at] > -special.ndtri(CHANCE / 2 / len(z)) and is_large:
        form = ".0%" if response.is_classifier else ".3g"
        label = response.classes[at] if response.is_vector else response.event
        what = (
            f"the mean of {response.name}"
            if label is None
            else f"the share of {response.name} = {quote(label)}"
        )
        columns = joined(name for name in fit.counts.missing if name not in everyone.counts.missing)
        yield Finding(
            "missing values",
            "warning",
            f"In the {counted(dropped[0, 0], 'row')} dropped for a missing {columns}, {what} is "
            f"{rates[0][at]:{form}}, against {rates[1][at]:{form}} in the rows used.",
            "The fit describes only the complete rows. Fill in the values, or give the missing "
            "ones a level of their own.",
        )
