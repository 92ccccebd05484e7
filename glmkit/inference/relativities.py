"""A multiplicative model as a rating table: a base rate, and a multiplier for each level."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import combinations, product
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from glmkit._util import limits, progress
from glmkit._util.arrays import Array
from glmkit.data.columns import Columns
from glmkit.errors import GlmkitError, LimitError, joined, require_alpha, require_choice
from glmkit.formula.groups import Groups
from glmkit.formula.random import Grouping
from glmkit.inference import grids
from glmkit.inference.absorbed import fixed_effects
from glmkit.inference.averages import Averages, unchanged
from glmkit.inference.coefficients import exponentiated, level
from glmkit.inference.delta import Estimates, tested, whose_effects
from glmkit.inference.population import Piece, Population
from glmkit.inference.rating_levels import Axis, exposure_and_actual, rating_axes
from glmkit.inference.rating_table import BASE, RatingTable, cell_label
from glmkit.inference.reliability import examined
from glmkit.inference.variables import Variable, grid
from glmkit.linalg.blocks import MemoryBlocks
from glmkit.linalg.rows import MAIN, Rows
from glmkit.links import Log
from glmkit.model.model import Model
from glmkit.model.predict import LIMITS
from glmkit.model.random import components_of
from glmkit.model.state import FitState
from glmkit.tables.table import number

# Cells times coefficients that are held at once.
_ENTRIES_AT_ONCE = 4_000_000
_INSTEAD = 'Use marginal_effects(comparison="ratio"), or effect(reference=, exponentiate=True).'


def relativities(fit: FitState, base: Any, random: bool, alpha: float) -> RatingTable:
    require_choice("random", random, (False, True))
    require_alpha(alpha)
    _require_multiplicative(fit.model, random)
    model = fit.model.at_zero
    variables, axes = rating_axes(fit, base)
    tables = _tables(model, axes)
    frames = [_base_row(fit, variables, axes, alpha)]
    tested_rows, names, terms = [], [], []
    for own in progress.counting("Relativities", tables):
        name, labels = ":".join(axis.name for axis in own), _labels(own)
        rows, step = _design_rows(model, variables, axes, own), _step(model)
        pieces = []
        for start in range(0, len(labels), step):
            values, gradient = grids.combined(model, rows[start : start + step])
            pieces.append(tested(model, Estimates.fixed(values, gradient), alpha, None))
            if fit.is_robust:
                tested_rows.append(sparse.csr_array(gradient * np.isfinite(values)[:, None]))
        names += [f"the relativity of {name} {label}" for label in labels]
        terms += [name] * len(labels)
        frames.append(_rows(fit, name, labels, pd.concat(pieces, ignore_index=True), _locator(own)))
    groupings = fit.model.spec.groupings if random else ()
    frames += [_of_groups(fit, grouping, axes, alpha) for grouping in groupings]
    frames += _of_absorbed(fit)
    frame = _indexed(pd.concat(frames))
    findings = (
        examined(fit, sparse.vstack(tested_rows).tocsr(), names, terms) if tested_rows else []
    )
    notes = _notes(fit.model, axes, tables, frame, alpha, random)
    layouts = {":".join(a.name for a in own): {a.name: a.labels for a in own} for own in tables}
    noted = fit.table(frame, notes, findings, layouts=layouts)
    table = RatingTable(noted)
    table.attrs = noted.attrs
    return table


def _require_multiplicative(model: Model, random: bool) -> None:
    mean_model = model.mean_model
    if model.response.is_vector:
        raise GlmkitError(
            f"Relativities multiply one mean, and the {mean_model.title} family has one for each "
            f"class. {_INSTEAD}"
        )
    if not isinstance(model.link, Log):
        raise GlmkitError(
            f"Relativities multiply to the prediction only under the log link, not the "
            f'{model.link.name}. Fit with link="log". Or {_INSTEAD[0].lower()}{_INSTEAD[1:]}'
        )
    for part in () if mean_model.is_inverse_link else mean_model.mean_parts:
        design = model.spec.designs.get(part)
        if part != MAIN and design and (design.variables or design.offsets):
            raise GlmkitError(
                f"The mean depends on the {part} part too, which differs by row, so it is not a "
                f"product of relativities. {_INSTEAD}"
            )
    if not (mean_model.is_inverse_link or grids.is_proportional(model)):
        raise GlmkitError(
            "The mean of a count beyond a hurdle is not proportional to exp(x·β), so it is not a "
            f"product of relativities. {_INSTEAD}"
        )
    for grouping in model.spec.groupings if random else ():
        if any(term.design.variables for term in grouping.terms):
            raise GlmkitError(
                f"With {joined(grouping.texts)}, each level of {grouping.name!r} has its own "
                "relativities. Pass random=False for those at a random effect of 0."
            )


def _tables(model: Model, axes: Mapping[str, Axis]) -> list[list[Axis]]:
    """Each variable, and then each set of variables that meet in a term."""
    design = model.spec.design
    sets: dict[frozenset[str], tuple[str, ...]] = {frozenset([name]): (name,) for name in axes}
    for term in design.ordered_terms:
        names = design.inputs(term)
        # With the base row, the sizes of all its subsets' tables add up to this.
        if math.prod(len(axes[name].labels) + 1 for name in names) > limits.COMPARISONS:
            raise LimitError(
                f"{joined(names)} make a table of more than {limits.COMPARISONS:,} cells, the "
                "limit. Band them with cut(), or pool their levels."
            )
        for size in range(2, len(names) + 1):
            for chosen in combinations(names, size):
                sets.setdefault(frozenset(chosen), chosen)
    return [[axes[name] for name in names] for names in sorted(sets.values(), key=len)]


def _step(model: Model) -> int:
    return max(_ENTRIES_AT_ONCE // len(model.coef), 1)


def _labels(own: Sequence[Axis]) -> list[Any]:
    return [cell_label(cell) for cell in product(*(axis.labels for axis in own))]


def _locator(own: Sequence[Axis]) -> Callable[[Columns], Array]:
    shape = [len(axis.labels) for axis in own]
    return lambda columns: np.asarray(np.ravel_multi_index([a.locate(columns) for a in own], shape))


def _at_base(axes: Mapping[str, Axis]) -> dict[str, list[Any]]:
    return {name: [axis.values[axis.base]] for name, axis in axes.items()}


def _design_rows(
    model: Model, variables: Mapping[str, Variable], axes: Mapping[str, Axis], own: Sequence[Axis]
) -> sparse.csr_array:
    """What these variables add together, beyond what every smaller set of them adds.

    For two, it is η(a, b) − η(a, base) − η(base, b) + η(base, base).
    """
    design, names = model.spec.design, [axis.name for axis in own]
    others = {name: value for name, value in _at_base(axes).items() if name not in names}
    cells = grid(variables, {**others, **{axis.name: axis.values for axis in own}})
    # The other terms cancel, but would leave rounding errors.
    spans = (s for term, s in design.layout.spans.items() if set(names) <= set(design.inputs(term)))
    rows = design.basis.to_sparse(design.matrix(cells))
    rows = grids.only_columns(rows, [at for span in spans for at in span])
    places = np.arange(len(cells)).reshape([len(axis.values) for axis in own])
    for at, axis in enumerate(own):
        rows = rows - rows[np.broadcast_to(places.take([axis.base], at), places.shape).ravel()]
    return rows


def _base_row(
    fit: FitState, variables: Mapping[str, Variable], axes: Mapping[str, Axis], alpha: float
) -> pd.DataFrame:
    """The prediction with every variable at its base, and no offset."""
    model, cell = fit.model.at_zero, grid(variables, _at_base(axes))
    if model.mean_model.is_inverse_link:
        design = model.spec.design
        estimates = Estimates.fixed(
            *grids.combined(model, design.basis.to_sparse(design.matrix(cell)))
        )
    else:
        alone = Population(model.spec, MemoryBlocks([Piece(cell, np.ones(1), {})]))
        mean = Averages(model, alone).mean(unchanged)
        estimates = mean.through(np.log(mean.values), 1 / mean.values)
    frame = tested(model, estimates, alpha, None)
    return _rows(fit, BASE[0], [BASE[1]], frame, lambda columns: np.zeros(len(columns), np.intp))


def _of_groups(
    fit: FitState, grouping: Grouping, axes: Mapping[str, Axis], alpha: float
) -> pd.DataFrame:
    """A random intercept's levels, which are shrunk towards 1 as credibility has it."""
    model = fit.model
    assert model.random is not None
    span = next(c.span for each, _, c in components_of(model.spec.groupings) if each is grouping)
    effects = model.random.effects[span]
    margin = model.critical(alpha) * model.random.errors()[span]
    frame = pd.DataFrame(
        np.column_stack([effects, effects - margin, effects + margin]), None, LIMITS
    )
    labels = _levels(grouping.groups)
    is_taken = all(name in axes for name in grouping.inputs)
    return _rows(
        fit, grouping.texts[0] if is_taken else grouping.name, labels, frame, grouping.positions
    )


def _of_absorbed(fit: FitState) -> list[pd.DataFrame]:
    """Each absorbed factor's levels, against their average. They have no intervals."""
    spec, absorbed, frames = fit.model.spec, fit.model.absorbed, []
    if absorbed is None:
        return []
    # fixed_effects() has the same limits and gaps, but other origins.
    pairs = zip(fixed_effects(fit.model).items(), absorbed.split(absorbed.effects), strict=True)
    for groups, ((name, shown), effects) in zip(spec.absorbed, pairs, strict=True):
        logs = pd.DataFrame({"estimate": np.where(np.isfinite(shown), effects, shown)})
        frames.append(
            _rows(fit, name, _levels(groups), logs, partial(groups.positions, spec.scope))
        )
    return frames


def _levels(groups: Groups) -> list[Any]:
    index = groups.index()
    return [cell_label(key) for key in index] if index.nlevels > 1 else list(index)


def _rows(
    fit: FitState,
    name: str,
    labels: list[Any],
    logs: pd.DataFrame,
    locate: Callable[[Columns], Array],
) -> pd.DataFrame:
    """One variable's part of the table, from the logarithms of its relativities."""
    shares, count = exposure_and_actual(fit), len(labels)

    def totals(rows: Rows) -> Array:
        places = locate(rows.origin)
        return np.array([np.bincount(places, share, count) for share in shares(rows)])

    frame = exponentiated(logs.filter(LIMITS)).rename(columns={"estimate": "relativity"})
    frame["exposure"], frame["actual"] = fit.rows().rows.sum(totals)
    return frame.assign(variable=name, level=pd.Series(labels, frame.index, object))


def _indexed(frame: pd.DataFrame) -> pd.DataFrame:
    """By variable and level, in the order given: levels of different types cannot be sorted."""
    of_variable, variables = pd.factorize(frame.pop("variable"))
    labels = frame.pop("level").tolist()
    if any(label in (0, 1) and not isinstance(label, bool) for label in labels):
        # To an index, True is 1, so it could not show both. Either finds the row.
        labels = [int(label) if isinstance(label, bool) else label for label in labels]
    of_level, levels = pd.factorize(np.array(labels, dtype=object))
    return frame.set_axis(
        pd.MultiIndex(
            [variables, pd.Index(levels, dtype=object)],
            [of_variable, of_level],
            names=["variable", "level"],
        )
    )


def _notes(
    model: Model,
    axes: Mapping[str, Axis],
    tables: Sequence[Sequence[Axis]],
    frame: pd.DataFrame,
    alpha: float,
    random: bool,
) -> list[str]:
    unit = "exposure" if model.has_exposure else "exp(offset)"
    times = f" It is for one unit of {unit}." if model.is_rate else ""
    notes = [f"The prediction is the base times one relativity of each variable.{times}"]
    if axes:
        bases = (f"{name} = {number(axis.labels[axis.base])}" for name, axis in axes.items())
        notes.append(f"The base is at {joined(bases, len(axes))}.")
    if crossed := [":".join(axis.name for axis in own) for own in tables if len(own) > 1]:
        notes.append(
            f"The cells of {joined(crossed)} multiply it further. The variables' own relativities "
            "hold with the others at their base."
        )
    if sampled := [name for name, axis in axes.items() if axis.is_sampled]:
        notes.append(
            f"There are too many values of {joined(sampled)} to list, so the product is exact only "
            "at those shown, and each row of data counts towards the nearest. For others, use "
            "predict(), or band the variable with cut()."
        )
    if model.random is not None and random:
        groups = joined(grouping.name for grouping in model.spec.groupings)
        notes.append(
            f"The relativities of {groups} are random effects, shrunk towards 1, and a new level "
            "has 1. Their intervals take the other estimates as known. The base is for a typical "
            "group, and not the average over groups."
        )
    elif model.absorbed is not None:
        notes.append(
            "An absorbed factor's relativities are against its average, with no intervals."
        )
    else:
        notes += whose_effects(model)
    if model.has_errors:
        notes.append(f"{level(alpha)} intervals, against the base.")
    if not np.isfinite(np.log(frame["relativity"])).all():
        notes.append(
            "A blank relativity is not estimable, and one of 0 or inf is the limit of a separated "
            "fit. If the base is at fault, choose another with base=; otherwise pool levels."
        )
    return notes
