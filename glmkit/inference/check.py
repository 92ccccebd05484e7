"""Findings about a fit, with evidence and remedies. docs/inference.md gives the rules."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from glmkit.errors import GlmkitError, counted, joined, listing
from glmkit.inference.collinearity import vif
from glmkit.inference.quality import Outcomes
from glmkit.inference.rowwise import influence
from glmkit.inference.subject import Subject
from glmkit.tables.table import Table, wrapped

SEVERITIES = ("serious", "warning", "note")
_CHANCE = 0.001


class Finding(NamedTuple):
    finding: str
    severity: str
    evidence: str
    remedy: str


class Findings(Table):
    """A row for each finding, the most severe first. It prints as sentences."""

    def __repr__(self) -> str:
        lines = [
            f"[{row.severity}] {row.finding}: {row.evidence} Remedy: {row.remedy}"
            for row in self.itertuples()
        ]
        return "\n".join(wrapped([*(lines or ["No findings."]), *self.notes]))


def stated(fit: Subject) -> Iterator[Finding]:
    """What the fit already warned of. A note's last sentence is its remedy."""
    kinds = {
        "convergence": (
            "optimum on the edge" if fit.facts.status == "edge" else "no convergence",
            "serious",
        ),
        "separation": ("separation", "serious"),
        "saturated": ("saturated model", "serious"),
        "aliasing": ("aliasing", "warning"),
        "shape": ("no overdispersion", "note"),
    }
    for kind, note in fit.facts.notes.items():
        evidence, _, remedy = note.rpartition(". ")
        if kind == "aliasing":
            evidence, remedy = note[:-1], "Drop one of the dependent terms, or pool empty cells."
        yield Finding(*kinds[kind], f"{evidence}.", remedy)


def check(fit: Subject) -> Findings:
    fit.rows("check()")
    outcomes = Outcomes.of(fit.model, fit.at_hand)
    found = [
        *stated(fit),
        *_overdispersion(fit, outcomes),
        *_zeros(fit, outcomes),
        *_events(fit, outcomes),
    ]
    found += [*_clusters(fit), *_collinearity(fit), *_influential(fit)]
    return as_findings(found, fit.sample_notes)


def as_findings(found: list[Finding], notes: list[str]) -> Findings:
    ranked = sorted(found, key=lambda finding: SEVERITIES.index(finding.severity))
    table = Findings(pd.DataFrame(ranked, columns=Finding._fields))
    table.attrs = {"notes": tuple(notes)}
    return table


def _overdispersion(fit: Subject, outcomes: Outcomes) -> Iterator[Finding]:
    family, mean = fit.model.family, outcomes.mean
    single_trials = family._outcome in ("binary", "classes") and (outcomes.dispersion == 1).all()
    if (
        family.estimates_dispersion
        or fit.at_hand.family._needs_shape
        or single_trials
        or family._outcome == "shares"
    ):
        return
    dispersion, frequency = outcomes.dispersion, outcomes.frequency
    if mean.ndim > 1:
        squares = np.nansum((outcomes.y - mean) ** 2 / mean, axis=1) / dispersion
        spread = 2 * fit.model.classes + dispersion * np.nansum(
            np.where(mean > 0, 1 / mean, 0), axis=1
        )
    else:
        variance, growth, step = family._deviation(mean) ** 2, family._variance_growth, 1e-6 * mean
        squares = (outcomes.y - mean) ** 2 / (variance * dispersion)
        kurtosis = variance * (
            2 * growth(mean) ** 2 + (growth(mean + step) - growth(mean - step)) / (2 * step)
        )
        spread = 2 + dispersion * kurtosis
    # Rows with next to no variance have wild squared residuals, so they count for less.
    usable = np.isfinite(squares + spread)
    weight, squares, spread = (
        (frequency * np.minimum(1, 3 * fit.model.classes / spread))[usable],
        squares[usable],
        spread[usable],
    )
    expected = fit.model.classes - fit.facts.n_coef / fit.facts.counts.nobs
    if expected <= 0 or not len(weight):
        return
    ratio = weight @ squares / (weight.sum() * expected)
    df = (
        2
        * (weight.sum() * expected) ** 2
        / ((weight**2 / frequency[usable]) @ spread * expected / fit.model.classes)
    )
    if ratio > 1.15 and special.chdtrc(df, ratio * df) < _CHANCE:
        robust = fit.facts.covariance != "model"
        better = {
            "count": 'family="negative_binomial" or "quasipoisson"',
            "binary": 'family="quasibinomial"',
        }
        yield Finding(
            "overdispersion",
            "note" if robust else "serious",
            f"The residuals vary {ratio:.2f} times as much as the {family._title} family allows"
            + (
                "; the robust errors allow for that."
                if robust
                else f", so standard errors are about {np.sqrt(ratio):.1f} times too small."
            ),
            "Look for a missing term, or use "
            f"{better.get(family._outcome, 'a family with a dispersion')}"
            + ("." if robust else ', or cov="HC1".'),
        )


def _zeros(fit: Subject, outcomes: Outcomes) -> Iterator[Finding]:
    family = fit.model.family
    if family._outcome != "count" or not family._has_likelihood:
        return
    chance = family.cdf(np.zeros_like(outcomes.y), outcomes.mean, outcomes.dispersion)
    seen, due, variance = (
        outcomes.frequency @ v for v in (outcomes.y == 0, chance, chance * (1 - chance))
    )
    if seen > 1.05 * due and seen - due > 2 - special.ndtri(_CHANCE) * np.sqrt(variance):
        yield Finding(
            "excess zeros",
            "warning",
            f"{seen:,.0f} responses are 0, where the model expects {due:,.0f}.",
            "Allow for overdispersion first; if zeros remain, model 'any' and 'how many' apart.",
        )


def _events(fit: Subject, outcomes: Outcomes) -> Iterator[Finding]:
    model = fit.model
    if (
        model.family._outcome not in ("binary", "classes", "count")
        or not model.family._has_likelihood
    ):
        return
    size = outcomes.frequency / outcomes.dispersion * fit.facts.counts.used / len(outcomes.y)
    counts: Any = size @ outcomes.y
    rarest = (
        min(counts, size.sum() - counts) if model.family._outcome == "binary" else np.min(counts)
    )
    slopes = model.basis.rank - model.design.has_intercept
    if rarest < 5 * slopes:
        yield Finding(
            "too few events",
            "note" if fit.facts.firth else "warning",
            f"The rarest outcome occurs {counted(rarest, 'time')} for "
            f"{counted(slopes, 'coefficient')}: under 5 each.",
            "Use fewer terms"
            + (" or firth=True" if model.family._allows_firth and not fit.facts.firth else "")
            + ", and profile intervals.",
        )


def _clusters(fit: Subject) -> Iterator[Finding]:
    if (count := fit.facts.clusters) is not None and count < max(30, fit.facts.n_coef):
        yield Finding(
            "too few clusters",
            "warning",
            f"With {count} clusters for {fit.facts.n_coef} coefficients, clustered errors tend to "
            "be too small.",
            "Read borderline p-values with caution, or analyse the clusters' totals.",
        )


def _collinearity(fit: Subject) -> Iterator[Finding]:
    design = fit.model.design
    try:
        inflation = vif(fit)["se_inflation"]
    except (GlmkitError, np.linalg.LinAlgError):
        return
    # Powers and interactions of one variable are collinear by construction, and harmlessly.
    inputs = {":".join(t): design.inputs(t) for t in design.ordered_terms}
    uses = pd.Series([v for names in inputs.values() for v in names], dtype=object).value_counts()
    inflated = {
        t: x
        for t, x in inflation.items()
        if x > np.sqrt(10) and all(uses[v] == 1 for v in inputs[t])
    }
    if inflated:
        yield Finding(
            "collinearity",
            "warning",
            "Other predictors make the intervals wider for "
            f"{joined(f'{t} ({x:.1f} times)' for t, x in inflated.items())}.",
            "Drop or combine overlapping predictors, unless only predictions matter.",
        )


def _influential(fit: Subject) -> Iterator[Finding]:
    table = influence(fit, fit.at_hand)
    # In a model with hardly more rows than coefficients, every row is influential.
    worst = table["cooks_distance"][
        (table["cooks_distance"] > 1) & (table["std_resid"].abs() > 2)
    ].nlargest(5)
    if len(worst):
        yield Finding(
            "influential rows",
            "warning",
            f"Cook's distance is above 1 for row{'s' * (len(worst) > 1)} {listing(worst.index)}, "
            f"and reaches {worst.max():.3g}.",
            "Check those rows for errors, and see whether the conclusions hold without them.",
        )
