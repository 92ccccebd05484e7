"""Saying in the user's terms why a coefficient is aliased or infinite, or a fit unfinished."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from glmkit._util.arrays import Array
from glmkit.errors import counted, joined, quote
from glmkit.formula.terms import Term
from glmkit.linalg.blocks import Extent
from glmkit.linalg.rows import Rows
from glmkit.model.model import Model
from glmkit.model.training import Training


def aliasing(model: Model) -> str:
    names, causes = model.design.names, []
    for column, null in list(model.aliases.items())[:5]:
        others = [names[at] for at in sorted(null.indices) if at != column]
        cause = f"is a linear combination of {joined(others, 6)}" if others else "is 0 on every row"
        causes.append(f"{names[column]} {cause}")
    more = f"; and {len(model.aliases) - 5:,} more" if len(model.aliases) > 5 else ""
    return f"Not estimable (aliased), and so dropped: {'; '.join(causes)}{more}."


def convergence(training: Training) -> str | None:
    solution, options = training.solution, training.options
    if solution.status == "converged":
        return None
    if solution.status == "edge":
        return (
            "The optimum is on the edge (boundary) of the valid region: under the "
            f"{training.link.name} link some fitted means are at the limit of what the family "
            "allows. The estimates are the constrained optimum, but standard errors and p-values "
            "do not hold there. Consider the default link."
        )
    remedy = (
        "Raise max_iter" if solution.status == "exhausted" else "Try another link or fewer terms"
    )
    if options.method != "irls":
        remedy = (
            "Raise max_iter, " + ("change step, " if options.step else "") + 'or use method="irls"'
        )
    return (
        f"The fit did not converge in {counted(len(solution.losses) - 1, 'iteration')}, so its "
        f"estimates and standard errors are not to be trusted. {remedy}."
    )


def separation(model: Model, training: Training) -> str:
    assert model.direction is not None
    moved = (model.direction != 0).reshape(len(model.coef), -1).any(axis=1)
    terms = [
        term for term, span in model.design.layout.spans.items() if term and moved[list(span)].any()
    ]
    rows = training.solution.objective.rows
    closed, touched, left = rows.sum(_count_closed)
    causes, explained = _cells(model, training, terms)
    if explained < closed:
        causes.append(_in_general(model, training, terms, touched))
    infinite = [
        name
        for name, value in zip(model.flat_names, model.estimates.T.ravel(), strict=True)
        if np.isinf(value)
    ]
    firth = ", or pass firth=True for finite estimates" if model.family._allows_firth else ""
    return (
        f"{'Quasi-complete' if left else 'Complete'} separation: {'; '.join(causes)}. So "
        f"{joined(infinite)} {'is' if len(infinite) == 1 else 'are'} infinite, with no standard "
        f"error or p-value. Pool levels or drop the term{firth}."
    )


def _count_closed(rows: Rows) -> tuple[int, int, int]:
    assert rows.closed is not None
    margins = max(rows.closed.shape[1] - 1, 1)
    counts = rows.closed.sum(axis=1)
    return int(counts.sum()), int((counts > 0).sum()), int((counts < margins).sum())


def _outcomes(model: Model, rows: Rows) -> Array:
    """For each row, which of the `_outcome_names` separation makes certain."""
    assert rows.closed is not None
    if model.coef.ndim > 1:
        return rows.closed
    rising = model.family._edges(model.link, rows.y) * model.link.slope(np.full(len(rows), 0.5)) > 0
    return np.asarray(rows.closed & np.column_stack([~rising, rising]))


def _outcome_names(model: Model) -> list[str]:
    response = model.spec.response
    if model.coef.ndim > 1:
        return [
            f"no {label}" if response.parts else f"{response.name} ≠ {quote(label)}"
            for label in response.classes
        ]
    if "trials" in model.spec.roles:
        return [f"{response.name} = 0", f"{response.name} = {model.spec.roles['trials']}"]
    if response.parts:
        return [f"{part} = 0" for part in response.parts]
    if model.family._outcome == "binary":
        return [f"{response.name} = {quote(label)}" for label in response.classes]
    return [
        f"{response.name} at its lowest" if model.family.mean_range[0] else f"{response.name} = 0",
        f"{response.name} at its highest",
    ]


def _cells(model: Model, training: Training, terms: Sequence[Term]) -> tuple[list[str], int]:
    """The levels or cells whose rows are all separated, and how many margins that covers."""
    design = model.design
    terms = [term for term in terms if all(design.factors[name].width == 1 for name in term)][:20]
    levels = [[design.factors[name].levels or (0, 1) for name in term] for term in terms]
    shapes = [tuple(map(len, each)) for each in levels]
    small = design.with_terms(terms)

    def cells(rows: Rows) -> list[Array]:
        """A number counts as a factor if it is 0 or 1; otherwise the row goes in an extra cell."""
        values, found = small.values(rows.origin), []
        for term, shape in zip(terms, shapes, strict=True):
            codes = [values[name] for name in term]
            odd = np.logical_or.reduce([(c != 0) & (c != 1) & (c.dtype.kind == "f") for c in codes])
            cell = np.ravel_multi_index([c.astype(np.intp) for c in codes], shape, mode="clip")
            found.append(np.where(odd, np.prod(shape), cell))
        return found

    def tally(rows: Rows) -> tuple[Array, ...]:
        columns = [rows.ones(), *_outcomes(model, rows).T]
        sizes = (int(np.prod(shape)) + 1 for shape in shapes)
        return tuple(
            np.array([np.bincount(cell, c, size) for c in columns])
            for cell, size in zip(cells(rows), sizes, strict=True)
        )

    rows = training.solution.objective.rows
    tables = rows.sum(tally)
    whole = [(table[1:] == table[0]) & (table[0] > 0) & (table[0, -1] == 0) for table in tables]

    def covered(rows: Rows) -> int:
        hits = [found[:, cell] for found, cell in zip(whole, cells(rows), strict=True)]
        return int(np.logical_or.reduce(hits).sum()) if hits else 0

    causes, outcomes, named = [], _outcome_names(model), list[tuple[set[Any], int]]()
    for term, each, shape, table, found in zip(terms, levels, shapes, tables, whole, strict=True):
        for outcome, cell in np.argwhere(found)[:200]:
            where = [
                f"{name} = {quote(x[at])}"
                for name, x, at in zip(term, each, np.unravel_index(cell, shape), strict=True)
            ]
            if not any(outcome == earlier and wider < set(where) for wider, earlier in named):
                named.append((set(where), outcome))
                count = int(table[0, cell])
                subject, verb = (
                    ("the 1 row", "has") if count == 1 else (f"all {count:,} rows", "have")
                )
                causes.append(f"{subject} with {' and '.join(where)} {verb} {outcomes[outcome]}")
    return causes[:5] + ["and likewise for other levels"] * (len(causes) > 5), rows.sum(covered)


def _in_general(model: Model, training: Training, terms: Sequence[Term], count: int) -> str:
    name, factors = (
        model.spec.response.name,
        list(dict.fromkeys(f for term in terms for f in term)),
    )
    if not factors:
        return f"{name} takes the same extreme value on every row"
    every_row = count == training.dataset.counts.used
    for factor in map(model.design.factors.__getitem__, factors[:50]):
        if factor.levels is None and factor.width == 1 and model.coef.ndim == 1:
            low, high = spans = training.solution.objective.rows.sum(
                partial(_spans, model, factor.name)
            )
            apart = low.high < high.low or high.high < low.low
            if len(factors) == 1 or (every_row and apart):
                return " and ".join(
                    f"all rows with {factor.name} from {span.low:g} to {span.high:g} have {outcome}"
                    for span, outcome in zip(spans, _outcome_names(model), strict=True)
                    if span.low <= span.high
                )
    subject = factors[0] if len(factors) == 1 else f"a combination of {joined(factors)}"
    verb = f"rules out a class of {name}" if model.coef.ndim > 1 else f"predicts {name} perfectly"
    return f"{subject} {verb} in {counted(count, 'row')}"


def _spans(model: Model, name: str, rows: Rows) -> tuple[Extent, ...]:
    values = model.design.with_terms([(name,)]).values(rows.origin)[name]
    return tuple(Extent.of(values[certain]) for certain in _outcomes(model, rows).T)
