"""Numbers as files write them: their decimal mark, and what their spelling says beyond them."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from glmkit._util import limits
from glmkit._util.arrays import Array
from glmkit.data.columns import EXACT_INTEGERS, Labels, Level, Numeral, as_labels
from glmkit.errors import DataError, DataWarning, listing, warn

_GROUP_MARKS = " '’\u00a0\u202f"
_PADDED = re.compile(r"[-+]?0\d")


@dataclass(frozen=True)
class Notation:
    """What the user says of a file's numbers."""

    decimal: str | None = None
    thousands: str | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ",") or (
            self.decimal and self.decimal == self.thousands
        ):
            raise DataError("decimal must be '.' or ',', and differ from thousands.")

    @property
    def marks(self) -> set[str]:
        """The decimal marks that the file may have."""
        return {self.decimal} if self.decimal else {".", ","} - {self.thousands}

    def fits(self, texts: Sequence[str], mark: str) -> bool:
        """Whether every text is a number under this decimal mark."""
        point = re.escape(mark)
        whole = rf"(\d+|[1-9]\d{{0,2}}([{re.escape(self._groups(mark))}]\d{{3}})+)"
        number = rf"[-+−]?(({whole}({point}\d*)?|{point}\d+)(e[-+]?\d+)?|inf(inity)?)"
        return all(map(re.compile(number, re.IGNORECASE).fullmatch, texts))

    def numbers(self, texts: Sequence[str], mark: str) -> list[int | float]:
        """Long integers stay exact."""
        table = str.maketrans({**dict.fromkeys(self._groups(mark)), mark: ".", "−": "-"})
        return [parse_number(text.translate(table)) for text in texts]

    def _groups(self, mark: str) -> str:
        return self.thousands or {".": ",", ",": "."}[mark] + _GROUP_MARKS


def parse_number(text: str) -> int | float:
    number = float(text)
    is_long = EXACT_INTEGERS <= abs(number) < np.inf and text.lstrip("+-").isdecimal()
    return int(text) if is_long else number


@dataclass(frozen=True)
class Spelling:
    """A column of numbers with the text that they were read from."""

    texts: Labels
    #: The number for each level of `texts`.
    numbers: Array

    @classmethod
    def of(cls, texts: pd.Categorical, numbers: pd.Series) -> "Spelling":
        present = numbers.notna().to_numpy()
        known = numbers[present].to_numpy()
        row_of = np.full(len(texts.categories), -1)
        row_of[texts.codes[present]] = np.arange(len(known))
        bare = as_labels(pd.Series(texts.categories.str.strip()).where(row_of >= 0))
        by_level = np.zeros(len(bare.levels), known.dtype)
        by_level[bare.codes[row_of >= 0]] = known[row_of[row_of >= 0]]
        return cls(bare[texts.codes], by_level)

    @property
    def merged(self) -> list[str]:
        """Texts that differ though their numbers are equal. 0.0 and -0.0 are only rounding."""
        spellings = defaultdict(set)
        for at in np.flatnonzero(pd.Index(self.numbers).duplicated(keep=False)):
            text = str(self.texts.levels[at])
            spellings[self.numbers[at]].add(text if self.numbers[at] else text.lstrip("-−"))
        return [text for texts in spellings.values() if len(texts) > 1 for text in sorted(texts)]

    @property
    def are_codes(self) -> bool:
        """Whether numbers would lose something: leading zeros, a difference or the last digits."""
        texts = [str(level) for level in self.texts.levels]
        is_long = (np.abs(self.numbers) >= EXACT_INTEGERS) & (self.numbers.dtype == float)
        is_rounded = any(texts[at].lstrip("+-").isdecimal() for at in np.flatnonzero(is_long))
        return is_rounded or any(map(_PADDED.match, texts)) or bool(self.merged)

    def labels(self, name: str, among_codes: bool = False) -> Labels:
        """The text of codes, or of a piece `among_codes`. Else numbers that remember their text."""
        texts, merged = [str(level) for level in self.texts.levels], set(self.merged)
        if pairs := [text for text in sorted(merged) if f"{text}.0" in merged]:
            warn(
                f"Column {name!r} has both {listing([pairs[0], pairs[0] + '.0'])}. They were kept "
                "apart; spell them alike if they are one level.",
                DataWarning,
            )
        if among_codes or self.are_codes:
            return replace(self.texts, coding={"numerals": True})
        distinct, first, recode = np.unique(self.numbers, return_index=True, return_inverse=True)
        levels: list[Level] = (distinct + 0).tolist()  # adding 0 makes -0.0 into 0.0
        if len(levels) <= limits.COEFFICIENTS and (np.abs(distinct) < EXACT_INTEGERS).all():
            levels = [Numeral(level, texts[at]) for level, at in zip(levels, first, strict=True)]
        codes = np.append(recode, -1).astype(self.texts.codes.dtype)[self.texts.codes]
        return Labels(codes, tuple(levels))
