"""Formulas against R's values, which tests/reference/formulas.R stores."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glmkit as gk

R = json.loads((Path(__file__).parents[1] / "reference/formulas.json").read_text())
DATA = pd.DataFrame(R["data"])
MANY = pd.DataFrame(
    np.random.default_rng(0).uniform(1, 2, (60, 5)), columns=["y", "x", "z", "k", "yr"]
)


def test_random_expressions_have_rs_values():
    for text, expected in R["expressions"].items():
        fit = gk.glm(f"y ~ 0 + offset({text})", DATA)
        assert_allclose(fit.predict(DATA), expected, rtol=1e-11, atol=1e-11, err_msg=text)


def assert_terms(fit, expected):
    wanted = {frozenset(term.split(":")) for term in expected["terms"]}
    if expected["intercept"]:
        wanted.add(frozenset(["Intercept"]))
    assert {frozenset(name.split(":")) for name in fit.params.index} == wanted, fit.formula
    products = sum(
        coef * (1 if name == "Intercept" else MANY[name.split(":")].prod(axis=1))
        for name, coef in fit.params.items()
    )
    assert np.allclose(fit.predict(MANY), products) != expected["offset"], fit.formula


def test_random_right_sides_have_rs_terms_intercept_and_offset():
    for formula, expected in R["formulas"].items():
        assert_terms(gk.glm(formula, MANY), expected)


@pytest.mark.parametrize("case", R["updates"], ids=lambda case: f"{case['old']}, {case['change']}")
def test_refit_is_rs_update(case):
    fit = gk.glm(case["old"], MANY).refit(case["change"])
    assert_terms(fit, case)
    response = eval(case["response"].replace("^", "**"), {"y": MANY.y, "log": np.log})
    assert_allclose(fit.predict(MANY) + fit.residuals("response"), response)


@pytest.mark.parametrize("formula", R["fits"])
def test_ordinary_formulas_fit_as_in_r(formula):
    fit = gk.glm(formula, DATA)
    assert_allclose(fit.params, R["fits"][formula]["params"], rtol=1e-9, atol=1e-11)
    # Two rows alone show that breaks, levels and knots are those of the fitted rows.
    assert_allclose(fit.predict(DATA[:2]), R["fits"][formula]["fitted"][:2], rtol=1e-9)
    assert_allclose(fit.predict(DATA), R["fits"][formula]["fitted"], rtol=1e-9)
