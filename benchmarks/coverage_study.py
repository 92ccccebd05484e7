"""A seeded simulation: how often intervals cover, and how often check() is right."""

import warnings

import numpy as np
import pandas as pd

import glmkit as gk

TRIALS, SLOPE = 1000, 0.5
DRAWS = {
    "bernoulli": lambda rng, eta: (rng.random(len(eta)) < 1 / (1 + np.exp(-eta))).astype(int),
    "poisson": lambda rng, eta: rng.poisson(np.exp(1 + eta)),
    "gamma": lambda rng, eta: rng.gamma(4, np.exp(eta)),
    "gaussian": lambda rng, eta: rng.normal(eta),
}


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
        (predicted, amounts, TRIALS // 2),
        (alarm, DRAWS, TRIALS // 2),
        (planted, faults, TRIALS // 10),
    ]
    for study, cases, trials in studies:
        for case in cases:
            rng = np.random.default_rng(0)
            share = np.mean([study(rng, case) for _ in range(trials)])
            print(f"{study.__name__:<10} {case:<18} {share:6.1%} of {trials}", flush=True)
