"""The errors and warnings that glmkit raises on purpose, and helpers that word them."""

import inspect
import re
import warnings
from collections.abc import Collection, Iterable
from pathlib import Path

import numpy as np

from glmkit._util import vocabulary

_PACKAGE = str(Path(__file__).parent)
# Below this length, one changed letter is another word: sin and min.
_SHORTEST_WITH_A_WRONG_LETTER = 4
_SHORTEST_WITH_TWO_SLIPS = 9


class GlmkitError(ValueError):
    """Base of every deliberate error."""


class FormulaError(GlmkitError):
    """A formula cannot be read or evaluated."""


class DataError(GlmkitError):
    """A file, column or value cannot be used."""


class LimitError(GlmkitError):
    """The input is past one of the stated limits."""


class GlmkitWarning(UserWarning):
    """Base of every deliberate warning."""


class ConvergenceWarning(GlmkitWarning):
    """The fit stopped short of an interior optimum."""


class SeparationWarning(GlmkitWarning):
    """Some estimates are infinite."""


class AliasingWarning(GlmkitWarning):
    """A coefficient or a prediction is not estimable."""


class DataWarning(GlmkitWarning):
    """The data was used, but looks like a mistake."""


def warn(message: str, category: type[GlmkitWarning] = GlmkitWarning) -> None:
    """Warn at the user's line, however deep in the package the call is."""
    frame = inspect.currentframe()
    level = 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def quote(value: object) -> str:
    """A value as the user would type it."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float):
        return f"{value:.15g}"
    text = repr(value) if isinstance(value, str) else str(value)
    return text if len(text) <= 80 else text[:77] + "..."


def joined(words: Iterable[str], most: int = 8) -> str:
    """'a, b and c', cut short when there are many."""
    items = list(words)
    if len(items) > most:
        return f"{', '.join(items[:most])} and {len(items) - most:,} more"
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def listing(values: Iterable[object], most: int = 8) -> str:
    return joined(map(quote, values), most)


def counted(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"


def nearest(name: object, known: Iterable[object]) -> str:
    """' Did you mean ...?' when `name` is a slip of the keys for a known name, else nothing."""
    typed = str(name).strip().casefold()
    folded = {str(option).strip().casefold(): option for option in known}
    for slips in range(3):
        for meant, option in folded.items():
            if _is_typo(typed, meant, slips):
                return f" Did you mean {quote(option)}?"
    return ""


def _is_typo(typed: str, meant: str, slips: int) -> bool:
    if slips == 0:
        return typed == meant
    shorter, longer = sorted((len(typed), len(meant)))
    if shorter < 2 or longer - shorter > slips:
        return False
    if slips > 1 and longer < _SHORTEST_WITH_TWO_SLIPS:
        return False
    if longer == shorter < _SHORTEST_WITH_A_WRONG_LETTER and sorted(typed) != sorted(meant):
        return False
    # Another number is another thing: HC4 is not HC3, nor x2 x1.
    return re.findall(r"\d+", typed) == re.findall(r"\d+", meant) and _within(typed, meant, slips)


def _within(a: str, b: str, edits: int) -> bool:
    """Whether so many letters dropped, added, changed or swapped can turn `a` into `b`."""
    if a == b or edits == 0:
        return a == b
    shared = next((at for at, letter in enumerate(a) if letter != b[at : at + 1]), len(a))
    a, b = a[shared:], b[shared:]
    rests = [(a[1:], b), (a, b[1:]), (a[1:], b[1:])]
    if a[:2] == b[:2][::-1]:
        rests.append((a[2:], b[2:]))
    return any(_within(*rest, edits - 1) for rest in rests)


def _hint(kind: str, value: object, choices: Collection[object]) -> str:
    """What another library's word is here, or else the name that was mistyped."""
    advice = vocabulary.advice(kind, value, choices)
    return nearest(value, choices) if advice is None else advice


def require_choice(option: str, value: object, choices: Collection[object]) -> None:
    """Refuse a value that is not one of the choices. `option` is its kind in the vocabulary."""
    if not any(isinstance(value, type(choice)) and value == choice for choice in choices):
        shown = vocabulary.foreign_name(value) or quote(value)
        raise GlmkitError(
            f"Unknown {option} {shown}.{_hint(option, value, choices)} "
            f"The choices are {listing(choices, 30)}."
        )


def require_positive(option: str, value: object, *, whole: bool = False) -> None:
    kinds = (int, np.integer) if whole else (int, float, np.integer, np.floating)
    if isinstance(value, bool) or not isinstance(value, kinds) or not 0 < value < np.inf:
        kind = "whole number" if whole else "number"
        raise GlmkitError(f"{option} must be a positive {kind}, not {quote(value)}.")


def require_seed(seed: object) -> None:
    if seed is not None and (not isinstance(seed, int | np.integer) or seed < 0):
        raise GlmkitError(f"seed must be a whole number from 0 up, not {quote(seed)}.")


def require_alpha(alpha: float) -> None:
    if not isinstance(alpha, float) or not 0 < alpha < 1:
        raise GlmkitError(
            f"alpha must lie between 0 and 1, not {quote(alpha)}. For 95% intervals use 0.05."
        )


def refuse_unknown(given: Iterable[str], known: Collection[str]) -> None:
    """Refuse the first keyword argument that is not known."""
    for name in given:
        if name not in known:
            raise GlmkitError(f"Unknown option {name!r}.{_hint('option', name, known)}")


def attribute_hint(name: str, members: Collection[str] | None = None) -> str:
    """' Use ....' for what another library's fit calls `name`, else nothing.

    `members` are those of the model at hand, where it has fewer than a GLM's fit.
    """
    if name.startswith("_"):
        return ""
    return vocabulary.advice("attribute", name, members) or ""
