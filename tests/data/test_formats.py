"""Pipes, archives, layouts and formats other than a plain CSV file."""

import bz2
import datetime
import gzip
import io
import lzma
import os
import threading
import warnings
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import glmkit as gk
from glmkit.data import cells

TABLE = pd.DataFrame({"town": ["Graz", "Lyon", "Graz"], "dose": [1.5, 2.25, 0.5], "n": [3, 4, 7]})
TEXT = TABLE.to_csv(index=False, lineterminator="\n")
ROWS = TEXT.partition("\n")[2]


@pytest.fixture
def saved(tmp_path):
    def save(content, name="data.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


@pytest.fixture
def sheet(tmp_path):
    def save(*rows):
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        book.save(tmp_path / "book.xlsx")
        return tmp_path / "book.xlsx"

    return save


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(cells, "CELLS_AT_ONCE", 1)
    monkeypatch.setattr(cells, "FEWEST_ROWS", 2)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_gives_all_its_rows(tmp_path):
    x = np.arange(5000)
    data, pipe = pd.DataFrame({"x": x, "y": x % 7, "g": x % 3}), tmp_path / "pipe"
    os.mkfifo(pipe)
    threading.Thread(target=pipe.write_text, args=[data.to_csv(index=False)], daemon=True).start()
    fit = gk.glm("y ~ x + C(g)", pipe)
    assert fit.nobs == 5000
    assert_allclose(fit.params, gk.glm("y ~ x + C(g)", data).params)


def test_a_dash_is_standard_input(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(TEXT.encode())))
    assert_frame_equal(gk.read("-"), TABLE)


@pytest.mark.parametrize(("suffix", "library"), [("gz", gzip), ("bz2", bz2), ("XZ", lzma)])
def test_a_compressed_file_is_read_or_called_damaged(saved, suffix, library):
    packed = library.compress(TEXT.encode())
    assert_frame_equal(gk.read(saved(packed, f"data.csv.{suffix}")), TABLE)
    with pytest.raises(gk.DataError, match="damaged"):
        gk.read(saved(packed[:-12], f"data.csv.{suffix}"))


def test_a_zip_must_hold_one_file(tmp_path):
    with zipfile.ZipFile(tmp_path / "data.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("trial/data.csv", TEXT)
        archive.writestr("__MACOSX/trial/._data.csv", "")
    assert_frame_equal(gk.read(tmp_path / "data.zip"), TABLE)
    with zipfile.ZipFile(tmp_path / "data.zip", "a") as archive:
        archive.writestr("more.csv", TEXT)
    with pytest.raises(gk.DataError, match=r"one file.*more\.csv"):
        gk.read(tmp_path / "data.zip")


@pytest.mark.parametrize("columns", [(), ["dose", "n"]])
@pytest.mark.parametrize(
    "text",
    [
        '"Trial\n7",,\n' + TEXT,
        '"Trial 7\r\n\r\nsecond arm"\r\n' + TEXT.replace("\n", "\r\n"),
        "sep=;\n" + TEXT.replace(",", ";"),
        "Place,Treatment,\n" + TEXT,
        TEXT.replace(",", "   "),
        TEXT.replace(",", " \t").replace("\n", "  \n "),
        TEXT.replace(",", " ").replace(".", ","),
        TEXT.replace("Lyon", "\ufefftown,dose,n\nLyon"),
        "town,dose,n\n" + ROWS.replace("\n", ",\n"),
        "town,dose,n\n" + ROWS.replace("\n", ",,,\n"),
    ],
)
def test_a_layout_loses_no_row(saved, small_pieces, text, columns):
    assert_frame_equal(gk.read(saved(text), columns=columns), TABLE)


def test_a_header_may_break_its_line(saved):
    path = saved('town,"daily\ndose",n\n' + ROWS)
    assert gk.read(path, columns=["daily_dose"]).daily_dose.tolist() == TABLE.dose.tolist()


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("town,,n\n" + ROWS, ["town", "", "n"]),
        (",,n\n" + ROWS, ["", "", "n"]),
        (",a,b\n0,1,u\n1,5,v\n2,7,w\n", ["", "a", "b"]),
        ("town,dose,\n" + ROWS, ["town", "dose", ""]),
        ("a,,c\nu,v,w\nu,x,y\nz,v,y\n", ["a", "", "c"]),
        ("Exported,today\na,b,c,d\n1,,,2\n3,4,,\n,5,6,\n", ["a", "b", "c", "d"]),
        ("Exported,today\ntown,2019,2020\n" + ROWS, ["town", "2019", "2020"]),
        ("Exported,today\ntown,10,20\n" + ROWS, ["town", "10", "20"]),
        ("Trial 7,,\ntown,10,20\n" + ROWS, ["town", "10", "20"]),
        ("x\nNA\n1\n2\n", ["x"]),
        ("stage\nunknown\n1\n2\n", ["stage"]),
        ("time\n2024-01-01 10:00\n2024-01-02 11:00\n2024-01-03 12:00\n", ["time"]),
        ("home town\nNew York\nSan Jose\nGraz\n", ["home town"]),
        ("home town\nNew York\nSan Jose\nLe Mans\n", ["home town"]),
    ],
)
def test_the_header_is_found_without_the_models_columns(saved, text, names):
    with warnings.catch_warnings(action="ignore", category=gk.DataWarning):  # of numbers as names
        frame = gk.read(saved(text))
    assert (frame.columns.tolist(), len(frame)) == (names, 3)


@pytest.mark.parametrize("columns", [(), ["dose"]])
@pytest.mark.parametrize("text", ['"dose"\n1,5\n2,25\n', "Dose in March\n\ndose\n1.5\n2.25\n"])
def test_a_single_column_keeps_its_header(saved, text, columns):
    assert gk.read(saved(text), columns=columns).dose.tolist() == [1.5, 2.25]


def test_a_file_without_a_header_is_pointed_out(saved):
    with pytest.warns(gk.DataWarning, match="'1.5'.*header"):
        gk.read(saved("1.5,3\n2.5,4\n0.5,7\n"))


@pytest.mark.parametrize("separator", [" ", "\t", ",", ";"])
def test_rs_row_names_shift_no_column(saved, separator):
    lines = ['"town" "dose" "n"', '"1" "Graz" 1.5 3', '"2" "Lyon" 2.25 4', '"5" "Graz" 0.5 7']
    path = saved("\n".join(lines).replace(" ", separator))
    assert_frame_equal(gk.read(path).drop(columns=""), TABLE)
    assert gk.glm("n ~ .", path, "poisson").params.size == 3


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("town dose n\nGraz 1.5 3\nLyon 4\nGraz 0.5 7\n", "line 3 has fewer"),
        ("town dose n\nGraz 1.5 3\nGraz 2 1\nLe Mans 0.5 7\n", "line 4 has more"),
        ("time dose\n2024-01-01 10:00 5\n2024-01-02 11:00 6\n", "line 2 has more"),
        ("dose\tn\n1.5\t3\tnote\n2.5\t4\tnote\n", "line 2 has more"),
        ("town,dose\nGraz,1,5\nLyon,2,25\n", "line 2 has more"),
        ("town,dose\nGraz,1,5,6,7\nLyon,2\n", "line 2 has more"),
        ("Trial 7\n\ntown,dose\nGraz,1\nLyon,2,,5\n", "line 5 has more"),
    ],
)
def test_a_row_that_would_shift_is_refused(saved, small_pieces, text, words):
    with pytest.raises(gk.DataError, match=words):
        gk.read(saved(text), columns=["dose"])


def test_numbered_rows_with_spare_separators_shift_no_column(saved):
    path = saved("id,x,y,z\n1,0,1,7,,\n2,1,3,5,,\n3,2,2,8,,\n4,3,7,1,,\n")
    assert_allclose(gk.glm("y ~ x", path).params[::-1], np.polyfit(range(4), [1, 3, 2, 7], 1))


def test_a_footnote_does_not_make_a_factor_in_silence(saved):
    path = saved("dose,y\n1,2\n1,3\n2,5\n2,4\n\nSource: the trial\n")
    with pytest.warns(gk.DataWarning, match="Line 7 has only 'Source: the trial'.*'dose' text"):
        gk.glm("y ~ dose", path)


def test_a_number_for_missing_is_missing_however_it_is_written(saved, sheet):
    text = "x,y\n-99.0,1\n-99,2\n3,4\n"
    book = sheet(["x", "y"], [-99, 1], [-99, 2], [3, 4])
    for path in (saved(text), saved(text.replace(",", ";"), "semicolons.csv"), book):
        assert_allclose(gk.read(path, na=[-99]).x, [np.nan, np.nan, 3])


def test_a_sheets_number_and_the_same_text_are_one_level(sheet):
    path = sheet(["kids", "y"], [1, 1], ["1", 3], ["2+", 4], ["2+", 6])
    assert_allclose(gk.glm("y ~ 0 + kids", path).params, [2, 5])
    assert gk.read(path, text="y").y.tolist() == ["1", "3", "4", "6"]


def test_a_format_is_decided_for_the_whole_file(saved, small_pieces):
    path = saved('x,flag,g\n1.250,true,1\n2.500,false,2\n3,,3\n"1.250,5",TRUE,A\n')
    frame = gk.read(path)
    assert frame.x.tolist() == [1250, 2500, 3, 1250.5]
    assert frame.flag.dropna().tolist() == [True, False, True]
    assert frame.g.tolist() == ["1", "2", "3", "A"]


def test_points_between_thousands_put_another_column_in_doubt(saved):
    with pytest.raises(gk.DataError, match="thousands option"):
        gk.read(saved("x,size\n1.250,1.234.567\n2.500,12\n"), columns=["x"])


def test_the_words_for_missing_can_be_chosen(saved):
    path = saved("country,x\nNA,1\nDE,-99\nFR,\nNA,NA\n")
    assert gk.read(path).country.count() == 2 and len(gk.read(path)) == 4
    frame = gk.read(saved("country,x\nNA,1\nDE,-99\nFR,\nNA,.\n"), na=[-99, "."])
    assert frame.country.tolist() == ["NA", "DE", "FR", "NA"] and frame.x.count() == 1


def test_a_totals_row_may_stand_in_a_column_of_numbers(saved):
    with pytest.warns(gk.DataWarning, match="Line 5 is a totals row"):
        frame = gk.read(saved("year,n\n2021,3\n2022,4\n2023,7\nTotal,14\n"))
    assert frame.year.tolist() == [2021, 2022, 2023]


def test_accents_stored_apart_are_the_same_text(saved):
    frame = gk.read(saved("cafe\u0301,n\nLie\u0300ge,1\nLi\u00e8ge,2\n"), columns=["caf\u00e9"])
    assert frame["caf\u00e9"].tolist() == ["Li\u00e8ge"] * 2


def test_a_sheets_errors_are_missing_or_named(sheet):
    rows = [["x", "y", "note"], [1, 2, "#REF!"], ["#N/A", 3], [2, 5], [4, 6]]
    assert gk.glm("y ~ x", sheet(*rows)).missing == {"x": 1}
    with pytest.raises(gk.DataError, match="'x' has the spreadsheet error '#REF!' in line 6"):
        gk.glm("y ~ x", sheet(*rows, ["#REF!", 1]))


def test_a_sheet_keeps_its_types(sheet):
    day = datetime.datetime(2024, 1, 31)
    frame = gk.read(sheet(["day", "flag", "x"], [day, True, 1.25], [None, False, "2,5"]))
    assert frame.day[0] == day and frame.day.dtype.kind == "M"
    assert frame.flag.tolist() == [True, False] and frame.x.tolist() == [1.25, 2.5]


@pytest.mark.parametrize("suffix", ["dta", "sav"])
def test_value_labels_are_levels_in_the_order_of_their_codes(tmp_path, mixed, suffix):
    path, labels = tmp_path / f"survey.{suffix}", {1: "low", 2: "medium", 3: "high"}
    data = mixed[["amount", "k", "id"]].assign(k=mixed.k.mask(mixed.index == 3))
    write = getattr(pyreadstat, f"write_{suffix}")
    write(data, str(path), variable_value_labels={"k": labels, "id": {39: "refused"}})
    means = data.groupby("k").amount.mean()
    fit = gk.glm("amount ~ k", path)
    assert list(fit.params.index) == ["Intercept", "k[T.medium]", "k[T.high]"]
    assert_allclose(fit.params, [means[1], means[2] - means[1], means[3] - means[1]])
    with pytest.warns(gk.DataWarning, match="'refused' for 39"):
        assert gk.glm("amount ~ id", path).params.size == 2
    path.write_text(TEXT)
    with pytest.raises(gk.DataError, match="Cannot read"):
        gk.read(path)
