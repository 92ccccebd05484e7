import warnings
from functools import partial

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from models_of_mixed import every_family, fit_to
from numpy.testing import assert_allclose

import glmkit as gk


@pytest.fixture
def data(mixed):
    return mixed.assign(fold=np.array(list("cab"))[mixed.id % 3])


def by_hand(fitter, data, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return [
            fitter(data[data.fold != fold]).score(data[data.fold == fold], **options)
            for fold in sorted(set(data.fold))
        ]


@every_family
@pytest.mark.filterwarnings("ignore::glmkit.GlmkitWarning")
def test_each_fold_is_a_refit_scored_on_its_rows(data, family):
    found = fit_to(data, family).cross_validate("fold")
    assert list(found.index) == list("abc")
    assert_allclose(found, by_hand(partial(fit_to, family=family), data), rtol=1e-7)


@pytest.mark.filterwarnings("ignore::glmkit.ConvergenceWarning")
@pytest.mark.parametrize(
    "fitter",
    [
        partial(gk.lad, "amount ~ ns(x, 3)"),
        partial(gk.perceptron, "h ~ x + z", max_updates=50, event="p"),
        partial(gk.linear_separator, "yes ~ x + z", soft=True),
    ],
)
def test_models_without_a_likelihood_refit_their_own_way(data, fitter):
    assert_allclose(fitter(data).cross_validate("fold"), by_hand(fitter, data))


def test_leaving_one_out_gives_the_press_statistic(mixed):
    fit = gk.glm("amount ~ x + z", mixed[:20])
    press = (fit.residuals("response") / (1 - fit.influence().leverage)) ** 2
    with pytest.warns(gk.GlmkitWarning, match="likewise every other: d2 has no value"):
        found = fit.cross_validate(20)
    assert_allclose(np.sort(found["deviance"]), np.sort(press))


def test_values_follow_their_rows_past_gaps_and_zero_weights(data):
    data = data.assign(x=data.x.mask(data.index % 11 == 0), k=data.k - 1).set_axis(data.id)
    fitter = partial(gk.glm, "count ~ x", family="poisson", freq_weights="k", exposure="z")
    roles = {"freq_weights": data.k.to_numpy(), "exposure": data.z.to_numpy()}
    fit = gk.glm("count ~ .", data[["count", "x"]], "poisson", **roles)
    labels = data.fold.mask(data.x.isna()).to_numpy()
    assert_allclose(fit.cross_validate(labels), by_hand(fitter, data))


def test_arrays_files_and_saved_models_can_be_cross_validated(data, tmp_path):
    fit = gk.glm("amount ~ x + z", data)
    wanted = fit.cross_validate(data.fold)
    data.to_csv(tmp_path / "rows.csv", index=False)
    fit.save(tmp_path / "fit.json")
    for other in (
        gk.glm("amount ~ x + z", tmp_path / "rows.csv"),
        gk.glm("amount ~ x + z", data.set_index("fold")),
        gk.load(tmp_path / "fit.json", data=data),
    ):
        assert_allclose(other.cross_validate("fold"), wanted)
    arrays = gk.glm_fit(data[["x", "z"]].to_numpy(), data.amount.to_numpy())
    assert_allclose(arrays.cross_validate(list(data.fold)), wanted)
    with pytest.raises(gk.GlmkitError, match="needs the fitted rows"):
        gk.load(tmp_path / "fit.json").cross_validate()


@pytest.mark.parametrize("folds", [2, "fold"])
def test_dask_gives_the_same_table(data, folds):
    fitter = partial(gk.glm, "count ~ scale(x) + g", family="poisson", cluster="id")
    found = fitter(dd.from_pandas(data.sort_values("fold", ignore_index=True), 3))
    wanted = fitter(data).cross_validate(folds)
    assert_allclose(found.cross_validate(folds), wanted, rtol=1e-8)


def test_the_seed_fixes_the_folds(mixed):
    fit = gk.glm("yes ~ x", mixed, "bernoulli")
    first = fit.cross_validate(3)
    assert list(first.index) == [1, 2, 3]
    assert first.equals(fit.cross_validate(3))
    assert not first.equals(fit.cross_validate(3, seed=1))


@pytest.mark.parametrize("unseen", ["reference", "nan"])
def test_a_level_of_one_fold_is_scored_or_left_out_with_one_warning(data, unseen):
    data.loc[[0, 1, 6], "g"] = ["rare", "rare", "scarce"]
    fit = gk.glm("amount ~ x + g", data, reference={"g": "rare"})
    with pytest.warns(gk.GlmkitWarning, match="fold 'a', and likewise 'c': 'g' has a") as caught:
        found = fit.cross_validate("fold", unseen=unseen)
    assert len(caught) == 1
    assert str(caught[0].message) in found.notes[-1]
    wanted = by_hand(partial(gk.glm, "amount ~ x + g"), data, unseen=unseen)
    assert_allclose(found[1:], wanted[1:])
    with pytest.raises(gk.DataError, match="In fold 'a': 'g' has a level in 1 held-out row"):
        fit.cross_validate("fold", unseen="error")


def test_a_factor_that_is_left_with_one_level_drops_out(data):
    data["h"] = np.where(data.index < 4, "rare", "usual")
    fit = gk.glm("amount ~ x * h", data, dispersion="~ z + h", reference={"h": "usual"})
    without = gk.glm("amount ~ x", data[data.fold != "c"], dispersion="~ z")
    held_out = data[data.fold == "c"]
    for unseen, rows in (("reference", held_out), ("nan", held_out[4:])):
        with pytest.warns(gk.GlmkitWarning, match="'h' has a level in 4 held-out rows"):
            found = fit.cross_validate("fold", unseen=unseen)
        assert_allclose(found.loc["c"], without.score(rows))


def test_bands_are_learned_within_each_fold(data):
    fitter = partial(gk.glm, "amount ~ cut(z, 3) + bs(x, df=4)")
    with pytest.warns(gk.GlmkitWarning, match="cut"):
        found = fitter(data).cross_validate("fold")
    assert_allclose(found, by_hand(fitter, data, unseen="reference"))


def test_a_class_of_one_fold_has_infinite_deviance_there(data):
    data.loc[[0, 1], "label"] = "rare"
    with pytest.warns(gk.GlmkitWarning, match="In fold 'c': The deviance is infinite: label is"):
        found = gk.glm("label ~ x", data, "multinomial").cross_validate("fold")
    assert np.isinf(found["deviance"]).tolist() == [False, False, True]


def test_the_refits_warn_once(data):
    data["count"] *= data.g != "c"
    with pytest.warns(gk.SeparationWarning):
        fit = gk.glm("count ~ g", data, "poisson")
    with pytest.warns(gk.SeparationWarning, match="likewise every other") as caught:
        fit.cross_validate()
    assert len(caught) == 1


def test_a_fold_that_cannot_be_fitted_is_blank_and_says_why(data):
    data["h"] = np.where(data.index < 2, "yes", "no")
    with pytest.warns(gk.GlmkitWarning) as caught:
        found = gk.glm("h ~ 1", data, "bernoulli").cross_validate("fold")
    assert found["deviance"].isna().tolist() == [False, False, True]
    assert any("without fold 'c': There are no scores" in str(w.message) for w in caught)


def test_progress_counts_the_folds(mixed, capsys):
    gk.glm("amount ~ x", mixed, progress=True).cross_validate(3)
    assert "Cross-validating, 1 of 3" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("folds", "message"),
    [
        (1, "from 2 up"),
        (2.5, "from 2 up"),
        (None, "from 2 up"),
        (241, "241 folds cannot be made from 240 rows"),
        ("flod", "Did you mean 'fold'"),
        ([1, 2], "folds has shape"),
        ([1] * 240, "only the label 1"),
        (pd.Series([1, 2, None] * 80), "missing for 80 fitted rows"),
    ],
)
def test_bad_folds_are_refused(data, folds, message):
    with pytest.raises(gk.GlmkitError, match=message):
        gk.glm("amount ~ x", data).cross_validate(folds)
