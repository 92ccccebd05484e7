"""`model_matrix` and `glm_fit`."""

import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import glmkit as gk


def test_the_model_matrix_is_patsys(mixed):
    data = mixed.assign(x=mixed.x.mask(mixed.index == 3))
    formula = "amount ~ C(g, Sum) * x + bs(z, df=4) + h:np.log(z)"
    fit, (_, theirs) = (
        gk.glm(formula, data),
        patsy.dmatrices(formula, data.dropna(), return_type="dataframe"),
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
