import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import glmkit as gk
from glmkit.links import LINKS

COUNTS, AMOUNTS = np.arange(6.0), np.array([0.2, 1.0, 3.5])
SHARES, MEANS = np.array([[0.2, 0.3, 0.5], [0.6, 0.2, 0.2]]), np.array([0.5, 0.2, 0.3])
SCALAR = [
    (gk.Gaussian(), AMOUNTS, 1.3, 0.7, stats.norm(1.3, 0.7**0.5)),
    (gk.Bernoulli(), COUNTS[:2], 0.3, 1.0, stats.bernoulli(0.3)),
    (gk.Binomial(), COUNTS / 5, 0.3, 1 / 5, stats.binom(5, 0.3)),
    (gk.Poisson(), COUNTS, 2.5, 1.0, stats.poisson(2.5)),
    (gk.Gamma(), AMOUNTS, 2.0, 0.4, stats.gamma(2.5, scale=0.8)),
    (gk.Exponential(), AMOUNTS, 2.0, 1.0, stats.expon(scale=2)),
    (gk.InverseGaussian(), AMOUNTS, 2.0, 0.4, stats.invgauss(0.8, scale=2.5)),
    (gk.NegativeBinomial(3), COUNTS, 2.0, 1.0, stats.nbinom(3, 0.6)),
]
scalar = pytest.mark.parametrize(
    ("family", "y", "mu", "dispersion", "law"), SCALAR, ids=[repr(case[0]) for case in SCALAR]
)


def density(family, y, mu, dispersion=1.0):
    eta = family.eta(np.asarray(mu))
    return family.b(y, dispersion) * np.exp((np.dot(family.T(y), eta) - family.a(eta)) / dispersion)


@scalar
def test_the_pieces_give_scipys_distribution(family, y, mu, dispersion, law):
    at = np.rint(y * 5) if type(family) is gk.Binomial else y
    assert_allclose(
        density(family, y, mu, dispersion),
        (law.pmf if hasattr(law, "pmf") else law.pdf)(at),
        rtol=1e-12,
    )
    assert_allclose(family.cdf(y, np.array(mu), dispersion), law.cdf(at), rtol=1e-10)


@scalar
def test_draws_have_the_familys_mean_and_variance(family, y, mu, dispersion, law):
    draws = family.sample(np.full(200_000, mu), dispersion, np.random.default_rng(0))
    assert_allclose(
        [draws.mean(), draws.var()],
        [mu, dispersion * family.variance(family.eta(np.array(mu)))],
        rtol=0.04,
    )


@pytest.mark.parametrize(
    ("family", "y", "mu", "dispersion", "expected"),
    [
        (
            gk.Multinomial(),
            SHARES,
            MEANS,
            0.1,
            stats.multinomial(10, MEANS).pmf(np.rint(10 * SHARES)),
        ),
        (gk.Dirichlet(7), SHARES, MEANS, 1.0, stats.dirichlet(7 * MEANS).pdf(SHARES.T)),
        (gk.Beta(7), MEANS, 0.3, 1.0, stats.beta(2.1, 4.9).pdf(MEANS)),
    ],
)
def test_vector_pieces_give_scipys_density_and_are_derivatives_of_a(
    family, y, mu, dispersion, expected
):
    assert_allclose(density(family, y, mu, dispersion), expected, rtol=1e-11)
    eta = family.eta(np.asarray(mu))
    steps = 1e-5 * np.eye(len(eta))
    assert_allclose(
        family.mean(eta), (family.a(eta + steps) - family.a(eta - steps)) / 2e-5, rtol=1e-7
    )
    assert_allclose(
        family.variance(eta),
        (family.mean(eta + steps) - family.mean(eta - steps)) / 2e-5,
        rtol=1e-6,
    )


@pytest.mark.parametrize(
    "family",
    [*(case[0] for case in SCALAR), gk.Tweedie(1.3), gk.QuasiPoisson(), gk.QuasiBinomial()],
    ids=repr,
)
def test_mean_and_variance_are_the_derivatives_of_a(family):
    mu, h = np.array([0.2, 0.7]), 1e-3
    eta = family.eta(mu)
    assert_allclose(family.mean(eta), mu)
    assert_allclose((family.a(eta + h) - family.a(eta - h)) / (2 * h), mu, rtol=1e-5)
    assert_allclose(
        (family.a(eta + h) - 2 * family.a(eta) + family.a(eta - h)) / h**2,
        family.variance(eta),
        rtol=1e-5,
    )


@pytest.mark.parametrize(
    ("power", "mu", "dispersion"),
    [(1.5, 2.0, 1.0), (1.1, 5.0, 2.0), (1.9, 1.0, 0.5), (1.5, 3.0, 0.004)],
)
def test_tweedie_is_a_poisson_sum_of_gammas(power, mu, dispersion):
    family, claims = gk.Tweedie(power), np.arange(1, 3000)[:, None]
    y, rate = mu * np.array([0.9, 1.0, 1.2]), mu ** (2 - power) / (dispersion * (2 - power))
    total = stats.gamma(
        claims * (2 - power) / (power - 1), scale=dispersion * (power - 1) * mu ** (power - 1)
    )
    chance, eta = stats.poisson.pmf(claims, rate), family.eta(np.array(mu))
    ours = family.log_b(y, dispersion) + (y * eta - family.a(eta)) / dispersion
    assert_allclose(np.exp(ours), (chance * total.pdf(y)).sum(axis=0), rtol=1e-9)
    assert_allclose(
        family.cdf(y, np.array(mu), dispersion),
        np.exp(-rate) + (chance * total.cdf(y)).sum(axis=0),
        rtol=1e-8,
    )
    deviance = 2 * integrate.quad(lambda t: (y[2] - t) / t**power, mu, y[2])[0]
    assert_allclose(family.unit_deviance(y[2:], np.array(mu)), deviance)


@pytest.mark.parametrize("name", sorted(set(LINKS) - {"softmax"}))
def test_a_links_derivatives_match_differences(name):
    link, mu, h = LINKS[name], np.array([0.1, 0.45, 0.9]), 1e-5
    linear = link(mu)
    assert_allclose(link.inverse(linear), mu)
    assert_allclose(
        link.slope(linear),
        (link.inverse(linear + h) - link.inverse(linear - h)) / (2 * h),
        rtol=1e-6,
    )
    bend = (link.slope(linear + h) - link.slope(linear - h)) / (2 * h)
    assert_allclose(link.curvature(linear) * link.slope(linear), bend, rtol=1e-6, atol=1e-12)
    assert_allclose(link.log_tails(linear), np.log([mu, 1 - mu]))
    assert_allclose(link.hazards(linear), link.slope(linear) / np.array([mu, 1 - mu]))


class Geometric(gk.ExponentialFamily):
    def b(self, y):
        return np.ones_like(y)

    def T(self, y):
        return y

    def eta(self, mu):
        return np.log(mu / (1 + mu))

    def a(self, eta):
        return -np.log(1 - np.exp(eta))


@pytest.mark.parametrize("link", [None, "log"])
def test_four_pieces_are_enough_to_fit(mixed, link, tmp_path):
    ours = gk.glm("spread ~ x + g", mixed, Geometric(), link=link)
    known = gk.NegativeBinomial(theta=1)
    closed = gk.glm("spread ~ x + g", mixed, known, link=link or known.canonical_link)
    assert ours.converged
    assert_allclose(ours.table(), closed.table(), rtol=1e-6, atol=1e-12)
    assert_allclose(
        ours.llf, stats.geom.logpmf(mixed.spread + 1, 1 / (1 + closed.fittedvalues)).sum()
    )
    assert ours.crosscheck().status == "unavailable"
    ours.report(tmp_path / "own.html")
    ours.save(tmp_path / "own.json")
    with pytest.raises(gk.GlmkitError, match="env="):
        gk.load(tmp_path / "own.json")
    assert (
        gk.load(tmp_path / "own.json", env={"Geometric": Geometric})
        .predict(mixed)
        .equals(ours.predict(mixed))
    )


def test_pieces_that_disagree_are_refused(mixed):
    class Wrong(Geometric):
        def a(self, eta):
            return -2 * np.log(1 - np.exp(eta))

    with pytest.raises(gk.GlmkitError, match="do not agree"):
        gk.glm("spread ~ x", mixed, Wrong())


def test_counts_without_overdispersion_are_reported_as_poisson():
    data = pd.DataFrame({"y": [2, 3, 3, 4, 5, 5, 6, 7], "x": range(8)})
    with pytest.warns(gk.GlmkitWarning, match="no overdispersion"):
        fit = gk.glm("y ~ x", data, "negative_binomial")
    assert fit.family.theta == np.inf
    assert_allclose(fit.aic, gk.glm("y ~ x", data, "poisson").aic + 2)
    assert fit.crosscheck().ok


def test_dirichlet_maximises_scipys_likelihood(mixed):
    from scipy.optimize import minimize
    from scipy.special import softmax

    data = mixed.head(30)

    def loss(theta):
        alpha = np.exp(theta[4]) * softmax(
            np.column_stack([0 * data.x, *(a + b * data.x for a, b in theta[:4].reshape(2, 2))]),
            axis=1,
        )
        return -sum(map(stats.dirichlet.logpdf, data[["s1", "s2", "s3"]].to_numpy(), alpha))

    best, fit = minimize(loss, [0, 0, 0, 0, 3]), gk.glm("cbind(s1, s2, s3) ~ x", data, "dirichlet")
    assert_allclose(
        [*fit.params.T.to_numpy().ravel(), np.log(fit.family.precision)], best.x, atol=1e-5
    )
    assert_allclose(fit.llf, -best.fun)
    two = gk.glm("cbind(I(1 - s1), s1) ~ x", data, "dirichlet")
    assert_allclose(two.table(), gk.glm("s1 ~ x", data, "beta").table(), rtol=1e-7)


@pytest.mark.parametrize(
    ("formula", "family", "change", "words"),
    [
        ("s1 ~ x", "beta", {"s1": 0.0}, "has 0 in row 3.*quasibinomial"),
        ("cbind(s1, s2, s3) ~ x", "dirichlet", {"s1": 0.99}, "row 3.*sum to 1.*divide"),
        ("count ~ x", "poisson", {"count": 2.5}, "'count' has 2.5 in row 3.*quasipoisson"),
        ("yes ~ x", "binomial", {"yes": 4}, "has 4 in row 3.*trials="),
        ("cbind(count, spread) ~ x", "binomial", {"spread": -1}, "'spread' has -1 in row 3"),
    ],
)
def test_a_response_outside_the_support_names_column_value_and_row(
    mixed, formula, family, change, words
):
    data = mixed.assign(
        **{
            name: mixed[name].astype(float).mask(mixed.index == 3, value)
            for name, value in change.items()
        }
    )
    with pytest.raises(gk.DataError, match=words):
        gk.glm(formula, data, family)


def test_the_three_forms_of_a_binomial_agree_in_any_blocks(monkeypatch):
    monkeypatch.setattr("glmkit.formula.design.Design.block_size", lambda self: 1)
    data = gk.datasets.load("beetles")  # its last row alone holds no fraction
    counts = gk.glm("killed ~ log_dose", data, "binomial", trials="exposed")
    assert_allclose(
        counts.llf, stats.binom.logpmf(data.killed, data.exposed, counts.fittedvalues).sum()
    )
    for other in (
        gk.glm("cbind(killed, exposed - killed) ~ log_dose", data, "binomial"),
        gk.glm("I(killed / exposed) ~ log_dose", data, "binomial", weights="exposed"),
    ):
        assert_allclose([*other.params, other.llf], [*counts.params, counts.llf])
        assert_allclose(other.residuals("quantile"), counts.residuals("quantile"))
        assert_allclose(
            other.predict(interval="prediction"), counts.predict(data, interval="prediction")
        )
        assert other.crosscheck().ok


def test_counts_are_drawn_at_any_mean():
    means = np.repeat([3.0, 1e20, np.inf], 2000)
    small, large, endless = gk.Poisson().sample(means, 1.0, np.random.default_rng(0)).reshape(3, -1)
    assert_allclose([small.mean(), small.var(), large.mean(), large.var()], [3, 3, 1e20, 1e20], 0.1)
    assert np.isposinf(endless).all()
