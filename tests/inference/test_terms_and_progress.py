"""drop1's AIC, warnings that go by term, notes, and the progress of long inference."""

import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest
import tqdm
from numpy.testing import assert_allclose

import glmkit as gk
from glmkit.inference import anova, reliability


@pytest.mark.parametrize(
    ("formula", "family", "expected"),
    [  # R's drop1(), and for the last AIC() of each glm.nb()
        ("deaths ~ smoker + age + offset(log(person_years))", "poisson", [89.057461, 965.044126]),
        ("log(deaths) ~ smoker + age", "gaussian", [41.026003, 31.628704]),
        ("deaths ~ smoker + age", "negative_binomial", [113.902963, 101.621462]),
    ],
)
@pytest.mark.filterwarnings("ignore:The counts show no overdispersion")
def test_drop1_has_rs_aic(doctors, formula, family, expected):
    assert_allclose(gk.glm(formula, doctors, family).drop1().aic, expected, rtol=1e-7)


@pytest.mark.parametrize(
    ("response", "family", "options", "fits"),
    [
        ("amount", "gamma", {"link": "log"}, 2),
        ("grade", "ordinal", {}, 2),
        ("cost", "tweedie", {}, 2),
        ("sparse", "negative_binomial", {"hurdle": "~ 1"}, 2),
        ("spread", "negative_binomial", {}, 4),  # its tests hold θ
    ],
)
def test_drop1_fits_each_smaller_model_once(mixed, monkeypatch, response, family, options, fits):
    fit, calls, solve = (
        gk.glm(f"{response} ~ x + g", mixed, family, **options),
        [],
        anova.solve_submodel,
    )
    monkeypatch.setattr(anova, "solve_submodel", lambda *args: calls.append(1) or solve(*args))
    assert_allclose(fit.drop1().aic, [fit.refit(f". ~ . - {term}").aic for term in "xg"])
    assert len(calls) == fits


@pytest.mark.parametrize("options", [{"cov": "HC1"}, {"firth": True}, {"family": "quasipoisson"}])
def test_drop1_has_no_aic_without_a_trusted_likelihood(mixed, options):
    table = gk.glm("count ~ x", mixed, **{"family": "poisson", **options}).drop1()
    assert "aic" not in table and "There is no AIC" in table.notes[1]


@pytest.mark.parametrize("work", [1, 10**7])
def test_one_treated_cluster_is_named_among_many_dummies(monkeypatch, work):
    monkeypatch.setattr(reliability, "_MOST_WORK", work)
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"s": rng.integers(0, 50, 5000), "t": rng.integers(0, 10, 5000)})
    data = data.assign(d=1.0 * ((data.s == 7) & (data.t > 5)), y=rng.normal(size=5000))
    with pytest.warns(gk.GlmkitWarning) as caught:
        gk.glm("y ~ C(s) + C(t) + d", data, cluster="s")
    assert any("more) and d rests on one or two clusters" in str(w.message) for w in caught)


@pytest.mark.parametrize(
    ("formula", "options", "is_held"),
    [
        ("count ~ x", {"exposure": "z"}, True),
        ("count ~ x", {"offset": "z"}, True),
        ("count ~ x + offset(log(z))", {}, True),
        ("count ~ x", {}, False),
    ],
)
def test_marginal_effects_note_a_held_offset(mixed, formula, options, is_held):
    fit = gk.glm(formula, mixed, "poisson", **options)
    table = fit.marginal_effects()
    assert ("Each row's offset and exposure are held fixed." in table.notes) == is_held
    assert_allclose(table.estimate, fit.params["x"] * mixed["count"].mean())


def test_long_inference_counts_its_steps(mixed, monkeypatch, capsys):
    fit = gk.glm("amount ~ C(level)", mixed.assign(level=mixed.id % 8))
    many = pd.DataFrame({"level": np.arange(9000) % 8})
    expected = fit.predict(many[:8], interval="prediction")
    draw = partial(tqdm.tqdm, mininterval=0)
    monkeypatch.setattr(tqdm, "tqdm", lambda **options: draw(**options | {"delay": 0}))
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    found = fit.predict(many, interval="prediction")
    fit.contrasts("level", adjust="tukey")
    fit.conf_int(method="profile")
    shown = capsys.readouterr().err
    for title, count in (("Predicting", 3), ("Tukey's adjustment", 2), ("Profiling", 8)):
        assert all(f"{title}, {k + 1} of {count}" in shown for k in range(count))
    assert found.index.equals(many.index)
    assert_allclose(found, expected.iloc[many.level])
