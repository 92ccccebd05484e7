import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from models_of_mixed import every_family, fit_to

import glmkit as gk

CODE = re.compile(r"\[T\.|\[S\.|C\(|factor\(k|std_error|p_value|\[\d\]|\bnan\b")


def cells(*fits, **options):
    return gk.regression_table(*fits, **options).to_frame()


def value(text):
    return float(text.strip("()*").replace("−", "-").replace(",", ""))


def notes(*fits, **options):
    return " ".join(gk.regression_table(*fits, **options).notes)


@pytest.fixture
def logistic(mixed):
    return gk.glm("yes ~ x + g + h", mixed, "bernoulli")


def test_crude_and_adjusted_odds_ratios(mixed, logistic):
    crude = [logistic.refit(f". ~ {term}") for term in ("x", "g", "h")]
    table = cells(crude, logistic, names=["Crude", "Adjusted"], exponentiate=True, digits=4)
    assert list(table.index) == ["x", "g", "a", "b", "c", "h", "p", "q", "N", "Events"]
    (a, b), (c, d) = pd.crosstab(mixed.h, mixed.yes).to_numpy()
    ratio, margin = a * d / (b * c), np.exp(1.959964 * np.sqrt(1 / a + 1 / b + 1 / c + 1 / d))
    woolf = f"{ratio / margin:.4f} to {ratio * margin:.4f}"
    assert table.loc["q"].tolist()[:4] == [f"{c + d}", f"{d}", f"{ratio:.4f}", woolf]
    theirs = smf.logit("yes ~ x + g + h", mixed).fit(disp=0)
    assert table.loc["b", "Adjusted: Odds ratio"] == f"{np.exp(theirs.params['g[T.b]']):.4f}"
    assert table.loc["b", "Adjusted: p"] == f"{theirs.pvalues['g[T.b]']:.3f}"
    assert table.loc["a", "Crude: Odds ratio"] == "reference"
    assert table.loc["Events", "Crude: Odds ratio"] == str(mixed.yes.sum())
    assert "Crude: The estimates come from 3 separate models." in table.notes


def test_errors_go_below_with_stars_and_r_squared(mixed):
    fit = gk.glm("amount ~ x + z", mixed, cov="HC1")
    table = cells(fit, uncertainty="error", stars=True, digits=3, statistics="llf")["Estimate"]
    theirs = smf.ols("amount ~ x + z", mixed).fit(cov_type="HC1")
    assert table.iloc[2:4].tolist() == [f"{theirs.params.x:.3f}***", f"({theirs.bse.x:.3f})"]
    assert theirs.pvalues.z > 0.05 and "*" not in table["z"]
    assert table["R²"] == f"{theirs.rsquared:.3f}"
    assert value(table["Log-likelihood"]) == round(theirs.llf, 1)
    assert "robust (HC1)" in table.attrs["notes"][0]
    assert "Stars: * p < 0.1, ** p < 0.01." in notes(fit, stars=[0.01, 0.1])


@pytest.mark.parametrize("right", ["x + g", "0 + x + g", "0 + x + z"])
def test_r_squared_with_and_without_a_constant(mixed, right):
    table = cells(gk.glm(f"amount ~ {right}", mixed[:30], weights="k"))["Estimate"]
    # As in R, a factor's columns do not count as an intercept.
    has_intercept = not right.startswith("0")
    options = {"weights": mixed.k[:30], "hasconst": has_intercept}
    theirs = smf.wls(f"amount ~ {right}", mixed[:30], **options).fit()
    about = "" if has_intercept else " (uncentred)"
    expected = [f"{theirs.rsquared:.3f}", f"{theirs.rsquared_adj:.3f}"]
    assert table[[f"R²{about}", f"Adjusted R²{about}"]].tolist() == expected


@every_family
@pytest.mark.filterwarnings("ignore::glmkit.GlmkitWarning")
def test_every_model_shows_its_estimates_in_words_even_from_a_file(mixed, family, tmp_path):
    fit = fit_to(mixed, family)
    table = gk.regression_table(fit, digits=6, counts=False)
    assert not CODE.search(repr(table))
    shown = table.to_frame()["Estimate"]
    numbers = [value(text) for text in shown if re.fullmatch(r"−?[\d,]+\.\d{6}", text)]
    estimates = fit.table().estimate
    is_curve = [bool(re.search(r"\b(poly|ns|bs|rcs|s)\(", str(name))) for name in estimates.index]
    np.testing.assert_allclose(sorted(numbers), sorted(estimates[~np.array(is_curve)]), atol=1e-6)
    fit.save(tmp_path / "model.json")
    loaded = cells(gk.load(tmp_path / "model.json"), digits=6)["Estimate"]
    assert loaded.equals(shown.drop(["Events", "Total", "Trials", "Exposure"], errors="ignore"))


def test_models_with_no_likelihood_or_no_errors_stand_beside_the_others(mixed):
    lasso = gk.glm("amount ~ x + g", mixed, penalty=gk.ElasticNet(0.3, 1.0))
    median = gk.lad("amount ~ x + g", mixed)
    halfspace = gk.linear_separator("yes ~ x", mixed, soft=True)
    table = cells(lasso, median, halfspace, counts=False, digits=3, statistics="aic")
    assert [name[:3] for name in table] == ["(1)", "(2)", "(2)", "(2)", "(3)"]
    shown = table.filter(like="Estimate")
    assert list(map(value, shown.loc["x"])) == [
        round(fit.params["x"], 3) for fit in (lasso, median, halfspace)
    ]
    assert (
        shown.loc["a"].tolist()[1:] == ["reference", ""] and shown.loc["a"].iloc[0] != "reference"
    )
    assert shown.loc["Outcome"].tolist() == ["amount", "amount", "yes"]
    assert any(note.startswith("(1): ") and "lasso" in note for note in table.notes)


def test_a_long_lasso_leaves_out_its_zeros():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(200, 45))).add_prefix("x")
    fit = gk.glm("y ~ .", data.assign(y=3 * data.x7), penalty=gk.ElasticNet(1.0, 1.0))
    assert list(cells(fit).index) == ["Intercept", "x7", "N", "R²"]
    assert "44 terms that the penalty set to 0" in notes(fit)


def test_a_part_says_what_its_ratios_are(mixed):
    plain = gk.glm("zeros ~ x", mixed, "poisson", exposure="k")
    table = cells(plain, plain.refit(hurdle="~ z"), exponentiate=True, digits=3)
    assert list(table.index[:4]) == ["Main part", "x", "Zero part", "z"]
    odds = np.exp(smf.logit("none ~ z", mixed.assign(none=1 * (mixed.zeros == 0))).fit().params.z)
    assert table["(2): Rate ratio"].iloc[2:4].tolist() == ["Odds ratio", f"{odds:.3f}"]
    assert table.loc["Exposure", "(1): Rate ratio"] == str(mixed.k.sum())


def test_each_class_counts_its_own_events(mixed):
    table = cells(gk.glm("label ~ h", mixed, "multinomial"), exponentiate=True)
    assert list(table.index[[0, 4]]) == ["v against u", "w against u"]
    counts = pd.crosstab(mixed.h, mixed.label).loc["q", ["v", "w"]]
    assert list(map(int, table.loc["q", "Events"])) == counts.tolist()


def test_subgroups_have_their_own_counts_and_levels(mixed):
    first, second = mixed[(mixed.h == "p") & (mixed.g != "b")], mixed[mixed.h == "q"]
    table = cells(*(gk.glm("yes ~ g", rows, "bernoulli") for rows in (first, second)))
    assert table.loc[list("abc"), "(1): N"].tolist() == [
        str((first.g == level).sum() or "") for level in "abc"
    ]
    assert list(table.index[2:5]) == list("abc")
    assert table.loc["b", "(2): Events"] == str(second.yes[second.g == "b"].sum())


def test_crude_fits_on_different_rows_show_each_ones_count(mixed):
    mixed.loc[:39, "x"] = np.nan
    table = cells([gk.glm(f"yes ~ {term}", mixed, "bernoulli") for term in "xz"])
    assert table.loc[["x", "z"], "N"].tolist() == ["200", "240"]
    assert table.loc["x", "Events"] == str(mixed.yes[40:].sum())
    assert table.loc["N", "Estimate"] == "200 to 240" and "up to 40 rows" in table.notes[0]


def test_a_term_that_the_listed_fits_share_comes_only_from_its_own_fit(mixed):
    fits = [gk.glm(f"amount ~ {right}", mixed) for right in ("z", "x + z", "h + z")]
    assert "z" not in cells(fits[1:]).index and "each including z" in notes(fits[1:])
    slope = np.polyfit(mixed.z, mixed.amount, 1)[0]
    assert value(cells(fits, digits=5).loc["z", "Estimate"]) == round(slope, 5)


def test_rows_line_up_however_a_term_is_spelt_but_not_across_references(mixed):
    a, b = gk.glm("amount ~ x * C(g)", mixed), gk.glm("amount ~ g * x", mixed)
    table = cells(a, b)
    assert table["(1): Estimate"].equals(table["(2): Estimate"])
    table = cells(a, b.refit(reference={"g": "c"})).filter(like="Estimate")
    assert table.loc["c"].iloc[1] == table.loc["a"].iloc[0] == "reference"
    assert table.loc["b against a"].iloc[1] == table.loc["b against c"].iloc[0] == ""
    assert value(table.loc["c against a"].iloc[0]) == -value(table.loc["a against c"].iloc[1])


def test_labels_reach_transforms_splines_and_levels(mixed):
    formula = "amount ~ log(z) + I(z^2) + ns(x, 3) + C(k) + I(k == 1):z + C(g, Sum)"
    labels = {"z": "Size", "x": "Age", "k": "Kind", ("k", 1): "One", ("g", "a"): "A"}
    index = list(cells(gk.glm(formula, mixed), labels=labels).index)
    assert index[1:13] == [
        *("log(Size)", "Size²", "Age (spline)", "Kind", "One", "2", "3", "g"),
        *("A against the average", "b against the average", "Kind == 1 × Size", "False"),
    ]
    assert index[13] == "True"


def test_a_term_on_one_row_is_tested_as_a_whole(mixed, logistic):
    theirs = smf.logit("yes ~ x + g + h", mixed).fit(disp=0)
    p = f"{theirs.wald_test('g[T.b] = 0, g[T.c] = 0', scalar=True).pvalue:.3f}"
    table = cells(logistic, collapse="g")
    assert table.loc["g", ["Estimate", "p"]].tolist() == ["included", p] and "b" not in table.index
    assert cells(logistic, p_values="term").loc[["g", "b"], "p"].tolist() == [p, ""]


def test_keep_orders_the_terms_and_the_rest_are_named(logistic):
    assert list(cells(logistic, keep=["h", "x"]).index) == ["h", "p", "q", "x", "N", "Events"]
    assert "Also adjusted for g." in notes(logistic, keep=["h", "x"])
    assert list(cells(logistic.refit(". ~ x * g"), drop="g").index[:3]) == ["Intercept", "x", "N"]


def test_profile_intervals_are_the_fits_own(logistic):
    lower, upper = np.exp(logistic.conf_int(0.1, "profile").loc["x"])
    table = cells(logistic, exponentiate=True, ci="profile", alpha=0.1, digits=4)
    assert table.loc["x", "90% CI"] == f"{lower:.4f} to {upper:.4f}"
    assert "90% profile-likelihood" in table.notes[0]


@pytest.mark.parametrize("unit", [1e-12, 1e-5, 0.01, 1, 100, 1e5])
@pytest.mark.parametrize("exponentiate", [False, True])
def test_rounding_never_hides_an_estimate(mixed, unit, exponentiate):
    fit = gk.glm("yes ~ x", mixed.assign(x=mixed.x * unit), "bernoulli")
    if exponentiate and unit < 0.01:
        assert cells(fit, exponentiate=True).loc["x", "Odds ratio"] == "∞"
        return
    shown = value(cells(fit, exponentiate=exponentiate).loc["x"].iloc[0])
    assert abs((np.log(shown) if exponentiate else shown) - fit.params.x) < fit.bse.x / 2


def test_warnings_are_in_the_tables_words(mixed):
    data = mixed.assign(yes=mixed.yes * (mixed.k != 2), twice=2 * mixed.x)
    with pytest.warns(gk.GlmkitWarning):
        fit = gk.glm("yes ~ C(k) + x + twice", data, "bernoulli")
    table = gk.regression_table(fit, fit_to(mixed, "exponential"), labels={"k": "Kind"})
    assert table.to_frame().loc[["2", "twice"], "(1): Estimate"].tolist() == ["−∞", "not estimable"]
    assert any(note.startswith("Warning on (1): ") and "Kind: 2" in note for note in table.notes)
    for text in (repr(table), table.to_html(), table.to_latex(), table.to_markdown()):
        assert not CODE.search(text)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"names": ["a", "b"]}, "each of the 1 columns"),
        ({"keep": "Intercpt"}, "Did you mean 'Intercept'"),
        ({"drop": ["x", "g", "h", "Intercept"]}, "No term is left"),
        ({"labels": {"yse": "Yes"}}, "Did you mean 'yes'"),
        ({"labels": {"g": {"a": "A"}}}, r"\(column, level\)"),
        ({"labels": {"g": "Group", "h": "Group"}}, "both be shown as 'Group'"),
        ({"labels": {("g", "a"): "b"}}, "both be shown as 'b'"),
        ({"exponentiate": [True, False]}, "each of the 1 columns"),
        ({"uncertainty": "se"}, "'interval' and 'error'"),
        ({"stars": [5, 1]}, "p-values such as"),
        ({"digits": -1}, "whole number"),
        ({"statistics": "AIC"}, "Did you mean 'aic'"),
        ({"alpha": 95}, "between 0 and 1"),
    ],
)
def test_a_bad_option_is_named(logistic, options, words):
    with pytest.raises(gk.GlmkitError, match=words):
        gk.regression_table(logistic, **options)


def test_fits_that_cannot_be_shown_as_asked_are_refused(mixed, logistic):
    linear = gk.glm("amount ~ z", mixed)
    with pytest.raises(gk.GlmkitError, match=r"exponentiate=\[True, False\]"):
        gk.regression_table(logistic, linear, exponentiate=True)
    with pytest.raises(gk.GlmkitError, match="must be of one kind"):
        gk.regression_table([logistic, linear])
    with pytest.raises(gk.GlmkitError, match="no term of its own"):
        gk.regression_table([linear, linear.refit(data=mixed[:99])])
    with pytest.raises(gk.GlmkitError, match="needs a fit"):
        gk.regression_table()


def test_a_list_names_the_groups_that_its_estimates_are_adjusted_for(mixed):
    within, plain = gk.glm("z ~ g | id", mixed), gk.glm("z ~ x", mixed)
    theirs = smf.ols("z ~ g + C(id)", mixed).fit().params["g[T.b]"]
    assert value(cells([within, plain], digits=6).loc["b", "Estimate"]) == round(theirs, 6)
    assert "In the model of g: Absorbed effects: id." in notes([within, plain])
    fewer = gk.glm("z ~ x | id", mixed[mixed.id > 0])
    assert ". Absorbed effects: Site." in notes([within, fewer], labels={"id": "Site"})
    apart = mixed.assign(z=mixed.z + mixed.id % 3 + mixed.id // 2, k=mixed.id // 2)
    text = notes([gk.glm("z ~ g + (1 | id)", apart), gk.glm("z ~ x + (1 | k)", apart)])
    assert "of g: Random effects: id." in text
    assert "of x: Random effects: k." in text


def test_a_list_says_which_fits_a_note_holds_for(mixed):
    fits = [gk.glm(f"amount ~ {term}", mixed, weights="z") for term in "gh"]
    text = notes([*fits, gk.glm("amount ~ x", mixed, cluster="id")])
    assert "In the models of g and h: Weights: z." in text
    assert "In the model of x: Standard errors are cluster-robust" in text
    assert ". Standard errors are" not in text
