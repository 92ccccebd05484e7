"""Designs that the first release saved, with its predictions."""

import json
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from glmkit.data.columns import Columns
from glmkit.formula.design import Design
from glmkit.formula.factors import Factor
from glmkit.formula.legacy import upgraded_design
from glmkit.formula.scope import Scope
from glmkit.formula.terms import Expression, parse_formula

SAVED = json.loads((Path(__file__).parents[1] / "reference/version_1_designs.json").read_text())
DATA = pd.DataFrame(SAVED["data"])
COLUMNS = Columns.of(DATA, DATA.columns)
CASES = {case["design"]["formula"]: case for case in SAVED["cases"]}


def expression_of(part):
    return Expression.parse(part["text"], part["name"])


def design_of(saved):
    factors = {
        part["name"]: Factor(
            expression_of(part),
            part["levels"] and tuple(part["levels"]),
            part["width"],
            part["contrast"],
        )
        for part in saved["factors"]
    }
    offsets = tuple(map(expression_of, saved["offsets"]))
    used = [expression_of(saved["response"]), *map(expression_of, saved["factors"]), *offsets]
    scope = replace(Scope.of(used, (), saved["columns"], {}), states=saved["states"])
    return Design(scope, factors, tuple(map(tuple, saved["terms"])), offsets)


@pytest.mark.parametrize("formula", CASES)
def test_an_upgraded_design_predicts_as_it_did(formula):
    case = deepcopy(CASES[formula])
    saved = json.loads(json.dumps(upgraded_design(case["design"])))
    assert case == CASES[formula]
    design = design_of(saved)
    assert list(design.names) == case["names"]
    linear = design.matrix(COLUMNS).dot(design.basis.expand(np.array(case["coefficients"])))
    if design.offsets:
        linear += design.offset(COLUMNS)
    assert_allclose(linear, case["predictions"], rtol=1e-13, atol=1e-13)
    response = expression_of(saved["response"])
    assert_allclose(design.scope.evaluate(response, COLUMNS), case["response"], atol=1e-13)
    # refit() reads the formula again, so it must still spell the same factors.
    typed = parse_formula(saved["formula"], [])
    assert typed.response.node.key == response.node.key
    assert [factor.node.key for factor in typed.factors.values()] == [
        factor.expression.node.key for factor in design.factors.values()
    ]


def test_a_design_that_means_the_same_is_left_alone():
    saved = SAVED["cases"][0]["design"]
    assert upgraded_design(saved) == saved


def test_old_bands_count_a_value_outside_them_as_unseen():
    saved = CASES["y ~ cut(day, c(0, 20240110, 20240120, Inf))"]["design"]
    columns = Columns.of(pd.DataFrame({"day": [-1, 20240115]}), ["day"])
    (codes,) = design_of(upgraded_design(saved)).values(columns, "nan").values()
    assert list(codes) == [-1, 1]
