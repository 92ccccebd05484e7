"""The uncertainty of a fit with random effects or smooths, given its variances and smoothness.

It is then a penalised least-squares fit of its working response, which gives it a hat matrix and
score tests.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from glmkit._util.arrays import Array
from glmkit.linalg.coded import CodedMatrix
from glmkit.linalg.rows import GROUPED, MAIN
from glmkit.linalg.stack import Matrices
from glmkit.linalg.whitening import whitened
from glmkit.model.model import Model
from glmkit.model.random import RandomEffects
from glmkit.model.state import FitState


@dataclass(frozen=True)
class Effects:
    """The random effects with their expected information. Vectors are of the working columns."""

    random: RandomEffects

    def columns(self, grouped: CodedMatrix) -> CodedMatrix:
        """Z."""
        return whitened(grouped, self.random.components, self.random.whitenings, 0)[1]


@dataclass(frozen=True)
class Conditional:
    #: Its covariance is that of the free parts, and its dispersion the marginal likelihood's.
    model: Model
    effects: Effects | None

    @classmethod
    def of(cls, fit: FitState, parts: Sequence[str]) -> "Conditional":
        """With the other parts held. The effects and the curves belong to the main part."""
        solution, marginal, model = fit.solved("Leverage"), fit.marginal, fit.model
        assert marginal is not None
        size = model.stack.size
        dispersion = float(np.exp(marginal.coef[-1])) if model.likelihood.uses_pearson else 1.0
        expected = solution.objective.evaluate(solution.coef, "expected")
        assert expected is not None and expected.information is not None
        information, effects = expected.information / dispersion, None
        if model.random is not None and MAIN in parts:
            effects = _effects(fit, model.random)
            crossed = effects.random.crossed
            information -= crossed.T @ effects.random.solve(crossed)

        # A wiggle is its deviation times a standard normal, which holds for a deviation of 0 too.
        curves = marginal.peak.mode.roots[len(marginal.effects.components) :]
        counts = [len(columns) for columns in marginal.effects.wiggles]
        scale, prior = np.ones(size), np.zeros(size)
        scale[marginal.wiggles] = np.repeat([root.item() for root in curves], counts)
        prior[marginal.wiggles] = 1.0
        squares = np.outer(scale, scale)
        free = np.intersect1d(solution.objective.free, model.stack.positions(parts))
        cells, covariance = np.ix_(free, free), np.zeros((size, size))
        covariance[cells] = _inverse((information * squares + np.diag(prior))[cells])
        random = None if effects is None else effects.random
        held = replace(model, covariance=covariance * squares, dispersion=dispersion, random=random)
        return cls(held, effects)

    def variances_of_effects(self, matrices: Matrices) -> Array:
        """Of each row's Z·b, given the coefficients."""
        if self.effects is None:
            return np.zeros(len(matrices[MAIN]))
        return self.effects.random.on_rows(matrices[GROUPED])[0]


def _effects(fit: FitState, random: RandomEffects) -> Effects:
    marginal = fit.marginal
    assert marginal is not None
    if marginal.problem.information != "expected":
        from glmkit.solvers.posterior import Posterior

        marginal = replace(marginal, problem=replace(marginal.problem, information="expected"))
        among, crossed = Posterior(marginal, fit.model.likelihood.is_linear).information()
        random = replace(random, information=among, crossed=crossed[:, : fit.model.stack.size])
    return Effects(random)


def _inverse(information: Array) -> Array:
    if not information.size:
        return information
    lengths = np.sqrt(np.abs(information.diagonal()))
    squares = np.outer(*[np.where(lengths > 0, lengths, 1.0)] * 2)
    return np.asarray(linalg.pinvh(information / squares) / squares)
