"""A fitted model as plain data."""

from dataclasses import asdict
from typing import Any

import numpy as np
from scipy import sparse

from glmkit._util.arrays import Array
from glmkit.data.columns import plain
from glmkit.families import FAMILIES
from glmkit.families.base import CanonicalLink, ExponentialFamily
from glmkit.families.negative_binomial import PoissonLimit
from glmkit.formula.terms import Expression
from glmkit.inference.subject import Subject
from glmkit.links import LINKS, Link
from glmkit.model.spec import ModelSpec
from glmkit.model.statistics import LAZY

OPTIONS = ("missing", "cov", "firth", "method", "seed", "max_iter", "tol", "step", "batch_size")


def numbers(values: Any) -> Any:
    """JSON has no NaN or infinity, so those are written as text."""
    array = np.asarray(values, dtype=float)
    if np.isfinite(array).all():
        return array.tolist()
    return np.where(np.isfinite(array), array.astype(object), array.astype(str)).tolist()


def encode(fit: Subject) -> dict[str, Any]:
    model, facts, options = fit.model, fit.facts, fit.options()
    for name in LAZY if fit.training else ():
        fit.statistic(name)
    basis = model.basis
    return {
        "design": _spec(model.spec),
        "family": _family(model.family),
        "link": _link(model.link),
        "coefficients": {
            "names": list(model.design.names),
            "values": numbers(model.coef),
            "direction": None if model.direction is None else numbers(model.direction),
            "aliases": [
                {"column": at, "null": _sparse(null)} for at, null in model.aliases.items()
            ],
        },
        "covariance": {
            "kind": facts.covariance,
            "clusters": facts.clusters,
            "lower": _lower(model.covariance),
            "transform": None if basis.transform is None else _sparse(basis.transform),
            "mixed": list(basis.mixed),
            "dispersion": numbers(model.dispersion),
            "df": numbers(model.df),
        },
        "fit": {
            "rows": {**asdict(facts.counts), "missing": list(facts.counts.missing.items())},
            **{name: getattr(facts, name) for name in ("status", "method", "firth")},
            **{name: int(getattr(facts, name)) for name in ("n_coef", "n_params", "df_resid")},
            "history": numbers(facts.history),
            "notes": list(facts.notes.items()),
            "statistics": {
                k: numbers(v) if isinstance(v, float) else v for k, v in facts.computed.items()
            },
        },
        "options": {
            **{
                name: plain(value)
                for name in (*OPTIONS, "event")
                if (value := getattr(options, name)) is not None
            },
            "reference": [
                [column, plain(level)] for column, level in (options.reference or {}).items()
            ],
        },
    }


def _spec(spec: ModelSpec) -> dict[str, Any]:
    design = spec.design
    return {
        "formula": spec.formula,
        "columns": list(design.scope.columns),
        "env": list(design.scope.env),
        "response": {
            **_expression(spec.response.expression),
            "labels": spec.response.labels,
            "weighted_shares": spec.response.weighted_shares,
        },
        "factors": [
            {
                **_expression(f.expression),
                "levels": f.levels,
                "width": f.width,
                "contrast": f.contrast,
            }
            for f in design.factors.values()
        ],
        "terms": design.terms,
        "offsets": [_expression(offset) for offset in design.offsets],
        "states": design.scope.states,
        "roles": list(spec.roles.items()),
    }


def _expression(expression: Expression) -> dict[str, str]:
    return {"name": expression.name, "text": expression.text}


def _family(family: ExponentialFamily) -> dict[str, Any]:
    if type(family) is not FAMILIES.get(family.name) and type(family) is not PoissonLimit:
        return {"name": type(family).__name__, "built_in": False, "parameters": {}}
    parameters = {"theta": np.inf} if isinstance(family, PoissonLimit) else vars(family)
    return {
        "name": family.name,
        "built_in": True,
        "parameters": {k: numbers(v) for k, v in parameters.items()},
    }


def _link(link: Link) -> dict[str, Any]:
    built_in = type(link) is CanonicalLink or link == LINKS.get(link.name)
    return {"name": link.name if built_in else type(link).__name__, "built_in": built_in}


def _lower(square: Array) -> list[Any]:
    return [numbers(row[: at + 1]) for at, row in enumerate(square)]


def _sparse(matrix: Any) -> dict[str, Any]:
    entries = sparse.coo_array(matrix)
    return {
        "shape": list(map(int, entries.shape)),
        "rows": entries.row.tolist(),
        "columns": entries.col.tolist(),
        "values": numbers(entries.data),
    }
