"""Which plots a report shows, with their captions, as inline SVG."""

import io
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from markupsafe import Markup
from matplotlib.figure import Figure

from glmkit._util import progress
from glmkit._util.silence import silenced
from glmkit.errors import GlmkitError, joined
from glmkit.inference import rowwise
from glmkit.inference.coefficients import ratio_if_any
from glmkit.inference.grids import exposure_note, typical_exposure
from glmkit.inference.quality import Outcomes
from glmkit.inference.relativities import relativities as rating_table
from glmkit.inference.variables import Variable, describe
from glmkit.linalg.rows import MAIN
from glmkit.model.state import FitState
from glmkit.report import diagnostic_charts as charts
from glmkit.report import (
    effect_charts,
    estimate_charts,
    mixed,
    mixed_charts,
    penalty_charts,
    style,
    words,
)
from glmkit.tables.table import number

_MOST_EFFECTS = 10
_MOST_ONE_WAYS = 6
_MOST_PANELS = 12
# With no more values than this, a scatter plot of the response is a few stripes.
_STRIPES = 12
# matplotlib's settings belong to the whole process.
_DRAWING = threading.Lock()
_DEFAULTS = {key: value for key, value in matplotlib.rcParamsDefault.items() if key != "backend"}


@dataclass(frozen=True)
class Picture:
    title: str
    svg: Markup
    caption: str


@dataclass
class Gallery:
    """Draws pictures, and keeps the reasons for any that it cannot draw."""

    drawn: int = 0
    omitted: list[str] = field(default_factory=list)

    def draw(
        self,
        title: str,
        caption: str,
        chart: Callable[..., Any],
        *args: Any,
        size: tuple[float, float] = (4.6, 3.2),
    ) -> Iterator[Picture]:
        progress.step(title)
        self.drawn += 1
        # Text stays text, so the browser's fonts show any script; the user's style stays out.
        settings: Any = {**_DEFAULTS, "svg.fonttype": "none", "svg.hashsalt": f"figure{self.drawn}"}
        with _DRAWING, matplotlib.rc_context(settings), silenced():
            figure, text = Figure(size), io.StringIO()
            try:
                chart(figure.add_subplot(), *args)
            except GlmkitError as error:
                self.omitted.append(f"{title} is not shown. {error}")
                return
            figure.tight_layout(pad=0.4)
            figure.set_layout_engine(None)  # or saving would draw everything twice
            figure.savefig(
                text,
                format="svg",
                dpi=170,
                metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]),
            )
        yield Picture(title, Markup(_inline(text.getvalue())), caption)


def _inline(svg: str) -> str:
    """Without the prolog, the global style and the ids that would repeat on the page."""
    svg = re.sub(r"<style.*?</style>", "", svg[svg.index("<svg") :], count=1, flags=re.DOTALL)
    svg = re.sub(r"<svg[^>]*?(viewBox=\"[^\"]*\")[^>]*>", r'<svg \1 role="img">', svg, count=1)
    return re.sub(r">\n\s*<", "><", re.sub(r"<g id=\"[^\"]*\"", "<g", svg))


def forests(
    gallery: Gallery, fit: FitState, table: pd.DataFrame, labels: Mapping[str, str]
) -> list[Picture]:
    """One for each part that has more than an intercept, as ratios where there are any."""
    pictures = []
    for part, design in fit.model.spec.designs.items():
        is_plain = [not words.is_curve(design, term) for term in design.ordered_terms]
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
        title = words.term_label(design, term, labels)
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
    on_mean = _largest_first(fit, fit.model.mean_variables)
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


def quality(
    gallery: Gallery, judged: FitState, outcomes: Outcomes, labels: Mapping[str, str]
) -> Iterator[Picture]:
    model, response = judged.model, judged.model.response
    if response.event is not None and model.has_likelihood:
        yield from gallery.draw(
            "Calibration",
            "Each point is a tenth of the data, with its 95% interval. Look for intervals that "
            "miss the diagonal, where the predicted probability is off.",
            charts.calibration,
            outcomes,
        )
        yield from gallery.draw(
            "ROC curve",
            "The area is the chance that an event is ranked above a non-event: 0.5 is a coin "
            "toss, 1 is perfect.",
            charts.roc,
            outcomes,
        )
    if response.is_classifier:
        yield from gallery.draw(
            "Confusion matrix",
            "Each row of data goes to its likeliest class. Look off the diagonal for the classes "
            "that are mistaken for each other.",
            charts.confusion,
            model,
            outcomes,
        )
        return
    is_counted = response.is_discrete and model.family.has_density and not response.is_indicator
    if is_counted and len(outcomes.y) >= 30:
        yield from gallery.draw(
            "Rootogram",
            "Bars of observed frequency hang from the expected curve. Look for bars that end far "
            "from the zero line: below it, the count is commoner than the model expects.",
            charts.rootogram,
            model,
            outcomes,
        )
    size = "exposure" if model.is_rate else "size"
    if not response.is_vector and model.has_likelihood:
        yield from gallery.draw(
            "Lift",
            f"Groups of about equal {size}. Look for gaps between actual and expected. A steeper "
            "rise means sharper predictions.",
            charts.lift,
            outcomes,
        )
    if response.is_indicator:  # whose lift plot is one of calibration
        return
    if _suits_one_way(judged, outcomes):
        caption = (
            f"Grey bars show each group's {size}. Look for gaps between actual and expected where "
            "the bar is tall. On the fitted rows, a factor's own levels match almost by design."
        )
        for name in _largest_first(judged, model.mean_variables)[:_MOST_ONE_WAYS]:
            label = labels.get(name, name)
            title = f"Actual against expected, by {label}"
            yield from gallery.draw(title, caption, charts.one_way, judged, name, label)
            caption = ""
        return
    yield from gallery.draw(
        "Actual against expected",
        "Look for stretches where the points lie mostly on one side of the diagonal.",
        charts.actual_vs_expected,
        outcomes,
    )


def _suits_one_way(judged: FitState, outcomes: Outcomes) -> bool:
    """Whether totals say more than single rows: of rates, of a few values, or of mostly zeros."""
    model, y = judged.model, outcomes.y
    if model.response.is_vector or not model.has_likelihood or not model.mean_variables:
        return False
    is_striped = len(y) > 3 * _STRIPES and (len(np.unique(y)) <= _STRIPES or (y == 0).mean() > 0.5)
    return bool(model.is_rate or is_striped) and judged.rows().source.in_memory


def _largest_first(fit: FitState, names: list[str]) -> list[str]:
    """Under a penalty, those that it kept, by their coefficients. Otherwise as they are."""
    if fit.path is None:
        return names
    return [name for name in penalty_charts.variables_by_size(fit) if name in names]


def residuals(gallery: Gallery, fit: FitState, outcomes: Outcomes) -> Iterator[Picture]:
    if not (fit.has_errors or fit.model.has_likelihood) or np.isnan(fit.model.dispersion):
        return
    if not fit.model.mean_model.by_class:
        values, name = charts.best_residuals(fit)
        # A 0/1 outcome is not Poisson, and the estimates do not need it to be.
        if fit.solution is not None and not fit.model.response.is_indicator:
            proviso = (
                ""
                if name.startswith("Quantile")
                else " These residuals are only roughly normal, even under a right model."
            )
            caption = (
                "Look for runs of points outside the grey band. Ends that bend away from the "
                f"diagonal mean tails that the family misses.{proviso}"
            )
            yield from gallery.draw("Normal QQ plot", caption, charts.qq, values, name)
        caption = "Look for a curve, which means a missing term, or a funnel: a wrong variance."
        if len(values) >= 60:
            caption += " The orange line is the running median."
        yield from gallery.draw(
            f"{name}s against fitted values", caption, charts.residuals, outcomes, values, name
        )
    if fit.solution is not None:
        yield from _influence(gallery, fit)


def _influence(gallery: Gallery, fit: FitState) -> Iterator[Picture]:
    try:
        table = rowwise.influence(fit, fit.at_hand)
    except GlmkitError as error:
        gallery.omitted.append(f"Influence is not shown. {error}")
        return
    caption = "Look for rows with both high leverage and a large residual."
    if count := len(charts.most_influential(table)):
        rows = (
            "row with the largest Cook's distance is"
            if count == 1
            else f"{count} rows with the largest Cook's distances are"
        )
        caption += f" The {rows} named."
    yield from gallery.draw("Influence", caption, charts.influence, table)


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
