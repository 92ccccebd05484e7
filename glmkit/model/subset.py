"""Some of a source's rows, chosen block by block: a fold, or the rows that several fits can use."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from glmkit._util.arrays import Array
from glmkit.data.columns import Columns
from glmkit.data.sources import Source
from glmkit.linalg.blocks import Blocks

T = TypeVar("T")


@dataclass(frozen=True)
class Subset(Source):
    """Nothing is copied, so values that were attached to the whole follow their rows."""

    whole: Source
    #: Columns that are always read. A row that misses any of them is left out.
    needed: tuple[str, ...]
    #: Which of a block's complete rows belong.
    chosen: Callable[[Columns], Array]
    #: Columns that only `chosen` may see, so that "." in a formula does not find them.
    hidden: tuple[str, ...] = ()
    #: Columns in which a missing value leaves no row out.
    tolerated: frozenset[str] = frozenset()

    @property
    def frame(self) -> Any:
        return self.whole.frame

    @property
    def in_memory(self) -> bool:  # type: ignore[override]
        return self.whole.in_memory

    @property
    def names(self) -> list[str]:
        return [name for name in self.whole.names if name not in self.hidden]

    @property
    def index_names(self) -> list[Any]:
        return self.whole.index_names

    def with_index_column(self, name: str) -> "Subset":
        return replace(self, whole=self.whole.with_index_column(name))

    def require_unchanged(self) -> None:
        self.whole.require_unchanged()

    def supplied(self, attached: Collection[str]) -> "Subset":
        return replace(self, whole=self.whole.supplied(set(attached).difference(self.needed)))

    def attach(self, name: str, values: Any) -> "Subset":
        return replace(self, whole=self.whole.attach(name, values))

    def columns(self, names: Sequence[str]) -> Blocks[Columns]:
        return self.whole.columns(self._with_needed(names)).map(
            partial(_rows_of, self.chosen, self.tolerated)
        )

    def gather(self, blocks: Blocks[T], function: Callable[[T], Any], like: Any) -> Any:
        return self.whole.gather(blocks, function, like)

    def sample(self, names: Sequence[str], share: float) -> "Subset":  # type: ignore[override]
        return replace(self, whole=self.whole.sample(self._with_needed(names), share))

    def _with_needed(self, names: Sequence[str]) -> list[str]:
        return list(dict.fromkeys([*names, *self.needed]))


def _rows_of(
    chosen: Callable[[Columns], Array], tolerated: Collection[str], columns: Columns
) -> Columns:
    complete = columns.complete(tolerated)
    return complete.take(chosen(complete)) if len(complete) else complete
