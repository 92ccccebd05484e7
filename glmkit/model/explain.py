"""Saying in the user's terms why a fit is unfinished, or a coefficient not estimable."""

from collections.abc import Iterator

import numpy as np

from glmkit._util.arrays import Array
from glmkit.errors import counted, joined
from glmkit.families.support import fractional
from glmkit.linalg.rows import MAIN, Rows
from glmkit.model.density import density_findings
from glmkit.model.findings import PERFECT_FIT, Finding
from glmkit.model.model import Model
from glmkit.model.state import FitState

_MOST_CAUSES = 5
# Weights that average more than this are unlikely to be meant as precisions.
_HEAVY = 5.0
# A residual is rounding error under this share of the largest response, and a solver's error under
# the second share of the responses' spread.
_ROUNDING = 1e-14
_UNSOLVED = 1e-10
# The residuals are worth a pass only if φ is under this, or a variance under this share of its
# estimate's square.
_SUSPECT = 1e-12


def findings(state: FitState) -> Iterator[Finding]:
    """All that the fit itself shows, but for separation."""
    model = state.model
    if state.status != "converged":
        yield _convergence(state)
    if model.aliased:
        yield aliasing(model)
    if model.family.shape_value == np.inf:
        yield Finding(
            "no overdispersion",
            "note",
            "The counts show no overdispersion: theta is infinite, and this is the Poisson fit.",
            'Use family="poisson".',
        )
    if model.family.shape_value == 0:
        yield Finding(
            "log series",
            "warning",
            "The positive counts are as overdispersed as they can be: theta is 0, and they follow "
            "the log series. The main intercept is infinite, but slopes and predictions hold.",
            "Look for a missing term, or for a few very large counts.",
        )
    yield from _weights(state)
    yield from density_findings(state)
    if model.likelihood.uses_pearson and state.df_resid <= 0:
        yield Finding(
            "saturated model",
            "serious",
            "The model has a coefficient for every row, so the dispersion and the standard errors "
            "cannot be estimated.",
            "Use fewer terms or more rows.",
        )
    elif _is_perfect(state):
        yield Finding(
            PERFECT_FIT,
            "serious",
            "The fit is essentially perfect: the residuals are rounding error, so the standard "
            "errors, p-values and intervals mean nothing.",
            f"See whether {model.response.name} was computed from the predictors.",
        )


def _is_perfect(state: FitState) -> bool:
    model = state.model
    if not (model.likelihood.uses_pearson and state.has_errors) or model.is_separated:
        return False
    is_sharp = model.covariance.diagonal() < _SUSPECT * state.solved().coef ** 2
    if not (model.dispersion < _SUSPECT or is_sharp.any()):
        return False

    def misses(rows: Rows) -> int:
        y = model.likelihood.modelled(rows.y)
        slack = _ROUNDING * np.abs(y).max() + _UNSOLVED * np.median(np.abs(y - np.median(y)))
        return int((~(np.abs(y - model.fitted(rows)) <= slack)).sum())

    return not state.rows().rows.sum(misses)


def aliasing(model: Model) -> Finding:
    """Each aliased column, and what determines it."""
    causes = []
    for part, aliases in model.aliases.items():
        names = model.spec.designs[part].names
        prefix = "" if part == MAIN else f"{part}: "
        for column, null in aliases.items():
            hidden = {column, 0} if model.absorbed else {column}  # the average effect is among them
            others = [names[at] for at in sorted(null.indices) if at not in hidden]
            others += ["the absorbed effects"] if model.absorbed else []
            cause = f"a linear combination of {joined(others, 6)}" if others else "0"
            where = model.mean_model.rows_in_words(part)
            where = "" if others and where == "every row" else f" on {where}"
            causes.append(f"{prefix}{names[column]} is {cause}{where}")
    if len(causes) > _MOST_CAUSES:
        causes[_MOST_CAUSES:] = [f"and {len(causes) - _MOST_CAUSES:,} more"]
    return Finding(
        "aliasing",
        "warning",
        f"Not estimable (aliased), and so dropped: {'; '.join(causes)}.",
        "Drop one of the dependent terms, or pool empty cells.",
    )


def limits(model: Model) -> Iterator[Finding]:
    """Of a penalised fit, in which only a free coefficient of another part can be infinite."""
    if names := model.sections.columns_where(np.isinf(model.estimates)):
        yield Finding(
            "separation",
            "serious",
            f"{joined(names)} has no finite estimate: the penalty leaves it free, and the "
            "likelihood is highest at its limit.",
            "Leave out that part, or penalise the term.",
        )


def _weights(state: FitState) -> Iterator[Finding]:
    """Where φ is fixed, a weight of w counts as w rows. Few users mean that."""
    model = state.model
    is_fixed = model.response.is_discrete and not model.family.estimates_dispersion
    has_weights = "weights" in model.spec.roles and not model.response.weighted_shares
    if not (has_weights and is_fixed and state.has_errors):
        return

    def totals(rows: Rows) -> Array:
        assert rows.weights is not None
        return np.array([rows.weights.sum(), fractional(rows.weights).sum()])

    total, fractions = state.rows().rows.sum(totals)
    if (mean := total / state.counts.used) <= _HEAVY or (fractions and state.is_robust):
        return
    evidence = (
        f"The weights average {mean:,.0f}, and each row counts as that many in the standard errors."
    )
    survey = "a survey's weights, pass them as sampling_weights="
    if fractions:
        yield Finding("kind of weights", "serious", evidence, f"If they are {survey}.")
    elif not state.is_robust:
        remedy = f"If they count repeated rows, pass them as freq_weights=. If they are {survey}."
        yield Finding("kind of weights", "warning", evidence, remedy)


def _convergence(state: FitState) -> Finding:
    if state.status == "at_boundary":
        return Finding(
            "optimum on the edge",
            "serious",
            "The optimum is on the edge (boundary) of the valid region: under the "
            f"{state.model.link.name} link some fitted means are at the limit of what the family "
            "allows. The estimates are the constrained optimum, but standard errors and p-values "
            "do not hold there.",
            "Consider the default link.",
        )
    remedy = "Raise max_iter." if state.status == "max_iter" else "Try another link or fewer terms."
    if state.method != "irls":
        remedy = (
            f'Raise max_iter, {"change step, " if state.options.step else ""}or use method="irls".'
        )
    steps = len(state.losses) - 1
    when = f" in {counted(steps, 'iteration')}" if steps else ""
    what = "estimates and standard errors" if state.has_errors else "estimates"
    return Finding(
        "no convergence",
        "serious",
        f"The fit did not converge{when}, so its {what} are not to be trusted.",
        remedy,
    )
