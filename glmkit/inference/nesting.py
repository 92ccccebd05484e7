"""Whether one fit is a special case of another, and so can be tested against it."""

from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from glmkit._util.arrays import Array
from glmkit.formula.design import Design
from glmkit.formula.expression import Call
from glmkit.likelihoods.base import Likelihood
from glmkit.likelihoods.dispersion import DISPERSION
from glmkit.linalg.basis import Basis
from glmkit.linalg.cholesky import dependent_columns
from glmkit.linalg.coded import CodedMatrix
from glmkit.linalg.rows import GROUPED, MAIN, Rows
from glmkit.model.random import components_of
from glmkit.model.roles import SHIFTS
from glmkit.model.state import FitState
from glmkit.solvers.rank import find_rank

# The share of a predictor's squared length that a design may miss and still span it.
_SPANNED = 1e-10


class Nesting(NamedTuple):
    #: Why there is no test, if there is none.
    obstacle: str | None = None
    #: How many of the larger model's parameters are on the edge of their range in the smaller.
    on_boundary: int = 0


def nesting(small: FitState, large: FitState) -> Nesting:
    """Whether `small` is a special case of `large`. A smooth counts with its whole basis."""
    if any(fit.covariance != "model" or fit.options.firth for fit in (small, large)):
        return Nesting("robust errors and Firth's penalty call for wald_test()")
    if not (small.converged and large.converged):
        return Nesting("one of them did not converge")
    found = _of_likelihoods(small, large)
    if found.obstacle:
        return found
    if small.n_params == large.n_params:
        return Nesting("they have as many parameters, so neither is nested in the other")
    if (variances := _added_variances(small, large)) is None:
        return Nesting("the random terms of the smaller are not among those of the larger")
    if not all(any(own <= other for other in _absorbed(large)) for own in _absorbed(small)):
        return Nesting("the larger does not absorb every factor that the smaller does")
    found = Nesting(None, found.on_boundary + variances)
    parts = [
        part
        for part in _parts(_freed(small, large))
        if any(part in fit.model.spec.designs for fit in (small, large))
    ]
    if large.model.absorbed is not None and _has_terms(small, large, MAIN):
        return found
    if not _are_in_memory(small, large):
        is_nested = all(_has_terms(small, large, part) for part in parts)
        return found if is_nested else Nesting("their terms are not nested")
    return (
        found
        if all(_spans(small, large, part) for part in parts)
        else Nesting("they are not nested")
    )


def has_same_fixed_effects(one: FitState, other: FitState) -> bool:
    """Whether their restricted likelihoods compare. Even rescaling a column shifts that."""
    if _contents(one, MAIN) != _contents(other, MAIN):
        return False
    if one.model.link.name != other.model.link.name:
        return False
    columns = [_fitted_columns(fit) for fit in (one, other)]
    if columns[0].keys() != columns[1].keys():
        return False
    if not _are_in_memory(one, other):
        return True
    sizes = [fit.solved().ranks[MAIN].design_sizes for fit in (one, other)]
    return _spans(one, other, MAIN) and all(
        np.isclose(sizes[0][at], sizes[1][columns[1][name]], _SPANNED, 0)
        for name, at in columns[0].items()
    )


def _absorbed(fit: FitState) -> list[set[str]]:
    """The columns of each absorbed factor. a^b holds a."""
    return [{each.node.key for each in groups.expressions} for groups in fit.model.spec.absorbed]


def _fitted_columns(fit: FitState) -> dict[str, int]:
    names, aliased = fit.model.spec.design.names, fit.model.aliases.get(MAIN, {})
    return {name: at for at, name in enumerate(names) if at not in aliased}


def _are_in_memory(*fits: FitState) -> bool:
    return all(fit.frame is not None and fit.frame.source.in_memory for fit in fits)


def _added_variances(small: FitState, large: FitState) -> int | None:
    """None unless the columns that are correlated in the smaller are so in the larger too."""
    if not small.model.spec.groupings:
        return sum(len(grouping.names) for grouping in large.model.spec.groupings)
    columns = _random_values if _are_in_memory(small, large) else _random_names
    inner, outer = (_by_component(fit, columns(fit)) for fit in (small, large))
    if not all(any(block <= other for other in outer) for block in inner):
        return None
    added = sum(map(len, outer)) - sum(map(len, inner))
    return added if added >= 0 else None


def _by_component(fit: FitState, columns: list[Hashable]) -> list[set[Hashable]]:
    left = iter(columns)
    components = components_of(fit.model.spec.groupings)
    return [{next(left) for _ in range(component.width)} for _, _, component in components]


def _random_names(fit: FitState) -> list[Hashable]:
    return [
        (frozenset(each.node.key for each in grouping.groups.expressions), name)
        for grouping in fit.model.spec.groupings
        for name in grouping.names
    ]


def _random_values(fit: FitState) -> list[Hashable]:
    """A hash of each random column and of how it groups the rows, whatever they are called."""
    if not fit.model.spec.groupings:
        return []
    frame, order = fit.rows(), _order(fit)
    blocks = frame.columns.sum(lambda rows: [frame.spec.matrices(rows)[0][GROUPED].categorical])
    found: list[Hashable] = []
    for pieces in zip(*blocks, strict=True):
        codes = np.concatenate([piece.codes for piece in pieces])
        values = [np.ones(len(p.codes)) if p.values is None else p.values for p in pieces]
        groups = pd.factorize(codes[order])[0]
        found.append(hash((groups.tobytes(), np.concatenate(values)[order].tobytes())))
    return found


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
    return Nesting(None, len(extra))


def _has_terms(small: FitState, large: FitState, part: str) -> bool:
    (terms, shifts), (more_terms, their_shifts) = _contents(small, part), _contents(large, part)
    return terms <= more_terms and shifts == their_shifts


def _contents(fit: FitState, part: str) -> tuple[set[frozenset[str]], list[str | None]]:
    """A part's terms, and its offsets."""
    spec = fit.model.spec
    if (design := spec.designs.get(part)) is None:
        return {frozenset()}, []
    shifts = [spec.roles.get(role) for role in SHIFTS if part == MAIN]
    return _terms(design), [*(offset.name for offset in design.offsets), *shifts]


def _terms(design: Design) -> set[frozenset[str]]:
    """Smooths of one name may differ in their options. One that is not cyclic holds its line."""
    keys = {name: factor.expression.node.key for name, factor in design.factors.items()}
    terms = {frozenset(keys[name] for name in term) for term in design.terms}
    for curve in design.curves:
        call = design.factors[curve.term[0]].expression.node
        if len(curve.term) == 1 and curve.columns != curve.wiggles and isinstance(call, Call):
            terms.add(frozenset([call.args[0].key]))
    return terms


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
