"""Whether one fit is a special case of another, and so can be tested against it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from glmkit._util.arrays import Array
from glmkit.likelihoods.base import Likelihood
from glmkit.likelihoods.dispersion import DISPERSION
from glmkit.linalg.basis import Basis
from glmkit.linalg.cholesky import dependent_columns
from glmkit.linalg.coded import CodedMatrix
from glmkit.linalg.rows import MAIN, Rows
from glmkit.model.roles import SHIFTS
from glmkit.model.state import FitState
from glmkit.solvers.rank import find_rank

# The share of a predictor's squared length that a design may miss and still span it.
_SPANNED = 1e-10


class Nesting(NamedTuple):
    #: Why there is no test, if there is none.
    obstacle: str | None = None
    #: Whether the smaller model lies on the edge of the larger one's parameters.
    is_on_boundary: bool = False


def nesting(small: FitState, large: FitState) -> Nesting:
    """`small` has no more parameters than `large`."""
    if any(fit.covariance != "model" or fit.options.firth for fit in (small, large)):
        return Nesting("robust errors and Firth's penalty call for wald_test()")
    if not (small.converged and large.converged):
        return Nesting("one of them did not converge")
    found = _of_likelihoods(small, large)
    if found.obstacle:
        return found
    if small.n_params == large.n_params:
        return Nesting("they have as many parameters, so neither is nested in the other")
    parts = [
        part
        for part in _parts(_freed(small, large))
        if any(part in fit.model.spec.designs for fit in (small, large))
    ]
    if any(fit.frame is None or not fit.frame.source.in_memory for fit in (small, large)):
        is_nested = all(_has_terms(small, large, part) for part in parts)
        return found if is_nested else Nesting("their terms are not nested")
    return (
        found
        if all(_spans(small, large, part) for part in parts)
        else Nesting("they are not nested")
    )


def _parts(likelihood: Likelihood) -> set[str]:
    """Pearson's φ counts as a constant part."""
    return {*likelihood.predictors, *([DISPERSION] if likelihood.uses_pearson else [])}


def _freed(small: FitState, large: FitState) -> Likelihood:
    """The smaller fit's likelihood, with its given shape set free if the larger estimates that."""
    inner, family = small.options.likelihood(), large.options.likelihood().family
    if family.needs_shape and type(inner.family) is type(family):
        return replace(small.options, family=family).likelihood()
    return inner


def _of_likelihoods(small: FitState, large: FitState) -> Nesting:
    inner, outer = _freed(small, large), large.options.likelihood()
    extra = _parts(outer) - _parts(inner)
    reduced = outer.without(extra) if _parts(inner) <= _parts(outer) else None
    if reduced is None or not inner.is_like(reduced):
        return Nesting("their families or links differ")
    designs = {part: d for part, d in large.model.spec.designs.items() if part in extra}
    if len(extra) > 1 or any(large.model.stack.bases[part].rank > 1 for part in designs):
        return Nesting(
            "several of the larger model's parameters vanish at once in the smaller, so no "
            "chi-square holds. Compare their AIC"
        )
    for part, design in designs.items():
        if not design.has_intercept:
            return Nesting(f"the {part} part has no intercept, so they are not nested")
    return Nesting(None, bool(extra))


def _has_terms(small: FitState, large: FitState, part: str) -> bool:
    def contents(fit: FitState) -> tuple[set[frozenset[str]], list[str | None]]:
        spec = fit.model.spec
        if (design := spec.designs.get(part)) is None:
            return {frozenset()}, []
        shifts = [spec.roles.get(role) for role in SHIFTS if part == MAIN]
        return set(map(frozenset, design.terms)), [*(o.name for o in design.offsets), *shifts]

    (terms, shifts), (more_terms, their_shifts) = contents(small), contents(large)
    return terms <= more_terms and shifts == their_shifts


def _spans(small: FitState, large: FitState, part: str) -> bool:
    """Whether the larger design reproduces a generic predictor of the smaller, offset and all."""
    rng = np.random.default_rng(0)
    generic = np.ones(1)
    if part in small.model.spec.designs:
        sizes = small.solved().ranks[part].design_sizes
        generic = small.model.spec.designs[part].basis.to_coded(
            rng.uniform(1, 2, len(sizes)) / np.where(sizes, sizes, 1)
        )

    def predictor(rows: Rows) -> list[Array]:
        return [_matrix(rows, part).dot(generic) + rows.offset(part)]

    wanted = np.concatenate(small.rows().rows.sum(predictor))
    wanted = wanted[_order(small)][np.argsort(_order(large))]
    designs = large.model.spec.designs
    basis = Basis(1)
    if part in designs:  # with its intercept, even if another part stands in for that
        blocks = large.rows().rows.map(lambda rows: (rows.matrices[part], rows.ones()))
        basis = find_rank(blocks, designs[part].basis).basis
    gram, start = np.zeros((basis.rank + 1, basis.rank + 1)), 0
    for rows in large.rows().rows.sum(lambda rows: [rows]):
        matrix = basis.prepare(_matrix(rows, part))
        target = wanted[start : start + len(rows)] - rows.offset(part)
        start += len(rows)
        gram[:-1, :-1] += basis.reduce_square(matrix.gram(rows.ones()).matrix())
        gram[-1] += np.append(basis.reduce(matrix.tdot(target)), target @ target)
    gram[:, -1] = gram[-1]
    return basis.rank in dependent_columns(gram, _SPANNED)[0]


def _matrix(rows: Rows, part: str) -> CodedMatrix:
    return rows.matrices[part] if part in rows.matrices else CodedMatrix.ones(len(rows))


def _order(fit: FitState) -> Array:
    """The rows by their index labels, so that two fits line up however they were sorted."""
    labels = fit.rows().rows.sum(lambda rows: [pd.util.hash_pandas_object(rows.origin.index)])
    return np.argsort(np.concatenate(labels), kind="stable")
