"""glmkit beside its peers, for every model: `speed.py PEERS_PYTHON [WORKLOAD ...]`.

It prints a table. A run of all the workloads also draws docs/speed.png.
"""

import json
import resource
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from contenders import needs_another_run, workload
from matplotlib.figure import Figure

HERE = Path(__file__).parent
SECONDS, MEMORY = 600, 12 * 2**30
IN_PYTHON = ("statsmodels", "glum", "rustystats")
COLOURS = {"statsmodels": "#777777", "glum": "#E69F00", "rustystats": "#009E73", "R": "#0072B2"}
INSTALL = (
    "For R's times, install R and put Rscript on the PATH, as with: micromamba create -n r -c "
    "conda-forge r-data.table r-fixest r-glmnet r-glmmtmb r-mgcv r-ordinal r-pscl"
)


class Contest(NamedTuple):
    #: Those that are not in Python are R's, and model_peers.R runs them.
    peers: tuple[str, ...]
    #: How far a peer's figure may be from glmkit's, as a share.
    tolerance: float = 1e-9


# A Python peer is left out if it lacks the model, or is far behind on `factors` already.
CONTESTS = {
    "small": Contest(IN_PYTHON),
    "tall": Contest(IN_PYTHON),
    "wide": Contest(IN_PYTHON),
    "factors": Contest(IN_PYTHON),
    "levels": Contest(IN_PYTHON),
    "strings": Contest(("glum",)),
    "interactions": Contest(("glum",)),
    "separated": Contest(()),
    "softmax": Contest(("statsmodels",)),
    "ordinal": Contest(("clm",)),
    "zero-inflated": Contest(("zeroinfl",)),
    # Each library has its own grid of strengths, and glum scales the columns once for all folds.
    "lasso": Contest(("cv.glmnet", "glum"), 1e-4),
    "lasso-wide": Contest(("cv.glmnet", "glum"), 1e-2),
    "mixed": Contest(("glmmTMB",), 1e-7),
    "smooth": Contest(("bam",), 1e-5),  # which smooths each working model: near REML, but not it
    "absorbed": Contest(("fepois",), 1e-6),  # to which it takes out the effects
    "absorbed-sparse": Contest(("fepois",), 1e-6),
}


class UnfinishedError(Exception):
    """Its message goes in the table."""


def last_line(command):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))

    try:
        done = subprocess.run(
            command, capture_output=True, text=True, timeout=SECONDS, preexec_fn=cap
        )
    except subprocess.TimeoutExpired:
        raise UnfinishedError(f"over {SECONDS} s") from None
    if not done.returncode:
        return done.stdout.splitlines()[-1]
    if "memory" in done.stderr.lower() or "alloc" in done.stderr:
        raise UnfinishedError(f"over {MEMORY // 2**30} GB")
    if "there is no package" in done.stderr:
        raise UnfinishedError("not installed")
    raise UnfinishedError(f"failed: {done.stderr.strip().splitlines()[-1][:70]}")


def in_r(name):
    if shutil.which("Rscript") is None:
        raise UnfinishedError("not installed")
    times = []
    with tempfile.TemporaryDirectory() as folder:
        workload(name)[0].to_csv(path := Path(folder) / "rows.csv", index=False)
        while needs_another_run(times):
            line = last_line(["Rscript", HERE / "model_peers.R", name, path])
            seconds, figure, gave_up = map(float, line.split())
            times.append(seconds)
    return {"seconds": np.median(times), "figure": figure, "gave_up": gave_up}


def measure(python, library, name):
    """In a process of its own. If it did not finish, the result is the reason."""
    try:
        if library in ("glmkit", *IN_PYTHON):
            return json.loads(last_line([python, HERE / "contenders.py", library, name]))
        return in_r(name)
    except UnfinishedError as error:
        return str(error)


def duration(seconds):
    return f"{1000 * seconds:.2g} ms" if seconds < 0.1 else f"{seconds:.3g} s"


def cell(result):
    if isinstance(result, str):
        return result
    memory = f", {result['peak']:,.0f} MB" if "peak" in result else ""
    remark = ", not converged" if result.get("gave_up") else ""
    return f"{duration(result['seconds'])}{memory}{remark}"


def chart(results):
    figure = Figure((7.5, 5.4), layout="constrained")
    ax, seen = figure.add_subplot(xscale="log"), {}
    rows = {name: found for name, found in results.items() if found[1]}
    for at, (_, ratios) in enumerate(rows.values()):
        for peer, ratio in ratios.items():
            group = peer if peer in IN_PYTHON else "R"
            (seen[group],) = ax.plot(ratio, at, "o", color=COLOURS[group])
            if group == "R":
                ax.annotate(
                    peer, (ratio, at), (6, 0), textcoords="offset points", va="center", fontsize=8
                )
    labels = [f"{name}, {duration(ours['seconds'])}" for name, (ours, _) in rows.items()]
    ax.set_yticks(range(len(rows)), labels)
    ticks = (0.2, 0.5, 1, 2, 5, 10, 20, 50, 100)
    ax.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    ax.minorticks_off()
    ax.axvline(1, color="black", linewidth=1)
    ax.grid(color="#e8e8e8")
    ax.set_xlabel("The peer's time as a multiple of glmkit's (right of 1, glmkit is faster)")
    ax.set_ylabel("Workload, and glmkit's time")
    ax.invert_yaxis()
    ax.spines[["top", "right"]].set_visible(False)
    figure.legend(seen.values(), seen, loc="outside upper right", ncols=len(seen), frameon=False)
    figure.savefig(HERE.parent / "docs" / "speed.png", dpi=120)


def main(peers_python, *chosen):
    print("| Workload | Frame | glmkit | Peers | Times as fast | Answers agree to |", flush=True)
    results, faults, lacks_r = {}, [], False
    for name in chosen or CONTESTS:
        if isinstance(ours := measure(sys.executable, "glmkit", name), str):
            faults.append(f"{name}: glmkit {ours}")
            continue
        peers = {peer: measure(peers_python, peer, name) for peer in CONTESTS[name].peers}
        lacks_r |= "not installed" in peers.values()
        timed = {peer: found for peer, found in peers.items() if not isinstance(found, str)}
        ratios = {peer: found["seconds"] / ours["seconds"] for peer, found in timed.items()}
        # A time counts only at the same answer, or where the peer gave up short of one.
        figures = [found["figure"] for found in timed.values() if not found.get("gave_up")]
        gap = max((abs(figure / ours["figure"] - 1) for figure in figures), default=None)
        if gap is not None and not gap <= CONTESTS[name].tolerance:
            faults.append(f"{name}: the answers differ by {gap:.2g}")
        cells = [
            f"{ours['frame']:.3g} MB",
            cell(ours),
            "; ".join(f"{peer} {cell(found)}" for peer, found in peers.items()),
            "; ".join(f"{ratio:.3g}" for ratio in ratios.values()),
            "" if gap is None else f"{gap:.0e}",
        ]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
        results[name] = (ours, ratios)
    if lacks_r:
        print(INSTALL)
    if faults:
        sys.exit("; ".join(faults))
    if not chosen and not lacks_r:
        chart(results)


if __name__ == "__main__":
    main(*sys.argv[1:])
