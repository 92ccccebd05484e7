"""What is refused of random effects and smooths, and what is said of those that are fitted."""

import re

import numpy as np
import pandas as pd
import pytest

import glmkit as gk
from glmkit._util import limits

pytestmark = pytest.mark.filterwarnings("ignore::glmkit.GlmkitWarning")


@pytest.fixture(scope="module")
def data():
    """`noise` has no part in the intercept or the slope of any group."""
    rng = np.random.default_rng(0)
    g, x = np.repeat(np.arange(8), 6), np.tile([-2.0, -1, 0, 0, 1, 2], 8)
    noise = rng.normal(size=(8, 6))
    noise -= noise.mean(axis=1, keepdims=True) + np.outer(noise @ x[:6] / 10, x[:6])
    frame = pd.DataFrame({"g": g, "x": x, "noise": noise.ravel(), "b": rng.normal(0, 2, 8)[g]})
    frame = frame.assign(row=np.arange(48), u=rng.random(48), one=1, twin=g + 10, zero=0.0)
    frame = frame.assign(y=frame.b + frame.noise, f=np.tile(list("pqr"), 16), few=g // 3)
    return frame.assign(yes=(frame.y > 0).astype(int), n=rng.poisson(np.exp(frame.b)))


def finding(fit, kind):
    (found,) = (each for each in fit._state.findings if each.kind == kind)
    return found


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("f ~ (1 | g)", {"family": "multinomial"}, "predictor for each class"),
        ("y ~ (1 | g)", {"cov": "HC1"}, "cov= does not go with random effects"),
        ("y ~ (1 | g)", {"cluster": "few"}, "cluster= does not go"),
        ("y ~ (1 | g)", {"sampling_weights": "one"}, "sampling_weights= does not go"),
        ("y ~ s(u)", {"strata": "few"}, "strata= does not go with smooths"),
        ("y ~ x + s(u)", {"penalty": "lasso"}, "penalty= does not go with smooths"),
        ("yes ~ (1 | g)", {"family": "bernoulli", "firth": True}, "firth= does not go"),
        ("y ~ (1 | g)", {"method": "sgd"}, "method= does not go"),
        ("y ~ (1 | g)", {"start": [0]}, "start= does not go"),
        ("y ~ s(u)", {"reml": False}, "always chosen by REML"),
        ("n ~ (1 | g)", {"family": "quasipoisson"}, "family has none"),
        ("I(n * (g > 1)) ~ (1 | g)", {"family": "poisson", "link": "identity"}, "to the edge"),
        ("y ~ (1 | row)", {}, "a level for every row"),
        ("y ~ C(g) + (1 | g)", {}, "Keep one or the other"),
        ("y ~ (1 | one)", {}, "has only the level"),
        ("y ~ (1 | g) + (x | g)", {}, "more than one random Intercept"),
        ("y ~ (one | g)", {}, "one is a linear combination of Intercept"),
        ("y ~ (0 + zero | g)", {}, "0 on every row"),
        ("y ~ (C(row) | g)", {}, "the limit is 20"),
        ("b ~ x + (1 | g)", {}, "leave no residual"),
        ("u ~ s(u)", {}, "leave no residual"),
        ("y ~ s(x)", {}, "Write k=5"),
        ("y ~ s(u, x)", {}, "of one variable"),
        ("y ~ s(poly(u, 2))", {}, "of one column"),
        ("y ~ s(u):f", {}, "a term of its own"),
        ("y ~ (s(u) | g)", {}, "a term of its own"),
        ('y ~ s(g, bs="re")', {}, "Write a random effect as"),
        ('y ~ s(u, bs="tp")', {}, "for a cubic spline"),
        ("y ~ s(u, sp=1)", {}, "not sp"),
        ("y ~ s(u, period=c(0, 1))", {}, "for a cyclic smooth"),
    ],
)
def test_what_has_no_marginal_likelihood_is_refused(data, formula, options, message):
    with pytest.raises(gk.GlmkitError, match=message):
        gk.glm(formula, data, **options)


@pytest.mark.parametrize(
    ("limit", "formula"),
    [("SMOOTH_CURVES", "y ~ s(u, k=4, by=f)"), ("CROSSED_EFFECTS", "y ~ (1 | g) + (1 | f)")],
)
def test_a_limit_is_stated(data, monkeypatch, limit, formula):
    monkeypatch.setattr(limits, limit, 2)
    with pytest.raises(gk.GlmkitError, match="the limit is 2"):
        gk.glm(formula, data)


def test_a_variance_of_zero_is_exact_and_leaves_the_plain_fit(data):
    fit = gk.glm("noise ~ x + (1 | g)", data)
    assert fit.random_cov().iloc[0, 0] == 0
    assert finding(fit, "zero variance").remedy == "The fit is the same without (1 | g)."
    np.testing.assert_allclose(fit.bse, gk.glm("noise ~ x", data).bse, rtol=1e-6)


def test_the_term_without_a_zero_variance_gives_the_same_fit(data):
    fit = gk.glm("y ~ x + (x || g)", data)
    term = re.search(r"same with (.*)\.", finding(fit, "zero variance").remedy)[1]
    assert term == "(1 | g)"
    assert gk.glm(f"y ~ x + {term}", data).llf == pytest.approx(fit.llf, abs=1e-7)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_correlation_of_one_is_exact_and_its_remedies_run(data, sign):
    data = data.assign(y=data.y + sign * data.b * data.x)
    fit = gk.glm("y ~ x + (x | g)", data)
    (first, both), (_, second) = fit.random_cov().to_numpy()
    assert both / np.sqrt(first * second) == pytest.approx(sign, abs=1e-14)
    found = finding(fit, "singular covariance")
    assert f"exactly {sign:+}" in found.evidence
    simpler = re.findall(r"\(.*?\)", found.remedy)[:-1]
    assert simpler == ["(1 + x || g)", "(1 | g)"]
    assert all(gk.glm(f"y ~ x + {term}", data).llf < fit.llf for term in simpler)


def test_variances_that_cannot_be_told_apart_are_named(data):
    fit = gk.glm("y ~ (1 | g) + (1 | twin)", data)
    assert "(1 | g)" in finding(fit, "variances not identified").evidence


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("C(twin) + (1 | g)", "C(twin) gives each level of 'g' a coefficient,"),
        ("s(u) + C(g, Sum) + (1 | few) + (1 | f)", "C(g, Sum) gives each level of 'few' a"),
        ("C(g) * x + (0 + x | g)", "x + C(g):x gives each level of 'g' a coefficient of x,"),
        ("b + I(b^2) + (1 | few)", "b + I(b^2) gives each level of 'few'"),
    ],
)
def test_effects_that_the_fixed_terms_can_stand_in_for_are_refused(data, terms, message, family):
    with pytest.raises(gk.DataError, match=re.escape(message)):
        gk.glm(f"n ~ {terms}", data.assign(b=data.few + 2000), family)


@pytest.mark.parametrize(
    "terms", ["C(g) + (0 + x | g)", "s(g, k=8) + (1 | g)", "f * x + (1 | few)"]
)
def test_effects_beside_as_many_other_coefficients_are_fitted(data, terms):
    assert gk.glm(f"y ~ {terms}", data).converged


def test_few_groups_are_better_as_fixed_effects(data):
    remedy = finding(gk.glm("y ~ x + (x | few)", data), "too few groups").remedy
    assert "write C(few) + x:C(few) in place of (1 + x | few)" in remedy


def test_a_binary_response_that_is_constant_within_groups_is_not_trusted(data):
    fit = gk.glm("yes ~ (1 | g)", data.assign(yes=data.g % 2), "bernoulli")
    assert "hardly varies" in finding(fit, "Laplace's approximation is biased").evidence


def test_few_binary_rows_a_level_bias_laplace(data):
    data = data.assign(pair=data.row // 2, yes=np.tile([0, 0, 1, 1, 0, 1], 8))
    fit = gk.glm("yes ~ (1 | pair)", data, "bernoulli")
    assert "2 rows a level" in finding(fit, "Laplace's approximation is biased").evidence
    assert not gk.glm("n ~ (1 | pair)", data, "poisson")._state.findings


def test_levels_that_are_mostly_all_no_bias_laplace():
    rng = np.random.default_rng(0)
    g = np.repeat(np.arange(200), 7)
    eta = -3.5 + rng.normal(0, 2, 200)[g] + rng.logistic(size=1400)
    data = pd.DataFrame({"g": g, "yes": (eta > 0) * 1, "grade": np.digitize(eta, [0, 2])})
    share = (data.groupby("g").yes.nunique() == 1).mean()
    fit = gk.glm("yes ~ (1 | g)", data, "bernoulli")
    assert f"In {share:.0%} of" in finding(fit, "Laplace's approximation is biased").evidence
    assert finding(gk.glm("grade ~ (1 | g)", data, "ordinal"), "Laplace's approximation is biased")
    assert not gk.glm("I(eta > -3.5) ~ (1 | g)", data.assign(eta=eta), "bernoulli")._state.findings


def test_curves_by_level_need_the_levels_themselves(data):
    data = data.assign(side=np.where(data.g < 4, "left", "right"), y=data.y + data.x**2)
    fit = gk.glm("y ~ s(x, k=4, by=side)", data)
    assert finding(fit, "curves with no levels").remedy == "Add side to the formula."
    effect = fit.marginal_effects("side").iloc[0]
    assert effect.estimate == 0 and np.isnan(effect.p_value)
    whole = gk.glm("y ~ side + s(x, k=4, by=side)", data)
    assert not whole._state.findings
    assert list(gk.compare(fit, whole).coefficients.index) == ["Intercept", "side[T.right]"]
