"""Findings about a fit, with evidence and remedies. docs/inference.md gives the rules."""

from collections.abc import Iterable
from dataclasses import replace
from typing import get_args

import numpy as np
import pandas as pd
from scipy import special

from glmkit._util.arrays import Array
from glmkit.errors import GlmkitError, counted, joined, listing
from glmkit.inference.collinearity import vif
from glmkit.inference.dependence import is_sampled
from glmkit.inference.group_checks import outlying_levels, varying_slopes
from glmkit.inference.missing import telling_missing_values
from glmkit.inference.overdispersion import overdispersion
from glmkit.inference.parallel import assumption, parallel_slopes
from glmkit.inference.quality import Outcomes
from glmkit.inference.rowwise import influence, penalized_df
from glmkit.inference.smooth_checks import tied_ends, too_few_knots
from glmkit.inference.working import Working
from glmkit.inference.zeros import chance_of_zero
from glmkit.likelihoods.dispersion import DISPERSION
from glmkit.linalg.rows import MAIN, Rows, product
from glmkit.model.findings import Finding, Severity
from glmkit.model.options import allows_firth
from glmkit.model.state import FitState
from glmkit.tables.table import Table, wrapped

#: A finding needs evidence that would be this rare under a right model.
CHANCE = 0.001
_EXCESS_ZEROS = 1.05
# So many zeros too many are never a finding, however few are due.
_SPARE_ZEROS = 2
_EVENTS_PER_COEFFICIENT = 5
_INFLATED = np.sqrt(10)
# An influential row is past both this Cook's distance and this standardized residual.
_FAR = 1
_OUTLYING = 2
# A dispersion's information is often estimated by squared scores, which inflates the distances.
_FAR_IN_DISPERSION = 10
_MOST_ROWS_NAMED = 5
# Nobody reads a coefficient for each of so many levels.
_MANY_LEVELS = 200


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
    working = Working.of(fit) if fit.model.spec.is_mixed else None
    # Each gives None if it does not apply.
    results = {
        "non-convergence": [],
        "separation": [] if fit.has_errors else None,
        "aliasing": [] if fit.has_errors else None,
        "overdispersion": overdispersion(fit, outcomes, CHANCE),
        "excess zeros": _zeros(fit, outcomes, working),
        "too few events": _events(fit),
        "too few clusters": [] if fit.clusters else None,
        "collinearity": _collinearity(fit),
        "influential rows": _influential(fit),
        "telling missing values": telling_missing_values(fit, CHANCE),
        f"a failure of {assumption(fit.model)}": parallel_slopes(fit, CHANCE),
    }
    if working is not None:
        results |= {
            "too few knots": too_few_knots(fit, working, CHANCE),
            "tied ends of a cycle": tied_ends(fit),
            "outlying groups": outlying_levels(working, CHANCE),
            "slopes that vary by group": varying_slopes(working, CHANCE),
        }
    found = [finding for result in results.values() for finding in result or ()]
    table = as_table(fit, [*fit.findings, *found, *_many_levels(fit)], fit.sample_notes)
    table.attrs["checked"] = tuple(name for name, result in results.items() if result is not None)
    return table


def as_table(fit: FitState, found: Iterable[Finding], notes: Iterable[str] = ()) -> Findings:
    """Ranked by severity."""
    ranked = sorted(found, key=lambda finding: get_args(Severity).index(finding.severity))
    table = Findings(pd.DataFrame(ranked, columns=["finding", "severity", "evidence", "remedy"]))
    table.attrs = {"notes": tuple(notes)}
    if fit.model.response.is_classifier:
        table.attrs["outcome"] = fit.model.describe({})
    return table


def _zeros(fit: FitState, outcomes: Outcomes, working: Working | None) -> list[Finding] | None:
    model = fit.model
    if model.response.is_classifier or not model.response.is_discrete:
        return None
    try:
        chance = chance_of_zero(model, working, outcomes.rows)
    except GlmkitError:  # the family has no distribution function
        return None
    is_zero = outcomes.y == 0
    seen, due = outcomes.frequency @ is_zero, outcomes.frequency @ chance
    variance = outcomes.dependence.variance(chance * (1 - chance), is_zero - chance)
    if seen > _EXCESS_ZEROS * due and seen - due > _SPARE_ZEROS - special.ndtri(CHANCE) * np.sqrt(
        variance
    ):
        remedy = (
            'Pass zero_inflation="~ 1" or hurdle="~ 1", with the terms that may explain the zeros.'
        )
        if model.absorbed is not None:
            remedy = (
                "Absorbed factors allow no zero part. Read this as a model of the mean, with "
                'robust errors, and model the zeros apart with family="bernoulli".'
            )
        elif model.family.shape_name is None:
            remedy = f'Try family="negative_binomial" first. If zeros remain, p{remedy[1:]}'
        evidence = f"{seen:,.0f} responses are 0, where the model expects {due:,.0f}."
        if is_sampled(outcomes.frame):
            total = outcomes.frequency.sum()
            evidence = (
                f"A weighted {seen / total:.1%} of the responses are 0, where the model expects "
                f"{due / total:.1%}."
            )
        return [Finding("excess zeros", "warning", evidence, remedy)]
    return []


def _events(fit: FitState) -> list[Finding] | None:
    model = fit.model
    if not (model.response.is_discrete and model.family.has_density and model.has_errors):
        return None
    if model.mean_model.intercept_part is not None:
        return None

    frame = fit.rows()

    def totals(rows: Rows) -> Array:
        # Where φ is fixed, a weight multiplies the log density just as a frequency does.
        repeats = product(None if is_sampled(frame) else rows.frequencies, rows.weights)
        return model.response.outcome_totals(replace(rows, frequencies=repeats))

    rarest = frame.rows.sum(totals).min()
    design = model.spec.design
    slopes = len(design.names) - len(model.aliases.get(MAIN, ())) - design.has_intercept
    slopes -= round(penalized_df(model))
    if rarest < _EVENTS_PER_COEFFICIENT * slopes:
        firth = " or firth=True" if allows_firth(model.likelihood) and not fit.options.firth else ""
        remedy = f"Use fewer terms{firth}{'' if fit.is_robust else ', and profile intervals'}."
        if model.spec.every_group or model.spec.is_mixed or fit.options.is_survey:
            remedy = "Use fewer terms."
        return [
            Finding(
                "too few events",
                "note" if fit.options.firth else "warning",
                f"The rarest outcome occurs {counted(rarest, 'time')} for "
                f"{counted(slopes, 'coefficient')}: under {_EVENTS_PER_COEFFICIENT} each.",
                remedy,
            )
        ]
    return []


def _collinearity(fit: FitState) -> list[Finding] | None:
    by_part = [_inflated(fit, part) for part in fit.model.spec.designs]
    if not (inflated := [term for terms in by_part for term in terms or ()]):
        return None if all(terms is None for terms in by_part) else []
    evidence = f"Other predictors make the intervals wider for {joined(inflated)}."
    remedy = "Drop or combine overlapping predictors, unless only predictions matter."
    if fit.model.absorbed is not None:
        evidence = evidence.replace("predictors", "predictors and the absorbed factors", 1)
        remedy += " Only what varies within the absorbed levels informs a coefficient."
    return [Finding("collinearity", "warning", evidence, remedy)]


def _inflated(fit: FitState, part: str) -> list[str] | None:
    design = fit.model.spec.designs[part]
    try:
        inflation = vif(fit, part)["se_inflation"]
    except (GlmkitError, np.linalg.LinAlgError):
        return None
    # Powers and interactions of one variable are collinear by construction, and harmlessly.
    inputs = {":".join(term): design.inputs(term) for term in design.ordered_terms}
    uses = pd.Series([v for names in inputs.values() for v in names], dtype=object).value_counts()
    return [
        f"{term}{_in_part(part)} ({times:.1f} times)"
        for term, times in inflation.items()
        if times > _INFLATED and all(uses[name] == 1 for name in inputs[term])
    ]


def _in_part(part: str) -> str:
    return "" if part == MAIN else f" in the {part} part"


def _many_levels(fit: FitState) -> list[Finding]:
    """Factors that could be absorbed as they stand."""
    spec, likelihood, design = fit.model.spec, fit.model.likelihood, fit.model.spec.design
    has_one_predictor = len(likelihood.predictors) == 1 or likelihood.is_shape_orthogonal
    if not has_one_predictor or len(spec.designs) > 1 or spec.response.is_vector:
        return []
    if spec.is_mixed or not fit.has_errors or fit.options.firth or fit.method != "irls":
        return []
    findings = []
    for name, factor in design.factors.items():
        count = len(factor.levels or ())
        if count >= _MANY_LEVELS and [term for term in design.terms if name in term] == [(name,)]:
            evidence = f"{name} has {count:,} levels, whose coefficients fill the table."
            remedy = (
                "If it only identifies units, absorb it: move it "
                f'after a bar, as in "y ~ x | {factor.expression.text}". The other estimates stay '
                "the same, and the fit is quicker."
            )
            findings.append(Finding("many levels", "note", evidence, remedy))
    return findings


def _influential(fit: FitState) -> list[Finding]:
    model, sentences = fit.model, []
    others = (s for s in model.sections.each if s.part != MAIN and s.design is not None)
    for part in [MAIN, *(s.part for s in others if np.isfinite(model.estimates[s.rows]).any())]:
        table = influence(fit, fit.at_hand, part, on_slopes=True)
        far = _FAR_IN_DISPERSION if part == DISPERSION else _FAR
        # In a model with hardly more rows than coefficients, every row is influential.
        is_extreme = (table["cooks_distance"] > far) & (table["std_resid"].abs() > _OUTLYING)
        if len(worst := table["cooks_distance"][is_extreme].nlargest(_MOST_ROWS_NAMED)):
            which, about = _in_part(part), ""
            if model.absorbed is not None:
                which, about = " for the table's coefficients alone", "about "
            sentences.append(
                f"Cook's distance{which} is above {far} for "
                f"row{'s' if len(worst) > 1 else ''} {listing(worst.index)}, and reaches "
                f"{about}{worst.max():.3g}."
            )
    remedy = "Check those rows for errors, and see whether the conclusions hold without them."
    return (
        [Finding("influential rows", "warning", " ".join(sentences), remedy)] if sentences else []
    )
