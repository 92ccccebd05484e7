"""Cutting a formula into tokens, and pointing at a place in it."""

import re
from typing import NamedTuple

from glmkit._util import limits
from glmkit.errors import FormulaError, LimitError

Span = tuple[int, int]

_TOKEN = re.compile(
    r"""\s*(?:
      (?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?L?(?![\w.]))
    | (?P<name>(?:[A-Za-z][\w.]*::)?(?:[^\W\d]|\.(?=[^\W\d]))(?:[\w.]|[^\x00-\x7f\s“”‘’–—−×])*)
    | (?P<quoted>`[^`]+`)
    | (?P<string>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')
    | (?P<symbol>%in%|%/%|%%|\*\*|//|[<>=!]=|&&|\|\||[-+*/^:~()\[\],=<>!&|%.])
    | (?P<other>\S)
    )""",
    re.VERBOSE,
)


class Token(NamedTuple):
    kind: str
    text: str
    start: int
    end: int

    @property
    def span(self) -> Span:
        return self.start, self.end

    @property
    def nesting(self) -> int:
        """1 for an opening bracket, −1 for a closing one, and otherwise 0."""
        return (self.text in ("(", "[")) - (self.text in (")", "]"))


def error_at(formula: str, span: Span, message: str) -> FormulaError:
    start, end = span
    left, right = max(start - 40, 0), min(end, start + 60) + 30
    lead = "..." if left else ""
    line = re.sub(r"\s", " ", formula[left:right]) + ("..." if right < len(formula) else "")
    carets = " " * (len(lead) + start - left) + "^" * max(min(end - start, 60), 1)
    return FormulaError(f"{message}\n    {lead}{line}\n    {carets}")


def tokenize(formula: str) -> list[Token]:
    if len(formula) > limits.FORMULA_LENGTH:
        raise LimitError(
            f"The formula has {len(formula):,} characters; the limit is {limits.FORMULA_LENGTH:,}. "
            "Write '.' for all the other columns."
        )
    tokens: list[Token] = []
    opened: list[Token] = []
    for match in _TOKEN.finditer(formula.rstrip()):
        kind = str(match.lastgroup)
        token = Token(kind, match[kind], *match.span(kind))
        if kind == "other":
            advice = "Put a column name that holds it in backticks: `like this`."
            if token.text in "\"'`“”‘’":
                advice = "Check that quotes are straight ones, and come in pairs."
            raise error_at(
                formula, token.span, f"Unexpected {token.text!r} in the formula. {advice}"
            )
        if kind == "symbol" and token.text in "([":
            opened.append(token)
            if len(opened) > limits.NESTING:
                raise LimitError(f"The formula nests more than {limits.NESTING} brackets deep.")
        elif token.text in (")", "]") and (
            not opened or opened.pop().text + token.text not in ("()", "[]")
        ):
            raise error_at(formula, token.span, "This bracket closes nothing.")
        tokens.append(token)
    if opened:
        raise error_at(formula, opened[-1].span, "This bracket is never closed.")
    return tokens
