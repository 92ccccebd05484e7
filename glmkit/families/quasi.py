"""Families that keep a variance function but free the dispersion, and so have no density."""

from glmkit.families.base import ExponentialFamily
from glmkit.families.binomial import Binomial
from glmkit.families.poisson import Poisson


class _Quasi:
    estimates_dispersion = True
    has_density = False
    cdf = ExponentialFamily.cdf
    sample = ExponentialFamily.sample


class QuasiPoisson(_Quasi, Poisson):
    """Counts, rates or amounts with Var = φ·μ."""

    name = "quasipoisson"
    title = "quasi-Poisson"


class QuasiBinomial(_Quasi, Binomial):
    """Shares with Var = φ·μ(1 − μ)/m."""

    name = "quasibinomial"
    title = "quasi-binomial"
