"""Each row's scores and weights against differences of its loss, for every likelihood."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import glmkit as gk
from glmkit.likelihoods.glm import GLM
from glmkit.likelihoods.means import Linear
from glmkit.linalg.rows import Rows
from glmkit.linalg.stack import as_matrices
from glmkit.links import LINKS
from glmkit.model.options import Options

SHARES, COUNTS, AMOUNTS = [0.0, 0.25, 1.0], [0.0, 1.0, 4.0], [0.3, 0.9, 2.5]
INSIDE = [0.1, 0.5, 0.8]
MEANS = np.array([0.2, 0.55, 0.7])
SIMPLEX = [[0.2, 0.3, 0.5], [0.6, 0.2, 0.2], [0.1, 0.1, 0.8]]
SCALAR_LINKS = [name for name in LINKS if name != "softmax"]
PLAIN = {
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
}
WITH_DISPERSION = {
    "gaussian": AMOUNTS,
    "gamma": AMOUNTS,
    "inverse_gaussian": AMOUNTS,
    "negative_binomial": COUNTS,
    "beta": INSIDE,
}
CASES = [
    *((Options(f, link), y) for f, y in PLAIN.items() for link in SCALAR_LINKS),
    *((Options(gk.Beta(6.0), link), INSIDE) for link in SCALAR_LINKS),
    *((Options(f, k, "~ z"), y) for f, y in WITH_DISPERSION.items() for k in SCALAR_LINKS),
    (Options("multinomial"), np.eye(3)),
    (Options("multinomial"), SIMPLEX),
    (Options(gk.Dirichlet(6.0)), SIMPLEX),
    (Options("dirichlet"), SIMPLEX),
    *((Options("ordinal", link), np.eye(3)) for link in ("logit", "probit", "cloglog", "cauchit")),
    *((Options("tweedie", link), [0.0, 0.9, 2.5]) for link in ("log", "identity")),
    *(
        (Options(family, link, **{option: "~ z"}), COUNTS)
        for option in ("zero_inflation", "hurdle")
        for family in ("poisson", "negative_binomial", gk.NegativeBinomial(1.7))
        for link in ("log", "sqrt")
    ),
    *((Options(f, hurdle="~ z"), [0.0, 0.5, 0.8]) for f in ("gamma", "inverse_gaussian", "beta")),
]


def name(value):
    return "-".join(map(str, value.changed().values())) if isinstance(value, Options) else ""


def at_a_point(options, y):
    y = np.asarray(y, dtype=float)
    likelihood = options.likelihood().with_classes(y.shape[-1])
    linear = [0.6 * a + MEANS for a in range(len(likelihood.predictors))]
    if y.ndim == 1:
        linear[0] = likelihood.link(MEANS)
    if options.family == "tweedie":  # the power is a constant
        linear[2] = np.array(0.4)
    return likelihood, Rows({}, y, weights=np.array([1.0, 2.0, 0.5])), linear


def moved(linear, steps):
    return [value + step for value, step in zip(linear, steps, strict=True)]


def terms(likelihood, rows, linear, information="observed"):
    with np.errstate(all="ignore"):
        loss, scores, weights = likelihood.derivatives(rows, linear, information)
    return loss, np.array(scores), as_matrices(weights, range(len(linear)))


@pytest.mark.parametrize(("options", "y"), CASES, ids=name)
def test_scores_and_observed_weights_are_derivatives_of_the_loss(options, y):
    likelihood, rows, linear = at_a_point(options, y)
    _, scores, weights = terms(likelihood, rows, linear, "observed")
    for a, move in enumerate(1e-5 * np.eye(len(linear))):
        below, above = (terms(likelihood, rows, moved(linear, s * move)) for s in (-1, 1))
        assert_allclose(scores[a], (below[0] - above[0]) / 4e-5, rtol=1e-6, atol=1e-9)
        assert_allclose(weights[:, a].T, (below[1] - above[1]) / 2e-5, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize(("options", "y"), CASES, ids=name)
@np.errstate(all="ignore")
def test_the_means_jacobian_is_its_derivative(options, y):
    likelihood, _, linear = at_a_point(options, y)
    jacobian = likelihood.mean_jacobian(Linear(linear))
    for a, move in enumerate(1e-5 * np.eye(len(linear))):
        below, above = (likelihood.mean(Linear(moved(linear, s * move))) for s in (-1, 1))
        assert_allclose(jacobian[:, :, a], (above - below).reshape(3, -1) / 2e-5, 1e-6, 1e-9)


@pytest.mark.parametrize(("options", "y"), CASES, ids=name)
def test_the_stand_in_for_the_information_is_never_indefinite(options, y):
    likelihood, rows, linear = at_a_point(options, y)
    assert np.linalg.eigvalsh(terms(likelihood, rows, linear, "expected")[2]).min() > -1e-12


@pytest.mark.parametrize("link", SCALAR_LINKS)
@pytest.mark.parametrize("family", PLAIN, ids=repr)
def test_the_expected_weight_is_the_observed_one_at_the_mean(family, link):
    likelihood, rows, linear = at_a_point(Options(family, link), PLAIN[family])
    at_mean = terms(likelihood, Rows({}, MEANS), linear, "observed")[2]
    assert_allclose(terms(likelihood, rows, linear, "expected")[2], at_mean, rtol=1e-9)


@pytest.mark.parametrize(
    ("family", "law"),
    [
        ("gaussian", stats.norm(0.4, 0.3**0.5)),
        ("gamma", stats.gamma(1 / 0.3, scale=0.12)),
        ("inverse_gaussian", stats.invgauss(0.12, scale=1 / 0.3)),
        ("beta", stats.beta(4, 6)),
    ],
)
def test_expected_weights_of_two_predictors_are_the_mean_of_the_observed(family, law):
    nodes, chances = np.polynomial.legendre.leggauss(400)
    low, high = law.ppf([1e-13, 1 - 1e-13])
    y = low + (high - low) * (nodes + 1) / 2
    chances = chances * law.pdf(y)
    likelihood = Options(family, "log", "~ z").likelihood()
    linear = np.log([[0.4], [10 if family == "beta" else 0.3]]) + 0 * y
    expected, observed = (
        terms(likelihood, Rows({}, y), linear, kind)[2] for kind in ("expected", "observed")
    )
    assert_allclose(expected[0], np.average(observed, 0, chances), rtol=1e-7, atol=1e-8)


@pytest.mark.parametrize("link", SCALAR_LINKS)
@pytest.mark.parametrize("family", [gk.Binomial(), gk.Poisson()], ids=repr)
@pytest.mark.parametrize("information", ["observed", "expected"])
def test_the_quick_forms_equal_the_general_one(family, link, information):
    quick, _, linear = at_a_point(Options(family, link), SHARES)
    rows = Rows({}, np.tile(SHARES if family.takes_trials else COUNTS, 100))
    linear = [np.tile(linear[0], 100)]
    general = terms(GLM(quick.link, family), rows, linear, information)
    for ours, theirs in zip(terms(quick, rows, linear, information), general, strict=True):
        assert_allclose(ours, theirs, rtol=1e-10, atol=1e-12)
