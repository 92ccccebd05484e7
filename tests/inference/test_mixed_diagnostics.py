"""Checks, influence and scores of models with random effects and smooths."""

import json
import re
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import glmkit as gk
from glmkit.inference import rowwise
from glmkit.results.base import state_of

R = json.loads((Path(__file__).parents[1] / "reference" / "mixed_diagnostics.json").read_text())
DATA = pd.DataFrame(R["data"])


@pytest.fixture(scope="module")
def linear():
    return gk.glm("y ~ x + (1 | g)", DATA)


def grouped(rows=400, size=10):
    """u and v are standard normal for each level of g."""
    rng = np.random.default_rng(0)
    g = np.arange(rows) // size
    u, v = rng.normal(size=(2, g[-1] + 1))[:, g]
    columns = {"g": g, "u": u, "v": v, "x": rng.normal(size=rows), "t": rng.random(rows)}
    return rng, pd.DataFrame(columns)


def remedies(fit):
    return fit.check().set_index("finding").remedy.to_dict()


def test_leverage_and_inflation_are_lme4s():
    fit = gk.glm("y ~ x + z + (x | g) + (1 | h)", DATA, weights="w")
    assert_allclose(fit.influence().leverage[:12], R["crossed"]["leverage"], rtol=1e-5)
    assert_allclose(fit.vif().gvif, R["crossed"]["vif"], rtol=1e-5)


@pytest.mark.parametrize(("response", "family"), [("y", "gaussian"), ("count", "poisson")])
def test_influence_with_a_smooth_is_mgcvs(response, family):
    found = gk.glm(f"{response} ~ x + s(t)", DATA, family).influence()[:12]
    assert_allclose(found.leverage, R[family]["leverage"], rtol=1e-5)
    assert_allclose(found.cooks_distance, R[family]["cooks"], rtol=1e-5)


def test_leverage_with_a_smooth_and_groups_is_mgcvs():
    found = gk.glm("count ~ x + s(t) + (1 | g)", DATA, "poisson").influence()
    assert_allclose(found.leverage[:12], R["both"]["leverage"], rtol=1e-5)


def test_cooks_distance_is_how_far_the_coefficients_move_without_the_row(linear):
    X, y = linear.model_matrix().to_numpy(), DATA.y.to_numpy()
    V = linear.random_cov().iloc[0, 0] * np.equal.outer(*[DATA.g.to_numpy()] * 2)
    V += linear.dispersion * np.eye(len(y))
    for row in (0, 57):
        kept = np.arange(len(y)) != row
        half = np.linalg.solve(V[np.ix_(kept, kept)], X[kept]).T
        change = np.linalg.solve(half @ X[kept], half @ y[kept]) - linear.params
        wanted = change @ np.linalg.solve(linear.cov_params(), change) / 2
        assert linear.influence().cooks_distance[row] == pytest.approx(wanted)


def test_no_row_is_influential_without_coefficients():
    assert "influential rows" not in remedies(gk.glm("y ~ 0 + (1 | g)", DATA))


def test_simulation_keeps_the_effects_or_draws_new_ones(linear):
    given = linear.simulate(300, seed=0).sub(linear.predict(), axis=0)
    state = state_of(linear)
    new = rowwise.simulate(state.model, state.rows(), 300, 0, random=False)
    new = new.sub(linear.predict(random=False), axis=0)
    chance, between = linear.dispersion / 10, linear.random_cov().iloc[0, 0]
    for noise, wanted in ((given, chance), (new, chance + between)):
        assert (noise.groupby(DATA.g).mean() ** 2).mean(axis=None) == pytest.approx(wanted, rel=0.1)
    assert new.mean(axis=1).abs().max() < 0.5


def test_r2_is_nakagawas_and_never_from_reml(linear):
    found, between = linear.pseudo_r2(), linear.random_cov().iloc[0, 0]
    fixed = linear.predict(random=False).var()
    total = fixed + between + linear.dispersion
    assert_allclose(found[["marginal", "conditional"]], np.array([fixed, fixed + between]) / total)
    assert np.isnan(found["cox_snell"])
    full, null = linear.refit(reml=False), gk.glm("y ~ 1", DATA)
    assert full.pseudo_r2()["cox_snell"] == pytest.approx(-np.expm1((null.llf - full.llf) / 60))


def test_an_effect_for_each_row_explains_nothing():
    fit = gk.glm("count ~ x + (1 | row)", DATA.assign(row=DATA.index), "poisson")
    fixed = (fit.params["x"] * DATA.x).var()
    total = fixed + fit.random_cov().iloc[0, 0] + np.log1p(1 / DATA["count"].mean())
    assert_allclose(fit.pseudo_r2()[["marginal", "conditional"]], fixed / total)


def test_new_groups_are_scored_at_zero_with_a_word(linear):
    new = DATA.assign(g=DATA.g + 100)
    wanted = ((DATA.y - linear.predict(random=False)) ** 2).mean()
    said = "120 scored rows, the fit never saw the level of 'g'"
    with pytest.warns(gk.GlmkitWarning, match=said):
        assert linear.score(new)["deviance"] == pytest.approx(wanted)
    with pytest.warns(gk.GlmkitWarning, match=said):
        assert linear.loss("squared", new) == pytest.approx(wanted)
    with pytest.warns(gk.GlmkitWarning, match=said):
        linear.lift(new)
    assert_allclose(linear.score(pd.concat([DATA, new]), unseen="nan"), linear.score())


def test_folds_by_group_score_new_groups(linear):
    labels = DATA.g % 2
    with pytest.warns(gk.GlmkitWarning, match="never saw the level"):
        folds = linear.cross_validate(labels)
    held = DATA[labels == 0]
    predicted = gk.glm(linear.formula, DATA[labels == 1]).predict(held, random=False)
    assert folds.deviance[0] == pytest.approx(((held.y - predicted) ** 2).mean())
    with pytest.raises(gk.DataError, match="That is every row"):
        linear.cross_validate(labels, unseen="nan")
    assert "known groups" in linear.cross_validate(2).notes[0]


@pytest.mark.parametrize("size", [1, 3])
def test_shrunken_effects_raise_no_alarm(size):
    rng, data = grouped(3000, size)
    data["y"] = rng.poisson(np.exp(1 + data.x / 2 + data.u))
    assert remedies(gk.glm("y ~ x + (1 | g)", data, "poisson")) == {}


def test_rows_with_an_effect_to_themselves_show_no_overdispersion():
    rng, data = grouped(3000, 1)
    data.loc[:99, ["g", "u"]] = 0
    data["y"] = rng.poisson(np.exp(4 + 1.5 * data.u))
    assert remedies(gk.glm("y ~ x + (1 | g)", data, "poisson")) == {}


def test_remedies_suit_a_model_with_random_effects():
    rng, data = grouped()
    data["y"] = rng.poisson(np.exp(1 + data.u / 2)) * (rng.random(400) > 0.25)
    found = remedies(gk.glm("y ~ x + (1 | g)", data, "poisson"))
    assert set(found) == {"overdispersion", "excess zeros"}
    assert not re.search("quasi|cov=|cluster=", " ".join(found.values()))
    assert "(1 | g)" in remedies(gk.glm("y ~ x", data, "poisson"))["overdispersion"]


def test_proportional_odds_are_judged_given_the_effects():
    rng, data = grouped()
    z = 2 * data.x + 2 * data.u + np.sin(6 * data.t) + rng.logistic(size=400)
    data["right"] = np.digitize(z, [-2, 0, 2])
    data["wrong"] = np.digitize(z, [-2, 0]) + ((z > 0) & (z - 2 * data.x > 2))
    assert remedies(gk.glm("right ~ x + s(t, k=5) + (1 | g)", data, "ordinal")) == {}
    found = remedies(gk.glm("wrong ~ x + (1 | g)", data, "ordinal"))
    assert "multinomial" not in found["proportional odds fails"]


def test_the_k_that_is_suggested_is_enough():
    rng, data = grouped()
    data["f"] = np.where(data.g % 2, "a", "b")
    data["y"] = rng.normal(np.sin(np.where(data.f == "a", 20, 3) * data.t), 0.5)
    fit = gk.glm("y ~ f + s(t, k=6, by=f)", data)
    assert "s(t):f[a]" in fit.check().evidence[0]
    better = re.fullmatch(r"Write (s\(t, k=\d+, by=f\))\.", remedies(fit)["k too small"])[1]
    assert remedies(fit.refit(f"y ~ f + {better}")) == {}


def test_a_cycle_must_not_tie_december_to_january():
    rng, data = grouped()
    data["month"], data["hour"] = rng.integers(1, 13, 400), rng.integers(0, 25, 400)
    data["y"] = rng.normal(np.cos(data.month * np.pi / 6))
    better = 's(month, bs="cc", period=c(0.5, 12.5))'
    assert better in remedies(gk.glm('y ~ s(month, bs="cc")', data))["ends of a cycle tied"]
    assert remedies(gk.glm(f'y ~ {better} + s(hour, bs="cc")', data)) == {}


def test_an_outlying_group_is_named():
    rng, data = grouped()
    data["y"] = rng.normal(np.where(data.g == 7, 8, data.u))
    assert "Intercept of g = 7 is" in gk.glm("y ~ x + (1 | g)", data).check().evidence[0]


def test_a_slope_that_varies_is_found_but_not_a_variance_that_does():
    rng, data = grouped()
    data["y"] = rng.normal(data.u + data.v * data.x)
    fit = gk.glm("y ~ x + t + (1 | g)", data)
    assert remedies(fit) == {"slope varies by group": "Write (1 + x | g) for (1 | g)."}
    assert remedies(fit.refit("y ~ x * I(g % 2) + t + (1 | g)")) == remedies(fit)
    assert remedies(fit.refit("y ~ x + t + (1 + x | g)")) == {}
    assert remedies(fit.refit(data=data.assign(y=rng.normal(data.u, data.x.abs())))) == {}


@pytest.mark.filterwarnings("ignore::glmkit.DataWarning")
def test_missing_values_are_judged_by_group():
    rng, data = grouped(1000, 50)
    data["y"] = rng.normal(3 * data.u)
    whole_groups = data.assign(x=data.x.mask(data.g.isin([2, 6])))
    assert "missing values" in remedies(gk.glm("y ~ x", whole_groups))
    assert remedies(gk.glm("y ~ x + (1 | g)", whole_groups)) == {}
    high = data.assign(x=data.x.mask(rng.random(1000) < special.expit(data.y - 3 * data.u - 1)))
    high["y"] += 4 * high.x.isna()
    assert "missing values" in remedies(gk.glm("y ~ x + (1 | g)", high))


def test_dask_gives_the_same_findings(linear):
    found = linear.check()
    assert len(found) and found.equals(linear.refit(data=dd.from_pandas(DATA, 2)).check())
