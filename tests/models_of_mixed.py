"""One model of the `mixed` frame for each family, for tests that must hold for all of them."""

import pytest

import glmkit as gk

MODELS = {
    "gaussian": ("amount ~ poly(x, 2) + g", {"weights": "z"}),
    "bernoulli": ("yes ~ ns(x, 3) + C(g, Sum) * h", {"link": "probit"}),
    "binomial": ("cbind(count, spread) ~ x + g", {}),
    "poisson": ("count ~ scale(x) + g", {"exposure": "z"}),
    "gamma": ("amount ~ bs(z, df=4) + x + g", {"link": "log", "cov": "HC3"}),
    "exponential": ("amount ~ x + g", {"link": "log"}),
    "inverse_gaussian": ("amount ~ x + g", {"link": "log", "freq_weights": "k"}),
    "negative_binomial": ("spread ~ x + g + offset(log(z))", {}),
    "quasipoisson": ("spread ~ x * g", {"cluster": "id"}),
    "quasibinomial": ("s1 ~ x + factor(k)", {}),
    gk.Tweedie(1.4): ("spread ~ x + g", {}),
    "multinomial": ("label ~ x + g", {"cov": "HC2"}),
    "beta": ("s2 ~ x + g", {"cluster": "id"}),
    "dirichlet": ("cbind(s1, s2, s3) ~ x + g", {}),
}
every_family = pytest.mark.parametrize("family", MODELS, ids=str)


def fit_to(data, family, **changes):
    formula, options = MODELS[family]
    return gk.glm(formula, data, family, **{**options, **changes})
