"""A Gaussian model with random effects or smooths, from the likelihood of statsmodels' MixedLM.

MixedLM inverts each covariance, so its own search goes wrong where one is singular, and it
correlates the effects of one group only. Here, as in lme4, a square root of each covariance
multiplies the columns. MixedLM is given effects of variance 1, and scipy searches over the roots.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import minimize
from scipy.sparse.csgraph import connected_components
from statsmodels.regression.mixed_linear_model import MixedLM, MixedLMParams, VCSpec

from glmkit._util.arrays import Array
from glmkit.crosscheck.raw import RawRows
from glmkit.crosscheck.reference import TooLarge, copies
from glmkit.linalg.rows import MAIN

# MixedLM loops over its groups in Python, so independent ones are joined up to this many effects.
_BATCH = 32
# Work is counted in cubed columns. The loop costs this much for each of MixedLM's groups.
_LOOP_WORK = 400_000
# These keep the search, and the triangles, to a few seconds.
_MOST_SEARCH_WORK = 5_000_000_000
_USUAL_STEPS = 10
_MOST_TRIANGLE_WORK = 5_000_000_000
_CHUNK_ROWS = 4096
# A root is the sinh of a parameter, so that 0 is an ordinary point and a large root is near.
_START = 1.5
_SEARCH = {"maxiter": 80, "gtol": 3e-6, "xrtol": 3e-7}
_DIFFERENCE = 1e-4


@dataclass(frozen=True)
class Estimates:
    """Of the columns of the main design that are not aliased."""

    params: Array
    covariance: Array
    statistics: dict[str, float]
    #: Of each curve's wiggles.
    effective_df: Sequence[float] = ()
    #: Of each run of correlated random effects.
    covariances: Sequence[Array] = ()
    #: For each such run, the variances that the noise alone gives a level's estimates.
    resolutions: Sequence[Array] = ()


class _Term(NamedTuple):
    """Effects that share one covariance."""

    #: Level after level, the columns times `whitening`.
    matrix: Any
    whitening: Array


class LinearMixed:
    """The roots are those of the random terms and then of the curves, in units of the residual."""

    def __init__(self, rows: RawRows, is_restricted: bool) -> None:
        row = copies(rows.frequencies)
        self.rows, self.is_restricted, self.count = rows, is_restricted, len(row)
        # MixedLM takes no weights, but a row of weight w is a plain one times √w.
        self.log_weights = np.log(rows.weights[row]).sum()
        root = np.sqrt(rows.weights[row])[:, None]
        matrix, y = root * rows.matrices[MAIN][row], (rows.y - rows.offsets[MAIN])[row]
        self.free = rows.free_columns
        basis, self.triangle = np.linalg.qr(matrix[:, self.free])
        # Without its least-squares fit, a far-off response loses no digits.
        self.least_squares = basis.T @ (y := root[:, 0] * y)
        fixed = np.column_stack([basis, y - basis @ self.least_squares])
        self.terms = [
            _random_term(root * each.values[row], each.codes[row]) for each in rows.random
        ]
        self.terms += [_curve_term(matrix[:, c.columns] @ c.root) for c in rows.wiggles]
        self.edges = np.cumsum([0, *(term.matrix.shape[1] for term in self.terms)])
        self.widths = [len(term.whitening) for term in self.terms]
        effects = sparse.csr_array(sparse.hstack([term.matrix for term in self.terms]))
        batches = _batches(effects)
        self._require_small(batches, fixed.shape[1])
        self.columns = [columns for _, columns in batches]
        self.triangles = [_triangle(effects[at][:, own], fixed[at]) for at, own in batches]

    def _require_small(self, batches: list[tuple[Array, Array]], width: int) -> None:
        sizes = np.array([(len(at), len(own) + width) for at, own in batches], dtype=float)
        parameters = sum(each * (each + 1) // 2 for each in self.widths)
        evaluations = (1 + 2 * parameters) * (_USUAL_STEPS + 2 * parameters)
        if (
            evaluations * (sizes[:, 1] ** 3 + _LOOP_WORK).sum() > _MOST_SEARCH_WORK
            or sizes[:, 0] @ sizes[:, 1] ** 2 > _MOST_TRIANGLE_WORK
        ):
            raise TooLarge(f"{self.edges[-1]:,} effects on {self.count:,} rows")

    def search(self) -> list[Array]:
        """The best roots, from a start that knows nothing of any fit."""
        lower = [np.tril_indices(width) for width in self.widths]
        counts = [len(at[0]) for at in lower]
        cuts = np.cumsum(counts)[:-1]
        # The curvature grows with the levels, and BFGS starts by taking it as 1.
        units = np.repeat(np.sqrt(2 * np.diff(self.edges) / self.widths), counts)

        def roots(point: Array) -> list[Array]:
            found = [np.zeros((width, width)) for width in self.widths]
            for root, at, own in zip(found, lower, np.split(point / units, cuts), strict=True):
                root[at] = np.sinh(own)
            return found

        def loss(point: Array) -> float:
            try:
                value = self._criterion(self._model(roots(point)))
            except np.linalg.LinAlgError:  # a step that went too far
                return np.inf
            return value if np.isfinite(value) else np.inf

        def slopes(point: Array) -> Array:
            steps = _DIFFERENCE * np.diag(units)
            return np.array([(loss(point + s) - loss(point - s)) / (2 * s.sum()) for s in steps])

        start = _START * units * np.concatenate([i == j for i, j in lower])
        return roots(minimize(loss, start, method="BFGS", jac=slopes, options=_SEARCH).x)

    def roots_of(self, covariances: Sequence[Array]) -> list[Array]:
        """From covariances of the formula's columns, in units of the residual variance."""
        roots = []
        for term, covariance in zip(self.terms, covariances, strict=True):
            undo = np.linalg.inv(term.whitening)
            values, vectors = np.linalg.eigh(undo @ covariance @ undo.T)
            roots.append(vectors * np.sqrt(values.clip(0)))
        return roots

    def estimates(self, roots: Sequence[Array]) -> Estimates:
        model, count = self._model(roots), len(self.rows.random)
        unit = np.empty((0, 0)), np.ones(1)
        fixed = model.get_fe_params(*unit)[0]
        scale = float(model.get_scale(fixed, *unit))
        own = [term.whitening @ root for term, root in zip(self.terms, roots, strict=True)]
        wiggles, inverse = self._posterior(model, fixed)
        change = self.rows.to_columns(np.linalg.inv(self.triangle), [r.item() for r in own[count:]])
        return Estimates(
            change @ np.append(self.least_squares + fixed, wiggles),
            scale * change @ inverse @ change.T,
            {"residual sd": np.sqrt(scale), "criterion": self._criterion(model)},
            self.rows.effective_df(inverse),
            [scale * root @ root.T for root in own[:count]],
            [scale * np.square(term.whitening).sum(axis=1) for term in self.terms[:count]],
        )

    def _posterior(self, model: Any, fixed: Array) -> tuple[Array, Array]:
        """The wiggles, and the inverse of Henderson's matrix for the coefficients and them.

        MixedLM's own errors are from a Hessian that includes the variances. lme4's and ours take
        the variances as known.
        """
        first, width = self.edges[len(self.rows.random)], len(fixed)
        ridge = np.append(np.zeros(width), np.ones(self.edges[-1] - first))
        sums = np.diag(np.append(ridge, 0.0))
        for at, (own, effects) in enumerate(zip(self.columns, model.exog_vc.mats[0], strict=True)):
            wiggles = np.zeros((len(effects), len(ridge) - width))
            wiggles[:, own[own >= first] - first] = effects[:, own >= first]
            x, z = model.exog_li[at], effects[:, own < first]
            x = np.column_stack([x, wiggles, model.endog_li[at] - x @ fixed])
            sums += x.T @ x - x.T @ z @ np.linalg.solve(z.T @ z + np.eye(z.shape[1]), z.T @ x)
        inverse = np.linalg.inv(sums[:-1, :-1])
        return (inverse @ sums[:-1, -1])[width:], inverse

    def _model(self, roots: Sequence[Array]) -> Any:
        """On the triangles, which have the rows' sums of squares and so their likelihood."""
        effects = []
        for own, triangle in zip(self.columns, self.triangles, strict=True):
            runs = np.split(triangle[:, : len(own)], np.searchsorted(own, self.edges[1:-1]), axis=1)
            pairs = zip(runs, roots, strict=True)
            scaled = ((run.reshape(-1, len(root)) @ root).reshape(run.shape) for run, root in pairs)
            effects.append(np.hstack(list(scaled)))
        fixed = np.vstack([each[:, -len(self.free) - 1 :] for each in self.triangles])
        groups = np.repeat(np.arange(len(effects)), list(map(len, effects))).tolist()
        spec = VCSpec(["effects"], [self.columns], [effects])
        model = MixedLM(fixed[:, -1], fixed[:, :-1], groups, exog_vc=spec)
        model.reml, model.cov_pen, model.n_totobs = self.is_restricted, None, self.count
        return model

    def _criterion(self, model: Any) -> float:
        value = -2 * model.loglike(MixedLMParams.from_components(vcomp=np.ones(1)))
        if self.is_restricted:  # which depends on the units of the columns
            value += 2 * np.log(np.abs(self.triangle.diagonal())).sum()
        return float(value - self.log_weights)


def _random_term(values: Array, codes: Array) -> _Term:
    (count, width), levels = values.shape, codes.max() + 1
    whitening = np.linalg.inv(np.linalg.qr(values, mode="r")) * np.sqrt(levels)
    places = np.repeat(np.arange(count), width), (width * codes[:, None] + np.arange(width)).ravel()
    return _Term(sparse.csr_array(((values @ whitening).ravel(), places)), whitening)


def _curve_term(columns: Array) -> _Term:
    whitening = np.sqrt(columns.shape[1]) / np.linalg.norm(columns)
    return _Term(sparse.csr_array(columns * whitening), np.full((1, 1), whitening))


def _batches(effects: Any) -> list[tuple[Array, Array]]:
    """The rows and the effects of each of MixedLM's groups. No two groups share an effect."""
    count, ties = effects.shape[0], effects.copy()
    ties.data[:] = 1  # a slope's column ties a row to its level even where it is 0
    labels = connected_components(sparse.bmat([[None, ties], [ties.T, None]]), directed=False)[1]
    sizes = np.bincount(labels[count:], minlength=labels.max() + 1)
    starts = np.minimum(np.cumsum(sizes) - sizes, sizes.sum() - 1)
    batch = np.unique(starts[labels] // _BATCH, return_inverse=True)[1]
    groups = np.split(np.argsort(batch, kind="stable"), np.cumsum(np.bincount(batch))[:-1])
    return [(group[group < count], group[group >= count] - count) for group in groups]


def _triangle(effects: Any, fixed: Array) -> Array:
    triangle = np.zeros((0, effects.shape[1] + fixed.shape[1]))
    for start in range(0, len(fixed), _CHUNK_ROWS):
        at = slice(start, start + _CHUNK_ROWS)
        chunk = np.hstack([effects[at].toarray(), fixed[at]])
        triangle = np.asarray(np.linalg.qr(np.vstack([triangle, chunk]), mode="r"))
    return triangle
