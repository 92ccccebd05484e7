"""Slopes and jumps of an expression in one column, from its tree. Dates count in days."""

import numpy as np

from glmkit._util.arrays import Array, quiet
from glmkit.data.columns import Columns, Labels
from glmkit.errors import DataError
from glmkit.formula.dual import Dual
from glmkit.formula.forward import Forward, as_floats, has_slope
from glmkit.formula.jumps import JumpSearch
from glmkit.formula.scope import Scope
from glmkit.formula.terms import Expression


@quiet
def derivative(scope: Scope, expression: Expression, columns: Columns, variable: str) -> Array:
    """d(expression)/d(variable) on each row, in the shape of the expression's value.

    A step has slope 0, and a kink has the slope that a rise in the variable meets. A row on which
    the slope is infinite or undefined raises a DataError.
    """
    value = scope.evaluate(expression, columns)
    if isinstance(value, Labels):
        return np.zeros(len(columns))
    slope = differentiate(scope, expression, columns, variable, as_floats(value)).slope
    if not np.isfinite(slope).all():
        position = int(np.argwhere(~np.isfinite(slope))[0, 0])
        raise undefined_slope(scope, expression, columns, variable, position)
    return np.array(slope)


@quiet
def differentiate(
    scope: Scope, expression: Expression, columns: Columns, variable: str, value: Array
) -> Dual:
    """The expression's `value` with its slopes, which need not be finite."""
    scope.require_finite(expression, value, columns)
    if is_step(scope, expression, variable):
        return Dual.of(value)
    dual = Forward(scope, expression, columns, variable).dual(expression.node)
    return Dual.of(value, dual.slope, dual.moving)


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
