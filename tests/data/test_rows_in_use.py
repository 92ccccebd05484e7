"""What the rest of a fit sees of a file's codes, and of rows that change."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glmkit as gk

ICD = ["250.1", "250.10", "401.9"]


@pytest.fixture
def coded(mixed, tmp_path):
    data = mixed[["amount", "x"]].assign(icd=np.resize(ICD, len(mixed)))
    data.to_csv(tmp_path / "data.csv", index=False)
    return data, tmp_path / "data.csv"


def test_effects_keep_codes_apart(coded):
    expected, fit = (gk.glm("amount ~ C(icd) + x", rows) for rows in coded)
    pd.testing.assert_frame_equal(fit.marginal_effects(), expected.marginal_effects())
    pd.testing.assert_frame_equal(fit.contrasts("icd"), expected.contrasts("icd"))
    assert list(fit.actual_vs_expected("icd").index) == ICD


def test_classes_keep_codes_apart(coded):
    assert list(gk.glm("icd ~ x", coded[1], "multinomial").predict().columns) == ICD


def test_listed_levels_find_a_files_codes(coded, tmp_path):
    fit = gk.glm('amount ~ factor(icd, levels=c("250.1", "250.10", "401.9"))', coded[1])
    (tmp_path / "new.csv").write_text("icd\n250.1\n")
    assert_allclose(fit.predict(tmp_path / "new.csv"), coded[0].amount[::3].mean())
    (tmp_path / "new.csv").write_text("month,y\n01,1\n02,5\n01,3\n02,7\n")
    assert_allclose(
        gk.glm("y ~ factor(month, levels=c(2, 1))", tmp_path / "new.csv").params, [6, -4]
    )


def test_a_level_is_not_missing_in_a_file_of_new_rows(tmp_path):
    fit = gk.glm("y ~ country", {"country": ["NA", "NA", "DE", "DE"], "y": [1, 3, 5, 7]})
    (tmp_path / "new.csv").write_text("country,y\nNA,2\nDE,8\n")
    assert_allclose(fit.predict(tmp_path / "new.csv"), [2, 6])
    assert_allclose(fit.loss("absolute", tmp_path / "new.csv"), 1)


def test_clusters_are_the_same_in_partitions_with_and_without_gaps(mixed):
    data = mixed[["amount", "x"]].assign(id=np.arange(len(mixed)) % 12)
    pieces = [data[:120], data[120:].assign(id=data.id.mask(data.index == 200))]
    lazy = dd.from_map(lambda at: pieces[at], [0, 1], enforce_metadata=False)
    fit, expected = (gk.glm("amount ~ x", rows, cluster="id") for rows in (lazy, pd.concat(pieces)))
    assert "12 clusters" in str(fit)
    assert_allclose(fit.bse, expected.bse)


@pytest.mark.parametrize("use", [gk.Fit.residuals, gk.Fit.anova])
def test_an_edit_of_a_shared_array_changes_nothing_or_is_refused(use):
    x, y = np.random.default_rng(3).normal(size=(2, 50))
    expected = use(gk.glm("y ~ x", {"x": x, "y": y}))
    fit = gk.glm("y ~ x", pd.DataFrame({"x": x, "y": y}, copy=False))
    y[5] = 9.0
    try:
        assert_allclose(use(fit), expected)
    except gk.DataError as error:
        assert "'y' has changed" in str(error)
