"""How often check() speaks of a right model with random effects or smooths, and of a wrong one.

python benchmarks/checks_study.py [trials] [a word of the cases' names]
"""

import sys
import warnings
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

import glmkit as gk

Draw = Callable[[np.random.Generator, pd.DataFrame], Any]
#: The fit itself reports these, and rightly of a right model too.
OF_THE_FIT = {"zero variance", "singular covariance", "Laplace's approximation is biased"}


class Case(NamedTuple):
    formula: str
    family: str
    draw: Draw
    #: The rows, and how many of them share a level of g.
    rows: int = 400
    size: int = 10
    #: The finding that is planted.
    fault: str | None = None
    options: tuple[tuple[str, Any], ...] = ()


def predictors(rng: np.random.Generator, case: Case) -> pd.DataFrame:
    """u and v are standard normal for each level of g, and w for each level of h."""
    n = case.rows
    g, h = np.arange(n) // case.size, rng.integers(0, 15, n)
    u, v = rng.normal(size=(2, g[-1] + 1))[:, g]
    columns = {"x": rng.normal(size=n), "t": rng.random(n), "w": rng.normal(size=15)[h]}
    return pd.DataFrame({"g": g, "h": h, "u": u, "v": v, "n": 10, **columns})


def normal(mean: str) -> Draw:
    return lambda rng, d: rng.normal(d.eval(mean))


def counts(log_mean: str, theta: float = 1e9, zeros: float = 0.0) -> Draw:
    def draw(rng: np.random.Generator, d: pd.DataFrame) -> Any:
        means = np.exp(d.eval(log_mean)) * rng.gamma(theta, 1 / theta, len(d))
        return rng.poisson(means) * (rng.random(len(d)) >= zeros)

    return draw


def successes(logit: str, trials: int = 1) -> Draw:
    return lambda rng, d: rng.binomial(trials, special.expit(d.eval(logit)))


def amounts(log_mean: str) -> Draw:
    return lambda rng, d: rng.gamma(2, np.exp(d.eval(log_mean)) / 2)


def grades(latent: str, top: str = "0 * x") -> Draw:
    def draw(rng: np.random.Generator, d: pd.DataFrame) -> Any:
        z = d.eval(latent) + rng.logistic(size=len(d))
        return (z > -1.5).astype(int) + (z > 0) + ((z > 0) & (z + d.eval(top) > 1.5))

    return draw


def wild_row(rng: np.random.Generator, d: pd.DataFrame) -> Any:
    y = rng.normal(d.x + d.u)
    d.loc[0, "x"] = 20.0
    return y


ONE, CROSSED, CURVE = "y ~ x + (1 | g)", "y ~ x + (1 | g) + (1 | h)", "y ~ x + s(t)"
TRIALS, INFLATED = (("trials", "n"),), (("zero_inflation", "~ 1"),)
CASES = {
    "Gaussian, pairs": Case(ONE, "gaussian", normal("x + u"), size=2),
    "Gaussian, 8 groups": Case(ONE, "gaussian", normal("x + u"), 80),
    "Gaussian, slopes": Case("y ~ x + t + (x | g)", "gaussian", normal("x + u + v * x")),
    "Poisson, groups of 3": Case(ONE, "poisson", counts("x / 2 + u"), 600, 3),
    "Poisson, rare, groups of 3": Case(ONE, "poisson", counts("x / 2 + u - 2"), 600, 3),
    "Poisson, an effect for each row": Case(ONE, "poisson", counts("1 + x / 2 + u"), size=1),
    "Poisson, crossed": Case(CROSSED, "poisson", counts("x / 2 + u / 2 + w / 2")),
    "Binomial, an effect for each row": Case(
        ONE, "binomial", successes("x + u", 10), size=1, options=TRIALS
    ),
    "Bernoulli, groups of 5": Case(ONE, "bernoulli", successes("x + u"), 600, 5),
    "Negative binomial": Case(ONE, "negative_binomial", counts("1 + x / 2 + u", 2), size=5),
    "Zero-inflated": Case(ONE, "poisson", counts("1 + x / 2 + u", zeros=0.2), options=INFLATED),
    "Gamma": Case(ONE, "gamma", amounts("x / 2 + u"), size=5, options=(("link", "log"),)),
    "Ordinal, groups of 4": Case(ONE, "ordinal", grades("x + 1.5 * u"), size=4),
    "Gaussian, a smooth": Case(CURVE, "gaussian", normal("x + sin(6 * t)"), 100),
    "Bernoulli, a smooth": Case(CURVE, "bernoulli", successes("x + 2 * sin(6 * t) - 1")),
    "Poisson, a smooth and groups": Case(
        CURVE + " + (1 | g)", "poisson", counts("x / 2 + sin(6 * t) + u / 2"), size=4
    ),
    "Overdispersion, θ = 4": Case(
        ONE, "poisson", counts("1 + x / 2 + u / 2", 4), fault="overdispersion"
    ),
    "A fifth of the counts set to 0": Case(
        ONE, "poisson", counts("1 + x / 2 + u / 2", zeros=0.2), fault="excess zeros"
    ),
    "One x 20 deviations out": Case(ONE, "gaussian", wild_row, fault="influential rows"),
    "Odds that are not proportional": Case(
        ONE, "ordinal", grades("x + u", "-x"), fault="proportional odds fails"
    ),
    "Five waves on 10 knots": Case(CURVE, "gaussian", normal("sin(32 * t)"), fault="k too small"),
    "A group 8 deviations out": Case(
        ONE, "gaussian", normal("x + u * (g > 0) + 8 * (g == 0)"), fault="outlying group"
    ),
    "Slopes with a deviation of 0.5": Case(
        ONE, "gaussian", normal("x + u + v * x / 2"), fault="slope varies by group"
    ),
}


def findings(case: Case, seed: int) -> set[str]:
    rng = np.random.default_rng(seed)
    data = predictors(rng, case)
    data["y"] = case.draw(rng, data)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", gk.GlmkitWarning)
        fit = gk.glm(case.formula, data, case.family, **dict(case.options))
    return set(fit.check()["finding"]) - OF_THE_FIT


def main(trials: int, word: str) -> None:
    print(f"| Case | Trials of {trials} with the fault found, or with any finding | All findings |")
    print("|---|---|---|")
    for name, case in CASES.items():
        if word in name:
            found = [findings(case, seed) for seed in range(trials)]
            count = sum(case.fault in each if case.fault else bool(each) for each in found)
            kinds = Counter(kind for each in found for kind in each)
            print(f"| {name} | {count} | {dict(kinds) or ''} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100, "".join(sys.argv[2:3]))
