"""Expected values come from R; tests/reference/make.R wrote them."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import glmkit as gk

R = json.loads((Path(__file__).parents[1] / "reference/r.json").read_text())
load = gk.datasets.load
MODELS = {
    "logistic": ("vote ~ party * age + tv_news", load("election"), "bernoulli", None),
    "gamma": (
        "food ~ size * log(income)",
        load("engel").assign(size=np.resize(list("abc"), 235)),
        "gamma",
        "log",
    ),
    "rates": (
        "deaths ~ age + smoker + offset(log(person_years))",
        load("doctors"),
        "poisson",
        None,
    ),
    "probit": ("cbind(killed, exposed - killed) ~ log_dose", load("beetles"), "binomial", "probit"),
}
every_model = pytest.mark.parametrize("name", MODELS)


def fitted(name, **options):
    formula, data, family, link = MODELS[name]
    return gk.glm(formula, data, family, link=link, **options)


def in_r_order(series, name):
    return series.rename(
        lambda label: label.replace("[T.", "").replace("]", "").replace("Intercept", "(Intercept)")
    )[R[name]["names"]]


@every_model
@pytest.mark.filterwarnings("ignore:The robust standard error")  # the doctors have two rows an age
def test_estimates_and_errors(name):
    fit = fitted(name)
    assert_allclose(in_r_order(fit.params, name), R[name]["params"], rtol=1e-6)
    assert_allclose(in_r_order(fit.bse, name), R[name]["bse"], rtol=1e-6)
    for kind, expected in R[name]["robust"].items():
        assert_allclose(in_r_order(fitted(name, cov=kind).bse, name), expected, rtol=1e-6)
    clustered = fitted(name, cluster=np.arange(1, fit.nobs + 1) % 4)
    assert_allclose(in_r_order(clustered.bse, name), R[name]["clustered"], rtol=1e-6)
    assert "4 clusters" in str(clustered)


@every_model
@pytest.mark.filterwarnings("ignore:Type III")
def test_term_tests(name):
    fit = fitted(name)
    for kind in (1, 2, 3):
        assert_allclose(fit.anova(kind).statistic, R[name][f"type{kind}"], rtol=1e-6)
    assert_allclose(fit.drop1().statistic, R[name]["drop1"], rtol=1e-6)


@every_model
def test_residuals_and_influence(name):
    fit = fitted(name)
    for kind, expected in R[name]["residuals"].items():
        assert_allclose(fit.residuals(kind).head(6), expected, rtol=1e-5)
    for column, values in fit.influence().head(6).items():
        assert_allclose(values, R[name][column], rtol=1e-5)


@pytest.mark.parametrize("name", R["profile"])
def test_profile_intervals(name):
    assert_allclose(fitted(name).conf_int(method="profile"), R["profile"][name], rtol=1e-5)


def test_collinearity_and_robust_term_tests():
    assert_allclose(fitted("logistic").vif().gvif, R["gvif"], rtol=1e-6)
    assert_allclose(fitted("logistic", cov="HC1").anova().statistic, R["robust_wald"], rtol=1e-6)


@pytest.mark.parametrize("adjust", R["contrasts"])
def test_contrasts(adjust):
    table = (
        fitted("rates")
        .contrasts("age", adjust=None if adjust == "none" else adjust)
        .sort_values("estimate")
    )
    assert_allclose(table.estimate, R["contrasts"][adjust]["estimate"], rtol=1e-6)
    assert_allclose(table.p_value, R["contrasts"][adjust]["p"], rtol=1e-4, atol=1e-9)
    assert_allclose(
        sorted(fitted("logistic").contrasts("party").std_error), R["averaged"], rtol=1e-6
    )


def test_negative_binomial():
    fit, expected = (
        gk.glm("visits ~ coinsurance + diseases", load("visits"), "negative_binomial"),
        R["negative_binomial"],
    )
    assert_allclose([*fit.params, *fit.bse], expected["params"] + expected["bse"], rtol=1e-6)
    assert_allclose([fit.family.theta, fit.aic], [expected["theta"], expected["aic"]], rtol=1e-6)


def test_prediction_intervals_of_a_weighted_linear_model():
    data = load("stackloss").assign(w=np.resize([1, 2, 3], 21))
    fit = gk.glm("loss ~ air_flow + water_temp + acid", data, weights="w")
    assert_allclose(fit.predict(data.head(3), interval="prediction"), R["prediction"], rtol=1e-8)
