"""Whether a robust standard error has anything to go on.

A sandwich learns the variance from residuals. Where one or two rows, or clusters, carry nearly
all of an estimate, their residuals are fitted away, and the error comes out far too small.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from glmkit._util.arrays import Array
from glmkit.errors import counted, joined
from glmkit.inference.clusters import ClusterSums, cluster_ways, row_clusters
from glmkit.inference.leverage import observation_derivatives
from glmkit.linalg.rows import MAIN, Rows, scaled
from glmkit.model.findings import Finding, announce
from glmkit.model.model import Model
from glmkit.model.state import FitState

NO_INFORMATION = "robust error with no information"
_ENOUGH_UNITS = 2.5
_ENOUGH_CLUSTERS = 30
# Rows times estimates examined. Past it, the terms take turns with the errors that shrank most.
_MOST_WORK = 10_000_000
_LEAST_EXAMINED = 16
_BATCH = 8
_MOST_TERMS_NAMED = 100
_MOST_NAMED_IN_TERM = 2
# A robust variance under this share of the model-based one has shrunk suspiciously.
_SHRUNK = 0.5


def robust_findings(fit: FitState) -> list[Finding]:
    """Of the coefficients themselves."""
    model, findings = fit.model, []
    if fit.clusters is not None and fit.clusters < max(_ENOUGH_CLUSTERS, fit.n_coef):
        evidence = (
            f"With {fit.clusters} clusters for {counted(fit.n_coef, 'coefficient')}, clustered "
            "errors tend to be too small."
        )
        remedy = "Read borderline p-values with caution, or analyse the clusters' totals."
        findings.append(Finding("too few clusters", "warning", evidence, remedy))
    finite = np.flatnonzero(np.isfinite(model.estimates))
    working = model.sections.selection[finite]
    if model.stack.transform is not None:
        working = working @ model.stack.transform
    names, terms = model.sections.names, _terms(model)
    return findings + _unsupported(
        fit, working, [names[at] for at in finite], [terms[at] for at in finite.tolist()]
    )


def _terms(model: Model) -> dict[int, str]:
    """The term of each reported coefficient."""
    terms: dict[int, str] = {}
    for section in model.sections.each:
        terms |= dict.fromkeys(section.rows, section.part)
        prefix = "" if section.part == MAIN else f"{section.part}: "
        for term, span in section.design.layout.spans.items() if section.design else ():
            terms |= dict.fromkeys(section.rows_of(span), prefix + (":".join(term) or "Intercept"))
    return terms


def examined(
    fit: FitState, working: Array, names: Sequence[str], terms: Sequence[str] | None = None
) -> list[Finding]:
    """Of combinations of the working coefficients, for their table. It warns too.

    Those with the same entry in `terms` share their turn to be examined, and are listed together.
    """
    if not fit.is_robust or fit.solution is None:
        return []
    findings = _unsupported(fit, working, names, terms or names)
    announce(findings := [finding for finding in findings if finding not in fit.findings])
    return findings


def _unsupported(
    fit: FitState, working: Any, names: Sequence[str], terms: Sequence[str]
) -> list[Finding]:
    if not len(names):
        return []
    directions = np.asarray(working @ fit.solved().inverse_information())
    robust = (working * np.asarray(working @ fit.model.covariance)).sum(axis=1)
    shrinkage = robust / (working * directions).sum(axis=1)
    if not len(chosen := _chosen(fit, shrinkage, terms)):
        return []
    batches = np.array_split(directions[chosen], -(-len(chosen) // _BATCH))
    units = _effective_units(fit, batches)
    weak: dict[str, dict[str, None]] = {}
    for at in chosen[units < _ENOUGH_UNITS]:
        weak.setdefault(terms[at], {})[names[at]] = None
    if not weak:
        return []
    listed = (
        first + (f" (likewise {joined(others, _MOST_NAMED_IN_TERM)})" if others else "")
        for first, *others in weak.values()
    )
    cause = "one or two clusters" if fit.clusters else "one or two rows of high leverage"
    evidence = (
        f"The robust standard error of {joined(listed, _MOST_TERMS_NAMED)} rests on {cause}, "
        "whose residuals are fitted away, so it can be far too small and its p-value means nothing."
    )
    remedy = "Pool rare levels, or read that test from the fit with model-based errors."
    if fit.covariance == "survey":
        remedy = "Pool rare levels, or trim extreme weights."
    return [Finding(NO_INFORMATION, "serious", evidence, remedy)]


def _chosen(fit: FitState, shrinkage: Array, terms: Sequence[str]) -> Array:
    """The estimates to examine. A factor with many levels must not crowd out another term."""
    order = np.argsort(shrinkage)
    turn = pd.Series(order).groupby(np.array(terms)[order]).cumcount().to_numpy()
    is_shrunk = ~(shrinkage[order] > _SHRUNK * _typical_scale(fit))
    is_chosen = is_shrunk & (turn == 0)
    room = max(_MOST_WORK // fit.counts.used, _LEAST_EXAMINED)
    # Clusters can also hide a large error, but rows only shrink one.
    candidates = np.flatnonzero(is_shrunk | (fit.clusters is not None))
    is_chosen[candidates[np.argsort(turn[candidates], kind="stable")[:room]]] = True
    return np.sort(order[is_chosen])


def _typical_scale(fit: FitState) -> float:
    """How many times the inverse information the robust covariance is, all in all."""
    if fit.model.likelihood.uses_pearson:
        return fit.model.dispersion
    information = fit.solved().last.information
    assert information is not None
    return max(float(np.vdot(information, fit.model.covariance)) / len(information), 1.0)


def _effective_units(fit: FitState, batches: list[Array]) -> Array:
    """(Σv)²/Σv², where v is what each row or cluster adds to an estimate's model-based variance."""
    model, stack = fit.model, fit.model.net_stack

    def variances(rows: Rows) -> Iterator[Array]:
        matrices, weights = (
            stack.prepare(model.net(rows.matrices)),
            observation_derivatives(model, rows).weights,
        )
        for batch in batches:
            changes = [stack.dot(matrices, direction) for direction in batch]
            yield np.column_stack(
                [
                    sum((1 + (a != b)) * w * c[a] * c[b] for (a, b), w in weights.items())
                    for c in changes
                ]
            )

    # A sampled row is one unit, however many it stands for.
    power = 2 if fit.options.is_survey else 1

    def by_row(rows: Rows) -> Array:
        copies = rows.copies
        return np.hstack([[copies @ v, copies**power @ v**2] for v in variances(rows)])

    def by_cluster(way: tuple[str, ...], rows: Rows) -> tuple[ClusterSums, ...]:
        keys = row_clusters(way, rows)
        return tuple(ClusterSums.of(keys, scaled(v, rows.frequencies)) for v in variances(rows))

    if fit.clusters is None:
        total, squares = fit.rows().rows.sum(by_row)
        return np.asarray(total**2 / squares)
    units = []
    for way in cluster_ways(model).values():
        found = fit.rows().rows.sum(partial(by_cluster, way))
        sums = sparse.hstack([batch.sums for batch in found], format="csr")
        units.append(sums.sum(axis=0) ** 2 / (sums * sums).sum(axis=0))
    return np.asarray(np.min(units, axis=0))
