"""Means, contrasts and curves against emmeans. tests/reference/effects.R wrote the answers."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glmkit as gk

R = json.loads((Path(__file__).parents[1] / "reference/effects.json").read_text())
DATA = pd.DataFrame(R["data"])
MODELS = {
    "slopes": ("y ~ arm * h + x + (x | site)", "gaussian", {}),
    "counts": ("count ~ arm + h + x + (1 | site)", "poisson", {}),
    "smooth": ("wavy ~ arm + h + s(x)", "gaussian", {}),
    "logit": ("yes ~ arm * flag + h + x", "bernoulli", {}),
    "rate": ("count ~ arm * h + x + offset(log(t))", "poisson", {}),
    "inflated": ("zeros ~ arm + h + x", "poisson", {"zero_inflation": "~ flag"}),
    "softmax": ("grade ~ arm + h + x", "multinomial", {}),
    "ordered": ("grade ~ arm + h + x", "ordinal", {}),
}
BAND = ["estimate", "lower", "upper"]
MEANS = [*BAND, "std_error"]
TESTS = [*MEANS, "df", "p_value"]
# Where emmeans' intervals are symmetric, ours stay within the valid means.
ERRORS = ["estimate", "std_error"]
CASES = {
    "slopes_means": (lambda fit: fit.means("arm", "h"), [*MEANS, "df"]),
    "slopes_tukey": (lambda fit: fit.contrasts("arm", adjust="tukey"), TESTS),
    "slopes_bonferroni": (lambda fit: fit.contrasts("arm", "h", adjust="bonferroni"), TESTS),
    "slopes_trend": (lambda fit: fit.marginal_effects("x", random=False), TESTS),
    "slopes_curve": (lambda fit: fit.effect("x", "h", at=[0, -1, 1.5]).loc["p"], BAND),
    "slopes_against": (lambda fit: fit.effect("x", at=[-1, 1.5], reference=0), BAND),
    "counts_means": (lambda fit: fit.means("arm"), MEANS),
    "smooth_means": (lambda fit: fit.means("arm"), MEANS),
    "smooth_against": (lambda fit: fit.effect("x", at=[-1, 1.5], reference=0), BAND),
    "logit_means": (lambda fit: fit.means("arm"), MEANS),
    "logit_flag": (lambda fit: fit.means("flag", by="arm"), MEANS),
    "logit_robust": (lambda fit: fit.refit(cov="HC0").means("arm"), MEANS),
    "logit_rows": (lambda fit: fit.means("arm", over="rows"), ERRORS),
    "rate_means": (lambda fit: fit.means("arm"), MEANS),
    "inflated_means": (lambda fit: fit.means("arm"), ERRORS),
    "softmax_means": (lambda fit: fit.means("arm"), ERRORS),
    "ordered_means": (lambda fit: fit.means("arm"), ERRORS),
}


@cache
def fitted(name):
    formula, family, options = MODELS[name]
    return gk.glm(formula, DATA, family, **options)


@pytest.mark.parametrize("case", CASES)
def test_it_is_what_emmeans_gives(case):
    call, columns = CASES[case]
    table = call(fitted(case.partition("_")[0]))
    for column in columns:  # R's optimisers and numerical Hessians stop at about four digits
        assert_allclose(table[column], R[case][column], rtol=3e-4, err_msg=column)


def test_an_average_over_these_groups_has_hendersons_prediction_error():
    """The variance from the dense mixed-model equations, and its df from their differences."""
    fit, n = fitted("slopes"), len(DATA)
    X, groups = fit.model_matrix().to_numpy(), pd.get_dummies(DATA.site).to_numpy(float)
    Z = np.hstack([groups, groups * DATA[["x"]].to_numpy()])
    both, p = np.hstack([X, Z]), X.shape[1]
    slope = np.concatenate([fit.params.index == "x", np.zeros(12), groups.mean(axis=0)])
    at_b = fit.model_matrix(DATA.assign(arm="b")).to_numpy()

    def prior(theta):
        return np.kron([[theta[0], theta[1]], [theta[1], theta[2]]], np.eye(12))

    def variance(theta, weights):
        equations = both.T @ both / theta[3]
        equations[p:, p:] += np.linalg.inv(prior(theta))
        return weights @ np.linalg.solve(equations, weights)

    def criterion(theta):
        inverse = np.linalg.inv(V := Z @ prior(theta) @ Z.T + theta[3] * np.eye(n))
        left = DATA.y - X @ np.linalg.solve(X.T @ inverse @ X, X.T @ inverse @ DATA.y)
        sizes = np.linalg.slogdet(V)[1] + np.linalg.slogdet(X.T @ inverse @ X)[1]
        return (sizes + left @ inverse @ left) / 2

    G, step = fit.random_cov().to_numpy(), 1e-4
    theta, steps = np.array([G[0, 0], G[0, 1], G[1, 1], fit.dispersion]), step * np.eye(4)

    def gradient(function, at):
        return np.array([function(at + s) - function(at - s) for s in steps]) / (2 * step)

    hessian = gradient(lambda at: gradient(criterion, at), theta)
    for row, weights in (
        (fit.marginal_effects("x").loc["x"], slope),
        (fit.means("arm", over="rows").loc["b"], np.hstack([at_b, Z]).mean(axis=0)),
    ):
        change = gradient(lambda at, weights=weights: variance(at, weights), theta)
        df = 2 * variance(theta, weights) ** 2 / (change @ np.linalg.solve(hessian, change))
        assert_allclose(row.std_error**2, variance(theta, weights), rtol=1e-6)
        assert_allclose(row.df, min(df, fit.df_resid), rtol=1e-3)


@pytest.mark.parametrize(
    ("name", "random"), [("slopes", True), ("slopes", False), ("counts", False), ("smooth", True)]
)
def test_an_effect_is_the_change_in_the_mean_of_predict(name, random):
    fit = fitted(name)

    def mean(**changes):
        return fit.predict(DATA.assign(**changes), random=random).mean()

    table = fit.marginal_effects(random=random).estimate
    assert_allclose(table["x"], (mean(x=DATA.x + 1e-5) - mean(x=DATA.x - 1e-5)) / 2e-5, rtol=1e-6)
    assert_allclose(table["arm[T.b]"], mean(arm="b") - mean(arm="a"))
    assert_allclose(fit.means("h", over="rows", random=random).estimate, [mean(h=h) for h in "pq"])


def test_every_result_says_which_random_effects_it_holds():
    for name, is_linear in (("slopes", True), ("counts", False)):
        fit = fitted(name)
        for table in (
            fit.means("arm"),
            fit.contrasts("arm"),
            fit.effect("x"),
            fit.effect("x", reference=0),
            fit.marginal_effects(random=False),
        ):
            assert "At a random effect of 0 for site." in (notes := " ".join(table.notes))
            assert ("not the average over groups" in notes) != is_linear
        for table in (fit.marginal_effects(), fit.means("arm", over="rows")):
            assert "for these levels of site" in " ".join(table.notes)
    assert "random" not in " ".join(fitted("smooth").marginal_effects().notes)


@pytest.mark.filterwarnings("ignore::glmkit.GlmkitWarning")
def test_a_row_stays_in_its_group_when_a_predictor_is_part_of_the_group():
    fit = gk.glm("y ~ h + (1 | site:h) + (0 + x | site)", DATA)
    table = fit.marginal_effects().estimate
    assert_allclose(table["h[T.q]"], fit.params["h[T.q]"])
    assert_allclose(table["x"], fit.random_effects("site").x[DATA.site].mean())
    assert list(fit.marginal_effects(random=False).index) == ["h[T.q]"]


def test_other_rows_need_known_groups_unless_the_effects_are_0():
    fit, new = fitted("counts"), DATA.assign(site=99)
    with pytest.raises(gk.DataError, match=r"never saw.*random=False"):
        fit.marginal_effects(data=new)
    at_zero = fit.marginal_effects(data=new.drop(columns="site"), random=False)
    assert_allclose(at_zero, fit.marginal_effects(random=False))
    with pytest.raises(gk.GlmkitError, match=r"random_effects\(\)"):
        fit.means("site")


def test_a_simulation_can_draw_new_groups():
    fit = fitted("slopes")
    own, new = (fit.simulate(200, 1, random=random).mean(axis=1) for random in (True, False))
    assert (own - fit.predict()).std() < 0.15 and (new - fit.predict(random=False)).std() < 0.2
