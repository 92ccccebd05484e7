"""Fit Parquet rows of the `factors` kind through Dask: `scale.py [MILLIONS ...]`."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import workloads
from contenders import megabytes


def fit(folder, millions):
    import dask.dataframe as dd

    import glmkit as gk

    _, formula, family = workloads.make("factors", 1e-3)
    data = dd.read_parquet(sorted(map(str, Path(folder).glob("*.parquet")))[: int(millions)])
    start = time.perf_counter()
    result = gk.glm(formula, data, family)
    seconds = time.perf_counter() - start
    print(
        f"| {result.nobs:,} | {seconds:.0f} s | {result.n_iter} | {megabytes('VmHWM'):,.0f} MB |",
        flush=True,
    )


def main(sizes):
    with tempfile.TemporaryDirectory() as folder:
        # Every file is the same million rows in another order, so all share one true model.
        rows = workloads.make("factors")[0]
        for at in range(max(sizes)):
            rows.sample(frac=1, random_state=at).to_parquet(
                f"{folder}/{at:04d}.parquet",
                index=False,
                use_dictionary=[f"f{j}" for j in range(5)],
            )
        print("| Rows | Time | Iterations | Peak memory of the process |", flush=True)
        for millions in sizes:
            subprocess.run([sys.executable, __file__, "--fit", folder, str(millions)], check=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--fit"]:
        fit(*sys.argv[2:])
    else:
        main([int(size) for size in sys.argv[1:]] or [5, 50])
