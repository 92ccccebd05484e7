"""Comparisons, effects, intervals and checks for models with several parts."""

import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import special, stats

import glmkit as gk


def quietly(*args, **options):
    with warnings.catch_warnings(action="ignore", category=gk.GlmkitWarning):
        return gk.glm(*args, **options)


def evidence(fit, finding):
    table = fit.check()
    return " ".join(table.evidence[table.finding == finding])


def positive_counts(rng, mean):
    return stats.poisson.ppf(rng.uniform(np.exp(-mean), 1), mean)


@pytest.mark.parametrize("option", ["small", "large"])
def test_compare_takes_the_likelihood_ratio_unless_both_use_pearson(mixed, option):
    small = gk.glm("amount ~ x", mixed, dispersion="~ 1" if option == "small" else None)
    large = gk.glm("amount ~ x + g", mixed, dispersion="~ 1" if option == "large" else None)
    theirs = smf.ols(large.formula, mixed).fit().compare_lr_test(smf.ols("amount ~ x", mixed).fit())
    row = gk.compare(small, large).statistics.iloc[1]
    assert_allclose(row[["statistic", "p_value", "df"]], theirs, rtol=1e-6)


@pytest.mark.parametrize(
    "change", [{"zero_inflation": "~ 0 + x"}, {"family": "negative_binomial", "dispersion": "~0+x"}]
)
def test_a_part_with_no_intercept_does_not_vanish(mixed, change):
    plain = gk.glm("sparse ~ x", mixed, "poisson")
    table = gk.compare(plain, plain.refit(**change)).statistics
    assert table.p_value.isna().all() and "no intercept" in table.notes[0]


@pytest.mark.parametrize(
    ("response", "family", "options"),
    [
        ("spread", gk.NegativeBinomial(4.0), {}),
        ("sparse", gk.NegativeBinomial(4.0), {"hurdle": "~ z"}),
        ("cost", gk.Tweedie(1.5), {}),
    ],
)
def test_a_given_shape_is_nested_in_an_estimated_one(mixed, response, family, options):
    given = gk.glm(f"{response} ~ x", mixed, family, **options)
    free = given.refit(family=family.name)
    ratio = 2 * (free.llf - given.llf)
    row = gk.compare(given, free).statistics.iloc[1]
    assert_allclose(row[["df", "statistic", "p_value"]], [1, ratio, stats.chi2.sf(ratio, 1)])
    assert gk.compare(given.refit(". ~ x + g"), free).statistics.p_value.isna().all()


def test_compare_tells_fits_of_one_formula_apart(mixed, tmp_path):
    plain = gk.glm("sparse ~ x", mixed, "poisson")
    shrunk = plain.refit(penalty=gk.ElasticNet(strength=0.1))
    found = gk.compare(plain, plain.refit(hurdle="~ z"), shrunk)
    found.report(tmp_path / "page.html")
    for text in (repr(found), (tmp_path / "page.html").read_text(encoding="utf-8")):
        assert all(words in text for words in ("hurdle ~ z", "hurdle Poisson", "strength 0.1"))


@pytest.mark.parametrize("hurdle", ["~ 1", "~ log(py)"])
def test_a_hurdles_rate_is_taken_at_the_mean_exposure(hurdle, tmp_path):
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"g": ["a", "b"] * 150, "py": rng.uniform(500, 3000, 300)})
    mean = data.py * np.where(data.g == "a", 0.002, 0.004)
    data["y"] = positive_counts(rng, mean) * (rng.random(300) < 0.7)
    fit, py = gk.glm("y ~ g", data, "poisson", hurdle=hurdle, exposure="py"), data.py.mean()
    counts = py * np.exp(fit.params["main"].cumsum())
    zero = special.expit(np.polyval(fit.params["zero"][::-1], np.log(py)))
    table = fit.effect("g")
    assert_allclose(table.estimate, (1 - zero) * counts / -np.expm1(-counts) / py)
    assert_allclose(
        table, fit.predict({"g": ["a", "b"], "py": [py, py]}, interval="confidence") / py
    )
    assert_allclose(fit.effect("g", part="main").estimate, counts / py)
    fit.report(tmp_path / "page.html")
    assert "not proportional" in table.notes[1]
    assert table.notes[1] in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_a_level_of_only_zeros_has_a_mean_of_zero(mixed):
    data = mixed.assign(y=mixed.zeros * (mixed.g != "c"))
    fit = quietly("y ~ g", data, "poisson", hurdle="~ g")
    means = data.groupby("g").y.mean()
    assert_allclose(fit.predict(), means[data.g], atol=1e-6)
    assert_allclose(fit.effect("g").estimate, means, atol=1e-6)
    assert_allclose(fit.marginal_effects().estimate, means.iloc[1:] - means["a"], atol=1e-6)
    assert (fit.predict(part="zero")[data.g == "c"] == 1).all()
    with pytest.warns(gk.GlmkitWarning, match="not estimable"):
        fit.predict(part="main")
    open_ended = quietly("y ~ g", data, "poisson", hurdle="~ 1")
    assert open_ended.marginal_effects().estimate.isna().tolist() == [False, True]


def test_marginal_effects_speak_of_exact_rows_only_if_there_are_some():
    y = np.repeat([0, 1, 2, 3, 40, 90], [20, 30, 4, 2, 1, 1])
    data = {"y": y, "x": np.resize([0.0, 1.0, 2.0], len(y))}
    fit = quietly("y ~ x", data, "negative_binomial", hurdle="~ 1")
    notes = " ".join(fit.marginal_effects().notes)
    assert fit.family.theta == 0 and "limit as known" in notes and "fits exactly" not in notes
    fit = quietly("y ~ g", {"y": [0, 0, 1, 3], "g": list("aabb")}, "poisson")
    assert "fits exactly" in " ".join(fit.marginal_effects().notes)


def test_the_difference_of_two_infinite_thetas_has_no_limits():
    y = [9, 10, 11, 10] * 9 + [1, 25, 4, 14] * 3
    data = {"y": y, "g": np.repeat(list("abcd"), 12)}
    limits = quietly("y ~ g", data, "negative_binomial", dispersion="~ g").conf_int(
        method="profile"
    )
    assert limits.loc["dispersion"].iloc[1:3].to_numpy().tolist() == [[-np.inf, np.inf]] * 2
    theta = np.exp(limits.lower["dispersion", "Intercept"])
    loss = stats.poisson.logpmf(y[:12], 10) - stats.nbinom.logpmf(
        y[:12], theta, theta / (theta + 10)
    )
    assert_allclose(2 * loss.sum(), stats.chi2.isf(0.05, 1), rtol=1e-5)


@pytest.mark.parametrize("options", [{"hurdle": "~ 1"}, {"dispersion": "~ 1"}])
def test_check_compares_the_likelihoods_dispersion_with_pearsons(options):
    rng = np.random.default_rng(0)
    x = rng.normal(size=800)
    kept = rng.random(800) < (0.7 if "hurdle" in options else 1)
    long = pd.DataFrame({"x": x, "y": kept * rng.lognormal(x / 2, 1.3)})
    fit = gk.glm("y ~ x", long, "gamma", link="log", **options)
    pearson = ((long.y / fit.predict(part="main") - 1) ** 2)[kept].mean()
    phi = fit.predict(part="dispersion")[0] if "dispersion" in options else fit.dispersion
    assert f"{pearson / phi:.2f} times" in evidence(fit, "overdispersion")
    assert 'cov="HC1"' in fit.check().remedy[0]
    assert "allow for that" in evidence(fit.refit(cov="HC1"), "overdispersion")
    for _ in range(10):
        right = long.assign(y=kept * rng.gamma(0.7, np.exp(x / 2)))
        assert not evidence(fit.refit(data=right), "overdispersion")


@pytest.mark.parametrize("option", ["hurdle", "zero_inflation"])
def test_overdispersion_is_judged_on_the_positive_counts(mixed, option):
    fit = gk.glm("sparse ~ x + g", mixed, "poisson", **{option: "~ z"})
    some = mixed["sparse"] > 0
    y, mu = mixed["sparse"][some].to_numpy(), fit.predict(part="main")[some].to_numpy()
    counts = np.arange(1, 200)[:, None]
    chances = stats.poisson.pmf(counts, mu) / stats.poisson.sf(0, mu)
    mean = (chances * counts).sum(axis=0)
    second, fourth = ((chances * (counts - mean) ** k).sum(axis=0) for k in (2, 4))
    weights = np.minimum(1, 3 / (fourth / second**2 - 1))
    ratio = np.average((y - mean) ** 2 / second, weights=weights) / (1 - 4 / len(y))
    assert f"vary {ratio:.2f} times" in evidence(fit, "overdispersion")
    assert not evidence(fit.refit("zeros ~ x + g"), "overdispersion")


def test_check_looks_at_the_zero_part():
    rng = np.random.default_rng(0)
    x, w = rng.normal(size=(2, 200))
    y = positive_counts(rng, np.exp(1 + w / 3)) * (rng.random(200) < special.expit(2 * x))
    data = pd.DataFrame({"x": x, "w": w, "x2": x + rng.normal(0, 0.05, 200), "y": y})
    fit = gk.glm("y ~ w", data, "poisson", hurdle="~ x")
    assert fit.check().empty
    binary = gk.glm("I(y == 0) ~ x + x2", data, "bernoulli")
    times = binary.vif().se_inflation["x2"]
    found = evidence(fit.refit(hurdle="~ x + x2"), "collinearity")
    assert f"x2 in the zero part ({times:.1f} times)" in found
    data.loc[7, ["x", "y"]] = 30, 0
    cooks = gk.glm("I(y == 0) ~ x", data, "bernoulli").influence().cooks_distance[7]
    found = evidence(fit.refit(data=data), "influential rows")
    assert f"zero part is above 1 for row 7, and reaches {cooks:.3g}" in found


def test_a_right_model_of_theta_seldom_has_influential_rows():
    rng, alarms = np.random.default_rng(0), 0
    for x, z in rng.normal(size=(20, 2, 100)):
        data = {"x": x, "z": z, "y": rng.poisson(np.exp(0.5 + x / 2) * rng.gamma(2, 0.5, 100))}
        fit = quietly("y ~ x", data, "negative_binomial", dispersion="~ z")
        alarms += "dispersion part" in evidence(fit, "influential rows")
    assert alarms <= 1


def test_a_fit_with_endless_means_is_checked_and_reported(tmp_path):
    x = [1.79, -0.83, -0.23, 0.15, 0.24, 0.79, -0.2, 0.72, -1.4, 0.11]
    data = {"x": x, "g": list("abcabcabca"), "y": [0, 0, 0, 1, 0, 0, 0, 2, 0, 7]}
    fit = quietly("y ~ x + g", data, "poisson", zero_inflation="~ x")
    assert "separation" in set(fit.check().finding)
    fit.report(tmp_path / "page.html")
    assert "Separation" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_findings_say_what_is_modelled(mixed):
    fit = gk.glm("h ~ x", mixed, "bernoulli")
    assert fit.check().attrs["outcome"] == fit.table().attrs["outcome"]


def test_a_part_with_no_formula_says_why_it_has_no_prediction(mixed):
    fit = gk.glm("grade ~ g", mixed, "ordinal")
    for ask in (fit.predict, lambda part: fit.contrasts("g", part=part)):
        with pytest.raises(gk.GlmkitError, match="threshold part is the same on every row"):
            ask(part="threshold")
    with pytest.raises(gk.GlmkitError, match="has no formula"):
        gk.glm("spread ~ g", mixed, "negative_binomial").predict(part="dispersion")


@pytest.mark.parametrize(
    ("response", "family", "options"),
    [
        ("zeros", "poisson", {"zero_inflation": "~ z"}),
        ("sparse", "negative_binomial", {"zero_inflation": "~ z"}),
        ("zeros", "poisson", {"hurdle": "~ z"}),
        ("sparse", "negative_binomial", {"hurdle": "~ z"}),
        ("spent", "gamma", {"hurdle": "~ z", "link": "log"}),
        ("grade", "ordinal", {}),
        ("cost", "tweedie", {}),
    ],
)
def test_quantile_residuals_of_simulated_data_are_normal(mixed, response, family, options):
    data = pd.concat([mixed] * 10, ignore_index=True)
    fit = gk.glm(f"{response} ~ x", data, family, **options)
    draws = fit.simulate(seed=3).sim_1
    draws = draws.to_numpy().argmax(axis=1) if draws.ndim > 1 else draws
    again = fit.refit(data=data.assign(**{response: draws}))
    assert stats.kstest(again.residuals("quantile"), "norm").pvalue > 0.01
