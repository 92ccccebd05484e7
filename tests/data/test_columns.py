import datetime
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import glmkit as gk

FORMULA = "count ~ I(k**5) + z + g"


@pytest.mark.parametrize(
    "convert",
    [
        lambda d: d.astype({"k": "int8", "count": "uint16", "g": "category"}),
        lambda d: d.convert_dtypes(),
        lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
        lambda d: d.astype(object),
        lambda d: d.astype({"k": "Sparse[int]"}),
        lambda d: d.assign(z=[decimal.Decimal(v) for v in d.z]),
        lambda d: d.set_axis([0] * len(d)),
        lambda d: d.to_dict("list"),
        pa.Table.from_pandas,
        lambda d: pl.from_pandas(d).with_columns(pl.col("g").cast(pl.Categorical)),
    ],
)
def test_any_kind_of_frame_gives_the_same_fit(mixed, convert):
    expected, fit = gk.glm(FORMULA, mixed, "poisson"), gk.glm(FORMULA, convert(mixed), "poisson")
    pd.testing.assert_series_equal(fit.params, expected.params)
    assert_allclose(fit.predict(convert(mixed)), expected.fittedvalues)


def test_missing_rows_go_before_anything_is_learned(mixed):
    data = mixed.assign(x=mixed.x.mask(mixed.g == "a"), z=mixed.z.mask(mixed.index < 5))
    fit = gk.glm("amount ~ ns(x, 3) + g", data, weights="z")
    assert fit.missing == {"x": (mixed.g == "a").sum(), "z": 5}
    assert fit.n_dropped == len(data) - len(data.dropna(subset=["x", "z"]))
    assert f"{fit.n_dropped} dropped for missing values" in str(fit)
    pd.testing.assert_series_equal(
        fit.params,
        gk.glm("amount ~ ns(x, 3) + g", data.dropna(subset=["x", "z"]), weights="z").params,
    )
    with pytest.raises(gk.DataError, match="'x' is missing in row"):
        gk.glm("amount ~ x", data, missing="raise")


def test_later_edits_to_the_frame_do_not_reach_the_fit(mixed):
    expected, before = gk.glm("amount ~ x", mixed.copy()).residuals(), mixed.copy()
    fit = gk.glm("amount ~ x", mixed, weights=np.ones(len(mixed)))
    assert mixed.equals(before)
    mixed.loc[:, ["amount", "x"]] = 0.0
    assert_allclose(fit.residuals(), expected)


def test_event_and_reference_choose(voters):
    fit = gk.glm(
        "vote ~ party", voters, "bernoulli", event="Clinton", reference={"party": "Republican"}
    )
    share = (voters.vote == "Clinton").groupby(voters.party, observed=True).mean()
    assert_allclose(
        fit.params["Intercept"], np.log(share["Republican"] / (1 - share["Republican"]))
    )
    assert fit.event == "Clinton" and "vote = 'Clinton' (the event)" in str(fit)
    assert fit.predict_class({"party": ["Democrat", None]}).fillna("?").tolist() == ["Clinton", "?"]


def test_unseen_levels_follow_the_option(mixed):
    fit, new = gk.glm("amount ~ g", mixed), {"g": ["b", "d"]}
    means = mixed.groupby("g").amount.mean()
    assert_allclose(fit.predict(new, unseen="reference"), means[["b", "a"]])
    assert_allclose(fit.predict(new, unseen="nan"), [means["b"], np.nan])
    with pytest.raises(gk.DataError, match="'g' has 'd' in row 1"):
        fit.predict(new)


@pytest.mark.parametrize(
    "spell",
    [
        pd.Timestamp,
        lambda day: day,
        str,
        lambda day: day.strftime("%d.%m.%Y"),
        lambda day: day.strftime("%m/%d/%Y"),
    ],
)
def test_a_bare_date_is_refused_and_days_works(mixed, spell):
    data = mixed.assign(
        day=[spell(datetime.date(2024, 1, 1) + datetime.timedelta(int(n))) for n in mixed.id]
    )
    with pytest.raises(gk.DataError, match=r"days\(day\)"):
        gk.glm("amount ~ day", data)
    fit = gk.glm("amount ~ days(day)", data)
    assert_allclose(fit.params.iloc[1], np.polyfit(mixed.id, mixed.amount, 1)[0])
    assert_allclose(fit.marginal_effects().estimate, fit.params.iloc[1])


def test_an_ambiguous_date_is_refused():
    with pytest.raises(gk.DataError, match="day-first"):
        gk.glm("y ~ days(day)", {"y": [1, 2, 4], "day": ["01/02/2024", "02/03/2024", "05/04/2024"]})


def test_numbers_as_text_never_become_a_factor_silently(mixed):
    commas = mixed.assign(z=mixed.z.round(1).astype(str).str.replace(".", ","))
    with pytest.raises(gk.DataError, match=r"'z' is text.*decimal"):
        gk.glm("amount ~ z", commas)
    assert len(gk.glm("amount ~ C(z)", commas).params) == commas.z.nunique()
    with pytest.warns(gk.DataWarning, match="'#REF!' in row 0"):
        gk.glm("amount ~ k", mixed.assign(k=["#REF!", *mixed.k[1:].astype(str)]))


@pytest.mark.parametrize(
    "pair",
    [
        ("Lyon", "LYON"),
        ("St. Paul", "St Paul"),
        ("non-smoker", "nonsmoker"),
        ("caf\u00e9", "cafe\u0301"),
    ],
)
def test_look_alike_levels_are_both_named(mixed, pair):
    with pytest.warns(gk.DataWarning) as caught:
        gk.glm("amount ~ h", mixed.assign(h=np.resize(pair, len(mixed))))
    assert all(level in str(caught[0].message) for level in pair)


def test_signs_keep_levels_apart(mixed):
    assert (
        len(
            gk.glm(
                "amount ~ h", mixed.assign(h=np.resize(["A+", "A-", "<5", ">5", "A"], len(mixed)))
            ).params
        )
        == 5
    )


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"family": "poison"}, "Did you mean 'poisson'"),
        ({"wieghts": "z"}, "Did you mean 'weights'"),
        ({"link": "logg"}, "Did you mean 'log'"),
        ({"weights": np.ones(3)}, "240 rows"),
        ({"weights": pd.Series([1.0, 2.0])}, "no value for row 2"),
        ({"freq_weights": "z"}, "whole numbers"),
        ({"exposure": "z"}, "log or cloglog"),
        ({"reference": {"g": "d"}}, "no level 'd'"),
        ({"reference": {"x": 1}}, "not a factor"),
        ({"cov": "HC1", "cluster": "id"}, "without cov"),
        ({"firth": True}, "firth"),
        ({"start": [1]}, "each coefficient"),
        ({"max_iter": 0}, "positive whole"),
    ],
)
def test_a_bad_option_is_explained(mixed, options, words):
    with pytest.raises(gk.GlmkitError, match=words):
        gk.glm("amount ~ x + g", mixed, **options)
