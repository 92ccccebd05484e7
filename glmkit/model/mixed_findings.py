"""What a reader must know of the estimated random effects and curves."""

from collections.abc import Collection, Iterator

import numpy as np

from glmkit._util.arrays import Array
from glmkit.errors import joined
from glmkit.families.support import ResponseKind
from glmkit.formula.design import Design
from glmkit.formula.random import Grouping, Varying
from glmkit.linalg.rows import GROUPED, Rows
from glmkit.linalg.whitening import triangles
from glmkit.model.findings import Finding
from glmkit.model.random import RandomEffects, components_of
from glmkit.model.state import FitState

_ENOUGH_LEVELS = 5
# With fewer yes-or-no outcomes than this for each random effect, the variance is a tenth or more
# from the one that exact integration gives.
_ENOUGH_OUTCOMES = 5
# Effects this wide make most levels all yes or all no, whose likelihood is far from normal.
_SATURATING = 5.0
# Past this share of such levels, a variance or a coefficient is often a tenth or more off.
_MOST_ONE_SIDED = 0.5
_BIASED = (
    "Laplace's approximation is biased: the variance and the coefficients can be a tenth or more "
    "off, either way."
)


def mixed_findings(fit: FitState, flat: Collection[int]) -> Iterator[Finding]:
    """`flat` has the components whose variances the data does not determine."""
    random, groupings = fit.model.random, fit.model.spec.groupings
    yield from _curves_without_levels(fit.model.spec.design)
    if random is None:
        return
    if fit.converged:
        yield from _on_boundary(groupings, random)
        if flat:
            owners = [grouping for grouping, _, _ in components_of(groupings)]
            yield _not_identified([owners[at] for at in flat])
    yield from (_too_few(each) for each in groupings if len(each.groups) < _ENOUGH_LEVELS)
    yield from _laplace_bias(fit, random)


def _curves_without_levels(design: Design) -> Iterator[Finding]:
    for term in dict.fromkeys(curve.term for curve in design.curves if curve.level is not None):
        by = set(design.inputs(term[1:]))
        smooths = {curve.term for curve in design.curves}
        if not any(by <= set(design.inputs(t)) for t in design.terms if t not in smooths):
            yield Finding(
                "curves with no levels",
                "warning",
                f"The curves of {design.text(term)} only bend round a common level: nothing in the "
                f"model lets the levels of {term[1]!r} differ on average.",
                f"Add {design.text(term[1:])} to the formula.",
            )


def _on_boundary(groupings: tuple[Grouping, ...], random: RandomEffects) -> Iterator[Finding]:
    estimates = zip(components_of(groupings), random.ranks(), random.covariances, strict=True)
    for (grouping, block, component), rank, covariance in estimates:
        names = grouping.names[block]
        term = next(each for each in grouping.terms if names[0] in each.design.names)
        if rank == 0:
            yield _zero_variance(grouping, term, names)
        elif rank < component.width:
            yield _singular(grouping, term, rank, covariance)


def _zero_variance(grouping: Grouping, term: Varying, names: list[str]) -> Finding:
    noun, verb = ("variance", "is") if len(names) == 1 else ("variances", "are")
    evidence = (
        f"The {noun} of {joined(names)} among the levels of {grouping.name!r} {verb} estimated "
        "as exactly 0: they differ no more than chance would make them."
    )
    return Finding("zero variance", "note", evidence, _without(grouping, term, names))


def _without(grouping: Grouping, term: Varying, names: list[str]) -> str:
    """How to write the term with no effects for these columns."""
    design, group = term.design, grouping.groups.text
    if names == list(design.names):
        return f"The fit is the same without {grouping.term_text(*term)}."
    spans = design.layout.spans
    owner = next(each for each in design.terms if design.names.index(names[0]) in spans[each])
    if len(spans[owner]) > 1:  # one column of a factor or a basis cannot be left out alone
        return f"The fit is valid. {design.text(owner)} may not need to vary by {group}."
    rest = design.with_terms([each for each in design.terms if each != owner])
    if len(rest.names) != len(design.names) - 1:  # a factor would take the column's place
        return "The fit is valid, and needs no change."
    return f"The fit is the same with {grouping.term_text(rest, False)}."


def _singular(grouping: Grouping, term: Varying, rank: int, covariance: Array) -> Finding:
    design = term.design
    subject = f"of {joined(design.names)} among the levels of {grouping.name!r}"
    if len(covariance) == 2:
        evidence = (
            f"The correlation {subject} is estimated as exactly "
            f"{'-' if covariance[0, 1] < 0 else '+'}1, so the levels differ in only one way."
        )
    else:
        evidence = (
            f"The effects {subject} vary in only {rank} of their {len(covariance)} directions, "
            "so their covariance is singular."
        )
    simpler = [grouping.term_text(design, False)]
    if len(design.terms) > 1:
        simpler.append(grouping.term_text(design.with_terms(design.terms[:-1]), True))
    remedy = (
        f"The fit is valid. For a simpler one, write {' or '.join(simpler)} in place of "
        f"{grouping.term_text(*term)}."
    )
    return Finding("singular covariance", "note", evidence, remedy)


def _not_identified(groupings: list[Grouping]) -> Finding:
    terms = dict.fromkeys(text for grouping in groupings for text in grouping.texts)
    return Finding(
        "variances not identified",
        "serious",
        f"The data cannot tell the variances of {joined(terms)} from each other or from the "
        "rest of the model. Other values fit as well, and the intervals do not hold.",
        "Leave out a group that repeats another, or a slope that does not vary within groups.",
    )


def _too_few(grouping: Grouping) -> Finding:
    fixed = ":".join(f"C({each.text})" for each in grouping.groups.expressions)
    terms = dict.fromkeys(
        f"{term.design.text(each)}:{fixed}" if each else fixed
        for term in grouping.terms
        for each in term.design.terms
    )
    return Finding(
        "too few groups",
        "warning",
        f"{grouping.name!r} has only {len(grouping.groups)} levels, which say little of how "
        "levels vary, so the errors of what differs between them are uncertain too.",
        f"If nothing else in the model is constant within them, write {' + '.join(terms)} in "
        f"place of {' + '.join(grouping.texts)}.",
    )


def _laplace_bias(fit: FitState, random: RandomEffects) -> Iterator[Finding]:
    model = fit.model
    if model.likelihood.response_kind not in (ResponseKind.BINARY, ResponseKind.ORDERED):
        return
    outcomes = fit.rows().rows.sum(lambda rows: rows.total_weights.sum())
    outcomes *= max(len(model.response.classes) - 1, 1)
    for grouping, deviation in _deviations(fit, random).items():
        if deviation > _SATURATING:
            evidence = (
                f"The effects of {grouping.name!r} add a standard deviation of {deviation:.3g} to "
                "the linear predictor, so the response hardly varies within its levels. Laplace's "
                "approximation then fails, and neither the variance nor the coefficients can be "
                "trusted."
            )
        elif deviation > 0 and outcomes < _ENOUGH_OUTCOMES * grouping.size:
            evidence = (
                f"{grouping.name!r} has {fit.counts.nobs / len(grouping.groups):.2g} rows a level. "
                f"With so few yes-or-no outcomes, {_BIASED}"
            )
        elif deviation > 0 and (share := _one_sided(fit, grouping)) > _MOST_ONE_SIDED:
            evidence = (
                f"In {share:.0%} of the levels of {grouping.name!r}, every outcome is the lowest "
                f"or every one is the highest. With so many such levels, {_BIASED}"
            )
        else:
            continue
        remedy = (
            f"For effects averaged over the levels, leave out {joined(grouping.texts)} and "
            "pass cluster=."
        )
        yield Finding("Laplace's approximation is biased", "warning", evidence, remedy)


def _one_sided(fit: FitState, grouping: Grouping) -> float:
    """The share of levels whose outcomes are all at one end of the scale."""
    groupings = fit.model.spec.groupings
    place = sum(len(each.names) for each in groupings[: groupings.index(grouping)])

    def away_from_ends(rows: Rows) -> Array:
        levels = rows.matrices[GROUPED].categorical[place]
        shares = (1 - rows.y, rows.y) if rows.y.ndim == 1 else rows.y.T[[0, -1]]
        return np.array([levels.totals(share != 1) for share in shares])

    return float((fit.rows().rows.sum(away_from_ends) == 0).any(axis=0).mean())


def _deviations(fit: FitState, random: RandomEffects) -> dict[Grouping, float]:
    """The standard deviation that each group adds to the linear predictor of a typical row."""
    groupings = fit.model.spec.groupings
    grouped = fit.rows().rows.map(lambda rows: rows.matrices[GROUPED])
    found = triangles(grouped, random.components)
    variances = dict.fromkeys(groupings, 0.0)
    for (grouping, _, _), triangle, covariance in zip(
        components_of(groupings), found, random.covariances, strict=True
    ):
        variances[grouping] += abs(float((triangle @ covariance @ triangle.T).trace()))
    return {grouping: variance**0.5 for grouping, variance in variances.items()}
