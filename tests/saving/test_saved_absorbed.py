"""A saved model with absorbed factors refuses damage."""

import json
from functools import reduce
from operator import getitem

import pytest

import glmkit as gk
from glmkit.saving import document

DAMAGE = [
    ((), "absorbed", None),
    (("absorbed",), "effects", [1.0]),
    (("absorbed", "effects"), 0, None),
    (("absorbed", "regression"), 0, "inf"),
    (("absorbed",), "rank", 0),
    (("absorbed",), "rank", 21),
    (("absorbed",), "unused", [20]),
    (("absorbed",), "singletons", [-1]),
    (("absorbed", "tables", "diagonal"), 0, "nan"),
    (("absorbed", "tables"), "border", None),
]


@pytest.mark.parametrize(("place", "key", "value"), DAMAGE)
def test_damage_is_refused(mixed, tmp_path, place, key, value):
    gk.glm("height ~ x | site + rater", mixed).save(path := tmp_path / "model.json")
    saved = json.loads(path.read_text())
    reduce(getitem, place, saved["model"])[key] = value
    saved["sha256"] = document._checksum(document._canonical(saved["model"]))
    path.write_text(json.dumps(saved))
    with pytest.raises(gk.GlmkitError, match="not a valid saved model"):
        gk.load(path)
