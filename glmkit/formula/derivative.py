"""Slopes and jumps of an expression in one column, from its tree. Dates count in days."""

import numpy as np

from glmkit._util.arrays import Array, by_row, quiet
from glmkit.data.columns import Columns, Labels
from glmkit.errors import DataError
from glmkit.formula.dual import Dual, choose
from glmkit.formula.expression import Call, walk
from glmkit.formula.forward import Forward, as_floats, has_slope, just_above
from glmkit.formula.jumps import JumpSearch
from glmkit.formula.scope import Scope
from glmkit.formula.terms import Expression

#: Two branches meet if they differ by no more than this share of their size.
_MEETING = 1e-12


@quiet
def derivative(scope: Scope, expression: Expression, columns: Columns, variable: str) -> Array:
    """d(expression)/d(variable) on each row, in the shape of the expression's value.

    A step has slope 0, and a kink has the slope that a rise in the variable meets. A row on which
    the slope is infinite or undefined raises a DataError.
    """
    value = scope.evaluate(expression, columns)
    if isinstance(value, Labels):
        return np.zeros(len(columns))
    slope = differentiate(scope, expression, columns, variable, as_floats(value))[0].slope
    if not np.isfinite(slope).all():
        position = int(np.argwhere(~np.isfinite(slope))[0, 0])
        raise undefined_slope(scope, expression, columns, variable, position)
    return np.array(slope)


@quiet
def differentiate(
    scope: Scope, expression: Expression, columns: Columns, variable: str, value: Array
) -> tuple[Dual, Dual]:
    """The expression's `value` with its slopes, and the branch that a rise leads to.

    The slopes need not be finite. They are that branch's, unless it takes a jump to reach it.
    """
    scope.require_finite(expression, value, columns)
    dual = Dual.of(value)
    if not is_step(scope, expression, variable):
        found = Forward(scope, expression, columns, variable).dual(expression.node)
        dual = Dual.of(value, found.slope, found.moving)
    calls = (node for node in walk(expression.node) if isinstance(node, Call))
    if all(has_slope(scope, call, variable) for call in calls if scope.varies(call, variable)):
        return dual, dual
    try:
        steps = just_above(columns, variable)
        above = Forward(scope, expression, columns, variable, steps).dual(expression.node)
    except ValueError:  # the variable is a code, or cannot rise
        return dual, dual
    x = by_row(as_floats(columns[variable]), value)
    size = np.abs(value) + np.abs(np.where(np.isfinite(above.slope), above.slope * x, 0.0))
    meets = np.abs(above.value - value) <= _MEETING * size
    return choose(meets, Dual.of(value, above.slope, above.moving), dual), above


def undefined_slope(
    scope: Scope, expression: Expression, columns: Columns, variable: str, position: int
) -> DataError:
    """The error for a row on which an expression has no finite slope."""
    return DataError(
        f"{expression.name} has no finite slope in {variable!r} in {columns.where(position)}, "
        f"where column {scope.causes(expression, columns, position)}. Compare predictions at two "
        "values instead, or use a transform that is smooth there."
    )


def is_step(scope: Scope, expression: Expression, variable: str) -> bool:
    """Whether the slope is 0 everywhere: the variable enters only through steps, or not at all."""
    return not has_slope(scope, expression.node, variable)


@quiet
def has_jumps(scope: Scope, expression: Expression, columns: Columns, variable: str) -> bool:
    """Whether the expression is discontinuous in the variable.

    A step counts as a jump, unless it is a linear comparison at which the two sides are seen to
    meet on every row, as in (x > 3) * (x - 3). A user's function is searched over the rows' range.
    """
    search = JumpSearch(scope, expression, columns, variable)
    return any(search.jumps_at(call) for call in search.calls(expression.node))
