"""A fraction of a large data set, on which to find a start."""

import numpy as np

from glmkit.linalg.blocks import Blocks, MemoryBlocks
from glmkit.linalg.rows import Rows

_ONE_IN = 16
_ROWS_PER_COLUMN = 100


def subsample(rows: Blocks[Rows], width: int) -> MemoryBlocks[Rows] | None:
    """None unless the rows are in memory, and so many that a fraction pins `width` columns down."""
    if not isinstance(rows, MemoryBlocks) or len(rows.items) == 1:
        return None
    if not sum(map(len, rows.items)) >= _ONE_IN * _ROWS_PER_COLUMN * width > 0:
        return None
    # Seeded draws, since every sixteenth row could miss a level of a balanced design.
    draws = np.random.default_rng(0).integers(_ONE_IN, size=max(map(len, rows.items)))

    def thin(block: Rows) -> list[Rows]:
        count = len(block) // _ONE_IN
        return [block.take(np.arange(count) * _ONE_IN + draws[:count])] if count else []

    parts = rows.split(thin).items
    groups = [parts[at : at + _ONE_IN // 2] for at in range(0, len(parts), _ONE_IN // 2)]
    return MemoryBlocks([Rows.stack(group).unpacked() for group in groups]) if parts else None
