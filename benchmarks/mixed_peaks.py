"""Is glmkit's marginal likelihood ever below R's, on awkward samples? `mixed_peaks.py [MODEL ...]`.

The peers are lme4, glmmTMB, ordinal and mgcv. mixed_samples.py makes the samples.
"""

import shutil
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from mixed_samples import MODELS, Sample, sample

import glmkit as gk
from glmkit.linalg.rows import MAIN

TOLERANCE = 1e-4


def fitted(case: Sample):
    with warnings.catch_warnings(action="ignore", category=gk.GlmkitWarning):
        return gk.glm(case.formula, case.data, **case.options)


def criterion(fit):
    """A restricted likelihood depends on the units of the free columns, so those are taken out."""
    state = fit._state
    value = state.statistic("criterion")
    if not state.model.spec.design.curves:
        return value
    left_out = [*state.marginal.effects.wiggly_columns, *state.model.aliased]
    columns = state.frame.rows.sum(lambda rows: [rows.matrices[MAIN].transposed().T])
    free = np.delete(np.vstack(columns), left_out, axis=1)
    return value - 2 * np.log(np.abs(np.linalg.qr(free, mode="r").diagonal())).sum()


def ours(case: Sample):
    try:
        fit = fitted(case)
    except gk.GlmkitError:
        return {"criterion": np.nan, "converged": False, "refused": True}
    return {"criterion": criterion(fit), "converged": fit.converged, "refused": False}


def theirs(model, cases):
    tables = [
        case.data.assign(seed=seed, formula=case.r_formula, link=case.options.get("link", ""))
        for seed, case in enumerate(cases)
    ]
    with tempfile.TemporaryDirectory() as folder:
        given, found = Path(folder) / "samples.csv", Path(folder) / "found.csv"
        pd.concat(tables).to_csv(given, index=False)
        script = Path(__file__).with_suffix(".R")
        subprocess.run(["Rscript", script, model, given, found], check=True)
        return pd.read_csv(found, index_col="seed").criterion


def main(*chosen):
    if not shutil.which("Rscript"):
        sys.exit("This needs Rscript, with the packages lme4, glmmTMB, ordinal and mgcv.")
    print("| Model | Samples | R is better | R is worse | R fails | Refused | Not converged |")
    for model in chosen or MODELS:
        cases = [sample(model, seed) for seed in range(MODELS[model].samples)]
        found, peer = pd.DataFrame(map(ours, cases)), theirs(model, cases)
        gap = found.criterion - peer
        counts = [gap > TOLERANCE, gap < -TOLERANCE, peer.isna(), found.refused]
        counts.append(~found.converged & ~found.refused)
        cells = " | ".join(str(count.sum()) for count in counts)
        print(f"| {model} | {len(cases)} | {cells} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
