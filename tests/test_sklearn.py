import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.calibration import CalibratedClassifierCV
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from sklearn.model_selection import GridSearchCV, KFold, PredefinedSplit, ShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import glmkit as gk
from glmkit.sklearn import GLMClassifier, GLMRegressor
from glmkit.solvers import path

EXACT = {"solver": "newton-cholesky", "tol": 1e-12}
tolerant = pytest.mark.filterwarnings("ignore::glmkit.GlmkitWarning")


@tolerant
@pytest.mark.parametrize(
    "estimator",
    [
        GLMRegressor(),
        GLMRegressor(family="poisson"),
        GLMClassifier(),
        GLMRegressor(penalty="ridge"),
        GLMClassifier(penalty="ridge"),
    ],
    ids=repr,
)
def test_scikit_learns_own_checks_pass(estimator, monkeypatch):
    # Each of some 80 fits would otherwise be 1,100. The grid keeps its ends, and the folds stay.
    monkeypatch.setattr(path, "STRENGTHS", 3)
    results = check_estimator(estimator, on_fail=None, on_skip=None)
    assert len(results) > 50
    assert not {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}


def test_weighted_rates_agree_with_poisson_regressor(mixed):
    X, rate = mixed[["x", "k"]], mixed["count"] / mixed.z
    ours = GLMRegressor(family="poisson").fit(X, rate, sample_weight=mixed.z)
    theirs = PoissonRegressor(alpha=0, **EXACT).fit(X, rate, sample_weight=mixed.z)
    assert_allclose([ours.intercept_, *ours.coef_], [theirs.intercept_, *theirs.coef_], 1e-7)
    assert_allclose(ours.predict(X), theirs.predict(X), 1e-7)
    assert list(ours.fit_.params.index) == ["Intercept", "x", "k"]
    assert ours.fit_.family.name == "quasipoisson"


@pytest.mark.parametrize("response", ["h", "label"])
def test_classes_agree_with_logistic_regression(mixed, response):
    X, y = mixed[["x", "z"]].to_numpy(), mixed[response]
    ours = GLMClassifier().fit(X, y, mixed.k)
    theirs = LogisticRegression(C=np.inf, **EXACT).fit(X, y, mixed.k)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), 1e-6)
    assert (ours.predict(X) == theirs.predict(X)).all()
    assert ours.coef_.shape == theirs.coef_.shape
    assert_allclose(ours.decision_function(X), (X @ ours.coef_.T + ours.intercept_).squeeze())


@pytest.mark.parametrize("formula", ["x + g", "~ x + g", "count ~ x + g", "count ~ . - z"])
def test_a_formula_may_have_a_left_side_or_none(mixed, formula):
    X, wanted = mixed[["x", "g", "z"]], gk.glm("count ~ x + g", mixed, "poisson")
    model = GLMRegressor(formula, "poisson").fit(X, mixed["count"].to_numpy())
    assert_allclose(model.predict(X), wanted.predict())
    assert_allclose([model.intercept_, *model.coef_], wanted.params)


def test_the_left_side_is_read_from_x_only_when_y_is_not_given(mixed):
    X = mixed[["amount", "x"]]
    model = GLMRegressor("amount ~ .").fit(X)
    assert_allclose(model.predict(X[["x"]]), gk.glm("amount ~ x", mixed).predict())
    assert_allclose(model.fit(X, mixed.z).predict(X), gk.glm("z ~ x", mixed).predict())
    assert list(model.feature_names_in_) == ["x"]


def test_a_column_named_y_stays_a_predictor(mixed):
    X = pd.DataFrame({"y": mixed.x, "a b": mixed.z})
    wanted = gk.glm("amount ~ x + z", mixed).params.iloc[1:]
    assert_allclose(GLMRegressor().fit(X, mixed.amount).coef_, wanted)


def test_an_ordered_category_keeps_its_order(mixed):
    y = pd.Categorical.from_codes(mixed.grade, ["none", "low", "mid", "high"], ordered=True)
    model = GLMClassifier("~ x", "ordinal").fit(mixed, pd.Series(y))
    wanted = gk.glm("grade ~ x", mixed, "ordinal")
    assert list(model.classes_) == ["high", "low", "mid", "none"]
    assert_allclose(model.predict_proba(mixed), wanted.predict()[[3, 1, 2, 0]])
    assert_allclose([*model.coef_[0], *-model.intercept_], wanted.params)


def test_an_uneven_link_decides_where_the_probability_is_a_half(mixed):
    model = GLMClassifier("~ x", link="cloglog").fit(mixed, mixed.yes == 1)
    assert (model.predict(mixed) == (model.predict_proba(mixed)[:, 1] > 0.5)).all()


def test_a_grid_search_over_formulas_scores_as_cross_validate_does(mixed):
    formulas = ["~ 1", "~ x + g", "~ ns(x, 3)"]
    search = GridSearchCV(
        GLMRegressor(family="poisson"),
        {"formula": formulas},
        scoring="neg_mean_poisson_deviance",
        cv=PredefinedSplit(mixed.k),
    ).fit(mixed[["x", "g"]], mixed["count"])
    fits = [gk.glm(f"count {formula}", mixed, "poisson") for formula in formulas]
    wanted = [fit.cross_validate("k")["deviance"].mean() for fit in fits]
    assert_allclose(-search.cv_results_["mean_test_score"], wanted)


@tolerant
def test_aliased_columns_in_a_pipeline_predict_the_group_means(mixed):
    model = make_pipeline(OneHotEncoder(sparse_output=False), GLMRegressor())
    found = model.fit(mixed[["g"]], mixed.amount).predict(mixed[["g"]])
    assert_allclose(found, mixed.groupby("g").amount.transform("mean"))
    assert model[-1].coef_[-1] == 0


@tolerant
@pytest.mark.parametrize("rows", [100, 150])
def test_separated_classes_stay_finite_and_can_be_calibrated(iris, rows):
    X, y = iris.drop(columns="species")[:rows], iris.species[:rows]
    model = GLMClassifier().fit(X, y)
    assert model.fit_.separated
    assert np.isfinite(model.coef_).all()
    assert (model.predict_proba(X) > 0).all()
    assert_allclose(model.predict_proba(X), _as_columns(model.fit_.predict()), atol=2e-3)
    calibrated = CalibratedClassifierCV(make_pipeline(StandardScaler(), GLMClassifier()), cv=3)
    assert calibrated.fit(X, y).score(X, y) > 0.95


def _as_columns(chances):
    return chances if chances.ndim == 2 else np.column_stack([1 - chances, chances])


@tolerant
def test_a_level_with_no_events_gets_a_small_positive_mean(mixed):
    y = mixed["count"] * (mixed.g != "a")
    found = GLMRegressor("~ g", "poisson").fit(mixed, y).predict(mixed)
    assert (found > 0).all()
    assert_allclose(found, y.groupby(mixed.g).transform("mean"), atol=1e-5)


def test_mistakes_are_refused_with_their_remedy(mixed):
    gaps = mixed.assign(x=mixed.x[1:])
    for call, message in [
        (lambda: GLMRegressor("log(z) ~ x").fit(mixed, mixed.z), "transform y first"),
        (lambda: GLMRegressor("~ x").fit(mixed), "requires y"),
        (lambda: GLMRegressor("~ x").fit(gaps, mixed.z), "missing in row 0"),
        (lambda: GLMRegressor("~ x").fit(mixed, mixed.z).predict(gaps), "in row 0"),
        (lambda: GLMRegressor("~ x", "ordinal").fit(mixed, mixed.k), "Use GLMClassifier"),
        (lambda: GLMClassifier("~ x", "poisson").fit(mixed, mixed.k), "Use GLMRegressor"),
        (lambda: GLMClassifier("~ x", "bernoulli").fit(mixed, mixed.k), "Leave family out"),
    ]:
        with pytest.raises(gk.GlmkitError, match=message):
            call()


@tolerant
def test_the_splits_of_cv_are_the_folds_and_must_be_a_partition(mixed):
    X, y, penalty = mixed[["x", "z"]], mixed.amount, gk.ElasticNet([1, 0.1], folds="k")
    wanted = gk.glm("amount ~ x + z", mixed, penalty=penalty).path
    masks = [((mixed.k != k).to_numpy(), (mixed.k == k).to_numpy()) for k in (1, 2, 3)]
    for cv in (masks, PredefinedSplit(mixed.k)):
        assert_allclose(GLMRegressor(penalty=penalty, cv=cv).fit(X, y).fit_.path, wanted)
    trained_on_the_held_out = [(test, test) for _, test in KFold(2).split(X)]
    for cv in (trained_on_the_held_out, ShuffleSplit(3, random_state=0)):
        with pytest.raises(gk.GlmkitError, match="each row exactly once"):
            GLMRegressor(penalty=penalty, cv=cv).fit(X, y)


def test_a_search_over_penalties_in_a_pipeline_scores_as_logistic_regression_does(mixed):
    X, y, strengths = mixed[["x", "z"]], mixed.yes, np.array([1, 0.01])
    ridges = [gk.ElasticNet(strength, 0, standardize=False) for strength in strengths]
    scores = [
        GridSearchCV(
            make_pipeline(StandardScaler(), model), grid, scoring="neg_log_loss", cv=KFold(3)
        )
        .fit(X, y)
        .cv_results_["mean_test_score"]
        for model, grid in [
            (GLMClassifier(), {"glmclassifier__penalty": ridges}),
            (LogisticRegression(**EXACT), {"logisticregression__C": 1 / (160 * strengths)}),
        ]
    ]
    assert_allclose(*scores)


def test_an_unseen_level_can_take_the_reference(mixed):
    model = GLMRegressor("~ g", unseen="reference").fit(mixed, mixed.z)
    assert_allclose(model.predict(pd.DataFrame({"g": ["new"]})), mixed.z[mixed.g == "a"].mean())


def test_scikit_learn_is_needed_only_by_this_module():
    code = "import sys; sys.modules['sklearn'] = None; import glmkit; import glmkit.sklearn"
    error = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert "glmkit[sklearn]" in error.splitlines()[-1]


def test_a_search_can_vary_one_argument_of_the_penalty(mixed):
    grid = {"penalty__strength": [100.0, 0.01]}
    model = GLMRegressor(penalty="ridge")
    search = GridSearchCV(model, grid, cv=2).fit(mixed[["x", "z"]], mixed.amount)
    assert search.best_estimator_.penalty == gk.ElasticNet(0.01, 0) and model.penalty == "ridge"
    with pytest.raises(gk.GlmkitError, match="needs a penalty"):
        GLMRegressor().set_params(penalty__strength=1)
    with pytest.raises(gk.GlmkitError, match="argument of the penalty"):
        model.set_params(penalty__size=1)


def test_random_effects_and_smooths_reach_the_predictions(mixed):
    right, X = "~ s(x, k=5) + (1 | site)", mixed[["x", "site"]]
    regressor, classifier = GLMRegressor(right, unseen="reference"), GLMClassifier(right)
    linear, logistic = (
        gk.glm(f"height {right}", mixed),
        gk.glm(f"passed {right}", mixed, "bernoulli"),
    )
    assert_allclose(regressor.fit(X, mixed.height).predict(X), linear.predict(X))
    assert_allclose(regressor.predict(X.assign(site=-1)), linear.predict(X, random=False))
    assert_allclose(classifier.fit(X, mixed.passed).predict_proba(X)[:, 1], logistic.predict(X))


@pytest.mark.filterwarnings("ignore::glmkit.SeparationWarning")
@pytest.mark.parametrize("term", ["(1 | site)", "s(z, k=4)"])
def test_separation_beside_random_effects_or_smooths_is_refused(mixed, term):
    with pytest.raises(gk.DataError, match=r"separated, so g\[T.c\]"):
        GLMClassifier(f"~ g + {term}").fit(mixed, mixed.passed * (mixed.g != "c"))


def test_absorbed_factors_and_modelled_gaps_are_least_squares_on_dummies(mixed):
    X = mixed[["x", "patchy", "site"]]
    ours = GLMRegressor("~ x + impute(patchy, 0) | site").fit(X, mixed.height)
    dummies = pd.get_dummies(X.fillna(0), columns=["site"], dtype=float).to_numpy()
    coef = np.linalg.lstsq(dummies, mixed.height, rcond=None)[0]
    assert_allclose(ours.coef_, coef[:2])
    assert_allclose(ours.intercept_, coef[2:].mean())
    assert_allclose(ours.predict(X), dummies @ coef)


@pytest.mark.filterwarnings("ignore::glmkit.GlmkitWarning")
def test_an_absorbed_level_with_one_class_is_refused(mixed):
    with pytest.raises(gk.DataError, match="20 rows can be fitted only at infinity"):
        GLMClassifier("~ x | site").fit(mixed, mixed.yes * (mixed.site > 0))
