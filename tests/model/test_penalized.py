"""What follows a penalised fit: it works, or is refused with the reason."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from models_of_mixed import every_plain_family, fit_to
from numpy.testing import assert_allclose
from test_every_model import METHODS, REFUSED, is_refused

import glmkit as gk
from glmkit.cli import main
from glmkit.solvers import net

pytestmark = pytest.mark.filterwarnings("ignore:.*end of the grid")
FEW = gk.ElasticNet([0.1, 0.03, 0.01], folds=2)
ON_ERRORS = ("cov_params", "link", "confidence", "prediction", "anova", "drop1", "contrasts", "vif")


@every_plain_family
def test_every_method_works_or_says_why_not(mixed, family, tmp_path):
    fit = fit_to(mixed, family, cov=None, penalty=FEW)
    for method, call in METHODS.items():
        if method in ON_ERRORS:
            with pytest.raises(gk.GlmkitError, match="would mislead for a penalised fit"):
                call(fit, mixed)
        elif is_refused(method, family):
            with pytest.raises(gk.GlmkitError, match=REFUSED[method][1]):
                call(fit, mixed)
        else:
            assert np.isfinite(np.asarray(call(fit, mixed), dtype=float)).all(), method
    (deviance,) = fit.path.deviance[fit.path.strength == fit.penalty.strength]
    is_llf = has_more_to_estimate(family)
    assert_allclose(deviance, -2 * fit.llf if is_llf else fit.deviance)
    assert list(fit.table()) == list(fit.marginal_effects("x")) == ["estimate"]
    assert "p-values and intervals would not hold" in " ".join(str(fit).split())
    assert set(fit.check().columns) == {"finding", "severity", "evidence", "remedy"}
    assert np.isfinite(fit.score(mixed)["deviance"]) and fit.predict(scale="link").size
    assert fit.crosscheck().status == ("unavailable" if has_more_to_estimate(family) else "agrees")
    fit.save(path := tmp_path / "model.json")
    for loaded in (gk.load(path), gk.load(path, data=mixed)):
        assert str(loaded) == str(fit) and loaded.penalty == fit.penalty
        pd.testing.assert_frame_equal(loaded.path, fit.path)
        assert_allclose(loaded.predict(mixed), fit.predict(mixed), rtol=1e-7)


def has_more_to_estimate(family):
    others = ("negative_binomial", "beta", "dirichlet", "ordinal", "tweedie")
    return family in others or "+" in str(family)


@pytest.mark.parametrize("member", ["bse", "tvalues", "pvalues"])
def test_there_are_no_errors_to_read(mixed, member):
    with pytest.raises(gk.GlmkitError, match="penalised fit"):
        getattr(gk.glm("amount ~ x", mixed, penalty=FEW), member)


def test_the_cross_check_sees_a_wrong_scale(mixed, monkeypatch):
    right = net.Moments.without
    monkeypatch.setattr(net.Moments, "without", lambda *a: (right(*a)[0], 1.05 * right(*a)[1]))
    fit = gk.glm("count ~ x + g", mixed, "poisson", penalty=gk.ElasticNet(0.1))
    assert fit.crosscheck().status == "differs"


def test_no_reference_matters_and_an_unseen_level_has_no_effect(mixed):
    fit = gk.glm("count ~ g * h", mixed, "poisson", penalty=gk.ElasticNet(0.01))
    other = fit.refit(reference={"g": "c", "h": "q"})
    assert_allclose(other.params[fit.params.index], fit.params, atol=1e-8)
    new = {"g": ["z", "z"], "h": ["q", "z"]}
    intercept = fit.params["Intercept"]
    assert_allclose(fit.predict(new, "link"), [intercept + fit.params["h[q]"], intercept])
    assert fit.predict(new, unseen="nan").isna().all()
    with pytest.raises(gk.DataError, match=r"'B '.*never saw"):
        fit.predict({"g": ["B "], "h": ["q"]})
    with pytest.raises(gk.DataError, match="never saw"):
        fit.refit(penalty=gk.ElasticNet(0.01, unpenalized="g")).predict(new)


def test_contrasts_that_are_written_out_are_kept(mixed):
    penalty = gk.ElasticNet(0.02)
    fit = gk.glm("amount ~ C(g, Sum) + C(k, Helmert):x + z", mixed, penalty=penalty)
    dense = gk.glm_fit(fit.model_matrix().to_numpy()[:, 1:], mixed.amount, penalty=penalty)
    assert_allclose(fit.params, dense.params, atol=1e-8)


def test_frequencies_are_repeated_rows(mixed):
    penalty = gk.ElasticNet([0.3, 0.03], folds="h")
    weighted = gk.glm("count ~ x + g", mixed, "poisson", freq_weights="k", penalty=penalty)
    repeated = gk.glm(
        "count ~ x + g", mixed.loc[mixed.index.repeat(mixed.k)], "poisson", penalty=penalty
    )
    assert_allclose(weighted.path, repeated.path, rtol=1e-3)
    assert_allclose([*weighted.params, weighted.aic], [*repeated.params, repeated.aic], atol=1e-6)


def test_the_column_of_folds_is_no_predictor_and_new_rows_need_none(mixed):
    data = mixed[["amount", "x", "h"]]
    fit = gk.glm("amount ~ .", data, penalty=gk.ElasticNet([1, 0.1], folds="h"))
    assert list(fit.params.index) == ["Intercept", "x"]
    assert_allclose(fit.score(data.drop(columns="h")), fit.score())


@pytest.mark.parametrize(
    ("formula", "grid", "words"),
    [
        ("amount ~ x", [3, 1], "weaker penalty may be better"),
        ("z ~ id", [1e3, 1e-3], "no penalised term helps"),
    ],
)
def test_a_choice_at_the_end_of_the_grid_warns(mixed, formula, grid, words):
    with pytest.warns(gk.GlmkitWarning, match=words):
        gk.glm(formula, mixed, penalty=gk.ElasticNet(grid, 1))


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: {"penalty": "l1"}, "'lasso'"),
        (lambda: {"penalty": 0.1}, r"ElasticNet\(strength"),
        (lambda: {"alpha": 0.1}, "gk.ElasticNet"),
        (lambda: {"penalty": gk.ElasticNet(0)}, "no penalty"),
        (lambda: {"penalty": gk.ElasticNet([1, -1])}, "strength"),
        (lambda: {"penalty": gk.ElasticNet(l1_ratio=2)}, "l1_ratio"),
        (lambda: {"penalty": gk.ElasticNet(folds=1)}, "from 2 up"),
        (lambda: {"penalty": gk.ElasticNet(folds="fold")}, "'fold'"),
        (lambda: {"penalty": gk.ElasticNet(unpenalized="gg")}, "'gg'.*not a term"),
        (lambda: {"penalty": gk.ElasticNet(unpenalized=["x", "g"])}, "no term to penalise"),
        (lambda: {"penalty": "ridge", "cov": "HC1"}, "no standard errors"),
        (lambda: {"penalty": "ridge", "method": "sgd"}, "by IRLS"),
    ],
)
def test_bad_options_are_named(mixed, make, words):
    with pytest.raises(gk.GlmkitError, match=words):
        gk.glm("amount ~ x + g", mixed, **make())


def test_the_command_and_the_report_show_the_path(mixed, tmp_path):
    mixed.to_csv(rows := tmp_path / "rows.csv", index=False)
    page, saved = tmp_path / "report.html", tmp_path / "model.json"
    flags = (
        "--penalty elastic_net --l1-ratio 0.3 --strength 0.1 --strength 0.01 --folds 3 -f poisson"
    )
    arguments = ["fit", rows, "count ~ x + g", *flags.split(), "--report", page, "--save", saved]
    result = CliRunner().invoke(main, list(map(str, arguments)))
    assert result.exit_code == 0, result.output
    fit = gk.glm(
        "count ~ x + g", mixed, "poisson", penalty=gk.ElasticNet([0.1, 0.01], 0.3, folds=3)
    )
    assert_allclose(gk.load(saved).path, fit.path, rtol=1e-6)
    text = page.read_text(encoding="utf-8")
    for words in (
        "Path of the coefficients",
        "Cross-validation",
        "would not hold",
        "gk.ElasticNet(",
    ):
        assert words in text
    assert_allclose(gk.plot.cross_validation(fit).lines[0].get_ydata(), fit.path.cv_loss)
    at = fit.path.cv_loss.idxmin()
    assert_allclose(
        gk.plot.path(fit).lines[0].get_ydata()[at], fit.params["x"] * mixed.x.std(ddof=0)
    )


def test_a_row_that_a_lasso_fits_by_its_own_level_has_no_cooks_distance(mixed):
    data = mixed.assign(g=mixed.g.mask(mixed.index == 7, "solo"))
    data.loc[7, "count"] = 60
    found = gk.glm("count ~ g", data, "poisson", penalty=gk.ElasticNet(0.05, 1)).influence()
    assert found.cooks_distance.isna().tolist() == (data.index == 7).tolist()
