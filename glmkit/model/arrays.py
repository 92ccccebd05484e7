"""Arrays in place of a frame and a formula."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from glmkit.data.frames import as_source
from glmkit.data.sources import MemorySource, Source
from glmkit.errors import AliasingWarning, DataError, warn
from glmkit.formula.terms import Expression


def as_frame(values: Any, names: Sequence[str] | None = None, used: Collection[str] = ()) -> Any:
    """An array as data with these names, or x1, x2 and so on. Anything else passes through.

    The array may hold just those of the named columns that are `used`.
    """
    if hasattr(values, "toarray"):  # a scipy sparse matrix
        raise DataError(
            "X is a sparse matrix. Pass X.toarray(), or its factors as columns of a frame."
        )
    is_records = isinstance(values, list | tuple) and any(
        isinstance(row, Mapping) for row in values[:1]
    )
    if not isinstance(values, np.ndarray | list | tuple) or is_records:
        return values
    try:
        frame = pd.DataFrame(values, copy=True)
    except ValueError as error:
        raise DataError(
            f"X needs a row for each case and a column for each predictor: {error}"
        ) from None
    if getattr(getattr(values, "dtype", None), "names", None):  # a structured array
        return MemorySource(frame, has_index=False)
    names = [f"x{at + 1}" for at in range(frame.shape[1])] if names is None else names
    if frame.shape[1] == len(kept := [name for name in names if name in used]):
        names = kept
    if frame.shape[1] != len(names):
        raise DataError(
            f"X has {frame.shape[1]} columns, but the model was fitted to {len(names)}. Give a row "
            "for each case, even if there is only one."
        )
    return MemorySource(frame.set_axis(names, axis=1), has_index=False)


def check_intercept(source: Source) -> None:
    """A model matrix brings its own intercept, as its first column or its last."""
    advice = "and glm_fit adds an intercept. Pass intercept=False, or leave the column out."
    if "Intercept" in source.names:
        raise DataError(f"X has a column 'Intercept', {advice}")
    if isinstance(frame := source.frame, pd.DataFrame) and frame.size:
        for at in {0, frame.shape[1] - 1}:
            if frame.iloc[:, at].eq(1).all():
                warn(f"Column {frame.columns[at]!r} of X is all ones, {advice}", AliasingWarning)


def with_response(X: Any, y: Any) -> tuple[Source, str]:
    """The predictors with the response beside them, and its text for a formula."""
    frame = X.to_frame(X.name or "x1") if isinstance(X, pd.Series) else as_frame(X)
    source = as_source(frame)
    if isinstance(source, MemorySource) and isinstance(y, pd.Series | pd.DataFrame):
        if len(y) != (count := len(source.frame.index)):
            raise DataError(
                f"y has {len(y):,} rows, but X has {count:,}. Give X a row for each value of y, "
                "and a column for each predictor."
            )
        if not source.has_index and isinstance(source.frame, pd.DataFrame):
            source = replace(source, frame=source.frame.set_axis(y.index), has_index=True)
    if isinstance(y, pd.DataFrame):
        columns = dict(y.items())
    elif np.ndim(y) == 2:
        columns = {f"y{at + 1}": column for at, column in enumerate(np.transpose(y))}
    else:
        columns = {getattr(y, "name", None) or "y": y}
    if np.ndim(y) == 0 and source.in_memory:
        raise DataError("y needs a value for each row of X.")
    texts = []
    for name, values in columns.items():
        if str(name) in source.names:
            raise DataError(
                f"X has a column {name!r}, which is also the response's name. Drop or rename it."
            )
        source = source.attach(str(name), values)
        texts.append(Expression.column(str(name)).text)
    return source, texts[0] if len(texts) == 1 else f"cbind({', '.join(texts)})"
