"""The coefficients that users see, in sections: one for each class or part."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from glmkit._util.arrays import Array
from glmkit.formula.design import Design
from glmkit.likelihoods.means import MeanModel
from glmkit.linalg.rows import MAIN
from glmkit.linalg.stack import Stack
from glmkit.model.spec import ModelSpec


class Section(NamedTuple):
    part: str
    #: Its class or its part, as an index names it.
    key: Any
    #: None for constants, such as thresholds.
    design: Design | None
    names: tuple[str, ...]
    #: Its place among the designs' coefficients, and among the reported ones.
    positions: range
    rows: range

    def rows_of(self, columns: range) -> list[int]:
        """The reported rows of some of the design's columns. A hidden intercept has none."""
        assert self.design is not None
        hidden = len(self.design.names) - len(self.names)
        return [self.rows[at - hidden] for at in columns if at >= hidden]


def shown_parts(spec: ModelSpec, model: MeanModel) -> list[str]:
    """The parts in the table. The others, such as a constant θ, belong to the family."""
    parts = dict.fromkeys(model.predictors)
    return [part for part in parts if part in spec.designs or part == model.intercept_part]


@dataclass(frozen=True)
class Sections:
    spec: ModelSpec
    model: MeanModel
    #: Of the designs' own columns.
    stack: Stack

    @cached_property
    def parts(self) -> list[str]:
        return shown_parts(self.spec, self.model)

    @cached_property
    def each(self) -> list[Section]:
        classes, sections = self.spec.response.classes, list[Section]()

        def add(part: str, key: Any, names: tuple[str, ...], end: int) -> None:
            row = sections[-1].rows.stop if sections else 0
            spans = range(end - len(names), end), range(row, row + len(names))
            sections.append(Section(part, key, self.spec.designs.get(part), names, *spans))

        for part in self.parts:
            end = self.stack.span(part).stop
            if part == self.model.intercept_part:
                add(part, part, tuple(f"{low}|{high}" for low, high in pairwise(classes)), end)
            elif part == MAIN and self.model.by_class:
                labels = self.model.predicted_classes(classes)
                for label, span in zip(labels, self.stack.spans, strict=False):
                    add(part, label, self.spec.design.names, span.stop)
            else:
                is_replaced = self.model.intercept_part is not None or bool(self.spec.absorbed)
                hidden = part == MAIN and is_replaced
                add(part, part, self.spec.designs[part].names[hidden:], end)
        return sections

    @cached_property
    def positions(self) -> Array:
        """Of the reported coefficients among the designs'."""
        return np.concatenate([np.arange(s.positions.start, s.positions.stop) for s in self.each])

    @property
    def of_curves(self) -> list[int]:
        """The reported coefficients that are those of a smooth's basis."""
        main = self.each[0]
        return [row for curve in self.spec.design.curves for row in main.rows_of(curve.columns)]

    @cached_property
    def selection(self) -> sparse.csr_array:
        """The reported coefficients as combinations of the designs'."""
        matrix = sparse.eye_array(self.stack.size, format="csr")
        if (part := self.model.intercept_part) is not None:
            # Centring a column draws on the hidden intercept, which lowers that part's constants.
            rows = self.stack.positions([part])
            matrix -= sparse.csr_array((np.ones(len(rows)), (rows, 0 * rows)), matrix.shape)
        return matrix[self.positions]

    def reported(self, values: Array) -> Array:
        """From the designs' coefficients along the first axis."""
        if self.model.intercept_part is not None:
            return np.asarray(self.selection @ values)
        return values if len(self.positions) == len(values) else values[self.positions]

    @cached_property
    def index(self) -> pd.Index:
        if len(self.parts) == 1 and not self.model.by_class:
            return pd.Index(self.each[0].names, dtype=str)
        pairs = [(section.key, name) for section in self.each for name in section.names]
        outer = "part" if len(self.parts) > 1 else "class"
        return pd.MultiIndex.from_tuples(pairs, names=[outer, None])

    @cached_property
    def names(self) -> list[str]:
        """One text for each, as a hypothesis names it."""
        return [
            name if s.part == MAIN and not self.model.by_class else f"{s.key}: {name}"
            for s in self.each
            for name in s.names
        ]

    def labelled(self, values: Array) -> Any:
        """A Series; or with classes and no other part, a frame with a column for each."""
        if not self.model.by_class or len(self.parts) > 1:
            return pd.Series(values, self.index, copy=True)
        columns = values.reshape(len(self.each), -1).T
        return pd.DataFrame(
            columns, list(self.each[0].names), [s.key for s in self.each], copy=True
        )

    def columns_where(self, chosen: Array) -> tuple[str, ...]:
        """The names of some coefficients. One column counts once, whatever its classes."""
        names = (
            name if s.part == MAIN else f"{s.part}: {name}"
            for s in self.each
            for name, row in zip(s.names, s.rows, strict=True)
            if chosen[row]
        )
        return tuple(dict.fromkeys(names))
