"""Absorbing a factor gives what its dummies give."""

import warnings

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import expit

import glmkit as gk

FAMILIES = {
    "gaussian": ("amount", {}),
    "gamma": ("amount", {"link": "log"}),
    "poisson": ("count", {}),
    "quasipoisson": ("count", {}),
    "bernoulli": ("yes", {"link": "probit"}),
    "negative_binomial": ("spread", {}),
}


def panel(seed, islands=1, rows=160):
    """Workers in firms. No worker has rows on two islands."""
    rng = np.random.default_rng(seed)
    island = rng.integers(0, islands, rows)
    data = pd.DataFrame(
        {
            "worker": rng.integers(0, 12 // islands, rows) + 20 * island,
            "firm": [f"f{at}" for at in rng.integers(0, 6 // islands, rows) + 10 * island],
            "year": rng.integers(2001, 2004, rows),
            "x": rng.normal(size=rows) + island,
            "g": rng.choice(list("abc"), rows),
            "w": rng.uniform(0.5, 2, rows),
        }
    )
    linear = 0.4 * data.x + rng.normal(scale=0.5, size=100)[data.worker] - 0.2 * island
    return data.assign(
        amount=rng.gamma(3, np.exp(linear)),
        count=rng.poisson(np.exp(linear)),
        spread=rng.negative_binomial(1, 1 / (1 + 3 * np.exp(linear))),
        yes=1 * (rng.random(rows) < expit(linear)),
    )


def quietly(*args, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", gk.GlmkitWarning)
        return gk.glm(*args, **options)


@settings(max_examples=24, deadline=None, derandomize=True)
@given(
    st.integers(0, 10_000),
    st.sampled_from(sorted(FAMILIES)),
    st.integers(1, 3),
    st.sampled_from([["worker"], ["firm", "worker"], ["worker", "firm", "year"]]),
)
def test_absorbing_equals_fitting_the_dummies(seed, family, islands, factors):
    data, (response, options) = panel(seed, islands), FAMILIES[family]
    options = {**options, "weights": "w"}
    ours = quietly(f"{response} ~ x + g | {' + '.join(factors)}", data, family, **options)
    dummies = " + ".join(f"C({name})" for name in factors)
    kept = data.loc[ours.fittedvalues.index]
    theirs = quietly(f"{response} ~ {dummies} + x + g", kept, family, **options)
    names = ours.params.index
    assert list(names) == ["g[T.b]", "g[T.c]", "x"]
    assert_allclose(ours.table(), theirs.table().loc[names], rtol=1e-6, atol=1e-8)
    assert ours.df_resid == theirs.df_resid
    assert_allclose([ours.deviance, ours.aic], [theirs.deviance, theirs.aic], rtol=1e-7)
    intervals = (fit.predict(kept, interval="confidence") for fit in (ours, theirs))
    assert_allclose(*intervals, rtol=1e-6, atol=1e-8)
    robust = (quietly(f.formula, kept, family, cov="HC0", **options) for f in (ours, theirs))
    assert_allclose(*(fit.bse[names] for fit in robust), rtol=1e-6)


def test_it_equals_statsmodels_on_the_dummies():
    data = panel(1)
    fit = gk.glm("count ~ x | worker + firm^year", data, "poisson", exposure="w")
    formula = "count ~ x + C(worker) + C(firm):C(year)"
    model = smf.glm(formula, data, family=sm.families.Poisson(), exposure=data.w)
    theirs = model.fit(tol=1e-12)
    assert_allclose([fit.params.x, fit.bse.x], [theirs.params.x, theirs.bse.x], rtol=1e-7)
    assert_allclose([fit.df_resid, fit.llf], [theirs.df_resid, theirs.llf])
    effects = fit.fixed_effects()
    cells = pd.MultiIndex.from_frame(data[["firm", "year"]])
    total = effects["worker"][data.worker].to_numpy() + effects["firm^year"][cells].to_numpy()
    assert_allclose(np.exp(total + fit.params.x * data.x) * data.w, theirs.fittedvalues, rtol=1e-7)


def test_three_way_gravity_has_the_rank_of_its_dummies_or_says_so(monkeypatch):
    data = pd.DataFrame(list(np.ndindex(5, 4, 3)), columns=["i", "j", "t"])
    data[["x", "y"]] = np.random.default_rng(0).normal(size=(60, 2))
    fit = gk.glm("y ~ x | i^t + j^t + i^j", data)
    assert fit.df_resid == (5 - 1) * (4 - 1) * (3 - 1) - 1
    assert "At most" not in " ".join(fit.table().notes)
    monkeypatch.setattr("glmkit.linalg.connectivity._MOST_WORK", 0)
    bounded = gk.glm(fit.formula, data)
    assert bounded.df_resid < fit.df_resid and "At most" in " ".join(bounded.table().notes)


@pytest.mark.parametrize("tol", [None, 0.1])
def test_what_the_effects_explain_is_aliased_and_named(tol):
    data = panel(2).assign(born=lambda d: 1950 + d.worker * 1.37, male=lambda d: d.worker % 2)
    data = data.assign(age=data.year - data.born, twin=data.x + 1e6 * data.male)
    with pytest.warns(gk.AliasingWarning, match="age is a linear combination of the absorbed"):
        fit = gk.glm("count ~ age + x + male + twin | worker + year", data, "poisson", tol=tol)
    assert fit.aliased == ("age", "male", "twin")
    plain = gk.glm("count ~ x | worker + year", data, "poisson")
    assert_allclose(fit.params.x, plain.params.x, rtol=tol or 1e-8)
    assert_allclose(fit.predict(data), plain.predict(data), rtol=tol or 1e-8)
    with pytest.warns(gk.AliasingWarning, match="not estimable"):
        fit.predict(data.assign(age=data.age + 1))


def test_a_predictor_that_the_effects_nearly_explain_keeps_its_digits():
    data = panel(3).assign(big=lambda d: d.x + 1e8 * (d.worker + d.year % 7))
    far, near = (gk.glm(f"amount ~ {x} | worker + year", data) for x in ("big", "x"))
    assert_allclose(far.table(), near.table(), rtol=1e-4)


def test_levels_with_only_zeros_are_left_out_and_counted():
    data = panel(4).assign(count=lambda d: d["count"] * (d.worker > 1))
    fit, rest = (
        gk.glm("count ~ x | worker + firm", d, "poisson") for d in (data, data[data.worker > 1])
    )
    assert (fit.nobs, fit.n_dropped) == (rest.nobs, (data.worker <= 1).sum())
    assert_allclose(fit.table(), rest.table(), rtol=1e-8)
    assert f"{fit.n_dropped} rows in 2 levels of worker" in " ".join(fit.table().notes)
    assert (fit.fixed_effects()["worker"][[0, 1]] == -np.inf).all()
    with pytest.warns(gk.SeparationWarning):
        assert (fit.predict(data)[data.worker <= 1] == 0).all()


def test_separation_by_a_predictor_and_the_effects_together_is_found():
    data = panel(5)
    hidden = (data["count"] == 0) & (data.index % 3 == 0)
    data["z"] = data.worker * 0.3 + data.year + hidden * data.w
    with pytest.warns(
        gk.SeparationWarning, match=f"z and the absorbed effects.*{hidden.sum()} rows"
    ):
        fit = gk.glm("count ~ x + z | worker + year", data, "poisson")
    assert fit.separated == ("z",) and fit.params.z == -np.inf
    rest = gk.glm("count ~ x | worker + year", data[~hidden], "poisson")
    assert_allclose(fit.table().loc["x"], rest.table().loc["x"], rtol=1e-7)


def test_separation_by_two_factors_alone_is_found():
    data = panel(6, islands=2)
    bridge = data.iloc[[0]].assign(worker=0, firm="f10", count=0)
    with pytest.warns(gk.SeparationWarning, match="1 row"):
        fit = gk.glm("count ~ x | worker + firm", pd.concat([data, bridge]), "poisson")
    apart = gk.glm("count ~ x | worker + firm", data, "poisson")
    assert_allclose(fit.table(), apart.table(), rtol=1e-7)
    assert fit.df_resid == apart.df_resid
    for name, effects in fit.fixed_effects().items():
        assert_allclose(effects, apart.fixed_effects()[name], atol=1e-7)
    with pytest.warns(gk.AliasingWarning, match="no fitted rows link"):
        apart.predict(bridge)


def test_a_separating_predictor_leaves_the_effects_of_age_period_and_cohort_finite():
    data = panel(5).assign(cohort=lambda d: d.year - d.worker)
    data["z"] = 1 * ((data["count"] == 0) & (data.index % 9 == 0))
    fit = quietly("count ~ x + z | worker + year + cohort", data, "poisson")
    rest = data.loc[fit.fittedvalues.index]
    total = sum(each[rest[name]].to_numpy() for name, each in fit.fixed_effects().items())
    assert fit.separated == ("z",)
    assert_allclose(np.exp(total + fit.params.x * rest.x), fit.fittedvalues, rtol=1e-7)


def test_means_at_the_edge_of_what_the_family_allows_are_not_called_converged():
    with pytest.warns(gk.GlmkitWarning) as caught:
        fit = gk.glm("count ~ x | firm + year", panel(2, rows=60), "poisson", link="identity")
    assert not fit.converged
    assert any("reached the limit" in str(each.message) for each in caught)


def test_an_optimum_inside_the_valid_means_is_reached_after_many_halved_steps():
    data = panel(1, rows=400)
    fit = gk.glm("amount ~ x | firm + year", data, "inverse_gaussian")
    dummies = gk.glm("amount ~ x + firm + C(year)", data, "inverse_gaussian")
    assert_allclose(fit.table().loc["x"], dummies.table().loc["x"], rtol=1e-7)


@pytest.mark.parametrize("family", ["bernoulli", "quasibinomial"])
def test_on_matched_pairs_the_odds_ratio_is_squared_and_that_is_said(family):
    outcomes = [(1, 0)] * 30 + [(0, 1)] * 10 + [(1, 1)] * 7 + [(0, 0)] * 5
    data = pd.DataFrame({"y": np.ravel(outcomes), "x": [1, 0] * 52, "pair": np.arange(104) // 2})
    with pytest.warns(gk.GlmkitWarning, match="odds ratio is squared"):
        fit = gk.glm("y ~ x | pair", data, family)
    assert_allclose(np.exp(fit.params.x), (30 / 10) ** 2)
    assert fit.nobs == 80


def test_shares_are_not_taken_for_yes_or_no_outcomes():
    data = panel(0).assign(share=lambda d: expit(d.x + d.w))
    assert "biased" not in " ".join(
        gk.glm("share ~ x | worker", data, "quasibinomial").table().notes
    )


def test_weakly_linked_firms_are_solved_exactly():
    rng, rows = np.random.default_rng(0), np.arange(2400)
    data = pd.DataFrame({"worker": rows // 6, "firm": (rows + 1) // 12, "x": rng.normal(size=2400)})
    data["y"] = data.x + data.firm * rng.normal() + rng.normal(size=2400)
    fit = gk.glm("y ~ x | worker + firm", data)
    within = pd.get_dummies(data.firm).assign(x=data.x, y=data.y).astype(float)
    within = (within - within.groupby(data.worker).transform("mean")).to_numpy()
    coef = np.linalg.lstsq(within[:, :-1], within[:, -1])[0]
    assert fit.converged
    assert_allclose(fit.params.x, coef[-1], rtol=1e-9)
    assert_allclose(fit.residuals("response"), within[:, -1] - within[:, :-1] @ coef, atol=1e-7)


def test_singletons_do_not_change_clustered_errors():
    data = panel(7)
    lone = data.iloc[:30].assign(worker=np.arange(100, 130))
    chain = data.iloc[:2].assign(worker=[200, 200], firm=["f0", "new"])
    fits = [
        gk.glm("amount ~ x | worker + firm", d, cluster="worker")
        for d in (data, pd.concat([data, lone, chain]))
    ]
    assert_allclose(fits[1].table(), fits[0].table(), rtol=1e-7)
    assert fits[1].nobs == len(data) + 32


def test_a_level_that_was_never_seen_is_refused_unless_told_otherwise():
    data = panel(8)
    fit, new = gk.glm("amount ~ x | firm", data), pd.DataFrame({"x": [0.0], "firm": ["F1"]})
    with pytest.raises(gk.DataError, match=r"'firm' is 'F1'.*Did you mean 'f1'"):
        fit.predict(new)
    assert fit.predict(new, unseen="nan").isna().all()
    average = (data.amount - fit.params.x * data.x).mean()
    assert_allclose(fit.predict(new, unseen="reference"), average)


def test_dask_and_a_saved_model_give_the_same(tmp_path):
    data = panel(9).assign(count=lambda d: d["count"] * (d.worker > 0))
    options = {"family": "poisson", "cluster": ["worker", "firm"]}
    fit = quietly("count ~ x | worker + firm", data, **options)
    lazy = quietly(fit.formula, dd.from_pandas(data, 2), **options)
    fit.save(path := tmp_path / "model.json")
    kept = data[data.worker > 0]
    for other in (lazy, gk.load(path), gk.load(path, data=data)):
        assert_allclose(other.table(), fit.table(), rtol=1e-7)
        assert_allclose(other.predict(kept), fit.predict(kept), rtol=1e-7)
        assert other.table().notes == fit.table().notes


@pytest.mark.parametrize(
    ("change", "formula"),
    [
        (". ~ . + w", "amount ~ x + w | worker + firm^year"),
        (". ~ . | . - worker", "amount ~ x | firm^year"),
        (". ~ . | . + g", "amount ~ x | worker + firm^year + g"),
        (". ~ . | 0", "amount ~ x"),
        ("count ~ w", "count ~ w"),
    ],
)
def test_a_refit_keeps_the_factors_unless_it_names_others(change, formula):
    data = panel(10)
    fit = gk.glm("amount ~ x | worker + firm^year", data).refit(change)
    assert_allclose(fit.table(), gk.glm(formula, data).table())


@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [
        (
            "count ~ x | w",
            {},
            'whole numbers or labels.*dispersion="~ w".*zero_inflation=.*hurdle=',
        ),
        ("count ~ x | 1", {}, 'zero_inflation="~ 1"'),
        ("count ~ x | firm[x]", {}, "a slope for each level"),
        ("count ~ x | firm | w ~ g", {}, "no instruments"),
        ("count ~ | firm", {}, r"y ~ 1 \| firm"),
        ("count ~ x + (1 | worker) | firm", {}, "random effect or a smooth does not go"),
        ("count ~ x | firm", {"family": "poisson", "hurdle": "~ x"}, "one linear predictor"),
        ("count ~ x | firm", {"family": "tweedie"}, "Give the power"),
        ("g ~ x | firm", {"family": "multinomial"}, "one linear predictor"),
        ("count ~ x | firm", {"penalty": "lasso"}, "penalty= does not go"),
        ("I(worker > 5) ~ x | worker", {"family": "bernoulli"}, "no rows are left"),
    ],
)
def test_what_cannot_be_absorbed_is_explained(formula, options, words):
    with pytest.raises(gk.GlmkitError, match=words):
        gk.glm(formula, panel(0), **options)


def test_terms_and_factors_are_tested_as_with_dummies():
    data = panel(11)
    formulas = ["amount ~ x", "amount ~ x | firm", "amount ~ x + g | firm^year"]
    dummies = ["amount ~ x", "amount ~ x + firm", "amount ~ x + g + firm * C(year)"]
    ours, theirs = ([gk.glm(each, data) for each in both] for both in (formulas, dummies))
    columns = ["parameters", "aic", "df", "statistic", "p_value"]
    assert_allclose(*(gk.compare(*fits).statistics[columns] for fits in (ours, theirs)), rtol=1e-7)
    assert_allclose(ours[2].anova(), theirs[2].anova().loc[["x", "g"]], rtol=1e-7)
    crossed = gk.compare(ours[1], gk.glm("amount ~ x | worker", data)).statistics
    assert crossed.p_value.isna().all()


@pytest.mark.filterwarnings("ignore::glmkit.GlmkitWarning")
def test_a_predictor_that_the_effects_explain_has_a_mean_only_at_its_own_average():
    firms = gk.datasets.load("grunfeld")
    firms["size"] = firms.groupby("firm").capital.transform("mean")
    firms["kind"] = np.where(firms["size"] > 200, "large", "small")
    firms["late"] = firms.year > 1944
    assert gk.glm("invest ~ value + kind | firm", firms).means("kind").estimate.isna().all()
    means = gk.glm("invest ~ late + size | firm", firms).means("late")
    assert_allclose(means.estimate, firms.groupby("late").invest.mean())


@pytest.mark.filterwarnings("ignore::glmkit.GlmkitWarning")
def test_levels_that_are_fitted_exactly_count_in_an_average_over_given_rows():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"id": np.repeat(np.arange(60), 4), "t": np.tile(np.arange(4), 60)})
    data = data.assign(flag=rng.integers(2, size=240), yes=rng.binomial(1, 0.25, 240))
    fit = gk.glm("yes ~ flag | id + t", data, "bernoulli")
    own, whole = fit.marginal_effects(), fit.marginal_effects(data=data)
    assert_allclose(whole.estimate, own.estimate * fit.nobs / 240)
    assert f"leaves out the {240 - fit.nobs} rows" in " ".join(own.notes)
    assert f"id ({fit.nobs // 4} levels)" in str(fit)
    with pytest.raises(gk.GlmkitError, match="rows that they fit exactly"):
        gk.compare(fit, gk.glm("yes ~ flag", data, "bernoulli"))
    with pytest.raises(gk.DataError, match="a label for each pair"):
        fit.refit(cluster="id^t")
