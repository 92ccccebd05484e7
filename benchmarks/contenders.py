"""Time one library on one workload, and print the result as JSON: `contenders.py LIBRARY NAME`.

Each goes from a pandas frame to coefficients and standard errors, with its defaults and the
input form that suits it best. It then offers a figure by which the answers are compared.
"""

import gc
import json
import sys
import time
import warnings
from pathlib import Path

import model_workloads
import numpy as np
import workloads

RUNS = 3
#: In seconds. A run repeats a quick fit until the first has passed; past the second, one is enough.
SHORTEST_RUN, LONGEST_RUN = 0.3, 90
FOLDS = 10


def workload(name, scale=1.0):
    """A lasso's folds are a column, since held-out deviances compare only on the same folds."""
    if name not in model_workloads.NAMES:
        data, formula, family = workloads.make(name, scale)
        return data, formula, {"family": family}
    data, formula, options = model_workloads.make(name, scale)
    if "penalty" in options:
        data = data.assign(fold=np.arange(len(data)) % FOLDS + 1)
    return data, formula, options


def glmkit(data, formula, **options):
    import glmkit as gk

    if "penalty" in options:
        options["penalty"] = gk.ElasticNet(l1_ratio=1, folds="fold")

    def figure(fit):
        """The one that the peers give."""
        if not fit.converged:
            raise RuntimeError("did not converge")
        if fit.path is not None:
            return fit.path.cv_loss.min()
        if " | worker" in formula:
            return fit.params["x0"]
        has_deviance = options.keys() == {"family"} and options["family"] != "ordinal"
        return fit.deviance if has_deviance and "|" not in formula else fit.llf

    def run():
        fit = gk.glm(formula, data, **options)
        return fit.params, None if "penalty" in options else fit.bse, lambda: figure(fit)

    return run


def statsmodels(data, formula, family):
    import statsmodels.api as sm
    import statsmodels.formula.api as smf

    def run():
        if family == "multinomial":
            fit = smf.mnlogit(formula, data).fit(disp=False)
            return fit.params, fit.bse, lambda: -2 * fit.llf
        kind = sm.families.Poisson() if family == "poisson" else sm.families.Binomial()
        fit = smf.glm(formula, data, family=kind).fit()
        return fit.params, fit.bse, lambda: fit.deviance

    return run


def glum(data, formula, family, penalty=None):
    from glum import GeneralizedLinearRegressor

    if penalty:
        return glum_lasso(data)

    def run():
        # A frame of numbers and categories is its fastest input; only interactions need a formula.
        given = formula.split("~")[1] if ":" in formula else None
        kind = family.replace("bernoulli", "binomial")
        fit = GeneralizedLinearRegressor(family=kind, alpha=0, drop_first=True, formula=given)
        x, y = data.drop(columns="y"), data.y.to_numpy()
        x = x.astype(dict.fromkeys(x.select_dtypes(exclude=["number", "category"]), "category"))
        errors = fit.fit(x, y).std_errors(x, y, robust=False)
        return fit.coef_, errors, lambda: fit.family_instance.deviance(y, fit.predict(x))

    return run


def glum_lasso(data):
    """Its own grid of 100 strengths, on the same folds."""
    from glum import GeneralizedLinearRegressorCV
    from sklearn.model_selection import PredefinedSplit

    x, y = data.drop(columns=["y", "fold"]).to_numpy(), data.y.to_numpy()
    folds = PredefinedSplit(data.fold)
    ratio = 1e-4 if len(x) > x.shape[1] else 1e-2

    def run():
        fit = GeneralizedLinearRegressorCV(
            family="binomial", l1_ratio=1, cv=folds, scale_predictors=True, min_alpha_ratio=ratio
        ).fit(x, y)
        return fit.coef_, None, lambda: fit.deviance_path_.mean(axis=0).min()  # of folds' means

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
        return fit.params, fit.bse(), lambda: fit.deviance

    return run


def megabytes(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def needs_another_run(times):
    return len(times) < RUNS and max(times, default=0) < LONGEST_RUN


def measure(library, name, scale=1.0):
    """The median of the runs. Memory is the first fit's peak, beyond the frame."""
    data, formula, options = workload(name, scale)
    run = globals()[library](data, formula, **options)
    gc.collect()
    Path("/proc/self/clear_refs").write_text("5")  # restart the high-water mark of memory
    before, peak, times = megabytes("VmRSS"), None, []
    while needs_another_run(times):
        fits = []
        while sum(fits) < SHORTEST_RUN:
            result, start = None, time.perf_counter()
            result = run()
            fits.append(time.perf_counter() - start)
            peak = megabytes("VmHWM") - before if peak is None else peak
        times.append(np.median(fits))
    return {
        "seconds": np.median(times),
        "figure": float(result[-1]()),
        "peak": peak,
        "frame": data.memory_usage(deep=True).sum() / 2**20,
        "rows": len(data),
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(json.dumps(measure(*sys.argv[1:3], *map(float, sys.argv[3:]))))
