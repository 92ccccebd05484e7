"""The benchmark workloads. `make(name)` returns a data frame, a formula and a family."""

import numpy as np
import pandas as pd

NUMERIC = {"small": (500, 4), "tall": (1_000_000, 20), "wide": (100_000, 300)}
FACTOR_LEVELS = {"factors": (4, 10, 22, 50, 200), "levels": (10, 50, 3000)}
MAIN = [*NUMERIC, *FACTOR_LEVELS]


def make(name, scale=1.0, seed=1):
    if name not in MAIN:
        return VARIANTS[name](scale, seed)
    rng = np.random.default_rng(seed)
    rows, width = NUMERIC.get(name, (1_000_000, 5))
    rows = int(rows * scale)
    x = rng.normal(size=(rows, width))
    data = pd.DataFrame(x, columns=[f"x{j}" for j in range(width)])
    if name in NUMERIC:
        eta = x @ rng.normal(size=width) / np.sqrt(width) - 0.5
        if name == "small":
            data["g"] = rng.choice(list("uvwx"), rows)
        y, family = rng.random(rows) < 1 / (1 + np.exp(-eta)), "bernoulli"
    else:
        eta = x @ rng.normal(scale=0.1, size=width) - 0.5
        for j, count in enumerate(FACTOR_LEVELS[name]):
            codes = rng.integers(0, count, rows)
            eta += rng.normal(scale=0.2, size=count)[codes]
            data[f"f{j}"] = pd.Categorical.from_codes(codes, [f"l{i:04d}" for i in range(count)])
        y, family = rng.poisson(np.exp(eta)), "poisson"
    formula = "y ~ " + " + ".join(data.columns)
    return data.assign(y=y.astype(float)), formula, family


def strings(scale, seed):
    """`factors`, with the factors as text."""
    data, formula, family = make("factors", scale, seed)
    return data.astype({f"f{j}": str for j in range(5)}), formula, family


def interactions(scale, seed):
    """`factors`, with a factor crossed with a factor and another with a number."""
    data, formula, family = make("factors", scale, seed)
    return data, f"{formula} + f1:f2 + f3:x0", family


def separated(scale, seed):
    """`factors`, with no events at one level."""
    data, formula, family = make("factors", scale, seed)
    return data.assign(y=data.y.where(data.f4 != "l0007", 0.0)), formula, family


def softmax(scale, seed):
    """200,000 rows, 10 numbers, 5 classes."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(int(200_000 * scale), 10))
    scores = x @ rng.normal(scale=0.3, size=(10, 5)) + rng.gumbel(size=(len(x), 5))
    data = pd.DataFrame(x, columns=[f"x{j}" for j in range(10)])
    return data.assign(y=scores.argmax(axis=1)), "y ~ " + " + ".join(data.columns), "multinomial"


VARIANTS = {variant.__name__: variant for variant in (strings, interactions, separated, softmax)}
