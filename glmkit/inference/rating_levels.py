"""The rows that a rating table gives each variable: its levels, its bands or its values."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from glmkit._util.arrays import Array
from glmkit.data.columns import Columns
from glmkit.errors import GlmkitError, quote
from glmkit.formula.coding import reference_position
from glmkit.formula.design import Design
from glmkit.formula.factors import Factor, find_level
from glmkit.inference.variables import (
    MISSING,
    Variable,
    as_floats,
    describe,
    grid,
    pick,
    row_weights,
    whole_if_so,
)
from glmkit.linalg.blocks import Blocks
from glmkit.linalg.rows import MAIN, Rows, scaled
from glmkit.model.state import FitState

# A number has a row for each value up to this many, if they are whole and if they are not.
_MOST_WHOLE = 2_000
_MOST_FRACTIONS = 50
# Past that, it has a row at about every twentieth of the data, and more in the tails.
_QUANTILES = np.append(np.linspace(0, 1, 21), [0.001, 0.01, 0.99, 0.999])


@dataclass(frozen=True)
class Axis:
    """One variable's rows."""

    name: str
    labels: list[Any]
    #: For each row, a value of the variable that it holds.
    values: list[Any]
    base: int
    #: Which row each of some rows of data belongs to.
    locate: Callable[[Columns], Array]
    #: Whether the data has values between those of the rows.
    is_sampled: bool = False


def exposure_and_actual(fit: FitState) -> Callable[[Rows], Array]:
    """What each row adds to those two totals, with axes (total, row)."""
    model = fit.model

    def shares(rows: Rows) -> Array:
        weights = scaled(row_weights(model.spec.roles, rows.origin), rows.precision)
        each = [np.exp(rows.offset(MAIN)), model.mean_model.modelled(rows.y)]
        return np.array([weights * values for values in each])

    return shares


def rating_axes(fit: FitState, base: Any) -> tuple[dict[str, Variable], dict[str, Axis]]:
    """Every column of the model, and an axis for each variable of the main part."""
    variables, design = describe(fit, "relativities()"), fit.model.spec.design
    if not isinstance(base, Mapping | None):
        raise GlmkitError(
            f'base= maps variables to their base levels, as in {{"area": "B"}}, not {quote(base)}.'
        )
    chosen = {pick(fit, variables, name).name: value for name, value in (base or {}).items()}
    for name in chosen.keys() - set(design.variables):
        raise GlmkitError(
            f"{name!r} has no relativities, so it has no base. Leave it out of base=."
        )
    axes = {}
    for name in design.variables:
        variable, wanted = variables[name], chosen.get(name)
        if variable.levels is not None:
            axes[name] = _of_levels(variable, wanted)
        elif (factor := _banding(design, name)) is not None:
            axes[name] = _of_bands(fit, variable, factor, wanted)
        else:
            axes[name] = _of_values(fit, variable, wanted)
        lacks_gaps = variable.levels is None and None not in axes[name].values
        if lacks_gaps and name in fit.model.spec.tolerated:
            axes[name] = _with_gaps(fit, axes[name])
    return variables, axes


def _present(columns: Columns, name: str) -> Array:
    return as_floats(columns[name])[~columns.gaps([name])]


def _with_gaps(fit: FitState, axis: Axis) -> Axis:
    """With a last row for the missing values that the formula models, if there are any."""
    if not fit.rows().columns.sum(lambda columns: int(columns.gaps([axis.name]).sum())):
        return axis

    def locate(columns: Columns) -> Array:
        return np.where(columns.gaps([axis.name]), len(axis.labels), axis.locate(columns))

    return replace(axis, labels=[*axis.labels, MISSING], values=[*axis.values, None], locate=locate)


def _of_levels(variable: Variable, base: Any) -> Axis:
    assert variable.levels and variable.order
    levels, in_order = list(variable.order), replace(variable, levels=variable.order)
    at = levels.index(variable.levels[0] if base is None else variable.one(base, "base"))
    return Axis(variable.name, levels, levels, at, in_order.positions)


def _banding(design: Design, name: str) -> Factor | None:
    """The factor, such as cut(age, ...), if a number enters the model through that alone."""
    inputs = {key: design.scope.inputs(f.expression) for key, f in design.factors.items()}
    first, *others = (key for key, read in inputs.items() if name in read)
    is_banding = not others and len(inputs[first]) == 1 and design.factors[first].levels
    return design.factors[first] if is_banding else None


def _of_bands(fit: FitState, variable: Variable, factor: Factor, base: Any) -> Axis:
    name, bands = variable.name, list(factor.levels or ())
    alone = fit.model.spec.design.with_terms([(factor.name,)])

    def locate(columns: Columns) -> Array:
        return alone.values(columns)[factor.name].astype(np.intp)

    def least(columns: Columns) -> list[Array]:
        found = np.full(len(bands), np.inf)
        np.minimum.at(found, locate(columns)[~columns.gaps([name])], _present(columns, name))
        return [found]

    least_values = np.min(fit.rows().columns.sum(least), axis=0).tolist()
    values = [value if value < np.inf else None for value in least_values]  # a band of gaps alone
    at = reference_position(factor) or 0
    if isinstance(base, Real) and not isinstance(base, bool) and not variable.is_date:
        at = int(locate(grid({name: variable}, {name: [variable.one(base, "base")]}))[0])
    elif base is not None:
        at = bands.index(find_level(base, bands, name))
    return Axis(name, bands, values, at, locate)


def _of_values(fit: FitState, variable: Variable, base: Any) -> Axis:
    name = variable.name
    values = _distinct(fit.rows().columns, name)
    if is_sampled := values is None:
        values = _round_quantiles(fit, variable)
    assert values is not None
    if base is not None:
        values = np.union1d(values, [base := variable.one(base, "base")])
    locate = partial(_nearest, name, (values[1:] + values[:-1]) / 2)
    if base is not None:
        at = int(np.searchsorted(values, base))
    elif variable.is_binary:
        at = 0
    else:
        shares, count = exposure_and_actual(fit), len(values)

        def exposed(rows: Rows) -> Array:
            known = shares(rows)[0] * ~rows.origin.gaps([name])
            return np.bincount(locate(rows.origin), known, count)

        exposure = fit.rows().rows.sum(exposed)
        middle = np.searchsorted(np.cumsum(exposure), exposure.sum() / 2)
        at = int(middle if is_sampled else exposure.argmax())
    labels = list(map(whole_if_so, variable.shown(values.tolist())))
    return Axis(name, labels, values.tolist(), at, locate, is_sampled)


def _nearest(name: str, edges: Array, columns: Columns) -> Array:
    return np.searchsorted(edges, as_floats(columns[name]))


def _distinct(blocks: Blocks[Columns], name: str) -> Array | None:
    """A number's values, unless they are too many to list."""

    def few(values: Array) -> list[Array] | None:
        values = np.unique(values)
        most = _MOST_FRACTIONS if (values % 1).any() else _MOST_WHOLE
        return [values] if len(values) <= most else None

    found = blocks.sum(lambda columns: few(_present(columns, name)))
    found = found and few(np.concatenate(found))
    return found[0] if found else None


def _round_quantiles(fit: FitState, variable: Variable) -> Array:
    """Round numbers that follow the data, and stay within its range."""
    blocks = fit.at_hand.columns.sum(lambda columns: [_present(columns, variable.name)])
    low, high = variable.extent.low, variable.extent.high
    points = np.union1d(np.quantile(np.concatenate(blocks), _QUANTILES), [low, high])
    gaps = np.diff(points)
    gaps = np.minimum(np.append(gaps[0], gaps), np.append(gaps, gaps[-1]))
    # Each is rounded by less than the gap to the next, and by less than its own size.
    gaps = np.where(points == 0, gaps, np.minimum(gaps, np.abs(points)))
    rounded = []
    for point, decimals in zip(points.tolist(), -np.floor(np.log10(gaps)), strict=True):
        near, unit = round(point, int(decimals)), 10.0**-decimals
        rounded.append(round(near + unit * ((near < low) - (near > high)), int(decimals)))
    return np.unique(np.clip(rounded, low, high))
