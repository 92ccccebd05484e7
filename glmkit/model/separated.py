"""Saying in the user's terms why an estimate is infinite."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from glmkit._util.arrays import Array
from glmkit.errors import counted, joined, quote
from glmkit.formula.design import Design
from glmkit.formula.terms import Term
from glmkit.linalg.blocks import Blocks, Extent
from glmkit.linalg.rows import MAIN, Rows
from glmkit.model.findings import Finding
from glmkit.model.model import Model
from glmkit.model.options import allows_firth
from glmkit.solvers.solve import Solution

_MOST_CAUSES = 5


def separation_findings(model: Model, solution: Solution, is_reached: bool = True) -> list[Finding]:
    """One for each part with infinite estimates, which the table shows if `is_reached`."""
    if not model.is_separated:
        return []
    findings = []
    for part in model.spec.designs:
        own = [s for s in model.sections.each if s.part == part or (part == MAIN and not s.design)]
        names = [
            model.sections.names[at] for s in own for at in s.rows if np.isinf(model.estimates[at])
        ]
        is_log_series = model.family.shape_value == 0 and names == ["Intercept"]
        if names and not is_log_series:  # which has a finding of its own
            findings.append(
                _Explainer(model, part, solution.objective.rows).finding(names, is_reached)
            )
    return findings


@dataclass(frozen=True)
class _Explainer:
    model: Model
    part: str
    #: With their separated margins.
    rows: Blocks[Rows]

    def finding(self, infinite: list[str], is_reached: bool) -> Finding:
        certain, touched, unfinished, count = self.rows.sum(self._count)
        causes, explained = self._cells()
        if explained < certain or explained < touched or not causes:
            causes.append(self._in_general(touched, touched == count))
        verb = "is" if len(infinite) == 1 else "are"
        ending = "with no standard error or p-value"
        if not is_reached:
            ending = "and the table shows only where the steps had got to"
        consequence = f"{'; '.join(causes)}. So {joined(infinite)} {verb} infinite, {ending}."
        totals = self.rows.sum(lambda rows: self._certain(rows).sum(axis=0))
        if self.part != MAIN and totals.max() == count:
            return self._vanished(int(totals.argmax()), infinite)
        if self.part != MAIN:
            evidence = f"The {self.part} part is at its limit: {consequence}"
            remedy = "The other estimates are those of the limiting model. Simplify that part."
            return Finding("separation", "warning", evidence, remedy)
        firth = (
            ", or pass firth=True for finite estimates"
            if allows_firth(self.model.likelihood) and not self.model.spec.is_mixed
            else ""
        )
        evidence = f"{'Quasi-complete' if unfinished else 'Complete'} separation: {consequence}"
        return Finding("separation", "serious", evidence, f"Pool levels or drop the term{firth}.")

    def _vanished(self, limit: int, infinite: list[str]) -> Finding:
        """The whole part is at one of its two limits."""
        quantity = self.model.mean_model.quantities[self.part]
        outcome, remains = quantity.limits[limit], quantity.remains[limit]
        why = f"{infinite[0]} is infinite"
        if infinite[1:]:
            why = f"the data does not determine {joined(infinite)}, which show as infinite"
        evidence = (
            f"The data shows {outcome}, so the {self.part} part is at its limit on every row: "
            f"{why}, and the other estimates are those of "
            f"{remains or 'the model without that part'}."
        )
        keep = 'If that is the model you mean, give the part as "~ 1". Leaving it out fits another.'
        return Finding(outcome, "note", evidence, keep if remains else "Leave that part out.")

    @property
    def _design(self) -> Design:
        return self.model.spec.designs[self.part]

    @cached_property
    def _terms(self) -> list[Term]:
        """Those that separation moves."""
        model = self.model
        assert model.direction is not None
        own = model.direction[model.stack.design.span(self.part)]
        moved = np.count_nonzero(own.reshape(-1, len(self._design.names)), axis=0)
        return [
            term for term, span in self._design.layout.spans.items() if term and any(moved[span])
        ]

    @cached_property
    def _outcomes(self) -> Sequence[str]:
        model = self.model
        if self.part in model.mean_model.quantities:
            return model.mean_model.quantities[self.part].limits
        return model.response.extremes(model.spec.roles)

    def _certain(self, rows: Rows) -> Array:
        """For each row, which of the `_outcomes` it has at the limit."""
        model = self.model
        rates = model.linear(rows.matrices, rows.offsets).rates
        assert rates is not None and rows.separated is not None
        rate = rates[model.stack.members[self.part][0]] * np.count_nonzero(rows.separated, axis=1)
        if self.part != MAIN:
            return np.column_stack([rate < 0, rate > 0])
        rises = model.response.is_vector or model.link.slope(np.array(0.5)) > 0
        return model.response.certain(rows, rate if rises else -rate)

    def _count(self, rows: Rows) -> tuple[int, int, int, int]:
        """Outcomes that are certain, rows with any, rows with more to fit, and all rows."""
        assert rows.separated is not None
        counts = self._certain(rows).sum(axis=1)
        model = self.model.mean_model
        most = len(self._outcomes) - 1 if model.by_class else 1
        touched = np.count_nonzero(rows.separated, axis=1) if model.intercept_part else counts
        return int(counts.sum()), int((touched > 0).sum()), int((counts < most).sum()), len(rows)

    def _cells(self) -> tuple[list[str], int]:
        """The levels or cells whose rows are all separated, and how many outcomes that covers."""
        factors = self._design.factors
        terms = [term for term in self._terms if all(factors[name].width == 1 for name in term)][
            :20
        ]
        levels = [[factors[name].levels or (0, 1) for name in term] for term in terms]
        shapes = [tuple(map(len, each)) for each in levels]
        cells = partial(_cell_numbers, self._design.with_terms(terms), shapes)

        def tally(rows: Rows) -> tuple[Array, ...]:
            columns = [self.model.likelihood.informative(self.part, rows), *self._certain(rows).T]
            return tuple(
                np.array([np.bincount(cell, column, np.prod(shape) + 1) for column in columns])
                for cell, shape in zip(cells(rows), shapes, strict=True)
            )

        tables = self.rows.sum(tally)
        whole = [(table[1:] == table[0]) & (table[0] > 0) & (table[0, -1] == 0) for table in tables]

        def covered(rows: Rows) -> int:
            hits = [found[:, cell] for found, cell in zip(whole, cells(rows), strict=True)]
            return int(np.logical_or.reduce(hits).sum()) if hits else 0

        causes, named = [], list[tuple[set[str], int]]()
        for term, each, shape, table, found in zip(
            terms, levels, shapes, tables, whole, strict=True
        ):
            for outcome, cell in np.argwhere(found)[:200]:
                chosen = zip(term, each, np.unravel_index(cell, shape), strict=True)
                where = [f"{name} = {quote(values[at])}" for name, values, at in chosen]
                if not any(outcome == earlier and wider < set(where) for wider, earlier in named):
                    named.append((set(where), outcome))
                    count = int(table[0, cell])
                    subject, verb = (
                        ("the 1 row", "has") if count == 1 else (f"all {count:,} rows", "have")
                    )
                    causes.append(
                        f"{subject} with {' and '.join(where)} {verb} {self._outcomes[outcome]}"
                    )
        if len(causes) > _MOST_CAUSES:
            causes[_MOST_CAUSES:] = ["and likewise for other levels"]
        return causes, self.rows.sum(covered)

    def _in_general(self, count: int, is_every_row: bool) -> str:
        response = self.model.response
        factors = list(dict.fromkeys(name for term in self._terms for name in term))
        totals = self.rows.sum(lambda rows: self._certain(rows).sum(axis=0))
        if self.part != MAIN and (len(factors) != 1 or np.count_nonzero(totals) == 1):
            found = zip(totals, self._outcomes, strict=True)
            return " and ".join(f"{counted(n, 'row')} show {outcome}" for n, outcome in found if n)
        if not factors:
            return f"{response.name} takes the same extreme value on every row"
        for factor in map(self._design.factors.__getitem__, factors[:50]):
            if factor.levels is None and factor.width == 1 and not response.is_vector:
                low, high = spans = self.rows.sum(partial(self._spans, factor.name))
                is_apart = low.high < high.low or high.high < low.low
                if len(factors) == 1 or (is_every_row and is_apart):
                    return " and ".join(
                        f"all rows with {factor.name} {_range_in_words(span)} have {outcome}"
                        for span, outcome in zip(spans, self._outcomes, strict=True)
                        if span.low <= span.high
                    )
        subject = factors[0] if len(factors) == 1 else f"a combination of {joined(factors)}"
        verb = "rules out a class of {}" if response.is_vector else "predicts {} perfectly"
        return f"{subject} {verb.format(response.name)} in {counted(count, 'row')}"

    def _spans(self, name: str, rows: Rows) -> tuple[Extent, ...]:
        values = self._design.with_terms([(name,)]).values(rows.origin)[name]
        return tuple(Extent.of(values[certain]) for certain in self._certain(rows).T)


def _cell_numbers(design: Design, shapes: list[tuple[int, ...]], rows: Rows) -> list[Array]:
    """A number counts as a factor if it is 0 or 1; otherwise the row goes in an extra cell."""
    values, found = design.values(rows.origin), []
    for term, shape in zip(design.terms, shapes, strict=True):
        codes = [values[name] for name in term]
        odd = np.logical_or.reduce([(c != 0) & (c != 1) & (c.dtype.kind == "f") for c in codes])
        cell = np.ravel_multi_index([c.astype(np.intp) for c in codes], shape, mode="clip")
        found.append(np.where(odd, np.prod(shape), cell))
    return found


def _range_in_words(span: Extent) -> str:
    return f"= {span.low:g}" if span.low == span.high else f"from {span.low:g} to {span.high:g}"
