"""A family or link in a saved model. One of the user's own comes back through `env`, checked."""

from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np

from glmkit._util.arrays import Array
from glmkit.errors import GlmkitError
from glmkit.families import FAMILIES, as_family
from glmkit.families.base import CanonicalLink, ExponentialFamily
from glmkit.families.negative_binomial import PoissonLimit
from glmkit.links import LINKS, Link, as_link
from glmkit.saving.plain import numbers

_MEANS = np.array([0.2, 0.7, 3.0, 40.0])
_SAME = 1e-9
Own = TypeVar("Own", ExponentialFamily, Link)


def encode_family(family: ExponentialFamily, is_estimated: bool) -> dict[str, Any]:
    """`is_estimated` says that the fit found its shape."""
    built_in = type(family) in (FAMILIES.get(family.name), PoissonLimit)
    return {
        "name": family.name if built_in else type(family).__name__,
        "built_in": built_in,
        "parameters": {"theta": "inf"} if isinstance(family, PoissonLimit) else _parameters(family),
        "estimated": is_estimated,
        "probe": None if built_in else numbers(_probe(family)),
    }


def encode_link(link: Link) -> dict[str, Any]:
    """The canonical link of any family counts as built in."""
    if type(link) is CanonicalLink or link == LINKS.get(link.name):
        return {"name": link.name, "built_in": True, "parameters": {}, "probe": None}
    own = {"name": type(link).__name__, "built_in": False}
    return {**own, "parameters": _parameters(link), "probe": numbers(_probe(link))}


def decode_family(saved: Mapping[str, Any], env: Mapping[str, Any]) -> ExponentialFamily:
    """With its fitted shape."""
    if not saved["built_in"]:
        return _checked(as_family(_instance(saved, env)), saved)
    kind = FAMILIES[saved["name"]]
    parameters = {name: None if v is None else float(v) for name, v in saved["parameters"].items()}
    # A fit can end at a shape that no user may give.
    limit = next((value for value in parameters.values() if value in (0, np.inf)), None)
    return kind(**parameters) if limit is None else kind().with_shape(limit)


def decode_link(
    saved: Mapping[str, Any], family: ExponentialFamily | None, env: Mapping[str, Any]
) -> Link:
    """The inverse of `encode_link`."""
    if not saved["built_in"]:
        return _checked(as_link(_instance(saved, env)), saved)
    return (
        CanonicalLink(family)
        if family and saved["name"] == CanonicalLink.name
        else LINKS[saved["name"]]
    )


def _parameters(value: object) -> dict[str, Any]:
    """The attributes that JSON can hold."""
    found = {name: v.item() if isinstance(v, np.generic) else v for name, v in vars(value).items()}
    return {
        name: v
        for name, v in found.items()
        if isinstance(v, str | int | None) or (isinstance(v, float) and np.isfinite(v))
    }


def _probe(value: ExponentialFamily | Link) -> Array:
    """A few values, by which to know it again."""
    with np.errstate(all="ignore"):
        if isinstance(value, Link):
            return np.asarray(value(_MEANS), dtype=float)
        if value.is_standard:
            return np.zeros(0)
        return np.concatenate([value.T(_MEANS), value.eta(_MEANS), value.a(value.eta(_MEANS))])


def _instance(saved: Mapping[str, Any], env: Mapping[str, Any]) -> Any:
    """An instance is taken as it is. A class gets the parameters that were saved."""
    given, parameters = env[saved["name"]], saved["parameters"]
    if (
        not isinstance(given, type)
        or not issubclass(given, ExponentialFamily | Link)
        or not parameters
    ):
        return given
    try:
        instance = given()
    except TypeError:
        instance = object.__new__(given)
    vars(instance).update(parameters)
    return instance


def _checked(value: Own, saved: Mapping[str, Any]) -> Own:
    if saved["probe"] is None:  # version 1 kept none
        return value
    try:
        is_same = np.allclose(
            _probe(value), np.array(saved["probe"], float), _SAME, 0, equal_nan=True
        )
    except AttributeError:
        is_same = False
    if not is_same:
        raise GlmkitError(
            f"The {saved['name']} in env= does not give the values that it gave when the model was "
            "saved. Pass an instance with the same parameters, and the same code."
        )
    return value
