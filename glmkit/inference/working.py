"""The rows of a fit with random effects or smooths, as its score tests need them."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from glmkit._util.arrays import Array
from glmkit.inference.conditional import Conditional
from glmkit.inference.leverage import FULL_LEVERAGE, observation_derivatives
from glmkit.linalg.blocks import Blocks
from glmkit.linalg.rows import MAIN, Rows
from glmkit.model.state import FitState


class WorkingRows(NamedTuple):
    """For the main predictor. Scores and weights count the frequencies, and are over φ."""

    rows: Rows
    scores: Array
    weights: Array
    #: An estimate of the weight from the row's own score, which holds under a wrong variance too.
    squares: Array


@dataclass(frozen=True)
class Working:
    conditional: Conditional
    blocks: Blocks[WorkingRows]

    @classmethod
    def of(cls, fit: FitState) -> "Working":
        conditional = Conditional.of(fit, [MAIN])
        frame = fit.rows()
        blocks = frame.rows.map(partial(_working_rows, conditional))
        return cls(conditional, blocks.stored() if frame.source.in_memory else blocks)


def _working_rows(conditional: Conditional, rows: Rows) -> WorkingRows:
    model = conditional.model
    derivatives = observation_derivatives(model, rows)
    score, weight = derivatives.scores[0], derivatives.weights[0, 0] * rows.ones()
    score, weight = score / model.dispersion, weight / model.dispersion
    leverage = weight * model.spread(rows.matrices)[:, 0, 0]
    squares = np.where(leverage < FULL_LEVERAGE, score**2 / (1 - leverage), weight)
    return WorkingRows(rows, rows.copies * score, rows.copies * weight, rows.copies * squares)


def sum_of_squares_tail(statistic: float, variances: Array) -> float:
    """For independent normals with these variances, by the chi-square with three like moments."""
    first, second, third = (np.sum((variances / variances.max()) ** k) for k in (1, 2, 3))
    df = second**3 / third**2
    shifted = df + (statistic / variances.max() - first) * second / third
    return float(special.chdtrc(df, max(shifted, 0.0)))
