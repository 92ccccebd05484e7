"""Averages with each level's own effects are of the expected mean, not the likeliest one."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import glmkit as gk


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    g, x = np.repeat(np.arange(150), 12), rng.normal(size=1800)
    eta = -2 + 0.5 * x + rng.normal(0, 1.2, 150)[g]
    frame = pd.DataFrame({"g": g, "x": x, "arm": np.where(g % 2, "a", "b")})
    frame["sloped"] = rng.poisson(np.exp(eta + x * rng.normal(0, 0.6, 150)[g]))
    return frame.assign(yes=rng.binomial(1, special.expit(eta)), n=rng.poisson(np.exp(eta)))


@pytest.mark.parametrize(("y", "family"), [("yes", "bernoulli"), ("n", "poisson")])
def test_under_a_canonical_link_the_average_is_the_observed_one(data, y, family):
    data = data.assign(copies=1 + data.index % 3)
    fit = gk.glm(f"{y} ~ x + arm + (1 | g)", data, family, freq_weights="copies")
    own = fit.means("arm", by="g", over="rows").estimate
    found = own[list(zip(data.g, data.arm, strict=True))].to_numpy()
    observed = np.average(data[y], weights=data.copies)
    assert_allclose(np.average(found, weights=data.copies), observed, rtol=1e-5)
    assert np.average(fit.predict(), weights=data.copies) < 0.995 * observed


def test_a_random_slope_gives_the_effect_that_exact_integration_does(data):
    fit = gk.glm("sloped ~ x + (x | g)", data, "poisson")
    nodes, weights = special.roots_hermitenorm(60)
    grid = np.array(np.meshgrid(nodes, nodes)).reshape(2, -1)
    intercept, slope = fit.params.to_numpy()[:, None] + np.linalg.cholesky(fit.random_cov()) @ grid
    mean = np.exp(intercept + np.outer(data.x, slope))
    density = stats.poisson.logpmf(data.sloped.to_numpy()[:, None], mean).reshape(150, 12, -1)
    posterior = special.softmax(density.sum(1) + np.log(np.outer(weights, weights)).ravel(), 1)
    exact = (posterior[data.g] * mean * slope).sum(axis=1).mean()
    likeliest = (fit.predict() * (fit.params.x + fit.random_effects().x[data.g].to_numpy())).mean()
    assert abs(fit.marginal_effects("x").estimate.item() - exact) < abs(likeliest - exact) / 4
