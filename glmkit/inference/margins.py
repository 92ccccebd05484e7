"""Average marginal effects, by variable, with delta-method errors."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from glmkit._util import limits, progress
from glmkit._util.arrays import Array
from glmkit.errors import (
    DataError,
    GlmkitError,
    LimitError,
    joined,
    listing,
    nearest,
    quote,
    require_alpha,
    require_choice,
)
from glmkit.formula.derivative import has_jumps, is_step
from glmkit.formula.design import Design
from glmkit.formula.factors import Factor
from glmkit.formula.logs import logarithm
from glmkit.inference.averages import (
    Averages,
    Builder,
    cautions,
    of_what,
    unchanged,
    with_factor,
    with_value,
)
from glmkit.inference.coefficients import exponentiated, level
from glmkit.inference.delta import Estimates, absorbed_notes, for_average, tested, whose_effects
from glmkit.inference.population import Piece, population_of
from glmkit.inference.reliability import examined
from glmkit.inference.shrinkage import Shrinkage
from glmkit.inference.variables import Variable, as_floats, describe, labelled_rows, pick
from glmkit.linalg.blocks import Blocks, Extent
from glmkit.linalg.coded import CodedMatrix
from glmkit.linalg.rows import Rows
from glmkit.model.findings import Finding, announce
from glmkit.model.model import Model
from glmkit.model.state import FitState
from glmkit.tables.table import Table


@dataclass(frozen=True)
class MarginOptions:
    """Which rows an effect is averaged over, and how two means are compared."""

    by: str | Sequence[str] | None = None
    at: Mapping[str, Any] | None = None
    data: Any = None
    comparison: str = "difference"
    random: bool = True
    alpha: float = 0.05

    def __post_init__(self) -> None:
        require_choice("comparison", self.comparison, ("difference", "ratio"))
        require_choice("random", self.random, (False, True))
        require_alpha(self.alpha)

    @property
    def is_ratio(self) -> bool:
        return self.comparison == "ratio"


def marginal_effects(
    fit: FitState, chosen: str | Sequence[str] | None, options: MarginOptions
) -> Table:
    """On the overall mean, through every term of every part that uses the variable."""
    variables = describe(fit, "marginal_effects()")
    model = for_average(fit.model, options.random)
    is_one = isinstance(chosen, str) or not isinstance(chosen, Iterable)
    names: Any = _on_mean(model) if chosen is None else [chosen] if is_one else chosen
    if options.is_ratio and (found_log := logarithm(model.response.expression.node)):
        raise GlmkitError(
            f"A ratio of means of {model.response.name} changes with the units of {found_log[0]}, "
            "so it has no meaning. Their difference is the log of a ratio of geometric means. For "
            f'a ratio of plain means, model {found_log[0]} itself, with link="log".'
        )
    picked = [pick(fit, variables, name) for name in names]
    population = population_of(fit, model, variables, options.by, options.data)
    fixed = _fixed_values(fit, variables, options.at, population.by, len(population.keys))
    settings = [list(zip(fixed, values, strict=True)) for values in product(*fixed.values())]
    shrinkage = Shrinkage.of(fit, model)
    averages = [Averages(model, population.setting(setting), shrinkage) for setting in settings]

    findings: list[Finding] = []
    found: dict[str, dict[int, Estimates]] = {}
    owners: dict[str, str] = {}
    for variable in progress.counting("Marginal effects", picked):
        for at, each in enumerate(averages):
            changes = _Changes(each, fit.rows().rows, options.is_ratio, findings)
            for label, estimates in changes.of(variable).items():
                found.setdefault(label, {})[at] = estimates
                owners[label] = variable.name
    announce(findings := list(dict.fromkeys(findings)))

    shown = [[v.shown([value])[0] for v, value in setting] for setting in settings]
    keys = [
        (label, *shown[at], *key)
        for label in found
        for at in found[label]
        for key in population.keys
    ]
    index = labelled_rows(model, keys, [None, *(v.name for v in fixed), *population.by])
    estimates = Estimates.stack([e for by in found.values() for e in by.values()], model.stack.size)
    frame = tested(model, estimates, options.alpha, index)
    labels = index.get_level_values(0)
    named, terms = [f"the effect of {x}" for x in labels], [owners[x] for x in labels]
    findings += examined(fit, estimates.gradient, named, terms)
    notes = [
        *_headline(model, options, [v for v in picked if v.name in found]),
        *of_what(model),
        *population.notes,
        *whose_effects(fit.model, options.random),
        *absorbed_notes(fit, estimates),
        *cautions(model, population, any(each.has_invalid for each in averages)),
    ]
    if frame["estimate"].isna().any():
        why = ", or a ratio of means that are not positive" if options.is_ratio else ""
        notes.append(f"An effect with no estimate needs predictions that are not estimable{why}.")
    frame = exponentiated(frame) if options.is_ratio else frame
    return fit.table(frame, notes, findings, scale=options.comparison)


def _on_mean(model: Model) -> list[str]:
    """The columns that bear on the mean, if only through a random slope."""
    terms = (term for grouping in model.spec.groupings for term in grouping.terms)
    random = (name for term in terms for name in term.design.variables)
    return list(dict.fromkeys([*model.mean_variables, *random]))


def _fixed_values(
    fit: FitState, variables: Mapping[str, Variable], at: Any, by: Sequence[str], subgroups: int
) -> dict[Variable, list[Any]]:
    if at is None:
        return {}
    if not isinstance(at, Mapping):
        raise GlmkitError(
            f'at= maps variables to values, as in {{"age": [30, 60]}}, not {quote(at)}.'
        )
    known = dict(variables)
    if (exposure := fit.model.spec.roles.get("exposure")) is not None:
        known.setdefault(exposure, Variable(exposure, None, 1.0, Extent(0, np.inf)))
    fixed = {}
    for name, values in at.items():
        if name not in known and name not in fit.model.spec.factors:
            raise GlmkitError(
                f"at= names {quote(name)}, which is not a variable of the model."
                f"{nearest(name, known)} Its variables are {listing(known)}."
            )
        variable = known[name] if name in known else pick(fit, variables, name)
        if variable.name in by:
            raise GlmkitError(
                f"{name!r} is in both by= and at=. by= splits the rows by the values that they "
                "have, and at= gives every row the same value. Choose one."
            )
        fixed[variable] = list(dict.fromkeys(variable.given(values, "at")))
    if (
        subgroups * np.prod([len(values) for values in fixed.values()], dtype=float)
        > limits.COMPARISONS
    ):
        raise LimitError(
            f"at= and by= make more than {limits.COMPARISONS:,} combinations, the limit. "
            "Give fewer values."
        )
    return fixed


def _headline(model: Model, options: MarginOptions, numbers: Sequence[Variable]) -> list[str]:
    what = "Average change in the mean response, per unit"
    if options.is_ratio:
        what = "Ratio of the average mean responses, for one unit more"
    intervals = f"; {level(options.alpha)} intervals" if model.has_errors else ""
    intervals += ", from the log scale" if intervals and options.is_ratio else ""
    notes = [f"{what} or against the reference level{intervals}."]
    if binary := [variable.name for variable in numbers if variable.is_binary]:
        notes.append(f"For {joined(binary)}, it is for the change from 0 to 1.")
    if patchy := [v.name for v in numbers if v.name in model.spec.tolerated and not v.is_binary]:
        notes.append(f"For {joined(patchy)}, it is over the rows that have a value.")
    return notes


@dataclass(frozen=True)
class _Changes:
    """What a change in a variable does to the averages."""

    averages: Averages
    #: The fitted rows, which decide where a step goes.
    rows: Blocks[Rows]
    is_ratio: bool
    findings: list[Finding]

    def of(self, variable: Variable) -> dict[str, Estimates]:
        spec, name = self.averages.model.spec, variable.name
        if variable.levels is not None:
            return self._against_first(name, variable.levels, partial(with_value, variable))
        users = [f for f in spec.factors.values() if name in spec.scope.inputs(f.expression)]
        numeric = [factor for factor in users if factor.levels is None]
        steps = [f for f in numeric if is_step(spec.scope, f.expression, name)]
        # With no users, it has only a random slope, which is at 0.
        found = self._per_unit(variable) if len(steps) < len(numeric) or not users else {}
        if not (variable.is_binary or self.is_ratio):
            self._note_jumps(name, numeric)
        for factor in users:  # a step such as I(age > 40) has a jump, not a slope
            if factor.levels is not None:
                build = partial(_with_level, factor)
                found |= self._against_first(factor.name, factor.levels, build)
            elif factor in steps and factor.width == 1:
                found[factor.name] = self._jump(factor)
        return found

    def _compared(self, after: Estimates, before: Estimates) -> Estimates:
        return after.log_ratio(before) if self.is_ratio else after.less(before)

    def _between(self, before: Builder, after: Builder) -> Estimates:
        return self._compared(self.averages.mean(after), self.averages.mean(before))

    def _per_unit(self, variable: Variable) -> dict[str, Estimates]:
        name = variable.name
        if variable.is_binary:
            return {name: self._between(with_value(variable, 0), with_value(variable, 1))}
        averages = self.averages
        if name in averages.model.spec.tolerated:  # a gap cannot rise, and would dilute the effect
            averages = replace(averages, population=averages.population.having(name))
        try:
            if self.is_ratio:
                raised = averages.mean(partial(_one_more, variable))
                return {name: raised.log_ratio(averages.mean(unchanged))}
            return {name: averages.slope(name)}
        except DataError as error:
            what = "the mean at one unit more" if self.is_ratio else "its slope"
            evidence = f"{name!r} has no marginal effect, since {what} is not defined on every row:"
            self.findings.append(Finding("no slope", "warning", evidence, str(error)))
            return {}
        finally:
            self.averages.has_invalid |= averages.has_invalid

    def _note_jumps(self, name: str, factors: list[Factor]) -> None:
        scope = self.averages.model.spec.scope

        def jumps(rows: Rows) -> Array:
            gaps = rows.origin.gaps([name])
            present = rows.origin.take(~gaps) if gaps.any() else rows.origin
            found = [
                len(present) and has_jumps(scope, f.expression, present, name) for f in factors
            ]
            return np.array(found, int)

        if jumping := [
            f.name for f, found in zip(factors, self.rows.sum(jumps), strict=True) if found
        ]:
            evidence = (
                f"The mean jumps with {name!r} through {joined(jumping)}, which a slope leaves out."
            )
            remedy = (
                "A pure step has a row of its own, for one step; effect() shows the whole curve."
            )
            self.findings.append(Finding("jumps", "note", evidence, remedy))

    def _against_first(
        self, name: str, levels: Sequence[Any], build: Callable[[Any], Builder]
    ) -> dict[str, Estimates]:
        base, *others = (self.averages.mean(build(value)) for value in levels)
        pairs = zip(levels[1:], others, strict=True)
        return {f"{name}[T.{value}]": self._compared(mean, base) for value, mean in pairs}

    def _jump(self, factor: Factor) -> Estimates:
        """From the lower of two values to the higher; with more, from each row's to one above."""
        scope = self.averages.model.spec.scope

        def values(columns: Any) -> Array:
            return np.asarray(scope.evaluate(factor.expression, columns), float)

        ends = self.rows.sum(lambda rows: Extent.of(values(rows.origin)))
        is_pair = not self.rows.sum(
            lambda rows: (~np.isin(values(rows.origin), [ends.low, ends.high])).sum()
        )

        def moved(up: int, piece: Piece) -> Array:
            if is_pair:
                return np.full(len(piece.weights), (ends.low, ends.high)[up])
            return values(piece.columns) + up

        return self._between(*(with_factor(factor.name, partial(moved, up)) for up in (0, 1)))


def _with_level(factor: Factor, value: Any) -> Builder:
    assert factor.levels is not None
    position = factor.levels.index(value)
    return with_factor(factor.name, lambda piece: np.full(len(piece.weights), position))


def _one_more(variable: Variable, piece: Piece, design: Design) -> CodedMatrix:
    values = as_floats(piece.columns[variable.name])
    raised = variable.column(np.where(piece.columns.gaps([variable.name]), np.nan, values + 1))
    return design.matrix(piece.columns.setting({variable.name: raised}))
