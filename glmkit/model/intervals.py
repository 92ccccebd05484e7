"""Intervals for a prediction: of the mean, and of a new response."""

from dataclasses import replace

import numpy as np
from scipy import special

from glmkit._util.arrays import Array
from glmkit.likelihoods.distribution import Distribution
from glmkit.likelihoods.means import Linear
from glmkit.linalg.rows import GROUPED, MAIN
from glmkit.linalg.stack import Matrices
from glmkit.links import Log, Logit
from glmkit.model.model import Model, degrees_of_freedom

# Keeps a node strictly inside the valid region, as a share of its standard error.
_INSIDE = 1e-12
# A limit this near a whole number of steps is on it.
_ON_GRID = 1e-7


def critical_values(
    model: Model, matrices: Matrices, spread: Array, alpha: float, noise: Array | float = 0.0
) -> Array:
    """For each row. `noise` is the variance of a new response around its mean.

    The degrees of freedom are Satterthwaite's. A row's variance comes from the coefficients, from
    the groups in which it is new, and from its own effects, which are about as uncertain as φ is.
    """
    if model.covariance_slopes is None:
        return np.full(len(spread), model.critical(alpha))

    def variances(covariance: Array) -> Array:
        return replace(model, covariance=covariance).spread(matrices)[:, 0, 0]

    of_effects = variances(np.zeros_like(model.covariance))
    slopes = np.array([variances(each) - of_effects for each in model.covariance_slopes])
    if (random := model.random) is not None and GROUPED in matrices:
        own = of_effects - random.unseen(matrices[GROUPED], random.covariances)
        slopes += random.unseen(matrices[GROUPED], random.slopes)
        slopes += random.dispersion_slopes[:, None] * (own + noise)
    df = degrees_of_freedom(spread[:, 0, 0] + noise, slopes, model.df)
    return np.asarray(model.critical(alpha, df))


def part_limits(
    model: Model, part: str, linear: Linear, spread: Array, critical: Array
) -> list[Array]:
    """Of a part's linear predictors, with a column for each. `spread` is their covariance."""
    members = model.stack.members[part]
    centre = np.column_stack([linear.values[a] for a in members])
    margin = critical[:, None] * np.sqrt(np.abs(spread[:, members, members]))
    margin[~np.isfinite(np.column_stack([linear.limit(a) for a in members]))] = np.nan
    return [centre - margin, centre + margin]


def on_response_scale(model: Model, part: str, ends: list[Array]) -> list[Array]:
    """A part's limits through its inverse link."""
    if part == MAIN:
        ends = [np.clip(end, *model.mean_model.bounds) for end in ends]
    return list(np.sort([model.mean_model.links[part].inverse(end) for end in ends], axis=0))


def mean_limits(model: Model, linear: Linear, spread: Array, critical: Array) -> list[Array]:
    """Of a mean that draws on several predictors: the delta method, on its logit or its log."""
    mean = model.mean_model.mean(linear).reshape(len(spread), -1)
    scale = Logit() if model.mean_model.mean_range[1] == 1 else Log()
    jacobian, centre = model.mean_model.mean_jacobian(linear), scale(mean)
    error = np.sqrt(np.einsum("nja,nab,njb->nj", jacobian, spread, jacobian)) / scale.slope(centre)
    return [scale.inverse(centre + side * critical[:, None] * error) for side in (-1, 1)]


def prediction_limits(
    model: Model, linear: Linear, spread: Array, dispersion: Array, critical: Array
) -> list[Array]:
    """Invert the distribution function, averaged over the uncertainty of the mean.

    The tail is narrowed from z to t, which makes the Gaussian linear model's interval exact.
    """
    likelihood = model.likelihood
    fitted = likelihood.distribution(linear, dispersion)
    mean, noise = fitted.mean, fitted.standard_deviation
    gradient = likelihood.mean_jacobian(linear)[:, 0]
    # How the predictors go with the mean when it is one standard error out.
    shift = np.einsum("nab,nb->na", spread, gradient) * (gradient != 0)
    error = np.sqrt(np.abs((shift * gradient).sum(axis=1)))
    shift = np.nan_to_num(shift / error[:, None])
    if likelihood.is_linear:
        return [mean + side * critical * np.hypot(noise, error) for side in (-1, 1)]
    nodes, chances = _quadrature(float(np.nanmax(np.append(error / noise, 0.0))))
    moved = [value + np.outer(nodes, shift[:, a]) for a, value in enumerate(linear.values)]
    low, high = likelihood.bounds
    inset = _INSIDE * np.abs(shift[:, 0])
    moved[0] = np.clip(moved[0], low + inset, high - inset)
    mixture = likelihood.distribution(Linear(moved, linear.rates), dispersion)
    grain = model.response.grain(dispersion)
    tail = special.ndtr(-critical)
    # A mean that draws on several predictors can be ordinary though the first is infinite.
    is_known = linear.is_finite() | (not likelihood.is_inverse_link)
    is_valid = ~model.is_outside(linear) & is_known & np.isfinite(noise + error)
    limits = []
    for share in (tail, 1 - tail):
        limit = _quantile(mixture, chances / chances.sum(), share, mean, noise + error, grain)
        if grain is None and likelihood.mean_range[0] == 0:  # there may be a mass at 0
            limit = np.where(chances @ mixture.cdf(0 * mean) >= share * chances.sum(), 0.0, limit)
        limits.append(np.where(is_valid, limit, np.nan))
    return limits


def _quadrature(ratio: float) -> tuple[Array, Array]:
    """Standard normal nodes, closer together than the noise, which is 1/ratio wide."""
    if ratio < 0.2:
        return np.polynomial.hermite_e.hermegauss(5)
    nodes = np.linspace(-7, 7, int(min(20 * (ratio + 1), 401)))
    return nodes, np.exp(-(nodes**2) / 2)


def _quantile(
    mixture: Distribution,
    chances: Array,
    share: Array,
    mean: Array,
    reach: Array,
    grain: Array | None,
) -> Array:
    """Bracket it by doubling, then bisect."""
    below = above = mean
    for _ in range(200):
        too_high = chances @ mixture.cdf(below) >= share
        too_low = chances @ mixture.cdf(above) < share
        if not ((too_high | too_low) & (reach > 0)).any():
            break
        below, above, reach = below - reach * too_high, above + reach * too_low, 2 * reach
    for _ in range(40):
        middle = (below + above) / 2
        reached = chances @ mixture.cdf(middle) >= share
        below, above = np.where(reached, below, middle), np.where(reached, middle, above)
        if grain is not None and not (above - below > grain / 4).any():
            break
    return above if grain is None else np.floor(above / grain + _ON_GRID) * grain
