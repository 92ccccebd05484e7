"""What the solver asks of a model, and which likelihood a family and its options make."""

from collections.abc import Mapping

from glmkit import families
from glmkit.errors import GlmkitError, joined
from glmkit.families.base import ExponentialFamily
from glmkit.families.support import ResponseKind
from glmkit.likelihoods.base import Likelihood
from glmkit.likelihoods.discrete import BinomialGLM, PoissonGLM
from glmkit.likelihoods.dispersion import DoubleGamma, DoubleGLM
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
from glmkit.likelihoods.truncated import Truncated
from glmkit.likelihoods.tweedie import TweedieLikelihood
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
#: The families that each option for zeros can wrap.
_WITH_ZEROS = {
    "zero_inflation": (families.Poisson, families.NegativeBinomial),
    "hurdle": (
        *(families.Poisson, families.NegativeBinomial),
        *(families.Gamma, families.InverseGaussian, families.Beta),
    ),
}


def likelihood_of(family: ExponentialFamily, link: Link, dispersion: bool = False) -> Likelihood:
    """`dispersion` asks for a linear predictor for it. A shape that is not given gets one too."""
    if dispersion or family.needs_shape:
        kind = _with_dispersion(family)
    elif vector := _find(_VECTOR, family):
        kind = _if_standard(vector, family, "has a vector T")
    else:
        kind = (family.is_standard and _find(_CLOSED_FORMS, family)) or GLM
    if kind.by_class and link != Softmax():
        raise GlmkitError(f"The {family.title} family has only the softmax link. Omit link=.")
    if isinstance(link, Softmax) and not kind.by_class:
        raise GlmkitError('The softmax link needs family="multinomial" or "dirichlet".')
    return kind(link, family)


def with_zeros(option: str, family: ExponentialFamily, link: Link, dispersion: bool) -> Likelihood:
    """`option` is "zero_inflation" or "hurdle". A free φ is then part of the likelihood."""
    if not isinstance(family, _WITH_ZEROS[option]) or not (
        family.has_density and family.is_standard
    ):
        names = joined(f'"{known.name}"' for known in _WITH_ZEROS[option])
        other = " For amounts with exact zeros, use hurdle=." if option != "hurdle" else ""
        raise GlmkitError(f"{option}= is for {names}, not the {family.title} family.{other}")
    inner = likelihood_of(family, link, dispersion or family.estimates_dispersion)
    if option != "hurdle":
        return ZeroInflated(link, family, inner)
    has_own_zeros = family.response_kind is ResponseKind.COUNT
    return Hurdle(link, family, Truncated(link, family, inner) if has_own_zeros else inner)


def _find(registry: Registry, family: ExponentialFamily) -> type[Likelihood] | None:
    return next((registry[kind] for kind in type(family).__mro__ if kind in registry), None)


def _with_dispersion(family: ExponentialFamily) -> type[Likelihood]:
    kind = _find(_WITH_DISPERSION, family)
    if family.shape_value is not None:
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
            "family's closed forms. A family of your own needs a single T(y) and a given shape."
        )
    return kind
