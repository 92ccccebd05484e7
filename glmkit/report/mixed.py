"""Random effects and smooths in words, and as rows of the printout and the report."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from glmkit.errors import joined
from glmkit.formula.design import Design
from glmkit.formula.random import Grouping
from glmkit.inference import random_effects
from glmkit.model.model import Model
from glmkit.model.random import components_of
from glmkit.model.state import FitState
from glmkit.report import naming, words


class RandomRow(NamedTuple):
    """A standard deviation or a correlation. Only a group's first row has its levels and ICC."""

    group: str
    name: str
    levels: int | None
    estimate: float
    lower: float
    upper: float
    icc: float


def group_label(grouping: Grouping, labels: Mapping[str, str]) -> str:
    return naming.group_label(grouping.groups, labels)


def effect_labels(grouping: Grouping, labels: Mapping[str, str]) -> list[str]:
    """For each of a group's columns."""
    if not labels:
        return grouping.names
    return [name for term in grouping.terms for name in naming.column_labels(term.design, labels)]


def random_rows(fit: FitState, labels: Mapping[str, str]) -> tuple[list[RandomRow], list[str]]:
    """With the notes on how to read them. Nothing, if the model has no random effects."""
    model = fit.model
    if model.random is None:
        return [], []
    table = random_effects.random_table(fit, "wald", 0.05)
    notes, shares = list(table.attrs["notes"]), {}
    if random_effects.why_no_intraclass(model) is None:
        shares = dict(random_effects.intraclass_correlations(model))
        scale = "" if model.likelihood.is_linear else f", on the latent {model.link.name} scale"
        notes.append(
            "ICC, the intraclass correlation, is a group's share of the variance that the fixed "
            f"effects leave{scale}."
        )
    if not model.likelihood.is_linear:
        notes.insert(0, f"Standard deviations are on the {model.link.name} scale.")
    values = iter(table[["estimate", "lower", "upper"]].to_numpy())
    rows, seen = [], set()
    components = [(owner, block) for owner, block, _ in components_of(model.spec.groupings)]
    for each in random_effects.parameters(model):
        owner, block = components[each.component]
        names = [effect_labels(owner, labels)[block][at] for at in each.columns]
        name = f"{'cor' if names[1:] else 'sd'}({', '.join(names)})"
        is_first = each.group not in seen
        seen.add(each.group)
        levels, share = each.levels if is_first else None, shares.get(each.group, np.nan)
        estimate, lower, upper = next(values)
        group = group_label(owner, labels) if is_first else ""
        rows.append(RandomRow(group, name, levels, estimate, lower, upper, share))
    for estimate, lower, upper in values:
        rows.append(RandomRow(random_effects.RESIDUAL, "sd", None, estimate, lower, upper, np.nan))
    return rows, notes


def random_sentence(model: Model, labels: Mapping[str, str]) -> str:
    """Which effects differ by which groups, and what is assumed of them."""
    groups = []
    for grouping in model.spec.groupings:
        names = effect_labels(grouping, labels)
        effects = [
            "an intercept" if column == "Intercept" else f"a slope on {name}"
            for column, name in zip(grouping.names, names, strict=True)
        ]
        text = joined(effects, len(effects))
        if len(effects) > 1:
            together = [names[block] for block in grouping.blocks if names[block][1:]]
            how = "correlated" if len(grouping.blocks) == 1 else "independent"
            if together and len(grouping.blocks) > 1:
                how += f" but for the correlations of {'; '.join(map(joined, together))}"
            text += f", {how},"
        count, group = len(grouping.groups), group_label(grouping, labels)
        groups.append(f"{text} for each of the {count:,} levels of {group}")
    return f"The random effects, taken as normal with mean 0, were {'; and '.join(groups)}."


def smooth_sentence(design: Design, labels: Mapping[str, str]) -> str:
    """Each smooth's basis, and how its smoothness was chosen."""
    texts = []
    for term in filter(design.is_smooth, design.ordered_terms):
        state = words.smooth_state(design, term[0])
        kind = "cyclic cubic" if state["is_cyclic"] else "cubic regression"
        text = f"a {kind} spline of {naming.smoothed_label(design, term[0], labels)}"
        text += f" with {len(state['knots'])} knots"
        for by in term[1:]:
            how = "for each level of" if design.factors[by].levels else "as the coefficient of"
            text += f" {how} {naming.factor_label(design, by, labels)}"
        texts.append(text)
    return (
        f"The {'smooths were' if texts[1:] else 'smooth was'} {joined(texts, len(texts))}. Each "
        "curve had a penalty on its second derivative, whose weight was chosen by REML."
    )


def conditional_note(model: Model) -> list[str]:
    """Under a link, an effect within a group is not the effect on the average of the groups."""
    if model.random is None or model.likelihood.is_linear:
        return []
    return ["The estimates are for given random effects, not averages over the groups."]


def smooth_statistic(model: Model) -> str:
    return "chi-square" if model.df == np.inf else "F"


def by_coefficient(model: Model, table: pd.DataFrame) -> pd.DataFrame:
    """A coefficient table with a row for each of `model.sections`: blank for a smooth's basis."""
    frame = pd.DataFrame(table)
    return frame.reindex(model.sections.index) if model.smoothness else frame
