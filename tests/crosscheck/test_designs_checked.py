"""The cross-check of absorbed factors, multiway clusters, surveys and modelled gaps."""

from dataclasses import replace

import dask.dataframe as dd
import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import glmkit as gk
from glmkit.crosscheck.verdict import crosscheck
from glmkit.results.base import state_of

pytestmark = pytest.mark.filterwarnings("ignore::glmkit.GlmkitWarning")


@pytest.fixture
def panel(mixed):
    """It has singletons, a level with only zeros, and two sets of levels that share no row."""
    unit = np.where(mixed.index < 3, 100 + mixed.index, mixed.site)
    return mixed.assign(
        unit=unit,
        period=mixed.rater + 10 * (mixed.site < 6),
        nests=mixed.nests.where(unit != 5, 0),
    )


@pytest.mark.parametrize(
    ("formula", "family", "options"),
    [
        ("height ~ x + g | unit + period", "gaussian", {"cluster": "unit", "weights": "z"}),
        ("height ~ x + site | unit + period", "gaussian", {"cov": "HC1"}),
        ("height ~ x | unit + g^h", "gaussian", {"cluster": ["unit", "id", "batch"]}),
        ("nests ~ x | unit + period", "poisson", {"cluster": ["unit", "id"], "exposure": "z"}),
        ("passed ~ x | unit", "bernoulli", {"cov": "HC0", "freq_weights": "k"}),
        ("amount ~ x | site", "gamma", {"link": "log", "cov": "HC3"}),
        ("label ~ x", "multinomial", {"cluster": ["id", "batch"]}),
        ("grade ~ x", "ordinal", {"cluster": ["id", "batch"]}),
    ],
)
def test_absorbed_factors_and_clusters_agree(panel, formula, family, options):
    result = gk.glm(formula, panel, family, **options).crosscheck()
    assert result.ok, result
    assert "robust error" in result.table.index


def test_two_ways_are_those_of_statsmodels_own_option(mixed):
    table = gk.glm("height ~ x", mixed, cluster=["id", "batch"]).crosscheck().table
    groups = {"groups": mixed[["id", "batch"]].to_numpy()}
    theirs = smf.ols("height ~ x", mixed).fit(cov_type="cluster", cov_kwds=groups)
    assert_allclose(table.statsmodels["robust error"], theirs.bse)


def test_a_repaired_covariance_is_not_compared(mixed):
    result = gk.glm("height ~ x + C(rater)", mixed, cluster=["rater", "region"]).crosscheck()
    assert result.ok
    assert "does not repair" in result.message


def test_an_estimated_theta_and_dask_are_checked_too(panel):
    assert gk.glm("spread ~ x | h", panel, "negative_binomial").crosscheck().ok
    assert gk.glm("nests ~ x | unit", dd.from_pandas(panel, 2), "poisson").crosscheck().ok


@pytest.mark.parametrize(
    ("formula", "options"),
    [("height ~ x | site", {}), ("height ~ x", {"sampling_weights": "z"})],
)
def test_a_fit_that_ignored_the_factor_or_the_weights_would_differ(mixed, formula, options):
    state = state_of(gk.glm(formula, mixed, **options))
    plain = state_of(gk.glm("height ~ x", mixed)).model.coef
    result = crosscheck(replace(state, model=replace(state.model, coef=plain)))
    assert not result.table.agrees["coefficient", "x"]


def test_many_levels_are_not_tried():
    rng = np.random.default_rng(0)
    data = {"y": rng.normal(size=3000), "x": rng.normal(size=3000), "g": np.arange(3000) // 3}
    result = gk.glm("y ~ x | g", data).crosscheck()
    assert result.status == "unavailable"
    assert "1,000 absorbed levels on 3,000 rows" in result.message


def test_separation_by_a_predictor_beside_the_effects_is_not_judged(mixed):
    data = mixed.assign(count=mixed["count"] * (mixed.g != "c"))
    assert gk.glm("count ~ x + g | site", data, "poisson").crosscheck().status == "unavailable"


@pytest.mark.parametrize(
    ("formula", "family"),
    [("nests ~ x | unit", "poisson"), ("grade ~ x", "ordinal"), ("height ~ x", "gaussian")],
)
def test_a_surveys_estimates_are_checked_but_not_its_errors(panel, formula, family):
    data = panel.assign(w=1000 * panel.z * (panel.h == "p"))
    result = gk.glm(formula, data, family, sampling_weights="w", strata="region").crosscheck()
    assert result.ok, result
    assert "errors were not checked" in result.message
    assert "standard error" not in result.table.index


@pytest.mark.parametrize(
    "terms",
    [
        "impute(patchy) + is.na(patchy)",
        "ifelse(is.na(patchy), 2, patchy^2) + is.na(answer)",
    ],
)
def test_patsy_builds_the_columns_of_modelled_gaps(mixed, terms):
    result = gk.glm(f"height ~ x + {terms}", mixed.assign(x=mixed.x[5:])).crosscheck()
    assert result.ok, result
    assert "patsy" not in result.message
