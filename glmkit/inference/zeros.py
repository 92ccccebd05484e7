"""Each row's chance of a zero, averaged over what is not known of its random effects."""

from dataclasses import replace

import numpy as np

from glmkit._util.arrays import Array
from glmkit.inference.leverage import observation_derivatives
from glmkit.inference.working import Working, WorkingRows
from glmkit.linalg.rows import GROUPED, MAIN, Rows
from glmkit.model.model import Model

_NODES = 7
# The width of a difference in the linear predictor, in standard deviations of its effects.
_STEP = 1e-3


def chance_of_zero(model: Model, working: Working | None, rows: Rows) -> Array:
    """Estimated effects are shrunk, so the chances at those estimates would add up to too few."""
    zeros = np.zeros(len(rows))
    if working is None or (effects := working.conditional.effects) is None:
        return model.distribution(rows).cdf(zeros)

    def skewness(block: WorkingRows) -> Array:
        variances = working.conditional.variances_of_effects(block.rows.matrices)
        step = _STEP * np.sqrt(np.maximum(variances, 0.0))
        down, middle, up = (_scores(model, block.rows, k * step) for k in (-1, 0, 1))
        pulls = np.nan_to_num(down - 2 * middle + up) / (2 * _STEP**2)
        return effects.columns(block.rows.matrices[GROUPED]).tdot(pulls)

    # The effects' mean is off their mode by the third derivatives of the log-likelihood.
    shifts = effects.solve(working.blocks.sum(skewness))
    centre = effects.columns(rows.matrices[GROUPED]).dot(shifts)
    deviation = np.sqrt(np.maximum(working.conditional.variances_of_effects(rows.matrices), 0.0))
    nodes, weights = np.polynomial.hermite_e.hermegauss(_NODES)
    chances = [model.distribution(_moved(rows, centre + z * deviation)).cdf(zeros) for z in nodes]
    # A node beyond the valid means has no chance of its own.
    at_mode = model.distribution(rows).cdf(zeros)
    return np.asarray(weights @ np.where(np.isnan(chances), at_mode, chances) / weights.sum())


def _moved(rows: Rows, change: Array) -> Rows:
    return replace(rows, offsets={**rows.offsets, MAIN: rows.offset(MAIN) + change})


def _scores(model: Model, rows: Rows, change: Array) -> Array:
    score = observation_derivatives(model, _moved(rows, change)).scores[0]
    return np.asarray(rows.copies * score / model.dispersion)
