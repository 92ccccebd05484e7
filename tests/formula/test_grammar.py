"""What R has no say in: Python's spellings, names, scoring, limits and the wording of errors."""

import ast
import cProfile
import warnings
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import patsy
import pytest
from numpy.testing import assert_allclose

import glmkit as gk
from glmkit.model.frame import model_frame
from glmkit.model.options import Options

rng = np.random.default_rng(2)
DATA = pd.DataFrame(
    {
        **{name: rng.uniform(1, 3, 60) for name in "yxzw"},
        "k": np.resize([1, 2, 5, 7], 60),
        "g": np.resize(list("abc"), 60),
        "date": pd.date_range("2024-01-01", periods=60),
    }
)


@pytest.mark.parametrize(
    "term",
    [
        "I(10 * k // 3)",
        "I(2 * k % 3)",
        "C(g, Treatment(reference=-1))",
        "C(g, Sum(omit=-2))",
        "C(g, [[1, 0], [0, 2], [-1, -1]])",
        "C(g, ((1, 0), (0, 2), (-1, -1)))",
        "np.clip(x, None, 2)",
        "np.clip(x, 2, None)",
        "np.clip(x, a_min=1.5, a_max=2)",
    ],
)
def test_pythons_spellings_mean_what_they_mean_in_patsy(term):
    matrix = patsy.dmatrix(term, DATA)
    fit = gk.glm(f"y ~ {term}", DATA)
    assert list(fit.params.index) == matrix.design_info.column_names
    assert_allclose(fit.params, np.linalg.lstsq(matrix, DATA.y)[0])


@pytest.mark.parametrize("side", ["log(w) + `log(w)`", "`log(w)` + log(w)", "log(w) + . - w"])
def test_a_column_named_like_a_call_is_a_predictor_of_its_own(side, tmp_path):
    data = DATA[["y", "w"]].assign(**{"log(w)": DATA.z})
    fit = gk.glm(f"y ~ {side}", data)
    expected = np.linalg.lstsq(np.column_stack([np.ones(60), np.log(DATA.w), DATA.z]), DATA.y)[0]
    assert_allclose(fit.params[["Intercept", "log(w)", "`log(w)`"]], expected)
    fit.save(tmp_path / "model.json")
    assert_allclose(gk.load(tmp_path / "model.json").predict(data), fit.predict(data))
    assert list(fit.refit(". ~ . - `log(w)`").params.index) == ["Intercept", "log(w)"]


def test_the_response_is_told_from_a_predictor_by_meaning_and_not_by_name():
    data = DATA.assign(**{"log(y)": DATA.z})
    assert_allclose(gk.glm("log(y) ~ `log(y)`", data).params, gk.glm("log(y) ~ z", data).params)
    assert list(gk.glm('Q("y") ~ y + x', data).params.index) == ["Intercept", "x"]


def test_a_matrix_of_flags_is_numbers():
    matrix = np.column_stack([np.ones(60), DATA.x > 2, DATA.z > 2])
    fit = gk.glm("y ~ I(cbind(x, z) > 2)", DATA)
    assert_allclose(fit.params, np.linalg.lstsq(matrix, DATA.y)[0])


def test_bands_get_the_digits_that_tell_them_apart():
    data = DATA.assign(day=20240101 + np.arange(60) % 30)
    term = "cut(day, c(20240100, 20240110, 20240120, 20240125, Inf))"
    names = [name.removeprefix(term) for name in gk.glm(f"y ~ {term}", data).params.index[1:]]
    assert names == ["[T.(20240110,20240120]]", "[T.(20240120,20240125]]", "[T.(20240125,inf]]"]


@pytest.mark.parametrize("term", ["cut(x, 3)", "factor(g, labels=c('p', 'q', 'r'))"])
def test_learned_bands_and_levels_span_partitions_and_are_saved(term, tmp_path):
    data = DATA.sort_values(["g", "x"], ignore_index=True)
    expected = DATA.y.groupby(pd.cut(DATA.x, 3) if "cut" in term else DATA.g).transform("mean")
    gk.glm(f"y ~ {term}", dd.from_pandas(data, npartitions=3)).save(tmp_path / "model.json")
    assert_allclose(gk.load(tmp_path / "model.json").predict(DATA[-2:]), expected[-2:])


def test_labels_follow_the_order_of_a_categorical():
    data = DATA.assign(g=pd.Categorical(DATA.g, ["c", "unused", "a", "b"]))
    fit = gk.glm("y ~ 0 + factor(g, labels=c('C', 'A', 'B'))", data)
    assert_allclose(fit.params, DATA.groupby("g").y.mean()[["c", "a", "b"]])


def test_labels_are_refused_where_r_would_sort_the_levels_otherwise():
    with pytest.raises(gk.FormulaError, match="give its levels too"):
        gk.glm("y ~ factor(g, labels=1:3)", DATA.assign(g=DATA.g.replace("c", "C")))


@pytest.mark.parametrize(
    "term",
    [
        "cut(k, c(0, 2, 7))",
        "cut(k, 2)",
        "C(cut(k, c(0, 2, 7)), Treatment)",
        "I(cut(k, c(0, 2, 7), c('lo', 'hi')) == 'hi')",
        "factor(k, levels=c(1, 2, 5, 7))",
        "factor(k, labels=c('a', 'b', 'c', 'd'))",
        "C(k, levels=[1, 2, 5, 7]):x + x",
    ],
)
def test_a_value_outside_the_bands_or_levels_obeys_unseen(term):
    fit = gk.glm(f"y ~ {term}", DATA)
    new = pd.DataFrame({"k": [7, 99, 1, -5], "x": 2.0})
    high, reference = fit.predict(new.iloc[[0, 2]])
    assert_allclose(fit.predict(new, unseen="nan"), [high, np.nan, reference, np.nan])
    assert_allclose(fit.predict(new, unseen="reference"), [high, *[reference] * 3])
    assert fit.predict(new[1:2], unseen="nan").isna().all()
    with pytest.raises(gk.DataError, match=r"row 1, where column 'k' is 99.*unseen="):
        fit.predict(new)


def test_an_undefined_value_is_no_unseen_band():
    fit = gk.glm("y ~ cut(log(x), 2)", DATA)
    with pytest.raises(gk.DataError, match="not defined in row 0"):
        fit.predict({"x": [-1.0]}, unseen="reference")


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("y ~ C(1:3)", "made from one column"),
        ("y ~ factor('a')", "made from one column"),
        ("y ~ relevel(mean(x), 1)", "made from one column"),
        ("y ~ C(poly(x, 2))", "made from one column"),
        ("y ~ cut(2, 0:3)", "made from one column"),
        ("y ~ cr(x, df=2)", "at least 3"),
        ("y ~ bs(poly(x, 2))", "one column, not several"),
        ("y ~ cut(x, 1)", "at least 2"),
        ("y ~ cut(x, c(0, 2, 2, 9))", "distinct breaks"),
        ("y ~ cut(x, c(0, 2, 9), 'a')", "1 labels for 2 bands"),
        ("y ~ cut(x, z)", "only its first argument"),
        ("y ~ factor(g, labels=c('p', 'q'))", "2 labels for the 3 levels"),
        ("y ~ I(x > quantile(x, 50))", "between 0 and 1"),
        ("y ~ I(x > quantile(x, 0.5, type=1))", "type 7"),
        ("y ~ I(k %in% x)", "must be constants"),
        ("y ~ I(x:z)", "between two finite numbers"),
        ("y ~ C(g, Sum(1:2))", "one level"),
        ("y + z ~ x", r"I\(y \+ z\) for the sum, or cbind\(y, z\)"),
        ("y ~ 2 * x", r"I\(2 \* x\)"),
        ("y ~ -x", r"I\(-x\)"),
        ("y ~ (x + z)^1.5", "whole power"),
        ("y ~ (x)(z)", "operator.*is missing"),
        ("y ~ rms::rcs(x, 4)", "Did you mean 'rcs'"),
        ("y ~ ti(x)", r"Write s\(x\) \+ s\(z\)"),
        ("y ~ lag(x)", "other rows"),
        ("y ~ ln(x)", r"Write log\(x\)"),
        ("y ~ math.log1p(x)", "Did you mean 'log1p'"),
        ("y ~ np.std(x)", r"Write sd\(x\)"),
        ("y ~ x + g | z + log(w)", r'keep y ~ x \+ g as.*dispersion="~ z \+ log\(w\)"'),
        ("y ~ x | 1", 'zero_inflation="~ 1" or hurdle="~ 1"'),
        ("y ~ x + (1 | k + x)", "Crossed groups each get a term"),
    ],
)
def test_a_mistake_is_explained(formula, words):
    with pytest.raises(gk.FormulaError, match=words):
        gk.glm(formula, DATA)


def test_odd_escapes_and_weekdays_raise_no_warning():
    data = DATA.assign(g=DATA.g.replace("a", "\\d\t\u01ff"))
    with warnings.catch_warnings(action="error"):
        fit = gk.glm(r"y ~ I(g == '\d\t\777') + weekday(date)", data)
    matrix = np.column_stack([np.ones(60), DATA.g == "a", np.arange(60) % 7 + 1])
    assert_allclose(fit.params, np.linalg.lstsq(matrix, DATA.y)[0])


def test_a_dot_is_within_the_limit_on_terms():
    with pytest.raises(gk.LimitError, match="10,000 terms"):
        gk.glm("v0 ~ .", pd.DataFrame(np.zeros((2, 10_002))).add_prefix("v"))


@pytest.mark.parametrize("term", ["I(k %in% 1:1e9)", "cut(x, 1e9)", "cut(x, seq(0, 9, 1e-9))"])
def test_a_vast_range_is_refused(term):
    with pytest.raises(gk.LimitError):
        gk.glm(f"y ~ {term}", DATA)


def test_the_deepest_expression_within_the_limits_is_evaluated():
    fit = gk.glm("y ~ " + "abs(" * 40 + "x" + " + x" * 150 + ")" * 40, DATA)
    assert_allclose(fit.params * [1, 151], gk.glm("y ~ x", DATA).params)


def test_only_one_module_uses_what_patsy_does_not_export():
    for path in Path(gk.__file__).parent.rglob("*.py"):
        if path.name == "patsy_internals.py":
            continue
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom):
                assert not node.module.startswith("patsy"), path
            elif isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "patsy":
                assert node.attr in patsy.__all__, path


@pytest.mark.parametrize(
    ("term", "advice"),
    [
        ("max(x, 2)", r"Write pmax\(\)"),
        ("min(2, x)", r"Write pmin\(\)"),
        ("sum(x)", r"I\(a \+ b\)"),
        ("as.numeric(factor(g))", r"factor\(g\) has labels that are not numbers"),
        ("as.integer(cut(x, 3))", "labels=FALSE"),
        ("year(k)", "column 'k' holds numbers.*Excel"),
        ("I(date > k)", "column 'k' holds numbers.*Excel"),
        ("I('1' == k)", "column 'k' holds numbers.*Leave out the quotes"),
        ("I(g %in% 1:2)", "column 'g' holds labels.*such as 'a'"),
        ("I(labelled == 1)", "column 'labelled' holds labels.*labels replace the codes"),
        ("I(g == c('a', 'b'))", "column 'g' is compared with a list. Write x %in%"),
        ("I(k != 1:2)", "column 'k' is compared with a list"),
    ],
)
def test_a_term_of_the_wrong_kind_is_told_its_fix(term, advice):
    with pytest.raises(gk.FormulaError, match=advice):
        gk.glm(f"y ~ {term}", DATA.assign(labelled=DATA.g.astype("category")))


@pytest.mark.parametrize("side", ["~ k", "~ x + log(k)", "~ x:k"])
@pytest.mark.parametrize("option", ["dispersion", "zero_inflation", "hurdle"])
def test_the_response_cannot_explain_another_part(option, side):
    with pytest.raises(gk.FormulaError, match="the response 'k' cannot explain"):
        gk.glm("k ~ x", DATA, "negative_binomial", **{option: side})


def calls_to_design(count):
    """How many Python and C functions are called from a formula's text to its matrix."""
    data = pd.DataFrame(rng.normal(size=(4, count + 1))).add_prefix("v")
    formula = "v0 ~ " + " + ".join(data.columns[1:])
    options = Options("gaussian")
    with cProfile.Profile() as profile:
        frame = model_frame(formula, data, options.likelihood(), options)
        assert frame.rows.sum(lambda rows: len(rows.y)) == 4
    return sum(entry.callcount for entry in profile.getstats())


def test_work_grows_linearly_with_the_terms():
    assert calls_to_design(2400) < 4.2 * calls_to_design(600)
