"""What a mean at each level's likeliest effects lacks of its expectation, given the data.

The likeliest effects are shrunk, and under a curved link the errors of that do not average out:
rare events would come out too rare. Both the spread and the skew of what is unknown of the effects
are allowed for, to the order of Laplace's approximation. Under a canonical link, the average over
the fitted rows is then the observed one.
"""

from dataclasses import dataclass, replace

import numpy as np

from glmkit._util.arrays import Array
from glmkit.likelihoods.means import Linear
from glmkit.linalg.coded import CodedMatrix
from glmkit.linalg.rows import GROUPED, Rows
from glmkit.model.model import Model
from glmkit.model.random import RandomEffects
from glmkit.model.state import FitState

# The width of a difference in the main predictor, in standard deviations of its random part.
_DIFFERENCE = 1e-3


@dataclass(frozen=True)
class Shrinkage:
    model: Model
    random: RandomEffects
    #: From each effect's likeliest value to its expectation.
    shifts: Array

    @classmethod
    def of(cls, fit: FitState, model: Model) -> "Shrinkage | None":
        """None where the likeliest effects give the expected mean."""
        if (random := model.random) is None or model.likelihood.is_linear:
            return None
        objective = fit.solved().objective

        def skew(rows: Rows) -> Array:
            main, *others = model.linear(rows.matrices, rows.offsets).values
            step, per_width = _difference(random.variances(rows.matrices[GROUPED]))
            up, down = (
                objective.derivatives(rows, [end, *others], "observed").weights[0, 0]
                for end in (main + step, main - step)
            )
            return rows.matrices[GROUPED].tdot(np.nan_to_num((up - down) * per_width))

        total = fit.rows().rows.sum(skew) / model.dispersion
        return cls(model, random, -random.covariance_times(total) / 2)

    def of_mean(self, linear: Linear, grouped: CodedMatrix) -> Array:
        """With axes (row, class)."""
        main, *others = linear.values
        step, per_width = _difference(self.random.variances(grouped))
        up, down = (
            self.model.mean_model.mean_jacobian(Linear([end, *others], linear.rates))[:, :, 0]
            for end in (main + step, main - step)
        )
        shift = grouped.dot(self.shifts)
        return np.asarray(((up + down) * shift[:, None] + (up - down) * per_width[:, None]) / 2)


def _difference(variances: Array) -> tuple[Array, Array]:
    """Each row's step either way, and its variance over the width of that difference."""
    deviations = np.sqrt(np.abs(variances))
    return _DIFFERENCE * deviations, deviations / (2 * _DIFFERENCE)


def shifted(grouped: CodedMatrix, slopes: CodedMatrix, by: Array) -> CodedMatrix:
    """Z, with each row moved along its slopes."""
    ones = np.ones(len(grouped))
    pairs = zip(grouped.categorical, slopes.categorical, strict=True)
    blocks = (own._replace(values=own.scale(ones) + slope.scale(by)) for own, slope in pairs)
    return replace(grouped, categorical=tuple(blocks))
