"""Small and awkward samples with groups and curves, for mixed_peaks.py."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit


class Model(NamedTuple):
    options: dict
    samples: int = 40
    #: The seeds take these in turn.
    links: tuple = ()


MODELS = {
    "reml": Model({}, 200),
    "ml": Model({"reml": False}, 200),
    "bernoulli": Model({"family": "bernoulli"}, links=("logit", "probit", "cloglog")),
    "binomial": Model({"family": "binomial", "trials": "trials"}, links=("logit", "logit", "log")),
    "poisson": Model({"family": "poisson"}, links=("log", "log", "sqrt")),
    "negative_binomial": Model({"family": "negative_binomial"}),
    "gamma": Model({"family": "gamma"}, links=("log", "log", "inverse")),
    "beta": Model({"family": "beta"}),
    "tweedie": Model({"family": "tweedie"}, 20),
    "zero_inflation": Model({"family": "poisson", "zero_inflation": "~ z"}),
    "hurdle": Model({"family": "negative_binomial", "hurdle": "~ z"}, 22),
    "dispersion": Model({"dispersion": "~ z", "reml": False}, 22),
    "ordinal": Model({"family": "ordinal"}, 22, ("logit", "probit")),
    "smooth-gaussian": Model({}, 80),
    "smooth-poisson": Model({"family": "poisson"}),
    "smooth-bernoulli": Model({"family": "bernoulli"}, links=("logit", "probit")),
    "smooth-gamma": Model({"family": "gamma"}, 20, ("log",)),
    "smooth-quasipoisson": Model({"family": "quasipoisson"}, 20),
}
GROUPED = (
    "x + (1 | g)",
    "x + (x | g)",
    "x + f + (1 | g) + (1 | h)",
    "x + z + (1 | g/h)",
    "x + z + (x + z | g)",
    "x + offset(o) + (1 | g) + (0 + x | g)",
    "x + f + copy + (1 | g)",
    "0 + x + (1 | g)",
    "x + (x + z + u | g)",
    "0 + (1 | g)",
    "x + f + (x | g) + (z | h)",
)
SMOOTH = (
    "s(x)",
    "s(x) + s(z, k=5) + f",
    's(x) + s(u, bs="cc", k=6)',
    "a + s(x, by=a, k=6)",
    "s(x) + (1 | g)",
    "s(x, k=15) + offset(o)",
    "s(z, k=5) + s(x, by=u, k=6)",
)


class Sample(NamedTuple):
    formula: str
    data: pd.DataFrame
    options: dict

    @property
    def r_formula(self):
        if not re.search(r"\bs\(", self.formula):
            return self.formula
        cubic = re.sub(r"\bs\(([xz])", r's(\1, bs="cr"', self.formula)
        return cubic.replace("(1 | g)", 's(g, bs="re")')


def sample(model, seed):
    rng = np.random.default_rng([seed, list(MODELS).index(model)])
    options, _, links = MODELS[model]
    options = options | ({"link": links[seed % len(links)]} if links else {})
    is_smooth, is_linear = model.startswith("smooth"), "family" not in options
    terms = SMOOTH[seed % len(SMOOTH)] if is_smooth else GROUPED[seed % len(GROUPED)]
    if model == "ordinal":
        terms = terms.removeprefix("0 + ")
    data = predictors(rng, 60 if is_smooth else 10 * terms.count("+") + 5)
    eta = curves(rng, data) if is_smooth else rng.uniform(-0.6, 0.6) * data.x
    if "|" in terms:
        eta += effects(rng, data, [0, 0.3, 1, 3, 1000] if is_linear else [0, 0.3, 0.7, 1.5])
    if not is_linear:
        eta = np.clip(eta + rng.uniform(-1, 1.5), -7, 7)
    data["y"] = response(rng, model.removeprefix("smooth-"), eta.to_numpy(), data)
    if rng.random() < 0.2 and model in ("bernoulli", "binomial", "poisson", "negative_binomial"):
        data.loc[data.f == 1, "y"] = 0  # separation
    if rng.random() < 0.25 and model in ("reml", "ml", "poisson", "smooth-gaussian"):
        data["w"] = rng.integers(1, 5, len(data))
        options["weights"] = "w"
    shift, scale = [(0, 1), (0, 1), (2000, 5), (0, 1e9), (0, 1e-4)][rng.integers(5)]
    data["x"] = shift + scale * data.x
    return Sample(f"y ~ {terms}", data, options)


def predictors(rng, fewest):
    """3 to 30 groups: even, mostly of one row, or very uneven."""
    levels = rng.choice([3, 5, 12, 30])
    sizes = [np.full(levels, 6), rng.choice([1, 1, 2, 5], levels), rng.geometric(0.1, levels)]
    sizes = sizes[rng.integers(3)]
    sizes[:2] += max(fewest - sizes.sum(), 2) // 2 + 1
    g, n = np.repeat(np.arange(levels), sizes), sizes.sum()
    data = pd.DataFrame({"g": g, "h": rng.permutation(np.arange(n) % rng.choice([3, 7]))})
    data["x"] = rng.lognormal(size=n) / 2 if rng.random() < 0.3 else rng.normal(size=n)
    data["z"], data["u"], data["o"] = rng.normal(size=n), rng.random(n), rng.random(n)
    data["f"] = rng.permutation(np.append([0, 1], rng.random(n - 2) < 0.2))
    data["a"] = rng.permutation(np.array(["p", "q"])[np.arange(n) % 2])
    return data.assign(copy=1 - data.f, trials=rng.integers(1, 12, n), w=1)


def effects(rng, data, deviations):
    """Intercepts and slopes, whose covariance is often singular."""
    root = rng.normal(size=(rng.integers(1, 4), 3)) * [1, rng.choice([0, 0.5]), 0.3]
    of_g = rng.choice(deviations) * rng.normal(size=(30, len(root))) @ root
    of_h = rng.choice(deviations[:3]) * rng.normal(size=7)
    intercept, of_x, of_z = of_g[data.g].T
    return intercept + of_x * data.x + of_z * data.z + of_h[data.h]


def curves(rng, data):
    """Absent, straight, gentle or wiggly."""
    shapes = [np.zeros_like, lambda x: x / 3, np.tanh, lambda x: np.sin(4 * x)]
    of_x, of_z = (shapes[at] for at in rng.integers(4, size=2))
    return of_x(data.x) + of_z(data.z) / 2 + rng.choice([0, 0.7]) * np.sin(2 * np.pi * data.u)


def response(rng, model, eta, data):
    n, shape = len(eta), rng.choice([0.7, 3, 1e4])
    spread, noise = rng.gamma(shape, 1 / shape, n), rng.normal(size=n)
    kept = rng.random(n) > expit(rng.choice([-20, -2, 0]) + data.z)
    return {
        "bernoulli": lambda: rng.binomial(1, expit(eta)),
        "binomial": lambda: rng.binomial(data.trials, expit(eta - 1)),
        "poisson": lambda: rng.poisson(np.exp(eta)),
        "quasipoisson": lambda: rng.poisson(np.exp(eta) * spread),
        "negative_binomial": lambda: rng.poisson(np.exp(eta) * spread),
        "gamma": lambda: rng.gamma(min(shape, 20), np.exp(eta)),
        "beta": lambda: rng.beta(9 * expit(eta), 9 * expit(-eta)).clip(1e-6, 1 - 1e-6),
        "tweedie": lambda: rng.gamma(2 * rng.poisson(np.exp(eta / 2)), np.exp(eta / 2)),
        "zero_inflation": lambda: kept * rng.poisson(np.exp(eta)),
        "hurdle": lambda: kept * rng.poisson(np.exp(eta) * spread),
        "dispersion": lambda: eta + noise * np.exp(data.z / 2),
        "ordinal": lambda: np.digitize(eta + rng.logistic(size=n), [-1, 0.5, 2]),
    }.get(model, lambda: eta + noise)()
