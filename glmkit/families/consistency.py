"""Whether what a user wrote in a family belongs together."""

import numpy as np

from glmkit._util.arrays import Array, quiet
from glmkit.errors import GlmkitError
from glmkit.families.base import DERIVED, ExponentialFamily, is_built_in

# Numerical derivatives are good to well within these.
_SAME = 1e-6
_NEAR_ZERO = 1e-9
# Valid in every built-in family: two means, or the shares of two classes, and a shape.
_MEANS = np.array([[0.3, 0.7]])
_SHAPE = 1.5


def require_consistent(family: ExponentialFamily) -> None:
    """Of a subclass of a built-in family, as far as can be told without the data."""
    if is_built_in(type(family)):
        return
    ancestors = (kind for kind in type(family).__mro__ if issubclass(kind, ExponentialFamily))
    parent = next(filter(is_built_in, ancestors))
    frees_dispersion = family.estimates_dispersion and not parent.estimates_dispersion
    if frees_dispersion and family.has_density and not family.overrides & {"b", "log_b"}:
        raise GlmkitError(
            f"{family.title} sets estimates_dispersion, but the b() that it inherits has no free "
            'dispersion, so its likelihood would be wrong. Use family="quasipoisson" or '
            '"quasibinomial", or define b(y, dispersion).'
        )
    if family.is_standard:
        _require_derived(
            family.with_shape(_SHAPE) if family.needs_shape else family, parent, _MEANS
        )


def require_consistent_pieces(family: ExponentialFamily, mu: Array) -> None:
    """Of a family with pieces of its own, at a valid mean."""
    _require_derived(family, ExponentialFamily, mu)
    back = family.mean(family.eta(mu))
    if not np.allclose(back, mu, _SAME, _NEAR_ZERO):
        raise GlmkitError(
            f"In {family.title}, eta() and a() do not agree: a′(eta(mu)) should be mu, but at "
            f"mu = {mu.item():.6g} it is {back.item():.6g}. eta() takes the mean of T(y)."
        )


@quiet
def _require_derived(family: ExponentialFamily, source: type, mu: Array) -> None:
    """`source` has the forms that follow from the pieces."""
    for name in (name for name in DERIVED if name in family.overrides):
        y = np.flip(mu) if mu.size > 1 else mu / 2
        arguments = (y, mu) if name == "unit_deviance" else (family.eta(mu),)
        given, due = getattr(family, name)(*arguments), getattr(source, name)(family, *arguments)
        if not (np.isclose(given, due, _SAME, _NEAR_ZERO) | np.isnan(due)).all():
            raise GlmkitError(
                f"In {family.title}, {name}() does not agree with T(), eta() and a(): it gives "
                f"{np.ravel(given)[0]:.6g} where they give {np.ravel(due)[0]:.6g}, so the standard "
                "errors and the likelihood would describe different models. Change the pieces "
                "instead. For a variance that is a multiple of the usual one, use a quasi family."
            )
