"""Setting a fit beside statsmodels', and saying what any difference means."""

import html
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from glmkit._util.arrays import Array, quiet
from glmkit._util.silence import silenced
from glmkit.crosscheck.marginal import marginal_outcome, require_counterpart
from glmkit.crosscheck.parts import ordinal_reference, parts_reference
from glmkit.crosscheck.penalized import penalized_reference
from glmkit.crosscheck.raw import RawRows, raw_rows
from glmkit.crosscheck.reference import (
    NoSuchModel,
    Reference,
    TooLarge,
    glm_reference,
    median_reference,
    multinomial_reference,
)
from glmkit.errors import GlmkitError, joined
from glmkit.families import Beta, Multinomial, Ordinal
from glmkit.inference.sandwich import with_covariance
from glmkit.likelihoods.tweedie import POWER
from glmkit.linalg.blocks import Extent
from glmkit.linalg.rows import MAIN, Rows
from glmkit.model.fitting import fit_frame
from glmkit.model.state import FitState
from glmkit.solvers.steps import positive_definite
from glmkit.tables.table import Table, aligned, noted, number, wrapped

TOLERANCE = 1e-5
_MEDIAN_TOLERANCE = 1e-3
_PENALIZED_TOLERANCE = 1e-4
_ROUNDING = 1e-10
_LOSS_ROUNDING = 1e-13
# Relative and absolute.
_SAME_LOSS = (1e-9, 1e-7)
# statsmodels holds the design in full and takes an SVD in each iteration.
_MOST_ROWS = 100_000
_MOST_CELLS = 4_000_000
_MOST_WORK = 1_500_000_000
# The search for θ fits the model about this many times.
_FITS_FOR_SHAPE = 25


@dataclass(frozen=True, repr=False)
class Crosscheck:
    """The outcome of a cross-check.

    Attributes
    ----------
    status : {"agrees", "differs", "failed", "unavailable"}
    message : str
    table : frame
        Columns `glmkit`, `statsmodels` and `agrees`, by quantity and term.
    design : {"patsy", "glmkit"}
        Who built the matrices that statsmodels was given.
    """

    status: str
    message: str
    table: Table
    design: str = "glmkit"

    @property
    def ok(self) -> bool:
        """Whether every quantity agrees."""
        return self.status == "agrees"

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        rows = [
            [*key, number(ours, 8), number(theirs, 8), "" if same else "differs"]
            for key, ours, theirs, same in self.table.itertuples()
        ]
        lines = (
            aligned(
                [["", "", "glmkit", "statsmodels", ""], *rows], [True, True, False, False, True]
            )
            if rows
            else []
        )
        return "\n".join([*wrapped([f"Cross-check: {self.message}"]), *lines])

    def _repr_html_(self) -> str:
        return f"<p>{html.escape(self.message)}</p>{self.table._repr_html_()}"


def _without_table(status: str, message: str) -> Crosscheck:
    return Crosscheck(
        status, message, noted(pd.DataFrame(columns=["glmkit", "statsmodels", "agrees"]))
    )


@quiet
def crosscheck(fit: FitState) -> Crosscheck:
    """Fit the model again in statsmodels, from the raw rows, and compare."""
    frame, width = fit.rows("crosscheck()"), max(fit.n_coef, 1)
    if fit.options.firth:
        return _lacking("Firth's bias reduction")
    try:
        if fit.model.spec.is_mixed:
            require_counterpart(fit.model)
    except NoSuchModel as lack:
        return _lacking(str(lack))
    size, remarks = int(min(_MOST_CELLS / width, _MOST_WORK / width**2, _MOST_ROWS)), []
    if fit.path is not None:  # which needs no decomposition
        size = int(min(_MOST_CELLS / width, _MOST_ROWS))
    if levels := sum(map(len, fit.model.spec.absorbed)):  # a sample would thin out every level
        count, width = frame.counts.used + frame.counts.separated, width + levels
        fits = _FITS_FOR_SHAPE if fit.model.constants else 1
        if count > min(size, _MOST_CELLS / width, _MOST_WORK / (fits * width**2)):
            return _without_table(
                "unavailable",
                f"{levels:,} absorbed levels on {count:,} rows are too many for statsmodels to fit "
                "as dummies in good time. To check a smaller fit, refit to the rows of some of "
                "the levels.",
            )
    if size < 10 * width and size < frame.counts.used:
        too_wide = f"{width:,} coefficients are too many for statsmodels to fit in good time."
        return _without_table("unavailable", too_wide)
    if fit.model.spec.groupings:  # a sample of the rows would thin out every group
        if frame.counts.used > size:
            return _too_large(f"{frame.counts.used:,} rows")
        fit = replace(fit, frame=frame.sample(size))
    elif fit.solution is not None and (frame.counts.used > size or not frame.source.in_memory):
        try:
            fit = with_covariance(
                fit_frame(frame.sample(size), replace(fit.settled_options, start=None))
            )
        except GlmkitError as error:
            too_large = "The data is too large for statsmodels, and a sample could not be fitted"
            return _without_table("unavailable", f"{too_large}: {error}")
        if fit.counts.used < frame.counts.used:
            sizes = f"{fit.counts.used:,} of the {frame.counts.used:,} rows"
            remarks.append(f"Both were fitted to a random sample of {sizes}.")
    try:
        with silenced():
            rows = raw_rows(fit)
            is_mixed = fit.model.spec.is_mixed
            theirs = marginal_outcome(fit, rows) if is_mixed else _their_fit(fit, rows)
    except TooLarge as excess:
        return _too_large(str(excess))
    except NoSuchModel as lack:
        return _lacking(str(lack))
    except Exception as error:  # whatever goes wrong there is the finding
        cause = f"{type(error).__name__}: {str(error).strip()}"
        return _without_table(
            "failed", f"statsmodels failed to fit the model ({cause}), so nothing is confirmed."
        )
    if rows.design != "patsy":
        remarks.append("patsy could not build this design, so statsmodels was given glmkit's.")
    if rows.handed:
        remarks.append(f"patsy lacks {joined(rows.handed)}, so glmkit supplied those columns.")
    if isinstance(theirs, Reference):
        return replace(_judge(fit, theirs, remarks), design=rows.design)
    table = noted(theirs.frame, warnings=map(str, fit.findings))
    return Crosscheck(theirs.status, " ".join([theirs.message, *remarks]), table, rows.design)


def _too_large(what: str) -> Crosscheck:
    return _without_table(
        "unavailable",
        f"{what} are too many for statsmodels' MixedLM to fit in good time. To check a smaller "
        "fit, refit to the rows of some of the groups.",
    )


def _lacking(what: str) -> Crosscheck:
    return _without_table("unavailable", f"statsmodels has no such model: it lacks {what}.")


def _their_fit(fit: FitState, rows: RawRows) -> Reference:
    if not fit.model.has_likelihood:
        return median_reference(rows)
    if fit.path is not None:
        return penalized_reference(fit, rows)
    if rows.absorbed and len(rows.y) > fit.counts.used and fit.counts.separated:
        raise NoSuchModel("a way to find the rows that several effects or predictors separate")
    if fit.options.is_survey:  # whose weighted likelihood is no likelihood, and is withheld
        found = _maximum(fit, rows, "model")
        statistics = {k: v for k, v in found.statistics.items() if k != "log-likelihood"}
        return replace(found, statistics=statistics)
    return _maximum(fit, rows, "model" if _is_repaired(fit) else fit.covariance)


def _is_repaired(fit: FitState) -> bool:
    return any(finding.kind == "covariance repaired" for finding in fit.findings)


def _maximum(fit: FitState, rows: RawRows, covariance: str) -> Reference:
    family, link = fit.model.likelihood.family, fit.model.link
    if type(family) is Multinomial:
        return multinomial_reference(rows, covariance)
    if type(family) is Ordinal:
        return ordinal_reference(rows, link, covariance)
    if fit.model.has_parts or type(family) is Beta or POWER in fit.model.constants:
        if rows.absorbed:
            raise NoSuchModel("absorbed factors with this family")
        return parts_reference(rows, fit.model.likelihood, covariance)
    return glm_reference(rows, family, link, covariance)


def _our_errors(fit: FitState, theirs: Reference) -> dict[str, Array]:
    """Model-based and robust, from the observed information if statsmodels' are."""
    model, solution = fit.model, fit.solution
    if not model.has_errors:
        return {}
    if fit.options.is_survey:
        return {"standard error": model.errors}
    if solution is not None and theirs.observed and _uses_expected(fit):
        observed = solution.objective.evaluate(solution.coef) or solution.last
        solution = replace(solution, factor=positive_definite(solution.objective, observed)[0])
        model = replace(model, covariance=solution.inverse_information())
        fit = with_covariance(replace(fit, model=model, solution=solution))
    if solution is None or not fit.is_robust:
        return {"standard error": fit.model.errors}
    plain = replace(model, covariance=solution.inverse_information() * model.dispersion)
    errors = {"standard error": plain.errors, "robust error": fit.model.errors}
    return errors if theirs.robust_errors is not None else {"standard error": plain.errors}


def _uses_expected(fit: FitState) -> bool:
    return not fit.model.has_parts or fit.model.likelihood.information_of_parts == "expected"


def _sizes(fit: FitState) -> Array:
    """With no errors to go by: the coefficient that would move the predictor as far as any does."""
    model, objective = fit.model, fit.solved().objective
    own = [span.start + model.stack.bases[MAIN].own_columns for span in model.stack.design.spans]
    sizes = np.zeros(len(model.coef))
    sizes[np.concatenate(own)] = objective.length(fit.solved().coef) / objective.sizes
    return sizes


def _side_by_side(fit: FitState, theirs: Reference, tolerance: float) -> pd.DataFrame:
    model = fit.model
    kept = ~np.isnan(model.estimates)
    names = np.array(model.sections.names, dtype=object)[kept]
    errors = {quantity: values[kept] for quantity, values in _our_errors(fit, theirs).items()}
    # Each quantity has a floor, so that rounding error around 0 is no difference.
    tiny = _ROUNDING * np.nan_to_num(np.abs(model.estimates[kept]), posinf=0)
    noise = errors["standard error"] if errors else _sizes(fit)[kept]
    floor = tolerance * np.nan_to_num(noise) + tiny
    parts: dict[str, Any] = {"coefficient": (names, model.estimates[kept], theirs.params, floor)}
    compared = () if fit.options.is_survey else (theirs.errors, theirs.robust_errors)
    for (quantity, ours), other in zip(errors.items(), compared, strict=False):
        parts[quantity] = (names, ours, other, tiny)
    scale = abs(np.nan_to_num(fit.statistic("null_deviance"))) if model.has_likelihood else 0.0
    for name, value in theirs.statistics.items():
        is_shape = model.has_likelihood and name == model.family.shape_name
        own = (
            model.family.shape_value
            if is_shape
            else fit.statistic(name.replace("log-likelihood", "llf"))
        )
        parts[name.replace("_", " ")] = ([""], [own], [value], [_LOSS_ROUNDING * scale])
    frames = {}
    for quantity, (terms, ours, other, floor) in parts.items():
        agrees = np.isclose(other, ours, tolerance, floor, equal_nan=True)
        frames[quantity] = pd.DataFrame(
            {"glmkit": ours, "statsmodels": other, "agrees": agrees}, terms
        )
    return pd.concat(frames, names=["quantity", "term"])


def _judge(fit: FitState, theirs: Reference, remarks: list[str]) -> Crosscheck:
    model = fit.model
    tolerance = TOLERANCE if model.has_likelihood else _MEDIAN_TOLERANCE
    tolerance = tolerance if fit.path is None else _PENALIZED_TOLERANCE
    frame = _side_by_side(fit, theirs, tolerance)
    remarks = [*remarks, *theirs.remarks]
    is_finite = np.isfinite(frame["glmkit"])
    at_limit = _only_other_parts_are_infinite(fit) and frame["agrees"][is_finite].all()
    if at_limit:
        frame["agrees"] = True
        remarks.append(
            "A part is at its limit, where statsmodels shows how far it got. The likelihoods are "
            "equal, so both describe the same model."
        )
    table = noted(frame, warnings=map(str, fit.findings))
    if model.absorbed is not None:
        remarks.append("It was given the absorbed factors as dummies.")
        if fit.counts.separated:
            remarks.append("Levels with one extreme response throughout were left out of both.")
    if fit.options.is_survey and model.has_errors:
        remarks.append("It has no errors for a survey's design, so the errors were not checked.")
    elif _is_repaired(fit):
        remarks.append(
            "It does not repair a multiway covariance, so only the model-based errors are compared."
        )
    elif fit.is_robust and theirs.robust_errors is None:
        remarks.append(
            "It has no such robust errors here, so only the model-based ones are compared."
        )
    if theirs.observed and _uses_expected(fit) and not fit.options.is_survey:
        remarks.append(
            "Standard errors are compared under its convention, the observed information."
        )
    if model.aliased:
        remarks.append("Aliased columns were left out of both.")
    if frame["agrees"].all():
        digits = f"{-np.log10(tolerance):.0f} digits"
        agreement = (
            f"statsmodels, from the raw rows and its own start, agrees to {digits} on every "
            f"{'finite ' if at_limit else ''}quantity."
        )
        return Crosscheck("agrees", " ".join([agreement, *remarks]), table)
    if not np.isfinite(theirs.params).all():
        return Crosscheck(
            "failed", "statsmodels failed to fit the model: its estimates are not numbers.", table
        )
    if fit.path is not None:
        return _judge_penalized(fit, theirs, table, remarks)
    differing = joined(dict.fromkeys(frame.index[~frame["agrees"]].get_level_values(0)))
    message = [f"statsmodels differs in: {differing}.", _who_is_lower(frame)]
    if not theirs.converged:
        message.append("statsmodels did not converge.")
    if not fit.converged:
        message.append("glmkit did not converge.")
    if fit.status == "at_boundary":
        message.append(
            "The optimum is on the edge of the valid region, which statsmodels does not respect."
        )
    if model.direction is not None and model.absorbed is None:
        message.append(
            "The data is separated: where an estimate is infinite, statsmodels shows where it "
            "stopped."
        )
        if frame["agrees"][is_finite].all():
            message.append("All finite quantities agree.")
    return Crosscheck("differs", " ".join(filter(None, [*message, *remarks])), table)


def _only_other_parts_are_infinite(fit: FitState) -> bool:
    model = fit.model
    if model.direction is None or not model.has_parts:
        return False
    return not model.direction[model.stack.design.span(MAIN)].any()


def _judge_penalized(
    fit: FitState, theirs: Reference, table: Table, remarks: list[str]
) -> Crosscheck:
    """A lasso with dependent columns has many minima, all with the same fitted values."""
    model = fit.model
    other = np.zeros(len(model.coef))
    other[~np.isnan(model.estimates)] = theirs.params

    def extents(rows: Rows) -> tuple[Extent, Extent]:
        ours = model.fitted(rows)
        return Extent.of(np.abs(replace(model, coef=other).fitted(rows) - ours)), Extent.of(ours)

    gaps, means = fit.rows().rows.sum(extents)
    if table["agrees"]["deviance"].all() and gaps.high < _PENALIZED_TOLERANCE * (
        means.high - means.low
    ):
        message = (
            "statsmodels, from the raw rows and its own start, agrees to 4 digits on the deviance "
            "and every fitted value. Some coefficients differ, since the columns are dependent and "
            "the lasso can share an effect among them in many ways."
        )
        return Crosscheck("agrees", " ".join([message, *remarks]), table)
    differing = joined(dict.fromkeys(table.index[~table["agrees"]].get_level_values(0)))
    ours = (
        "The optimality conditions hold for glmkit."
        if fit.converged
        else "glmkit did not converge."
    )
    return Crosscheck(
        "differs", " ".join([f"statsmodels differs in: {differing}.", ours, *remarks]), table
    )


def _who_is_lower(frame: pd.DataFrame) -> str:
    measures = {key[0]: row for key, row in frame.iterrows() if not key[1]}
    # Deviances at different θ do not compare; likelihoods do.
    order = [
        "mean absolute error",
        "log-likelihood" if "theta" in measures else "deviance",
        "log-likelihood",
    ]
    if (name := next((name for name in order if name in measures), None)) is None:
        return ""
    ours, theirs = (
        measures[name][side] * (-2 if name == "log-likelihood" else 1)
        for side in ("glmkit", "statsmodels")
    )
    name = "deviance (as −2·log-likelihood)" if name == "log-likelihood" else name
    if np.isclose(ours, theirs, *_SAME_LOSS):
        return f"Neither has the lower {name}: both reach {ours:.9g}."
    winner = "statsmodels" if theirs < ours else "glmkit"
    return f"{winner} has the lower {name}: glmkit {ours:.9g}, statsmodels {theirs:.9g}."
