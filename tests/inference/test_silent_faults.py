"""Inference that once gave a wrong answer with no sign of it, and its neighbours."""

import hashlib
import json
import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats

import glmkit as gk


def test_a_step_has_its_jump_apart_from_the_slope(mixed):
    fit = gk.glm("amount ~ z + ifelse(z >= 3, 1, 0) + floor(x)", mixed)
    with pytest.warns(gk.GlmkitWarning, match="The mean jumps with"):
        table = fit.marginal_effects()
    assert list(table.index) == ["z", "ifelse(z >= 3, 1, 0)", "floor(x)"]
    assert_allclose(table, fit.table()[1:])


@settings(max_examples=15)
@given(st.integers(0, 10**6), st.sampled_from(["logit", "probit", "cloglog"]))
def test_long_and_grouped_data_give_the_same_effects(seed, link):
    rng = np.random.default_rng(seed)
    grouped = pd.DataFrame(
        {"x": rng.uniform(0, 3, 12), "g": list("abc") * 4, "m": rng.integers(9, 90, 12)}
    )
    grouped["k"] = rng.binomial(grouped.m, special.expit(grouped.x - 1.5))
    long = grouped.loc[grouped.index.repeat(grouped.m)]
    long["y"] = long.groupby(level=0).cumcount() < long.k
    expected = gk.glm("y ~ log(x + 1) * g", long, "bernoulli", link=link).marginal_effects()
    for left, options in (
        ("k", {"trials": "m"}),
        ("cbind(k, m - k)", {}),
        ("k / m", {"weights": "m"}),
    ):
        table = gk.glm(
            f"{left} ~ log(x + 1) * g", grouped, "binomial", link=link, **options
        ).marginal_effects()
        assert_allclose(table, expected, rtol=1e-6, atol=1e-12)
        assert "over the fitted trials" in " ".join(table.notes)


@pytest.mark.filterwarnings("ignore::glmkit.AliasingWarning")
@settings(max_examples=25)
@given(
    st.permutations(["g", "h", "site", "x", "g:h"]),
    st.permutations("abc"),
    st.sampled_from([None, "HC1"]),
)
def test_no_order_of_terms_or_levels_changes_a_test(mixed, terms, levels, cov):
    data = mixed[(mixed.g != "c") | (mixed.h != "q")]
    data = data.assign(site=data.g + (data.z > 3).astype(str))
    expected = gk.glm("count ~ g + h + site + x + g:h", data, "poisson", cov=cov).anova()
    shuffled = data.assign(g=pd.Categorical(data.g, levels))
    table = gk.glm(f"count ~ {' + '.join(terms)}", shuffled, "poisson", cov=cov).anova()
    assert expected.df.tolist() == [0, 1, 3, 1, 1]
    assert_allclose(table.rename({"h:g": "g:h"}).loc[expected.index], expected, rtol=1e-6)


def test_type_three_is_refused_with_an_empty_cell(mixed):
    with pytest.warns(gk.AliasingWarning):
        fit = gk.glm(
            "count ~ C(g, Sum) * C(h, Sum)", mixed[(mixed.g != "c") | (mixed.h != "q")], "poisson"
        )
    with pytest.raises(gk.GlmkitError, match=r"Type III.*type=2"):
        fit.anova(3)


def test_every_robust_test_names_what_has_no_information(mixed):
    data = mixed.assign(site=(mixed.index % 9).astype(str).where(mixed.index != 7, "z"))
    with pytest.warns(
        gk.GlmkitWarning, match=r"error of C\(site\)\[T.z\] rests on one or two rows"
    ):
        gk.glm("x ~ C(site)", data, cov="HC1")
    # Under these contrasts the lone row has no coefficient, but tests still reach it.
    with pytest.warns(gk.GlmkitWarning, match="error of Intercept rests"):
        fit = gk.glm("x ~ C(site, Sum)", data, cov="HC1")
    others = " + ".join(fit.params.index[1:])
    for test, name in (
        (lambda: fit.contrasts("site"), "z - 0"),
        (fit.marginal_effects, r"the effect of site\[T.z\]"),
        (lambda: fit.wald_test(f"{others} = 0"), "the test of"),
        (fit.anova, r"the term C\(site, Sum\)"),
    ):
        with pytest.warns(gk.GlmkitWarning, match=f"error of {name}"):
            assert "rests on one or two rows" in test().notes[-1]


def test_one_treated_cluster_is_named_and_many_are_not(mixed):
    with pytest.warns(gk.GlmkitWarning, match=r"id == 0\)\[T.True\] rests on one or two clusters"):
        gk.glm("amount ~ I(id == 0) + x", mixed, cluster="id")
    assert gk.glm("amount ~ I(id < 9) + x", mixed, cluster="id").table().attrs["warnings"] == ()


def test_clustered_t_tests_have_the_clusters_degrees_of_freedom(mixed):
    data = mixed.assign(c=mixed.index % 15)
    fit = gk.glm("amount ~ x", data, cluster="c")
    theirs = smf.ols("amount ~ x", data).fit(
        cov_type="cluster", cov_kwds={"groups": data.c}, use_t=True
    )
    assert_allclose(fit.conf_int(), theirs.conf_int())
    assert_allclose(fit.wald_test("x = 0").p_value, 2 * stats.t.sf(abs(fit.tvalues["x"]), 14))
    assert "With 15 clusters" in str(fit) and fit.df_resid == 238


def test_heavy_weights_are_asked_about(mixed):
    with pytest.warns(gk.DataWarning, match=r"average 3\d,\d+.*sampling_weights="):
        survey = gk.glm("yes ~ x", mixed, "bernoulli", weights=10_000 * mixed.z + 500)
    assert (survey.refit(cov="HC0").bse > 0.1).all()
    cells = mixed.groupby(["yes", "g"], as_index=False).size()
    with pytest.warns(gk.DataWarning, match="freq_weights="):
        counted = gk.glm("yes ~ g", cells, "bernoulli", weights="size")
    assert "too few events" not in counted.check().finding.tolist()


def test_weights_given_as_values_do_not_vanish_in_silence(mixed):
    fit = gk.glm("yes ~ x", mixed, "bernoulli", weights=mixed.z.to_numpy())
    with pytest.warns(gk.DataWarning, match="judged without any"):
        assert fit.auc(mixed) != fit.auc()
    assert fit.auc(mixed.assign(**{"(weights)": mixed.z})) == fit.auc()


def test_dropped_rows_with_another_response_are_a_finding():
    rng = np.random.default_rng(0)
    hidden = rng.random(2000) < 0.15
    data = pd.DataFrame({"income": np.where(hidden, np.nan, rng.normal(size=2000))})
    data["alike"], data["default"] = (
        rng.random(2000) < np.where(hidden, p, 0.25) for p in (0.25, 0.59)
    )
    assert gk.glm("alike ~ income", data, "bernoulli").check().empty
    (finding,) = gk.glm("default ~ income", data, "bernoulli").check().itertuples()
    rates = data.default.groupby(hidden).mean()
    assert f"{hidden.sum()} rows dropped for a missing income" in finding.evidence
    assert f"{rates[True]:.0%}, against {rates[False]:.0%}" in finding.evidence


def test_a_loaded_separated_model_warns_of_its_certainties(mixed, tmp_path):
    with pytest.warns(gk.SeparationWarning):
        gk.glm("I(count * (g != 'c')) ~ g", mixed, "poisson").save(tmp_path / "model.json")
    loaded = gk.load(tmp_path / "model.json")
    assert loaded.predict({"g": ["a"]})[0] > 0
    with pytest.warns(gk.SeparationWarning, match=r"first row 1.*g\[T.c\]"):
        assert loaded.predict({"g": ["a", "c"]})[1] == 0


def test_a_fit_from_a_start_of_the_users_takes_its_rows_again(mixed, tmp_path):
    fit = gk.glm("yes ~ x", mixed, "bernoulli", method="sgd", start=[2, -2])
    fit.save(tmp_path / "model.json")
    assert gk.load(tmp_path / "model.json", data=mixed).residuals().equals(fit.residuals())


def test_a_given_step_runs_as_written_on_separable_rows():
    x, y, coef = np.array([[1, -2], [1, -1], [1, 1], [1, 3.0]]), np.array([0, 0, 1, 1]), np.zeros(2)
    for _ in range(100):
        coef += 0.01 * x.T @ (y - special.expit(x @ coef))
    with (
        pytest.warns(gk.SeparationWarning, match="where the steps had got to"),
        pytest.warns(gk.ConvergenceWarning),
    ):
        fit = gk.glm_fit(x[:, 1:], y, "bernoulli", method="gradient", step=0.01, max_iter=100)
    assert fit.n_iter == 100
    assert_allclose(fit.params, coef)


@pytest.mark.filterwarnings("ignore::glmkit.GlmkitWarning")
@pytest.mark.parametrize("classes", ["abca", "abcb", "aabc"])
def test_profiles_of_four_separated_rows_end(classes):
    fit = gk.glm(
        "cls ~ x + g", {"cls": list(classes), "x": [1, 2, 3, 4], "g": list("uvuv")}, "multinomial"
    )
    limits = fit.conf_int(method="profile")
    assert np.isinf(limits).any(axis=1).all()


def test_unseen_reaches_everything_that_takes_rows(mixed, tmp_path):
    fit = gk.glm("yes ~ x + g", mixed, "bernoulli")
    new = mixed.assign(g=mixed.g.mask(mixed.index < 30, "new"))
    for unseen, same in (("nan", mixed[30:]), ("reference", new.replace("new", "a"))):
        for judge in (
            fit.lift,
            fit.calibration,
            fit.auc,
            lambda rows, **given: fit.loss("squared", rows, **given),
        ):
            assert_allclose(judge(new, unseen=unseen), judge(same))
        assert_allclose(
            fit.actual_vs_expected("h", new, unseen=unseen), fit.actual_vs_expected("h", same)
        )
    assert (
        gk.plot.roc(fit, data=new, unseen="nan").texts[0].get_text()
        == f"AUC {fit.auc(mixed[30:]):.3f}"
    )
    fit.report(tmp_path / "report.html", test=new, unseen="nan")
    assert "<dd>210</dd>" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_no_exposure_predicts_no_events(doctors):
    fit = gk.glm("deaths ~ smoker", doctors, "poisson", exposure="person_years")
    for interval in (None, "confidence", "prediction"):
        assert (
            np.asarray(fit.predict({"smoker": "yes", "person_years": 0}, interval=interval)) == 0
        ).all()


def test_later_edits_of_the_options_change_nothing(mixed):
    weights, reference = mixed.z.to_numpy(copy=True), {"g": "b"}
    fit = gk.glm("amount ~ x + g", mixed, weights=weights, reference=reference)
    weights[:100], reference["g"] = 50, "c"
    assert fit.refit().params.equals(fit.params)
    assert_allclose((fit.residuals() ** 2).sum(), fit.deviance)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda fit: fit.wald_test(np.eye(4)), "text that names coefficients"),
        (lambda fit: fit.effect("x", at={"g": "a"}), "takes values of 'x'"),
        (lambda fit: fit.actual_vs_expected(["g", "h"]), "names one column"),
        (lambda fit: fit.actual_vs_expected("z", bins=[1, 2, 5]), "bins must be"),
        (lambda fit: fit.predict(part="zero"), "Unknown part 'zero'"),
    ],
)
def test_a_mistaken_argument_is_explained(mixed, call, words):
    with pytest.raises(gk.GlmkitError, match=words):
        call(gk.glm("count ~ x + g", mixed, "poisson"))


def test_another_librarys_attribute_is_pointed_to_ours(mixed):
    with pytest.raises(AttributeError, match="marginal_effects"):
        gk.glm("count ~ x", mixed, "poisson").get_margeff()


def test_a_saturated_tweedie_fit_cannot_simulate_and_leaks_no_warning():
    with pytest.warns(gk.GlmkitWarning, match="coefficient for every row"):
        fit = gk.glm("y ~ g", {"y": [1.0, 3.0], "g": ["a", "b"]}, gk.Tweedie(1.5))
    with pytest.raises(gk.GlmkitError, match="no dispersion"):
        fit.simulate()
    assert_allclose(gk.Tweedie(1.5).unit_deviance(np.array([0.0]), np.array([4.0])), 8)


def leaves(value, path=()):
    children = (
        value.items()
        if isinstance(value, dict)
        else enumerate(value[:1])
        if isinstance(value, list)
        else ()
    )
    for key, child in children:
        yield (*path, key)
        yield from leaves(child, (*path, key))


def test_a_saved_field_of_the_wrong_type_is_refused_or_harmless(mixed, tmp_path):
    fit = gk.glm("zeros ~ scale(x) + g", mixed, "poisson", hurdle="~ z", cluster="id")
    fit.save(path := tmp_path / "model.json")
    text = path.read_text()
    for *parents, key in leaves(json.loads(text)["model"]):
        for wrong in ("word", [[7]], None):
            document = place = json.loads(text)
            for parent in ("model", *parents):
                place = place[parent]
            place[key] = wrong
            canonical = json.dumps(document["model"], sort_keys=True, separators=(",", ":"))
            path.write_text(
                json.dumps({**document, "sha256": hashlib.sha256(canonical.encode()).hexdigest()})
            )
            try:
                with warnings.catch_warnings(action="ignore"):
                    assert len(gk.load(path).predict(mixed.head(2), interval="confidence")) == 2
            except gk.GlmkitError:
                continue
