"""The model's input columns: their levels or typical values, and rows built to order from them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from glmkit._util.arrays import Array
from glmkit.data.columns import Columns, Labels, Level, Value, as_labels, plain, sort_levels
from glmkit.data.text import parse_dates
from glmkit.errors import GlmkitError, listing, nearest, quote
from glmkit.formula.coding import reference_position
from glmkit.formula.evaluation import AS_FACTOR, ON_DATES
from glmkit.formula.expression import Call, Name, Node, walk
from glmkit.formula.factors import level_positions
from glmkit.linalg.blocks import Extent
from glmkit.linalg.rows import scaled
from glmkit.model.roles import role_values
from glmkit.model.state import FitState


@dataclass(frozen=True)
class Variable:
    name: str
    #: With the reference first; None for a number or a date.
    levels: tuple[Level, ...] | None
    #: The commonest level, or the mean.
    typical: Any
    extent: Extent
    is_date: bool = False

    def column(self, values: Sequence[Any] | Array) -> Value:
        """Values of this variable as the formula expects them."""
        if self.levels is None:
            numbers = np.asarray(values, dtype=float)
            return np.rint(numbers * 864e8).astype("datetime64[us]") if self.is_date else numbers
        if isinstance(self.levels[0], str):
            return Labels(level_positions(list(values), self.levels), self.levels, ordered=True)
        return np.array(values)

    def constant(self, value: Any, count: int) -> Value:
        return self.column([value])[np.zeros(count, dtype=np.intp)]


def as_floats(values: Any) -> Array:
    """Dates, even as text, count in days."""
    if isinstance(values, Labels):
        values = parse_dates(values, "of dates")
    if values.dtype.kind == "M":
        return np.asarray((values - np.datetime64("1970-01-01")) / np.timedelta64(1, "D"))
    return np.asarray(
        values / np.timedelta64(1, "D") if values.dtype.kind == "m" else values, dtype=float
    )


def wraps_column(node: Node) -> str | None:
    """The column that a factor is, bare or inside C(), factor() or relevel()."""
    while isinstance(node, Call) and node.function in AS_FACTOR and node.args:
        node = node.args[0]
    return node.name if isinstance(node, Name) else None


def describe(fit: FitState, purpose: str) -> dict[str, Variable]:
    """The predictors' columns, then those that only an offset reads."""
    frame, spec, roles = fit.rows(purpose), fit.model.spec, fit.model.spec.roles
    coded = {wraps_column(f.expression.node): f for f in spec.factors.values() if f.levels}
    calls = (
        node
        for f in spec.factors.values()
        for node in walk(f.expression.node)
        if isinstance(node, Call)
    )
    dated = {
        wraps_column(call.args[0])
        for call in calls
        if call.function in ON_DATES and call.function not in spec.scope.env
    }
    names = list(
        dict.fromkeys(
            [*spec.variables, *spec.offset_variables, *filter(None, [roles.get("offset")])]
        )
    )

    def summarise(columns: Columns) -> tuple[Any, ...]:
        counts = scaled(np.ones(len(columns)), role_values(roles, "freq_weights", columns))
        found: list[Any] = []
        for name in names:
            value = columns.as_written(name) if name in coded else columns[name]
            if name in coded or (
                name not in dated and (isinstance(value, Labels) or value.dtype == bool)
            ):
                labels = as_labels(value)
                totals = np.bincount(labels.codes, counts, len(labels.levels))
                found.append(
                    (
                        Counter(dict(zip(map(plain, labels.levels), totals, strict=True))),
                        0.0,
                        Extent(0, 0),
                        False,
                    )
                )
            else:
                numbers = as_floats(value)
                found.append(
                    (
                        Counter(),
                        counts @ numbers,
                        Extent.of(numbers),
                        name in dated or np.asarray(value).dtype.kind in "Mm",
                    )
                )
        return tuple(found)

    variables = {}
    for name, (tally, total, extent, is_date) in zip(
        names, frame.columns.sum(summarise), strict=True
    ):
        if not (tally := +tally):
            variables[name] = Variable(name, None, total / frame.counts.nobs, extent, bool(is_date))
            continue
        levels = sort_levels(tally)
        if name in coded and set(order := coded[name].levels or ()) == set(levels):
            first = order[reference_position(coded[name]) or 0]
            levels = (first, *(level for level in order if level != first))
        variables[name] = Variable(name, levels, max(levels, key=tally.__getitem__), extent)
    return variables


def pick(fit: FitState, variables: Mapping[str, Variable], name: str) -> Variable:
    """A predictor, by its column's name or by its factor's, such as "C(year)"."""
    spec = fit.model.spec
    if not isinstance(name, str):
        raise GlmkitError(f"Name one predictor, as text, not {quote(name)}.")
    if (
        name in spec.factors
        and len(inputs := spec.scope.inputs(spec.factors[name].expression)) == 1
    ):
        name = inputs[0]
    if name not in spec.variables:
        raise GlmkitError(
            f"{name!r} is not a predictor of the model.{nearest(name, spec.variables)} "
            f"Its predictors are {listing(spec.variables)}."
        )
    return variables[name]


def grid(variables: Mapping[str, Variable], varied: Mapping[str, Sequence[Any] | Array]) -> Columns:
    """Every combination of the `varied` values, the last fastest, with all else typical."""
    positions = np.indices([len(values) for values in varied.values()]).reshape(len(varied), -1)
    count = positions.shape[1]
    values = {
        name: variable.constant(variable.typical, count) for name, variable in variables.items()
    }
    for (name, chosen), at in zip(varied.items(), positions, strict=True):
        values[name] = variables[name].column(chosen)[at]
    return Columns(values, {}, pd.RangeIndex(count), range(count))
