"""Whether the density of a family that the user wrote sums to 1."""

from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np

from glmkit._util.arrays import Array
from glmkit.linalg.blocks import Extent
from glmkit.linalg.rows import Rows
from glmkit.model.findings import Finding
from glmkit.model.state import FitState

_TOLERANCE = 1e-3
_MOST_TERMS = 1_000_000


def density_findings(fit: FitState) -> Iterator[Finding]:
    """The pieces do not say what the support is, so any usual one that gives 1 will do."""
    family, dispersion = fit.model.family, fit.model.dispersion
    if family.is_standard or not family.has_density or not dispersion > 0:
        return

    def summarise(rows: Rows) -> tuple[Array, Extent]:
        is_fraction = rows.y != np.rint(rows.y)
        sums = [
            family.modelled(rows.y).sum(),
            len(rows),
            is_fraction.sum(),
            rows.trials is not None,
        ]
        return np.array(sums, dtype=float), Extent.of(rows.y)

    (total, count, fractions, has_trials), seen = fit.rows().rows.sum(summarise)
    eta = family.eta(np.array([total / count]))

    def density(y: Array) -> Array:
        log = family.log_b(y, dispersion) + (eta * family.T(y) - family.a(eta)) / dispersion
        return np.where(np.isnan(log), 0.0, np.exp(log))

    if (
        has_trials
        or not np.isfinite(eta).all()
        or (not fractions and seen.high > _MOST_TERMS / 100)
    ):
        return
    totals = []
    if not fractions:
        terms = density(np.arange(min(seen.low, 0.0), 100 * (seen.high + 10)))
        totals += [terms[first:].sum() for first in (0, 1, int(max(seen.low, 0)))]
        totals.append(terms[: int(seen.high) + 1].sum())
    if not any(abs(total - 1) < _TOLERANCE for total in totals):
        totals += _integrals(density, seen)
    if not any(abs(total - 1) < _TOLERANCE for total in totals):
        nearest = min(totals, key=lambda total: abs(np.nan_to_num(np.log(total), nan=np.inf)))
        yield Finding(
            "density does not sum to 1",
            "serious",
            f"The density of {family.title} sums to {nearest:.4g}, not 1, so its log-likelihood, "
            "AIC and BIC are wrong. The estimates do not depend on b().",
            "Correct b(), and let it be 0 outside the support.",
        )


def _integrals(density: Callable[[Array], Array], seen: Extent) -> list[float]:
    """Over (0, ∞), the whole line, (0, 1) and (1, ∞), and up from the least response."""
    from scipy.integrate import quad

    def at(y: float) -> float:
        return float(density(np.array([y]))[0])

    width = (seen.high - seen.low) or 1.0
    around = np.linspace(seen.low - width, seen.high + width, 25)
    edges = np.unique(
        [-np.inf, 0.0, 1.0, seen.low, *around, *(seen.high + width * 4.0 ** np.arange(8)), np.inf]
    )
    pieces = np.array([quad(at, low, high, full_output=True)[0] for low, high in pairwise(edges)])
    ranges = [(0, np.inf), (-np.inf, np.inf), (0, 1), (1, np.inf), (seen.low, np.inf)]
    return [float(pieces[(edges[:-1] >= low) & (edges[1:] <= high)].sum()) for low, high in ranges]
