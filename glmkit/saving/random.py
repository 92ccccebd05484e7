"""Random effects and smooths as plain data, and back."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from glmkit._util.arrays import Array
from glmkit.formula.design import Design
from glmkit.formula.groups import GroupFactor, Groups
from glmkit.formula.random import Grouping, Varying
from glmkit.formula.terms import Expression
from glmkit.linalg.bordered import Bordered
from glmkit.model.model import Model, Smoothness
from glmkit.model.random import RandomEffects, components_of
from glmkit.saving.plain import entries, from_entries, numbers

Saved = Mapping[str, Any]


def encode_groups(groups: Groups) -> dict[str, Any]:
    return {
        "factors": [
            {
                "name": factor.expression.name,
                "text": factor.expression.text,
                "levels": factor.levels.tolist(),
                "are_numbers": factor.levels.dtype != object,
            }
            for factor in groups.factors
        ],
        "cells": None if groups.cells is None else groups.cells.tolist(),
    }


def decode_groups(saved: Saved, expression: Callable[[Saved], Expression]) -> Groups:
    factors = []
    for factor in saved["factors"]:
        if not all(isinstance(level, str | int | float) for level in factor["levels"]):
            raise TypeError("a group's level is neither text nor a number")
        levels = np.array(factor["levels"], dtype=None if factor["are_numbers"] else object)
        if factor["are_numbers"]:
            _require_rising(levels)
        elif len(set(factor["levels"])) < len(levels):
            raise ValueError("a group has the same level twice")
        factors.append(GroupFactor(expression(factor), levels))
    if len(factors) == 1:
        return Groups(tuple(factors))
    _require_rising(cells := np.array(saved["cells"], dtype=np.int64))
    if cells[0] < 0 or cells[-1] >= math.prod(len(factor.levels) for factor in factors):
        raise ValueError("a group combines levels that it does not have")
    return Groups(tuple(factors), cells)


def _require_rising(values: Array) -> None:
    """They are looked up by bisection, which would miss them or find the wrong one."""
    if values.dtype.kind not in "if" or not (values[1:] > values[:-1]).all():
        raise ValueError("a group's levels are not numbers in order")


def encode_grouping(grouping: Grouping) -> dict[str, Any]:
    terms = [{"terms": design.terms, "correlated": flag} for design, flag in grouping.terms]
    return {"groups": encode_groups(grouping.groups), "terms": terms}


def decode_grouping(saved: Saved, groups: Groups, learned: Design) -> Grouping:
    terms = (
        Varying(learned.with_terms(list(map(tuple, each["terms"]))), bool(each["correlated"]))
        for each in saved["terms"]
    )
    return Grouping(groups, tuple(terms))


def encode_random(model: Model) -> dict[str, Any] | None:
    if (random := model.random) is None:
        return None
    information, slopes = random.information, model.covariance_slopes
    return {
        "effects": _flat(random.effects),
        **{
            name: list(map(_flat, getattr(random, name)))
            for name in ("whitenings", "roots", "slopes")
        },
        "blocks": _flat(information.blocks),
        "border": entries(sparse.csc_array(information.border)),
        "rest": entries(sparse.csc_array(information.rest)),
        "crossed": _flat(random.crossed),
        "effective_df": numbers(random.effective_df),
        "dispersion_slopes": _flat(random.dispersion_slopes),
        "covariance_slopes": None if slopes is None else _flat(slopes),
    }


def decode_random(saved: Saved, groupings: Sequence[Grouping], size: int) -> RandomEffects:
    """`size` is the number of working coefficients."""
    components = tuple(component for _, _, component in components_of(groupings))
    lead, count = groupings[0], sum(grouping.size for grouping in groupings)
    changes, width = len(saved["dispersion_slopes"]), len(lead.names)

    def squares(name: str, *first: int) -> tuple[Array, ...]:
        pairs = zip(saved[name], components, strict=True)
        return tuple(_shaped(values, *first, each.width, each.width) for values, each in pairs)

    exact = [saved[name] for name in ("effects", "blocks", "crossed", "effective_df")]
    exact += [saved["border"]["values"], saved["rest"]["values"]]
    for values in (*exact, *saved["whitenings"], *saved["roots"]):
        if not np.isfinite(np.array(values, dtype=float)).all():
            raise ValueError("its random effects have a value that is not a number")
    information = Bordered.of(
        _shaped(saved["blocks"], len(lead.groups), width, width),
        [from_entries(saved["border"], lead.size, count)],
        from_entries(saved["rest"], count - lead.size).toarray(),
    )
    return RandomEffects(
        components,
        _shaped(saved["effects"], count),
        squares("whitenings"),
        squares("roots"),
        information,
        _shaped(saved["crossed"], count, size),
        tuple(_shaped(saved["effective_df"], len(components)).tolist()),
        squares("slopes", changes),
        _shaped(saved["dispersion_slopes"], changes),
    )


def decode_covariance_slopes(saved: Saved, size: int) -> Array | None:
    values, changes = saved["covariance_slopes"], len(saved["dispersion_slopes"])
    return None if values is None else _shaped(values, changes, size, size)


def encode_smoothness(model: Model) -> list[dict[str, Any]]:
    return [
        {
            "edf": numbers(each.effective_df),
            "ref_df": numbers(each.reference_df),
            "gram": _flat(each.gram),
        }
        for each in model.smoothness
    ]


def decode_smoothness(saved: Sequence[Saved], design: Design) -> tuple[Smoothness, ...]:
    pairs = zip(saved, (len(curve.columns) for curve in design.curves), strict=True)
    return tuple(
        Smoothness(float(each["edf"]), float(each["ref_df"]), _shaped(each["gram"], width, width))
        for each, width in pairs
    )


def _flat(values: Array) -> Any:
    return numbers(values.ravel())


def _shaped(values: Any, *shape: int) -> Array:
    return np.array(list(map(float, values))).reshape(shape)
