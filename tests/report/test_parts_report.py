"""What the report and the plots say of ordinal, zero-inflated and hurdle models."""

import html
import re

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import glmkit as gk


def text_of(fit, tmp_path):
    fit.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", page)).split())


def test_an_ordinal_report_speaks_of_its_own_model(mixed, tmp_path):
    fit = gk.glm("grade ~ x + g", mixed, "ordinal", weights="k")
    text = text_of(fit, tmp_path)
    assert "P(y ≤ k) = F(τₖ − x·β)" in text and "T(y)" not in text
    assert "favours the higher. We used a cumulative link model" in text
    checks = re.search(r"was checked for ([^.]*)", text)[1]
    assert "proportional odds" in checks and "zeros" not in checks
    wrong = np.average(fit.predict_class() != mixed.grade, weights=mixed.k)
    assert f"Misclassified, weighted {wrong:.1%}" in text
    assert "Threshold part Term Estimate SE Odds 95% CI of odds p 0|1" in text


def test_a_hurdle_report_counts_the_rows_beyond_the_hurdle(mixed, tmp_path):
    fit = gk.glm("zeros ~ g + x", mixed, "poisson", hurdle="~ g")
    text, own = text_of(fit, tmp_path), mixed.zeros[mixed.g == "a"]
    assert f"a {(own > 0).sum()} {own.sum()} reference" in text
    assert f"a {len(own)} reference" in text and "Zero part Term Rows Estimate SE Odds" in text
    assert "(1 − π)·p(y) / (1 − p(0))" in text
    for said in (text, repr(fit.table(exponentiate=True).notes), repr(fit.contrasts("g").notes)):
        assert "beyond the hurdle" in said


@pytest.mark.parametrize(
    ("response", "options", "words"),
    [
        ("zeros", {"family": "poisson", "zero_inflation": "~ 1"}, "P(0) = π + (1 − π)·p(0)"),
        ("spent", {"family": "gamma", "link": "log", "hurdle": "~ 1"}, "density is (1 − π)·p(y)"),
    ],
)
def test_the_family_has_its_zero_part(mixed, response, options, words, tmp_path):
    assert words in text_of(gk.glm(f"{response} ~ x", mixed, **options), tmp_path)


def test_a_penalised_report_claims_only_the_checks_that_ran(mixed, tmp_path):
    fit = gk.glm("count ~ x + g", mixed, "poisson", penalty=gk.ElasticNet(strength=0.01))
    checks = "non-convergence, overdispersion, excess zeros and influential rows."
    assert f"was checked for {checks}" in text_of(fit, tmp_path)


def test_a_penalised_ordinal_fit_has_no_test_of_its_thresholds(mixed, tmp_path):
    fit = gk.glm("grade ~ x + g", mixed, "ordinal", penalty=gk.ElasticNet(strength=0.01))
    assert "was checked for non-convergence and influential rows." in text_of(fit, tmp_path)


def test_an_effect_plot_draws_every_curve_or_names_the_rest(mixed):
    data = mixed.assign(score=(mixed.amount.rank() * 11 // 241).astype(int))
    fit = gk.glm("score ~ x + g", data, "ordinal")
    ax = gk.plot.effect(fit, "x", ax=Figure().add_subplot())
    assert len({tuple(line.get_color()) for line in ax.lines}) == 11 and not ax.texts
    assert_allclose(sum(line.get_ydata() for line in ax.lines), 1)
    ax = gk.plot.effect(fit, "x", by="g", ax=Figure().add_subplot())
    assert len({(tuple(line.get_color()), line.get_linestyle()) for line in ax.lines}) == 24
    assert ax.texts[0].get_text().startswith("Not drawn: [c, 2], [c, 3]")


def test_the_rootogram_gives_zero_a_bar_of_its_own(mixed):
    data = mixed.assign(y=mixed.zeros * 9 + (mixed.k == 1))
    ax = gk.plot.rootogram(fit := gk.glm("y ~ x", data, "poisson"), ax=Figure().add_subplot())
    assert ax.patches[0].get_width() > 1  # the other bars pool several counts
    assert_allclose(ax.patches[0].get_height() ** 2, (data.y == 0).sum())
    assert_allclose(ax.lines[0].get_ydata()[0] ** 2, np.exp(-fit.fittedvalues).sum(), atol=1e-12)
