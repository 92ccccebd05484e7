"""Models with several parts against glmmTMB, pscl, ordinal and betareg: tests/reference/parts.R."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import glmkit as gk

R = json.loads((Path(__file__).parents[1] / "reference/parts.json").read_text())
VISITS = gk.datasets.load("visits").head(1200)
VISITS = VISITS.assign(w=[1, 2, 3] * 400, cost=VISITS.visits * (1 + np.arange(1, 1201) % 7 / 3))
ENGEL = gk.datasets.load("engel").eval("share = food / income").eval("income = income / 1000")
ENGEL["some"] = ENGEL.share * (np.arange(1, 236) % 5 > 0)
THETA = {"family": "negative_binomial", "dispersion": "~ deductible"}
#: The last is what turns our dispersion coefficients into glmmTMB's: log σ, or log shape.
MODELS = {
    "gaussian": ("share ~ income", ENGEL, {"dispersion": "~ income"}, 0.5),
    "gamma": (
        "food ~ log(income)",
        ENGEL,
        {"family": "gamma", "link": "log", "dispersion": "~ income"},
        -1,
    ),
    "negative_binomial": ("visits ~ diseases", VISITS, {**THETA, "weights": "w"}, 1),
    "inflated": (
        "visits ~ diseases",
        VISITS,
        {"family": "poisson", "exposure": "w", "zero_inflation": "~ diseases + offset(w / 10)"},
        1,
    ),
    "inflated_theta": ("visits ~ diseases", VISITS, {**THETA, "zero_inflation": "~ diseases"}, 1),
    "hurdle_theta": ("visits ~ diseases", VISITS, {**THETA, "hurdle": "~ diseases"}, 1),
    "hurdle_gamma": (
        "cost ~ diseases",
        VISITS,
        {"family": "gamma", "link": "log", "hurdle": "~ deductible"},
        1,
    ),
    "hurdle_beta": ("some ~ income", ENGEL, {"family": "beta", "hurdle": "~ income"}, 1),
}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.filterwarnings("ignore:The likelihood has a second peak")
def test_estimates_errors_and_likelihood_are_glmmtmbs(name):
    formula, data, options, sign = MODELS[name]
    fit, theirs = gk.glm(formula, data, **options), R["tmb"][name]
    keys = {"main": "beta", "zero": "betazi"}
    keys["dispersion"] = next((key for key in theirs["bse"] if key.startswith("betad")), None)
    for part in fit.params.index.unique("part"):
        factor = sign if part == "dispersion" else 1
        assert_allclose(fit.params[part] * factor, theirs["params"][keys[part]], rtol=1e-6)
        assert_allclose(fit.bse[part] * abs(factor), theirs["bse"][keys[part]], rtol=1e-6)
    assert_allclose([fit.llf, fit.aic], [theirs["llf"], 2 * (theirs["df"] - theirs["llf"])], 1e-10)
    assert_allclose(fit.fittedvalues.head(), theirs["mean"], rtol=1e-4)


def test_the_tweedie_power_and_its_error_are_glmmtmbs():
    fit, theirs = gk.glm("cost ~ diseases", VISITS, "tweedie"), R["tmb"]["tweedie"]
    share = 1 / (1 + np.exp(-theirs["params"]["psi"]))
    assert_allclose([*fit.params, fit.family.power], [*theirs["params"]["beta"], 1 + share], 1e-6)
    assert_allclose(fit.shape_error, theirs["bse"]["psi"] * share * (1 - share), rtol=1e-5)
    assert_allclose(fit.llf, theirs["llf"], rtol=1e-10)
    assert f"power {fit.family.power:.3f} (SE " in str(fit)
    fixed = fit.refit(family=gk.Tweedie(fit.family.power))
    assert_allclose(
        [fit.llf, fit.deviance, fit.null_deviance], [fixed.llf, fixed.deviance, fixed.null_deviance]
    )


def test_the_error_of_theta_is_that_of_glm_nb():
    fit = gk.glm("visits ~ diseases", VISITS, "negative_binomial")
    assert_allclose(fit.family.theta, R["theta"]["estimate"], rtol=1e-6)
    assert_allclose(fit.shape_error, R["theta"]["error"], rtol=1e-6)


@pytest.mark.parametrize("option", ["zero_inflation", "hurdle"])
def test_predictions_residuals_and_sandwich_are_pscls(option):
    fit = gk.glm("visits ~ diseases", VISITS, "poisson", cov="HC0", **{option: "~ deductible"})
    theirs, sign = R[option], -1 if option == "hurdle" else 1
    assert_allclose(sign * fit.params["zero"], theirs["params"]["betazi"], rtol=1e-5)
    assert_allclose(fit.bse, theirs["robust"], rtol=1e-3)  # its Hessian is by rough differences
    assert_allclose(fit.predict(part="main").head(), theirs["count"], rtol=1e-6)
    assert_allclose(fit.predict().head(), theirs["mean"], rtol=1e-6)
    assert_allclose(fit.residuals("pearson").head(), theirs["pearson"], rtol=1e-5)


@pytest.mark.parametrize("link", R["ordinal"])
def test_an_ordinal_fit_is_clms(voters, link):
    fit, theirs = (
        gk.glm("conservatism ~ party + age", voters, "ordinal", link=link),
        R["ordinal"][link],
    )
    order = [*range(3, 9), 0, 1, 2]
    assert_allclose(fit.params.iloc[order], theirs["params"], rtol=1e-7)
    assert_allclose(fit.bse.iloc[order], theirs["bse"], rtol=1e-7)
    assert_allclose(fit.drop1().statistic["main"], theirs["drop1"], rtol=1e-7)
    chances = fit.predict(voters.head(), interval="confidence")
    for limit in ("estimate", "lower", "upper"):
        assert_allclose(chances[limit], theirs[limit], rtol=1e-6)
    if link == "logit":  # R interpolates its profiles
        assert_allclose(fit.conf_int(method="profile").loc["main"], theirs["profile"], rtol=1e-3)


def test_a_precision_formula_is_betaregs():
    fit, theirs = gk.glm("share ~ income", ENGEL, "beta", dispersion="~ income"), R["beta"]
    assert_allclose([fit.params, fit.bse], [theirs["params"], theirs["bse"]], rtol=1e-7)
    even = fit.refit(dispersion=None)
    assert_allclose(even.influence().leverage.head(), R["even"]["leverage"], rtol=1e-6)
    assert_allclose(even.shape_error, R["even"]["error"], rtol=1e-6)
    assert_allclose(fit.predict(part="dispersion").head(), theirs["precision"], rtol=1e-7)
    assert_allclose(fit.refit(cov="HC0").bse, theirs["robust"], rtol=1e-6)
