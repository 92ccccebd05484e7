"""Least absolute deviations by a linear program, and the density that its errors need."""

import numpy as np
from scipy import special

from glmkit._util import progress
from glmkit._util.arrays import Array
from glmkit.solvers.linear_programs import least_kinked_loss

# Beyond this many units, only the sign of a residual matters, and the program stays well scaled.
_FAR = 1e9
# If the residuals shrink to this share of their unit, an outlier had set it.
_SHRUNK = 0.01
_ROUNDING = 1e-12
# When more than this share of the rows lies on the fit, the response has a mass there.
_MASS = 0.25


def least_absolute(matrix: Array, y: Array) -> tuple[Array, Array]:
    """The coefficients and residuals, with what is only rounding error set to 0."""
    # The program is solved for what least squares leaves, so its tolerances suit any units.
    coef = np.linalg.lstsq(matrix, y, rcond=None)[0]
    for _ in progress.counting("Solving the linear program", range(2)):
        left = y - matrix @ coef
        if (unit := np.median(np.abs(left)) or np.abs(left).max()) > 0:
            coef = coef + unit * least_kinked_loss(
                matrix, np.clip(left / unit, -_FAR, _FAR), over=1
            )
        if np.median(np.abs(y - matrix @ coef)) > _SHRUNK * unit:
            break
    noise = _ROUNDING * (np.median(np.abs(y[y != 0])) if y.any() else 1.0)
    coef[np.abs(coef) < noise] = 0.0
    residuals = y - matrix @ coef
    return coef, np.where(np.abs(residuals) < noise, 0.0, residuals)


def density_at_zero(residuals: Array, y: Array, rank: int) -> float:
    """Epanechnikov's kernel at Hall and Sheather's bandwidth. NaN if there is no density."""
    count = len(y)
    share = (special.ndtri(0.975) ** 2 * 1.5 / (2 * np.pi * count)) ** (1 / 3)
    spread = min(np.std(y), np.subtract(*np.percentile(residuals, [75, 25])) / 1.34)
    width = 2 * spread * special.ndtri(0.5 + share)
    if not width > 0 or (residuals == 0).sum() - rank > _MASS * count:
        return np.nan
    return float(0.75 * np.maximum(1 - (residuals / width) ** 2, 0).mean() / width)
