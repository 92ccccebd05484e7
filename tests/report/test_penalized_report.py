"""What the printouts, plots and reports of penalised fits and held-out rows say."""

import html
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import glmkit as gk
from glmkit.report.gallery import Gallery, Picture

pytestmark = pytest.mark.filterwarnings("ignore:.*end of the grid")
LASSO = gk.ElasticNet(0.3, l1_ratio=1)


@pytest.fixture
def text(tmp_path, monkeypatch):
    """A report's words, with captions in place of the pictures, which are slow."""

    def draw(self, title, caption, *_, **__):
        return [Picture(title, "", caption)]

    def text(fit, **options):
        fit.report(tmp_path / "report.html", **options)
        page = (tmp_path / "report.html").read_text(encoding="utf-8")
        return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", page)).split())

    monkeypatch.setattr(Gallery, "draw", draw)
    return text


@pytest.fixture(scope="module")
def sparse():
    """Only the last two of 50 columns and the last of 20 levels have an effect."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(200, 50))).add_prefix("x")
    data["g"] = np.resize(list("abcdefghijklmnopqrst"), 200)
    data["y"] = data.x48 - 2 * data.x49 + 6 * (data.g == "t") + rng.normal(size=200) / 10
    return gk.glm("y ~ .", data, penalty=LASSO)


def test_a_long_lassos_report_shows_what_was_kept(sparse, text):
    page = text(sparse)
    table = page[page.index("Coefficients") : page.index("more, below")]
    assert "x48" in table and "x47" not in table and " g t 10 " in table
    assert "all exactly 0: x0, x1," in page and "x11 and 36 more" in page
    assert "Only 3 of the 70 are drawn" in page and "Only 3 of the 51 variables are drawn" in page


def test_a_long_lassos_forest_has_the_largest_first_and_no_zeros(sparse):
    ax = gk.plot.coefficients(sparse, Figure().add_subplot())
    assert [label.get_text() for label in ax.get_yticklabels()] == ["g: t", "x49", "x48"]


def test_a_comparison_counts_the_zeros_that_it_leaves_out(sparse, text):
    both = gk.compare(sparse, sparse.refit("y ~ x0", penalty=None))
    for shown in (str(both), text(both)):
        assert "66 coefficients of exactly 0" in " ".join(shown.split())
        assert "x48" in shown and "x47" not in shown
    assert "x47" in both.coefficients.index


@pytest.mark.parametrize(
    ("change", "rows"),
    [
        ({"penalty": gk.ElasticNet(0.01)}, ["g: b against a", "g: c against a", "g: a"]),
        ({"reference": {"g": "b"}}, ["g: c against a", "g: c against b"]),
    ],
)
def test_a_comparison_keeps_apart_coefficients_with_other_references(mixed, text, change, rows):
    plain = gk.glm("count ~ g + x", mixed, "poisson")
    page = text(gk.compare(plain, plain.refit(**change)))
    assert all(row in page for row in rows)
    assert "g: c against" not in text(gk.compare(plain, plain.refit(". ~ g")))


def test_tables_say_what_has_no_reference(mixed):
    def notes(formula, family, **options):
        fit = gk.glm(formula, mixed, family, penalty=replace(LASSO, **options))
        return " ".join(fit.table(exponentiate=True).notes)

    assert "no reference level" in notes("yes ~ g + x", "bernoulli")
    assert "no reference level" not in notes("yes ~ g + x", "bernoulli", unpenalized="g")
    assert "no class is the reference" in notes("label ~ x", "multinomial")


def test_the_report_scores_held_out_rows_and_says_which_it_could_not(mixed, text):
    fit = gk.glm("yes ~ x + z", mixed[:160], "bernoulli", penalty=gk.ElasticNet(0.01))
    test = mixed[160:].assign(x=lambda rows: rows.x.mask(rows.index < 163))
    y, p = test.yes[3:], fit.predict(test[3:])
    log_loss = -np.log(np.where(y, p, 1 - p)).mean()
    page = text(fit, test=test)
    assert f"Log loss {log_loss:.3f}" in page and f"Mean deviance {2 * log_loss:.3f}" in page
    assert f"Brier {((y - p) ** 2).mean():.4f}" in page and "3 dropped for missing" in page


@pytest.mark.parametrize(
    ("folds", "options", "words"),
    [
        (2, {"cluster": "id", "seed": 7}, "seed 7, keeping the rows of each id together"),
        ("h", {}, "The folds were given by h."),
    ],
)
def test_the_methods_say_how_the_folds_were_made(mixed, text, folds, options, words):
    penalty = gk.ElasticNet([1, 0.1], folds=folds)
    assert words in text(gk.glm("amount ~ x", mixed, penalty=penalty, **options))


def test_the_one_standard_error_rule_is_drawn(mixed):
    fit = gk.glm("amount ~ x", mixed, penalty=gk.ElasticNet([3, 1, 0.1], folds=3, rule="1se"))
    ax = gk.plot.cross_validation(fit, Figure().add_subplot())
    best = fit.path.loc[fit.path.cv_loss.idxmin()]
    (dotted,) = (line for line in ax.lines if line.get_linestyle() == ":")
    assert_allclose(dotted.get_ydata(), best.cv_loss + best.cv_se)


def test_a_plot_refuses_rows_in_place_of_axes_or_of_a_fit(mixed):
    fit = gk.glm("count ~ x", mixed, "poisson")
    with pytest.raises(gk.GlmkitError, match=r"not a DataFrame.*data=rows"):
        gk.plot.double_lift(fit, fit.refit(". ~ z"), mixed)
    with pytest.raises(gk.GlmkitError, match="needs a fitted model, not a DataFrame"):
        gk.plot.lift(mixed)


def test_fits_of_other_rows_are_sent_to_score(mixed):
    fit = gk.glm("count ~ x", mixed[:100], "poisson")
    with pytest.raises(gk.GlmkitError, match=r"each fit's score\(\)"):
        gk.compare(fit, fit.refit(data=mixed[:150]), test=mixed[150:])


@pytest.mark.parametrize("penalty", [None, LASSO])
def test_a_refit_does_not_make_the_folds_a_predictor(mixed, penalty):
    data = mixed[["amount", "x", "z", "k"]]
    fit = gk.glm("amount ~ .", data, penalty=gk.ElasticNet([1, 0.1], folds="k"))
    assert list(fit.refit(penalty=penalty).params.index) == ["Intercept", "x", "z"]
    assert fit.refit(penalty=fit.penalty).formula == "amount ~ ."


def test_only_a_softmax_with_a_reference_class_names_one(mixed):
    plain = gk.glm("label ~ x", mixed, "multinomial")
    assert "against 'u'" in str(plain.table(True)) and "risk ratio" in str(plain.table(True))
    ridge = str(plain.refit(penalty=gk.ElasticNet(0.1, 0)).table(True))
    assert "against" not in ridge and "risk ratio" not in ridge


def test_a_strength_given_to_glm_is_sent_to_the_penalty(mixed):
    with pytest.raises(gk.GlmkitError, match=r"ElasticNet\(strength"):
        gk.glm("amount ~ x", mixed, penalty="lasso", strength=0.1)
