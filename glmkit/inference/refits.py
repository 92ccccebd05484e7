"""A model with random effects fitted again: by maximum likelihood, or with fewer terms."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from glmkit._util.arrays import Array
from glmkit.formula.random import Grouping
from glmkit.linalg.basis import Basis
from glmkit.model.fitting import fit_frame
from glmkit.model.mixed import criterion, solve_marginal
from glmkit.model.solving import solve_submodel
from glmkit.model.spec import ModelSpec
from glmkit.model.state import FitState
from glmkit.model.statistics import log_likelihood
from glmkit.solvers.descent import descend
from glmkit.solvers.mixed import MixedSolution, solve_mixed
from glmkit.solvers.stopping import CONVERGED


class Refit(NamedTuple):
    #: −2·log of the marginal or the restricted likelihood. NaN if it did not converge.
    criterion: float
    #: The coefficients of every part, φ, and the variances and covariances of the effects.
    n_params: int


def has_restricted_llf(fit: FitState) -> bool:
    """Whether `llf` is REML's. With a smooth it is not, but is taken at the estimated curves."""
    return fit.is_restricted and not fit.model.smoothness


def by_maximum_likelihood(fit: FitState) -> FitState:
    """The fit itself, unless its `llf` is REML's."""
    if not has_restricted_llf(fit):
        return fit
    return fit_frame(fit.rows("A refit by maximum likelihood"), replace(fit.options, reml=False))


def covariance_count(groupings: tuple[Grouping, ...]) -> int:
    widths = (block.stop - block.start for grouping in groupings for block in grouping.blocks)
    return sum(width * (width + 1) // 2 for width in widths)


def as_fitted(fit: FitState) -> Refit:
    return _summary(marginal_of(fit), fit.model.spec)


def marginal_of(fit: FitState, purpose: str = "A likelihood-ratio test") -> MixedSolution:
    fit.rows(purpose)
    assert fit.marginal is not None
    return fit.marginal


def with_spec(fit: FitState, spec: ModelSpec) -> Refit:
    """With other terms, under the fit's own criterion."""
    frame, found = replace(fit.rows("A likelihood-ratio test"), spec=spec), marginal_of(fit)
    if spec.is_mixed:
        return _summary(solve_marginal(frame, fit.options), spec)
    if fit.is_restricted:
        return _summary(_at_zero(found, fit), spec)
    plain = solve_submodel(frame)
    value = -2 * log_likelihood(plain) if plain.status in CONVERGED else np.nan
    return Refit(value, found.stack.size)


def with_columns(fit: FitState, columns: Mapping[str, Array]) -> Refit:
    """With only these columns of some parts' designs, coded as they are."""
    found = marginal_of(fit)
    bases = dict(found.problem.bases)
    for part, kept in columns.items():
        contrasts = bases[part].contrasts
        whole = sparse.eye_array(bases[part].columns) if contrasts is None else contrasts
        bases[part] = Basis(len(kept), sparse.csr_array(whole)[:, kept])
    problem = replace(found.problem, bases=bases)
    smaller = solve_mixed(problem, found.effects, fit.is_restricted, fit.options.control)
    return _summary(smaller, fit.model.spec)


def _at_zero(found: MixedSolution, fit: FitState) -> MixedSolution:
    """A plain fit has no restricted likelihood, but steps leave a variance of exactly 0 alone."""
    peak = found.peak
    zeros = [np.zeros_like(root) for root in peak.mode.roots]
    if (start := peak.laplace.near(peak.mode, zeros, peak.mode.coef)) is None:
        return replace(found, peak=peak._replace(status="line_search_failed"))
    descent = descend(peak.laplace, start, fit.options.control)
    return replace(found, peak=peak._replace(mode=descent.mode, status=descent.status))


def _summary(found: MixedSolution, spec: ModelSpec) -> Refit:
    value = criterion(found) if found.peak.status in CONVERGED else np.nan
    return Refit(value, found.stack.size + covariance_count(spec.groupings))
