"""How time and memory grow with the rows.

`scale.py [MILLIONS ...]` fits Parquet rows of the `factors` kind through Dask, and
`scale.py --memory [SHARE]` fits some workloads in memory, at SHARE of their rows and at ten times
that. With no arguments it does both.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import workloads
from contenders import megabytes

#: Ten times the rows, and the levels, may take this many times the time and the memory.
MOST_GROWTH = 12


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


def in_memory(share=0.5):
    """Each fit is in a process of its own. Its memory is what it adds to the frame's."""
    print("| Workload | Rows | Time | Memory | Ten times the rows | Growth |", flush=True)
    steep = []
    script = Path(__file__).with_name("contenders.py")
    for name in ("tall", "factors", "absorbed", "absorbed-sparse"):
        commands = ([sys.executable, script, "glmkit", name, str(share * k)] for k in (1, 10))
        small, large = (json.loads(subprocess.check_output(each)) for each in commands)
        growth = [large[key] / small[key] for key in ("seconds", "peak")]
        print(
            f"| {name} | {small['rows']:,} | {small['seconds']:.3g} s | {small['peak']:,.0f} MB "
            f"| {large['seconds']:.3g} s, {large['peak']:,.0f} MB "
            f"| {growth[0]:.1f} times the time, {growth[1]:.1f} times the memory |",
            flush=True,
        )
        if max(growth) > MOST_GROWTH:
            steep.append(name)
    if steep:
        sys.exit(f"More than {MOST_GROWTH} times the time or the memory: {', '.join(steep)}")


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
    elif sys.argv[1:2] == ["--memory"]:
        in_memory(*map(float, sys.argv[2:]))
    elif sys.argv[1:]:
        main([int(size) for size in sys.argv[1:]])
    else:
        main([5, 50])
        in_memory()
