"""A part's design as a frame."""

from functools import partial
from typing import Any

import pandas as pd

from glmkit._util import limits
from glmkit.data.columns import Columns
from glmkit.errors import LimitError, require_choice
from glmkit.model.frame import ModelFrame
from glmkit.model.spec import ModelSpec


def model_matrix(spec: ModelSpec, part: str, data: Any) -> Any:
    """`data` is new rows, or the fitted ModelFrame. The result is lazy on Dask."""
    require_choice("part", part, spec.designs)
    design = spec.designs[part]
    if isinstance(data, ModelFrame):
        source, blocks = data.source, data.columns
    else:
        source = spec.source(data, design.variables)
        source.require(design.variables, "the model needs")
        blocks = source.columns(design.variables).map(
            partial(Columns.complete, tolerated=spec.tolerated)
        )
    if source.in_memory and (cells := blocks.sum(len) * len(design.names)) > limits.DENSE_CELLS:
        raise LimitError(
            f"The matrix would have {cells:,} cells; the limit is {limits.DENSE_CELLS:,}. Pass "
            "some of the rows as data."
        )

    def block(columns: Columns) -> pd.DataFrame:
        values = design.basis.to_sparse(design.matrix(columns)).toarray()
        return pd.DataFrame(values, columns.index, list(design.names))

    like = pd.DataFrame(columns=list(design.names), dtype=float)
    return source.gather(blocks.split(partial(Columns.cut, size=design.block_size())), block, like)
