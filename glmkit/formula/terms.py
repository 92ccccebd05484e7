"""From a formula as an R user types it to a response, terms and offsets."""

import tokenize as python
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from glmkit.errors import FormulaError
from glmkit.formula.algebra import OPERATORS, Piece, expand, refuse_too_many_terms
from glmkit.formula.algebra import Term as Term
from glmkit.formula.expression import Call, Name, Node, parse_expression, walk
from glmkit.formula.hints import bar_error
from glmkit.formula.patsy_internals import pretty_untokenize
from glmkit.formula.tokens import Token, error_at, tokenize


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
class Formula:
    response: Expression
    factors: dict[str, Expression]
    #: In the order typed. The intercept is ().
    terms: tuple[Term, ...]
    offsets: tuple[Expression, ...]
    #: Every factor that was typed, even if it was then subtracted.
    mentioned: tuple[Expression, ...]


def mentioned_names(formula: str) -> list[str]:
    """Everything in a formula that may be a column."""
    response, pieces = _split(formula)
    found = [response, *(piece for piece in pieces if isinstance(piece, Expression))]
    return list(dict.fromkeys(name for expression in found for name in expression.names))


def parse_formula(formula: str, columns: Sequence[str]) -> Formula:
    """`columns` are those that '.' may stand for."""
    response, pieces = _split(formula)
    others: tuple[str, ...] = ()
    if any(isinstance(piece, Token) and piece.text == "." for piece in pieces):
        in_response = set(response.names)
        others = tuple(name for name in columns if name not in in_response)
        refuse_too_many_terms(len(others))
    return _expanded(formula, others)


def updated(sides: tuple[str, str], change: str) -> str:
    """R's update(): in `change`, a dot on either side stands for that side as it was.

    Brackets are enough, since a 0 or an offset inside them still speaks for the whole formula.
    """
    tokens = tokenize(change if isinstance(change, str) else "")
    texts = ["", *(token.text for token in tokens), ""]
    tilde = next((token.start for token in tokens if token.text == "~"), 0)
    for at, token in reversed(list(enumerate(tokens))):
        if token.text != ".":
            continue
        before = texts[at]
        after = texts[at + 2]
        if token.start < tilde:
            old = sides[0]
            node = Expression.parse(old).node
            is_operation = isinstance(node, Call) and not old.startswith(f"{node.function}(")
            plain = not is_operation or (before in ("", "(", ",") and after in ("~", ")", ","))
        else:
            old = sides[1]
            plain = before == "~" and after in ("", "+", "-")
        change = change[: token.start] + (old if plain else f"({old})") + change[token.end :]
    return f"{sides[0]} {change}" if tokens and tokens[0].text == "~" else change


def _split(formula: str) -> tuple[Expression, tuple[Token | Expression, ...]]:
    if not isinstance(formula, str):
        raise FormulaError(
            f'The formula comes first, as text such as "y ~ x", not a {type(formula).__name__}.'
        )
    return _split_text(formula)


@lru_cache(maxsize=64)
def _split_text(formula: str) -> tuple[Expression, tuple[Token | Expression, ...]]:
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
    return response, tuple(_pieces(formula, tokens[tilde + 1 :]))


def _adds_columns(node: Node) -> bool:
    """Whether it is a + b, the way that statsmodels takes successes and failures."""
    if not isinstance(node, Call) or node.function != "+" or len(node.args) != 2:
        return False
    return all(isinstance(side, Name) or _adds_columns(side) for side in node.args)


def _pieces(formula: str, tokens: Sequence[Token]) -> Iterator[Token | Expression]:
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
    response, pieces = _split(formula)
    typed = tuple(piece for piece in pieces if isinstance(piece, Expression))
    factors = _distinct([*map(Expression.column, others), *typed])
    by_name = {factor.name: factor for factor in factors.values()}
    dot = [factors[Expression.column(name).node.key].name for name in others]
    result = expand(formula, [_as_piece(piece, factors) for piece in pieces], dot)
    terms = [
        term
        for term in result.terms.values()
        if len(term) > 1 or by_name[term[0]].node.key != response.node.key
    ]
    if result.intercept is not False:
        terms.insert(0, ())
    used = {name: by_name[name] for term in terms for name in term}
    offsets = tuple(by_name[name] for name in result.offsets)
    return Formula(response, used, tuple(terms), offsets, typed)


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


def _as_piece(piece: Token | Expression, factors: dict[str, Expression]) -> Piece:
    if isinstance(piece, Token):
        return Piece(piece.kind, piece.text, piece.span)
    is_offset = isinstance(piece.node, Call) and piece.node.function == "offset"
    return Piece("offset" if is_offset else "factor", factors[piece.node.key].name, piece.node.span)
