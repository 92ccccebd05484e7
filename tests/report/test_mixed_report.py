import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from pages import page_of, text_of

import glmkit as gk

R = json.loads((Path(__file__).parents[1] / "reference/report.json").read_text())
pytestmark = pytest.mark.filterwarnings("ignore::glmkit.GlmkitWarning")


def axes():
    return Figure().add_subplot()


def words_of(fit):
    return " ".join(str(fit).split())


@pytest.fixture(scope="module")
def grouped():
    return gk.glm("age ~ tv_news + (1 | income_band)", gk.datasets.load("election"))


@pytest.fixture(scope="module")
def additive():
    return gk.glm("income_band ~ s(age)", gk.datasets.load("election"))


@pytest.mark.parametrize(
    ("formula", "options", "name", "criterion"),
    [
        ("amount ~ x + (1 | id)", {"reml": False}, "Linear mixed model", "maximum likelihood"),
        ("amount ~ s(x, k=4) + (1 | id)", {}, "Additive mixed model", "REML"),
        (
            "yes ~ x + (1 | id)",
            {"family": "bernoulli"},
            "Logistic mixed model",
            "maximum likelihood with the Laplace approximation",
        ),
        (
            "count ~ s(x, k=4)",
            {"family": "poisson"},
            "Poisson additive model",
            "REML with the Laplace approximation",
        ),
    ],
)
def test_the_printout_names_the_model_and_its_criterion(formula, options, name, criterion, mixed):
    lines = str(gk.glm(formula, mixed, **options)).splitlines()
    assert lines[0] == name and lines[-1].endswith(f"iterations, by {criterion}.")


def test_the_printout_has_lme4s_deviations_and_the_share_that_they_give(grouped):
    between, within = R["mixed"]["deviations"]
    printed, share = words_of(grouped), between**2 / (between**2 + within**2)
    assert f"income_band sd(Intercept) 24 {between:#.4g}" in printed
    assert f"{share:#.4g} Residual sd {within:#.4g}" in printed
    assert f"REML criterion: {R['mixed']['criterion']:.6g}" in printed
    assert f"{between:#.4g}" in grouped._repr_html_() and "Deviance" not in printed


def test_a_smooths_test_has_its_own_heading(additive, mixed):
    printed = words_of(additive)
    assert f"Smooths edf test df F p-value s(age) {R['additive']['edf']:#.3g}"[:-1] in printed
    assert "s(age)[0]" not in printed
    assert "test df chi-square p-value s(x)" in words_of(gk.glm("count ~ s(x)", mixed, "poisson"))


def test_a_caterpillar_has_lme4s_effects_and_intervals_in_order(grouped):
    ax, order = gk.plot.caterpillar(grouped, ax=axes()), np.argsort(R["mixed"]["effects"])
    effects, errors = (np.array(R["mixed"][key])[order] for key in ("effects", "errors"))
    ends = np.array(ax.collections[0].get_segments())[:, :, 0]
    assert [t.get_text() for t in ax.get_yticklabels()] == [R["mixed"]["levels"][i] for i in order]
    assert ends == pytest.approx(effects[:, None] + np.outer(errors, [-1.96, 1.96]), abs=1e-3)


def test_a_caterpillar_of_many_levels_draws_some_with_both_ends():
    rng, group = np.random.default_rng(0), np.arange(6000) // 2
    fit = gk.glm("y ~ (1 | g)", {"g": group, "y": rng.normal(size=3000)[group] + rng.random(6000)})
    ax, effects = gk.plot.caterpillar(fit, ax=axes()), fit.random_effects()["Intercept"]
    drawn = ax.lines[-1].get_xdata()
    assert len(drawn) == 300 and (drawn[0], drawn[-1]) == (effects.min(), effects.max())
    assert "3,000 levels" in ax.get_ylabel()


def test_a_curve_and_its_band_are_mgcvs(additive):
    ax = gk.plot.smooth(additive, ax=axes())
    x, curve = ax.lines[-1].get_data()
    band = pd.DataFrame(ax.collections[0].get_paths()[0].vertices).groupby(0)[1].agg(np.ptp)
    assert (x[0], x[-1]) == (19, 91)
    assert curve[[0, -1]] == pytest.approx(R["additive"]["ends"], abs=1e-3)
    assert band.iloc[[0, -1]].to_numpy() / 2 / 1.9625 == pytest.approx(
        R["additive"]["errors"], 1e-3
    )


def test_a_curve_by_a_number_is_that_numbers_whole_coefficient(voters):
    ax = gk.plot.smooth(gk.glm("income_band ~ s(age, by=conservatism)", voters), "age", axes())
    assert ax.lines[-1].get_ydata()[[0, -1]] == pytest.approx(R["additive"]["slopes"], abs=1e-3)
    assert ax.get_ylabel() == "Coefficient of conservatism"


def test_each_level_has_its_own_line_and_rug(mixed):
    fit = gk.glm("amount ~ g + s(x, k=4, by=g)", mixed)
    assert len(gk.plot.smooth(fit, ax=axes()).get_legend().get_texts()) == 3
    rug = gk.plot.smooth(fit, ax=axes(), level="b").collections[-1].get_segments()
    assert [mark[0, 0] for mark in rug] == sorted(mixed.x[mixed.g == "b"])


def test_the_plots_say_what_they_cannot_find(grouped, additive):
    for draw, message in [
        (lambda: gk.plot.smooth(grouped), "no smooths"),
        (lambda: gk.plot.caterpillar(additive), "no random effects"),
        (lambda: gk.plot.smooth(additive, "s(aeg)"), r"Its smooths are 's\(age\)'"),
        (lambda: gk.plot.smooth(additive, level="a"), "Leave out level="),
        (lambda: gk.plot.caterpillar(grouped, term="age"), "Intercept"),
    ]:
        with pytest.raises(gk.GlmkitError, match=message):
            draw()


def test_an_effect_plot_says_that_the_random_effects_are_zero(grouped):
    assert "at a random effect of 0" in gk.plot.effect(grouped, "tv_news", ax=axes()).get_ylabel()


def test_a_forest_plot_keeps_each_part_s_rows_past_a_smooth(mixed):
    fit = gk.glm("zeros ~ s(x, k=4) + z", mixed, "poisson", zero_inflation="~ z")
    for part in ("main", "zero"):
        points = gk.plot.coefficients(fit, axes(), part=part).lines[1].get_xdata()
        assert list(points) == [fit.params[part, "z"]]


def test_a_loaded_model_prints_and_reports_its_effects_and_curves(voters, tmp_path):
    fit = gk.glm("age ~ s(tv_news, k=4) + party + (1 | income_band)", voters)
    fit.save(tmp_path / "model.json")
    loaded = gk.load(tmp_path / "model.json")
    text = text_of(page_of(loaded, tmp_path, labels={"tv_news": "News", "income_band": "Band"}))
    assert str(loaded) == str(fit)
    for expected in (
        f"News (smooth) edf {fit.edf['s(tv_news)']:.2f}",
        f"Band 24 sd(Intercept) {fit.random_table().estimate.iloc[0]:.3g}",
        "Band: Intercept",
        "an additive mixed model (Gaussian, identity link), fitted by REML.",
        "a cubic regression spline of News with 4 knots",
        "an intercept for each of the 24 levels of Band",
        "μ = x·β + Σ fⱼ + z·u",
    ):
        assert expected in text
    for untrue in ("IRLS", "reweighted", "Pearson", "basis", "is not shown"):
        assert untrue not in text


def test_a_regression_table_has_the_random_effects_and_one_row_for_a_smooth(grouped, additive):
    text = " ".join(str(gk.regression_table(grouped, additive)).split())
    between, within = R["mixed"]["deviations"]
    assert f"income_band: levels 24 income_band: sd(Intercept) {between:.3g}" in text
    assert f"Residual: sd {within:.3g}" in text and "Fitted by REML" in text
    assert f"age (smooth) edf {R['additive']['edf']:.2f}" in text
    assert f"Adjusted R² {R['additive']['adjusted']:.3f}" in text
