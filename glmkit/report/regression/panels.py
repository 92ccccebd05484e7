"""What stands under one heading of a regression table: a fit, or a list of fits."""

from collections import Counter
from dataclasses import dataclass

from glmkit.errors import GlmkitError, joined
from glmkit.linalg.rows import MAIN
from glmkit.model.state import FitState
from glmkit.report.regression import foot
from glmkit.report.regression.blocks import Block, Place, blocks, count, measure
from glmkit.report.regression.style import Style
from glmkit.tables.grid import Cell

_MOST_NAMED = 12


@dataclass(frozen=True)
class Panel:
    name: str
    fits: list[FitState]
    measure: str
    blocks: dict[Place, Block]
    foot: dict[str, str]
    notes: list[str]
    warnings: list[str]


def panel(name: str, fits: list[FitState], exponentiate: bool, style: Style) -> Panel:
    if len(kinds := list(dict.fromkeys(foot.description(fit, {}) for fit in fits))) > 1:
        raise GlmkitError(
            f"The fits in a list share a column, so they must be of one kind. One is: {kinds[0]} "
            f"Another is: {kinds[1]} Give each its own column, as in regression_table(a, b)."
        )
    each = [blocks(fit, exponentiate, style) for fit in fits]
    feet = [foot.foot_rows(fit, style.labels) | foot.requested_rows(fit, style) for fit in fits]
    methods = [foot.method_notes(fit, exponentiate, style) for fit in fits]
    notes = [*methods[0], *foot.dropped_note(fits)]
    warnings = [foot.warnings(fit, style.labels) for fit in fits]
    found, rows = each[0], feet[0]
    if len(fits) > 1:
        own, shared = _own_terms(fits, each)
        found = {place: block for chosen in own for place, block in chosen.items()}
        rows = _common_rows(fits, feet)
        subjects = [joined(dict.fromkeys(b.label for b in chosen.values())) for chosen in own]
        for fit, texts in zip(fits, methods, strict=True):
            texts += foot.group_notes(fit, style.labels)  # the foot has only what all agree on
        common, particular = _by_holders(subjects, methods)
        separate = f"The estimates come from {len(fits)} separate models{shared}."
        notes = [*common, *foot.dropped_note(fits), separate, *particular]
        if style.counts and len({fit.counts.nobs for fit in fits}) > 1:
            for fit, chosen, figures in zip(fits, own, feet, strict=True):
                _count_beside(chosen, fit, figures)
        for subject, texts in zip(subjects, warnings, strict=True):
            texts[:] = [f"In the model of {subject}: {text}" for text in texts]
    title = measure(fits[0].model, MAIN, exponentiate)
    flat = [text for texts in warnings for text in texts]
    return Panel(name, fits, title, found, rows, list(dict.fromkeys(notes)), flat)


def _own_terms(
    fits: list[FitState], each: list[dict[Place, Block]]
) -> tuple[list[dict[Place, Block]], str]:
    """The terms that each fit shows, and words on those that several hold.

    Such a term adjusts the others. It is shown only from a fit that has nothing else.
    """
    each = [{place: b for place, b in found.items() if not b.is_baseline} for found in each]
    holders = Counter(place for found in each for place in found)
    own = [{place: b for place, b in found.items() if holders[place] == 1} for found in each]
    for at, found in enumerate(each):
        if not own[at] and len({place.term for place in found}) == 1:
            own[at] = found
    shown = Counter(place for chosen in own for place in chosen)
    for fit, chosen in zip(fits, own, strict=True):
        if not chosen or any(shown[place] > 1 for place in chosen):
            raise GlmkitError(
                f"The fits in a list share a column, but {fit.model.spec.formula!r} has no term "
                "of its own to show there. For a column each, use regression_table(*fits)."
            )
    shared = {place: b.label for found in each for place, b in found.items() if holders[place] > 1}
    if not shared:
        return own, ""
    which = "each" if all(holders[place] == len(fits) for place in shared) else "some"
    return own, f", {which} including {joined(dict.fromkeys(shared.values()), _MOST_NAMED)}"


def _by_holders(subjects: list[str], notes: list[list[str]]) -> tuple[list[str], list[str]]:
    """The notes that hold for every fit, and the others with the fits that they hold for."""
    common, particular = [], []
    for text in dict.fromkeys(text for own in notes for text in own):
        holders = [subject for subject, own in zip(subjects, notes, strict=True) if text in own]
        if len(holders) == len(subjects):
            common.append(text)
        else:
            models = "model" if len(holders) == 1 else "models"
            particular.append(f"In the {models} of {joined(holders, len(holders))}: {text}")
    return common, particular


def _common_rows(fits: list[FitState], feet: list[dict[str, str]]) -> dict[str, str]:
    """The figures on which the fits agree, and the range of their sizes."""
    rows = {k: text for k, text in feet[0].items() if all(own.get(k) == text for own in feet)}
    sizes = [fit.counts.nobs for fit in fits]
    return {"N": f"{min(sizes):,} to {max(sizes):,}", **rows}


def _count_beside(chosen: dict[Place, Block], fit: FitState, figures: dict[str, str]) -> None:
    """Where the fits' rows differ, a term with no counts by level shows those of its fit."""
    for block in chosen.values():
        if not any("rows" in line.cells for line in block.lines.values()):
            block.head["rows"] = count(fit.counts.nobs)
            if "Events" in figures:
                block.head["events"] = number_cell(figures["Events"])


def number_cell(text: str) -> Cell:
    """With its value, if the text is one number."""
    try:
        return Cell(text, float(text.replace(",", "").replace("−", "-")))
    except ValueError:
        return Cell(text)
