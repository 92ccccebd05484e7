"""Whether an ordinal model's slopes are the same at every threshold: a score test for each term."""

from dataclasses import replace

import numpy as np
from scipy import sparse, special

from glmkit.errors import joined
from glmkit.inference.dependence import is_sampled
from glmkit.likelihoods.ordinal import FisherOrdinal
from glmkit.linalg.cholesky import Cholesky
from glmkit.linalg.rows import MAIN
from glmkit.links import Logit
from glmkit.model.findings import Finding
from glmkit.model.model import Model
from glmkit.model.state import FitState
from glmkit.tables.table import p_value

_MOST_COEFFICIENTS = 2000


def assumption(model: Model) -> str:
    """Its name under the model's link."""
    return "proportional odds" if isinstance(model.link, Logit) else "parallel slopes"


def parallel_slopes(fit: FitState, chance: float) -> list[Finding] | None:
    """A finding for the terms that fail, which a right model gives with this chance.

    None if there is no test.
    """
    if not (fit.has_errors and (tests := _score_tests(fit))):
        return None
    failing = [f"{term} (p {_equals(p)})" for term, p in tests.items() if p < chance / len(tests)]
    if not failing:
        return []
    first = 'Compare the fit with family="multinomial", or fit'
    if fit.model.spec.is_mixed:  # which that family cannot be
        first = "Fit"
    caveat = " The test ignores the clusters, so it may overstate this." if fit.clusters else ""
    finding = Finding(
        f"{assumption(fit.model)} fails",
        "note" if fit.is_robust else "warning",  # the test takes the rows as independent
        f"The effect differs from one threshold to another for {joined(failing)}, so one "
        f"coefficient only averages it.{caveat}",
        f'{first} family="bernoulli" at each threshold.',
    )
    return [finding]


def _equals(p: float) -> str:
    return text.replace("<", "< ") if "<" in (text := p_value(p)) else f"= {text}"


def _score_tests(fit: FitState) -> dict[str, float]:
    """The thresholds get the main design, and the scores of their slopes should be near 0.

    Random effects and the wiggles of smooths are held. They move all thresholds alike, so they say
    little of how the thresholds differ.
    """
    model = fit.model
    part, basis = model.mean_model.intercept_part, model.stack.bases[MAIN]
    count = len(model.stack.predictors) - 1
    if part is None or model.is_separated or not 1 < count < _MOST_COEFFICIENTS / (basis.rank + 1):
        return {}
    solution = fit.solved()
    transform = sparse.hstack([sparse.eye_array(basis.columns, 1), basis.as_matrix], format="csc")
    wide = replace(basis, transform=transform, mixed=tuple(at + 1 for at in basis.mixed))
    stack = model.stack.with_basis(part, wide)
    rows = solution.objective.rows if model.spec.is_mixed else fit.rows().rows
    rows = rows.map(
        lambda rows: replace(rows, matrices={**rows.matrices, part: rows.matrices[MAIN]})
    )
    fitted = np.append(np.arange(basis.rank), [span.start for span in stack.spans[1:]])
    coef = np.zeros(stack.size)
    coef[fitted] = solution.coef
    fisher = FisherOrdinal(model.link, model.family, count + 1)
    objective = replace(solution.objective, rows=rows, stack=stack, likelihood=fisher)
    at_fit = objective.evaluate(coef, "expected")
    if at_fit is None or at_fit.information is None:
        return {}
    # The first threshold's slopes are the main part's. One step frees all the others at once, so
    # that a term which fails does not drag the rest with it.
    starts = [span.start for span in stack.spans[2:]]
    free = np.union1d(fitted, np.arange(starts[0], stack.size))
    wiggles = [at for curve in model.spec.design.curves for at in curve.wiggles]
    held = np.flatnonzero(np.isin(wide.own_columns, wiggles))
    free = np.setdiff1d(free, np.append(held - 1, np.add.outer(starts, held)))
    if (factor := Cholesky.of(at_fit.information[np.ix_(free, free)])) is None:
        return {}
    step, covariance = factor.solve(at_fit.score[free]), factor.inverse()
    if is_sampled(fit.rows()):  # a weighted score varies as the square of its weight
        squared = rows.map(lambda rows: replace(rows, frequencies=rows.copies**2))
        meat = replace(objective, rows=squared).evaluate(coef, "expected")
        if meat is None or meat.information is None:
            return {}
        covariance = covariance @ meat.information[np.ix_(free, free)] @ covariance
    tests, design = {}, model.spec.design
    for term in design.ordered_terms:
        own = np.flatnonzero(np.isin(wide.own_columns, design.layout.spans[term]))
        own = np.setdiff1d(own, held)
        at = np.searchsorted(free, np.add.outer(starts, own).ravel())
        if len(at) and (spread := Cholesky.of(covariance[np.ix_(at, at)])) is not None:
            statistic = step[at] @ spread.solve(step[at])
            tests[":".join(term)] = float(special.chdtrc(len(at), statistic))
    return tests
