"""Stata's and SPSS's files, whose numbers may carry value labels."""

from collections.abc import Collection
from typing import IO

import pandas as pd
import pyreadstat

from glmkit.data import layout
from glmkit.errors import DataError, DataWarning, quote, warn


def read_labelled(
    file: IO[bytes], suffix: str, encoding: str | None, wanted: Collection[str]
) -> pd.DataFrame:
    """A column whose values all have labels is a factor, in the order of its codes."""
    read = pyreadstat.read_dta if suffix == ".dta" else pyreadstat.read_sav
    try:
        frame, about = read(file, encoding=encoding)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        raise DataError(str(error)) from None
    assert isinstance(frame, pd.DataFrame)
    names = layout.column_names(frame.columns, wanted)
    for stored, name in zip(list(frame.columns), names, strict=True):
        labels = about.variable_value_labels.get(stored, {})
        codes = sorted(frame[stored].dropna().unique()) if labels else []
        known = [code for code in codes if code in labels]
        if known and known == codes:
            texts = [labels[code] for code in codes]
            if len(set(texts)) < len(texts):  # codes that share a label stay apart
                texts = [f"{labels[code]} ({quote(code)})" for code in codes]
            frame[stored] = pd.Categorical(frame[stored], codes).rename_categories(texts)
        elif known and name in wanted:
            warn(
                f"Column {name!r} has labels for only some values, such as {labels[known[-1]]!r} "
                f"for {quote(known[-1])}, so it was read as numbers. If such a code stands for "
                "no answer, make it missing.",
                DataWarning,
            )
    return frame.set_axis(names, axis=1)
