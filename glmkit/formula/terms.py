"""From a formula as an R user types it to a response, terms and offsets, by patsy's algebra."""

import tokenize as python
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import patsy
from patsy import infix_parser
from patsy.desc import Evaluator, IntermediateExpr
from patsy.tokens import pretty_untokenize

from glmkit._util import limits
from glmkit.errors import FormulaError, LimitError
from glmkit.formula.expression import Call, Name, Node, parse_expression, walk
from glmkit.formula.tokens import Token, error_at, tokenize

Term = tuple[str, ...]
_PRECEDENCE = {"+": 100, "-": 100, "*": 200, "/": 200, "%in%": 250, ":": 300, "**": 500}
_OPERATORS = [
    *(infix_parser.Operator(symbol, 2, rank) for symbol, rank in _PRECEDENCE.items()),
    *(infix_parser.Operator(symbol, 1, 100) for symbol in "+-"),
]
_ATOMS = ["PYTHON_EXPR", "ZERO", "ONE", "NUMBER"]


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
    return _expanded(formula, others)


def updated(sides: tuple[str, str], change: str) -> str:
    """R's update(): in `change`, a dot on either side stands for that side as it was."""
    tokens = tokenize(change if isinstance(change, str) else "")
    tilde = next((token.start for token in tokens if token.text == "~"), 0)
    for at, token in reversed(list(enumerate(tokens))):
        if token.text == ".":
            following = tokens[at + 1].text if at + 1 < len(tokens) else "+"
            plain = token.start < tilde or (tokens[at - 1].text == "~" and following in "+-")
            old = sides[token.start > tilde]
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
    left = list(_pieces(formula, tokens[:tilde]))
    if len(left) != 1 or not isinstance(left[0], Expression):
        raise error_at(
            formula,
            (tokens[0].start, tokens[tilde - 1].end),
            "The response must be one column or call. Write arithmetic as I(a / b), and several "
            "columns as cbind(a, b).",
        )
    return left[0], tuple(_pieces(formula, tokens[tilde + 1 :]))


def _pieces(formula: str, tokens: Sequence[Token]) -> Iterator[Token | Expression]:
    """The formula's own operators and numbers, and the factors between them."""
    at = 0
    while at < len(tokens):
        token, end = tokens[at], at + 1
        if token.kind in ("name", "quoted"):
            depth = 0
            while end < len(tokens) and (depth or not _ends_factor(tokens[end])):
                depth += (tokens[end].text in ("(", "[")) - (tokens[end].text in (")", "]"))
                end += 1
            yield Expression.of(formula, tokens[at:end])
        elif token.text in ("|", "||"):
            raise error_at(
                formula,
                token.span,
                "Random effects such as (1 | g) are not supported: glmkit fits fixed effects. Add "
                'the group as a factor, C(g), or allow for it in the errors with cluster="g".',
            )
        elif token.kind == "number" or token.text in (*_PRECEDENCE, "^", "(", ")", "."):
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
    return token.text in (*_PRECEDENCE, "^", ")", "|", "||", "~")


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
    factors = {name: Expression.column(name) for name in others}
    same = {factor.node.key: name for name, factor in factors.items()}
    synonyms = {}  # x, `x` and Q("x") are one factor
    for factor in typed:
        synonyms[factor.name] = same.setdefault(factor.node.key, factor.name)
        factors.setdefault(synonyms[factor.name], factor)
    try:
        tree = infix_parser.infix_parse(_patsy_tokens(formula, pieces), _OPERATORS, _ATOMS)
        result = _Algebra(others, synonyms).run(tree)
    except patsy.PatsyError as error:
        span = (error.origin.start, error.origin.end) if error.origin else (0, len(formula))
        raise error_at(formula, span, _reworded(error.message)) from None
    terms = [term.factors for term in result.terms if term.factors != (response.name,)]
    offsets = [name for name in factors if _is_offset(factors[name].node)]
    for term in terms:
        if len(term) > 1 and (inside := set(term) & set(offsets)):
            raise error_at(
                formula, factors[inside.pop()].node.span, "An offset cannot be in an interaction."
            )
        if len(term) > limits.INTERACTION_ORDER:
            raise LimitError(
                f"The term {':'.join(term)} crosses {len(term)} factors; the limit is "
                f"{limits.INTERACTION_ORDER}."
            )
    kept = [*([] if result.intercept_removed else [()]), *(t for t in terms if t[0] not in offsets)]
    used = {name: factors[name] for term in kept for name in term}
    present = tuple(factors[name] for name in offsets if (name,) in terms)
    return Formula(response, used, tuple(kept), present, typed)


def _is_offset(node: Node) -> bool:
    return isinstance(node, Call) and node.function == "offset"


def _reworded(message: str) -> str:
    if "numbers besides" in message:
        return (
            "A number other than 0 or 1 cannot be a term. Write arithmetic inside I(), as in I(2 "
            "* x)."
        )
    return f"{message[:1].upper()}{message[1:]}.".replace("a noun", "a term")


def _patsy_tokens(formula: str, pieces: Sequence[Token | Expression]) -> Iterator[Any]:
    brackets = {"(": infix_parser.Token.LPAREN, ")": infix_parser.Token.RPAREN}
    kinds = {**brackets, "^": "**", "0": "ZERO", "1": "ONE", ".": "PYTHON_EXPR"}
    for at, piece in enumerate(pieces):
        if isinstance(piece, Expression):
            yield infix_parser.Token(
                "PYTHON_EXPR", patsy.Origin(formula, *piece.node.span), piece.name
            )
            continue
        before = pieces[at - 1]
        if piece.text in ("^", "**") and isinstance(before, Expression):
            # R reads x^2 as x crossed with itself, which is x: never what was meant.
            span = (before.node.span[0], piece.end)
            raise error_at(
                formula,
                span,
                f"Outside a call, {piece.text} crosses terms. For a power, write "
                f"I({before.text}^2).",
            )
        kind = kinds.get(piece.text, "NUMBER" if piece.kind == "number" else piece.text)
        extra = None if piece.text == "." else piece.text
        yield infix_parser.Token(kind, patsy.Origin(formula, *piece.span), extra)


class _Algebra(Evaluator):  # type: ignore[misc]
    """patsy's evaluator, with factors as names, no recursion, and a limit on each step."""

    def __init__(self, others: Sequence[str], synonyms: dict[str, str]) -> None:
        super().__init__()
        self.others, self.synonyms, self.done = others, synonyms, dict[int, Any]()
        self.add_op("PYTHON_EXPR", 0, _Algebra._factor)
        self.add_op("%in%", 2, self._evaluators[":", 2])
        self.add_op("**", 2, _Algebra._power)

    def run(self, tree: Any) -> Any:
        order, pending = [], [tree]
        while pending:
            order.append(node := pending.pop())
            pending.extend(node.args)
        for node in reversed(order):
            if node.args:
                self.done[id(node)] = self._checked(node)
        result = self.eval(tree)
        result.terms = list(dict.fromkeys(result.terms))
        return result

    def eval(self, tree: Any, require_evalexpr: bool = True) -> Any:
        return self.done.pop(id(tree)) if id(tree) in self.done else super().eval(tree)

    def _checked(self, node: Any) -> Any:
        if node.type in ("*", ":", "%in%"):
            self.done.update({id(side): self.eval(side) for side in node.args})
            left, right = (len(self.done[id(side)].terms) for side in node.args)
            _refuse_past_limit(left * right)
        result = super().eval(node)
        _refuse_past_limit(len(result.terms))
        return result

    def _factor(self, tree: Any) -> Any:
        name = tree.token.extra
        names = self.others if name is None else [self.synonyms[name]]
        return IntermediateExpr(False, None, False, [patsy.Term([name]) for name in names])

    def _power(self, tree: Any) -> Any:
        base, power = self.eval(tree.args[0]), tree.args[1]
        text = power.token.extra if power.type in ("ONE", "NUMBER") else ""
        if base.intercept or not text.isdecimal() or float(text) < 1:
            raise patsy.PatsyError(
                "terms are crossed to a positive whole power, as in (a + b)^2", tree
            )
        terms = dict.fromkeys(base.terms)
        for _ in range(int(min(float(text), len(terms))) - 1):
            known = list(terms)
            for left in base.terms:
                terms.update(
                    dict.fromkeys(patsy.Term(left.factors + right.factors) for right in known)
                )
                _refuse_past_limit(len(terms))
        return IntermediateExpr(False, None, False, list(terms))


def _refuse_past_limit(count: int) -> None:
    if count > limits.TERMS:
        raise LimitError(
            f"The formula expands to more than {limits.TERMS:,} terms. Cross fewer of them."
        )
