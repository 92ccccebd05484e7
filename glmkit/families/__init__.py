"""The exponential families, and their names."""

from glmkit.errors import GlmkitError, require_choice
from glmkit.families.base import ExponentialFamily
from glmkit.families.bernoulli import Bernoulli
from glmkit.families.beta import Beta
from glmkit.families.binomial import Binomial
from glmkit.families.dirichlet import Dirichlet
from glmkit.families.exponential import Exponential
from glmkit.families.gamma import Gamma
from glmkit.families.gaussian import Gaussian
from glmkit.families.inverse_gaussian import InverseGaussian
from glmkit.families.multinomial import Multinomial
from glmkit.families.negative_binomial import NegativeBinomial
from glmkit.families.ordinal import Ordinal
from glmkit.families.poisson import Poisson
from glmkit.families.quasi import QuasiBinomial, QuasiPoisson
from glmkit.families.tweedie import Tweedie

__all__ = [
    "Bernoulli",
    "Beta",
    "Binomial",
    "Dirichlet",
    "Exponential",
    "ExponentialFamily",
    "Gamma",
    "Gaussian",
    "InverseGaussian",
    "Multinomial",
    "NegativeBinomial",
    "Ordinal",
    "Poisson",
    "QuasiBinomial",
    "QuasiPoisson",
    "Tweedie",
]

FAMILIES: dict[str, type[ExponentialFamily]] = {
    family.name: family
    for family in (
        *(Gaussian, Bernoulli, Binomial, Poisson, Gamma, Exponential, InverseGaussian),
        *(NegativeBinomial, Tweedie, QuasiPoisson, QuasiBinomial, Multinomial, Beta, Dirichlet),
        Ordinal,
    )
}


def as_family(family: str | ExponentialFamily | type[ExponentialFamily]) -> ExponentialFamily:
    """The family that a name, a class or an instance stands for."""
    if isinstance(family, ExponentialFamily):
        return family
    if not (isinstance(family, type) and issubclass(family, ExponentialFamily)):
        # R writes "Gamma" and "inverse.gaussian".
        name = family.lower().replace(".", "_") if isinstance(family, str) else family
        require_choice("family", name, FAMILIES)
        family = FAMILIES[name]
    try:
        return family()
    except TypeError as error:
        raise GlmkitError(
            f"Cannot make the {family.title} family: {error}. "
            "Pass an instance, such as MyFamily(3)."
        ) from None
