"""A model fitted in statsmodels, from its own start, and restated in our conventions."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar
from statsmodels.genmod import families as their_families
from statsmodels.genmod.generalized_linear_model import GLM

from glmkit import families, links
from glmkit._util.arrays import Array
from glmkit.families.base import ExponentialFamily
from glmkit.linalg.rows import Rows, scaled

_LINKS = {
    links.Identity: "Identity",
    links.Log: "Log",
    links.Logit: "Logit",
    links.Probit: "Probit",
    links.CLogLog: "CLogLog",
    links.Cauchit: "Cauchy",
    links.Inverse: "InversePower",
    links.InverseSquared: "InverseSquared",
    links.Sqrt: "Sqrt",
}
_FAMILIES: dict[Any, str] = {
    **dict.fromkeys([families.Bernoulli, families.Binomial, families.QuasiBinomial], "Binomial"),
    **dict.fromkeys([families.Poisson, families.QuasiPoisson], "Poisson"),
    **dict.fromkeys([families.Gamma, families.Exponential], "Gamma"),
    families.Gaussian: "Gaussian",
    families.InverseGaussian: "InverseGaussian",
    families.Tweedie: "Tweedie",
    families.NegativeBinomial: "NegativeBinomial",
}


class NoSuchModel(Exception):
    """statsmodels cannot express the model."""


@dataclass(frozen=True)
class Reference:
    params: Array
    errors: Array
    #: "deviance", "log-likelihood" and whatever else both sides estimate.
    statistics: dict[str, float]
    converged: bool = True
    #: Its standard errors come from the observed information.
    observed: bool = False


def fit_reference(
    matrix: Array, rows: Rows, family: ExponentialFamily, link: links.Link
) -> Reference:
    if type(family) is families.Multinomial:
        return _multinomial(matrix, rows)
    if type(family) is not families.Beta and type(family) not in _FAMILIES:
        raise NoSuchModel(f"the {family._title} family")
    if type(link) not in _LINKS:
        raise NoSuchModel(f"the {link.name} link with this family")
    their_link = getattr(their_families.links, _LINKS[type(link)])()
    if isinstance(family, families.Beta):
        return _beta(matrix, rows, family, their_link)
    if family._needs_shape:
        return _negative_binomial(matrix, rows, their_link)
    return _glm(matrix, rows, family, their_link)


def _glm(matrix: Array, rows: Rows, family: ExponentialFamily, link: Any) -> Reference:
    extra = {"var_power": family.power} if isinstance(family, families.Tweedie) else {}
    extra |= {"alpha": 1 / family._shape} if family._shape else {}
    theirs = getattr(their_families, _FAMILIES[type(family)])(link=link, check_link=False, **extra)
    y, precision, frequencies = (
        rows.y,
        scaled(rows.ones(), rows.precision),
        scaled(rows.ones(), rows.frequencies),
    )
    model = GLM(
        y, matrix, theirs, offset=rows.offset, var_weights=precision, freq_weights=frequencies
    )
    result = model.fit(maxiter=300, tol_criterion="params", atol=1e-11, rtol=1e-10, scale=1.0)
    mu, errors = result.mu, result.bse
    statistics = {"deviance": float(result.deviance)}
    if family.estimates_dispersion:
        errors = errors * np.sqrt(result.pearson_chi2 / (frequencies.sum() - matrix.shape[1]))
    if (
        family.estimates_dispersion and family._has_likelihood
    ):  # at the maximum-likelihood dispersion
        start = np.log(result.deviance / frequencies.sum())
        best = minimize_scalar(
            lambda log: -theirs.loglike(y, mu, precision, frequencies, np.exp(log)),
            bounds=(start - 3, start + 3),
            options={"xatol": 1e-7},
        )
        statistics["log-likelihood"] = -float(best.fun)
    elif family._has_likelihood:
        if rows.trials is not None:
            theirs.n = rows.trials
        statistics["log-likelihood"] = float(
            rows.weigh(theirs.loglike_obs(y, mu) / scaled(rows.ones(), rows.trials)).sum()
        )
    return Reference(result.params, errors, statistics, bool(result.converged))


def _negative_binomial(matrix: Array, rows: Rows, link: Any) -> Reference:
    """statsmodels' GLM holds θ fixed, so its likelihood is maximised over θ."""

    def at(log_theta: float) -> Reference:
        return _glm(matrix, rows, families.NegativeBinomial(float(np.exp(log_theta))), link)

    best = minimize_scalar(
        lambda log: -at(log).statistics["log-likelihood"], bounds=(-8, 13), options={"xatol": 1e-8}
    )
    found, theta = at(best.x), float(np.exp(best.x))
    poisson = _glm(matrix, rows, families.Poisson(), link)
    if poisson.statistics["log-likelihood"] >= found.statistics["log-likelihood"] - 1e-7:
        found, theta = poisson, np.inf
    found.statistics["theta"] = theta
    return found


def _copies(counts: Array) -> Array:
    """These models take no weights, but a whole weight is a repeated row."""
    if not np.allclose(counts, np.rint(counts)) or counts.sum() > 2_000_000:
        raise NoSuchModel("weights like these with this family")
    return np.repeat(np.arange(counts.size), np.rint(counts).astype(np.intp).ravel())


def _multinomial(matrix: Array, rows: Rows) -> Reference:
    from statsmodels.discrete.discrete_model import MNLogit

    row, label = np.divmod(_copies(rows.weigh(rows.y)), rows.y.shape[1])
    result = MNLogit(label, matrix[row]).fit(method="newton", maxiter=200, tol=1e-11, disp=False)
    # Its likelihood is of single trials, so it lacks what the saturated model of counts has.
    saturated = np.log(rows.y[row, label]).sum()
    statistics = {"deviance": 2 * float(saturated - result.llf)}
    if rows.trials is None:
        statistics["log-likelihood"] = float(result.llf)
    return Reference(
        result.params.T.ravel(),
        result.bse.T.ravel(),
        statistics,
        bool(result.mle_retvals["converged"]),
    )


def _beta(matrix: Array, rows: Rows, family: families.Beta, link: Any) -> Reference:
    from statsmodels.othermod.betareg import BetaModel

    if rows.offset is not None or family.precision is not None:
        raise NoSuchModel("an offset or a fixed precision with the beta family")
    row = _copies(rows.weigh(rows.ones()))
    model = BetaModel(rows.y[row], matrix[row], link=link)
    rough = model.fit(disp=False, maxiter=2000)
    result = model.fit(start_params=rough.params, method="newton", tol=1e-11, disp=False)
    statistics = {
        "log-likelihood": float(result.llf),
        "precision": float(np.exp(result.params[-1])),
    }
    return Reference(
        result.params[:-1],
        result.bse[:-1],
        statistics,
        bool(result.mle_retvals["converged"]),
        observed=True,
    )


def median_reference(matrix: Array, y: Array) -> Reference:
    from statsmodels.regression.quantile_regression import QuantReg

    result = QuantReg(y, matrix).fit(q=0.5, max_iter=5000, p_tol=1e-10)
    return Reference(
        result.params, result.bse, {"mean_absolute_error": float(np.abs(result.resid).mean())}
    )
