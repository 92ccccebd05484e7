"""The penalised fit against its optimality conditions, scikit-learn, and folds fitted by hand."""

from dataclasses import replace

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from models_of_mixed import MODELS, every_family, fit_to
from numpy.testing import assert_allclose
from sklearn import linear_model

import glmkit as gk
from glmkit.results.base import state_of

pytestmark = pytest.mark.filterwarnings("ignore:.*end of the grid")


def assert_optimal(fit, ratio, strength, standardize=True):
    """Differences of the loss balance the penalty, which is worked out from the matrix."""
    state = state_of(fit)
    model, frame = state.model, state.rows()
    bare = replace(state.solution.objective, stack=model.stack.design, penalty=None)
    weights = np.concatenate(frame.rows.sum(lambda rows: [rows.total_weights]))
    assert fit.converged
    for section in model.sections.each:
        if section.design is None:
            continue
        matrix = fit.model_matrix(part=section.part)
        for name, at in list(zip(section.names, section.positions, strict=True))[:12]:
            spread = np.sqrt(np.cov(matrix[name], aweights=weights, ddof=0))
            scale = (spread if standardize else 1.0) * (name != "Intercept")
            step = np.eye(1, len(model.coef), at)[0] * 1e-5 / np.abs(matrix[name]).max()
            up, down = (bare.evaluate(model.coef + side * step, None).loss for side in (1, -1))
            slope = (down - up) / (2 * step[at]) / (2 * weights.sum())
            coef, threshold = model.coef[at], strength * ratio * scale
            slope -= strength * (1 - ratio) * scale**2 * coef
            slack = 1e-7 * np.abs(matrix[name]).max() * max(1, abs(up) / weights.sum())
            if coef == 0:
                assert abs(slope) <= threshold + slack, name
            else:
                assert_allclose(slope, np.sign(coef) * threshold, 1e-6, slack, err_msg=name)


@every_family
@settings(max_examples=3)
@given(st.sampled_from([1, 0.4, 0]), st.floats(-3, -1), st.booleans())
def test_the_optimality_conditions_hold(mixed, family, ratio, log_strength, standardize):
    penalty = gk.ElasticNet(10**log_strength, ratio, standardize)
    assert_optimal(
        fit_to(mixed, family, cov=None, penalty=penalty), ratio, penalty.strength, standardize
    )


def wide(rows=30, columns=150, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, columns)) + rng.normal(size=(rows, 1))
    return x, x[:, :4] @ [2, -2, 1, 1] + rng.normal(size=rows)


@pytest.mark.parametrize("ratio", [1, 0.5, 0.01])
def test_more_columns_than_rows_give_scikit_learns_fit(ratio):
    x, y = wide()
    weights = np.linspace(1, 3, len(y))
    penalty = gk.ElasticNet(0.05, ratio, standardize=False)
    fit = gk.glm_fit(x, y, weights=weights, penalty=penalty)
    theirs = linear_model.ElasticNet(0.05, l1_ratio=ratio, tol=1e-14, max_iter=10**6)
    theirs.fit(x, y, weights)
    assert_allclose(fit.params, [theirs.intercept_, *theirs.coef_], atol=1e-8)
    assert ((fit.params == 0)[1:] == (theirs.coef_ == 0)).all()


@pytest.mark.parametrize("columns", [5, 150])
def test_a_ridge_and_its_degrees_of_freedom_have_a_closed_form(columns):
    x, y = wide(columns=columns)
    fit = gk.glm_fit(x, y, penalty=gk.ElasticNet(0.3, 0))
    z = (x - x.mean(axis=0)) / x.std(axis=0)
    smoother = np.linalg.solve(z.T @ z + 0.3 * len(y) * np.eye(columns), z.T)
    assert_allclose(fit.params[1:], smoother @ y / x.std(axis=0), rtol=1e-8)
    leverage = np.diag(z @ smoother) + 1 / len(y)
    assert_allclose(fit.df_resid, len(y) - leverage.sum(), rtol=1e-6)
    assert_allclose(fit.influence().leverage, leverage, rtol=1e-6)
    assert_allclose(fit.aic, 2 * (leverage.sum() + 1 - fit.llf), rtol=1e-6)


@pytest.mark.parametrize("columns", [4, 150])
def test_softmax_has_a_predictor_for_every_class_as_in_scikit_learn(columns):
    x, y = wide(columns=columns)
    labels = np.digitize(y, [-2, 2])
    fit = gk.glm_fit(x, labels, "multinomial", penalty=gk.ElasticNet(0.1, 0, standardize=False))
    theirs = linear_model.LogisticRegression(C=1 / (0.1 * len(y)), tol=1e-12, solver="newton-cg")
    theirs.fit(x, labels)
    assert list(fit.params.columns) == [0, 1, 2]
    assert_allclose(fit.params, np.vstack([theirs.intercept_, theirs.coef_.T]), atol=1e-6)
    assert_allclose(fit.predict(x), theirs.predict_proba(x), atol=1e-6)


@pytest.fixture
def policies():
    rng = np.random.default_rng(1)
    n, models = 900, np.array([f"m{at}" for at in range(70)])
    chosen = np.minimum(rng.geometric(0.04, n), 70) - 1
    frame = pd.DataFrame({"model": models[chosen], "x": rng.normal(size=n)})
    eta = rng.normal(scale=0.6, size=70)[chosen] + 0.3 * frame.x
    return frame.assign(
        claims=rng.poisson(np.exp(eta) * rng.gamma(3, 1 / 3, n)),
        kind=np.digitize(eta + rng.logistic(size=n), [-1, 1]),
        area=rng.choice(list("abcdefghij"), n),
        fold=rng.integers(4, size=n),
    )


@pytest.mark.parametrize("ratio", [1, 0.5, 0])
@pytest.mark.parametrize(
    ("response", "options"),
    [
        ("claims", {"family": "poisson"}),
        ("claims", {"family": "negative_binomial", "dispersion": "~ x"}),
        ("kind", {"family": "multinomial"}),
        ("kind", {"family": "ordinal"}),
    ],
)
def test_a_large_factor_gives_the_fit_of_its_dummies(policies, response, options, ratio):
    penalty = gk.ElasticNet(0.01, ratio)
    coded = gk.glm(f"{response} ~ model + x + area", policies, penalty=penalty, **options)
    dummies = pd.get_dummies(policies[[response, "model", "x", "area"]], dtype=float)
    dense = gk.glm(f"{response} ~ .", dummies, penalty=penalty, **options)
    assert_allclose(coded.predict(), dense.predict(), rtol=1e-6)
    assert_allclose(coded.df_resid, dense.df_resid, rtol=1e-7)
    assert_optimal(coded, ratio, 0.01)


@pytest.mark.parametrize("ratio", [1, 0])
def test_the_curve_is_that_of_folds_fitted_by_hand(policies, ratio):
    policies["years"] = np.linspace(0.5, 2, len(policies))
    grid, options = [0.3, 0.03, 0.003], {"exposure": "years", "weights": "years"}
    formula = "claims ~ model + x"
    penalty = gk.ElasticNet(grid, ratio, folds="fold")
    fit = gk.glm(formula, policies, "poisson", penalty=penalty, **options)
    losses = np.zeros((4, 3))
    for fold, at in np.ndindex(losses.shape):
        held, rest = policies[policies.fold == fold], policies[policies.fold != fold]
        own = gk.glm(formula, rest, "poisson", penalty=gk.ElasticNet(grid[at], ratio), **options)
        deviances = gk.Poisson().unit_deviance(held.claims.to_numpy(), own.predict(held).to_numpy())
        losses[fold, at] = np.average(deviances, weights=held.years)
    sizes = policies.groupby("fold").years.sum()
    mean = np.average(losses, axis=0, weights=sizes)
    assert_allclose(fit.path.cv_loss, mean, rtol=1e-5)
    errors = np.sqrt(np.average((losses - mean) ** 2, axis=0, weights=sizes) / 3)
    assert_allclose(fit.path.cv_se, errors, rtol=1e-3)
    assert fit.penalty.strength == grid[mean.argmin()]
    assert_allclose(fit.path.deviance[mean.argmin()], fit.deviance)


def test_folds_that_borrow_the_information_reach_their_own_optimum():
    rng = np.random.default_rng(2)
    x, folds = rng.normal(size=(3000, 4)), np.arange(3000) % 3
    y = rng.random(3000) < 1 / (1 + np.exp(-x[:, 0] - x[:, 1] / 2))
    data = pd.DataFrame(x, columns=list("abcd")).assign(y=y, fold=folds)
    penalty = gk.ElasticNet([1, 0.01], 0, standardize=False, folds="fold")
    losses = []
    for fold in range(3):
        theirs = linear_model.LogisticRegression(C=1 / 20, tol=1e-12, solver="newton-cg")
        chances = theirs.fit(x[folds != fold], y[folds != fold]).predict_proba(x[folds == fold])
        losses.append(-2 * np.log(chances[np.arange(1000), 1 * y[folds == fold]]).mean())
    fit = gk.glm("y ~ .", data, "bernoulli", penalty=penalty)
    assert_allclose(fit.path.cv_loss[1], np.mean(losses), rtol=1e-6)


def test_the_default_grid_starts_at_the_least_strength_that_zeroes_everything():
    x, y = wide(60, 8)
    fit = gk.glm_fit(x, y, penalty=gk.ElasticNet(l1_ratio=1, folds=3))
    z = (x - x.mean(axis=0)) / x.std(axis=0)
    assert_allclose(fit.path.strength[0], np.abs(z.T @ y).max() / len(y), rtol=1e-6)
    assert len(fit.path) == 100 and fit.path.nonzero[0] == 0 < fit.path.nonzero[1]
    careful = fit.refit(penalty=gk.ElasticNet(l1_ratio=1, folds=3, rule="1se"))
    best = fit.path.loc[fit.path.cv_loss.idxmin()]
    within = fit.path.strength[fit.path.cv_loss <= best.cv_loss + best.cv_se]
    assert careful.penalty.strength == within.max() > fit.penalty.strength


@pytest.mark.parametrize("ratio", [1, 0])
def test_no_unit_or_origin_of_a_column_or_the_response_changes_the_choice(ratio):
    x, y = wide(60, 5)
    penalty = gk.ElasticNet(l1_ratio=ratio, folds=3)
    plain = gk.glm_fit(x, y, penalty=penalty)
    moved = gk.glm_fit(x * [1e-9, 1e9, 1, 1, 1] + [0, 0, 2e7, 0, 0], 1e6 * y, penalty=penalty)
    assert_allclose(moved.predict(), 1e6 * plain.predict(), rtol=1e-6)


@pytest.mark.parametrize("ratio", [1, 0.5])
def test_duplicate_columns_share_their_effect_and_a_constant_has_none(ratio):
    x, y = wide(60, 4)
    penalty = gk.ElasticNet(0.1, ratio)
    fit = gk.glm_fit(np.column_stack([x, x[:, 0], np.full(60, 0.1)]), y, penalty=penalty)
    assert_allclose(fit.params["x1"], fit.params["x5"], rtol=1e-5)
    assert fit.params["x6"] == 0 and fit.converged
    if ratio == 1:
        single = gk.glm_fit(x, y, penalty=penalty)
        assert_allclose(fit.predict(), single.predict(), rtol=1e-8)
        assert fit.df_resid == single.df_resid


def test_separated_data_has_a_finite_fit_unless_the_term_is_free(mixed):
    formula = "I(yes * (g != 'c')) ~ x + g"
    fit = gk.glm(formula, mixed, "bernoulli", penalty=gk.ElasticNet(1e-4, 1))
    assert_optimal(fit, 1, 1e-4)
    assert fit.separated == () and 0 < fit.predict().min() < 1e-3
    with pytest.raises(gk.DataError, match=r"g\[T.c\] has no finite.*unpenalized"):
        fit.refit(penalty=gk.ElasticNet(0.1, unpenalized="g"))


def test_free_terms_are_fitted_as_with_no_penalty(mixed):
    penalty = gk.ElasticNet(100, 1, unpenalized=["g", "log( z )", "I(2*log(z))"])
    with pytest.warns(gk.AliasingWarning):
        fit = gk.glm(
            "count ~ x + h + g + log(z) + I(2 * log(z))", mixed, "poisson", penalty=penalty
        )
    plain = gk.glm("count ~ g + log(z)", mixed, "poisson")
    assert_allclose(fit.params[plain.params.index], plain.params, rtol=1e-8)
    assert (fit.params[["x", "h[p]", "h[q]"]] == 0).all() and fit.df_resid == plain.df_resid


def test_counts_with_no_overdispersion_give_the_penalised_poisson_fit(mixed):
    penalty = gk.ElasticNet([0.3, 0.1, 0.01], 1, folds=3)
    with pytest.warns(gk.GlmkitWarning, match="no overdispersion"):
        fit = gk.glm("k ~ x + I(k > 2)", mixed, "negative_binomial", penalty=penalty)
    assert fit.family.theta == np.inf and fit.converged
    assert_allclose(fit.params, fit.refit(family="poisson").params, atol=1e-7)


def test_a_fit_that_is_cut_short_says_so(mixed):
    with pytest.warns(gk.ConvergenceWarning):
        fit = gk.glm(
            "g ~ x + I(g == 'a')", mixed, "multinomial", max_iter=1, penalty=gk.ElasticNet(1e-9, 0)
        )
    assert not fit.converged


@pytest.mark.parametrize("family", ["poisson", "multinomial"])
def test_dask_gives_the_same_path(mixed, family):
    penalty = gk.ElasticNet([0.3, 0.03, 0.003], 0.5, folds=3)
    formula, options = MODELS[family][0], {"penalty": penalty, "seed": 3}
    ours, lazy = (gk.glm(formula, d, family, **options) for d in (mixed, dd.from_pandas(mixed, 2)))
    assert_allclose(lazy.path, ours.path, rtol=1e-3)
    assert_allclose(lazy.params, ours.params, atol=1e-8)
