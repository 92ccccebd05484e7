"""What a mean at each level's likeliest effects lacks of its expectation, given the data.

The likeliest effects are shrunk, and under a curved link the errors of that do not average out:
rare events would come out too rare. Both the spread and the skew of what is unknown of the effects
are allowed for, to the order of Laplace's approximation. Under a canonical link, the average over
the fitted rows is then the observed one.
"""

from dataclasses import dataclass, replace

import numpy as np

from glmkit._util.arrays import Array
from glmkit.inference.leverage import observation_derivatives
from glmkit.likelihoods.means import Linear
from glmkit.linalg.blocks import Blocks
from glmkit.linalg.bordered import times
from glmkit.linalg.coded import CodedMatrix
from glmkit.linalg.rows import GROUPED, MAIN, Rows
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
        return cls(model, random, expected_shifts(model, random, fit.rows().rows))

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


def expected_shifts(model: Model, random: RandomEffects, fitted: Blocks[Rows]) -> Array:
    """The effects' mean is off their mode by the third derivatives of the log-likelihood."""

    def scores(rows: Rows, change: Array) -> Array:
        score = observation_derivatives(model, moved(rows, change)).scores[0]
        return np.asarray(rows.copies * score / model.dispersion)

    def skewness(rows: Rows) -> Array:
        step = _difference(random.variances(rows.matrices[GROUPED]))[0]
        down, middle, up = (scores(rows, k * step) for k in (-1, 0, 1))
        pulls = np.nan_to_num(down - 2 * middle + up) / (2 * _DIFFERENCE**2)
        return rows.matrices[GROUPED].tdot(pulls)

    working = random.solve(random.to_working(fitted.sum(skewness)))
    return times(random.components, random.whitenings, working)


def moved(rows: Rows, change: Array) -> Rows:
    """With so much added to the main predictor."""
    return replace(rows, offsets={**rows.offsets, MAIN: rows.offset(MAIN) + change})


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
