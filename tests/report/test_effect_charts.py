"""Each chart draws the numbers of its table."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import glmkit as gk
from glmkit.report import effect_charts as charts
from glmkit.results.base import state_of


@pytest.fixture
def fit(mixed):
    return gk.glm("count ~ g * h + x + k", mixed, "poisson", exposure="z")


@pytest.fixture
def ax():
    return Figure().add_subplot()


def drawn(ax, axis="y"):
    lines = (line for line in ax.lines if line.get_gid() == "keyed")
    return np.concatenate([line.get_data()[axis == "y"] for line in lines])


def test_means_have_a_series_for_each_subgroup(fit, ax):
    charts.means(ax, state_of(fit), table := fit.means("g", "h", "rows"), {"g": "Area"})
    assert_allclose(drawn(ax), table.estimate)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("Area", "Mean count")


def test_marginal_ratios_are_a_forest_on_a_log_scale(fit, ax):
    table = fit.marginal_effects(comparison="ratio")
    charts.marginal_effects(ax, state_of(fit), table, {"g": "Area"})
    assert_allclose(drawn(ax, "x"), table.estimate)
    assert ax.get_xscale() == "log" and ax.get_yticklabels()[0].get_text() == "Area: b"


def test_a_dose_response_curve_names_its_reference(fit, ax):
    table = fit.effect("x", reference=0.5, exponentiate=True)
    charts.dose_response(ax, table, {})
    assert_allclose(drawn(ax), table.estimate)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("x, against 0.5", "Rate ratio (log scale)")


@pytest.mark.parametrize("variable", ["g", "k"])
def test_relativities_stand_over_their_exposure(fit, ax, variable):
    charts.relativities(ax, table := fit.relativities(), variable, {})
    heights, rows = np.array([bar.get_height() for bar in ax.patches]), table.loc[variable]
    assert_allclose(drawn(ax), rows.relativity)
    assert_allclose(heights / heights.sum(), rows.exposure / rows.exposure.sum())


def test_a_skewed_variable_has_a_log_axis(mixed, ax):
    table = gk.glm("count ~ log(v)", mixed.assign(v=np.exp(2 * mixed.x)), "poisson").relativities()
    charts.relativities(ax, table, "v", {})
    assert_allclose(drawn(ax, "x"), table.loc["v"].index.to_numpy(float))
    assert ax.get_xscale() == "log"


def test_an_interaction_has_a_series_for_each_level_of_its_shorter_side(fit, ax):
    charts.relativities(ax, table := fit.relativities(), "g:h", {})
    assert_allclose(drawn(ax), table.two_way("g:h").to_numpy().T.ravel())
