import csv
import io
import os

import numpy as np
import openpyxl
import pandas as pd
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

import glmkit as gk
from glmkit.cli import main
from glmkit.tables.table import inert_frame, noted

OUTCOME = "the probability that vote = 'Dole' (the event), not 'Clinton'"
LEVELS = ["#N/A", "=1+1", "a\r=2+2", "b"]


@pytest.fixture
def table():
    frame = pd.DataFrame(
        {"estimate": [1.23456, np.nan], "p_value": [0.04321, 0.5]},
        index=pd.Index(["a_b", "c"], name="term"),
    )
    return noted(frame, ["Wald intervals."], ["Few rows."], outcome=OUTCOME)


@pytest.fixture
def fit():
    return gk.glm("y ~ g", {"g": LEVELS * 3, "y": np.arange(12.0)})


def records(text, **options):
    return list(csv.reader(io.StringIO(text, newline=""), **options))


def workbook(table, **options):
    stream = io.BytesIO()
    table.to_excel(stream, **options)
    return openpyxl.load_workbook(stream)


def test_a_carriage_return_starts_no_row(fit):
    effect = fit.effect("g")
    assert [row[0] for row in records(effect.to_csv())] == ["g", "#N/A", "'=1+1", "a\n=2+2", "b"]
    assert effect.to_markdown().splitlines()[4].startswith("| a =2+2 |")
    assert effect.to_latex().splitlines()[6].startswith("a =2+2 &")
    for printed in (repr(effect), effect.to_string(), repr(fit)):
        assert "\r" not in printed and r"a\r=2+2" in printed


@pytest.mark.parametrize(("name", "separator"), [("out.csv", ","), ("out.tsv", "\t")])
def test_predict_starts_no_row_at_a_carriage_return(fit, tmp_path, monkeypatch, name, separator):
    monkeypatch.chdir(tmp_path)
    fit.save("model.json")
    pd.DataFrame({"g": ["b"], "remark": ["a\r=2+2"]}).to_parquet("new.parquet")
    assert (
        CliRunner().invoke(main, ["predict", "model.json", "new.parquet", "-o", name]).stderr == ""
    )
    rows = records((tmp_path / name).read_bytes().decode(), delimiter=separator)
    assert [row[:2] for row in rows] == [["g", "remark"], ["b", "a\n=2+2"]]


@given(st.text('a=@\r\n\t ,"|\\\x1b\u2028', min_size=1, max_size=6))
def test_no_text_changes_the_shape_of_an_export(text):
    frame = pd.DataFrame([[text]], pd.Index([text], name=text), [text])
    table = noted(frame, outcome=text)
    for separator in ",\t":
        rows = records(table.to_csv(sep=separator), delimiter=separator)
        assert [len(row) for row in rows] == [3, 3]
        assert not any(cell.lstrip().startswith(("=", "@")) for row in rows for cell in row)
    assert len(table.to_markdown().splitlines()) == 5
    assert len(table.to_latex().splitlines()) == 8
    assert len(repr(table).splitlines()) == 3
    assert "\x1b" not in repr(table) + table.to_string()


def test_cells_that_are_not_text_are_left_alone():
    frame = pd.DataFrame({"mixed": [1, True, 1.0, None], "lists": [[1], [], ["=a"], None]})
    assert inert_frame(frame).to_csv() == frame.to_csv()


def test_the_clipboard_gets_inert_text(fit, monkeypatch):
    copied = []
    monkeypatch.setattr("pandas.io.clipboard.clipboard_set", copied.append)
    fit.effect("g").to_clipboard()
    labels = [row[0] for row in records(copied[0], delimiter="\t")]
    assert labels == ["g", "#N/A", "'=1+1", "a\n=2+2", "b"]


@pytest.mark.parametrize(
    "export", ["__repr__", "_repr_html_", "to_string", "to_html", "to_markdown", "to_latex"]
)
def test_every_form_has_the_outcome_and_the_notes(table, export):
    text = getattr(table, export)().replace("&#x27;", "'")
    assert all(note in text for note in ("Wald intervals.", f"Models {OUTCOME}.", "Few rows."))


@pytest.mark.parametrize("export", ["to_csv", "to_html", "to_markdown", "to_latex"])
@pytest.mark.parametrize(("event", "other"), [("died", "lived"), ("lived", "died")])
def test_a_fits_exports_name_the_event(export, event, other):
    data = {"y": ["died", "lived", "lived", "died", "lived"] * 4, "x": range(20)}
    table = gk.glm("y ~ x", data, "bernoulli", event=event).table()
    text = getattr(table, export)().replace("&#x27;", "'")
    assert f"'{event}' (the event), not '{other}'" in text


def test_html_escapes_labels_and_notes():
    frame = pd.DataFrame([["<i>"]], pd.Index(["<i>"], name="<i>"), ["<i>"])
    table = noted(frame, ["<i>"], outcome="<i>")
    assert "<i>" not in table.to_html() + table._repr_html_()


def test_a_note_stays_a_paragraph_in_markdown():
    table = noted(pd.DataFrame({"a": ["__b__"]}), ["# x", "- y", "1. z", "1.5 times"])
    lines = table.to_markdown().splitlines()
    assert lines[2::2] == [r"| 0 | \_\_b\_\_ |", r"\# x", r"\- y", r"1\. z", "1.5 times"]


def test_csv_ends_with_the_outcome_and_the_warnings(table):
    assert records(table.to_csv(columns=["p_value"], header=["p"]))[:2] == [
        ["term", "p", "outcome", "warning"],
        ["a_b", "0.04321", OUTCOME, "Few rows."],
    ]
    clash = table.rename(columns={"estimate": "outcome"})
    assert records(clash.to_csv())[1] == ["a_b", "1.23456", "0.04321", OUTCOME, "Few rows."]
    assert list(table) == ["estimate", "p_value"]


@pytest.mark.parametrize(
    "select",
    [
        lambda t: t[["estimate"]],
        lambda t: t[t.p_value < 0.05],
        lambda t: t[1:],
        lambda t: t.loc[["c"], ["p_value"]],
        lambda t: t.iloc[:1, :1],
        lambda t: t.query("p_value < 0.05"),
        lambda t: t.filter(like="a", axis=0),
        lambda t: t.drop(columns="p_value").drop("c"),
        lambda t: t.dropna().head(1),
        lambda t: t.sort_values("p_value").round(2),
        lambda t: t.nsmallest(1, "p_value"),
        lambda t: t.reset_index().set_index(["term", "p_value"]).xs("c"),
        lambda t: t.assign(x=1).astype(str),
        lambda t: t.T,
    ],
)
def test_the_notes_survive_a_selection(table, select):
    part = select(table)
    assert part.notes == table.notes and OUTCOME in repr(part) and OUTCOME in part.to_csv()


def test_excel_keeps_text_as_text(fit, tmp_path):
    effect = fit.effect("g").rename(columns={"lower": "=A1"}).drop("a\r=2+2")
    effect.to_excel(tmp_path / "effect.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "effect.xlsx").active
    texts = [cell for row in sheet for cell in row if cell.data_type != "n"]
    assert {cell.data_type for cell in texts} == {"s"}
    assert [cell.value for cell in texts] == ["g", *effect.columns, "#N/A", "=1+1", "b"]
    read = pd.read_excel(tmp_path / "effect.xlsx", index_col=0)
    np.testing.assert_allclose(read, effect)


def test_excel_has_the_notes_on_a_sheet_beside_the_table(table):
    book = workbook(table, sheet_name="Vote", index=False)
    assert book.sheetnames == ["Vote", "Vote notes"] and book["Vote"]["A2"].value == 1.23456
    assert book["Vote notes"]["A1"].value.split("\n") == [
        "Wald intervals.",
        f"Models {OUTCOME}.",
        "Warning: Few rows.",
    ]


def test_tables_share_a_sheet_with_the_users_own_formulas():
    stream = io.BytesIO()
    with pd.ExcelWriter(stream, engine="openpyxl") as writer:
        pd.DataFrame({"a": ["=2*3"]}).to_excel(writer)
        for row in (3, 6):
            noted(pd.DataFrame({"a": ["=2*3"]}), [f"={row}"]).to_excel(writer, startrow=row)
    sheet, notes = openpyxl.load_workbook(stream)
    assert [sheet[name].data_type for name in ("B2", "B5", "B8")] == ["f", "s", "s"]
    assert [(c.value, c.data_type) for c in notes["A"] if c.value] == [("=3", "s"), ("=6", "s")]


def test_excel_refuses_what_it_cannot_hold(tmp_path):
    table = noted(pd.DataFrame({"a": ["bell\x07"]}))
    with pytest.raises(gk.GlmkitError, match=r"control characters: 'bell\\x07"):
        table.to_excel(tmp_path / "table.xlsx")
    with pytest.raises(gk.GlmkitError, match="Unknown workbook format"):
        table.to_excel(tmp_path / "table.csv")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("export", ["csv", "excel", "html", "string", "markdown", "latex"])
def test_a_failed_write_leaves_the_old_file_whole(table, tmp_path, monkeypatch, export):
    def full_disk(_):
        raise OSError("No space left")

    path = tmp_path / "table.xlsx"
    path.write_text("old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(gk.GlmkitError, match="No space left"):
        getattr(table, f"to_{export}")(path)
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"caption": "Odds", "label": "tab:odds_1", "position": "ht"},
        {"caption": ("Odds of a vote", "Odds"), "column_format": "lcc", "bold_rows": True},
        {"index": False, "header": ["b", "p"], "na_rep": "--"},
        {"columns": ["estimate"], "header": False},
    ],
)
def test_latex_options_mean_what_they_do_in_pandas(table, options):
    frame = pd.DataFrame(table).rename_axis(None)
    options = {"float_format": "%.2f", "escape": True, "na_rep": ""} | options
    theirs = frame.to_latex(**options)
    if options.get("header") is False:
        theirs = theirs.replace("\\midrule\n", "")
    assert noted(frame).to_latex(**options) == theirs


def test_latex_keeps_the_notes_in_the_float_and_escapes_the_caption(table):
    text = table.to_latex(caption="95% limits")
    assert r"\caption{95\% limits}" in text and text.endswith("rows.\\par}\n\\end{table}\n")
    assert r"\caption{$\beta$}" in table.to_latex(caption=r"$\beta$", escape=False)


def test_a_long_table_repeats_its_header(table):
    lines = table.to_latex(longtable=True, caption="Odds", label="odds").splitlines()
    head = [r"\toprule", r"term & estimate & p\_value \\", r"\midrule"]
    assert lines[:2] == [r"\begin{longtable}{lrr}", r"\caption{Odds} \label{odds} \\"]
    assert lines[2:11] == [*head, r"\endfirsthead", r"\caption[]{Odds} \\", *head, r"\endhead"]


def test_latex_is_whole_whatever_pandas_options_say(table):
    with pd.option_context("styler.render.max_rows", 1, "styler.render.max_elements", 2):
        text = table.to_latex()
    assert text == table.to_latex() and "c &  & 0.500" in text


def test_latex_spells_out_the_signs_that_pdflatex_lacks():
    text = noted(pd.DataFrame({"a": ["θ ≥ ∞"]}), ["x·β"]).to_latex()
    assert text.isascii() and r"$\theta$ $\geq$ $\infty$" in text


def test_latex_formats_cells_and_blanks_repeated_labels():
    index = pd.MultiIndex.from_product([["u", "v"], ["x", "z"]])
    table = noted(pd.DataFrame({"a": 1.5, "b": 0.25}, index))
    text = table.to_latex(multirow=True, decimal=",", formatters={"b": "{:.0%}".format})
    starts = ("u & x", " & z", "v & x", " & z")
    assert text.splitlines()[4:8] == [rf"{start} & 1,500 & 25\% \\" for start in starts]


def test_markdown_takes_pandas_options(table, tmp_path):
    text = table.to_markdown(index=False, floatfmt=".1f", headers=["b", "p"], missingval="?")
    assert text.splitlines()[:4] == ["| b | p |", "| --: | --: |", "| 1.2 | 0.0 |", "| ? | 0.5 |"]
    assert table.to_markdown(headers=["x", "b", "p"]).startswith("| x | b | p |")
    for mode in ("wt", "a"):
        table.to_markdown(tmp_path / "table.md", mode=mode)
    assert (tmp_path / "table.md").read_text() == table.to_markdown() * 2


@pytest.mark.parametrize(
    ("export", "options", "words"),
    [
        ("to_latex", {"captoin": "x"}, "Did you mean 'caption'"),
        ("to_latex", {"columns": ["pvalue"]}, "Did you mean 'p_value'"),
        ("to_csv", {"header": ["b"]}, "one for each of 'estimate' and 'p_value'"),
        ("to_markdown", {"floatfmt": [".1f", ".2f"]}, "one format"),
        ("to_markdown", {"tablefmt": "grid"}, "writes pipe tables"),
    ],
)
def test_a_bad_option_is_named(table, export, options, words):
    with pytest.raises(gk.GlmkitError, match=words):
        getattr(table, export)(**options)


def test_a_workbook_has_room_for_its_labels_and_every_note(tmp_path):
    table = gk.glm("vote ~ party", gk.datasets.load("election"), "bernoulli").marginal_effects()
    table.to_excel(tmp_path / "table.xlsx")
    cells, notes = openpyxl.load_workbook(tmp_path / "table.xlsx").worksheets
    assert cells.column_dimensions["A"].width > len("party[T.Independent]")
    assert notes.row_dimensions[1].height >= 15 * len(table.notes)
