"""Working columns for correlated effects, so that no shift or scale of a slope costs digits."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np

from glmkit._util.arrays import Array
from glmkit.linalg.blocks import Blocks
from glmkit.linalg.bordered import Component
from glmkit.linalg.coded import CategoricalBlock, CodedMatrix


def by_component(
    grouped: CodedMatrix, components: Sequence[Component]
) -> Iterator[tuple[list[CategoricalBlock], Array]]:
    """Each component's blocks, and their values with axes (column, row)."""
    blocks, ones = iter(grouped.categorical), np.ones(len(grouped))
    for component in components:
        own = list(islice(blocks, component.width))
        yield own, np.array([block.scale(ones) for block in own])


def triangles(rows: Blocks[CodedMatrix], components: Sequence[Component]) -> list[Array]:
    """For each component, the R of its columns' QR, scaled to a mean square."""

    def block(grouped: CodedMatrix) -> tuple[int, tuple[list[Any], ...]]:
        columns = (values.T for _, values in by_component(grouped, components))
        return len(grouped), tuple([np.linalg.qr(each, mode="r")] for each in columns)

    count, found = rows.sum(block)
    squares = [np.zeros((each.width, each.width)) for each in components]
    stacked = (np.vstack([*each, square]) for each, square in zip(found, squares, strict=True))
    return [np.linalg.qr(each, mode="r") / np.sqrt(count) for each in stacked]


def whitened(
    grouped: CodedMatrix, components: Sequence[Component], whitenings: Sequence[Array], lead: int
) -> tuple[CodedMatrix, CodedMatrix]:
    """The working columns of the `lead` first, and those of the others."""
    working = []
    for (blocks, values), whitening in zip(
        by_component(grouped, components), whitenings, strict=True
    ):
        if np.array_equal(whitening, [[1.0]]):
            working += blocks
        else:
            pairs = zip(blocks, whitening.T @ values, strict=True)
            working += [block._replace(values=column) for block, column in pairs]
    rows = len(grouped)
    return CodedMatrix.of_codes(working[:lead], rows), CodedMatrix.of_codes(working[lead:], rows)
