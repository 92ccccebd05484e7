"""Where the iteration starts, so that the user never has to say."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from glmkit._util.arrays import Array
from glmkit.errors import DataError
from glmkit.linalg.basis import Basis
from glmkit.linalg.blocks import Extent
from glmkit.linalg.cholesky import Cholesky
from glmkit.linalg.coded import CodedMatrix
from glmkit.linalg.rows import Rows
from glmkit.solvers.newton import Settings, newton
from glmkit.solvers.objective import Objective
from glmkit.solvers.programs import deepest_point


@dataclass(frozen=True)
class Starts:
    objective: Objective
    gram: Array
    has_intercept: bool

    def __iter__(self) -> Iterator[Array]:
        """Candidates, the best bet first. Later ones are worked out only if they are asked for."""
        objective = self.objective
        centre = self._centre  # a pass of its own, which must not begin inside another
        if self.constant is not None:
            yield np.multiply.outer(self._intercept(), self.constant).ravel()
        if not objective.outputs:
            yield self._project(self._working_response)
            yield self._project(lambda rows: centre - _offset(rows))
        yield np.zeros(objective.n_coef)
        if objective.is_bounded:
            yield from self._feasible()

    @cached_property
    def constant(self) -> Array | None:
        """The coefficients that give 1 on every row, if the design spans a constant."""
        if self.has_intercept:
            return np.eye(1, self.objective.basis.rank).ravel()
        basis, coef = self.objective.basis, self._project(Rows.ones)
        miss = self.objective.rows.sum(
            lambda rows: Extent.of(np.abs(basis.prepare(rows.matrix).dot(basis.expand(coef)) - 1))
        )
        return coef if miss.high < 1e-8 else None

    @cached_property
    def _summary(self) -> tuple[Array, float, Extent]:
        """The response's mean, kept inside the valid range; the offset's mean and range."""
        family, link = self.objective.family, self.objective.link

        def summarise(rows: Rows) -> tuple[object, ...]:
            y, offset, weights = family._modelled(rows.y), _offset(rows), rows.weigh(rows.ones())
            return (
                weights @ y,
                weights @ np.abs(y),
                weights @ offset,
                weights.sum(),
                Extent.of(offset),
            )

        total, size, offset, weight, offsets = self.objective.rows.sum(summarise)
        mean, size = np.asarray(total / weight), size / weight
        low, high = family._means(link)
        if self.objective.outputs:
            mean = np.where(mean > 0, mean, 0.01)
        elif not low < mean < high or not np.isfinite(link(mean)):
            mean = np.asarray(
                (low + high) / 2 if high < np.inf else max(float(mean), low, 0) + (size or 0.5)
            )
        if not self.objective.outputs and size:
            self._check_scale(mean, size)
        family._check_pieces(mean)
        return mean, offset / weight, offsets

    def _check_scale(self, mean: Array, size: float) -> None:
        """Deviances and weights that underflow would give wrong errors without a sign."""
        family, link = self.objective.family, self.objective.link
        roots = np.abs(np.append(size, link.slope(link(mean)))) / family._deviation(mean)
        if ((roots < 1e-145) | (roots > 1e145)).any():
            raise DataError(
                f"The response's values are about {size:.0e}, a size at which this model's "
                "deviance or weights are beyond floating point. Rescale the column."
            )

    @property
    def _centre(self) -> Array:
        return self.objective.link(self._summary[0])

    def _intercept(self) -> Array:
        """The intercept-only fit, with the offset."""
        _, typical, offsets = self._summary
        if offsets.low == offsets.high:
            return self._centre - offsets.low
        low, high = self.objective.bounds
        rows = self.objective.rows.map(_only_intercept)
        alone = replace(self.objective, rows=rows, basis=Basis(1), sizes=np.ones(1))
        midway = (low - offsets.low + high - offsets.high) / 2
        shifts = (typical, offsets.high, offsets.low)
        for guess in (*(float(self._centre) - shift for shift in shifts), midway):
            if np.isfinite(guess) and (point := alone.evaluate(np.array([guess]))) is not None:
                return np.asarray(newton(alone, point, Settings(tol=0.03, max_iter=60)).theta[0])
        return self._centre - typical

    def _working_response(self, rows: Rows) -> Array:
        family, link = self.objective.family, self.objective.link
        y = family._modelled(rows.y)
        target = link(y)
        target = np.where(np.isfinite(target), target, link((y + self._summary[0]) / 2))
        return np.where(np.isfinite(target), target, self._centre) - _offset(rows)

    def _project(self, target: Callable[[Rows], Array]) -> Array:
        """Least squares of a value per row on the working columns."""
        basis = self.objective.basis
        product, count = self.objective.rows.sum(
            lambda rows: (basis.prepare(rows.matrix).tdot(target(rows)), len(rows))
        )
        factor = Cholesky.of(self.gram)
        assert factor is not None
        return factor.solve(basis.reduce(product) / count)

    def _feasible(self) -> Iterator[Array]:
        """Coefficients with a valid mean on every row, by linear programs on the worst rows."""
        objective = self.objective
        low, high = objective.bounds
        depth = min(abs(float(self._centre) - low), abs(high - float(self._centre)))
        theta: Array | None = np.zeros(objective.n_coef)
        worst: list[tuple[sparse.csr_array, Array]] = []

        def outside(rows: Rows) -> list[tuple[sparse.csr_array, Array]]:
            assert theta is not None
            linear = objective.linear(rows, theta)[1]
            gap = np.minimum(linear - low, high - linear)
            chosen = np.argsort(gap)[: min(200, int((gap <= 0).sum()))]
            part = rows.take(chosen)
            return [(objective.basis.to_sparse(part.matrix), _offset(part))] if len(part) else []

        for _ in range(30):
            if theta is None:
                return
            if not (found := objective.rows.sum(outside)):
                yield theta
                return
            worst += found
            matrix = sparse.vstack([part for part, _ in worst]) @ sparse.diags_array(
                1 / objective.sizes
            )
            offset = np.concatenate([offset for _, offset in worst])
            theta = deepest_point(matrix, (low - offset) / depth, (high - offset) / depth)
            theta = None if theta is None else theta * depth / objective.sizes


def _offset(rows: Rows) -> Array:
    return np.zeros(len(rows)) if rows.offset is None else rows.offset


def _only_intercept(rows: Rows) -> Rows:
    return replace(rows, matrix=CodedMatrix(rows.ones()[None], np.zeros(1, dtype=np.intp), (), 1))
