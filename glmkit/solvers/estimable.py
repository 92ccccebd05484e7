"""The free coefficients that all the rows determine, but a fold's training rows do not.

A level of an unpenalised factor may have all its rows in one fold, or all its events. Left alone,
its coefficient would keep the start's value, which the held-out rows gave it, or drift towards
infinity along the path and so favour the strongest penalty.
"""

from dataclasses import replace

import numpy as np

from glmkit._util.arrays import Array
from glmkit.linalg.cholesky import Cholesky
from glmkit.solvers.net import Fold, NetProblem
from glmkit.solvers.penalized_irls import Asking, PenalizedIRLS
from glmkit.solvers.shared_pass import InformationAt, columns_of

# A coefficient is lost if it keeps less than this share of its information.
_LOST = 1e-4
# Fitted this closely, a separated coefficient has all but no information left.
_AT_LIMIT = 1e-12
# This share of the diagonal lets a singular information be factored.
_RIDGE = 1e-11


def lost_slopes(problem: NetProblem, fold: Fold, max_iter: int) -> Asking[Array]:
    """For each coefficient, whether the fold must do without it. It does so in every class."""
    stack, free = problem.stack, problem.free_columns
    alone = replace(fold, is_pinned=fold.is_pinned | problem.is_penalized)
    fit = PenalizedIRLS(problem, alone, max_iter)
    yield from fit.begin(problem.start)
    yield from fit.fit(1.0, _AT_LIMIT)
    whole = problem.free_information
    own = yield InformationAt(fold.index, fit.coef, fold.weight, 1.0, free)

    # A dependence shows in the pivot of its last column, which must not be an intercept.
    order = np.argsort(problem.is_free_slope[free.positions], kind="stable")
    ridge = np.diag(_RIDGE * whole.diagonal()[order] + np.finfo(float).tiny)
    before, after = (_pivots(each.corner[np.ix_(order, order)] + ridge) for each in (whole, own))
    is_lost = np.zeros(stack.size, dtype=bool)
    is_lost[free.positions[order]] = after < _LOST * before
    columns = columns_of(stack, is_lost & problem.is_free_slope)
    return stack.spread(
        {part: np.isin(np.arange(stack.bases[part].rank), at) for part, at in columns.items()}
    )


def _pivots(information: Array) -> Array:
    """What each column adds to those before it. NaN if the matrix cannot be factored."""
    if (factor := Cholesky.of(information, eliminating=False)) is None:
        return np.full(len(information), np.nan)
    return np.asarray((factor.lower.diagonal() / factor.scale) ** 2)
