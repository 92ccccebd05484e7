"""A fitted model as plain data."""

from dataclasses import asdict
from typing import Any

from glmkit.data.columns import plain
from glmkit.families import as_family
from glmkit.formula.terms import Expression
from glmkit.model import statistics
from glmkit.model.model import Model
from glmkit.model.options import FORMULAS
from glmkit.model.solving import start_values
from glmkit.model.spec import ModelSpec
from glmkit.model.state import FitState
from glmkit.saving.absorbed import encode_absorbed
from glmkit.saving.own import encode_family, encode_link
from glmkit.saving.plain import entries, lower_triangle, numbers
from glmkit.saving.random import encode_grouping, encode_groups, encode_random, encode_smoothness

OPTIONS = (*FORMULAS, "event", "missing", "cov", "firth", "reml")
OPTIONS += ("method", "seed", "max_iter", "tol", "step", "batch_size", "shuffle")


def encode(fit: FitState) -> dict[str, Any]:
    """docs/saving.md gives the format."""
    model = fit.model
    for name in statistics.NAMES if fit.solution else ():
        fit.statistic(name)
    family = None
    if model.has_likelihood:
        family = encode_family(model.family, as_family(fit.options.family).needs_shape)
    return {
        "design": _spec(model.spec),
        "parts": [_part(model, part) for part in model.spec.designs],
        "constants": [part for part in model.stack.members if part not in model.spec.designs],
        "family": family,
        "link": encode_link(model.link),
        "coefficients": {
            "values": numbers(model.coef),
            "direction": None if model.direction is None else numbers(model.direction),
        },
        "covariance": {
            "kind": fit.covariance,
            "clusters": fit.clusters,
            "counts": list(fit.design_counts.items()),
            "lower": lower_triangle(model.covariance),
            "dispersion": numbers(model.dispersion),
            "df": numbers(model.df),
        },
        "fit": {
            "rows": {**asdict(fit.counts), "missing": list(fit.counts.missing.items())},
            **{
                name: plain(getattr(fit, name))
                for name in ("status", "method", "n_params", "df_resid")
            },
            "history": numbers(fit.losses),
            "findings": fit.findings,
            "statistics": {
                k: numbers(v) if isinstance(v, float) else v for k, v in fit.statistics.items()
            },
        },
        "options": _options(fit),
        "penalty": _penalty(fit),
        "random": encode_random(model),
        "absorbed": encode_absorbed(model.absorbed),
        "smooths": encode_smoothness(model),
    }


def _penalty(fit: FitState) -> dict[str, Any] | None:
    if (path := fit.path) is None or (asked := fit.options.elastic_net) is None:
        return None
    return {
        "asked": asdict(asked),
        "strength": path.strength,
        "folds": path.folds,
        "path": {name: numbers(values) for name, values in path.columns.items()},
        "traces": [[name, numbers(values)] for name, values in path.traces.items()],
    }


def _options(fit: FitState) -> dict[str, Any]:
    options = fit.options
    saved: dict[str, Any] = {n: plain(v) for n in OPTIONS if (v := getattr(options, n)) is not None}
    saved["reference"] = reference = options.reference or {}
    if not isinstance(reference, str):
        saved["reference"] = [[column, plain(level)] for column, level in reference.items()]
    if options.start is not None:
        saved["start"] = numbers(start_values(options.start, fit.model.spec, fit.model.mean_model))
    return saved


def _spec(spec: ModelSpec) -> dict[str, Any]:
    response = spec.response
    return {
        "formula": spec.formula,
        "takes_arrays": spec.takes_arrays,
        "columns": list(spec.scope.columns),
        "env": list(spec.scope.env),
        "response": {
            **_expression(response.expression),
            "labels": response.labels,
            "weighted_shares": response.weighted_shares,
            "holds": response.holds,
        },
        "factors": [
            {
                **_expression(f.expression),
                "levels": f.levels,
                "width": f.width,
                "contrast": f.contrast,
                "wiggles": f.wiggles,
            }
            for f in spec.factors.values()
        ],
        "groupings": list(map(encode_grouping, spec.groupings)),
        "absorbed": list(map(encode_groups, spec.absorbed)),
        "states": spec.scope.states,
        "roles": list(spec.roles.items()),
    }


def _part(model: Model, part: str) -> dict[str, Any]:
    design, basis = model.spec.designs[part], model.stack.bases[part]
    return {
        "part": part,
        "terms": design.terms,
        "penalized": [term for term in design.terms if term in design.penalized],
        "offsets": [_expression(offset) for offset in design.offsets],
        "names": list(design.names),
        "aliases": [
            {"column": at, "null": entries(v)} for at, v in model.aliases.get(part, {}).items()
        ],
        "transform": None if basis.transform is None else entries(basis.transform),
        "mixed": list(basis.mixed),
    }


def _expression(expression: Expression) -> dict[str, str]:
    return {"name": expression.name, "text": expression.text}
