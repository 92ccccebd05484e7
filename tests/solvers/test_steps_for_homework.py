"""The coefficients of each step are those that a student gets by hand."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import glmkit as gk

DATA = pd.DataFrame({"x": [1.0, -2.0, 0.5, 3.0], "y": [1, 0, 0, 1]}, list("abcd"))
X = np.column_stack([np.ones(4), DATA.x])


@pytest.mark.parametrize(
    ("method", "batches"), [("gradient", [[0, 1, 2, 3]]), ("sgd", [[0], [1], [2], [3]])]
)
def test_a_given_step_runs_the_rule_as_written_on_the_rows_in_order(method, batches):
    options = {"step": 0.1, "start": [0, 0], "max_iter": 2, "shuffle": False}
    options |= {"batch_size": 1} if method == "sgd" else {}
    with pytest.warns(gk.GlmkitWarning):
        fit = gk.glm("y ~ x", DATA, "bernoulli", method=method, **options)
    expected = [np.zeros(2)]
    for rows in 2 * batches:
        residuals = DATA.y.to_numpy()[rows] - expit(X[rows] @ expected[-1])
        expected.append(expected[-1] + 0.1 * residuals @ X[rows])
    assert_allclose(fit.steps, expected, atol=1e-15)
    assert_allclose(fit.steps.iloc[-1], fit.params)


def test_a_perceptron_keeps_each_update_and_the_row_that_caused_it():
    fit = gk.perceptron("y ~ x", DATA, learning_rate=0.5)
    assert fit.steps.index.get_level_values("row")[1:3].tolist() == ["a", "c"]
    assert_allclose(fit.steps.iloc[:3], [[0, 0], [0.5, 0.5], [0, 0.25]])
    shuffled = gk.perceptron("y ~ x", DATA, shuffle=True, seed=3)
    for each in (fit, shuffled):
        assert len(each.steps) == each.n_updates + 1
        assert_allclose(each.steps.iloc[-1], each.params)


def test_a_perceptron_has_r_and_b():
    fit = gk.perceptron("y ~ x", DATA)
    # The rows at 0.5 and 1 bind: a + b/2 = −1 and a + b = 1.
    assert_allclose([fit.radius, fit.separator_norm], [np.hypot(1, 3), np.hypot(-3, 4)])
    assert_allclose(fit.mistake_bound, 250)


def test_irls_says_that_it_keeps_no_steps():
    with pytest.raises(gk.GlmkitError, match="keep the coefficients"):
        _ = gk.glm("y ~ x", DATA).steps
