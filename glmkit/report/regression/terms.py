"""A design's terms and columns in a reader's words, so that those of different fits line up."""

import math
import re
from collections.abc import Hashable, Mapping
from itertools import product
from typing import Any, NamedTuple

from glmkit.errors import quote
from glmkit.formula.coding import Coding
from glmkit.formula.design import Design
from glmkit.formula.expression import Call, Name, Node
from glmkit.formula.terms import Expression, Term
from glmkit.inference.variables import wraps_column
from glmkit.model.model import Model
from glmkit.report.naming import (
    UNSPOKEN,
    curve_name,
    labelled,
    level_label,
    tested_for_gaps,
    unwrapped,
)

Labels = Mapping[Any, str]
INTERCEPT = "Intercept"
#: The levels, a note, or nothing at all, say what these calls did to their first argument.
_TRANSPARENT = (*UNSPOKEN, "I", "cut")
_CONTRASTS = {
    r"\[S\.(.*)\]": "{} against the average",
    r"\[H\.intercept\]|\[mean\]|\.Constant": "average",
    r"\[H\.(.*)\]": "Helmert contrast of {}",
    r"\[D\.(.*)\]": "step after {}",
    r"\.(\w+)": "{} trend",
    r"\^(\d+)": "Trend of degree {}",
    r"\[custom(\d+)\]": "contrast {}",
}


class Level(NamedTuple):
    """One column of a term."""

    #: The same in every fit where the column means the same.
    key: Hashable
    label: str
    #: With the reference levels named.
    in_full: str


def expression_label(expression: Expression, labels: Labels) -> str:
    """As typed, less any wrapping, with a label in place of each column."""
    if expression.name in labels:
        return labels[expression.name]
    node = unwrapped(expression.node, _TRANSPARENT)
    if (tested := tested_for_gaps(node)) is not None:
        return f"{labelled(expression.source, tested, labels)} missing"
    if isinstance(node, Name):
        return labels.get(node.name, node.name)
    text = _spelt(expression.source, node, labels)
    return re.sub(r" ?(\^|\*\*) ?([23])(?![\w.])", lambda power: "²³"[int(power[2]) - 2], text)


def _spelt(source: str, node: Node, labels: Labels) -> str:
    """An imputed column stands for itself, wherever it is."""
    if isinstance(column := unwrapped(node, ["impute"]), Name):
        return labels.get(column.name, column.name)
    text, at = "", node.span[0]
    for child in sorted(node.children if isinstance(node, Call) else (), key=lambda c: c.span):
        text += source[at : child.span[0]] + _spelt(source, child, labels)
        at = child.span[1]
    return text + source[at : node.span[1]]


def factor_label(design: Design, name: str, labels: Labels) -> str:
    factor = design.factors[name]
    node = factor.expression.node
    if factor.width == 1 or name in labels or not isinstance(node, Call):
        return expression_label(factor.expression, labels)
    inner = (Expression("", arg, factor.expression.source, "") for arg in node.args)
    inputs = [expression_label(arg, labels) for arg in inner if design.scope.inputs(arg)]
    if not inputs or node.function in design.scope.env:
        return expression_label(factor.expression, labels)
    return f"{', '.join(inputs)} ({curve_name(factor)})"


def term_label(design: Design, term: Term, labels: Labels) -> str:
    crossed = " × ".join(factor_label(design, name, labels) for name in term)
    return labels.get(":".join(term) or INTERCEPT, crossed or INTERCEPT)


def term_key(design: Design, term: Term, labels: Labels, has_lines: bool) -> Hashable:
    """The same for g and C(g), for a:b and b:a, and for terms that were given one label."""
    crossed = term_label(design, term, labels).split(" × ")
    return tuple(sorted(crossed)), has_lines or any(design.factors[name].levels for name in term)


def term_names(design: Design, term: Term) -> set[str]:
    """What a user may call it: its own name, or that of a column that it reads."""
    if not term:
        return {INTERCEPT}
    columns = [wraps_column(design.factors[name].expression.node) or name for name in term]
    spellings = (term, term[::-1], columns, columns[::-1])
    typed = ":".join(design.factors[name].expression.text for name in term)
    return {typed, design.text(term), *map(":".join, spellings), *term, *design.inputs(term)}


def levels(design: Design, term: Term, labels: Labels) -> list[Level]:
    """One for each of the term's columns."""
    if not term:
        return [Level((), "", "")]
    span, found, start = design.layout.spans[term], list[Level](), 0
    for group in design.layout.groups:
        if start in span:
            each = [_coded(design, coding, labels) for coding in group.codings]
            is_mixed = len({c.omitted is None for c in group.codings if c.factor.levels}) > 1
            is_partial = len(group.codings) < len(term)
            for chosen in product(*each[::-1]):
                keys, short, full = zip(*chosen[::-1], strict=True)
                in_full = " × ".join(filter(None, full))
                label = in_full if is_mixed or is_partial else " × ".join(filter(None, short))
                found.append(Level(frozenset(keys), label, in_full))
        start += math.prod(len(coding.suffixes) for coding in group.codings)
    return found


def _coded(design: Design, coding: Coding, labels: Labels) -> list[Level]:
    factor = coding.factor
    name = factor_label(design, factor.name, labels)
    if factor.levels is None:
        texts = [f"basis {at + 1}" if text else "" for at, text in enumerate(coding.suffixes)]
    elif coding.matrix is not None:
        named = {str(level): level_label(factor, level, labels) for level in factor.levels}
        texts = [_contrast(suffix, named) for suffix in coding.suffixes]
    else:
        texts = [level_label(factor, level, labels) for level in factor.levels]
    if coding.omitted is None:
        return [Level((name, text), text, text) for text in texts]
    reference = texts.pop(coding.omitted)
    return [Level((name, text, reference), text, f"{text} against {reference}") for text in texts]


def _contrast(suffix: str, named: Mapping[str, str]) -> str:
    for pattern, words in _CONTRASTS.items():
        if found := re.fullmatch(pattern, suffix, re.DOTALL):
            return words.format(*(named.get(x, x) if "." in suffix else x for x in found.groups()))
    return suffix


def in_words(text: str, model: Model, labels: Labels) -> str:
    """A sentence about a fit, with its coefficients and factors named as the table names them."""
    names: dict[str, str] = {}
    for design in model.spec.designs.values():
        names |= {name: factor_label(design, name, labels) for name in design.factors}
        for term, span in design.layout.spans.items():
            label = term_label(design, term, labels)
            for at, level in zip(span, levels(design, term, labels), strict=True):
                names[design.names[at]] = ": ".join(filter(None, (label, level.label)))
    # A bare name may be an ordinary word too, so it changes only between quotes.
    quoted = {quote(name): f"'{words}'" for name, words in names.items()}
    names = quoted | {name: words for name, words in names.items() if re.search(r"[\[(]", name)}
    present = sorted((name for name in names if name in text), key=len, reverse=True)
    if not present:
        return text
    return re.sub("|".join(map(re.escape, present)), lambda found: names[found[0]], text)
