"""Columns with a role beside the formula: weights, offsets, trials, clusters and strata."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from glmkit._util.arrays import Array
from glmkit.data.columns import Columns
from glmkit.data.sources import Source
from glmkit.data.text import as_numbers
from glmkit.errors import DataError, GlmkitError, quote
from glmkit.families.support import fractional

SIZES = ("weights", "freq_weights", "sampling_weights", "trials")
SHIFTS = ("offset", "exposure")
#: The options that give a role.
ROLES: tuple[str, ...] = ("weights", "freq_weights", "offset", "exposure", "trials", "cluster")
ROLES += ("sampling_weights", "strata")
#: `cluster=` may give several.
CLUSTERS = ("cluster", "cluster 2", "cluster 3", "cluster 4")
#: The roles that only group the fitted rows. A penalty names its column of folds.
GROUPS = (*CLUSTERS, "strata", "folds")


def cluster_roles(given: Any) -> dict[str, Any]:
    """A role for each way of clustering. A list as long as the data is one way, as its values."""
    ways = [given]
    if isinstance(given, pd.DataFrame):
        ways = [column for _, column in given.items()]
    elif isinstance(given, list | tuple):
        are_names = all(isinstance(each, str) for each in given) and len(set(given)) == len(given)
        if (are_names and len(given) <= len(CLUSTERS)) or any(np.ndim(each) for each in given[:4]):
            ways = list(given)
    if not 0 < len(ways) <= len(CLUSTERS):
        raise GlmkitError(f"cluster= takes from 1 to {len(CLUSTERS)} columns, not {len(ways):,}.")
    return dict(zip(CLUSTERS, ways, strict=False))


def with_roles(source: Source, given: Mapping[str, Any]) -> tuple[Source, dict[str, str]]:
    """Each role's column. Values given directly become a column named "(role)"."""
    roles = {}
    for role, values in given.items():
        if isinstance(values, str):
            if role in CLUSTERS and values not in source.names and re.search("[:^+]", values):
                raise DataError(
                    f"cluster= takes columns, not the formula {values!r}. For several ways, pass a "
                    "list of columns. For pairs, make a column with a label for each pair."
                )
            source.require([values], f"{role}= names")
            roles[role] = values
        elif values is not None:
            roles[role] = f"({role})"
            source = source.attach(roles[role], values)
    return source, roles


def role_values(
    roles: Mapping[str, str], role: str, columns: Columns, *, scoring: bool = False
) -> Array | None:
    """A numeric role's column, checked. Only rows to be scored may have no exposure."""
    if (name := roles.get(role)) is None:
        return None
    values = as_numbers(columns[name], name, columns, role)
    bad, rule = ~np.isfinite(values), "must be finite"
    if not bad.any() and role == "exposure" and not scoring:
        bad, rule = values <= 0, "must be positive"
    elif not bad.any() and role != "offset":
        bad, rule = values < 0, "cannot be negative"
        if not bad.any() and role in ("trials", "freq_weights"):
            bad, rule = fractional(values), "must be whole numbers (weights= takes fractions)"
    if bad.any():
        at = int(bad.argmax())
        raise DataError(
            f"Column {name!r} has {quote(values[at])} in {columns.where(at)}, but {role} {rule}. "
            "Correct the value, or leave the row out."
        )
    return values
