"""Each row's scores, weights and hat matrix at the fitted coefficients."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from glmkit._util.arrays import Array
from glmkit.inference.conditional import Conditional
from glmkit.likelihoods.base import RowDerivatives
from glmkit.linalg.rows import GROUPED, MAIN, Rows
from glmkit.linalg.stack import Pairs, Stack, as_matrices
from glmkit.model.model import Model
from glmkit.model.state import FitState
from glmkit.solvers.steps import positive_definite

# Along the direction of separation, a separated margin is at least 1.
_SEPARATED = 0.5
#: A leverage above this is 1, but for rounding error.
FULL_LEVERAGE = 1 - 1e-9
# The same, but for the damping that lets a lasso's dependent columns be inverted.
_FULL_IF_DAMPED = 1 - 1e-5


def observation_derivatives(model: Model, rows: Rows) -> RowDerivatives:
    """Of one copy of each row, with expected weights."""
    likelihood, linear = model.likelihood, model.linear(rows.matrices, rows.offsets)
    if linear.rates is not None:
        margins = likelihood.margins(rows.y, linear.rates)
        rows = replace(rows, separated=np.sign(margins) * (np.abs(margins) > _SEPARATED))
    derivatives = likelihood.derivatives(rows, linear.values, "expected")
    return derivatives.scaled(likelihood.multiplier(rows))


def fitted_df(fit: FitState) -> float:
    """The trace of the hat matrix. A survey's `df_resid` is its design's, and does not give it."""
    if fit.covariance != "survey":
        return fit.counts.nobs - fit.df_resid
    return fit.n_coef + (0 if fit.model.absorbed is None else fit.model.absorbed.rank)


@dataclass(frozen=True)
class _Absorbed:
    """The absorbed effects' share of the hat matrix."""

    model: Model
    #: Each level's total working weight, if a lower bound will do.
    level_weights: Array | None

    @classmethod
    def of(cls, fit: FitState, exact: bool) -> "_Absorbed":
        def totals(rows: Rows) -> Array:
            weights = observation_derivatives(fit.model, rows).weights[0, 0]
            return rows.matrices[GROUPED].tdot(rows.copies * weights)

        return cls(fit.model, None if exact else fit.rows().rows.sum(totals))

    def spread(self, rows: Rows) -> Array:
        """With the intercept's. All the factors fit a row at least as closely as any one does."""
        dummies, absorbed = rows.matrices[GROUPED], self.model.absorbed
        assert absorbed is not None
        if self.level_weights is None:
            beyond_intercept = absorbed.variances(dummies)
            assert absorbed.tables is not None
            return np.asarray(
                beyond_intercept + 1 / absorbed.split(absorbed.tables.diagonal)[0].sum()
            )
        inverses = 1 / np.where(self.level_weights > 0, self.level_weights, np.inf)
        each = [inverses[block.at][block.codes - 1] for block in dummies.categorical]
        return np.asarray(np.max(each, axis=0))


@dataclass(frozen=True)
class Hat:
    """The hat matrix of some parts, the others held. Its trace is their effective df."""

    stack: Stack
    #: Those parts' places among all the linear predictors.
    predictors: list[int]
    forms: Pairs
    #: The leverage above which a row decides its own fitted value.
    full: float
    #: With random effects or smooths, it stands in for `forms`.
    conditional: Conditional | None = None
    #: With absorbed factors, `forms` has only the slopes, net of them.
    absorbed: _Absorbed | None = None

    @classmethod
    def of(cls, fit: FitState, parts: Sequence[str], *, exact: bool = True) -> "Hat":
        """Unless `exact`, several absorbed factors get a lower bound, which has no size limit."""
        solution, whole = fit.solved("Leverage"), fit.model.stack
        stack, kept = whole.only(parts), whole.positions(parts)
        predictors = [a for part in parts for a in whole.members[part]]
        if fit.model.spec.is_mixed:
            return cls(stack, predictors, {}, FULL_LEVERAGE, Conditional.of(fit, parts))
        if fit.model.absorbed is not None:
            stack = fit.model.net_stack.only(parts)
            inverse = solution.inverse_information()[np.ix_(kept, kept)]
            inverse[0, 0] = 0.0
            absorbed = _Absorbed.of(fit, exact)
            return cls(stack, predictors, stack.forms(inverse), FULL_LEVERAGE, absorbed=absorbed)
        if len(whole.members) == 1:
            inverse = solution.inverse_information()
        else:
            free = np.intersect1d(solution.objective.free, kept)
            objective = replace(solution.objective, fixed=np.delete(np.arange(whole.size), free))
            expected = objective.evaluate(solution.coef, "expected") or solution.last
            inverse = np.zeros((whole.size, whole.size))
            inverse[np.ix_(free, free)] = positive_definite(objective, expected)[0].inverse()
            inverse = inverse[np.ix_(kept, kept)]
        full = FULL_LEVERAGE if fit.path is None else _FULL_IF_DAMPED
        return cls(stack, predictors, stack.forms(inverse), full)

    def spread(self, rows: Rows) -> Array:
        """xᵀ(XᵀWX)⁻¹x, with axes (row, predictor, predictor). Any effects count in X."""
        if self.conditional is not None:
            model = self.conditional.model
            spread = model.spread(rows.matrices)[:, self.predictors][:, :, self.predictors]
            return np.asarray(spread / model.dispersion)
        if self.absorbed is not None:
            net = self.stack.prepare({MAIN: self.absorbed.model.net(rows.matrices)[MAIN]})
            return self.stack.quadratic(net, self.forms) + self.absorbed.spread(rows)[:, None, None]
        # The main part's matrix gives the number of rows, even when it is not among these parts.
        matrices = {**rows.matrices, **self.stack.prepare(rows.matrices)}
        return self.stack.quadratic(matrices, self.forms)

    def spread_of_effects(self, rows: Rows) -> Array | float:
        """What is left of the main predictor's spread once the coefficients are known."""
        if self.absorbed is not None:
            return self.absorbed.spread(rows)
        if self.conditional is None:
            return 0.0
        variances = self.conditional.variances_of_effects(rows.matrices)
        return variances / self.conditional.model.dispersion

    def matrices(self, rows: Rows, derivatives: RowDerivatives) -> Array:
        """Each row's own block of the hat matrix."""
        return np.asarray(as_matrices(derivatives.weights, self.predictors) @ self.spread(rows))
