"""Handing a model frame to the solver."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from glmkit._util.arrays import Array
from glmkit.errors import GlmkitError, joined
from glmkit.likelihoods.base import Likelihood
from glmkit.likelihoods.means import MeanModel
from glmkit.linalg.basis import Basis
from glmkit.linalg.rows import GROUPED, MAIN, Rows
from glmkit.model.frame import ModelFrame
from glmkit.model.model import Model
from glmkit.model.options import Options
from glmkit.model.sections import shown_parts
from glmkit.model.spec import ModelSpec
from glmkit.solvers.firth import Firth
from glmkit.solvers.solve import Problem, Solution, solve
from glmkit.solvers.stopping import Control


def solve_frame(frame: ModelFrame, options: Options) -> Solution:
    """The fit that the user asked for."""
    start = None
    if options.start is not None:
        hidden = np.zeros(int(frame.mean_model.intercept_part is not None))
        start = np.append(hidden, start_values(options.start, frame.spec, frame.mean_model).T)
    problem = replace(problem_of(frame), penalty=Firth() if options.firth else None, start=start)
    return solve(problem, options.control)


def solve_submodel(frame: ModelFrame, bases: Mapping[str, Basis] | None = None) -> Solution:
    """A fit for a test. `bases` may drop any columns of a part but its intercept."""
    problem = problem_of(replace(frame, mean_model=frame.mean_model.symmetric(False)))
    return solve(replace(problem, bases={**problem.bases, **(bases or {})}), Control())


def model_of(frame: ModelFrame, solution: Solution, covariance: Array) -> Model:
    """The estimates, apart from the rows."""
    stack = solution.objective.stack
    aliases = {part: rank.aliases for part, rank in solution.ranks.items() if rank.aliases}
    coef = stack.to_design(solution.coef)
    return Model(frame.spec, frame.mean_model, stack, coef, covariance, aliases, solution.direction)


def problem_of(frame: ModelFrame) -> Problem:
    """What the solver needs of a frame."""
    spec, likelihood = frame.spec, frame.mean_model
    assert isinstance(likelihood, Likelihood)
    has_parts = len(shown_parts(spec, likelihood)) > 1
    return Problem(
        frame.rows,
        likelihood,
        {part: design.basis for part, design in spec.designs.items()},
        frozenset(part for part, design in spec.designs.items() if design.has_intercept),
        spec.offset_parts,
        likelihood.information_of_parts if has_parts else "expected",
    )


def with_effects_as_offset(effects: Array, rows: Rows) -> Rows:
    """So that a model with effects by group can be taken for a plain one, given those effects."""
    offset = rows.offset(MAIN) + rows.matrices[GROUPED].dot(effects)
    return replace(rows, offsets={**rows.offsets, MAIN: offset})


def start_values(start: Any, spec: ModelSpec, model: MeanModel) -> Array:
    """The user's start for the main part, in order, with a column for each class."""
    hidden = int(model.intercept_part is not None)
    names = list(spec.design.names[hidden:])
    shape = (len(names), model.predictors.count(MAIN)) if model.by_class else (len(names),)
    labelled = pd.Series(start) if isinstance(start, dict) else start
    try:
        if isinstance(labelled, pd.Series | pd.DataFrame):
            labelled = labelled.loc[MAIN] if labelled.index.nlevels > 1 else labelled
            labelled = labelled.loc[names].fillna(0.0)
        values = np.array(labelled, dtype=float)
    except (KeyError, TypeError, ValueError):
        values = np.array(np.nan)
    if values.shape != shape or not np.isfinite(values).all():
        raise GlmkitError(
            f"start needs a finite value for each coefficient, in shape {shape}: {joined(names)}."
        )
    return values
