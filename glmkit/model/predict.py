"""Predictions for any rows, with confidence or prediction intervals."""

from collections.abc import Callable, Collection, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from glmkit._util import progress
from glmkit._util.arrays import Array
from glmkit.data.columns import Columns
from glmkit.errors import (
    AliasingWarning,
    GlmkitError,
    GlmkitWarning,
    SeparationWarning,
    counted,
    joined,
    quote,
    require_alpha,
    require_choice,
    warn,
)
from glmkit.likelihoods.means import Linear
from glmkit.likelihoods.zeros import ZERO
from glmkit.linalg.blocks import MemoryBlocks
from glmkit.linalg.rows import GROUPED, MAIN
from glmkit.linalg.stack import Matrices
from glmkit.model import intervals
from glmkit.model.frame import ModelFrame, block_size
from glmkit.model.model import Model
from glmkit.model.roles import SHIFTS, role_values
from glmkit.model.spec import UNSEEN, ModelSpec

LIMITS = ["estimate", "lower", "upper"]
# A prediction interval is dear, so small blocks keep the progress moving and Ctrl-C prompt.
_INTERVAL_BLOCK = 4096


@dataclass(frozen=True)
class Query:
    scale: str = "response"
    interval: str | None = None
    alpha: float = 0.05
    unseen: str = "error"
    #: Offset, exposure, trials or weights for the new rows, in place of the remembered columns.
    given: Mapping[str, Any] = field(default_factory=dict)
    #: One part's own quantity, in place of the overall mean.
    part: str | None = None
    #: Whether to add each group's own random effects.
    random: bool = True

    def __post_init__(self) -> None:
        require_choice("scale", self.scale, ("response", "link"))
        require_choice("interval", self.interval, (None, "confidence", "prediction"))
        require_choice("unseen", self.unseen, UNSEEN)
        require_choice("random", self.random, (False, True))
        require_alpha(self.alpha)
        if self.interval == "prediction" and (self.scale == "link" or self.part):
            raise GlmkitError(
                'A prediction interval is for a new response, so it needs scale="response" and no '
                "part."
            )


class Doubt(NamedTuple):
    kind: str
    #: The position of the first row that it touches, and that row in words.
    first: int
    where: str
    rows: int


@dataclass(frozen=True)
class Predictor:
    """Answers one query, block by block."""

    model: Model
    query: Query

    def __post_init__(self) -> None:
        require_part(self.model, self.query.part or MAIN)
        if self.query.interval is not None:
            self.model.require_errors("An interval")
        if self.query.interval == "prediction" and self.model.response.is_vector:
            raise GlmkitError(
                'Classes and shares have no single range to predict. Use interval="confidence", or '
                "simulate()."
            )

    @property
    def is_mean(self) -> bool:
        """Whether it asks for a mean that draws on several predictors."""
        model, query = self.model, self.query
        is_overall = query.part is None or (query.part == MAIN and model.response.is_vector)
        return query.scale == "response" and is_overall and not model.mean_model.is_inverse_link

    @property
    def classes(self) -> list[Any] | None:
        """The columns of the answer, if it has several."""
        classes = list(self.model.response.classes)
        if self.is_mean:
            return classes if self.model.response.is_vector else None
        if self.model.mean_model.by_class and self._part == MAIN:
            return self.model.mean_model.predicted_classes(classes)
        return None

    def estimates(self, matrices: Matrices, linear: Linear) -> list[Array]:
        """The estimate and any confidence limits, each with a column per class."""
        model, query, part = self.model, self.query, self._part
        if self.is_mean:
            estimate = model.mean_model.mean(linear)
        else:
            if model.mean_model.intercept_part is not None:
                matrices, linear = _without_intercept(model, matrices, linear)
            estimate = np.column_stack([linear.limit(a) for a in model.stack.members[part]])
            if query.scale == "response":
                estimate = model.mean_model.links[part].inverse(estimate)
        found = [estimate.reshape(len(estimate), -1)]
        if query.interval != "confidence":
            return found
        spread = model.spread(matrices)
        critical = intervals.critical_values(model, matrices, spread, query.alpha)
        if self.is_mean:
            return found + intervals.mean_limits(model, linear, spread, critical)
        ends = intervals.part_limits(model, part, linear, spread, critical)
        return found + (
            ends if query.scale == "link" else intervals.on_response_scale(model, part, ends)
        )

    def not_estimable(self, matrices: Matrices, linear: Linear) -> Array:
        """The rows whose answer would change with the choice of which column to drop."""
        if self.query.interval == "prediction":
            return not_estimable(self.model, matrices, linear, self.model.stack.members)
        parts = self.model.mean_model.mean_parts if self.is_mean else [self._part]
        return not_estimable(self.model, matrices, linear, parts)

    def block(self, spec: ModelSpec, columns: Columns) -> tuple[Array, list[Doubt]]:
        """The answer's columns side by side, NaN where an input is missing."""
        rows, model = columns.complete(spec.tolerated), self.model
        if not len(rows):
            return np.full((len(columns), self.width), np.nan), []
        matrices, unknown = spec.matrices(rows)
        linear = model.linear(matrices, spec.offsets(rows, scoring=True))
        found = self.estimates(matrices, linear)
        if self.query.interval == "prediction":
            dispersion = model.dispersion / _size(model, spec.roles, rows)
            spread = model.spread(matrices)
            critical = intervals.critical_values(
                model, matrices, spread, self.query.alpha, dispersion
            )
            found += intervals.prediction_limits(model, linear, spread, dispersion, critical)
        values = np.column_stack(found) if len(found) > 1 else found[0]
        if "exposure" in spec.roles and self.query.interval and self._part == MAIN:
            unexposed = linear.values[0] == -np.inf
            values[unexposed] = np.tile(found[0][unexposed], 3)
        values[unknown] = np.nan
        doubts = []
        for kind, mask in self._doubtful(matrices, linear).items():
            if len(at := np.flatnonzero(mask & ~unknown)):
                doubts.append(Doubt(kind, rows.rows[at[0]], rows.where(at[0]), len(at)))
        if rows is columns:
            return values, doubts
        result = np.full((len(columns), self.width), np.nan)
        result[np.searchsorted(columns.positions, rows.positions)] = values
        return result, doubts

    @property
    def width(self) -> int:
        return (3 if self.query.interval else 1) * len(self.classes or [None])

    def labelled(self, values: Array, index: pd.Index) -> Any:
        if self.classes is None:
            return (
                pd.DataFrame(values, index, LIMITS)
                if self.query.interval
                else pd.Series(values[:, 0], index)
            )
        if self.query.interval:
            return pd.DataFrame(values, index, pd.MultiIndex.from_product([LIMITS, self.classes]))
        return pd.DataFrame(values, index, self.classes)

    @property
    def _part(self) -> str:
        return self.query.part or MAIN

    def _doubtful(self, matrices: Matrices, linear: Linear) -> dict[str, Array]:
        model, doubts = self.model, {}
        if model.spec.groupings and model.spec.group_variables and self.query.unseen == "error":
            codes = [block.codes for block in matrices[GROUPED].categorical]
            doubts["new group"] = np.min(codes, axis=0) == 0
        if model.aliased or model.absorbed:
            doubts["aliased"] = self.not_estimable(matrices, linear)
        if model.mean_model.is_bounded and self.query.scale == "response":
            doubts["outside"] = model.is_outside(linear)
        if model.is_separated or (model.absorbed and model.direction is not None):
            means = [model.mean_model.mean(each) for each in (linear, Linear(linear.values))]
            is_extreme = np.isin(means[0], model.mean_model.mean_range) & (means[0] != means[1])
            doubts["separated"] = is_extreme.reshape(len(is_extreme), -1).any(axis=1)
            if model.absorbed:  # a level that was left out has no finite effect to estimate
                doubts["aliased"] &= linear.is_finite()
        return doubts


def require_part(model: Model, part: str) -> None:
    """Refuse a part that has no formula."""
    if part == model.mean_model.intercept_part:
        raise GlmkitError(
            f"The {part} part is the same on every row, so it has nothing to predict or contrast. "
            f'Read it from params["{part}"]; predict() gives the probability of each class.'
        )
    if isinstance(part, str) and part in model.constants:
        raise GlmkitError(
            f"The {part} part has no formula, so it is the same on every row. Read it from the "
            "fit's family or dispersion."
        )
    require_choice("part", part, model.spec.designs)


def not_estimable(
    model: Model, matrices: Matrices, linear: Linear, parts: Collection[str]
) -> Array:
    """The rows on which aliasing leaves open a quantity that draws on these parts."""

    def open_in(chosen: Collection[str]) -> Array:
        aliases = {part: found for part, found in model.aliases.items() if part in chosen}
        own = model if len(aliases) == len(model.aliases) else replace(model, aliases=aliases)
        return own.not_estimable(matrices)

    if ZERO not in parts or not model.aliased:
        return open_in(parts)
    # Where a zero is certain, the other parts have no say.
    is_certain = linear.limit(model.stack.members[ZERO][0]) == np.inf
    return np.where(is_certain, open_in([ZERO]), open_in(parts))


def predict(model: Model, data: Any, query: Query, finish: Callable[[Any], Any]) -> Any:
    """`data` is new rows, or the fitted ModelFrame. `finish` acts on each block's result."""
    if model.random is not None:
        finish = partial(_saying, whose_effects(query), finish)
        model = model if query.random else _for_new_groups(model, query)
    elif model.absorbed is not None and not query.random:
        raise GlmkitError(
            "Absorbed effects are not random, so random=False has none to leave out. For "
            "predictions at the average effect, use effect()."
        )
    predictor, is_fitted = Predictor(model, query), isinstance(data, ModelFrame)
    if is_fitted:
        if any(value is not None for value in query.given.values()):
            raise GlmkitError(
                "offset=, exposure=, trials= and weights= describe new rows, so they need data."
            )
        source, blocks, roles = data.source, data.columns, model.spec.roles
    else:
        source, names, roles = model.spec.new_rows(data, _needed_roles(model, query), query.given)
        blocks = source.columns(names)
    spec = replace(model.spec, roles=roles, unseen=query.unseen)
    size = block_size(spec, model.mean_model) if query.interval else spec.design.block_size()
    if query.interval == "prediction" or (query.interval and spec.group_variables):
        size = min(size, _INTERVAL_BLOCK)
    doubts: list[Doubt] = []
    at_once = source.in_memory  # a lazy result can only warn block by block

    def block(columns: Columns) -> Any:
        values, found = predictor.block(spec, columns)
        found = [doubt for doubt in found if not (is_fitted and doubt.kind == "separated")]
        if at_once:
            doubts.extend(found)
        else:
            _warn(model, found)
        return finish(predictor.labelled(values, columns.index))

    pieces, like = blocks.split(partial(Columns.cut, size=size)), None
    if not (isinstance(pieces, MemoryBlocks) and pieces.items):
        like = finish(predictor.labelled(np.zeros((0, predictor.width)), pd.RangeIndex(0)))
    with progress.showing("Predicting"):
        if query.interval == "prediction" and isinstance(pieces, MemoryBlocks):
            # The blocks run on other threads, so they are counted here as they arrive.
            with closing(pieces.each(block)) as each:
                pairs = zip(progress.counting("Predicting", pieces.items), each, strict=True)
                done: MemoryBlocks[Any] = MemoryBlocks([piece for _, piece in pairs])
            result = source.gather(done, lambda x: x, like)
        else:
            result = source.gather(pieces, block, like)
    _warn(model, doubts)
    return result


def whose_effects(query: Query) -> str:
    """Which random effects an answer holds."""
    if query.random:
        return "with each group's own effect"
    return "for a new group" if query.interval == "prediction" else "at a random effect of 0"


def _saying(words: str, finish: Callable[[Any], Any], answer: Any) -> Any:
    """The words go where pandas prints them: as a Series' name, or over a frame's index."""
    if isinstance(answer, pd.Series):
        return finish(answer.rename(words))
    return finish(answer.rename_axis(columns=[words, *answer.columns.names[1:]]))


def _for_new_groups(model: Model, query: Query) -> Model:
    """A new response varies with its group's unknown effect, but the mean at 0 does not."""
    if query.interval != "prediction":
        return model.at_zero
    return replace(model, spec=replace(model.spec, in_new_groups=True))


def most_likely(model: Model, predicted: Any, threshold: float = 0.5) -> pd.Series:
    """The user's label for the likeliest class; of two, the event from `threshold` up."""
    chances = predicted.to_numpy()
    best = (chances >= threshold).astype(int) if chances.ndim == 1 else chances.argmax(axis=1)
    labels = pd.Series(model.response.classes).take(best).set_axis(predicted.index)
    unknown = np.isnan(chances if chances.ndim == 1 else chances[:, 0])
    if unknown.any():
        labels = labels.astype(object).mask(unknown)
    return labels.rename(model.response.name)


def require_threshold(model: Model, threshold: Any) -> None:
    if not model.has_likelihood:
        raise GlmkitError(
            f"A {model.mean_model.title} has no probabilities to compare with a threshold. Cut "
            'predict(scale="link") where you like, or fit with gk.glm.'
        )
    if model.response.event is None:
        raise GlmkitError(
            f"threshold= cuts the probability of one event, but the {model.mean_model.title} "
            "family has one for each class. Choose from the columns of predict()."
        )
    is_number = isinstance(threshold, Real) and not isinstance(threshold, bool)
    if not is_number or not 0 <= threshold <= 1:
        raise GlmkitError(f"threshold must be a probability from 0 to 1, not {quote(threshold)}.")


def _without_intercept(model: Model, matrices: Matrices, linear: Linear) -> tuple[Matrices, Linear]:
    """x·β as the table has it, where the hidden intercept has gone into the thresholds."""
    main = matrices[MAIN]
    matrices = {**matrices, MAIN: replace(main, dense=main.dense * (main.dense_at != 0)[:, None])}
    values = [linear.values[0] - model.coef[0], *linear.values[1:]]
    return matrices, Linear(values, model.linear(matrices, {}).rates)


def _needed_roles(model: Model, query: Query) -> tuple[str, ...]:
    if query.interval != "prediction":
        return SHIFTS
    is_weighted = model.family.estimates_dispersion or model.response.weighted_shares
    if is_weighted and query.given.get("trials") is None:
        return (*SHIFTS, "trials", "weights")
    return (*SHIFTS, "trials")


def _size(model: Model, roles: Mapping[str, str], rows: Columns) -> Array:
    """What divides φ on new rows: their trials, or their weights."""
    response, scope, size = model.response, model.spec.scope, None
    if model.mean_model.takes_trials:
        size = role_values(roles, "trials", rows)
        if size is None and response.weighted_shares:
            size = role_values(roles, "weights", rows)
        if (
            size is None
            and response.columns
            and set(scope.inputs(response.expression)) <= set(rows.values)
        ):
            size = np.asarray(scope.evaluate(response.expression, rows)).sum(axis=1)
        if size is None and (response.columns or response.weighted_shares):
            raise GlmkitError(
                "A prediction interval for a share depends on its trials. Give trials=."
            )
    elif model.family.estimates_dispersion:
        size = role_values(roles, "weights", rows)
    return np.ones(len(rows)) if size is None else size


def _warn(model: Model, doubts: list[Doubt]) -> None:
    for kind in sorted({doubt.kind for doubt in doubts}):
        found = sorted(doubt for doubt in doubts if doubt.kind == kind)
        rows = counted(sum(doubt.rows for doubt in found), "row")
        subject = f"The prediction for {rows}, first {found[0].where},"
        if kind == "aliased":
            names = joined(model.sections.columns_where(np.isnan(model.estimates)))
            if model.absorbed is not None:
                unlinked = "levels of the absorbed factors that no fitted rows link"
                why = (
                    f"{unlinked}, or values of {names} that they did not have"
                    if names
                    else unlinked
                )
                warn(
                    f"{subject} is not estimable: it joins {why}. It is arbitrary.", AliasingWarning
                )
                continue
            warn(
                f"{subject} is not estimable: the fitted data could not tell {names} from other "
                "columns. It takes those coefficients as 0, which is arbitrary.",
                AliasingWarning,
            )
        elif kind == "new group":
            names = " or ".join(grouping.name for grouping in model.spec.groupings)
            warn(
                f"{subject} is for a level of {names} that the model never saw, so it takes that "
                'random effect as 0. If the level is new, pass unseen="reference" to say so.',
                GlmkitWarning,
            )
        elif kind == "separated":
            names = joined(model.sections.columns_where(np.isinf(model.estimates)))
            names = names or "an absorbed effect"
            warn(
                f"{subject} is the limit of a separated fit, in which {names} has no finite "
                "estimate. It claims a certainty that few rows support. Pool levels and fit again.",
                SeparationWarning,
            )
        else:
            warn(
                f"{subject} is not a valid {model.mean_model.title} mean: the {model.link.name} "
                "link does not hold that far from the fitted data.",
                GlmkitWarning,
            )
