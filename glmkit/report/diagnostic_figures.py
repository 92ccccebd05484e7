"""Which plots of the fit and its residuals a report shows, with their captions."""

from collections.abc import Iterator, Mapping

import numpy as np

from glmkit.errors import GlmkitError
from glmkit.inference import rowwise
from glmkit.inference.quality import Outcomes
from glmkit.model.state import FitState
from glmkit.report import diagnostic_charts as charts
from glmkit.report import (
    penalty_charts,
)
from glmkit.report.gallery import Gallery, Picture

_MOST_ONE_WAYS = 6
# With no more values than this, a scatter plot of the response is a few stripes.
_STRIPES = 12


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
        for name in penalty_charts.largest_first(judged, model.mean_variables)[:_MOST_ONE_WAYS]:
            label = labels.get(name, name)
            title = f"Actual against expected, by {label}"
            yield from gallery.draw(title, caption, charts.one_way, judged, name, labels)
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
