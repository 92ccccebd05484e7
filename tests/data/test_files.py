import pandas as pd
import pytest

import glmkit as gk

CLEAN = "town,dose,n\nGraz,1.5,3\nNone,2.25,4\nKöln,1200.5,7\nGraz,0.5,1\n"
EXPECTED = pd.DataFrame(
    {"town": ["Graz", "None", "Köln", "Graz"], "dose": [1.5, 2.25, 1200.5, 0.5], "n": [3, 4, 7, 1]}
)


def read(tmp_path, text, encoded="utf-8", **options):
    (tmp_path / "data.csv").write_bytes(text.encode(encoded))
    return gk.read(tmp_path / "data.csv", **options)


@pytest.mark.parametrize("columns", [(), ("dose", "n")])
@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", "\n\n,,\n"),
        "Trial 7\nExported,today\n\n" + CLEAN,
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
        CLEAN.replace("1200.5", '"1,200.5"'),
        CLEAN.replace("Köln", "town,dose,n\nKöln"),
    ],
)
def test_an_untidy_file_gives_the_clean_frame(tmp_path, text, columns):
    pd.testing.assert_frame_equal(read(tmp_path, text, columns=columns), EXPECTED)


@pytest.mark.parametrize(
    ("text", "encoded", "words", "option"),
    [
        (
            'dose,n\n"1,200",3\n"2,500",4\n',
            "utf-8",
            "'dose' has '1,200' in line 2.*decimal or thousands",
            {"thousands": ","},
        ),
        ("dose;n\n1.200;0,5\n2.500;1,25\n", "utf-8", "'1.200'.*thousands", {"thousands": "."}),
        ("dose;n\n1.200;3\n2.500;4\n", "utf-8", "'1.200'.*thousands", {"decimal": ","}),
        ("dose,größe\n1200,3\n2500,4\n", "cp1252", "encoding", {"encoding": "cp1252"}),
        ("dose,n\n1200,3\n2500,4\n", "utf-16", "encoding", {"encoding": "utf-16"}),
    ],
)
def test_what_is_ambiguous_names_its_option(tmp_path, text, encoded, words, option):
    with pytest.raises(gk.DataError, match=words):
        read(tmp_path, text, encoded, columns=["dose"])
    assert read(tmp_path, text, encoded, columns=["dose"], **option).dose.tolist() == [1200, 2500]


@pytest.mark.parametrize("text", ["", "a,b\n1,2,3\n4,5,6\n", "a,b\n1,2\n4,5,6\n"])
def test_a_broken_file_is_an_error(tmp_path, text):
    with pytest.raises(gk.DataError, match="Cannot read"):
        read(tmp_path, text, columns=["a"])


def test_a_totals_row_is_pointed_out(tmp_path):
    with pytest.warns(gk.DataWarning, match="Line 6 is a totals row"):
        pd.testing.assert_frame_equal(read(tmp_path, CLEAN + "Total,1204.75,15\n"), EXPECTED)


def test_an_error_gives_the_line_of_the_file(tmp_path):
    (tmp_path / "data.csv").write_text("Title\n\n" + CLEAN.replace(",4", ",-4"), encoding="utf-8")
    with pytest.raises(gk.DataError, match="line 5 of the file"):
        gk.glm("n ~ dose", tmp_path / "data.csv", "poisson")


def test_sheets_and_parquet(tmp_path):
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        pd.DataFrame({"note": ["hello"]}).to_excel(book, sheet_name="About", index=False)
        EXPECTED.rename(columns=str.upper).to_excel(
            book, sheet_name="Data", index=False, startrow=2, startcol=1
        )
    EXPECTED.to_parquet(tmp_path / "data.parquet")
    for name in ("book.xlsx", "data.parquet"):
        pd.testing.assert_frame_equal(gk.read(tmp_path / name, columns=list(EXPECTED)), EXPECTED)
    with pytest.raises(gk.DataError, match="sheet option"):
        gk.read(tmp_path / "book.xlsx")
    assert gk.read(tmp_path / "book.xlsx", sheet="About").note.tolist() == ["hello"]
