"""glmkit beside R for each model beyond the plain GLM: `models.py PEERS_PYTHON [NAME ...]`."""

import gc
import json
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import model_workloads
import numpy as np
from contenders import megabytes

HERE = Path(__file__).parent
PEERS = {
    "lasso": "cv.glmnet",
    "lasso-wide": "cv.glmnet",
    "zero-inflated": "pscl",
    "ordinal": "clm",
    "absorbed": "fixest",
    "absorbed-sparse": "fixest",
    "mixed": "glmmTMB",
    "smooth": "bam",
}
#: How far the two figures may be apart, as a share. Both maximise one Laplace likelihood for
#: `mixed`. bam chooses the smoothness on each working model, which is close to REML but not it.
#: fixest takes out the absorbed effects to 1e-6.
SAME_ANSWER = {"mixed": 1e-7, "smooth": 1e-5, "absorbed": 1e-6, "absorbed-sparse": 1e-6}
SECONDS = 600
FOLDS = 10
INSTALL = (
    "For R's times, install R and put Rscript on the PATH, as with: micromamba create -n r -c "
    "conda-forge r-data.table r-fixest r-glmnet r-glmmtmb r-mgcv r-ordinal r-pscl"
)


def workload(name, scale=1.0):
    """A lasso's folds are a column, since held-out deviances compare only on the same folds."""
    data, formula, options = model_workloads.make(name, scale)
    if "penalty" in options:
        data = data.assign(fold=np.arange(len(data)) % FOLDS + 1)
    return data, formula, options


def glmkit(data, formula, options):
    """The figure is the one that model_peers.R prints."""
    import glmkit as gk

    if "penalty" in options:
        options = {**options, "penalty": gk.ElasticNet(l1_ratio=1, folds="fold")}

    def run():
        fit = gk.glm(formula, data, **options)
        if fit.path is not None:
            return lambda: fit.path.cv_loss.min()
        fit.table()
        if " | worker" in formula:
            if not fit.converged:
                raise RuntimeError("did not converge")
            return lambda: fit.params["x0"]
        return lambda: fit.deviance if "s(" in formula else fit.llf

    return run


def glum(data, formula, options):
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
        return lambda: fit.deviance_path_.mean(axis=0).min()  # each fold's is already a mean

    return run


def measure(library, name, scale=1.0):
    """In a process of its own: the median of three runs, or one run if it is long."""
    data, formula, options = workload(name, scale)
    run = globals()[library](data, formula, options)
    gc.collect()
    Path("/proc/self/clear_refs").write_text("5")  # restart the high-water mark of memory
    before, times = megabytes("VmRSS"), []
    while len(times) < 3 and max(times, default=0) < 30:
        figure, start = None, time.perf_counter()
        figure = run()
        times.append(time.perf_counter() - start)
        if len(times) == 1:
            peak = megabytes("VmHWM") - before
    frame = data.memory_usage(deep=True).sum() / 2**20
    sizes = {"rows": len(data), "peak": peak, "frame": frame}
    return {"seconds": np.median(times), "figure": float(figure()), **sizes}


def output(command):
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=SECONDS)
    except subprocess.TimeoutExpired:
        return None, f"over {SECONDS} s"
    if done.returncode:
        return None, f"failed: {done.stderr.strip().splitlines()[-1][:70]}"
    return done.stdout.splitlines()[-1], None


def in_python(python, library, name):
    line, failure = output([python, __file__, "--measure", library, name])
    return failure or json.loads(line)


def in_r(name):
    if shutil.which("Rscript") is None:
        return "no R"
    with tempfile.TemporaryDirectory() as folder:
        workload(name)[0].to_csv(path := Path(folder) / "rows.csv", index=False)
        line, failure = output(["Rscript", HERE / "model_peers.R", name, path])
    keys = ("seconds", "figure", "gave_up")
    return failure or dict(zip(keys, map(float, line.split()), strict=True))


def cell(result):
    if isinstance(result, str):
        return result
    memory = f", {result['peak']:,.0f} MB" if "peak" in result else ""
    remark = ", not converged" if result.get("gave_up") else ""
    return f"{result['seconds']:.3g} s{memory} ({result['figure']:.10g}{remark})"


def disagreement(name, ours, theirs):
    """A time counts only at the same answer, or where the peer gave up short of one."""
    if name not in SAME_ANSWER or isinstance(ours, str) or isinstance(theirs, str):
        return None
    if theirs["gave_up"]:
        return None
    gap = abs(ours["figure"] / theirs["figure"] - 1)
    return None if gap <= SAME_ANSWER[name] else f"{name} differs from {PEERS[name]} by {gap:.2g}"


def main(peers, *chosen):
    print("| Workload | Frame | glmkit | R | Times as fast | glum |", flush=True)
    lacks_r, differences = False, []
    for name in chosen or PEERS:
        ours, theirs = in_python(sys.executable, "glmkit", name), in_r(name)
        other = cell(in_python(peers, "glum", name)) if name.startswith("lasso") else ""
        lacks_r |= isinstance(theirs, str)
        if isinstance(ours, str):
            differences.append(f"{name}: glmkit {ours}")
            print(f"| {name} | | {ours} | {PEERS[name]}: {cell(theirs)} | | {other} |", flush=True)
            continue
        ratio = "" if isinstance(theirs, str) else f"{theirs['seconds'] / ours['seconds']:.3g}"
        if difference := disagreement(name, ours, theirs):
            differences.append(difference)
            ratio = "not the same answer"
        cells = [f"{ours['frame']:.3g} MB", cell(ours), f"{PEERS[name]}: {cell(theirs)}", ratio]
        print(f"| {name} | {' | '.join(cells)} | {other} |", flush=True)
    if lacks_r:
        print(INSTALL)
    if differences:
        sys.exit("; ".join(differences))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if sys.argv[1] == "--measure":
        print(json.dumps(measure(*sys.argv[2:])))
    else:
        main(*sys.argv[1:])
