"""One factor of a formula, such as `log(x + 1)`, as a tree of names, literals and calls.

The grammar has no attributes, subscripts or lambdas, and nothing is handed to `eval`.
"""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

from glmkit._util import limits
from glmkit.errors import FormulaError, LimitError
from glmkit.formula.sequences import seq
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

# R's precedence, from the loosest to the tightest. Python's own spellings keep Python's.
_OR, _AND, _NOT, _COMPARISON, _SUM, _PRODUCT, _SPECIAL, _RANGE, _SIGN, _POWER = range(1, 11)
_BINDING = {
    **dict.fromkeys(["|", "||", "or"], _OR),
    **dict.fromkeys(["&", "&&", "and"], _AND),
    **dict.fromkeys(["<", "<=", ">", ">=", "==", "!=", "in"], _COMPARISON),
    **dict.fromkeys(["+", "-"], _SUM),
    **dict.fromkeys(["*", "/", "%", "//"], _PRODUCT),
    **dict.fromkeys(["%%", "%/%", "%in%"], _SPECIAL),
    ":": _RANGE,
    **dict.fromkeys(["^", "**"], _POWER),
}
_SPELLINGS = {
    **{"^": "**", "%%": "%", "%/%": "//", "&&": "&", "||": "|"},
    **{"and": "&", "or": "|", "in": "%in%"},
}
_R_PACKAGE = re.compile(r"^(base|stats|splines)::")
_ESCAPE = re.compile(r"\\([0-7]{1,3}|.)")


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


def _whole_number(node: Node) -> int | None:
    """The value of a literal such as 2 or -2."""
    if isinstance(node, Call) and node.function == "-" and len(node.args) == 1:
        value = _whole_number(node.args[0])
        return None if value is None else -value
    return node.value if isinstance(node, Literal) and isinstance(node.value, int) else None


def _without_warning(escape: re.Match[str]) -> str:
    """An escape that Python reads alike, but does not warn of as it does of \\d or \\777."""
    if escape[1][0] in "01234567":
        return f"\\u{int(escape[1], 8):04x}"
    return escape[0] if escape[1] in "\\'\"abfnrtvxNuU" else f"\\{escape[0]}"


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

    def operator(self, symbol: str, *operands: Node, start: int) -> Node:
        span = (start, self.tokens[self.at - 1].end)
        ends = [_whole_number(operand) for operand in operands] if symbol == ":" else [None]
        if None not in ends:
            return Literal(seq(*ends), span)
        return Call(symbol, operands, (), span)

    def count_operator(self) -> None:
        self.operators += 1
        if self.operators > limits.OPERATORS:
            raise LimitError(
                f"One term has more than {limits.OPERATORS} operators. Make a column first."
            )

    def expression(self, tightness: int) -> Node:
        start = self.ahead.start
        left = self.operand()
        previous = 0
        while (binding := _BINDING.get(self.ahead.text, 0)) > tightness:
            token = self.advance()
            if binding == previous == _COMPARISON:
                raise error_at(self.formula, token.span, "Write a range as (a < x) & (x < b).")
            if binding != _RANGE:
                self.count_operator()
            right = self.expression(_SIGN if binding == _POWER else binding)
            left = self.operator(_SPELLINGS.get(token.text, token.text), left, right, start=start)
            if binding == _RANGE and isinstance(left, Call):  # 1:5 is a constant, and is free
                self.count_operator()
            previous = binding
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
            inner = self.expression(_NOT if negates or token.text == "!" else _SIGN)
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
            call = self.arguments(_R_PACKAGE.sub("", token.text), token.start)
            if token.text == "Q" and len(call.args) == 1 and isinstance(call.args[0], Literal):
                return Name(str(call.args[0].value), call.span)
            return call
        if token.kind in ("name", "quoted"):
            return Name(token.text.strip("`"), token.span)
        return Literal(self.literal(token), token.span)

    def literal(self, token: Token) -> Any:
        if token.kind == "number":
            text = token.text.removesuffix("L")
            return int(text) if text.isdecimal() and len(text) < 19 else float(text)
        try:
            return ast.literal_eval(_ESCAPE.sub(_without_warning, token.text))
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
