"""Missing values, rare levels, restricted cubic splines and the largest reference."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import glmkit as gk

FORMULA = "y ~ impute(x) + is.na(x) + addNA(g) + lump(make, 2) + rcs(z, 4)"


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "x": rng.integers(1, 40, 120).astype(float),
            "z": rng.gamma(3, size=120),
            "g": rng.choice(["a", "b", "c"], 120),
            "make": rng.choice(["Audi", "Saab", "Volvo", "Yugo"], 120, p=[0.1, 0.3, 0.5, 0.1]),
            "y": rng.normal(size=120),
        }
    )
    return frame.assign(x=frame.x.mask(frame.index % 7 == 0), g=frame.g.mask(frame.index % 9 == 0))


def by_hand(data):
    return data.assign(
        gap=data.x.isna(),
        x=data.x.fillna(data.x.median()),
        g=data.g.fillna("zz"),
        make=data.make.where(data.make.isin(["Saab", "Volvo"]), "zz"),
    )


@pytest.mark.parametrize("dtype", [float, "Int64", "double[pyarrow]"])
def test_missing_values_are_modelled_and_keep_their_rows(data, dtype):
    fit = gk.glm("y ~ addNA(g) + lump(make, 2) + is.na(x) + impute(x)", data.astype({"x": dtype}))
    theirs = smf.ols("y ~ g + make + gap + x", by_hand(data)).fit()
    assert (fit.nobs, fit.missing) == (120, {})
    assert_allclose(fit.params, theirs.params)
    assert list(fit.params.index[3:6]) == [
        "addNA(g)[T.NA]",
        "lump(make, 2)[T.Volvo]",
        "lump(make, 2)[T.Other]",
    ]


def test_what_was_learned_serves_new_rows_dask_and_a_saved_model(data, tmp_path):
    fit = gk.glm(FORMULA, data, missing="raise")
    fit.save(path := tmp_path / "model.json")
    new = {"x": [None, 3.0], "g": [None, "a"], "make": ["Tesla", "Saab"], "z": [1.0, None]}
    filled = {"x": [data.x.median()], "g": [None], "make": ["Audi"], "z": [1.0]}
    expected = fit.predict(filled)[0] + fit.params["is.na(x)[T.True]"]
    for model in (
        fit,
        gk.load(path),
        gk.glm(FORMULA, dd.from_pandas(data.sort_values("g"), 3, sort=False)),
    ):
        assert_allclose(model.params, fit.params)
        assert_allclose(model.predict(new), [expected, np.nan])


@pytest.mark.parametrize(
    ("term", "fill"),
    [
        ("impute(log(x))", lambda x: np.log(x).fillna(np.log(x).median())),
        ("impute(scale(x), 0)", lambda x: ((x - x.mean()) / x.std()).fillna(0)),
        ("ifelse(is.na(x), -1, x - mean(x))", lambda x: (x - x.mean()).fillna(-1)),
        ("ifelse(!is.na(x), x, 0)", lambda x: x.fillna(0)),
        ("ifelse(is.na(x), -1, x > 9)", lambda x: (1.0 * (x > 9)).mask(x.isna(), -1)),
        ("ifelse(!is.na(x), scale(x), 0)", lambda x: ((x - x.mean()) / x.std()).fillna(0)),
    ],
)
def test_inner_transforms_learn_from_the_values_that_are_there(data, term, fill):
    assert_allclose(gk.glm(f"y ~ {term}", data).model_matrix().iloc[:, 1], fill(data.x))


def test_a_branch_is_evaluated_and_differentiated_only_where_its_column_has_a_value(data):
    fit = gk.glm("y ~ ifelse(is.na(x), z, (x - 9) * (x > 9) * z)", data)
    start, slope = fit.params
    assert_allclose(fit.predict({"x": None, "z": 2}), start + 2 * slope)
    effects = fit.marginal_effects()
    of_x = (data.z * (data.x >= 9))[data.x.notna()]  # at the kink, the slope that a rise meets
    of_z = (data.x - 9).clip(0).fillna(1)
    assert_allclose(effects.estimate[["x", "z"]], [slope * of_x.mean(), slope * of_z.mean()])
    assert not effects.attrs["warnings"]
    with pytest.warns(gk.GlmkitWarning, match="jumps"):
        gk.glm("y ~ ifelse(is.na(x), 0, x * (x > 9))", data).marginal_effects()


@pytest.mark.parametrize("kind", ["text", "numbers", "dask"])
def test_means_and_effects_are_of_the_levels_that_the_model_has(data, kind):
    data = data.assign(y=np.exp(data.y))
    given, labels = data, ["a", "b", "c", "NA"]
    if kind == "numbers":
        codes = {"Audi": 1, "Saab": 2, "Volvo": 3, "Yugo": 4, "a": 1, "b": 2, "c": 3}
        given, labels = data.assign(g=data.g.map(codes), make=data.make.map(codes)), [1, 2, 3, "NA"]
    elif kind == "dask":
        given = dd.from_pandas(data.sort_values("g"), 2, sort=False)
    ours = gk.glm("y ~ addNA(g) * lump(make, 2)", given, "gamma", link="log")
    theirs = gk.glm("y ~ g * make", by_hand(data), "gamma", link="log")
    assert ours.means("g").index.tolist() == labels
    for call in (
        lambda fit: fit.means("g"),
        lambda fit: fit.means("make", over="rows"),
        lambda fit: fit.marginal_effects(),
        lambda fit: fit.contrasts("g"),
        lambda fit: fit.effect("make", by="g"),
        lambda fit: fit.relativities(),
    ):
        assert_allclose(call(ours), call(theirs), rtol=1e-6, atol=1e-9)


def test_a_lumped_value_stands_for_its_level_and_a_real_na_is_not_a_gap(data):
    fit = gk.glm("y ~ lump(make, 2) + addNA(g, 'unknown')", data.replace({"g": {"a": "NA"}}))
    assert fit.effect("make", at=["Yugo"]).index.tolist() == ["Other"]
    subgroups = fit.means("make", by="g", over="rows").index.unique("g")
    assert subgroups.tolist() == ["NA", "b", "c", "unknown"]


def test_a_level_that_is_named_like_the_lump_joins_it(data):
    rows = data.replace({"make": {"Saab": "Other"}})
    means = gk.glm("y ~ lump(make, 2)", rows).means("make").estimate
    assert means.index.tolist() == ["Volvo", "Other"]
    assert_allclose(means, rows.y.groupby(rows.make != "Volvo").mean())


def test_bands_get_a_level_for_the_missing(data):
    names = gk.glm("y ~ 0 + addNA(cut(x, c(0, 20, 40)))", data).params.index
    assert [name.rpartition(")[")[2] for name in names] == ["(0,20]]", "(20,40]]", "NA]"]


def test_a_kept_level_that_is_misspelt_is_not_lumped(data):
    with pytest.raises(gk.DataError, match="Did you mean 'Saab'"):
        gk.glm("y ~ lump(make, min=30)", data).predict({"make": ["SAAB"]})


def test_rcs_is_a_natural_spline_on_harrells_knots_whose_first_column_is_x(data):
    low, first, second, high = data.z.quantile([0.05, 0.35, 0.65, 0.95])
    natural = f"y ~ ns(z, knots=c({first}, {second}), Boundary.knots=c({low}, {high}))"
    ours, theirs = gk.glm("y ~ rcs(z, 4)", data), gk.glm(natural, data)
    assert_allclose(ours.fittedvalues, theirs.fittedvalues)
    assert_allclose(ours.marginal_effects("z"), theirs.marginal_effects("z"))
    row = ours.model_matrix({"z": [first]}).iloc[0]
    assert_allclose(row, [1, first, (first - low) ** 3 / (high - low) ** 2, 0])


def test_the_largest_level_is_by_exposure_and_gives_way_to_a_named_one(data, tmp_path):
    data = data.assign(n=1, years=np.where(data.make == "Yugo", 50.0, 1.0))
    fit = gk.glm("y ~ make + relevel(g, 'c')", data, reference="largest")
    assert not fit.params.index.str.contains(r"Volvo|T\.c").any()
    rates = gk.glm("n ~ make", data, "poisson", exposure="years", reference="largest")
    rates.save(path := tmp_path / "model.json")
    assert "make[T.Yugo]" not in gk.load(path).refit(data=data).params


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("y ~ x + is.na(x)", r"would drop their rows. Write impute\(x\)"),
        ("y ~ impute(g)", "needs numbers|numeric|number"),
        ("y ~ addNA(g, 'a')", "is a level already"),
        ("y ~ lump(make)", r"lump\(g, 5\)"),
        ("y ~ rcs(I(z > 3), 4)", "distinct knots"),
        ("y ~ rcs(I(z > 3), 3)", "distinct knots of 3. Give them"),
    ],
)
def test_a_mistake_is_explained(data, formula, words):
    with pytest.raises(gk.GlmkitError, match=words):
        gk.glm(formula, data)


@pytest.mark.parametrize(
    "term",
    [
        "impute(ifelse(z > 3, x, 0))",
        "impute(ifelse(test=z > 3, yes=x, no=0))",
        "impute(ifelse(is.na(z), x, z))",
        "is.na(2 * np.where(z > 3, 0, x))",
        "addNA(x > 20 | z > 3)",
    ],
)
def test_a_gap_that_a_row_has_no_use_for_is_not_filled(data, term):
    """In R, ifelse(FALSE, NA, 0) is 0, and NA | TRUE is TRUE."""
    with pytest.raises(gk.GlmkitError, match="Only some rows need 'x'"):
        gk.glm(f"y ~ {term}", data)


def test_a_choice_may_be_filled_if_every_row_needs_its_columns(data):
    capped, doubled = data.x.clip(upper=30), data.x * np.where(data.z > 3, 2, 1)
    for term, column in {
        "impute(ifelse(x > 30, 30, x))": capped.fillna(capped.median()),
        "impute(ifelse(z > 3, 2 * x, x))": doubled.fillna(doubled.median()),
        "ifelse(z > 3, impute(x), 0)": data.x.fillna(data.x.median()).where(data.z > 3, 0),
    }.items():
        theirs = smf.ols("y ~ column", data.assign(column=column)).fit()
        assert_allclose(gk.glm(f"y ~ {term}", data).params, theirs.params)


def test_codes_beyond_an_integers_range_stay_apart(data):
    coded = data.assign(code=data.g.map({"a": 1e19, "b": 2e19, "c": 3e19}))
    means = data.y.groupby(data.g.fillna("NA")).transform("mean")
    assert_allclose(gk.glm("y ~ addNA(code)", coded).predict(coded), means)


def test_a_value_that_is_not_a_number_is_missing_too():
    rows = {"y": [1.0, 2, 3, 5, 8], "m": [1.0, 3, np.nan, 4, 0]}
    matrix = gk.glm("y ~ is.na(log(m - 2))", rows).model_matrix()
    assert matrix.iloc[:, 1].tolist() == [1, 0, 1, 0, 1]
