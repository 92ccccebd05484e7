"""Each row's score and weights against differences of its loss, for every family and link."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import glmkit as gk
from glmkit.links import LINKS

SHARES, COUNTS, AMOUNTS = [0.0, 0.25, 1.0], [0.0, 1.0, 4.0], [0.3, 0.9, 2.5]
RESPONSES = {
    gk.Gaussian(): AMOUNTS,
    gk.Bernoulli(): [0.0, 1.0, 1.0],
    gk.Binomial(): SHARES,
    gk.QuasiBinomial(): SHARES,
    gk.Poisson(): COUNTS,
    gk.QuasiPoisson(): COUNTS,
    gk.NegativeBinomial(1.7): COUNTS,
    gk.Gamma(): AMOUNTS,
    gk.Exponential(): AMOUNTS,
    gk.InverseGaussian(): AMOUNTS,
    gk.Tweedie(1.4): [0.0, 0.9, 2.5],
    gk.Beta(6.0): [0.1, 0.5, 0.8],
}
MEANS = np.array([0.2, 0.55, 0.7])
every_pair = pytest.mark.parametrize(
    ("family", "link"),
    [(family, LINKS[name]) for family in RESPONSES for name in LINKS if name != "softmax"],
    ids=repr,
)


def terms(family, link, y, linear, observed):
    return family._derivatives(link, np.asarray(y), linear, observed)


@every_pair
def test_score_and_observed_weight_are_derivatives_of_the_loss(family, link):
    y, linear, h = RESPONSES[family], link(MEANS), 1e-5
    with np.errstate(all="ignore"):
        below, here, above = (terms(family, link, y, linear + s, True) for s in (-h, 0, h))
    assert_allclose(here.score, (below.loss - above.loss) / (4 * h), rtol=1e-6, atol=1e-9)
    assert_allclose(here.weight, (below.score - above.score) / (2 * h), rtol=1e-6, atol=1e-9)


@every_pair
def test_expected_weight_is_the_mean_of_the_observed(family, link):
    linear = link(MEANS)
    # The observed weight is linear in T(y), so its mean is its value at the mean of T.
    with np.errstate(all="ignore"):
        expected = terms(family, link, RESPONSES[family], linear, False).weight
        if isinstance(family, gk.Beta):
            draws = stats.beta(6 * MEANS, 6 * (1 - MEANS)).ppf(
                (np.arange(4000)[:, None] + 0.5) / 4000
            )
            found = terms(family, link, draws.ravel(), np.tile(linear, 4000), True).weight
            assert_allclose(expected, found.reshape(4000, 3).mean(axis=0), rtol=1e-3)
        else:
            assert_allclose(expected, terms(family, link, MEANS, linear, True).weight, rtol=1e-9)
