from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import assume, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import linprog

import glmkit as gk


@given(st.integers(0, 10**6), st.integers(1, 4), st.booleans())
def test_the_perceptron_keeps_to_its_bound_and_to_the_textbook(seed, width, intercept):
    rng = np.random.default_rng(seed)
    matrix = np.column_stack([np.ones(60)] * intercept + list(rng.normal(size=(width, 60))))
    truth = rng.normal(size=matrix.shape[1])
    matrix = matrix[np.abs(matrix @ truth) > 0.1 * np.linalg.norm(truth)]
    y = np.sign(matrix @ truth)
    assume(len(set(y)) == 2)
    data = pd.DataFrame(matrix[:, int(intercept) :]).add_prefix("x").assign(y=y)
    fit = gk.perceptron("y ~ ." + " - 1" * (not intercept), data, learning_rate=0.5)
    weights, updates = np.zeros(len(truth)), 0
    while (y * (matrix @ weights) <= 0).any():
        for row, label in zip(matrix, y, strict=True):
            if label * row @ weights <= 0:
                weights, updates = weights + 0.5 * label * row, updates + 1
    witness = (matrix**2).sum(axis=1).max() * truth @ truth / np.abs(matrix @ truth).min() ** 2
    assert fit.converged and fit.n_updates == updates <= fit.mistake_bound * (
        1 + 1e-9
    ) <= witness * (1 + 1e-6)
    assert_allclose(fit.params, weights, atol=1e-12)
    assert (fit.predict(data) == y).all()


def test_the_bound_has_its_closed_form():
    # The shortest weights with w·0.5 ≥ 1 are 2, and the longest row is 3.
    assert_allclose(
        gk.perceptron("y ~ x - 1", {"x": [-3, -1, 0.5, 2], "y": list("aabb")}).mistake_bound, 36
    )


def test_on_overlapping_classes_the_perceptron_keeps_its_best(iris):
    data = iris[iris.species != "setosa"]
    with pytest.warns(gk.ConvergenceWarning, match="best weights"):
        fit = gk.perceptron("species ~ petal_width", data, max_updates=3000)
    best = min(
        ((data.petal_width > cut) != (data.species == "virginica")).mean()
        for cut in data.petal_width
    )
    assert not fit.converged and fit.n_updates == 3000 and fit.mistake_bound == np.inf
    assert_allclose(fit.loss("zero_one"), best)
    assert list(fit.table()) == ["estimate"] and not hasattr(fit, "bse")


def test_the_separator_gives_every_row_a_margin_of_one():
    x = np.random.default_rng(0).normal(size=(5000, 3)) * [1, 1e-4, 1e5] + [0, 0, 1e7]
    y = np.where(x[:, 0] + 1e4 * x[:, 1] > 0.3, 1, -1)
    fit = gk.linear_separator("y ~ .", pd.DataFrame(x).add_prefix("x").assign(y=y))
    assert (y * fit.predict(scale="link")).min() == pytest.approx(1, abs=1e-4)


def test_the_soft_separator_minimises_the_violations(iris):
    data = iris[iris.species != "setosa"]
    with pytest.raises(gk.DataError, match="not linearly separable"):
        gk.linear_separator("species ~ sepal_length + petal_width", data)
    fit, y = (
        gk.linear_separator("species ~ sepal_length + petal_width", data, soft=True),
        np.where(data.species == "virginica", 1, -1),
    )
    signed = np.column_stack([np.ones(100), data.sepal_length, data.petal_width]) * y[:, None]
    primal = linprog(
        np.r_[0, 0, 0, np.ones(100)],
        -np.c_[signed, np.eye(100)],
        -np.ones(100),
        bounds=[(None, None)] * 3 + [(0, None)] * 100,
    )
    assert_allclose(np.maximum(1 - y * fit.predict(scale="link"), 0).sum(), primal.fun)


@given(st.integers(0, 10**6), st.integers(-12, 12), st.sampled_from([0, 1e3, 1e12]))
def test_lad_is_the_best_line_through_two_points(seed, power, outlier):
    x, y = np.random.default_rng(seed).normal(size=(2, 11))
    y[0] += outlier
    lines = [np.polyfit(x[list(pair)], y[list(pair)], 1) for pair in combinations(range(1, 11), 2)]
    fit = gk.lad("y ~ x", {"x": x, "y": y * 10.0**power})

    def loss(line):  # less the first row's constant, which would drown the others
        fitted = np.polyval(line, x)
        return np.abs(y - fitted)[1:].sum() + (-fitted[0] if outlier else abs(y[0] - fitted[0]))

    assert (
        loss(fit.params.to_numpy()[::-1] / 10.0**power) <= min(map(loss, lines)) + 1e-7
        or abs(fit.fittedvalues[0] / 10.0**power) > outlier / 2 > 0
    )


def test_lad_agrees_with_statsmodels(engel):
    fit, theirs = (
        gk.lad("food ~ income", engel),
        smf.quantreg("food ~ income", engel).fit(p_tol=1e-10),
    )
    assert_allclose([fit.params, fit.bse], [theirs.params, theirs.bse], rtol=1e-5)
    assert fit.crosscheck().ok
