"""Wilkinson and Rogers's algebra of terms: R's meanings, in patsy's order.

As in R, the intercept, the offsets and the random effects take no part in crossing.
"""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from glmkit._util import limits
from glmkit.errors import FormulaError, LimitError
from glmkit.formula.tokens import Span, error_at

Term = tuple[str, ...]

# The operators that cross terms, from the loosest to the tightest.
_CROSSINGS = (("*", "/"), ("%in%",), (":",))
POWERS = ("^", "**")
OPERATORS = ("+", "-", *(symbol for level in _CROSSINGS for symbol in level), *POWERS)


class Piece(NamedTuple):
    """A "factor" or an "offset" by its name; a "number", "symbol" or "random" term as typed."""

    kind: str
    text: str
    span: Span
    #: What a random term stands for. (1 | a/b) is two.
    keys: tuple[Hashable, ...] = ()


@dataclass
class TermList:
    """What some part of a formula's right side stands for."""

    #: Each term, under the set of its factors, since a:b and b:a are one term.
    terms: dict[frozenset[str], Term] = field(default_factory=dict)
    offsets: dict[str, None] = field(default_factory=dict)
    random: dict[Hashable, None] = field(default_factory=dict)
    #: None if this part does not mention the intercept.
    intercept: bool | None = None

    def include(self, terms: Iterable[Term]) -> None:
        """Append those of the terms that are new."""
        for term in terms:
            self.terms.setdefault(frozenset(term), term)
        refuse_too_many_terms(len(self.terms))

    def include_specials(self, other: "TermList") -> None:
        """Take over the other's offsets and random terms, and what it says of the intercept."""
        self.offsets.update(other.offsets)
        self.random.update(other.random)
        if other.intercept is not None:
            self.intercept = other.intercept

    def remove(self, other: "TermList") -> None:
        """Subtract the other. To subtract a 0 is to ask for the intercept."""
        for key in other.terms:
            self.terms.pop(key, None)
        for name in other.offsets:
            self.offsets.pop(name, None)
        for random in other.random:
            self.random.pop(random, None)
        if other.intercept is not None:
            self.intercept = not other.intercept


def expand(formula: str, pieces: Sequence[Piece], dot: Sequence[str]) -> TermList:
    """The terms of a right side. `dot` names the factors that "." stands for."""
    parser = _Parser(formula, pieces, dot)
    result = parser.sum()
    if parser.ahead.kind != "end":
        raise parser.error("An operator, such as +, is missing before this.")
    return result


def refuse_too_many_terms(count: int) -> None:
    """Raise a LimitError past the limit on terms."""
    if count > limits.TERMS:
        raise LimitError(
            f"The formula expands to more than {limits.TERMS:,} terms. Cross fewer of them, or "
            "name the columns in place of '.'."
        )


def _joined(terms: Iterable[Term]) -> Term:
    """The interaction of all the terms."""
    term = tuple(dict.fromkeys(name for term in terms for name in term))
    if len(term) > limits.INTERACTION_ORDER:
        shown = ":".join(term[: limits.INTERACTION_ORDER + 1])
        raise LimitError(
            f"The term {shown} crosses more factors than the limit of {limits.INTERACTION_ORDER}."
        )
    return term


def _crossed(symbol: str, left: list[Term], right: list[Term]) -> list[Term]:
    if symbol == "/":
        return [*left, *(_joined([*left, inner]) for inner in right)]
    if symbol == "%in%":
        return [_joined([inner, *right]) for inner in left]
    refuse_too_many_terms(len(left) * len(right))
    pairs = [_joined([first, second]) for first in left for second in right]
    return pairs if symbol == ":" else [*left, *right, *pairs]


class _Parser:
    def __init__(self, formula: str, pieces: Sequence[Piece], dot: Sequence[str]) -> None:
        end = pieces[-1].span[1]
        self.formula = formula
        self.pieces = [*pieces, Piece("end", "", (end, end))]
        self.dot = dot
        self.at = 0

    @property
    def ahead(self) -> Piece:
        return self.pieces[self.at]

    def take(self, *symbols: str) -> str | None:
        """The next piece, if it is one of these symbols."""
        piece = self.ahead
        if piece.kind != "symbol" or piece.text not in symbols:
            return None
        self.at += 1
        return piece.text

    def error(self, message: str, piece: Piece | None = None) -> FormulaError:
        return error_at(self.formula, (piece or self.ahead).span, message)

    def sum(self) -> TermList:
        total = TermList()
        operator: str | None = "+"
        while operator:
            adds = operator == "+"
            while sign := self.take("+", "-"):
                if sign == "-" and self.ahead.kind != "number":
                    raise self.error("There is nothing to remove this from. To negate, use I(-x).")
                adds = adds == (sign == "+")
            part = self.crossing(0)
            if adds:
                total.include(part.terms.values())
                total.include_specials(part)
            else:
                total.remove(part)
            operator = self.take("+", "-")
        return total

    def crossing(self, level: int) -> TermList:
        if level == len(_CROSSINGS):
            return self.power()
        first = self.ahead
        result = self.crossing(level + 1)
        while symbol := self.take(*_CROSSINGS[level]):
            self.require_crossable(first)
            self.require_crossable(self.ahead)
            right = self.crossing(level + 1)
            terms = _crossed(symbol, list(result.terms.values()), list(right.terms.values()))
            result.terms = {}
            result.include(terms)
            result.include_specials(right)
        return result

    def require_crossable(self, piece: Piece) -> None:
        if piece.kind == "offset":
            raise self.error("An offset cannot be in an interaction.", piece)
        if piece.kind == "random":
            raise self.error(
                "A random effect cannot be in an interaction. For a slope that differs by group, "
                "write x + (x | g).",
                piece,
            )
        if piece.kind == "number":
            raise self.error(
                "A number cannot be in an interaction. Write arithmetic inside I(), as in "
                "I(2 * x).",
                piece,
            )

    def power(self) -> TermList:
        first = self.ahead
        result = self.atom()
        while symbol := self.take(*POWERS):
            if first.kind != "symbol":
                # R reads x^2 as x crossed with itself, which is x: never what was meant.
                typed = self.formula[slice(*first.span)]
                raise self.error(
                    f"Outside a call, {symbol} crosses terms. For a power, write I({typed}^2).",
                    first,
                )
            order = self.number()
            if order is None or order < 1 or order % 1:
                raise self.error("Terms are crossed to a positive whole power, as in (a + b)^2.")
            self.at += 1
            base = list(result.terms.values())
            for _ in range(int(min(order, len(base))) - 1):
                known = list(result.terms.values())
                for left in base:
                    result.include(_joined([left, right]) for right in known)
                if len(result.terms) == len(known):
                    break
        return result

    def number(self) -> float | None:
        return float(self.ahead.text.removesuffix("L")) if self.ahead.kind == "number" else None

    def atom(self) -> TermList:
        piece = self.ahead
        result = TermList()
        if self.take("("):
            result = self.sum()
            if not self.take(")"):
                raise self.error("An operator, such as +, is missing before this.")
            return result
        if self.take("."):
            result.include((name,) for name in self.dot)
            return result
        if piece.kind == "factor":
            result.include([(piece.text,)])
        elif piece.kind == "offset":
            result.offsets[piece.text] = None
        elif piece.kind == "random":
            result.random = dict.fromkeys(piece.keys)
        elif piece.kind != "number":
            raise self.error("Expected a term here.")
        elif self.number() in (0, 1):
            result.intercept = self.number() == 1
        else:
            raise self.error(
                "A number other than 0 or 1 cannot be a term. Write arithmetic inside I(), as in "
                "I(2 * x)."
            )
        self.at += 1
        return result
