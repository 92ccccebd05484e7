"""The fitted distribution of a model with parts is the one whose likelihood was maximised."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import glmkit as gk
from glmkit.inference.parallel import _score_tests

COUNTS = np.array([0, 0, 0, 0, 1, 1, 2, 3, 3, 5, 8])


@pytest.mark.parametrize(
    ("left", "family", "options"),
    [
        ("zeros", "poisson", {"zero_inflation": "~ z"}),
        ("zeros", "poisson", {"hurdle": "~ z"}),
        ("sparse", "negative_binomial", {"zero_inflation": "~ z"}),
        ("sparse", "negative_binomial", {"hurdle": "~ z"}),
        ("grade", "ordinal", {}),
    ],
)
def test_the_steps_of_the_distribution_function_are_the_likelihood(mixed, left, family, options):
    fit = gk.glm(f"{left} ~ x + g", mixed, family, **options)

    def log_steps(rows):
        found = fit._model.distribution(rows)
        return np.log(found.cdf(rows.y) - found.cdf_below(rows.y)).sum()

    assert_allclose(fit._state.frame.rows.sum(log_steps), fit.llf)


def test_deviance_residuals_of_zero_inflation():
    fit = gk.glm("y ~ 1", {"y": COUNTS}, "poisson", zero_inflation="~ 1")
    mu, zero = np.exp(fit.params.iloc[0]), special.expit(fit.params.iloc[1])
    chances = zero * (COUNTS == 0) + (1 - zero) * stats.poisson.pmf(COUNTS, mu)
    assert_allclose(fit.residuals() ** 2, 2 * np.log(stats.poisson.pmf(COUNTS, COUNTS) / chances))


def test_deviance_residuals_of_a_hurdle():
    def loss(log_mu, y):
        mu = np.exp(log_mu)
        return -2 * (stats.poisson.logpmf(y, mu) - np.log(-np.expm1(-mu)))

    fit = gk.glm("y ~ 1", {"y": COUNTS}, "poisson", hurdle="~ 1")
    best = [optimize.minimize_scalar(loss, bounds=(-30, 5), args=(y,)).fun for y in COUNTS[4:]]
    beyond = loss(fit.params.iloc[0], COUNTS[4:]) - best - 2 * np.log(7 / 11)
    assert_allclose(fit.residuals() ** 2, [*[-2 * np.log(4 / 11)] * 4, *beyond], 1e-7)


@pytest.mark.parametrize("family", ["gamma", "inverse_gaussian"])
def test_weights_count_in_the_zero_part_of_an_amount(family):
    data = pd.DataFrame({"y": [0, 0, 1, 2, 3, 4], "w": [5, 5, 1, 1, 1, 1]})
    fit = gk.glm("y ~ 1", data, family, link="log", hurdle="~ 1", weights="w")
    assert_allclose([fit.predict(part="zero")[0], fit.predict()[0]], [10 / 14, 10 / 14])
    repeated = fit.refit(weights=None, freq_weights="w")
    assert_allclose([*fit.bse, fit.llf], [*repeated.bse, repeated.llf])
    for kind in ("deviance", "pearson"):
        assert_allclose(fit.residuals(kind), np.sqrt(data.w) * repeated.residuals(kind))
    scores = data.w * ((data.y == 0) - 10 / 14)
    robust = np.sqrt(scores @ scores) / (14 * 10 / 14 * 4 / 14)
    assert_allclose(fit.refit(cov="HC0").bse["zero", "Intercept"], robust)
    assert fit.crosscheck().ok


def test_a_given_tweedie_power_takes_a_model_for_its_dispersion(mixed):
    free = gk.glm("cost ~ x + g", mixed, "tweedie", dispersion="~ x")
    held = free.refit(family=gk.Tweedie(free.family.power))
    assert_allclose([*held.params, held.llf], [*free.params, free.llf], 1e-6)
    assert free.refit(family=gk.Tweedie(1.5)).crosscheck().ok


def test_the_test_of_proportional_odds_uses_the_fisher_information():
    rng = np.random.default_rng(18)
    data = pd.DataFrame({"x": rng.normal(size=300), "b": 1.0 * (rng.random(300) < 0.1)})
    data["y"] = np.digitize(data.x + data.b / 2 + rng.logistic(size=300), np.linspace(-3, 3, 6))
    fit = gk.glm("y ~ x + b", data, "ordinal")
    # The multinomial score and information of a model with every slope at every threshold.
    design = np.column_stack([np.ones(300), data.x, data.b])
    cuts = (
        fit.params["threshold"].to_numpy() - design[:, 1:] @ fit.params["main"].to_numpy()[:, None]
    )
    chances = np.diff(special.expit(cuts), prepend=0, append=1)
    steps = np.eye(7, 6) - np.eye(7, 6, -1)
    jacobian = np.einsum("nt,ct,nj->nctj", stats.logistic.pdf(cuts), steps, design)
    jacobian = jacobian.reshape(300, 7, 18)
    covariance = np.linalg.inv(np.einsum("nca,nc,ncb->ab", jacobian, 1 / chances, jacobian))
    step = covariance @ np.einsum("nc,nca->a", np.eye(7)[data.y] / chances, jacobian)
    for at, term in enumerate("xb", 1):
        contrast = np.diff(np.eye(18)[at::3], axis=0)
        gaps = contrast @ step
        statistic = gaps @ np.linalg.solve(contrast @ covariance @ contrast.T, gaps)
        assert_allclose(_score_tests(fit._state)[term], stats.chi2.sf(statistic, 5), 1e-6)
    assert "proportional odds fails" not in fit.check().finding.tolist()


@pytest.mark.parametrize(("far", "grade"), [(-1500, 0), (1500, 3)])
def test_an_ordinal_row_far_out_in_its_own_tail_changes_nothing(mixed, far, grade):
    fit = gk.glm("grade ~ x", mixed, "ordinal", link="cloglog")
    row = pd.DataFrame({"x": [far * np.sign(fit.params.iloc[0])], "grade": grade}, [-1])
    assert_allclose(fit.refit(data=pd.concat([mixed, row])).table(), fit.table(), 1e-6, 1e-12)


def test_an_ordinal_fit_of_many_classes_is_cross_checked(mixed):
    data = mixed.assign(y=pd.qcut(mixed.amount, 30, labels=False))
    assert gk.glm("y ~ x", data, "ordinal").crosscheck().ok
