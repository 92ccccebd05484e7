"""The rows that an average is over: the fitted ones or others, in subgroups, with their weights."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from glmkit._util.arrays import Array
from glmkit.data.columns import Columns, Labels, Level, as_labels, plain, sort_levels
from glmkit.errors import DataError, GlmkitError, LimitError, counted, joined, quote
from glmkit.inference.variables import COUNTING_ROLES, Variable, missing_label, row_weights
from glmkit.linalg.blocks import Blocks
from glmkit.linalg.rows import Rows, scaled
from glmkit.linalg.stack import Matrices
from glmkit.model.frame import bind, block_size
from glmkit.model.model import Model
from glmkit.model.roles import SHIFTS, role_values
from glmkit.model.spec import ModelSpec
from glmkit.model.state import FitState

# More subgroups than this are the values of a measurement, which was not meant.
_MOST_SUBGROUPS = 1_000

Key = tuple[Level, ...]


class Piece(NamedTuple):
    """Some rows of one subgroup."""

    columns: Columns
    weights: Array
    offsets: Mapping[str, Array]
    key: Key = ()
    #: Their designs, if those are at hand.
    matrices: Matrices | None = None
    #: The exposures that divide their means, if rates are wanted.
    per: Array | float = 1.0

    def take(self, rows: Array, key: Key) -> "Piece":
        offsets = {part: offset[rows] for part, offset in self.offsets.items()}
        return Piece(self.columns.take(rows), self.weights[rows], offsets, key)

    @property
    def observed(self) -> Columns:
        """Without what was set for them. A row stays in its own groups, whatever is set."""
        return replace(self.columns, changed={})


@dataclass(frozen=True)
class Population:
    #: With the roles that these rows have.
    spec: ModelSpec
    pieces: Blocks[Piece]
    by: Sequence[str] = ()
    #: The subgroups, in the order to show them.
    keys: Sequence[Key] = ((),)
    notes: Sequence[str] = ()

    def setting(self, values: Sequence[tuple[Variable, Any]]) -> "Population":
        """With these variables at the same value on every row."""
        if not values:
            return self
        return replace(self, pieces=self.pieces.map(partial(_set, self.spec, values)))

    def having(self, name: str) -> "Population":
        """With no weight on the rows that miss this variable."""

        def weighed(piece: Piece) -> Piece:
            return piece._replace(weights=piece.weights * ~piece.columns.gaps([name]))

        return replace(self, pieces=self.pieces.map(weighed))


def population_of(
    fit: FitState,
    model: Model,
    variables: Mapping[str, Variable],
    by: str | Sequence[str] | None,
    data: Any = None,
) -> Population:
    """`model` is the fit's own, or that with its random effects at 0."""
    names = column_names(by)
    whole = _fitted(fit, model, names) if data is None else _of_data(model, names, data)
    notes = list(whole.notes)
    if model.spec.offset_parts:
        notes.append("Each row's offset and exposure are held fixed.")
    if model.is_rate:
        notes.append("So the mean is for a row, and is not a rate.")
    if "weights" in model.spec.roles and not model.response.weighted_shares:
        notes.append("The average is not weighted by weights=, which are taken as precisions.")
    if not names:
        return replace(whole, notes=notes)
    of_gaps = {name: _of_gaps(variables.get(name)) for name in names}
    keys = _subgroups(whole.pieces, of_gaps, variables)
    return Population(whole.spec, whole.pieces.split(partial(_split, of_gaps)), names, keys, notes)


def _of_gaps(variable: Variable | None) -> Level:
    """The label of the subgroup that has no value: the model's, unless values share that."""
    members = variable.members if variable else {}
    others = {x for pair in members.items() if pair[0] is not None for x in pair if x is not None}
    return (
        members[None] if None in members and members[None] not in others else missing_label(others)
    )


def column_names(by: Any) -> list[str]:
    names = [] if by is None else list(by) if isinstance(by, list | tuple) else [by]
    if not all(isinstance(name, str) for name in names):
        raise GlmkitError(f"by= names a column, or a list of columns, not {quote(by)}.")
    return list(dict.fromkeys(names))


def _fitted(fit: FitState, model: Model, by: list[str]) -> Population:
    frame = fit.rows()
    notes = [f"The average is over the fitted {_units(model.spec, model)}, {_counted(model.spec)}."]
    if separated := fit.counts.separated:
        notes.append(
            f"It leaves out the {counted(separated, 'row')} that the absorbed effects fit exactly, "
            "where nothing has an effect. To count them too, pass the whole frame as data=."
        )
    if others := [name for name in by if name not in frame.spec.columns]:
        frame.source.require(others, "by= names")
        # A column with a role is read, and the rows that lack it are left out.
        roles = {**frame.spec.roles, **{f"by {name}": name for name in others}}
        frame = bind(replace(frame.spec, roles=roles), frame.mean_model, frame.source)
        if fit.counts.separated:  # the fit left out the rows that absorbed effects fit exactly
            frame = frame.keeping(lambda rows: np.isfinite(model.linear(rows.matrices, {}).limit()))
        if lost := fit.counts.used - frame.counts.used:
            notes.append(f"It leaves out {counted(lost, 'row')} with no {' or '.join(others)}.")

    def piece(rows: Rows) -> Piece:
        weights = scaled(row_weights(model.spec.roles, rows.origin), rows.trials)
        return Piece(rows.origin, weights, rows.offsets, matrices=rows.matrices)

    return Population(model.spec, frame.rows.map(piece), notes=notes)


def _of_data(model: Model, by: list[str], data: Any) -> Population:
    """They need no response. They count by the model's weights and trials, if they have those."""
    spec, response = model.spec, model.response
    sizes = {role: spec.roles[role] for role in (*COUNTING_ROLES, "trials") if role in spec.roles}
    if response.weighted_shares:
        sizes["trials"] = spec.roles["weights"]
    tallies = spec.scope.inputs(response.expression) if _has_tallies(spec, model) else []
    source = spec.source(data, [*spec.columns, *by])
    source.require(by, "by= names")
    if spec.groupings:
        source.require(spec.group_variables, "an average needs unless random=False")
    for role in SHIFTS:
        if (name := spec.roles.get(role)) is not None:
            source.require([name], f"holds each row's {role}")
    source, names, roles = spec.new_rows(source, SHIFTS, {})
    lacking = [name for name in (*sizes.values(), *tallies) if name not in source.names]
    roles |= {role: name for role, name in sizes.items() if name not in lacking}
    tallies = tallies if set(tallies).isdisjoint(lacking) else []
    spec = replace(spec, roles=roles)
    supplied = source.columns(list(dict.fromkeys([*names, *roles.values(), *tallies, *by])))

    def pieces(columns: Columns) -> list[Piece]:
        found = []
        for rows in columns.complete(spec.tolerated).cut(block_size(spec, model.mean_model)):
            weights = scaled(row_weights(roles, rows), role_values(roles, "trials", rows))
            if tallies:
                weights = weights * np.sum(
                    np.asarray(spec.scope.evaluate(response.expression, rows)), 1
                )
            _require_known_groups(spec, rows)
            whole = Piece(rows, weights, spec.offsets(rows, scoring=True))
            found.append(whole.take(weights > 0, ()))
        return [piece for piece in found if len(piece.weights)]

    count, complete, used = supplied.sum(
        lambda c: (
            len(c),
            len(c.complete(spec.tolerated)),
            sum(len(piece.weights) for piece in pieces(c)),
        )
    )
    if not used:
        raise DataError(
            f"Of the {counted(count, 'row')} in data=, none is complete and has any weight. Fill "
            "in the model's columns."
        )
    notes = [f"The average is over the {_units(spec, model)} of the given data, {_counted(spec)}."]
    if lacking:
        notes = [f"The average is over the given data, which has no {joined(lacking)} to count by."]
    if count > complete:
        notes.append(f"It leaves out {counted(count - complete, 'row')} with missing values.")
    return Population(spec, supplied.split(pieces), notes=notes)


def _has_tallies(spec: ModelSpec, model: Model) -> bool:
    """Whether the trials are the sum of the response's columns."""
    return model.mean_model.takes_trials and bool(spec.response.columns)


def _units(spec: ModelSpec, model: Model) -> str:
    has_trials = "trials" in spec.roles or spec.response.weighted_shares
    if _has_tallies(spec, model) or (model.mean_model.takes_trials and has_trials):
        return "trials"
    return "observations" if "freq_weights" in spec.roles else "rows"


def _counted(spec: ModelSpec) -> str:
    return "by their sampling weights" if "sampling_weights" in spec.roles else "each counted once"


def _require_known_groups(spec: ModelSpec, columns: Columns) -> None:
    for groups in spec.every_group:
        if (is_new := groups.positions(spec.scope, columns) < 0).any():
            otherwise = ", or pass random=False" if spec.groupings else ""
            raise DataError(
                f"In data=, {columns.where(int(is_new.argmax()))} has a level of {groups.name!r} "
                "that the model never saw, so it has no effect of its own. Leave such rows "
                f"out{otherwise}."
            )


def _labels(piece: Piece, of_gaps: Mapping[str, Level]) -> list[Labels]:
    """Where the formula models a column's missing values, they are a subgroup too."""
    found = []
    for name, label in of_gaps.items():
        labels, gaps = as_labels(piece.columns.as_written(name)), piece.columns.gaps([name])
        if gaps.any():
            codes = np.where(gaps, len(labels.levels), labels.codes.astype(np.intp))
            labels = replace(labels, codes=codes, levels=(*labels.levels, label))
        found.append(labels)
    return found


def _cells(labels: Sequence[Labels]) -> tuple[list[Key], Array]:
    """The combinations that occur, and which each row has."""
    codes = np.column_stack([each.codes for each in labels])
    cell = np.zeros(len(codes), dtype=np.intp)
    for each in labels:
        _, first, cell = np.unique(cell * len(each.levels) + each.codes, True, True)
    keys = [
        tuple(plain(each.levels[code]) for each, code in zip(labels, row, strict=True))
        for row in codes[first].tolist()
    ]
    return keys, cell


def _require_few(keys: Sequence[Key], names: Sequence[str]) -> None:
    if len(keys) > _MOST_SUBGROUPS:
        raise LimitError(
            f"by={joined(names)} makes more than {_MOST_SUBGROUPS:,} subgroups, the limit. Add a "
            "column of bands, or set values with at=."
        )


def _subgroups(
    pieces: Blocks[Piece], of_gaps: Mapping[str, Level], variables: Mapping[str, Variable]
) -> list[Key]:
    """In the model's order of levels, or in the column's own, or else sorted."""
    names = list(of_gaps)

    def seen(piece: Piece) -> tuple[list[Key], tuple[list[Level], ...]]:
        labels = _labels(piece, of_gaps)
        _require_few(keys := _cells(labels)[0], names)
        return keys, tuple(list(map(plain, x.levels)) if x.ordered else [] for x in labels)

    found, orders = pieces.sum(seen)
    _require_few(keys := list(set(found)), names)
    ranks = []
    for at, (name, order) in enumerate(zip(names, orders, strict=True)):
        known = variables[name].levels if name in variables else None
        levels = dict.fromkeys([*(known or ()), *order, *sort_levels({key[at] for key in keys})])
        ranks.append({level: rank for rank, level in enumerate(levels)})
    return sorted(keys, key=lambda key: [r[level] for r, level in zip(ranks, key, strict=True)])


def _split(of_gaps: Mapping[str, Level], piece: Piece) -> list[Piece]:
    keys, cell = _cells(_labels(piece, of_gaps))
    rows = np.split(np.argsort(cell, kind="stable"), np.cumsum(np.bincount(cell))[:-1])
    return [piece.take(own, key) for own, key in zip(rows, keys, strict=True)]


def _set(spec: ModelSpec, values: Sequence[tuple[Variable, Any]], piece: Piece) -> Piece:
    count = len(piece.weights)
    columns = piece.columns.setting({v.name: v.constant(value, count) for v, value in values})
    return Piece(columns, piece.weights, spec.offsets(columns, scoring=True), piece.key)
