"""Several linear predictors, each on its part's design, with their coefficients in one vector.

XᵀWZ is formed pair by pair, so no stacked matrix ever exists.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, combinations_with_replacement, pairwise
from typing import TypeAlias

import numpy as np
from scipy import sparse

from glmkit._util.arrays import Array
from glmkit.linalg.basis import Basis
from glmkit.linalg.coded import CodedMatrix, Gram
from glmkit.linalg.rows import MAIN

#: By part. A part with no matrix is a constant, and its predictors are scalars.
Matrices: TypeAlias = Mapping[str, CodedMatrix]
#: By pair (a, b) of predictors with a ≤ b. An absent pair is 0.
Pairs: TypeAlias = dict[tuple[int, int], Array]
Products: TypeAlias = dict[tuple[int, int], Gram | Array]


@dataclass(frozen=True)
class Stack:
    #: The part of each linear predictor. Those of one part are next to each other.
    predictors: tuple[str, ...]
    bases: Mapping[str, Basis]

    @cached_property
    def spans(self) -> list[slice]:
        """Where each predictor's coefficients lie."""
        ends = accumulate((self.bases[part].rank for part in self.predictors), initial=0)
        return [slice(start, stop) for start, stop in pairwise(ends)]

    @cached_property
    def members(self) -> dict[str, range]:
        """The predictors of each part."""
        first = {part: self.predictors.index(part) for part in self.predictors}
        return {part: range(at, at + self.predictors.count(part)) for part, at in first.items()}

    @property
    def size(self) -> int:
        return int(self.spans[-1].stop)

    def span(self, part: str) -> slice:
        members = self.members[part]
        return slice(self.spans[members[0]].start, self.spans[members[-1]].stop)

    def positions(self, parts: Sequence[str]) -> Array:
        """Of the coefficients of some parts."""
        spans = (slice(0, 0), *map(self.span, parts))
        return np.concatenate([np.arange(span.start, span.stop) for span in spans])

    def only(self, parts: Sequence[str]) -> "Stack":
        return Stack(tuple(part for part in self.predictors if part in parts), self.bases)

    def with_basis(self, part: str, basis: Basis) -> "Stack":
        return replace(self, bases={**self.bases, part: basis})

    def spread(self, by_part: Mapping[str, Array]) -> Array:
        """A value for each column of each part, repeated for each of its predictors."""
        return np.concatenate([by_part[part] for part in self.predictors])

    # Between the working columns and the design's

    @cached_property
    def design(self) -> "Stack":
        """The stack of the designs' own columns."""
        bases = {part: Basis(basis.columns, basis.contrasts) for part, basis in self.bases.items()}
        return Stack(self.predictors, bases)

    @cached_property
    def transform(self) -> sparse.csr_array | None:
        """From working coefficients to the designs'. None stands for the identity."""
        if all(self.bases[part].transform is None for part in self.members):
            return None
        blocks = [self.bases[part].as_matrix for part in self.predictors]
        return sparse.csr_array(sparse.block_diag(blocks))

    def to_design(self, coef: Array) -> Array:
        return coef if self.transform is None else np.asarray(self.transform @ coef)

    def from_design(self, coef: Array) -> Array:
        pairs = zip(self.predictors, self.design.spans, strict=True)
        return np.concatenate([self.bases[part].from_design(coef[span]) for part, span in pairs])

    # Products with one block of rows. They take what `prepare` gives.

    def prepare(self, matrices: Matrices) -> Matrices:
        return {p: self.bases[p].prepare(matrices[p]) for p in self.members if p in matrices}

    def dot(
        self, matrices: Matrices, coef: Array, offsets: Mapping[str, Array] | None = None
    ) -> list[Array]:
        """X·coef + offset for each predictor."""
        linear: list[Array] = []
        for part, members in self.members.items():
            own = coef[self.span(part)]
            if part not in matrices:
                linear += list(own)
            elif len(members) == 1:
                linear.append(matrices[part].dot(self.bases[part].expand(own)))
            else:
                columns = self.bases[part].expand(own.reshape(len(members), -1).T)
                linear += list(matrices[part].dot(columns).T)
            if offsets and part in offsets:
                linear[-1] += offsets[part]
        return linear

    def dot_each(
        self, matrices: Matrices, coefs: Array, offsets: Mapping[str, Array]
    ) -> list[Array]:
        """As `dot`, for each row of `coefs` in one matrix product. The first axis is theirs."""
        linear = []
        for part, span in zip(self.predictors, self.spans, strict=True):
            if part not in matrices:
                linear.append(coefs[:, span.start])
                continue
            linear.append(matrices[part].dot(self.bases[part].expand(coefs[:, span].T)).T)
            if part in offsets:
                linear[-1] += offsets[part]
        return linear

    def tdot_each(self, matrices: Matrices, values: Array) -> Array:
        """As `tdot`, for values with axes (predictor, fit, row). It gives a row for each fit."""
        products = [
            self.bases[part].reduce(matrices[part].tdot(own.T)).T
            if part in matrices
            else own.sum(axis=1, keepdims=True)
            for part, own in zip(self.predictors, values, strict=True)
        ]
        return np.concatenate(products, axis=1)

    def bound(self, matrices: Matrices, coef: Array) -> list[Array]:
        """|X|·|coef| for each predictor, against which rounding error in `dot` is judged."""
        absolute = {part: matrix.absolute() for part, matrix in matrices.items()}
        return [
            absolute[part].dot(self.bases[part].expand_absolute(coef[span]))
            if part in absolute
            else np.abs(coef[span][0])
            for part, span in zip(self.predictors, self.spans, strict=True)
        ]

    def tdot(self, matrices: Matrices, values: Sequence[Array]) -> Array:
        """Xᵀ·values for each predictor, end to end."""
        products = []
        for part, members in self.members.items():
            if part not in matrices:
                products.append(np.array([values[a].sum() for a in members]))
                continue
            chosen = values[members.start : members.stop]
            own = chosen[0] if len(chosen) == 1 else np.array(chosen).T
            products.append(self.bases[part].reduce(matrices[part].tdot(own)).T.ravel())
        return np.concatenate(products)

    def products(self, matrices: Matrices, weights: Pairs) -> Products:
        """XᵀWZ for each pair, in a form that is cheap to add. `square` assembles the sum."""
        products: Products = {}
        for (a, b), weight in weights.items():
            left, right = (matrices.get(self.predictors[at]) for at in (a, b))
            if left is None:
                products[a, b] = np.atleast_2d(
                    weight.sum() if right is None else right.tdot(weight)
                )
            elif right is None:
                products[a, b] = left.tdot(weight)[:, None]
            else:
                products[a, b] = left.gram(weight) if left is right else left.cross(right, weight)
        return products

    def square(self, products: Products) -> Array:
        blocks = {}
        for (a, b), product in products.items():
            left, right = (self.bases[self.predictors[at]] for at in (a, b))
            block = product.matrix() if isinstance(product, Gram) else product
            blocks[a, b] = right.reduce(left.reduce(block).T).T
        if len(self.predictors) == 1:
            return blocks[0, 0]
        square = np.zeros((self.size, self.size))
        for (a, b), block in blocks.items():
            square[self.spans[a], self.spans[b]] = block
            square[self.spans[b], self.spans[a]] = block.T
        return square

    def to_sparse(self, matrices: Matrices, weights: Sequence[Array]) -> sparse.csr_array:
        """Each predictor's working columns times its weight, side by side. Not prepared."""
        columns = {
            part: self.bases[part].to_sparse(_or_ones(matrices, part)) for part in self.members
        }
        pairs = zip(self.predictors, weights, strict=True)
        blocks = [sparse.diags_array(weight) @ columns[part] for part, weight in pairs]
        return sparse.csr_array(sparse.hstack(blocks, format="csr"))

    # Quadratic forms, such as the variance of each row's linear predictors

    def forms(self, square: Array) -> Pairs:
        """A matrix over the coefficients, made ready for `quadratic`."""
        forms = {}
        for a, b in combinations_with_replacement(range(len(self.predictors)), 2):
            left, right = (self.bases[self.predictors[at]] for at in (a, b))
            form = right.expand(left.expand(square[self.spans[a], self.spans[b]]).T).T
            if self.predictors[a] != self.predictors[b]:
                corners = [np.zeros((size, size)) for size in form.shape]
                form = np.block([[corners[0], form], [form.T, corners[1]]]) / 2
            elif a != b:
                form = (form + form.T) / 2
            forms[a, b] = form
        return forms

    def quadratic(self, matrices: Matrices, forms: Pairs) -> Array:
        """xₐᵀ·S·x_b, with axes (row, a, b)."""
        count = len(self.predictors)
        result = np.empty((len(matrices[MAIN]), count, count))
        for (a, b), form in forms.items():
            matrix = _or_ones(matrices, self.predictors[a])
            if self.predictors[a] != self.predictors[b]:
                matrix = matrix.beside(_or_ones(matrices, self.predictors[b]))
            result[:, a, b] = result[:, b, a] = matrix.quadratic(form)
        return result


def _or_ones(matrices: Matrices, part: str) -> CodedMatrix:
    return matrices[part] if part in matrices else CodedMatrix.ones(len(matrices[MAIN]))


def outer(values: Sequence[Array], others: Sequence[Array]) -> Pairs:
    """values[a]·others[b] for each pair."""
    pairs = combinations_with_replacement(range(len(values)), 2)
    return {(a, b): values[a] * others[b] for a, b in pairs}


def as_matrices(pairs: Pairs, predictors: Sequence[int]) -> Array:
    """The symmetric matrix of each row over some predictors, with axes (row, a, b)."""
    matrices = np.zeros((len(pairs[0, 0]), len(predictors), len(predictors)))
    place = {predictor: at for at, predictor in enumerate(predictors)}
    for (a, b), values in pairs.items():
        if a in place and b in place:
            matrices[:, place[a], place[b]] = matrices[:, place[b], place[a]] = values
    return matrices
