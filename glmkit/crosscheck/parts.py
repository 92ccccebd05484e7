"""Models with several linear predictors, maximised by statsmodels from its own log densities.

No derivative of ours is used: each row's are differences of its log density.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from scipy.linalg import block_diag
from statsmodels.base.model import GenericLikelihoodModel
from statsmodels.genmod.generalized_linear_model import GLM
from statsmodels.othermod.betareg import BetaModel

from glmkit import families
from glmkit._util.arrays import Array
from glmkit.crosscheck.raw import RawRows
from glmkit.crosscheck.reference import Reference, copies, robust_errors, their_family, their_link
from glmkit.families.base import ExponentialFamily
from glmkit.likelihoods.dispersion import DISPERSION
from glmkit.linalg.rows import MAIN
from glmkit.links import Link
from glmkit.model.options import Options

_DIFFERENCE = 3e-4
# A Newton step of this many standard errors is the end.
_SETTLED = 1e-5

LogDensity = Callable[[Sequence[Array]], Array]


@dataclass(frozen=True)
class Predictor:
    matrix: Array
    offset: Array
    #: A value of the linear predictor to start from.
    start: Array
    has_units: bool = False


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
            linear[a] = linear[a] + sign * _DIFFERENCE * self.units[a]
        return self.log_density(linear)

    def loglike(self, params: Array) -> float:
        return float(np.nan_to_num(self.frequencies @ self.loglikeobs(params), nan=-np.inf))

    def score_obs(self, params: Array) -> Array:
        def slope(a: int) -> Array:
            near, far = (
                self.loglikeobs(params, (a, k)) - self.loglikeobs(params, (a, -k)) for k in (1, 2)
            )
            return np.asarray((8 * near - far) / (12 * _DIFFERENCE))

        return np.hstack([basis * slope(a)[:, None] for a, basis in enumerate(self.bases)])

    def score(self, params: Array) -> Array:
        return np.asarray(self.frequencies @ self.score_obs(params))

    def hessian(self, params: Array) -> Array:
        def block(a: int, b: int) -> Array:
            corners = product((1, -1), repeat=2)
            bend = sum(s * t * self.loglikeobs(params, (a, s), (b, t)) for s, t in corners)
            return np.asarray(self.bases[a].T * (self.frequencies * bend) @ self.bases[b])

        places = range(len(self.bases))
        return np.asarray(
            np.block([[block(a, b) for b in places] for a in places]) / (4 * _DIFFERENCE**2)
        )

    def to_design(self) -> Array:
        return np.asarray(
            block_diag(
                *(u * np.linalg.inv(t) for u, t in zip(self.units, self.triangles, strict=True))
            )
        )


def maximised(
    log_density: LogDensity, predictors: list[Predictor], rows: RawRows, shown: Array, kind: str
) -> tuple[Reference, Array]:
    """The reference for the coefficients that are `shown`, and all the estimates."""
    model = _RowLikelihood(log_density, predictors, rows.frequencies)
    quiet = {"disp": False, "skip_hessian": True}
    params = model.fit(model.first(), "minimize", 500, min_method="trust-exact", **quiet).params
    polished = model.fit(params, "newton", 8, **quiet).params
    params = polished if model.loglike(polished) >= model.loglike(params) - 1e-9 else params
    change = model.to_design()
    information = -model.hessian(params)
    covariance = np.linalg.inv(information)
    converged = bool(np.abs(model.score(params) @ covariance @ model.score(params)) < _SETTLED**2)
    errors = np.sqrt((change @ covariance @ change.T).diagonal())
    robust = None
    if kind != "model":
        row, undo = copies(rows.frequencies), np.linalg.inv(change)
        clusters = None if rows.clusters is None else rows.clusters[row]
        scores = model.score_obs(params)[row] @ undo
        robust = robust_errors(
            scores, undo.T @ information @ undo, clusters, kind, int(shown.sum())
        )
    estimates, statistics = change @ params, {"log-likelihood": model.loglike(params)}
    robust = None if robust is None else robust[shown]
    return Reference(
        estimates[shown], errors[shown], statistics, converged, True, robust
    ), estimates


def family_log_density(
    family: ExponentialFamily, link: Link, y: Array, weights: Array
) -> Callable[[Array, Any], Array]:
    """statsmodels' own, as a function of the main predictor and of φ, θ or the precision."""
    if type(family) is families.Beta:
        ones = np.ones((len(y), 1))
        density = BetaModel(y, ones, link=their_link(link))

        def beta(linear: Array, precision: Any) -> Array:
            density.exog = linear[:, None]
            density.exog_precision = np.log(precision * ones[:, 0])[:, None]
            return np.asarray(weights * density.loglikeobs(np.ones(2)))

        return beta
    theirs = their_family(family, link)

    def of_glm(linear: Array, spread: Any) -> Array:
        mu = theirs.link.inverse(linear)
        if family.estimates_dispersion:
            return np.asarray(theirs.loglike_obs(y, mu, weights, spread))
        theirs.alpha = 1 / spread
        return np.asarray(weights * theirs.loglike_obs(y, mu))

    return of_glm


def first_predictors(
    family: ExponentialFamily, link: Link, rows: RawRows, used: Array
) -> tuple[Array, float]:
    """The main predictor and the dispersion or shape, from a plain GLM of statsmodels'."""
    plain = families.QuasiBinomial() if type(family) is families.Beta else family
    matrix, offset = rows.matrices[MAIN], rows.offsets[MAIN]
    model = GLM(
        rows.y[used],
        matrix[used],
        their_family(plain, link),
        offset=offset[used],
        var_weights=rows.weights[used],
    )
    result = model.fit(scale="X2")
    spread = result.scale if family.estimates_dispersion else 1.0
    return matrix @ result.params + offset, max(
        1 / result.scale - 1, 0.5
    ) if plain is not family else spread


def parts_reference(
    rows: RawRows, options: Options, family: ExponentialFamily, link: Link
) -> Reference:
    """A mean with its dispersion or shape, constant or not."""
    ones = np.ones(len(rows.y))
    density = family_log_density(family, link, rows.y, rows.weights)
    main, spread = first_predictors(family, link, rows, ones > 0)
    predictors = [Predictor(rows.matrices[MAIN], rows.offsets[MAIN], main, not link.unitless)]
    is_shown = [True]
    if family.shape_value is None:
        matrix, offset = (
            rows.matrices.get(DISPERSION, ones[:, None]),
            rows.offsets.get(DISPERSION, 0 * ones),
        )
        predictors.append(Predictor(matrix, offset, np.log(spread) * ones))
        is_shown.append(DISPERSION in rows.matrices)

    def log_density(linear: Sequence[Array]) -> Array:
        return density(linear[0], family.shape_value or np.exp(linear[1]))

    shown = np.repeat(is_shown, [predictor.matrix.shape[1] for predictor in predictors])
    reference, estimates = maximised(log_density, predictors, rows, shown, options.covariance)
    if not all(is_shown) and family.shape_name:
        reference.statistics[family.shape_name] = float(np.exp(estimates[~shown][0]))
    return reference
