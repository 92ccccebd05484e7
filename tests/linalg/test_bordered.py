"""The bordered algebra, dense and sparse, against numpy on the whole matrix."""

from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, sparse

from glmkit.linalg.bordered import Bordered, Component
from glmkit.linalg.coded import CategoricalBlock, CodedMatrix

ROWS = 50
# The lead has a correlated pair and a column of its own. Two last columns have no prior.
COMPONENTS = (Component(0, 2, 7), Component(14, 1, 7), Component(21, 2, 4))


def coded(rng, levels, width):
    codes = rng.integers(1, levels + 1, ROWS)
    blocks = [CategoricalBlock(codes, v, np.arange(levels)) for v in rng.normal(size=(width, ROWS))]
    return CodedMatrix.of_codes(blocks, ROWS)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("is_singular", [False, True])
def test_the_factor_gives_what_the_whole_matrix_does(form, is_singular):
    rng = np.random.default_rng(0)
    free = CodedMatrix(rng.normal(size=(2, ROWS)), np.arange(2), (), 2)
    lead, rest = coded(rng, 7, 3), coded(rng, 4, 2).beside(free)
    design = lead.beside(rest).transposed().T
    gram = design.T @ design
    blocks = np.array([gram[level:21:7, level:21:7] for level in range(7)])
    bordered = Bordered(blocks, form(gram[:21, 21:]), gram[21:, 21:])
    roots = [rng.normal(size=(each.width, each.width)) for each in COMPONENTS]
    for root in roots if is_singular else ():
        root[:, -1] = 0.0
    pieces = (np.kron(r, np.eye(c.levels)) for r, c in zip(roots, COMPONENTS, strict=True))
    scale = linalg.block_diag(*pieces, np.eye(2))
    whole = scale.T @ gram @ scale + np.diag(np.arange(31) < 29)
    inverse, right = np.linalg.inv(whole), rng.normal(size=(31, 3))

    factor = bordered.factor(COMPONENTS, roots)
    assert_allclose(bordered.dot(right[:, 0]), gram @ right[:, 0])
    assert_allclose(bordered.diagonal(), gram.diagonal())
    assert_allclose(bordered.beside_head(29), gram[:29, 29:])
    assert_allclose(factor.log_determinant, np.linalg.slogdet(whole)[1])
    assert_allclose(factor.solve(right), inverse @ right)
    for component in COMPONENTS:
        places = component.of(np.arange(31)).T
        expected = [inverse[np.ix_(at, at)] for at in places]
        assert_allclose(factor.inverse_blocks(component), expected, atol=1e-12)
    variances = np.diag(design @ scale @ inverse @ scale.T @ design.T)
    assert_allclose(factor.row_variances()(lead, rest), variances)


@pytest.mark.parametrize("width", [1, 2])
def test_a_matrix_that_is_not_positive_definite_has_no_factor(width):
    bordered = Bordered(-2 * np.eye(width)[None], np.zeros((width, 0)), np.zeros((0, 0)))
    assert bordered.factor([Component(0, width, 1)], [np.eye(width)]) is None


def test_a_large_and_nearly_empty_border_is_kept_sparse():
    border = sparse.eye_array(1000, 200, format="csr")
    pieces = [border[:, start:stop] for start, stop in pairwise([0, 150, 200])]
    found = Bordered.of(np.ones((1000, 1, 1)), pieces, np.eye(200)).border
    assert sparse.issparse(found)
    assert (found != border).nnz == 0
