"""Average marginal effects, by variable, with delta-method errors."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from glmkit._util import progress
from glmkit._util.arrays import Array
from glmkit.errors import DataError, joined
from glmkit.formula.derivative import has_jumps, is_step
from glmkit.formula.factors import Factor
from glmkit.inference.coefficients import level, wald_frame
from glmkit.inference.reliability import examined
from glmkit.inference.variables import Variable, describe, pick
from glmkit.likelihoods.means import Linear
from glmkit.linalg.blocks import Blocks, Extent
from glmkit.linalg.coded import CodedMatrix
from glmkit.linalg.rows import Rows
from glmkit.linalg.stack import Matrices
from glmkit.model.findings import Finding, announce
from glmkit.model.model import Model
from glmkit.model.predict import not_estimable
from glmkit.model.state import FitState
from glmkit.tables.table import Table

# Only the gradient takes a difference, and that in the linear predictor, where all is smooth.
_DIFFERENCE = 1e-5


class Effect(NamedTuple):
    """Sums over rows, with an entry for each class."""

    total: Array
    gradient: Array
    #: How many rows needed a prediction that is not estimable.
    doubtful: int

    def less(self, base: "Effect") -> "Effect":
        return Effect(
            self.total - base.total, self.gradient - base.gradient, self.doubtful + base.doubtful
        )


def marginal_effects(fit: FitState, chosen: str | Sequence[str] | None, alpha: float) -> Table:
    """On the overall mean, through every term of every part that uses the variable."""
    model, rows = fit.model, fit.rows("marginal_effects()").rows
    variables = describe(fit, "marginal_effects()")
    names = [chosen] if isinstance(chosen, str) else chosen
    names = model.mean_variables if names is None else names
    averages = _Averages(model, rows, [])
    effects: dict[str, Effect] = {}
    owners: dict[str, str] = {}
    for name in progress.counting("Marginal effects", list(names)):
        found = averages.effects(pick(fit, variables, name))
        effects |= found
        owners |= dict.fromkeys(found, name)
    announce(averages.findings)
    count = rows.sum(lambda block: block.repeats.sum())
    index: Any = list(effects)
    if model.response.is_vector:
        index = pd.MultiIndex.from_product([index, model.response.classes], names=[None, "class"])
    estimates = (
        np.ravel([e.total * np.nan if e.doubtful else e.total for e in effects.values()]) / count
    )
    gradients = np.reshape([e.gradient for e in effects.values()], (-1, model.stack.size)) / count
    frame = wald_frame(model, estimates, model.standard_errors(gradients), alpha, index)
    keys = [key[0] if isinstance(key, tuple) else key for key in index]
    labels, terms = [f"the effect of {key}" for key in keys], [owners[key] for key in keys]
    findings = [*averages.findings, *examined(fit, gradients, labels, terms)]
    return fit.table(frame, _notes(model, rows, frame, alpha), findings)


def _notes(model: Model, rows: Blocks[Rows], frame: pd.DataFrame, alpha: float) -> list[str]:
    roles, response = model.spec.roles, model.response
    units = "observations" if "freq_weights" in roles else "rows"
    if model.mean_model.takes_trials and (
        "trials" in roles or response.columns or response.weighted_shares
    ):
        units = "trials"
    intervals = f"; {level(alpha)} intervals" if model.has_errors else ""
    notes = [
        f"Average change in the mean response, per unit or against the reference level{intervals}.",
        f"The average is over the fitted {units}, each counted once.",
    ]
    if model.spec.offset_parts:
        notes.append("Each row's offset and exposure are held fixed.")
    if model.is_separated and model.has_errors:
        ends = model.mean_model.mean_range
        notes.append(
            "Rows that separation fits exactly add no uncertainty, so these errors are too small."
            if rows.sum(lambda block: np.isin(model.fitted(block), ends).sum())
            else "Part of the model is at its limit, and these errors take that limit as known."
        )
    if frame["estimate"].isna().any():
        notes.append("An effect with no estimate needs predictions that are not estimable.")
    return notes


@dataclass(frozen=True)
class _Averages:
    model: Model
    rows: Blocks[Rows]
    findings: list[Finding]

    def effects(self, variable: Variable) -> dict[str, Effect]:
        spec, name = self.model.spec, variable.name
        if variable.levels is not None:
            return self._against_first(
                name, variable.levels, partial(self._with_variable, variable)
            )
        users = [f for f in spec.factors.values() if name in spec.scope.inputs(f.expression)]
        numeric = [factor for factor in users if factor.levels is None]
        steps = [f for f in numeric if is_step(spec.scope, f.expression, name)]
        found = self._slope_of(name) if len(steps) < len(numeric) else {}
        self._note_jumps(name, numeric)
        for factor in users:  # a step such as I(age > 40) has a jump, not a slope
            if factor.levels is not None:
                build = partial(self._with_level, factor)
                found |= self._against_first(factor.name, factor.levels, build)
            elif factor in steps and factor.width == 1:
                found[factor.name] = self._jump(factor)
        return found

    def _slope_of(self, name: str) -> dict[str, Effect]:
        try:
            return {name: self.rows.sum(partial(self._slope, name))}
        except DataError as error:
            evidence = (
                f"{name!r} has no marginal effect, since its slope is not defined on every row:"
            )
            self.findings.append(Finding("no slope", "warning", evidence, str(error)))
            return {}

    def _note_jumps(self, name: str, factors: list[Factor]) -> None:
        scope = self.model.spec.scope

        def jumps(rows: Rows) -> Array:
            return np.array(
                [has_jumps(scope, f.expression, rows.origin, name) for f in factors], int
            )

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
        self, name: str, levels: Sequence[Any], build: Callable[[Any, Rows], Matrices]
    ) -> dict[str, Effect]:
        base, *others = (self._mean(partial(build, value)) for value in levels)
        return {
            f"{name}[T.{value}]": e.less(base) for value, e in zip(levels[1:], others, strict=True)
        }

    def _jump(self, factor: Factor) -> Effect:
        """From the lower of two values to the higher; with more, from each row's to one above."""

        def values(rows: Rows) -> Array:
            return np.asarray(self.model.spec.scope.evaluate(factor.expression, rows.origin), float)

        ends = self.rows.sum(lambda rows: Extent.of(values(rows)))
        is_pair = not self.rows.sum(
            lambda rows: (~np.isin(values(rows), [ends.low, ends.high])).sum()
        )

        def build(up: int, rows: Rows) -> Matrices:
            moved = rows.ones() * (ends.low, ends.high)[up] if is_pair else values(rows) + up
            return self._with_values({factor.name: moved}, rows)

        return self._mean(partial(build, 1)).less(self._mean(partial(build, 0)))

    def _with_variable(self, variable: Variable, value: Any, rows: Rows) -> Matrices:
        changed = rows.origin.setting({variable.name: variable.constant(value, len(rows))})
        return self.model.spec.matrices(changed)[0]

    def _with_level(self, factor: Factor, value: Any, rows: Rows) -> Matrices:
        assert factor.levels is not None
        return self._with_values(
            {factor.name: np.full(len(rows), factor.levels.index(value))}, rows
        )

    def _with_values(self, changed: Mapping[str, Array], rows: Rows) -> Matrices:
        return {
            part: design.matrix(rows.origin, {**design.values(rows.origin), **changed})
            for part, design in self.model.spec.designs.items()
        }

    def _mean(self, build: Callable[[Rows], Matrices]) -> Effect:
        model = self.model

        def block(rows: Rows) -> Effect:
            matrices = build(rows)
            linear = model.linear(matrices, rows.offsets)
            total = np.atleast_1d(rows.repeats @ model.mean_model.mean(linear))
            gradient = self._gradient(matrices, rows, model.mean_model.mean_jacobian(linear))
            return Effect(total, gradient, self._doubtful(matrices, linear))

        total: Effect = self.rows.sum(block)
        return total

    def _slope(self, name: str, rows: Rows) -> Effect:
        """The chain rule, from the variable through the designs and the predictors to the mean."""
        model, mean_jacobian = self.model, self.model.mean_model.mean_jacobian
        still = CodedMatrix(np.zeros((1, len(rows))), np.zeros(1, dtype=np.intp), (), 1)
        slopes = dict.fromkeys(model.stack.members, still)
        slopes |= {
            part: d.slope_matrix(rows.origin, name) for part, d in model.spec.designs.items()
        }
        linear, change = model.linear(rows.matrices, rows.offsets), model.linear(slopes, {})
        jacobian = mean_jacobian(linear)
        total = np.einsum("n,nja,an->j", rows.repeats, jacobian, np.array(change.values))
        sizes = np.abs(change.values)
        if not model.link.unitless:
            sizes[0] /= np.where(linear.values[0] == 0, 1.0, np.abs(linear.values[0]))
        step = _DIFFERENCE / np.where(sizes.any(axis=0), sizes.max(axis=0), 1.0)
        up, down = (
            mean_jacobian(
                Linear(
                    [v + side * c for v, c in zip(linear.values, change.values, strict=True)],
                    linear.rates,
                )
            )
            for side in (step, -step)
        )
        bend = (up - down) / (2 * step[:, None, None])
        gradient = self._gradient(slopes, rows, jacobian) + self._gradient(
            rows.matrices, rows, bend
        )
        return Effect(total, gradient, self._doubtful(slopes, linear))

    def _doubtful(self, matrices: Matrices, linear: Linear) -> int:
        parts = self.model.mean_model.mean_parts
        return int(not_estimable(self.model, matrices, linear, parts).sum())

    def _gradient(self, matrices: Matrices, rows: Rows, jacobian: Array) -> Array:
        stack = self.model.stack
        prepared, weighted = stack.prepare(matrices), jacobian.transpose(1, 2, 0) * rows.repeats
        return np.array([stack.tdot(prepared, list(by_predictor)) for by_predictor in weighted])
