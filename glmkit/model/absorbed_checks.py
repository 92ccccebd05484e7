"""What absorbed factors cannot be fitted with, and what a reader must know of such a fit."""

from collections.abc import Iterator

import numpy as np

from glmkit._util import limits
from glmkit.errors import GlmkitError, LimitError, counted, joined
from glmkit.families.support import ResponseKind
from glmkit.formula.absorbed import absorbed_name
from glmkit.likelihoods.base import Likelihood
from glmkit.linalg.rows import Rows, scaled
from glmkit.model.findings import Finding
from glmkit.model.frame import ModelFrame
from glmkit.model.options import Options
from glmkit.model.state import FitState

# With T yes-or-no outcomes for each effect, a coefficient is too large by about 1/(T − 1).
_ENOUGH_OUTCOMES = 20


def require_absorbable(frame: ModelFrame, options: Options) -> None:
    """Refuse, with the reason, what one weighted projection cannot serve."""
    spec, likelihood = frame.spec, frame.mean_model
    assert isinstance(likelihood, Likelihood)
    instead = f"Write C({spec.absorbed[-1].text}) before the bar instead, if it has few levels."
    has_others = len(likelihood.predictors) > 1 and not likelihood.is_shape_orthogonal
    if has_others or len(spec.designs) > 1 or likelihood.response_kind.is_vector:
        family = likelihood.family
        if len(spec.designs) == 1 and family.needs_shape and not likelihood.response_kind.is_vector:
            instead = f"Give the {family.shape_name}, or use a quasi family. {instead}"
        raise GlmkitError(
            f"Factors can be absorbed only in a model with one linear predictor, and this "
            f"{likelihood.title} model has several. {instead}"
        )
    clashes = {
        "A random effect or a smooth": spec.is_mixed,
        "penalty=": options.penalty is not None,
        "firth=": options.firth,
        "method=": options.method != "irls",
        "start=": options.start is not None,
    }
    for name, is_given in clashes.items():
        if is_given:
            raise GlmkitError(
                f"{name} does not go with absorbed factors, which need plain IRLS. {instead}"
            )
    levels, width = sum(map(len, spec.absorbed)), len(spec.design.names) - 1
    if levels * width > limits.DENSE_CELLS:
        raise LimitError(
            f"There are {levels:,} absorbed levels and {width:,} coefficients; the limit on their "
            f"product is {limits.DENSE_CELLS:,}. Absorb the large factors before the bar too."
        )


def absorbed_findings(fit: FitState, in_extreme_levels: int) -> Iterator[Finding]:
    """`in_extreme_levels` counts the rows that were left out for their level alone."""
    model, absorbed = fit.model, fit.model.absorbed
    assert absorbed is not None
    if in_extreme_levels:
        counts = [int((~used).sum()) for used in absorbed.split(absorbed.is_used)]
        pairs = zip(model.spec.absorbed, counts, strict=True)
        levels = joined(f"{counted(n, 'level')} of {absorbed_name(each)}" for each, n in pairs if n)
        yield Finding(
            "levels left out",
            "note",
            f"Left out: {counted(in_extreme_levels, 'row')} in {levels}. In such a level, "
            f"{model.response.name} is at one extreme on every row, so its effect is infinite.",
            "They say nothing of the coefficients, which are the same without them.",
        )
    if others := fit.counts.separated - in_extreme_levels:
        names = model.sections.columns_where(np.isinf(model.estimates))
        cause = f"{joined(names)} and the absorbed effects" if names else "the absorbed effects"
        ending = "The coefficients are those of the other rows."
        if names:
            verb = "is" if len(names) == 1 else "are"
            ending = f"So {joined(names)} {verb} infinite, with no standard error or p-value."
        yield Finding(
            "separation",
            "serious" if names else "note",
            f"Separation: {cause} together predict {model.response.name} perfectly in "
            f"{counted(others, 'row')}, now left out. {ending}",
            "Pool levels or drop the term." if names else "Nothing needs to be done.",
        )
    if fit.status == "hit_boundary":
        yield Finding(
            "optimum on the edge",
            "serious",
            f"Under the {model.link.name} link, some fitted means reached the limit of what the "
            "family allows, and a fit with absorbed factors stops there.",
            "Use the default link, or write the factors before the bar, with C().",
        )
    if not absorbed.is_rank_exact:
        yield Finding(
            "effects counted from above",
            "note",
            f"At most {absorbed.rank:,} absorbed effects can be told apart. Counting them exactly "
            "would take too long, so the residual degrees of freedom may be too few.",
            "Nothing needs to be done: it makes the errors slightly cautious.",
        )
    yield from _incidental_bias(fit)


def _counts_outcomes(fit: FitState) -> bool:
    """A quasi-likelihood may be given shares instead, which have no such bias."""
    likelihood = fit.model.likelihood

    def shares(rows: Rows) -> int:
        events = scaled(likelihood.modelled(rows.y), rows.trials)
        return int(np.count_nonzero(~np.isclose(events, np.round(events))))

    return fit.model.family.has_density or not fit.rows().rows.sum(shares)


def _incidental_bias(fit: FitState) -> Iterator[Finding]:
    """Each effect is estimated from its own few rows, and its error spreads to the rest."""
    model, absorbed = fit.model, fit.model.absorbed
    assert absorbed is not None
    name = absorbed_name(model.spec.absorbed[0])
    if model.likelihood.response_kind is ResponseKind.BINARY or model.mean_model.takes_trials:
        each = fit.rows().rows.sum(lambda rows: rows.repeats.sum()) / absorbed.rank
        if each < _ENOUGH_OUTCOMES and len(model.estimates) and _counts_outcomes(fit):
            size = f"by about {1 / (each - 1):.0%}" if each > 2.5 else "to about twice their size"
            yield Finding(
                "few rows for each effect",
                "serious" if each < _ENOUGH_OUTCOMES / 2 else "warning",
                f"There are only {each:.2g} yes-or-no outcomes for each absorbed effect, so the "
                f"coefficients are biased away from 0, {size}. On matched pairs, the odds ratio is "
                "squared.",
                f"Write (1 | {name.replace('^', ':')}) instead, or absorb it with "
                'family="gaussian" or "poisson" and cluster=, which have no such bias.',
            )
    elif model.constants and fit.counts.nobs < _ENOUGH_OUTCOMES * absorbed.rank:
        yield Finding(
            "few rows for each effect",
            "warning",
            f"There are only {fit.counts.nobs / absorbed.rank:.2g} rows for each absorbed effect, "
            f"which takes up some of their spread. So {model.family.shape_name} is too large, and "
            "model-based errors are too small.",
            'Use family="poisson" with cluster=.',
        )
