"""The cross-check shares nothing with the fit, so a fault planted in glmkit shows."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import glmkit as gk
from glmkit.formula import design
from glmkit.inference import clusters, sandwich
from glmkit.model.classes import Binary
from glmkit.model.spec import ModelSpec


def after(monkeypatch, owner, name, spoil):
    original = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args, **options: spoil(original(*args, **options)))


@pytest.mark.parametrize(
    ("owner", "name", "spoil", "options", "quantity"),
    [
        (ModelSpec, "offsets", lambda found: {"main": np.exp(found["main"])}, {}, "coefficient"),
        (design, "_cells", lambda codes: (2 * codes) % 3, {}, "coefficient"),
        (Binary, "encode", lambda coded: coded._replace(y=1 - coded.y), {}, "coefficient"),
        (clusters, "square", lambda meat: 1.01 * meat, {"cluster": "id"}, "robust error"),
        (sandwich, "_adjusted", lambda scores: 1.01 * scores, {"cov": "HC3"}, "robust error"),
    ],
    ids=["offset", "coding", "event", "clusters", "HC3"],
)
def test_a_planted_fault_differs(mixed, monkeypatch, owner, name, spoil, options, quantity):
    def checked():
        fit = gk.glm(
            "h ~ x + g", mixed, "bernoulli", link="cloglog", exposure="k", event="p", **options
        )
        return fit.crosscheck()

    assert checked().ok
    after(monkeypatch, owner, name, spoil)
    result = checked()
    assert result.status == "differs" and f"differs in: {quantity}" in result.message


@pytest.mark.parametrize(
    "side",
    [
        "log(z) * relevel(g, 'b') + I(x > 0 & z < 3) + offset(x / 9)",
        "C(k, Helmert):scale(x) + I(g %in% c('a', 'c')) + ifelse(z > 2, z %% 1, 0)",
        "0 + `odd name` + bs(z, df = 4) + cr(x, df=3, constraints='center')",
        "I((x > 0) + (z > 2)) + pmin(x, median(x))",
    ],
)
def test_patsy_builds_the_matrix_from_the_raw_rows(mixed, side):
    data = mixed.assign(**{"odd name": mixed.h + "'); 1/0 #"}, x=mixed.x.mask(mixed.index == 5))
    result = gk.glm(f"count ~ {side}", data, "poisson", freq_weights=mixed.k - 1).crosscheck()
    assert result.ok and result.design == "patsy" and "lacks" not in result.message, result


def test_a_call_that_patsy_lacks_is_named(mixed):
    result = gk.glm(
        "count ~ ns(x, 3) + twice(z)", mixed, "poisson", env={"twice": lambda z: 2 * z}
    ).crosscheck()
    assert result.ok and "patsy lacks ns() and twice()" in result.message


def test_threads_leave_the_warnings_as_they_were(mixed):
    fit = gk.glm("count ~ x", mixed, "poisson")
    assert fit.crosscheck().ok
    before = list(warnings.filters)
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda _: fit.crosscheck().ok, range(12)))
    assert warnings.filters == before
