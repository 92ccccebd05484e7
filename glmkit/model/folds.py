"""Which fold each row is held out in. A row's fold does not depend on the block that holds it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np
import pandas as pd

from glmkit._util.arrays import Array
from glmkit.data.columns import Columns, Level, as_labels, sort_levels
from glmkit.data.keys import cluster_keys
from glmkit.errors import DataError, GlmkitError, counted, joined, listing, quote, require_seed
from glmkit.formula.factors import level_positions
from glmkit.linalg.rows import Rows
from glmkit.model.frame import ModelFrame, bind

# So many units of each class are dealt out in turn. Chance spreads any others evenly enough.
_DEALT = 10_000
#: Gives each row of a block its fold.
FoldOf: TypeAlias = Callable[[Rows], Array]


@dataclass(frozen=True)
class _Units:
    """A random 64-bit key for each cluster, or else for each row by its label in the index."""

    salt: np.uint64
    cluster: str | None
    #: A survey's clusters are numbered within these.
    strata: str | None
    #: `_occurrences` of a whole index in memory, which every block would work out again.
    occurrences: Array | None

    def keys(self, columns: Columns) -> Array:
        if self.cluster is not None:
            keys = cluster_keys(columns.as_written(self.cluster))
            if self.strata is not None:
                keys = pd.util.hash_array(keys) + cluster_keys(columns.as_written(self.strata))
        else:
            keys = pd.util.hash_pandas_object(columns.index, categorize=False).to_numpy()
            seen = self.occurrences
            if seen is None:
                seen = _occurrences(columns.full_index)
            if seen is not None:
                keys = keys + seen[columns.positions]
        return np.asarray(pd.util.hash_array(keys ^ self.salt))


def _occurrences(index: pd.Index) -> Array | None:
    """How many earlier rows have each row's label. None if no label repeats."""
    if index.is_unique:
        return None
    codes = pd.Series(index.factorize(use_na_sentinel=False)[0])
    return np.asarray(codes.groupby(codes).cumcount(), dtype=np.uint64)


@dataclass(frozen=True)
class _Lowest:
    """The lowest distinct keys: a random sample that is the same however the rows are cut."""

    keys: Array

    @classmethod
    def of(cls, keys: Array) -> "_Lowest":
        return cls(np.sort(pd.unique(keys))[:_DEALT])

    def merge(self, other: "_Lowest") -> "_Lowest":
        return _Lowest.of(np.concatenate([self.keys, other.keys]))


@dataclass(frozen=True)
class _Deal:
    units: _Units
    count: int
    #: The sorted keys of the units that were dealt out, and the fold of each.
    keys: Array
    folds: Array

    def __call__(self, rows: Rows) -> Array:
        keys = self.units.keys(rows.origin)
        at = np.minimum(np.searchsorted(self.keys, keys), len(self.keys) - 1)
        by_chance = (keys % np.uint64(self.count)).astype(np.intp)
        return np.where(self.keys[at] == keys, self.folds[at], by_chance)


def with_separated_rows(frame: ModelFrame) -> ModelFrame:
    """With the rows that absorbed effects left out. Their responses chose them, so they count."""
    return bind(frame.spec, frame.mean_model, frame.source) if frame.counts.separated else frame


def assign_folds(frame: ModelFrame, count: int, seed: int) -> FoldOf:
    """A function that gives each row of a block its fold, from 0 to `count` − 1.

    Clusters stay whole, and no fold is empty. Each class is spread evenly, the rarest first, as
    are the zeros and the other values of a count or an amount.
    """
    if isinstance(count, bool) or not isinstance(count, int | np.integer) or count < 2:
        raise GlmkitError(
            f"folds must be a whole number from 2 up, or a column of labels, not {quote(count)}."
        )
    require_seed(seed)
    cluster = frame.spec.roles.get("cluster")
    occurrences = None
    if cluster is None and frame.source.in_memory:
        occurrences = _occurrences(frame.source.frame.index)
    salt = np.random.SeedSequence(seed).generate_state(1, np.uint64)[0]
    units = _Units(salt, cluster, frame.spec.roles.get("strata"), occurrences)

    samples = frame.rows.sum(partial(_by_class, units, frame.spec.response.is_classifier))
    classes = [sample.keys for sample in samples if len(sample.keys)]
    classes.sort(key=lambda keys: (len(keys), keys[0]))
    # A cluster with several classes takes its turn with the rarest of them.
    in_turn = pd.unique(np.concatenate(classes))
    if len(in_turn) < count:
        found = counted(len(in_turn), "row" if cluster is None else "cluster")
        raise DataError(f"{count:,} folds cannot be made from {found}. Use fewer folds.")
    order = np.argsort(in_turn)
    return _Deal(units, int(count), in_turn[order], order % count)


def _by_class(units: _Units, is_classifier: bool, rows: Rows) -> tuple[_Lowest, ...]:
    keys = units.keys(rows.origin)
    return tuple(_Lowest.of(keys[member]) for member in _members(is_classifier, rows))


def _members(is_classifier: bool, rows: Rows) -> Array:
    """For each class, whether each row has it."""
    y = rows.y
    if y.ndim > 1:
        return np.asarray(y.T > 0)
    if is_classifier:
        return np.array([y < 1, y > 0])  # a row of several trials can have both outcomes
    return np.array([y == 0, y != 0])


def labelled_folds(frame: ModelFrame, column: str) -> tuple[tuple[Level, ...], FoldOf]:
    """The sorted labels in a column that the frame has read, and each row's place among them."""
    labels = sort_levels(set(frame.columns.sum(partial(_labels_in, column))))
    if len(labels) < 2:
        raise DataError(
            f"Column {column!r} has only the label {listing(labels)}, but cross-validation needs "
            "two folds or more. Give a label for each fold, or their number."
        )
    return labels, partial(_label_positions, column, labels)


def _labels_in(column: str, columns: Columns) -> list[Level]:
    labels = as_labels(columns.as_written(column))
    gaps = labels.codes < 0
    if column in columns.missing:
        gaps = gaps | columns.missing[column][columns.positions]
    if gaps.any():
        raise DataError(
            f"Column {column!r} is missing in {columns.where(int(gaps.argmax()))}, so that row is "
            "in no fold. Fill it in, or leave the row out."
        )
    return [labels.levels[code] for code in pd.unique(labels.codes)]


def _label_positions(column: str, labels: tuple[Level, ...], rows: Rows) -> Array:
    found = as_labels(rows.origin.as_written(column))
    return np.asarray(level_positions(found.levels, labels)[found.codes])


def keep_lone_classes(
    frame: ModelFrame, folds: FoldOf, count: int
) -> tuple[FoldOf, int, list[str]]:
    """Hold out no class that lies wholly in one fold, since the others could not predict it.

    Returns each row's fold, the number of folds that still have rows, and words for those classes.
    The rows that are never held out have that number for their fold.
    """
    response = frame.spec.response
    is_in = frame.rows.sum(partial(_class_counts, folds, count, response.is_classifier)) > 0
    is_lone = is_in.sum(axis=1) == 1
    if response.is_vector:
        words = [f"the class {quote(label)}" for label in response.classes]
    elif response.is_classifier:
        words = ["no event", "the event"]
    else:
        words = ["a zero", "a value other than zero"]
        is_lone[0] &= len(frame.spec.designs) > 1  # only a part of their own needs the zeros
    if not is_lone.any():
        return folds, count, []
    kept = partial(_without_classes, folds, count, response.is_classifier, is_lone)
    used = np.flatnonzero(frame.rows.sum(partial(_fold_sizes, kept, count))[:count])
    lone = [word for word, alone in zip(words, is_lone, strict=True) if alone]
    if len(used) < 2:
        raise DataError(
            f"The rows of {response.name!r} with {joined(lone)} each lie in one fold, so the other "
            "folds cannot predict them. Choose other folds, or give the penalty one strength."
        )
    return partial(_renumbered, kept, used), len(used), lone


def _class_counts(folds: FoldOf, count: int, is_classifier: bool, rows: Rows) -> Array:
    own = folds(rows)
    return np.array([np.bincount(own[at], minlength=count) for at in _members(is_classifier, rows)])


def _without_classes(
    folds: FoldOf, count: int, is_classifier: bool, classes: Array, rows: Rows
) -> Array:
    return np.where(_members(is_classifier, rows)[classes].any(axis=0), count, folds(rows))


def _fold_sizes(folds: FoldOf, count: int, rows: Rows) -> Array:
    return np.bincount(folds(rows), minlength=count + 1)


def _renumbered(folds: FoldOf, used: Array, rows: Rows) -> Array:
    return np.asarray(np.searchsorted(used, folds(rows)))
