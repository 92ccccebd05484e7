"""Several fits judged on the same rows: their scores, and their double lift."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from glmkit._util.arrays import Array, same_attributes
from glmkit.data.columns import Columns
from glmkit.data.frames import as_source
from glmkit.errors import GlmkitError, counted, require_choice
from glmkit.formula.factors import known_levels
from glmkit.inference import quality
from glmkit.inference.deviance import has_saturated_model
from glmkit.inference.scores import ORDER, score
from glmkit.model.findings import Finding, announce
from glmkit.model.model import Model
from glmkit.model.roles import GROUPS
from glmkit.model.spec import UNSEEN, ModelSpec
from glmkit.model.state import FitState
from glmkit.model.subset import Subset
from glmkit.tables.table import Table, noted

# Ratios of two predictions that agree to so many places differ by rounding error.
_TIED_DIGITS = 10


def on_common_rows(
    fits: Sequence[FitState], data: Any, unseen: str
) -> tuple[list[FitState], list[Finding]]:
    """Each fit on the rows of `data` that all of them can predict, and what became of the rest."""
    require_choice("unseen", unseen, UNSEEN)
    specs = [fit.model.spec for fit in fits]
    wanted = {name: None for spec in specs for name in spec.scope.columns}
    wanted |= {name: None for s in specs for role, name in s.roles.items() if role not in GROUPS}
    levels = known_levels(factor for spec in specs for factor in spec.factors.values())
    for groups in (groups for spec in specs for groups in spec.every_group):
        for name, own in groups.text_levels().items():
            levels.setdefault(name, set()).update(own)
    source = as_source(data, list(wanted), levels)
    needed = tuple(name for name in wanted if name in source.names)
    strict = {name for spec in specs for name in spec.columns if name not in spec.tolerated}
    tolerated = frozenset(needed) - strict
    is_known = partial(_is_known, specs if unseen == "nan" else [])
    common = Subset(source, needed, is_known, tolerated=tolerated)
    judged = [fit.on(common, unseen) for fit in fits]

    def incomplete(columns: Columns) -> int:
        return len(columns) - len(columns.complete(tolerated))

    if not (count := source.columns(needed).sum(incomplete)):
        return judged, []
    evidence = f"No model is judged on {counted(count, 'row')} with a missing value that one needs."
    return judged, [Finding("unscored rows", "warning", evidence, "Fill in or drop such rows.")]


def _is_known(specs: Sequence[ModelSpec], columns: Columns) -> Array:
    known = np.ones(len(columns), dtype=bool)
    for spec in specs:
        known &= ~replace(spec, unseen="nan").matrices(columns)[1]
    return known


def score_table(judged: Mapping[str, FitState], findings: Sequence[Finding]) -> Table:
    """A row for each fit. It warns of `findings`, and of each fit's own."""
    rows, findings = {}, list(findings)
    for name, fit in judged.items():
        rows[name], own = score(fit)
        findings += [found._replace(evidence=f"{name}: {found.evidence}") for found in own]
    announce(findings)
    frame = pd.DataFrame.from_dict(rows, orient="index")
    first, *others = judged.values()
    notes = [f"Scores on {counted(first.counts.used, 'held-out row')}, the same for every model."]
    if not all(_has_same_deviance(first.model, fit.model) for fit in others):
        notes.append(
            "The deviances and d2 are on different scales, since the families or their shapes "
            "differ. Compare the other scores."
        )
    frame = frame.reindex(list(judged), columns=[name for name in ORDER if name in frame])
    return noted(frame, notes, map(str, findings))


def _has_same_deviance(one: Model, other: Model) -> bool:
    if has_saturated_model(one) != has_saturated_model(other):
        return False
    if not has_saturated_model(one):  # both are −2·log-likelihood
        return one.response.is_discrete == other.response.is_discrete
    if one.response.is_classifier and other.response.is_classifier:
        return True
    ours, theirs = one.family, other.family
    # A quasi family has the deviance of the family that it frees.
    is_kin = isinstance(ours, type(theirs)) or isinstance(theirs, type(ours))
    return is_kin and same_attributes(ours, theirs)


def double_lift(one: FitState, other: FitState, bins: int = 10) -> pd.DataFrame:
    """Rates in groups of equal exposure, from where `one` predicts least beside `other` to most."""
    for fit in (one, other):
        quality.require_single(fit.model, "A double-lift plot")
    both = [quality.Outcomes.of(fit) for fit in (one, other)]
    orders = [_by_label(fit) for fit in (one, other)]
    y, their_y = (outcomes.y[order] for outcomes, order in zip(both, orders, strict=True))
    if not np.array_equal(y, their_y):
        raise GlmkitError(
            "A double-lift plot needs two models of one response, on the same rows. Pass the rows "
            "as data=."
        )
    first, second = (outcomes.mean[order] for outcomes, order in zip(both, orders, strict=True))
    rated = int(other.model.is_rate and not one.model.is_rate)
    weight, exposure = both[0].weight[orders[0]], both[rated].exposure[orders[rated]]
    gap = first - second
    if min(first.min(), second.min()) >= 0:  # in the order of their ratio, even where one is 0
        gap = np.where(gap == 0, 0.0, gap / (first + second)).round(_TIED_DIGITS)
    group = quality.equal_bins(gap, weight * exposure, bins)
    if not gap.any():
        raise GlmkitError("The two models predict the same, so there is no double lift to draw.")
    size = np.bincount(group, weight * exposure)
    means = {"actual": y, "first": first, "second": second}
    rates = {name: np.bincount(group, weight * values) / size for name, values in means.items()}
    return pd.DataFrame({"exposure": size, **rates}, pd.RangeIndex(1, len(size) + 1, name="bin"))


def _by_label(fit: FitState) -> Array:
    """An order in which two fits' rows line up, however each frame was sorted."""
    labels = fit.at_hand.rows.sum(lambda rows: [pd.util.hash_pandas_object(rows.origin.index)])
    return np.argsort(np.concatenate(labels), kind="stable")
