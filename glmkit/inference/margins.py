"""Average marginal effects, by variable, with delta-method errors."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from glmkit._util import progress
from glmkit._util.arrays import Array, by_row
from glmkit.errors import DataError, GlmkitWarning, warn
from glmkit.families.vector import softmax_jacobian
from glmkit.inference.coefficients import level, wald_frame
from glmkit.inference.subject import Subject
from glmkit.inference.variables import Variable, as_floats, describe, pick
from glmkit.linalg.coded import CodedMatrix
from glmkit.linalg.rows import Rows, scaled
from glmkit.model.model import Model
from glmkit.tables.table import Table

Change = Callable[[Rows], tuple[Any, ...]]


def marginal_effects(fit: Subject, chosen: Any, alpha: float) -> Table:
    model, dataset = fit.model, fit.rows("marginal_effects()")
    variables = describe(fit, "marginal_effects()")
    names = (
        model.design.variables
        if chosen is None
        else [chosen]
        if isinstance(chosen, str)
        else chosen
    )
    averages = _Averages(model, dataset.rows, dataset.counts.nobs)
    effects: dict[str, tuple[Array, Array, Array]] = {}
    with progress.showing("Marginal effects"):
        for name in names:
            effects.update(averages.effects(pick(fit, variables, name)))
    if not effects:
        return fit.table(wald_frame(model, np.zeros(0), np.zeros(0), alpha, []))
    estimates, gradients, doubtful = (
        np.concatenate(part) for part in zip(*effects.values(), strict=True)
    )
    index: Any = list(effects)
    if model.coef.ndim > 1:
        index = pd.MultiIndex.from_product(
            [index, model.spec.response.classes], names=[None, "class"]
        )
    frame = wald_frame(
        model,
        np.where(doubtful > 0, np.nan, estimates),
        model.standard_errors(gradients),
        alpha,
        index,
    )
    notes = [
        "Average change in the mean response, per unit or against the reference level; "
        f"{level(alpha)} intervals."
    ]
    if model.direction is not None:
        notes.append(
            "Rows that separation fits exactly add no uncertainty, so these errors are too small."
        )
    if doubtful.any():
        notes.append("An effect with no estimate needs predictions that are not estimable.")
    return fit.table(frame, notes)


@dataclass(frozen=True)
class _Averages:
    """Means over the fitted rows of the prediction, its gradient, and its being inestimable."""

    model: Model
    rows: Any
    nobs: int

    def effects(self, variable: Variable) -> dict[str, tuple[Array, Array, Array]]:
        design, name = self.model.design, variable.name
        users = {
            key: f for key, f in design.factors.items() if name in design.scope.inputs(f.expression)
        }
        if variable.levels is not None:
            return self._against_first(
                name, variable.levels, lambda rows, x: self._set(rows, variable, x)
            )
        found = {}
        smooth = [key for key, factor in users.items() if factor.levels is None]
        if smooth:
            try:
                found[name] = self._total(lambda rows: self._slope(rows, variable, smooth))
            except DataError as error:
                warn(
                    f"{name!r} has no marginal effect, since a small change of it is not defined: "
                    f"{error}",
                    GlmkitWarning,
                )
        for key, factor in users.items():  # a step such as I(age > 40) has a jump, not a slope
            if factor.levels is not None:
                found.update(
                    self._against_first(key, factor.levels, self._stepper(key, factor.levels))
                )
        return found

    def _against_first(
        self, name: str, levels: Any, build: Callable[[Rows, Any], CodedMatrix]
    ) -> dict[str, Any]:
        def at(value: Any) -> tuple[Array, Array, Array]:
            progress.step(f"{name} = {value}")
            return self._total(lambda rows: self._summary(rows, build(rows, value), rows.ones()))

        base = at(levels[0])
        found = ((value, at(value)) for value in levels[1:])
        return {
            f"{name}[T.{value}]": (m - base[0], g - base[1], d + base[2])
            for value, (m, g, d) in found
        }

    def _total(self, change: Change) -> tuple[Array, Array, Array]:
        mean, gradient, doubtful = self.rows.sum(change)
        return mean / self.nobs, gradient / self.nobs, np.full(len(mean), doubtful)

    def _set(self, rows: Rows, variable: Variable, value: Any) -> CodedMatrix:
        return self.model.design.matrix(
            rows.origin.setting({variable.name: variable.constant(value, len(rows))})
        )

    def _stepper(self, key: str, levels: Any) -> Callable[[Rows, Any], CodedMatrix]:
        def build(rows: Rows, value: Any) -> CodedMatrix:
            values = self.model.design.values(rows.origin)
            return self.model.design.matrix(
                rows.origin, {**values, key: np.full(len(rows), levels.index(value))}
            )

        return build

    def _slope(self, rows: Rows, variable: Variable, smooth: list[str]) -> tuple[Any, ...]:
        design, x = self.model.design, as_floats(rows.origin[variable.name])
        span = (variable.extent.high - variable.extent.low) or 1.0
        step = 1e-5 * (np.minimum(span, x) if variable.extent.low > 0 else span)
        held, moving = design.values(rows.origin), design.with_terms([(key,) for key in smooth])
        sides, width = [], (x + step) - (x - step)
        for sign in (1, -1):
            columns = rows.origin.setting({variable.name: variable.column(x + sign * step)})
            matrix = design.matrix(columns, {**held, **moving.values(columns)})
            sides.append(self._summary(rows, matrix, sign / width))
        return tuple(up + down for up, down in zip(*sides, strict=True))

    def _summary(self, rows: Rows, matrix: CodedMatrix, weight: Array) -> tuple[Any, ...]:
        model, weight, matrix = self.model, scaled(weight, rows.frequencies), matrix.unpacked()
        linear, push = model.finite_linear(matrix, rows.offset), model.push(matrix)
        mean = model.mean(linear, push).reshape(len(rows), -1)
        if linear.ndim > 1:
            slope = softmax_jacobian(mean)
        else:
            slope = np.where(True if push is None else push == 0, model.link.slope(linear), 0.0)[
                :, None, None
            ]
        weighted = (slope * by_row(weight, slope)).reshape(len(rows), -1)
        gradient = model.basis.reduce(model.basis.prepare(matrix).tdot(weighted))
        return (
            weight @ mean,
            gradient.T.reshape(mean.shape[1], -1),
            int(model.not_estimable(matrix).sum()),
        )
