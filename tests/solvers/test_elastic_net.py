"""The penalised fit against its optimality conditions, scikit-learn, and folds fitted by hand."""

from dataclasses import replace

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from models_of_mixed import MODELS, every_plain_family, fit_to
from numpy.testing import assert_allclose
from sklearn import linear_model

import glmkit as gk
from glmkit.linalg.coded import CodedMatrix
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


@every_plain_family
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


@pytest.mark.parametrize("ratio", [1, 0.9])
def test_a_wide_path_has_the_curve_of_scikit_learns_fits(ratio):
    x, y = wide(40, 400)
    folds, grid = np.arange(40) % 2, np.geomspace(2, 0.1, 30)
    data = pd.DataFrame(x).add_prefix("x").assign(y=y, fold=folds)
    fit = gk.glm("y ~ .", data, penalty=gk.ElasticNet(grid, ratio, False, folds="fold"))
    errors = []
    for train in (folds == 0, folds == 1):
        centred, gap = x - x[train].mean(axis=0), y - y[train].mean()
        coefs = linear_model.enet_path(
            centred[train], gap[train], l1_ratio=ratio, alphas=grid, tol=1e-12, max_iter=10**6
        )[1]
        errors.append(((gap[~train, None] - centred[~train] @ coefs) ** 2).mean(axis=0))
    assert_allclose(fit.path.cv_loss, np.mean(errors, axis=0), rtol=1e-6)


def test_a_wide_lasso_never_forms_a_product_of_all_its_columns(monkeypatch):
    widths, gram = [], CodedMatrix.gram
    monkeypatch.setattr(CodedMatrix, "gram", lambda x, w: widths.append(x.width) or gram(x, w))
    gk.glm_fit(*wide(20, 500), penalty=gk.ElasticNet(0.1, 1))
    assert 0 < max(widths) < 100


def test_a_wide_lasso_with_parts_is_optimal(mixed):
    noise = pd.DataFrame(wide(len(mixed), 120)[0]).add_prefix("n")
    data = pd.concat([mixed[["spread", "x", "g"]], noise], axis=1)
    penalty = gk.ElasticNet(np.geomspace(0.3, 0.1, 5), 1, folds=2)
    fit = gk.glm("spread ~ .", data, "negative_binomial", penalty=penalty)
    assert_optimal(fit, 1, fit.penalty.strength)
    weakest = fit.refit(penalty=gk.ElasticNet(0.1, 1))
    assert_allclose(fit.path.deviance.iloc[-1], -2 * weakest.llf, rtol=1e-6)


def held_out_deviance(data, fold, formula, family, penalty, is_kept=False):
    """Summed over one fold, from a fit to the others and to the rows `is_kept`."""
    is_held = (data.fold == fold) & np.logical_not(is_kept)
    own = gk.glm(formula, data[~is_held], family, penalty=penalty)
    return own.score(data[is_held])["deviance"] * is_held.sum()


def test_levels_with_no_events_keep_moving_under_the_weakest_penalties(policies):
    policies["claims"] //= 3
    one = gk.ElasticNet(1e-9, 0, standardize=False)
    penalty = replace(one, strength=np.geomspace(1e-7, 1e-9, 25), folds="fold")
    fit = gk.glm("claims ~ model + x", policies, "poisson", penalty=penalty)
    parts = [held_out_deviance(policies, at, fit.formula, "poisson", one) for at in range(4)]
    assert_allclose(fit.path.cv_loss.iloc[-1], sum(parts) / len(policies), rtol=5e-4)


@pytest.mark.parametrize("lone", ["rows", "events", "reference"])
def test_a_fold_does_without_a_free_level_that_it_cannot_estimate(mixed, lone):
    data = mixed.assign(fold=np.arange(len(mixed)) % 3, y=mixed["count"])
    is_rare = data.index.isin([0, 1, 2] if lone == "events" else [0])
    data["rare"] = 1.0 * (is_rare != (lone == "reference"))
    data.loc[is_rare, "y"] = [40, 0, 0][: is_rare.sum()]
    penalty = gk.ElasticNet([0.1, 0.01], 1, unpenalized="rare", folds="fold")
    with pytest.warns(gk.GlmkitWarning, match="no finite estimate of rare"):
        fit = gk.glm("y ~ x + rare", data, "poisson", penalty=penalty)
    one = replace(penalty, strength=0.01, folds=10)
    total = held_out_deviance(data, 0, "y ~ x", "poisson", replace(one, unpenalized=()))
    total += sum(held_out_deviance(data, at, "y ~ x + rare", "poisson", one) for at in (1, 2))
    assert_allclose(fit.path.cv_loss[1], total / len(data), rtol=1e-5)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("family", ["multinomial", "ordinal"])
def test_a_class_that_lies_in_one_fold_is_never_held_out(mixed, family, lazy):
    is_lone = mixed.index == 0
    data = mixed.assign(fold=np.arange(len(mixed)) % 3, y=np.where(is_lone, 3, 2 * mixed.grade))
    data.loc[0, "fold"] = -1 if lazy else 0  # a fold that is left with no rows is dropped
    source = dd.from_pandas(data, 2) if lazy else data
    with pytest.warns(gk.GlmkitWarning, match="the class 3 .* never held out"):
        fit = gk.glm("y ~ x", source, family, penalty=gk.ElasticNet([1, 0.01], folds="fold"))
    one = gk.ElasticNet(0.01)
    total = sum(held_out_deviance(data, at, "y ~ x", family, one, is_lone) for at in range(3))
    assert_allclose(fit.path.cv_loss[1], total / (len(data) - 1), rtol=1e-5)


def test_folds_that_are_the_classes_are_refused(mixed):
    with pytest.raises(gk.DataError, match="each lie in one fold"):
        gk.glm("yes ~ x", mixed.assign(f=mixed.yes), "bernoulli", penalty=gk.ElasticNet(folds="f"))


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


def test_a_path_that_meets_the_edge_of_the_valid_means_says_so(mixed):
    data, penalty = mixed.assign(y=mixed["count"] * (mixed.x > 0)), gk.ElasticNet(1e-3, 1)
    with pytest.warns(gk.ConvergenceWarning, match="another link"):
        gk.glm("y ~ x", data, "poisson", link="identity", penalty=penalty)
    penalty = gk.ElasticNet([9, 1e-3], 1, folds=2)
    with pytest.warns(gk.GlmkitWarning, match="did not converge at 1 strength of 2"):
        fit = gk.glm("y ~ x", data, "poisson", link="identity", penalty=penalty)
    assert fit.converged and "end of the grid" not in set(fit.check().finding)


@pytest.mark.parametrize("family", ["poisson", "multinomial"])
def test_dask_gives_the_same_path(mixed, family):
    penalty = gk.ElasticNet([0.3, 0.03, 0.003], 0.5, folds=3)
    formula, options = MODELS[family][0], {"penalty": penalty, "seed": 3}
    ours, lazy = (gk.glm(formula, d, family, **options) for d in (mixed, dd.from_pandas(mixed, 2)))
    assert_allclose(lazy.path, ours.path, rtol=1e-3)
    assert_allclose(lazy.params, ours.params, atol=1e-8)
