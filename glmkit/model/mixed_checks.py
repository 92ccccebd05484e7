"""What random effects and smooths cannot be fitted with, and what a reader must know of them."""

import math
from collections.abc import Collection, Iterator

from glmkit._util import limits
from glmkit.errors import DataError, GlmkitError, LimitError, joined
from glmkit.families.support import ResponseKind
from glmkit.formula.design import Design
from glmkit.formula.random import Grouping
from glmkit.likelihoods.base import Likelihood
from glmkit.model.findings import Finding
from glmkit.model.frame import ModelFrame
from glmkit.model.options import Options
from glmkit.model.random import components_of
from glmkit.model.state import FitState

_ENOUGH_LEVELS = 5
# With fewer yes-or-no outcomes than this for each random effect, the bias is a tenth or more.
_ENOUGH_OUTCOMES = 5


def require_estimable(frame: ModelFrame, options: Options) -> None:
    """Refuse, with the reason, what has no meaning or no marginal likelihood."""
    spec, likelihood = frame.spec, frame.mean_model
    assert isinstance(likelihood, Likelihood)
    what = "random effects" if spec.groupings else "smooths"
    if likelihood.by_class:
        raise GlmkitError(
            f"The {likelihood.title} family has a linear predictor for each class, and {what} "
            "need a single one. Fit one class against the others, or write ns(x, df=4) for a curve "
            "and pass cluster= for groups."
        )
    clashes = {
        "cov": (options.cov is not None, "the errors come from the marginal likelihood"),
        "cluster": (options.cluster is not None, "the errors come from the marginal likelihood"),
        "penalty": (options.penalty is not None, "they are a penalty of their own"),
        "firth": (options.firth, "they are a penalty of their own"),
        "method": (options.method != "irls", "they are fitted by penalised IRLS"),
        "start": (options.start is not None, "the fit starts from the one without them"),
    }
    for name, (is_given, why) in clashes.items():
        if is_given:
            other = (
                "(1 | g) allows for clusters" if spec.groupings else "ns(x, df=4) has no penalty"
            )
            raise GlmkitError(
                f"{name}= does not go with {what}, since {why}. Leave it out; {other}."
            )
    if spec.design.curves and options.reml is False:
        raise GlmkitError("A smooth is always chosen by REML. Leave out reml=False.")
    if len(spec.design.curves) > limits.SMOOTH_CURVES:
        raise LimitError(
            f"The smooths have {len(spec.design.curves):,} curves; the limit is "
            f"{limits.SMOOTH_CURVES}. Pool the levels of by=, or write s(x) + (x | g)."
        )
    if spec.groupings and not likelihood.family.has_density:
        raise GlmkitError(
            f"Random effects are integrated out of a likelihood, and the {likelihood.title} family "
            'has none. For overdispersion, use family="negative_binomial", or add an effect for '
            'each row, (1 | row), to a "poisson" or "binomial" model. Or pass cluster=.'
        )
    for grouping in spec.groupings:
        _check_grouping(frame, likelihood, grouping)


def _check_grouping(frame: ModelFrame, likelihood: Likelihood, grouping: Grouping) -> None:
    levels, terms = len(grouping.groups), joined(grouping.texts)
    width = sum(len(design.names) for design in frame.spec.designs.values())
    if grouping.size * width > limits.DENSE_CELLS:
        raise LimitError(
            f"{terms} has {grouping.size:,} effects, beside {width:,} coefficients; the limit on "
            f"their product is {limits.DENSE_CELLS:,}. Make a large factor a random effect too."
        )
    if "Intercept" not in grouping.names:
        return
    if likelihood.is_linear and levels >= frame.counts.nobs:
        raise DataError(
            f"{grouping.name!r} has a level for every row, so {terms} cannot be told from the "
            "residuals. Group by a column whose levels have several rows, or leave it out."
        )
    if (fixed := _fixed_twin(frame.spec.design, grouping)) is not None:
        raise DataError(
            f"{fixed} gives each level of {grouping.name!r} a coefficient, which leaves nothing "
            f"for {terms} to explain. Keep one or the other."
        )


def _fixed_twin(design: Design, grouping: Grouping) -> str | None:
    expressions = grouping.groups.expressions
    if any(each.names != [each.name] for each in expressions):
        return None
    for term in design.terms:
        factors = [design.factors[name] for name in term]
        is_same = sorted(design.inputs(term)) == sorted(each.name for each in expressions)
        if is_same and math.prod(len(f.levels or ()) for f in factors) == math.prod(
            len(factor.levels) for factor in grouping.groups.factors
        ):
            return ":".join(term)
    return None


def mixed_findings(fit: FitState, flat: Collection[int]) -> Iterator[Finding]:
    """`flat` has the components whose variances the data does not determine."""
    random, groupings = fit.model.random, fit.model.spec.groupings
    if random is None:
        return
    components = list(components_of(groupings))
    for (grouping, block, component), rank in zip(components, random.ranks(), strict=True):
        if rank < component.width and fit.converged:
            yield _on_boundary(fit, grouping, block, rank)
    if flat and fit.converged:
        terms = dict.fromkeys(text for at in flat for text in components[at][0].texts)
        yield Finding(
            "variances not identified",
            "serious",
            f"The data cannot tell the variances of {joined(terms)} from each other or from the "
            "residual one. Other values fit as well, and the intervals do not hold.",
            "Leave out a group that repeats another, or a slope that does not vary within groups.",
        )
    for grouping in groupings:
        if (levels := len(grouping.groups)) < _ENOUGH_LEVELS:
            yield Finding(
                "too few groups",
                "warning",
                f"{grouping.name!r} has only {levels} levels, which say little of how levels vary, "
                "so the errors of what differs between them are uncertain too.",
                f"If nothing else in the model is constant within them, write "
                f"{':'.join(f'C({each.text})' for each in grouping.groups.expressions)} instead.",
            )
    yield from _laplace_bias(fit)


def _on_boundary(fit: FitState, grouping: Grouping, block: slice, rank: int) -> Finding:
    assert fit.model.random is not None
    names, group = grouping.names[block], grouping.groups.text
    term = next(at for at, t in enumerate(grouping.terms) if names[0] in t.design.names)
    design, text = grouping.terms[term].design, grouping.texts[term]
    if rank == 0:
        what = "variance" if len(names) == 1 else "variances"
        evidence = (
            f"The {what} of {joined(names)} among the levels of {grouping.name!r} "
            f"{'is' if len(names) == 1 else 'are'} estimated as exactly 0: they differ no more "
            "than chance would make them."
        )
        rest = [
            t
            for t in design.terms
            if not {design.names[at] for at in design.layout.spans[t]} <= set(names)
        ]
        remedy = f"The fit is the same without {text}."
        if rest and len(rest) < len(design.terms):
            remedy = (
                f"The fit is the same with {grouping.term_text(design.with_terms(rest), False)}."
            )
        elif rest:
            remedy = f"Try (1 | {group}) + (1 | {group}:{design.text(design.terms[-1])})."
        return Finding("zero variance", "note", evidence, remedy)
    at = [(each, own) for each, own, _ in components_of(fit.model.spec.groupings)].index(
        (grouping, block)
    )
    evidence = (
        f"The effects of {joined(names)} among the levels of {grouping.name!r} vary in only {rank} "
        f"of their {len(names)} directions, so their covariance is singular."
    )
    if len(names) == 2:
        sign = "-" if fit.model.random.covariances[at][0, 1] < 0 else "+"
        evidence = (
            f"The correlation of {joined(names)} among the levels of {grouping.name!r} is "
            f"estimated as exactly {sign}1, so the levels differ in only one way."
        )
    simpler = [grouping.term_text(design, False)]
    if design.terms[:-1]:
        simpler.append(grouping.term_text(design.with_terms(design.terms[:-1]), True))
    remedy = f"The fit is valid, but simpler than {text} are {joined(simpler)}."
    return Finding("singular covariance", "note", evidence, remedy)


def _laplace_bias(fit: FitState) -> Iterator[Finding]:
    model = fit.model
    assert model.random is not None
    if model.likelihood.response_kind not in (ResponseKind.BINARY, ResponseKind.ORDERED):
        return
    outcomes = fit.rows().rows.sum(lambda rows: rows.total_weights.sum())
    outcomes *= max(len(model.response.classes) - 1, 1)
    ranks = zip(components_of(model.spec.groupings), model.random.ranks(), strict=True)
    varying = dict.fromkeys(grouping for (grouping, _, _), rank in ranks if rank)
    for grouping in varying:
        if outcomes < _ENOUGH_OUTCOMES * grouping.size:
            each = fit.counts.nobs / len(grouping.groups)
            yield Finding(
                "Laplace's approximation is biased",
                "warning",
                f"{grouping.name!r} has {each:.2g} rows a level. With so few yes-or-no outcomes, "
                "Laplace's approximation is biased: as a rule the variance comes out too small, "
                "and the coefficients too near 0, but it can also be far too large.",
                f"For effects averaged over the levels, leave out {joined(grouping.texts)} and "
                "pass cluster=.",
            )
