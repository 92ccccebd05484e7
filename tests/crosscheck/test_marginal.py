from dataclasses import replace

import dask.dataframe as dd
import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import glmkit as gk
from glmkit.crosscheck import mixed as reference
from glmkit.crosscheck import verdict

SLOPES = "height ~ x + (x | site)"
CURVES = "x + s(z, k=5) + s(s1, k=5, bs='cc', period=c(0, 1))"


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("height ~ x + (x || site)", {"reml": False}),
        ("height ~ x + offset(z) + (1 | site/h)", {"weights": "z"}),
        ("height ~ x + I(2 * x) + (1 | site) + (1 | rater)", {"freq_weights": "k"}),
        ("amount ~ x + (I(x + 2000) | site)", {}),  # a singular covariance
        (f"height ~ {CURVES}", {}),
        ("height ~ s(z, k=5, by=x)", {}),
        ("height ~ s(z, k=4, by=C(x > 0, Sum))", {}),
    ],
)
@pytest.mark.filterwarnings("ignore::glmkit.GlmkitWarning")
def test_mixedlm_agrees(mixed, formula, options):
    result = gk.glm(formula, mixed, **options).crosscheck()
    assert result.ok and result.design == "patsy", result
    assert {"coefficient", "standard error", "criterion"} < set(result.table.index.unique(0))


@pytest.mark.parametrize("reml", [True, False])
@pytest.mark.filterwarnings("ignore")
def test_the_reference_is_what_mixedlm_gives_on_the_rows_themselves(mixed, reml):
    theirs = smf.mixedlm("height ~ x", mixed, groups="site", re_formula="~ x").fit(reml=reml)
    found = gk.glm(SLOPES, mixed, reml=reml).crosscheck().table["statsmodels"]
    assert_allclose(found["criterion"], -2 * theirs.llf, rtol=1e-8)
    assert_allclose(found["coefficient"], theirs.fe_params, rtol=1e-4)
    assert_allclose(found["variance"], np.diag(theirs.cov_re), rtol=1e-3)


@pytest.mark.parametrize("family", ["quasipoisson", "negative_binomial"])
def test_other_smooths_are_checked_at_our_smoothness_and_say_so(mixed, family):
    result = gk.glm(f"spread ~ {CURVES}", mixed, family, exposure="k").crosscheck()
    assert result.ok and "taken from glmkit and is not checked" in result.message


@pytest.mark.parametrize("part", ["coef", "covariance"])
@pytest.mark.parametrize(("formula", "family"), [(SLOPES, "gaussian"), ("count ~ s(x)", "poisson")])
def test_a_perturbed_fit_is_caught(mixed, formula, family, part):
    state = gk.glm(formula, mixed, family)._state
    model = replace(state.model, **{part: getattr(state.model, part) * 1.002})
    assert gk.Fit(replace(state, model=model)).crosscheck().status == "differs"


def test_our_poor_search_is_our_fault(mixed):
    with pytest.warns(gk.ConvergenceWarning):
        result = gk.glm(SLOPES, mixed, max_iter=1).crosscheck()
    assert result.status == "differs" and "Its variances fit better" in result.message


def test_its_poor_search_is_neither_our_fault_nor_agreement(mixed, monkeypatch):
    monkeypatch.setitem(reference._SEARCH, "maxiter", 1)
    result = gk.glm(SLOPES, mixed).crosscheck()
    assert result.status == "failed" and "it stopped at a criterion" in result.message


@pytest.mark.parametrize(
    ("module", "limit"), [(reference, "_MOST_SEARCH_WORK"), (verdict, "_MOST_ROWS")]
)
def test_a_large_fit_is_not_tried(mixed, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 100)
    result = gk.glm("height ~ x + (1 | site)", mixed).crosscheck()
    assert result.status == "unavailable" and "too many for statsmodels" in result.message


def test_a_dask_fit_is_checked_on_all_its_rows(mixed):
    result = gk.glm("height ~ x + (1 | site)", dd.from_pandas(mixed, 2)).crosscheck()
    assert result.ok and "sample" not in result.message
