"""One table gives one fit and one set of predictions, whatever holds it."""

import csv
import io
import tempfile
from pathlib import Path
from unittest import mock

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pandas.testing import assert_series_equal

import glmkit as gk
from glmkit.cli import main
from glmkit.data import cells

FORMULA = "y ~ x + C(code) + flag + days(day)"
CODES = [
    ["00400", "01067", "10115"],
    ["250.1", "250.10", "401.9"],
    ["1", "2", "3+"],
    ["Łódź", 'the "old" town', "a;b, c|d", "two\nlines", "None"],
    [str(10**17 + at) for at in range(3)],
]


@st.composite
def tables(draw):
    rng, rows = np.random.default_rng(draw(st.integers(0, 999))), 40
    days = pd.date_range("2024-03-01", periods=rows).strftime(
        draw(st.sampled_from(["%Y-%m-%d", "%d/%m/%Y", "%b %d, %Y"]))
    )
    table = pd.DataFrame(
        {
            "x": rng.normal(scale=draw(st.sampled_from([1, 5000])), size=rows).round(4),
            "code": np.resize(draw(st.sampled_from(CODES)), rows),
            "y": rng.poisson(5, rows),
            "flag": rng.permutation(rows) % 2 == 0,
            "day": days,
        }
    )
    for name in draw(st.sets(st.sampled_from(["x", "code", "day"]))):
        table[name] = table[name].mask(table.index == rng.integers(rows))
    return table[draw(st.permutations(list(table)))]


@st.composite
def ways_to_save(draw):
    kind = draw(st.sampled_from(["csv", "csv", "csv.gz", "zip", "xlsx", "parquet"]))
    options = {
        "sep": draw(st.sampled_from(",;\t| ")),
        "quoting": draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])),
        "lineterminator": draw(st.sampled_from(["\n", "\r\n"])),
        "encoding": draw(st.sampled_from(["utf-8", "utf-8-sig"])),
        "decimal": draw(st.sampled_from(".,")),
        "na_rep": draw(st.sampled_from(["", "NA"])),
    }
    if options["sep"] == " ":
        options["na_rep"] = "NA"
    index, shout = draw(st.booleans()), draw(st.booleans())

    def save(table, folder):
        path = Path(folder) / f"data.{kind}"
        table = table.rename(columns=str.upper) if shout else table
        if kind == "xlsx":
            table.to_excel(path, index=index, startrow=2, na_rep=options["na_rep"])
        elif kind == "parquet":
            table.to_parquet(path, index=index, row_group_size=7)
        else:
            table.to_csv(path, index=index, **options)
        return path

    return save


CONTAINERS = [
    lambda table: table.convert_dtypes(),
    lambda table: table.convert_dtypes(dtype_backend="pyarrow"),
    lambda table: table.astype(object),
    lambda table: table.to_dict(),
    lambda table: table.to_dict("list"),
    lambda table: table.to_dict("records"),
    lambda table: dd.from_pandas(table, 4),
    pa.Table.from_pandas,
    pl.from_pandas,
    lambda table: pl.from_pandas(table).lazy(),
]


@settings(max_examples=15)
@given(tables(), st.sampled_from(CONTAINERS))
def test_every_container_gives_the_same_fit(table, convert):
    expected, fit = (gk.glm(FORMULA, rows, "poisson") for rows in (table, convert(table)))
    assert_series_equal(fit.params, expected.params, rtol=1e-7)
    assert fit.missing == expected.missing


@settings(max_examples=20)
@given(tables(), ways_to_save(), st.sampled_from([9, 1000]))
def test_every_file_gives_the_same_fit_and_the_command_the_same_predictions(table, save, rows):
    expected = gk.glm(FORMULA, table, "poisson")
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.multiple(cells, CELLS_AT_ONCE=1, FEWEST_ROWS=rows),
    ):
        path, model = save(table, folder), f"{folder}/model.json"
        fit = gk.glm(FORMULA, path, "poisson")
        assert_series_equal(fit.params, expected.params, rtol=1e-7)
        assert fit.missing == expected.missing
        expected.save(model)
        result = CliRunner().invoke(main, ["predict", model, str(path)], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        printed = pd.read_csv(io.StringIO(result.stdout)).prediction
        assert_allclose(printed, expected.predict(table))
        assert_allclose(printed, expected.predict(path))
