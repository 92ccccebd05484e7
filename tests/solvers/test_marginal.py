"""The peak of the marginal likelihood: against R, against differences, and by its properties."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate

import glmkit as gk
from glmkit.formula.smooth_basis import SMOOTH
from glmkit.solvers import effect_sums
from glmkit.solvers.chart import Chart

pytestmark = pytest.mark.filterwarnings("ignore::glmkit.GlmkitWarning")

R = json.loads((Path(__file__).parents[1] / "reference" / "marginal.json").read_text())
DATA = pd.DataFrame(R["data"])
GROUPS = {
    "reml": ("y ~ x + (x | g) + (1 | h)", {}),
    "ml": ("y ~ x + (x | g)", {"reml": False}),
    "weighted": ("y ~ x + (1 | g/a)", {"weights": "w"}),
    "probit": ("yes ~ x + (1 | g)", {"family": "bernoulli", "link": "probit"}),
    "poisson": ("count ~ x + (x | g)", {"family": "poisson"}),
    "negative_binomial": ("count ~ x + (1 | g) + (1 | h)", {"family": "negative_binomial"}),
    "gamma": ("amount ~ x + (1 | g)", {"family": "gamma", "link": "log"}),
    "zero_inflation": ("count ~ x + (1 | g)", {"family": "poisson", "zero_inflation": "~ 1"}),
    "dispersion": ("y ~ x + (1 | g)", {"dispersion": "~ u", "reml": False}),
}
SMOOTHS = {
    "cubic": ("y ~ x + s(u)", "gaussian"),
    "cyclic": ('count ~ s(u, bs="cc", k=6)', "poisson"),
    "by": ("y ~ a + s(u, k=6, by=a)", "gaussian"),
    "grouped": ("y ~ x + s(u) + (1 | g)", "gaussian"),
    "quasi": ("count ~ x + s(u)", "quasipoisson"),
}


def assert_gradient_is_the_slope(fit):
    peak = fit._state.marginal.peak
    laplace, chart = peak.laplace, Chart.at(peak.laplace, peak.mode)
    away, along = np.random.default_rng(0).normal(size=(2, len(chart.origin)))
    point = chart.origin + away / 10
    down, here, up = (
        laplace.near(peak.mode, chart.roots(at), chart.coef(at, peak.mode))
        for at in (point - 1e-4 * along, point, point + 1e-4 * along)
    )
    slope = chart.gradient(point, laplace.gradient(here)) @ along
    assert slope == pytest.approx((up.value - down.value) / 2e-4, rel=1e-4)


@pytest.mark.parametrize("name", GROUPS)
def test_random_effects_agree_with_lme4_and_glmmtmb(name):
    formula, options = GROUPS[name]
    fit, expected = gk.glm(formula, DATA, **options), R["groups"][name]
    assert fit.llf == pytest.approx(expected["llf"], abs=1e-6)
    assert_allclose(fit.params.iloc[:2], expected["params"], rtol=2e-4)
    assert_allclose(fit.bse.iloc[:2], expected["bse"], rtol=2e-3)
    assert_allclose(np.ravel(fit.random_cov("g")), expected["cov"], rtol=1e-3)
    assert_gradient_is_the_slope(fit)


def test_an_ordinal_model_agrees_with_clmm():
    fit = gk.glm("grade ~ x + (1 | g)", DATA, "ordinal")
    assert fit.llf == pytest.approx(R["ordinal"], abs=1e-4)
    assert_gradient_is_the_slope(fit)


@pytest.mark.parametrize("name", SMOOTHS)
def test_smooths_agree_with_mgcv(name):
    formula, family = SMOOTHS[name]
    fit, expected = gk.glm(formula, DATA, family), R["smooths"][name]
    assert_allclose(fit.predict()[:8], expected["fitted"], rtol=1e-4)
    assert len(DATA) - fit.df_resid == pytest.approx(expected["edf"], rel=1e-4)
    assert_gradient_is_the_slope(fit)


@pytest.mark.parametrize("bs", ["cr", "cc"])
def test_the_basis_spans_mgcvs_and_its_penalty_is_the_integral(bs):
    design = gk.glm(f'y ~ s(u, bs="{bs}", k=6)', DATA)._model.spec.design
    (state,) = design.scope.states.values()
    ours, theirs = SMOOTH.apply(DATA.u.to_numpy()[:20], **state), np.array(R["basis"][bs])
    assert ours.shape == theirs.shape
    assert_allclose(ours @ np.linalg.lstsq(ours, theirs)[0], theirs, atol=1e-9)
    places = np.linspace(0, 1, 4001)
    curves = SMOOTH.apply(DATA.u.min() + np.ptp(DATA.u) * places, **state)
    bends = np.gradient(np.gradient(curves, places, axis=0, edge_order=2), places, axis=0)
    penalty = integrate.trapezoid(bends[:, :, None] * bends[:, None], places, axis=0)
    assert_allclose(penalty, np.diag(([0] if bs == "cr" else []) + [1] * 4), atol=1e-3)


def test_no_units_or_order_change_the_answer():
    first = gk.glm("count ~ x + s(u) + (x | g) + (1 | h)", DATA, "poisson")
    moved = DATA.assign(x=1e9 * (DATA.x + 2000), u=1e-6 * DATA.u - 1, g="id" + DATA.g)[::-1]
    second = gk.glm("count ~ (1 | h) + (x | g) + s(u) + x", moved, "poisson")
    assert_allclose(second.predict()[::-1], first.predict(), rtol=1e-5)
    assert second.bse["x"] * 1e9 == pytest.approx(first.bse["x"], rel=1e-5)


@pytest.mark.parametrize("formula", ["y ~ x + (x | g)", "y ~ s(u)"])
def test_a_frequency_of_two_is_a_repeated_row(formula):
    counted = gk.glm(formula, DATA, freq_weights="w")
    repeated = gk.glm(formula, DATA.loc[DATA.index.repeat(DATA.w)])
    assert counted.llf == pytest.approx(repeated.llf, abs=1e-5)
    assert_allclose(counted.bse, repeated.bse, rtol=1e-5)


def test_a_sparse_border_gives_the_same_fit(monkeypatch):
    monkeypatch.setattr(effect_sums, "_DENSE_CELLS", 0)
    monkeypatch.setattr("glmkit.linalg.bordered._SMALL", 0)
    monkeypatch.setattr("glmkit.linalg.bordered._FULL_ENOUGH", 2.0)
    fit = gk.glm("y ~ x + (1 | g/a)", DATA, weights="w")
    assert fit.llf == pytest.approx(R["groups"]["weighted"]["llf"], abs=1e-6)


@pytest.mark.parametrize("ratio", [1.0, 1e3, 1e5])
def test_a_balanced_design_has_the_variances_of_its_anova(ratio):
    data = DATA.assign(y=DATA.y + ratio * np.sin(DATA.g.astype(int)))
    groups = data.groupby("g").y
    within, fit = groups.var().mean(), gk.glm("y ~ (1 | g)", data)
    assert fit.converged
    assert fit.dispersion == pytest.approx(within, rel=1e-5)
    assert fit.random_cov().iloc[0, 0] == pytest.approx(groups.mean().var() - within / 10, rel=1e-5)


def test_a_group_is_taken_out_by_refit():
    fit = gk.glm("y ~ x + (x | g) + (1 | h)", DATA).refit(". ~ . - (1 | h)", reml=False)
    assert fit.llf == pytest.approx(R["groups"]["ml"]["llf"], abs=1e-6)
    plain = fit.refit(". ~ . - (x | g)", reml=None)
    assert_allclose(plain.params, np.polyfit(DATA.x, DATA.y, 1)[::-1])


def test_the_effects_may_explain_the_spread_better_than_theta():
    """A lower peak has θ = 0.13 and a deviation of 0.77. The figures are glmmTMB's."""
    path = Path(__file__).parents[1] / "reference" / "two_peaks.csv"
    with pytest.warns(gk.GlmkitWarning, match="theta is infinite"):
        fit = gk.glm("y ~ 0 + x + (1 | g)", path, "negative_binomial", hurdle="~ z")
    assert_allclose([fit.llf, fit.random_table().estimate.item()], [-71.7672637, 1.992476], 1e-5)
