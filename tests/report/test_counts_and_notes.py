"""The counts and the footnotes that a reader copies, against the data's own tallies."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pages import text_of

import glmkit as gk


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"g": np.tile(list("abc"), 100), "flag": rng.integers(2, size=300)})
    frame["years"] = rng.integers(1, 5, 300) * np.where(frame.g == "b", 9, 1)
    frame["make"] = rng.choice(list("pqrs"), 300, p=[0.4, 0.3, 0.2, 0.1])
    claims, cost = rng.poisson(0.2 * frame.years), rng.lognormal(frame.flag)
    return frame.assign(claims=claims, cost=cost, yes=rng.integers(2, size=300))


def lines(*fits, **options):
    """The first cells of each row of the paper's table, by its label."""
    rows = (line.split() for line in str(gk.regression_table(*fits, **options)).splitlines())
    return {row[0]: row[1:] for row in reversed(list(rows))}


def test_a_surveys_counts_are_of_the_sample(data, tmp_path):
    fit = gk.glm("yes ~ g", data, "bernoulli", sampling_weights="years")
    table = lines(fit)
    assert table["b"][:2] == ["100", str(data.yes[data.g == "b"].sum())]
    assert table["Events"] == [str(data.yes.sum())]
    fit.report(tmp_path / "page.html")
    assert f"Events {data.yes.sum()}" in text_of((tmp_path / "page.html").read_text("utf-8"))


def test_a_weighted_rate_adds_up_to_its_claims(data):
    table = lines(gk.glm("claims / years ~ g", data, "quasipoisson", weights="years"))
    assert table["b"][1] == str(data.claims[data.g == "b"].sum())
    assert table["Weighted"] == ["total", str(data.claims.sum())]


def test_the_offset_of_a_log_is_an_exposure(data):
    fit = gk.glm("claims ~ g + offset(log(years))", data, "poisson", reference="largest")
    table, most = lines(fit), data[data.g == "b"]
    assert table["b"] == ["100", str(most.claims.sum()), f"{most.years.sum():,}", "reference"]
    assert table["Exposure"] == [f"{data.years.sum():,}"]


def test_a_0_1_column_has_levels_with_counts_and_labels(data, tmp_path):
    fit = gk.glm("yes ~ flag + g", data, "bernoulli")
    labels = {("flag", 0): "Without", ("flag", 1): "With", ("g", "c"): "Coastal"}
    table = lines(fit.refit(". ~ C(flag)"), fit, labels=labels)
    assert table["Without"][0] == str((data.flag == 0).sum())
    assert table["Without"][2:] == ["reference", "reference"]
    fit.report(tmp_path / "page.html", labels=labels)
    page = text_of((tmp_path / "page.html").read_text("utf-8"))
    assert f"With {data.flag.sum()}" in page and "Coastal 100" in page


def test_the_notes_say_what_other_is_and_where_a_crossed_variable_holds(data):
    notes = " ".join(gk.regression_table(gk.glm("cost ~ lump(make, 2) + flag * g", data)).notes)
    assert "Other pools the levels of make other than p and q." in notes
    assert "Beside flag × g, a variable's own estimate holds where" in notes


def test_a_logged_response_has_ratios_of_geometric_means(data):
    fit, logs = gk.glm("log(cost) ~ flag", data), np.log(data.cost).groupby(data.flag).mean()
    assert_allclose(fit.table(exponentiate=True).estimate["flag"], np.exp(logs[1] - logs[0]))
    assert "Ratio of geometric means" in str(gk.regression_table(fit, exponentiate=True))
    for table in (fit.means("flag"), fit.marginal_effects()):
        assert "nothing is transformed back" in " ".join(table.notes)
    with pytest.raises(gk.GlmkitError, match="changes with the units of cost"):
        fit.marginal_effects(comparison="ratio")


def test_the_largest_level_keeps_its_place_among_the_others(data):
    fit = gk.glm("claims ~ g", data, "poisson", exposure="years", reference="largest")
    totals = data.groupby("g")[["claims", "years"]].sum()
    rates, table = totals.claims / totals.years, fit.relativities().loc["g"]
    assert list(table.index) == list("abc") and list(fit.params.index[1:]) == ["g[T.a]", "g[T.c]"]
    assert_allclose(table[["relativity", "exposure"]].T, [rates / rates["b"], totals.years])
    ax = gk.plot.effect(fit, "g")
    assert [tick.get_text() for tick in ax.get_xticklabels()] == list("abc")
    assert_allclose(ax.lines[0].get_ydata(), rates)
    assert fit.crosscheck().ok


def test_a_misspelt_level_is_named_and_odd_labels_stay_text(data, tmp_path):
    fit = gk.glm("cost ~ g", data)
    with pytest.raises(gk.GlmkitError, match="spelt 'a' in the data"):
        gk.regression_table(fit, labels={("g", "A"): "Alpine"})
    table = gk.regression_table(fit, labels={"g": "5′ end\ufffe\ud800", ("g", "z"): "Absent"})
    table.to_docx(tmp_path / "table.docx")
    table.to_excel(tmp_path / "table.xlsx")
    assert "5$'$ end" in table.to_latex()
