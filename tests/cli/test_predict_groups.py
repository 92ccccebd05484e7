import io

import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose

import glmkit as gk
from glmkit.cli import main
from glmkit.data import cells


@pytest.fixture
def fit(mixed, tmp_path, monkeypatch):
    """Saved, with ids such as 007. Files are read two rows at a time."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cells, "CELLS_AT_ONCE", 1)
    monkeypatch.setattr(cells, "FEWEST_ROWS", 2)
    fit = gk.glm("height ~ x + (1 | site)", mixed.assign(site=mixed.site.map("{:03d}".format)))
    fit.save("model.json")
    return fit


def run(rows, *flags):
    pd.DataFrame(rows).to_csv("rows.csv", index=False)
    return CliRunner().invoke(main, ["predict", "model.json", "rows.csv", *flags])


def scored(result):
    return pd.read_csv(io.StringIO(result.stdout)).filter(like="prediction")


def test_new_levels_get_no_effect_and_one_warning(fit):
    rows = {"x": [0, 0, 0, 0, 0, None], "site": ["007", "050", "001", "051", "052", "053"]}
    result, effects = run(rows), fit.random_effects().Intercept
    expected = [effects["007"], 0, effects["001"], 0, 0, float("nan")]
    assert_allclose(scored(result).prediction - fit.params["Intercept"], expected, atol=1e-12)
    assert result.stderr.count("Warning") == 1 and "3 rows, first row 1" in result.stderr
    assert "Predictions are with each group's own effect." in result.stderr
    assert "Warning" not in run(rows, "--unseen=reference").stderr
    assert scored(run(rows, "--unseen=nan")).prediction.count() == 2


@pytest.mark.parametrize(
    ("interval", "words"),
    [("confidence", "at a random effect of 0"), ("prediction", "for a new group")],
)
def test_without_the_effects_no_group_is_needed(fit, interval, words):
    result = run({"x": [0, 1]}, "--no-random", f"--interval={interval}")
    assert_allclose(scored(result), fit.predict({"x": [0, 1]}, interval=interval, random=False))
    assert result.stderr == f"Predictions are {words}.\n"
    assert "'site'" in run({"x": [0, 1]}).stderr


def test_no_random_needs_random_effects(fit, mixed):
    gk.glm("height ~ s(x)", mixed).save("model.json")
    assert "--no-random applies only" in run({"x": [0]}, "--no-random").stderr
    assert run({"x": [0]}).stderr == ""
