"""Each row's scores, weights and hat matrix at the fitted coefficients."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from glmkit._util.arrays import Array
from glmkit.inference.conditional import Conditional
from glmkit.likelihoods.base import RowDerivatives
from glmkit.linalg.rows import Rows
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

    @classmethod
    def of(cls, fit: FitState, parts: Sequence[str]) -> "Hat":
        solution, whole = fit.solved("Leverage"), fit.model.stack
        stack, kept = whole.only(parts), whole.positions(parts)
        predictors = [a for part in parts for a in whole.members[part]]
        if fit.model.spec.is_mixed:
            return cls(stack, predictors, {}, FULL_LEVERAGE, Conditional.of(fit, parts))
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
        # The main part's matrix gives the number of rows, even when it is not among these parts.
        matrices = {**rows.matrices, **self.stack.prepare(rows.matrices)}
        return self.stack.quadratic(matrices, self.forms)

    def spread_of_effects(self, rows: Rows) -> Array | float:
        """What is left of the main predictor's spread once the coefficients are known."""
        if self.conditional is None:
            return 0.0
        variances = self.conditional.variances_of_effects(rows.matrices)
        return variances / self.conditional.model.dispersion

    def matrices(self, rows: Rows, derivatives: RowDerivatives) -> Array:
        """Each row's own block of the hat matrix."""
        return np.asarray(as_matrices(derivatives.weights, self.predictors) @ self.spread(rows))
