"""Least absolute deviations: the median as a linear function."""

from typing import Any

import numpy as np

from glmkit._util.arrays import quiet
from glmkit.errors import require_choice
from glmkit.inference.coefficients import coefficient_table
from glmkit.likelihoods.means import Median
from glmkit.links import Identity
from glmkit.model.dense import Dense
from glmkit.model.findings import Finding
from glmkit.model.options import Options
from glmkit.model.predict import Query
from glmkit.model.state import FitState
from glmkit.results.base import WaldResults
from glmkit.solvers.median import density_at_zero, least_absolute
from glmkit.tables.table import Table


class MedianFit(WaldResults):
    """A fitted median regression. Make one with `lad`."""

    @quiet
    def table(self, alpha: float = 0.05) -> Table:
        """Estimates, errors, tests and intervals."""
        return coefficient_table(self._state, False, "wald", alpha)

    def conf_int(self, alpha: float = 0.05) -> Table:
        """Columns `lower` and `upper`."""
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

    def _fit_again(self, formula: str, data: Any, options: Options) -> FitState:
        return lad(formula, data, **options.changed())._state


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
    dense = Dense.of(formula, data, Median(Identity()), options)
    sizes = dense.rank.sizes
    matrix = dense.matrix / sizes
    coef, residuals = least_absolute(matrix, dense.y)
    density = density_at_zero(residuals, dense.y, len(coef))
    covariance = np.linalg.inv(matrix.T @ matrix) / (2 * density) ** 2 / sizes / sizes[:, None]
    findings = []
    if np.isnan(density):
        evidence = (
            f"{(residuals == 0).mean():.0%} of the rows lie exactly on the fit, so the response "
            "has no density at its median, and the estimates have no standard errors or tests."
        )
        findings.append(
            Finding("tied responses", "warning", evidence, "Model the tied value apart.")
        )
    statistics = {"mean_absolute_error": float(np.abs(residuals).mean())}
    return MedianFit(
        dense.state("lad", coef / sizes, statistics, covariance=covariance, findings=findings)
    )
