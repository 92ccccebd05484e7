"""scikit-learn's arguments, in the forms that `glm` takes."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import check_cv
from sklearn.utils.validation import check_array

from glmkit._util.arrays import Array
from glmkit.data.frames import as_source
from glmkit.data.sources import Source
from glmkit.errors import DataError, GlmkitError, quote
from glmkit.formula.expression import Name
from glmkit.formula.terms import Expression
from glmkit.formula.tokens import tokenize
from glmkit.model.arrays import as_frame


def in_memory(X: Any, names: list[str] | None = None) -> Source:
    source = as_source(as_frame(X, names))
    if not source.in_memory:
        raise DataError("scikit-learn's estimators take rows in memory. For Dask, use gk.glm.")
    return source


def with_response(source: Source, name: str, y: Any) -> pd.DataFrame:
    """By position, in place of any column of that name. X itself is left alone."""
    frame = source.frame[[column for column in dict.fromkeys(source.names) if column != name]]
    return pd.concat([frame, pd.Series(y, frame.index, name=name, copy=True)], axis=1)


def sides(formula: str) -> tuple[str | None, str]:
    """The name on the left, if there is one, and the right side."""
    if not isinstance(formula, str):
        raise GlmkitError(f'formula must be text such as "~ age + sex", not {quote(formula)}.')
    tilde = next((token.start for token in tokenize(formula) if token.text == "~"), -1)
    left, right = formula[: max(tilde, 0)].strip(), formula[tilde + 1 :].strip()
    if not left:
        return None, right
    if not isinstance(node := Expression.parse(left).node, Name):
        raise GlmkitError(
            f"The left side of the formula can only name y, but it is {left}. scikit-learn scores "
            "predictions against y as given, so transform y first, or choose a link."
        )
    return node.name, right


def fold_labels(cv: Any, data: pd.DataFrame) -> Array:
    """The split that holds out each row. The response is the last column."""
    labels, times_held = np.zeros((2, len(data)), dtype=int)
    is_complement, rows = True, np.arange(len(data))
    for at, (train, test) in enumerate(check_cv(cv).split(data, data.iloc[:, -1].to_numpy())):
        labels[test] = at
        times_held[test] += 1
        is_complement &= np.array_equal(np.sort(np.append(rows[train], rows[test])), rows)
    if not is_complement or (times_held != 1).any():
        raise GlmkitError(
            "cv must hold out each row exactly once, and train on all the others, as KFold does. "
            "For other splits, search over the penalty with GridSearchCV."
        )
    return labels


def as_weights(sample_weight: Any, count: int) -> Array | None:
    if sample_weight is None:
        return None
    if np.isscalar(sample_weight):
        sample_weight = np.full(count, sample_weight)
    weights = check_array(sample_weight, ensure_2d=False, dtype=float, input_name="sample_weight")
    if weights.shape != (count,):
        raise DataError(f"sample_weight has shape {weights.shape}, but X has {count:,} rows.")
    if not weights.any():
        raise DataError("Every sample_weight is zero, so no rows are left to fit.")
    return np.asarray(weights)
