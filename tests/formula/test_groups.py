"""A group is the same group, whatever its ids look like and wherever they are read from."""

import dask.dataframe as dd
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import glmkit as gk
from glmkit.formula import groups

FORMULA = "height ~ x + (1 | site)"
IDS = {
    "padded": lambda site: site.map("{:03d}".format),
    "padding tells": lambda site: site.map(lambda at: "0" * (at % 3) + str(at // 3)),
    "long": lambda site: site + 2**60,
    "one word": lambda site: site.astype(str).replace("0", "A1"),
    "unused": lambda site: pd.Categorical(site, range(20, -1, -1)),
    "dates": lambda site: pd.Timestamp("2020-01-01") + pd.to_timedelta(site, "D"),
}


@pytest.mark.parametrize("kind", IDS)
def test_ids_keep_their_effects_between_frames_and_files(mixed, kind, tmp_path):
    data = mixed[["height", "x", "site"]]
    expected, later = gk.glm(FORMULA, data).predict(data), data.site > 0
    data = data.assign(site=IDS[kind](data.site))
    data.to_csv(whole := tmp_path / "whole.csv", index=False)
    data[later].to_csv(text := tmp_path / "some.csv", index=False)
    data[later].to_parquet(typed := tmp_path / "some.parquet")
    for fit in (gk.glm(FORMULA, data), gk.glm(FORMULA, whole)):
        for rows in (data[later], text, typed, pl.read_parquet(typed)):
            assert_allclose(fit.predict(rows), expected[later], atol=1e-7)


def test_partitions_may_see_different_levels(mixed):
    data = mixed.assign(site="s" + mixed.site.astype(str)).sort_values("site", ignore_index=True)
    fit, lazy = (gk.glm("height ~ (1 | site/h)", d) for d in (data, dd.from_pandas(data, 3)))
    for group in ("site", "site:h"):
        pd.testing.assert_frame_equal(lazy.random_effects(group), fit.random_effects(group))


def test_a_new_level_is_compared_only_with_those_that_look_like_it(mixed, monkeypatch):
    fit = gk.glm(FORMULA, mixed.assign(site=IDS["padded"](mixed.site)))
    compared, match = [], groups.level_positions
    monkeypatch.setattr(
        groups, "level_positions", lambda new, known: compared.extend(known) or match(new, known)
    )
    found = fit.predict({"x": [0, 0], "site": [7, 99]}, unseen="reference")
    assert_allclose(found - fit.params["Intercept"], [fit.random_effects().Intercept["007"], 0])
    assert compared == ["007"]
