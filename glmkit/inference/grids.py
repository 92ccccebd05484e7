"""Rows built to order, on which the variables that are not of interest are typical or balanced."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from glmkit._util.arrays import Array
from glmkit.data.columns import Columns
from glmkit.errors import LimitError, joined
from glmkit.formula.design import Design
from glmkit.inference.population import Piece, Population
from glmkit.inference.variables import Variable, as_floats, grid, row_weights
from glmkit.likelihoods.means import Linear
from glmkit.linalg.blocks import MemoryBlocks
from glmkit.linalg.rows import MAIN, scaled
from glmkit.model.frame import block_size
from glmkit.model.model import Model
from glmkit.model.roles import role_values
from glmkit.model.state import FitState
from glmkit.tables.table import number

# A grid of more cells than this takes seconds to build, and gigabytes.
_MOST_CELLS = 2_000_000

#: The values of some variables, of which every combination is taken.
Varied = Mapping[str, Sequence[Any]]


def by_values(variable: Variable) -> Sequence[Any]:
    """Its levels; or for a number, its mean and the points halfway to each end."""
    if variable.levels is not None:
        return variable.levels
    ends = (variable.extent.low, variable.typical, variable.extent.high)
    if ends[0] == 0 and ends[2] == 1:
        return [0.0, 1.0]
    return [float(f"{(end + variable.typical) / 2:.6g}") for end in ends]


def is_proportional(model: Model) -> bool:
    """Whether the mean is a multiple of exp(main predictor), which a truncated count's is not."""
    others = [np.zeros(2)] * (len(model.stack.predictors) - 1)
    once, twice = model.mean_model.mean(Linear([np.log([1.0, 2.0]), *others]))
    return bool(np.allclose(twice, 2 * once))


def typical_exposure(fit: FitState) -> float | None:
    """The mean exposure, if the rate depends on it, as that of a truncated count does."""
    model, roles = fit.model, fit.model.spec.roles
    if "exposure" not in roles or model.mean_model.is_inverse_link or is_proportional(model):
        return None

    def totals(columns: Columns) -> tuple[float, float]:
        weights = row_weights(roles, columns)
        return scaled(weights, role_values(roles, "exposure", columns)).sum(), weights.sum()

    exposure, weight = fit.rows().columns.sum(totals)
    return float(exposure / weight)


def exposure_note(fit: FitState, varied: Collection[str] = ()) -> str:
    """What the rates are, where `typical_exposure` has one."""
    name = fit.model.spec.roles["exposure"]
    at = (
        "that exposure" if name in varied else f"the mean exposure, {number(typical_exposure(fit))}"
    )
    return (
        f"This mean is not proportional to exposure, so each rate is the prediction at {at}, "
        "divided by it."
    )


def grid_offsets(
    model: Model, columns: Columns, typical: float | None = None
) -> tuple[dict[str, Array], Array]:
    """Each part's offset, and the exposure that it holds: 1, unless a `typical` one is given."""
    roles = {role: column for role, column in model.spec.roles.items() if role == "offset"}
    offsets, exposure = replace(model.spec, roles=roles).offsets(columns), np.ones(len(columns))
    if typical is not None:
        column = model.spec.roles["exposure"]
        exposure *= as_floats(columns[column]) if column in columns.values else typical
        offsets[MAIN] = offsets.get(MAIN, 0.0) + np.log(exposure)
    return offsets, exposure


def held_at(
    model: Model, variables: Mapping[str, Variable], varied: Collection[str], is_unit: bool
) -> list[str]:
    """The typical values in words. `is_unit` says that any exposure is 1."""
    held = [
        f"{name} = {number(variable.shown([variable.typical])[0])}"
        for name, variable in variables.items()
        if name not in varied
    ]
    if "exposure" in model.spec.roles and is_unit:
        held.append("one unit of exposure")
    return held


def crossed(variables: Mapping[str, Variable], varied: Varied, balanced: Varied) -> Columns:
    """Each combination of `varied`, with every combination of `balanced` within it."""
    cells = {**varied, **balanced}
    if math.prod(map(len, cells.values())) > _MOST_CELLS:
        raise LimitError(
            f"The levels of {joined(cells)} make more than {_MOST_CELLS:,} cells, too many to "
            'average. Pool levels, or use means(over="rows") or marginal_effects().'
        )
    return grid(variables, cells)


def as_population(model: Model, cells: Columns, count: int, typical: float | None) -> Population:
    """The cells in `count` equal runs, each a subgroup whose average is a rate."""
    size, pieces = len(cells) // count, []
    for at in range(count):
        run = cells.take(slice(at * size, (at + 1) * size))
        for columns in run.cut(block_size(model.spec, model.mean_model)):
            offsets, exposure = grid_offsets(model, columns, typical)
            pieces.append(Piece(columns, np.ones(len(columns)), offsets, (at,), per=exposure))
    return Population(model.spec, MemoryBlocks(pieces), keys=[(at,) for at in range(count)])


def design_means(
    design: Design, variables: Mapping[str, Variable], varied: Varied, balanced: Varied
) -> sparse.csr_array:
    """A design row for each combination of `varied`, averaged evenly over those of `balanced`.

    Each term is averaged over its own factors alone, so the whole grid is never built.
    """
    count = math.prod(map(len, varied.values()))
    columns_by_factors: dict[tuple[str, ...], list[int]] = {}
    for term, span in design.layout.spans.items():
        own = tuple(name for name in balanced if name in design.inputs(term))
        columns_by_factors.setdefault(own, []).extend(span)
    means = sparse.csr_array((count, len(design.names)))
    for own, places in columns_by_factors.items():
        cells = crossed(variables, varied, {name: balanced[name] for name in own})
        size = len(cells) // count
        averaging = sparse.kron(sparse.eye_array(count), np.full((1, size), 1 / size))
        means += only_columns(averaging @ design.basis.to_sparse(design.matrix(cells)), places)
    return means


def only_columns(rows: Any, places: Sequence[int]) -> sparse.csr_array:
    """With 0 in the others."""
    kept = np.zeros(rows.shape[1])
    kept[list(places)] = 1.0
    return sparse.csr_array(rows @ sparse.diags_array(kept))


def combined(model: Model, rows: Any, predictor: int = 0) -> tuple[Array, Array]:
    """`Model.combine` for sparse rows of one linear predictor's design."""
    weights = np.zeros((rows.shape[0], len(model.coef)))
    weights[:, model.stack.design.spans[predictor]] = rows.toarray()
    return model.combine(weights)
