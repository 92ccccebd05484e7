"""Time one library on one workload, in a process of its own, and print the result as JSON.

Each goes from a pandas frame to coefficients and standard errors, with its defaults and the
input form that suits it best.
"""

import gc
import json
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import workloads


def glmkit(data, formula, family):
    import glmkit as gk

    def run():
        fit = gk.glm(formula, data, family)
        return fit.params, fit.bse, lambda: fit.deviance, lambda: fit.predict(data)

    return run


def statsmodels(data, formula, family):
    import statsmodels.api as sm
    import statsmodels.formula.api as smf

    def run():
        if family == "multinomial":
            fit = smf.mnlogit(formula, data).fit(disp=False)
            return fit.params, fit.bse, lambda: -2 * fit.llf, lambda: fit.predict(data)
        kind = sm.families.Poisson() if family == "poisson" else sm.families.Binomial()
        fit = smf.glm(formula, data, family=kind).fit()
        return fit.params, fit.bse, lambda: fit.deviance, lambda: fit.predict(data)

    return run


def glum(data, formula, family):
    from glum import GeneralizedLinearRegressor

    def run():
        # A frame of numbers and categories is its fastest input; only interactions need a formula.
        given = formula.split("~")[1] if ":" in formula else None
        kind = family.replace("bernoulli", "binomial")
        fit = GeneralizedLinearRegressor(family=kind, alpha=0, drop_first=True, formula=given)
        x, y = data.drop(columns="y"), data.y.to_numpy()
        x = x.astype(dict.fromkeys(x.select_dtypes(exclude=["number", "category"]), "category"))
        errors = fit.fit(x, y).std_errors(x, y, robust=False)
        return (
            fit.coef_,
            errors,
            lambda: fit.family_instance.deviance(y, fit.predict(x)),
            lambda: fit.predict(x),
        )

    return run


def rustystats(data, formula, family):
    import polars as pl
    import rustystats as rs

    frame = pl.from_pandas(data)  # its own input form, made outside the timing
    kinds = {
        name: {"type": "linear" if data[name].dtype == float else "categorical"} for name in data
    }
    crossed = [
        {name: kinds[name] for name in term.strip().split(":")} | {"include_main": False}
        for term in formula.split("+")
        if ":" in term
    ]
    terms = {name: kind for name, kind in kinds.items() if name != "y"}

    def run():
        kind = family.replace("bernoulli", "binomial")
        fit = rs.glm_dict("y", terms, frame, crossed or None, family=kind).fit()
        return fit.params, fit.bse(), lambda: fit.deviance, lambda: fit.predict(frame)

    return run


def megabytes(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def measure(library, workload, scale):
    data, formula, family = workloads.make(workload, scale)
    run = globals()[library](data, formula, family)
    gc.collect()
    Path("/proc/self/clear_refs").write_text("5")  # restart the high-water mark of memory
    before, times = megabytes("VmRSS"), []
    while not times or (len(times) < 5 and sum(times) < 12) or sum(times) < 1:
        result, start = None, time.perf_counter()
        result = run()
        times.append(time.perf_counter() - start)
        if len(times) == 1:
            peak = megabytes("VmHWM") - before
    _, errors, deviance, predict = result
    start = time.perf_counter()
    predict()
    return {
        "predict": time.perf_counter() - start,
        "seconds": min(times),
        "peak_mb": peak,
        "frame_mb": data.memory_usage(deep=True).sum() / 2**20,
        "deviance": float(deviance()),
        "errors": int(np.isfinite(np.asarray(errors)).sum()),
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(json.dumps(measure(sys.argv[1], sys.argv[2], float(sys.argv[3]))))
