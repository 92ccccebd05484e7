"""A fit's statistics. The dear ones are computed from the rows when they are first read."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from glmkit._util.arrays import quiet
from glmkit.errors import GlmkitError
from glmkit.families.base import ExponentialFamily
from glmkit.linalg.rows import Rows, scaled
from glmkit.model.frame import RowCounts
from glmkit.model.training import Training
from glmkit.solvers.solve import Solution


@dataclass(frozen=True)
class Facts:
    """What is known of a fit without its rows. A saved model holds all of it."""

    counts: RowCounts
    status: str
    history: tuple[float, ...]
    covariance: str
    clusters: int | None
    method: str
    firth: bool
    #: Coefficients that were estimated, and the same with the dispersion or shape.
    n_coef: int
    n_params: int
    df_resid: int
    #: What every table must say, by kind: convergence, separation, aliasing and so on.
    notes: dict[str, str]
    #: Statistics from LAZY, as far as they have been computed.
    computed: dict[str, Any] = field(default_factory=dict)


def deviance(solution: Solution) -> float:
    objective, family = solution.objective, solution.family
    if not objective.fits_shape and family._shape_is_orthogonal:
        return max(solution.point.loss, 0.0)

    def block(rows: Rows) -> float:
        mu = objective.link.inverse(objective.linear(rows, solution.theta)[1])
        units = family.unit_deviance(rows.y, mu)
        return float(
            rows.weigh(
                units if rows.closed is None else np.where(rows.closed[:, 0], 0, units)
            ).sum()
        )

    return float(objective.rows.sum(block))


def _null(training: Training, family: ExponentialFamily) -> Solution | None:
    dataset = training.dataset
    design = dataset.spec.design.with_terms([()] if training.solution.spans_constant else [])
    try:
        return training.submodel(dataset.with_design(design), family)
    except GlmkitError:  # such as no intercept under the inverse link, where the mean is 1/0
        return None


def null_deviance(training: Training) -> float:
    null = _null(training, training.solution.family)
    return np.nan if null is None else deviance(null)


def null_log_likelihood(training: Training) -> float:
    null = _null(training, training.dataset.family)
    return np.nan if null is None else log_likelihood(null)


def log_likelihood(solution: Solution) -> float:
    family, rows, total = solution.family, solution.objective.rows, deviance(solution)
    if not family._has_likelihood:
        return np.nan

    def saturated(dispersion: float, block: Rows) -> float:
        if family.estimates_dispersion:
            own = dispersion if block.weights is None else dispersion / block.weights
            return float(
                scaled(family._saturated_log_density(block.y, own), block.frequencies).sum()
            )
        terms = family._saturated_log_density(
            block.y, 1.0 if block.trials is None else 1 / block.trials
        )
        return float(scaled(scaled(terms, block.weights), block.frequencies).sum())

    def at(dispersion: float) -> float:
        return float(rows.sum(partial(saturated, dispersion)) - total / (2 * dispersion))

    if not family.estimates_dispersion:
        return at(1.0)
    count = rows.sum(lambda block: scaled(block.ones(), block.frequencies).sum())
    return (
        np.inf
        if total == 0
        else _highest(lambda log: at(np.exp(log)), float(np.log(total / count)))
    )


def _highest(function: Callable[[float], float], at: float) -> float:
    """Newton's method on differences. Deviance/n, where it starts, is exact or close."""
    width, middle = 1e-3, function(at)
    for _ in range(60):
        left, right = function(at - width), function(at + width)
        slope, bend = (right - left) / (2 * width), (2 * middle - left - right) / width**2
        step = float(np.clip(slope / bend, -1, 1)) if bend > 0 else float(np.sign(slope))
        while abs(step) > 1e-6 and not (trial := function(at + step)) >= middle:
            step /= 2
        if not abs(step) > 1e-6:
            break
        at, middle = at + step, trial
    return middle


def fingerprint(training: Training) -> str:
    """The same for fits of the same response, with the same weights, on the same rows."""

    def block(rows: Rows) -> int:
        ones = rows.ones()
        parts = [
            rows.y.reshape(len(rows), -1),
            scaled(ones, rows.precision),
            scaled(ones, rows.frequencies),
        ]
        frame = pd.DataFrame(np.column_stack(parts) + 0.0, index=rows.origin.index)
        return int(pd.util.hash_pandas_object(frame).to_numpy().sum())

    return f"{training.dataset.rows.sum(block) % 2**64:016x}"


LAZY: dict[str, Callable[[Training], Any]] = {
    "deviance": quiet(lambda training: deviance(training.solution)),
    "null_deviance": quiet(null_deviance),
    "llf": quiet(lambda training: log_likelihood(training.solution)),
    "null_llf": quiet(null_log_likelihood),
    "fingerprint": quiet(fingerprint),
}
