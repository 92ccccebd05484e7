import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.interpolate import interp1d

import glmkit as gk
from glmkit.data.columns import Columns
from glmkit.formula.derivative import derivative, has_jumps, is_step
from glmkit.formula.design import Design
from glmkit.formula.factors import learn_factors
from glmkit.formula.functions import NUMERIC, numpy_function
from glmkit.formula.scope import Scope
from glmkit.formula.terms import parse_formula
from glmkit.linalg.blocks import MemoryBlocks

rng = np.random.default_rng(3)
DATA = pd.DataFrame(
    {
        "x": rng.uniform(0.1, 0.9, 40),
        "z": rng.uniform(1, 2, 40),
        "g": np.resize(list("abc"), 40),
        "h": np.resize(list("pq"), 40),
    }
)
BEYOND = pd.concat([DATA, DATA[:4].assign(x=[-0.7, -0.05, 1.2, 2.9])], ignore_index=True)
x = np.arange(7.0)
WHOLE = pd.DataFrame({"x": x, "z": x % 2, "g": np.resize(list("ab"), 7)})


def columns_of(data):
    return Columns.of(data, data.columns)


def design_of(side, data=DATA, env=None):
    parsed = parse_formula(f"y ~ {side}", [])
    used = [*parsed.factors.values(), *parsed.offsets]
    scope = Scope.of(used, (), data.columns, env or {})
    parts = MemoryBlocks([columns_of(data)])
    with np.errstate(all="ignore"):
        for expression in used:
            scope.learn(expression, parts, None)
        factors = learn_factors(list(parsed.factors.values()), scope, parts, {})
    return Design(scope, factors, parsed.terms, parsed.offsets)


def bound(text, data=DATA, env=None):
    design = design_of(f"I({text})", data, env)
    (factor,) = design.factors.values()
    return design.scope, factor.expression


def slope_of(text, data=DATA, env=None, variable="x"):
    return derivative(*bound(text, data, env), columns_of(data), variable)


def differences(function, data, step=1e-5):
    """Central differences of the fourth order."""

    def at(steps):
        return np.asarray(function(columns_of(data.assign(x=data.x + steps * step))), dtype=float)

    return (8 * (at(1) - at(-1)) - (at(2) - at(-2))) / (12 * step)


def assert_matches_differences(text, data=DATA):
    scope, expression = bound(text)
    expected = differences(lambda columns: scope.evaluate(expression, columns), data)
    found = derivative(scope, expression, columns_of(data), "x")
    assert found.shape == expected.shape
    assert_allclose(found, expected, rtol=1e-7, atol=1e-7, err_msg=text)
    assert is_step(scope, expression, "x") <= (not found.any()), text


def test_every_numeric_function_has_the_slope_of_its_values():
    names = [
        *filter(str.isidentifier, NUMERIC),
        *filter(numpy_function, map("np.{}".format, dir(np))),
    ]
    checked = set()
    for name in names:
        for args in ("x", "-x", "1 + x", "x, z", "3 * z, x", "x, 1 - x", "-x, x - 0.5"):
            text = f"{name}({args})"
            try:
                scope, expression = bound(text)
            except gk.FormulaError:  # it takes other arguments
                continue
            with np.errstate(all="ignore"):
                is_defined = np.isfinite(scope.evaluate(expression, columns_of(DATA))).all()
            if is_defined:
                assert_matches_differences(text)
                checked.add(name)
    assert len(checked) > 100


@pytest.mark.parametrize(
    "text",
    [
        "center(x) * scale(x) + standardize(x * z) - mean(x)",
        "poly(x, 4)",
        "poly(x, 3, raw=TRUE)",
        "scale(poly(x * z, 2)) * x",
        "bs(x, df=6)",
        "bs(x, knots=0.5, degree=1, intercept=TRUE)",
        "ns(exp(x), 4)",
        "cr(x, df=5)",
        "cr(x, df=3)",
        "cr(x, df=4, constraints='center')",
        "cc(x, df=3)",
        "cc(x, df=5, constraints='center')",
        "te(cr(x, df=3), cc(z, df=3), constraints='center')",
        "te(z, ns(x, 2), bs(x * z, 3))",
        "cbind(x, z, square=x^2)",
        "ifelse(x > 0.5, no=x^2, yes=exp(x))",
        "np.clip(x, None, 0.5) + np.clip(x, a_min=0.3) + np.clip(0.5, x, z)",
        "log(z + 1, base=x + 3) + z^x + (3 * z) %% (x + 2)",
        "as.numeric(factor(x)) + as.integer(3 * x) + pmin(x, z, 0.7, na.rm=TRUE)",
    ],
)
def test_transforms_and_their_extrapolation_have_the_slope_of_their_values(text):
    assert_matches_differences(text, BEYOND)


smooth = st.recursive(
    st.sampled_from(["x", "x", "z", "2", "0.5", "mean(x)", "scale(x)"]),
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from("+-*"), inner)
        | st.builds("({} / (1 + {}^2))".format, inner, inner)
        | st.builds("(2 + sin({}))^cos({})".format, inner, inner)
        | st.builds("{}(2 + tanh({}))".format, st.sampled_from(["log", "sqrt", "exp"]), inner)
        | st.builds("{}({})".format, st.sampled_from(["-", "atan", "plogis", "pnorm"]), inner)
    ),
    max_leaves=8,
)


@settings(max_examples=100)
@given(smooth)
def test_random_smooth_expressions_have_the_slope_of_their_values(text):
    assume("x" in text.replace("mean(x)", "").replace("exp", ""))
    assert_matches_differences(text)
    assert not has_jumps(*bound(text), columns_of(DATA), "x")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("log(x + 1)", 1 / (x + 1)),
        ("ifelse(x >= 3, 1, 0) + floor(x) + round(x) + x %/% 2 + sign(x)", 0 * x),
        ("x %% 2", 1 + 0 * x),
        ("ifelse(x > 0, log(x), 0)", [0, *1 / x[1:]]),
        ("(x > 1) * sqrt(x)", [0, 0, *0.5 / x[2:] ** 0.5]),
        ("z * sqrt(x)", [0, *(0.5 * (x % 2)[1:] / x[1:] ** 0.5)]),
        ("sqrt(x * z)", [0, *(0.5 * (x % 2)[1:] / x[1:] ** 0.5)]),
        ("x * sqrt(x)", 1.5 * x**0.5),
        ("sqrt(pmax(x - 4.75, 0))", [0, 0, 0, 0, 0, 1, 0.5 / 1.25**0.5]),
        ("pmax(sqrt(x), 1.5)", [0, 0, 0, *0.5 / x[3:] ** 0.5]),
        ("x^0 + x^1 + x^2 + 0^(x + 1)", 1 + 2 * x),
        ("pmax(x - 3, 0)", x >= 3),
        ("pmax(0, x - 3)", x >= 3),
        ("pmin(x, 3)", x < 3),
        ("abs(3 - x)", np.where(x >= 3, 1, -1)),
        ("bs(x, knots=3, degree=0)", np.zeros((7, 1))),
    ],
)
def test_steps_kinks_and_idle_branches_have_their_closed_forms(text, expected):
    assert_allclose(slope_of(text, WHOLE), np.asarray(expected, dtype=float), rtol=1e-14)


@pytest.mark.parametrize(
    ("text", "row"),
    [
        ("sqrt(x)", 0),
        ("sqrt((x - 2)^2)", 2),
        ("asin(x / 6)", 6),
        ("ns(x^0.5, 2)", 0),
        ("root(x)", 0),
        ("total([x, z])", 0),
    ],
)
def test_an_infinite_slope_names_its_row(text, row):
    with pytest.raises(gk.DataError, match=f"no finite slope in 'x' in row {row}, where"):
        slope_of(text, WHOLE, {"root": np.sqrt, "total": lambda parts: np.sum(parts, axis=0)})


@pytest.mark.parametrize("as_text", [False, True])
def test_dates_count_in_days(as_text):
    dates = pd.Series(pd.date_range("2024-01-01", periods=7, freq="20D"))
    data = pd.DataFrame({"x": dates.astype(str) if as_text else dates})
    assert_allclose(slope_of("(days(x) - 19723)^2 + month(x) + year(x)", data), 40 * x)
    switch = "days(x) > 19754" if as_text else "x > '2024-02-01'"
    for start, jumps in ((19754, False), (19750, True)):
        hinge = bound(f"({switch}) * (days(x) - {start})", data)
        assert has_jumps(*hinge, columns_of(data), "x") == jumps


def test_the_deepest_expression_within_the_limits_is_differentiated():
    assert_allclose(slope_of("abs(" * 39 + "x" + " + x" * 150 + ")" * 39), 151)


def test_a_duration_falls_with_its_start():
    data = pd.DataFrame({"x": pd.date_range("2024-01-01", periods=7), "end": pd.Timestamp("2025")})
    assert_allclose(slope_of("days(end - x)", data), -1)
    env = {"weeks": lambda span: span / np.timedelta64(7, "D")}
    assert_allclose(slope_of("weeks(end - x)", data, env), -1 / 7)


@pytest.mark.parametrize(
    ("function", "values", "expected", "jumps"),
    [
        (np.log, [1e-9, 1e-3, 1, 1e9], [1e9, 1e3, 1, 1e-9], False),
        (lambda v: np.log(v + 1), [0, 1e-12, 1e6], [1, 1, 1 / (1e6 + 1)], False),
        (np.cos, [0, 1, 20_000], -np.sin([0, 1, 20_000]), False),
        (lambda v: v**3, [0, -2, 1e5], [0, 12, 3e10], False),
        (lambda v: np.maximum(v - 3, 0), [0, 2.9999, 3, 3.0001], [0, 0, 1, 1], False),
        (lambda v: np.where(v >= 40, 1.0, 0.0), [20, 39.999, 40, 41], [0, 0, 0, 0], True),
        (lambda v: v - 0.01 * (v > 40), [20, 40, 64], [1, 1, 1], True),
        (np.floor, [0, 0.5, 64, 1024], [0, 0, 0, 0], True),
        (interp1d([0, 1, 3], [0, 2, 3]), [0, 0.5, 1, 3], [2, 2, 0.5, 0.5], False),
        (lambda v: np.column_stack([v, v * v]), [0, 2], [[1, 0], [1, 4]], False),
    ],
)
def test_a_users_function_is_differentiated_from_its_values(function, values, expected, jumps):
    data = pd.DataFrame({"x": values}, dtype=float)
    assert_allclose(slope_of("f(x)", data, {"f": function}), expected, rtol=1e-7, atol=1e-12)
    assert has_jumps(*bound("f(x)", data, {"f": function}), columns_of(data), "x") == jumps


def test_the_chain_rule_passes_through_each_argument_of_a_users_function():
    env = {"f": lambda a, g, by: a * by * (g == "a"), "log": lambda m: m[:, 0] * m[:, 1]}
    assert_allclose(
        slope_of("f(x^2, g, by=exp(x))", DATA, env),
        (DATA.g == "a") * (2 + DATA.x) * DATA.x * np.exp(DATA.x),
    )
    assert_allclose(slope_of("log(poly(x, 2, raw=TRUE))", DATA, env), 3 * DATA.x**2)


@pytest.mark.parametrize(
    ("text", "step", "jumps"),
    [
        ("log(x + 1) + abs(x - 2) + pmax(x, 3) + floor(z)", False, False),
        ("z - mean(x)", True, False),
        ("ifelse(x >= 3, 1, 0)", True, True),
        ("ifelse(x, 1, z)", True, True),
        ("10 * x %/% 10", True, True),
        ("log(1 + floor(x))", True, True),
        ("cut(x, 2, FALSE)", True, True),
        ("bs(x, knots=3, degree=0)", True, True),
        ("bs(x, knots=c(3, 3), degree=1)", False, True),
        ("bs(x, knots=3, degree=1)", False, False),
        ("x %% 2", False, True),
        ("x * (x > 3)", False, True),
        ("x + (x == 0)", False, True),
        ("(x > 3) * (x - 3 + z)", False, True),
        ("(x^2 > 9) * (x - 3)", False, True),
        ("ifelse(x > 3, x - 3, 0) + 0.001 * (x > 5)", False, True),
        ("ifelse(x > 3, x - 3, 0)", False, False),
        ("(x > 3) * (x - 3)", False, False),
        ("(x / 10 - z > 0.1) * (x - 10 * z - 1)^2", False, False),
        ("ifelse(x > median(x) & g == 'a', x - median(x), 0)", False, False),
        ("ifelse(x < 2, 2, ifelse(5 < x, 5, x))", False, False),
        ("sign(x - 1) * (x - 1)", False, False),
    ],
)
def test_steps_and_jumps_are_told_from_slopes_and_hinges(text, step, jumps):
    scope, expression = bound(text, WHOLE)
    assert is_step(scope, expression, "x") == step
    assert has_jumps(scope, expression, columns_of(WHOLE), "x") == jumps


@pytest.mark.parametrize(
    "side",
    [
        "z + g",
        "0 + g",
        "x * z * g * h",
        "poly(x, 2) * ns(x * z, 3) + C(g, Sum):bs(x, 4):poly(z, 2)",
        "0 + x:log(x):I(x > 0.5) + cut(x, c(0, 0.5, 1))",
    ],
)
def test_the_slope_matrix_is_the_slope_of_the_design_matrix(side):
    design = design_of(side)
    expected = differences(lambda columns: design.matrix(columns).to_sparse().toarray(), DATA)
    slopes = design.slope_matrix(columns_of(DATA), "x")
    assert_allclose(slopes.to_sparse().toarray(), expected, atol=1e-7)


def test_an_infinite_slope_matters_only_where_its_term_is_in_force():
    design = design_of("0 + z:sqrt(x)", WHOLE)
    assert_allclose(design.slope_matrix(columns_of(WHOLE), "x").dense[0, :2], [0, 0.5])
    with pytest.raises(gk.DataError, match=r"sqrt\(x\) has no finite slope in 'x' in row 0"):
        design.slope_matrix(columns_of(WHOLE.assign(z=1.0)), "x")


@pytest.mark.parametrize("knot", [0, 3])
@pytest.mark.parametrize(
    "side",
    [
        "pmax(x - K, 0)",
        "ifelse(x > K, x - K, 0)",
        "ifelse(x >= K, x - K, 0)",
        "ifelse(x <= K, 0, 10 * (0.1 * x - K / 10))",
        "np.where(!(x > K & z < 2), K, x)",
        "I((x > K) * (x - K))",
        "I((1 + sign(x - K)) * (x - K) / 2)",
        "as.numeric(x > K):I(x - K)",
        "I(x > K):I(x - K)",
        "cut(x, c(-1, K, 6)):I(x - K)",
    ],
)
def test_every_spelling_of_a_corner_has_the_slope_for_an_increase(side, knot):
    design = design_of("0 + " + side.replace("K", str(knot)), WHOLE)
    for rows in (WHOLE, WHOLE[knot : knot + 1]):
        slopes = design.slope_matrix(columns_of(rows), "x").to_sparse().toarray()
        assert_allclose(slopes[:, -1], 1.0 * (rows.x >= knot))


@pytest.mark.parametrize(
    "text", ["sqrt(pmax(x, 0))", "(x > 0) * sqrt(x)", "ifelse(x > 0, sqrt(x), 0)"]
)
def test_every_spelling_of_an_infinite_slope_is_reported(text):
    with pytest.raises(gk.DataError, match="no finite slope in 'x' in row 0"):
        slope_of(text, WHOLE)


def test_marginal_effects_agree_between_spellings_of_a_corner():
    data = pd.DataFrame({"x": np.resize([8, 10, 12, 12, 12, 16], 40), "y": DATA.z})
    for term in ("pmax(x - 12, 0)", "ifelse(x > 12, x - 12, 0)"):
        fit = gk.glm(f"y ~ {term}", data)
        assert_allclose(
            fit.marginal_effects().iloc[0, 0], fit.params.iloc[1] * (data.x >= 12).mean()
        )
