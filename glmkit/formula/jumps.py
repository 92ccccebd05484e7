"""Where an expression is discontinuous in one column."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from glmkit._util.arrays import Array
from glmkit.data.columns import Labels
from glmkit.formula.differences import (
    SMALLEST_JUMP,
    finds_jump,
    probe_rows,
)
from glmkit.formula.dual import Dual, is_sawtooth
from glmkit.formula.expression import Call, Node
from glmkit.formula.forward import (
    IDENTITIES,
    Forward,
    arguments,
    as_floats,
    has_slope,
    like,
    nudge,
    passes_slope,
)
from glmkit.formula.functions import IFELSE

_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
_AFFINE = (*IDENTITIES, "+", "-", "offset", "center", "scale", "standardize")


class JumpSearch(Forward):
    """Looks at each call of an expression for a jump of its own."""

    def calls(self, node: Node | None) -> Iterator[Call]:
        """The calls through which the variable reaches this node."""
        if isinstance(node, Call) and self.scope.varies(node, self.variable):
            yield node
            is_number = node.function == "as.numeric"
            for child in arguments(self.scope, node) if is_number else node.children:
                yield from self.calls(child)

    def jumps_at(self, call: Call) -> bool:
        """Whether this call adds a jump to those of its arguments."""
        if not any(has_slope(self.scope, child, self.variable) for child in call.children):
            return False
        if self.scope.is_users(call):
            return self.users_jumps(call)
        if call.function == "is.na":  # it does not change with a value that is there
            return False
        if self.scope.transform(call):
            state = self.scope.states[call.key]
            degree = {"bs": state.get("degree"), "ns": 3}.get(call.function)
            repeats = np.unique(state.get("knots", []), return_counts=True)[1]
            return degree is not None and bool(repeats.max(initial=0) > degree)
        if call.function in _COMPARISONS or call.function.rpartition(".")[2] == "sign":
            return not self.meets_at_switch(call)
        if call.function in IFELSE:
            return has_slope(self.scope, arguments(self.scope, call)[0], self.variable)
        return is_sawtooth(call.function) or not passes_slope(self.scope, call)

    def users_jumps(self, call: Call) -> bool:
        """Whether a user's function is found to jump in any argument that moves."""
        value = self.value(call)
        if isinstance(value, Labels) or value.dtype == bool or self.is_opaque(call):
            return True
        for at, (x, _) in enumerate(self.sections(call)):
            sample = replace(self, columns=self.columns.take(probe_rows(x.value)))
            sampled, function = list(sample.sections(call))[at]
            if finds_jump(function, sampled.value):
                return True
        return False

    def is_affine(self, node: Node) -> bool:
        """Whether it is a + b·variable, in which a and b may hold other columns."""
        if not isinstance(node, Call) or not self.scope.varies(node, self.variable):
            return True
        if self.scope.is_users(node) or not all(map(self.is_affine, node.children)):
            return False
        varying = [self.scope.varies(child, self.variable) for child in node.children]
        if node.function == "*":
            return not all(varying)
        if node.function == "/":
            return not varying[1]
        return node.function in _AFFINE

    def meets_at_switch(self, switch: Call) -> bool:
        """Whether the whole expression has one value at and on both sides of a switch."""
        if not all(map(self.is_affine, switch.args)):
            return False
        original = self.columns[self.variable]
        try:
            x = as_floats(original)
            left = self.dual(switch.args[0])
            right = self.dual(switch.args[1]) if len(switch.args) == 2 else Dual.of(0.0)
            rate = left.slope - right.slope
            root = np.where(rate == 0, x, x - (left.value - right.value) / rate)
            step = nudge(original, root)
            around = [self.at(like(original, root + side * step)) for side in (-1, 0, 1)]
            first, middle, last = (tree.value(switch) for tree in around)
            below, at, above, observed = (tree.whole() for tree in (*around, self))
        except (ValueError, TypeError):  # it is no number, or not defined around the switch
            return False
        if ((rate != 0) & (first == middle) & (middle == last)).any():
            return False  # rounding hides the switch
        gap = np.maximum(np.abs(below - at), np.abs(above - at))
        size = np.ptp(np.concatenate([observed, at]), axis=0)
        return bool(np.isfinite(gap).all() and (gap <= SMALLEST_JUMP * size).all())

    def at(self, values: Array) -> "JumpSearch":
        """The same, with the variable set to these values."""
        return replace(self, columns=self.columns.setting({self.variable: values}))

    def whole(self) -> Array:
        """The value of the whole expression."""
        value = self.scope.evaluate(self.expression, self.columns)
        if isinstance(value, Labels):
            raise ValueError("labels change only by jumps")
        return as_floats(value)
