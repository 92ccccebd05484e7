"""Each row's chance of a zero, averaged over what is not known of its random effects."""

import numpy as np

from glmkit._util.arrays import Array
from glmkit.inference.shrinkage import expected_shifts, moved
from glmkit.inference.working import Working
from glmkit.linalg.rows import GROUPED, Rows
from glmkit.model.model import Model

_NODES = 7


def chance_of_zero(model: Model, working: Working | None, rows: Rows) -> Array:
    """Estimated effects are shrunk, so the chances at those estimates would add up to too few."""
    zeros = np.zeros(len(rows))
    if working is None or (effects := working.conditional.effects) is None:
        return model.distribution(rows).cdf(zeros)

    shifts = expected_shifts(model, effects.random, working.blocks.map(lambda block: block.rows))
    centre = rows.matrices[GROUPED].dot(shifts)
    deviation = np.sqrt(np.maximum(working.conditional.variances_of_effects(rows.matrices), 0.0))
    nodes, weights = np.polynomial.hermite_e.hermegauss(_NODES)
    chances = [model.distribution(moved(rows, centre + z * deviation)).cdf(zeros) for z in nodes]
    # A node beyond the valid means has no chance of its own.
    at_mode = model.distribution(rows).cdf(zeros)
    return np.asarray(weights @ np.where(np.isnan(chances), at_mode, chances) / weights.sum())
