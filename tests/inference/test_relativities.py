"""A rating table, read as a rater would read it."""

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glmkit as gk


@pytest.fixture
def book(mixed):
    return mixed.assign(age=(18 + 10 * mixed.z).astype(int), flag=(mixed.x > 0.5).astype(int))


def rated(table, rows):
    """The base times one cell of each variable and interaction."""
    cells, total = table.relativity.to_dict(), table.relativity["base", ""]
    for variable in table.index.unique("variable")[1:]:
        keys = rows[variable.split(":")]
        keys = keys.astype(str).agg(":".join, axis=1) if ":" in variable else rows[variable]
        total = total * np.array([cells[variable, key] for key in keys])
    return total


@pytest.mark.parametrize(
    ("formula", "family", "options"),
    [
        ("count ~ g * h * flag + ns(age, 3)", "poisson", {}),
        ("count ~ C(g, Sum) + g:log(age) + I(k * flag) + offset(x / 9)", "negative_binomial", {}),
        ("amount ~ 0 + g + poly(age, 2)", "gamma", {"link": "log", "weights": "k"}),
        ("zeros ~ g + k", "poisson", {"zero_inflation": "~ 1"}),
        ("spread ~ g + s(age, k=4) + (1 | id)", "poisson", {}),
    ],
)
@pytest.mark.filterwarnings("ignore::glmkit.GlmkitWarning")
def test_the_product_is_the_prediction(book, formula, family, options):
    fit = gk.glm(formula, book, family, exposure="z", **options)
    table = fit.relativities({"g": "b"})
    exposure = book.z * np.exp(book.x / 9 if "offset" in formula else 0)
    assert_allclose(rated(table, book) * exposure, fit.predict(), rtol=1e-9)
    assert table.loc[("g", "b"), ["relativity", "lower", "upper"]].tolist() == [1, 1, 1]
    weights = book.k if "weights" in options else 1
    totals = table.groupby("variable")[["exposure", "actual"]].sum()
    expected = [(weights * exposure).sum(), (weights * book[formula.split()[0]]).sum()]
    assert_allclose(totals, [expected] * len(totals))


def test_the_rows_are_the_ratios_of_a_fit_with_that_reference(book):
    fit = gk.glm("count ~ g * h", book, "poisson", exposure="z", cov="HC1")
    table = fit.relativities({"g": "c", "h": "q"})
    ratios = fit.refit(reference={"g": "c", "h": "q"}).table(exponentiate=True)
    rows = {"Intercept": ("base", ""), "g[T.a]": ("g", "a"), "g[T.b]:h[T.p]": ("g:h", "b:p")}
    assert_allclose(
        table.loc[list(rows.values()), ["relativity", "lower", "upper"]],
        ratios.loc[list(rows), ["estimate", "lower", "upper"]],
    )
    assert_allclose(table.two_way("g:h", "exposure"), book.pivot_table("z", "g", "h", "sum"))
    assert_allclose(table.actual["g"], book.groupby("g")["count"].sum())


def test_a_number_has_bands_values_or_round_points(book):
    fit = gk.glm("count ~ cut(age, c(0, 40, 50, 99)) + k + x", book, "poisson")
    table = fit.relativities({"age": 45, "x": 0.123})
    ages = table.loc["age"]
    assert ages.exposure.tolist() == np.bincount(np.digitize(book.age, [41, 51])).tolist()
    assert ages.relativity.iloc[1] == 1
    assert_allclose(fit.relativities({"age": ages.index[1]}).loc["age"], ages)
    assert table.relativity["k", book.k.mode()[0]] == 1
    x = table.relativity["x"]
    assert_allclose(x, np.exp(fit.params["x"] * (x.index.to_numpy(float) - 0.123)))
    assert book.x.min() <= x.index.min() and x.index.max() <= book.x.max() and len(x) < 30
    assert "exact only at those shown" in " ".join(table.notes)


def test_levels_of_every_type_share_the_index(book):
    rows = book.assign(b=book.h == "q", day=pd.to_datetime(book.id // 9, unit="D"))
    table = (fit := gk.glm("count ~ b + days(day) + k + g", rows, "poisson")).relativities()
    assert_allclose(rated(table, rows), fit.predict())
    assert list(map(str, table.loc["k"].index)) == ["1", "2", "3"]


@pytest.mark.filterwarnings("ignore::glmkit.GlmkitWarning")
def test_an_empty_cell_alone_is_blank(book):
    table = gk.glm(
        "count ~ g * h + k", book.query("g != 'c' or h != 'q'"), "poisson"
    ).relativities()
    assert list(table.index[table.relativity.isna()]) == [("g:h", "c:q")]


@pytest.mark.parametrize(
    ("formula", "family", "options", "words"),
    [
        ("yes ~ g", "bernoulli", {}, "only under the log link"),
        ("label ~ g", "multinomial", {}, "one for each class"),
        ("zeros ~ g", "poisson", {"zero_inflation": "~ z"}, "zero part too"),
        ("zeros ~ g", "poisson", {"hurdle": "~ 1"}, "not proportional"),
        ("spread ~ x + (0 + x | id)", "poisson", {}, "random=False"),
    ],
)
def test_a_mean_that_is_no_product_is_refused(book, formula, family, options, words):
    fit = gk.glm(formula, book, family, **options)
    with pytest.raises(gk.GlmkitError, match=words):
        fit.relativities()


def test_a_workbook_has_the_rows_the_notes_and_each_two_way_table(book, tmp_path):
    rows = book.assign(h=book.h.replace("q", "=1+1"))
    table, path = gk.glm("count ~ g * h + k", rows, "poisson").relativities(), tmp_path / "r.xlsx"
    table.round(12).to_excel(path)
    sheets = pd.read_excel(path, None)
    assert list(sheets) == ["Relativities", "Relativities notes", "g × h"]
    assert_allclose(sheets["Relativities"].iloc[:, 2:], table)
    assert sheets["Relativities"].variable.tolist() == list(table.index.get_level_values(0))
    assert list(sheets["g × h"]) == ["g \\ h", "=1+1", "p"]
    assert_allclose(sheets["g × h"].iloc[:, 1:], table.two_way("g:h"))
    cells = (cell for sheet in openpyxl.load_workbook(path) for row in sheet for cell in row)
    assert not any(cell.data_type == "f" for cell in cells)


def test_absorbed_levels_and_modelled_gaps_have_rows(book):
    gaps = {"k": book.k.mask(book.z > 4), "g": book.g.mask(book.x > 1), "site": book.id // 5}
    fit = gk.glm("count ~ impute(k) + is.na(k) + addNA(g) | site", book.assign(**gaps), "poisson")
    rows = pd.DataFrame(gaps).astype(object).fillna("NA")
    assert_allclose(rated(table := fit.relativities(), rows), fit.predict())
    assert table.exposure["k", "NA"] == (book.z > 4).sum()
