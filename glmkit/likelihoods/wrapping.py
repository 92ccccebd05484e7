"""A likelihood that is built on another."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from glmkit.families.base import ExponentialFamily
from glmkit.likelihoods.base import Likelihood
from glmkit.likelihoods.means import Quantity
from glmkit.linalg.rows import Rows
from glmkit.links import Link


@dataclass(frozen=True, eq=False)
class Wrapping(Likelihood):
    """It answers as `inner` does, until a subclass says otherwise."""

    inner: Likelihood

    is_inverse_link = False

    @property
    def has_soft_limits(self) -> bool:  # type: ignore[override]
        return self.inner.has_soft_limits

    @property
    def predictors(self) -> tuple[str, ...]:
        return self.inner.predictors

    @property
    def links(self) -> dict[str, Link]:
        return self.inner.links

    @property
    def quantities(self) -> dict[str, Quantity]:
        return self.inner.quantities

    @property
    def simpler(self) -> Likelihood | None:
        return self._around(self.inner.simpler)

    def without(self, parts: Collection[str]) -> Likelihood | None:
        return self._around(self.inner.without(parts))

    def family_at(self, constants: Mapping[str, float]) -> ExponentialFamily:
        return self.inner.family_at(constants)

    def saturated(self, rows: Rows, dispersion: float) -> float:
        return self.inner.saturated(rows, dispersion)

    def _around(self, inner: Likelihood | None) -> Likelihood | None:
        return None if inner is None else replace(self, family=inner.family, inner=inner)
