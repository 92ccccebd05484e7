"""One warning for all the rows of new groups, however many pieces a file is scored in."""

import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pandas as pd

from glmkit.data.sources import MemorySource
from glmkit.errors import GlmkitWarning, counted, warn
from glmkit.model.spec import ModelSpec


class NewGroups:
    def __init__(self, spec: ModelSpec) -> None:
        self.spec = spec
        self.rows: Counter[str] = Counter()
        self.first: dict[str, str] = {}
        self.counted: set[int] = set()

    def count(self, data: MemorySource, added: pd.DataFrame) -> None:
        """Among the rows of one piece that got a prediction. A piece counts only once."""
        if not len(added) or added.index[0] in self.counted:
            return
        self.counted.add(added.index[0])
        (columns,) = data.columns(self.spec.group_variables).sum(lambda block: [block])
        predicted = columns.take(added.notna().any(axis=1).to_numpy())
        for grouping in self.spec.groupings if len(predicted) else ():
            if len(new := np.flatnonzero(grouping.positions(predicted) < 0)):
                self.rows[grouping.name] += len(new)
                self.first.setdefault(grouping.name, predicted.where(new[0]))

    @contextmanager
    def in_total(self) -> Iterator[None]:
        with warnings.catch_warnings():  # the command owns its process
            warnings.filterwarnings("ignore", ".*takes that random effect as 0", GlmkitWarning)
            yield
        for name, rows in self.rows.items():
            warn(
                f"The prediction for {counted(rows, 'row')}, first {self.first[name]}, is for a "
                f"level of {name} that the model never saw, so it takes that random effect as 0. "
                "If such levels are new, pass --unseen reference to say so.",
                GlmkitWarning,
            )
