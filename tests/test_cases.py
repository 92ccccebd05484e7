"""Synthetic hard fits and untidy files, with answers worked out in high-precision arithmetic."""

import json
import re
import warnings
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import glmkit as gk
from glmkit.formula.design import Design

FOLDER = Path(__file__).parent / "cases"
CASES = [
    json.loads(line)
    for file in sorted(FOLDER.glob("*.jsonl"))
    for line in file.read_text(encoding="utf-8").splitlines()
]


def assert_as_wanted(got, check):
    want = check["want"]
    if "rtol" not in check or isinstance(want, bool):
        assert got == want
        return
    if isinstance(want, dict):
        got = got.dropna() if check.get("dropna") else got
        assert set(got.index) == set(want)
        got, want = got[list(want)], list(want.values())
    want = np.array(want, dtype=float)
    floor = check.get("atol", 0) + check.get("atol_at_zero", 0) * (want == 0)
    assert np.isclose(got, want, check["rtol"], floor, equal_nan=True).all(), (check["get"], got)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
@pytest.mark.parametrize("storage", ["whole", "blocks", "dask"])
def test_a_hard_case_is_right_or_says_why_not(case, storage, monkeypatch):
    if storage == "blocks":
        monkeypatch.setattr(Design, "block_size", lambda self: 7)
    scope = {
        "gk": gk,
        "np": np,
        "pd": pd,
        "path": FOLDER / "data" / (case.get("file") or case["data"]),
    }
    if "data" in case:
        scope["d"] = pd.read_csv(scope["path"]).astype(case.get("dtypes", {}))
        if storage == "dask" and not re.search(r"gk\.lad|pd\.Categorical", case["fit"]):
            scope["d"] = dd.from_pandas(scope["d"], 3)
    words = case.get("raises") or case.get("may_say")
    with warnings.catch_warnings(record=True) as scope["warned"]:
        warnings.simplefilter("always", gk.GlmkitWarning)
        try:
            scope["fit"] = eval(case["fit"], scope)
        except gk.GlmkitError as error:
            assert words and all(word in str(error) for word in words)
            return
    assert "raises" not in case
    said = " ".join(str(warning.message) for warning in scope["warned"])
    if not (words and all(word in said for word in words)):
        for check in case["checks"]:
            assert_as_wanted(eval(check["get"], scope), check)
