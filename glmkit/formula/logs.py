"""Which expressions are logarithms."""

from collections.abc import Iterable

import numpy as np

from glmkit.formula.expression import Call, Name, Node
from glmkit.formula.terms import Expression

_BASES = {"log": np.e, "log2": 2.0, "log10": 10.0}


def logarithm(node: Node) -> tuple[str, float] | None:
    """The column and the base, if an expression is just the logarithm of a column."""
    if isinstance(node, Call) and len(node.children) == len(node.args) == 1:
        base, column = _BASES.get(node.function.removeprefix("np.")), node.args[0]
        if base and isinstance(column, Name):
            return column.name, base
    return None


def natural_log_of(node: Node) -> str | None:
    """The column, if an expression is just its natural logarithm."""
    column, base = logarithm(node) or (None, None)
    return column if base == np.e else None


def inside_offset(offset: Expression) -> Node:
    node = offset.node
    return node.args[0] if isinstance(node, Call) and node.function == "offset" else node


def are_exposures(offsets: Iterable[Expression]) -> bool:
    """Under a log link. Any offset but a logarithm may be another model's fit."""
    nodes = map(inside_offset, offsets)
    return all(isinstance(n, Call) and n.function.removeprefix("np.") == "log" for n in nodes)
