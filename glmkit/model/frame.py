"""Binding a formula to data: drop incomplete rows once, learn the designs, and encode the rest."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from glmkit._util import limits
from glmkit._util.arrays import Array
from glmkit.data.columns import Columns
from glmkit.data.frames import as_source
from glmkit.data.sources import Source
from glmkit.errors import DataError, FormulaError, GlmkitError, LimitError, counted, joined
from glmkit.formula.absorbed import learn_absorbed
from glmkit.formula.design import Design
from glmkit.formula.factors import learn_factors
from glmkit.formula.logs import are_exposures
from glmkit.formula.random import learn_groupings
from glmkit.formula.scope import Scope
from glmkit.formula.smooths import is_smooth, with_levels_of_curves, with_smooth_terms, with_wiggles
from glmkit.formula.terms import Formula, mentioned_names, parse_formula
from glmkit.likelihoods.base import Likelihood
from glmkit.likelihoods.means import MeanModel
from glmkit.linalg.blocks import Blocks, MemoryBlocks
from glmkit.linalg.rows import MAIN, Rows, scaled
from glmkit.links import Log
from glmkit.model.classes import RESPONSES
from glmkit.model.options import Options
from glmkit.model.penalty import penalized_terms
from glmkit.model.response import Evidence
from glmkit.model.roles import SIZES, role_values, with_roles
from glmkit.model.spec import ModelSpec

# With k linear predictors, a block holds about k² working weights for each row.
_WEIGHTS_PER_BLOCK = 400_000
_GROUPED_BLOCK = 65_536
_ABSORBED_CELLS = 3_500_000


@dataclass(frozen=True)
class RowCounts:
    """What became of the rows."""

    supplied: int
    incomplete: int
    used: int
    #: Rows used, counting their frequency weights.
    nobs: int
    missing: dict[str, int]
    #: Rows left out because absorbed effects fit them exactly, at infinity.
    separated: int = 0

    @property
    def weightless(self) -> int:
        return self.supplied - self.incomplete - self.separated - self.used

    def describe(self) -> str:
        used = f"{self.used:,} used"
        if self.nobs != self.used:
            used += f" ({self.nobs:,} with frequency weights)"
        dropped = []
        if self.incomplete:
            gaps = joined(f"{name}: {count:,}" for name, count in self.missing.items())
            reasons = [f"missing values ({gaps})"] if self.missing else []
            if self.incomplete > sum(self.missing.values()):
                reasons.append("unseen levels")
            dropped.append(f"{self.incomplete:,} dropped for {' or '.join(reasons)}")
        if self.weightless:
            dropped.append(f"{self.weightless:,} dropped for zero weight or trials")
        if self.separated:
            dropped.append(f"{self.separated:,} left out as perfectly predicted")
        return ", ".join([used, *(dropped or ["none dropped"])])


@dataclass(frozen=True)
class ModelFrame:
    source: Source
    spec: ModelSpec
    mean_model: MeanModel
    counts: RowCounts
    #: The rows used, a block for each partition.
    columns: Blocks[Columns]

    @cached_property
    def rows(self) -> Blocks[Rows]:
        size = block_size(self.spec, self.mean_model)
        blocks = self.columns.split(partial(Columns.cut, size=size))
        rows = blocks.map(partial(self.spec.encode, self.mean_model))
        if isinstance(rows, MemoryBlocks) and len(rows.items) == 1:
            rows = rows.map(Rows.unpacked)  # too small for the codes to save anything
        return rows.stored()

    def keeping(self, chosen: Callable[[Rows], Array]) -> "ModelFrame":
        """Without the other rows, which count as separated. Nothing is encoded again."""
        rows = self.rows.split(partial(_chosen, chosen)).stored()
        used, nobs = self.rows.sum(
            partial(_count_chosen, chosen, "freq_weights" in self.spec.roles)
        )
        separated = self.counts.separated + self.counts.used - used
        counts = replace(self.counts, used=used, nobs=round(nobs), separated=separated)
        frame = replace(self, counts=counts, columns=rows.map(attrgetter("origin")))
        vars(frame)["rows"] = rows
        return frame

    def sample(self, size: int) -> "ModelFrame":
        """At most about `size` of the rows used, in memory, under the same designs."""
        if self.source.in_memory and self.counts.used <= size:
            return self
        source = self.source.sample(self.spec.columns, size / self.counts.used)
        return bind(self.spec, self.mean_model, source)


def _chosen(chosen: Callable[[Rows], Array], rows: Rows) -> list[Rows]:
    kept = np.flatnonzero(chosen(rows))
    return [replace(rows.take(kept), origin=rows.origin.take(kept))] if len(kept) else []


def _count_chosen(
    chosen: Callable[[Rows], Array], has_frequencies: bool, rows: Rows
) -> tuple[int, float]:
    kept = chosen(rows)
    return int(kept.sum()), float((rows.copies if has_frequencies else rows.ones()) @ kept)


def coefficient_count(spec: ModelSpec, model: MeanModel) -> int:
    """Of the parts that have a formula."""
    return sum(len(spec.designs[part].names) for part in model.predictors if part in spec.designs)


def block_size(spec: ModelSpec, model: MeanModel) -> int:
    """Rows in a block."""
    size = min(design.block_size() for design in spec.designs.values())
    if (count := len(model.predictors)) > 1:
        size = min(size, max(_WEIGHTS_PER_BLOCK // count**2, 1024))
    if spec.groupings:  # a block's sums have an entry for every level
        size = max(min(size, _GROUPED_BLOCK), spec.groupings[0].size)
    if spec.absorbed:  # and adding up its sparse tables costs about as much as making them
        size = max(_ABSORBED_CELLS // (len(spec.design.names) + 8), 2 * len(spec.absorbed[0]))
    return size


def model_frame(
    formula: str,
    data: Any,
    model: MeanModel,
    options: Options,
    takes_arrays: bool | list[str] = False,
) -> ModelFrame:
    """Learn the response and each part's design from the complete rows of `data`."""
    named = [name for name in options.roles.values() if isinstance(name, str)]
    wanted = mentioned_names(formula)
    texts = {MAIN: formula}
    for part, side in options.formulas.items():
        texts[part] = f"{parse_formula(formula, ['.']).response.text} {side}"
        wanted += mentioned_names(texts[part])
    source = as_source(data, [*dict.fromkeys([*wanted, *named])])
    available = source.names
    others = [name for name in available if name and name not in named]
    parsed = {part: parse_formula(text, others) for part, text in texts.items()}
    if "s" not in (options.env or {}):
        parsed = {part: with_smooth_terms(each) for part, each in parsed.items()}
    for part in options.formulas:
        _refuse_response(parsed[part], options.formulas[part], available)
    _refuse_misplaced_effects(parsed, model, options)
    source, roles = with_roles(source, options.roles)

    factors = {name: factor for each in parsed.values() for name, factor in each.factors.items()}
    offsets = [offset for each in parsed.values() for offset in each.offsets]
    groups = [factor for term in parsed[MAIN].random for factor in term.group]
    groups += [factor for each in parsed[MAIN].absorbed for factor in each]
    used = [parsed[MAIN].response, *factors.values(), *offsets, *groups]
    mentioned = [factor for each in parsed.values() for factor in each.mentioned]
    scope = Scope.of(used, mentioned, available, options.env or {})
    source.require(scope.columns, "the formula names")
    response = RESPONSES[model.response_kind](parsed[MAIN].response)
    spec = ModelSpec(formula, {MAIN: Design(scope, {}, ())}, response, roles)
    counts, columns = _complete_rows(spec, source, options.missing)

    for expression in used:
        scope.learn(expression, columns, roles.get("freq_weights"))
    is_largest = isinstance(options.reference, str)
    reference = {} if isinstance(options.reference, str) else dict(options.reference or {})
    first = reference.pop(response.name, None) if response.is_classifier else None
    response = response.learned(
        Evidence(scope, columns, model, source, roles, options.event, first)
    )
    sizes = None
    if is_largest:
        is_rate = isinstance(model.link, Log) and are_exposures(parsed[MAIN].offsets)
        exposures = Design(scope, {}, (), parsed[MAIN].offsets if is_rate else ())
        sizes = partial(_sizes, roles, exposures)
    found = learn_factors(list(factors.values()), scope, columns, reference, sizes)
    learned = Design(scope, with_wiggles(found, scope), ())
    designs = {part: _design(learned, each, part, model) for part, each in parsed.items()}
    if (penalty := options.elastic_net) is not None:
        penalized = penalized_terms(penalty, designs)
        designs = {part: replace(d, penalized=penalized[part]) for part, d in designs.items()}
    groupings = learn_groupings(parsed[MAIN].random, learned, columns)
    absorbed = learn_absorbed(parsed[MAIN], scope, columns)
    spec = ModelSpec(
        formula, designs, response, roles, takes_arrays, groupings=groupings, absorbed=absorbed
    )
    spec = _with_weight_scale(spec, counts, columns)
    model = model.with_classes(len(response.classes))
    _check_parts(spec, model)
    return ModelFrame(source, spec, model, counts, columns)


def _sizes(roles: dict[str, str], exposures: Design, columns: Columns) -> Array:
    """How much of the data each row is: its exposure, times its weights and trials."""
    offset = exposures.offset(columns)
    sizes = np.ones(len(columns)) if offset is None else np.exp(offset)
    for role in (*SIZES, "exposure"):
        sizes = scaled(sizes, role_values(roles, role, columns))
    return sizes


def _refuse_response(formula: Formula, side: str, available: list[str]) -> None:
    """A part may read one of a response's several columns, such as the n of cbind(k, n - k)."""
    response = formula.response
    read = set(response.names).intersection(available)
    for factor in formula.mentioned:
        if factor.node.key == response.node.key or (len(read) == 1 and read & set(factor.names)):
            raise FormulaError(
                f"The formula {side!r} has {factor.name}, but the response {response.name!r} "
                'cannot explain its own spread or zeros. Name predictors, or write "~ 1".'
            )


def _refuse_misplaced_effects(
    parsed: dict[str, Formula], model: MeanModel, options: Options
) -> None:
    """Effects by group and smooths belong to the main part of a model that has a likelihood."""
    for part, formula in parsed.items():
        nodes = (factor.node for factor in formula.factors.values())
        has_smooth = "s" not in (options.env or {}) and any(map(is_smooth, nodes))
        if not (formula.random or formula.absorbed or has_smooth):
            continue
        what = "A random effect" if formula.random else "An absorbed factor"
        what, instead = ("A smooth", "ns(x, df=4)") if has_smooth else (what, "C(g)")
        if not isinstance(model, Likelihood):
            raise FormulaError(
                f"{what} needs a likelihood, which a {model.title} lacks. Write {instead}, or fit "
                "with gk.glm."
            )
        if part != MAIN:
            raise FormulaError(
                f"{what} can be only in the main formula, not in the {part} part's "
                f"{options.formulas[part]!r}. Write {instead} there."
            )


def _design(learned: Design, formula: Formula, part: str, model: MeanModel) -> Design:
    terms = tuple(with_levels_of_curves(formula.terms, learned.factors))
    if part == MAIN and (model.intercept_part or formula.absorbed) and () not in terms:
        terms = ((), *terms)  # they hold an intercept, whether or not the formula has one
    return replace(learned.with_terms(terms), offsets=formula.offsets)


def _check_parts(spec: ModelSpec, model: MeanModel) -> None:
    if model.by_class and MAIN in spec.offset_parts:
        raise GlmkitError(f"The {model.title} family has no single linear predictor to offset.")
    count = coefficient_count(spec, model)
    if count > limits.COEFFICIENTS:
        raise LimitError(
            f"With all the classes or parts of {spec.response.name!r}, the model has {count:,} "
            f"coefficients; the limit is {limits.COEFFICIENTS:,}. Pool classes or levels."
        )


def bind(spec: ModelSpec, model: MeanModel, data: Any) -> ModelFrame:
    """Other rows, response and all, under designs that are already learned."""
    source = spec.source(data, spec.columns)
    for role, name in spec.roles.items():
        if name == f"({role})" and name not in source.names:
            raise DataError(
                f"The model's {role} were given as values. Put these rows' {role} in a column "
                f"named {name!r}."
            )
    source.require(spec.columns, "the model needs")
    counts, columns = _complete_rows(spec, source, "drop")
    return ModelFrame(source, _with_weight_scale(spec, counts, columns), model, counts, columns)


def _with_weight_scale(spec: ModelSpec, counts: RowCounts, columns: Blocks[Columns]) -> ModelSpec:
    """Sampling weights only share out the rows' count, so their units change nothing."""
    if "sampling_weights" not in spec.roles:
        return spec
    unscaled = replace(spec, weight_scale=1.0)
    total = columns.sum(lambda block: np.asarray(unscaled.copies(block)).sum())
    return replace(spec, weight_scale=counts.used / float(total))


class _Sifted(NamedTuple):
    supplied: Columns
    complete: int
    used: Columns


def _complete_rows(
    spec: ModelSpec, source: Source, missing: str
) -> tuple[RowCounts, Blocks[Columns]]:
    def count(block: _Sifted) -> tuple[int, int, int, int, Counter[str]]:
        supplied, used = len(block.supplied), len(block.used)
        frequencies = role_values(spec.roles, "freq_weights", block.used) if used else None
        nobs = used if frequencies is None else round(frequencies.sum())
        gaps = Counter({name: int(mask.sum()) for name, mask in block.supplied.missing.items()})
        return supplied, supplied - block.complete, used, nobs, gaps

    sifted = source.columns(spec.columns).map(partial(_sift, spec, missing)).stored()
    supplied, incomplete, used, nobs, gaps = sifted.sum(count)
    by_column = {
        name: gaps[name] for name in spec.columns if name in gaps and name not in spec.tolerated
    }
    counts = RowCounts(supplied, incomplete, used, nobs, by_column)
    if not used:
        why = (
            f"of {counted(supplied, 'row')}, {counts.describe()}"
            if supplied
            else "the data is empty"
        )
        raise DataError(
            f"No rows are left to use: {why}. Fill in or leave out the columns at fault."
        )
    return counts, sifted.split(_used)


def _used(block: _Sifted) -> list[Columns]:
    return [block.used] if len(block.used) else []


def _sift(spec: ModelSpec, missing: str, columns: Columns) -> _Sifted:
    for name in (
        sorted(columns.missing.keys() - spec.tolerated, key=spec.columns.index)
        if missing == "raise"
        else ()
    ):
        gaps = columns.missing[name]
        raise DataError(
            f"Column {name!r} is missing in {columns.where(int(gaps.argmax()))}, and "
            'missing="raise". Fill it in, or pass missing="drop".'
        )
    complete = columns.complete(spec.tolerated)
    if spec.unseen == "nan" and len(complete):
        complete = complete.take(~spec.matrices(complete)[1])
    return _Sifted(columns, len(complete), _weighty(spec, complete) if len(complete) else complete)


def _weighty(spec: ModelSpec, columns: Columns) -> Columns:
    """Without the rows that carry no weight or no trials."""
    sizes = {role: role_values(spec.roles, role, columns) for role in SIZES}
    if sizes["trials"] is not None or spec.response.columns:
        y = spec.scope.evaluate(spec.response.expression, columns)
        if isinstance(y, np.ndarray):  # successes in no trials are an error, so such a row stays
            some = (y != 0).reshape(len(columns), -1).any(axis=1)
            sizes["trials"] = some if sizes["trials"] is None else some | (sizes["trials"] > 0)
    masks = [values > 0 for values in sizes.values() if values is not None]
    if not masks or (keep := np.logical_and.reduce(masks)).all():
        return columns
    return columns.take(keep)
