"""Whether a level lies far from the others, and whether a slope differs by level."""

from functools import partial

import numpy as np
from scipy import special

from glmkit._util.arrays import Array
from glmkit.errors import joined, quote
from glmkit.formula.random import Grouping
from glmkit.inference.working import Working, WorkingRows, sum_of_squares_tail
from glmkit.linalg.bordered import times
from glmkit.linalg.rows import GROUPED
from glmkit.model.findings import Finding
from glmkit.model.model import Model
from glmkit.model.random import components_of

# An outlying effect is at least so many of the other levels' standard deviations from 0.
_OUTLYING = 3
# A variance under this share of what it was taken from is rounding error.
_ROUNDING = 1e-9
# The least ratio of the variance of the levels' slopes to what chance gives them.
_VARYING = 1.25


def outlying_levels(working: Working, chance: float) -> list[Finding] | None:
    """Grubbs's test on each column of effects, each in units of its own sampling error."""
    model, effects = working.conditional.model, working.conditional.effects
    if effects is None:
        return None
    random, findings = effects.random, []
    errors = random.errors()
    slopes = times(random.components, random.whitenings, random.solve(random.crossed))
    through_coefficients = ((slopes @ model.covariance) * slopes).sum(axis=1)
    owners = components_of(model.spec.groupings)
    for (grouping, block, component), covariance in zip(owners, random.covariances, strict=True):
        for at, name in enumerate(grouping.names[block]):
            values, prior = component.of(random.effects)[at], covariance[at, at]
            # The estimates vary by the effects' variance less what is still unknown of them.
            given = prior - component.of(errors)[at] ** 2
            variances = given - component.of(through_coefficients)[at]
            known = np.flatnonzero(variances > _ROUNDING * prior)
            df = (variances[known] / given[known]).sum() - 1
            if not df >= 1:
                continue
            shares = values[known] ** 2 / variances[known]
            shares /= values[known] ** 2 @ (1 / given[known])
            level, rest = known[shares.argmax()], max(1 - shares.max(), _ROUNDING)
            p = special.fdtrc(1, df, df * (1 - rest) / rest)
            deviation = np.sqrt(prior * rest * (df + 1) / df)
            if p < chance / len(random.effects) and abs(values[level]) > _OUTLYING * deviation:
                findings.append(_outlier(grouping, name, level, values[level]))
    return findings


def _outlier(grouping: Grouping, name: str, level: int, value: float) -> Finding:
    label = grouping.groups.index().tolist()[level]
    shown = ":".join(map(quote, label)) if isinstance(label, tuple) else quote(label)
    return Finding(
        "outlying group",
        "warning",
        f"The random {name} of {grouping.name} = {shown} is {value:.3g}, too far from the others "
        "for one normal distribution, so it inflates their variance.",
        "Check that level's rows for errors, and see whether the conclusions hold without them.",
    )


def varying_slopes(working: Working, chance: float) -> list[Finding] | None:
    """A score test for each term of one column, in each group that gives it no random slope."""
    model = working.conditional.model
    design, groupings = model.spec.design, model.spec.groupings
    terms = [t for t in design.ordered_terms if len(design.layout.spans[t]) == 1]
    if not (groupings and terms):
        return None
    findings, first = [], 0
    for grouping in groupings:
        own = {name for each in grouping.terms for name in each.design.variables}
        found = []
        for term in (term for term in terms if not own & set(design.inputs(term))):
            column = design.layout.spans[term][0]
            ratio, p = _slope_test(working, first, column)
            if ratio > _VARYING and p < chance / len(terms) / len(groupings):
                found.append(term)
        first += len(grouping.names)
        # A slope that varies shows in its interactions too.
        if found := [term for term in found if not any(set(t) < set(term) for t in found)]:
            slopes = " + ".join(map(design.text, found))
            better = f"Add (0 + {slopes} | {grouping.groups.text})."
            if grouping.names == ["Intercept"]:
                better = f"Write (1 + {slopes} | {grouping.groups.text}) for {grouping.texts[0]}."
            evidence = (
                f"The effect of {joined(':'.join(term) for term in found)} differs among the "
                f"levels of {grouping.name!r}, so the standard error of its average is too small."
            )
            findings.append(Finding("slope varies by group", "warning", evidence, better))
    return findings


def _slope_test(working: Working, place: int, column: int) -> tuple[float, float]:
    """Centred within its level, the column owes nothing to that level's intercept."""
    read = partial(_column_and_levels, working.conditional.model, place, column)

    def totals(block: WorkingRows) -> Array:
        x, codes, size = read(block)
        return np.array([np.bincount(codes, block.weights * v, size) for v in (1, x, x**2)])

    weights, sums, squares = working.blocks.sum(totals)
    means = np.divide(sums, weights, out=np.zeros_like(sums), where=weights > 0)

    def scores(block: WorkingRows) -> Array:
        x, codes, size = read(block)
        x = x - means[codes]
        each = (x * block.scores, x**2 * block.squares, x**2 * block.weights, block.squares)
        return np.array([np.bincount(codes, values, size) for values in each])

    score, own_squares, variances, everywhere = working.blocks.sum(scores)
    varies = variances > _ROUNDING**2 * squares
    if varies.sum() < 2:
        return np.nan, np.nan
    variances = variances[varies] * max(everywhere.sum() / weights.sum(), 1.0)
    # Only products of two rows speak of a slope. Each row's own square gives way to its due, so
    # that neither an outlier nor a variance that changes with the column passes for one.
    statistic = (score**2 - own_squares)[varies].sum() + variances.sum()
    return statistic / variances.sum(), sum_of_squares_tail(statistic, variances)


def _column_and_levels(
    model: Model, place: int, column: int, block: WorkingRows
) -> tuple[Array, Array, int]:
    matrices = block.rows.matrices
    unit, levels = np.eye(1, len(model.coef), column)[0], matrices[GROUPED].categorical[place]
    return model.stack.design.dot(matrices, unit)[0], levels.codes, len(levels.at) + 1
