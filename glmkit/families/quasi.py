"""Families that keep a variance function but free the dispersion, and so have no density."""

from glmkit.families.base import ExponentialFamily
from glmkit.families.binomial import Binomial
from glmkit.families.poisson import Poisson


class _Quasi:
    estimates_dispersion = True
    _has_likelihood = False
    _allows_firth = False
    _notation = None
    cdf = ExponentialFamily.cdf
    sample = ExponentialFamily.sample


class QuasiPoisson(_Quasi, Poisson):  # type: ignore[misc]
    """Counts, rates or amounts with Var = φ·μ."""

    name = "quasipoisson"
    _title = "quasi-Poisson"


class QuasiBinomial(_Quasi, Binomial):  # type: ignore[misc]
    """Shares with Var = φ·μ(1 − μ)/m."""

    name = "quasibinomial"
    _title = "quasi-binomial"
