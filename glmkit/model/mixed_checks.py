"""What random effects and smooths cannot be fitted with."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from glmkit._util import limits
from glmkit._util.arrays import Array
from glmkit.errors import DataError, GlmkitError, LimitError, joined
from glmkit.formula.random import Grouping
from glmkit.likelihoods.base import Likelihood
from glmkit.linalg.basis import Basis
from glmkit.linalg.coded import CodedMatrix
from glmkit.linalg.rows import GROUPED, MAIN, Rows
from glmkit.model.frame import ModelFrame
from glmkit.model.options import Options
from glmkit.solvers.rank import find_rank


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
    _refuse_clashes(options, bool(spec.groupings))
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


def _refuse_clashes(options: Options, has_groups: bool) -> None:
    clashes = {
        "cov": (options.cov is not None, "the errors come from the marginal likelihood"),
        "cluster": (options.cluster is not None, "the errors come from the marginal likelihood"),
        "sampling_weights": (options.sampling_weights is not None, "a survey has no likelihood"),
        "strata": (options.strata is not None, "a survey has no likelihood"),
        "penalty": (options.penalty is not None, "they are a penalty of their own"),
        "firth": (options.firth, "they are a penalty of their own"),
        "method": (options.method != "irls", "they are fitted by penalised IRLS"),
        "start": (options.start is not None, "the fit starts from the one without them"),
    }
    what, other = "smooths", "write ns(x, df=4) for a curve with no penalty"
    if has_groups:
        what, other = "random effects", "leave out the random terms"
    for name, (is_given, why) in clashes.items():
        if is_given:
            raise GlmkitError(
                f"{name}= does not go with {what}, since {why}. Leave it out, or {other}."
            )


def _check_grouping(frame: ModelFrame, likelihood: Likelihood, grouping: Grouping) -> None:
    levels, terms = len(grouping.groups), joined(grouping.texts)
    width = sum(len(design.names) for design in frame.spec.designs.values())
    if grouping.size * width > limits.DENSE_CELLS:
        raise LimitError(
            f"{terms} has {grouping.size:,} effects, beside {width:,} coefficients; the limit on "
            f"their product is {limits.DENSE_CELLS:,}. Make a large factor a random effect too."
        )
    if "Intercept" in grouping.names and likelihood.is_linear and levels >= frame.counts.nobs:
        raise DataError(
            f"{grouping.name!r} has a level for every row, so {terms} cannot be told from the "
            "residuals. Group by a column whose levels have several rows, or leave it out."
        )
    for at, name in enumerate(grouping.names):
        if fixed := _fixed_twins(frame, grouping, at):
            what = "a coefficient" if name == "Intercept" else f"a coefficient of {name}"
            raise DataError(
                f"{' + '.join(fixed)} gives each level of {grouping.name!r} {what}, which leaves "
                f"nothing for {terms} to explain. Keep one or the other."
            )


def _fixed_twins(frame: ModelFrame, grouping: Grouping, at: int) -> list[str]:
    """The unpenalised terms that can stand in for any effects of one of the group's columns.

    One generic set of effects speaks for them all. It is added to the design, to be found aliased.
    """
    design, groupings, levels = frame.spec.design, frame.spec.groupings, len(grouping.groups)
    width, contrasts = design.basis.columns, design.basis.contrasts
    free = np.delete(np.arange(width + 1), [i for curve in design.curves for i in curve.wiggles])
    if len(free) <= levels:
        return []
    effects = np.zeros(sum(each.size for each in groupings))
    start = sum(each.size for each in groupings[: groupings.index(grouping)]) + at * levels
    effects[start : start + levels] = np.random.default_rng(0).normal(size=levels)

    def widened(rows: Rows) -> tuple[CodedMatrix, Array]:
        column = rows.matrices[GROUPED].dot(effects)[None]
        added = replace(CodedMatrix.ones(len(rows)), dense=column)
        return rows.matrices[MAIN].beside(added), rows.ones()

    if contrasts is not None:
        contrasts = sparse.csr_array(sparse.block_diag([contrasts, np.ones((1, 1))]))
    aliases = find_rank(frame.rows.map(widened), Basis(width + 1, contrasts).select(free)).aliases
    used = set(aliases[width].indices) if width in aliases else set()
    spans = design.layout.spans
    return [design.text(term) for term in spans if term and not used.isdisjoint(spans[term])]
