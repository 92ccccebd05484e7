"""A fitted model from plain data. Expressions pass the allow-list again; nothing is run."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from glmkit._util.arrays import Array
from glmkit.errors import GlmkitError, joined
from glmkit.formula.design import Design
from glmkit.formula.factors import Factor
from glmkit.formula.scope import Scope
from glmkit.formula.terms import Expression
from glmkit.likelihoods import means_only
from glmkit.likelihoods.means import MeanModel, Median, SignRule
from glmkit.linalg.basis import Basis
from glmkit.linalg.rows import MAIN
from glmkit.linalg.stack import Stack
from glmkit.model.classes import RESPONSES
from glmkit.model.findings import Finding
from glmkit.model.frame import RowCounts
from glmkit.model.model import Model
from glmkit.model.options import Options
from glmkit.model.penalty import PATH_COLUMNS, ElasticNet, PenaltyPath
from glmkit.model.roles import CLUSTERS, ROLES
from glmkit.model.spec import ModelSpec
from glmkit.model.state import FitState
from glmkit.saving import random
from glmkit.saving.absorbed import decode_absorbed
from glmkit.saving.own import decode_family, decode_link
from glmkit.saving.plain import from_entries, symmetric

Saved = Mapping[str, Any]


def decode(saved: Saved, env: Mapping[str, Any]) -> FitState:
    """The inverse of `encode`. What is malformed raises one of Python's own errors."""
    own = [
        part["name"] for part in (saved["family"], saved["link"]) if part and not part["built_in"]
    ]
    if absent := [name for name in (*saved["design"]["env"], *own) if name not in env]:
        example = ", ".join(f"{name!r}: {name}" for name in absent)
        raise GlmkitError(
            f"The model uses your own {joined(absent)}, which a saved file cannot hold. "
            f"Load it with env={{{example}}}."
        )
    options, mean_model = _options(saved, env)
    spec = _spec(saved, mean_model, options)
    model = _model(saved, spec, mean_model.with_classes(len(spec.response.classes)))
    fit, covariance = saved["fit"], saved["covariance"]
    counts = {
        name: _typed(fit["rows"][name], int)
        for name in ("supplied", "incomplete", "used", "nobs", "separated")
    }
    return FitState(
        model,
        options,
        RowCounts(**counts, missing={str(k): _typed(v, int) for k, v in fit["rows"]["missing"]}),
        method=_typed(fit["method"], str),
        status=_typed(fit["status"], str),
        covariance=_typed(covariance["kind"], str),
        n_params=_typed(fit["n_params"], int | float),
        df_resid=_typed(fit["df_resid"], int | float),
        findings=tuple(Finding(*(_typed(text, str) for text in each)) for each in fit["findings"]),
        losses=tuple(map(float, _typed(fit["history"], list))),
        clusters=_typed(covariance["clusters"], int | None),
        design_counts={_typed(role, str): _typed(n, int) for role, n in covariance["counts"]},
        path=_path(saved["penalty"], options),
        statistics={name: _statistic(name, value) for name, value in fit["statistics"].items()},
    )


def _path(saved: Saved | None, options: Options) -> PenaltyPath | None:
    if saved is None or (asked := options.elastic_net) is None:
        return None
    count = len(saved["path"]["strength"])

    def by_strength(values: Any) -> Array:
        return np.array(values, dtype=float).reshape(count)

    return PenaltyPath(
        replace(asked, strength=float(saved["strength"])),
        {name: by_strength(saved["path"][name]) for name in PATH_COLUMNS},
        {_typed(name, str): by_strength(values) for name, values in saved["traces"]},
        _typed(saved["folds"], int),
    )


def _typed(value: Any, kind: Any) -> Any:
    if not isinstance(value, kind):
        raise TypeError(f"{value!r:.40} is of the wrong type")
    return value


def _statistic(name: str, value: Any) -> Any:
    if name.endswith("fingerprint") or name == "arguments":
        return _typed(value, dict if name == "arguments" else str)
    return value if isinstance(value, int) else float(value)


def _options(saved: Saved, env: Mapping[str, Any]) -> tuple[Options, MeanModel]:
    """What the user asked for, and the model that gives the means."""
    roles = {_typed(role, str): _typed(name, str) for role, name in saved["design"]["roles"]}
    roles.pop("folds", None)  # which the penalty names
    if not set(roles) <= {*ROLES, *CLUSTERS}:
        raise ValueError("it has an unknown role")
    given = {**roles, **saved["options"]}
    if not isinstance(given["reference"], str):
        given["reference"] = dict(given["reference"]) or None
    if len(ways := [role for role in CLUSTERS if role in roles]) > 1:
        given["cluster"] = [given.pop(role) for role in ways]
    given["env"] = {name: env[name] for name in saved["design"]["env"]} or None
    if saved["penalty"] is not None:
        given["penalty"] = ElasticNet(**saved["penalty"]["asked"])
    if saved["family"] is None:
        rule = Median if saved["fit"]["method"] == "lad" else SignRule
        return Options(**given), rule(decode_link(saved["link"], None, env))
    family = decode_family(saved["family"], env)
    link = decode_link(saved["link"], family, env)
    asked = family.with_shape(None) if saved["family"]["estimated"] else family
    options = Options(asked, None if link == asked.default_link else link, **given)
    likelihood = options.likelihood()
    parts = {*(part["part"] for part in saved["parts"]), *saved["constants"]}
    if set(likelihood.predictors) == parts:
        return options, likelihood
    if not family.needs_shape:  # its shape was saved as a number
        return options, replace(options, family=family).likelihood()
    if family.estimates_dispersion:  # version 1 kept no shape of a subclass, and estimated no power
        raise GlmkitError(
            f"The file does not hold the {family.shape_name} of {family.title}. In env=, pass an "
            f"instance, such as {family.title}(1.5)."
        )
    return options, means_only(family, link)


def _spec(saved: Saved, model: MeanModel, options: Options) -> ModelSpec:
    def expression(part: Saved) -> Expression:
        return Expression.parse(part["text"], _typed(part["name"], str))

    def labels(values: Any) -> Any:
        return (
            None
            if values is None
            else tuple(_typed(v, str | int | float) for v in _typed(values, list))
        )

    design = saved["design"]
    factors = {
        f["name"]: Factor(
            expression(f),
            labels(f["levels"]),
            _typed(f["width"], int),
            f["contrast"],
            _typed(f["wiggles"], int),
        )
        for f in design["factors"]
    }
    left = design["response"]
    response = RESPONSES[model.response_kind](
        expression(left),
        labels(left["labels"]),
        left["weighted_shares"],
        _typed(left.get("holds"), str | None),
    )
    offsets = {part["part"]: tuple(map(expression, part["offsets"])) for part in saved["parts"]}
    groups = [random.decode_groups(each["groups"], expression) for each in design["groupings"]]
    absorbed = tuple(random.decode_groups(each, expression) for each in design["absorbed"])
    used = [
        response.expression,
        *(f.expression for f in factors.values()),
        *sum(offsets.values(), ()),
        *(factor for each in (*groups, *absorbed) for factor in each.expressions),
    ]
    scope = Scope.of(used, (), design["columns"], options.env or {})
    states = {key: _typed(state, dict) for key, state in design["states"].items()}
    learned = Design(replace(scope, states=states), factors, ())
    designs = {
        part["part"]: replace(
            learned.with_terms(list(map(tuple, part["terms"]))),
            offsets=offsets[part["part"]],
            penalized=frozenset(map(tuple, part["penalized"])),
        )
        for part in saved["parts"]
    }
    formula = _typed(design["formula"], str)
    pairs = zip(design["groupings"], groups, strict=True)
    groupings = tuple(random.decode_grouping(each, own, learned) for each, own in pairs)
    return ModelSpec(
        formula,
        designs,
        response,
        options.roles,
        design["takes_arrays"],
        groupings=groupings,
        absorbed=absorbed,
    )


def _model(saved: Saved, spec: ModelSpec, mean_model: MeanModel) -> Model:
    bases, aliases = dict.fromkeys(saved["constants"], Basis(1)), {}
    for part in saved["parts"]:
        design = spec.designs[part["part"]]
        width = len(design.names)
        if list(design.names) != part["names"]:
            raise ValueError("its coefficients do not match its terms")
        transform = None if part["transform"] is None else from_entries(part["transform"], width)
        mixed = tuple(range(width)[at] for at in part["mixed"])
        bases[part["part"]] = replace(design.basis, transform=transform, mixed=mixed)
        aliases[part["part"]] = {
            range(width)[a["column"]]: from_entries(a["null"], width) for a in part["aliases"]
        }
    stack = Stack(mean_model.predictors, bases)
    values, direction = saved["coefficients"]["values"], saved["coefficients"]["direction"]
    covariance = saved["covariance"]
    if len(covariance["lower"]) != (0 if covariance["kind"] == "none" else stack.size):
        raise ValueError("its covariance does not match its coefficients")
    model = Model(
        spec,
        mean_model,
        stack,
        np.array(list(map(float, values))).reshape(stack.design.size),
        symmetric(covariance["lower"]),
        aliases,
        None
        if direction is None
        else np.array(list(map(float, direction))).reshape(stack.design.size),
        float(covariance["dispersion"]),
        float(covariance["df"]),
        smoothness=random.decode_smoothness(saved["smooths"], spec.design),
    )
    if bool(spec.absorbed) != bool(saved["absorbed"]) or bool(spec.groupings) != bool(
        saved["random"]
    ):
        raise ValueError("its effects do not match its groups")
    if spec.absorbed:
        sizes, main = list(map(len, spec.absorbed)), bases[MAIN]
        effects = decode_absorbed(saved["absorbed"], sizes, main.columns, main.rank)
        return replace(model, absorbed=effects)
    if not spec.groupings:
        return model
    return replace(
        model,
        random=random.decode_random(saved["random"], spec.groupings, stack.size),
        covariance_slopes=random.decode_covariance_slopes(saved["random"], stack.size),
    )
