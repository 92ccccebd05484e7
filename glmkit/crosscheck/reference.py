"""A model fitted in statsmodels, from its own start, and restated in our conventions."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar
from statsmodels.genmod import families as their_families
from statsmodels.genmod.generalized_linear_model import GLM
from statsmodels.regression.linear_model import WLS
from statsmodels.stats import sandwich_covariance

from glmkit import families, links
from glmkit._util.arrays import Array
from glmkit.crosscheck.dummies import nested_effects, not_singletons
from glmkit.crosscheck.raw import RawRows
from glmkit.families.base import ExponentialFamily
from glmkit.linalg.rows import MAIN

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
_MOST_COPIES = 2_000_000
# The last step of statsmodels' coefficients, and of a search for log φ or log θ.
_SETTLED = 1e-11
_SETTLED_LOG = 1e-8
_SAME_LIKELIHOOD = 1e-7


class NoSuchModel(Exception):
    """statsmodels cannot express the model."""


class TooLarge(Exception):
    """statsmodels would take too long over the model."""


@dataclass(frozen=True)
class Reference:
    params: Array
    errors: Array
    #: "deviance", "log-likelihood" and whatever else both sides estimate.
    statistics: dict[str, float]
    converged: bool = True
    #: Its standard errors come from the observed information.
    observed: bool = False
    #: Of the kind that was asked for, where statsmodels has that kind.
    robust_errors: Array | None = None
    remarks: list[str] = field(default_factory=list)


def their_link(link: links.Link) -> Any:
    """statsmodels' link of the same name."""
    if type(link) not in _LINKS:
        raise NoSuchModel(f"the {link.name} link with this family")
    return getattr(their_families.links, _LINKS[type(link)])()


def their_family(family: ExponentialFamily, link: links.Link) -> Any:
    """statsmodels' family of the same name."""
    if type(family) not in _FAMILIES:
        raise NoSuchModel(f"the {family.title} family")
    extra = {"var_power": family.power or 1.5} if isinstance(family, families.Tweedie) else {}
    if isinstance(family, families.NegativeBinomial):
        extra["alpha"] = 1 / (family.theta or 1.0)
    return getattr(their_families, _FAMILIES[type(family)])(
        their_link(link), check_link=False, **extra
    )


def copies(counts: Array) -> Array:
    """For models that take no weights: a whole weight is a repeated row."""
    if not np.allclose(counts, np.rint(counts)) or counts.sum() > _MOST_COPIES:
        raise NoSuchModel("weights like these with this family")
    return np.repeat(np.arange(counts.size), np.rint(counts).astype(np.intp).ravel())


def glm_reference(
    rows: RawRows, family: ExponentialFamily, link: links.Link, kind: str
) -> Reference:
    """`kind` is the covariance."""
    if family.needs_shape and isinstance(family, families.NegativeBinomial):
        return _negative_binomial(rows, link, kind)
    theirs, matrix = their_family(family, link), rows.matrices[MAIN]
    y, precision, frequencies = rows.y, rows.weights * rows.trials, rows.frequencies
    model = GLM(
        y,
        matrix,
        theirs,
        offset=rows.offsets[MAIN],
        var_weights=precision,
        freq_weights=frequencies,
    )
    result = model.fit(
        maxiter=300, tol_criterion="params", atol=_SETTLED, rtol=10 * _SETTLED, scale=1.0
    )
    mu, errors = result.mu, result.bse
    statistics = {"deviance": float(result.deviance)}
    if family.estimates_dispersion:
        errors = errors * np.sqrt(result.pearson_chi2 / (frequencies.sum() - matrix.shape[1]))
    if family.estimates_dispersion and family.has_density:  # at the maximum-likelihood dispersion
        start = np.log(result.deviance / frequencies.sum())
        best = minimize_scalar(
            lambda log: -theirs.loglike(y, mu, precision, frequencies, np.exp(log)),
            bounds=(start - 3, start + 3),
            options={"xatol": _SETTLED_LOG},
        )
        statistics["log-likelihood"] = -float(best.fun)
    elif family.has_density:
        theirs.n = rows.trials
        statistics["log-likelihood"] = float(rows.weights * frequencies @ theirs.loglike_obs(y, mu))
    robust, shown = None, slice(matrix.shape[1] - rows.dummies)
    if kind != "model" and frequencies.sum() <= _MOST_COPIES:
        working = matrix @ result.params + result.resid_working
        robust = _sandwich(rows, working, precision * theirs.weights(mu), kind)[shown]
    converged = bool(result.converged)
    return Reference(
        result.params[shown], errors[shown], statistics, converged, robust_errors=robust
    )


def _sandwich(rows: RawRows, working: Array, weights: Array, kind: str) -> Array:
    """The robust errors of a GLM are those of its last weighted least squares."""
    row = copies(rows.frequencies)
    model = WLS(working[row], rows.matrices[MAIN][row], weights[row])
    count, width = model.wexog.shape
    factors = [codes[row] for codes in rows.absorbed]
    counted = not_singletons(factors) if factors else np.ones(count, dtype=bool)
    if not rows.clusters:
        errors = model.fit(cov_type=kind).bse
        return np.asarray(errors * np.sqrt(counted.mean() if kind == "HC1" else 1.0))
    result, ways = model.fit(), [way[row][counted] for way in rows.clusters]
    scores = (model.wexog * result.wresid[:, None])[counted]
    left = count - width + nested_effects([codes[counted] for codes in factors], ways)
    variances = _clustered(scores, result.normalized_cov_params, ways)
    return np.asarray(np.sqrt(variances * (len(scores) - 1) / left))


def _clustered(scores: Array, bread: Array, ways: Sequence[Array]) -> Array:
    """The variances, summed over the ways as statsmodels' cov_cluster_2groups sums two."""
    total = np.zeros(len(bread))
    for size in range(len(ways)):
        for subset in combinations(ways, size + 1):
            cells = np.unique(subset, axis=1, return_inverse=True)[1].ravel()
            term = sandwich_covariance.cov_cluster((scores, bread), cells, use_correction=False)
            total += (-1) ** size * term.diagonal() * (cells.max() + 1) / cells.max()
    return total


def _negative_binomial(rows: RawRows, link: links.Link, kind: str) -> Reference:
    """statsmodels' GLM holds θ fixed, so its likelihood is maximised over θ."""

    def at(log_theta: float, kind: str = "model") -> Reference:
        return glm_reference(rows, families.NegativeBinomial(float(np.exp(log_theta))), link, kind)

    best = minimize_scalar(
        lambda log: -at(log).statistics["log-likelihood"],
        bounds=(-8, 13),
        options={"xatol": _SETTLED_LOG},
    )
    found, theta = at(best.x, kind), float(np.exp(best.x))
    poisson = glm_reference(rows, families.Poisson(), link, kind)
    if (
        poisson.statistics["log-likelihood"]
        >= found.statistics["log-likelihood"] - _SAME_LIKELIHOOD
    ):
        found, theta = poisson, np.inf
    return replace(found, statistics={**found.statistics, "theta": theta})


def robust_errors(
    scores: Array, hessian: Array, clusters: Sequence[Array], kind: str, n_coef: int
) -> Array | None:
    """From each observation's scores. statsmodels has HC2 and HC3 only for least squares."""
    count, parts = len(scores), (scores, np.linalg.inv(hessian))
    if kind == "cluster":
        return np.asarray(np.sqrt(_clustered(*parts, clusters) * (count - 1) / (count - n_coef)))
    if kind not in ("HC0", "HC1"):
        return None
    factor = count / (count - n_coef) if kind == "HC1" else 1.0
    covariance = factor * sandwich_covariance.cov_white_simple(parts, use_correction=False)
    return np.asarray(np.sqrt(covariance.diagonal()))


def multinomial_reference(rows: RawRows, kind: str) -> Reference:
    """`kind` is the covariance."""
    from statsmodels.discrete.discrete_model import MNLogit

    sizes = rows.weights * rows.trials
    row, label = np.divmod(copies(rows.y * (sizes * rows.frequencies)[:, None]), rows.y.shape[1])
    model = MNLogit(label, rows.matrices[MAIN][row])
    result = model.fit(method="newton", maxiter=200, tol=_SETTLED, disp=False)
    params = result.params.T.ravel()
    # Its likelihood is of single trials, so it lacks what the saturated model of counts has.
    statistics = {"deviance": 2 * float(np.log(rows.y[row, label]).sum() - result.llf)}
    if (rows.trials == 1).all():
        statistics["log-likelihood"] = float(result.llf)
    robust = None
    if (sizes == 1).all():
        clusters = [way[row] for way in rows.clusters]
        robust = robust_errors(
            model.score_obs(params), model.hessian(params), clusters, kind, len(params)
        )
    converged = bool(result.mle_retvals["converged"])
    return Reference(params, result.bse.T.ravel(), statistics, converged, robust_errors=robust)


def median_reference(rows: RawRows) -> Reference:
    """By iteratively reweighted least squares, so only to about three digits."""
    from statsmodels.regression.quantile_regression import QuantReg

    result = QuantReg(rows.y, rows.matrices[MAIN]).fit(q=0.5, max_iter=5000, p_tol=10 * _SETTLED)
    return Reference(
        result.params, result.bse, {"mean_absolute_error": float(np.abs(result.resid).mean())}
    )
