"""Which plots of the estimates a report shows, with their captions."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from glmkit.errors import GlmkitError, joined
from glmkit.inference.coefficients import ratio_if_any
from glmkit.inference.grids import exposure_note, typical_exposure
from glmkit.inference.relativities import relativities as rating_table
from glmkit.inference.variables import Variable, describe
from glmkit.linalg.rows import MAIN
from glmkit.model.state import FitState
from glmkit.report import (
    effect_charts,
    estimate_charts,
    mixed,
    mixed_charts,
    naming,
    penalty_charts,
    style,
    words,
)
from glmkit.report.gallery import Gallery, Picture
from glmkit.tables.table import number

_MOST_EFFECTS = 10
_MOST_PANELS = 12


def forests(
    gallery: Gallery, fit: FitState, table: pd.DataFrame, labels: Mapping[str, str]
) -> list[Picture]:
    """One for each part that has more than an intercept, as ratios where there are any."""
    pictures = []
    for part, design in fit.model.spec.designs.items():
        is_plain = [not naming.is_curve(design, term) for term in design.ordered_terms]
        if any(is_plain) or (not design.curves and (part == MAIN or is_plain)):
            ratio = ratio_if_any(fit.model, part)
            values = np.exp(table.filter(["estimate", "lower", "upper"])) if ratio else table
            title = f"Estimates, {part} part" if len(fit.model.spec.designs) > 1 else "Estimates"
            series = estimate_charts.forest_series(fit, values, labels, part)
            pictures += forest(gallery, series, ratio, title, is_penalized=fit.path is not None)
    return pictures


def forest(
    gallery: Gallery,
    series: Mapping[str, Any],
    ratio: str | None,
    title: str = "Estimates",
    *,
    is_penalized: bool,
) -> list[Picture]:
    """Nothing, if the series are empty."""
    count, caption = len(estimate_charts.row_names(series)), ""
    if is_penalized:
        series = estimate_charts.largest(series, ratio)
    if not (shown := min(len(estimate_charts.row_names(series)), estimate_charts.MOST_ROWS)):
        return []
    if any("lower" in table for table in series.values()):
        caption = "Points are estimates, and lines 95% intervals. The dashed line is no effect."
    if shown < count:
        which = ", the largest first, without rows that are all 0" if is_penalized else ""
        caption += f" Only {shown} of the {count:,} are drawn{which}."
    names = estimate_charts.row_names(series)[:shown]
    lines = max(style.folded(name, estimate_charts.LABEL_WIDTH).count("\n") + 1 for name in names)
    row = max(0.16 + 0.09 * len(series), 0.06 + 0.15 * lines)
    height = 0.9 + shown * row + 0.3 * (len(series) > 1)
    return list(
        gallery.draw(title, caption, estimate_charts.forest, series, ratio, size=(5.6, height))
    )


def caterpillars(gallery: Gallery, fit: FitState, labels: Mapping[str, str]) -> list[Picture]:
    """One for each random intercept or slope."""
    model, pictures = fit.model, list[Picture]()
    if model.random is None:
        return []
    errors = model.random.errors()
    for grouping in model.spec.groupings:
        group, count = mixed.group_label(grouping, labels), len(grouping.groups)
        caption = (
            "Each level's predicted effect, with a 95% interval given the other estimates. Look "
            "for levels that stand apart from the rest."
        )
        if count > mixed_charts.MOST_DRAWN:
            caption += (
                f" Of the {count:,} levels, {mixed_charts.MOST_DRAWN} are drawn, evenly spaced in "
                "rank from the lowest to the highest."
            )
        height = max(2.2, 0.9 + 0.16 * count) if count <= mixed_charts.MOST_NAMED else 3.2
        tables = mixed_charts.level_effects(model, grouping, errors)
        for name, table in zip(mixed.effect_labels(grouping, labels), tables, strict=True):
            chart, title = mixed_charts.caterpillar, f"{group}: {name}"
            if not table["estimate"].any():
                gallery.omitted.append(f"{title} is not shown. Every level's effect is 0.")
                continue
            pictures += gallery.draw(
                title, caption, chart, model, table, group, name, size=(4.6, height)
            )
    return pictures


def smooths(gallery: Gallery, fit: FitState, labels: Mapping[str, str]) -> Iterator[Picture]:
    """One for each smooth; or for each level of its `by`, if their bands would hide each other."""
    design = fit.model.spec.design
    edf = {c.name: s.effective_df for c, s in zip(design.curves, fit.model.smoothness, strict=True)}
    for term in filter(design.is_smooth, design.ordered_terms):
        curves = [curve for curve in design.curves if curve.term == term]
        title = naming.term_label(design, term, labels)
        panels = {title: curves}
        if len(curves) > mixed_charts.MOST_BANDS:
            panels = {f"{title}: {curve.level}": [curve] for curve in curves[:_MOST_PANELS]}
        if len(curves) > _MOST_PANELS:
            gallery.omitted.append(
                f"Only {_MOST_PANELS} of the {len(curves):,} curves of {title} are drawn. "
                "gk.plot.smooth draws any of them."
            )
        for name, own in panels.items():
            sizes = (f"{edf[c.name]:.1f}" + (f" for {c.level}" if own[1:] else "") for c in own)
            caption = f"Effective degrees of freedom: {joined(sizes)}."
            yield from gallery.draw(name, caption, mixed_charts.smooth, fit, own, labels)


def effects(
    gallery: Gallery, fit: FitState, labels: Mapping[str, str]
) -> tuple[list[Picture], str]:
    """A picture for each variable, and what the others are held at."""
    if fit.frame is None:
        return [], ""
    variables, pictures, names = describe(fit, ""), list[Picture](), fit.model.spec.variables
    shown = _effects_shown(fit)
    if fit.has_errors or fit.model.has_likelihood:
        for name, part in shown:
            by = _partner(fit, variables, name)
            title = labels.get(name, name) + (f", by {labels.get(by, by)}" if by else "")
            title += f": {part} part" if part else ""
            pictures += gallery.draw(
                title, "", estimate_charts.effect, fit, variables, name, by, labels, part
            )
    held = joined(
        (
            f"{labels.get(n, n)} = {number(v.typical, 3)}"
            for n, v in variables.items()
            if not v.is_date
        ),
        12,
    )
    bands = " with 95% confidence bands" if fit.has_errors else ""
    others = (
        f", as one variable changes and the others stay at their mean or commonest level: {held}"
    )
    text = f"Predictions{bands}{others if len(variables) > 1 else ''}."
    text += " Grey bars show where the data lies."
    if fit.model.random is not None:
        text += f" The predictions are {words.AT_ZERO}: for a typical group"
        text += (
            "." if fit.model.likelihood.is_linear else ", which is not the average of the groups."
        )
    if (drawn := len({name for name, _ in shown})) < len(names):
        which = ", those with the largest standardised coefficients" if fit.path else ""
        text += f" Only {drawn} of the {len(names):,} variables are drawn{which}."
    if fit.model.spec.absorbed:
        text += " The absorbed effects are at their mean."
    if "exposure" in fit.model.spec.roles:
        text += " Rates are per unit of exposure."
    if typical_exposure(fit) is not None:
        text += f" {exposure_note(fit)}"
    text = text if pictures else ""
    if (
        len(names) == 2
        and fit.model.response.is_classifier
        and all(v.levels is None for v in variables.values())
    ):
        caption = (
            "Shading is the predicted class. A point on another colour's ground is misclassified."
        )
        pictures += gallery.draw(
            "Decision boundary", caption, estimate_charts.boundary, fit, labels
        )
    return pictures, text


def relativities(
    gallery: Gallery, fit: FitState, labels: Mapping[str, str]
) -> tuple[list[Picture], str]:
    """A picture for each variable of a rate model, and how to read them."""
    if fit.frame is None or not fit.model.is_rate:
        return [], ""
    try:
        table = rating_table(fit, None, False, 0.05)
    except GlmkitError as error:
        gallery.omitted.append(f"Relativities are not shown. {error}")
        return [], ""
    pictures: list[Picture] = []
    for name in effect_charts.rated(table)[:_MOST_EFFECTS]:
        title = " × ".join(labels.get(each, each) for each in name.split(":"))
        pictures += gallery.draw(title, "", effect_charts.relativities, table, name, labels)
    base = f"The base rate is {number(table['relativity'].iloc[0])}."
    return pictures, " ".join([base, *table.attrs["notes"]])


def _effects_shown(fit: FitState) -> list[tuple[str, str | None]]:
    """Variables against the overall mean, then against each other part's own quantity."""
    spec = fit.model.spec
    on_mean = penalty_charts.largest_first(fit, fit.model.mean_variables)
    shown: list[tuple[str, str | None]] = [(name, None) for name in on_mean[:_MOST_EFFECTS]]
    for part, design in spec.designs.items():
        if part != MAIN:
            shown += [(name, part) for name in design.variables[:_MOST_EFFECTS]]
    return shown


def _partner(fit: FitState, variables: Mapping[str, Variable], name: str) -> str | None:
    """A variable that this one interacts with, and that makes few enough curves."""
    design = fit.model.spec.design
    for term in design.ordered_terms if not fit.model.response.is_vector else ():
        inputs = design.inputs(term)
        for other in inputs if name in inputs else ():
            if (
                other != name
                and len(variables[other].levels or ()) <= 6
                and not variables[other].is_date
            ):
                return other
    return None


def penalty(gallery: Gallery, fit: FitState) -> Iterator[Picture]:
    """Nothing, unless a strength was chosen among several."""
    if fit.path is not None and fit.path.folds:
        caption = (
            "Each curve is a coefficient times its column's standard deviation. The dashed line "
            "marks the strength that was chosen."
        )
        yield from gallery.draw("Path of the coefficients", caption, penalty_charts.path, fit)
        caption = (
            "The mean deviance on held-out rows, with one standard error either side. Look for a "
            "lowest point between the two ends."
        )
        if fit.path.chosen.rule == "1se":
            caption += (
                " The dotted line is one standard error above that point, and the strongest "
                "penalty under it was chosen."
            )
        yield from gallery.draw("Cross-validation", caption, penalty_charts.cross_validation, fit)


def history(gallery: Gallery, fit: FitState) -> Iterator[Picture]:
    if len(fit.losses) > 2 and fit.path is None:
        yield from gallery.draw(
            "Iteration history",
            f"{words.progress(fit)}.",
            estimate_charts.convergence,
            [fit],
            [""],
            size=(4.6, 2.6),
        )
