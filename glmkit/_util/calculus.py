"""Numerical derivatives for users' families and links, and the tails of Stirling's series."""

from collections.abc import Callable

import numpy as np
from scipy import special

from glmkit._util.arrays import Array, quiet

_EPS = np.finfo(float).eps


@quiet
def derivative(function: Callable[[Array], Array], x: Array, order: int = 1) -> Array:
    """The first or second derivative, by extrapolated central differences.

    The function's domain is unknown, so each element takes the best of a ladder of steps.
    """
    x = np.asarray(x, dtype=float)
    centre = function(x)
    step = np.maximum(np.abs(x), 1.0) / 4
    best, best_error = np.full(x.shape, np.nan), np.full(x.shape, np.inf)
    coarse = refined = rougher = best
    for _ in range(60):
        above, below = function(x + step), function(x - step)
        fine = (
            (above - below) / (2 * step) if order == 1 else (above + below - 2 * centre) / step**2
        )
        finer = fine + (fine - coarse) / 3
        estimate = finer + (finer - refined) / 15
        noise = 4 * _EPS * (np.abs(above) + np.abs(below) + np.abs(x * fine) * (order == 1))
        noise = noise / step**order
        error = np.abs(estimate - rougher) + noise
        better = error < best_error
        best, best_error = np.where(better, estimate, best), np.where(better, error, best_error)
        if np.all((noise >= best_error) | (best_error <= 1e-13 * np.abs(best)) | np.isnan(centre)):
            break
        coarse, refined, rougher, step = fine, finer, estimate, step / 2
    return np.where(np.isfinite(centre), best, np.nan)


def _tail(x: Array, direct: Callable[[Array], Array], series: Callable[[Array], Array]) -> Array:
    x = np.asarray(x, dtype=float)
    return np.where(x > 30, series(1 / np.maximum(x, 30)), direct(np.minimum(x, 30)))


def log_gamma_tail(x: Array) -> Array:
    """log Γ(x) less (x − ½)·log x − x + ½·log 2π, without the cancellation at large x."""
    return _tail(
        x,
        lambda x: special.gammaln(x) - (x - 0.5) * np.log(x) + x - 0.5 * np.log(2 * np.pi),
        lambda u: u * np.polyval([-1 / 1680, 1 / 1260, -1 / 360, 1 / 12], u * u),
    )


def digamma_tail(x: Array) -> Array:
    """log x − ψ(x)."""
    return _tail(
        x,
        lambda x: np.log(x) - special.digamma(x),
        lambda u: u / 2 + np.polyval([-1 / 240, 1 / 252, -1 / 120, 1 / 12, 0], u * u),
    )


def trigamma_tail(x: Array) -> Array:
    """ψ′(x) − 1/x."""
    return _tail(
        x,
        lambda x: special.zeta(2, x) - 1 / x,
        lambda u: u * u / 2 + u * np.polyval([-1 / 30, 1 / 42, -1 / 30, 1 / 6, 0], u * u),
    )


def log_ratio(y: Array, mu: Array) -> Array:
    """log(y/μ), accurate both when y is close to μ and when it is far below."""
    excess = (y - mu) / mu
    return np.where(excess > -0.5, np.log1p(excess), np.log(y / mu))
