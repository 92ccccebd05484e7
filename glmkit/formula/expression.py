"""One factor of a formula, such as `log(x + 1)`, as a tree of names, literals and calls.

The grammar has no attributes, subscripts or lambdas, and nothing is handed to `eval`.
"""

import ast
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

from glmkit.errors import FormulaError, LimitError
from glmkit.formula.tokens import Span, Token, error_at


@dataclass(frozen=True)
class Name:
    name: str
    span: Span

    @property
    def key(self) -> str:
        return f"`{self.name}`"


@dataclass(frozen=True)
class Literal:
    value: Any
    span: Span

    @property
    def key(self) -> str:
        return repr(self.value)


@dataclass(frozen=True)
class Call:
    """A function or, when `function` is a symbol, an operator."""

    function: str
    args: tuple["Node", ...]
    options: tuple[tuple[str, "Node"], ...]
    span: Span

    @property
    def children(self) -> tuple["Node", ...]:
        return (*self.args, *(node for _, node in self.options))

    @cached_property
    def key(self) -> str:
        """The same for equal calls however they are spaced. Saved models file states under it."""
        parts = [*(a.key for a in self.args), *(f"{name}={a.key}" for name, a in self.options)]
        return f"{self.function}({', '.join(parts)})"


Node: TypeAlias = Name | Literal | Call

# R's precedence, in which & and | bind less tightly than a comparison.
_BINDING = {
    **{"|": 1, "&": 2, "%in%": 4, "+": 5, "-": 5, "*": 6, "/": 6, "%": 6, "//": 6, "**": 9},
    **dict.fromkeys(["<", "<=", ">", ">=", "==", "!="], 4),
}
_SPELLINGS = {
    **{"^": "**", "%%": "%", "%/%": "//", "&&": "&", "||": "|"},
    **{"and": "&", "or": "|", "in": "%in%"},
}
_LONGEST_CHAIN = 150


def walk(node: Node) -> Iterator[Node]:
    """Children before their parents."""
    for child in node.children if isinstance(node, Call) else ():
        yield from walk(child)
    yield node


def parse_expression(formula: str, tokens: Sequence[Token]) -> Node:
    parser = _Parser(formula, tokens)
    node = parser.expression(0)
    if parser.ahead.kind != "end":
        raise parser.unexpected()
    return node


class _Parser:
    def __init__(self, formula: str, tokens: Sequence[Token]) -> None:
        self.formula, self.at, self.operators = formula, 0, 0
        self.tokens = [*tokens, *[Token("end", "", tokens[-1].end, tokens[-1].end)] * 2]

    @property
    def ahead(self) -> Token:
        return self.tokens[self.at]

    def advance(self) -> Token:
        self.at += 1
        return self.tokens[self.at - 1]

    def unexpected(self) -> FormulaError:
        token = self.ahead
        message = (
            f"Unexpected {token.text!r} in the formula."
            if token.text
            else "A value is missing here."
        )
        if token.kind in ("name", "number"):
            message += " Is an operator missing? A name with spaces goes in backticks: `like this`."
        elif token.text in ("[", ".") or token.text.startswith("."):
            message = "Indexing and methods are not allowed in a formula. Make a column first."
        return error_at(self.formula, token.span, message)

    def operator(self, symbol: str, *operands: Node, start: int) -> Call:
        return Call(symbol, operands, (), (start, operands[-1].span[1]))

    def count_operator(self) -> None:
        self.operators += 1
        if self.operators > _LONGEST_CHAIN:
            raise LimitError(
                f"One term has more than {_LONGEST_CHAIN} operators. Make a column first."
            )

    def expression(self, tightness: int) -> Node:
        left, compared = self.operand(), False
        while (
            binding := _BINDING.get(symbol := _SPELLINGS.get(self.ahead.text, self.ahead.text), 0)
        ) > tightness:
            token = self.advance()
            self.count_operator()
            if binding == 4 and compared:
                raise error_at(self.formula, token.span, "Write a range as (a < x) & (x < b).")
            right = self.expression(binding - 2 if symbol == "**" else binding)
            left, compared = self.operator(symbol, left, right, start=left.span[0]), binding == 4
        return left

    def operand(self) -> Node:
        token, following = self.ahead, self.tokens[self.at + 1]
        negates = token.text == "not" and (
            following.kind not in ("symbol", "end") or following.text == "("
        )
        if negates or token.text in ("!", "~", "-", "+"):
            self.advance()
            self.count_operator()
            symbol = token.text if token.text in "+-" else "!"
            inner = self.expression(3 if negates or token.text == "!" else 7)
            return self.operator(symbol, inner, start=token.start)
        if token.kind == "symbol" and token.text in "([":
            self.advance()
            group = self.arguments("c", token.start)
            return (
                group.args[0]
                if token.text == "(" and len(group.children) == len(group.args) == 1
                else group
            )
        if token.kind in ("symbol", "end"):
            raise self.unexpected()
        self.advance()
        if token.kind == "name" and following.text == "(":
            self.advance()
            call = self.arguments(token.text, token.start)
            if token.text == "Q" and len(call.args) == 1 and isinstance(call.args[0], Literal):
                return Name(str(call.args[0].value), call.span)
            return call
        if token.kind in ("name", "quoted"):
            return Name(token.text.strip("`"), token.span)
        if (
            token.text.isdecimal()
            and following.text == ":"
            and self.tokens[self.at + 1].text.isdecimal()
        ):
            return self.run(token)
        return Literal(self.literal(token), token.span)

    def run(self, first: Token) -> Literal:
        """R's 1:5."""
        self.advance()
        last = self.advance()
        low, high = float(first.text), float(last.text)
        if not 0 <= high - low <= 10_000:
            raise error_at(
                self.formula, (first.start, last.end), "A range must rise, by at most 10,000."
            )
        return Literal(list(range(int(low), int(high) + 1)), (first.start, last.end))

    def literal(self, token: Token) -> Any:
        if token.kind == "number":
            text = token.text.removesuffix("L")
            return int(text) if text.isdecimal() and len(text) < 19 else float(text)
        try:
            with warnings.catch_warnings(action="ignore"):
                return ast.literal_eval(token.text)
        except (SyntaxError, ValueError):
            raise error_at(self.formula, token.span, "This text cannot be read.") from None

    def arguments(self, function: str, start: int) -> Call:
        args, options = [], []
        while self.ahead.text not in (")", "]"):
            if self.ahead.kind == "name" and self.tokens[self.at + 1].text == "=":
                name, _ = self.advance().text, self.advance()
                options.append((name, self.expression(0)))
            else:
                args.append(self.expression(0))
            if self.ahead.text == ",":
                self.advance()
            elif self.ahead.text not in (")", "]"):
                raise self.unexpected()
        return Call(function, tuple(args), tuple(options), (start, self.advance().end))
