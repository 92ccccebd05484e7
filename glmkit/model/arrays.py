"""Arrays in place of a frame and a formula."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from glmkit.data.frames import as_source
from glmkit.data.sources import Source
from glmkit.errors import DataError
from glmkit.formula.terms import Expression


def as_frame(values: Any, names: Sequence[str] | None = None) -> Any:
    """An array as a frame with these names, or x1, x2 and so on. Anything else passes through."""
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
        return frame
    names = [f"x{at + 1}" for at in range(frame.shape[1])] if names is None else names
    if frame.shape[1] != len(names):
        raise DataError(
            f"X has {frame.shape[1]} columns, but the model was fitted to {len(names)}. Give a row "
            "for each case, even if there is only one."
        )
    return frame.set_axis(names, axis=1)


def with_response(X: Any, y: Any) -> tuple[Source, str]:
    """The predictors with the response beside them, and its text for a formula."""
    frame = X.to_frame(X.name or "x1") if isinstance(X, pd.Series) else as_frame(X)
    if frame is not X and not isinstance(X, pd.Series) and isinstance(y, pd.Series | pd.DataFrame):
        frame = frame.set_axis(y.index) if len(y) == len(frame) else frame
    source = as_source(frame)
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
