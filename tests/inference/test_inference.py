import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from models_of_mixed import MODELS, every_plain_family, fit_to
from numpy.testing import assert_allclose
from scipy import stats

import glmkit as gk


@every_plain_family
def test_the_tools_agree_with_each_other_for_every_family(mixed, family):
    fit = fit_to(mixed, family, cov=None, cluster=None)
    wald, profile = fit.conf_int(), fit.conf_int(method="profile")
    assert ((profile - wald).abs().max(axis=1) < 0.2 * (wald.upper - wald.lower)).all()
    assert_allclose(
        fit.anova().p_value ** 0.25, fit_to(mixed, family).anova().p_value ** 0.25, atol=0.25
    )
    copies = mixed.k if "freq_weights" in MODELS[family][1] else 1
    parts = fit.params.index.names[0] == "part"
    main = (
        fit.params.drop(["zero", "dispersion"], level=0, errors="ignore") if parts else fit.params
    )
    assert_allclose((fit.influence().leverage * copies).sum(), main.size, rtol=1e-7)
    if not parts:
        assert_allclose((fit.residuals() ** 2 * copies).sum(), fit.deviance)
    assert 0 < fit.pseudo_r2()["cox_snell" if parts else "deviance"] < 1 or family == "binomial"
    if str(family).startswith("quasi"):
        with pytest.raises(gk.GlmkitError, match="only a mean and a variance"):
            fit.simulate()
    else:
        assert fit.simulate(2, seed=1).equals(fit.simulate(2, seed=1))


def test_a_gaussian_profile_is_the_t_interval(engel):
    fit = gk.glm("food ~ income", engel)
    assert_allclose(
        fit.conf_int(0.1, "profile"), smf.ols("food ~ income", engel).fit().conf_int(0.1), rtol=1e-6
    )


@pytest.mark.parametrize("terms", ["g * h + x", "0 + g + h", "x:g + x:h"])
def test_no_reference_level_changes_type_two(mixed, terms):
    fit = gk.glm(f"count ~ {terms}", mixed, "poisson")
    assert_allclose(fit.refit(reference={"g": "c", "h": "q"}).anova(), fit.anova(), rtol=1e-7)


def test_ratios_are_labelled_by_link(doctors):
    fit = gk.glm("deaths ~ smoker", doctors, "poisson", exposure="person_years")
    table, totals = fit.table(exponentiate=True), doctors.groupby("smoker").sum(numeric_only=True)
    rates = totals.deaths / totals.person_years
    assert_allclose(table.estimate, [rates["no"], rates["yes"] / rates["no"]])
    assert table.attrs["scale"] == "rate ratio"
    assert_allclose(fit.effect("smoker").estimate, rates)
    assert_allclose(fit.actual_vs_expected("smoker").ratio, 1)
    assert_allclose(fit.lift().actual_rate, rates)
    with pytest.raises(gk.GlmkitError, match="not a ratio"):
        gk.glm("deaths ~ smoker", doctors).table(exponentiate=True)


def test_wald_tests_are_statsmodels(mixed):
    theirs = smf.ols("amount ~ x + z + g", mixed).fit().f_test("x = z, g[T.b] = 1")
    ours = gk.glm("amount ~ x + z + g", mixed).wald_test("x = z, g[T.b] = 1").iloc[0]
    assert_allclose([ours.statistic, ours.p_value], [theirs.fvalue, theirs.pvalue])


def test_marginal_effects_are_statsmodels(mixed):
    theirs = smf.logit("yes ~ h + x + z", mixed).fit(disp=False).get_margeff(dummy=True)
    ours = gk.glm("yes ~ h + x + z", mixed, "bernoulli").marginal_effects()
    assert_allclose(
        ours[["estimate", "std_error"]].T, [theirs.margeff, theirs.margeff_se], rtol=1e-6
    )
    softmax = (
        sm.MNLogit(pd.factorize(mixed.label, sort=True)[0], sm.add_constant(mixed.x))
        .fit(disp=False)
        .get_margeff()
    )
    ours = gk.glm("label ~ x", mixed, "multinomial").marginal_effects()
    assert_allclose(
        ours[["estimate", "std_error"]].T, [softmax.margeff[0], softmax.margeff_se[0]], rtol=1e-5
    )


def test_a_marginal_effect_runs_through_every_term(mixed):
    fit = gk.glm("amount ~ log(z) + I(z^2):x + I(z > 3)", mixed)
    b, effects = fit.params, fit.marginal_effects("z").estimate
    assert_allclose(
        effects["z"],
        np.mean(b["log(z)"] / mixed.z + 2 * b["I(z ^ 2):x"] * mixed.z * mixed.x),
        rtol=1e-7,
    )
    assert_allclose(effects["I(z > 3)[T.True]"], b["I(z > 3)[T.True]"])


def test_clusters_stay_with_their_rows_when_some_are_dropped(mixed):
    data = mixed.assign(x=mixed.x.mask(mixed.index % 7 == 0), id="c" + mixed.id.astype(str))
    kept = data.dropna(subset="x")
    theirs = smf.ols("amount ~ x", kept).fit(
        cov_type="cluster", cov_kwds={"groups": pd.factorize(kept.id)[0]}
    )
    assert_allclose(gk.glm("amount ~ x", data, cluster=data.id[::-1]).bse, theirs.bse)


def test_softmax_with_two_classes_is_logistic(mixed):
    for options in ({"cov": "HC3"}, {"cov": "HC2"}, {"cluster": "id"}):
        two, one = (
            gk.glm("h ~ x + g", mixed, family, **options) for family in ("multinomial", "bernoulli")
        )
        assert_allclose(two.table(), one.table(), rtol=1e-7)
    assert_allclose(
        two.predict(interval="confidence").xs("q", axis=1, level=1),
        one.predict(interval="confidence"),
    )
    assert_allclose(two.loss("cross_entropy"), one.deviance / 2 / len(mixed))


def test_a_prediction_interval_includes_the_coefficients_uncertainty():
    fit = gk.glm("y ~ 1", {"y": [190, 210]}, "poisson")
    rng = np.random.default_rng(0)
    draws = rng.poisson(np.exp(rng.normal(np.log(200), 0.05, 400_000)))
    assert_allclose(
        fit.predict(interval="prediction").iloc[0, 1:], np.quantile(draws, [0.025, 0.975]), atol=1
    )


@pytest.mark.parametrize(
    ("response", "family"),
    [
        ("count", "poisson"),
        ("yes", "bernoulli"),
        ("amount", "gamma"),
        ("spread", "negative_binomial"),
        ("s1", "beta"),
        ("spread", gk.Tweedie(1.5)),
    ],
)
def test_quantile_residuals_of_simulated_data_are_normal(mixed, response, family):
    data = pd.concat([mixed] * 10, ignore_index=True)
    fit = gk.glm(f"{response} ~ x", data, family)
    again = fit.refit(data=data.assign(**{response: fit.simulate(seed=3).sim_1}))
    assert stats.kstest(again.residuals("quantile"), "norm").pvalue > 0.01
    assert again.residuals("quantile", seed=5).equals(again.residuals("quantile", seed=5))


def test_classifier_scores_match_their_definitions(voters):
    fit, y = gk.glm("vote ~ conservatism + party", voters, "bernoulli"), voters.vote == "Dole"
    p = fit.fittedvalues
    assert_allclose(fit.auc(), stats.mannwhitneyu(p[y], p[~y]).statistic / y.sum() / (~y).sum())
    table = fit.calibration()
    assert_allclose([table.n @ table.observed, table.n @ table.predicted], y.sum())
    expected = {
        "zero_one": (p >= 0.5) != y,
        "squared": (y - p) ** 2,
        "absolute": abs(y - p),
        "logistic": np.log1p(np.exp(-(2 * y - 1) * fit.predict(scale="link"))),
    }
    for kind, values in expected.items():
        assert_allclose(fit.loss(kind, voters), values.mean())
    assert_allclose(
        fit.pseudo_r2()["mcfadden"],
        smf.logit("y ~ conservatism + party", voters.assign(y=y * 1)).fit(disp=False).prsquared,
    )


def test_compare_tests_nested_models_only(mixed):
    small = gk.glm("amount ~ x", mixed)
    spline, other = small.refit(". ~ ns(x, 3)"), small.refit(". ~ z + g + h")
    table = gk.compare(small, spline, other).statistics
    theirs = (
        smf.ols("amount ~ cr(x, knots=np.quantile(x, [1/3, 2/3])) - 1", mixed)
        .fit()
        .compare_f_test(smf.ols("amount ~ x", mixed).fit())
    )
    assert_allclose(table.iloc[1][["statistic", "p_value", "df"]], theirs, rtol=1e-7)
    assert np.isnan(table.p_value.iloc[2]) and "not nested" in table.notes[1]


def test_compare_halves_the_tail_for_overdispersion(mixed):
    poisson = gk.glm("spread ~ x", mixed, "poisson")
    row = gk.compare(poisson, poisson.refit(family="negative_binomial")).statistics.iloc[1]
    assert_allclose(row.p_value, stats.chi2.sf(row.statistic, 1) / 2)


def test_compare_refuses_other_rows(mixed):
    for other in (mixed[2:], mixed[1:], mixed[:-1].assign(amount=mixed.z)):
        with pytest.raises(gk.GlmkitError, match="cannot be compared"):
            gk.compare(gk.glm("amount ~ x", mixed[:-1]), gk.glm("amount ~ x", other))


def test_new_rows_bring_their_own_offset(mixed):
    fit = gk.glm("count ~ x", mixed, "poisson", exposure=mixed.z)
    with pytest.raises(gk.DataError, match="Give exposure="):
        fit.predict(mixed)
    assert_allclose(fit.predict(mixed, exposure=2 * mixed.z), 2 * fit.fittedvalues)


@pytest.mark.parametrize(
    ("formula", "family", "options", "finding"),
    [
        ("count ~ x + g", "poisson", {}, None),
        ("yes ~ x + I(x^2) + g", "bernoulli", {}, None),
        ("spread ~ x + g", "poisson", {}, "overdispersion"),
        ("I(count * (k > 1)) ~ x + g", "poisson", {}, "excess zeros"),
        ("amount ~ x + near", "gaussian", {}, "collinearity"),
        ("amount ~ wild", "gaussian", {}, "influential rows"),
        ("I(x > 1.9) ~ z + g", "bernoulli", {"firth": True}, "too few events"),
        ("count ~ x", "poisson", {"cluster": "k"}, "too few clusters"),
    ],
)
def test_check_finds_what_was_planted(mixed, formula, family, options, finding):
    data = mixed.assign(near=mixed.x + mixed.z / 100, wild=mixed.x.mask(mixed.index == 4, 90))
    found = gk.glm(formula, data, family, **options).check()
    assert finding in found.finding.tolist() if finding else found.empty
    assert found.evidence.str.len().gt(10).all() and found.remedy.str.len().gt(10).all()
