"""Codes that look like numbers: postcodes, diagnoses and long ids."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glmkit as gk

ICD = ["250.1", "250.10", "401.9"]
POSTCODES = ["00400", "01067", "10115"]
IDS = [str(10**17 + at) for at in range(3)]


def table(codes):
    y = np.random.default_rng(1).normal(size=4 * len(codes))
    return pd.DataFrame({"code": np.resize(codes, len(y)), "y": y})


@pytest.fixture(params=["csv", "xlsx"])
def saved(request, tmp_path):
    def save(frame):
        path = tmp_path / f"data.{request.param}"
        (frame.to_csv if request.param == "csv" else frame.to_excel)(path, index=False)
        return path

    return save


@pytest.mark.parametrize("codes", [ICD, POSTCODES, IDS, [code * 2 for code in IDS]])
def test_a_factor_keeps_its_text(saved, codes):
    data = table(codes)
    data.loc[0, "code"] = None
    means = data.groupby("code").y.mean()
    fit = gk.glm("y ~ 0 + C(code)", saved(data))
    assert list(fit.params.index) == [f"C(code)[{code}]" for code in codes]
    assert_allclose(fit.params, means)
    for code in codes:  # alone in its file, a code shows no sign of being one
        assert_allclose(fit.predict(saved(pd.DataFrame({"code": [code]}))), means[code])


def test_a_cluster_keeps_its_text(saved):
    data = table([*ICD, "250.100", "401.90"])
    fit, expected = (gk.glm("y ~ 1", rows, cluster="code") for rows in (saved(data), data))
    assert "5 clusters" in str(fit)
    assert_allclose(fit.bse, expected.bse)


@pytest.mark.parametrize(
    ("codes", "names"),
    [
        (["10", "2", "1"], ["1", "2", "10"]),
        (["10.00", "2.50", "1.00"], ["1.0", "2.5", "10.0"]),
        (["-0.0", "0.0", "0.5"], ["0.0", "0.5"]),
    ],
)
def test_plain_numbers_sort_and_are_named_as_numbers(saved, tmp_path, codes, names):
    gk.glm("y ~ 0 + C(code)", saved(table(codes))).save(tmp_path / "model.json")
    assert list(gk.load(tmp_path / "model.json").params.index) == [f"C(code)[{n}]" for n in names]


def test_a_bare_column_is_a_number_until_a_refit_makes_it_a_factor(saved):
    data = table(["01", "02", "12"])
    path = saved(data)
    fit = pickle.loads(pickle.dumps(gk.glm("y ~ code", path)))
    path.unlink()
    assert_allclose(fit.params[::-1], np.polyfit(data.code.astype(int), data.y, 1))
    assert fit.refit("y ~ C(code)").params.index[1] == "C(code)[T.02]"


def test_a_number_and_its_padded_text_match(saved):
    text = table(POSTCODES)
    numbers, means = text.astype({"code": int}), text.groupby("code").y.transform("mean")
    for fitted, new in ((numbers, text), (text, numbers)):
        fit = gk.glm("y ~ C(code)", fitted)
        assert_allclose(fit.predict(new), means)
        assert_allclose(fit.predict(saved(new)), means)
    chosen = gk.glm("y ~ C(code)", saved(text), reference={"code": 1067})
    assert_allclose(chosen.params.iloc[0], means[1])


@pytest.mark.parametrize("contrast", ["Treatment", "Sum"])
def test_a_contrast_names_a_padded_level_by_its_number(saved, contrast):
    data, formula = table(["01", "02", "03"]), f"y ~ C(code, {contrast}(2))"
    expected = gk.glm(formula, data.astype({"code": int}))
    assert_allclose(gk.glm(formula, saved(data)).params, expected.params)


def test_a_code_is_not_taken_for_its_neighbour(saved):
    fit = gk.glm("y ~ C(code)", table(ICD))
    assert fit.predict(saved(pd.DataFrame({"code": ["401.90"]})), unseen="nan").isna().all()
    with pytest.raises(gk.DataError, match=r"'250\.1' and '250\.10'"):
        fit.predict({"code": [250.1]})


def test_a_whole_number_spelt_two_ways_is_pointed_out(saved):
    with pytest.warns(gk.DataWarning, match=r"'1' and '1\.0'"):
        assert gk.glm("y ~ C(code)", saved(table(["1", "1.0", "2"]))).params.size == 3


def test_read_keeps_long_ids_and_points_out_merged_codes(saved):
    for texts in (IDS, [f"-{text}" for text in IDS]):
        ids = gk.read(saved(pd.DataFrame({"id": [*texts, None], "y": 1}))).id
        assert ids.dropna().tolist() == list(map(int, texts))
    path = saved(table(ICD))
    with pytest.warns(gk.DataWarning, match=r"text=\['code'\]"):
        gk.read(path)
    assert gk.read(path, text=["code"]).code[:3].tolist() == ICD
    with pytest.raises(gk.DataError, match="Did you mean 'code'"):
        gk.read(path, text=["cod", "code"])


@pytest.mark.parametrize(
    "term",
    [
        'ifelse(y > -1, code, "other")',
        'ifelse(y < -1, no=ifelse(y > 0, code, I(code)), yes="other")',
        "C(ifelse(y > -1, code, 0))",
        'I(code == "250.10")',
        'I("01234" != code)',
        'I(code %in% c("250.10", "01234"))',
    ],
)
def test_codes_keep_their_text_inside_a_term(saved, term):
    data = table([*ICD, "01234"]).assign(z=np.arange(16) ** 0.5)
    fit, expected = (gk.glm(f"z ~ {term}", rows) for rows in (saved(data), data))
    pd.testing.assert_series_equal(fit.params, expected.params)
    for at in range(0 if term.startswith("C(") else 4):  # alone, a code shows no sign of being one
        assert_allclose(fit.predict(saved(data[at : at + 1])), expected.fittedvalues[at])


def test_a_whole_number_that_the_file_spells_otherwise_is_not_just_unequal(saved):
    with pytest.raises(gk.FormulaError, match=r"column 'code' has 1\.0 in the file"):
        gk.glm('y ~ I(code == "1")', saved(table(["1.0", "2.0"])))


def test_a_series_beside_a_file_goes_by_position(saved):
    data = table([1, 2, 3]).assign(w=np.arange(1.0, 13)).sample(frac=1, random_state=0)
    fit = gk.glm("y ~ 1", saved(data), offset=data.w)
    assert_allclose(fit.fittedvalues, data.w + (data.y - data.w).mean())
