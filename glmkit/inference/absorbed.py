"""The absorbed effects as users read them."""

import numpy as np
import pandas as pd

from glmkit.errors import GlmkitError
from glmkit.formula.absorbed import absorbed_name
from glmkit.model.absorbed import NEGLIGIBLE
from glmkit.model.model import Model


def fixed_effects(model: Model) -> dict[str, pd.Series]:
    """A separated level's is infinite, and that of a level with no rows left is NaN."""
    if (absorbed := model.absorbed) is None:
        raise GlmkitError(
            'The model absorbs no factors. Write them after a bar, as in "y ~ x | firm + year". '
            "The coefficients are in params."
        )
    values, used = absorbed.split(absorbed.effects.copy()), absorbed.split(absorbed.is_used)
    values[0] += model.coef[0]
    for own, is_used in zip(values[1:], used[1:], strict=True):
        values[0] += (first := own[is_used.argmax()])
        own -= first
    effects = np.where(absorbed.is_used, np.concatenate(values), np.nan)
    if (rates := absorbed.direction) is not None:
        # Unless a coefficient is infinite, the infinite effects on a fitted row only cancel.
        is_infinite = (np.abs(rates) > NEGLIGIBLE) & (
            ~absorbed.is_used | np.isinf(model.estimates).any()
        )
        effects = np.where(is_infinite, np.copysign(np.inf, rates), effects)
    pairs = zip(model.spec.absorbed, absorbed.split(effects), strict=True)
    return {absorbed_name(each): pd.Series(own, each.index(), name="effect") for each, own in pairs}
