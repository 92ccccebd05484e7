"""Cross-validation: fit the whole model again without each fold, and score it on that fold."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from glmkit._util import progress
from glmkit._util.arrays import Array
from glmkit._util.silence import silenced
from glmkit.data.columns import Columns, Level
from glmkit.errors import DataError, GlmkitError, counted, joined, listing, quote, require_choice
from glmkit.formula.absorbed import absorbed_name
from glmkit.formula.factors import level_positions
from glmkit.formula.update import updated
from glmkit.inference.reliability import NO_INFORMATION
from glmkit.inference.scores import ORDER, Scores, score
from glmkit.linalg.rows import MAIN, Rows
from glmkit.model.findings import PERFECT_FIT, Finding, announce
from glmkit.model.folds import assign_folds, labelled_folds, with_separated_rows
from glmkit.model.frame import ModelFrame, bind
from glmkit.model.options import FORMULAS, Options
from glmkit.model.roles import CLUSTERS, ROLES
from glmkit.model.spec import UNSEEN, ModelSpec
from glmkit.model.state import FitState
from glmkit.model.subset import Subset
from glmkit.tables.table import Table, noted

#: Fits a model of the same kind to a formula, data and options.
Refit = Callable[[str, Any, Options], FitState]
#: For each factor, which of its levels some rows have.
Present = Mapping[str, Array]
_GIVEN_LABELS = "(folds)"
# These concern the standard errors, which no score uses.
_OF_ERRORS = (NO_INFORMATION, "kind of weights", PERFECT_FIT)


def cross_validate(fit: FitState, refit: Refit, given: Any, seed: int, unseen: str) -> Table:
    """A row of scores for each fold. Each kind of warning comes once, and names its folds."""
    require_choice("unseen", unseen, UNSEEN)
    folds = _Folds.of(with_separated_rows(fit.rows("cross_validate()")), given, seed)
    spec, count = fit.model.spec, len(folds.labels)
    level_counts = folds.frame.rows.sum(folds.level_counts)
    rows, failures = {}, []
    found: dict[tuple[str, str], dict[Level, Finding]] = defaultdict(dict)
    for fold in progress.counting("Cross-validating", range(count), fit.options.progress):
        label = folds.labels[fold]
        present = {name: np.delete(n, fold, 0).any(axis=0) for name, n in level_counts.items()}
        formula, options = _for_levels(spec, fit.options, present)
        try:
            with silenced():
                trained = refit(formula, folds.rows(fold, held_out=False), options)
                levels = _Levels(spec, trained.model.spec, present, unseen == "nan")
                scores = _score_fold(trained, folds.rows(fold, held_out=True), levels, unseen)
        except _UnseenError as error:
            raise DataError(f"In fold {quote(label)}: {error}") from None
        except GlmkitError as error:
            failures.append(error)
            evidence = f"There are no scores. {error}"
            found["fit", "failure"][label] = Finding("failure", "serious", evidence, "")
            continue
        rows[label] = scores.values
        of_fit = [finding for finding in trained.findings if finding.kind not in _OF_ERRORS]
        for stage, findings in (("fit", of_fit), ("score", scores.findings)):
            for finding in findings:
                found[stage, finding.kind].setdefault(label, finding)
    if not rows:
        raise DataError(f"No fold could be fitted and scored. In the first: {failures[0]}")

    frame = pd.DataFrame.from_dict(rows, orient="index")
    frame = frame.reindex(
        pd.Index(folds.labels, name="fold"), columns=[name for name in ORDER if name in frame]
    )
    findings = [_once(stage, by_fold, count) for (stage, _), by_fold in found.items()]
    announce(findings)
    note = f"Each of the {count:,} folds is scored by a fit to the others."
    if spec.groupings and not hasattr(given, "__len__"):
        note += (
            " Drawn folds split the groups, so these scores are for new rows of known groups. For "
            "new groups, give folds= a label that is the same within each."
        )
    if "cluster 2" in spec.roles and not hasattr(given, "__len__"):
        note += " Drawn folds keep whole only the clusters of the first way."
    return noted(frame, [note], map(str, findings))


def _once(stage: str, by_fold: Mapping[Level, Finding], count: int) -> Finding:
    (label, first), *others = by_fold.items()
    where = "In the fit without" if stage == "fit" else "In"
    lead = f"{where} fold {quote(label)}"
    if len(by_fold) == count:
        lead += ", and likewise every other"
    elif others:
        lead += f", and likewise {listing(label for label, _ in others)}"
    return first._replace(evidence=f"{lead}: {first.evidence}")


# The folds


@dataclass(frozen=True)
class _Folds:
    labels: tuple[Level, ...]
    fold_of: Callable[[Rows], Array]
    #: The fitted rows, with any column of labels.
    frame: ModelFrame
    #: That column, and the same again if the fitted data did not have it.
    column: tuple[str, ...] = ()
    added: tuple[str, ...] = ()

    @classmethod
    def of(cls, frame: ModelFrame, given: Any, seed: int) -> "_Folds":
        if not hasattr(given, "__len__"):
            fold_of = assign_folds(frame, given, seed)
            return cls(tuple(range(1, given + 1)), fold_of, frame)
        source, column = frame.source, given if isinstance(given, str) else _GIVEN_LABELS
        if not isinstance(given, str):
            source = source.attach(column, given)
        elif column in source.index_names and column not in source.names:
            source = source.with_index_column(column)
        source.require([column], "folds= names")
        in_folds = Subset(source, (column,), _every_row, tolerated=frame.spec.tolerated - {column})
        labelled = bind(frame.spec, frame.mean_model, in_folds)
        if lacking := frame.counts.used - labelled.counts.used:
            raise DataError(
                f"The fold is missing for {counted(lacking, 'fitted row')} in {column!r}. Give "
                "every row a label, or fit without those rows."
            )
        added = () if column in frame.source.names else (column,)
        labels, fold_of = labelled_folds(labelled, column)
        return cls(labels, fold_of, replace(labelled, source=source), (column,), added)

    def rows(self, fold: int, *, held_out: bool) -> Subset:
        chosen = partial(_is_chosen, self.fold_of, fold, held_out)
        needed = (*self.frame.spec.columns, *self.column)
        return Subset(self.frame.source, needed, chosen, self.added, self.frame.spec.tolerated)

    def level_counts(self, rows: Rows) -> dict[str, Array]:
        """For each factor, its rows by fold and level."""
        spec, fold, counts = self.frame.spec, self.fold_of(rows), {}
        for name, positions in _level_codes(spec, rows.origin).items():
            shape = len(self.labels), len(spec.factors[name].levels or ())
            cells = np.bincount(fold * shape[1] + positions, minlength=shape[0] * shape[1])
            counts[name] = cells.reshape(shape)
        return counts


def _every_row(columns: Columns) -> Array:
    return np.ones(len(columns), dtype=bool)


def _is_chosen(
    fold_of: Callable[[Rows], Array], fold: int, held_out: bool, columns: Columns
) -> Array:
    is_inside = fold_of(Rows({}, np.zeros(len(columns)), origin=columns)) == fold
    return np.asarray(is_inside if held_out else ~is_inside)


# Levels that a training fold lacks


def _level_codes(spec: ModelSpec, columns: Columns) -> dict[str, Array]:
    """Each row's place among each factor's levels, or −1."""
    factors = {name: f for name, f in spec.factors.items() if f.levels is not None}
    return replace(spec.design, factors=factors).values(columns, "nan")


def _for_levels(spec: ModelSpec, options: Options, present: Present) -> tuple[str, Options]:
    """The formula and options that say the same of rows with only these levels."""
    changes: dict[str, Any] = {role: spec.roles.get(role) for role in ROLES}
    changes["cov"] = None  # no score depends on it
    ways = [spec.roles[role] for role in CLUSTERS if role in spec.roles]
    # A fold may leave too few clusters for errors. Only a penalty needs them, for its own folds.
    drops_design = options.penalty is None and bool(ways or "strata" in spec.roles)
    if drops_design:
        changes |= {"cluster": None, "strata": None}
    elif ways:
        changes["cluster"] = ways
    reference = {} if isinstance(options.reference, str) else dict(options.reference or {})
    for name, has in present.items():
        factor = spec.factors[name]
        for key in {name, *spec.scope.inputs(factor.expression)[:1]} & reference.keys():
            at = level_positions([reference[key]], factor.levels or ())[0]
            if at >= 0 and (not has[at] or has.sum() < 2):
                del reference[key]
        if not has.all():
            changes["start"] = None
    if not isinstance(options.reference, str):
        changes["reference"] = reference or None

    formula = spec.formula
    constant = {name for name, has in present.items() if has.sum() < 2}
    if constant or drops_design:  # a "." would take in the columns that have lost their roles
        sides = {part: _spelt_without(spec, part, constant) for part in spec.designs}
        formula = updated(sides[MAIN], ". ~ .")
        for option, part in FORMULAS.items():
            if getattr(options, option) is not None:
                changes[option] = f"~ {sides[part][1]}"
    return formula, replace(options, **changes)


def _spelt_without(spec: ModelSpec, part: str, constant: set[str]) -> tuple[str, ...]:
    """A factor with one level is a column of ones, which multiplies nothing."""
    design = spec.designs[part]
    terms = [tuple(name for name in term if name not in constant) for term in design.terms]
    if part != MAIN:
        spec = replace(spec, groupings=(), absorbed=())
    return spec.with_design(MAIN, design.with_terms(list(dict.fromkeys(terms)))).spelt_out()


@dataclass(frozen=True)
class _Levels:
    whole: ModelSpec
    trained: ModelSpec
    present: Present
    #: Whether a new level of a group counts too. Otherwise it is scored with no random effect.
    with_groups: bool

    def unseen(self, columns: Columns) -> dict[str, Array]:
        """For each factor, the rows with a level that the training rows lack."""
        masks = {name: codes < 0 for name, codes in _level_codes(self.trained, columns).items()}
        if dropped := [name for name in self.present if name not in self.trained.factors]:
            codes = _level_codes(self.whole, columns)
            masks |= {name: ~self.present[name][codes[name]] for name in dropped}
        for grouping in self.trained.groupings if self.with_groups else ():
            masks[grouping.name] = masks.get(grouping.name, False) | (
                grouping.positions(columns) < 0
            )
        for groups in self.trained.absorbed:
            name, is_new = absorbed_name(groups), groups.positions(self.trained.scope, columns) < 0
            masks[name] = masks.get(name, False) | is_new
        return masks

    def is_known(self, columns: Columns) -> Array:
        none = np.zeros(len(columns), dtype=bool)
        return np.asarray(~np.logical_or.reduce([none, *self.unseen(columns).values()]))

    def count(self, columns: Columns) -> tuple[int, list[str]]:
        masks = self.unseen(columns)
        return int((~self.is_known(columns)).sum()), [name for name in masks if masks[name].any()]


class _UnseenError(GlmkitError):
    """The one error that the user has asked to end the whole run."""


def _score_fold(trained: FitState, held_out: Subset, levels: _Levels, unseen: str) -> Scores:
    judged = trained.on(held_out, "reference")
    count, names = judged.rows().columns.sum(levels.count)
    if not count:
        return score(judged)
    evidence = (
        f"{joined(map(repr, dict.fromkeys(names)))} has a level in "
        f"{counted(count, 'held-out row')} that no other fold has."
    )
    if unseen == "error":
        raise _UnseenError(f'{evidence} Pool rare levels, or pass unseen="reference" or "nan".')
    fate = "Such rows were scored as the reference level, or with no effect if it is penalised."
    remedy = "Pool rare levels."
    if absorbed := set(names) & set(map(absorbed_name, levels.trained.absorbed)):
        fate = "Such rows were scored with the average absorbed effect"
        fate += "." if absorbed == set(names) else ", or as a factor's reference level."
        remedy = "To score new rows of known levels, give folds= labels that split each level."
    if unseen == "nan":
        if count == judged.counts.used:
            raise DataError(f'{evidence} That is every row, so leave out unseen="nan".')
        fate = "Such rows were left out of the scores."
        judged = trained.on(Subset(held_out, (), levels.is_known))
    values, findings = score(judged)
    finding = Finding("unseen level", "warning", f"{evidence} {fate}", remedy)
    return Scores(values, [finding, *findings])
