import json
from pathlib import Path

import pytest

import glmkit as gk
from glmkit.inference.r_squared import r_squared
from glmkit.results.base import state_of

R = json.loads((Path(__file__).parents[1] / "reference/report.json").read_text())


@pytest.mark.filterwarnings("ignore::glmkit.AliasingWarning")
@pytest.mark.parametrize("case", R["r_squared"], ids=lambda case: case["formula"])
def test_it_is_that_of_r_with_and_without_the_rows(case, voters, tmp_path):
    fit = gk.glm(case["formula"], voters, weights="income_band" if case["weighted"] else None)
    fit.save(tmp_path / "model.json")
    for each in (fit, gk.load(tmp_path / "model.json")):
        assert r_squared(state_of(each))[:2] == pytest.approx(case["values"], abs=1e-9)
    assert ("R² (uncentred): " if "0 +" in case["formula"] else "R²: ") in str(fit)


def test_a_frequency_weight_counts_as_repeated_rows(mixed):
    for formula in ("amount ~ x", "amount ~ 0 + x"):
        weighted = gk.glm(formula, mixed, freq_weights="k")
        repeated = gk.glm(formula, mixed.loc[mixed.index.repeat(mixed.k)])
        assert r_squared(state_of(weighted)) == pytest.approx(r_squared(state_of(repeated)))


@pytest.mark.parametrize("right", ["age", "1"])
def test_absorbed_effects_count_as_a_factor_does(right, voters):
    absorbed = gk.glm(f"tv_news ~ {right} | income_band", voters)
    coded = gk.glm(f"tv_news ~ {right} + C(income_band)", voters)
    assert r_squared(state_of(absorbed)) == pytest.approx(r_squared(state_of(coded)))


def test_an_additive_model_has_mgcvs(voters):
    found = r_squared(state_of(gk.glm("income_band ~ s(age)", voters)))
    assert found.adjusted == pytest.approx(R["additive"]["adjusted"], rel=1e-4)


def test_other_models_print_none(mixed):
    assert "R²" not in str(gk.glm("amount ~ x", mixed, link="log"))
    assert "R²" not in str(gk.glm("amount ~ x", mixed, dispersion="~ z"))
    assert "R²" not in str(gk.lad("amount ~ x", mixed))
    penalized = str(gk.glm("amount ~ x + z", mixed, penalty=gk.ElasticNet(0.1)))
    assert "R²" in penalized and "Adjusted" not in penalized
