import pytest

import glmkit as gk


@pytest.mark.parametrize(
    ("formula", "family", "link"),
    [("food ~ income", "inverse_gaussian", None), ("food ~ income", "gamma", "identity")],
)
def test_the_search_steps_back_from_invalid_means(formula, family, link):
    penalty = gk.ElasticNet(1e-6, l1_ratio=1)
    fit = gk.glm(formula, gk.datasets.load("engel"), family, link=link, penalty=penalty)
    assert fit.converged and fit.crosscheck().status == "agrees"


def test_a_reference_with_no_valid_start_fails_and_does_not_differ(mixed):
    fit = gk.glm("amount ~ 0 + z + k", mixed, "gamma", penalty=gk.ElasticNet(0.01, unpenalized="z"))
    assert fit.crosscheck().status == "failed"
