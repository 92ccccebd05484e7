import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from models_of_mixed import WITH_PARTS, every_family, fit_to
from numpy.testing import assert_allclose
from scipy import optimize, special, stats
from sklearn import metrics

import glmkit as gk
from glmkit.inference import scores


def gini(actual, exposure, rate):
    groups = pd.DataFrame({"a": actual, "e": exposure}).groupby(np.round(rate, 9)).sum()
    curve = np.vstack([[0, 0], groups.cumsum() / groups.sum()])
    return 1 - 2 * np.trapezoid(curve[:, 0], curve[:, 1])


@every_family
def test_the_fitted_rows_give_the_fits_own_deviance(mixed, family):
    fit = fit_to(mixed, family)
    found = fit.score()
    size = {
        "gaussian": mixed.z.sum(),
        "binomial": (mixed["count"] + mixed.spread).sum(),
    }.get(family, fit.nobs)
    assert_allclose(found["deviance"], fit.deviance / size, rtol=1e-8)
    assert fit.loss("deviance") == found["deviance"]
    assert_allclose(fit.score(mixed), found, rtol=1e-12)
    assert np.isfinite(found).all()
    has_parts = family in WITH_PARTS or "zero_inflation" in str(family)
    if has_parts and not family.startswith("ordinal") and family != "tweedie":
        assert "d2" not in found
    else:
        assert_allclose(found["d2"], 1 - fit.deviance / fit.null_deviance, rtol=1e-6)


def test_a_weighted_binary_model_agrees_with_scikit_learn(mixed):
    train, test = mixed[:160], mixed[160:]
    fit = gk.glm("yes ~ g + h", train, "bernoulli", weights="k", cov="HC0")
    y, p, w = test.yes, fit.predict(test), {"sample_weight": test.k}
    wanted = {
        "deviance": 2 * metrics.log_loss(y, p, **w),
        "d2": metrics.d2_log_loss_score(y, p, **w),
        "actual_to_expected": test.k @ y / (test.k @ p),
        "gini": gini(test.k * y, test.k, p),
        "auc": metrics.roc_auc_score(y, p.round(10), **w),
        "log_loss": metrics.log_loss(y, p, **w),
        "brier": metrics.brier_score_loss(y, p, **w),
        "accuracy": metrics.accuracy_score(y, p >= 0.5, **w),
    }
    assert fit.score(test).to_dict() == pytest.approx(wanted, rel=1e-9)


def test_trials_score_as_their_single_outcomes_do(mixed):
    counts = mixed.assign(n=mixed["count"] + mixed.spread)
    yes, no = mixed.assign(y=1, f=mixed["count"]), mixed.assign(y=0, f=mixed.spread)
    grouped = gk.glm("count ~ x", counts, "binomial", trials="n").score()
    single = gk.glm("y ~ x", pd.concat([yes, no]), "bernoulli", freq_weights="f").score()
    assert_allclose(grouped.drop(["deviance", "d2"]), single.drop(["deviance", "d2"]), rtol=1e-8)


@pytest.mark.parametrize(("response", "family"), [("label", "multinomial"), ("grade", "ordinal")])
def test_classes_agree_with_scikit_learn_even_if_one_is_absent(mixed, response, family):
    fit = gk.glm(f"{response} ~ x + g", mixed[:160], family)
    for test in (mixed[160:], mixed[160:].query("label != 'v' and grade != 1")):
        y, p = test[response], fit.predict(test)
        labels = list(p.columns)
        wanted = {
            "deviance": 2 * metrics.log_loss(y, p, labels=labels),
            "d2": 1 - metrics.log_loss(y, p, labels=labels) / stats.entropy(y.value_counts()),
            "log_loss": metrics.log_loss(y, p, labels=labels),
            "brier": metrics.brier_score_loss(y, p, labels=labels),
            "accuracy": metrics.accuracy_score(y, p.idxmax(axis=1)),
        }
        assert fit.score(test).to_dict() == pytest.approx(wanted, rel=1e-9)


@pytest.mark.parametrize(
    ("response", "family", "power"),
    [("amount", "gaussian", 0), ("cost", gk.Tweedie(1.4), 1.4), ("amount", "gamma", 2)],
)
def test_amounts_agree_with_scikit_learn(mixed, response, family, power):
    fit, test = gk.glm(f"{response} ~ x", mixed[:160], family, link="log", weights="z"), mixed[160:]
    given = {"y_pred": fit.predict(test), "sample_weight": test.z, "power": power}
    found = fit.score(test)
    assert_allclose(found["deviance"], metrics.mean_tweedie_deviance(test[response], **given))
    assert_allclose(found["d2"], metrics.d2_tweedie_score(test[response], **given))


def test_rates_are_ranked_with_ties_and_judged_against_an_offset(mixed):
    fit, test = gk.glm("spread ~ g", mixed[:160], "negative_binomial", exposure="z"), mixed[160:]
    mean, family = fit.predict(test), sm.families.NegativeBinomial(alpha=1 / fit.family.theta)
    null = sm.GLM(test.spread, np.ones(80), family, exposure=test.z).fit(tol=1e-12).deviance
    deviance = family.deviance(test.spread, mean)
    wanted = [deviance / 80, 1 - deviance / null, test.spread.sum() / mean.sum()]
    wanted.append(gini(test.spread, test.z, mean / test.z))
    assert_allclose(fit.score(test), wanted, rtol=1e-7)


def test_an_ordinal_baseline_with_an_offset_drops_an_absent_class(mixed):
    fit = gk.glm("grade ~ x + offset(z / 3)", mixed[:160], "ordinal")
    test = mixed[160:].query("grade in (0, 3)")
    null = sm.GLM(test.grade // 3, np.ones(len(test)), sm.families.Binomial(), offset=test.z / 3)
    found = fit.score(test)
    assert_allclose(found["d2"], 1 - found["deviance"] * len(test) / null.fit().deviance, 1e-7)


def test_a_beta_baseline_is_fitted_at_the_models_precision(mixed):
    fit, test = gk.glm("s2 ~ x", mixed[:160], "beta"), mixed[160:]

    def loss(mean, y=test.s2):
        precision = fit.family.precision
        return -2 * stats.beta.logpdf(y, mean * precision, (1 - mean) * precision).sum()

    def least(*y):
        return optimize.minimize_scalar(loss, bounds=(1e-4, 1 - 1e-4), args=y).fun

    saturated = sum(least(y) for y in test.s2)
    wanted = 1 - (loss(fit.predict(test)) - saturated) / (least() - saturated)
    assert_allclose(fit.score(test)["d2"], wanted, rtol=1e-5)


def test_with_parts_the_deviance_is_the_held_out_log_likelihood(mixed):
    fit, test = gk.glm("zeros ~ x", mixed[:160], "poisson", zero_inflation="~ z"), mixed[160:]
    zero, mean = fit.predict(test, part="zero"), fit.predict(test, part="main")
    chance = zero * (test.zeros == 0) + (1 - zero) * stats.poisson.pmf(test.zeros, mean)
    assert_allclose(fit.score(test)["deviance"], -2 * np.log(chance).mean())


def test_the_median_and_halfspaces_get_their_own_scores(mixed):
    train, test = mixed[:160], mixed[160:]
    median = gk.lad("amount ~ x", train)
    y, p = test.amount, median.predict(test)
    wanted = {
        "absolute_error": metrics.mean_absolute_error(y, p),
        "d2": metrics.d2_absolute_error_score(y, p),
        "gini": gini(y, 1 + 0 * y, p),
    }
    assert median.score(test).to_dict() == pytest.approx(wanted)
    with pytest.warns(gk.ConvergenceWarning):
        rule = gk.perceptron("yes ~ x + z", train, max_updates=200, learning_rate=1e4)
    wanted = {
        "auc": metrics.roc_auc_score(test.yes, rule.predict(test, "link")),
        "accuracy": metrics.accuracy_score(test.yes, rule.predict(test)),
    }
    assert rule.score(test).to_dict() == pytest.approx(wanted)
    with pytest.raises(gk.GlmkitError, match="deviance loss does not apply"):
        median.loss("deviance")


@pytest.mark.parametrize(
    ("response", "family", "options"),
    [
        ("count", "poisson", {}),
        ("spread", "negative_binomial", {}),
        ("cost", gk.Tweedie(1.5), {}),
        ("yes", "bernoulli", {}),
        ("grade", "ordinal", {}),
        ("grade", "multinomial", {}),
        ("zeros", "poisson", {"hurdle": "~ g"}),
        ("zeros", "poisson", {"zero_inflation": "~ z"}),
        ("spread", "negative_binomial", {"dispersion": "~ h"}),
    ],
)
@pytest.mark.filterwarnings("ignore::glmkit.AliasingWarning")
def test_an_outcome_that_separation_rules_out_has_infinite_deviance(
    mixed, response, family, options
):
    train = mixed.assign(**{response: mixed[response] * (mixed.g != "c")})
    with pytest.warns(gk.GlmkitWarning):
        fit = gk.glm(f"{response} ~ x + g", train, family, **options)
    assert_allclose(fit.score(train)["deviance"], fit.deviance / 240)
    with pytest.warns(gk.SeparationWarning, match=r"deviance is infinite.*g\[T.c\]"):
        found = fit.score(mixed)
    assert found["deviance"] == np.inf
    assert found.get("d2", -np.inf) == -np.inf
    assert not found.isna().any()


def test_a_probability_that_rounds_to_one_keeps_a_finite_deviance(mixed):
    fit = gk.glm("yes ~ x", mixed, "bernoulli")
    far = pd.DataFrame({"x": [400, 500], "yes": [0, 1]})
    linear = fit.predict(far, "link")
    assert_allclose(fit.score(far)["deviance"], -special.log_expit(-linear[0]))
    assert fit.score(far)["auc"] == 1


def test_an_invalid_mean_has_infinite_deviance(mixed):
    fit = gk.glm("count ~ x", mixed, "poisson", link="identity")
    with pytest.warns(gk.GlmkitWarning, match="1 scored row is not a valid Poisson mean"):
        assert fit.score({"x": [-50, 0], "count": [0, 2]})["deviance"] == np.inf


def test_a_class_that_the_fit_never_saw_has_infinite_deviance(mixed):
    fit = gk.glm("label ~ x", mixed.query("label != 'w'"), "multinomial")
    with pytest.warns(gk.GlmkitWarning, match="label is 'w' in"):
        found = fit.score(mixed)
    p = fit.predict(mixed).assign(w=0.0)
    assert found[["deviance", "d2", "log_loss"]].tolist() == [np.inf, -np.inf, np.inf]
    assert_allclose(found["brier"], metrics.brier_score_loss(mixed.label, p))
    assert_allclose(found["accuracy"], (p.idxmax(axis=1) == mixed.label).mean())


def test_rows_with_no_events_have_a_deviance_but_nothing_to_explain(mixed):
    fit, test = gk.glm("count ~ x", mixed, "poisson", exposure="z"), mixed.assign(count=0)
    with pytest.warns(gk.GlmkitWarning, match="d2 and gini have no value: count does not vary"):
        found = fit.score(test)
    assert_allclose(found, [2 * fit.predict(test).mean(), np.nan, 0, np.nan])


def test_a_signed_response_has_no_ratio_of_totals(mixed):
    found = gk.glm("x ~ z", mixed).score()
    assert found.isna().tolist() == [False, False, True, True]


def test_rows_that_are_dropped_or_guessed_at_are_named(mixed):
    with pytest.warns(gk.DataWarning, match="given as values"):
        gk.glm("amount ~ x", mixed, weights=mixed.z).score(mixed)
    with pytest.warns(gk.GlmkitWarning, match="3 dropped for missing values"):
        gk.glm("amount ~ x", mixed).score(mixed.assign(x=mixed.x[3:]))
    with pytest.warns(gk.AliasingWarning):
        fit = gk.glm("amount ~ x + z", mixed.assign(z=mixed.x))
    with pytest.warns(gk.AliasingWarning, match="240 scored rows is not estimable"):
        fit.score(mixed)
    fit = gk.glm("amount ~ g", mixed.query("g != 'c'"))
    assert_allclose(fit.score(mixed, unseen="nan"), fit.score())


@pytest.mark.parametrize("family", ["bernoulli", "poisson", "multinomial", "poisson+hurdle"])
def test_dask_gives_the_same_scores(mixed, family):
    fit = fit_to(mixed[:160], family)
    assert_allclose(fit.score(dd.from_pandas(mixed[160:], 3)), fit.score(mixed[160:]), rtol=1e-9)


def test_dask_pools_close_predictions_when_there_are_too_many(mixed, monkeypatch):
    monkeypatch.setattr(scores, "SAMPLE_ROWS", 100)
    fit = gk.glm("yes ~ x", mixed, "bernoulli")
    exact, found = fit.score(), [fit.score(dd.from_pandas(mixed, parts)) for parts in (3, 7)]
    assert_allclose(found[0], found[1], rtol=1e-12)
    assert 0 < abs(found[0]["auc"] - exact["auc"]) < 0.005
    assert_allclose(found[0]["deviance"], exact["deviance"])


def test_a_threshold_moves_the_cut_of_a_binary_model_only(mixed):
    fit = gk.glm("h ~ x + z", mixed, "bernoulli", event="p")
    cut = fit.predict().sort_values().iloc[100]
    assert (fit.predict_class(threshold=cut) == np.where(fit.predict() >= cut, "p", "q")).all()
    assert (fit.predict_class(mixed, threshold=0) == "p").all()
    for bad in (50, "0.5", np.nan, True):
        with pytest.raises(gk.GlmkitError, match="from 0 to 1"):
            fit.predict_class(threshold=bad)
    with pytest.raises(gk.GlmkitError, match="one for each class"):
        gk.glm("label ~ x", mixed, "multinomial").predict_class(threshold=0.3)
    with pytest.raises(gk.GlmkitError, match="no probabilities"):
        gk.linear_separator("yes ~ x", mixed, soft=True).predict_class(threshold=0.3)


def test_rows_that_all_have_unseen_levels_are_refused_for_that(mixed):
    fit = gk.glm("amount ~ g", mixed)
    with pytest.raises(gk.DataError, match="240 dropped for unseen levels"):
        fit.score(mixed.assign(g="new"), unseen="nan")
