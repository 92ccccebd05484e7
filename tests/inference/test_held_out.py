from dataclasses import replace

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from statsmodels.tools.eval_measures import aicc

import glmkit as gk
from glmkit.results.base import state_of


@pytest.fixture
def fits(mixed):
    small = gk.glm("count ~ g", mixed[:160], "poisson", exposure="z")
    return small, small.refit("count ~ x + h")


def lines(*fits, **options):
    ax = gk.plot.double_lift(*fits, Figure().add_subplot(), **options)
    return np.array([line.get_ydata() for line in ax.lines])


def test_aicc_and_akaike_weights_follow_their_definitions(mixed):
    rows, formulas = mixed[:30], ["count ~ 1", "count ~ x", "count ~ x + g"]
    theirs = [sm.GLM.from_formula(f, rows, family=sm.families.Poisson()).fit() for f in formulas]
    table = gk.compare(*(gk.glm(f, rows, "poisson") for f in formulas)).statistics
    delta = np.array([fit.aic for fit in theirs]) - min(fit.aic for fit in theirs)
    assert_allclose(table.aicc, [aicc(fit.llf, 30, len(fit.params)) for fit in theirs])
    assert_allclose(table.delta_aic, delta, atol=1e-8)
    assert_allclose(table.aic_weight, np.exp(-delta / 2) / np.exp(-delta / 2).sum())
    tiny = gk.compare(gk.glm("amount ~ 1", rows[:4]), gk.glm("amount ~ x", rows[:4])).statistics
    assert tiny.aicc.isna().tolist() == [False, True]


@pytest.mark.parametrize(
    ("response", "families", "options", "ranked"),
    [
        ("count", ["poisson", "gaussian"], {}, [False, False]),
        ("cost", ["tweedie", "gaussian"], {}, [False, False]),
        ("amount", ["gamma", "gaussian"], {}, [True, True]),
        ("amount", ["gamma", "exponential"], {"weights": "k"}, [False, False]),
        ("spread", ["poisson", "quasipoisson", "negative_binomial"], {}, [True, False, True]),
    ],
)
@pytest.mark.filterwarnings("ignore::glmkit.DataWarning")
def test_only_comparable_aics_are_ranked(mixed, response, families, options, ranked):
    fits = [gk.glm(f"{response} ~ x", mixed, name, link="log", **options) for name in families]
    table = gk.compare(*fits).statistics
    assert table.aic_weight.notna().tolist() == table.delta_aic.notna().tolist() == ranked
    assert all(ranked) or "AIC" in table.notes[0]


def test_a_fit_without_errors_gets_no_test(fits, tmp_path):
    large = fits[0].refit(". ~ . + x")
    shrunk = gk.Fit(replace(state_of(large), covariance="none", n_params=3.25))
    found = gk.compare(fits[0], shrunk)
    assert found.statistics.p_value.isna().all()
    assert found.coefficients["model 2", "std_error"].isna().all()
    assert_allclose(found.statistics.aic.iloc[1], 6.5 - 2 * large.llf)
    found.report(tmp_path / "page.html")
    assert "no standard errors" in (tmp_path / "page.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("lazy", [False, True])
def test_every_fit_is_scored_on_the_rows_that_all_can_predict(mixed, fits, lazy):
    test = mixed[160:].copy()
    test.loc[160:162, "x"] = np.nan
    test.loc[163:164, "g"] = "new"
    with pytest.warns(gk.GlmkitWarning, match="3 rows with a missing value"):
        found = gk.compare(*fits, test=dd.from_pandas(test, 2) if lazy else test, unseen="nan")
    assert_allclose(found.scores, [fit.score(test[5:]) for fit in fits])
    assert "75 held-out rows" in repr(found)
    assert gk.compare(*fits).scores is None
    with pytest.raises(gk.DataError, match="new"):
        gk.compare(*fits, test=test)


def test_deviances_of_different_families_are_flagged(mixed):
    poisson = gk.glm("spread ~ x", mixed, "poisson")
    for family, differs in (("quasipoisson", False), ("negative_binomial", True)):
        notes = gk.compare(poisson, poisson.refit(family=family), test=mixed).scores.notes
        assert ("different scales" in notes[-1]) == differs


def test_double_lift_groups_equal_exposure_by_the_ratio_of_predictions(mixed, fits):
    test = mixed[160:]
    rows = test.assign(a=fits[0].predict(test), b=fits[1].predict(test))
    rows = rows.iloc[np.argsort(rows.a / rows.b)]
    totals = rows.groupby((rows.z.cumsum() - rows.z / 2) / rows.z.sum() // 0.1).sum()
    wanted = [totals[name] / totals.z for name in ("count", "a", "b")]
    assert_allclose(lines(*fits, data=test), wanted)
    assert_allclose(lines(*fits, data=dd.from_pandas(test, 2)), wanted)


def test_double_lift_lines_up_the_fitted_rows(mixed, fits):
    shuffled = fits[1].refit(data=mixed[:160].sample(frac=1, random_state=0))
    assert_allclose(lines(fits[0], shuffled), lines(*fits, data=mixed[:160]))
    with pytest.raises(gk.GlmkitError, match="on the same rows"):
        lines(fits[0], fits[1].refit(data=mixed))
    with pytest.raises(gk.GlmkitError, match="predict the same"):
        lines(shuffled, fits[1])
    with pytest.raises(gk.GlmkitError, match="one mean per row"):
        lines(*[gk.glm("label ~ x", mixed, "multinomial")] * 2)


def test_double_lift_takes_differences_of_signed_predictions():
    rows = pd.DataFrame({"x": np.arange(20.0), "y": np.arange(20.0) - 9.5})
    found = lines(gk.glm("y ~ 1", rows), gk.glm("y ~ x", rows + np.eye(20, 2) / 1e3), data=rows)
    assert_allclose(found[0], np.arange(9, -10, -2))


def test_the_report_shows_scores_and_double_lift_with_names_as_text(mixed, fits, tmp_path):
    gk.compare(*fits, names=["<b>", "$x$"], test=mixed[160:]).report(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "Held-out scores" in page
    assert "$x$ against &lt;b&gt;" in page
    assert f"{fits[0].score(mixed[160:])['deviance']:.3f}"[:4] in page
