"""The model's input columns: their levels or typical values, and rows built to order from them."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from glmkit._util.arrays import Array
from glmkit.data.columns import Columns, Labels, Level, Value, as_labels, plain, sort_levels
from glmkit.data.text import parse_dates
from glmkit.errors import GlmkitError, listing, nearest, quote
from glmkit.formula.coding import reference_position
from glmkit.formula.evaluation import AS_FACTOR, ON_DATES, RELABELLING
from glmkit.formula.expression import Call, Name, Node, walk
from glmkit.formula.factors import Factor, find_level, level_positions
from glmkit.linalg.blocks import Extent
from glmkit.linalg.rows import scaled
from glmkit.model.model import Model
from glmkit.model.roles import role_values
from glmkit.model.spec import ModelSpec
from glmkit.model.state import FitState

#: The label of the rows that miss a value.
MISSING = "NA"
#: The roles that say how much a row counts in an average. Precision weights do not.
COUNTING_ROLES = ("freq_weights", "sampling_weights")


@dataclass(frozen=True)
class Variable:
    name: str
    #: With the reference first; None for a number or a date.
    levels: tuple[Level, ...] | None
    #: The commonest level, or the mean.
    typical: Any
    extent: Extent
    is_date: bool = False
    #: Whether it is a number that takes just two values.
    is_pair: bool = False
    #: The level of each of the column's values, where the two differ. None is a missing value.
    members: Mapping[Level | None, Level] = field(default_factory=dict, compare=False)
    #: The levels with the reference in its own place.
    order: tuple[Level, ...] | None = None

    @property
    def is_binary(self) -> bool:
        """Whether it is a column of 0 and 1."""
        return self.is_pair and not self.is_date and self.extent == Extent(0, 1)

    @property
    def choices(self) -> tuple[Level, ...] | None:
        """Its levels, or a pair's two values."""
        if not self.is_pair:
            return self.levels
        return whole_if_so(self.extent.low), whole_if_so(self.extent.high)

    def given(self, values: Any, option: str) -> list[Any]:
        """A user's value, or list of values, as levels or as numbers."""
        try:
            listed = np.atleast_1d(np.array(values, dtype=object))
            if isinstance(values, Mapping | set) or listed.ndim > 1 or not len(listed):
                raise TypeError
            if self.levels is None:
                array = np.atleast_1d(values)
                numbers = as_floats(pd.to_datetime(array).to_numpy() if self.is_date else array)
                if not np.isfinite(numbers).all():
                    raise ValueError
                return list(numbers.tolist())
        except (TypeError, ValueError):
            raise GlmkitError(
                f"{option}= takes values of {self.name!r}, not {quote(values)}. To set other "
                "variables, pass rows to predict()."
            ) from None
        pooled = {value: level for value, level in self.members.items() if value not in self.levels}
        named = (pooled.get(plain(value), value) for value in listed)
        return [find_level(value, self.levels, self.name) for value in named]

    def one(self, value: Any, option: str) -> Any:
        """As `given`, where only one will do."""
        if len(values := self.given(value, option)) > 1:
            raise GlmkitError(f"{option}= takes one value of {self.name!r}, not {quote(value)}.")
        return values[0]

    def shown(self, values: Sequence[Any] | Array) -> list[Any]:
        """As they label a table's rows."""
        if self.is_date:
            return list(pd.to_datetime(self.column(values)))
        return list(values)

    def column(self, values: Sequence[Any] | Array) -> Value:
        """Values of this variable as the formula expects them. None is a missing one."""
        if self.levels is None:
            numbers = np.asarray(values, dtype=float)
            return np.rint(numbers * 864e8).astype("datetime64[us]") if self.is_date else numbers
        known = self.levels
        if self.members:  # any one of a level's values serves for it
            known = tuple(value for value in self.members if value is not None)
            one_of = {level: value for value, level in self.members.items()}
            values = [one_of.get(level) for level in values]
        if isinstance(known[0], str) or isinstance(known[-1], str):
            codes, is_known = np.full(len(values), -1), [value is not None for value in values]
            codes[is_known] = level_positions(list(compress(values, is_known)), known)
            return Labels(codes, known, ordered=True)
        return np.array(values, float if any(value is None for value in values) else None)

    def positions(self, columns: Columns) -> Array:
        """Where each row is among the levels, or −1."""
        levels, labels = self.levels or (), as_labels(columns.as_written(self.name))
        members = self.members or {level: level for level in levels}
        known = [value for value in members if value is not None]
        places = np.append(level_positions([members[value] for value in known], levels), -1)
        found = np.append(places[level_positions(list(map(plain, labels.levels)), known)], -1)
        of_gaps = levels.index(members[None]) if None in members else -1
        return np.where(columns.gaps([self.name]), of_gaps, found[labels.codes])

    def constant(self, value: Any, count: int) -> Value:
        return self.column([value])[np.zeros(count, dtype=np.intp)]


def row_weights(roles: Mapping[str, str], columns: Columns) -> Array:
    """How many of the population each row stands for, in every average and typical value."""
    weights = np.ones(len(columns))
    for role in COUNTING_ROLES:
        weights = scaled(weights, role_values(roles, role, columns))
    return weights


def whole_if_so(value: Any) -> Any:
    """A label, with 3.0 as 3."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def as_floats(values: Any) -> Array:
    """Dates, even as text, count in days."""
    if isinstance(values, Labels):
        values = parse_dates(values, "of dates")
    if values.dtype.kind == "M":
        return np.asarray((values - np.datetime64("1970-01-01")) / np.timedelta64(1, "D"))
    return np.asarray(
        values / np.timedelta64(1, "D") if values.dtype.kind == "m" else values, dtype=float
    )


def wraps_column(node: Node, calls: Collection[str] = AS_FACTOR) -> str | None:
    """The column that a factor is, bare or inside C(), factor() or relevel()."""
    while isinstance(node, Call) and node.function in calls and node.args:
        node = node.args[0]
    return node.name if isinstance(node, Name) else None


def levels_column(node: Node) -> str | None:
    """As `wraps_column`, but also inside lump() and addNA(), which change the levels."""
    return wraps_column(node, (*AS_FACTOR, *RELABELLING))


def missing_label(levels: Collection[Level]) -> str:
    """A name for the rows that miss a value, which no level has."""
    label = MISSING
    while label in levels:
        label = f"<{label}>"
    return label


def describe(fit: FitState, purpose: str) -> dict[str, Variable]:
    """The predictors' columns, then those that only an offset reads."""
    frame, spec, roles = fit.rows(purpose), fit.model.spec, fit.model.spec.roles
    coded = {wraps_column(f.expression.node): f for f in spec.factors.values() if f.levels}
    coded |= (relabelled := _relabelled(spec))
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

    def summarise(columns: Columns) -> tuple[_Summary, ...]:
        every, found = row_weights(roles, columns), []
        for name in names:
            value, weights = columns.as_written(name) if name in coded else columns[name], every
            if name in spec.tolerated:  # the formula models its gaps, so those rows are here
                is_present = ~columns.gaps([name])
                value, weights = value[is_present], every[is_present]
            if name in coded or (
                name not in dated and (isinstance(value, Labels) or value.dtype == bool)
            ):
                found.append(_of_labels(as_labels(value), weights, len(columns) - len(weights)))
            else:
                is_date = name in dated or np.asarray(value).dtype.kind in "Mm"
                found.append(_of_numbers(as_floats(value), weights, is_date))
        return tuple(found)

    variables = {}
    for name, summary in zip(names, frame.columns.sum(summarise), strict=True):
        if not (tally := +summary.tally):
            mean, is_date = summary.total / summary.weight, bool(summary.dates)
            is_pair = len(set(summary.ends or ())) == 2
            variables[name] = Variable(name, None, mean, summary.extent, is_date, is_pair)
            continue
        values = sort_levels(tally)
        variable = Variable(name, values, values[0], summary.extent)
        members: dict[Level | None, Level] = {value: value for value in values}
        if summary.gaps:
            members[None] = missing_label(values)
        if name in relabelled:
            members = _relabelling(spec, relabelled[name], variable, list(members))
        variables[name] = _of_members(variable, members, tally, coded.get(name))
    return variables


def _relabelled(spec: ModelSpec) -> dict[str | None, Factor]:
    """By column, the lump() or addNA() through which alone the model reads it."""
    uses = Counter(name for f in spec.factors.values() for name in spec.scope.inputs(f.expression))
    uses.update([*spec.offset_variables, *spec.roles.values()])
    found: dict[str | None, Factor] = {}
    for factor in spec.factors.values():
        node = factor.expression.node
        name = levels_column(node)
        if factor.levels and name and uses[name] == 1 and wraps_column(node) is None:
            found[name] = factor
    return found


def _relabelling(
    spec: ModelSpec, factor: Factor, variable: Variable, values: list[Level | None]
) -> dict[Level | None, Level]:
    """The factor's level at each value of its column."""
    rows = grid({variable.name: variable}, {variable.name: values})
    labels, levels = spec.scope.labels(factor.expression, rows), factor.levels or ()
    places = level_positions(labels.levels, levels)[labels.codes]
    return {value: levels[at] for value, at in zip(values, places, strict=True)}


def _of_members(
    variable: Variable,
    members: Mapping[Level | None, Level],
    tally: Mapping[Level, float],
    factor: Factor | None,
) -> Variable:
    """With the factor's order of levels, and the commonest of the rows that have a value."""
    levels = order = tuple(dict.fromkeys(members.values()))
    if factor and factor.levels and set(factor.levels) == set(levels):
        order = factor.levels
        first = order[reference_position(factor) or 0]
        levels = (first, *(level for level in order if level != first))
    totals = dict.fromkeys(levels, 0.0)
    for value, total in tally.items():
        totals[members[value]] += total
    is_plain = all(value == level for value, level in members.items())
    typical = max(levels, key=totals.__getitem__)
    members = {} if is_plain else members
    return replace(variable, levels=levels, typical=typical, members=members, order=order)


class _Summary(NamedTuple):
    """Of one column, on some rows."""

    tally: Counter[Level]
    total: float
    weight: float
    extent: Extent
    dates: int
    #: Each block's least and greatest number. None if there is one between them.
    ends: list[float] | None
    #: How many rows have no label.
    gaps: int = 0


def _of_labels(labels: Labels, weights: Array, gaps: int) -> _Summary:
    totals = np.bincount(labels.codes, weights, len(labels.levels))
    tally = Counter(dict(zip(map(plain, labels.levels), totals, strict=True)))
    return _Summary(tally, 0.0, weights.sum(), Extent(0, 0), 0, None, gaps)


def _of_numbers(numbers: Array, weights: Array, is_date: bool) -> _Summary:
    extent = Extent.of(numbers)
    has_more = ((numbers > extent.low) & (numbers < extent.high)).any()
    ends = None if has_more else [extent.low, extent.high] if len(numbers) else []
    total = float(weights @ numbers)
    return _Summary(Counter(), total, weights.sum(), extent, int(is_date), ends)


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
    if name not in spec.variables and name in spec.group_variables and spec.absorbed:
        raise GlmkitError(
            f"{name!r} is absorbed, so it is not a predictor. fixed_effects() gives the effect of "
            "each of its levels."
        )
    if name not in spec.variables and name in spec.group_variables:
        raise GlmkitError(
            f"{name!r} is a group of random effects, not a predictor. random_effects() gives the "
            "effect of each of its levels."
        )
    if name not in spec.variables:
        raise GlmkitError(
            f"{name!r} is not a predictor of the model.{nearest(name, spec.variables)} "
            f"Its predictors are {listing(spec.variables) or 'none'}."
        )
    return variables[name]


def grid(variables: Mapping[str, Variable], varied: Mapping[str, Sequence[Any] | Array]) -> Columns:
    """Every combination of the `varied` values, the last fastest, with all else typical."""
    shape = [len(values) for values in varied.values()]
    count = math.prod(shape)
    positions = np.indices(shape).reshape(len(varied), count)
    values = {
        name: variable.constant(variable.typical, count) for name, variable in variables.items()
    }
    for (name, chosen), at in zip(varied.items(), positions, strict=True):
        values[name] = variables[name].column(chosen)[at]
    columns = Columns(values, {}, pd.RangeIndex(count), range(count))
    gaps = {name: columns.setting({name: values[name]}).gaps([name]) for name in varied}
    return replace(columns, missing={name: mask for name, mask in gaps.items() if mask.any()})


def labelled_rows(
    model: Model,
    keys: Sequence[tuple[Any, ...]],
    names: Sequence[str | None],
    classes: Sequence[Any] | None = None,
) -> pd.Index:
    """An index of these keys, each repeated for the `classes`, or for those of the mean."""
    if classes is None and model.response.is_vector:
        classes = model.response.classes
    if classes:
        keys = [(*key, label) for key in keys for label in classes]
        names = [*names, "(class)" if "class" in names else "class"]
    if len(names) == 1:
        return pd.Index([key[0] for key in keys], name=names[0])
    return pd.MultiIndex.from_tuples(keys, names=names)
