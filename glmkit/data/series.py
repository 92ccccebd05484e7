"""One column from any library, as a pandas Series that the user cannot edit afterwards."""

from typing import Any

import numpy as np
import pandas as pd

from glmkit.data.columns import exact_series


def shape_of(values: Any) -> tuple[int, ...]:
    if hasattr(values, "shape"):
        return tuple(values.shape)
    return np.asarray(values, dtype=object).shape


def own_series(values: Any) -> pd.Series:
    """A copy. A masked value or a null is missing, and long integers stay exact beside one."""
    if isinstance(values, np.ma.MaskedArray):
        if values.dtype.kind not in "biu":
            return pd.Series(values, copy=True)
        return pd.Series(pd.array(values.data)).mask(np.ma.getmaskarray(values))
    if isinstance(values, list | tuple):
        return exact_series(list(values))
    if isinstance(values, pd.Series | pd.Index | np.ndarray | pd.api.extensions.ExtensionArray):
        return pd.Series(values, copy=True)
    import narwhals as nw

    series = nw.from_native(values, series_only=True, pass_through=True)
    if not isinstance(series, nw.Series):
        if not hasattr(values, "__arrow_c_array__"):
            return pd.Series(np.array(values))
        array = values
    elif series.dtype in (nw.Int128, nw.UInt128, nw.Object, nw.Unknown):  # Arrow has no such types
        return pd.Series(series.to_list(), dtype=object)
    elif series.dtype == nw.Categorical and series.implementation.is_polars():
        array = series.cast(nw.String).to_arrow()  # only an Enum's order is the user's
    else:
        array = series.to_arrow()
    from glmkit.data import arrow

    return arrow.to_series(array)
