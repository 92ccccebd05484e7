import tracemalloc

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from models_of_mixed import every_family, every_plain_family, fit_to
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_info, threadpool_limits

import glmkit as gk
from glmkit.formula.design import Design
from glmkit.linalg.blocks import MemoryBlocks

seeds = st.integers(0, 2**32 - 1)
models = st.sampled_from(
    [
        ("yes", "bernoulli", "cloglog"),
        ("count", "poisson", "log"),
        ("amount", "gamma", "inverse"),
        ("amount", "gaussian", "log"),
        ("label", "multinomial", None),
        ("spread", "negative_binomial", None),
    ]
)


def fit(model, data, terms="ns(x, 2) + scale(z) + g", **options):
    return gk.glm(f"{model[0]} ~ {terms}", data, model[1], link=model[2], **options)


@given(model=models, seed=seeds)
def test_row_order_does_not_matter(mixed, model, seed):
    assert_allclose(
        fit(model, mixed.sample(frac=1, random_state=seed)).table(),
        fit(model, mixed).table(),
        rtol=1e-7,
    )


@given(model=models, power=st.integers(-60, 60))
def test_rescaling_a_column_rescales_its_coefficient(mixed, model, power):
    plain, scaled = (
        fit(model, mixed.assign(x=mixed.x * unit), "x + z") for unit in (1.0, 10.0**power)
    )
    assert_allclose(scaled.params.loc["x"] * 10.0**power, plain.params.loc["x"], rtol=1e-7)
    assert_allclose(scaled.tvalues, plain.tvalues, rtol=1e-7)


@given(model=models, seed=seeds)
def test_a_frequency_weight_is_a_repeated_row(mixed, model, seed):
    times = np.random.default_rng(seed).integers(0, 4, len(mixed))
    cov = ["model", "HC1", "HC3"][seed % 3]
    weighted, repeated = (
        fit(model, mixed, freq_weights=times, cov=cov),
        fit(model, mixed.loc[mixed.index.repeat(times)], cov=cov),
    )
    assert_allclose(weighted.table(), repeated.table(), rtol=1e-6)
    assert_allclose([weighted.bic, weighted.null_deviance], [repeated.bic, repeated.null_deviance])


@given(
    power=st.integers(-40, 40),
    link=st.sampled_from(["identity", "log", "inverse"]),
    family=st.sampled_from(["gaussian", "gamma", "inverse_gaussian"]),
)
def test_the_scale_of_the_response_and_weights_does_not_matter(mixed, power, link, family):
    model, unit = ("amount", family, link), 10.0**power
    scaled = fit(model, mixed.assign(amount=mixed.amount * unit), "x + g", weights=mixed.z / unit)
    assert_allclose(
        scaled.tvalues[1:], fit(model, mixed, "x + g", weights="z").tvalues[1:], rtol=1e-7
    )


@every_family
def test_blocks_and_threads_do_not_change_the_answer(mixed, family, monkeypatch):
    whole, limits = fit_to(mixed, family), threadpool_info()
    monkeypatch.setattr(Design, "block_size", lambda self: 37)
    threaded = fit_to(mixed, family)
    with threadpool_limits(1):
        alone = fit_to(mixed, family)
    assert_allclose(threaded.table(), whole.table(), rtol=1e-7)
    assert threaded.table().equals(alone.table())
    assert [lib["num_threads"] for lib in threadpool_info()[: len(limits)]] == [
        lib["num_threads"] for lib in limits
    ]


def test_an_interrupt_gives_blas_its_threads_back():
    class Interrupting:
        def merge(self, other):
            raise KeyboardInterrupt

    before = threadpool_info()
    with pytest.raises(KeyboardInterrupt) as kept:  # as a notebook keeps its traceback
        MemoryBlocks(range(20)).sum(lambda block: Interrupting())
    assert kept.traceback and threadpool_info() == before


def many_levels(rows, levels):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {"x": rng.normal(size=rows), "g": pd.Categorical(rng.integers(levels, size=rows))}
    )
    return data.assign(
        y=rng.poisson(np.exp(1 + 0.2 * data.x + 0.3 * np.sin(data.g.cat.codes.astype(float))))
    )


def test_eliminating_a_large_factor_gives_statsmodels_answer():
    data = many_levels(3000, 130)
    ours, theirs = (
        gk.glm("y ~ x + g", data, "poisson"),
        smf.glm("y ~ x + g", data, family=sm.families.Poisson()).fit(tol=1e-13),
    )
    assert_allclose(ours.params, theirs.params, atol=1e-9)
    assert_allclose(ours.cov_params(), theirs.cov_params(), rtol=1e-5, atol=1e-12)


def test_a_start_from_a_sample_leads_to_the_same_optimum():
    data = many_levels(250_000, 9)
    fit = gk.glm("y ~ g + x", data, "poisson")
    residuals = data.y - fit.fittedvalues
    assert_allclose(
        [*residuals.groupby(data.g, observed=True).sum(), residuals @ data.x], 0, atol=1e-6
    )


def test_a_factor_models_matrix_is_never_formed():
    data = many_levels(200_000, 400)
    tracemalloc.start()
    fit = gk.glm("y ~ g + x", data, "poisson", cov="HC3")
    fit.predict(data, interval="confidence"), fit.influence(), fit.marginal_effects("x")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.1 * 200_000 * 401 * 8


@every_plain_family
@pytest.mark.parametrize("method", ["gradient", "sgd"])
def test_gradient_methods_reach_the_irls_answer_untuned(mixed, family, method):
    data = mixed.assign(x=1000 + 50 * mixed.x)
    exact, fit = fit_to(data, family), fit_to(data, family, method=method, seed=1)
    assert fit.converged and len(fit.history) == fit.n_iter + 1
    assert_allclose(fit.deviance, exact.deviance, rtol=0.02)
    if method == "gradient":
        assert_allclose(fit.params, exact.params, rtol=1e-3)


def test_a_given_step_runs_the_textbook_rule(mixed):
    matrix, theta = np.column_stack([np.ones(len(mixed)), mixed.x]), np.zeros(2)
    for _ in range(3):
        theta += 0.001 * matrix.T @ (mixed.yes - 1 / (1 + np.exp(-matrix @ theta)))
    with pytest.warns(gk.ConvergenceWarning):
        fit = gk.glm(
            "yes ~ x", mixed, "bernoulli", method="gradient", step=0.001, max_iter=3, start=[0, 0]
        )
    assert_allclose(fit.params, theta)
    assert "did not converge" in fit.table().notes[-1]


def test_sgd_takes_one_row_at_a_time_and_follows_its_seed(mixed):
    first, again, other = (
        gk.glm("yes ~ x", mixed, "bernoulli", method="sgd", batch_size=1, seed=seed)
        for seed in (1, 1, 2)
    )
    assert first.params.equals(again.params) and not first.params.equals(other.params)
    assert_allclose(first.deviance, gk.glm("yes ~ x", mixed, "bernoulli").deviance, rtol=1e-3)
