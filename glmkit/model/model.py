"""Design, family and coefficients: all that predicting and saving need. It holds no rows."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, special

from glmkit._util.arrays import Array
from glmkit.families.base import ExponentialFamily
from glmkit.formula.design import Design
from glmkit.linalg.basis import Basis
from glmkit.linalg.coded import CodedMatrix
from glmkit.links import Link
from glmkit.model.spec import ModelSpec


@dataclass(frozen=True)
class Model:
    spec: ModelSpec
    family: ExponentialFamily
    link: Link
    #: Finite, and 0 for aliased columns. With classes, a column for each but the first.
    coef: Array
    basis: Basis
    #: Of the working coefficients, class after class. There, no digits cancel in xᵀΣx.
    covariance: Array
    #: For each aliased column, the combination of columns that is 0 on every fitted row.
    aliases: dict[int, sparse.csc_array]
    #: Under separation, the estimates are the limit of coef + t·direction.
    direction: Array | None = None
    dispersion: float = 1.0
    #: Degrees of freedom of tests and intervals; infinite for z.
    df: float = np.inf

    @property
    def design(self) -> Design:
        return self.spec.design

    @property
    def classes(self) -> int:
        return 1 if self.coef.ndim == 1 else int(self.coef.shape[1])

    @property
    def labels(self) -> list[Any]:
        """The response's labels by their code, so a binary event is second even in cbind()."""
        response = self.spec.response
        return list(response.classes[:: -1 if response.parts and self.coef.ndim == 1 else 1])

    @cached_property
    def estimates(self) -> Array:
        estimates = self.coef.copy()
        if self.direction is not None:
            estimates[self.direction != 0] = np.copysign(
                np.inf, self.direction[self.direction != 0]
            )
        estimates[list(self.aliases)] = np.nan
        return estimates

    @cached_property
    def errors(self) -> Array:
        variances = self.design_covariance().diagonal().reshape(self.coef.T.shape).T
        return np.where(np.isfinite(self.estimates), np.sqrt(np.abs(variances)), np.nan)

    def design_covariance(self) -> Array:
        transform = self.basis.transform
        if transform is None:
            return self.covariance
        whole = sparse.block_diag([transform] * self.classes, format="csr")
        return np.asarray(whole @ (whole @ self.covariance).T)

    @cached_property
    def index(self) -> pd.Index:
        return pd.Index(self.design.names)

    @cached_property
    def flat_index(self) -> pd.Index:
        """A label for each coefficient, class after class."""
        if self.coef.ndim == 1:
            return self.index
        return pd.MultiIndex.from_product(
            [self.spec.response.classes[1:], self.index], names=["class", None]
        )

    @cached_property
    def flat_names(self) -> list[str]:
        if self.coef.ndim == 1:
            return list(self.design.names)
        return [f"{label}: {name}" for label, name in self.flat_index]

    def labelled(self, values: Array) -> Any:
        if values.ndim == 1:
            return pd.Series(values, self.index, copy=True)
        return pd.DataFrame(values, self.index, list(self.spec.response.classes[1:]), copy=True)

    def critical(self, alpha: float) -> float:
        return float(
            -special.ndtri(alpha / 2) if self.df == np.inf else -special.stdtrit(self.df, alpha / 2)
        )

    def p_values(self, statistics: Array) -> Array:
        size = -np.abs(statistics)
        return np.asarray(
            2 * (special.ndtr(size) if self.df == np.inf else special.stdtr(self.df, size))
        )

    # On rows

    def finite_linear(self, matrix: CodedMatrix, offset: Array | None) -> Array:
        linear = matrix.dot(self.basis.to_coded(self.coef))
        return linear if offset is None else linear + offset

    def push(self, matrix: CodedMatrix) -> Array | None:
        """How fast separation drives each linear predictor to infinity; 0 where it does not."""
        return None if self.direction is None else self._beyond_rounding(matrix, self.direction)

    def mean(self, linear: Array, push: Array | None) -> Array:
        return (
            self.link.inverse(linear)
            if push is None
            else self.family._limit(self.link, linear, push)
        )

    def fitted(self, matrix: CodedMatrix, offset: Array | None) -> Array:
        return self.mean(self.finite_linear(matrix, offset), self.push(matrix))

    def is_outside(self, linear: Array, push: Array | None) -> Array:
        """The rows whose linear predictor gives no valid mean."""
        low, high = self.family._bounds(self.link)
        if (low, high) == (-np.inf, np.inf):
            return np.zeros(len(linear), dtype=bool)
        return np.asarray(
            ((linear < low) | (linear > high)) & (True if push is None else push == 0)
        )

    def not_estimable(self, matrix: CodedMatrix) -> Array:
        """The rows whose prediction would change with the choice of which column to drop."""
        if not self.aliases:
            return np.zeros(len(matrix), dtype=bool)
        return np.asarray((self._beyond_rounding(matrix, self._alias_probes) != 0).any(axis=1))

    def _beyond_rounding(self, matrix: CodedMatrix, vector: Array) -> Array:
        coded = self.basis.to_coded(vector)
        product, size = matrix.dot(coded), matrix.absolute().dot(self._coded_size(vector))
        return np.where(np.abs(product) > 1e-11 * size, product, 0.0)

    def _coded_size(self, vector: Array) -> Array:
        contrasts = self.basis.contrasts
        return np.abs(vector) if contrasts is None else np.asarray(abs(contrasts) @ np.abs(vector))

    @cached_property
    def null_space(self) -> sparse.csc_array:
        empty = sparse.csc_array((len(self.coef), 0))
        return sparse.csc_array(sparse.hstack([empty, *self.aliases.values()]))

    @cached_property
    def _alias_probes(self) -> Array:
        """Two generic null vectors stand for any number of them."""
        mix = np.random.default_rng(0).uniform(1, 2, (len(self.aliases), 2))
        return np.asarray(self.null_space @ mix)

    def expanded(self, square: Array) -> dict[tuple[int, int], Array]:
        """A working-basis matrix, by pair of classes, ready for `row_forms`."""
        rank = self.basis.rank
        forms = {}
        for a, b in combinations_with_replacement(range(self.classes), 2):
            block = square[a * rank : (a + 1) * rank, b * rank : (b + 1) * rank]
            forms[a, b] = self.basis.expand_square(block if a == b else (block + block.T) / 2)
        return forms

    def row_forms(self, matrix: CodedMatrix, forms: dict[tuple[int, int], Array]) -> Array:
        """xᵀ·S·x for each row, with axes (row, class, class)."""
        prepared = self.basis.prepare(matrix)
        result = np.empty((len(matrix), self.classes, self.classes))
        for (a, b), form in forms.items():
            result[:, a, b] = result[:, b, a] = prepared.quadratic(form)
        return result

    # On combinations of coefficients

    def without_aliases(self) -> "Model":
        """The model of the kept columns alone, in which their coefficients are all estimable."""
        return replace(self, aliases={})

    def combine(self, weights: Array) -> tuple[Array, Array]:
        """The estimates of weights·coefficients, and those weights in the working basis.

        An estimate is NaN if it is not estimable, and infinite if separation drives it.
        """
        estimates = weights @ self.coef.T.ravel()
        by_class = weights.reshape(len(weights) * self.classes, -1)
        if self.direction is not None:
            direction = self.direction.T.ravel()
            push = weights @ direction
            driven = np.abs(push) > 1e-9 * (np.abs(weights) @ np.abs(direction))
            estimates = np.where(driven, np.copysign(np.inf, push), estimates)
        if self.aliases:
            leak = np.abs(by_class @ self.null_space) > 1e-9 * (
                np.abs(by_class) @ abs(self.null_space)
            )
            estimates = np.where(leak.reshape(len(weights), -1).any(axis=1), np.nan, estimates)
        working = by_class if self.basis.transform is None else by_class @ self.basis.transform
        return estimates, np.asarray(working).reshape(len(weights), -1)

    def standard_errors(self, working: Array) -> Array:
        return np.asarray(np.sqrt(np.abs(((working @ self.covariance) * working).sum(axis=1))))
