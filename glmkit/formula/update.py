"""A new formula from an old one and a change, such as ". ~ . - x + z"."""

from collections.abc import Hashable
from itertools import accumulate, pairwise

from glmkit.formula.expression import Call
from glmkit.formula.terms import Expression, before_and_after_bar, outer_bar, parse_formula
from glmkit.formula.tokens import tokenize


def updated(sides: tuple[str, ...], change: str) -> str:
    """R's update(): in `change`, a dot on either side stands for that side as it was.

    Brackets are enough, since a 0 or an offset inside them still speaks for the whole formula.
    A third side holds the absorbed factors. They go with the right side's dot, unless the change
    has a bar of its own, after which a dot stands for them.
    """
    tokens = tokenize(change if isinstance(change, str) else "")
    texts = ["", *(token.text for token in tokens), ""]
    tilde = next((token.start for token in tokens if token.text == "~"), 0)
    bar = outer_bar(tokens, tilde)
    if sides[2:] and bar is None and any(t.text == "." and t.start > tilde for t in tokens):
        change = f"{change} | {sides[2]}"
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
            old = sides[1] if bar is None or at < bar else "".join(sides[2:]) or "0"
            plain = before in ("~", "|") and after in ("", "+", "-", "|")
        change = change[: token.start] + (old if plain else f"({old})") + change[token.end :]
    if tokens and tokens[0].text == "~":
        change = f"{sides[0]} {change}"
    return _tidied(change) if "." in texts and "-" in texts else change


def _tidied(formula: str) -> str:
    """Without the terms that are added and then taken away, if it then says the same."""
    meaning = _meaning(formula)
    before, absorbed = before_and_after_bar(formula)
    tokens = tokenize(before)
    depths = accumulate(token.nesting for token in tokens)
    outer = [token for token, depth in zip(tokens, depths, strict=True) if not depth]
    tilde = next(token.start for token in outer if token.text == "~")
    signs = [token.start for token in outer if token.text in ("+", "-") and token.start > tilde]
    kept: list[tuple[str, str]] = []
    for start, end in pairwise([tilde, *signs, len(before)]):
        sign, term = before[start].replace("~", "+"), before[start + 1 : end].strip()
        if sign == "-" and ("+", term) in kept:
            kept.remove(("+", term))
        elif term:
            kept.append((sign, term))
    right = " ".join(f"{sign} {term}" for sign, term in kept).removeprefix("+ ") or "1"
    tidy = f"{before[:tilde]}~ {right}" + (f" |{absorbed}" if absorbed else "")
    return tidy if _meaning(tidy) == meaning else formula


def _meaning(formula: str) -> Hashable:
    parsed = parse_formula(formula, ())
    offsets = tuple(offset.name for offset in parsed.offsets)
    return parsed.terms, offsets, tuple(term.key for term in parsed.random)
