"""Forward differentiation of an expression's tree in one column. Dates count in days."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from glmkit._util.arrays import Array, by_row
from glmkit.data.columns import Columns, Labels
from glmkit.formula.differences import (
    RowFunction,
    numerical_slope,
)
from glmkit.formula.dual import Dual, choose, rule_of
from glmkit.formula.evaluation import AS_FACTOR, call_users
from glmkit.formula.expression import Call, Node
from glmkit.formula.functions import IFELSE, days
from glmkit.formula.missing import on_every_row
from glmkit.formula.scope import Scope
from glmkit.formula.splines import SPLINES, tensor_product
from glmkit.formula.terms import Expression

IDENTITIES = ("I", "days", "as.numeric")
# The place of each argument that may be passed by name.
_PLACES = {
    **dict.fromkeys(["x", "value", "test"], 0),
    **dict.fromkeys(["base", "yes", "low", "min", "a_min"], 1),
    **dict.fromkeys(["no", "high", "max", "a_max"], 2),
}
MICROSECONDS_A_DAY = 86_400e6
# How far to the side of a switch to look, as a share of the variable's size: past rounding.
_NUDGE = 64 * np.finfo(float).eps


def arguments(scope: Scope, call: Call) -> list[Node | None]:
    """A built-in function's arguments in their places, with None for a gap."""
    if call.function in ("cbind", "c") or scope.is_users(call):
        return list(call.children)
    if call.function == "as.numeric" and call.args:
        return [_unlabelled(scope, call.args[0])]
    placed = dict(enumerate(call.args))
    for name, node in call.options:
        if (place := _PLACES.get(name.replace(".", "_"))) is not None:
            placed[place] = node
    return [placed.get(place) for place in range(max(placed, default=-1) + 1)]


def _unlabelled(scope: Scope, node: Node) -> Node:
    """as.numeric(factor(x)) is x itself."""
    is_factor = isinstance(node, Call) and node.function in AS_FACTOR and not scope.is_users(node)
    if isinstance(node, Call) and is_factor and len(node.children) == len(node.args) == 1:
        return node.args[0]
    return node


def passes_slope(scope: Scope, call: Call) -> bool:
    """False for a step, such as floor(), a comparison or a spline of degree 0."""
    if scope.is_users(call) or call.function in (*IDENTITIES, *IFELSE, "c", "impute"):
        return True
    if scope.transform(call):
        return not scope.is_summary(call) and scope.states[call.key].get("degree") != 0
    return rule_of(call.function) is not None


def has_slope(scope: Scope, node: Node | None, variable: str) -> bool:
    """Whether the variable reaches the node by some path that has no step on it."""
    if not isinstance(node, Call):
        return node is not None and scope.varies(node, variable)
    if not passes_slope(scope, node):
        return False
    args = arguments(scope, node)
    if not scope.is_users(node):
        if node.function == "impute":
            args = args[:1]
        elif node.function in IFELSE or node.function.endswith(".heaviside"):
            args = args[1:]
        elif node.function.endswith(".copysign"):
            args = args[:1]
    return any(has_slope(scope, arg, variable) for arg in args)


def as_floats(value: Any) -> Array:
    """Numbers, flags or dates as floats. Text is dates, unless it spells numbers."""
    if isinstance(value, str):
        value = np.datetime64(value)
    if isinstance(value, Labels):
        try:
            return np.array(value.levels, dtype=object)[value.codes].astype(float)
        except ValueError:
            return days(value)
    return days(value) if np.asarray(value).dtype.kind in "Mm" else np.asarray(value, dtype=float)


def like(original: Any, numbers: Array) -> Array:
    """The inverse of `as_floats`: numbers, or else days as the dates or durations they were."""
    kind = "M" if isinstance(original, Labels) else original.dtype.kind
    if kind not in "Mm":
        return numbers
    return np.asarray(np.rint(numbers * MICROSECONDS_A_DAY).astype(f"{kind}8[us]"))


def nudge(original: Any, points: Array) -> Array:
    """The least move of a column from these points that a comparison is sure to notice."""
    size = _NUDGE * np.maximum(
        np.abs(points), np.nanmax(np.abs(as_floats(original)), initial=0) or 1.0
    )
    is_date = isinstance(original, Labels) or original.dtype.kind in "Mm"
    return np.asarray(size + is_date / MICROSECONDS_A_DAY)


def just_above(columns: Columns, variable: str) -> Columns:
    """The rows after the least rise in the variable."""
    original = columns[variable]
    x = np.where(columns.gaps([variable]), np.nan, as_floats(original))
    return columns.setting({variable: like(original, x + nudge(original, x))})


@dataclass(frozen=True)
class Forward:
    """One expression on some rows, as a function of one variable."""

    scope: Scope
    expression: Expression
    columns: Columns
    variable: str
    #: The rows on which steps, such as comparisons, are taken, if not on `columns`.
    steps: Columns | None = None

    def value(self, node: Node) -> Any:
        """The node's value on these rows."""
        return self.scope.value(self.expression, node, self.columns)

    def is_opaque(self, call: Call) -> bool:
        """Whether a user's function gets the variable as text or in a list, which cannot move."""
        moving = (arg for arg in call.children if has_slope(self.scope, arg, self.variable))
        return not all(isinstance(self.value(arg), np.ndarray) for arg in moving)

    def dual(self, node: Node) -> Dual:
        """Forward differentiation: a node's value and slope, from its children's."""
        if not has_slope(self.scope, node, self.variable):
            rows = self.columns if self.steps is None else self.steps
            return Dual.of(as_floats(self.scope.value(self.expression, node, rows)))
        if not isinstance(node, Call):
            return Dual.of(as_floats(self.value(node)), 1.0, True)
        if self.scope.is_users(node):
            return self.through_users(node)
        if node.function == "c":  # a list of columns has no rows to give slopes to
            return Dual.of(as_floats(self.value(node)), np.nan, True)
        if self.scope.transform(node):
            return self.through_transform(node)
        if node.function == "impute":
            return self.through_impute(node)
        args = arguments(self.scope, node)
        duals: list[Any] = []
        for arg in args:
            is_gap = node.function.endswith(".clip") and arg and self.value(arg) is None
            duals.append(None if arg is None or is_gap else self.argument(node, arg))
        if node.function in IDENTITIES:
            return Dual(*duals[0])
        if node.function in IFELSE:
            return choose(duals[0].value != 0, *duals[1:])
        rule = rule_of(node.function)
        assert rule is not None
        return rule(*(duals if node.function == "cbind" else self.aligned(args, duals)))

    def argument(self, call: Call, node: Node) -> Dual:
        """A branch for the rows that have a value is differentiated on those alone."""
        if (gaps := self.scope.unused_rows(call, node, self.columns)) is None:
            return self.dual(node)
        if gaps.all():
            return Dual.of(0.0)
        return Dual(*(on_every_row(part, gaps) for part in self.without(gaps).dual(node)))

    def without(self, gaps: Array) -> "Forward":
        steps = None if self.steps is None else self.steps.take(~gaps)
        return replace(self, columns=self.columns.take(~gaps), steps=steps)

    def aligned(self, args: list[Node | None], duals: list[Any]) -> list[Any]:
        """A column beside a matrix applies to each of the matrix's columns."""
        if not any(dual is not None and dual.value.ndim == 2 for dual in duals):
            return duals
        return [
            Dual(*(part[:, None] for part in dual))
            if arg is not None and dual and dual.value.ndim == 1 and self.scope.varies(arg)
            else dual
            for arg, dual in zip(args, duals, strict=True)
        ]

    def through_transform(self, call: Call) -> Dual:
        """The chain rule through a stateful transform or a spline."""
        state = self.scope.states[call.key]
        if call.function == "te":
            return self.through_tensor(call)
        transform = self.scope.transform(call)
        assert transform is not None and transform.slope is not None
        x = self.dual(call.args[0])
        value = transform.apply(x.value, **state)
        slope = transform.slope(x.value, **state) * by_row(x.slope, value)
        return Dual.of(value, slope, by_row(x.moving, value))

    def through_impute(self, call: Call) -> Dual:
        """A value that was filled in does not move."""
        gaps, value = self.scope.gaps(call.args[0], self.columns), as_floats(self.value(call))
        slope, moving = np.zeros(value.shape), np.zeros(value.shape, dtype=bool)
        if not gaps.all():
            _, slope[~gaps], moving[~gaps] = self.without(gaps).dual(call.args[0])
        return Dual.of(value, slope, moving)

    def through_tensor(self, call: Call) -> Dual:
        """te() is linear in each of its margins."""
        state = self.scope.states[call.key]
        margins = [self.dual(arg) for arg in call.args]
        values = [margin.value for margin in margins]
        slope = sum(
            tensor_product(*values[:at], margin.slope, *values[at + 1 :])
            for at, margin in enumerate(margins)
            if margin.moving.any()
        )
        value = SPLINES["te"].apply(tensor_product(*values), **state)
        if np.ndim(slope) == 0:
            return Dual.of(value)
        moving = np.column_stack([margin.moving for margin in margins]).any(axis=1, keepdims=True)
        return Dual.of(value, SPLINES["te"].apply(slope, **state), moving)

    def through_users(self, call: Call) -> Dual:
        """The chain rule through a user's function, whose own slopes are numerical."""
        value = self.value(call)
        if isinstance(value, Labels) or value.dtype == bool:
            return Dual.of(as_floats(value))
        value = as_floats(value)
        if self.is_opaque(call):
            return Dual.of(value, np.nan, True)
        slope = np.zeros(value.shape)
        moving = np.zeros(value.shape, dtype=bool)
        for x, function in self.sections(call):
            partial = numerical_slope(function, x.value, np.where(x.slope < 0, -1.0, 1.0))
            slope += np.where(by_row(x.moving, value), partial * by_row(x.slope, value), 0.0)
            moving |= by_row(x.moving, value) & (partial != 0)
        return Dual.of(value, slope, moving)

    def sections(self, call: Call) -> Iterator[tuple[Dual, RowFunction]]:
        """Each input of a user's function that has a slope, and the function of it alone."""
        for place, arg in enumerate(call.children):
            if has_slope(self.scope, arg, self.variable):
                for column, x in enumerate(self.dual(arg).columns()):
                    yield x, self.section(call, place, column, x.value)

    def section(self, call: Call, place: int, column: int, observed: Array) -> RowFunction:
        """A user's function of one column of one argument, with the rest held."""
        values = [self.value(child) for child in call.children]

        def evaluated(x: Array) -> Array:
            given = list(values)
            if values[place].ndim == 1:
                given[place] = like(values[place], x)
            else:
                given[place] = values[place].astype(float)
                given[place][:, column] = x
            count = len(call.args)
            options = {
                name.replace(".", "_"): value
                for (name, _), value in zip(call.options, given[count:], strict=True)
            }
            result = np.asarray(call_users(self.scope.env[call.function], given[:count], options))
            return result if result.dtype.kind == "f" else as_floats(result)

        def function(x: Array) -> Array:
            try:
                return evaluated(x)
            except (ValueError, ArithmeticError, LookupError, AssertionError):
                # It guards its domain, which at least covers the values that it has been given.
                inside = (x >= observed.min()) & (x <= observed.max())
                result = evaluated(np.where(inside, x, observed))
                return np.where(by_row(inside, result), result, np.nan)

        return function
