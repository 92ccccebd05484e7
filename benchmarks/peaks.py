"""Is glmkit's likelihood ever below R's, on small and awkward samples? `peaks.py [MODEL ...]`."""

import shutil
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

import glmkit as gk

SAMPLES = 300
TOLERANCE = 1e-4
LINKS = ("logit", "probit", "cloglog", "cauchit")
MODELS = {
    "zero_inflation-poisson": {"family": "poisson", "zero_inflation": "~ z"},
    "zero_inflation-negative_binomial": {"family": "negative_binomial", "zero_inflation": "~ z"},
    "hurdle-poisson": {"family": "poisson", "hurdle": "~ z"},
    "hurdle-negative_binomial": {"family": "negative_binomial", "hurdle": "~ z"},
    "hurdle-gamma": {"family": "gamma", "link": "log", "hurdle": "~ z"},
    "hurdle-beta": {"family": "beta", "hurdle": "~ z"},
    "ordinal": {"family": "ordinal"},
    "tweedie": {"family": "tweedie"},
}


def sample(model, seed):
    """15 to 120 rows, with a rare level, a skewed column, and few or no excess zeros."""
    rng = np.random.default_rng([seed, list(MODELS).index(model)])
    n = rng.choice([15, 25, 50, 120])
    x = rng.exponential(size=n) if seed % 3 == 0 else rng.normal(size=n)
    z = x + rng.normal(size=n) / 2 if seed % 4 == 0 else rng.normal(size=n)
    g = rng.permutation(np.append([0, 1], rng.random(n - 2) < rng.choice([0.1, 0.5])))
    eta = rng.uniform(-1, 1.5) + rng.uniform(-0.8, 0.8) * x + rng.normal() * g
    spread = rng.gamma(shape := rng.choice([0.4, 2, 1000]), 1 / shape, n)
    kept = rng.random(n) > expit(rng.choice([-20, -2, 0]) + rng.uniform(-2, 2) * z)
    y = {
        "gamma": lambda: kept * rng.gamma(min(shape, 5), np.exp(eta)),
        "beta": lambda: kept * rng.beta(6 * expit(eta), 6 * expit(-eta)).clip(1e-6, 1 - 1e-6),
        "ordinal": lambda: np.digitize(
            2 * eta + rng.logistic(size=n), rng.uniform(-2, 3, 1) + np.arange(4)
        ),
        "tweedie": lambda: rng.gamma(rng.poisson(np.exp(eta / 2)) * min(shape, 5), np.exp(eta / 2)),
    }.get(MODELS[model]["family"], lambda: kept * rng.poisson(np.exp(eta) * spread))()
    return pd.DataFrame({"seed": seed, "link": LINKS[seed % 4], "y": y, "x": x, "z": z, "g": g})


def ours(model, data):
    options = {"link": data.link.iloc[0]} if model == "ordinal" else {}
    with warnings.catch_warnings(action="ignore", category=gk.GlmkitWarning):
        try:
            fit = gk.glm("y ~ x + g", data, **MODELS[model], **options)
        except gk.GlmkitError:
            return {"llf": np.nan, "converged": False, "refused": True}
        return {"llf": fit.llf, "converged": fit.converged, "refused": False}


def theirs(model, samples):
    with tempfile.TemporaryDirectory() as folder:
        given, found = Path(folder) / "samples.csv", Path(folder) / "found.csv"
        pd.concat(samples).to_csv(given, index=False)
        subprocess.run(
            ["Rscript", Path(__file__).with_suffix(".R"), model, given, found], check=True
        )
        return pd.read_csv(found, index_col="seed")


def main(*chosen):
    if not shutil.which("Rscript"):
        sys.exit("This needs Rscript, with the packages pscl, glmmTMB and ordinal.")
    print("| Model | R is higher | glmkit is higher | Refused | Not converged |")
    for model in chosen or MODELS:
        samples = [sample(model, seed) for seed in range(SAMPLES)]
        found = pd.DataFrame([ours(model, data) for data in samples])
        gap = found.llf - theirs(model, samples).max(axis=1)
        counts = [
            gap < -TOLERANCE,
            gap > TOLERANCE,
            found.refused,
            ~found.converged & ~found.refused,
        ]
        print(f"| {model} | {' | '.join(str(count.sum()) for count in counts)} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
