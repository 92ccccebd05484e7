"""How to turn any rows into a model's arrays: the design, the response and the roles of columns."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from glmkit._util.arrays import Array
from glmkit.data.columns import Columns
from glmkit.data.frames import as_source
from glmkit.data.sources import Source
from glmkit.data.text import as_numbers
from glmkit.errors import DataError, quote
from glmkit.families.base import ExponentialFamily, fractional
from glmkit.formula.design import Design
from glmkit.linalg.rows import Rows
from glmkit.model.response import Response

ROLES = ("weights", "freq_weights", "offset", "exposure", "trials", "cluster")
SHIFTS = ("offset", "exposure")


def with_roles(table: Source, given: Mapping[str, Any]) -> tuple[Source, dict[str, str]]:
    """Each role's column. Values given directly become a column named "(role)"."""
    roles = {}
    for role, values in given.items():
        if isinstance(values, str):
            table.require([values], f"{role}= names")
            roles[role] = values
        elif values is not None:
            roles[role] = f"({role})"
            table = table.attach(roles[role], values)
    return table, roles


def role_values(roles: Mapping[str, str], role: str, columns: Columns) -> Array | None:
    """A numeric role's column, checked."""
    if (name := roles.get(role)) is None:
        return None
    values = as_numbers(columns[name], name, columns, role)
    bad, rule = ~np.isfinite(values), "must be finite"
    if not bad.any() and role == "exposure":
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


@dataclass(frozen=True)
class ModelSpec:
    formula: str
    design: Design
    response: Response
    roles: Mapping[str, str]

    @property
    def columns(self) -> list[str]:
        """Every column that a fit reads."""
        return list(dict.fromkeys([*self.design.scope.columns, *self.roles.values()]))

    def spelt_out(self) -> tuple[str, str]:
        """The two sides of the formula, with every term written out."""
        design = self.design
        terms = [
            ":".join(design.factors[name].expression.text for name in term)
            for term in design.terms
            if term
        ]
        right = ["1" if design.has_intercept else "0"] * (not terms or not design.has_intercept)
        return self.response.expression.text, " + ".join(
            [*right, *terms, *(o.text for o in design.offsets)]
        )

    def new_rows(
        self, data: Any, needed: tuple[str, ...], given: Mapping[str, Any]
    ) -> tuple[Source, list[str], dict[str, str]]:
        """New data, the columns to read from it for the `needed` roles, and those roles."""
        design = self.design
        names = [
            *design.variables,
            *(name for term in design.offsets for name in design.scope.inputs(term)),
        ]
        for role in set(given) - set(self.roles) - {"trials", "weights"}:
            if given[role] is not None:
                raise DataError(f"The model was fitted without {role}=, so it cannot apply one.")
        chosen = {
            role: self.roles.get(role) if given.get(role) is None else given[role]
            for role in needed
        }
        table = as_source(
            data, [*names, *(name for name in chosen.values() if isinstance(name, str))]
        )
        table.require(names, "the model needs")
        for role, name in chosen.items():
            if isinstance(name, str) and name not in table.names:
                source = (
                    "values" if name == f"({role})" else f"column {name!r}, which this data lacks,"
                )
                raise DataError(
                    f"The model was fitted with {source} as {role}. Give {role}= for the new rows."
                )
        table, roles = with_roles(table, chosen)
        return table, list(dict.fromkeys([*names, *roles.values()])), roles

    def offset(self, columns: Columns, roles: Mapping[str, str]) -> Array | None:
        exposure = role_values(roles, "exposure", columns)
        parts = [self.design.offset(columns), role_values(roles, "offset", columns)]
        present = [
            part
            for part in (*parts, None if exposure is None else np.log(exposure))
            if part is not None
        ]
        return sum(present[1:], present[0]) if present else None

    def encode(self, family: ExponentialFamily, columns: Columns) -> Rows:
        weights, frequencies, trials = (
            role_values(self.roles, role, columns) for role in ("weights", "freq_weights", "trials")
        )
        y, trials, weights = self.response.encode(
            self.design.scope, columns, family, trials, weights
        )
        matrix, offset = self.design.matrix(columns), self.offset(columns, self.roles)
        return Rows(matrix, y, offset, weights, frequencies, trials, origin=columns)
