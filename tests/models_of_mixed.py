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
#: Each name starts with its family.
WITH_PARTS = {
    "gaussian+dispersion": ("amount ~ x + g", {"dispersion": "~ x + h", "weights": "z"}),
    "gamma+dispersion": ("amount ~ x + g", {"link": "log", "dispersion": "~ z", "cov": "HC3"}),
    "inverse_gaussian+dispersion": ("amount ~ x + g", {"link": "log", "dispersion": "~ x"}),
    "negative_binomial+dispersion": ("spread ~ x + g", {"dispersion": "~ h", "cluster": "id"}),
    "beta+dispersion": ("s2 ~ x + g", {"dispersion": "~ z + offset(x / 10)"}),
    "dirichlet+dispersion": ("cbind(s1, s2, s3) ~ x + g", {"dispersion": "~ z"}),
    "ordinal": ("grade ~ x + g + I(z + 2000)", {"cov": "HC1"}),
    "ordinal+cauchit": ("grade ~ x + g + offset(z / 10)", {"link": "cauchit", "freq_weights": "k"}),
    "tweedie": ("cost ~ x + g", {}),
    "tweedie+dispersion": ("cost ~ x + g", {"dispersion": "~ x"}),
    "poisson+zero_inflation": ("zeros ~ x + g", {"zero_inflation": "~ z + x", "exposure": "k"}),
    "negative_binomial+zero_inflation": ("sparse ~ x + g", {"zero_inflation": "~ z", "cov": "HC0"}),
    "poisson+hurdle": ("zeros ~ x + g", {"hurdle": "~ z + g", "cluster": "id"}),
    "negative_binomial+hurdle": ("sparse ~ x + g", {"hurdle": "~ z", "dispersion": "~ h"}),
    "gamma+hurdle": ("spent ~ x + g", {"link": "log", "hurdle": "~ z + x"}),
    "beta+hurdle": ("I(s2 * (spent > 0)) ~ x + g", {"hurdle": "~ z", "dispersion": "~ x"}),
}
MODELS |= WITH_PARTS
#: For what random effects and smooths refuse, such as penalties, or take too many passes for.
every_plain_family = pytest.mark.parametrize("family", list(MODELS), ids=str)
WITH_EFFECTS = {
    "gaussian+slopes": ("height ~ x + g + (x | site)", {}),
    "bernoulli+crossed": ("passed ~ x + g + (1 | site) + (1 | rater)", {"link": "probit"}),
    "negative_binomial+zero_inflation+random": (
        "nests ~ x + g + (1 | site)",
        {"zero_inflation": "~ z"},
    ),
    "ordinal+random": ("rating ~ x + g + (1 | site)", {}),
    "poisson+smooth": ("count ~ g + s(x, k=5, by=g)", {}),
    "gaussian+smooth+random": ("height ~ x + g + s(z, k=6) + (1 | site)", {}),
}
WITH_DESIGNS = {
    "poisson+absorbed": ("nests ~ x + g | site + rater", {"cluster": ["id", "batch"]}),
    "gaussian+absorbed": ("height ~ x + g | site + h^k", {}),
    "bernoulli+survey": (
        "yes ~ x + g",
        {"sampling_weights": "z", "strata": "region", "cluster": "id"},
    ),
    "poisson+gaps": (
        "count ~ rcs(x, 3) + g + impute(patchy) + is.na(patchy) + addNA(answer) + lump(make, 2)",
        {},
    ),
}
MODELS |= WITH_EFFECTS | WITH_DESIGNS
every_family = pytest.mark.parametrize("family", MODELS, ids=str)


def fit_to(data, family, **changes):
    formula, options = MODELS[family]
    family = family.partition("+")[0] if isinstance(family, str) else family
    return gk.glm(formula, data, family, **{**options, **changes})
