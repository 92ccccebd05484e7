"""Checking expressions against the allow-list, and learning their state from the fitted rows."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from glmkit._util.arrays import Array
from glmkit.data.columns import Columns, Level, plain
from glmkit.errors import GlmkitError, listing, nearest
from glmkit.formula.categorical import (
    commonest,
    equal_breaks,
    factor,
    levels_in_use,
    levels_to_label,
)
from glmkit.formula.evaluation import AS_FACTOR as AS_FACTOR
from glmkit.formula.evaluation import LEVEL_MAKERS, STATEFUL, Evaluator
from glmkit.formula.evaluation import ON_DATES as ON_DATES
from glmkit.formula.expression import Call, Name, walk
from glmkit.formula.functions import CONSTANTS, GENERAL, NUMERIC, numpy_function
from glmkit.formula.hints import function_hint
from glmkit.formula.missing import GUARDS, learn_impute, tolerated_columns, unguarded
from glmkit.formula.stream import Stream
from glmkit.formula.terms import Expression
from glmkit.formula.tokens import error_at
from glmkit.formula.transforms import State
from glmkit.linalg.blocks import Blocks

_BUILT_IN = dict.fromkeys([*GENERAL, *NUMERIC, *STATEFUL, *GUARDS, "lump"])


@dataclass(frozen=True)
class Scope(Evaluator):
    """An evaluator for a model's own expressions, which it checks and learns from."""

    #: The columns whose missing values the formula models, so that they drop no rows.
    tolerated: frozenset[str] = frozenset()

    @classmethod
    def of(
        cls,
        used: Collection[Expression],
        typed: Collection[Expression],
        available: Collection[str],
        env: Mapping[str, Any],
    ) -> "Scope":
        """Refuse any name that is not allowed, and keep only the part of `env` that is used."""
        present, needed = set(available), {}
        for expression in (*used, *typed):
            for node in walk(expression.node):
                if isinstance(node, Name) and node.name not in present:
                    if node.name in env and node is not expression.node:
                        needed[node.name] = env[node.name]
                    elif node.name not in CONSTANTS or node is expression.node:
                        raise _no_column(expression, node, available)
                elif isinstance(node, Call):
                    if callable(env.get(node.function)):
                        needed[node.function] = env[node.function]
                    elif not _is_built_in(node.function):
                        raise _no_function(expression, node, env)
        names = (name for expression in used for name in expression.names if name in present)
        return cls(tuple(dict.fromkeys(names)), needed, tolerated=tolerated_columns(used, needed))

    def learn(self, expression: Expression, parts: Blocks[Columns], frequency: str | None) -> None:
        """Inner transforms first, since the outer ones see their results."""
        for node in walk(expression.node):
            if not isinstance(node, Call) or node.key in self.states or self.is_users(node):
                continue
            if node.function == "%in%" and self.varies(node.args[1]):
                # A row's value would depend on the other rows that are scored with it.
                message = "The choices after %in% must be constants. Compare columns with ==."
                raise error_at(expression.source, node.args[1].span, message)
            if node.function in (*STATEFUL, *LEVEL_MAKERS, "impute", "lump"):
                with self._explained(expression, node, _no_rows()):
                    state = self._state(expression, node, self._present(node, parts), frequency)
                if state:
                    self.states[node.key] = state

    def _present(self, node: Call, parts: Blocks[Columns]) -> Blocks[Columns]:
        """The rows on which a call's arguments have values."""
        names = {each.name for arg in node.args for each in unguarded(arg, self.env)}
        if not (names := names & self.tolerated):
            return parts
        if not parts.sum(lambda columns: int((~columns.gaps(names)).sum())):
            raise ValueError("every value is missing")
        return parts.split(partial(_with_values, names))

    def _level_counts(
        self, expression: Expression, node: Call, frequency: str | None, columns: Columns
    ) -> Counter[Level]:
        labels = factor(self._first_argument(expression, node, columns))
        copies = None if frequency is None else np.asarray(columns[frequency], dtype=float)
        totals = np.bincount(labels.codes, copies, len(labels.levels))
        return Counter({plain(labels.levels[at]): totals[at] for at in np.flatnonzero(totals)})

    def _state(
        self, expression: Expression, node: Call, parts: Blocks[Columns], frequency: str | None
    ) -> State:
        """What a call learns from the fitted rows; nothing, if its arguments say it all."""
        if not node.args:
            if node.function in LEVEL_MAKERS and _is_listed(node):
                return {}
            raise ValueError("its first argument must be a column, without a name")
        if node.function in ("min", "max") and len(node.args) > 1:
            raise ValueError(
                f"{node.function}() gives one number for a whole column. Write p{node.function}() "
                "to compare row by row"
            )
        rest = () if node.function == "te" else node.args[1:]
        if any(map(self.varies, (*rest, *dict(node.options).values()))):
            raise ValueError("only its first argument may be a column")
        args = [self.value(expression, argument, _no_rows()) for argument in rest]
        options = self._options(expression, node, _no_rows())
        stream = Stream(
            parts.map(partial(self._sampled, expression, node, frequency)), expression.name
        )
        if node.function == "impute":
            return learn_impute(stream, *args, **options)
        if node.function == "lump":
            other = plain(options.pop("other", "Other"))
            counts = parts.sum(partial(self._level_counts, expression, node, frequency))
            return {"kept": commonest(counts, *args, **options), "other": other}
        if node.function in STATEFUL:
            return STATEFUL[node.function].learn(stream, *args, **options)
        second = args[0] if args else options.get(LEVEL_MAKERS[node.function])
        if node.function == "cut":
            if second is None or np.size(second) != 1:
                return {}
            return {"breaks": equal_breaks(second, stream.extent.low, stream.extent.high)}
        if second is not None or (len(args) < 2 and "labels" not in options):
            return {}
        blocks = parts.sum(
            lambda columns: [levels_in_use(self._first_argument(expression, node, columns))]
        )
        return {"levels": levels_to_label(blocks)}

    def _sampled(
        self, expression: Expression, node: Call, frequency: str | None, columns: Columns
    ) -> tuple[Array, Array]:
        counts = (
            np.ones(len(columns))
            if frequency is None
            else np.asarray(columns[frequency], dtype=float)
        )
        with self._explained(expression, node, columns):
            return self._subject(expression, node, columns), counts


def _is_listed(node: Call) -> bool:
    """Whether a call with only named arguments has nothing to learn."""
    names = dict(node.options)
    return "labels" not in names or LEVEL_MAKERS[node.function] in names


def _with_values(names: Collection[str], columns: Columns) -> list[Columns]:
    return [present] if len(present := columns.take(~columns.gaps(names))) else []


def _no_rows() -> Columns:
    return Columns({}, {}, pd.RangeIndex(0), range(0))


def _is_built_in(name: str) -> bool:
    return name in _BUILT_IN or numpy_function(name) is not None


def _no_column(expression: Expression, node: Name, available: Collection[str]) -> GlmkitError:
    hint = nearest(node.name, available) or f" Its columns are {listing(available, 12)}."
    return error_at(expression.source, node.span, f"The data has no column {node.name!r}.{hint}")


def _no_function(expression: Expression, node: Call, env: Mapping[str, Any]) -> GlmkitError:
    hint = function_hint(node.function, [*_BUILT_IN, *env])
    return error_at(
        expression.source,
        (node.span[0], node.span[0] + len(node.function)),
        f"{node.function}() is not allowed in a formula.{hint} Pass a function of your own in "
        "env=.",
    )
