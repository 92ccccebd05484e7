"""How to turn any rows into a model's arrays: the designs, the response and the roles."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from glmkit._util.arrays import Array
from glmkit.data.columns import Columns
from glmkit.data.frames import as_source
from glmkit.data.sources import Source
from glmkit.errors import DataError
from glmkit.formula.absorbed import absorbed_matrix, absorbed_text
from glmkit.formula.coding import reference_position
from glmkit.formula.design import Design
from glmkit.formula.factors import Factor, known_levels
from glmkit.formula.groups import Groups
from glmkit.formula.random import Grouping
from glmkit.formula.scope import Scope
from glmkit.likelihoods.means import MeanModel
from glmkit.linalg.coded import CategoricalBlock, CodedMatrix
from glmkit.linalg.rows import GROUPED, MAIN, Rows
from glmkit.model.arrays import as_frame
from glmkit.model.response import Response
from glmkit.model.roles import SHIFTS, SIZES, role_values, with_roles

UNSEEN = ("error", "reference", "nan")


@dataclass(frozen=True)
class ModelSpec:
    formula: str
    #: For each part that has a formula. They share one scope.
    designs: Mapping[str, Design]
    response: Response
    roles: Mapping[str, str]
    #: Whether an array may stand for the predictors' columns, in their order. After a change of
    #: formula, the columns that it stood for before.
    takes_arrays: bool | list[str] = False
    #: What to do with a level that the fitted rows did not have.
    unseen: str = "error"
    #: The random effects of the main part, from the group with the most to that with the fewest.
    groupings: tuple[Grouping, ...] = ()
    #: Whether every row counts as of new levels, so that the groups' columns are not read.
    in_new_groups: bool = False
    #: The factors after the bar, from the one with the most levels to that with the fewest.
    absorbed: tuple[Groups, ...] = ()
    #: What brings the mean of the fitted rows' sampling weights to 1.
    weight_scale: float = 1.0

    @property
    def design(self) -> Design:
        """Of the main part."""
        return self.designs[MAIN]

    @property
    def scope(self) -> Scope:
        return self.design.scope

    @property
    def columns(self) -> list[str]:
        """Every column that a fit reads."""
        return list(dict.fromkeys([*self.scope.columns, *self.roles.values()]))

    @property
    def tolerated(self) -> frozenset[str]:
        """The columns in which a missing value drops no row."""
        return self.scope.tolerated.difference(self.roles.values())

    @property
    def is_mixed(self) -> bool:
        """Whether it has random effects or smooths, and so a marginal likelihood."""
        return bool(self.groupings or self.design.curves)

    @property
    def every_design(self) -> list[Design]:
        """Of the parts, and then of the random terms."""
        random = (term.design for grouping in self.groupings for term in grouping.terms)
        return [*self.designs.values(), *random]

    @cached_property
    def factors(self) -> dict[str, Factor]:
        return {name: f for design in self.every_design for name, f in design.factors.items()}

    @cached_property
    def variables(self) -> list[str]:
        """The columns that the predictors read."""
        return list(dict.fromkeys(name for d in self.every_design for name in d.variables))

    @property
    def group_variables(self) -> list[str]:
        """The columns that say which groups a row is in."""
        factors = (each for groups in self.every_group for each in groups.expressions)
        names = (name for factor in factors for name in self.scope.inputs(factor))
        return [] if self.in_new_groups else list(dict.fromkeys(names))

    @property
    def every_group(self) -> list[Groups]:
        """Those with random effects, or those that are absorbed."""
        return [*(grouping.groups for grouping in self.groupings), *self.absorbed]

    @cached_property
    def offset_variables(self) -> list[str]:
        """The columns that offset() terms read."""
        offsets = (offset for design in self.designs.values() for offset in design.offsets)
        return list(dict.fromkeys(name for offset in offsets for name in self.scope.inputs(offset)))

    @property
    def array_columns(self) -> list[str]:
        """What the columns of an array stand for."""
        return self.design.variables if isinstance(self.takes_arrays, bool) else self.takes_arrays

    @property
    def offset_parts(self) -> frozenset[str]:
        parts = {part for part, design in self.designs.items() if design.offsets}
        return frozenset(parts | {MAIN for role in SHIFTS if role in self.roles})

    def with_design(self, part: str, design: Design) -> "ModelSpec":
        return replace(self, designs={**self.designs, part: design})

    def spelt_out(self) -> tuple[str, ...]:
        """The two sides of the formula with every term written out, and any absorbed factors."""
        design = self.design
        right = [design.text(term) for term in design.terms if term]
        if not right or not design.has_intercept:
            right.insert(0, "1" if design.has_intercept else "0")
        right += [offset.text for offset in design.offsets]
        right += [text for grouping in self.groupings for text in grouping.texts]
        sides = self.response.expression.text, " + ".join(right)
        return (*sides, absorbed_text(self.absorbed)) if self.absorbed else sides

    def source(self, data: Any, wanted: Sequence[str]) -> Source:
        """New rows. The model's names and levels help to read an array or a file."""
        if self.takes_arrays:
            data = as_frame(data, self.array_columns, wanted)
        known = known_levels(self.factors.values())
        for groups in self.every_group:
            for name, levels in groups.text_levels().items():
                known.setdefault(name, set()).update(levels)
        return as_source(data, wanted, known)

    def new_rows(
        self, data: Any, needed: tuple[str, ...], given: Mapping[str, Any]
    ) -> tuple[Source, list[str], dict[str, str]]:
        """New data, the columns to read from it for the `needed` roles, and those roles."""
        names = [*self.variables, *self.offset_variables]
        for role in set(given) - set(self.roles) - set(SIZES):
            if given[role] is not None:
                raise DataError(f"The model was fitted without {role}=, so it cannot apply one.")
        chosen = {r: self.roles.get(r) if given.get(r) is None else given[r] for r in needed}
        named = {role: name for role, name in chosen.items() if isinstance(name, str)}
        source = self.source(data, [*names, *self.group_variables, *named.values()])
        source.require(names, "the model needs")
        purpose = "the model needs" if self.absorbed else "a prediction needs unless random=False"
        source.require(self.group_variables, purpose)
        names += self.group_variables
        for role, name in named.items():
            if name not in source.names:
                what = (
                    "values" if name == f"({role})" else f"column {name!r}, which this data lacks,"
                )
                raise DataError(
                    f"The model was fitted with {what} as {role}. Give {role}= for the new rows."
                )
        source, roles = with_roles(source, chosen)
        return source, list(dict.fromkeys([*names, *roles.values()])), roles

    def matrices(self, columns: Columns) -> tuple[dict[str, CodedMatrix], Array]:
        """Each part's design, and the rows that `unseen="nan"` leaves without a prediction."""
        unknown = np.zeros(len(columns), dtype=bool)

        def matrix(design: Design) -> CodedMatrix:
            values = design.values(columns, self.unseen)
            for name, factor in design.factors.items() if self.unseen != "error" else ():
                if factor.levels is not None:
                    is_new = values[name] < 0
                    unknown[is_new] |= self.unseen == "nan"
                    reference = -1 if name in design.open_factors else reference_position(factor)
                    values[name] = np.where(is_new, reference or 0, values[name])
            return design.matrix(columns, values)

        matrices = {part: matrix(design) for part, design in self.designs.items()}
        if self.groupings:
            matrices[GROUPED] = self.grouped(columns, matrix)
        elif self.absorbed and not self.in_new_groups:
            matrices[GROUPED] = absorbed_matrix(self.absorbed, self.scope, columns, self.unseen)
        if self.group_variables and self.unseen == "nan":
            for block in matrices[GROUPED].categorical:
                unknown[block.codes == 0] = True
        return matrices, unknown

    def grouped(self, columns: Columns, matrix: Callable[[Design], CodedMatrix]) -> CodedMatrix:
        """Z, from what `matrix` makes of each random term's design. A new level has the code 0."""
        blocks = []
        for grouping in self.groupings:
            new = np.zeros(len(columns), dtype=np.intp)
            codes = new if self.in_new_groups else grouping.positions(columns) + 1
            places = np.arange(len(grouping.groups))
            for values in grouping.dense([matrix(term.design) for term in grouping.terms]):
                blocks.append(CategoricalBlock(codes, values, places))
        return CodedMatrix.of_codes(blocks, len(columns))

    def offsets(self, columns: Columns, *, scoring: bool = False) -> dict[str, Array]:
        """For each part that has one. `offset=` and `exposure=` belong to the main part."""
        found = [(part, design.offset(columns)) for part, design in self.designs.items()]
        found.append((MAIN, role_values(self.roles, "offset", columns)))
        if (exposure := role_values(self.roles, "exposure", columns, scoring=scoring)) is not None:
            found.append((MAIN, np.log(exposure)))
        offsets: dict[str, Array] = {}
        for part, offset in found:
            if offset is not None:
                offsets[part] = offsets[part] + offset if part in offsets else offset
        return offsets

    def encode(self, model: MeanModel, columns: Columns) -> Rows:
        given = {role: role_values(self.roles, role, columns) for role in SIZES}
        y, trials, weights = self.response.encode(self.scope, columns, model, given)
        matrices, offsets = self.matrices(columns)[0], self.offsets(columns)
        return Rows(matrices, y, offsets, weights, self.copies(columns), trials, origin=columns)

    def copies(self, columns: Columns) -> Array | None:
        """How many observations each row stands for: its frequency, or its share of a survey."""
        sampled = role_values(self.roles, "sampling_weights", columns)
        if sampled is None:
            return role_values(self.roles, "freq_weights", columns)
        return sampled * self.weight_scale
