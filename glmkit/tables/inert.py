"""Text for a CSV or TSV file that a spreadsheet will not run."""

import re
from typing import Any

import numpy as np
import pandas as pd

_FORMULA = re.compile(r"\s*[=+\-@]| *[\t\r]")
_PLAIN_NUMBER = re.compile(r"[-+]?([\d.,]+([eE][-+]?\d+)?|inf)?")
_LONE_RETURN = re.compile(r"\r(?!\n)")


def inert(cell: Any) -> Any:
    """A leading apostrophe keeps a spreadsheet from running text as a formula."""
    if not isinstance(cell, str):
        return cell
    if _FORMULA.match(cell) and not _PLAIN_NUMBER.fullmatch(cell.strip()):
        cell = f"'{cell}"
    # Before Python 3.13, the csv module may leave this line break unquoted, where it ends the row.
    return _LONE_RETURN.sub("\n", cell) if "\r" in cell else cell


def inert_frame(frame: pd.DataFrame) -> pd.DataFrame:
    """A copy in which every cell, label and name is inert."""
    safe = pd.DataFrame(frame).rename(index=inert, columns=inert)
    safe.index.names = [inert(name) for name in safe.index.names]
    safe.columns.names = [inert(name) for name in safe.columns.names]
    for at, dtype in enumerate(safe.dtypes):
        if dtype.kind not in "biufMm":
            safe.isetitem(at, _inert_column(safe.iloc[:, at]))
    return safe


def _inert_column(column: pd.Series) -> Any:
    if pd.api.types.infer_dtype(column) in ("string", "categorical"):
        codes, texts = pd.factorize(column)
        return np.fromiter([*map(inert, texts.tolist()), None], object)[codes]
    # Factorizing would take 1 and True for the same, and fail on a list.
    return np.fromiter(map(inert, column.tolist()), object)
