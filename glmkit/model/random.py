"""The estimated random effects: their covariances, each level's value, and how well it is known."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from glmkit._util.arrays import Array
from glmkit.formula.random import Grouping
from glmkit.linalg.bordered import Bordered, Component, Factored, RowVariances, times
from glmkit.linalg.coded import CodedMatrix
from glmkit.linalg.whitening import by_component, whitened


def components_of(groupings: Sequence[Grouping]) -> Iterator[tuple[Grouping, slice, Component]]:
    """Each run of correlated columns, in the order of the effects."""
    start = 0
    for grouping in groupings:
        for block in grouping.blocks:
            component = Component(start, block.stop - block.start, len(grouping.groups))
            yield grouping, block, component
            start = component.span.stop


@dataclass(frozen=True)
class RandomEffects:
    """The tuples have an entry for each component."""

    components: tuple[Component, ...]
    #: In the units of the formula's columns.
    effects: Array
    #: The working columns are the formula's times this. The next three are of the working ones.
    whitenings: tuple[Array, ...]
    #: A square root of the covariance.
    roots: tuple[Array, ...]
    #: ZᵀWZ, and ZᵀWX for the model's working coefficients.
    information: Bordered
    crossed: Array
    effective_df: tuple[float, ...]
    #: Along independent changes of the variance parameters, each one standard error long: the
    #: slopes of each covariance, and that of log φ where it is a constant.
    slopes: tuple[Array, ...]
    dispersion_slopes: Array

    @cached_property
    def covariances(self) -> list[Array]:
        return [root @ root.T for root in self._own_roots]

    def ranks(self) -> list[int]:
        """In how many directions each component's effects vary."""
        return [int(root.any(axis=0).sum()) for root in self.roots]

    def errors(self) -> Array:
        """Of each effect, if the coefficients and the covariances were known, as lme4 has it."""
        variances = (
            np.einsum("ij,ljk,ik->il", root, self._factor.inverse_blocks(component), root).ravel()
            for component, root in zip(self.components, self._own_roots, strict=True)
        )
        return np.concatenate(list(map(np.sqrt, variances)))

    def variances(self, grouped: CodedMatrix) -> Array:
        """Of each row's Z·b, given the coefficients."""
        return self._variances(*whitened(grouped, self.components, self.whitenings, self._lead))

    def solve(self, right: Array) -> Array:
        """(ZᵀWZ + Σ⁻¹)⁻¹·right, for the working columns."""
        inner = times(self.components, [root.T for root in self.roots], right)
        return times(self.components, self.roots, self._factor.solve(inner))

    def to_working(self, slopes: Array) -> Array:
        """From slopes in `effects` to slopes in the working effects."""
        return times(self.components, [whitening.T for whitening in self.whitenings], slopes)

    def on_rows(self, grouped: CodedMatrix) -> tuple[Array, Array]:
        """The variance of each row's Z·b given the coefficients, and its slopes in them.

        A level that the model never saw has the variance of the whole population of levels.
        """
        lead, others = whitened(grouped, self.components, self.whitenings, self._lead)
        variances = self._variances(lead, others) + self.unseen(grouped, self.covariances)
        slopes = lead.dot(self._following[: lead.width]) + others.dot(self._following[lead.width :])
        return variances, slopes

    def unseen(self, grouped: CodedMatrix, squares: Sequence[Array]) -> Array:
        """zᵀSz, summed over the components whose level is new. S may have a further first axis."""
        pairs = zip(by_component(grouped, self.components), squares, strict=True)
        terms = (
            np.einsum("in,...ij,jn->...n", values, square, values) * (blocks[0].codes == 0)
            for (blocks, values), square in pairs
        )
        return np.asarray(sum(terms))

    @property
    def _lead(self) -> int:
        return int(self.information.blocks.shape[1])

    @property
    def _own_roots(self) -> list[Array]:
        return [left @ right for left, right in zip(self.whitenings, self.roots, strict=True)]

    @cached_property
    def _factor(self) -> Factored:
        if (factor := self.information.factor(self.components, self.roots)) is None:
            raise ValueError("the information of its random effects is not positive definite")
        return factor

    @cached_property
    def _variances(self) -> RowVariances:
        return self._factor.row_variances()

    @cached_property
    def _following(self) -> Array:
        """How the working effects move with each coefficient."""
        return -self.solve(self.crossed)
