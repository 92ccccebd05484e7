"""The penalty that a user asks for, and the record of how its strength was chosen."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any

import numpy as np

from glmkit._util import limits
from glmkit._util.arrays import Array
from glmkit.errors import (
    GlmkitError,
    LimitError,
    listing,
    nearest,
    quote,
    require_choice,
    require_positive,
)
from glmkit.formula.design import Design
from glmkit.formula.terms import Term, parse_formula

#: The share of each named penalty that is the lasso's.
NAMED = {"lasso": 1.0, "ridge": 0.0, "elastic_net": 0.5}
PATH_COLUMNS = ("strength", "nonzero", "deviance", "cv_loss", "cv_se")


@dataclass(frozen=True, repr=False)
class ElasticNet:
    """A penalty for `glm`, which then minimises, with sⱼ the standard deviation of column j,

        deviance / (2·Σw) + strength · Σⱼ (l1_ratio·|sⱼβⱼ| + (1 − l1_ratio)·(sⱼβⱼ)² / 2).

    Parameters
    ----------
    strength : float or sequence of floats, optional
        Among several, cross-validation chooses. By default there are 100, down from the least
        that makes every penalised coefficient 0.
    l1_ratio : float
        1 is the lasso, and 0 the ridge.
    standardize : bool
        If False, every sⱼ is 1.
    unpenalized : str or sequence of str
        The terms to leave free, as the intercept always is.
    folds : int or str
        How many folds to draw, or the column that labels them.
    rule : {"min", "1se"}
        The strength with the least held-out deviance, or the strongest within one standard
        error of that.

    Examples
    --------
    >>> import glmkit as gk
    >>> voters = gk.datasets.load("election")
    >>> lasso = gk.ElasticNet(strength=0.05, l1_ratio=1)
    >>> fit = gk.glm("vote ~ conservatism + age", voters, "bernoulli", penalty=lasso)
    >>> fit.params["age"].item()
    0.0
    """

    strength: float | Sequence[float] | None = None
    l1_ratio: float = 0.5
    standardize: bool = True
    unpenalized: Sequence[str] = ()
    folds: int | str = 10
    rule: str = "min"

    def __post_init__(self) -> None:
        ratio = self.l1_ratio
        if isinstance(ratio, bool) or not isinstance(ratio, Real) or not 0 <= ratio <= 1:
            raise GlmkitError(
                f"l1_ratio must be from 0, the ridge, to 1, the lasso; not {quote(ratio)}."
            )
        require_choice("standardize", self.standardize, (False, True))
        require_choice("rule", self.rule, ("min", "1se"))
        # Plain values, so that the penalty can be compared, hashed and saved.
        plain = {
            "strength": _strengths(self.strength),
            "l1_ratio": float(ratio),
            "standardize": bool(self.standardize),
            "unpenalized": _term_names(self.unpenalized),
            "folds": _folds(self.folds),
        }
        for name, value in plain.items():
            object.__setattr__(self, name, value)

    def __repr__(self) -> str:
        given = ((field, getattr(self, field.name)) for field in fields(self))
        shown = (f"{field.name}={value!r}" for field, value in given if value != field.default)
        return f"ElasticNet({', '.join(shown)})"


@dataclass(frozen=True)
class PenaltyPath:
    """What a penalised fit keeps of its path."""

    #: With the strength that was chosen.
    chosen: ElasticNet
    #: Each of PATH_COLUMNS, strongest first.
    columns: Mapping[str, Array]
    #: The largest coefficients at each strength, times their columns' standard deviations.
    traces: Mapping[str, Array]
    #: 0 if there was no cross-validation.
    folds: int

    @property
    def name(self) -> str:
        ratio = self.chosen.l1_ratio
        return {1.0: "lasso", 0.0: "ridge"}.get(ratio, f"elastic net (l1 ratio {ratio:g})")

    @property
    def strength(self) -> float:
        assert isinstance(self.chosen.strength, float)
        return self.chosen.strength


def as_penalty(penalty: Any) -> ElasticNet | None:
    """From what `penalty=` takes."""
    if penalty is None or isinstance(penalty, ElasticNet):
        return penalty
    if not isinstance(penalty, str):
        raise GlmkitError(
            f'penalty takes "lasso", "ridge", "elastic_net" or gk.ElasticNet(strength=...), not '
            f"{quote(penalty)}."
        )
    require_choice("penalty", penalty, NAMED)
    return ElasticNet(l1_ratio=NAMED[penalty])


def penalized_terms(
    penalty: ElasticNet, designs: Mapping[str, Design]
) -> dict[str, frozenset[Term]]:
    """For each part, all its terms but the intercept and those named in `unpenalized`."""
    known = {frozenset(term): ":".join(term) for d in designs.values() for term in d.terms if term}
    free = set()
    for text in penalty.unpenalized:
        if (term := frozenset(text.split(":"))) not in known:
            term = frozenset([text]) if frozenset([text]) in known else _parsed_term(text)
        if term not in known:
            raise GlmkitError(
                f"unpenalized names {text!r}, which is not a term of the model."
                f"{nearest(text, known.values())} The terms are {listing(known.values())}."
            )
        free.add(term)
    if free == set(known):
        raise GlmkitError("The model has no term to penalise. Leave out penalty=, or add terms.")
    return {
        part: frozenset(term for term in design.terms if term and frozenset(term) not in free)
        for part, design in designs.items()
    }


def _parsed_term(text: str) -> frozenset[str]:
    """A term however it is spaced. Empty if the text is not one term."""
    try:
        terms = parse_formula(f"`(response)` ~ 0 + {text}", []).terms
    except GlmkitError:
        return frozenset()
    return frozenset(terms[0] if len(terms) == 1 else ())


def _strengths(given: Any) -> float | tuple[float, ...] | None:
    if given is None:
        return None
    values = np.asarray(given, dtype=object)
    if values.ndim > 1 or not values.size:
        raise GlmkitError("strength takes a positive number, a list of them, or None.")
    if values.size > limits.STRENGTHS:
        raise LimitError(f"There are {values.size:,} strengths; the limit is {limits.STRENGTHS:,}.")
    for value in values.ravel():
        if isinstance(value, Real) and value == 0:
            raise GlmkitError("A strength of 0 is no penalty. Leave out penalty=, or that value.")
        require_positive("strength", value)
    strengths = sorted(set(map(float, values.ravel())), reverse=True)
    return tuple(strengths) if len(strengths) > 1 else strengths[0]


def _term_names(given: Any) -> tuple[str, ...]:
    names = [given] if isinstance(given, str) else list(given) if np.iterable(given) else [given]
    if not all(isinstance(name, str) for name in names):
        raise GlmkitError(f'unpenalized takes terms, such as ["age", "sex"], not {quote(given)}.')
    return tuple(map(str, names))


def _folds(given: Any) -> int | str:
    if isinstance(given, str):
        return given
    if isinstance(given, bool) or not isinstance(given, int | np.integer) or given < 2:
        raise GlmkitError(
            "folds takes a whole number from 2 up, or the name of a column of labels, not "
            f"{quote(given)}."
        )
    return int(given)
