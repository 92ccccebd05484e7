"""The report's plots. Each draws on `ax`, or on a new figure, and returns the axes."""

from collections.abc import Mapping, Sequence
from typing import Any

from glmkit._util.arrays import quiet
from glmkit.errors import GlmkitError, require_choice
from glmkit.inference import held_out, quality, random_effects, rowwise
from glmkit.inference.coefficients import exponentiated, ratio_name
from glmkit.inference.variables import describe
from glmkit.model.findings import announce
from glmkit.results.base import Results, WaldResults, state_of
from glmkit.results.fit import Fit

__all__ = [
    "actual_vs_expected",
    "boundary",
    "calibration",
    "caterpillar",
    "coefficients",
    "confusion",
    "convergence",
    "cross_validation",
    "dose_response",
    "double_lift",
    "effect",
    "influence",
    "lift",
    "marginal_effects",
    "means",
    "path",
    "qq",
    "relativities",
    "residuals",
    "roc",
    "rootogram",
    "smooth",
]


def _start(ax: Any) -> tuple[Any, Any, Any]:
    """The axes and the chart modules. Importing glmkit must not load matplotlib."""
    from matplotlib.axes import Axes

    from glmkit.report import diagnostic_charts, estimate_charts

    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    elif not isinstance(ax, Axes):
        raise GlmkitError(
            f"ax takes matplotlib axes, not a {type(ax).__name__}. Pass other arguments by name, "
            "such as data=rows."
        )
    return ax, estimate_charts, diagnostic_charts


def _require(fit: Any, kind: type, plot: str) -> None:
    if not isinstance(fit, kind):
        raise GlmkitError(
            f"The {plot} plot does not apply to a {type(fit).__name__}. It is for a fit made by "
            "gk.glm."
        )


def _require_order(fit: Results, plot: str) -> None:
    if state_of(fit).model.mean_model.by_class:
        raise GlmkitError(f"{plot} needs one residual for each row, and classes have no order.")


def _outcomes(fit: Results, data: Any = None, unseen: str = "error") -> quality.Outcomes:
    return quality.Outcomes.of(state_of(fit).on(data, unseen))


@quiet
def coefficients(
    fit: Results,
    ax: Any = None,
    *,
    exponentiate: bool = False,
    labels: Mapping[str, str] | None = None,
    part: str = "main",
) -> Any:
    """A forest plot of the first 40 coefficients after the intercept, with 95% Wald intervals.

    Where a penalised fit has more, it draws the largest 40, and none that is 0.
    """
    if exponentiate:
        _require(fit, Fit, "ratio")
    require_choice("part", part, state_of(fit).model.spec.designs)
    ratio = ratio_name(state_of(fit).model, part) if exponentiate else None
    table = exponentiated(fit.table()) if exponentiate else fit.table()
    ax, charts, _ = _start(ax)
    series = charts.forest_series(state_of(fit), table, labels or {}, part)
    if state_of(fit).path is not None:
        series = charts.largest(series, ratio)
    return charts.forest(ax, series, ratio)


@quiet
def effect(
    fit: WaldResults,
    variable: str,
    by: str | None = None,
    ax: Any = None,
    *,
    labels: Mapping[str, str] | None = None,
    part: str | None = None,
) -> Any:
    """Predictions with a 95% band along one variable, over its distribution.

    Random effects are taken as 0.
    """
    _require(fit, WaldResults, "effect")
    ax, charts, _ = _start(ax)
    return charts.effect(
        ax,
        state_of(fit),
        describe(state_of(fit), "An effect plot"),
        variable,
        by,
        labels or {},
        part,
    )


@quiet
def caterpillar(
    fit: Fit,
    group: str | None = None,
    term: str | None = None,
    ax: Any = None,
    *,
    labels: Mapping[str, str] | None = None,
) -> Any:
    """The random effects of a group's levels in rising order, with 95% intervals.

    `term` is a column of `fit.random_effects(group)`, by default the first. Up to 40 levels are
    named. Of more than 300, that many are drawn, evenly spaced in rank.
    """
    from glmkit.report import mixed, mixed_charts

    _require(fit, Fit, "caterpillar")
    model = state_of(fit).model
    grouping = random_effects.find_grouping(model, group)
    term = grouping.names[0] if term is None else term
    require_choice("term", term, grouping.names)
    at, errors = grouping.names.index(term), random_effects.require_random(model).errors()
    return mixed_charts.caterpillar(
        _start(ax)[0],
        model,
        mixed_charts.level_effects(model, grouping, errors)[at],
        mixed.group_label(grouping, labels or {}),
        mixed.effect_labels(grouping, labels or {})[at],
    )


@quiet
def smooth(
    fit: Fit,
    term: str | None = None,
    ax: Any = None,
    *,
    level: Any = None,
    labels: Mapping[str, str] | None = None,
) -> Any:
    """A smooth's curve on the scale of the link, with a pointwise 95% band and a rug.

    `term` is its name, such as "s(age)" or "s(age):sex", or its column. A model with one smooth
    needs none. There is a line for each level of a factor in `by`, or for `level` alone.
    """
    from glmkit.report import mixed_charts

    _require(fit, Fit, "smooth")
    curves = mixed_charts.find_curves(state_of(fit).model, term, level)
    return mixed_charts.smooth(_start(ax)[0], state_of(fit), curves, labels or {})


@quiet
def boundary(fit: Results, ax: Any = None, *, labels: Mapping[str, str] | None = None) -> Any:
    """The regions of any classifier with two numeric predictors, under its rows."""
    ax, charts, _ = _start(ax)
    return charts.boundary(ax, state_of(fit), labels or {})


@quiet
def convergence(*fits: Fit, ax: Any = None, names: Sequence[str] | None = None) -> Any:
    """How the deviance of each fit falls, or its marginal criterion, iteration by iteration."""
    for fit in fits or [None]:
        _require(fit, Fit, "convergence")
    ax, charts, _ = _start(ax)
    states = [state_of(fit) for fit in fits]
    methods = [state.method for state in states]
    if len(set(methods)) < len(methods):
        methods = [f"{at}: {method}" for at, method in enumerate(methods, 1)]
    return charts.convergence(ax, states, names or methods)


@quiet
def path(fit: Fit, ax: Any = None) -> Any:
    """A penalised fit's standardised coefficients against the strength of the penalty."""
    from glmkit.report import penalty_charts

    _require(fit, Fit, "path")
    return penalty_charts.path(_start(ax)[0], state_of(fit))


@quiet
def cross_validation(fit: Fit, ax: Any = None) -> Any:
    """The held-out deviance against the strength of the penalty, with its standard error."""
    from glmkit.report import penalty_charts

    _require(fit, Fit, "cross-validation")
    return penalty_charts.cross_validation(_start(ax)[0], state_of(fit))


@quiet
def residuals(fit: WaldResults, ax: Any = None) -> Any:
    """Quantile residuals against fitted values; deviance residuals if the family has no density."""
    _require(fit, WaldResults, "residual")
    _require_order(fit, "A residual plot")
    ax, _, charts = _start(ax)
    return charts.residuals(ax, _outcomes(fit), *charts.best_residuals(state_of(fit)))


@quiet
def qq(fit: Fit, ax: Any = None) -> Any:
    """The same residuals against the standard normal, with a pointwise 95% band."""
    _require(fit, Fit, "QQ")
    _require_order(fit, "A QQ plot")
    ax, _, charts = _start(ax)
    return charts.qq(ax, *charts.best_residuals(state_of(fit)))


@quiet
def influence(fit: Fit, ax: Any = None) -> Any:
    """Residuals against leverage, with the most influential rows named."""
    _require(fit, Fit, "influence")
    ax, _, charts = _start(ax)
    return charts.influence(ax, rowwise.influence(state_of(fit), state_of(fit).at_hand))


@quiet
def calibration(fit: Fit, ax: Any = None, *, data: Any = None, unseen: str = "error") -> Any:
    """Observed against predicted probability, on the fitted rows or on `data`."""
    _require(fit, Fit, "calibration")
    quality.require_binary(state_of(fit).model, "A calibration plot")
    ax, _, charts = _start(ax)
    return charts.calibration(ax, _outcomes(fit, data, unseen))


@quiet
def roc(fit: Results, ax: Any = None, *, data: Any = None, unseen: str = "error") -> Any:
    """The ROC curve and its area."""
    quality.require_binary(state_of(fit).model, "A ROC curve")
    ax, _, charts = _start(ax)
    return charts.roc(ax, _outcomes(fit, data, unseen))


@quiet
def rootogram(fit: Fit, ax: Any = None, *, data: Any = None, unseen: str = "error") -> Any:
    """Observed frequencies of counts, hanging from the expected ones."""
    ax, _, charts = _start(ax)
    return charts.rootogram(ax, state_of(fit).model, _outcomes(fit, data, unseen))


@quiet
def lift(fit: WaldResults, ax: Any = None, *, data: Any = None, unseen: str = "error") -> Any:
    """Actual and expected rates in ten groups of equal exposure."""
    quality.require_single(state_of(fit).model, "A lift plot")
    ax, _, charts = _start(ax)
    return charts.lift(ax, _outcomes(fit, data, unseen))


@quiet
def double_lift(
    fit_a: WaldResults,
    fit_b: WaldResults,
    ax: Any = None,
    *,
    data: Any = None,
    unseen: str = "error",
    names: Sequence[str] | None = None,
) -> Any:
    """Actual rates beside two models', in ten groups by the ratio of their predictions.

    The groups have equal exposure. If a prediction is negative, they go by the difference.
    """
    from glmkit.report import comparison_charts

    for fit in (fit_a, fit_b):
        _require(fit, WaldResults, "double-lift")
        quality.require_single(state_of(fit).model, "A double-lift plot")
    names = ("model 1", "model 2") if names is None else names
    if isinstance(names, str) or len(names) != 2:
        raise GlmkitError("names must hold 2 names, one for each fit.")
    both = [state_of(fit_a), state_of(fit_b)]
    if data is not None:
        both, findings = held_out.on_common_rows(both, data, unseen)
        announce(findings)
    return comparison_charts.double_lift(_start(ax)[0], both[0], both[1], names)


@quiet
def actual_vs_expected(
    fit: WaldResults,
    ax: Any = None,
    *,
    by: str | None = None,
    data: Any = None,
    unseen: str = "error",
) -> Any:
    """Each row's response against its prediction; or both as rates, `by` any column's groups."""
    _require(fit, WaldResults, "actual-against-expected")
    ax, _, charts = _start(ax)
    if by is not None:
        return charts.one_way(ax, state_of(fit).on(data, unseen), by, {})
    return charts.actual_vs_expected(ax, _outcomes(fit, data, unseen))


@quiet
def confusion(fit: Results, ax: Any = None, *, data: Any = None, unseen: str = "error") -> Any:
    """Actual against predicted classes."""
    if not state_of(fit).model.response.is_classifier:
        raise GlmkitError("A confusion matrix is for a classifier.")
    ax, _, charts = _start(ax)
    return charts.confusion(ax, state_of(fit).model, _outcomes(fit, data, unseen))


@quiet
def means(
    fit: Fit,
    factor: str,
    by: Any = None,
    ax: Any = None,
    *,
    labels: Mapping[str, str] | None = None,
    **options: Any,
) -> Any:
    """The mean response at each level, with its interval. The options are `Fit.means`'."""
    from glmkit.report import effect_charts

    _require(fit, Fit, "means")
    table = fit.means(factor, by, **options)
    return effect_charts.means(_start(ax)[0], state_of(fit), table, labels or {})


@quiet
def marginal_effects(
    fit: Fit,
    variables: Any = None,
    ax: Any = None,
    *,
    labels: Mapping[str, str] | None = None,
    **options: Any,
) -> Any:
    """A forest plot of average effects. The options are `Fit.marginal_effects`'."""
    from glmkit.report import effect_charts

    _require(fit, Fit, "marginal-effects")
    table = fit.marginal_effects(variables, **options)
    return effect_charts.marginal_effects(_start(ax)[0], state_of(fit), table, labels or {})


@quiet
def dose_response(
    fit: Fit,
    variable: str,
    reference: Any,
    ax: Any = None,
    *,
    labels: Mapping[str, str] | None = None,
    **options: Any,
) -> Any:
    """Each value of a variable against the reference. The options are `Fit.effect`'s."""
    from glmkit.report import effect_charts

    _require(fit, Fit, "dose-response")
    table = fit.effect(variable, reference=reference, **options)
    return effect_charts.dose_response(_start(ax)[0], table, labels or {})


@quiet
def relativities(
    fit: Fit,
    variable: str,
    ax: Any = None,
    *,
    labels: Mapping[str, str] | None = None,
    **options: Any,
) -> Any:
    """One variable's or interaction's relativities, over its exposure."""
    from glmkit.report import effect_charts

    _require(fit, Fit, "relativities")
    table = fit.relativities(**options)
    return effect_charts.relativities(_start(ax)[0], table, variable, labels or {})
