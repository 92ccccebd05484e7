"""Designs saved in format version 1, whose expressions were read by slightly other rules."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import numpy as np

from glmkit._util.arrays import Array
from glmkit.data.columns import Value
from glmkit.errors import GlmkitError
from glmkit.formula.categorical import BAND_DIGITS, band_names, cut
from glmkit.formula.expression import Call, Literal, Node, walk
from glmkit.formula.sequences import nested_list
from glmkit.formula.terms import Expression
from glmkit.formula.tokens import tokenize

#: The state of a call that keeps its meaning of version 1.
VERSION_1 = {"version": 1}

# Version 1 gave R's operators the precedence of these Python ones.
_PYTHON_OPERATORS = {"%%": "%", "%/%": "//", "%in%": " in "}


def upgraded_design(saved_design: dict[str, Any]) -> dict[str, Any]:
    """A copy of version 1's `design` that means the same today.

    Names, levels and the keys of states stay. Text whose precedence has changed is respelt, and a
    call of a function that has changed gets the state `VERSION_1`.
    """
    design = deepcopy(saved_design)
    for part in (design["response"], *design["factors"], *design["offsets"]):
        respelt = _respelt(part["text"])
        tree = Expression.parse(respelt).node
        if not _reads_as(part["text"], tree):
            part["text"] = respelt
            design["formula"] = _respelt(saved_design["formula"])
        for node in walk(tree):
            if isinstance(node, Call) and _has_changed(node):
                design["states"][node.key] = dict(VERSION_1)
    return design


def _respelt(text: str) -> str:
    """The text with Python's operators, and with brackets around each range such as 1:3."""
    tokens = tokenize(text)
    spelt = [token.text for token in tokens]
    in_call = [False]  # outside a call, %in% and : join terms
    for at, token in enumerate(tokens):
        if token.nesting > 0:
            in_call.append(in_call[-1] or (at > 0 and tokens[at - 1].kind == "name"))
        elif token.nesting < 0:
            in_call.pop()
        elif token.text == ":" and in_call[-1]:
            spelt[at - 1] = f"({spelt[at - 1]}"
            spelt[at + 1] = f"{spelt[at + 1]})"
        elif token.text in _PYTHON_OPERATORS and (in_call[-1] or token.text != "%in%"):
            spelt[at] = _PYTHON_OPERATORS[token.text]
    ends = [0, *(token.end for token in tokens)]
    return "".join(text[ends[at] : token.start] + spelt[at] for at, token in enumerate(tokens))


def _reads_as(text: str, tree: Node) -> bool:
    try:
        return Expression.parse(text).node.key == tree.key
    except GlmkitError:
        return False


def _has_changed(call: Call) -> bool:
    if call.function == "c":
        return not all(isinstance(item, Literal) and np.isscalar(item.value) for item in call.args)
    if call.function == "log":
        return len(call.children) > 1
    return call.function == "cut"


def _cut(
    x: Array, breaks: Any, labels: Any = None, right: bool = True, include_lowest: bool = False
) -> Value:
    """Bands whose six-digit names were equal all became the last of them."""
    names = band_names(breaks, BAND_DIGITS, right, include_lowest)
    label_of = dict(zip(names, names if labels is None else labels, strict=True))
    return cut(x, breaks, [label_of[name] for name in names], include_lowest, right)


#: What version 1 meant by the functions that have changed since.
VERSION_1_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "c": nested_list,
    "cut": _cut,
    "log": lambda x, base: np.log(x) / np.log(base),
}
