"""Setting a fit beside statsmodels', and saying what any difference means."""

import html
import warnings
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from glmkit._util.arrays import Array, quiet
from glmkit.crosscheck.reference import NoSuchModel, Reference, fit_reference, median_reference
from glmkit.errors import GlmkitError, joined
from glmkit.inference.subject import Subject
from glmkit.linalg.rows import Rows
from glmkit.model.build import build
from glmkit.model.training import Training
from glmkit.tables.table import Table, aligned, noted, number, wrapped

TOLERANCE = 1e-5
# statsmodels holds the design in full and takes an SVD in each iteration.
_MOST_CELLS = 4_000_000
_MOST_WORK = 1_500_000_000


@dataclass(frozen=True, repr=False)
class Crosscheck:
    """The outcome of a cross-check.

    Attributes
    ----------
    status : {"agrees", "differs", "failed", "unavailable"}
    message : str
    table : frame
        Columns `glmkit`, `statsmodels` and `agrees`, by quantity and term.
    """

    status: str
    message: str
    table: Table

    @property
    def ok(self) -> bool:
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
def crosscheck(fit: Subject) -> Crosscheck:
    dataset, width = fit.rows("crosscheck()"), max(fit.facts.n_coef, 1)
    if fit.facts.firth or fit.facts.covariance == "none":
        lack = "Firth's bias reduction" if fit.facts.firth else "halfspaces"
        return _without_table("unavailable", f"statsmodels has no such model: it lacks {lack}.")
    size, remarks = int(min(_MOST_CELLS / width, _MOST_WORK / width**2, 100_000)), []
    if size < 10 * width and size < dataset.counts.used:
        return _without_table(
            "unavailable",
            f"{width:,} coefficients are too many for statsmodels to fit in good time.",
        )
    try:
        if fit.training is not None and (dataset.counts.used > size or not dataset.table.in_memory):
            sample = dataset.sample(size)
            training = Training.of(
                sample, replace(fit.training.options, start=None), fit.model.link
            )
            if sample.counts.used < dataset.counts.used:
                remarks.append(
                    f"Both were fitted to a random sample of {sample.counts.used:,} of the "
                    f"{dataset.counts.used:,} rows."
                )
            fit = Subject(*build(training), sample, training)
    except GlmkitError as error:
        return _without_table(
            "unavailable",
            f"The data is too large for statsmodels, and a sample could not be fitted: {error}",
        )
    try:
        theirs = _their_fit(fit)
    except NoSuchModel as lack:
        return _without_table("unavailable", f"statsmodels has no such model: it lacks {lack}.")
    except Exception as error:  # whatever goes wrong there is the finding
        return _without_table(
            "failed",
            f"statsmodels failed to fit the model ({type(error).__name__}: {str(error).strip()}), "
            "so nothing is confirmed.",
        )
    return _judge(fit, theirs, remarks)


def _their_fit(fit: Subject) -> Reference:
    dataset = fit.rows("")
    rows = Rows.stack(dataset.rows.sum(lambda block: [block]))
    matrix = fit.model.design.basis.to_sparse(rows.matrix).toarray()[:, fit.model.basis.own_columns]
    with warnings.catch_warnings(action="ignore"):
        if fit.training is None:
            return median_reference(matrix, rows.y)
        return fit_reference(matrix, rows, dataset.family, fit.model.link)


def _our_errors(fit: Subject, observed: bool) -> Array:
    """Standard errors under statsmodels' convention: model-based, and observed if its are."""
    model = fit.model
    if fit.training is not None and (observed or fit.facts.covariance != "model"):
        solution, size = fit.training.solution, fit.facts.n_coef
        point = solution.objective.evaluate(solution.theta) if observed else None
        inverse = (
            fit.inverse_information
            if point is None or point.information is None
            else np.linalg.inv(point.information)
        )
        model = replace(model, covariance=inverse[:size, :size] * model.dispersion)
    return model.errors.T.ravel()


def _judge(fit: Subject, theirs: Reference, remarks: list[str]) -> Crosscheck:
    model = fit.model
    kept = ~np.isnan(model.estimates.T.ravel())
    params, errors = model.estimates.T.ravel()[kept], _our_errors(fit, theirs.observed)[kept]
    names = np.array(model.flat_names, dtype=object)[kept]
    ours = [
        model.family._shape
        if name == model.family._shape_name
        else fit.statistic(name.replace("log-likelihood", "llf"))
        for name in theirs.statistics
    ]
    index = [
        *(("coefficient", n) for n in names),
        *(("standard error", n) for n in names),
        *((n.replace("_", " "), "") for n in theirs.statistics),
    ]
    frame = pd.DataFrame(
        {
            "glmkit": [*params, *errors, *ours],
            "statsmodels": [*theirs.params, *theirs.errors, *theirs.statistics.values()],
        },
        pd.MultiIndex.from_tuples(index, names=["quantity", "term"]),
        dtype=float,
    )
    # Each quantity has a floor, so that rounding error around 0 is no difference.
    tiny = 1e-10 * np.nan_to_num(np.abs(params), posinf=0)
    scale = abs(fit.statistic("null_deviance")) if fit.training is not None else 0.0
    floor = np.concatenate(
        [
            TOLERANCE * np.nan_to_num(errors) + tiny,
            tiny,
            np.full(len(ours), 1e-13 * np.nan_to_num(scale)),
        ]
    )
    tolerance = (
        TOLERANCE if fit.training is not None else 1e-3
    )  # its median regression only approximates
    frame["agrees"] = np.isclose(
        frame["statsmodels"],
        frame["glmkit"],
        rtol=tolerance,
        atol=floor * tolerance / TOLERANCE,
        equal_nan=True,
    )
    remarks += ["Standard errors are compared before the robust adjustment."] * (
        fit.facts.covariance not in ("model", "kernel")
    )
    remarks += [
        "Standard errors are compared under its convention, the observed information."
    ] * theirs.observed
    remarks += ["Aliased columns were left out of both."] * bool(model.aliases)
    table = noted(frame, warnings=fit.facts.notes.values())
    if frame["agrees"].all():
        agreement = (
            f"statsmodels, from its own start, agrees to {-np.log10(tolerance):.0f} digits on "
            "every quantity."
        )
        return Crosscheck("agrees", " ".join([agreement, *remarks]), table)
    if not np.isfinite(theirs.params).all():
        return Crosscheck(
            "failed", "statsmodels failed to fit the model: its estimates are not numbers.", table
        )
    differing = joined(dict.fromkeys(frame.index[~frame["agrees"]].get_level_values(0)))
    message = [f"statsmodels differs in: {differing}.", _who_is_lower(frame)]
    message += ["statsmodels did not converge."] * (not theirs.converged)
    message += ["glmkit did not converge."] * (fit.facts.status not in ("converged", "edge"))
    message += [
        "The optimum is on the edge of the valid region, which statsmodels does not respect."
    ] * (fit.facts.status == "edge")
    if model.direction is not None:
        finite = frame["agrees"][np.isfinite(frame["glmkit"])].all()
        message.append(
            "The data is separated: where an estimate is infinite, statsmodels shows where it "
            "stopped." + " All finite quantities agree." * bool(finite)
        )
    return Crosscheck("differs", " ".join([*message, *remarks]), table)


def _who_is_lower(frame: pd.DataFrame) -> str:
    measures = {key[0]: row for key, row in frame.iterrows() if not key[1]}
    # Deviances at different θ do not compare; likelihoods do.
    name = next(
        n
        for n in (
            "mean absolute error",
            *["deviance"] * ("theta" not in measures),
            "log-likelihood",
        )
        if n in measures
    )
    ours, theirs = (
        measures[name][side] * (-2 if name == "log-likelihood" else 1)
        for side in ("glmkit", "statsmodels")
    )
    name = "deviance (as −2·log-likelihood)" if name == "log-likelihood" else name
    if np.isclose(ours, theirs, rtol=1e-9, atol=1e-7):
        return f"Neither has the lower {name}: both reach {ours:.9g}."
    winner = "statsmodels" if theirs < ours else "glmkit"
    return f"{winner} has the lower {name}: glmkit {ours:.9g}, statsmodels {theirs:.9g}."
