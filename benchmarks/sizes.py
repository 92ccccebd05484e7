"""The time of reports, of predictions, of the other linear predictors, and of importing glmkit."""

import subprocess
import sys
import tempfile
import time
import timeit
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import workloads

import glmkit as gk


def timed(label, work):
    start = time.perf_counter()
    remark = work()
    print(f"| {label} | {time.perf_counter() - start:.1f} s | {remark} |", flush=True)


def repeated(label, work, number):
    seconds = np.median(timeit.repeat(work, number=number, repeat=3)) / number
    print(f"| {label} | {1000 * seconds:.2g} ms | |", flush=True)


def report(fit):
    with tempfile.TemporaryDirectory() as folder:
        fit.report(path := Path(folder) / "report.html")
        return f"{path.stat().st_size / 1e6:.2f} MB"


warnings.simplefilter("ignore", gk.GlmkitWarning)
for name in ("small", "factors"):
    data, formula, family = workloads.make(name)
    fit = gk.glm(formula, data, family)
    timed(f"Report of `{name}`", lambda fit=fit: report(fit))

for name in ("tall", "factors"):
    data, formula, family = workloads.make(name)
    fit = gk.glm(formula, data, family)
    repeated(f"`predict` on `{name}`", partial(fit.predict, data), 1)

data, formula, family = workloads.make("small")
fit = gk.glm(formula, data, family)
repeated("One row, from a mapping", partial(fit.predict, data.iloc[0].to_dict()), 200)
repeated("One row, from a frame", partial(fit.predict, data.iloc[:1]), 200)

rng = np.random.default_rng(0)
x = rng.normal(size=(100_000, 10))
score, noise = x @ rng.normal(size=10) / 3, rng.normal(size=len(x))
frame = pd.DataFrame(x).add_prefix("x")
apart, mixed = frame.assign(y=score > 0), frame.assign(y=score + noise > 0)
clear = apart[np.abs(score) > 0.01]
timed("Perceptron, margin 0.01", lambda: f"converged: {gk.perceptron('y ~ .', clear).converged}")
timed("Perceptron, no margin", lambda: f"converged: {gk.perceptron('y ~ .', apart).converged}")
timed("Perceptron, overlapping", lambda: f"{gk.perceptron('y ~ .', mixed).n_updates:,} updates")
timed("Separator", lambda: gk.linear_separator("y ~ .", apart).loss("zero_one"))
timed(
    "Soft separator, overlapping",
    lambda: gk.linear_separator("y ~ .", mixed, soft=True).loss("zero_one"),
)
timed("`lad`", lambda: gk.lad("y ~ .", frame.assign(y=score + noise)).loss("absolute"))

for modules in ("pandas, patsy, scipy.linalg", "glmkit"):
    command = [sys.executable, "-c", f"import {modules}"]
    best = min(
        timeit.repeat(
            lambda command=command: subprocess.run(command, check=True), number=1, repeat=5
        )
    )
    print(f"| `import {modules}` | {best:.2f} s | |")
