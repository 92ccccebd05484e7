import pickle
from dataclasses import replace

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import glmkit as gk
from glmkit.model import folds
from glmkit.model.frame import model_frame
from glmkit.model.options import Options


def frame_of(formula, data, family="gaussian", **given):
    options = Options(family, **given)
    return model_frame(formula, data, options.likelihood(), options)


def numbers(frame, fold_of):
    fold_of = pickle.loads(pickle.dumps(fold_of))
    return np.concatenate(frame.rows.sum(lambda rows: [fold_of(rows)]))


def assigned(formula, data, family="gaussian", count=10, seed=0, **given):
    frame = frame_of(formula, data, family, **given)
    return numbers(frame, folds.assign_folds(frame, count, seed))


@pytest.mark.parametrize(
    ("response", "family"),
    [("yes", "bernoulli"), ("label", "multinomial"), ("grade", "ordinal"), ("zeros", "poisson")],
)
def test_each_class_is_spread_to_within_one_row(mixed, response, family):
    fold = assigned(f"{response} ~ x", mixed, family)
    table = pd.crosstab(fold, mixed[response] > 0 if family == "poisson" else mixed[response])
    assert (table.max() - table.min() <= 1).all()
    assert (table.sum(axis=1) == 24).all()


def test_rare_events_reach_every_fold_of_a_large_frame():
    data = pd.DataFrame({"y": (np.arange(50_000) % 5000 == 7) * 2.5})
    fold = assigned("y ~ 1", data)
    assert sorted(fold[data.y > 0]) == list(range(10))
    assert np.abs(np.bincount(fold) - 5000).max() < 4 * np.sqrt(5000)


def test_clusters_stay_whole_and_those_with_events_are_spread(mixed):
    data = mixed.assign(y=(mixed.index % 48 == 0).astype(int))
    fold = pd.Series(assigned("y ~ x", data, "bernoulli", 5, cluster="id"))
    assert (fold.groupby(data.id).nunique() == 1).all()
    assert sorted(fold[data.y == 1]) == list(range(5))
    assert (fold.value_counts() == 48).all()


def test_folds_depend_on_the_seed_and_not_on_the_terms(mixed):
    first = assigned("amount ~ x", mixed)
    assert (first == assigned("amount ~ g + z", mixed)).all()
    assert (first != assigned("amount ~ x", mixed, seed=1)).mean() > 0.7


@pytest.mark.parametrize("cluster", [None, "id"])
@pytest.mark.parametrize("index", ["range", "repeated", "text"])
def test_dask_gives_the_folds_that_memory_does(mixed, monkeypatch, index, cluster):
    monkeypatch.setattr(folds, "_DEALT", 25)
    labels = {"repeated": mixed.index // 20, "text": [f"r{at:03}" for at in mixed.index]}
    data = mixed.set_axis(labels.get(index, mixed.index))
    here = assigned("yes ~ x", data, "bernoulli", cluster=cluster)
    there = assigned("yes ~ x", dd.from_pandas(data, 4), "bernoulli", cluster=cluster)
    assert (here == there).all()
    assert len(set(here[:20])) > 2


def test_impossible_counts_are_refused(mixed):
    with pytest.raises(gk.DataError, match="41 folds cannot be made from 40 clusters"):
        assigned("amount ~ x", mixed, count=41, cluster="id")
    with pytest.raises(gk.GlmkitError, match="from 2 up"):
        assigned("amount ~ x", mixed, count=1)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("column", ["g", "k"])
def test_labelled_folds_follow_their_column(mixed, column, lazy):
    data = mixed.sort_values(column, ignore_index=True)
    frame = frame_of("amount ~ g + k", dd.from_pandas(data, 4) if lazy else data)
    labels, fold_of = folds.labelled_folds(frame, column)
    assert list(labels) == sorted(set(data[column]))
    assert (np.array(labels)[numbers(frame, fold_of)] == data[column]).all()


def test_a_row_with_no_label_is_refused(mixed):
    data = mixed.assign(fold=mixed.k.astype("Int64").mask(mixed.index == 5))
    frame = frame_of("amount ~ x", data)
    with pytest.raises(gk.DataError, match="'fold' is missing in row 5"):
        folds.labelled_folds(replace(frame, columns=frame.source.columns(["fold"])), "fold")
