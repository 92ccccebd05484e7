"""The linear programs, solved by HiGHS. Large ones see only the rows that bind."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from glmkit._util.arrays import Array
from glmkit.errors import GlmkitError

_ROWS_PER_ROUND = 500
#: HiGHS meets its constraints to about this.
FEASIBILITY = 1e-9


def _linprog(cost: Array, method: str = "highs", **problem: Any) -> Any:
    from scipy.optimize import linprog  # slow to import, and a well-behaved fit never needs it

    for attempt in dict.fromkeys([method, "highs-ipm", "highs-ds"]):
        if (result := linprog(cost, method=attempt, **problem)).status == 0:
            return result
    raise GlmkitError(f"The linear program failed: {result.message} Centre or rescale the columns.")


def on_binding_rows(
    margins: Any, solve: Callable[[Array], Array | None], least: float
) -> Array | None:
    """Solve on a few rows, add those with margins·z < least, and repeat until there are none.

    `solve` may give None to stop at once.
    """
    count = margins.shape[0]
    chosen = np.zeros(count, dtype=bool)
    batch = max(_ROWS_PER_ROUND, 4 * margins.shape[1])
    chosen[:: -(-count // batch)] = True
    while (solution := solve(np.flatnonzero(chosen))) is not None:
        values = margins @ solution
        short = np.flatnonzero((values < least) & ~chosen)
        if not len(short):
            break
        chosen[short[np.argsort(values[short])[:batch]]] = True
        batch += batch // 2
    return solution


def separating_direction(margins: sparse.csr_array, *, all_or_none: bool = False) -> Array | None:
    """A z with margins·z ≥ 1 on as many rows as can be, and margins·z = 0 on the others.

    With `all_or_none`, None unless that is every row: the program y⟨a, x⟩ ≥ 1.
    """
    width = margins.shape[1]

    def solve(rows: Array) -> Array | None:
        # Maximise Σt subject to margins·z ≥ t and 0 ≤ t ≤ 1. Since z scales, each t is 0 or 1.
        count = len(rows)
        result = _linprog(
            np.concatenate([np.zeros(width), -np.ones(count)]),
            A_ub=sparse.hstack([-margins[rows], sparse.eye_array(count)]),
            b_ub=np.zeros(count),
            bounds=[(None, None)] * width + [(0, 1)] * count,
        )
        return None if all_or_none and -result.fun < count - 0.5 else result.x[:width]

    return on_binding_rows(margins, solve, 1 - FEASIBILITY)


def deepest_point(matrix: Any, low: Array, high: Array) -> Array | None:
    """A z with low < matrix·z < high, by a margin of up to 1. None if there is none."""
    both, limits = sparse.vstack([-matrix, matrix]).tocsr(), np.concatenate([-low, high])
    finite = np.flatnonzero(np.isfinite(limits))
    width = matrix.shape[1]
    result = _linprog(
        np.append(np.zeros(width), -1.0),
        A_ub=sparse.hstack([both[finite], np.ones((len(finite), 1))]),
        b_ub=limits[finite],
        bounds=[(None, None)] * width + [(None, 1)],
    )
    return result.x[:width] if result.x[-1] > FEASIBILITY else None


def least_kinked_loss(matrix: Array, target: Array, over: float) -> Array:
    """Minimise Σ max(r, −over·r) with r = target − matrix·z: the hinge for 0, |r| for 1.

    The dual has one constraint per column instead of one per row; z is its multiplier.
    """
    result = _linprog(
        -target,
        method="highs-ipm" if len(target) > 2000 else "highs",
        A_eq=matrix.T,
        b_eq=np.zeros(matrix.shape[1]),
        bounds=(-over, 1),
        options={"presolve": False},
    )
    return np.asarray(-result.eqlin.marginals)
