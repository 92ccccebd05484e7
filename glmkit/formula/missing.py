"""is.na(), addNA() and impute(), by which a formula models missing values and keeps their rows."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from glmkit._util.arrays import Array
from glmkit.data.columns import Labels, Value, as_labels, plain
from glmkit.formula.expression import Call, Name, Node, walk
from glmkit.formula.functions import CONSTANTS, IFELSE
from glmkit.formula.stream import Stream
from glmkit.formula.terms import Expression
from glmkit.formula.tokens import error_at
from glmkit.formula.transforms import State

#: Each has a value on the rows where its first argument has none.
GUARDS = ("is.na", "addNA", "impute")


def is_guard(node: Node, env: Mapping[str, Any]) -> bool:
    return isinstance(node, Call) and node.function in GUARDS and node.function not in env


def unguarded(node: Node, env: Mapping[str, Any]) -> Iterator[Name]:
    """The names that must have a value for the node to have one."""
    if isinstance(node, Name):
        yield node
    elif isinstance(node, Call) and not is_guard(node, env):
        tested, branch = tested_branch(node, env)
        for child in node.children:
            yield from (n for n in unguarded(child, env) if child is not branch or n.name != tested)


def tested_branch(call: Call, env: Mapping[str, Any]) -> tuple[str | None, Node | None]:
    """In ifelse(is.na(x), 0, x): the column, and the branch in which it has a value."""
    if call.function not in IFELSE or len(call.args) != 3:
        return None, None
    test, branch = call.args[0], call.args[2]
    if isinstance(test, Call) and test.function == "!":
        test, branch = test.args[0], call.args[1]
    if is_guard(test, env) and isinstance(test, Call) and test.function == "is.na":
        return next((arg.name for arg in test.args if isinstance(arg, Name)), None), branch
    return None, None


def tolerated_columns(used: Collection[Expression], env: Mapping[str, Any]) -> frozenset[str]:
    """Those whose missing values the formula models. Then it must do so wherever it uses them."""
    guards = (node for each in used for node in walk(each.node) if is_guard(node, env))
    guarded = {name.name for call in guards for name in walk(call) if isinstance(name, Name)}
    for expression in used:
        _require_plain_gaps(expression, env)
        for name in unguarded(expression.node, env):
            if name.name in guarded and name.name not in env:
                text = expression.source[slice(*name.span)]
                raise error_at(
                    expression.source,
                    name.span,
                    f"The formula models the missing values of {name.name!r}, but here they would "
                    f"drop their rows. Write impute({text}) for a number, or addNA({text}) for a "
                    "factor.",
                )
    return frozenset(guarded)


def _require_plain_gaps(expression: Expression, env: Mapping[str, Any]) -> None:
    """A guard takes a gap in any column within it for its own, even on a row that has no use for
    that column."""
    guards = (node for node in walk(expression.node) if is_guard(node, env))
    for call in (node for guard in guards for node in walk(guard) if isinstance(node, Call)):
        for name in _needed_by_some(call, env):
            text = expression.source[slice(*name.span)]
            raise error_at(
                expression.source,
                name.span,
                f"Only some rows need {name.name!r} here, but the others would count as missing "
                f"too where they lack it. Move impute(), addNA() or is.na() inwards, as in "
                f"impute({text}), or make this a column of the data.",
            )


def _needed_by_some(call: Call, env: Mapping[str, Any]) -> list[Name]:
    """The columns that only one branch of ifelse(), or one side of & or |, reads."""
    if call.function not in (*IFELSE, "&", "|") or call.function in env or not call.children:
        return []
    test = dict(call.options).get("test", call.children[0]) if call.function in IFELSE else None
    sides = [{n.name for n in unguarded(side, env)} for side in call.children if side is not test]
    tested = {name.name for name in unguarded(test, env)} if test else set()
    always = {*tested, *env, *CONSTANTS}
    return [
        name
        for name in unguarded(call, env)
        if name.name not in always and not all(name.name in side for side in sides)
    ]


def learn_impute(x: Stream, value: Any = None) -> State:
    return {"fill": float(x.quantiles(np.array(0.5)) if value is None else value)}


def imputed(present: Array, gaps: Array, fill: float) -> Array:
    """`present` has the values of the rows that are not `gaps`."""
    values = np.full((len(gaps), *present.shape[1:]), fill)
    values[~gaps] = present
    return values


def on_every_row(present: Any, gaps: Array) -> Any:
    """Values of the rows that are not `gaps`, with a neighbour's as a placeholder on the others."""
    is_by_row = isinstance(present, Labels) or np.ndim(present)
    return present[np.maximum(np.cumsum(~gaps) - 1, 0)] if is_by_row else present


def with_missing_level(present: Value | None, gaps: Array, label: Any = "NA") -> Labels:
    """R's addNA(). The new level comes last, so it is never the reference."""
    if isinstance(present, np.ndarray) and present.dtype.kind == "f":
        is_integer = (present % 1 == 0) & (np.abs(present) < 2.0**63)
        if is_integer.all():  # only their gaps made them floats
            present = present.astype(np.int64)
    column = Labels(np.zeros(0, np.intp), ()) if present is None else as_labels(present)
    if plain(label) in column.levels:
        raise ValueError(f'{label!r} is a level already. Name another, as in addNA(g, "unknown")')
    codes = np.full(len(gaps), len(column.levels))
    codes[~gaps] = column.codes
    coding = {
        **(column.coding or {}),
        "last": [*(column.coding or {}).get("last", []), plain(label)],
    }
    return replace(column, codes=codes, levels=(*column.levels, plain(label)), coding=coding)
