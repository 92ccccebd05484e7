"""Evaluating an expression's tree on some rows."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from glmkit._util.arrays import Array
from glmkit.data.columns import Columns, Labels, Value, as_labels, clean
from glmkit.data.text import as_numbers, parse_dates
from glmkit.errors import DataError, GlmkitError, joined, quote
from glmkit.formula.categorical import lumped
from glmkit.formula.expression import Call, Literal, Name, Node
from glmkit.formula.functions import (
    CONSTANTS,
    GENERAL,
    IFELSE,
    NUMERIC,
    is_text,
    numpy_function,
    refuse_respelt,
)
from glmkit.formula.legacy import VERSION_1, VERSION_1_FUNCTIONS
from glmkit.formula.missing import (
    imputed,
    is_guard,
    on_every_row,
    tested_branch,
    unguarded,
    with_missing_level,
)
from glmkit.formula.sequences import nested_list
from glmkit.formula.smooth_basis import SMOOTH
from glmkit.formula.splines import SPLINES, tensor_product
from glmkit.formula.terms import Expression
from glmkit.formula.tokens import error_at
from glmkit.formula.transforms import TRANSFORMS, State, Transform
from glmkit.formula.undefined import UndefinedRow, UnlistedError, UnlistedRows, WrongKind

STATEFUL = {**TRANSFORMS, **SPLINES, "s": SMOOTH}
AS_FACTOR = ("C", "factor", "as.factor", "relevel")
#: These take a column as labels too, but give it levels of their own.
RELABELLING = ("addNA", "lump")
# Functions whose second argument, of this name, may have to be learned from the fitted rows.
LEVEL_MAKERS = {"cut": "breaks", "factor": "levels", "as.factor": "levels"}
ON_DATES = ("days", "year", "month", "weekday", "hour")
# Beside text, these take a file's numbers as they were written.
_ON_CODES = ("==", "!=", "%in%", *IFELSE)


@dataclass(frozen=True)
class Evaluator:
    """What the names in a formula mean: columns first, then the user's `env`, then built-ins."""

    columns: tuple[str, ...]
    env: Mapping[str, Any]
    states: dict[str, State] = field(default_factory=dict)

    @cached_property
    def _column_set(self) -> frozenset[str]:
        return frozenset(self.columns)

    def inputs(self, expression: Expression) -> list[str]:
        """The columns that an expression reads."""
        return [name for name in dict.fromkeys(expression.names) if name in self._column_set]

    def evaluate(self, expression: Expression, columns: Columns) -> Value:
        """A value for each row."""
        node = expression.node
        if isinstance(node, Name):
            return columns[node.name]
        value = self.value(expression, node, columns)
        cells = value.codes if isinstance(value, Labels) else value
        if not isinstance(cells, np.ndarray) or cells.shape[:1] != (len(columns),):
            raise error_at(
                expression.source, node.span, "This does not give one value for each row."
            )
        if cells.ndim > 2:
            raise error_at(expression.source, node.span, "This needs one column, not several.")
        if cells.ndim == 2 and cells.dtype == bool:  # one flag is a factor, but several are not
            return cells.astype(float)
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
        where = columns.where(position)
        if isinstance(expression.node, Name):
            return DataError(
                f"Column {expression.name!r} has {result} in {where}. Correct the value, or make "
                "it missing."
            )
        causes = self.causes(expression, columns, position)
        return DataError(
            f"{expression.name} is {result} in {where}, where column {causes}. "
            "Correct or leave out the row, or use a transform that is defined there."
        )

    def causes(self, expression: Expression, columns: Columns, position: int) -> str:
        """The values that an expression reads on one row, in words."""
        inputs = self.inputs(expression)
        return joined(f"{name!r} is {columns.show(name, position)}" for name in inputs)

    def require_finite(self, expression: Expression, values: Array, columns: Columns) -> Array:
        if not np.isfinite(values).all():
            at = tuple(np.argwhere(~np.isfinite(values))[0])
            raise self.undefined(expression, columns, int(at[0]), quote(values[at]))
        return values

    def is_users(self, node: Call) -> bool:
        """Whether the call is to a function in `env`."""
        return callable(self.env.get(node.function))

    def transform(self, node: Call) -> Transform | None:
        """The stateful transform that a call applies, if it is one."""
        return None if self.is_users(node) else STATEFUL.get(node.function)

    def is_summary(self, node: Call) -> bool:
        """Whether the call is a constant that was learned, such as mean(x)."""
        return set(self.states.get(node.key, ())) == {"value"}

    def varies(self, node: Node, column: str | None = None) -> bool:
        """Whether a node changes with this column, or by default with any."""
        if isinstance(node, Call):
            children = (self.varies(child, column) for child in node.children)
            return not self.is_summary(node) and any(children)
        return (
            isinstance(node, Name) and node.name in self._column_set and column in (None, node.name)
        )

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
        return as_numbers(self.value(expression, node, columns), name, columns, need)

    def _options(self, expression: Expression, node: Call, columns: Columns) -> dict[str, Any]:
        return {
            name.replace(".", "_"): self.value(expression, value, columns)
            for name, value in node.options
        }

    def value(self, expression: Expression, node: Node, columns: Columns) -> Any:
        """The value of any node of an expression: a constant, or one for each row."""
        if isinstance(node, Literal):
            return node.value
        if isinstance(node, Name):
            if node.name in self._column_set:
                return columns[node.name]
            return self.env[node.name] if node.name in self.env else CONSTANTS[node.name]
        with self._explained(expression, node, columns):
            if transform := self.transform(node):
                subject = (
                    None if self.is_summary(node) else self._subject(expression, node, columns)
                )
                return transform.apply(subject, **self.states[node.key])
            if is_guard(node, self.env):
                return self._guarded(expression, node, columns)
            if node.function == "lump" and not self.is_users(node):
                return lumped(
                    self._first_argument(expression, node, columns), **self.states[node.key]
                )
            options = self._options(expression, node, columns)
            if self.is_users(node):
                args = [self.value(expression, argument, columns) for argument in node.args]
                result = call_users(self.env[node.function], args, options)
                return _cleaned(result, expression.name)
            if node.function in GENERAL:
                return self._general(expression, node, columns, options)
            return self._numeric(expression, node, columns, options)

    def gaps(self, node: Node, columns: Columns) -> Array:
        """The rows on which a node has no value, for lack of one in a column."""
        names = (each.name for each in unguarded(node, self.env))
        return columns.gaps(filter(self._column_set.__contains__, names))

    def unused_rows(self, call: Call, child: Node | None, columns: Columns) -> Array | None:
        """In ifelse(is.na(x), 0, x > 1), the rows on which x > 1 is neither defined nor needed."""
        name, branch = tested_branch(call, self.env)
        if child is not branch or not isinstance(branch, Call) or not self.varies(branch):
            return None
        gaps = columns.gaps(self._column_set & {name})
        return gaps if gaps.any() else None

    def _argument(self, expression: Expression, call: Call, child: Node, columns: Columns) -> Any:
        if (gaps := self.unused_rows(call, child, columns)) is None:
            return self.value(expression, child, columns)
        if gaps.all():  # no row takes this branch, and the other has the right type
            other = next(arg for arg in call.args[1:] if arg is not child)
            return self.value(expression, other, columns)
        return on_every_row(self.value(expression, child, columns.take(~gaps)), gaps)

    def _guarded(self, expression: Expression, node: Call, columns: Columns) -> Any:
        if not node.args or not self.varies(node.args[0]):
            raise ValueError("its first argument must be a column")
        gaps = self.gaps(node.args[0], columns)
        args = [self.value(expression, argument, columns) for argument in node.args[1:]]
        options = self._options(expression, node, columns)
        present = columns.take(~gaps) if gaps.any() else columns
        if node.function == "impute":
            values = self._subject(expression, node, present) if len(present) else np.zeros(0)
            return imputed(values, gaps, **self.states[node.key])
        if node.function == "addNA":
            labels = self._first_argument(expression, node, present) if len(present) else None
            return with_missing_level(labels, gaps, *args, **options)
        if args or options:
            raise ValueError("it takes one column. Write is.na(a) | is.na(b) inside I()")
        if len(present) and not isinstance(node.args[0], Name):  # as in R, NaN is missing too
            values = self.value(expression, node.args[0], present)
            if isinstance(values, np.ndarray) and values.dtype.kind == "f" and values.ndim == 1:
                gaps = gaps.copy()
                gaps[~gaps] = np.isnan(values)
        return gaps

    def _function(self, expression: Expression, node: Call) -> Callable[..., Any]:
        if self.states.get(node.key) == VERSION_1:
            return VERSION_1_FUNCTIONS[node.function]
        if node.function == "c" and expression.source[node.span[0]] in "([":
            return nested_list
        function = GENERAL.get(node.function) or NUMERIC.get(node.function)
        function = function or numpy_function(node.function)
        assert function is not None
        return function

    def _first_argument(self, expression: Expression, node: Call, columns: Columns) -> Any:
        first = node.args[0]
        if node.function == "cut":
            return self._numbers(expression, node, first, columns)
        takes_labels = node.function in (*AS_FACTOR, *RELABELLING)
        if takes_labels and isinstance(first, Name) and self.varies(first):
            return columns.as_written(first.name)
        if takes_labels and columns.written:
            return self._codes(expression, first, columns, beside_text=False)
        value = self.value(expression, first, columns)
        if node.function in ON_DATES and isinstance(value, Labels):
            return parse_dates(value, self.inputs(expression)[0])
        return value

    def _codes(
        self, expression: Expression, node: Node, columns: Columns, beside_text: bool
    ) -> Any:
        """A node's value, where a file's codes that it only passes on keep their text."""
        if isinstance(node, Name) and self.varies(node):
            return columns.as_codes(node.name, beside_text)
        if isinstance(node, Call) and node.function in ("I", *IFELSE) and not self.is_users(node):
            with self._explained(expression, node, columns):
                return self._on_codes(expression, node, columns, beside_text)
        return self.value(expression, node, columns)

    def _on_codes(
        self, expression: Expression, call: Call, columns: Columns, beside_text: bool
    ) -> Any:
        def read(child: Node, is_test: bool) -> Any:
            if is_test and call.function in IFELSE:
                return self.value(expression, child, columns)
            if self.unused_rows(call, child, columns) is not None:
                return self._argument(expression, call, child, columns)
            return self._codes(expression, child, columns, beside_text)

        args = [read(child, at == 0) for at, child in enumerate(call.args)]
        options = {name: read(child, name == "test") for name, child in call.options}
        return GENERAL[call.function](*args, **options)

    def _general(
        self, expression: Expression, node: Call, columns: Columns, options: dict[str, Any]
    ) -> Any:
        args = [self._first_argument(expression, node, columns)] if node.args else []
        args += [self._argument(expression, node, argument, columns) for argument in node.args[1:]]
        is_on_codes = columns.written and node.function in _ON_CODES
        if is_on_codes and is_text([*args, *options.values()]):
            for at, side in enumerate(() if node.function in IFELSE else node.args):
                if isinstance(side, Name) and self.varies(side):
                    refuse_respelt(at, columns.as_written(side.name), args[1 - at])
            return self._on_codes(expression, node, columns, beside_text=True)
        learned = LEVEL_MAKERS.get(node.function)
        if learned in (state := self.states.get(node.key, {})):
            options.pop(learned, None)
            args[1:2] = [state[learned]]
        return self._function(expression, node)(*args, **options)

    def _numeric(
        self, expression: Expression, node: Call, columns: Columns, options: dict[str, Any]
    ) -> Any:
        function = self._function(expression, node)
        if node.function == "-" and len(node.args) == 2:
            sides = [
                self.value(expression, side, columns)
                for side in node.args
                if isinstance(side, Name)
            ]
            if len(sides) == 2 and all(
                getattr(s, "dtype", np.dtype(float)).kind == "M" for s in sides
            ):
                return sides[0] - sides[1]
        args = self._operands(expression, node, columns)
        if node.function == "cbind":
            named = [self._numbers(expression, node, part, columns) for _, part in node.options]
            return function(*args, *named)
        # A ufunc's further arguments would let it write to a column.
        if isinstance(function, np.ufunc) and (options or len(args) != function.nin):
            raise ValueError(f"it takes {function.nin} argument(s)")
        result = function(*args, **options)
        is_scalar = isinstance(result, np.generic | np.ndarray) and result.ndim == 0
        return result.item() if is_scalar else result

    def _operands(self, expression: Expression, node: Call, columns: Columns) -> list[Any]:
        """As floats. As in R, a column beside a matrix applies to each of the matrix's columns."""
        values: list[Any] = []
        for argument in node.args:
            if node.function.endswith(".clip") and self._is_null(argument):
                values.append(None)
            else:
                values.append(self._numbers(expression, node, argument, columns))
        if any(np.ndim(value) == 2 for value in values):
            for at, value in enumerate(values):
                if value is not None and value.ndim == 1 and self.varies(node.args[at]):
                    values[at] = value[:, None]
        return values

    def _is_null(self, node: Node) -> bool:
        if not isinstance(node, Name) or self.varies(node):
            return False
        return self.env.get(node.name, CONSTANTS.get(node.name)) is None

    @contextmanager
    def _explained(self, expression: Expression, node: Call, columns: Columns) -> Iterator[None]:
        try:
            yield
        except GlmkitError:
            raise
        except UndefinedRow as row:
            raise self.undefined(expression, columns, row.args[0], "not defined") from None
        except UnlistedRows as unlisted:
            rows, known = unlisted.args
            at = int(rows.argmax())
            worded = UnlistedError(
                f"{expression.name} has no level for {columns.where(at)}, where column "
                f"{self.causes(expression, columns, at)}: {known}. Correct the row, or cover it."
            )
            worded.rows = rows
            raise worded from None
        except (ValueError, TypeError, ArithmeticError, IndexError) as error:
            reason = str(error).rstrip(".")
            if isinstance(error, WrongKind):
                reason = f"{_named(expression, node.children[error.args[0]])} {error.args[1]}"
            if isinstance(error, TypeError):  # Python's wording names our own helper
                reason = reason.split("() ", 1)[-1]
            raise error_at(
                expression.source, node.span, f"Cannot evaluate this: {reason}."
            ) from error


def _named(expression: Expression, node: Node) -> str:
    if isinstance(node, Name):
        return f"column {node.name!r}"
    return expression.source[slice(*node.span)]


def call_users(function: Callable[..., Any], args: list[Any], options: dict[str, Any]) -> Any:
    """The user's function gets its own arrays, so that it cannot write to the data."""

    def own(value: Any) -> Any:
        if isinstance(value, Labels):
            return np.array(value.levels, dtype=object)[value.codes]
        if isinstance(value, np.ndarray):
            return value.astype(float if value.dtype.kind in "iuf" else value.dtype)
        return value

    return function(*map(own, args), **{key: own(value) for key, value in options.items()})


def _cleaned(result: Any, name: str) -> Any:
    if np.ndim(result) != 1:
        return np.asarray(result, dtype=float)
    values, missing = clean(pd.Series(result), name)
    if missing is not None:
        raise UndefinedRow(int(missing.argmax()))
    return values
