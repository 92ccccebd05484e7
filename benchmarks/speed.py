"""glmkit beside its peers, as a table and a chart: `speed.py PEERS_PYTHON [WORKLOAD ...]`."""

import json
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import workloads
from matplotlib.figure import Figure

HERE = Path(__file__).parent
LIBRARIES = ("glmkit", "statsmodels", "glum", "rustystats")
SECONDS, MEMORY = 45, 12 * 2**30
# Peers that have no such model in this form, or that are far past the caps on `factors` already.
ONLY = {
    "softmax": ("glmkit", "statsmodels"),
    "separated": ("glmkit",),
    "strings": ("glmkit", "glum"),
    "interactions": ("glmkit", "glum"),
}


def measure(python, library, workload, scale=1.0):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))

    command = [python, HERE / "contenders.py", library, workload, str(scale)]
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, timeout=SECONDS, preexec_fn=cap
        )
    except subprocess.TimeoutExpired:
        return f"over {SECONDS} s"
    if done.returncode:
        out_of_memory = "memory" in done.stderr.lower() or "alloc" in done.stderr
        return (
            f"over {MEMORY // 2**30} GB"
            if out_of_memory
            else f"failed: {done.stderr.strip().splitlines()[-1][:70]}"
        )
    return json.loads(done.stdout.splitlines()[-1])


def cell(result, key="seconds"):
    if not isinstance(result, dict):
        return result or "–"
    time = f"{1000 * result[key]:.3g} ms" if result[key] < 0.1 else f"{result[key]:.3g} s"
    return f"{time}, {result['peak_mb']:,.0f} MB" if key == "seconds" else time


def chart(results):
    figure = Figure((7, 3.8), layout="constrained")
    ax, names = figure.add_subplot(), [name for name in workloads.MAIN if name in results]
    for at, (library, colour) in enumerate(
        zip(LIBRARIES, ("#0072B2", "#999999", "#E69F00", "#009E73"), strict=True)
    ):
        found = [results[name][library] for name in names]
        ratios = [
            r["seconds"] / results[n]["glmkit"]["seconds"] if isinstance(r, dict) else 0
            for n, r in zip(names, found, strict=True)
        ]
        bars = ax.barh(
            np.arange(len(names)) + (at - 1.5) * 0.21, ratios, 0.19, color=colour, label=library
        )
        ax.bar_label(
            bars, [cell(r).split(",")[0].split(":")[0] for r in found], padding=3, fontsize=7.5
        )
    ax.set_yticks(range(len(names)), names)
    ax.set_xlabel("Time as a multiple of glmkit's (shorter is faster)")
    ax.invert_yaxis()
    ax.margins(x=0.1)
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(frameon=False)
    figure.savefig(HERE.parent / "docs" / "speed.png", dpi=130)


def main(peers, *chosen):
    results = {}
    print(
        f"| Workload | Frame | {' | '.join(LIBRARIES)} | Deviances agree to | `predict` |",
        flush=True,
    )
    for name in chosen or (*workloads.MAIN, *workloads.VARIANTS):
        row = results[name] = {
            lib: measure(sys.executable if lib == "glmkit" else peers, lib, name)
            for lib in ONLY.get(name, LIBRARIES)
        }
        ours = row["glmkit"]
        gap = max(
            abs(r["deviance"] / ours["deviance"] - 1) for r in row.values() if isinstance(r, dict)
        )
        cells = " | ".join(cell(row.get(library)) for library in LIBRARIES)
        print(
            f"| {name} | {ours['frame_mb']:.3g} MB | {cells} | {gap:.0e} | "
            f"{cell(ours, 'predict')} |",
            flush=True,
        )
    chart(results)
    for name in {"tall", "factors"} & set(results):
        tenfold = measure(sys.executable, "glmkit", name, 10)
        print(
            f"{name}, ten times the rows: {cell(tenfold)}, "
            f"{tenfold['seconds'] / results[name]['glmkit']['seconds']:.1f} times as long"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
