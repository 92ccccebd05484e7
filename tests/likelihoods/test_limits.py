"""Parts that run to a limit, or that the data cannot determine, are named."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import glmkit as gk
from glmkit.model.frame import model_frame
from glmkit.model.options import Options
from glmkit.model.solving import solve_frame

EVEN = pd.DataFrame({"y": [2, 3, 3, 4, 5, 5, 6, 7, 0, 1], "x": [*range(8), -3, -2]})


@pytest.fixture(autouse=True)
def every_fit_survives_saving(monkeypatch, tmp_path):
    fits, glm = [], gk.glm

    def recorded(formula, data, *args, **options):
        fits.append((fit := glm(formula, data, *args, **options), data))
        return fit

    monkeypatch.setattr(gk, "glm", recorded)
    yield
    for fit, data in fits:
        fit.save(path := tmp_path / "model.json")
        with warnings.catch_warnings(action="ignore", category=gk.GlmkitWarning):
            assert str(gk.load(path)) == str(fit)
            for loaded in (gk.load(path), gk.load(path, data=data)):
                assert_allclose(loaded.table(), fit.table())
                assert_allclose(loaded.predict(data), fit.predict(data))


def test_no_excess_zeros_gives_the_plain_fit():
    with pytest.warns(gk.GlmkitWarning, match="no excess zeros"):
        fit = gk.glm("y ~ x", EVEN, "poisson", zero_inflation="~ 1")
    plain = gk.glm("y ~ x", EVEN, "poisson")
    assert fit.converged and fit.params["zero", "Intercept"] == -np.inf
    assert_allclose(fit.table().loc["main"], plain.table(), rtol=1e-7)
    assert_allclose(
        fit.predict(EVEN, interval="confidence"), plain.predict(EVEN, interval="confidence")
    )
    check = fit.crosscheck()
    assert check.ok and "A part is at its limit" in check.message
    assert_allclose([fit.llf, gk.compare(plain, fit).statistics.p_value.iloc[1]], [plain.llf, 1])


def test_two_limits_at_once_give_the_poisson_fit():
    with pytest.warns(gk.GlmkitWarning) as caught:
        fit = gk.glm("y ~ x", EVEN, "negative_binomial", zero_inflation="~ 1")
    assert len(caught) == 2 and fit.family.theta == np.inf
    assert_allclose(fit.params["main"], gk.glm("y ~ x", EVEN, "poisson").params, rtol=1e-7)


def test_one_level_can_lack_excess_zeros():
    data = {"y": [0, 0, 0, 4, 5, 6, 4, 5, 6, 5], "g": list("aaaaaabbbb")}
    with pytest.warns(gk.SeparationWarning, match="all 4 rows with g = 'b' have no excess zeros"):
        fit = gk.glm("y ~ g", data, "poisson", zero_inflation="~ g")
    rate = optimize.brentq(lambda mu: mu / -np.expm1(-mu) - 5, 1, 9)
    assert fit.separated == ("zero: g[T.b]",)
    assert_allclose(fit.predict({"g": ["a", "b"]}, part="main"), [rate, 5])
    assert_allclose(fit.predict({"g": ["a", "b"]}, part="zero"), [1 - 2.5 / rate, 0])


def test_one_level_can_lack_overdispersion():
    data = pd.DataFrame({"y": [0, 9, 1, 14, 2, 0, 4, 5, 5, 4, 6], "g": list("aaaaaabbbbb")})
    with pytest.warns(gk.SeparationWarning, match="g = 'b' have no overdispersion"):
        fit = gk.glm("y ~ g", data, "negative_binomial", dispersion="~ g")
    first = gk.glm("y ~ 1", data.head(6), "negative_binomial")
    assert_allclose(fit.llf, first.llf + stats.poisson.logpmf(data.y[6:], 4.8).sum())
    assert_allclose(fit.predict(part="dispersion")[[0, 10]], [first.family.theta, np.inf], 1e-7)


def test_a_level_with_only_zeros_says_nothing_beyond_the_hurdle():
    data = {"y": [0, 2, 3, 0, 1, 4, 0, 0, 0], "g": list("aaaaaabbb")}
    with pytest.warns(gk.GlmkitWarning) as caught:
        fit = gk.glm("y ~ g", data, "poisson", hurdle="~ g")
    said = " ".join(str(warning.message) for warning in caught)
    assert "g[T.b] is 0 on every row with a positive response" in said
    assert "all 3 rows with g = 'b' have only zeros" in said
    assert_allclose(fit.params["zero"], [np.log(2 / 4), np.inf])


def test_a_level_with_only_ones_is_separated_beyond_the_hurdle():
    data = {"y": [0, 2, 3, 1, 4, 0, 1, 1, 1], "g": list("aaaaabbbb")}
    with pytest.warns(gk.SeparationWarning, match="g = 'b' have no count above 1"):
        fit = gk.glm("y ~ g", data, "poisson", hurdle="~ g")
    assert fit.converged and fit.separated == ("g[T.b]",)
    assert_allclose(fit.fittedvalues[[0, 8]], [2, 0.75])


def test_theta_of_zero_is_the_log_series():
    y = np.array([0, 0, 0, *[1] * 14, 2, 2, 3, 9, 60])
    with pytest.warns(gk.GlmkitWarning, match="log series"):
        fit = gk.glm("y ~ 1", {"y": y}, "negative_binomial", hurdle="~ 1")
    chance = optimize.brentq(lambda p: stats.logser.mean(p) - y[3:].mean(), 0.1, 1 - 1e-9)
    expected = (
        stats.logser.logpmf(y[3:], chance).sum() + special.xlogy([3, 19], [3 / 22, 19 / 22]).sum()
    )
    assert fit.converged and fit.family.theta == 0
    limits = fit.predict(interval="prediction").iloc[0, -2:]
    assert limits.iloc[0] == 0 and stats.logser.ppf(1 - 0.025 * 22 / 19, chance) <= limits.iloc[1]
    assert_allclose([fit.llf, fit.fittedvalues[0]], [expected, y.mean()])
    assert (
        abs(np.mean(fit.simulate(400, seed=1) == 1) - 19 / 22 * stats.logser.pmf(1, chance)) < 0.02
    )


@pytest.mark.parametrize(("family", "link"), [("gaussian", None), ("gamma", "log"), ("beta", None)])
def test_a_row_with_a_mean_and_a_dispersion_of_its_own_is_refused(mixed, family, link):
    data = mixed.assign(g=mixed.g.mask(mixed.index == 7, "solo"))
    with pytest.raises(gk.DataError, match=r"fits row 7 exactly.*no maximum"):
        gk.glm("s1 ~ g", data, family, link=link, dispersion="~ g")


def test_a_power_that_leaves_the_tweedie_family_gives_its_neighbour(mixed, tmp_path):
    data = mixed.assign(y=np.random.default_rng(0).wald(np.exp(mixed.x / 2), 1))
    with pytest.warns(gk.GlmkitWarning, match="power runs to 2"):
        fit = gk.glm("y ~ x", data, "tweedie")
    assert_allclose(fit.table(), gk.glm("y ~ x", data, "gamma", link="log").table())
    assert 1 < fit.refit(data=mixed.assign(y=mixed.cost), family="tweedie").family.power < 2
    assert fit.crosscheck().ok
    fit.save(tmp_path / "model.json")
    assert "power runs to 2" in str(gk.load(tmp_path / "model.json", data=data))
    with pytest.raises(gk.DataError, match=r"runs to 1.*gk.Tweedie\(1.5\)"):
        gk.glm("count ~ x + g", mixed, "tweedie", dispersion="~ x")
    with pytest.warns(gk.GlmkitWarning, match="power runs to 1"):
        assert gk.glm("count ~ x + g", mixed, "tweedie").family.name == "quasipoisson"


def test_a_separated_ordinal_level_leaves_the_rest_of_the_fit(mixed):
    data = mixed.assign(grade=mixed.grade.mask(mixed.g == "c", 3))
    with pytest.warns(gk.SeparationWarning, match=r"rows with g = 'c' have grade = 3"):
        fit = gk.glm("grade ~ x + g", data, "ordinal")
    rest = gk.glm("grade ~ x + g", data[data.g != "c"], "ordinal")
    assert_allclose(fit.table().drop(("main", "g[T.c]")), rest.table(), rtol=1e-7)
    assert (fit.fittedvalues[3][data.g == "c"] == 1).all()


def test_the_zeros_at_one_end_of_a_column_are_a_peak_that_is_found():
    y, z = [1, 0, 2, 0, 1, 3, 1, 0, 2, 1, 1, 0], [*np.linspace(0, 1, 11), 1.02]
    with pytest.warns(gk.SeparationWarning, match="z = 1.02 have only zeros"):
        fit = gk.glm("y ~ 1", {"y": y, "z": z}, "poisson", zero_inflation="~ z")
    assert_allclose(fit.llf, stats.poisson.logpmf(y[:11], 12 / 11).sum())


def test_a_hurdle_with_no_zeros_is_the_truncated_model():
    with pytest.warns(gk.GlmkitWarning, match=r"zero-truncated model.*Leaving it out fits another"):
        fit = gk.glm("y ~ 1", {"y": [1, 1, 2, 4]}, "poisson", hurdle="~ 1")
    rate = optimize.brentq(lambda mu: mu / -np.expm1(-mu) - 2, 1, 9)
    assert_allclose(fit.params, [np.log(rate), -np.inf])


def test_a_gamma_hurdle_that_fits_its_amounts_exactly_is_refused():
    data = {"y": [0, 0, 1.3, 0, 4.1], "x": [1, 2, 3, 4, 5]}
    with pytest.raises(gk.DataError, match=r"fits row [24] exactly"):
        gk.glm("y ~ x", data, "gamma", link="log", hurdle="~ 1")


def test_an_unfinished_fit_far_from_zero_has_not_collapsed(mixed):
    with pytest.warns(gk.ConvergenceWarning):
        assert not gk.glm("I(amount + 1e6) ~ x", mixed, dispersion="~ z", max_iter=1).converged


@pytest.mark.parametrize("family", ["tweedie", gk.Tweedie(1.5)], ids=str)
@pytest.mark.parametrize("right", ["x", "x + g"])
def test_a_tweedie_level_with_only_zeros_has_an_infinite_dispersion(mixed, family, right):
    data = mixed.assign(cost=mixed.cost * (mixed.g != "c"))
    with pytest.warns(gk.SeparationWarning) as caught:
        fit = gk.glm(f"cost ~ {right}", data, family, dispersion="~ g")
    assert "g = 'c' have only zeros" in str(caught[-1].message)
    rest = fit.refit(data=data[data.g != "c"])
    assert fit.converged and fit.params["dispersion", "g[T.c]"] == np.inf
    assert_allclose([*fit.params[rest.params.index], fit.llf], [*rest.params, rest.llf], 1e-6)


@pytest.mark.filterwarnings("ignore::glmkit.GlmkitWarning")
def test_the_peak_does_not_depend_on_the_order_of_terms():
    rng = np.random.default_rng(39)
    data = pd.DataFrame(rng.normal(size=(60, 6)), columns=list("abcdez"))
    data["y"] = rng.poisson(np.exp(0.3 + 0.3 * data.a)) * (rng.random(60) > 0.12)
    first, second = (
        gk.glm("y ~ a", data, "poisson", zero_inflation=f"~ {' + '.join(order)}")
        for order in ("bcdez", "zedcb")
    )
    assert_allclose(first.llf, second.llf)


def test_a_second_peak_of_nearly_the_same_height_is_told():
    data = {"y": [0, 1, 2, 1, 0, 2, 1, 3, 1, 0], "z": [-6, -3, -2, -1, 0, 1, 2, 3, 4, 6]}
    with pytest.warns(gk.GlmkitWarning) as caught:
        gk.glm("y ~ z", data, "poisson", zero_inflation="~ z")
    assert any("second peak" in str(warning.message) for warning in caught)


def test_the_tweedie_likelihood_converges_at_the_limit_of_its_power(engel):
    options = Options("tweedie")
    frame = model_frame("food ~ log(income)", engel, options.likelihood(), options)
    solution = solve_frame(frame, options)
    assert solution.status == "converged" and len(solution.losses) < 30
