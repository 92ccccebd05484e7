import numpy as np
import pandas as pd
import pytest

from glmkit.data.columns import clean
from glmkit.data.keys import cluster_keys


def keys(values, dtype=None):
    return cluster_keys(clean(pd.Series(values, dtype=dtype), "id")[0]).tolist()


@pytest.mark.parametrize("dtype", ["int8", "float32", "float64", "Int64", "category", str, object])
def test_an_id_has_one_key_in_any_dtype(dtype):
    assert keys([-3, 0, 12], dtype) == keys([-3, 0, 12], "int64")


def test_a_key_does_not_depend_on_the_other_rows():
    for values in (["a", "b", "7"], [0.5, 2.0, -0.0], list(pd.date_range("2024", periods=3))):
        assert keys(values) == [keys([value])[0] for value in values]
    assert keys([0.5, 2.0, -0.0], "category") == keys([0.5, 2, 0])
    assert keys([2**63 + 1], "uint64") == keys([str(2**63 + 1)])
    assert keys(["2024-01-31"], "datetime64[s]") == keys(["2024-01-31"], "datetime64[ns]")


def test_different_ids_have_different_keys():
    found = [*keys([2**60, 2**60 + 1, 400]), *keys(["00400", "250.1", "250.10"]), *keys([0.5])]
    assert len(set(found)) == 7
    assert cluster_keys(np.arange(3)).dtype == np.uint64
