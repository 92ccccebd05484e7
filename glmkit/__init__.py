"""Generalized linear models from R-style formulas: checked, fast, and ready to hand over."""

from glmkit import datasets, links, plot
from glmkit._util.version import __version__
from glmkit.api import glm, glm_fit, load
from glmkit.data.files import read
from glmkit.errors import (
    AliasingWarning,
    ConvergenceWarning,
    DataError,
    DataWarning,
    FormulaError,
    GlmkitError,
    GlmkitWarning,
    LimitError,
    SeparationWarning,
)
from glmkit.families import (
    Bernoulli,
    Beta,
    Binomial,
    Dirichlet,
    Exponential,
    ExponentialFamily,
    Gamma,
    Gaussian,
    InverseGaussian,
    Multinomial,
    NegativeBinomial,
    Ordinal,
    Poisson,
    QuasiBinomial,
    QuasiPoisson,
    Tweedie,
)
from glmkit.links import Link
from glmkit.model.penalty import ElasticNet
from glmkit.results.comparison import Comparison, compare
from glmkit.results.fit import Fit
from glmkit.results.halfspace import linear_separator, perceptron
from glmkit.results.median import lad
from glmkit.results.regression_table import regression_table

__all__ = [
    "AliasingWarning",
    "Bernoulli",
    "Beta",
    "Binomial",
    "Comparison",
    "ConvergenceWarning",
    "DataError",
    "DataWarning",
    "Dirichlet",
    "ElasticNet",
    "Exponential",
    "ExponentialFamily",
    "Fit",
    "FormulaError",
    "Gamma",
    "Gaussian",
    "GlmkitError",
    "GlmkitWarning",
    "InverseGaussian",
    "LimitError",
    "Link",
    "Multinomial",
    "NegativeBinomial",
    "Ordinal",
    "Poisson",
    "QuasiBinomial",
    "QuasiPoisson",
    "SeparationWarning",
    "Tweedie",
    "__version__",
    "compare",
    "datasets",
    "glm",
    "glm_fit",
    "lad",
    "linear_separator",
    "links",
    "load",
    "perceptron",
    "plot",
    "read",
    "regression_table",
]
