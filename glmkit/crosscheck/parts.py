"""Models with several linear predictors, maximised by statsmodels from its own log densities.

No derivative of ours is used: each row's are differences of its log density.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import Any

import numpy as np
from scipy import special, stats
from scipy.linalg import block_diag
from statsmodels.base.model import GenericLikelihoodModel
from statsmodels.distributions import discrete
from statsmodels.genmod.generalized_linear_model import GLM
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.othermod.betareg import BetaModel

from glmkit import families
from glmkit._util.arrays import Array
from glmkit.crosscheck.raw import RawRows
from glmkit.crosscheck.reference import (
    NoSuchModel,
    Reference,
    copies,
    robust_errors,
    their_family,
    their_link,
)
from glmkit.families.base import ExponentialFamily
from glmkit.families.support import ResponseKind
from glmkit.likelihoods.base import Likelihood
from glmkit.likelihoods.dispersion import DISPERSION
from glmkit.likelihoods.hurdle import Hurdle
from glmkit.likelihoods.tweedie import POWER
from glmkit.likelihoods.zeros import ZERO
from glmkit.linalg.rows import MAIN, Rows
from glmkit.links import Cauchit, CLogLog, Link, Logit, Probit

# The width of a difference. It is narrower where the predictor may be close to an edge.
_DIFFERENCE = 1.5e-3
_NARROW_DIFFERENCE = 1.5e-4
_SAME_LIKELIHOOD = 1e-9
# A Newton step of this many standard errors is the end.
_SETTLED = 1e-5
_LATENT: dict[type, Any] = {
    Logit: stats.logistic,
    Probit: stats.norm,
    CLogLog: stats.gumbel_l,
    Cauchit: stats.cauchy,
}

LogDensity = Callable[[Sequence[Array]], Array]


@dataclass(frozen=True)
class Predictor:
    matrix: Array
    offset: Array
    #: A value of the linear predictor to start from.
    start: Array
    has_units: bool = False
    width: float = _DIFFERENCE


class _RowLikelihood(GenericLikelihoodModel):  # type: ignore[misc]
    """Its parameters are those of orthonormal columns, which suits any optimiser."""

    def __init__(
        self, log_density: LogDensity, predictors: list[Predictor], frequencies: Array
    ) -> None:
        self.log_density, self.predictors, self.frequencies = log_density, predictors, frequencies
        self.bases, self.triangles = zip(*(np.linalg.qr(p.matrix) for p in predictors), strict=True)
        self.units = [np.abs(p.start).mean() or 1.0 if p.has_units else 1.0 for p in predictors]
        self.edges = np.cumsum([basis.shape[1] for basis in self.bases])[:-1]
        super().__init__(frequencies, np.hstack(self.bases), hasconst=False)

    def first(self) -> Array:
        parts = zip(self.bases, self.predictors, self.units, strict=True)
        return np.concatenate([basis.T @ (p.start - p.offset) / unit for basis, p, unit in parts])

    def loglikeobs(self, params: Array, *moves: tuple[int, float]) -> Array:
        parts = zip(
            self.bases, np.split(params, self.edges), self.predictors, self.units, strict=True
        )
        linear = [unit * (basis @ own) + p.offset for basis, own, p, unit in parts]
        for a, sign in moves:
            linear[a] = linear[a] + sign * self.predictors[a].width * self.units[a]
        return self.log_density(linear)

    def loglike(self, params: Array) -> float:
        return float(np.nan_to_num(self.frequencies @ self.loglikeobs(params), nan=-np.inf))

    def score_obs(self, params: Array) -> Array:
        def slope(a: int) -> Array:
            near, far = (
                self.loglikeobs(params, (a, k)) - self.loglikeobs(params, (a, -k)) for k in (1, 2)
            )
            return np.asarray((8 * near - far) / (12 * self.predictors[a].width))

        return np.hstack([basis * slope(a)[:, None] for a, basis in enumerate(self.bases)])

    def score(self, params: Array) -> Array:
        return np.asarray(self.frequencies @ self.score_obs(params))

    def hessian(self, params: Array) -> Array:
        @cache
        def block(a: int, b: int) -> Array:
            if a > b:
                return block(b, a).T
            corners = list(product((1, -1), repeat=2))
            near, far = (
                sum(s * t * self.loglikeobs(params, (a, k * s), (b, k * t)) for s, t in corners)
                for k in (1, 2)
            )
            bend = (16 * near - far) / (48 * self.predictors[a].width * self.predictors[b].width)
            return np.asarray(self.bases[a].T * (self.frequencies * bend) @ self.bases[b])

        places = range(len(self.bases))
        return np.block([[block(a, b) for b in places] for a in places])

    def to_design(self) -> Array:
        return np.asarray(
            block_diag(
                *(u * np.linalg.inv(t) for u, t in zip(self.units, self.triangles, strict=True))
            )
        )


def maximised(
    log_density: LogDensity,
    predictors: list[Predictor],
    rows: RawRows,
    shown: Array,
    kind: str,
    recode: Any = None,
) -> tuple[Reference, Array]:
    """The reference for the coefficients that are `shown`, and all the estimates.

    `recode` is a matrix that takes the predictors' coefficients to those of the table.
    """
    model = _RowLikelihood(log_density, predictors, rows.frequencies)
    quiet = {"disp": False, "skip_hessian": True}
    params = model.fit(model.first(), "minimize", 500, min_method="trust-exact", **quiet).params
    polished = model.fit(params, "newton", 8, **quiet).params
    params = (
        polished if model.loglike(polished) >= model.loglike(params) - _SAME_LIKELIHOOD else params
    )
    change = model.to_design() if recode is None else recode @ model.to_design()
    information = -model.hessian(params)
    covariance = np.linalg.inv(information)
    converged = bool(np.abs(model.score(params) @ covariance @ model.score(params)) < _SETTLED**2)
    errors = np.sqrt((change @ covariance @ change.T).diagonal())
    robust = None
    if kind != "model":
        row, undo = copies(rows.frequencies), np.linalg.inv(change)
        clusters = [way[row] for way in rows.clusters]
        scores = model.score_obs(params)[row] @ undo
        robust = robust_errors(
            scores, undo.T @ information @ undo, clusters, kind, int(shown.sum())
        )
    estimates, statistics = change @ params, {"log-likelihood": model.loglike(params)}
    robust = None if robust is None else robust[shown]
    return Reference(
        estimates[shown], errors[shown], statistics, converged, True, robust
    ), estimates


def _family_density(family: ExponentialFamily, link: Link, rows: RawRows) -> LogDensity:
    """Of the main predictor, then of the dispersion's, then of the power's."""
    y, weights, ones = rows.y, rows.weights, np.ones((len(rows.y), 1))

    def spread(linear: Sequence[Array]) -> Any:
        return np.exp(linear[1]) if len(linear) > 1 else family.shape_value

    if type(family) is families.Beta:
        beta = BetaModel(np.where(y > 0, y, 0.5), ones, link=their_link(link))

        def of_beta(linear: Sequence[Array]) -> Array:
            beta.exog, beta.exog_precision = linear[0][:, None], np.log(spread(linear) * ones.T).T
            return np.asarray(weights * beta.loglikeobs(np.ones(2)))

        return of_beta
    theirs = their_family(family, link)

    def of_glm(linear: Sequence[Array]) -> Array:
        if len(linear) > 2:
            theirs.var_power = 1 + special.expit(linear[2][0])
        if family.estimates_dispersion:
            return np.asarray(
                theirs.loglike_obs(y, theirs.link.inverse(linear[0]), weights, spread(linear))
            )
        theirs.alpha = 1 / spread(linear)
        return np.asarray(weights * theirs.loglike_obs(y, theirs.link.inverse(linear[0])))

    return of_glm


def _with_zeros(likelihood: Likelihood, rows: RawRows) -> LogDensity:
    """As `_family_density`, with the logit of a zero last."""
    family, link, weights = likelihood.family, likelihood.link, rows.weights
    y, is_count = rows.y, family.response_kind is ResponseKind.COUNT
    amounts = None if is_count else _family_density(family, link, rows)

    def log_density(linear: Sequence[Array]) -> Array:
        zero, mu = special.expit(linear[-1]), their_link(link).inverse(linear[0])
        theta = np.exp(linear[1]) if len(linear) > 2 else family.shape_value
        shape = () if theta is None else (1 / theta, 2)
        if not isinstance(likelihood, Hurdle):
            inflated = discrete.zinegbin if shape else discrete.zipoisson
            return np.asarray(weights * inflated.logpmf(y, mu, *shape, zero))
        truncated = discrete.truncatednegbin if shape else discrete.truncatedpoisson
        beyond = amounts(linear[:-1]) if amounts else weights * truncated.logpmf(y, mu, *shape, 0)
        return np.asarray(
            np.where(y > 0, weights * np.log1p(-zero) + beyond, weights * np.log(zero))
        )

    return log_density


def _first_values(
    family: ExponentialFamily, link: Link, rows: RawRows, used: Array
) -> dict[str, Any]:
    """For each part, from a plain GLM of statsmodels'."""
    is_beta = type(family) is families.Beta
    matrix, offset = rows.matrices[MAIN], rows.offsets[MAIN]
    theirs = their_family(families.QuasiBinomial() if is_beta else family, link)
    model = GLM(
        rows.y[used], matrix[used], theirs, offset=offset[used], var_weights=rows.weights[used]
    )
    result = model.fit(scale="X2")
    spread = result.scale if family.estimates_dispersion else 1.0
    zeros = np.clip(np.mean(rows.y == 0) / (2 if used.all() else 1), 0.05, 0.95)
    return {
        MAIN: matrix @ result.params + offset,
        DISPERSION: np.log(max(1 / result.scale - 1, 0.5) if is_beta else spread),
        POWER: 0.0,
        ZERO: special.logit(zeros),
    }


def parts_reference(rows: RawRows, likelihood: Likelihood, kind: str) -> Reference:
    """A mean, with any of a dispersion, a shape and a zero part. `kind` is the covariance."""
    family, link, parts = likelihood.family, likelihood.link, likelihood.predictors
    first = _first_values(family, link, rows, likelihood.informative(MAIN, Rows({}, rows.y)) > 0)
    ones = np.ones(len(rows.y))
    predictors = [
        Predictor(
            rows.matrices.get(part, ones[:, None]),
            rows.offsets.get(part, 0 * ones),
            first[part] * ones,
            has_units=part == MAIN and not link.unitless,
            width=_NARROW_DIFFERENCE if part == MAIN and likelihood.is_bounded else _DIFFERENCE,
        )
        for part in parts
    ]
    log_density = (
        _with_zeros(likelihood, rows) if ZERO in parts else _family_density(family, link, rows)
    )
    shown = np.repeat(
        [part in rows.matrices for part in parts], [p.matrix.shape[1] for p in predictors]
    )
    reference, estimates = maximised(log_density, predictors, rows, shown, kind)
    if family.shape_name and not shown.all():
        last = estimates[~shown][-1]
        reference.statistics[family.shape_name] = float(
            1 + special.expit(last) if POWER in parts else np.exp(last)
        )
    return reference


def ordinal_reference(rows: RawRows, link: Link, kind: str) -> Reference:
    """`kind` is the covariance."""
    if type(link) not in _LATENT:
        raise NoSuchModel(f"the {link.name} link with this family")
    code, count = rows.y.argmax(axis=1), len(rows.y)
    model = OrderedModel(code, None, distr=_LATENT[type(link)])
    shares = np.cumsum(rows.frequencies @ rows.y)[:-1] / rows.frequencies.sum()
    centres = rows.matrices[MAIN].mean(axis=0)  # or a far-off column would mimic the thresholds
    predictors = [Predictor(rows.matrices[MAIN] - centres, rows.offsets[MAIN], np.zeros(count))]
    # A row lies between an even threshold and an odd one, so two predictors serve for them all.
    starts, places = model.distr.ppf(shares), np.arange(len(shares))
    borders = 1.0 * ((code[:, None] == places) | (code[:, None] == places + 1))
    width = _DIFFERENCE * np.diff(starts).min(initial=1.0)
    for own in (places[::2], places[1::2]):
        matrix = borders[:, own]
        predictors.append(Predictor(matrix, np.zeros(count), matrix @ starts[own], width=width))

    def log_density(linear: Sequence[Array]) -> Array:
        upper, lower = np.where(code % 2, [linear[2], linear[1]], linear[1:]) - linear[0]
        upper[code == len(shares)], lower[code == 0] = np.inf, -np.inf
        return np.asarray(rows.weights * np.log(model.prob(lower, upper)))

    order = np.eye(len(shares))[:, np.append(places[::2], places[1::2])]
    recode = np.block(
        [
            [np.eye(len(centres)), np.zeros((len(centres), len(shares)))],
            [np.tile(centres, (len(shares), 1)), order],
        ]
    )
    shown = np.ones(len(recode), dtype=bool)
    return maximised(log_density, predictors, rows, shown, kind, recode)[0]
