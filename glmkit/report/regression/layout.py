"""Panels lined up in one grid, with their notes."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from typing import Literal, NamedTuple, TypeVar

from glmkit.errors import GlmkitError, counted, joined
from glmkit.inference.coefficients import level
from glmkit.report import words
from glmkit.report.regression.blocks import Block, Cells, Place
from glmkit.report.regression.foot import outcome
from glmkit.report.regression.panels import Panel, number_cell
from glmkit.report.regression.style import Style
from glmkit.tables.grid import Cell, Column, Grid, Row
from glmkit.tables.text import one_line

_COUNTS = {"rows": "N", "events": "Events", "exposure": "Exposure"}
_MOST_NAMED = 20
Key = TypeVar("Key", bound=Hashable)


class _Line(NamedTuple):
    kind: Literal["section", "term", "level", "foot"]
    label: str
    #: For each panel.
    cells: list[Cells]


class _Slot(NamedTuple):
    """A column, and the cells that fill it."""

    column: Column
    key: str
    panels: list[int]


def grid(panels: list[Panel], style: Style, title: str, remarks: Iterable[str]) -> Grid:
    wanted = _wanted(panels, style)
    places = _without_zeros(wanted, panels)
    if not places:
        raise GlmkitError(
            "No term is left to show. Loosen keep= or drop=, or pass intercept=True for a model "
            "with no predictors."
        )
    lines = [*_body(panels, places), *_foot(panels, style)]
    slots = _slots(panels, lines, style)
    notes = _notes(panels, wanted, places, style)
    return Grid(
        one_line(title).strip(),
        [s.column._replace(group=one_line(s.column.group)) for s in slots],
        [row for line in lines for row in _rows(line, slots, style)],
        [one_line(note) for note in (*notes, *remarks) if note],
    )


def _merged(orders: Iterable[Iterable[Key]]) -> list[Key]:
    """All the keys. A new one goes ahead of the next that is known, and otherwise last."""
    merged: list[Key] = []
    for order in orders:
        known, waiting = set(merged), []
        for key in order:
            if key not in known:
                waiting.append(key)
            elif waiting:
                at = merged.index(key)
                merged[at:at], waiting = waiting, []
        merged += waiting
    return merged


def _blocks_at(panels: list[Panel], place: Place) -> list[Block]:
    return [panel.blocks[place] for panel in panels if place in panel.blocks]


def _wanted(panels: list[Panel], style: Style) -> list[Place]:
    """By section, and within it in the order of `keep`, or else as the terms first appear."""
    places = list(dict.fromkeys(place for panel in panels for place in panel.blocks))
    sections = list(dict.fromkeys(["", *(place.section for place in places)]))
    ranks = {}
    for place in places:
        blocks = _blocks_at(panels, place)
        names = {name for block in blocks for name in block.names}
        is_baseline = blocks[0].is_baseline
        kept = [at for at, name in enumerate(style.keep or ()) if name in names]
        if not names.isdisjoint(style.drop) or (is_baseline and not style.intercept):
            continue
        if kept or is_baseline or style.keep is None:
            # An interaction follows the last of its columns.
            ranks[place] = (
                sections.index(place.section),
                max(kept, default=-1 if is_baseline else 0),
            )
    return sorted(ranks, key=ranks.__getitem__)


def _without_zeros(places: list[Place], panels: list[Panel]) -> list[Place]:
    if not any(words.hidden_zeros(fit) for panel in panels for fit in panel.fits):
        return places
    return [p for p in places if not all(block.is_zero for block in _blocks_at(panels, p))]


def _body(panels: list[Panel], places: list[Place]) -> Iterator[_Line]:
    sections = list(dict.fromkeys(place.section for place in places))
    for section in sections:
        inside = [place for place in places if place.section == section]
        if sections not in ([""], ["", "Thresholds"]) or section:
            yield _Line("section", section or "Main part", [_measure(p, inside) for p in panels])
        for place in inside:
            yield from _term([panel.blocks.get(place) for panel in panels])


def _measure(panel: Panel, places: list[Place]) -> Cells:
    """A section says what its estimates are, where the heading does not."""
    measures = (panel.blocks[place].measure for place in places if place in panel.blocks)
    measure = next(measures, panel.measure)
    return {} if measure == panel.measure else {"estimate": Cell(measure)}


def _term(blocks: list[Block | None]) -> Iterator[_Line]:
    present = [block for block in blocks if block]
    yield _Line("term", present[0].label, [block.head if block else {} for block in blocks])
    lines = {key: line for block in present[::-1] for key, line in block.lines.items()}
    # Where the fits measure from different references, a line must name its own.
    labels = Counter(line.label for line in lines.values())
    is_unlike = len({frozenset(block.lines) for block in present}) > 1 or len(labels) < len(lines)
    for key in _merged(block.lines for block in present):
        cells = [b.lines[key].cells if b and key in b.lines else {} for b in blocks]
        yield _Line("level", lines[key].in_full if is_unlike else lines[key].label, cells)


def _foot(panels: list[Panel], style: Style) -> Iterator[_Line]:
    outcomes = [outcome(panel.fits[0], style.labels) for panel in panels]
    if len(set(outcomes)) > 1 and outcomes != [panel.name for panel in panels]:
        yield _Line("foot", "Outcome", [{"estimate": Cell(text)} for text in outcomes])
    # Merged from the end, so that a new row follows the one that it follows in its own panel.
    for label in reversed(_merged(reversed(panel.foot) for panel in panels)):
        if any(texts := [panel.foot.get(label, "") for panel in panels]):
            yield _Line("foot", label, [{"estimate": number_cell(text)} for text in texts])


def _slots(panels: list[Panel], lines: list[_Line], style: Style) -> list[_Slot]:
    """The columns that have something in them. Counts come once if they hold for every panel."""
    everyone = list(range(len(panels)))
    is_shared = all(
        len({tuple(map(own.get, _COUNTS)) for own in line.cells if own}) <= 1 for line in lines
    )
    is_shared &= len({panel.foot["N"] for panel in panels}) == 1
    shared = _count_titles(panels) if is_shared else {}
    slots = [_Slot(Column("", title, "right"), key, everyone) for key, title in shared.items()]
    has_ratios = any(panel.measure != "Estimate" for panel in panels)
    for at, panel in enumerate(panels):
        titles = {} if is_shared else _count_titles([panel])
        is_bare = style.uncertainty == "error" and not (
            has_ratios or style.p_values or style.counts
        )
        titles["estimate"] = "" if is_bare and panel.name else panel.measure
        if style.uncertainty == "interval":
            titles["interval"] = f"{level(style.alpha)} CI"
        if style.p_values:
            titles["p"] = "p"
        for key, title in titles.items():
            is_centred = key == "interval" or (key == "estimate" and style.uncertainty == "error")
            column = Column(panel.name, title, "center" if is_centred else "right")
            slots.append(_Slot(column, key, [at]))
    return [slot for slot in slots if any(_cell(line, slot, slot.key).text for line in lines)]


def _count_titles(panels: list[Panel]) -> dict[str, str]:
    models = [fit.model for panel in panels for fit in panel.fits]
    names = {words.total_name(model) for model in models if model.response.is_discrete}
    return _COUNTS | {"events": "Total" if len(names) > 1 else next(iter(names), "")}


def _cell(line: _Line, slot: _Slot, key: str) -> Cell:
    return next((line.cells[at][key] for at in slot.panels if key in line.cells[at]), Cell())


def _rows(line: _Line, slots: list[_Slot], style: Style) -> Iterator[Row]:
    cells = [_cell(line, slot, slot.key) for slot in slots]
    yield Row(line.kind, one_line(line.label), [c._replace(text=one_line(c.text)) for c in cells])
    errors = [_cell(line, slot, "error") if slot.key == "estimate" else Cell() for slot in slots]
    if style.uncertainty == "error" and any(cell.text for cell in errors):
        yield Row("below", "", errors)


def _notes(panels: list[Panel], wanted: list[Place], shown: list[Place], style: Style) -> list[str]:
    general = []
    blocks = [block for place in shown for block in _blocks_at(panels, place)]
    if any(fit.has_errors for panel in panels for fit in panel.fits):
        if style.uncertainty == "error":
            general.append("Standard errors are in brackets.")
        if style.stars:
            cuts = (f"{'*' * (at + 1)} p < {cut:g}" for at, cut in enumerate(style.stars))
            general.append(f"Stars: {', '.join(cuts)}.")
    if style.p_values and any(block.is_joint_test for block in blocks):
        general.append("A p-value with no estimate tests all of its term's coefficients together.")
    if zeros := len(wanted) - len(shown):
        general.append(f"Not shown: {counted(zeros, 'term')} that the penalty set to 0.")
    own = [[*panel.notes, *_unshown(panel, set(wanted))] for panel in panels]
    notes = _grouped(panels, own)
    notes[""] += general
    paragraphs = [f"{who}{' '.join(texts)}" for who, texts in notes.items() if texts]
    for who, texts in _grouped(panels, [panel.warnings for panel in panels]).items():
        paragraphs += [f"Warning{' on ' + who if who else ': '}{text}" for text in texts]
    return paragraphs


def _unshown(panel: Panel, wanted: set[Place]) -> list[str]:
    """A reader must know what the estimates are adjusted for."""
    left = (b.label for p, b in panel.blocks.items() if p not in wanted and not b.is_baseline)
    names = joined(dict.fromkeys(left), _MOST_NAMED)
    if not names:
        return []
    return [f"{'Also adjusted for' if len(panel.fits) == 1 else 'Not shown:'} {names}."]


def _grouped(panels: list[Panel], sentences: list[list[str]]) -> dict[str, list[str]]:
    """Each sentence once, under the names of the panels that it holds for, unless that is all."""
    groups: dict[str, list[str]] = defaultdict(list, {"": []})
    for text in dict.fromkeys(text for own in sentences for text in own):
        names = [panel.name for panel, own in zip(panels, sentences, strict=True) if text in own]
        groups["" if len(names) == len(panels) else f"{joined(names, len(names))}: "].append(text)
    return groups
