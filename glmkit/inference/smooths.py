"""Effective degrees of freedom, and Wood's test that a smooth is 0 (Biometrika 100, 2013)."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import special

from glmkit._util.arrays import Array
from glmkit.formula.design import Curve
from glmkit.linalg.rows import MAIN
from glmkit.model.model import Model, Smoothness
from glmkit.model.random import components_of

# An eigenvalue under this share of the largest is rounding error, as is a fraction of a df.
_ROUNDING = 1e-14
_WHOLE = 1e-8
_NODES = 64


def effective_df(model: Model) -> pd.Series:
    """By term, with a row for each curve and for each group. A plain term has its columns."""
    found: dict[str, float] = {}
    curves = list(zip(model.spec.design.curves, model.smoothness, strict=True))
    for section in model.sections.each:
        prefix = "" if section.part == MAIN else f"{section.part}: "
        if section.design is None:
            found[section.part] = len(section.rows)
            continue
        for term, columns in section.design.layout.spans.items():
            name = prefix + (":".join(term) or "Intercept")
            if section.design.is_smooth(term):
                found |= {c.name: each.effective_df for c, each in curves if c.term == term}
            elif rows := section.rows_of(columns):
                found[name] = found.get(name, 0) + (~np.isnan(model.estimates[rows])).sum()
    if model.random is not None:
        pairs = zip(components_of(model.spec.groupings), model.random.effective_df, strict=True)
        for (grouping, _, _), df in pairs:
            name = " + ".join(grouping.texts)
            found[name] = found.get(name, 0.0) + df
    return pd.Series(found, dtype=float, name="edf")


def smooth_tests(model: Model) -> pd.DataFrame:
    """A row for each curve. The statistic is F where φ is estimated, and otherwise chi-square."""
    curves = model.spec.design.curves
    rows = [_test(model, *pair) for pair in zip(curves, model.smoothness, strict=True)]
    columns = ["edf", "ref_df", "statistic", "p_value"]
    return pd.DataFrame(rows, [curve.name for curve in curves], columns, dtype=float)


def _test(model: Model, curve: Curve, smoothness: Smoothness) -> tuple[float, ...]:
    """A Wald test of the curve's values, on only as many directions as the penalty has left."""
    kept = [at for at, column in enumerate(curve.columns) if column not in model.aliased]
    weights = np.zeros((len(kept), len(model.coef)))
    weights[np.arange(len(kept)), np.array(curve.columns)[kept]] = 1.0
    # As for a coefficient, the test is in the model without the aliased columns.
    coef, working = replace(model, aliases={}).combine(weights)
    lengths, axes = np.linalg.eigh(smoothness.gram[np.ix_(kept, kept)])
    root = (axes * np.sqrt(np.maximum(lengths, 0.0))).T
    working = root @ working
    covariance = working @ model.covariance @ working.T
    if not np.isfinite(coef).all() or not np.isfinite(covariance).all():
        return smoothness.effective_df, smoothness.reference_df, np.nan, np.nan
    variances, directions = (each[..., ::-1] for each in np.linalg.eigh(covariance))
    if not (usable := int((variances > _ROUNDING * max(variances[0], 0.0)).sum())):
        return 0.0, 0.0, 0.0, 1.0  # the penalty has taken the whole curve
    rank = min(max(smoothness.reference_df, 1.0), usable)
    whole, fraction = int(rank + _WHOLE), rank - int(rank + _WHOLE)
    z = (directions.T @ root @ coef)[:usable] / np.sqrt(variances[:usable])
    if fraction < _WHOLE:
        statistics = np.array([z[:whole] @ z[:whole]])
    else:
        statistics = _fractional(z[: whole + 1], fraction)
    tails = [_tail(model, each, whole, max(fraction, 0.0)) for each in statistics]
    statistic = statistics.mean() / (1.0 if model.df == np.inf else rank)
    return smoothness.effective_df, rank, float(statistic), float(np.mean(tails))


def _fractional(z: Array, fraction: float) -> Array:
    """The last two directions share 1 + fraction. Their signs are arbitrary, so both are tried."""
    shared = 2 * np.sqrt(fraction * (1 - fraction) / 2) * z[-2] * z[-1]
    return np.asarray(z[:-1] @ z[:-1] + fraction * z[-1] ** 2 + np.array([shared, -shared]))


def _tail(model: Model, statistic: float, whole: int, fraction: float) -> float:
    """The statistic is a chi-square on whole − 1 df, plus two on 1 df with weights of their own.

    That is one chi-square on whole + 1 df, times a mean of the weights that is independent of it.
    """
    df, scales, chances = whole, np.ones(1), np.ones(1)
    if fraction >= _WHOLE:
        nodes, chances = np.polynomial.legendre.leggauss(_NODES)
        nodes, chances = (nodes + 1) / 2, np.outer(chances, chances).ravel() / 4
        pair = (1 + fraction + np.sqrt(1 - fraction**2) * np.cos(np.pi * nodes)) / 2
        others = nodes ** (2 / (whole - 1)) if whole > 1 else 0 * nodes
        df, scales = whole + 1, (others[:, None] + np.outer(1 - others, pair)).ravel()
    if model.df == np.inf:
        return float(chances @ special.chdtrc(df, statistic / scales))
    return float(chances @ special.fdtrc(df, model.df, statistic / scales / df))
