"""Designs, likelihood and coefficients: all that predicting and saving need. It holds no rows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, special

from glmkit._util.arrays import Array
from glmkit.errors import GlmkitError, quote
from glmkit.families.base import ExponentialFamily
from glmkit.formula.logs import are_exposures, natural_log_of
from glmkit.likelihoods.base import Likelihood
from glmkit.likelihoods.dispersion import DISPERSION
from glmkit.likelihoods.distribution import Distribution
from glmkit.likelihoods.means import Linear, MeanModel
from glmkit.linalg.basis import Basis
from glmkit.linalg.coded import CodedMatrix
from glmkit.linalg.rows import GROUPED, MAIN, Rows, scaled
from glmkit.linalg.stack import Matrices, Pairs, Stack
from glmkit.links import Identity, Link, Log
from glmkit.model.absorbed import NEGLIGIBLE, AbsorbedEffects
from glmkit.model.random import RandomEffects
from glmkit.model.response import Response
from glmkit.model.sections import Sections
from glmkit.model.spec import ModelSpec

# A sum this small beside its terms is rounding error: on a row, and in a hypothesis.
_ROW_ROUNDING = 1e-11
_ROUNDING = 1e-9
WHY_NO_ERRORS = (
    "The penalty pulls the estimates towards 0 by an unknown amount, and the same rows chose which "
    "to keep, so standard errors, p-values and intervals would not hold."
)


class Smoothness(NamedTuple):
    """Of one curve."""

    effective_df: float
    #: The degrees of freedom of its test.
    reference_df: float
    #: XᵀWX of its columns.
    gram: Array


@dataclass(frozen=True)
class Model:
    spec: ModelSpec
    mean_model: MeanModel
    #: The working basis.
    stack: Stack
    #: For the designs' columns, predictor after predictor. Finite, and 0 if aliased.
    coef: Array
    #: Of the working coefficients. There, no digits cancel in xᵀΣx.
    covariance: Array
    #: By part and aliased column: the combination of columns that is 0 on every fitted row.
    aliases: Mapping[str, Mapping[int, sparse.csc_array]]
    #: Under separation, the estimates are the limit of coef + t·direction.
    direction: Array | None = None
    #: Pearson's φ, where the likelihood leaves it out.
    dispersion: float = 1.0
    #: Degrees of freedom of tests and intervals; infinite for z.
    df: float = np.inf
    random: RandomEffects | None = None
    #: For each curve of the main design.
    smoothness: tuple[Smoothness, ...] = ()
    #: Of `covariance`, along the changes of `random.slopes`. They give Satterthwaite's degrees of
    #: freedom, which then take the place of `df`.
    covariance_slopes: Array | None = None
    absorbed: AbsorbedEffects | None = None

    @cached_property
    def at_zero(self) -> "Model":
        """With random effects at 0 and absorbed ones at their mean, so that rows need no groups."""
        spec = replace(self.spec, groupings=(), in_new_groups=bool(self.spec.absorbed))
        return replace(self, spec=spec, random=None)

    @property
    def response(self) -> Response:
        return self.spec.response

    @property
    def link(self) -> Link:
        return self.mean_model.link

    @property
    def likelihood(self) -> Likelihood:
        if not isinstance(self.mean_model, Likelihood):
            raise GlmkitError(f"A {self.mean_model.title} has no likelihood, which this needs.")
        return self.mean_model

    @property
    def has_likelihood(self) -> bool:
        """True also of quasi-likelihoods."""
        return isinstance(self.mean_model, Likelihood)

    @property
    def has_errors(self) -> bool:
        return len(self.covariance) == self.stack.size

    def require_errors(self, purpose: str) -> None:
        """For what rests on standard errors. Of the models that get this far, only one has none."""
        if not self.has_errors:
            raise GlmkitError(
                f"{purpose} would mislead for a penalised fit. {WHY_NO_ERRORS} Judge it with "
                "score() or cross_validate(), or fit again without penalty=."
            )

    @property
    def mean_variables(self) -> list[str]:
        """The columns that bear on the mean."""
        designs = (d for part, d in self.spec.designs.items() if part in self.mean_model.mean_parts)
        return list(dict.fromkeys(name for design in designs for name in design.variables))

    @property
    def is_rate(self) -> bool:
        """Whether exp(offset) multiplies the mean, as an exposure does."""
        return MAIN in self.spec.offset_parts and isinstance(self.link, Log)

    @property
    def has_exposure(self) -> bool:
        """Whether exp(offset) is an exposure."""
        spec = self.spec
        return self.is_rate and are_exposures(spec.design.offsets) and "offset" not in spec.roles

    @property
    def logged_column(self) -> str | None:
        """The y of a linear model of log(y)."""
        is_linear = isinstance(self.link, Identity)
        return natural_log_of(self.response.expression.node) if is_linear else None

    @cached_property
    def constants(self) -> dict[str, float]:
        """The linear predictor of each part that is not in the table, such as log θ."""
        limits = Linear([self.coef], None if self.direction is None else [self.direction]).limit()
        hidden = (part for part in self.stack.members if part not in self.sections.parts)
        return {part: float(limits[self.stack.design.span(part).start]) for part in hidden}

    @cached_property
    def family(self) -> ExponentialFamily:
        """With its estimated shape."""
        return self.likelihood.family_at(self.constants)

    @property
    def scale(self) -> float:
        """φ, however it was estimated. NaN if it differs by row."""
        if not self.family.estimates_dispersion or self.likelihood.uses_pearson:
            return self.dispersion
        return float(np.exp(self.constants.get(DISPERSION, np.nan)))

    @property
    def residual_scale(self) -> float:
        """The variance of Pearson and deviance residuals. With parts they come ready scaled."""
        return 1.0 if self.has_parts else self.scale

    def describe(self, labels: Mapping[str, str]) -> str:
        """What is modelled, and which label is the event."""
        name = labels.get(self.response.name, self.response.name)
        if self.has_likelihood and self.family.transforms_response:
            name = f"T({name})"
        roles = {role: labels.get(column, column) for role, column in self.spec.roles.items()}
        text = self.response.describe(name, roles, self.mean_model.centre)
        if self.mean_model.by_class and not self.has_every_class:
            text += f", against {quote(self.response.classes[0])}"
        return text

    @property
    def has_every_class(self) -> bool:
        """Whether it is a softmax with no reference class, which a penalty allows."""
        predictors = self.mean_model.predictors.count(MAIN)
        return self.mean_model.by_class and predictors == len(self.response.classes)

    # The reported coefficients

    @cached_property
    def sections(self) -> Sections:
        return Sections(self.spec, self.mean_model, self.stack.design)

    @property
    def has_parts(self) -> bool:
        return len(self.sections.parts) > 1

    @cached_property
    def shown(self) -> Array:
        """The working coefficients of the parts in the table."""
        return self.stack.positions(self.sections.parts)

    @cached_property
    def estimates(self) -> Array:
        """NaN if aliased, and ±∞ if separated."""
        estimates = self.sections.reported(self.coef).copy()
        if self.direction is not None:
            rates = _beyond_rounding(self.sections.selection, self.direction)
            estimates = Linear([estimates], [rates]).limit()
        if self.aliased:
            estimates[np.isin(self.sections.positions, self.aliased)] = np.nan
        return estimates

    @cached_property
    def errors(self) -> Array:
        if not self.has_errors:
            return np.full(len(self.estimates), np.nan)
        variances = self.reported_covariance().diagonal()
        return np.where(np.isfinite(self.estimates), np.sqrt(np.abs(variances)), np.nan)

    def reported_covariance(self) -> Array:
        half = self.sections.reported(self.stack.to_design(self.covariance))
        return self.sections.reported(self.stack.to_design(half.T))

    @property
    def is_separated(self) -> bool:
        return self.direction is not None and bool(np.isinf(self.estimates).any())

    def critical(self, alpha: float, df: Any = None) -> Any:
        """Of t on these degrees of freedom, or on the model's own; or of z."""
        if self.df == np.inf:
            return float(-special.ndtri(alpha / 2))
        return -special.stdtrit(self.df if df is None else df, alpha / 2)

    def p_values(self, statistics: Array, df: Any = None) -> Array:
        size, df = -np.abs(statistics), self.df if df is None else df
        tail = special.ndtr(size) if self.df == np.inf else special.stdtr(df, size)
        return np.asarray(2 * tail)

    def satterthwaite(self, working: Any) -> Array | None:
        """For combinations of the working coefficients. None if the model has one `df` for all."""
        if self.covariance_slopes is None:
            return None
        squares = [self.covariance, *self.covariance_slopes]
        variances, *slopes = (((working @ each) * working).sum(axis=1) for each in squares)
        df = degrees_of_freedom(variances, np.array(slopes), self.df)
        # The smoothness is taken as known, which can make a curve's variance seem exact.
        return np.minimum(df, self.df) if self.smoothness else df

    @cached_property
    def coefficient_df(self) -> Array | None:
        """Satterthwaite's, for the reported coefficients."""
        if self.covariance_slopes is None:
            return None
        return self.satterthwaite(self.combine(self.sections.selection.toarray())[1])

    # Aliasing

    @cached_property
    def aliased(self) -> list[int]:
        """Positions among the designs' coefficients."""
        pairs = zip(self.stack.predictors, self.stack.design.spans, strict=True)
        return [span.start + at for part, span in pairs for at in self.aliases.get(part, ())]

    @cached_property
    def null_space(self) -> sparse.csc_array:
        """A column for each aliased coefficient."""
        blocks = []
        for part in self.stack.predictors:
            empty = sparse.csc_array((self.stack.bases[part].columns, 0))
            blocks.append(sparse.hstack([empty, *self.aliases.get(part, {}).values()]))
        return sparse.csc_array(sparse.block_diag(blocks))

    def not_estimable(self, matrices: Matrices) -> Array:
        """The rows whose prediction would change with the choice of which column to drop."""
        found = np.zeros(len(matrices[MAIN]), dtype=bool)
        if (absorbed := self.absorbed) is not None and GROUPED in matrices:
            leaks = self._beyond_error(matrices, absorbed.null_coef, absorbed.null)
            is_known = np.min([block.codes for block in matrices[GROUPED].categorical], axis=0) > 0
            return np.asarray((leaks != 0) & is_known)
        # Two generic null vectors stand for any number of them.
        for mix in np.random.default_rng(0).uniform(1, 2, (2, len(self.aliased))):
            for leak in self._rates(matrices, self.null_space @ mix) if len(mix) else ():
                found |= leak != 0
        return found

    # On rows

    def linear(self, matrices: Matrices, offsets: Mapping[str, Array]) -> Linear:
        rates = None if self.direction is None else self._rates(matrices, self.direction)
        values = self.stack.design.dot(matrices, self.coef, offsets)
        if self.random is not None and GROUPED in matrices:
            values[0] = values[0] + matrices[GROUPED].dot(self.random.effects)
        if self.absorbed is not None and GROUPED in matrices:
            values[0] = values[0] + matrices[GROUPED].dot(self.absorbed.effects)
            if rates is not None and self.absorbed.direction is not None:
                assert self.direction is not None
                main = self.direction[self.stack.design.span(MAIN)]
                rates[0] = self._beyond_error(matrices, main, self.absorbed.direction)
        return Linear(values, rates)

    def _beyond_error(self, matrices: Matrices, coef: Array, effects: Array) -> Array:
        """What a change of the main coefficients and the absorbed effects does to each row."""
        moves = matrices[GROUPED].dot(effects)
        if coef.any():
            moves += matrices[MAIN].dot(self.stack.bases[MAIN].to_coded(coef))
        return np.where(np.abs(moves) > NEGLIGIBLE, moves, 0.0)

    @cached_property
    def net_stack(self) -> Stack:
        """The stack for the matrices that `net` gives."""
        if self.absorbed is None:
            return self.stack
        return self.stack.with_basis(MAIN, Basis(self.stack.bases[MAIN].rank))

    def net(self, matrices: Matrices) -> Matrices:
        """How each row moves with the working coefficients, when the absorbed effects follow."""
        if self.absorbed is None:
            return matrices
        basis = self.stack.bases[MAIN]
        columns = basis.prepare(matrices[MAIN]).dot(basis.expand(np.eye(basis.rank)))
        if GROUPED in matrices:
            columns[:, 1:] -= matrices[GROUPED].dot(self.absorbed.regression)
        main = CodedMatrix(np.ascontiguousarray(columns.T), np.arange(basis.rank), (), basis.rank)
        return {**matrices, MAIN: main}

    def spread(self, matrices: Matrices) -> Array:
        """The covariance of each row's linear predictors, with axes (row, a, b)."""
        stack = self.net_stack
        spread = stack.quadratic(stack.prepare(self.net(matrices)), self._forms)
        if self.absorbed is not None and GROUPED in matrices:
            spread[:, 0, 0] += self.dispersion * self.absorbed.variances(matrices[GROUPED])
        if self.random is None or GROUPED not in matrices:
            return spread
        variances, slopes = self.random.on_rows(matrices[GROUPED])
        pulls = slopes @ self.covariance
        spread[:, 0, 0] += variances + (pulls * slopes).sum(axis=1)
        for a, (part, span) in enumerate(zip(stack.predictors, stack.spans, strict=True)):
            own = pulls[:, span]
            if part in matrices:
                own = stack.bases[part].to_sparse(matrices[part]).multiply(own)
            spread[:, 0, a] += (shared := own.sum(axis=1))
            spread[:, a, 0] += shared
        return spread

    @cached_property
    def _forms(self) -> Pairs:
        return self.net_stack.forms(self.covariance)

    def fitted(self, rows: Rows) -> Array:
        return self.mean_model.mean(self.linear(rows.matrices, rows.offsets))

    def distribution(self, rows: Rows, dispersion: float | None = None) -> Distribution:
        """Of each row's response, at Pearson's φ or at another."""
        size = scaled(rows.ones(), self.likelihood.size(rows))
        dispersion = self.dispersion if dispersion is None else dispersion
        linear = self.linear(rows.matrices, rows.offsets)
        return self.likelihood.distribution(linear, dispersion / size)

    def is_outside(self, linear: Linear) -> Array:
        """The rows whose linear predictor gives no valid mean."""
        low, high = self.mean_model.bounds
        return np.asarray(
            ((linear.values[0] < low) | (linear.values[0] > high)) & linear.is_finite()
        )

    def _rates(self, matrices: Matrices, vector: Array) -> list[Array]:
        stack = self.stack.design
        pairs = zip(stack.dot(matrices, vector), stack.bound(matrices, vector), strict=True)
        return [np.where(np.abs(rate) > _ROW_ROUNDING * size, rate, 0.0) for rate, size in pairs]

    # On combinations of the designs' coefficients

    def combine(self, weights: Array) -> tuple[Array, Array]:
        """The estimates of weights·coef, and those weights in the working basis.

        An estimate is NaN if it is not estimable, and infinite if separation drives it.
        """
        estimates = weights @ self.coef
        if self.direction is not None:
            estimates = Linear([estimates], [_beyond_rounding(weights, self.direction)]).limit()
        if self.aliased:
            leaks = _beyond_rounding(weights, self.null_space).any(axis=1)
            estimates = np.where(leaks, np.nan, estimates)
        transform = self.stack.transform
        return estimates, weights if transform is None else np.asarray(weights @ transform)

    def standard_errors(self, working: Array) -> Array:
        if not self.has_errors:
            return np.full(len(working), np.nan)
        return np.asarray(np.sqrt(np.abs(((working @ self.covariance) * working).sum(axis=1))))


def _beyond_rounding(left: Array, right: Array) -> Array:
    product = left @ right
    return np.where(np.abs(product) > _ROUNDING * (abs(left) @ abs(right)), product, 0.0)


def degrees_of_freedom(variances: Array, slopes: Array, otherwise: float) -> Array:
    """Of the chi-square that varies as much as each estimated variance does."""
    noise = np.square(slopes).sum(axis=0)
    return np.where(noise > 0, 2 * variances**2 / np.where(noise > 0, noise, 1.0), otherwise)
