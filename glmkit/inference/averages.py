"""The mean response and its slopes, averaged over rows, with their gradients."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from glmkit._util.arrays import Array
from glmkit.formula.absorbed import absorbed_matrix
from glmkit.formula.design import Design
from glmkit.formula.expression import Name
from glmkit.inference.delta import Estimates
from glmkit.inference.population import Key, Piece, Population
from glmkit.inference.shrinkage import Shrinkage, shifted
from glmkit.inference.variables import Variable
from glmkit.likelihoods.means import Linear
from glmkit.linalg.blocks import add
from glmkit.linalg.coded import CodedMatrix
from glmkit.linalg.rows import GROUPED
from glmkit.linalg.stack import Matrices
from glmkit.model.model import Model
from glmkit.model.predict import not_estimable

# Differences are taken in the linear predictor alone, where all is smooth.
_DIFFERENCE = 1e-5

#: Makes one design's matrix for some rows, as they are or with something changed.
Builder = Callable[[Piece, Design], CodedMatrix]


class _Sum(NamedTuple):
    """Over rows, with an entry for each class."""

    total: Estimates
    weight: float
    #: How many rows needed a prediction that is not estimable, and how many had no valid mean.
    doubtful: int
    outside: int


class _BySubgroup(dict[Key, _Sum]):
    def merge(self, other: "_BySubgroup") -> "_BySubgroup":
        merged = _BySubgroup(self)
        for key, each in other.items():
            merged[key] = add(self[key], each) if key in self else each
        return merged


def with_value(variable: Variable, value: Any) -> Builder:
    """Every row with the variable at one value."""

    def build(piece: Piece, design: Design) -> CodedMatrix:
        constant = variable.constant(value, len(piece.weights))
        return design.matrix(piece.columns.setting({variable.name: constant}))

    return build


def with_factor(name: str, values: Callable[[Piece], Array]) -> Builder:
    """Every row with one factor of the formula set, whatever its columns say."""

    def build(piece: Piece, design: Design) -> CodedMatrix:
        return design.matrix(piece.columns, {**design.values(piece.columns), name: values(piece)})

    return build


def unchanged(piece: Piece, design: Design) -> CodedMatrix:
    return design.matrix(piece.columns)


@dataclass
class Averages:
    """Each result has an entry for every subgroup, and within it for every class."""

    model: Model
    population: Population
    shrinkage: Shrinkage | None = None
    #: Whether any so far has drawn on a prediction that is not a valid mean.
    has_invalid: bool = False

    def mean(self, build: Builder) -> Estimates:
        return self._average(partial(_mean, self.model, self.shrinkage, build))

    def slope(self, name: str) -> Estimates:
        return self._average(partial(_slope, self.model, self.shrinkage, name))

    def _average(self, block: Callable[[Piece], _Sum]) -> Estimates:
        sums = self.population.pieces.sum(lambda piece: _BySubgroup({piece.key: block(piece)}))
        found = []
        for total, weight, doubtful, outside in (sums[key] for key in self.population.keys):
            self.has_invalid |= outside > 0
            values = total.values * np.nan if doubtful else total.values / weight
            found.append(total.through(values, np.full(len(values), np.divide(1, weight))))
        return Estimates.stack(found, self.model.stack.size)


def of_what(model: Model) -> list[str]:
    """A note, if the response is a function of a column."""
    response = model.response
    if isinstance(response.expression.node, Name) or response.is_discrete:
        return []
    note = f"The response is {response.name}, and nothing is transformed back."
    if column := model.logged_column:
        note += f" The exponential of a difference is a ratio of geometric means of {column}."
    return [note]


def cautions(model: Model, population: Population, has_invalid: bool) -> list[str]:
    """What separation and invalid means do to an average."""
    notes, ends = [], model.mean_model.mean_range

    def exact(piece: Piece) -> int:
        linear = model.linear(_as_they_are(model, piece), piece.offsets)
        return int(np.isin(model.mean_model.mean(linear), ends).sum())

    if model.is_separated and model.has_errors:
        notes.append(
            "Rows that separation fits exactly add no uncertainty, so these errors are too small."
            if population.pieces.sum(exact)
            else "Part of the model is at its limit, and these errors take that limit as known."
        )
    if has_invalid:
        notes.append(
            f"Some of the predictions behind this are not valid {model.mean_model.title} means: "
            f"the {model.link.name} link does not hold that far from the fitted data."
        )
    return notes


def _matrices(model: Model, build: Builder, piece: Piece) -> dict[str, CodedMatrix]:
    matrices = {part: build(piece, design) for part, design in model.spec.designs.items()}
    if model.random is not None:
        matrices[GROUPED] = model.spec.grouped(piece.observed, partial(build, piece))
    elif model.spec.group_variables:
        spec = model.spec
        matrices[GROUPED] = absorbed_matrix(spec.absorbed, spec.scope, piece.observed, "error")
    return matrices


def _as_they_are(model: Model, piece: Piece) -> Matrices:
    return piece.matrices or _matrices(model, unchanged, piece)


def _mean(model: Model, shrinkage: Shrinkage | None, build: Builder, piece: Piece) -> _Sum:
    matrices = _matrices(model, build, piece)
    linear = model.linear(matrices, piece.offsets)
    weights = piece.weights / piece.per
    total = np.atleast_1d(weights @ model.mean_model.mean(linear))
    if shrinkage is not None:
        total = total + weights @ shrinkage.of_mean(linear, matrices[GROUPED])
    gradients = _gradients(model, matrices, weights, model.mean_model.mean_jacobian(linear))
    return _summed(model, Estimates(total, *gradients), piece, matrices, linear)


def _slope(model: Model, shrinkage: Shrinkage | None, name: str, piece: Piece) -> _Sum:
    """The chain rule, from the variable through the designs and the predictors to the mean."""
    mean_jacobian, weights = model.mean_model.mean_jacobian, piece.weights
    still = CodedMatrix(np.zeros((1, len(weights))), np.zeros(1, dtype=np.intp), (), 1)
    slopes = dict.fromkeys(model.stack.members, still)
    slopes |= _matrices(model, lambda piece, d: d.slope_matrix(piece.columns, name), piece)
    if model.absorbed is not None:  # absorbed effects do not move with the variable
        slopes.pop(GROUPED, None)
    matrices = _as_they_are(model, piece)
    linear, change = model.linear(matrices, piece.offsets), model.linear(slopes, {})
    jacobian = mean_jacobian(linear)
    total = np.einsum("n,nja,an->j", weights, jacobian, np.array(change.values))
    sizes = np.abs(change.values)
    if not model.link.unitless:
        sizes[0] /= np.where(linear.values[0] == 0, 1.0, np.abs(linear.values[0]))
    step = _DIFFERENCE / np.where(sizes.any(axis=0), sizes.max(axis=0), 1.0)

    def moved(by: Array) -> Linear:
        values = [v + by * c for v, c in zip(linear.values, change.values, strict=True)]
        return Linear(values, linear.rates)

    bend = (mean_jacobian(moved(step)) - mean_jacobian(moved(-step))) / (2 * step[:, None, None])
    if shrinkage is not None:
        up, down = (
            shrinkage.of_mean(moved(by), shifted(matrices[GROUPED], slopes[GROUPED], by))
            for by in (step, -step)
        )
        total = total + (weights / (2 * step)) @ (up - down)
    gradients = add(
        _gradients(model, slopes, weights, jacobian), _gradients(model, matrices, weights, bend)
    )
    return _summed(model, Estimates(total, *gradients), piece, slopes, linear)


def _gradients(
    model: Model, matrices: Mapping[str, CodedMatrix], weights: Array, jacobian: Array
) -> tuple[Array, sparse.csr_array]:
    """In the working coefficients, and in the effects by group."""
    prepared, weighted = model.stack.prepare(matrices), jacobian.transpose(1, 2, 0) * weights
    gradient = np.array([model.stack.tdot(prepared, list(of_class)) for of_class in weighted])
    if not model.spec.group_variables:
        return gradient, sparse.csr_array((len(gradient), 0))
    if GROUPED not in matrices:
        levels = sum(map(len, model.spec.absorbed))
        return gradient, sparse.csr_array((len(gradient), levels))
    return gradient, sparse.csr_array(matrices[GROUPED].tdot(weighted[:, 0].T).T)


def _summed(
    model: Model, total: Estimates, piece: Piece, matrices: Matrices, linear: Linear
) -> _Sum:
    is_open = not_estimable(model, matrices, linear, model.mean_model.mean_parts)
    # An infinite effect settles its level's mean, whatever else is open.
    doubtful = (is_open & linear.is_finite() if model.absorbed else is_open).sum()
    outside = model.is_outside(linear).sum() if model.mean_model.is_bounded else 0
    return _Sum(total, float(piece.weights.sum()), int(doubtful), int(outside))
