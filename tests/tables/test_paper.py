import io
import os
import re
import shlex
import sys

import docx
import numpy as np
import openpyxl
import pandas as pd
import pytest
from click.testing import CliRunner
from lxml import html

import glmkit as gk
from glmkit.cli import main

LEVELS = ["#N/A", "<b>&", "=1+1", "a|b\n$_%\x07"]
SHOWN = [*LEVELS[:3], r"a|b $_%\x07"]
SUFFIXES = {"docx": "docx", "excel": "xlsx", "html": "html", "latex": "tex", "markdown": "md"}


@pytest.fixture
def fit():
    return gk.glm("y ~ g", {"g": LEVELS * 3, "y": np.arange(12.0) ** 2 / 7})


@pytest.fixture
def table(fit):
    return gk.regression_table(fit, fit, names=["=A1", "<i>"], title="=T & <u>", notes="=N_1 <s>")


def body(table):
    return [[label, *cells] for label, *cells in table.to_frame().itertuples()]


def test_word_has_the_cells_the_spans_and_the_notes(table, tmp_path):
    table.to_docx(tmp_path / "table.docx")
    document = docx.Document(tmp_path / "table.docx")
    rows = [[cell.text for cell in row.cells] for row in document.tables[0].rows]
    assert rows[0] == ["", "", *["=A1"] * 3, *["<i>"] * 3] and rows[2:] == body(table)
    assert [row[0] for row in rows[4:8]] == SHOWN
    assert [paragraph.text for paragraph in document.paragraphs] == ["=T & <u>", *table.notes]
    table.to_docx(document)
    assert len(document.tables) == 2


def test_excel_has_text_as_text_and_numbers_unrounded(fit, table):
    stream = io.BytesIO()
    with pd.ExcelWriter(stream, engine="openpyxl") as writer:
        table.to_excel(writer, "One")
        gk.regression_table(fit, uncertainty="error", stars=[0.9], digits=2).to_excel(writer, "Two")
        with pytest.raises(gk.GlmkitError, match="already"):
            table.to_excel(writer, "one")
    one, two = openpyxl.load_workbook(stream)
    assert {cell.data_type for row in one for cell in row} == {"n", "s"}
    assert [cell.value for cell in one["A"][5:9]] == SHOWN and one["C2"].value == "=A1"
    assert one["A"][-1].value == "=N_1 <s>"
    assert two["B2"].value == pytest.approx((0 + 16 + 64) / 21, rel=1e-12)
    assert [two[at].number_format for at in ("B2", "B3")] == ['#,##0.00"*"', '"("#,##0.00")"']


def test_html_has_the_cells_and_none_of_the_users_tags(table):
    with pd.option_context("styler.render.max_rows", 2):
        page = html.fromstring(table.to_html())
    assert not page.xpath("//b | //i | //u | //s")
    assert [[cell.text_content() for cell in row] for row in page.xpath("//tbody/tr")] == body(
        table
    )
    assert [cell.text for cell in page.xpath("//th[@colspan=3]")] == ["=A1", "<i>"]


def test_latex_escapes_and_keeps_its_shape(table):
    text = table.to_latex(label="tab:y")
    assert r"\quad a\textbar{}b \$\_\%\textbackslash{}x07 &" in text
    assert r"\caption{=T \& \textless{}u\textgreater{}}" in text and r"\label{tab:y}" in text
    assert r"\cmidrule(lr){3-5}\cmidrule(lr){6-8}" in text
    rows = [line for line in text.splitlines() if line.endswith(r"\\")][1:]
    assert {len(re.findall(r"(?<!\\)&", row)) for row in rows} == {7}
    assert text.endswith("=N\\_1 \\textless{}s\\textgreater{}\\par}\n\\end{table}\n")


def test_markdown_escapes_and_keeps_its_shape(table):
    rows = [line for line in table.to_markdown().splitlines() if line.startswith("|")]
    assert {len(re.findall(r"(?<!\\)\|", row)) for row in rows} == {9}
    assert r"\<i\>: Estimate" in rows[0] and rows[5].startswith(r"| &emsp;\<b\>\& |")


@pytest.mark.parametrize("export", SUFFIXES)
def test_a_failed_write_leaves_the_old_file_whole(table, tmp_path, monkeypatch, export):
    def full_disk(_):
        raise OSError("No space left")

    path = tmp_path / f"table.{SUFFIXES[export]}"
    path.write_text("old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(gk.GlmkitError, match="No space left"):
        getattr(table, f"to_{export}")(path)
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]


def test_what_cannot_be_written_is_named(table, tmp_path, monkeypatch):
    with pytest.raises(gk.GlmkitError, match=r"'\.docx'"):
        table.to_docx(tmp_path / "table.doc")
    with pytest.raises(gk.GlmkitError, match="cannot name a sheet"):
        table.to_excel(tmp_path / "table.xlsx", "a/b")
    monkeypatch.setitem(sys.modules, "docx", None)
    with pytest.raises(gk.GlmkitError, match=r"glmkit\[word\]"):
        table.to_docx(tmp_path / "table.docx")
    assert not list(tmp_path.iterdir())


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    start = "fit doctors 'deaths ~ smoker' -f poisson --exposure person_years --no-crosscheck"
    return lambda flags: CliRunner().invoke(main, shlex.split(f"{start} {flags}"))


def test_the_command_writes_a_table_for_a_paper(run):
    flags = "--exponentiate --label smoker=Smokes --title Deaths --compare '. ~ . + age'"
    assert run(f"--table t.docx {flags}").exit_code == 0
    rows = [[cell.text for cell in row.cells] for row in docx.Document("t.docx").tables[0].rows]
    crude = (630 / 142_247) / (101 / 39_220)
    assert rows[2][0] == "Smokes" and rows[4][3] == "142,247"
    assert rows[4][4::3] == [f"{crude:.2f}", "1.43"]
    assert run("--table t.xlsx").exit_code == 0
    assert openpyxl.load_workbook("t.xlsx").active["E5"].value == pytest.approx(np.log(crude))


@pytest.mark.parametrize(
    ("flags", "is_plain"),
    [("t.md", True), ("t.md --table-style error", False), ("t.html", False)],
)
def test_the_commands_style_follows_the_format_unless_given(run, tmp_path, flags, is_plain):
    assert run(f"--table {flags}").exit_code == 0
    assert ("T.yes" in (tmp_path / flags.split()[0]).read_text("utf-8")) == is_plain


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--table t.docx --table-style plain", "cannot be written as .docx"),
        ("--table t.csv --table-style error", "cannot be written as .csv"),
        ("--table-style error", "--table-style goes with --table"),
        ("--table t.tex --label a=b", "--label goes with --report, or"),
    ],
)
def test_the_command_refuses_what_it_would_ignore(run, flags, words):
    result = run(flags)
    assert result.exit_code and words in result.output
