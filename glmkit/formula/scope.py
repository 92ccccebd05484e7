"""Checking expressions against the allow-list, learning their state, and evaluating them."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from glmkit._util.arrays import Array
from glmkit.data.columns import Columns, Labels, Value, as_labels, clean
from glmkit.data.text import as_numbers, parse_dates
from glmkit.errors import DataError, GlmkitError, joined, listing, nearest, quote
from glmkit.formula.expression import Call, Literal, Name, Node, walk
from glmkit.formula.functions import CONSTANTS, GENERAL, NUMERIC, UndefinedRow, numpy_function
from glmkit.formula.splines import SPLINES, tensor_product
from glmkit.formula.stream import Stream
from glmkit.formula.terms import Expression
from glmkit.formula.tokens import error_at
from glmkit.formula.transforms import TRANSFORMS, State
from glmkit.linalg.blocks import Blocks

_STATEFUL = {**TRANSFORMS, **SPLINES}
AS_FACTOR = ("C", "factor", "as.factor", "relevel")
ON_DATES = ("days", "year", "month", "weekday", "hour")


@dataclass(frozen=True)
class Scope:
    """What the names in a formula mean: columns first, then the user's `env`, then built-ins."""

    columns: tuple[str, ...]
    env: Mapping[str, Any]
    states: dict[str, State] = field(default_factory=dict)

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
        return cls(tuple(dict.fromkeys(names)), needed)

    def inputs(self, expression: Expression) -> list[str]:
        return [name for name in dict.fromkeys(expression.names) if name in self.columns]

    def learn(self, expression: Expression, parts: Blocks[Columns], frequency: str | None) -> None:
        """Inner transforms first, since the outer ones see their results."""
        for node in walk(expression.node):
            if isinstance(node, Call) and self._is_stateful(node) and node.key not in self.states:
                stream = Stream(
                    parts.map(partial(self._sampled, expression, node, frequency)), expression.name
                )
                nothing = Columns({}, {}, pd.RangeIndex(0), range(0))
                with self._explained(expression, node, nothing):
                    rest = () if node.function == "te" else node.args[1:]
                    for argument in (*rest, *dict(node.options).values()):
                        if self._varies(argument):
                            raise ValueError("only its first argument may be a column")
                    args = [self._value(expression, argument, nothing) for argument in rest]
                    options = self._options(expression, node, nothing)
                    self.states[node.key] = _STATEFUL[node.function].learn(stream, *args, **options)

    def evaluate(self, expression: Expression, columns: Columns) -> Value:
        """A value for each row."""
        node = expression.node
        if isinstance(node, Name):
            return columns[node.name]
        value = self._value(expression, node, columns)
        cells = value.codes if isinstance(value, Labels) else value
        if not isinstance(cells, np.ndarray) or cells.shape[:1] != (len(columns),):
            raise error_at(
                expression.source, node.span, "This does not give one value for each row."
            )
        return value if isinstance(value, Labels) else cells

    def labels(self, expression: Expression, columns: Columns) -> Labels:
        """A value for each row, where the model is known to need labels."""
        if isinstance(expression.node, Name):
            return as_labels(columns.as_written(expression.node.name))
        return as_labels(self.evaluate(expression, columns))

    def undefined(
        self, expression: Expression, columns: Columns, position: int, result: str
    ) -> DataError:
        """The error for a row on which an expression has no usable value."""
        where, inputs = columns.where(position), self.inputs(expression)
        if isinstance(expression.node, Name):
            return DataError(
                f"Column {expression.name!r} has {result} in {where}. Correct the value, or make "
                "it missing."
            )
        causes = joined(f"{name!r} is {columns.show(name, position)}" for name in inputs)
        return DataError(
            f"{expression.name} is {result} in {where}, where column {causes}. "
            "Correct or leave out the row, or use a transform that is defined there."
        )

    def require_finite(self, expression: Expression, values: Array, columns: Columns) -> Array:
        if not np.isfinite(values).all():
            at = tuple(np.argwhere(~np.isfinite(values))[0])
            raise self.undefined(expression, columns, int(at[0]), quote(values[at]))
        return values

    def _is_stateful(self, node: Call) -> bool:
        return node.function in _STATEFUL and not callable(self.env.get(node.function))

    def _varies(self, node: Node) -> bool:
        if isinstance(node, Call):
            is_summary = set(self.states.get(node.key, ())) == {"value"}
            return not is_summary and any(map(self._varies, node.children))
        return isinstance(node, Name) and node.name in self.columns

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

    def _subject(self, expression: Expression, node: Call, columns: Columns) -> Array:
        """The data that a stateful transform acts on."""
        if not node.args:
            raise ValueError("its first argument must be a column")
        args = node.args if node.function == "te" else node.args[:1]
        values = [self._numbers(expression, node, argument, columns) for argument in args]
        subject = tensor_product(*values) if node.function == "te" else values[0]
        return self.require_finite(expression, subject, columns)

    def _numbers(self, expression: Expression, call: Call, node: Node, columns: Columns) -> Array:
        name = node.name if isinstance(node, Name) else expression.source[slice(*node.span)]
        need = f"{call.function}()" if call.function[0].isalpha() else "arithmetic"
        return as_numbers(self._value(expression, node, columns), name, columns, need)

    def _options(self, expression: Expression, node: Call, columns: Columns) -> dict[str, Any]:
        return {
            name.replace(".", "_"): self._value(expression, value, columns)
            for name, value in node.options
        }

    def _value(self, expression: Expression, node: Node, columns: Columns) -> Any:
        if isinstance(node, Literal):
            return node.value
        if isinstance(node, Name):
            if node.name in self.columns:
                return columns[node.name]
            return self.env[node.name] if node.name in self.env else CONSTANTS[node.name]
        with self._explained(expression, node, columns):
            if self._is_stateful(node):
                state = self.states[node.key]
                subject = (
                    None if set(state) == {"value"} else self._subject(expression, node, columns)
                )
                return _STATEFUL[node.function].apply(subject, **state)
            options = self._options(expression, node, columns)
            if node.function not in GENERAL and not callable(self.env.get(node.function)):
                return self._numeric(expression, node, columns, options)
            args = [self._value(expression, argument, columns) for argument in node.args]
            if callable(own := self.env.get(node.function)):
                return _call_users(own, args, options, expression.name)
            first = node.args[0] if node.args else None
            if node.function in AS_FACTOR and isinstance(first, Name) and self._varies(first):
                args[0] = columns.as_written(first.name)
            if node.function in ON_DATES and args and isinstance(args[0], Labels):
                args[0] = parse_dates(args[0], self.inputs(expression)[0])
            return GENERAL[node.function](*args, **options)

    def _numeric(
        self, expression: Expression, node: Call, columns: Columns, options: dict[str, Any]
    ) -> Any:
        function = NUMERIC.get(node.function) or numpy_function(node.function)
        assert function is not None
        if node.function == "-" and len(node.args) == 2:
            sides = [
                self._value(expression, side, columns)
                for side in node.args
                if isinstance(side, Name)
            ]
            if len(sides) == 2 and all(
                getattr(s, "dtype", np.dtype(float)).kind == "M" for s in sides
            ):
                return sides[0] - sides[1]
        args = [self._numbers(expression, node, argument, columns) for argument in node.args]
        if node.function == "cbind":
            return function(*args, *options.values())
        # A ufunc's further arguments would let it write to a column.
        if isinstance(function, np.ufunc) and (options or len(args) != function.nin):
            raise ValueError(f"it takes {function.nin} argument(s)")
        result = function(*args, **options)
        return result.item() if isinstance(result, np.generic) else result

    @contextmanager
    def _explained(self, expression: Expression, node: Call, columns: Columns) -> Iterator[None]:
        try:
            yield
        except GlmkitError:
            raise
        except UndefinedRow as row:
            raise self.undefined(expression, columns, row.args[0], "not defined") from None
        except (ValueError, TypeError, ArithmeticError, IndexError) as error:
            reason = str(error).rstrip(".")
            if isinstance(error, TypeError):  # Python's wording names our own helper
                reason = reason.split("() ", 1)[-1]
            raise error_at(
                expression.source, node.span, f"Cannot evaluate this: {reason}."
            ) from error


def _call_users(
    function: Callable[..., Any], args: list[Any], options: dict[str, Any], name: str
) -> Any:
    """The user's function gets its own arrays, so that it cannot write to the data."""

    def own(value: Any) -> Any:
        if isinstance(value, Labels):
            return np.array(value.levels, dtype=object)[value.codes]
        if isinstance(value, np.ndarray):
            return value.astype(float if value.dtype.kind in "iuf" else value.dtype)
        return value

    result = function(*map(own, args), **{key: own(value) for key, value in options.items()})
    if np.ndim(result) != 1:
        return np.asarray(result, dtype=float)
    values, missing = clean(pd.Series(result), name)
    if missing is not None:
        raise UndefinedRow(int(missing.argmax()))
    return values


def _is_built_in(name: str) -> bool:
    return (
        name in GENERAL or name in NUMERIC or name in _STATEFUL or numpy_function(name) is not None
    )


def _no_column(expression: Expression, node: Name, available: Collection[str]) -> GlmkitError:
    hint = nearest(node.name, available) or f" Its columns are {listing(available, 12)}."
    return error_at(expression.source, node.span, f"The data has no column {node.name!r}.{hint}")


def _no_function(expression: Expression, node: Call, env: Mapping[str, Any]) -> GlmkitError:
    known = [*GENERAL, *NUMERIC, *_STATEFUL, *env]
    last = {"std": "sd"}.get(last := node.function.rpartition(".")[2], last)
    hint = (
        f" Write {last}(x), which keeps its value for new rows."
        if last in TRANSFORMS
        else nearest(last, known)
    )
    return error_at(
        expression.source,
        (node.span[0], node.span[0] + len(node.function)),
        f"{node.function}() is not allowed in a formula.{hint} Pass a function of your own in "
        "env=.",
    )
