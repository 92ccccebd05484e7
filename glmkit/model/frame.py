"""Binding a formula to data: drop incomplete rows once, learn the design, and encode the rest."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from glmkit._util import limits
from glmkit.data.columns import Columns
from glmkit.data.frames import as_source
from glmkit.data.sources import Source
from glmkit.errors import DataError, GlmkitError, LimitError, counted, joined, require_choice
from glmkit.families.base import ExponentialFamily
from glmkit.families.vector import VectorFamily
from glmkit.formula.design import Design
from glmkit.formula.factors import learn_factors
from glmkit.formula.scope import Scope
from glmkit.formula.terms import mentioned_names, parse_formula
from glmkit.linalg.blocks import Blocks, MemoryBlocks
from glmkit.linalg.rows import Rows
from glmkit.model.response import Response, learn_response, with_shares
from glmkit.model.spec import ModelSpec, role_values, with_roles


@dataclass(frozen=True)
class Request:
    """What the user says about the data, beside the formula."""

    roles: Mapping[str, Any] = field(default_factory=dict)
    event: Any = None
    reference: Mapping[str, Any] | None = None
    missing: str = "drop"
    env: Mapping[str, Any] | None = None
    #: Whether any two numbers, such as −1 and 1, may be the labels of the response.
    labelled: bool = False

    def __post_init__(self) -> None:
        require_choice("missing", self.missing, ("drop", "raise"))
        for name, example in (("reference", "{'column': 'level'}"), ("env", "{'name': function}")):
            if not isinstance(getattr(self, name), Mapping | None):
                raise GlmkitError(f"{name} must be a mapping, such as {example}.")


@dataclass(frozen=True)
class RowCounts:
    """What became of the rows."""

    supplied: int
    incomplete: int
    used: int
    #: Rows used, counting their frequency weights.
    nobs: int
    missing: dict[str, int]

    @property
    def weightless(self) -> int:
        return self.supplied - self.incomplete - self.used

    def describe(self) -> str:
        text = f"{self.used:,} used" + (
            f" ({self.nobs:,} with frequency weights)" if self.nobs != self.used else ""
        )
        gaps = joined(f"{name}: {count:,}" for name, count in self.missing.items())
        dropped = [f"{self.incomplete:,} dropped for missing values ({gaps})"] * bool(
            self.incomplete
        )
        dropped += [f"{self.weightless:,} dropped for zero weight or trials"] * bool(
            self.weightless
        )
        return ", ".join([text, *(dropped or ["none dropped"])])


@dataclass(frozen=True)
class ModelFrame:
    table: Source
    spec: ModelSpec
    family: ExponentialFamily
    counts: RowCounts
    #: The rows used, a block for each partition.
    parts: Blocks[Columns]

    @property
    def outputs(self) -> tuple[int, ...]:
        return (
            (len(self.spec.response.classes) - 1,) if isinstance(self.family, VectorFamily) else ()
        )

    @cached_property
    def rows(self) -> Blocks[Rows]:
        classes = max(self.outputs, default=1)
        size = self.spec.design.block_size()
        if classes > 1:  # each row's weight is a classes × classes matrix
            size = min(size, max(200_000 // classes**2, 1024))
        blocks = self.parts.split(partial(Columns.cut, size=size)).map(
            partial(self.spec.encode, self.family)
        )
        if isinstance(blocks, MemoryBlocks) and len(blocks.items) == 1:
            blocks = blocks.map(Rows.unpacked)  # too small for the codes to save anything
        return blocks.stored()

    def with_design(self, design: Design) -> "ModelFrame":
        return replace(self, spec=replace(self.spec, design=design))

    def sample(self, size: int) -> "ModelFrame":
        """At most about `size` of the rows used, in memory, under the same design."""
        if self.table.in_memory and self.counts.used <= size:
            return self
        table = self.table.sample(self.spec.columns, size / self.counts.used)
        return bind(self.spec, self.family, table)


def prepare(formula: str, data: Any, family: ExponentialFamily, request: Request) -> ModelFrame:
    named = [name for name in request.roles.values() if isinstance(name, str)]
    table = as_source(data, [*mentioned_names(formula), *named])
    available, taken = table.names, set(named)
    parsed = parse_formula(formula, [name for name in available if name and name not in taken])
    table, roles = with_roles(table, request.roles)
    used = [parsed.response, *parsed.factors.values(), *parsed.offsets]
    scope = Scope.of(used, parsed.mentioned, available, request.env or {})
    table.require(scope.columns, "the formula names")
    spec = ModelSpec(formula, Design(scope, {}, ()), Response(parsed.response), roles)
    counts, parts = _survey(spec, table, request.missing)
    for expression in used:
        scope.learn(expression, parts, roles.get("freq_weights"))
    reference = dict(request.reference or {})
    first = (
        reference.pop(parsed.response.name, None)
        if family._outcome in ("binary", "classes")
        else None
    )
    response = learn_response(
        parsed.response, scope, parts, family, request.event, first, request.labelled
    )
    if family._takes_trials and "weights" in roles and "trials" not in roles:
        response = with_shares(response, scope, parts)
    factors = learn_factors(list(parsed.factors.values()), scope, parts, reference)
    design = Design(scope, factors, parsed.terms, parsed.offsets)
    dataset = ModelFrame(table, ModelSpec(formula, design, response, roles), family, counts, parts)
    if (count := len(design.names) * max(dataset.outputs, default=1)) > limits.COEFFICIENTS:
        raise LimitError(
            f"With the classes of {response.name!r}, the model has {count:,} coefficients; the "
            f"limit is {limits.COEFFICIENTS:,}. Pool classes or levels."
        )
    return dataset


def bind(spec: ModelSpec, family: ExponentialFamily, data: Any) -> ModelFrame:
    """Other rows, response and all, under a design that is already learned."""
    table = as_source(data, spec.columns)
    for role, name in spec.roles.items():
        if name == f"({role})" and name not in table.names:
            raise DataError(
                f"The model's {role} were given as values. Put these rows' {role} in a column "
                f"named {name!r}."
            )
    table.require(spec.columns, "the model needs")
    return ModelFrame(table, spec, family, *_survey(spec, table, "drop"))


def _survey(spec: ModelSpec, table: Source, missing: str) -> tuple[RowCounts, Blocks[Columns]]:
    def count(stages: tuple[Columns, int, Columns]) -> tuple[Any, ...]:
        columns, complete, used = stages
        frequencies = role_values(spec.roles, "freq_weights", used) if len(used) else None
        gaps = Counter({name: int(mask.sum()) for name, mask in columns.missing.items()})
        nobs = len(used) if frequencies is None else round(frequencies.sum())
        return len(columns), len(columns) - complete, len(used), nobs, gaps

    staged = table.columns(spec.columns).map(partial(_stages, spec, missing)).stored()
    supplied, incomplete, used, nobs, gaps = staged.sum(count)
    counts = RowCounts(
        supplied, incomplete, used, nobs, {n: gaps[n] for n in spec.columns if n in gaps}
    )
    if not used:
        why = (
            f"of {counted(supplied, 'row')}, {counts.describe()}"
            if supplied
            else "the data is empty"
        )
        raise DataError(
            f"No rows are left to fit: {why}. Fill in or leave out the columns at fault."
        )
    return counts, staged.split(_used)


def _weighty(spec: ModelSpec, columns: Columns) -> Columns:
    """Without the rows that carry no weight or no trials."""
    if not len(columns):
        return columns
    found = {
        role: role_values(spec.roles, role, columns)
        for role in ("weights", "freq_weights", "trials")
    }
    response, scope = spec.response, spec.design.scope
    if found["trials"] is not None or response.parts:
        y = scope.evaluate(response.expression, columns)
        if isinstance(y, np.ndarray):  # successes in no trials are an error, so such a row stays
            some = (y != 0).reshape(len(columns), -1).any(axis=1)
            found["trials"] = some if found["trials"] is None else some | (found["trials"] > 0)
    masks = [values > 0 for values in found.values() if values is not None]
    keep = np.logical_and.reduce(masks) if masks else np.ones(1, dtype=bool)
    return columns if keep.all() else columns.take(keep)


def _stages(spec: ModelSpec, missing: str, columns: Columns) -> tuple[Columns, int, Columns]:
    """All the rows, how many are complete, and those that are used."""
    for name, gaps in columns.missing.items() if missing == "raise" else ():
        raise DataError(
            f"Column {name!r} is missing in {columns.where(int(gaps.argmax()))}, and "
            'missing="raise". Fill it in, or pass missing="drop".'
        )
    complete = columns.complete()
    return columns, len(complete), _weighty(spec, complete)


def _used(stages: tuple[Columns, int, Columns]) -> list[Columns]:
    return [stages[2]] if len(stages[2]) else []
