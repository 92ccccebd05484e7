"""The coefficient table, its intervals, and Wald tests."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from glmkit._util.arrays import Array
from glmkit.errors import GlmkitError, require_alpha, require_choice
from glmkit.formula.hypothesis import parse_hypothesis
from glmkit.inference.reliability import examined
from glmkit.inference.smooths import smooth_tests
from glmkit.likelihoods.zeros import ZERO
from glmkit.linalg.cholesky import Cholesky
from glmkit.linalg.rows import MAIN, Rows
from glmkit.model.model import Model
from glmkit.model.state import FitState
from glmkit.tables.table import Table

_SINGULAR = 1e-13
# Degrees of freedom this close are the same but for the differences that gave them.
_SAME_DF = 1e-3
SATTERTHWAITE = "F has Satterthwaite's denominator degrees of freedom, den_df."


def wald_frame(
    model: Model, estimates: Array, errors: Array, alpha: float, index: Any, df: Array | None = None
) -> pd.DataFrame:
    """`df` holds each estimate's own degrees of freedom, which then get a last column."""
    require_alpha(alpha)
    if not model.has_errors:
        return pd.DataFrame({"estimate": estimates}, index)
    errors = np.where(np.isfinite(estimates), errors, np.nan)
    statistics, margin = estimates / errors, model.critical(alpha, df) * errors
    values = [
        estimates,
        errors,
        statistics,
        model.p_values(statistics, df),
        estimates - margin,
        estimates + margin,
    ]
    columns = ["estimate", "std_error", "statistic", "p_value", "lower", "upper"]
    frame = pd.DataFrame(np.column_stack(values), index, columns)
    return frame if df is None else frame.assign(df=np.where(np.isnan(errors), np.nan, df))


def exponentiated(frame: pd.DataFrame) -> pd.DataFrame:
    """Estimates and limits as ratios, with the errors by the delta method."""
    frame = frame.assign(**np.exp(frame.filter(["estimate", "lower", "upper"])))
    if "std_error" in frame:
        frame["std_error"] *= frame["estimate"]
    return frame


def level(alpha: float) -> str:
    return f"{100 * (1 - alpha):.10g}%"


def coefficient_table(fit: FitState, exponentiate: bool, ci: str, alpha: float) -> Table:
    """Estimates, errors, tests and intervals; as ratios if `exponentiate`."""
    require_choice("interval method", ci, ("wald", "profile"))
    model = fit.model
    index, df = model.sections.index, model.coefficient_df
    frame = wald_frame(model, model.estimates, model.errors, alpha, index, df)
    if ci == "profile":
        from glmkit.inference.profile import profile_limits

        model.require_errors("Profile intervals")
        frame[["lower", "upper"]] = profile_limits(fit, alpha)
    notes = [f"{level(alpha)} {'Wald' if ci == 'wald' else 'profile-likelihood'} intervals."]
    notes = notes if model.has_errors else []
    if df is not None:
        notes.append("The t tests are on Satterthwaite's degrees of freedom, df.")
    if ci == "profile" and model.random is not None:
        notes += _mixed_profile_notes(fit, frame)
    scale = "coefficient"
    if exponentiate:
        scale = ratio_name(model)
        frame = exponentiated(frame)
        others = (
            f", or in the {p} part the {ratio_name(model, p)}" for p in model.sections.parts[1:]
        )
        meaning = f"the {scale}{''.join(others)}; an intercept gives the baseline"
        notes.insert(0, f"Each estimate is exp(coefficient), {meaning}.")
    for part in model.sections.parts[1:]:
        notes.append(f"The {part} part models {model.mean_model.quantities[part].predictor}.")
    if model.random is not None and not model.likelihood.is_linear:
        notes.append("The estimates compare rows of one group, not averages over the groups.")
    if model.smoothness:
        frame, test = _with_curves(model, frame), "a chi-square" if model.df == np.inf else "an F"
        notes.append(
            f"A smooth has its effective degrees of freedom, edf, and {test} test that it is 0."
        )
    return fit.table(frame, notes + where_main_holds(model), scale=scale)


def _mixed_profile_notes(fit: FitState, frame: pd.DataFrame) -> list[str]:
    notes = []
    if fit.is_restricted:
        notes.append("The profiles are of a refit by maximum likelihood, since REML has none.")
    if fit.model.covariance_slopes is not None:
        notes.append('With few groups they are too narrow, and the "wald" intervals hold better.')
    return notes + unfound_limits(frame)


def unfound_limits(frame: pd.DataFrame) -> list[str]:
    """A note, if a profile has left an estimate without a limit."""
    is_missing = frame[["lower", "upper"]].isna().any(axis=1) & frame["estimate"].notna()
    return ["A limit is missing where the refits did not converge."] if is_missing.any() else []


def _with_curves(model: Model, frame: pd.DataFrame) -> pd.DataFrame:
    """One row for each curve, in place of its coefficients, at the end of the main part."""
    main, tests = model.sections.each[0], smooth_tests(model).drop(columns="ref_df")
    if model.has_parts:
        tests = pd.concat({main.key: tests}, names=frame.index.names)
    others = frame.iloc[np.delete(np.array(main.rows), model.sections.of_curves)]
    joined = pd.concat([others, tests, frame.iloc[main.rows.stop :]])
    return joined[[*frame.columns, "edf"]]


def where_main_holds(model: Model) -> list[str]:
    """A note, if a zero part keeps the main part from describing the overall mean."""
    if ZERO not in model.stack.members:
        return []
    where = "beyond the hurdle, and come from the rows with a positive response"
    if model.likelihood.informative(MAIN, Rows({}, np.zeros(1))).all():
        where = "apart from the structural zeros"
    return [
        f"The main part's estimates and ratios hold {where}. marginal_effects() gives the effects "
        "on the overall mean."
    ]


def ratio_if_any(model: Model, part: str = MAIN) -> str | None:
    """What exp(coefficient) means in a part, if anything."""
    if not model.has_likelihood:
        return None
    if part != MAIN:
        return model.mean_model.quantities[part].ratio
    if model.has_every_class:
        return "ratio of the class's weight"
    ratios = model.response.ratios
    return next((name for link, name in ratios.items() if isinstance(model.link, link)), None)


def ratio_on_request(model: Model, part: str = MAIN) -> str | None:
    """As `ratio_if_any`, but also of a logged response, which is often wanted as it is."""
    if part == MAIN and model.logged_column and model.has_likelihood:
        return "ratio of geometric means"
    return ratio_if_any(model, part)


def ratio_name(model: Model, part: str = MAIN) -> str:
    """As `ratio_on_request`, or an error."""
    if (name := ratio_on_request(model, part)) is None:
        raise GlmkitError(
            f"Under the {model.link.name} link, exp(coefficient) is not a ratio of anything. "
            "Use marginal_effects(), or a log or logit link."
        )
    return name


def tail(model: Model, chi_square: Any, df: Any, den_df: Any = None) -> tuple[Any, Any]:
    """The statistic as reported, chi-square or F, and its p-value."""
    df = np.where(np.asarray(df) > 0, df, np.nan)
    if model.df == np.inf:
        return chi_square + 0 * df, special.chdtrc(df, chi_square)
    den_df = model.df if den_df is None else den_df
    return chi_square / df, special.fdtrc(df, den_df, chi_square / df)


def denominator_df(model: Model, working: Array) -> float:
    """Satterthwaite's, for the F test of several combinations (Fai and Cornelius, 1996).

    F is a mean of independent squared t, and is given the degrees of freedom that match its mean.
    """
    covariance = working @ model.covariance @ working.T
    if not len(working) or not np.isfinite(covariance).all():
        return np.nan
    each = model.satterthwaite(np.linalg.eigh(covariance)[1].T @ working)
    assert each is not None
    if np.ptp(each) < _SAME_DF:
        return float(each.mean())
    if each.min() <= 2:  # that t has no variance
        return 2.0
    return float(2 + len(each) / np.sum(1 / (each - 2)))


class Wald(NamedTuple):
    chi_square: float
    #: The one combination of working coefficients that gives the whole statistic.
    strongest: Array


def wald(model: Model, weights: Array, constants: Any = 0.0) -> Wald:
    """NaN if the hypothesis involves what is not estimable, or its covariance is singular."""
    estimates, working = model.combine(weights)
    nothing = np.zeros(model.stack.size)
    if not len(weights) or not np.isfinite(estimates).all():
        return Wald(np.nan if len(weights) else 0.0, nothing)
    # In an orthonormal basis of the hypothesis, collinear columns cost no digits.
    scale = np.sqrt(model.covariance.diagonal())
    scale = np.where(scale > 0, scale, 1.0)
    orthonormal, triangle = np.linalg.qr((working * scale).T)
    spread = orthonormal.T @ (model.covariance / scale[:, None] / scale) @ orthonormal
    factor = Cholesky.of(spread)
    if factor is None or factor.rcond < _SINGULAR:
        return Wald(np.nan, nothing)
    distance = np.linalg.solve(triangle.T, estimates - constants)
    solved = factor.solve(distance)
    return Wald(float(distance @ solved), orthonormal @ solved / scale)


def wald_test(fit: FitState, hypothesis: str | Sequence[str]) -> Table:
    """A joint test of hypotheses that are written with the coefficients' names."""
    fit.model.require_errors("A Wald test")
    texts = [hypothesis] if isinstance(hypothesis, str) else hypothesis
    if not isinstance(texts, Sequence) or not texts or not all(isinstance(t, str) for t in texts):
        raise GlmkitError(
            'A hypothesis is text that names coefficients, such as "x1 = x2", or a list of such '
            "texts. Write each row of a matrix that way."
        )
    name, model = ", ".join(texts), replace(fit.model, aliases={})
    reported, constants = parse_hypothesis(name, model.sections.names)
    sizes = np.abs(reported).max(axis=1, keepdims=True)
    if np.linalg.matrix_rank(reported / sizes) < len(reported):
        raise GlmkitError(
            "The hypothesis repeats or contradicts itself. Leave out the redundant part."
        )
    weights = reported @ model.sections.selection
    estimates, working = model.combine(weights)
    if not np.isfinite(estimates).all() or reported[:, np.isnan(fit.model.estimates)].any():
        raise GlmkitError(
            "The hypothesis involves an aliased or infinite coefficient, so it has no Wald test. "
            "Use anova() or gk.compare()."
        )
    test = wald(model, weights, constants)
    den_df = None if model.covariance_slopes is None else denominator_df(model, working)
    statistic, p = tail(model, test.chi_square, len(weights), den_df)
    row = {"df": len(weights), "statistic": float(statistic), "p_value": float(p)}
    if len(weights) == 1:
        error = model.standard_errors(working)[0]
        row = {"estimate": estimates[0] - constants[0], "std_error": error, **row}
    notes = [f"Wald {'chi-square' if model.df == np.inf else 'F'} test."]
    if den_df is not None:
        row["den_df"] = den_df
        notes.append(SATTERTHWAITE)
    if np.isnan(test.chi_square):
        notes.append("It has no statistic, since the covariance of what it tests is singular.")
    if fit.model.aliased:
        notes.append("The aliased coefficients are taken as 0, which shapes what the others mean.")
    findings = examined(fit, test.strongest[None], [f"the test of {name}"])
    return fit.table(pd.DataFrame(row, [name]), notes, findings)
