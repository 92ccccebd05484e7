import operator
import os
import pickle
from functools import partial
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from distributed import Client, LocalCluster
from models_of_mixed import every_plain_family, fit_to
from numpy.testing import assert_allclose

import glmkit as gk
from glmkit._util import limits
from glmkit.cli import main


def awkward(frame):
    """An empty partition, one that is all missing, and a level that only the last one has."""
    frame = frame.sort_values("g", kind="stable", ignore_index=True)
    frame.loc[50:59, "x"] = np.nan
    pieces = [frame[:0], frame[:50], frame[50:60], frame[60:130], frame[130:]]
    return frame, dd.from_map(partial(operator.getitem, pieces), range(5), meta=frame[:0])


@every_plain_family
def test_partitions_do_not_change_the_answer(mixed, family):
    frame, lazy = awkward(mixed)
    expected, fit = fit_to(frame, family), fit_to(lazy, family)
    assert_allclose(fit.table(), expected.table(), rtol=1e-8, atol=1e-14)
    assert_allclose(
        [fit.deviance, fit.null_deviance, fit.llf],
        [expected.deviance, expected.null_deviance, expected.llf],
        rtol=1e-8,
    )
    predictions = fit.predict(lazy)
    assert isinstance(predictions, dd.Series | dd.DataFrame)
    assert_allclose(predictions.compute(), expected.predict(frame), rtol=1e-8)


def test_inference_runs_on_partitions(mixed, tmp_path):
    frame, lazy = awkward(
        mixed.assign(twice=2 * mixed.z, count=mixed["count"].where(mixed.g != "c", 0))
    )
    with pytest.warns(gk.GlmkitWarning):
        expected, fit = (
            gk.glm("count ~ x + z + twice + g", data, "poisson") for data in (frame, lazy)
        )
    assert (fit.aliased, fit.separated) == (("twice",), ("g[T.c]",))
    assert fit.table().notes == expected.table().notes
    assert_allclose(fit.anova(), expected.anova(), rtol=1e-7)
    assert_allclose(fit.marginal_effects("x"), expected.marginal_effects("x"), rtol=1e-6)
    assert_allclose(fit.influence().compute(), expected.influence(), rtol=1e-7)
    assert_allclose(pickle.loads(pickle.dumps(fit)).null_deviance, expected.null_deviance)
    fit.report(tmp_path / "report.html")
    with pytest.raises(gk.GlmkitError, match="in memory"):
        gk.glm("count ~ x", lazy, "poisson", method="sgd")


def test_one_pass_an_iteration_over_only_the_models_columns(mixed):
    reads = []

    def load(at, columns=None):
        reads.append(columns)
        return mixed[columns]

    def passes(max_iter):
        reads.clear()
        with pytest.warns(gk.ConvergenceWarning):
            gk.glm("amount ~ x", dd.from_map(load, [0], meta=mixed[:0]), "gamma", max_iter=max_iter)
        return len(reads)

    assert passes(3) - passes(2) == 1
    assert all(set(columns) == {"amount", "x"} for columns in reads)


def test_knots_come_from_a_sketch_past_the_limit(mixed, monkeypatch):
    monkeypatch.setattr(limits, "EXACT_QUANTILE_VALUES", 100)
    with pytest.warns(gk.GlmkitWarning, match="sketch"):
        fit = gk.glm("amount ~ ns(x, 3)", dd.from_pandas(mixed, 4))
    assert_allclose(fit.predict(mixed), gk.glm("amount ~ ns(x, 3)", mixed).fittedvalues, rtol=0.02)


def test_a_cluster_survives_the_loss_of_a_worker(mixed, tmp_path):
    frame, log = mixed[["count", "x", "g"]], tmp_path / "reads"
    dd.from_pandas(frame, 4).to_parquet(tmp_path / "rows")

    def fatal(part):
        with open(log, "a") as file:
            file.write(".")
        if Path(log).stat().st_size > 22:  # by now the iterations have begun
            try:
                os.mkdir(f"{log}.died")
                os._exit(1)
            except FileExistsError:
                pass
        return part

    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with LocalCluster(**options) as cluster:
        with Client(cluster):
            lazy = dd.read_parquet(tmp_path / "rows")
            fit = gk.glm("count ~ x + g", lazy.map_partitions(fatal, meta=lazy._meta), "poisson")
        flags = [
            "--family",
            "poisson",
            "--no-crosscheck",
            "--scheduler",
            cluster.scheduler_address,
            "--table",
            tmp_path / "table.csv",
        ]
        result = CliRunner().invoke(
            main, ["fit", str(tmp_path / "rows" / "*.parquet"), "count ~ x + g", *map(str, flags)]
        )
    expected = gk.glm("count ~ x + g", frame, "poisson").table()
    assert Path(f"{log}.died").exists()
    assert_allclose(fit.table(), expected, rtol=1e-8)
    assert result.exit_code == 0, result.output
    assert_allclose(pd.read_csv(tmp_path / "table.csv", index_col=0), expected, rtol=1e-8)


def test_lazy_predictions_line_up_with_a_parquet_frame(mixed, tmp_path):
    dd.from_pandas(mixed, 6).to_parquet(tmp_path, write_index=False)
    lazy = dd.read_parquet(tmp_path)
    lazy = lazy[lazy.z > 2]
    joined = lazy.assign(p=gk.glm("count ~ x", lazy, "poisson").predict(lazy)).compute()
    assert_allclose(joined.p, gk.glm("count ~ x", mixed[mixed.z > 2], "poisson").fittedvalues)


@pytest.mark.parametrize("formula", ["amount ~ g", "amount ~ h + x + g", "x ~ g", "amount ~ x"])
def test_a_categorized_frame_fits(mixed, formula):
    frame = dd.from_pandas(mixed, npartitions=3).categorize(["g"])
    fit, expected = gk.glm(formula, frame), gk.glm(formula, mixed)
    assert_allclose(fit.predict(frame).compute(), expected.fittedvalues)
