"""A fit together with its rows: what inference beyond the coefficient table starts from."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from glmkit._util.arrays import Array
from glmkit.errors import GlmkitError, joined
from glmkit.families.base import ExponentialFamily
from glmkit.linalg.basis import Basis
from glmkit.links import Link
from glmkit.model.frame import ModelFrame
from glmkit.model.options import Options
from glmkit.solvers.newton import Settings
from glmkit.solvers.solve import Problem, Solution, solve


@dataclass(frozen=True)
class Training:
    dataset: ModelFrame
    options: Options
    link: Link
    solution: Solution

    @classmethod
    def of(cls, dataset: ModelFrame, options: Options, link: Link) -> "Training":
        spec = dataset.spec
        if spec.design.offsets and dataset.outputs:
            raise GlmkitError(
                f"The {dataset.family._title} family has no single linear predictor to offset."
            )
        if spec.response.parts and "trials" in spec.roles:
            raise GlmkitError("cbind() already gives the trials. Leave out trials=.")
        problem = _problem(dataset, dataset.family, link)
        start = None if options.start is None else _start(options.start, dataset)
        return cls(
            dataset,
            options,
            link,
            solve(replace(problem, firth=options.firth, start=start), options.settings),
        )

    @property
    def comparable_family(self) -> ExponentialFamily:
        """For submodels. As in R, θ stays at its estimate, since it is orthogonal to the mean."""
        fitted = self.solution.family
        return fitted if fitted._shape_is_orthogonal else self.dataset.family

    def submodel(
        self,
        dataset: ModelFrame,
        family: ExponentialFamily | None = None,
        basis: Basis | None = None,
    ) -> Solution:
        problem = _problem(dataset, family or self.comparable_family, self.link)
        if basis is not None:
            problem = replace(
                problem,
                basis=basis,
                has_intercept=problem.has_intercept and basis.own_columns[0] == 0,
            )
        return solve(problem, Settings())


def _problem(dataset: ModelFrame, family: ExponentialFamily, link: Link) -> Problem:
    design = dataset.spec.design
    return Problem(dataset.rows, family, link, design.basis, dataset.outputs, design.has_intercept)


def _start(start: Any, dataset: ModelFrame) -> Array:
    names = list(dataset.spec.design.names)
    shape = (len(names), *dataset.outputs)
    labelled = pd.Series(start) if isinstance(start, dict) else start
    try:
        if isinstance(labelled, pd.Series | pd.DataFrame):
            labelled = labelled.loc[names].fillna(0.0)
        values = np.array(labelled, dtype=float)
    except (KeyError, TypeError, ValueError):
        values = np.array(np.nan)
    if values.shape != shape or not np.isfinite(values).all():
        raise GlmkitError(
            f"start needs a finite value for each coefficient, in shape {shape}: {joined(names)}."
        )
    return values
