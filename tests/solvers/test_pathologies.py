import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import glmkit as gk
from glmkit.solvers import linear_programs

CELLS = pd.DataFrame({"g": list("aaaaabbbbbcccc"), "y": [0, 1, 1, 0, 1, 0, 0, 1, 0, 1, 0, 0, 0, 0]})


def test_a_separated_level_is_named_and_the_rest_is_kept():
    with pytest.warns(
        gk.SeparationWarning, match=r"all 4 rows with g = 'c' have y = 0.*firth=True"
    ):
        fit = gk.glm("y ~ g", CELLS, "bernoulli")
    assert_allclose(fit.params, [np.log(3 / 2), np.log(4 / 9), -np.inf])
    assert_allclose(fit.bse, np.sqrt([1 / 3 + 1 / 2, 2 / 3 + 1, np.nan]))
    assert_allclose(fit.predict({"g": list("ab")}), [0.6, 0.4])
    with pytest.warns(gk.SeparationWarning, match=r"1 row, first row 2.*g\[T.c\]"):
        assert_allclose(fit.predict({"g": list("abc")}), [0.6, 0.4, 0])


def test_a_separated_coefficient_has_a_one_sided_profile_interval():
    with pytest.warns(gk.SeparationWarning):
        lower, upper = gk.glm("y ~ g", CELLS, "bernoulli").conf_int(method="profile").loc["g[T.c]"]

    def loss(a, shift):
        return -2 * (
            3 * special.log_expit(a) + 2 * special.log_expit(-a) + 4 * special.log_expit(-a - shift)
        )

    rise = optimize.minimize_scalar(loss, args=(upper,)).fun - loss(np.log(1.5), -99)
    assert lower == -np.inf
    assert_allclose(rise, stats.chi2.ppf(0.95, 1), rtol=1e-6)


@settings(max_examples=120)
@given(
    st.integers(0, 10**6),
    st.sampled_from(
        [
            ("bernoulli", "logit"),
            ("bernoulli", "probit"),
            ("bernoulli", "cloglog"),
            ("poisson", "log"),
        ]
    ),
)
def test_the_rows_fitted_exactly_are_those_that_a_whole_linear_program_finds(seed, model):
    rng = np.random.default_rng(seed)
    x, z = rng.integers(-2, 3, 12), rng.normal(size=12)
    y = (x + rng.normal(size=12) > 0.5).astype(int)
    with warnings.catch_warnings(action="ignore", category=gk.GlmkitWarning):
        fit = gk.glm("y ~ x + z", {"y": y, "x": x, "z": z}, model[0], link=model[1])
    signed, movable = (
        np.column_stack([np.ones(12), x, z]) * (2 * y - 1)[:, None],
        (y == 0) | (model[0] == "bernoulli"),
    )
    result = optimize.linprog(
        np.r_[0, 0, 0, -np.ones(12)],
        A_ub=np.r_[np.c_[-signed, np.eye(12)], np.c_[signed, np.zeros((12, 12))][~movable]],
        b_ub=np.zeros(12 + (~movable).sum()),
        bounds=[(None, None)] * 3 + [(0, 1)] * 12,
    )
    assert fit.converged
    assert np.isinf(fit.predict(scale="link")).tolist() == (result.x[3:] > 0.5).tolist()


def test_a_well_behaved_fit_never_pays_for_the_program(mixed, monkeypatch):
    monkeypatch.setattr(linear_programs, "_linprog", pytest.fail)
    assert gk.glm("yes ~ x * g", mixed, "bernoulli").converged


def test_the_narrowest_overlap_is_not_separation():
    fit = gk.glm("y ~ x", {"x": [-2, -1, 1e-6, -1e-6, 1, 2], "y": [0, 0, 0, 1, 1, 1]}, "bernoulli")
    slope = optimize.brentq(
        lambda b: special.expit(-b) + 2 * special.expit(-2 * b) - 1e-6 * special.expit(1e-6 * b),
        1,
        50,
    )
    assert_allclose(fit.params["x"], slope, rtol=1e-7)


def test_softmax_separation_keeps_the_contrast_that_exists(iris):
    with pytest.warns(gk.SeparationWarning, match="petal_length"):
        fit = gk.glm("species ~ petal_length", iris, "multinomial")
    rest = iris[iris.species != "setosa"]
    assert_allclose(
        fit.fittedvalues["virginica"][rest.index],
        gk.glm("species ~ petal_length", rest, "bernoulli").fittedvalues,
        rtol=1e-7,
    )
    assert (fit.fittedvalues.head(50)["setosa"] == 1).all()


def test_an_optimum_on_the_edge_is_reported():
    x, y = np.arange(6.0), np.array([0, 0, 1, 2, 5, 7])
    with pytest.warns(gk.ConvergenceWarning, match="edge"):
        fit = gk.glm("y ~ x", {"x": x, "y": y}, "poisson", link="identity")
    assert fit.on_boundary
    assert_allclose(fit.params, [0, y.sum() / x.sum()], atol=1e-8)


def test_aliasing_names_the_columns_and_warns_of_a_new_row(mixed):
    data = mixed.assign(total=mixed.x + mixed.z)
    with pytest.warns(gk.AliasingWarning, match="total is a linear combination of x and z"):
        fit = gk.glm("amount ~ x + z + total", data)
    assert fit.table().loc["total"].isna().all() and "not estimable" in str(fit)
    assert_allclose(fit.predict(data), gk.glm("amount ~ x + z", data).fittedvalues)
    with pytest.warns(gk.AliasingWarning, match="1 row, first row 1"):
        fit.predict({"x": [1, 1], "z": [1, 1], "total": [2, 3]})


def test_an_unconverged_fit_says_so_in_every_table(mixed):
    with pytest.warns(gk.ConvergenceWarning):
        fit = gk.glm("count ~ x + g", mixed, "poisson", max_iter=1)
    tables = [
        fit.table(),
        fit.conf_int(),
        fit.anova(),
        fit.marginal_effects(),
        fit.contrasts("g"),
        fit.effect("x"),
        fit.vif(),
    ]
    texts = [
        str(fit),
        fit._repr_html_(),
        *map(repr, tables),
        *(getattr(tables[0], f"to_{kind}")() for kind in ("csv", "markdown", "latex")),
    ]
    assert not fit.converged and all("did not converge" in text for text in texts)


def test_an_offset_that_follows_a_column_needs_no_start(mixed):
    fit = gk.glm("count ~ x", mixed, "poisson", offset=500 * mixed.x)
    assert_allclose(
        fit.params + np.array([0, 500]), gk.glm("count ~ x", mixed, "poisson").params, rtol=1e-8
    )


def test_a_valid_start_is_found_without_an_intercept():
    data = {"y": [1.0, 2, 1, 3, 2, 9], "u": [1, 1, 1, 1, 1, -0.01], "v": [0, 0.1, -50, 0.2, 0, 0]}
    with pytest.raises(gk.DataError, match="valid mean"):
        gk.glm("y ~ 0 + u + v", data, "gamma")
    data["v"][-1] = -0.6
    fit = gk.glm("y ~ 0 + u + v", data, "gamma")
    assert_allclose(
        (data["y"] - fit.fittedvalues) @ np.column_stack([data["u"], data["v"]]), 0, atol=1e-8
    )


def test_groups_of_wildly_different_size_all_converge():
    data = pd.DataFrame(
        {"g": list("aaabbbccc"), "y": np.repeat([1, 1e12, 1e6], 3) * np.tile([1, 2, 6], 3)}
    )
    fit = gk.glm("y ~ g", data, "poisson")
    assert_allclose(fit.predict({"g": list("abc")}), [3, 3e12, 3e6], rtol=1e-8)
    assert_allclose(fit.bse["Intercept"], 1 / 3, rtol=1e-7)


def test_firth_adds_a_half_to_each_cell():
    fit = gk.glm("y ~ 0 + g", CELLS, "bernoulli", firth=True)
    assert_allclose(fit.params, np.log([3.5 / 2.5, 2.5 / 3.5, 0.5 / 4.5]))
    assert_allclose(
        gk.glm("y ~ 0 + g", CELLS, "poisson", firth=True).params,
        np.log([3.5 / 5, 2.5 / 5, 0.5 / 4]),
    )


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_firth_solves_the_adjusted_score_under_complete_separation(link):
    x, y = np.array([-3.0, -1, -0.5, 0.2, 1, 4, 5]), np.array([0, 0, 0, 1, 1, 1, 1])
    fit, matrix = (
        gk.glm("y ~ x", {"x": x, "y": y}, "bernoulli", link=link, firth=True),
        np.column_stack([np.ones(7), x]),
    )
    law, linear = (
        {"logit": stats.logistic, "probit": stats.norm, "cloglog": stats.gumbel_l}[link],
        matrix @ fit.params,
    )
    slope, variance = law.pdf(linear), law.cdf(linear) * law.sf(linear)
    leverage = (
        slope**2
        / variance
        * np.diag(matrix @ np.linalg.inv(matrix.T * (slope**2 / variance) @ matrix) @ matrix.T)
    )
    bend = (law.logpdf(linear + 1e-6) - law.logpdf(linear - 1e-6)) / 2e-6
    residual = np.where(y, law.sf(linear), -law.cdf(linear))
    assert fit.converged
    assert_allclose(matrix.T @ (residual * slope / variance + leverage * bend / 2), 0, atol=1e-7)


@pytest.mark.parametrize(
    ("family", "unit"), [("gaussian", 1e-200), ("gamma", 1e-170), ("inverse_gaussian", 1e-120)]
)
def test_a_scale_beyond_floating_point_is_refused(engel, family, unit):
    with pytest.raises(gk.DataError, match="Rescale"):
        gk.glm("food ~ income", engel.assign(food=engel.food * unit), family)


def test_a_variable_that_separates_alone_is_singled_out():
    data = {"y": [0, 0, 0, 1, 1, 1], "x": [1, 2, 3, 4, 5, 6], "z": [3, 1, 4, 1, 5, 2]}
    with pytest.warns(gk.SeparationWarning, match="all rows with x from 1 to 3 have y = 0"):
        gk.glm("y ~ z + x", data, "bernoulli")
