"""Bringing a model of an older format up to the present one, a version at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np

from glmkit.formula.legacy import upgraded_design

Saved = dict[str, Any]

_STATUSES = {
    "edge": "at_boundary",
    "drifting": "diverging",
    "cornered": "hit_boundary",
    "stuck": "line_search_failed",
    "exhausted": "max_iter",
}
_FINDINGS = {
    "convergence": ("no convergence", "serious"),
    "separation": ("separation", "serious"),
    "saturated": ("saturated model", "serious"),
    "aliasing": ("aliasing", "warning"),
    "shape": ("no overdispersion", "note"),
}


def _from_version_1(old: Saved) -> Saved:
    """It had one design, a column of coefficients for each class, and notes as sentences."""
    design, fit = upgraded_design(old["design"]), dict(old["fit"])
    coefficients, covariance = old["coefficients"], dict(old["covariance"])
    main = {
        "part": "main",
        "penalized": [],
        **{key: design.pop(key) for key in ("terms", "offsets")},
        **{key: coefficients[key] for key in ("names", "aliases")},
        **{key: covariance.pop(key) for key in ("transform", "mixed")},
    }
    fit["findings"] = [_finding(kind, note, fit["status"]) for kind, note in fit.pop("notes")]
    fit["status"] = _STATUSES.get(fit["status"], fit["status"])
    fit["statistics"] = {**fit["statistics"], "sorted_fingerprint": "", "shape_error": "nan"}
    # θ or the precision was saved in the family alone, so here it stays a known number.
    has_shape = bool({"theta", "precision"} & set(old["family"]["parameters"]))
    is_estimated = has_shape and fit["n_params"] > fit["n_coef"]
    family = {**old["family"], "estimated": is_estimated, "probe": None}
    link: Saved = {**old["link"], "parameters": {}, "probe": None}
    has_likelihood = fit["method"] in ("irls", "gradient", "sgd")
    return {
        "design": {**design, "takes_arrays": False},
        "parts": [main],
        "constants": [],
        "family": family if has_likelihood else None,
        "link": link,
        "coefficients": {key: _flat(coefficients[key]) for key in ("values", "direction")},
        "covariance": covariance,
        "fit": fit,
        "options": old["options"],
        "penalty": None,
    }


def _from_version_2(old: Saved) -> Saved:
    """It had no random effects, smooths or absorbed factors, and clustered only one way."""
    factors = [{**factor, "wiggles": 0} for factor in old["design"]["factors"]]
    clusters = old["covariance"]["clusters"]
    return {
        **old,
        "design": {**old["design"], "factors": factors, "groupings": [], "absorbed": []},
        "covariance": {**old["covariance"], "counts": [["cluster", clusters]] if clusters else []},
        "fit": {**old["fit"], "rows": {**old["fit"]["rows"], "separated": 0}},
        "random": None,
        "smooths": [],
        "absorbed": None,
    }


def _flat(values: Any) -> Any:
    return None if values is None else np.array(values, dtype=object).T.ravel().tolist()


def _finding(kind: str, note: str, status: str) -> list[str]:
    name, severity = _FINDINGS[kind]
    if kind == "aliasing":
        return [name, severity, note, "Drop one of the dependent terms, or pool empty cells."]
    evidence, _, remedy = note.rpartition(". ")
    is_edge = kind == "convergence" and status == "edge"
    return ["optimum on the edge" if is_edge else name, severity, f"{evidence}.", remedy]


#: From each version to the next.
MIGRATIONS: dict[int, Callable[[Saved], Saved]] = {1: _from_version_1, 2: _from_version_2}
