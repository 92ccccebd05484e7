"""What the solver asks of a model, and which likelihood a family and its options make."""

from collections.abc import Mapping

from glmkit import families
from glmkit.errors import GlmkitError, joined
from glmkit.families.base import ExponentialFamily
from glmkit.families.consistency import require_consistent
from glmkit.likelihoods.base import Likelihood
from glmkit.likelihoods.discrete import BinomialGLM, PoissonGLM
from glmkit.likelihoods.dispersion import (
    DifferencedDispersion,
    DoubleGamma,
    DoubleGLM,
    ExtendedQuasi,
)
from glmkit.likelihoods.glm import GLM
from glmkit.likelihoods.hurdle import Hurdle
from glmkit.likelihoods.inflation import ZeroInflated
from glmkit.likelihoods.negative_binomial import NegativeBinomialLikelihood
from glmkit.likelihoods.ordinal import OrdinalLikelihood
from glmkit.likelihoods.shares import (
    BetaLikelihood,
    BetaWithPrecision,
    DirichletLikelihood,
    DirichletWithPrecision,
)
from glmkit.likelihoods.softmax import MultinomialLikelihood
from glmkit.likelihoods.tweedie import TweedieLikelihood
from glmkit.likelihoods.zeros import WithZeros
from glmkit.links import Link, Softmax

Registry = Mapping[type[ExponentialFamily], type[Likelihood]]

#: Quicker or more accurate than `GLM`, and equal to it.
_CLOSED_FORMS: Registry = {families.Binomial: BinomialGLM, families.Poisson: PoissonGLM}
#: T is a vector, so `GLM` cannot serve.
_VECTOR: Registry = {
    families.Multinomial: MultinomialLikelihood,
    families.Beta: BetaLikelihood,
    families.Dirichlet: DirichletLikelihood,
    families.Ordinal: OrdinalLikelihood,
}
#: With a linear predictor for the dispersion or the shape.
_WITH_DISPERSION: Registry = {
    families.Gaussian: DoubleGLM,
    families.Gamma: DoubleGamma,
    families.InverseGaussian: DoubleGLM,
    families.NegativeBinomial: NegativeBinomialLikelihood,
    families.Beta: BetaWithPrecision,
    families.Dirichlet: DirichletWithPrecision,
    families.Tweedie: TweedieLikelihood,
}
_ZERO_OPTIONS: Mapping[str, type[WithZeros]] = {"zero_inflation": ZeroInflated, "hurdle": Hurdle}


def likelihood_of(family: ExponentialFamily, link: Link, dispersion: bool = False) -> Likelihood:
    """`dispersion` asks for a linear predictor for it. A shape that is not given gets one too."""
    require_consistent(family)
    if dispersion or family.needs_shape:
        return _linked(_with_dispersion(family), family, link)
    return means_only(family, link)


def with_free_dispersion(likelihood: Likelihood) -> Likelihood:
    """With log φ as a last linear predictor, if this one leaves it to Pearson's statistic."""
    family, link = likelihood.family, likelihood.link
    if not likelihood.uses_pearson:
        return likelihood
    if not family.has_density:
        return ExtendedQuasi(link, family)
    kind = _find(_WITH_DISPERSION, family) if family.is_standard else None
    return (kind or DifferencedDispersion)(link, family)


def means_only(family: ExponentialFamily, link: Link) -> Likelihood:
    """With no predictor for a shape, whether or not the family knows its own."""
    if vector := _find(_VECTOR, family):
        return _linked(_if_standard(vector, family, "has a vector T"), family, link)
    return _linked((family.is_standard and _find(_CLOSED_FORMS, family)) or GLM, family, link)


def _linked(kind: type[Likelihood], family: ExponentialFamily, link: Link) -> Likelihood:
    if kind.by_class and link != Softmax():
        raise GlmkitError(f"The {family.title} family has only the softmax link. Omit link=.")
    if isinstance(link, Softmax) and not kind.by_class:
        raise GlmkitError('The softmax link needs family="multinomial" or "dirichlet".')
    return kind(link, family)


def with_zeros(option: str, family: ExponentialFamily, link: Link, dispersion: bool) -> Likelihood:
    """`option` is "zero_inflation" or "hurdle". A free φ is then part of the likelihood."""
    kind = _ZERO_OPTIONS[option]
    if not (isinstance(family, kind.suits) and family.has_density):
        names = joined(f'"{known.name}"' for known in kind.suits)
        raise GlmkitError(f"{option}= is for {names}, not the {family.title} family.{kind.if_not}")
    _if_standard(kind, family, f"has {option}=")
    return kind.of(likelihood_of(family, link, dispersion or family.estimates_dispersion))


def _find(registry: Registry, family: ExponentialFamily) -> type[Likelihood] | None:
    return next((registry[kind] for kind in type(family).__mro__ if kind in registry), None)


def _with_dispersion(family: ExponentialFamily) -> type[Likelihood]:
    kind = _find(_WITH_DISPERSION, family)
    if family.shape_value is not None and not family.estimates_dispersion:
        raise GlmkitError(
            f"dispersion= estimates the {family.shape_name}, which {family!r} holds fixed. Give "
            "one or the other."
        )
    if kind is None or not (family.estimates_dispersion or family.needs_shape):
        names = joined(f'"{known.name}"' for known in _WITH_DISPERSION)
        raise GlmkitError(
            f"The {family.title} family has no dispersion whose likelihood glmkit can maximise. "
            f"dispersion= is for {names}."
        )
    return _if_standard(kind, family, f"needs its {family.shape_name or 'dispersion'} estimated")


def _if_standard(kind: type[Likelihood], family: ExponentialFamily, why: str) -> type[Likelihood]:
    if not family.is_standard:
        raise GlmkitError(
            f"{family.title} overrides a piece of its family and {why}, which rests on that "
            "family's closed forms. A family of your own needs a single T(y), a given shape and "
            "one formula."
        )
    return kind
