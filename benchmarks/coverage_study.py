"""How often intervals cover, and check() is right: `coverage_study.py [STUDY ...]`. Seeded."""

import sys
import warnings

import numpy as np
import pandas as pd
from scipy.special import expit

import glmkit as gk

TRIALS, SLOPE = 1000, 0.5
DRAWS = {
    "bernoulli": lambda rng, eta: (rng.random(len(eta)) < 1 / (1 + np.exp(-eta))).astype(int),
    "poisson": lambda rng, eta: rng.poisson(np.exp(1 + eta)),
    "gamma": lambda rng, eta: rng.gamma(4, np.exp(eta)),
    "gaussian": lambda rng, eta: rng.normal(eta),
}
WITH_PARTS = [
    "ordinal",
    "tweedie",
    "poisson+zero_inflation",
    "negative_binomial+zero_inflation",
    "poisson+hurdle",
    "negative_binomial+hurdle",
    "gamma+hurdle",
    "gamma+dispersion",
]


def rows(rng, family, count, noise=0.0):
    x, z = rng.normal(size=(2, count))
    return pd.DataFrame({"x": x, "z": z, "y": DRAWS[family](rng, SLOPE * x + noise)})


def fit(data, family, formula="y ~ x", **options):
    return gk.glm(formula, data, family, link="log" if family == "gamma" else None, **options)


def covers(interval):
    return interval.lower["x"] <= SLOPE <= interval.upper["x"]


def profile(rng, family):
    return covers(fit(rows(rng, family, 60), family).conf_int(method="profile"))


def clustered(rng, family):
    cluster = np.repeat(np.arange(100), 5)
    x = rng.normal(size=100)[cluster] * 0.7 + rng.normal(size=500) * 0.7
    y = DRAWS[family](rng, SLOPE * x + 0.5 * rng.normal(size=100)[cluster])
    return covers(fit({"x": x, "y": y}, family, cluster=cluster).conf_int())


def predicted(rng, family):
    new = rows(rng, family, 10)
    limits = fit(rows(rng, family, 30), family).predict(new, interval="prediction")
    return new.y.between(limits.lower, limits.upper).mean()


def _with_parts(rng, model, x, z):
    """A response, the options that fit it, and the true slope in z of the other part."""
    mu, kept = np.exp(1 + SLOPE * x), rng.random(len(x)) > expit(z - 0.7)
    spread = mu * rng.gamma(3, 1 / 3, len(x))
    if model == "ordinal":
        return np.digitize(SLOPE * x + rng.logistic(size=len(x)), [-1, 0, 1.2]), {}
    if model == "tweedie":  # a power of 1.5
        return rng.gamma(rng.poisson(np.sqrt(mu)), np.sqrt(mu)), {}
    family, option = model.split("+")
    if option == "dispersion":
        return rng.gamma(4 / np.exp(z), mu * np.exp(z) / 4), {"link": "log", option: "~ z"}
    if family == "gamma":
        return kept * spread, {"link": "log", option: "~ z"}
    means = mu if family == "poisson" else spread
    y = rng.poisson(means)
    while option == "hurdle" and not y.all():
        means = mu if family == "poisson" else mu * rng.gamma(3, 1 / 3, len(x))
        y = np.where(y == 0, rng.poisson(means), y)
    return kept * y, {option: "~ z"}


def parts(rng, model):
    """Wald intervals on 400 rows: for the slope, and for the other part's slope or the power."""
    x, z = rng.normal(size=(2, 400))
    y, options = _with_parts(rng, model, x, z)
    found = gk.glm("y ~ x", {"x": x, "z": z, "y": y}, model.split("+")[0], **options)
    limits = found.conf_int()
    if model == "tweedie":
        return covers(limits), abs(found.family.power - 1.5) <= 1.959964 * found.shape_error
    other, truth = limits.iloc[-1], 1.2 if model == "ordinal" else 1.0
    return covers(limits.loc["main"]), other.lower <= truth <= other.upper


def alarm(rng, family):
    return len(fit(rows(rng, family, 200), family, "y ~ x + z").check()) > 0


def planted(rng, fault):
    family = "bernoulli" if fault in ("separation", "too few events") else "poisson"
    data, options = rows(rng, family, 200), {}
    if fault == "overdispersion":  # a negative binomial with theta = 4
        data = rows(rng, family, 200, np.log(rng.gamma(4, 1 / 4, 200)))
    elif fault == "excess zeros":
        data["y"] *= rng.random(200) > 0.2
    elif fault == "collinearity":
        data["z"] = data.x + 0.2 * data.z
    elif fault == "influential rows":  # one value typed twenty times too large
        data.loc[0, "x"] = 20.0
    elif fault == "separation":
        data["z"] = (data.index < 8) & (data.y == 1)
    elif fault == "too few events":
        data["y"] = DRAWS[family](rng, SLOPE * data.x - 3.8)
    elif fault == "too few clusters":
        options["cluster"] = data.index % 10
    return fault in fit(data, family, "y ~ x + z", **options).check().finding.tolist()


if __name__ == "__main__":
    warnings.simplefilter("ignore", gk.GlmkitWarning)
    faults = [
        "overdispersion",
        "excess zeros",
        "collinearity",
        "influential rows",
        "separation",
        "too few events",
        "too few clusters",
    ]
    amounts = ["poisson", "gamma", "gaussian"]
    studies = [
        (profile, DRAWS, TRIALS),
        (clustered, amounts, TRIALS),
        (parts, WITH_PARTS, TRIALS),
        (predicted, amounts, TRIALS // 2),
        (alarm, DRAWS, TRIALS // 2),
        (planted, faults, TRIALS // 10),
    ]
    for study, cases, trials in studies:
        for case in cases if study.__name__ in (sys.argv[1:] or [study.__name__]) else ():
            rng = np.random.default_rng(0)
            shares = np.atleast_1d(np.mean([study(rng, case) for _ in range(trials)], axis=0))
            shown = " ".join(f"{share:6.1%}" for share in shares)
            print(f"{study.__name__:<10} {case:<33} {shown} of {trials}", flush=True)
