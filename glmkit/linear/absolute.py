"""Least absolute deviations: the median as a linear function."""

from typing import Any

import numpy as np
from scipy import special

from glmkit._util.arrays import Array, quiet
from glmkit.errors import require_choice
from glmkit.families.gaussian import Gaussian
from glmkit.inference.coefficients import coefficient_table
from glmkit.linear.common import Dense
from glmkit.model.predict import Query
from glmkit.results.base import Estimator
from glmkit.solvers.programs import least_kinked_loss
from glmkit.tables.table import Table


class MedianFit(Estimator):
    """A fitted median regression. Make one with `lad`."""

    @quiet
    def table(self, alpha: float = 0.05) -> Table:
        return coefficient_table(self._subject, False, "wald", alpha)

    def conf_int(self, alpha: float = 0.05) -> Table:
        return self.table(alpha)[["lower", "upper"]]  # type: ignore[no-any-return]

    def predict(
        self,
        data: Any = None,
        *,
        interval: str | None = None,
        alpha: float = 0.05,
        unseen: str = "error",
    ) -> Any:
        """The predicted median, with its interval if interval="confidence"."""
        require_choice("interval", interval, (None, "confidence"))
        return self._predict(data, Query("response", interval, alpha, unseen))


@quiet
def lad(formula: str, data: Any, **options: Any) -> MedianFit:
    """Minimise Σ|y − ⟨a, x⟩| exactly, by a linear program.

    Standard errors rest on a kernel estimate of the residuals' density at 0.

    Parameters
    ----------
    formula : str
    data : frame, mapping or path
    **options
        `reference`, `missing` and `env`, as in `glm`.

    Examples
    --------
    >>> import glmkit as gk
    >>> fit = gk.lad("food ~ income", gk.datasets.load("engel"))
    >>> fit.params.round(3).tolist()
    [81.482, 0.56]
    """
    dense = Dense.of(formula, data, Gaussian(), options)
    matrix, y = dense.matrix / dense.sizes, dense.y
    # The program is solved for what least squares leaves, so its tolerances suit any units.
    coef = np.linalg.lstsq(matrix, y, rcond=None)[0]
    for _ in range(2):
        left = y - matrix @ coef
        if (unit := np.median(np.abs(left)) or np.abs(left).max()) > 0:
            coef = coef + unit * least_kinked_loss(matrix, np.clip(left / unit, -1e9, 1e9), over=1)
        if np.median(np.abs(y - matrix @ coef)) > 0.01 * unit:  # no outlier had set the unit
            break
    residuals = y - matrix @ coef
    covariance = (
        np.linalg.inv(matrix.T @ matrix) / (2 * _density_at_zero(residuals, y, len(coef))) ** 2
    )
    computed = {"mean_absolute_error": float(np.abs(residuals).mean())}
    covariance = covariance / dense.sizes / dense.sizes[:, None]
    return MedianFit(dense.subject("lad", coef / dense.sizes, computed, covariance=covariance))


def _density_at_zero(residuals: Array, y: Array, rank: int) -> float:
    """Epanechnikov's kernel at Hall and Sheather's bandwidth. NaN if there is no spread."""
    count = len(y)
    share = (special.ndtri(0.975) ** 2 * 1.5 / (2 * np.pi * count)) ** (1 / 3)
    spread = min(np.std(y), np.subtract(*np.percentile(residuals, [75, 25])) / 1.34)
    width = 2 * spread * special.ndtri(0.5 + share)
    if count <= rank or not width > 1e-12 * np.abs(np.median(y)):
        return np.nan
    return float(0.75 * np.maximum(1 - (residuals / width) ** 2, 0).mean() / width)
