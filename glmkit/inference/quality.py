"""How well predictions match outcomes, on the fitted rows or on others."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd

from glmkit._util.arrays import Array, times
from glmkit.data.columns import Labels
from glmkit.errors import GlmkitError, counted, joined, quote, require_choice, require_positive
from glmkit.formula.factors import known_levels
from glmkit.inference.dependence import Dependence
from glmkit.inference.deviance import Deviance, block_deviance
from glmkit.inference.variance_explained import variance_explained
from glmkit.likelihoods import likelihood_of
from glmkit.likelihoods.distribution import Distribution
from glmkit.linalg.rows import GROUPED, MAIN, Rows, scaled
from glmkit.links import Identity
from glmkit.model.findings import PERFECT_FIT, Finding, announce
from glmkit.model.fitting import fit_frame
from glmkit.model.frame import ModelFrame
from glmkit.model.model import Model
from glmkit.model.options import Options
from glmkit.model.state import SAMPLE_ROWS, FitState

LOSSES = ("zero_one", "squared", "absolute", "logistic", "cross_entropy", "deviance")


@dataclass(frozen=True)
class Outcomes:
    """Rows in memory, as plain arrays."""

    model: Model
    y: Array
    mean: Array
    #: Weights × trials × frequencies.
    weight: Array
    frequency: Array
    #: exp(offset) under the log link, else 1.
    exposure: Array
    frame: ModelFrame

    @classmethod
    def of(cls, fit: FitState, frame: ModelFrame | None = None) -> "Outcomes":
        """Of the fit's rows at hand, or of `frame`."""
        model, frame = fit.model, frame or fit.at_hand
        announce([*lost_weights(model, frame), *new_groups(model, frame)])

        def arrays(rows: Rows) -> list[tuple[Array, ...]]:
            exposure = np.exp(rows.offset(MAIN)) if model.is_rate else rows.ones()
            y = model.mean_model.modelled(rows.y)
            return [(y, model.fitted(rows), rows.total_weights, rows.copies, exposure)]

        y, mean, weight, frequency, exposure = map(
            np.concatenate, zip(*frame.rows.sum(arrays), strict=True)
        )
        return cls(model, y, mean, weight, frequency, exposure, frame)

    @cached_property
    def rows(self) -> Rows:
        """As one block."""
        return Rows.stack(self.frame.rows.sum(lambda rows: [rows]))

    @cached_property
    def dependence(self) -> Dependence:
        return Dependence.of(self.model, self.frame)

    @property
    def dispersion(self) -> Array:
        return self.model.dispersion / scaled(
            self.rows.ones(), self.model.likelihood.size(self.rows)
        )

    @cached_property
    def distribution(self) -> Distribution:
        return self.model.distribution(self.rows)


def lost_weights(
    model: Model, frame: ModelFrame, roles: tuple[str, ...] = ("weights", "sampling_weights")
) -> list[Finding]:
    return [
        Finding(
            "kind of weights",
            "warning",
            f"The model's {role} were given as values, so these rows are judged without any.",
            f"To weigh them, put their weights in a column named '({role})'.",
        )
        for role in roles
        if role in model.spec.roles and role not in frame.spec.roles
    ]


def new_groups(model: Model, frame: ModelFrame) -> list[Finding]:
    """Which rows are judged without a random effect, since the fit never saw their level."""
    if not (groupings := model.spec.groupings):
        return []
    firsts = np.cumsum([0, *(len(grouping.names) for grouping in groupings[:-1])])

    def count(rows: Rows) -> Array:
        is_new = np.array([rows.matrices[GROUPED].categorical[at].codes == 0 for at in firsts])
        return np.append(is_new.sum(axis=1), is_new.any(axis=0).sum())

    *counts, total = frame.rows.sum(count)
    if not total:
        return []
    names = joined(repr(each.name) for each, own in zip(groupings, counts, strict=True) if own)
    evidence = (
        f"For {counted(int(total), 'scored row')}, the fit never saw the level of {names}, so its "
        "random effect is taken as 0."
    )
    remedy = "That is the prediction for a typical level"
    remedy += "." if isinstance(model.link, Identity) else ", and not the mean over all levels."
    return [Finding("new groups", "note", evidence, remedy)]


def infinite_deviance(model: Model, deviance: Deviance) -> list[Finding]:
    """Why some rows have an infinite deviance, if any do."""
    findings = []
    if deviance.outside:
        rows = counted(deviance.outside, "scored row")
        evidence = (
            f"The deviance is infinite: the prediction for {rows} is not a valid "
            f"{model.mean_model.title} mean, since the {model.link.name} link does not hold that "
            "far from the fitted data."
        )
        findings.append(Finding("invalid mean", "serious", evidence, "Choose another link."))
    if count := deviance.impossible - deviance.outside:
        evidence = (
            "The deviance is infinite: the model gives no probability to what happened in "
            f"{counted(count, 'scored row')}"
        )
        if model.is_separated:
            names = joined(model.sections.columns_where(np.isinf(model.estimates)))
            evidence += f", because the fit is separated and {names} has no finite estimate."
            remedy = "Pool levels, or fit with a penalty."
            findings.append(Finding("separation", "serious", evidence, remedy))
        elif model.absorbed is not None and model.absorbed.direction is not None:
            evidence += (
                ", because some absorbed effects are infinite, as in a level whose fitted rows "
                "were all at one extreme."
            )
            remedy = "Pool small levels, or give them random effects, as in (1 | g)."
            findings.append(Finding("separation", "serious", evidence, remedy))
        else:
            evidence += ", where the prediction is beyond floating point."
            remedy = "Look for values far outside the fitted ones."
            findings.append(Finding("overflow", "serious", evidence, remedy))
    return findings


def require_binary(model: Model, what: str) -> None:
    """Refuse any model that has no single event."""
    if model.response.event is None:
        raise GlmkitError(
            f"{what} is for yes-or-no outcomes, not the {model.mean_model.title} family. See "
            "lift()."
        )


def equal_bins(values: Array, weight: Array, count: int) -> Array:
    """Groups of about equal weight in rising order. Ties stay together, to rounding error."""
    require_positive("bins", count, whole=True)
    position = np.unique(
        np.log(values).round(10) if (values > 0).all() else values, return_inverse=True
    )[1]
    totals = np.bincount(position, weight)
    group = ((np.cumsum(totals) - totals / 2) / totals.sum() * count).astype(np.intp)
    return np.unique(group, return_inverse=True)[1][position]


def calibration(outcomes: Outcomes, bins: int) -> pd.DataFrame:
    group = equal_bins(outcomes.mean, outcomes.weight, bins)
    size = np.bincount(group, outcomes.weight)
    predicted, observed = (
        np.bincount(group, outcomes.weight * v) / size for v in (outcomes.mean, outcomes.y)
    )
    z2 = 1.959963984540054**2  # Wilson's 95% interval
    n = np.array([_effective_size(outcomes, group == at, p) for at, p in enumerate(observed)])
    centre = (observed + z2 / (2 * n)) / (1 + z2 / n)
    margin = np.sqrt(z2 * (observed * (1 - observed) + z2 / (4 * n)) / n) / (1 + z2 / n)
    columns = {
        "n": size,
        "predicted": predicted,
        "observed": observed,
        "lower": centre - margin,
        "upper": centre + margin,
    }
    return pd.DataFrame(columns, pd.RangeIndex(1, len(size) + 1, name="bin"))


def _effective_size(outcomes: Outcomes, rows: Array, share: float) -> float:
    """How many independent outcomes would give these rows' share as precisely."""
    dependence, weight = outcomes.dependence.take(rows), outcomes.weight[rows]
    trials = weight / dependence.copies
    deviation = np.sqrt(share * (1 - share)) if 0 < share < 1 else np.inf
    residuals = trials * (outcomes.y[rows] - share) / deviation
    return float(weight.sum() ** 2 / dependence.variance(trials, residuals))


def roc(outcomes: Outcomes) -> tuple[Array, Array, float]:
    """False and true positive rates, and the area under their curve."""
    position = np.unique(-outcomes.mean, return_inverse=True)[1]
    rates = [
        np.append(0, np.cumsum(np.bincount(position, outcomes.weight * v)))
        for v in (1 - outcomes.y, outcomes.y)
    ]
    false, true = (rate / rate[-1] for rate in rates)
    return false, true, float(np.trapezoid(true, false))


def totals(outcomes: Outcomes, group: Array) -> pd.DataFrame:
    exposure, actual, expected = (
        np.bincount(group, outcomes.weight * v)
        for v in (outcomes.exposure, outcomes.y, outcomes.mean)
    )
    return pd.DataFrame(
        {"exposure": exposure, "actual": actual, "expected": expected, "ratio": actual / expected}
    )


def require_single(model: Model, what: str) -> None:
    if model.response.is_vector:
        raise GlmkitError(
            f"{what} needs one mean per row, and the {model.mean_model.title} family has several. "
            "See loss()."
        )


def lift(outcomes: Outcomes, bins: int) -> pd.DataFrame:
    frame = totals(
        outcomes,
        equal_bins(outcomes.mean / outcomes.exposure, outcomes.weight * outcomes.exposure, bins),
    )
    frame["actual_rate"], frame["expected_rate"] = (
        frame.actual / frame.exposure,
        frame.expected / frame.exposure,
    )
    frame["lift"] = frame.actual_rate * frame.exposure.sum() / frame.actual.sum()
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1, name="bin"))


def confusion(model: Model, outcomes: Outcomes) -> pd.DataFrame:
    y, mean = outcomes.y, outcomes.mean
    predicted = mean.argmax(axis=1) if mean.ndim > 1 else (mean >= 0.5).astype(np.intp)
    shares = y.T if y.ndim > 1 else (1 - y, y)
    classes = model.response.classes
    counts = [np.bincount(predicted, share * outcomes.weight, len(classes)) for share in shares]
    return pd.DataFrame(
        counts, pd.Index(classes, name="actual"), pd.Index(classes, name="predicted")
    )


def loss(
    model: Model, frame: ModelFrame, kind: str, offered: tuple[str, ...] | None = None
) -> float:
    """The mean loss for each single outcome. Only the deviance counts `weights` too."""
    require_choice("loss", kind, LOSSES)
    offered = offered or model.response.losses
    if model.has_likelihood:
        offered = (*offered, "deviance")
    if kind not in offered:
        raise GlmkitError(
            f"The {kind} loss does not apply to this model. It has: {', '.join(offered)}."
        )
    announce(new_groups(model, frame))
    if kind == "deviance":
        deviance: Deviance = frame.rows.sum(partial(block_deviance, model))
        announce([*lost_weights(model, frame), *infinite_deviance(model, deviance)])
        return deviance.mean
    announce(lost_weights(model, frame, ("sampling_weights",)))

    def block(rows: Rows) -> tuple[float, float]:
        weight = rows.repeats
        return float(weight @ row_losses(model, kind, rows)), float(weight.sum())

    total, count = frame.rows.sum(block)
    return float(total / count)


def row_losses(model: Model, kind: str, rows: Rows) -> Array:
    y, linear = model.mean_model.modelled(rows.y), model.linear(rows.matrices, rows.offsets)
    mean = model.mean_model.mean(linear)
    if kind in ("squared", "absolute"):
        return np.asarray(
            (np.abs(y - mean) ** (2 if kind == "squared" else 1)).reshape(len(y), -1).sum(axis=1)
        )
    if y.ndim > 1:
        return np.asarray(
            1 - y[np.arange(len(y)), mean.argmax(axis=1)]
            if kind == "zero_one"
            else -times(y, np.log(mean)).sum(axis=1)
        )
    if kind == "zero_one":
        return np.where(mean >= 0.5, 1 - y, y)
    log_mean, log_rest = model.link.log_tails(linear.limit())
    return -times(y, log_mean) - times(1 - y, log_rest)


def auc(fit: FitState) -> float:
    """On every row of the fit's frame."""
    require_binary(fit.model, "auc()")
    frame = fit.rows("auc() without data")
    if not frame.source.in_memory and frame.counts.used > SAMPLE_ROWS:
        raise GlmkitError(
            "auc() ranks every row, which is not done on Dask. Pass a sample as data."
        )
    return roc(Outcomes.of(fit, frame))[2]


def actual_vs_expected(fit: FitState, by: str, bins: int) -> pd.DataFrame:
    """Totals by the levels of any column, or by bins of a number."""
    require_single(fit.model, "actual_vs_expected()")
    require_positive("bins", bins, whole=True)
    frame = fit.rows("actual_vs_expected() without data")
    if not frame.source.in_memory:
        raise GlmkitError("On Dask, group predict()'s result yourself, or pass a sample as data.")
    if not isinstance(by, str):
        raise GlmkitError(
            f"by names one column, not {quote(by)}. For two columns or for bands of your own, add "
            "a column that holds them and pass the frame as data."
        )
    frame.source.require([by], "by= names")
    used = np.concatenate(frame.columns.sum(lambda columns: [columns.positions]))
    values = frame.source.column(by)
    if values.dtype.kind in "iuf" and (
        values.nunique() <= bins or by in known_levels(frame.spec.factors.values())
    ):
        (labels,) = frame.source.columns([by]).sum(lambda columns: [columns.as_written(by)])
        if isinstance(labels, Labels) and isinstance(labels.levels[0], str):  # codes such as 250.10
            values = pd.Series(pd.Categorical.from_codes(labels.codes, labels.levels))
    values = values.iloc[used]
    if values.dtype.kind in "iuf" and values.nunique() > bins:
        values = pd.qcut(values, bins, duplicates="drop")
    group, labels = pd.factorize(values, sort=True, use_na_sentinel=False)
    return totals(Outcomes.of(fit), group).set_axis(pd.Index(labels, name=by))


def pseudo_r2(fit: FitState) -> pd.Series:
    """NaN where a measure needs probabilities and the response has a density."""
    llf, null = np.array([fit.statistic("llf"), fit.statistic("null_llf")])
    if fit.is_restricted and not fit.model.spec.design.curves:
        llf = np.nan  # a restricted likelihood is of other data than the null model's
    cox_snell = -np.expm1(2 * (null - llf) / fit.counts.nobs)
    found = pd.Series(np.nan, ["deviance", "mcfadden", "cox_snell", "nagelkerke"])
    found["cox_snell"] = cox_snell
    if not fit.model.has_parts:
        found["deviance"] = 1 - np.divide(fit.statistic("deviance"), fit.statistic("null_deviance"))
    if fit.model.response.is_discrete:
        found["mcfadden"] = 1 - llf / null
        found["nagelkerke"] = cox_snell / -np.expm1(2 * null / fit.counts.nobs)
    if fit.model.random is not None:
        found["marginal"], found["conditional"] = variance_explained(fit)
    if fit.model.absorbed is not None:
        found["within"] = _within_share(fit)
    return found


def _within_share(fit: FitState) -> float:
    """Of the deviance that the absorbed factors alone leave, at the fitted shape."""
    model = fit.model
    if fit.frame is None:
        return np.nan
    frame = fit.rows()
    spec = frame.spec.with_design(MAIN, frame.spec.design.with_terms([()]))
    frame = replace(frame, spec=spec, mean_model=likelihood_of(model.family, model.link))
    alone = fit_frame(frame, Options(model.family, model.link))
    if not alone.converged or any(each.kind == PERFECT_FIT for each in alone.findings):
        return np.nan
    return float(1 - np.divide(fit.statistic("deviance"), alone.statistic("deviance")))
