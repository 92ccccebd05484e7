"""The names of a design's terms, columns and groups, with the user's labels."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import product
from typing import Any

from glmkit.errors import GlmkitError, joined, nearest, quote
from glmkit.formula.coding import Coding
from glmkit.formula.design import Design
from glmkit.formula.evaluation import AS_FACTOR, RELABELLING
from glmkit.formula.expression import Call, Name, Node, walk
from glmkit.formula.factors import Factor
from glmkit.formula.groups import Groups
from glmkit.formula.logs import inside_offset
from glmkit.formula.missing import is_guard
from glmkit.formula.terms import Expression, Term
from glmkit.inference.variables import MISSING, Variable, levels_column, whole_if_so
from glmkit.model.model import Model
from glmkit.model.state import FitState

#: The levels, or a note, say what these calls did to their first argument.
UNSPOKEN = (*AS_FACTOR, *RELABELLING, "impute")
_MOST_NAMED = 12


def unwrapped(node: Node, calls: Collection[str] = UNSPOKEN) -> Node:
    while isinstance(node, Call) and node.function in calls and node.args:
        node = node.args[0]
    return node


def tested_for_gaps(node: Node) -> Node | None:
    """The x of is.na(x)."""
    return node.args[0] if isinstance(node, Call) and node.function == "is.na" else None


def level_name(factor: Factor, level: Any) -> str:
    """With words for those of is.na(), and for the NA that addNA() made."""
    node = factor.expression.node
    if tested_for_gaps(unwrapped(node)) is not None:
        return {"False": "no", "True": "yes"}.get(str(level), str(level))
    inner = unwrapped(node, (*AS_FACTOR, "lump"))
    is_added = isinstance(inner, Call) and inner.function == "addNA" and len(inner.children) == 1
    if is_added and level == MISSING and "missing" not in (factor.levels or ()):
        return "missing"
    return str(level)


def level_label(factor: Factor, level: Any, labels: Mapping[Any, str]) -> str:
    for name in (factor.name, levels_column(factor.expression.node)):
        for key in (level, level_name(factor, level)):
            if (name, key) in labels:
                return labels[name, key]
    # A gap in one fit's rows makes a column's whole numbers floats.
    return level_name(factor, whole_if_so(level))


def require_known(labels: Mapping[Any, str], fits: Sequence[FitState], known: set[str]) -> None:
    """A label for a column that the fits lack is harmless, unless it is a near miss."""
    present = {name for fit in fits if fit.frame is not None for name in fit.frame.source.names}
    for key in labels:
        name = key[0] if isinstance(key, tuple) and len(key) == 2 else key
        if present and name not in known | present and (hint := nearest(name, known)):
            raise GlmkitError(f"labels names {name!r}, which is neither a column nor a term.{hint}")
    _require_levels(labels, fits)


def _require_levels(labels: Mapping[Any, str], fits: Iterable[FitState]) -> None:
    """A label for a level that the fits lack is harmless, unless it is spelt nearly as one."""
    known: dict[Any, set[Any]] = defaultdict(set)
    for factor in (factor for fit in fits for factor in fit.model.spec.factors.values()):
        for name in (factor.name, levels_column(factor.expression.node)):
            known[name].update(y for x in factor.levels or () for y in (x, level_name(factor, x)))
    for name, level in (key for key in labels if isinstance(key, tuple) and len(key) == 2):
        spelt = str(level).strip().casefold()
        alike = [x for x in known[name] if str(x).casefold() == spelt and (name, x) not in labels]
        if alike and level not in known[name]:
            raise GlmkitError(
                f"labels names the level {quote(level)} of {name!r}, which is spelt "
                f"{quote(alike[0])} in the data."
            )


def value_labels(name: Any, values: Iterable[Any], labels: Mapping[Any, str]) -> list[Any]:
    """Some values of a column, as they are where they have no label."""
    return [labels.get((name, value), value) for value in values]


def level_names(variable: Variable, labels: Mapping[Any, str]) -> list[Any]:
    """A column's levels, with the word for its gaps that the table has."""
    levels = variable.levels or ()
    is_added = variable.members.get(None) == MISSING and "missing" not in levels
    names = ("missing" if is_added and level == MISSING else level for level in levels)
    return value_labels(variable.name, names, labels)


def coding_notes(model: Model, labels: Mapping[str, str]) -> list[str]:
    """A heading leaves out impute() and lump(), so a reader learns of them here."""
    scope, notes = model.spec.scope, []
    for factor in model.spec.factors.values():
        for node in walk(factor.expression.node):
            if isinstance(node, Call) and node.function == "impute" and is_guard(node, scope.env):
                name = labelled(factor.expression.source, node.args[0], labels)
                fill = scope.states[node.key]["fill"]
                notes.append(f"Missing values of {name} were set to {fill:,.6g}.")
            if isinstance(node, Call) and node.function == "lump" and not scope.is_users(node):
                name = labelled(factor.expression.source, unwrapped(node), labels)
                state = scope.states[node.key]
                kept = joined((level_label(factor, x, labels) for x in state["kept"]), _MOST_NAMED)
                notes.append(f"{state['other']} pools the levels of {name} other than {kept}.")
    return list(dict.fromkeys(notes))


def interaction_notes(model: Model, labels: Mapping[str, str]) -> list[str]:
    notes = []
    for design in model.spec.designs.values():
        plain = [term for term in design.terms if term and not design.is_smooth(term)]
        alone = {term[0] for term in plain if len(term) == 1}
        crossed = (term for term in plain if len(term) > 1 and not alone.isdisjoint(term))
        if names := joined((term_label(design, term, labels) for term in crossed), _MOST_NAMED):
            notes.append(
                f"Beside {names}, a variable's own estimate holds where those that it is crossed "
                "with are at their reference, or at 0."
            )
    return list(dict.fromkeys(notes))


def offset_labels(design: Design, labels: Mapping[str, str]) -> list[str]:
    """Of the formula's offset() terms."""
    return [labelled(each.source, inside_offset(each), labels) for each in design.offsets]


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
    source, inner = factor.expression.source, unwrapped(node)
    if isinstance(inner, Name):
        return labels.get(inner.name, inner.name)
    if (tested := tested_for_gaps(inner)) is not None:
        return f"{labelled(source, tested, labels)} missing"
    if labels.keys().isdisjoint(factor.expression.names):
        return name
    if factor.width > 1 and isinstance(node, Call) and len(design.inputs((name,))) == 1:
        return f"{labelled(source, unwrapped(node.args[0]), labels)} ({curve_name(factor)})"
    return labelled(source, node, labels)


def curve_name(factor: Factor) -> str:
    """Of a factor that has several columns of numbers."""
    node = factor.expression.node
    if isinstance(node, Call) and node.function == "poly":
        return "polynomial"
    return "smooth" if factor.wiggles else "spline"


def labelled(source: str, node: Node, labels: Mapping[str, str]) -> str:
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
    return labelled(argument.source, argument.node, labels)


def column_parts(
    design: Design, labels: Mapping[str, str], contrasted: Collection[str] = ()
) -> list[str]:
    """What sets each column apart in its term: its levels, or its number in a spline.

    The levels of the factors in `contrasted` name their reference too.
    """
    parts = []
    for group in design.layout.groups:
        each = [_coding_parts(coding, labels, contrasted) for coding in group.codings]
        parts += [" × ".join(filter(None, chosen[::-1])) for chosen in product(*each[::-1])]
    return parts


def _coding_parts(
    coding: Coding, labels: Mapping[str, str], contrasted: Collection[str]
) -> list[str]:
    if not coding.factor.levels:
        return [f"basis {at + 1}" if suffix else "" for at, suffix in enumerate(coding.suffixes)]
    parts = [re.sub(r"^\[(T\.)?(.*)\]$", r"\2", text, flags=re.DOTALL) for text in coding.suffixes]
    levels = {str(level): level for level in coding.factor.levels}
    parts = [level_label(coding.factor, levels.get(part, part), labels) for part in parts]
    if coding.omitted is None or coding.factor.name not in contrasted:
        return parts
    reference = level_label(coding.factor, _reference(coding), labels)
    return [f"{part} against {reference}" for part in parts]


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
    parts, spans = column_parts(design, labels, contrasted), design.layout.spans
    return [
        ": ".join(filter(None, (term_label(design, term, labels), parts[at])))
        for term in spans
        for at in spans[term]
    ]
