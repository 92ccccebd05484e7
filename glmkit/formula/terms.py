"""From a formula as an R user types it to a response, terms, offsets and groups."""

import tokenize as python
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import NamedTuple, TypeAlias

from glmkit.errors import FormulaError
from glmkit.formula.algebra import OPERATORS, Piece, expand, refuse_too_many_terms
from glmkit.formula.algebra import Term as Term
from glmkit.formula.expression import Call, Name, Node, parse_expression, walk
from glmkit.formula.hints import bar_error
from glmkit.formula.patsy_internals import pretty_untokenize
from glmkit.formula.tokens import Span, Token, error_at, tokenize


@dataclass(frozen=True)
class Expression:
    """A factor, an offset or a response. The spans of `node` point into `source`."""

    name: str
    node: Node
    source: str
    text: str

    @classmethod
    def of(cls, formula: str, tokens: Sequence[Token]) -> "Expression":
        node = parse_expression(formula, tokens)
        bare = len(tokens) == 1 and isinstance(node, Name)
        name = tokens[0].text.strip("`") if bare else _patsy_name(tokens)
        return cls(name, node, formula, formula[tokens[0].start : tokens[-1].end])

    @classmethod
    def parse(cls, text: str, name: str | None = None) -> "Expression":
        if not (tokens := tokenize(text)):
            raise FormulaError("An expression is empty.")
        found = cls.of(text, tokens)
        return found if name is None else cls(name, found.node, text, text)

    @classmethod
    def column(cls, name: str) -> "Expression":
        text = name if name.isidentifier() else f"Q({name!r})" if "`" in name else f"`{name}`"
        return cls(name, Name(name, (0, len(text))), text, text)

    @property
    def names(self) -> list[str]:
        return [node.name for node in walk(self.node) if isinstance(node, Name)]


@dataclass(frozen=True)
class RandomTerm:
    """Effects of some terms that differ by the levels of a group, as in (1 + x | g)."""

    #: The intercept is ().
    terms: tuple[Term, ...]
    #: With several factors, the group's levels are their combinations.
    group: tuple[Expression, ...]
    is_correlated: bool

    @property
    def key(self) -> Hashable:
        """The same however it is spelt."""
        group = frozenset(factor.node.key for factor in self.group)
        is_correlated = self.is_correlated or self.terms == ((),)
        return frozenset(map(frozenset, self.terms)), group, is_correlated


class _Bar(NamedTuple):
    """A random term as it was typed."""

    left: tuple["_Typed", ...]
    right: tuple["_Typed", ...]
    is_correlated: bool
    span: Span


_Typed: TypeAlias = Token | Expression | _Bar


class _Sides(NamedTuple):
    response: Expression
    right: tuple[_Typed, ...]
    absorbed: tuple[_Typed, ...]


@dataclass(frozen=True)
class Formula:
    response: Expression
    factors: dict[str, Expression]
    #: In the order typed. The intercept is ().
    terms: tuple[Term, ...]
    offsets: tuple[Expression, ...]
    #: Every factor that was typed, even if it was then subtracted.
    mentioned: tuple[Expression, ...]
    random: tuple[RandomTerm, ...] = ()
    #: What follows the bar. An entry of several factors stands for their combinations.
    absorbed: tuple[tuple[Expression, ...], ...] = ()


def mentioned_names(formula: str) -> list[str]:
    """Everything in a formula that may be a column."""
    response, pieces, absorbed = _split(formula)
    found = [response, *_expressions((*pieces, *absorbed))]
    return list(dict.fromkeys(name for expression in found for name in expression.names))


def parse_formula(formula: str, columns: Sequence[str]) -> Formula:
    """`columns` are those that '.' may stand for."""
    response, pieces, absorbed = _split(formula)
    others: tuple[str, ...] = ()
    if any(isinstance(piece, Token) and piece.text == "." for piece in pieces):
        sides = [absorbed, *(piece.right for piece in pieces if isinstance(piece, _Bar))]
        groups = (each for side in sides for each in _expressions(side))
        taken = {*response.names, *(name for each in groups for name in each.names)}
        others = tuple(name for name in columns if name not in taken)
        refuse_too_many_terms(len(others))
    return _expanded(formula, others)


def before_and_after_bar(formula: str) -> tuple[str, str]:
    """The text on each side of the bar that starts the absorbed factors."""
    tokens = tokenize(formula)
    tilde = next((token.start for token in tokens if token.text == "~"), 0)
    if (bar := outer_bar(tokens, tilde)) is None:
        return formula, ""
    return formula[: tokens[bar].start], formula[tokens[bar].end :]


def _split(formula: str) -> _Sides:
    if not isinstance(formula, str):
        raise FormulaError(
            f'The formula comes first, as text such as "y ~ x", not a {type(formula).__name__}.'
        )
    return _split_text(formula)


@lru_cache(maxsize=64)
def _split_text(formula: str) -> _Sides:
    tokens = tokenize(formula)
    tilde = next((at for at, token in enumerate(tokens) if token.text == "~"), 0)
    if tilde in (0, len(tokens) - 1):
        raise FormulaError(
            f'A formula has a response, a ~ and predictors, as in "y ~ x"; not {formula[:80]!r}.'
        )
    response = Expression.of(formula, tokens[:tilde])
    if _adds_columns(response.node):
        raise error_at(
            formula,
            response.node.span,
            f"R reads this response as a sum, and patsy as several columns. Write "
            f"I({response.text}) for the sum, or cbind({', '.join(response.names)}).",
        )
    right = tokens[tilde + 1 :]
    if (bar := outer_bar(right)) is None:
        return _Sides(response, tuple(_pieces(formula, right)), ())
    if bar in (0, len(right) - 1):
        message = "A bar has predictors before it and factors after it, as in y ~ 1 | firm + year."
        raise error_at(formula, right[bar].span, message)
    return _Sides(response, tuple(_pieces(formula, right[:bar])), _absorbed(formula, right, bar))


def outer_bar(tokens: Sequence[Token], start: int = 0) -> int | None:
    """The first bar that no bracket encloses, from this place in the text on."""
    depths = accumulate(token.nesting for token in tokens)
    outer = (at for at, depth in enumerate(depths) if not depth and tokens[at].start >= start)
    return next((at for at in outer if tokens[at].text == "|"), None)


def _absorbed(formula: str, tokens: Sequence[Token], bar: int) -> tuple[_Typed, ...]:
    """The pieces after the bar, where fixest's a^b is a:b."""
    after = tokens[bar + 1 :]
    has_slope = any(a.kind != "symbol" and b.text == "[" for a, b in pairwise(after))
    if has_slope or any(token.text == "~" for token in after) or outer_bar(after) is not None:
        message = (
            "After the bar come only factors to absorb, as in firm + origin^year. There are no "
            "instruments, and a slope for each level is written before the bar, as x:C(firm)."
        )
        raise error_at(formula, (tokens[bar].start, tokens[-1].end), message)
    pieces = tuple(_pieces(formula, after))
    for piece in pieces:
        if isinstance(piece, _Bar):
            raise error_at(formula, piece.span, "A random term goes before the bar.")
        if isinstance(piece, Token) and piece.text in ("1", ".", "*", "**"):
            raise bar_error(formula, tokens, bar)
    return tuple(
        p._replace(text=":") if isinstance(p, Token) and p.text == "^" else p for p in pieces
    )


def _adds_columns(node: Node) -> bool:
    """Whether it is a + b, the way that statsmodels takes successes and failures."""
    if not isinstance(node, Call) or node.function != "+" or len(node.args) != 2:
        return False
    return all(isinstance(side, Name) or _adds_columns(side) for side in node.args)


def _pieces(formula: str, tokens: Sequence[Token]) -> Iterator[_Typed]:
    """The formula's own operators and numbers, and the factors between them."""
    at = 0
    while at < len(tokens):
        token, end = tokens[at], at + 1
        if token.kind in ("name", "quoted"):
            depth = 0
            while end < len(tokens) and (depth or not _ends_factor(tokens[end])):
                depth += tokens[end].nesting
                end += 1
            yield Expression.of(formula, tokens[at:end])
        elif token.text == "(" and (found := _bracketed_bar(tokens, at)) is not None:
            end = found[1] + 1
            yield _bar(formula, tokens[at:end], found[0] - at)
        elif token.text in ("|", "||"):
            raise bar_error(formula, tokens, at)
        elif token.kind == "number" or token.text in (*OPERATORS, "(", ")", "."):
            yield token
        else:
            advice = (
                " A column name goes in backticks, not quotes." if token.kind == "string" else ""
            )
            raise error_at(
                formula, token.span, f"Unexpected {token.text!r} in the formula.{advice}"
            )
        at = end


def _bracketed_bar(tokens: Sequence[Token], opening: int) -> tuple[int, int] | None:
    """The places of the bar that lies directly inside this bracket, and of the closing one."""
    depth, bar = 0, None
    for at in range(opening, len(tokens)):
        depth += tokens[at].nesting
        if not depth:
            return None if bar is None else (bar, at)
        if depth == 1 and bar is None and tokens[at].text in ("|", "||"):
            bar = at
    return None


def _bar(formula: str, tokens: Sequence[Token], at: int) -> _Bar:
    span = tokens[0].start, tokens[-1].end
    sides = tokens[1:at], tokens[at + 1 : -1]
    usage = "A random term has effects, one bar and a group, as in (1 | g) or (1 + x | a/b)."
    if not all(sides) or _bracketed_bar([tokens[0], *tokens[at + 1 :]], 0):
        raise error_at(formula, span, usage)
    left, right = (tuple(_pieces(formula, side)) for side in sides)
    for piece in (*left, *right):
        if isinstance(piece, _Bar) or piece.text == ".":
            raise error_at(formula, piece.span, usage)  # type: ignore[union-attr]
    for piece in right:
        if isinstance(piece, Token) and piece.text not in (":", "/", "%in%", "(", ")"):
            raise error_at(
                formula,
                piece.span,
                "A group is a column, a:b for the combinations of two, or a/b for b within a. "
                "Crossed groups each get a term, as in (1 | a) + (1 | b).",
            )
    return _Bar(left, right, tokens[at].text == "|", span)


def _expressions(pieces: Sequence[_Typed]) -> Iterator[Expression]:
    for piece in pieces:
        if isinstance(piece, _Bar):
            yield from _expressions((*piece.left, *piece.right))
        elif isinstance(piece, Expression):
            yield piece


def _ends_factor(token: Token) -> bool:
    return token.text in (*OPERATORS, ")", "|", "||", "~")


def _patsy_name(tokens: Sequence[Token]) -> str:
    kinds = {"symbol": python.OP, "number": python.NUMBER, "string": python.STRING}
    typed = (
        (python.OP, f" {t.text} ")
        if t.text in ("%in%", "%%", "%/%", "&&", "||")
        else (kinds.get(t.kind, python.NAME), t.text)
        for t in tokens
    )
    return str(pretty_untokenize(typed))


@lru_cache(maxsize=64)
def _expanded(formula: str, others: tuple[str, ...]) -> Formula:
    response, pieces, after_bar = _split(formula)
    typed = tuple(_expressions((*pieces, *after_bar)))
    factors = _distinct([*map(Expression.column, others), *typed])
    by_name = {factor.name: factor for factor in factors.values()}
    dot = [factors[Expression.column(name).node.key].name for name in others]
    result = expand(formula, [_as_piece(formula, piece, factors) for piece in pieces], dot)
    terms = [
        term
        for term in result.terms.values()
        if len(term) > 1 or by_name[term[0]].node.key != response.node.key
    ]
    if result.intercept is not False:
        terms.insert(0, ())
    bars = (piece for piece in pieces if isinstance(piece, _Bar))
    by_key = {term.key: term for bar in bars for term in _random_terms(formula, bar, factors)}
    random = tuple(by_key[key] for key in result.random)
    every_term = [*terms, *(term for each in random for term in each.terms)]
    used = {name: by_name[name] for term in every_term for name in term}
    offsets = tuple(by_name[name] for name in result.offsets)
    absorbed: tuple[tuple[Expression, ...], ...] = ()
    if after_bar:
        found = expand(formula, [_as_piece(formula, piece, factors) for piece in after_bar], ())
        absorbed = tuple(tuple(by_name[name] for name in term) for term in found.terms.values())
        if found.offsets:
            raise FormulaError(f"An offset goes before the bar: {', '.join(found.offsets)}.")
    return Formula(response, used, tuple(terms), offsets, typed, random, absorbed)


def _random_terms(formula: str, bar: _Bar, factors: dict[str, Expression]) -> list[RandomTerm]:
    left, right = (
        expand(formula, [_as_piece(formula, piece, factors) for piece in side], ())
        for side in (bar.left, bar.right)
    )
    terms = tuple(left.terms.values())
    if left.intercept is not False:
        terms = ((), *terms)
    if not terms or left.offsets or right.offsets:
        message = "Before its bar, a random term needs a 1 or a predictor, and takes no offset."
        raise error_at(formula, bar.span, message)
    by_name = {factor.name: factor for factor in factors.values()}
    groups = (tuple(by_name[name] for name in group) for group in right.terms.values())
    return [RandomTerm(terms, group, bar.is_correlated) for group in groups]


def _distinct(expressions: Sequence[Expression]) -> dict[str, Expression]:
    """The first spelling of each tree, by its key: x, `x` and Q("x") are one factor.

    A column that is named like another factor, as `log(w)` is like log(w), keeps its backticks.
    """
    factors: dict[str, Expression] = {}
    for expression in expressions:
        factors.setdefault(expression.node.key, expression)
    spelt_as_typed = {factor.name for factor in factors.values() if not _is_bare(factor)}
    return {
        key: replace(factor, name=factor.text)
        if _is_bare(factor) and factor.name in spelt_as_typed
        else factor
        for key, factor in factors.items()
    }


def _is_bare(factor: Expression) -> bool:
    return isinstance(factor.node, Name) and factor.name == factor.node.name


def _as_piece(formula: str, piece: _Typed, factors: dict[str, Expression]) -> Piece:
    if isinstance(piece, _Bar):
        keys = tuple(term.key for term in _random_terms(formula, piece, factors))
        return Piece("random", formula[slice(*piece.span)], piece.span, keys)
    if isinstance(piece, Token):
        return Piece(piece.kind, piece.text, piece.span)
    is_offset = isinstance(piece.node, Call) and piece.node.function == "offset"
    return Piece("offset" if is_offset else "factor", factors[piece.node.key].name, piece.node.span)
