"""A GLM with smooths at a given smoothness, from statsmodels' likelihood and its derivatives."""

from collections.abc import Sequence

import numpy as np
from statsmodels.genmod.generalized_linear_model import GLM

from glmkit._util.arrays import Array
from glmkit.crosscheck.mixed import Estimates
from glmkit.crosscheck.raw import RawRows
from glmkit.crosscheck.reference import their_family
from glmkit.families.base import ExponentialFamily
from glmkit.linalg.rows import MAIN
from glmkit.links import Link

_MOST_STEPS = 200
_MOST_HALVINGS = 30
# A step that promises less than this share of the loss is the last.
_SETTLED = 1e-17
_LOSS_ROUNDING = 1e-12


def smooth_reference(
    rows: RawRows, family: ExponentialFamily, link: Link, deviations: Sequence[float]
) -> Estimates:
    """Fisher scoring on the deviance plus each curve's ∫f″² over its squared deviation."""
    theirs, matrix, free = their_family(family, link), rows.matrices[MAIN], rows.free_columns
    change = rows.to_columns(np.linalg.inv(np.linalg.qr(matrix[:, free], mode="r")), deviations)
    ridge = 1.0 * (np.arange(len(change)) >= len(free))
    precision, working = rows.weights * rows.trials, matrix @ change
    given = {"offset": rows.offsets[MAIN], "var_weights": precision}
    model = GLM(rows.y, working, theirs, freq_weights=rows.frequencies, **given)

    def deviance(params: Array) -> float:
        return float(theirs.deviance(rows.y, model.predict(params), precision, rows.frequencies))

    def loss(params: Array) -> float:
        return deviance(params) + float(ridge @ params**2)

    params = np.zeros(len(change))
    if len(free):
        straight = GLM(
            rows.y, working[:, : len(free)], theirs, freq_weights=rows.frequencies, **given
        )
        params[: len(free)] = straight.fit().params
    for _ in range(_MOST_STEPS):
        inverse = np.linalg.inv(np.diag(ridge) - model.hessian(params, scale=1.0, observed=False))
        step = inverse @ (score := model.score(params, scale=1.0) - ridge * params)
        if step @ score < _SETTLED * (before := loss(params)):
            break
        trials = (params + step / 2**k for k in range(_MOST_HALVINGS))
        params = next((p for p in trials if loss(p) <= before * (1 + _LOSS_ROUNDING)), params)
    else:
        raise ArithmeticError("its steps did not converge")
    effective_df, scale = rows.effective_df(inverse), 1.0
    if family.estimates_dispersion:
        mu = model.predict(params)
        pearson = (precision * rows.frequencies) @ ((rows.y - mu) ** 2 / theirs.variance(mu))
        scale = pearson / (rows.frequencies.sum() - len(free) - sum(effective_df))
    covariance = scale * change @ inverse @ change.T
    return Estimates(change @ params, covariance, {"deviance": deviance(params)}, effective_df)
