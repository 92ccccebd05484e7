"""What users ask of models with several parts."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from models_of_mixed import WITH_PARTS, fit_to
from numpy.testing import assert_allclose
from scipy import special, stats

import glmkit as gk


@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [
        ("s1 ~ x | z", {"family": "beta"}, 'dispersion="~ z"'),
        ("count ~ x", {"family": "poisson", "dispersion": "~ z"}, "no dispersion"),
        ("amount ~ x", {"family": "exponential", "dispersion": "~ z"}, "no dispersion"),
        ("count ~ x", {"family": gk.NegativeBinomial(2), "dispersion": "~ z"}, "holds fixed"),
        ("amount ~ x", {"dispersion": 2.0}, "formula with no response"),
        ("amount ~ x", {"dispersion": "~ nothing"}, "no column 'nothing'"),
        ("spent ~ x", {"family": "gamma", "zero_inflation": "~ 1"}, "use hurdle="),
        ("spent ~ x", {"family": "gamma"}, 'hurdle="~ 1"'),
        ("zeros ~ x", {"family": "quasipoisson", "hurdle": "~ 1"}, "not the quasi-Poisson"),
        ("zeros ~ x", {"family": "poisson", "hurdle": "~ 1", "zero_inflation": "~ 1"}, "one or"),
        ("zeros ~ x", {"family": "poisson", "hurdle": "~ 1", "firth": True}, "firth"),
        ("I(0 * zeros) ~ x", {"family": "poisson", "hurdle": "~ 1"}, "Every response is 0"),
        ("label ~ x", {"family": "ordinal"}, r"no order.*factor\(label, levels = c\(lowest"),
        ("factor(label) ~ x", {"family": "ordinal"}, r"as in factor\(label, levels"),
        ("I(0 * zeros) ~ x", {"family": "poisson", "zero_inflation": "~ 1"}, "Every response is 0"),
        ("I(0 * zeros) ~ x", {"family": "tweedie"}, "Every response is 0"),
        ("unordered ~ x", {"family": "ordinal"}, "no order"),
        ("grade ~ x", {"family": "ordinal", "link": "log"}, "link for probabilities"),
        ("cbind(count, spread) ~ x", {"family": "ordinal"}, "one column"),
    ],
)
def test_what_has_no_meaning_is_refused(mixed, formula, options, words):
    with pytest.raises(gk.GlmkitError, match=words):
        gk.glm(formula, mixed.assign(unordered=mixed.label.astype("category")), **options)


def test_every_way_to_order_classes_gives_one_fit(mixed):
    words = np.array(["none", "mild", "bad", "worst"])
    data = mixed.assign(word=words[mixed.grade])
    data["kind"] = pd.Categorical(data.word, words, ordered=True)
    expected = gk.glm("grade ~ x", data, "ordinal")
    for left in ("kind", f"factor(word, levels = {words.tolist()})"):
        fit = gk.glm(f"{left} ~ x - 1", data, "ordinal")
        assert list(fit.params["threshold"].index) == ["none|mild", "mild|bad", "bad|worst"]
        assert_allclose(fit.table(), expected.table())
    with pytest.warns(gk.DataWarning, match="No row used has kind = 'mild'"):
        fit = gk.glm("kind ~ x", data[data.word != "mild"], "ordinal")
    assert list(fit.predict().columns) == ["none", "bad", "worst"]


def test_two_ordered_classes_are_logistic_regression(mixed):
    fit, plain = (gk.glm("yes ~ x + I(z + 1e6)", mixed, f) for f in ("ordinal", "bernoulli"))
    assert_allclose(fit.params, [*plain.params[1:], -plain.params.iloc[0]], rtol=1e-7)
    assert_allclose(fit.bse, np.roll(plain.bse, -1), rtol=1e-7)
    assert_allclose(
        fit.marginal_effects().xs(1, level="class"), plain.marginal_effects(), rtol=1e-6
    )
    row = {"x": [0.0], "z": [1 - 1e6]}
    assert_allclose(fit.predict(row, "link", "confidence").iloc[0], fit.table().iloc[1, [0, 4, 5]])


def test_failing_proportional_odds_is_found_by_term():
    rng = np.random.default_rng(0)
    x, z, noise = rng.uniform(-1, 1, 1500), rng.normal(size=1500), rng.logistic(size=1500)
    parallel = (x + z + noise > -1) * 1 + (x + z + noise > 1)
    crossing = (z + noise > -1) * 1 + (1.8 * x + z + noise > 1)
    data = {"x": x, "z": z, "parallel": parallel, "crossing": crossing}
    assert gk.glm("parallel ~ x + z", data, "ordinal").check().empty
    (finding,) = gk.glm("crossing ~ x + z", data, "ordinal").check().itertuples()
    assert finding.finding == "proportional odds fails"
    assert "for x (p " in finding.evidence and "z (p" not in finding.evidence


def test_proportional_odds_counts_as_checked_only_if_it_was_tested(mixed, monkeypatch):
    fit = gk.glm("grade ~ x + g", mixed, "ordinal")
    assert "a failure of proportional odds" in fit.check().attrs["checked"]
    monkeypatch.setattr("glmkit.inference.parallel._MOST_COEFFICIENTS", 5)
    assert "a failure of proportional odds" not in fit.check().attrs["checked"]


def test_ordinal_deviance_residuals_say_on_which_side_a_row_lies(mixed):
    fit = gk.glm("grade ~ x + g", mixed, "ordinal")
    chances = fit.predict()
    side = np.sign(mixed.grade.to_numpy()[:, None] - chances.columns.to_numpy(float))
    size = np.sqrt(-2 * np.log((chances * (side == 0)).sum(axis=1)))
    assert_allclose(fit.residuals(), np.sign((chances * side).sum(axis=1)) * size)


def test_a_hurdle_is_two_fits(mixed):
    fit = gk.glm("spent ~ x", mixed, "gamma", link="log", hurdle="~ z + g")
    zero = gk.glm("I(spent == 0) ~ z + g", mixed, "bernoulli")
    amount = gk.glm("spent ~ x", mixed[mixed.spent > 0], "gamma", link="log")
    assert_allclose(fit.table().loc["zero"], zero.table(), rtol=1e-7)
    assert_allclose([*fit.params["main"], fit.llf], [*amount.params, zero.llf + amount.llf])
    assert_allclose(fit.fittedvalues, (1 - zero.fittedvalues) * amount.predict(mixed))
    assert_allclose(fit.anova().loc["zero"], zero.anova(), rtol=1e-7)


def test_the_remedy_for_excess_zeros_fits_them(mixed):
    plain = gk.glm("zeros ~ x + g", mixed, "poisson")
    assert 'zero_inflation="~ 1"' in plain.check().set_index("finding").remedy["excess zeros"]
    assert "excess zeros" not in plain.refit(zero_inflation="~ 1").check().finding.tolist()
    inflated = gk.glm("sparse ~ x + g", mixed, "poisson", zero_inflation="~ z")
    assert "negative_binomial" in inflated.check().set_index("finding").remedy["overdispersion"]


def test_compare_uses_the_test_that_holds(mixed):
    plain = gk.glm("spread ~ x + g", mixed, "poisson")
    constant, sloped = (plain.refit(zero_inflation=side) for side in ("~ 1", "~ z"))
    table = gk.compare(plain, constant, sloped).statistics
    rises = 2 * np.diff([plain.llf, constant.llf, sloped.llf])
    assert_allclose(table.p_value[1:], stats.chi2.sf(rises, 1) * [0.5, 1])
    assert "boundary" in table.notes[0] and "boundary" not in table.notes[1]
    for other, words in ((sloped, "Compare their AIC"), (plain.refit(hurdle="~ 1"), "differ")):
        table = gk.compare(plain, other).statistics
        assert table.p_value.isna().all() and words in table.notes[0]
    even = gk.glm("amount ~ x", mixed)
    uneven = even.refit(dispersion="~ x")
    assert_allclose(
        gk.compare(even, uneven).statistics.statistic.iloc[1], 2 * (uneven.llf - even.llf)
    )


@pytest.mark.parametrize("name", [name for name in WITH_PARTS if "dirichlet" not in name])
def test_draws_have_the_mean_and_the_distribution_that_the_fit_states(mixed, name):
    fit = fit_to(mixed, name, cov=None, cluster=None)
    draws, mean = fit.simulate(150, seed=0), fit.fittedvalues
    if mean.ndim > 1:
        assert_allclose(draws.T.groupby(level=1).mean().mean(axis=1), mean.mean(), atol=0.01)
        return
    assert_allclose(draws.mean().mean(), mean.mean(), rtol=0.02)
    limits = fit.predict(interval="prediction", alpha=0.2)
    inside = draws.ge(limits.lower, axis=0) & draws.le(limits.upper, axis=0)
    strictly = draws.gt(limits.lower, axis=0) & draws.lt(limits.upper, axis=0)
    assert inside.mean().mean() > 0.79 and strictly.mean().mean() < 0.83


def test_the_error_of_the_overall_mean_counts_every_part(mixed):
    fit = gk.glm("zeros ~ x", mixed, "poisson", zero_inflation="~ x + z")
    main, zero = (fit.model_matrix(part=part).to_numpy() for part in ("main", "zero"))

    def mean(coef):
        return np.exp(main @ coef[:2]) * special.expit(-zero @ coef[2:])

    def slope(coef):
        return np.mean(mean(coef) * (coef[1] - coef[3] * special.expit(zero @ coef[2:])))

    def error(function):
        steps = 1e-6 * np.eye(5) + fit.params.to_numpy(), -1e-6 * np.eye(5) + fit.params.to_numpy()
        gradient = (
            np.array([function(up) - function(down) for up, down in zip(*steps, strict=True)])
            / 2e-6
        )
        return np.sqrt(np.einsum("a...,ab,b...->...", gradient, fit.cov_params(), gradient))

    found = fit.predict(interval="confidence")
    width = np.log(found.upper / found.estimate) / stats.norm.ppf(0.975)
    assert_allclose(width, error(lambda coef: np.log(mean(coef))), rtol=1e-6)
    assert_allclose(fit.marginal_effects("x").std_error, error(slope), rtol=1e-6)


@settings(max_examples=12)
@given(st.sampled_from(sorted(WITH_PARTS)), st.integers(0, 10**6))
def test_a_frequency_of_two_is_a_repeated_row_in_any_order(mixed, name, seed):
    counts = np.random.default_rng(seed).integers(1, 3, len(mixed))
    options = {"cov": None, "cluster": None}
    grouped = fit_to(mixed.assign(n=counts), name, freq_weights="n", **options)
    rows = mixed.loc[mixed.index.repeat(counts)].sample(frac=1, random_state=seed)
    long = fit_to(rows, name, freq_weights=None, **options)
    assert_allclose(grouped.table(), long.table(), rtol=1e-5, atol=1e-9)
    assert_allclose(grouped.bic, long.bic)


def test_the_listing_of_an_unordered_category_is_no_scale(mixed):
    words = np.array(["none", "mild", "bad", "worst"])
    with pytest.raises(gk.DataError, match="no order"):
        gk.glm("y ~ x", mixed.assign(y=pd.Categorical(words[mixed.grade], words)), "ordinal")
    shuffled = mixed.assign(grade=pd.Categorical(mixed.grade, [2, 0, 3, 1]))
    assert_allclose(*(gk.glm("grade ~ x", d, "ordinal").params for d in (shuffled, mixed)))
