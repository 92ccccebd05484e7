"""Every closed form against what b, T, η and a alone give."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import glmkit as gk

COUNTS, AMOUNTS = np.array([0.0, 1.0, 4.0]), np.array([0.3, 0.9, 2.5])
MEANS = np.array([0.2, 0.55, 0.7])
CASES = [
    (gk.Gaussian(), AMOUNTS, 0.7),
    (gk.Bernoulli(), np.array([0.0, 1.0, 1.0]), 1.0),
    (gk.Binomial(), COUNTS / 4, 1 / 4),
    (gk.Poisson(), COUNTS, 1.0),
    (gk.NegativeBinomial(1.7), COUNTS, 1.0),
    (gk.Gamma(), AMOUNTS, 0.4),
    (gk.Exponential(), AMOUNTS, 1.0),
    (gk.InverseGaussian(), AMOUNTS, 0.4),
    (gk.Tweedie(1.4), AMOUNTS, 0.8),
]


def from_pieces(family):
    class Bare(gk.ExponentialFamily):
        log_b, T, eta, a = map(staticmethod, (family.log_b, family.T, family.eta, family.a))

    return Bare()


@pytest.mark.parametrize(("family", "y", "dispersion"), CASES, ids=[repr(c[0]) for c in CASES])
def test_closed_forms_equal_what_the_pieces_give(family, y, dispersion):
    bare, eta = from_pieces(family), family.eta(MEANS)
    arguments = {
        "mean": (eta,),
        "variance": (eta,),
        "unit_deviance": (y, MEANS),
        "root_variance": (MEANS,),
        "variance_growth": (MEANS,),
        "saturated_log_density": (y, dispersion),
    }
    for name, given in arguments.items():
        with np.errstate(all="ignore"):
            closed, derived = getattr(family, name)(*given), getattr(bare, name)(*given)
        assert_allclose(closed, derived, rtol=1e-6, atol=1e-8, err_msg=name)
    ratio = family.canonical_link(MEANS) / eta
    assert_allclose(ratio, ratio[0])


@pytest.mark.parametrize(("family", "y", "dispersion"), CASES, ids=[repr(c[0]) for c in CASES])
def test_the_edge_of_the_support_leaks_no_warning(family, y, dispersion):
    edge = np.array([0.0 if 0 in y or family.name == "tweedie" else y[0]] * 3)
    assert (family.unit_deviance(edge, MEANS) >= 0).all()
    assert (family.cdf(edge - 9, MEANS, dispersion) < 1e-9).all()


@pytest.mark.parametrize("power", [1.1, 1.5, 1.999])
def test_the_tweedie_density_keeps_its_digits_with_billions_of_claims(power):
    y, dispersion = np.array([0.5, 3.0, 700.0]), 1e-10
    saddlepoint = -np.log(2 * np.pi * dispersion * y**power) / 2
    assert_allclose(gk.Tweedie(power).saturated_log_density(y, dispersion), saddlepoint, 1e-9)


def test_a_nearly_certain_class_keeps_the_digits_of_its_log_probability():
    found = gk.links.Softmax().log_probabilities(np.array([[-40.0, -40.0], [0.0, 0.0]]))
    assert_allclose(found[:, 0], [-2 * np.exp(-40), -np.log(3)], rtol=1e-14)
