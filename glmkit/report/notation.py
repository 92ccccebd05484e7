"""Each family's four pieces, written out."""

from typing import NamedTuple

from glmkit import families
from glmkit.families.base import ExponentialFamily


class Notation(NamedTuple):
    b: str
    T: str
    eta: str
    a: str


_NOTATIONS: dict[type, Notation] = {
    families.Gaussian: Notation("exp(−y²/2φ) / √(2πφ)", "y", "μ", "η²/2"),
    families.Bernoulli: Notation("1", "y", "log(μ / (1 − μ))", "log(1 + exp(η))"),
    families.Binomial: Notation(
        "C(m, my), with φ = 1/m", "y", "log(μ / (1 − μ))", "log(1 + exp(η))"
    ),
    families.Poisson: Notation("1 / y!", "y", "log μ", "exp(η)"),
    families.Gamma: Notation("(y/φ)^(1/φ) / (y·Γ(1/φ))", "y", "−1/μ", "−log(−η)"),
    families.Exponential: Notation("1", "y", "−1/μ", "−log(−η)"),
    families.InverseGaussian: Notation("exp(−1/(2φy)) / √(2πφy³)", "y", "−1/(2μ²)", "−√(−2η)"),
    families.NegativeBinomial: Notation(
        "Γ(y + θ) / (Γ(θ)·y!)", "y", "log(μ / (μ + θ))", "−θ·log(1 − exp(η))"
    ),
    families.Tweedie: Notation(
        "a series in y, φ and p", "y", "μ^(1 − p) / (1 − p)", "μ(η)^(2 − p) / (2 − p)"
    ),
    families.Multinomial: Notation(
        "m! / ∏ (m·yₖ)!", "(y₂, …, yₖ)", "log(μₖ / μ₁)", "log(1 + Σ exp(ηₖ))"
    ),
    families.Beta: Notation(
        "1 / (y·(1 − y))", "(log y, log(1 − y))", "precision·(μ, 1 − μ)", "log B(η₁, η₂)"
    ),
    families.Dirichlet: Notation("1 / ∏ yₖ", "log yₖ", "precision·μₖ", "Σ log Γ(ηₖ) − log Γ(Σ ηₖ)"),
}


def notation_of(family: ExponentialFamily) -> Notation | None:
    """None for a quasi family, which has no pieces, and for one of the user's own."""
    if not (family.is_standard and family.has_density):
        return None
    return next(_NOTATIONS[kind] for kind in type(family).__mro__ if kind in _NOTATIONS)
