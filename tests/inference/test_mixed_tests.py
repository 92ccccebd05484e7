"""Tests and intervals with random effects and smooths, against lmerTest, glmmTMB and mgcv."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import glmkit as gk
from glmkit.inference.mixed_profile import correlation_limits
from glmkit.results.base import state_of

REFERENCE = Path(__file__).parents[1] / "reference"
R = json.loads((REFERENCE / "mixed_tests.json").read_text())
DATA = pd.read_csv(REFERENCE / "mixed_tests.csv")
# R's optimisers and differences give about five digits, and its profiles come from splines.
DIGITS, SPLINED = 1e-4, 1e-3
SLOPES, CROSSED = "y ~ arm + x + f + (x | g)", "y ~ arm + x + (x | g) + (1 | h)"
SINGLE, WAVY = "y ~ x + (1 | g)", "wavy ~ x + arm + s(z)"
F_TEST = ["df", "den_df", "f_statistic", "f_p_value"]


@cache
def fit(formula, family="gaussian", **options):
    return gk.glm(formula, DATA, family, **options)


def compared(*fits):
    table = gk.compare(*fits).statistics
    return table, " ".join(table.attrs["notes"])


def on_boundary(statistic, df):
    return (stats.chi2.sf(statistic, df) + (stats.chi2.sf(statistic, df - 1) if df > 1 else 0)) / 2


def test_coefficients_have_lmertests_degrees_of_freedom():
    table = fit(CROSSED).table()[["estimate", "std_error", "df", "statistic", "p_value"]]
    assert_allclose(table, R["coefficients"], DIGITS)


def test_errors_of_effects_and_intraclass_correlations_are_lme4s():
    assert_allclose(fit(CROSSED).random_errors("g"), R["errors"], DIGITS)
    assert_allclose(fit("y ~ x + (1 | g) + (1 | h)").icc(), R["icc"], DIGITS)


def test_prediction_intervals_of_a_balanced_design_have_their_closed_forms():
    rng = np.random.default_rng(2)
    groups, size = 5, 4
    y = 3 * rng.normal(size=(groups, 1)) + rng.normal(size=(groups, size))
    found = gk.glm("y ~ (1 | g)", {"y": y.ravel(), "g": np.repeat(range(groups), size)}, "gaussian")
    between, within = size * y.mean(axis=1).var(ddof=1), y.var(axis=1, ddof=1).mean()
    dfs = np.array([groups - 1, groups * (size - 1)])

    def margin(level, interval, **options):
        limits = found.predict({"g": [level]}, interval=interval, unseen="reference", **options)
        return (limits.upper - limits.lower).item() / 2

    def satterthwaite(*shares):
        """For a variance that is a sum of multiples of the two mean squares."""
        df = sum(shares) ** 2 / (np.square(shares) / dfs).sum()
        return stats.t.isf(0.025, df) * np.sqrt(sum(shares))

    of_mean, shrinkage = between / y.size, within / between
    assert_allclose(margin(0, "confidence", random=False), satterthwaite(of_mean, 0), DIGITS)
    of_new = satterthwaite(of_mean + between / size, within * (1 - 1 / size))
    assert_allclose(margin(9, "prediction"), of_new, DIGITS)
    assert_allclose(margin(0, "prediction", random=False), of_new, DIGITS)
    of_own = satterthwaite(shrinkage**2 * of_mean, within * (1 + (1 - shrinkage) / size))
    assert_allclose(margin(0, "prediction"), of_own, DIGITS)


def test_a_new_level_of_a_small_group_has_few_degrees_of_freedom_beside_a_known_one():
    found = gk.glm("y ~ (1 | g) + (1 | h)", DATA.assign(y=DATA.y + 100 * DATA.h), "gaussian")
    limits = found.predict({"g": [1], "h": [99]}, interval="prediction", unseen="reference")
    wanted = stats.t.isf(0.025, 5) * np.sqrt(found.random_cov("h").iloc[0, 0] * (1 + 1 / 6))
    assert_allclose((limits.upper - limits.lower) / 2, wanted, 10 * DIGITS)


def test_terms_have_ratios_by_maximum_likelihood_and_satterthwaites_f():
    table = fit(SLOPES).anova()
    assert_allclose(table.statistic, R["ratios"], DIGITS)
    assert_allclose(table.p_value, stats.chi2.sf(R["ratios"], [2, 1, 1]), DIGITS)
    assert_allclose(table[F_TEST], R["f_tests"], DIGITS)
    assert "again by maximum likelihood" in " ".join(table.attrs["notes"])


def test_type_one_tests_each_term_after_those_before_it():
    assert_allclose(fit(SLOPES).anova(1).statistic[:2], R["sequential"], DIGITS)


def test_type_three_keeps_the_coding():
    table = fit("y ~ C(arm, Sum) * C(f, Sum) + (1 | g)").anova(3)
    assert_allclose(table.statistic, R["type_three"]["ratios"], DIGITS)
    assert_allclose(table[F_TEST], R["type_three"]["f"], DIGITS)


def test_a_split_plot_has_the_f_tests_of_its_strata():
    rng = np.random.default_rng(1)
    plots = pd.DataFrame({"g": np.repeat(range(9), 2), "b": list("uv") * 9})
    plots = plots.assign(a=(plots.g % 3).astype(str), y=rng.normal(size=18))
    plots["y"] += 3 * rng.normal(size=9)[plots.g]
    table = gk.glm("y ~ a * b + (1 | g)", plots, "gaussian").anova()
    means = plots.groupby(["a", "g"]).y.mean().to_numpy().reshape(3, 3)
    assert_allclose(table.den_df, 6, 10 * DIGITS)
    assert_allclose(table.f_p_value["a"], stats.f_oneway(*means).pvalue, DIGITS)


def test_a_joint_wald_test_has_lmertests_denominator():
    table = fit(SLOPES).wald_test(["arm[T.b] = 0", "x = f[T.v]"])
    assert_allclose(table[["df", "den_df", "statistic", "p_value"]], R["joint"], DIGITS)


def test_drop1_gives_aics_by_maximum_likelihood():
    assert_allclose(fit(SLOPES).drop1().aic[:3], R["aics"], 1e-7)


def test_drop1_tests_random_terms_on_the_boundary():
    table = fit(CROSSED).drop1().loc[["x in (1 + x | g)", "(1 | h)"]]
    assert_allclose(table[["df", "statistic"]], R["ranova"], DIGITS)
    assert_allclose(table.p_value, [on_boundary(rise, df) for df, rise in R["ranova"]], DIGITS)


@pytest.mark.parametrize("criterion", ["reml", "ml"])
def test_the_only_random_term_is_tested_by_the_fits_own_criterion(criterion):
    row = fit(SINGLE, reml=criterion == "reml").drop1().loc["(1 | g)"]
    assert_allclose(row[["statistic", "aic"]], [R["alone"][criterion], R["alone"]["aic"][0]], 1e-6)


def test_counts_have_glmmtmbs_ratios():
    table = fit("count ~ x + f + (1 | g)", "poisson").drop1()
    assert_allclose(table.statistic, R["counts"]["ratios"], DIGITS)


def test_a_plain_fit_is_never_compared_with_reml():
    table, notes = compared(fit("y ~ x"), fit(SINGLE))
    assert_allclose(table.aic, R["alone"]["aic"], 1e-7)
    assert_allclose(table.p_value.iloc[1], on_boundary(R["alone"]["ml"], 1), DIGITS)
    assert "refit of model 2 by maximum likelihood" in notes


def test_reml_compares_random_terms_and_only_a_new_variance_is_on_the_boundary():
    table, notes = compared(fit(SINGLE), fit("y ~ x + (x | g)"), fit("y ~ x + (x || g)"))
    wanted = [on_boundary(R["added_slope"], 2), stats.chi2.sf(R["correlation"], 1)]
    assert_allclose(table.p_value[1:], wanted, DIGITS)
    assert "compared by REML" in notes


def test_reml_fits_with_other_fixed_effects_are_fitted_again():
    table, _ = compared(fit("y ~ x + f + (x | g)"), fit(SLOPES))
    assert_allclose([table.aic.iloc[0], table.statistic.iloc[1]], [R["aics"][0], R["ratios"][0]])


def test_a_rescaled_column_does_not_change_the_aic():
    table, _ = compared(fit(SINGLE), fit(SINGLE).refit(data=DATA.assign(x=100 * DATA.x)))
    assert_allclose(table.aic, R["alone"]["aic"][1], 1e-7)


def test_random_terms_are_nested_by_how_they_group_the_rows():
    other = gk.glm("y ~ x + f + (1 | g)", DATA.assign(g=DATA.h), "gaussian")
    renamed = gk.glm("y ~ x + (x | site)", DATA.assign(site=-DATA.g)[::-1], "gaussian")
    assert "random terms of the smaller are not among" in compared(fit(SINGLE), other)[1]
    assert_allclose(compared(fit(SINGLE), renamed)[0].statistic.iloc[1], R["added_slope"], DIGITS)


def test_saved_fits_are_compared_as_far_as_they_can_be(tmp_path):
    def saved(formula):
        fit(formula).save(tmp_path / "model.json")
        return gk.load(tmp_path / "model.json")

    table, _ = compared(saved(SINGLE), saved("y ~ x + (x | g)"))
    assert_allclose(table.statistic.iloc[1], R["added_slope"], DIGITS)
    table, notes = compared(fit("y ~ x"), saved(SINGLE))
    assert table.iloc[1][["llf", "aic", "bic", "p_value"]].isna().all()
    assert "gk.load(path, data=...)" in notes
    assert compared(saved("wavy ~ x + arm + z"), saved(WAVY))[0].p_value.iloc[1] < 0.05


def test_profiles_of_deviations_and_a_correlation_are_lme4s():
    found = fit("y ~ x + (x | g)", reml=False).random_table(ci="profile")[["lower", "upper"]]
    assert_allclose(found.iloc[[0, 2, 1, 3]], R["profile"]["slopes"][:4], atol=SPLINED)


def test_a_predictor_far_from_zero_has_a_profile_for_its_correlation():
    far = gk.glm("y ~ x + (x | g)", DATA.assign(x=DATA.x + 100), "gaussian", reml=False)
    lower, upper = correlation_limits(state_of(far), 0, (0, 1), 0.05)
    assert lower == -1
    assert_allclose(1 + upper, 1 + R["profile"]["far"], 10 * SPLINED)


def test_a_deviation_of_zero_has_a_profile_interval():
    with pytest.warns(gk.GlmkitWarning, match="exactly 0"):
        found = fit("flat ~ x + (1 | g)", reml=False).random_table(ci="profile")
    assert found.estimate.iloc[0] == found.lower.iloc[0] == 0
    assert_allclose(found[["lower", "upper"]], R["profile"]["flat"], atol=SPLINED)


def test_a_reml_fit_profiles_its_restricted_likelihood():
    found = fit(SINGLE).random_table(ci="profile")
    assert_allclose(found[["lower", "upper"]], R["profile"]["reml"], DIGITS)


def test_profiles_of_coefficients_are_lme4s():
    found = fit("y ~ x + (x | g)").conf_int(method="profile")
    assert_allclose(found, R["profile"]["slopes"][4:], atol=SPLINED)
    counts = fit("count ~ x + f + (1 | g)", "poisson")
    found = [counts.random_table(ci="profile"), counts.table(ci="profile")]
    assert_allclose(pd.concat(found)[["lower", "upper"]], R["counts"]["profile"], atol=SPLINED)


def test_a_smooth_leaves_no_coefficient_to_profile():
    with pytest.raises(gk.GlmkitError, match="integrated out"):
        fit(WAVY).table(ci="profile")


@pytest.mark.parametrize(
    ("name", "formula", "family"),
    [
        ("gaussian", WAVY, "gaussian"),
        ("poisson", "count ~ x + s(z)", "poisson"),
        ("by", "wavy ~ f + s(z, by=f) + s(w, k=5)", "gaussian"),
    ],
)
def test_terms_beside_smooths_have_mgcvs_tests(name, formula, family):
    table, wanted = fit(formula, family).anova(), R["smooths"][name]
    terms, curves = table[table.edf.isna()], table.dropna()
    assert_allclose(terms[["df", "statistic", "p_value"]], wanted["terms"], DIGITS)
    assert_allclose(curves[["edf", "df"]], np.array(wanted["curves"])[:, :2], DIGITS)
    # mgcv integrates its p-values to within 2e-5.
    assert_allclose(curves.p_value, np.array(wanted["curves"])[:, 3], DIGITS, 2e-5)
    assert fit(formula, family).drop1().index.equals(table.index)


def test_a_line_is_nested_in_its_smooth_but_not_in_a_cyclic_one():
    line, (fall, df) = fit("wavy ~ x + arm + z"), R["smooths"]["bend"]
    table, notes = compared(line, fit(WAVY))
    wanted = [df, fall / df / fit(WAVY).dispersion]
    assert_allclose(table.iloc[1][["df", "statistic"]], wanted, DIGITS)
    assert "approximate" in notes
    assert "not nested" in compared(line, fit("wavy ~ x + arm + s(z, bs='cc')"))[1]


def test_a_smooth_that_is_straight_is_no_better_than_its_line():
    table, _ = compared(fit("wavy ~ s(z) + w"), fit("wavy ~ s(z) + s(w, k=5)"))
    assert not table.p_value.iloc[1] < 0.9


def test_a_random_term_beside_a_smooth_has_one_test_in_drop1_and_compare():
    larger = fit("count ~ x + s(z) + (1 | g)", "poisson")
    table, _ = compared(fit("count ~ x + s(z)", "poisson"), larger)
    columns = ["df", "statistic", "p_value"]
    assert_allclose(larger.drop1().loc["(1 | g)", columns], table.iloc[1][columns])
    assert table.df.iloc[1] == 1


def test_a_line_beside_its_own_smooth_keeps_its_test():
    with pytest.warns(gk.GlmkitWarning, match="aliased"):
        both = fit("wavy ~ z + s(z)")
    row = both.anova().loc["z"]
    assert_allclose(row[["df", "p_value"]], [1, both.table().p_value["z"]])


def test_a_curve_keeps_its_test_when_a_later_column_is_aliased_with_its_line():
    with pytest.warns(gk.GlmkitWarning, match="aliased"):
        both, levels = fit(f"{WAVY} + z"), fit("wavy ~ f + s(z) + s(z, by=f)")
    assert_allclose(both.anova().loc["s(z)"], fit(WAVY).anova().loc["s(z)"], rtol=1e-6)
    assert levels.anova().p_value.notna().all()


@pytest.mark.filterwarnings("error")
def test_a_by_variable_is_not_added_beside_its_own_smooth():
    short = fit("wavy ~ s(x) + s(z, by=x)")
    with pytest.warns(gk.GlmkitWarning, match="aliased"):
        assert short.llf == pytest.approx(fit("wavy ~ x + s(x) + s(z, by=x)").llf, abs=1e-5)
    assert "x" in fit("wavy ~ 0 + s(x) + s(z, by=x)").params
    assert "x" in fit("wavy ~ s(x, bs='cc') + s(z, by=x)").params


@pytest.mark.filterwarnings("ignore::glmkit.GlmkitWarning")
def test_a_random_term_is_not_tested_against_a_model_that_is_not_nested():
    """Without f, the first level of the other factor would gain a variance."""
    tested = fit("y ~ (0 + f + I(x > 0) || g)").drop1().index
    assert [name.split(" in ")[0] for name in tested] == ["I(x > 0)"]


def test_a_model_with_no_fixed_effect_still_tests_its_random_term():
    table = fit("y ~ 0 + (1 | g)").drop1()
    alone = stats.norm.logpdf(DATA.y, scale=np.sqrt(np.mean(DATA.y**2))).sum()
    assert_allclose(table.statistic, 2 * (fit("y ~ 0 + (1 | g)").llf - alone))
