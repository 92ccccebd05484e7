import copy
import hashlib
import json
import os
import pickle
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from models_of_mixed import MODELS, fit_to
from numpy.testing import assert_allclose

import glmkit as gk

KEPT = Path(__file__).parent / "version-1"
SPECIAL = {
    "separated": lambda d: gk.glm("I(yes * (g != 'c')) ~ x + g", d, "bernoulli"),
    "aliased": lambda d: gk.glm(
        "amount ~ x + I(2 * x) + I((z + 2000)^2) + z + cr(x, df=3, constraints='center')", d
    ),
    "softmax_separated": lambda d: gk.glm("g ~ I(g == 'a') + x", d, "multinomial"),
    "poisson_limit": lambda d: gk.glm("k ~ x + cut(z, c(0, 2, Inf))", d, "negative_binomial"),
    "firth": lambda d: gk.glm(
        "h ~ I(x - mean(x)) + g", d, "bernoulli", firth=True, event="p", reference={"g": "b"}
    ),
    "perceptron": lambda d: gk.perceptron("I(x > 0.5) ~ x + g", d),
    "separator": lambda d: gk.linear_separator("h ~ x + z", d, soft=True),
    "lad": lambda d: gk.lad("amount ~ x + g", d),
    "arrays": lambda d: gk.glm_fit(d[["x", "z"]], d["count"], "poisson"),
    "no_excess_zeros": lambda d: gk.glm("k ~ x", d, "poisson", zero_inflation="~ 1"),
    "tweedie_limit": lambda d: gk.glm("count ~ x + g", d, "tweedie"),
    "lasso": lambda d: gk.glm(
        "yes ~ x + z + g", d, "bernoulli", penalty=gk.ElasticNet([0.1, 0.02, 0.004], 1, folds="k")
    ),
    "softmax_ridge": lambda d: gk.glm(
        "label ~ x + g", d, "multinomial", penalty=gk.ElasticNet(0.1, 0, False, unpenalized=["x"])
    ),
    "hurdle_net": lambda d: gk.glm(
        "zeros ~ x + g", d, "poisson", hurdle="~ z", penalty=gk.ElasticNet(0.02)
    ),
}


def make(kind, data):
    with warnings.catch_warnings(action="ignore", category=gk.GlmkitWarning):
        return SPECIAL[kind](data) if kind in SPECIAL else fit_to(data, kind)


def predictions(fit, data):
    has_clustered_effects = fit.formula == MODELS["poisson+absorbed"][0]  # and so no intervals
    return (
        fit.predict(data, interval="confidence")
        if "std_error" in fit.table() and not has_clustered_effects
        else fit.predict(data, scale="link")
    )


@pytest.mark.filterwarnings("ignore::glmkit.SeparationWarning")
@pytest.mark.parametrize("kind", [*MODELS, *SPECIAL], ids=str)
def test_a_saved_model_is_the_same_model(mixed, kind, tmp_path):
    fit = make(kind, mixed)
    fit.save(tmp_path / "model.json")
    loaded = gk.load(tmp_path / "model.json")
    for other in (
        loaded,
        pickle.loads(pickle.dumps(fit)),
        copy.deepcopy(fit),
        gk.load(tmp_path / "model.json", data=mixed),
    ):
        assert type(other) is type(fit) and str(other) == str(fit)
        assert_allclose(other.table(), fit.table(), rtol=1e-9)
        assert_allclose(predictions(other, mixed), predictions(fit, mixed), rtol=1e-9)
    loaded.save(tmp_path / "again.json")
    assert (tmp_path / "again.json").read_text() == (tmp_path / "model.json").read_text()


@pytest.mark.filterwarnings("ignore::glmkit.SeparationWarning")
@pytest.mark.parametrize(
    "path",
    sorted(KEPT.parent.glob("version-*/*.json")),
    ids=lambda path: f"{path.parent.name}-{path.stem}",
)
def test_files_of_every_version_still_open(path):
    """Never regenerate these: they stand for the files that users hold."""
    fit, expected = gk.load(path), np.load(path.with_name("expected.npz"))
    assert_allclose(fit.table(), expected[f"{path.stem}.table"], rtol=1e-9)
    assert_allclose(
        predictions(fit, pd.read_csv(path.with_name("rows.csv"))),
        expected[f"{path.stem}.predictions"],
        rtol=1e-9,
    )


@pytest.mark.filterwarnings("ignore::glmkit.GlmkitWarning")
@pytest.mark.parametrize("path", sorted(KEPT.glob("*.json")), ids=lambda path: path.stem)
def test_files_of_version_one_keep_all_that_they_hold(mixed, path, tmp_path):
    fit, old = gk.load(path), json.loads(path.read_text())["model"]["fit"]
    assert len(fit._state.findings) == len(old["notes"])
    for finding, (_, note) in zip(fit._state.findings, old["notes"], strict=True):
        assert note in str(finding)
    for name, value in old["statistics"].items():
        assert str(fit._state.statistics[name]) == str(value)
    fit.save(tmp_path / "again.json")
    again = gk.load(tmp_path / "again.json")
    assert str(again) == str(fit) and predictions(again, mixed).equals(predictions(fit, mixed))
    if hasattr(fit, "refit"):
        assert fit.refit(data=mixed).params.index.equals(fit.params.index)


def as_saved_by_a_subclass(stem, folder):
    """Version 1 kept only the name of a family of the user's."""
    document = json.loads((KEPT / f"{stem}.json").read_text())
    document["model"]["family"] = {"name": "Own", "built_in": False, "parameters": {}}
    (folder / "own.json").write_text(sealed(document))
    return folder / "own.json"


@pytest.mark.parametrize("parent", [gk.Beta, gk.NegativeBinomial, gk.Dirichlet, gk.Tweedie])
def test_version_one_files_of_a_subclass_open(mixed, parent, tmp_path):
    own, path = type("Own", (parent,), {}), as_saved_by_a_subclass(parent.name, tmp_path)
    if parent is gk.Tweedie:
        with pytest.raises(gk.GlmkitError, match="pass an instance"):
            gk.load(path, env={"Own": own})
        own = own(1.4)
    fit, plain = gk.load(path, env={"Own": own}), gk.load(KEPT / f"{parent.name}.json")
    assert predictions(fit, mixed).equals(predictions(plain, mixed)) and "Own" in str(fit)


def test_a_fresh_process_predicts_the_same(mixed, tmp_path):
    fit = make("gamma", mixed)
    fit.save(tmp_path / "model.json")
    code = (
        "import glmkit, sys; print(glmkit.load(sys.argv[1]).predict({'x': [0.3], 'g': ['b'], 'z': "
        "[2]})[0])"
    )
    printed = subprocess.check_output([sys.executable, "-c", code, tmp_path / "model.json"])
    assert float(printed) == fit.predict({"x": [0.3], "g": ["b"], "z": [2]})[0]


def test_what_needs_rows_says_so(mixed, tmp_path):
    fit = gk.glm("count ~ twice(x)", mixed, "poisson", env={"twice": lambda x: 2 * x})
    fit.save(path := tmp_path / "model.json")
    assert path.stat().st_size < 3000
    with pytest.raises(gk.GlmkitError, match=r"env=\{'twice': twice\}"):
        gk.load(path)
    env = {"twice": lambda x: 2 * x}
    with pytest.raises(gk.GlmkitError, match="data="):
        gk.load(path, env=env).anova()
    with pytest.raises(gk.DataError, match="not the 240 rows"):
        gk.load(path, env=env, data=mixed.assign(x=mixed.z))
    assert_allclose(gk.load(path, env=env, data=mixed).anova(), fit.anova())
    gk.load(path, env=env).report(tmp_path / "report.html")
    assert "loaded without its rows" in (tmp_path / "report.html").read_text(encoding="utf-8")


def with_code(text):
    document = json.loads(text.replace('"text":"x"', '"text":"eval(x)"'))
    return sealed(document)


def sealed(document):
    document["sha256"] = hashlib.sha256(
        json.dumps(document["model"], sort_keys=True, separators=(",", ":")).encode()
    ).hexdigest()
    return json.dumps(document)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda text: text[:-40], "truncated"),
        (lambda text: text.replace('"nobs":240', '"nobs":241'), "edited"),
        (lambda text: text.replace('"version": ', '"version": 9'), "newer glmkit"),
        (lambda text: "[]", "not a model"),
        (with_code, "not allowed"),
    ],
)
def test_a_spoilt_file_is_refused(mixed, tmp_path, spoil, words):
    gk.glm("amount ~ x", mixed).save(path := tmp_path / "model.json")
    path.write_text(spoil(path.read_text()))
    with pytest.raises(gk.GlmkitError, match=words):
        gk.load(path)


@pytest.mark.parametrize("method", ["save", "report"])
def test_a_failed_write_leaves_the_old_file_whole(doctors, tmp_path, monkeypatch, method):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    (path := tmp_path / "old").write_text("precious")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(gk.GlmkitError, match="No space"):
        getattr(gk.glm("deaths ~ 1", doctors), method)(path)
    assert path.read_text() == "precious" and list(tmp_path.iterdir()) == [path]
