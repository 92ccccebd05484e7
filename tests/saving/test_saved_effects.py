import json
from functools import reduce
from operator import getitem

import pandas as pd
import pytest

import glmkit as gk
from glmkit.saving import document

FORMULA = "height ~ x + s(z, k=5) + (x | site) + (1 | rater:h)"
LEVELS = ("design", "groupings", 0, "groups", "factors", 0, "levels")
CELLS = ("design", "groupings", 1, "groups", "cells")
DAMAGE = [
    (LEVELS, 0, 99),
    (LEVELS, 0, "a"),
    (CELLS, 0, -1),
    (CELLS, -1, 10**6),
    (("random", "effects"), 0, None),
    (("random", "roots", 0), 0, "nan"),
    (("random", "slopes", 0), 0, None),
    (("random",), "blocks", []),
]


def answers(fit, data):
    yield from (fit.table(), fit.random_table(), fit.edf.to_frame())
    for group in ("site", "rater:h"):
        yield from (fit.random_cov(group), fit.random_effects(group), fit.random_errors(group))
    for interval in ("confidence", "prediction"):
        yield from (fit.predict(data, interval=interval, random=own) for own in (True, False))


@pytest.mark.filterwarnings("ignore:The variance of")
def test_a_saved_model_keeps_its_effects_and_refuses_damage(mixed, tmp_path):
    fit, path = gk.glm(FORMULA, mixed), tmp_path / "model.json"
    fit.save(path)
    for loaded in (gk.load(path), gk.load(path, data=mixed[::-1])):
        for found, wanted in zip(answers(loaded, mixed), answers(fit, mixed), strict=True):
            pd.testing.assert_frame_equal(found, wanted, atol=1e-6)
    with pytest.raises(gk.DataError, match="not the 240 rows"):
        gk.load(path, data=mixed.assign(site=mixed.site.to_numpy()[::-1]))
    text = path.read_text()
    for place, key, value in DAMAGE:
        saved = json.loads(text)
        reduce(getitem, place, saved["model"])[key] = value
        saved["sha256"] = document._checksum(document._canonical(saved["model"]))
        path.write_text(json.dumps(saved))
        with pytest.raises(gk.GlmkitError, match="not a valid saved model"):
            gk.load(path)
