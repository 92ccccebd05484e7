"""The functions of a formula that make factors, and the contrasts that code them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress, pairwise
from typing import Any

import numpy as np

from glmkit._util import limits
from glmkit._util.arrays import Array
from glmkit.data.columns import Labels, Level, Numeral, Value, as_labels, plain, sort_levels
from glmkit.data.text import look_alikes
from glmkit.errors import listing
from glmkit.formula.transforms import whole
from glmkit.formula.undefined import UnlistedRows, defined

CONTRASTS = ("Treatment", "Sum", "Helmert", "Poly", "Diff")
#: A band's name shows this many digits of its ends, unless they would not tell two breaks apart.
BAND_DIGITS = 6
_ALL_DIGITS = 17


def contrast(kind: str, *args: Any, **options: Any) -> dict[str, Any]:
    """One of patsy's codings, as plain data. Each takes at most one argument."""
    given = [*args, *options.values()]
    most = 1 if kind in ("Treatment", "Sum", "Poly") else 0
    if len(given) > most or set(options) - {"reference", "omit", "scores"}:
        raise ValueError(f"{kind} does not take these arguments")
    argument = np.asarray(given[0]).tolist() if given else None
    if kind != "Poly" and isinstance(argument, list):
        raise ValueError(f"{kind} takes one level")
    if isinstance(argument, float) and argument.is_integer():
        argument = int(argument)  # arithmetic gives floats, even for the position -1
    return {"kind": kind, "argument": argument}


def factor(x: Any, levels: Any = None, labels: Any = None, ordered: bool = False) -> Labels:
    """R's factor(). Equal labels merge their levels."""
    if not isinstance(x, Labels) and not (isinstance(x, np.ndarray) and x.ndim == 1):
        raise ValueError("a factor is made from one column")
    column = as_labels(defined(x))
    if levels is not None:
        wanted = _as_levels(levels)
        codes = _positions(column.levels, wanted)[column.codes]
        if (codes < 0).any():
            raise UnlistedRows(codes < 0, f"its levels are {listing(wanted)}")
        column = Labels(codes, tuple(wanted), ordered=True)
    if labels is not None:
        names = _as_levels(labels)
        if len(names) == 1 and len(column.levels) > 1:
            names = [f"{names[0]}{at + 1}" for at in range(len(column.levels))]
        if len(names) != len(column.levels):
            raise ValueError(
                f"it has {len(names)} labels for the {len(column.levels)} levels "
                f"{listing(column.levels)}"
            )
        column = _labelled(column.codes, names)
    return _coded(column, contrast=contrast("Poly")) if ordered else _coded(column)


def with_contrast(data: Any, contrast: Any = None, levels: Any = None) -> Labels:
    """patsy's C()."""
    column = factor(data, levels)
    if contrast is None:
        return column
    if not isinstance(contrast, dict):
        matrix = np.array(contrast, dtype=float)
        if matrix.ndim != 2:
            raise ValueError(
                "a contrast is Treatment, Sum, Helmert, Poly, Diff or a matrix such as "
                "[[1, 0], [0, 1], [-1, -1]]"
            )
        contrast = {"kind": "matrix", "argument": matrix.tolist()}
    return _coded(column, contrast=contrast)


def relevel(x: Any, ref: Any) -> Labels:
    """R's relevel(), in which `ref` is always a label."""
    return _coded(factor(x), first=plain(ref))


def commonest(counts: Mapping[Level, float], n: Any = None, min: Any = None) -> list[Level]:
    """The `n` commonest levels and any that tie with them; or those of at least `min` rows."""
    if (n is None) == (min is None):
        raise ValueError(
            "write lump(g, 5) to keep 5 levels, or lump(g, min=30) for those of 30 rows"
        )
    if n is not None:
        min = sorted(counts.values())[-whole(n, "n", 1, limits.COEFFICIENTS) :][0]
    return list(sort_levels(level for level, count in counts.items() if count >= min))


def lumped(x: Any, kept: Sequence[Level], other: Any) -> Labels:
    """All other levels become one, but for a kept one spelt another way, which must be noticed."""
    column, other = factor(x), plain(other)
    places = _positions(column.levels, kept)
    known = set(kept)
    alike = look_alikes([*kept, *compress(column.levels, places < 0)])
    misspelt = {level for group in alike if not known.isdisjoint(group) for level in group}
    names = [
        kept[at] if at >= 0 else level if level in misspelt else other
        for level, at in zip(column.levels, places.tolist(), strict=True)
    ]
    last = [other, *(column.coding or {}).get("last", [])]
    merged = replace(_labelled(column.codes, names), ordered=column.ordered, coding=column.coding)
    return _coded(merged, last=last)


def levels_in_use(value: Any) -> tuple[tuple[Level, ...] | None, list[Level]]:
    """The order that the user gave to a column's levels, if any, and those that some row has."""
    column = factor(value)
    if "first" in (column.coding or {}):
        raise ValueError("give its levels, or put relevel() outside factor()")
    used = [column.levels[code] for code in np.unique(column.codes)]
    return column.levels if column.ordered else None, used


def levels_to_label(blocks: Sequence[tuple[tuple[Level, ...] | None, list[Level]]]) -> list[Level]:
    """The levels that factor(x, labels=) names, from `levels_in_use` of every block."""
    used = {level for _, levels in blocks for level in levels}
    order, *others = {order for order, _ in blocks}
    if order is not None and not others:
        return [level for level in order if level in used]
    levels = list(sort_levels(used))
    words = [level.casefold() for level in levels if isinstance(level, str)]
    if words != sorted(words):  # R sorts by the locale, so it would hand out the labels otherwise
        raise ValueError(f"give its levels too, since the order of {listing(levels)} is in doubt")
    return levels


def cut(
    x: Array,
    breaks: Any,
    labels: Any = None,
    include_lowest: bool = False,
    right: bool = True,
    dig_lab: int = BAND_DIGITS,
    ordered_result: bool = False,
) -> Value:
    """R's cut(). A number of bands has become breaks by now, by `equal_breaks`."""
    if np.ndim(x) != 1:
        raise ValueError("bands are made from one column")
    breaks = np.sort(np.atleast_1d(np.asarray(breaks, dtype=float)))
    if breaks.ndim != 1 or len(breaks) < 2 or not (breaks[1:] > breaks[:-1]).all():
        raise ValueError("give distinct breaks, as in cut(age, c(0, 40, 65, Inf))")
    digits = _telling_digits(breaks, whole(dig_lab, "dig.lab", 1, _ALL_DIGITS))
    names: Sequence[Level] = band_names(breaks, digits, right, include_lowest)
    codes = np.searchsorted(breaks, defined(x), side="left" if right else "right") - 1
    if include_lowest:
        codes[x == breaks[0 if right else -1]] = 0 if right else len(names) - 1
    if (outside := (codes < 0) | (codes >= len(names))).any():
        raise UnlistedRows(outside, f"its bands are {listing(names)}")
    if labels is False:
        return np.asarray(codes + 1)
    if labels is not None:
        names = _as_levels(labels)
        if len(names) != len(breaks) - 1:
            raise ValueError(f"it has {len(names)} labels for {len(breaks) - 1} bands")
    return factor(_labelled(codes, names), ordered=ordered_result)


def equal_breaks(count: Any, low: float, high: float) -> list[float]:
    """R's breaks for so many equal bands, which reach a thousandth of the range past its ends."""
    count = whole(np.asarray(count).item(), "number of bands", 2, limits.COEFFICIENTS)
    if not low < high:
        raise ValueError("its argument does not vary")
    margin = (high - low) / 1000
    inner = low + np.arange(1, count) * ((high - low) / count)
    return [float(low - margin), *inner.tolist(), float(high + margin)]


def band_names(breaks: Any, digits: int, right: bool, include_lowest: bool) -> list[str]:
    """Names such as (40,65], with so many significant digits."""
    ends = [f"{end:.{digits}g}" for end in breaks]
    names = [f"({low},{high}]" if right else f"[{low},{high})" for low, high in pairwise(ends)]
    if include_lowest:
        at = 0 if right else -1
        names[at] = f"[{names[at][1:-1]}]"
    return names


def _telling_digits(breaks: Array, least: int) -> int:
    """Enough digits to tell the breaks apart; if that takes more, all of their whole part too."""
    digits = least
    while len({f"{end:.{digits}g}" for end in breaks}) < len(breaks):
        digits += 1
    if digits == least:
        return digits
    largest = np.abs(breaks[np.isfinite(breaks)]).max()
    return max(digits, min(len(f"{largest:.0f}"), _ALL_DIGITS))


def _as_levels(values: Any) -> list[Level]:
    return [plain(value) for value in ([values] if np.isscalar(values) else values)]


def _labelled(codes: Array, names: Sequence[Level]) -> Labels:
    position = {name: at for at, name in enumerate(dict.fromkeys(names))}
    recode = np.array([position[name] for name in names])
    return Labels(recode[codes], tuple(position), ordered=True)


def _coded(column: Labels, **coding: Any) -> Labels:
    return replace(column, coding={**(column.coding or {}), **coding})


def _positions(found: Sequence[Level], wanted: Sequence[Level]) -> Array:
    """Where each found level is among the wanted, or −1. As in R, "1" names the number 1."""
    exact = {level: at for at, level in enumerate(wanted)}
    spelt = {_read(level): at for at, level in enumerate(wanted) if isinstance(level, str)}
    positions = []
    for level in found:
        if isinstance(level, Numeral) and level.text in exact:
            positions.append(exact[level.text])
        elif level in exact:
            positions.append(exact[level])
        elif isinstance(level, str):
            positions.append(exact.get(_read(level), -1))
        else:
            positions.append(spelt.get(level, -1))
    return np.array(positions, dtype=np.intp)


def _read(text: str) -> Level:
    """The number or the flag that the text spells, or else the text."""
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    try:
        return int(text) if text.isdecimal() else float(text)
    except ValueError:
        return text
