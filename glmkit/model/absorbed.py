"""The estimated effects of absorbed factors, and how they follow the coefficients."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from glmkit._util import limits
from glmkit._util.arrays import Array
from glmkit.errors import LimitError
from glmkit.linalg.bordered import Bordered, Component, RowVariances
from glmkit.linalg.cholesky import dependent_columns
from glmkit.linalg.coded import CodedMatrix
from glmkit.linalg.levels import LevelSystem, LevelTables

#: A separated row's rate is at least 1, and a null vector's entries are about 1. This is error.
NEGLIGIBLE = 1e-6
# The deviation of a prior that floating point cannot tell from a flat one.
_FLAT = 1e100
# A level that keeps under this share of its weight, beside the earlier ones, is redundant.
_REDUNDANT = 1e-9


@dataclass(frozen=True)
class AbsorbedEffects:
    """Each array has an entry for every level, factor after factor.

    The effects of each factor average 0, under the working weights. The model's intercept, which
    the table does not show, is the average that was taken out.
    """

    sizes: Sequence[int]
    effects: Array
    #: Under separation, the effects are the limit of effects + t·direction.
    direction: Array | None
    #: Of the working columns after the intercept on the dummies, with axes (level, column).
    regression: Array
    #: A change of the effects that, with its change of the coefficients, no fitted row sees.
    null: Array
    null_coef: Array
    #: How many effects can be told apart, and whether that is exact or an upper bound.
    rank: int
    is_rank_exact: bool
    #: Which levels have fitted rows, and which of those fit one row exactly.
    is_used: Array
    is_singleton: Array
    #: DᵀWD. It is kept if it is small enough to invert.
    tables: LevelTables | None

    def split(self, values: Array) -> list[Array]:
        """By factor."""
        return np.split(values, np.cumsum(self.sizes)[:-1])

    def singletons(self, dummies: CodedMatrix) -> Array:
        """Which rows an effect of their own fits exactly."""
        return np.asarray(dummies.dot(self.is_singleton.astype(float)) > 0)

    def variances(self, dummies: CodedMatrix) -> Array:
        """dᵀ(DᵀWD)⁻¹d for each row's dummies d, less the share that the intercept has of it."""
        if self.tables is None:
            raise LimitError(
                f"Beside the largest factor, {sum(self.sizes[1:]):,} levels are absorbed; for the "
                f"intervals and leverages of single rows, the limit is {limits.CROSSED_EFFECTS:,}. "
                "effect() and marginal_effects() still have theirs."
            )
        kept, variances = self._inverse
        lead, *others = dummies.categorical
        rest = CodedMatrix.of_codes(others, len(dummies)).select(kept)
        found = variances(CodedMatrix.of_codes([lead], len(dummies)), rest)
        is_known = np.all([block.codes > 0 for block in dummies.categorical], axis=0)
        return np.where(is_known, found - 1 / self.tables.diagonal[: self.sizes[0]].sum(), np.nan)

    @cached_property
    def _inverse(self) -> tuple[Array, RowVariances]:
        """Without the redundant levels, the dummies are random effects with a flat prior."""
        assert self.tables is not None
        lead, border = self.tables.diagonal[: self.sizes[0]], self.tables.border
        rest = LevelSystem(self.tables, self.sizes).rest.toarray()
        eliminated = sparse.diags_array(1 / np.where(lead > 0, lead, 1.0)) @ border
        left = rest - (border.T @ eliminated).toarray()
        is_free = left.diagonal() > _REDUNDANT * rest.diagonal()
        redundant = dependent_columns(left * np.outer(is_free, is_free), _REDUNDANT)[0]
        kept = np.delete(np.arange(len(rest)), redundant)
        information = Bordered.of(lead[:, None, None], [border[:, kept]], rest[np.ix_(kept, kept)])
        factor = information.factor([Component(0, 1, len(lead))], [np.array([[_FLAT]])])
        assert factor is not None
        return kept, factor.row_variances()
