"""The names of a design's terms, columns and groups, with the user's labels."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from itertools import product
from typing import Any

from glmkit.formula.coding import Coding
from glmkit.formula.design import Design
from glmkit.formula.expression import Call, Name, Node, walk
from glmkit.formula.factors import Factor
from glmkit.formula.groups import Groups
from glmkit.formula.terms import Expression, Term
from glmkit.inference.variables import wraps_column
from glmkit.model.state import FitState


def inside_offset(offset: Expression) -> Node:
    node = offset.node
    return node.args[0] if isinstance(node, Call) and node.function == "offset" else node


def offset_labels(design: Design, labels: Mapping[str, str]) -> list[str]:
    """Of the formula's offset() terms."""
    return [_labelled(each.source, inside_offset(each), labels) for each in design.offsets]


def group_label(groups: Groups, labels: Mapping[str, str]) -> str:
    names = (labels.get(each.name, each.name) for each in groups.expressions)
    return labels.get(groups.name, ":".join(names))


def term_label(design: Design, term: Term, labels: Mapping[str, str]) -> str:
    factors = [factor_label(design, name, labels) for name in term]
    is_by_level = design.is_smooth(term) and design.factors[term[-1]].levels
    link = ", by " if is_by_level else " × "
    return labels.get(":".join(term)) or link.join(factors) or "Intercept"


def factor_label(design: Design, name: str, labels: Mapping[str, str]) -> str:
    """Its own label, or that of its column, which shows through a spline or another call."""
    factor = design.factors[name]
    node = factor.expression.node
    if name in labels:
        return labels[name]
    if (column := wraps_column(node)) is not None:
        return labels.get(column, column)
    if labels.keys().isdisjoint(factor.expression.names):
        return name
    if factor.width > 1 and isinstance(node, Call) and len(design.inputs((name,))) == 1:
        return f"{_labelled(factor.expression.source, node.args[0], labels)}, {curve_name(factor)}"
    return _labelled(factor.expression.source, node, labels)


def curve_name(factor: Factor) -> str:
    """Of a factor that has several columns of numbers."""
    node = factor.expression.node
    if isinstance(node, Call) and node.function == "poly":
        return "polynomial"
    return "smooth" if factor.wiggles else "spline"


def _labelled(source: str, node: Node, labels: Mapping[str, str]) -> str:
    """An expression as it was typed, with labels in place of its columns."""
    start, stop = node.span
    text = source[start:stop]
    named = (each for each in walk(node) if isinstance(each, Name) and each.name in labels)
    for each in sorted(named, key=lambda each: each.span, reverse=True):
        text = text[: each.span[0] - start] + labels[each.name] + text[each.span[1] - start :]
    return text


def smooth_argument(design: Design, name: str) -> Expression:
    """The x of s(x)."""
    smooth = design.factors[name].expression
    assert isinstance(smooth.node, Call)
    return Expression.parse(smooth.source[slice(*smooth.node.args[0].span)])


def smoothed_label(design: Design, name: str, labels: Mapping[str, str]) -> str:
    argument = smooth_argument(design, name)
    return _labelled(argument.source, argument.node, labels)


def column_parts(design: Design, contrasted: Collection[str] = ()) -> list[str]:
    """What sets each column apart in its term: its levels, or its number in a spline.

    The levels of the factors in `contrasted` name their reference too.
    """
    parts = []
    for group in design.layout.groups:
        each = [_coding_parts(coding, contrasted) for coding in group.codings]
        parts += [" × ".join(filter(None, chosen[::-1])) for chosen in product(*each[::-1])]
    return parts


def _coding_parts(coding: Coding, contrasted: Collection[str]) -> list[str]:
    if not coding.factor.levels:
        return [f"basis {at + 1}" if suffix else "" for at, suffix in enumerate(coding.suffixes)]
    parts = [re.sub(r"^\[(T\.)?(.*)\]$", r"\2", text, flags=re.DOTALL) for text in coding.suffixes]
    if coding.omitted is None or coding.factor.name not in contrasted:
        return parts
    return [f"{part} against {_reference(coding)}" for part in parts]


def _reference(coding: Coding) -> Any:
    levels = coding.factor.levels
    return None if levels is None or coding.omitted is None else levels[coding.omitted]


def unlike_factors(fits: Iterable[FitState]) -> set[str]:
    """The factors whose levels these fits do not all measure from the same reference."""
    references: dict[tuple[str, frozenset[str], str], set[Any]] = defaultdict(set)
    for fit in fits:
        for part, design in fit.model.spec.designs.items():
            for group in design.layout.groups:
                names = frozenset(coding.factor.name for coding in group.codings)
                for coding in group.codings:
                    references[part, names, coding.factor.name].add(_reference(coding))
    return {name for (*_, name), found in references.items() if len(found) > 1}


def is_curve(design: Design, term: Term) -> bool:
    """A spline's or polynomial's coefficients mean nothing one by one."""
    return any(design.factors[name].width > 1 for name in term)


def column_labels(
    design: Design, labels: Mapping[str, str], contrasted: Collection[str] = ()
) -> list[str]:
    parts, spans = column_parts(design, contrasted), design.layout.spans
    return [
        ": ".join(filter(None, (term_label(design, term, labels), parts[at])))
        for term in spans
        for at in spans[term]
    ]
