import json
from pathlib import Path

import numpy as np
import pandas as pd
import patsy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import glmkit as gk
from glmkit.linalg.rows import Rows
from glmkit.model.frame import model_frame
from glmkit.model.options import Options

rng = np.random.default_rng(1)
DATA = pd.DataFrame(
    {
        **{name: rng.uniform(1, 3, 90) for name in "yxz"},
        **{
            name: rng.permutation(np.resize(list(levels), 90))
            for name, levels in {"a": "pq", "b": "rst", "m": "ABCDEFGHI"}.items()
        },
        "k": np.resize([1, 2, 5], 90),
        "flag": rng.random(90) < 0.5,
    }
)
ATOMS = [
    *[
        "x",
        "z",
        "a",
        "b",
        "m",
        "flag",
        "C(k)",
        "np.log(x)",
        "I(x**2)",
        "center(z)",
        "standardize(x)",
        "I(x>2)",
        "bs(x,df=4)",
        "cr(z,df=3)",
    ],
    *[
        "C(b, Sum)",
        "C(m, Helmert)",
        "C(k, Poly)",
        "C(b, Diff)",
        "C(m, Treatment('C'))",
        "C(b, levels=['t', 'r', 's'])",
    ],
    *["cc(x, df=3, constraints='center')", "te(cr(x, df=3), cr(z, df=3), constraints='center')"],
]
sides = st.recursive(
    st.sampled_from(ATOMS),
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from("++*:/-"), inner)
        | st.builds("({} + {})**2".format, inner, inner)
    ),
    max_leaves=4,
)


def design_of(formula, data=DATA, **request):
    options = Options(**request)
    frame = model_frame(formula, data, options.likelihood(), options)
    matrix = Rows.stack(frame.rows.sum(lambda block: [block])).matrices["main"]
    return frame.spec.design, matrix, frame.spec.design.basis.to_sparse(matrix).toarray()


@settings(max_examples=150)
@given(sides, st.sampled_from(["", " - 1", " + 0"]))
def test_the_design_matrix_is_patsys(side, intercept):
    theirs = (
        patsy.dmatrix(side + intercept, DATA)
        if patsy.ModelDesc.from_formula(side + intercept).rhs_termlist
        else None
    )
    design, coded, ours = design_of(f"y ~ {side}{intercept}")
    if theirs is None:
        assert not design.names
        return
    assert list(design.names) == theirs.design_info.column_names
    assert_allclose(ours, theirs, atol=1e-10)
    weights, coef, basis = DATA.y.to_numpy() - 2, np.linspace(-1, 1, ours.shape[1]), design.basis
    square = np.add.outer(coef, coef)
    assert_allclose(coded.dot(basis.expand(coef)), theirs @ coef, atol=1e-9)
    assert_allclose(basis.reduce(coded.tdot(weights)), theirs.T @ weights, atol=1e-9)
    assert_allclose(
        basis.reduce_square(coded.gram(weights).matrix()), theirs.T * weights @ theirs, atol=1e-7
    )
    assert_allclose(
        coded.quadratic(basis.expand(basis.expand(square).T)),
        (theirs @ square * theirs).sum(axis=1),
        atol=1e-6,
    )


@pytest.mark.parametrize(
    ("typed", "plain"),
    [
        ("(x + z + a)^2", "(x + z + a)**2"),
        ("a + x %in% a", "a + x:a"),
        ("I(-x^2) + I(2^-z)", "I(-x**2) + I(2**-z)"),
        ("I(x > 2 & z < 2 | !flag)", "I(((x > 2) & (z < 2)) | ~flag)"),
        ("I(b %in% c('r', 't')) + I(k %in% 1:2)", "I(b != 's') + I(k < 5)"),
        ("factor(k) + log(x, 2) + `z`", "C(k) + np.log2(x) + z"),
        ("relevel(b, ref = 's')", "C(b, Treatment('s'))"),
        ("ifelse(a == 'p', x, 0) + pmin(z, 2)", "np.where(a == 'p', x, 0) + np.minimum(z, 2)"),
        ("I(x - mean(x)) + scale(z)", "center(x) + standardize(z, ddof=1)"),
        ("poly(x, 2, raw = TRUE)", "x + I(x**2)"),
        ("cut(x, c(0, 2, Inf))", "I(x > 2)"),
        (". - m - k - flag", "x + z + a + b"),
    ],
)
def test_r_syntax_means_what_it_means_in_r(typed, plain):
    assert_allclose(design_of(f"y ~ {typed}")[2], patsy.dmatrix(plain, DATA), atol=1e-12)


BASES = json.loads((Path(__file__).parents[1] / "reference/r.json").read_text())["bases"]


@pytest.mark.parametrize("term", BASES)
def test_bases_and_their_extrapolation_are_rs(engel, term):
    fit = gk.glm(f"food ~ {term}", engel)
    assert_allclose(fit.params, BASES[term]["params"], rtol=1e-7)
    assert_allclose(
        fit.predict({"income": [200, 700, 1500, 6000]}), BASES[term]["predictions"], rtol=1e-7
    )


def test_awkward_column_names_work():
    names = {"x": "class", "z": "Solar.R", "a": "C", "b": "body weight", "k": "体重", "m": "not"}
    fit = gk.glm(
        "y ~ log(class) + Solar.R + C + `body weight` + C(体重) + not", DATA.rename(columns=names)
    )
    assert_allclose(fit.params, gk.glm("y ~ log(x) + z + a + b + C(k) + m", DATA).params)


@pytest.mark.parametrize(
    "term",
    [
        "__import__('os')",
        "open('file', 'w')",
        "eval('1')",
        "np.load('file')",
        "I(x.__class__)",
        "I(x[0])",
        "I(lambda: x)",
        "I([v for v in x])",
        "np.add(x, z, x)",
        "np.add(x, z, out=x)",
        "np.add.reduce(x)",
        "I(x - x.mean())",
        "I(DATA)",
        "I('a' * 99)",
    ],
)
def test_only_the_allow_list_runs(term):
    before = DATA.copy()
    with pytest.raises(gk.GlmkitError):
        gk.glm(f"y ~ {term}", DATA)
    assert DATA.equals(before)


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        (
            "y ~ x + flagg",
            r"no column 'flagg'. Did you mean 'flag'\?\n    y ~ x \+ flagg\n {12}\^{5}",
        ),
        ("y ~ x * (1 | a)", "random effect cannot be in an interaction"),
        ("y ~ x^2", r"I\(x\^2\)"),
        ("y ~ x +", "Expected a term"),
        ("y ~ log(x", "never closed"),
        ("y x", "has a response"),
        ("y ~ lgo(x)", "Did you mean 'log'"),
        ("y ~ x:offset(z)", "offset cannot be in an interaction"),
        ("y ~ I(x * 9**9**9)", "is inf in row 0"),
        ("y ~ log(x - 2)", "is nan in row .*'x' is 1"),
        ("y ~ I(log(x - 2) > 0)", "not defined in row"),
        ("y ~ ns(x, dof=3)", "dof"),
        ("y ~ poly(k, 3)", "distinct values"),
        ("y ~ I(k == '1')", "text with a number"),
    ],
)
def test_a_mistake_is_explained(formula, words):
    with pytest.raises(gk.GlmkitError, match=words):
        gk.glm(formula, DATA)


@given(
    st.lists(
        st.sampled_from(
            [
                *"xzab01~+-*:/^().,|!=`'[]",
                " ",
                "I(",
                "C(",
                "log(",
                "ns(",
                "poly(",
                "c(",
                "2",
                "%in%",
                "offset(",
                "cbind(",
            ]
        ),
        max_size=9,
    )
)
@settings(max_examples=600)
@pytest.mark.filterwarnings("ignore::glmkit.GlmkitWarning")
def test_any_text_gives_a_fit_or_our_own_error(pieces):
    try:
        assert gk.glm("y ~ " + "".join(pieces), DATA).nobs == len(DATA)
    except gk.GlmkitError as error:
        assert str(error)


WIDE = pd.DataFrame(rng.normal(size=(3, 40))).add_prefix("v")


@pytest.mark.parametrize(
    ("formula", "data"),
    [
        ("y ~ " + "x + " * 60_000 + "x", DATA),
        ("y ~ " + "(" * 50 + "x" + ")" * 50, DATA),
        ("y ~ I(" + "x + " * 200 + "x)", DATA),
        ("v0 ~ .^30", WIDE),
        ("v0 ~ " + " * ".join(WIDE.columns[1:]), WIDE),
        ("y ~ ns(x, 1e9)", DATA),
        ("y ~ poly(x, 400)", DATA),
    ],
    ids=range(7),
)
def test_input_past_a_limit_is_refused(formula, data):
    with pytest.raises(gk.LimitError):
        gk.glm(formula, data)


def test_an_id_column_is_named_when_there_are_too_many_coefficients():
    data = pd.DataFrame({"y": 1.0, "policy": [f"P{at}" for at in range(20_000)]})
    with pytest.raises(gk.LimitError, match=r"'policy'.*id column"):
        gk.glm("y ~ policy", data)


def test_a_thousand_terms_are_within_the_limits():
    data = pd.DataFrame(rng.normal(size=(5, 1200))).add_prefix("v")
    assert len(design_of("v0 ~ " + " + ".join(data.columns[1:]), data)[0].names) == 1200


def test_env_brings_functions_and_constants():
    fit = gk.glm(
        "y ~ hinge(x, knot)", DATA, env={"hinge": lambda x, at: np.maximum(x - at, 0), "knot": 2}
    )
    assert_allclose(fit.params, gk.glm("y ~ pmax(x - 2, 0)", DATA).params)
    with pytest.raises(gk.DataError, match="other rows"):
        gk.glm("y ~ demean(x)", DATA, env={"demean": lambda x: x - x.mean()})
