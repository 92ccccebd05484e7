"""Multiway clusters and surveys, against sandwich, fixest and survey in R."""

import json
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glmkit as gk

R = json.loads((Path(__file__).parents[1] / "reference" / "designs.json").read_text())
DATA = pd.DataFrame(R["data"])
FULL = {"sampling_weights": "w", "cluster": "village", "strata": "region"}
SURVEYS = {
    "full": ("yes ~ x", "bernoulli", FULL),
    "empty_cluster": ("y ~ x + z", "gaussian", FULL),
    "strata": ("count ~ x + z", "poisson", {"sampling_weights": "w", "strata": "region"}),
    "clusters": ("y ~ x", "gaussian", {"sampling_weights": "w", "cluster": "firm"}),
    "weights": ("yes ~ x", "bernoulli", {"sampling_weights": "w"}),
}


@pytest.mark.parametrize("name", SURVEYS)
def test_a_survey_has_svyglms_errors_and_degrees_of_freedom(name):
    formula, family, options = SURVEYS[name]
    fit, expected = gk.glm(formula, DATA, family, **options), R["surveys"][name]
    assert_allclose(fit.table()[["estimate", "std_error", "p_value"]], expected["table"], rtol=1e-6)
    assert fit.df_resid == expected["df"]
    assert np.isnan([fit.llf, fit.aic, fit.bic]).all()
    assert fit.anova().attrs["test"] == "Wald F"


def test_a_survey_is_the_same_in_any_units_on_dask_and_when_loaded(tmp_path):
    fit = gk.glm("yes ~ x", DATA, "bernoulli", **FULL)
    fit.save(path := tmp_path / "model.json")
    others = [fit.refit(data=DATA.assign(w=DATA.w / 1e6)), fit.refit(data=dd.from_pandas(DATA, 2))]
    for other in (*others, gk.load(path), gk.load(path, data=DATA)):
        assert_allclose(other.table(), fit.table(), rtol=1e-7)
        assert other.table().notes == fit.table().notes


def test_a_surveys_marginal_effects_are_weighted():
    fit = gk.glm("yes ~ x", DATA, "bernoulli", **FULL)
    slopes = fit.params.x * fit.fittedvalues * (1 - fit.fittedvalues)
    assert_allclose(fit.marginal_effects("x").estimate, np.average(slopes, weights=DATA.w))


def test_sampling_weights_multiply_the_log_likelihood_of_a_model_with_parts():
    data = DATA.assign(k=1 + DATA.trade % 3)
    fits = [
        gk.glm("y ~ x", data, dispersion="~ x", **{n: "k"})
        for n in ("sampling_weights", "freq_weights")
    ]
    assert_allclose(fits[0].params, fits[1].params, rtol=1e-7)


def test_a_stratum_with_one_cluster_is_named():
    with pytest.raises(gk.DataError, match="Stratum 'east' of 'region' has only one cluster"):
        gk.glm("y ~ x", DATA[(DATA.region != "east") | (DATA.village == 2)], **FULL)


@pytest.mark.parametrize(
    ("name", "formula", "family", "ways"),
    [
        ("two_way", "count ~ x", "poisson", ["firm", "year"]),
        ("two_way", "count ~ x", "poisson", DATA[["firm", "year"]]),
        ("three_way", "y ~ x", "gaussian", ("firm", DATA.year, DATA.trade.to_numpy())),
        ("nested", "y ~ x | firm + year", "gaussian", ["firm"]),
        ("not_nested", "y ~ x | year", "gaussian", "firm"),
        ("both_nested", "y ~ x | firm + trade", "gaussian", ["firm", "trade"]),
    ],
)
def test_clustered_errors_are_rs(name, formula, family, ways):
    fit = gk.glm(formula, DATA, family, cluster=ways)
    assert_allclose(fit.bse, R[name], rtol=1e-6)
    assert_allclose(fit.refit(". ~ .").bse, R[name], rtol=1e-6)


@pytest.mark.parametrize("other", ["", " + route"])
def test_three_nested_factors_cost_no_degrees_of_freedom_but_for_one_constant(other):
    """Effects by origin and year, destination and year, and pair overlap in many ways."""
    rng = np.random.default_rng(0)
    data = pd.MultiIndex.from_product(map(range, (7, 6, 4)), names=["o", "d", "t"]).to_frame(False)
    data["x"], data["y"] = rng.normal(size=(2, len(data)))
    data["route"] = rng.integers(3, size=len(data))
    fit = gk.glm(f"y ~ x | o^t + d^t + o^d{other}", data, cluster=["o", "d"])

    def dummies(*columns):
        return pd.get_dummies(data.groupby(list(columns)).ngroup()).to_numpy(float)

    nested = np.hstack([dummies("o", "t"), dummies("d", "t"), dummies("o", "d")])
    effects = np.hstack([nested, dummies("route")]) if other else nested
    x, y = (data[["x", "y"]] - effects @ np.linalg.lstsq(effects, data[["x", "y"]])[0]).to_numpy().T
    scores, meat = x * (y - x * (x @ y) / (x @ x)), 0
    for sign, way in ((1, "o"), (1, "d"), (-1, "od")):
        sums = scores @ dummies(*way)
        meat += sign * (sums @ sums) * len(sums) / (len(sums) - 1)
    counted = 2 + np.linalg.matrix_rank(effects) - np.linalg.matrix_rank(nested)
    factor = (len(data) - 1) / (len(data) - counted)
    assert_allclose(fit.bse, np.sqrt(meat * factor) / (x @ x), rtol=1e-6)


def test_a_list_as_long_as_the_data_is_still_one_way_of_clustering():
    by_name, by_value = (gk.glm("y ~ x", DATA, cluster=c) for c in ("region", list(DATA.region)))
    assert_allclose(by_value.bse, by_name.bse)


def test_a_covariance_with_a_negative_variance_is_repaired_in_any_units():
    errors = []
    for unit in (1.0, 1e6):
        with pytest.warns(gk.GlmkitWarning) as caught:
            fit = gk.glm("y ~ x + C(year)", DATA.assign(x=DATA.x * unit), cluster=["firm", "year"])
        assert any("not positive definite" in str(each.message) for each in caught)
        assert np.linalg.eigvalsh(fit.cov_params() / np.outer(fit.bse, fit.bse)).min() > 0
        errors.append(fit.bse.x * unit)
    assert_allclose(*errors, rtol=1e-7)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"cov": "HC0"}, "cov= does not go with sampling_weights="),
        ({"freq_weights": "year"}, "a row for each unit"),
        ({"cluster": ["firm", "year"]}, "only the first stage"),
    ],
)
def test_what_a_survey_cannot_have_is_explained(options, words):
    with pytest.raises(gk.GlmkitError, match=words):
        gk.glm("y ~ x", DATA, sampling_weights="w", **options)


@pytest.mark.filterwarnings("ignore:There are only 4.4 rows")
@pytest.mark.parametrize(
    ("cluster", "error", "df"), [("f", 0.14773278414, 10), (None, 0.139138625001, 46)]
)
def test_singletons_give_a_survey_no_degrees_of_freedom(cluster, error, df):
    """From svyglm with dummies and degf, on the subset of the design that has no singletons."""
    i = np.arange(60)
    data = {
        "f": np.where(i < 48, i // 4, i),
        "s": np.where(i < 48, i // 24, i % 3),
        "x": np.sin(i),
        "y": np.sin(i) / 2 + np.cos(i**2),
        "w": 1 + i % 5,
    }
    fit = gk.glm("y ~ x | f", data, sampling_weights="w", strata="s", cluster=cluster)
    assert_allclose(fit.bse.x, error, rtol=1e-9)
    assert fit.df_resid == df - 1  # the slope is taken off


def test_clusters_that_hold_only_singletons_are_said_to():
    with pytest.raises(gk.DataError, match=f"no clusters, but for {len(DATA)} rows that the abs"):
        gk.glm("y ~ x | row", DATA.assign(row=range(len(DATA))), cluster="region")


def test_a_survey_warns_of_many_absorbed_effects_unless_its_clusters_hold_them():
    """A pair's residuals keep half of their variance, and 1 − √½ is 29%."""
    x, y = np.random.default_rng(0).normal(size=(2, 400))
    data = {"pair": np.arange(400) // 2, "x": x, "y": y, "w": np.ones(400)}
    with pytest.warns(gk.GlmkitWarning, match="only 2 rows for each .* too small by about 29%"):
        loose = gk.glm("y ~ x | pair", data, sampling_weights="w")
    held = gk.glm("y ~ x | pair", data, sampling_weights="w", cluster="pair")
    assert_allclose(loose.bse / held.bse, np.sqrt(0.5), rtol=2e-3)


@pytest.mark.filterwarnings("ignore::glmkit.GlmkitWarning")
def test_too_few_clusters_are_set_against_the_coefficients_in_the_table():
    fit = gk.glm("invest ~ value | firm", gk.datasets.load("grunfeld"), cluster="firm")
    assert "With 11 clusters for 1 coefficient," in " ".join(fit.check().evidence)
