"""A family that overrides a piece is fitted as it is written."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import glmkit as gk


class Geometric(gk.Poisson):
    def b(self, y):
        return np.ones_like(y)

    def eta(self, mu):
        return np.log(mu / (1 + mu))

    def a(self, eta):
        return -np.log1p(-np.exp(eta))


class LogNormal(gk.Gaussian):
    def log_b(self, y, dispersion=1.0):
        return super().log_b(np.log(y), dispersion) - np.log(y)

    def T(self, y):
        return np.log(y)


def test_overridden_pieces_are_fitted_as_written(mixed):
    fit = gk.glm("spread ~ x + g", mixed, Geometric(), link="log")
    assert_allclose(fit.table(), fit.refit(family=gk.NegativeBinomial(1)).table(), 1e-6, 1e-12)
    assert_allclose(fit.llf, stats.geom.logpmf(mixed.spread + 1, 1 / (1 + fit.fittedvalues)).sum())
    with pytest.raises(gk.GlmkitError, match="no sample"):
        fit.simulate()


def test_overriding_a_alone_is_told_that_eta_disagrees(mixed):
    class Doubled:
        def a(self, eta):
            return 2 * np.exp(eta)

    class Mixed(Doubled, gk.Poisson):
        pass

    with pytest.raises(gk.GlmkitError, match=r"eta\(\) and a\(\) do not agree"):
        gk.glm("count ~ x", mixed, Mixed())


def test_a_subclass_that_overrides_nothing_keeps_everything(mixed):
    class Renamed(gk.NegativeBinomial):
        pass

    fit = gk.glm("spread ~ x", mixed, Renamed())
    assert fit.simulate(seed=0).equals(fit.refit(family="negative_binomial").simulate(seed=0))


def test_another_sufficient_statistic_is_called_what_it_is(mixed):
    fit, logged = gk.glm("amount ~ x", mixed, LogNormal()), gk.glm("log(amount) ~ x", mixed)
    assert "the mean of T(amount)" in str(fit)
    assert_allclose(
        [*fit.params, fit.llf], [*logged.params, logged.llf - np.log(mixed.amount).sum()], 1e-6
    )
    with pytest.raises(gk.DataError, match="outside the support"):
        gk.glm("x ~ z", mixed, LogNormal())


def test_a_wrong_base_measure_is_found(mixed):
    class Twice(gk.Poisson):
        def b(self, y):
            return 2 / special.factorial(y)

    class Unscaled(gk.Gaussian):
        def b(self, y, dispersion):
            return np.exp(-(y**2) / (2 * dispersion))

    with pytest.warns(gk.GlmkitWarning, match="sums to .*, not 1"):
        fit = gk.glm("count ~ x", mixed, Twice())
    assert_allclose(fit.llf, gk.glm("count ~ x", mixed, "poisson").llf + 240 * np.log(2))
    with pytest.warns(gk.GlmkitWarning, match="not 1"):
        gk.glm("x ~ z", mixed, Unscaled())


def test_what_rests_on_closed_forms_is_refused(mixed):
    class Changed(gk.NegativeBinomial):
        def a(self, eta):
            return super().a(eta)

    with pytest.raises(gk.GlmkitError, match="closed forms"):
        gk.glm("spread ~ x", mixed, Changed())


class Sized(gk.ExponentialFamily):
    def __init__(self, size=1.0):
        self.size = size

    def log_b(self, y, dispersion=1.0):
        return special.gammaln(y + self.size) - special.gammaln(self.size) - special.gammaln(y + 1)

    def T(self, y):
        return y

    def eta(self, mu):
        return np.log(mu / (mu + self.size))

    def a(self, eta):
        return -self.size * np.log1p(-np.exp(eta))


class Power(gk.Link):
    def __init__(self, power=1.0):
        self.power = power

    def __call__(self, mu):
        return mu**self.power

    def inverse(self, linear):
        return linear ** (1 / self.power)


def test_two_settings_of_a_users_family_are_not_nested(mixed):
    small, large = (
        gk.glm(f, mixed, Sized(k), link="log")
        for f, k in [("spread ~ x", 0.5), ("spread ~ x + g", 50)]
    )
    assert gk.compare(small, large).statistics.p_value.isna().all()
    assert gk.compare(small, small.refit(". ~ . + g")).statistics.p_value.notna().any()


def test_a_users_parameters_are_saved_and_a_change_is_noticed(mixed, tmp_path):
    fit = gk.glm("spread ~ z", mixed, Sized(3.0), link=Power(0.5))
    fit.save(path := tmp_path / "model.json")
    loaded = gk.load(path, env={"Sized": Sized, "Power": Power})
    assert loaded.predict(mixed).equals(fit.predict(mixed)) and loaded.family.size == 3
    for env in ({"Sized": Sized(2.0), "Power": Power}, {"Sized": Sized, "Power": Power(1.0)}):
        with pytest.raises(gk.GlmkitError, match="does not give the values"):
            gk.load(path, env=env)


def test_a_closed_form_that_contradicts_the_pieces_is_refused(mixed):
    class Wider(gk.Poisson):
        def variance(self, eta):
            return 3 * np.exp(eta)

    class Doubled(gk.NegativeBinomial):
        def unit_deviance(self, y, mu):
            return 2 * super().unit_deviance(y, mu)

    class Own(Sized):
        def variance(self, eta):
            return self.mean(eta)

    class Free(gk.Poisson):
        estimates_dispersion = True

    for family, words in [
        (Wider, r"variance\(\) does not agree"),
        (Doubled, r"unit_deviance\(\) does not agree"),
        (Own, r"variance\(\) does not agree"),
        (Free, "no free dispersion"),
    ]:
        with pytest.raises(gk.GlmkitError, match=words):
            gk.glm("spread ~ x", mixed, family)


@pytest.mark.parametrize(
    ("parent", "left"), [(gk.NegativeBinomial, "spread"), (gk.Beta, "s1"), (gk.Multinomial, "g")]
)
def test_a_restated_mean_changes_nothing(mixed, parent, left):
    class Same(parent):
        def mean(self, eta):
            return super().mean(eta)

    fit = gk.glm(f"{left} ~ x", mixed, Same)
    assert_allclose(fit.table(), fit.refit(family=parent).table())


def test_a_restated_piece_keeps_the_named_link(mixed):
    class Counts(gk.Poisson):
        def a(self, eta):
            return np.exp(eta)

    class Amounts(gk.Gamma):
        def a(self, eta):
            return -np.log(-eta)

    for own in (
        gk.glm("count ~ x", mixed, Counts, exposure="z"),
        gk.glm("amount ~ g", mixed, Amounts),
    ):
        plain = own.refit(family=type(own.family).__base__)
        assert_allclose([*own.params, *own.bse], [*plain.params, *plain.bse], 1e-6)
    with pytest.raises(gk.GlmkitError, match="overrides a piece of its family and has hurdle="):
        gk.glm("zeros ~ x", mixed, Counts, hurdle="~ 1")


def test_b_can_call_its_parent_and_a_link_can_be_a_name(mixed):
    class Same(gk.Poisson):
        default_link = "sqrt"

        def b(self, y, dispersion=1.0):
            return super().b(y)

    fit, plain = (
        gk.glm("count ~ z", mixed, Same),
        gk.glm("count ~ z", mixed, "poisson", link="sqrt"),
    )
    assert_allclose([*fit.params, fit.llf], [*plain.params, plain.llf], 1e-6)


def test_a_family_of_ones_own_finds_separation():
    class Coin(gk.ExponentialFamily):
        def b(self, y):
            return np.ones_like(y)

        def T(self, y):
            return y

        def eta(self, mu):
            return special.logit(mu)

        def a(self, eta):
            return np.logaddexp(0, eta)

    data = {"y": [0, 1, 1, 0, 0, 1, 1], "g": list("aaabbcc")}
    with pytest.warns(gk.SeparationWarning):
        fit = gk.glm("y ~ g", data, Coin)
    assert_allclose(fit.params, [np.log(2), -np.inf, np.inf], 1e-6)
    assert_allclose(fit.predict({"g": list("abc")}), [2 / 3, 0, 1], 1e-6)


def test_statsmodels_has_no_subclass_of_beta(mixed):
    class Shares(gk.Beta):
        pass

    assert gk.glm("s1 ~ x", mixed, Shares).crosscheck().status == "unavailable"
