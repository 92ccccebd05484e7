import importlib
import io
import os
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose

import glmkit as gk
from glmkit.cli import main
from glmkit.data import cells, tidy

LINE = {"x": [0.0, 1.0, 2.0, 3.0], "y": [-0.5, 1.5, 2.5, 2.5]}  # its fit is y = x


@pytest.fixture
def run(tmp_path, monkeypatch):
    """The command, in pieces of two rows, beside the model y = x."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cells, "CELLS_AT_ONCE", 1)
    monkeypatch.setattr(cells, "FEWEST_ROWS", 2)
    monkeypatch.setattr(importlib.import_module("glmkit.cli.predict"), "ROWS_AT_ONCE", 2)
    gk.glm("y ~ x", LINE).save("model.json")

    def invoke(line, text=None):
        return CliRunner().invoke(main, shlex.split(line), text, catch_exceptions=False)

    return invoke


def printed(result):
    assert result.exit_code == 0, result.output
    return pd.read_csv(io.StringIO(result.stdout), dtype=str, keep_default_na=False)


def predictions(result):
    return pd.to_numeric(printed(result).prediction)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('x,a\n1.250,u\n2.000,u\n3,u\n"1.250,5",u\n', [1250, 2000, 3, 1250.5]),
        ("x,a\n1,u\n2,v\nx,a\n3,w\n", [1, 2, 3]),
        ("x;a\n1,250;1\n2,500;2\n3;3\n4;0,5\n", [1.25, 2.5, 3, 4]),
        ("x,a\n1,u\n\nNA,NA\n,\n2,v\n", [1, np.nan, 2]),
        ("a,x,n\nu,1,3\nv,2,4\nw,4,5\nTotal,,12\n", [1, 2, 4]),
        ("x,y\n1,#REF!\n", [1]),
        ("x,a\n", []),
        ("x,a\n\n\n1,u\nNA,u\n,u\n,u\n,NA\n", [1, np.nan, np.nan, np.nan, np.nan]),
    ],
)
def test_a_file_is_read_as_a_whole(run, text, expected):
    assert_allclose(predictions(run("predict model.json -", text)), expected)


def test_what_fit_refuses_is_refused_before_a_row_is_written(run):
    text = "x;y\n1.250;1\n2.000;2\n3;3\n4;0,5\n"
    for line in ("fit - 'y ~ x'", "predict model.json -"):
        result = run(line, text)
        assert result.exit_code == 1 and "'1.250' in line 2" in result.stderr and not result.stdout


def test_a_late_word_among_numbers_is_named_before_a_row_is_written(run):
    result = run("predict model.json -", "x,a\n1.5,u\n2,u\n3,u\n4,u\n5,u\nsix,u\n")
    assert "'six' in row 5 (line 7 of the file)" in result.stderr and not result.stdout


def test_no_more_than_a_piece_of_rows_is_scored_or_kept(run, monkeypatch):
    sizes, predict = [], gk.Fit.predict

    def counted(fit, rows, **options):
        sizes.append(len(rows.frame))
        return predict(fit, rows, **options)

    monkeypatch.setattr(gk.Fit, "predict", counted)
    monkeypatch.delattr(tidy.Survey, "frame")
    Path("new.csv").write_text("a,x\n" + "".join(f"u,{x}\n" for x in range(9)) + "Total,36\n")
    assert_allclose(predictions(run("predict model.json new.csv")), range(9), atol=1e-12)
    assert max(sizes) == 2


def test_a_late_row_shows_that_the_early_ones_are_codes(run):
    gk.glm("y ~ C(icd)", {"icd": ["042", "7"] * 2, "y": [1, 5, 3, 7]}).save("model.json")
    result = run("predict model.json - --unseen nan", "icd\n42\n42\n042\n7\n")
    assert_allclose(predictions(result), [np.nan, np.nan, 2, 6])


def test_each_piece_finds_its_codes(run):
    codes = ["250.1", "250.1", "250.10", "250.10", "00400", "400.5"]
    gk.glm("y ~ C(icd)", {"icd": codes, "y": [1, 3, 5, 7, 9, 11]}).save("model.json")
    result = run("predict model.json -", "\n".join(["icd", *codes]))
    assert_allclose(predictions(result), [2, 2, 6, 6, 9, 11])
    result = run("predict model.json -", "\n".join(["icd", *codes, "7"]))
    assert "in row 6 (line 8 of the file)" in result.stderr


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_late_rows_settle_dates_and_text(run, kind):
    days = pd.date_range("2024-02-05", periods=10)
    data = pd.DataFrame(
        {"day": days.strftime("%d/%m/%Y"), "g": list("121212121A"), "y": np.arange(10) ** 2}
    )
    fit = gk.glm('y ~ days(day) + I(g == "1")', data)
    fit.save("model.json")
    getattr(data, f"to_{kind}")(f"new.{kind}", index=False)
    assert_allclose(predictions(run(f"predict model.json new.{kind}")), fit.fittedvalues)


def test_a_level_of_the_model_is_never_missing(run):
    text = "country,y\nNA,1\nNA,3\nDE,5\nDE,7\n"
    assert run("fit - 'y ~ country' --na '' --no-crosscheck --save model.json", text).exit_code == 0
    result = run("predict model.json -", "country,id\nNA,1\nDE,2\nNULL,3\n")
    assert_allclose(predictions(result), [2, 6, np.nan])


def test_a_sheets_other_columns_are_untouched(run):
    others = {"code": ["00123", "NA"], "mixed": [True, 1], "text": [" a", "1,50"]}
    pd.DataFrame({"X": [1, 2.5], **others}).to_excel("new.xlsx", index=False)
    expected = {"code": ["00123", "NA"], "mixed": ["True", "1"], "text": [" a", "1,50"]}
    out = printed(run("predict model.json new.xlsx"))
    assert out[list(others)].to_dict("list") == expected and out.columns[0] == "X"
    assert run("predict model.json new.xlsx -o out.parquet").exit_code == 0
    assert pd.read_parquet("out.parquet")[list(others)].to_dict("list") == expected


def test_a_gap_leaves_a_sheets_whole_numbers_and_dates_as_they_are(run):
    others = {"n": [123, None], "size": [2, 2.5], "day": pd.to_datetime(["2024-01-31", None])}
    pd.DataFrame({"x": [1, 2], **others}).to_excel("new.xlsx", index=False)
    expected = {"n": ["123", ""], "size": ["2", "2.5"], "day": ["2024-01-31", ""]}
    assert printed(run("predict model.json new.xlsx"))[list(others)].to_dict("list") == expected
    assert run("predict model.json new.xlsx -o out.parquet").exit_code == 0
    assert [dtype.kind for dtype in pd.read_parquet("out.parquet").dtypes] == list("iffMf")


@pytest.mark.parametrize("codes", [[400, 1067, 10115], ["00400", "01067", "10115"]])
def test_a_postcode_is_not_priced_as_unseen(run, codes):
    gk.glm("y ~ C(zip)", {"zip": codes * 2, "y": [1, 4, 7, 3, 6, 9]}).save("model.json")
    result = run("predict model.json - --unseen nan", "zip\n01067\n00400\n10115\n99999\n")
    assert_allclose(predictions(result), [5, 2, 8, np.nan])


def test_statas_labels_are_scored_and_written(run):
    data = pd.DataFrame({"g": pd.Categorical(["low", "high"] * 2), "y": [1, 4, 3, 6]})
    data.to_stata("new.dta", write_index=False)
    gk.glm("y ~ g", data).save("model.json")
    result = run("predict model.json new.dta")
    assert printed(result).g.tolist() == data.g.tolist()
    assert_allclose(predictions(result), [2, 5, 2, 5])


def test_standard_output_is_utf8_whatever_the_locale(run):
    done = subprocess.run(
        [sys.executable, "-m", "glmkit", "predict", "model.json", "-"],
        input="x,town\n1,Łódź\n".encode(),
        capture_output=True,
        env={**os.environ, "PYTHONIOENCODING": "cp1252"},
        check=True,
    )
    assert "1,Łódź," in done.stdout.decode()


def test_lists_and_records_are_written(run):
    data = pd.DataFrame({"x": [1, 2], "tags": [["a", "b"], None], "at": [{"n": 1}, {"n": 2}]})
    data.to_parquet("new.parquet")
    out = printed(run("predict model.json new.parquet"))
    assert out.tags.tolist() == ['["a", "b"]', ""] and out["at"][1] == '{"n": 2}'
    assert run("predict model.json new.parquet -o out.parquet").exit_code == 0
    assert list(pd.read_parquet("out.parquet").tags[0]) == ["a", "b"]


def test_parquet_gets_one_name_for_each_column(run):
    assert run("predict model.json - -o out.parquet", "x,,\n1,a,b\n").exit_code == 0
    assert list(pd.read_parquet("out.parquet")) == ["x", "Unnamed: 1", "Unnamed: 2", "prediction"]
    before = Path("out.parquet").read_bytes()
    assert "named 'a'" in run("predict model.json - -o out.parquet", "x,a,a\n1,2,3\n").stderr
    assert Path("out.parquet").read_bytes() == before


def test_a_folders_keys_and_a_stored_index_are_scored(run):
    pd.DataFrame({"x": [0.5, 1.5], "a": 1}).to_parquet("rows", partition_cols=["x"])
    pd.DataFrame({"x": [0.5, 1.5], "a": 1}).set_index("x").to_parquet("new.parquet")
    for name in ("rows", "'rows/*/*.parquet'", "new.parquet"):
        assert_allclose(predictions(run(f"predict model.json {name}")), [0.5, 1.5])


def test_the_roles_of_new_rows_can_be_named(run, doctors):
    gk.glm("deaths ~ 1", doctors, "poisson", exposure=doctors.person_years).save("model.json")
    rate, text = doctors.deaths.sum() / doctors.person_years.sum(), "Years,a\n10,u\n2000,v\n"
    for flag, years in (("years", [10, 2000]), ("1", [1, 1])):
        result = run(f"predict model.json - --exposure {flag}", text)
        assert_allclose(predictions(result), rate * np.array(years))
    assert "Did you mean 'Years'" in run("predict model.json - --exposure yeras", text).stderr
    assert "without offset" in run("predict model.json - --exposure 1 --offset 1", text).stderr
    assert "--interval prediction" in run("predict model.json - --trials 5", text).stderr


@pytest.mark.parametrize(
    ("role", "family"), [("offset", "poisson"), ("weights", "gaussian"), ("trials", "binomial")]
)
def test_each_role_gives_the_librarys_interval(run, mixed, role, family):
    fit = gk.glm("yes ~ x", mixed, family, **{role: "k"})
    fit.save("model.json")
    new = pd.DataFrame({"x": [0.0, 1.0], "size": [2, 5]})
    result = run(f"predict model.json - --{role} size --interval prediction", new.to_csv())
    expected = fit.predict(new, interval="prediction", **{role: "size"})
    assert_allclose(printed(result).iloc[:, -3:].astype(float), expected)
