"""Finite coefficients in place of a separated fit's, for callers that cannot take a limit."""

from dataclasses import replace
from functools import partial

import numpy as np

from glmkit._util.arrays import Array
from glmkit.errors import DataError
from glmkit.linalg.rows import Rows, scaled
from glmkit.model.model import Model
from glmkit.model.state import FitState
from glmkit.solvers.solve import Problem, solve
from glmkit.solvers.stopping import Control

# What a row's doubt weighs beside the row. A separated probability ends about this far from 0.
_DOUBT = 1e-6


def finite_model(fit: FitState) -> Model:
    """The fit's own model, unless it is separated.

    Then each row is also given, at a tiny weight, the outcomes that it did not have. That optimum
    is unique, where a point along the direction of separation would be arbitrary.
    """
    model = fit.model
    if not model.is_separated:
        return model
    if not fit.has_errors:  # the fit below would lose the penalty
        raise DataError(
            "A term that the penalty leaves free is separated, so it has no finite estimate. "
            "Penalise it too, or pool its levels."
        )
    frame, designs = fit.rows(), model.spec.designs
    problem = Problem(
        frame.rows.split(partial(_with_doubt, _other_outcomes(fit))),
        model.likelihood,
        {part: design.basis for part, design in designs.items()},
        frozenset(part for part, design in designs.items() if design.has_intercept),
        model.spec.offset_parts,
    )
    solution = solve(problem, Control())
    stack = solution.objective.stack
    coef, covariance = stack.to_design(solution.coef), solution.inverse_information()
    return replace(model, stack=stack, coef=coef, covariance=covariance, direction=None)


def _other_outcomes(fit: FitState) -> Array:
    """Every class; or for a count or an amount, its mean."""
    response = fit.model.response
    if response.is_vector:
        return np.eye(len(response.classes), dtype=np.uint8)
    if response.is_classifier:
        return np.array([0.0, 1.0])
    total, weight = fit.rows().rows.sum(
        lambda rows: (rows.total_weights @ rows.y, rows.total_weights.sum())
    )
    return np.array([total / weight or 1.0])


def _with_doubt(outcomes: Array, rows: Rows) -> list[Rows]:
    weights = scaled(np.full(len(rows), _DOUBT), rows.weights)
    doubts = (np.repeat([outcome], len(rows), axis=0) for outcome in outcomes)
    return [rows, *(replace(rows, y=y, weights=weights) for y in doubts)]
