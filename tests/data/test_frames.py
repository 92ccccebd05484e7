"""Frames of every library, and what a fit keeps of them."""

import decimal
import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose
from pandas.testing import assert_series_equal

import glmkit as gk
from glmkit.cli import main

IDS = [2**60, 2**60 + 1, 2**60 + 2, None] * 3
Y = [1.0, 2.0, 4.0, 9.0, 2.0, 3.0, 7.0, 9.0, 0.0, 7.0, 1.0, 9.0]


def fitted_by_command(path, formula, tmp_path):
    flags = ["--no-crosscheck", "--save", str(tmp_path / "model.json")]
    result = CliRunner().invoke(main, ["fit", str(path), formula, *flags], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return gk.load(tmp_path / "model.json")


@pytest.mark.parametrize(
    "make",
    [
        pl.DataFrame,
        pl.LazyFrame,
        pa.table,
        dict,
        lambda d: pl.DataFrame(d).cast({"id": pl.Int128}),
        lambda d: pl.DataFrame(d).to_dicts(),
        lambda d: {**d, "id": pl.Series(IDS)},
        lambda d: {**d, "id": pa.array(IDS)},
        lambda d: {**d, "id": [id and decimal.Decimal(id) for id in IDS]},
    ],
)
def test_long_ids_stay_apart_beside_a_null(make):
    data = make({"id": IDS, "y": Y})
    assert_allclose(gk.glm("y ~ 0 + C(id)", data).params, [1, 4, 4])
    assert "3 clusters" in str(gk.glm("y ~ 1", data, cluster="id"))


@pytest.mark.parametrize("make", [list, pl.Series, pa.array, lambda ids: pa.chunked_array([ids])])
def test_long_ids_stay_apart_when_given_as_values(make):
    assert "3 clusters" in str(gk.glm("y ~ 1", {"y": Y}, cluster=make(IDS)))


def test_ids_that_floats_have_already_rounded_are_pointed_out():
    with pytest.warns(gk.DataWarning, match="may have merged"):
        gk.glm("y ~ C(id)", {"y": Y, "id": np.resize([2.0**60, 2.0**61], 12)})


def test_long_ids_stay_apart_in_parquet(tmp_path):
    (tmp_path / "rows").mkdir()
    data = pl.DataFrame({"id": IDS, "y": Y})
    data[:3].write_parquet(tmp_path / "rows" / "a.parquet")
    data[3:].write_parquet(tmp_path / "rows" / "b.parquet")
    assert_allclose(gk.glm("y ~ 0 + C(id)", tmp_path / "rows").params, [1, 4, 4])
    assert_allclose(
        fitted_by_command(tmp_path / "rows", "y ~ 0 + C(id)", tmp_path).params, [1, 4, 4]
    )


def test_files_may_disagree_on_integers_and_floats(mixed, tmp_path):
    data = mixed[["amount", "k"]].assign(k=mixed.k.mask(mixed.index == 200))
    (folder := tmp_path / "rows").mkdir()
    data[:100].astype({"k": int}).to_parquet(folder / "a.parquet", index=False)
    data[100:].to_parquet(folder / "b.parquet", index=False)
    expected = gk.glm("amount ~ C(k)", data).params
    lazy = dd.from_map(pd.read_parquet, sorted(folder.iterdir()), enforce_metadata=False)
    assert_series_equal(gk.glm("amount ~ C(k)", lazy).params, expected)
    assert_series_equal(fitted_by_command(folder, "amount ~ C(k)", tmp_path).params, expected)


@pytest.mark.parametrize("scale", [1, 0.5])
def test_a_folders_numeric_key_is_a_number(mixed, tmp_path, scale):
    data = mixed[["amount", "k", "g"]].assign(k=mixed.k * scale)
    data.to_parquet(tmp_path / "rows", partition_cols=["k", "g"])
    expected = gk.glm("amount ~ k + g", data).params
    assert_series_equal(gk.glm("amount ~ k + g", tmp_path / "rows").params, expected)
    for name in ("rows", "rows/*/*/*.parquet"):
        fit = fitted_by_command(tmp_path / name, "amount ~ k + g", tmp_path)
        assert_series_equal(fit.params, expected)


def test_an_index_is_a_column_when_it_is_named(mixed, tmp_path):
    data = mixed[["amount", "x", "z"]].set_index("z")
    (tmp_path / "rows").mkdir()
    data.to_parquet(path := tmp_path / "rows" / "a.parquet")
    expected = gk.glm("amount ~ x + z", mixed).params
    for rows in (data, path, pa.Table.from_pandas(data), dd.read_parquet(path)):
        fit = gk.glm("amount ~ .", rows)
        assert list(fit.params.index) == ["Intercept", "x"]
        assert_allclose(fit.refit(". ~ . + z").params, expected)
    assert_allclose(fitted_by_command(path.parent, "amount ~ x + z", tmp_path).params, expected)


@pytest.mark.parametrize("levels", [["m", "z", "a"], [1, 2, 3]])
@pytest.mark.parametrize("ordered", [False, True])
def test_a_dictionary_is_the_same_as_a_categorical(tmp_path, levels, ordered):
    data = pd.DataFrame({"y": Y, "g": pd.Categorical(levels[::-1] * 4, levels, ordered)})
    table = pa.Table.from_pandas(data)
    data.to_parquet(tmp_path / "data.parquet")
    expected = gk.glm("y ~ g", data).params
    for rows in (table, table.to_pandas(types_mapper=pd.ArrowDtype), tmp_path / "data.parquet"):
        assert_series_equal(gk.glm("y ~ g", rows).params, expected)


@pytest.mark.parametrize(("dtype", "first"), [(pl.Categorical, "a"), (pl.Enum(list("mza")), "m")])
def test_polars_levels_survive_parquet(tmp_path, dtype, first):
    data = pl.DataFrame({"y": Y, "g": pl.Series(list("zam") * 4, dtype=dtype)})
    data.write_parquet(path := tmp_path / "data.parquet")
    fits = [gk.glm("y ~ 0 + g", rows) for rows in (data, data.to_arrow(), path)]
    for fit in (*fits, fitted_by_command(tmp_path / "*.parquet", "y ~ 0 + g", tmp_path)):
        assert fit.params.index[0] == f"g[{first}]"


def test_dask_columns_may_be_numbered(mixed):
    data = pd.DataFrame({0: mixed.x, 1: mixed.z, "y": mixed.amount})
    assert_series_equal(
        gk.glm("y ~ .", dd.from_pandas(data, 2)).params, gk.glm("y ~ .", data).params
    )


@pytest.mark.parametrize(
    "convert",
    [
        lambda t: pl.from_arrow(t).with_columns(wide=pl.col("k").cast(pl.Int128) * 2**70),
        lambda t: t.append_column("more", t["x"]).append_column("more", t["k"]),
        lambda t: t.to_batches()[0],
        lambda t: t.to_reader(),
        ds.dataset,
        lambda t: ds.dataset(t).scanner(),
    ],
)
def test_unused_columns_wait_until_they_are_asked_for(mixed, convert):
    fit = pickle.loads(pickle.dumps(gk.glm("amount ~ x", convert(pa.Table.from_pandas(mixed)))))
    expected = gk.glm("amount ~ x", mixed)
    assert_series_equal(fit.refit(". ~ . + g").params, expected.refit(". ~ . + g").params)
    assert_allclose(fit.actual_vs_expected("h"), expected.actual_vs_expected("h"))


def test_a_used_column_of_lists_is_refused():
    with pytest.raises(gk.DataError, match="neither numbers nor labels"):
        gk.glm("y ~ x", pl.DataFrame({"y": Y, "x": [[1, 2]] * 12}))


@pytest.mark.parametrize("dtype", [int, float])
def test_a_masked_value_is_missing(mixed, dtype):
    weights = np.ma.masked_array(mixed.k.to_numpy(dtype), mixed.index < 10)
    expected = gk.glm("amount ~ x", mixed[10:], weights="k").params
    assert_series_equal(gk.glm("amount ~ x", mixed, weights=weights).params, expected)
    columns = {"amount": mixed.amount, "x": mixed.x, "k": weights}
    assert_series_equal(gk.glm("amount ~ x", columns, weights="k").params, expected)


def test_records_a_row_and_a_column_can_be_scored(mixed):
    fit = gk.glm("amount ~ x + g + C(k)", mixed)
    assert_allclose(fit.predict(mixed[:3].to_dict("records")), fit.fittedvalues[:3])
    assert_series_equal(fit.predict(mixed.loc[7]), fit.fittedvalues[[7]], check_index_type=False)
    assert fit.predict([{"x": 1, "g": "a", "k": 1}, {"x": 1}]).isna().tolist() == [False, True]
    line = gk.glm("amount ~ x", mixed)
    assert_allclose(line.predict(mixed.x), line.fittedvalues)


def test_later_edits_to_other_containers_do_not_reach_the_fit(mixed):
    expected = gk.glm("amount ~ x", mixed)
    arrays = {name: mixed[name].to_numpy(copy=True) for name in ("amount", "x")}
    lazy, polar = dd.from_pandas(mixed, 2), pl.from_pandas(mixed)
    fits = [gk.glm("amount ~ x", rows) for rows in (arrays, lazy, polar)]
    arrays["x"][:] = 0
    lazy["x"] = 0.0
    polar[0, "x"] = 99.0
    for fit in fits:
        assert_allclose(fit.refit().params, expected.params)
        assert_allclose(np.asarray(fit.residuals()), expected.residuals())


@pytest.mark.parametrize("edit", [lambda a: a.put(5, 0.0), np.random.default_rng(0).shuffle])
@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_an_edit_of_a_shared_array_changes_nothing_or_is_refused(make, edit):
    x, y = np.random.default_rng(3).normal(size=(2, 9000))
    options = {"copy": False} if make is pd.DataFrame else {}
    fit = gk.glm("y ~ x", make({"x": x, "y": y}, **options))
    edit(y)
    try:
        assert_allclose(fit.refit().params, fit.params)
    except gk.DataError as error:
        assert "'y' has changed" in str(error)


@pytest.mark.parametrize("use", [gk.Fit.refit, gk.Fit.residuals, gk.Fit.anova])
def test_a_dask_frame_whose_files_changed_is_refused(mixed, tmp_path, use):
    data = mixed[["amount", "x", "g"]]
    data.to_parquet(path := tmp_path / "data.parquet")
    fit = gk.glm("amount ~ x + g", dd.read_parquet(path))
    data.assign(amount=data.amount.to_numpy()[::-1]).to_parquet(path)
    with pytest.raises(gk.DataError, match="have changed"):
        use(fit)
    path.unlink()
    with pytest.raises(gk.DataError, match="have changed"):
        use(fit)


@pytest.mark.parametrize(
    "change",
    [{}, {"x": 2}, {"x": np.float64(0.5)}, {"x": None}, {"x": np.nan}, {"g": " "}, {"x": True}],
)
def test_one_row_of_plain_values_is_scored_as_its_frame_is(mixed, change):
    fit, row = gk.glm("amount ~ x + g", mixed), {"x": 1.5, "g": "b", "other": None, **change}
    expected = fit.predict(pd.DataFrame([row]), interval="confidence")
    for data in (row, {name: [value] for name, value in row.items()}):
        pd.testing.assert_frame_equal(fit.predict(data, interval="confidence"), expected)
