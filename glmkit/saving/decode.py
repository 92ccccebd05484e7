"""A fitted model from plain data. Expressions pass the allow-list again; nothing is run."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from glmkit._util.arrays import Array
from glmkit.errors import GlmkitError, joined
from glmkit.families import FAMILIES, as_family
from glmkit.families.base import CanonicalLink, ExponentialFamily
from glmkit.formula.design import Design
from glmkit.formula.factors import Factor
from glmkit.formula.scope import Scope
from glmkit.formula.terms import Expression
from glmkit.inference.subject import Subject
from glmkit.links import LINKS, Link, as_link
from glmkit.model.frame import RowCounts
from glmkit.model.model import Model
from glmkit.model.options import Options
from glmkit.model.response import Response
from glmkit.model.spec import ModelSpec
from glmkit.model.statistics import Facts


def decode(saved: Mapping[str, Any], env: Mapping[str, Any]) -> Subject:
    own = [part["name"] for part in (saved["family"], saved["link"]) if not part["built_in"]]
    if absent := [name for name in (*saved["design"]["env"], *own) if name not in env]:
        example = ", ".join(f"{name!r}: {name}" for name in absent)
        raise GlmkitError(
            f"The model uses your own {joined(absent)}, which a saved file cannot hold. "
            f"Load it with env={{{example}}}."
        )
    spec, family = _spec(saved["design"], env), _family(saved["family"], env)
    model = _model(saved, spec, family, _link(saved["link"], family, env))
    facts = _facts(saved)
    asked = type(family)() if family._shape_name and facts.n_params > facts.n_coef else family
    if family._shape == np.inf:
        asked = FAMILIES[family.name]()
    given = {
        **spec.roles,
        **saved["options"],
        "reference": dict(saved["options"]["reference"]) or None,
    }
    link = None if model.link == family.default_link else model.link
    options = Options(asked, link, **given, env=spec.design.scope.env or None)
    return Subject(model, facts, None, call=options)


def _spec(saved: Mapping[str, Any], env: Mapping[str, Any]) -> ModelSpec:
    def expression(part: Mapping[str, Any]) -> Expression:
        return Expression.parse(part["text"], part["name"])

    def labels(values: Any) -> Any:
        return None if values is None else tuple(values)

    factors = {
        f["name"]: Factor(expression(f), labels(f["levels"]), f["width"], f["contrast"])
        for f in saved["factors"]
    }
    response = Response(
        expression(saved["response"]),
        labels(saved["response"]["labels"]),
        saved["response"]["weighted_shares"],
    )
    offsets = tuple(map(expression, saved["offsets"]))
    used = [response.expression, *(factor.expression for factor in factors.values()), *offsets]
    scope = Scope.of(used, (), saved["columns"], {name: env[name] for name in saved["env"]})
    design = Design(
        replace(scope, states=saved["states"]), factors, tuple(map(tuple, saved["terms"])), offsets
    )
    return ModelSpec(saved["formula"], design, response, dict(saved["roles"]))


def _family(saved: Mapping[str, Any], env: Mapping[str, Any]) -> ExponentialFamily:
    if not saved["built_in"]:
        return as_family(env[saved["name"]])
    kind, parameters = (
        FAMILIES[saved["name"]],
        {k: float(v) for k, v in saved["parameters"].items()},
    )
    return kind()._with_shape(np.inf) if np.inf in parameters.values() else kind(**parameters)


def _link(saved: Mapping[str, Any], family: ExponentialFamily, env: Mapping[str, Any]) -> Link:
    if not saved["built_in"]:
        return as_link(env[saved["name"]])
    return CanonicalLink(family) if saved["name"] == CanonicalLink.name else LINKS[saved["name"]]


def _model(
    saved: Mapping[str, Any], spec: ModelSpec, family: ExponentialFamily, link: Link
) -> Model:
    coefficients, covariance, names = (
        saved["coefficients"],
        saved["covariance"],
        spec.design.names,
    )
    coef = np.array(coefficients["values"], dtype=float)
    if list(names) != coefficients["names"] or len(coef) != len(names):
        raise ValueError("its coefficients do not match its terms")
    transform = (
        None if covariance["transform"] is None else _sparse(covariance["transform"], len(names))
    )
    return Model(
        spec,
        family,
        link,
        coef,
        replace(spec.design.basis, transform=transform, mixed=tuple(covariance["mixed"])),
        _symmetric(covariance["lower"]),
        {alias["column"]: _sparse(alias["null"], len(names)) for alias in coefficients["aliases"]},
        None
        if coefficients["direction"] is None
        else np.array(coefficients["direction"], dtype=float),
        float(covariance["dispersion"]),
        float(covariance["df"]),
    )


def _facts(saved: Mapping[str, Any]) -> Facts:
    fit = saved["fit"]
    return Facts(
        counts=RowCounts(**{**fit["rows"], "missing": dict(fit["rows"]["missing"])}),
        history=tuple(map(float, fit["history"])),
        covariance=saved["covariance"]["kind"],
        clusters=saved["covariance"]["clusters"],
        notes=dict(fit["notes"]),
        computed={
            k: float(v) if v in ("nan", "inf", "-inf") else v for k, v in fit["statistics"].items()
        },
        **{
            name: fit[name]
            for name in ("status", "method", "firth", "n_coef", "n_params", "df_resid")
        },
    )


def _symmetric(lower: list[Any]) -> Array:
    if any(len(row) != at + 1 for at, row in enumerate(lower)):
        raise ValueError("its covariance is not a triangle")
    square = np.zeros((len(lower), len(lower)))
    for at, row in enumerate(lower):
        square[at, : at + 1] = square[: at + 1, at] = np.array(row, dtype=float)
    return square


def _sparse(saved: Mapping[str, Any], rows: int) -> sparse.csc_array:
    if saved["shape"][0] != rows or saved["shape"][1] > rows:
        raise ValueError("a matrix has the wrong shape")
    at = tuple(np.array(saved[axis], dtype=np.intp) for axis in ("rows", "columns"))
    return sparse.csc_array(
        (np.array(saved["values"], dtype=float), at), shape=tuple(saved["shape"])
    )
