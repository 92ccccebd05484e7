"""Checked expressions as Python text for patsy.

patsy runs its formula, so it never sees the user's text. Everything here is written afresh from
the tree: columns and constants get names of ours, and functions come from one table.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from glmkit.data.columns import Columns, Labels
from glmkit.formula.expression import Call, Literal, Name, Node
from glmkit.formula.functions import CONSTANTS, numpy_function
from glmkit.formula.scope import Scope

_OPERATORS = ("+", "-", "*", "/", "**", "%", "//", "<", "<=", ">", ">=", "==", "!=")
_SAME_NAME = "log log2 log10 log1p exp expm1 sqrt abs sign floor trunc sin cos tan sinh cosh tanh"
_FUNCTIONS = {
    **{name: f"np.{name}" for name in _SAME_NAME.split()},
    **{f"a{name}": f"np.arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{"ceiling": "np.ceil", "I": "I", "offset": "I", "!": "np.logical_not"},
}
_BINARY = {
    "&": "logical_and",
    "|": "logical_or",
    "%in%": "isin",
    "pmin": "minimum",
    "pmax": "maximum",
}


class Untranslatable(Exception):
    """patsy and numpy lack this call."""


@dataclass
class Translator:
    """Collects the data that its texts name."""

    scope: Scope
    columns: Columns
    data: dict[str, Any] = field(default_factory=dict)

    def name(self, value: Any) -> str:
        """A safe name for any value."""
        if isinstance(value, Labels):
            value = np.array(value.levels, dtype=object)[value.codes]
        name = f"v{len(self.data)}"
        self.data[name] = value
        return name

    def text(self, node: Node) -> str:
        if isinstance(node, Literal):
            return self.name(node.value)
        if not isinstance(node, Name):
            return self._call(node)
        if node.name not in self.scope.columns:
            return self.name({**CONSTANTS, **self.scope.env}[node.name])
        value = self.columns[node.name]
        if not isinstance(value, Labels) and value.dtype.kind in "Mm":
            raise Untranslatable("dates")
        return self.name(value if isinstance(value, Labels) else value.astype(float))

    def _call(self, node: Call) -> str:
        function = node.function
        if function in self.scope.env:
            raise Untranslatable(f"{function}()")
        if function == "is.na":
            return self.name(self.scope.gaps(node.args[0], self.columns))
        if node.key in self.scope.states:
            return self._learned(node, self.scope.states[node.key])
        if function == "cbind":
            return f"np.column_stack([{', '.join(map(self.text, node.children))}])"
        args = [] if node.options else [self.text(argument) for argument in node.args]
        if function in _OPERATORS and args:  # as numbers, since numpy's sum of flags is their "or"
            args = (
                args if function in ("==", "!=") else [f"np.multiply({text}, 1.0)" for text in args]
            )
            return (
                f"({function} {args[0]})" if len(args) == 1 else f"({args[0]} {function} {args[1]})"
            )
        if function in _FUNCTIONS and len(args) == 1:
            return f"{_FUNCTIONS[function]}({args[0]})"
        if function in _BINARY and len(args) == 2:
            return f"np.{_BINARY[function]}({args[0]}, {args[1]})"
        if function in ("ifelse", "np.where") and len(args) == 3:
            return f"np.where({', '.join(args)})"
        if function == "c" and args and not any(isinstance(a, Call) for a in node.args):
            return f"[{', '.join(args)}]"
        if (ufunc := numpy_function(function)) is not None and args:
            return f"np.{ufunc.__name__}({', '.join(args)})"
        raise Untranslatable(f"{function}()")

    def _learned(self, node: Call, state: dict[str, Any]) -> str:
        """With the centres and knots of the fit, which a sample or frequencies would not repeat."""
        if set(state) == {"value"}:
            return self.name(np.asarray(state["value"]))
        if set(state) == {"centre", "spread"}:
            centre, spread = (self.name(np.asarray(state[key])) for key in ("centre", "spread"))
            return f"(({self.text(node.args[0])} - {centre}) / {spread})"
        if node.function == "impute" and isinstance(node.args[0], Name):
            values = self.text(node.args[0])
            return f"np.where(np.isnan({values}), {self.name(state['fill'])}, {values})"
        if node.function in ("cr", "cc"):
            options = ", ".join(f"{key}={self.name(state[key])}" for key in _CUBIC)
            return f"{node.function}({self.text(node.args[0])}, {options})"
        if node.function == "bs":
            options = ", ".join(
                f"{theirs}={self.name(state[ours])}" for ours, theirs in _B_SPLINE.items()
            )
            return f"bs({self.text(node.args[0])}, {options})"
        raise Untranslatable(f"{node.function}()")


_CUBIC = ("knots", "lower_bound", "upper_bound", "constraints")
_B_SPLINE = {
    "knots": "knots",
    "degree": "degree",
    "low": "lower_bound",
    "high": "upper_bound",
    "intercept": "include_intercept",
}
