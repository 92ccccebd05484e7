"""Quantiles of a new response, allowing for the uncertainty of the coefficients."""

import numpy as np
from scipy import special

from glmkit._util.arrays import Array
from glmkit.links import Identity
from glmkit.model.model import Model


def _quadrature(ratio: float) -> tuple[Array, Array]:
    """Standard normal nodes, closer together than the noise, which is 1/ratio wide."""
    if ratio < 0.2:
        return np.polynomial.hermite_e.hermegauss(5)
    nodes = np.linspace(-7, 7, int(min(20 * (ratio + 1), 401)))
    return nodes, np.exp(-(nodes**2) / 2)


def prediction_limits(
    model: Model, linear: Array, error: Array, dispersion: Array, alpha: float
) -> Array:
    """Invert the family's distribution function, averaged over a normal linear predictor.

    The tail is narrowed from z to t, which makes the Gaussian linear model's interval exact.
    """
    family, link = model.family, model.link
    mean = link.inverse(linear)
    noise = np.sqrt(dispersion) * family._deviation(mean)
    drift = np.abs(link.slope(linear)) * error
    if isinstance(link, Identity) and family._is_canonical(link):  # a sum of two normals
        return mean[:, None] + np.outer(np.hypot(noise, drift), [-1, 1]) * model.critical(alpha)
    nodes, chances = _quadrature(float(np.nanmax(np.append(drift / noise, 0.0))))
    low, high = family._bounds(link)
    inside = np.clip(
        linear[:, None] + error[:, None] * nodes,
        low + 1e-12 * error[:, None],
        high - 1e-12 * error[:, None],
    )
    means = link.inverse(inside)

    def cdf(y: Array) -> Array:
        return np.asarray(
            family.cdf(y[:, None], means, dispersion[:, None]) @ chances / chances.sum()
        )

    tail = special.ndtr(-model.critical(alpha))
    grain = {"count": np.ones_like(mean), "binary": dispersion}.get(family._outcome)
    limits = []
    for share in (tail, 1 - tail):
        below, above, reach = mean.copy(), mean.copy(), noise + drift
        for _ in range(200):
            too_high, too_low = cdf(below) >= share, cdf(above) < share
            if not (too_high | too_low).any():
                break
            below, above, reach = below - reach * too_high, above + reach * too_low, 2 * reach
        for _ in range(40):
            middle = (below + above) / 2
            reached = cdf(middle) >= share
            below, above = np.where(reached, below, middle), np.where(reached, middle, above)
            if grain is not None and not (above - below > 0.25 * grain).any():
                break
        if grain is not None:
            above = np.floor(above / grain + 1e-7) * grain
        elif family.mean_range[0] == 0:
            above = np.where(cdf(np.zeros_like(mean)) >= share, 0.0, above)
        limits.append(
            np.where((linear > low) & (linear < high) & np.isfinite(noise + drift), above, np.nan)
        )
    return np.column_stack(limits)
