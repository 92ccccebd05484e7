"""The command with absorbed factors, surveys and modelled gaps."""

import shlex

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from click.testing import CliRunner
from numpy.testing import assert_allclose

import glmkit as gk
from glmkit.cli import main
from glmkit.data import cells

pytestmark = pytest.mark.filterwarnings("ignore::glmkit.GlmkitWarning")


@pytest.fixture(autouse=True)
def rows(mixed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = mixed.assign(code=mixed.site.map("{:03}".format), country=mixed.g.replace("a", "NA"))
    data.to_csv("rows.csv", index=False)
    return data


@pytest.fixture
def pieces(monkeypatch):
    monkeypatch.setattr(cells, "CELLS_AT_ONCE", 1)
    monkeypatch.setattr(cells, "FEWEST_ROWS", 100)


def run(line, status=0):
    result = CliRunner().invoke(main, shlex.split(line))
    assert result.exit_code == status, result.output
    return result.output


@pytest.mark.parametrize(
    ("formula", "flags", "options"),
    [
        ("height ~ x | site", "--cluster id --cluster batch", {"cluster": ["id", "batch"]}),
        (
            "height ~ x",
            "--sampling-weights z --strata region",
            {"sampling_weights": "z", "strata": "region"},
        ),
        ("height ~ answer + g", "--reference largest", {"reference": "largest"}),
        ("height ~ x + (1 | site)", "--no-reml", {"reml": False}),
        (
            "height ~ x",
            "--method sgd --no-shuffle --max-iter 3",
            {"method": "sgd", "shuffle": False, "max_iter": 3},
        ),
    ],
)
def test_flags_reach_the_fit(rows, formula, flags, options):
    run(f"fit rows.csv '{formula}' {flags} --no-crosscheck --save m.json")
    pd.testing.assert_frame_equal(
        gk.load("m.json").table(), gk.glm(formula, rows, **options).table(), rtol=1e-9
    )


@pytest.mark.parametrize(
    "model", ["'height ~ x | code' --cluster id", "'height ~ x' --sampling-weights z"]
)
def test_tables_and_held_out_scores(model):
    output = run(f"fit rows.csv {model} --table t.md --table-style error --test rows.csv")
    assert "Held-out scores" in output
    assert "agrees" in output


def test_the_perceptron_shuffles(iris):
    iris[:100].to_csv("two.csv", index=False)
    run("fit two.csv 'species ~ sepal_length' --model perceptron --max-updates 9 --save m.json "
        "--shuffle --seed 4")  # fmt: skip
    fit = gk.perceptron("species ~ sepal_length", iris[:100], max_updates=9, shuffle=True, seed=4)
    assert_allclose(gk.load("m.json").params, fit.params)


def test_flags_that_clash_are_explained():
    line = "fit rows.csv 'height ~ g' "
    assert "relevel" in run(line + "--reference largest --reference g=b", 1)
    assert "--reml does not apply" in run(line + "--model lad --no-reml", 1)


@pytest.mark.usefixtures("pieces")
def test_absorbed_levels_are_read_as_the_model_has_them(rows):
    gk.glm("height ~ x | code + country", rows).save("m.json")
    new = rows[["x", "code", "country"]].copy()
    new.loc[200, "code"] = "777"
    new.to_csv("new.csv", index=False)
    assert "never saw" in run("predict m.json new.csv -o out.csv", 1)
    run("predict m.json new.csv -o out.csv --unseen nan")
    expected = smf.ols("height ~ x + code + country", rows).fit().fittedvalues
    assert_allclose(pd.read_csv("out.csv").prediction, expected.mask(new.index == 200))


@pytest.mark.usefixtures("pieces")
@pytest.mark.parametrize("gap", ["", "NA"])
@pytest.mark.parametrize("only_gaps", [False, True])
def test_rows_with_modelled_gaps_get_predictions(rows, gap, only_gaps):
    fit = gk.glm("height ~ impute(patchy) + addNA(answer) | site", rows)
    fit.save("m.json")
    new = rows[rows.patchy.isna() & rows.answer.isna()] if only_gaps else rows
    new.to_csv("new.csv", index=False, na_rep=gap)
    run("predict m.json new.csv -o out.csv")
    found = pd.read_csv("out.csv").prediction
    assert np.isfinite(found).all()
    assert_allclose(found, fit.fittedvalues[new.index])
