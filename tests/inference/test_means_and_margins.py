"""Subgroups, fixed values, ratios and references, against averages of `predict`."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from models_of_mixed import fit_to
from numpy.testing import assert_allclose
from scipy import special

import glmkit as gk

KINDS = ["binomial", "multinomial", "ordinal", "poisson+zero_inflation", "gamma+hurdle"]


@pytest.fixture
def data(mixed):
    return mixed.assign(flag=(mixed.h == "q").astype(int))


@pytest.fixture
def logit(data):
    return gk.glm("yes ~ x * g + flag + z", data, "bernoulli")


@pytest.mark.parametrize("family", KINDS)
def test_subgroups_ratios_and_means_are_those_of_the_predictions(data, family):
    fit = fit_to(data, family)
    trials = data["count"] + data.spread if family == "binomial" else np.ones(len(data))

    def mean(rows, **changes):
        predicted = fit.predict(data[rows].assign(**changes))
        return np.average(predicted, axis=0, weights=trials[rows])

    halves = [data.h == h for h in "pq"]
    expected = [[mean(rows, g=g) for g in "abc"] for rows in halves]
    assert_allclose(fit.means("g", "h", "rows").estimate, np.ravel(expected))
    ratios = fit.marginal_effects("g", by="h", at={"x": 1}, comparison="ratio").loc["g[T.c]"]
    expected = [mean(rows, g="c", x=1.0) / mean(rows, g="a", x=1.0) for rows in halves]
    assert_allclose(ratios.estimate, np.ravel(expected))
    assert_allclose(fit.marginal_effects(data=data), fit.marginal_effects())
    curve = fit.effect("x", at=[0, 1]).estimate
    ratio = fit.effect("x", at=[1], reference=0, scale="response", exponentiate=True)
    assert_allclose(ratio.estimate, np.ravel(curve[1.0] / curve[0.0]))


def test_a_ratio_has_the_delta_methods_interval_on_the_log_scale(data, logit):
    ends = [logit.model_matrix(data.assign(flag=flag)).to_numpy() for flag in (0, 1)]

    def log_ratio(coef):
        return np.diff([np.log(special.expit(X @ coef).mean()) for X in ends])[0]

    coef = logit.params.to_numpy()
    slopes = np.array([log_ratio(coef + s) - log_ratio(coef - s) for s in 1e-6 * np.eye(len(coef))])
    error = np.sqrt(slopes @ logit.cov_params() @ slopes) / 2e-6
    row = logit.marginal_effects("flag", comparison="ratio").loc["flag"]
    expected = np.exp(log_ratio(coef) + np.array([0, -1, 1]) * special.ndtri(0.975) * error)
    assert_allclose(row[["estimate", "lower", "upper"]], expected, rtol=1e-6)


def test_under_the_log_link_a_ratio_is_the_exponentiated_coefficient(data):
    fit = gk.glm("count ~ x + g + flag", data, "poisson", exposure="z", cov="HC1")
    ratios = fit.marginal_effects(comparison="ratio")
    assert_allclose(ratios, fit.table(exponentiate=True).loc[ratios.index], rtol=1e-8)


def test_a_0_1_column_keeps_its_label_and_changes_as_a_factor_does(data, logit):
    as_factor = logit.refit("yes ~ x * g + h + z").marginal_effects()
    table = logit.marginal_effects()
    assert list(table.index) == ["x", "g[T.b]", "g[T.c]", "flag", "z"]
    assert_allclose(table, as_factor)
    assert "For flag, it is for the change from 0 to 1." in table.notes
    share = logit.refit(data=data.assign(flag=data.flag.mask(data.index == 0, 0.5)))
    assert "0 to 1" not in " ".join(share.marginal_effects().notes)


def test_at_and_by_are_averages_over_those_rows(data, logit):
    table = logit.marginal_effects("x", at={"x": [-1, 2], "g": "b"}, by=["flag", "k"])
    assert table.index.names == [None, "x", "g", "flag", "k"]
    rows = data[(data.flag == 1) & (data.k == 3)].assign(x=2.0, g="b").drop(columns="yes")
    assert_allclose(
        table.loc[("x", 2.0, "b", 1, 3)], logit.marginal_effects("x", data=rows).iloc[0]
    )


def test_at_can_set_the_exposure(data):
    fit = gk.glm("count ~ x + g", data, "poisson", exposure="z")
    rates = [fit.predict(data.assign(g=g, z=1)).mean() for g in "ab"]
    assert_allclose(fit.marginal_effects("g", at={"z": 1}).estimate.iloc[0], rates[1] - rates[0])


def test_other_rows_need_their_exposure(data):
    fit = gk.glm("count ~ x", data, "poisson", exposure=data.z.to_numpy())
    with pytest.raises(gk.DataError, match=r"no column '\(exposure\)'"):
        fit.marginal_effects(data=data)
    given = fit.marginal_effects(data=data.assign(**{"(exposure)": data.z}))
    assert_allclose(given, fit.marginal_effects())


def test_subgroups_keep_their_order_and_lost_rows_are_counted(data):
    size = pd.Categorical(data.k.map({1: "small", 2: "large"}), ["small", "large"])
    fit = gk.glm("yes ~ x", data.assign(size=size), "bernoulli")
    table = fit.marginal_effects(by="size")
    assert list(table.index) == [("x", "small"), ("x", "large")]
    assert f"It leaves out {(data.k == 3).sum()} rows with no size." in table.notes
    gaps = fit.marginal_effects(data=data.assign(x=data.x.mask(data.index < 3)))
    assert "It leaves out 3 rows with missing values." in gaps.notes
    assert_allclose(gaps, fit.marginal_effects(data=data[3:]))


def test_frequency_weights_are_repeated_rows(data):
    weighted = gk.glm("count ~ x + g * flag", data, "poisson", freq_weights="k")
    repeated = gk.glm("count ~ x + g * flag", data.loc[data.index.repeat(data.k)], "poisson")
    for call in (
        lambda fit: fit.means("g"),
        lambda fit: fit.means("g", "h", "rows"),
        lambda fit: fit.marginal_effects(by="h", comparison="ratio"),
    ):
        assert_allclose(call(weighted), call(repeated), rtol=1e-7)
    assert_allclose(weighted.marginal_effects(data=data), repeated.marginal_effects(), rtol=1e-7)


def test_partitions_give_the_same_averages(data):
    parts = dd.from_pandas(data.sort_values("h").reset_index(drop=True), npartitions=2)
    lazy, fit = (gk.glm("count ~ flag", rows, "poisson") for rows in (parts, data))
    pd.testing.assert_frame_equal(lazy.marginal_effects(by="g"), fit.marginal_effects(by="g"))
    assert_allclose(fit.marginal_effects(data=parts), fit.marginal_effects())
    assert_allclose(lazy.relativities(), fit.relativities())


def test_a_curve_is_the_contrast_of_coefficients_and_closes_at_the_reference(logit):
    curve = logit.effect("x", "g", reference=0.25, exponentiate=True)
    assert (curve.xs(0.25, level="x") == 1).all(axis=None)
    one_more = logit.effect("x", "g", at=[1.25], reference=0.25, exponentiate=True).loc["a"]
    assert_allclose(one_more, logit.table(exponentiate=True).loc[["x"], list(curve)])
    assert "The odds ratio against x = 0.25" in curve.notes[0]
    assert list(logit.effect("flag", reference=0).index) == [0, 1]


def test_a_curve_is_for_one_part_or_for_each_class(data):
    fit = fit_to(data, "poisson+zero_inflation")
    zero = fit.effect("z", at=[3], reference=2, part="zero")
    assert_allclose(zero.estimate, fit.params["zero", "z"])
    with pytest.raises(gk.GlmkitError, match='Pass part="zero"'):
        fit.effect("z", reference=2)
    fit = fit_to(data, "multinomial")
    curve = fit.effect("x", at=[1, 2], reference=0).estimate.unstack()
    assert_allclose(curve, np.outer([1, 2], fit.params.loc["x"]))


def test_a_penalised_fit_has_estimates_alone(data):
    fit = gk.glm("count ~ x + g", data, "poisson", penalty=gk.ElasticNet(0.05))
    expected = fit.predict(pd.DataFrame({"g": list("abc"), "x": data.x.mean()})).to_numpy()
    assert_allclose(fit.means("g").squeeze(), expected)
    ratios = expected / expected[0]
    assert_allclose(fit.effect("g", reference="a", exponentiate=True).squeeze(), ratios)
    assert_allclose(fit.marginal_effects("g", comparison="ratio").squeeze(), ratios[1:])
    assert_allclose(fit.relativities().relativity["g"], ratios)


@pytest.mark.filterwarnings("ignore::glmkit.GlmkitWarning")
def test_an_empty_cell_has_no_mean_and_a_separated_level_no_interval(data):
    fit = gk.glm("count ~ g * h", data[(data.g != "c") | (data.h != "q")], "poisson")
    for over in ("grid", "rows"):
        assert fit.means("g", over=over).estimate.isna().tolist() == [False, False, True]
    assert fit.marginal_effects("g", by="h").estimate.isna().tolist() == [False] * 3 + [True]
    fit = gk.glm("I(count * (g != 'c')) ~ g + x", data, "poisson")
    for row in (
        fit.means("g").loc["c"],
        fit.means("g", over="rows").loc["c"],
        fit.marginal_effects("g", comparison="ratio").loc["g[T.c]"],
        fit.effect("g", reference="a", exponentiate=True).loc["c"],
        fit.relativities().loc["g", "c"],
    ):
        assert row.iloc[0] == 0 and np.isnan(row.upper)


def test_means_of_opposite_signs_have_no_ratio(data):
    table = gk.glm("I(flag - 0.5 + x / 10) ~ h", data).marginal_effects(comparison="ratio")
    assert table.estimate.isna().all() and "not positive" in table.notes[-1]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda fit: fit.means("x"), "is a number"),
        (lambda fit: fit.means("g", "g"), "another variable"),
        (lambda fit: fit.means("g", "g", "rows"), "another variable"),
        (lambda fit: fit.marginal_effects(by="hh"), "no column 'hh'"),
        (lambda fit: fit.marginal_effects(by=3), "by= names a column"),
        (lambda fit: fit.marginal_effects(at=[1]), "maps variables to values"),
        (lambda fit: fit.marginal_effects(at={"h": "p"}), "not a variable of the model"),
        (lambda fit: fit.marginal_effects(at={"g": "d"}), "has no level 'd'"),
        (lambda fit: fit.marginal_effects(at={"x": np.nan}), "takes values of 'x'"),
        (lambda fit: fit.marginal_effects(at={"g": "a"}, by="g"), "both by= and at="),
        (lambda fit: fit.marginal_effects(data={"x": [1]}), "no column 'g'"),
        (lambda fit: fit.effect("x", exponentiate=True), "reference="),
        (lambda fit: fit.effect("x", reference=[0, 1]), "takes one value"),
    ],
)
def test_what_has_no_meaning_is_refused(logit, call, words):
    with pytest.raises(gk.GlmkitError, match=words):
        call(logit)


@pytest.mark.parametrize(("response", "family"), [("amount", "gaussian"), ("yes", "bernoulli")])
def test_absorbed_effects_give_the_averages_of_their_dummies(data, response, family):
    rows = data.assign(site=data.id // 5)
    absorbed = gk.glm(f"{response} ~ x * g | site + k", rows, family)
    dummies = gk.glm(f"{response} ~ x * g + C(site) + C(k)", rows, family)
    for call in (
        lambda fit: fit.marginal_effects(["x", "g"], by="h"),
        lambda fit: fit.marginal_effects("g", data=rows[:50], comparison="ratio"),
        lambda fit: fit.means("g", over="rows"),
    ):
        assert_allclose(call(absorbed), call(dummies), rtol=1e-5)
    notes = " ".join(absorbed.refit(cov="HC1").marginal_effects("x").notes)
    assert ("model-based" in notes) == (family == "bernoulli")


def test_a_numbers_gaps_neither_dilute_its_effect_nor_enter_its_typical_value(data):
    rows = data.assign(k=data.k.astype("Int64").mask(data.z > 4), g=data.g.mask(data.x > 1))
    fit = gk.glm("count ~ impute(k) + is.na(k) + addNA(g)", rows, "poisson")
    ratio = fit.marginal_effects("k", comparison="ratio", data=rows).estimate["k"]
    known = rows.dropna(subset="k")
    assert_allclose(
        ratio, fit.predict(known.assign(k=known.k + 1)).sum() / fit.predict(known).sum()
    )
    typical = pd.DataFrame({"g": [*"abc", None], "k": rows.k.mean()})
    assert_allclose(fit.means("g").estimate, fit.predict(typical))
    slopes = (fit.params["impute(k)"] * fit.predict(known)).groupby(known.g.fillna("z"))
    assert_allclose(fit.marginal_effects("k", by="g").estimate["k"], slopes.mean())
    blank = fit.marginal_effects("k", data=rows[rows.k.isna()])
    assert np.isnan(blank.estimate["k"])
    gaps = rows[rows.k.isna()]
    filled = gaps.assign(k=known.k.median())
    of_gap = (fit.predict(gaps) - fit.predict(filled)).mean()
    assert_allclose(blank.estimate["is.na(k)[T.True]"], of_gap)
    assert "For k, it is over the rows that have a value." in blank.notes


def test_a_surveys_averages_and_typical_values_are_weighted(data):
    survey, repeated = (
        gk.glm("yes ~ x + g", data, "bernoulli", **{role: "k"})
        for role in ("sampling_weights", "freq_weights")
    )
    for over in ("grid", "rows"):
        assert_allclose(*(fit.means("g", over=over).estimate for fit in (survey, repeated)))
