import warnings
from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from models_of_mixed import MODELS, every_family, fit_to
from numpy.testing import assert_allclose

import glmkit as gk

L, F = sm.families.links, sm.families
LINKS = {
    "identity": L.Identity,
    "log": L.Log,
    "logit": L.Logit,
    "probit": L.Probit,
    "cloglog": L.CLogLog,
    "cauchit": L.Cauchy,
    "inverse": L.InversePower,
    "inverse_squared": L.InverseSquared,
    "sqrt": L.Sqrt,
}
BINARY = [("election", "dole ~ conservatism + education"), ("travel", "flew ~ income + party_size")]
COUNTS = [("visits", "visits ~ coinsurance + health"), ("election", "tv_news ~ age + party")]
AMOUNTS = [("stackloss", "loss ~ acid"), ("iris", "sepal_length ~ sepal_width + species")]
GRID = [
    (family, theirs, link, *data)
    for family, theirs, links, sets in [
        ("gaussian", F.Gaussian, "identity log inverse", AMOUNTS),
        ("bernoulli", F.Binomial, "logit probit cloglog cauchit", BINARY),
        ("poisson", F.Poisson, "log identity sqrt", COUNTS),
        ("gamma", F.Gamma, "inverse log identity", AMOUNTS),
        ("inverse_gaussian", F.InverseGaussian, "inverse_squared log inverse", AMOUNTS),
    ]
    for link in links.split()
    for data in sets
]


@pytest.mark.parametrize("extra", ["none", "weights", "freq_weights", "offset"])
@pytest.mark.parametrize(("family", "theirs", "link", "name", "formula"), GRID)
def test_statsmodels_agrees(family, theirs, link, name, formula, extra):
    data = gk.datasets.load(name).head(600)
    data = data.assign(dole=(data.get("vote") == "Dole") * 1, flew=(data.get("mode") == "air") * 1)
    values = 1 + np.arange(len(data)) % 3
    values = values * 1e-4 if extra == "offset" else values
    given = {} if extra == "none" else {extra: values}
    with warnings.catch_warnings(action="ignore"):
        renamed = {
            key.replace("weights", "var_weights") if key == "weights" else key: v
            for key, v in given.items()
        }
        model = smf.glm(formula, data, family=theirs(LINKS[link]()), **renamed)
        expected = model.fit(tol_criterion="params", atol=1e-13, rtol=1e-11, maxiter=300)
    fit = gk.glm(formula, data, family, link=link, **given)
    assert list(fit.params.index) == list(expected.params.index)
    assert_allclose(fit.params, expected.params, rtol=1e-6)
    assert_allclose(fit.bse, expected.bse, rtol=1e-6)
    assert_allclose([fit.deviance, fit.dispersion], [expected.deviance, expected.scale], rtol=1e-7)
    assert fit.crosscheck().ok


@every_family
def test_every_family_is_checked_or_says_that_it_is_not(mixed, family):
    result = fit_to(mixed, family).crosscheck()
    is_laplace = "(1 |" in MODELS[family][0] and not family.startswith("gaussian")
    lacking = is_laplace or "dirichlet" in str(family)
    assert result.status == ("unavailable" if lacking else "agrees"), result
    assert result.design == ("patsy" if result.ok else "glmkit")


@pytest.mark.parametrize("part", ["coef", "covariance"])
def test_a_perturbed_fit_is_caught(mixed, part):
    state = gk.glm("count ~ x + g", mixed, "poisson")._state
    model = replace(state.model, **{part: getattr(state.model, part) * 1.0002})
    result = gk.Fit(replace(state, model=model)).crosscheck()
    assert (
        not result.ok and ("coefficient" if part == "coef" else "standard error") in result.message
    )


def test_a_difference_says_who_has_the_lower_deviance(mixed):
    with pytest.warns(gk.ConvergenceWarning):
        result = gk.glm("count ~ x", mixed, "poisson", max_iter=1).crosscheck()
    assert result.status == "differs" and "statsmodels has the lower deviance" in result.message


def test_a_failure_of_statsmodels_is_not_ok(mixed, monkeypatch):
    monkeypatch.setattr(sm.GLM, "fit", lambda *args, **kwargs: 1 / 0)
    result = gk.glm("count ~ x", mixed, "poisson").crosscheck()
    assert not result.ok and "statsmodels failed" in result.message
