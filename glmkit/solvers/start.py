"""Where the iteration starts, so that the user never has to say."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy import sparse

from glmkit._util.arrays import Array
from glmkit.likelihoods.base import Start
from glmkit.linalg.basis import Basis
from glmkit.linalg.blocks import Extent
from glmkit.linalg.cholesky import Cholesky
from glmkit.linalg.coded import CodedMatrix
from glmkit.linalg.rows import MAIN, Rows
from glmkit.linalg.stack import Stack
from glmkit.solvers.irls import irls
from glmkit.solvers.linear_programs import deepest_point
from glmkit.solvers.objective import Objective
from glmkit.solvers.rank import Rank
from glmkit.solvers.stopping import Control, SolverResult

# A design spans a constant if least squares misses 1 by less than this on every row.
_SPANS_CONSTANT = 1e-8
_ROUGH_INTERCEPT = Control(tol=0.03, max_iter=60)
# Each round of the search for a valid start adds this many of a block's worst rows.
_WORST_ROWS = 200


@dataclass(frozen=True)
class Starts:
    objective: Objective
    ranks: Mapping[str, Rank]
    #: The parts whose first working column is an intercept.
    intercepts: frozenset[str]
    #: The parts that have an offset.
    offsets: frozenset[str]
    #: The rough fit of the likelihood's `simpler` one.
    simpler: SolverResult | None = None

    def __iter__(self) -> Iterator[Array]:
        """Candidates, the best bet first. Later ones are worked out only if they are asked for."""
        first = self._starts[0]
        if self.simpler is not None or self.objective.likelihood.response_kind.is_vector:
            yield from map(self._assemble, self._starts)
        else:
            if self.main_constant is not None:
                yield from map(self._assemble, self._starts)
            centre = float(np.asarray(first[MAIN])[0])
            yield self._assemble({**first, MAIN: partial(self._working_response, centre)})
            yield self._assemble({**first, MAIN: lambda rows: centre * rows.ones()})
            yield self.with_main(0.0)
            if self.objective.likelihood.is_bounded:
                yield from self._feasible(centre)

    def with_main(self, main: Array | float) -> Array:
        """The first candidate, with other coefficients for the main part."""
        coef = self._assemble({**self._starts[0], MAIN: []})
        coef[self.objective.stack.span(MAIN)] = main
        return coef

    @cached_property
    def main_constant(self) -> Array | None:
        """The coefficients that give 1 on every row, if the main design spans a constant."""
        basis = self.objective.stack.bases[MAIN]
        if MAIN in self.intercepts:
            return np.eye(1, basis.rank).ravel()
        coef = self._project(MAIN, Rows.ones)

        def misses(rows: Rows) -> Extent:
            return Extent.of(np.abs(basis.prepare(rows.matrices[MAIN]).dot(basis.expand(coef)) - 1))

        return coef if self.objective.rows.sum(misses).high < _SPANS_CONSTANT else None

    @cached_property
    def _starts(self) -> list[Start]:
        likelihood, simpler = self.objective.likelihood, self.simpler

        def moments(rows: Rows) -> object:
            linear = [] if simpler is None else simpler.objective.linear(rows, simpler.coef)[1]
            return likelihood.moments(rows, linear)

        return list(likelihood.starts(self.objective.rows.sum(moments)))

    def _assemble(self, start: Start) -> Array:
        stack = self.objective.stack
        coef = np.zeros(stack.size)
        if self.simpler is not None:
            theirs = self.simpler.objective.stack
            own = stack.only(theirs.predictors)
            coef[stack.positions(list(own.members))] = own.from_design(
                theirs.to_design(self.simpler.coef)
            )
        for part, values in start.items():
            if callable(values):
                coef[stack.span(part)] = self._project(part, partial(_less_offset, values, part))
            elif np.any(values) or (values and part in self.offsets):
                coef[stack.span(part)] = self._constants(part, values)
        return coef

    def _constants(self, part: str, values: Sequence[float]) -> Array:
        """Coefficients that bring a part's predictors near these values on every row."""
        has_offset = part in self.offsets
        constant = self.main_constant if part == MAIN else None
        if part in self.intercepts:
            constant = np.eye(1, self.objective.stack.bases[part].rank).ravel()
        if not has_offset:
            constant = self._project(part, Rows.ones) if constant is None else constant
            return np.multiply.outer(values, constant).ravel()
        if constant is None or len(self.objective.stack.predictors) > 1:
            return self._project(part, lambda rows: values[0] - rows.offset(part))
        return self._intercept_with_offset(values[0]) * constant

    def _intercept_with_offset(self, centre: float) -> float:
        """The fit of an intercept alone."""

        def summarise(rows: Rows) -> tuple[float, float, Extent]:
            offset, weights = rows.offset(MAIN), rows.total_weights
            return float(weights @ offset), weights.sum(), Extent.of(offset)

        total, weight, offsets = self.objective.rows.sum(summarise)
        low, high = self.objective.likelihood.bounds
        rows = self.objective.rows.map(_only_intercept)
        alone = replace(
            self.objective, rows=rows, stack=Stack((MAIN,), {MAIN: Basis(1)}), sizes=np.ones(1)
        )
        midway = (low - offsets.low + high - offsets.high) / 2
        for guess in (centre - total / weight, centre - offsets.high, centre - offsets.low, midway):
            if np.isfinite(guess) and (current := alone.evaluate(np.array([guess]))) is not None:
                return float(irls(alone, current, _ROUGH_INTERCEPT).coef[0])
        return float(centre - total / weight)

    def _working_response(self, centre: float, rows: Rows) -> Array:
        """The link of y, moved towards the mean where that is not finite."""
        link, y = self.objective.likelihood.link, self.objective.likelihood.modelled(rows.y)
        target = link(y)
        halfway = link((y + link.inverse(np.asarray(centre))) / 2)
        target = np.where(np.isfinite(target), target, halfway)
        return np.where(np.isfinite(target), target, centre)

    def _project(self, part: str, target: Callable[[Rows], Array]) -> Array:
        """Least squares of a value for each row on a part's working columns."""
        basis, likelihood = self.objective.stack.bases[part], self.objective.likelihood

        def products(rows: Rows) -> tuple[Array, int]:
            values = target(rows) * likelihood.informative(part, rows)
            return basis.prepare(rows.matrices[part]).tdot(values), len(rows)

        product, count = self.objective.rows.sum(products)
        factor = Cholesky.of(self.ranks[part].gram)
        assert factor is not None
        return factor.solve(basis.reduce(product) / count)

    def _feasible(self, centre: float) -> Iterator[Array]:
        """Coefficients with a valid mean on every row, by linear programs on the worst rows."""
        objective = self.objective
        low, high = objective.likelihood.bounds
        basis, sizes = objective.stack.bases[MAIN], objective.sizes[objective.stack.span(MAIN)]
        depth = min(abs(centre - low), abs(high - centre))
        coef = self.with_main(0.0)
        worst: list[tuple[sparse.csr_array, Array]] = []

        def outside(rows: Rows) -> list[tuple[sparse.csr_array, Array]]:
            linear = objective.linear(rows, coef)[1][0]
            gap = np.minimum(linear - low, high - linear)
            part = rows.take(np.argsort(gap)[: min(_WORST_ROWS, int((gap <= 0).sum()))])
            return [(basis.to_sparse(part.matrices[MAIN]), part.offset(MAIN))] if len(part) else []

        for _ in range(30):
            if not (found := objective.rows.sum(outside)):
                yield coef
                return
            worst += found
            matrix = sparse.vstack([part for part, _ in worst]) @ sparse.diags_array(1 / sizes)
            offset = np.concatenate([offset for _, offset in worst])
            point = deepest_point(matrix, (low - offset) / depth, (high - offset) / depth)
            if point is None:
                return
            coef = self.with_main(point * depth / sizes)


def _less_offset(target: Callable[[Rows], Array], part: str, rows: Rows) -> Array:
    return target(rows) - rows.offset(part)


def _only_intercept(rows: Rows) -> Rows:
    return replace(rows, matrices={MAIN: CodedMatrix.ones(len(rows))})
