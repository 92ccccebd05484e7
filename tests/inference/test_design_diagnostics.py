"""Diagnostics with absorbed factors, clusters, a survey's design and modelled gaps."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from statsmodels.stats.proportion import proportion_confint

import glmkit as gk
from glmkit._util import limits
from glmkit.errors import DataError, GlmkitWarning, LimitError


def panel(n=240, levels=12, seed=0):
    rng = np.random.default_rng(seed)
    firm, year = np.arange(n) % levels, rng.integers(0, 4, n)
    effect = rng.normal(size=levels)[firm]
    x, z = rng.normal(size=n) + effect, rng.normal(size=n)
    eta = 0.3 * x + 0.2 * effect + 0.1 * year
    columns = {"firm": firm, "year": year, "x": x, "z": z, "g": rng.choice(list("abc"), n)}
    columns |= {"y": eta + rng.normal(size=n), "count": rng.poisson(np.exp(1 + eta))}
    columns |= {"spread": rng.poisson(np.exp(1 + eta) * rng.gamma(2, 0.5, n))}
    columns |= {"amount": rng.gamma(4, np.exp(eta)), "yes": (rng.logistic(size=n) < eta) * 1}
    columns |= {"w": 500 * rng.lognormal(size=n), "k": rng.integers(1, 4, n)}
    return pd.DataFrame(columns)


DATA = panel()


def found(fit):
    return fit.check().set_index("finding")


# Absorbed factors


@pytest.mark.filterwarnings("ignore:There are only 16 rows for each")
@pytest.mark.parametrize(
    ("response", "family", "options"),
    [
        ("y", "gaussian", {"weights": "k"}),
        ("count", "poisson", {"freq_weights": "k"}),
        ("amount", "gamma", {"link": "log"}),
        ("spread", "negative_binomial", {}),
        ("y", "gaussian", {"sampling_weights": "w"}),
    ],
)
def test_absorbing_gives_the_diagnostics_of_the_dummies(response, family, options):
    fit = gk.glm(f"{response} ~ x + z + g | firm + year", DATA, family, **options)
    dummies = gk.glm(f"{response} ~ x + z + g + C(firm) + C(year)", DATA, family, **options)
    close = {"rtol": 1e-5, "atol": 1e-7}
    assert_allclose(fit.influence(), dummies.influence(), **close)
    assert_allclose(fit.residuals("quantile"), dummies.residuals("quantile"), **close)
    assert_allclose(fit.vif(), dummies.vif().loc[fit.vif().index], **close)
    assert_allclose(fit.pseudo_r2().drop("within"), dummies.pseudo_r2(), **close)
    assert_allclose(fit.simulate(seed=1), dummies.simulate(seed=1), **close)
    assert_allclose(fit.score(DATA[::2]), dummies.score(DATA[::2]), **close)
    assert_allclose(fit.lift(), dummies.lift(), **close)
    if "sampling_weights" not in options:
        errors = fit.refit(cov="HC3").bse
        assert_allclose(errors, dummies.refit(cov="HC3").bse[errors.index], **close)


def test_singletons_do_not_stop_hc2_or_change_it():
    lone = pd.concat([DATA, DATA[:2].assign(firm=[100, 101])], ignore_index=True)
    expected = smf.ols("y ~ x + C(firm) + C(year)", DATA).fit(cov_type="HC2").bse["x"]
    fit = gk.glm("y ~ x | firm + year", lone, cov="HC2")
    assert_allclose(fit.bse["x"], expected)
    assert_allclose(fit.influence().leverage[-2:], 1)


@pytest.mark.parametrize(("response", "family"), [("y", "Gaussian"), ("count", "Poisson")])
def test_the_within_share_is_of_what_the_effects_leave(response, family):
    large, small = (
        smf.glm(f"{response} ~ {x} C(firm) + C(year)", DATA, family=getattr(sm.families, family)())
        for x in ("x +", "")
    )
    fit = gk.glm(f"{response} ~ x | firm + year", DATA, family.lower())
    assert_allclose(fit.pseudo_r2()["within"], 1 - large.fit().deviance / small.fit().deviance)


def test_check_finds_a_row_that_moves_a_slope_where_leverages_are_past_their_limit(monkeypatch):
    monkeypatch.setattr(limits, "CROSSED_EFFECTS", 2)
    data = panel(1500, 300)
    data.loc[7, ["z", "y"]] = 20, 20
    fit = gk.glm("y ~ z | firm + year", data)
    assert "row 7," in found(fit).evidence["influential rows"]
    with pytest.raises(LimitError):
        fit.influence()


def test_small_absorbed_levels_do_not_pass_for_overdispersion():
    rng = np.random.default_rng(0)
    firm = np.append(np.arange(8000) // 2, 4000 + np.arange(3000) // 100)
    data = pd.DataFrame({"firm": firm, "x": rng.normal(size=len(firm))})
    data["count"] = rng.poisson(np.where(firm < 4000, 0.4, 8) * np.exp(data.x))
    fit = gk.glm("count ~ x | firm", data, "poisson")
    assert list(found(fit).index) == ["levels left out"]


def test_remedies_suit_absorbed_factors():
    data = DATA.assign(count=DATA["count"] * (DATA.k > 1))
    remedies = found(gk.glm("count ~ x | firm", data, "poisson")).remedy
    assert "cluster=" in remedies["overdispersion"]
    assert "(1 | g)" not in remedies["overdispersion"]
    assert "hurdle=" not in remedies["excess zeros"]


def test_a_factor_of_very_many_levels_is_offered_the_bar():
    data = panel(600, 200)
    assert "| C(firm)" in found(gk.glm("y ~ x + C(firm)", data)).remedy["many levels"]
    assert "many levels" not in found(gk.glm("y ~ x + C(firm)", DATA)).index


def test_rows_left_out_by_their_level_are_not_taken_for_missing_ones():
    data = DATA.assign(count=DATA["count"] * (DATA.firm > 4), x=DATA.x.mask(DATA.index < 12))
    assert "missing values" not in found(gk.glm("count ~ x | firm", data, "poisson")).index


def test_held_out_rows_that_the_effects_cannot_predict_are_explained():
    fit = gk.glm("count ~ x | firm", DATA.assign(count=DATA["count"] * (DATA.firm > 0)), "poisson")
    with pytest.warns(GlmkitWarning, match="absorbed effects are infinite"):
        assert fit.score(DATA)["deviance"] == np.inf
    apart = DATA[(DATA.firm < 6) == (DATA.year < 2)]
    with pytest.warns(GlmkitWarning, match=f"{len(DATA) - len(apart)} scored rows is not estim"):
        gk.glm("y ~ x | firm + year", apart).score(DATA)


@pytest.mark.filterwarnings("ignore::glmkit.errors.SeparationWarning")
@pytest.mark.parametrize("folds", [3, "k"])
def test_folds_hold_the_rows_that_their_level_left_out(folds):
    data = DATA.assign(count=DATA["count"] * (DATA.firm > 0))
    fit, dummies = (gk.glm(f"count ~ x {f}", data, "poisson") for f in ("| firm", "+ C(firm)"))
    assert_allclose(fit.cross_validate(folds), dummies.cross_validate(folds), rtol=1e-6)


def test_an_absorbed_level_that_a_fold_lacks_is_said():
    fit = gk.glm("y ~ x | firm", DATA, cluster="firm")
    with pytest.warns(GlmkitWarning, match="'firm' has a level in 80 .* average absorbed effect"):
        assert fit.cross_validate(3).deviance.notna().all()
    with pytest.raises(DataError, match="'firm' has a level"):
        fit.cross_validate(3, unseen="error")


# Clusters and surveys


def test_folds_keep_the_first_way_whole_and_a_dot_takes_in_no_cluster():
    data = panel(400, 40)[["y", "x", "firm"]].assign(day=np.arange(400) // 10)
    expected = gk.glm("y ~ x", data, cluster="firm").cross_validate(3)
    assert_allclose(gk.glm("y ~ .", data, cluster=["firm", "day"]).cross_validate(3), expected)


def test_a_survey_is_cross_validated_by_the_clusters_within_its_strata():
    data = DATA.assign(stratum=DATA.firm // 2, unit=DATA.firm % 2)
    fit = gk.glm("y ~ x", data, sampling_weights="w", strata="stratum", cluster="unit")
    expected = []
    for firm in range(12):
        train, test = data[data.firm != firm], data[data.firm == firm]
        errors = test.y - smf.wls("y ~ x", train, weights=train.w).fit().predict(test)
        expected.append(np.average(errors**2, weights=test.w))
    assert_allclose(sorted(fit.cross_validate(12).deviance), sorted(expected))


def test_a_sampled_rows_influence_is_the_effect_of_leaving_it_out():
    fit, w = gk.glm("y ~ x", DATA, sampling_weights="w"), DATA.w / DATA.w.mean()
    whole = smf.wls("y ~ x", DATA, weights=w).fit()
    at = w.idxmax()
    move = whole.params - smf.wls("y ~ x", DATA.drop(at), weights=w.drop(at)).fit().params
    cooks = move @ np.linalg.solve(whole.cov_params() * (w**2).mean(), move) / 2
    assert_allclose(fit.influence().cooks_distance[at], cooks)
    assert_allclose(fit.influence().leverage.sum(), 2)


def test_calibration_intervals_have_the_effective_number_of_rows():
    row = gk.glm("yes ~ x", DATA, "bernoulli", sampling_weights="w").calibration(bins=1).iloc[0]
    size, share = DATA.w.sum() ** 2 / (DATA.w**2).sum(), np.average(DATA.yes, weights=DATA.w)
    assert_allclose(
        row[["lower", "upper"]], proportion_confint(share * size, size, method="wilson")
    )
    copies = gk.glm("yes ~ x", pd.concat([DATA] * 5).reset_index(), "bernoulli", cluster="index")
    expected = proportion_confint(DATA.yes.sum(), len(DATA), method="wilson")
    assert_allclose(copies.calibration(bins=1).iloc[0][["lower", "upper"]], expected)


def test_unequal_weights_raise_no_false_alarm():
    for seed in range(4):
        rng = np.random.default_rng(seed)
        x, w = rng.normal(size=2000), np.where(np.arange(2000) % 50, 1.0, 1000.0)
        data = pd.DataFrame({"x": np.where(rng.random(2000) < 0.3, np.nan, x), "w": w})
        data["count"] = rng.poisson(np.exp(0.3 * x))
        data["grade"] = np.digitize(x + rng.logistic(size=2000), [-1, 0, 1])
        assert found(gk.glm("count ~ x", data, "poisson", sampling_weights="w")).empty
        assert found(gk.glm("grade ~ x", data, "ordinal", sampling_weights="w")).empty


def test_a_surveys_faults_are_found_whatever_the_units_of_its_weights():
    data = panel(2000, 100)
    data = data.assign(count=data["count"] * (data.k > 1), x=data.x.mask(data["count"] > 7))
    design = {"sampling_weights": "w", "cluster": "firm"}
    fit = gk.glm("count ~ x", data, "poisson", **design)
    findings = found(fit)
    assert {"overdispersion", "excess zeros", "missing values"} <= set(findings.index)
    assert f"In the {data.x.isna().sum()} rows" in findings.evidence["missing values"]
    assert findings.equals(found(fit.refit(data=data.assign(w=data.w / 1e6))))
    assert fit.pseudo_r2().dropna().index.tolist() == ["deviance"]


def test_a_surveys_events_are_counted_by_row():
    data = DATA.assign(yes=(DATA.index < 8) * 1, w=np.where(DATA.index < 8, 20.0, 1.0))
    finding = found(gk.glm("yes ~ x + z", data, "bernoulli", sampling_weights="w"))
    assert "occurs 8 times" in finding.evidence["too few events"]
    assert finding.remedy["too few events"] == "Use fewer terms."


def test_sampling_weights_that_new_rows_lack_are_missed():
    fit = gk.glm("y ~ x", DATA, sampling_weights=DATA.w.to_numpy())
    for judge in (fit.score, fit.lift, lambda rows: fit.loss("squared", rows)):
        with pytest.warns(GlmkitWarning, match=r"\(sampling_weights\)"):
            judge(DATA)


# Modelled gaps, and exact data


def test_modelled_gaps_give_the_diagnostics_of_columns_filled_by_hand():
    data = DATA.assign(x=DATA.x.mask(DATA.k == 1), g=DATA.g.mask(DATA.index % 7 == 0))
    filled = data.assign(x=data.x.fillna(0), gap=data.x.isna(), g=data.g.fillna("z"))
    fit = gk.glm("yes ~ impute(x) + is.na(x) + addNA(g)", data, "bernoulli")
    plain = gk.glm("yes ~ x + gap + g", filled, "bernoulli")
    assert_allclose(fit.influence(), plain.influence(), rtol=1e-6)
    assert_allclose(fit.cross_validate(3), plain.cross_validate(3), rtol=1e-6)
    assert_allclose(fit.actual_vs_expected("g"), plain.actual_vs_expected("g"), rtol=1e-6)
    assert fit.actual_vs_expected("x").exposure.iloc[-1] == data.x.isna().sum()
    assert found(fit).empty


@pytest.mark.parametrize(
    ("formula", "response", "options"),
    [
        ("y ~ x", 2 * DATA.x, {}),
        ("y ~ x + z", 1e9 * (DATA.x - DATA.z / 3), {}),
        ("y ~ x", 0 * DATA.x + 0.1, {}),
        ("y ~ x", np.exp(DATA.x), {"family": "gamma", "link": "log"}),
        ("y ~ x | firm + year", DATA.x + DATA.firm / 7 + DATA.year, {}),
    ],
)
def test_an_essentially_perfect_fit_says_so(formula, response, options):
    assert "essentially perfect" in gk.glm(formula, DATA.assign(y=response), **options).summary()


@pytest.mark.parametrize("response", [1e12 + DATA.y / 10, DATA.y * 1e-20, DATA.x + DATA.y / 1e8])
def test_small_residuals_that_are_real_are_no_perfect_fit(response):
    assert "perfect" not in gk.glm("y ~ x", DATA.assign(y=response)).summary()
