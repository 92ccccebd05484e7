"""A model's density written out, with its family's four pieces."""

from typing import NamedTuple

from glmkit import families
from glmkit.likelihoods.hurdle import Hurdle
from glmkit.likelihoods.inflation import ZeroInflated
from glmkit.likelihoods.zeros import ZERO
from glmkit.linalg.rows import MAIN
from glmkit.links import Identity
from glmkit.model.model import Model


class Notation(NamedTuple):
    lines: list[str]
    #: What each symbol stands for.
    symbols: dict[str, str]


class Pieces(NamedTuple):
    b: str
    T: str
    eta: str
    a: str


_PIECES: dict[type, Pieces] = {
    families.Gaussian: Pieces("exp(−y²/2φ) / √(2πφ)", "y", "μ", "η²/2"),
    families.Bernoulli: Pieces("1", "y", "log(μ / (1 − μ))", "log(1 + exp(η))"),
    families.Binomial: Pieces("C(m, my), with φ = 1/m", "y", "log(μ / (1 − μ))", "log(1 + exp(η))"),
    families.Poisson: Pieces("1 / y!", "y", "log μ", "exp(η)"),
    families.Gamma: Pieces("(y/φ)^(1/φ) / (y·Γ(1/φ))", "y", "−1/μ", "−log(−η)"),
    families.Exponential: Pieces("1", "y", "−1/μ", "−log(−η)"),
    families.InverseGaussian: Pieces("exp(−1/(2φy)) / √(2πφy³)", "y", "−1/(2μ²)", "−√(−2η)"),
    families.NegativeBinomial: Pieces(
        "Γ(y + θ) / (Γ(θ)·y!)", "y", "log(μ / (μ + θ))", "−θ·log(1 − exp(η))"
    ),
    families.Tweedie: Pieces(
        "a series in y, φ and p", "y", "μ^(1 − p) / (1 − p)", "μ(η)^(2 − p) / (2 − p)"
    ),
    families.Multinomial: Pieces(
        "m! / ∏ (m·yₖ)!", "(y₂, …, yₖ)", "log(μₖ / μ₁)", "log(1 + Σ exp(ηₖ))"
    ),
    families.Beta: Pieces(
        "1 / (y·(1 − y))", "(log y, log(1 − y))", "precision·(μ, 1 − μ)", "log B(η₁, η₂)"
    ),
    families.Dirichlet: Pieces("1 / ∏ yₖ", "log yₖ", "precision·μₖ", "Σ log Γ(ηₖ) − log Γ(Σ ηₖ)"),
}
#: How a zero part changes the family's density p.
_WITH_ZEROS: dict[type, list[str]] = {
    ZeroInflated: ["P(0) = π + (1 − π)·p(0)", "P(y) = (1 − π)·p(y), for y > 0"],
    Hurdle: ["P(0) = π", "P(y) = (1 − π)·p(y) / (1 − p(0)), for y > 0"],
}
#: A softmax with no reference class. Adding one number to every η changes no probability.
_EVERY_CLASS = Pieces(
    "m! / ∏ (m·yₖ)!", "(y₁, …, yₖ)", "log μₖ + c, with one c for all classes", "log Σ exp(ηₖ)"
)
_AMOUNTS_WITH_ZEROS = ["P(0) = π", "The density is (1 − π)·p(y), for y > 0"]


def notation_of(model: Model) -> Notation | None:
    """None for a quasi family, which has no pieces, and for one of the user's own."""
    family, likelihood = model.family, model.likelihood
    if not (family.is_standard and family.has_density):
        return None
    predictor, added = _predictor(model)
    if likelihood.intercept_part is not None:
        symbols = {
            "F": f"the inverse of the {model.link.name} link",
            "τₖ": "the threshold between class k and the next",
            "x·β": f"the {'plain terms' if added else 'linear predictor'}, with no intercept",
        }
        return Notation([f"P(y ≤ k) = F(τₖ − {predictor.replace('+', '−')})"], symbols | added)
    pieces = next(_PIECES[kind] for kind in type(family).__mro__ if kind in _PIECES)
    if model.has_every_class:
        pieces = _EVERY_CLASS
    symbols = dict(zip(["b(y)", "T(y)", "η", "a(η)"], pieces, strict=True))
    lines = ["p(y) = b(y)·exp((η·T(y) − a(η)) / φ)"]
    if zeros := _WITH_ZEROS.get(type(likelihood)):
        lines = [*(zeros if model.response.is_discrete else _AMOUNTS_WITH_ZEROS), *lines]
        symbols = {"π": f"the {likelihood.quantities[ZERO].name}", **symbols}
    if added:
        mean = "μ" if isinstance(model.link, Identity) else f"{model.link.name}(μ)"
        offset = " + offset" if MAIN in model.spec.offset_parts else ""
        lines.append(f"{mean} = {predictor}{offset}")
    if model.random is not None:
        lines.append("p(y) and its mean μ are given u, which the likelihood integrates out.")
    return Notation(lines, symbols | added)


def _predictor(model: Model) -> tuple[str, dict[str, str]]:
    """The main linear predictor, and the symbols that smooths and random effects add to it."""
    text, symbols = "x·β", {}
    if model.smoothness:
        text += " + Σ fⱼ"
        symbols["fⱼ"] = "a smooth term: a cubic spline with the penalty λⱼ·∫f″²"
    if model.random is not None:
        text += " + z·u"
        symbols["u"] = "the random effects of the row's levels, normal with mean 0"
        symbols["z"] = "1 for a random intercept, and the predictor for a random slope"
    return text, symbols
