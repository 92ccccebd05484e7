"""Errors of functions of the coefficients and the random effects, by the delta method."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from glmkit._util.arrays import Array
from glmkit.errors import GlmkitError
from glmkit.inference.coefficients import wald_frame
from glmkit.linalg.levels import LevelSystem
from glmkit.linalg.rows import MAIN
from glmkit.links import Identity
from glmkit.model.absorbed import AbsorbedEffects
from glmkit.model.model import Model, degrees_of_freedom
from glmkit.model.random import RandomEffects
from glmkit.model.state import FitState

# A solution that leaves this share of the sum of squares gives a variance to as many digits.
_SOLVED = 1e-14
_ROUNDING = 1e-12


class Estimates(NamedTuple):
    """Each has a row of both gradients."""

    values: Array
    #: In the working coefficients.
    gradient: Array
    #: In the random or absorbed effects. It has no columns if they play no part.
    of_effects: sparse.csr_array

    @classmethod
    def fixed(cls, values: Array, gradient: Array) -> "Estimates":
        """Those that draw on no random effect."""
        return cls(values, gradient, sparse.csr_array((len(values), 0)))

    @classmethod
    def stack(cls, each: Sequence["Estimates"], size: int) -> "Estimates":
        """One after another. `size` counts the working coefficients."""
        if not each:
            return cls.fixed(np.zeros(0), np.zeros((0, size)))
        values, gradients, of_effects = zip(*each, strict=True)
        stacked = sparse.csr_array(sparse.vstack(of_effects))
        return cls(np.concatenate(values), np.concatenate(gradients), stacked)

    def through(self, values: Array, slopes: Array) -> "Estimates":
        """A function of each, given its values and its slopes."""
        slopes = np.where(np.isfinite(slopes), slopes, 0.0)
        of_effects = sparse.csr_array(sparse.diags_array(slopes) @ self.of_effects)
        return Estimates(values, self.gradient * slopes[:, None], of_effects)

    def less(self, base: "Estimates") -> "Estimates":
        """Two that are equal whatever the coefficients differ by exactly 0, with no error."""
        change = Estimates(*(mine - theirs for mine, theirs in zip(self, base, strict=True)))
        size = np.abs(base.gradient).max(axis=1, initial=0.0)
        is_same = np.abs(change.gradient).max(axis=1, initial=0.0) < _ROUNDING * size
        is_same &= np.abs(change.values) < _ROUNDING * np.maximum(np.abs(base.values), 1.0)
        return change.through(np.where(is_same, 0.0, change.values), 1.0 - is_same)

    def log_ratio(self, base: "Estimates") -> "Estimates":
        """NaN where either is negative."""
        above, below = (x.through(np.log(x.values), 1 / x.values) for x in (self, base))
        return above.less(below)


def tested(model: Model, estimates: Estimates, alpha: float, index: Any) -> pd.DataFrame:
    """With errors, tests and intervals, on Satterthwaite's degrees of freedom if there are any."""
    if model.absorbed is not None and estimates.of_effects.nnz:
        errors = _absorbed_errors(model, model.absorbed, estimates)
        return wald_frame(model, estimates.values, errors, alpha, index)
    if model.random is None or not estimates.of_effects.nnz:
        errors = model.standard_errors(estimates.gradient)
        df = model.satterthwaite(estimates.gradient)
        return wald_frame(model, estimates.values, errors, alpha, index, df)
    random = model.random
    found = [
        _prediction_error(model, random, gradient, estimates.of_effects[[at]].toarray()[0])
        for at, gradient in enumerate(estimates.gradient)
    ]
    variances, slopes = map(np.array, zip(*found, strict=True))
    if model.covariance_slopes is None:
        return wald_frame(model, estimates.values, np.sqrt(variances), alpha, index)
    # No variance is better known than φ is.
    df = np.minimum(degrees_of_freedom(variances, slopes.T, model.df), model.df)
    return wald_frame(model, estimates.values, np.sqrt(variances), alpha, index, df)


def _absorbed_errors(model: Model, absorbed: AbsorbedEffects, estimates: Estimates) -> Array:
    """The effects follow the coefficients, and have a noise of their own, as in `Model.spread`."""
    gradient, main = estimates.gradient.copy(), model.stack.span(MAIN)
    gradient[:, main.start + 1 : main.stop] -= estimates.of_effects @ absorbed.regression
    variances = np.square(model.standard_errors(gradient))
    if absorbed.tables is not None:
        system, lead = LevelSystem(absorbed.tables, absorbed.sizes), slice(absorbed.sizes[0])
        for at in range(len(variances)):
            right = estimates.of_effects[[at]].toarray().T
            noise = np.vdot(right, system.solve(right, _SOLVED * system.energy(right)))
            of_intercept = right[lead].sum() ** 2 / absorbed.tables.diagonal[lead].sum()
            variances[at] += model.dispersion * max(noise - of_intercept, 0.0)
    return np.asarray(np.sqrt(variances))


def absorbed_notes(fit: FitState, estimates: Estimates) -> list[str]:
    """Where an error that draws on the absorbed effects is not what their dummies would give."""
    if (absorbed := fit.model.absorbed) is None or not estimates.of_effects.nnz:
        return []
    if absorbed.tables is None:
        return ["The errors leave out the noise of each absorbed level's own effect."]
    note = "The share of these errors that comes from the absorbed effects is model-based."
    return [note] if fit.is_robust else []


def for_average(model: Model, random: bool) -> Model:
    """With each row's own effects, or with random effects of 0."""
    if model.absorbed is not None and not random:
        raise GlmkitError("Absorbed effects are not random, so random=False has none to leave out.")
    return model if random else model.at_zero


def _prediction_error(
    model: Model, random: RandomEffects, gradient: Array, of_effects: Array
) -> tuple[float, Array]:
    """The variance of a·(β̂ − β) + c·(b̂ − b), and its slopes in the variance parameters.

    With A = ZᵀWZ, B = ZᵀWX and C = (A + G⁻¹)⁻¹, it is cᵀCc + hᵀΣh, where h = a − BᵀCc.
    """
    components, information = random.components, random.information
    c = random.to_working(of_effects)
    spread = random.solve(c)
    h = gradient - random.crossed.T @ spread
    pull = model.covariance @ h
    variance = abs(c @ spread + h @ pull)
    if model.covariance_slopes is None:
        return variance, np.zeros(0)

    # G⁻¹C = I − AC, which holds where G is singular too.
    carried = random.crossed @ pull
    followed, explained = random.solve(carried), information.dot(spread)
    left = c - explained
    right = left - 2 * (carried - information.dot(followed))
    of_dispersion = (spread - 2 * followed) @ explained + 2 * carried @ spread
    slopes = model.covariance_slopes @ h @ h + random.dispersion_slopes * of_dispersion
    for component, whitening, of_g in zip(
        components, random.whitenings, random.slopes, strict=True
    ):
        own = [np.linalg.solve(whitening.T, component.of(side)) for side in (left, right)]
        slopes = slopes + np.einsum("kij,ij->k", of_g, own[0] @ own[1].T)
    return variance, slopes


def whose_effects(model: Model, is_own: bool = False) -> list[str]:
    """A note on which random effects a result holds, if the model has any."""
    if model.absorbed is not None and not is_own:
        return ["The absorbed effects are at their average."]
    if model.random is None:
        return []
    groups = " and ".join(grouping.name for grouping in model.spec.groupings)
    if is_own:
        return [
            f"Each row has its own group's random effects, so the estimates and their errors are "
            f"for these levels of {groups}, and not for others. random=False is at a random "
            "effect of 0, and its errors allow for how levels differ."
        ]
    note = f"At a random effect of 0 for {groups}."
    if not (isinstance(model.link, Identity) and model.mean_model.is_inverse_link):
        note += " That is a typical group, and not the average over groups."
    return [note]
