"""The factors after the bar, whose effects are estimated but get no columns."""

from collections.abc import Sequence

import numpy as np

from glmkit.data.columns import Columns
from glmkit.errors import DataError, FormulaError, nearest, quote
from glmkit.formula.expression import Call
from glmkit.formula.groups import GroupFactor, Groups
from glmkit.formula.hints import other_uses_of_bar
from glmkit.formula.scope import AS_FACTOR, Scope
from glmkit.formula.terms import Formula, before_and_after_bar
from glmkit.linalg.blocks import Blocks
from glmkit.linalg.coded import CategoricalBlock, CodedMatrix


def absorbed_name(groups: Groups) -> str:
    return "^".join(expression.name for expression in groups.expressions)


def absorbed_text(absorbed: Sequence[Groups]) -> str:
    """As it could be typed after the bar."""
    return " + ".join("^".join(each.text for each in groups.expressions) for groups in absorbed)


def learn_absorbed(formula: Formula, scope: Scope, parts: Blocks[Columns]) -> tuple[Groups, ...]:
    """From the most levels to the fewest, which is the order in which they are eliminated."""
    found = [Groups.learn(expressions, scope, parts) for expressions in formula.absorbed]
    for factor in (factor for groups in found for factor in groups.factors):
        _require_labels(factor, formula.response.source)
    return tuple(sorted(found, key=lambda groups: -len(groups)))


def _require_labels(factor: GroupFactor, formula: str) -> None:
    node, name = factor.expression.node, factor.expression.name
    if isinstance(node, Call) and node.function in AS_FACTOR:
        return
    levels = factor.levels
    if levels.dtype == object:  # a file's numbers come with their text
        levels = np.array([level for level in levels.tolist() if isinstance(level, float)])
    if len(fractions := levels[levels % 1 != 0]):
        raise FormulaError(
            f"Column {name!r} has {quote(fractions[0])}, but what follows a bar is absorbed as a "
            f"factor, so it must be whole numbers or labels. "
            f"{other_uses_of_bar(*before_and_after_bar(formula))} If its values do name groups, "
            f"write C({factor.expression.text})."
        )


def absorbed_matrix(
    absorbed: Sequence[Groups], scope: Scope, columns: Columns, unseen: str
) -> CodedMatrix:
    """The dummies D, as codes. A level that the model never saw has the code 0."""
    blocks = []
    for groups in absorbed:
        codes = groups.positions(scope, columns) + 1
        if unseen == "error" and not codes.all():
            raise _unseen(groups, scope, columns, int(codes.argmin()))
        blocks.append(CategoricalBlock(codes, None, np.arange(len(groups))))
    return CodedMatrix.of_codes(blocks, len(columns))


def _unseen(groups: Groups, scope: Scope, columns: Columns, at: int) -> DataError:
    causes = " and ".join(scope.causes(each, columns, at) for each in groups.expressions)
    hint = ""
    if len(groups.factors) == 1 and (levels := groups.factors[0].levels).dtype == object:
        name = scope.inputs(groups.expressions[0])[0]
        hint = nearest(columns.show(name, at).strip("'"), levels[:10_000].tolist())
    return DataError(
        f"In {columns.where(at)}, column {causes}, a level of {absorbed_name(groups)} that the "
        f"model never saw, so it has no effect for it.{hint} Correct the row, or pass "
        'unseen="reference" for the average effect, or unseen="nan".'
    )
