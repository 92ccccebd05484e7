"""Modelled missing values and lumped levels, in a reader's words and in plots."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import glmkit as gk
from glmkit.report.journal import journal
from glmkit.results.base import state_of

LABELS = {"x": "Age", "g": "Income", "make": "Make", "z": "Mass", "y": "Death"}


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "x": pd.array(rng.integers(20, 60, 150), "Int64"),
            "z": rng.gamma(3, size=150),
            "g": rng.choice(["high", "low"], 150),
            "make": rng.choice(["Audi", "Saab", "Yugo"], 150, p=[0.2, 0.6, 0.2]),
            "y": rng.integers(2, size=150),
        }
    )
    return frame.assign(x=frame.x.mask(frame.index % 7 == 0), g=frame.g.mask(frame.index % 9 == 0))


def test_the_table_and_the_report_name_the_column_and_not_the_call(data):
    formula = "y ~ impute(x) + is.na(x) + addNA(g) + lump(make, 1) + rcs(z, 3)"
    fit = gk.glm(formula, data, "bernoulli")
    expected = ["Intercept", "Age", "Age missing", "no", "yes", "Income", "high", "low", "missing"]
    expected += ["Make", "Saab", "Other", "Mass (spline)"]
    table, report = gk.regression_table(fit, labels=LABELS), journal(state_of(fit), LABELS)
    assert table.to_frame().index.tolist()[:-2] == expected
    lines = [line.label for block in report.sections[""] for line in (block.head, *block.lines)]
    assert lines[:-2] == expected
    filled = f"Missing values of Age were set to {data.x.median():g}."
    assert filled in report.notes and filled in table.notes[0]
    assert table.notes[0].startswith("Logistic regression for Death. ")


def test_a_factor_shares_its_rows_with_and_without_its_gaps(data):
    fits = [gk.glm(f"z ~ {terms}", data) for terms in ("g", "addNA(g) + I((impute(x) - 1)^2)")]
    table = gk.regression_table(*fits, labels={("g", "missing"): "Not given"}, intercept=False)
    assert table.to_frame().index.tolist()[:5] == ["g", "high", "low", "Not given", "(x - 1)²"]


def test_a_real_level_keeps_its_name(data):
    for level, term, last in (("NA", "addNA(g, 'gap')", "gap"), ("missing", "addNA(g)", "NA")):
        fit = gk.glm(f"z ~ {term}", data.replace({"g": {"low": level}}))
        assert {level, last} <= set(gk.regression_table(fit).to_frame().index)


def test_the_notes_name_an_event_that_is_not_a_plain_one(data):
    fit = gk.glm("y ~ z", data, "bernoulli", event=0)
    assert "for y (0 against 1)." in gk.regression_table(fit).notes[0]
    table = gk.regression_table(fit, labels={("y", 0): "alive", ("y", 1): "dead"})
    assert "for y (alive against dead)." in table.notes[0]


def test_a_boundary_draws_no_point_for_a_row_that_misses_a_value(data):
    ax = gk.plot.boundary(gk.glm("y ~ impute(x) + z", data, "bernoulli"), ax=Figure().add_subplot())
    drawn = np.ma.concatenate([points.get_offsets()[:, 0] for points in ax.collections[1:]])
    assert sorted(drawn.compressed()) == sorted(data.x.dropna())
