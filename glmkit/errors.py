"""The errors and warnings that glmkit raises on purpose, and helpers that word them."""

import difflib
import sys
import warnings
from collections.abc import Collection, Iterable
from pathlib import Path
from types import FrameType

import numpy as np

_PACKAGE = str(Path(__file__).parent)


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
    frame: FrameType | None = sys._getframe()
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
    """' Did you mean ...?' when one of the known names is close, else nothing."""
    folded = {str(option).casefold(): option for option in known}
    close = difflib.get_close_matches(str(name).casefold(), folded, n=1)
    return f" Did you mean {quote(folded[close[0]])}?" if close else ""


def require_choice(option: str, value: object, choices: Collection[object]) -> None:
    if not any(isinstance(value, type(choice)) and value == choice for choice in choices):
        raise GlmkitError(
            f"Unknown {option} {quote(value)}.{nearest(value, choices)} "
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
    for name in given:
        if name not in known:
            raise GlmkitError(f"Unknown option {name!r}.{nearest(name, known)}")
