"""`model_matrix` and `glm_fit`."""

import numpy as np
import pandas as pd
import patsy
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import glmkit as gk


def test_the_model_matrix_is_patsys(mixed):
    data = mixed.assign(x=mixed.x.mask(mixed.index == 3))
    formula = "amount ~ C(g, Sum) * x + bs(z, df=4) + h:np.log(z)"
    fit, (_, theirs) = (
        gk.glm(formula, data),
        patsy.dmatrices(formula, data.dropna(subset="x"), return_type="dataframe"),
    )
    pd.testing.assert_frame_equal(fit.model_matrix(), theirs, check_index_type=False)
    assert_allclose(fit.model_matrix(data.head(6)), theirs.head(5), atol=1e-12)
    assert_allclose(fit.model_matrix() @ fit.params, fit.fittedvalues)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("form", [np.asarray, np.ndarray.tolist, pd.DataFrame])
def test_arrays_fit_as_in_statsmodels(mixed, form, intercept, tmp_path):
    x, y = mixed[["x", "z"]].to_numpy(), mixed["count"].to_numpy()
    fit = gk.glm_fit(form(x), y, "poisson", intercept=intercept, exposure=mixed.k.to_numpy())
    matrix = sm.add_constant(x) if intercept else x
    theirs = sm.GLM(y, matrix, sm.families.Poisson(), exposure=mixed.k).fit(tol=1e-13)
    assert_allclose([fit.params, fit.bse], [theirs.params, theirs.bse], rtol=1e-7)
    fit.save(tmp_path / "model.json")
    for model in (fit, gk.load(tmp_path / "model.json"), fit.refit(cov="HC1")):
        assert_allclose(model.predict(form(x[:3]), exposure=1), np.exp(matrix[:3] @ theirs.params))
    assert fit.crosscheck().ok


def test_frames_keep_their_names_and_factors(mixed):
    shuffled = mixed.sample(frac=1, random_state=0)
    fit = gk.glm_fit(shuffled[["x", "g"]], mixed.label, "multinomial")
    pd.testing.assert_frame_equal(fit.params, gk.glm("label ~ x + g", mixed, "multinomial").params)
    pairs = gk.glm_fit(mixed.x, mixed[["count", "spread"]], "binomial")
    assert_allclose(pairs.params, gk.glm("cbind(count, spread) ~ x", mixed, "binomial").params)


def test_arrays_of_the_wrong_shape_are_named(mixed):
    x = mixed[["x", "z"]].to_numpy()
    with pytest.raises(gk.DataError, match=r"y has shape \(5,\), but the data has 240 rows"):
        gk.glm_fit(x, np.ones(5))
    with pytest.raises(gk.DataError, match="also the response's name"):
        gk.glm_fit(mixed[["x", "amount"]], mixed.amount)
    with pytest.raises(gk.DataError, match=r"1 columns.*fitted to 2"):
        gk.glm_fit(x, mixed.amount).predict(x[0])


@pytest.mark.parametrize(
    "form", [np.asarray, pl.from_pandas, pa.table, lambda x: x.to_dict("list")]
)
def test_a_series_beside_data_with_no_index_goes_by_position(mixed, form):
    rows = mixed.sample(frac=1, random_state=0)
    x, y = form(rows[["x", "z"]].reset_index(drop=True)), rows["count"]
    matrix = sm.add_constant(rows[["x", "z"]])
    theirs = sm.GLM(y, matrix, sm.families.Poisson(), exposure=rows.k).fit(tol=1e-13)
    for response in (y, y.to_numpy()):
        fit = gk.glm_fit(x, response, "poisson", exposure=rows.k)
        assert_allclose(fit.params, theirs.params, rtol=1e-7)
        assert_allclose(fit.predict(x, exposure=rows.k), theirs.fittedvalues, rtol=1e-7)
    with pytest.raises(gk.DataError, match=r"exposure has shape \(480,\)"):
        fit.predict(x, exposure=pd.Series(np.ones(480)))


def test_a_longer_series_is_not_cut_to_fit(mixed):
    x = mixed[["x", "z"]].to_numpy()
    for short in (x[:200], x.T, pd.DataFrame(x[:200])):
        with pytest.raises(gk.DataError, match=f"y has 240 rows, but X has {len(short)}"):
            gk.glm_fit(short, mixed.amount)


def test_arrays_keep_their_columns_through_a_change_of_formula(mixed, tmp_path):
    x = mixed[["x", "z", "k"]].to_numpy()
    expected = sm.OLS(mixed.amount, sm.add_constant(x[:, 1:])).fit().fittedvalues
    fit = gk.glm_fit(x, mixed.amount)
    for smaller in (fit.refit(". ~ . - x1"), fit.refit(". ~ x3 + x2").refit(cov="HC1")):
        smaller.save(tmp_path / "model.json")
        for model in (smaller, gk.load(tmp_path / "model.json")):
            assert_allclose([model.predict(x), model.predict(x[:, 1:])], [expected] * 2)


def test_a_second_intercept_is_advised_against(mixed):
    matrix = gk.glm("amount ~ x", mixed).model_matrix()
    with pytest.raises(gk.DataError, match="intercept=False"):
        gk.glm_fit(matrix, mixed.amount)
    with pytest.warns(gk.AliasingWarning) as caught:
        gk.glm_fit(matrix.to_numpy(), mixed.amount)
    assert "intercept=False" in str(caught[0].message)


def test_ordered_categories_are_an_ordinal_response_beside_arrays(mixed):
    y = pd.cut(mixed.amount.rank(), 3, labels=["low", "mid", "high"])
    expected = gk.glm("y ~ x", mixed.assign(y=y), "ordinal").params
    for given in (y, y.array):
        assert_allclose(gk.glm_fit(mixed[["x"]].to_numpy(), given, "ordinal").params, expected)
