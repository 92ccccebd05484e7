"""The report's plots. Each draws on `ax`, or on a new figure, and returns the axes."""

from collections.abc import Mapping, Sequence
from typing import Any

from glmkit._util.arrays import quiet
from glmkit.errors import GlmkitError
from glmkit.inference import quality
from glmkit.inference.variables import describe
from glmkit.results.base import Estimator, Predictor
from glmkit.results.fit import Fit

__all__ = [
    "actual_vs_expected",
    "boundary",
    "calibration",
    "coefficients",
    "confusion",
    "convergence",
    "effect",
    "influence",
    "lift",
    "qq",
    "residuals",
    "roc",
    "rootogram",
]


def _start(ax: Any) -> tuple[Any, Any, Any]:
    """The axes and the chart modules. Importing glmkit must not load matplotlib."""
    from glmkit.report import diagnostic_charts, estimate_charts

    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    return ax, estimate_charts, diagnostic_charts


def _require(fit: Any, kind: type, plot: str) -> None:
    if not isinstance(fit, kind):
        raise GlmkitError(
            f"The {plot} plot does not apply to a {type(fit).__name__}. It is for a fit made by "
            "gk.glm."
        )


def _outcomes(fit: Predictor, data: Any) -> quality.Outcomes:
    return fit._outcomes(data)[0]


@quiet
def coefficients(
    fit: Predictor,
    ax: Any = None,
    *,
    exponentiate: bool = False,
    labels: Mapping[str, str] | None = None,
) -> Any:
    """A forest plot of the first 40 coefficients after the intercept, with 95% Wald intervals."""
    if exponentiate:
        _require(fit, Fit, "ratio")
    table = fit.table(exponentiate) if isinstance(fit, Fit) else fit.table()
    ax, charts, _ = _start(ax)
    series = charts.forest_series(fit._subject, table, labels or {})
    return charts.forest(ax, series, table.attrs["scale"] if exponentiate else None)


@quiet
def effect(
    fit: Estimator,
    variable: str,
    by: str | None = None,
    ax: Any = None,
    *,
    labels: Mapping[str, str] | None = None,
) -> Any:
    """Predictions with a 95% band along one variable, over its distribution."""
    _require(fit, Estimator, "effect")
    ax, charts, _ = _start(ax)
    return charts.effect(
        ax, fit._subject, describe(fit._subject, "An effect plot"), variable, by, labels or {}
    )


@quiet
def boundary(fit: Predictor, ax: Any = None, *, labels: Mapping[str, str] | None = None) -> Any:
    """The regions of any classifier with two numeric predictors, under its rows."""
    ax, charts, _ = _start(ax)
    return charts.boundary(ax, fit._subject, labels or {})


@quiet
def convergence(*fits: Fit, ax: Any = None, names: Sequence[str] | None = None) -> Any:
    """How the deviance of each fit falls, iteration by iteration."""
    for fit in fits or [None]:
        _require(fit, Fit, "convergence")
    ax, charts, _ = _start(ax)
    return charts.convergence(
        ax, [fit._subject for fit in fits], names or [fit._facts.method for fit in fits]
    )


@quiet
def residuals(fit: Estimator, ax: Any = None) -> Any:
    """Quantile residuals against fitted values; deviance residuals if the family has no density."""
    _require(fit, Estimator, "residual")
    quality.require_single(fit._model, "A residual plot")
    ax, _, charts = _start(ax)
    return charts.residuals(ax, _outcomes(fit, None), *charts.best_residuals(fit._subject))


@quiet
def qq(fit: Fit, ax: Any = None) -> Any:
    """The same residuals against the standard normal, with a pointwise 95% band."""
    _require(fit, Fit, "QQ")
    quality.require_single(fit._model, "A QQ plot")
    ax, _, charts = _start(ax)
    return charts.qq(ax, *charts.best_residuals(fit._subject))


@quiet
def influence(fit: Fit, ax: Any = None) -> Any:
    """Residuals against leverage, with the most influential rows named."""
    _require(fit, Fit, "influence")
    ax, _, charts = _start(ax)
    return charts.influence(ax, fit._subject)


@quiet
def calibration(fit: Fit, ax: Any = None, *, data: Any = None) -> Any:
    """Observed against predicted probability, on the fitted rows or on `data`."""
    _require(fit, Fit, "calibration")
    quality.require_binary(fit._model, "A calibration plot")
    ax, _, charts = _start(ax)
    return charts.calibration(ax, _outcomes(fit, data))


@quiet
def roc(fit: Predictor, ax: Any = None, *, data: Any = None) -> Any:
    """The ROC curve and its area."""
    quality.require_binary(fit._model, "A ROC curve")
    ax, _, charts = _start(ax)
    return charts.roc(ax, _outcomes(fit, data))


@quiet
def rootogram(fit: Fit, ax: Any = None, *, data: Any = None) -> Any:
    """Observed frequencies of counts, hanging from the expected ones."""
    ax, _, charts = _start(ax)
    return charts.rootogram(ax, fit._model, _outcomes(fit, data))


@quiet
def lift(fit: Estimator, ax: Any = None, *, data: Any = None) -> Any:
    """Actual and expected rates in ten groups of equal exposure."""
    quality.require_single(fit._model, "A lift plot")
    ax, _, charts = _start(ax)
    return charts.lift(ax, _outcomes(fit, data))


@quiet
def actual_vs_expected(fit: Estimator, ax: Any = None, *, data: Any = None) -> Any:
    """Each row's response against its prediction."""
    _require(fit, Estimator, "actual-against-expected")
    ax, _, charts = _start(ax)
    return charts.actual_vs_expected(ax, _outcomes(fit, data))


@quiet
def confusion(fit: Predictor, ax: Any = None, *, data: Any = None) -> Any:
    """Actual against predicted classes."""
    if fit._model.family._outcome not in ("binary", "classes"):
        raise GlmkitError("A confusion matrix is for a classifier.")
    ax, _, charts = _start(ax)
    return charts.confusion(ax, fit._model, _outcomes(fit, data))
