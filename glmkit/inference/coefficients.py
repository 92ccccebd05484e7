"""The coefficient table, its intervals, and Wald tests."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from glmkit._util.arrays import Array
from glmkit.errors import GlmkitError, require_alpha, require_choice
from glmkit.formula.hypothesis import parse_hypothesis
from glmkit.inference.profile import profile_limits
from glmkit.inference.subject import Subject
from glmkit.linalg.cholesky import Cholesky
from glmkit.model.model import Model
from glmkit.tables.table import Table


def wald_frame(
    model: Model, estimates: Array, errors: Array, alpha: float, index: Any
) -> pd.DataFrame:
    require_alpha(alpha)
    errors = np.where(np.isfinite(estimates), errors, np.nan)
    statistics, margin = estimates / errors, model.critical(alpha) * errors
    values = [
        estimates,
        errors,
        statistics,
        model.p_values(statistics),
        estimates - margin,
        estimates + margin,
    ]
    columns = ["estimate", "std_error", "statistic", "p_value", "lower", "upper"]
    return pd.DataFrame(np.column_stack(values), index, columns)


def level(alpha: float) -> str:
    return f"{100 * (1 - alpha):.10g}%"


def coefficient_table(fit: Subject, exponentiate: bool, ci: str, alpha: float) -> Table:
    require_choice("interval method", ci, ("wald", "profile"))
    model = fit.model
    frame = wald_frame(
        model, model.estimates.T.ravel(), model.errors.T.ravel(), alpha, model.flat_index
    )
    if ci == "profile":
        frame[["lower", "upper"]] = profile_limits(fit, alpha)
    notes = [f"{level(alpha)} {'Wald' if ci == 'wald' else 'profile-likelihood'} intervals."]
    scale = "coefficient"
    if exponentiate:
        scale = ratio_name(model)
        frame[["estimate", "lower", "upper"]] = np.exp(frame[["estimate", "lower", "upper"]])
        frame["std_error"] *= frame["estimate"]
        notes.insert(
            0, f"Each estimate is exp(coefficient), the {scale}; an intercept gives the baseline."
        )
    return fit.table(frame, notes, scale=scale)


def ratio_name(model: Model) -> str:
    if (name := model.family._ratio_name(model.link)) is None:
        raise GlmkitError(
            f"Under the {model.link.name} link, exp(coefficient) is not a ratio of anything. "
            "Use marginal_effects(), or a log or logit link."
        )
    return name


def tail(model: Model, chi_square: Any, df: Any) -> tuple[Any, Any]:
    """The statistic as reported, chi-square or F, and its p-value."""
    df = np.where(np.asarray(df) > 0, df, np.nan)
    if model.df == np.inf:
        return chi_square + 0 * df, special.chdtrc(df, chi_square)
    return chi_square / df, special.fdtrc(df, model.df, chi_square / df)


def wald_chi_square(model: Model, weights: Array, constants: Any = 0.0) -> float:
    """NaN if the hypothesis involves what is not estimable, or its covariance is singular."""
    estimates, working = model.combine(weights)
    if not np.isfinite(estimates).all():
        return np.nan
    distance = estimates - constants
    # In an orthonormal basis of the hypothesis, collinear columns cost no digits.
    scale = np.sqrt(model.covariance.diagonal())
    scale = np.where(scale > 0, scale, 1.0)
    orthonormal, triangle = np.linalg.qr((working * scale).T)
    spread = orthonormal.T @ (model.covariance / scale[:, None] / scale) @ orthonormal
    factor = Cholesky.of(spread)
    if factor is None or factor.independence < 1e-13:
        return np.nan
    distance = np.linalg.solve(triangle.T, distance)
    return float(distance @ factor.solve(distance))


def wald_test(fit: Subject, hypothesis: str | Sequence[str]) -> Table:
    model = fit.model
    weights, constants = parse_hypothesis(hypothesis, model.flat_names)
    if np.linalg.matrix_rank(weights / np.abs(weights).max(axis=1, keepdims=True)) < len(weights):
        raise GlmkitError(
            "The hypothesis repeats or contradicts itself. Leave out the redundant part."
        )
    model = model.without_aliases()
    estimates, working = model.combine(weights)
    if (
        not np.isfinite(estimates).all()
        or weights[:, np.isnan(fit.model.estimates.T.ravel())].any()
    ):
        raise GlmkitError(
            "The hypothesis involves an aliased or infinite coefficient, so it has no Wald test. "
            "Use anova() or gk.compare()."
        )
    statistic, p = tail(model, wald_chi_square(model, weights, constants), len(weights))
    row = {"df": len(weights), "statistic": float(statistic), "p_value": float(p)}
    if len(weights) == 1:
        row = {
            "estimate": estimates[0] - constants[0],
            "std_error": model.standard_errors(working)[0],
            **row,
        }
    name = hypothesis if isinstance(hypothesis, str) else ", ".join(hypothesis)
    return fit.table(
        pd.DataFrame(row, [name]), [f"Wald {'chi-square' if model.df == np.inf else 'F'} test."]
    )
