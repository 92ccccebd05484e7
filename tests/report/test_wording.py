from itertools import pairwise

import numpy as np
import pytest
from matplotlib.figure import Figure
from pages import page_of, text_of

import glmkit as gk
from glmkit.report import diagnostic_figures, words
from glmkit.report.gallery import Gallery
from glmkit.report.journal import journal
from glmkit.report.notation import notation_of
from glmkit.results.base import state_of


def axes():
    return Figure((4.6, 3.2), layout="tight").add_subplot()


def blocks_of(fit, **labels):
    return {block.head.label: block for block in journal(state_of(fit), labels).sections[""]}


@pytest.mark.parametrize(
    ("formula", "options", "ratio", "total"),
    [
        ("yes ~ x", {}, "risk ratio", "Events"),
        ("yes ~ x", {"family": "quasipoisson"}, "risk ratio", "Events"),
        ("yes ~ x", {"exposure": "z"}, "rate ratio", "Events"),
        ("yes ~ x + offset(log(z))", {}, "rate ratio", "Events"),
        ("I(yes + (id == 39)) ~ x", {}, "rate ratio", "Events"),
        ("amount ~ x", {"family": "quasipoisson"}, "ratio of means", "Total"),
        ("amount ~ x", {"family": "quasipoisson", "exposure": "z"}, "rate ratio", "Total"),
    ],
)
def test_a_count_family_names_what_it_was_given(formula, options, ratio, total, mixed):
    fit = gk.glm(formula, mixed, **{"family": "poisson", **options})
    assert fit.table(exponentiate=True).attrs["scale"] == ratio
    assert words.total_name(state_of(fit).model) == total


def test_a_zero_one_column_has_counts_and_two_points(mixed):
    fit = gk.glm("count ~ yes + k", mixed, "poisson")
    blocks, by_value = blocks_of(fit), mixed.groupby("yes")["count"]
    assert [line.cells["rows"] for line in blocks["yes"].lines] == list(map(str, by_value.size()))
    assert [line.cells["events"] for line in blocks["yes"].lines] == list(map(str, by_value.sum()))
    assert not blocks["k"].lines
    (points,) = gk.plot.effect(fit, "yes", ax=axes()).lines
    assert points.get_linestyle() == "None" and list(points.get_xdata()) == [0, 1]


def test_labels_show_through_splines_and_logarithms(mixed):
    fit = gk.glm("amount ~ ns(x, 3) + log(z + 1) + poly(id, 2)", mixed)
    assert list(blocks_of(fit, x="Age", z="Dose"))[1:] == [
        "Age (spline)",
        "log(Dose + 1)",
        "poly(id, 2)",
    ]


def test_a_logged_column_has_a_log_axis_and_an_elasticity(engel):
    fit = gk.glm("log(food) ~ log(income)", engel)
    slope = np.polyfit(np.log(engel.income), np.log(engel.food), 1)[0]
    assert f"food is about {slope:.3g}% higher" in " ".join(str(fit).split())
    assert gk.plot.effect(fit, "income", ax=axes()).get_xscale() == "log"
    assert "elasticity" in str(gk.glm("food ~ log(income)", engel, "gamma", link="log"))
    for formula in ("food ~ log(income)", ". ~ . + income", ". ~ log2(income)"):
        assert "elasticity" not in str(fit.refit(formula))


def test_absorbed_factors_are_named_beside_an_elasticity(mixed):
    fit = gk.glm("count ~ log(z) + x | id", mixed, "poisson")
    printed = " ".join(str(fit).split())
    assert "Absorbed: id (40 levels)" in printed
    assert f"about {abs(fit.params['log(z)']):#.3g}%" in printed
    assert "id: absorbed levels 40" in " ".join(str(gk.regression_table(fit)).split())


@pytest.mark.parametrize("column", ["km", "day", "body"])
def test_tick_labels_do_not_touch(column, mixed):
    data = mixed.assign(
        km=mixed.z * 170_000,
        day=np.datetime64("2020-01-01") + (mixed.z * 60).to_numpy().astype("timedelta64[D]"),
        body=mixed.g + mixed.h + "-Wagon",
    )
    fit = gk.glm("amount ~ km + as.numeric(day) + body", data.assign(km=data.km.to_numpy()[::-1]))
    ax = gk.plot.effect(fit, column, ax=axes())
    ax.figure.draw_without_rendering()
    boxes = [t.get_window_extent() for t in ax.get_xticklabels() if not t.get_rotation()]
    assert not any(one.overlaps(other) for one, other in pairwise(boxes))


def test_an_interactions_label_is_folded_and_not_cut(mixed):
    labels = {"x": "Years since diagnosis", "h": "Treatment that was given"}
    ax = gk.plot.coefficients(gk.glm("amount ~ x * h", mixed), axes(), labels=labels)
    last = ax.get_yticklabels()[-1].get_text()
    assert last.replace("\n", " ") == "Years since diagnosis × Treatment that was given: q"


def test_a_rate_model_shows_exposure_and_one_way_plots(doctors, tmp_path):
    fit = gk.glm("deaths ~ smoker + offset(log(person_years))", doctors, "poisson")
    text = text_of(page_of(fit, tmp_path))
    assert "The offset was log(person_years)." in text
    assert f"Total exposure {doctors.person_years.sum():,}" in text
    by_smoker = doctors.groupby("smoker")[["deaths", "person_years"]].sum()
    assert "yes 5 {:,} {:,}".format(*by_smoker.loc["yes"]) in text
    assert "Actual against expected, by smoker" in text and "Gini" in text and "Good:" not in text
    totals = doctors.groupby("age")[["deaths", "person_years"]].sum()
    actual = gk.plot.actual_vs_expected(fit, axes(), by="age").lines[-1].get_ydata()
    assert actual == pytest.approx((totals.deaths / totals.person_years).to_numpy())


def test_the_influence_caption_speaks_of_names_only_if_there_are_any(monkeypatch):
    monkeypatch.setattr(Gallery, "draw", lambda self, title, caption, *_: [caption])
    for last, is_named in ((1.0, False), (9.0, True)):
        state = state_of(gk.glm("y ~ x", {"x": [0, 0, 1, 1] * 5, "y": [*[0, 1] * 9, 0, last]}))
        caption = next(diagnostic_figures._influence(Gallery(), state))
        assert ("named" in caption) == is_named


def test_a_penalised_softmax_is_written_with_every_class(mixed):
    plain = gk.glm("label ~ x", mixed, "multinomial")
    penalized = plain.refit(penalty=gk.ElasticNet(0.01))
    assert notation_of(state_of(plain).model).symbols["a(η)"] == "log(1 + Σ exp(ηₖ))"
    assert notation_of(state_of(penalized).model).symbols["a(η)"] == "log Σ exp(ηₖ)"


def test_a_saved_model_still_gives_risk_ratios(mixed, tmp_path):
    gk.glm("yes ~ x", mixed, "poisson").save(tmp_path / "model.json")
    assert gk.load(tmp_path / "model.json").table(exponentiate=True).attrs["scale"] == "risk ratio"


def test_a_comparison_of_linear_models_prints_r_squared(mixed):
    small = gk.glm("amount ~ x", mixed)
    printed = repr(gk.compare(small, small.refit(". ~ . + z")))
    assert "Adjusted R²" in printed and f"{mixed.amount.corr(mixed.x) ** 2:#.4g}" in printed
