"""The counts that a reader copies into a paper: of the sample, and not of its weights."""

import numpy as np

from glmkit._util.arrays import Array
from glmkit.formula.groups import Groups
from glmkit.linalg.rows import MAIN, Rows, scaled
from glmkit.model.model import Model
from glmkit.model.roles import role_values


def is_weighted(model: Model) -> bool:
    """Whether totals take `weights=`. Beside counts, they are as a rule a rate's exposure."""
    response = model.response
    return "weights" in model.spec.roles and not (response.is_classifier or response.is_indicator)


def observations(model: Model, rows: Rows) -> Array:
    """How many of the sample each row is."""
    return scaled(rows.ones(), role_values(model.spec.roles, "freq_weights", rows.origin))


def trials(model: Model, rows: Rows) -> Array:
    """What a row's response is multiplied by in a total."""
    weights = role_values(model.spec.roles, "weights", rows.origin) if is_weighted(model) else None
    return scaled(scaled(observations(model, rows), rows.trials), weights)


def exposures(model: Model, rows: Rows) -> Array:
    return np.asarray(trials(model, rows) * np.exp(rows.offset(MAIN)))


def absorbed_levels(model: Model) -> list[tuple[Groups, int]]:
    """Each absorbed factor, and how many of its levels have fitted rows."""
    if (absorbed := model.absorbed) is None:
        return []
    used = (int(each.sum()) for each in absorbed.split(absorbed.is_used))
    return list(zip(model.spec.absorbed, used, strict=True))


def counting_notes(model: Model) -> list[str]:
    if "sampling_weights" not in model.spec.roles:
        return []
    return ["Counts are of the sample, and are not weighted."]
