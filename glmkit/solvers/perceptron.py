"""The perceptron's updates, and their bound. Rows come multiplied by their ±1 label."""

import numpy as np

from glmkit._util import progress
from glmkit._util.arrays import Array
from glmkit.solvers.linear_programs import FEASIBILITY, on_binding_rows

# Below this distance from the cone of the rows, they are not separable.
_INSEPARABLE = 1e-12


def perceptron_updates(signed: Array, most: int) -> tuple[Array, list[int], bool]:
    """The weights, the row of each update, and whether every row ended on its right side."""
    count = len(signed)
    weights, mistakes, runs = np.zeros(signed.shape[1]), list[int](), list[int]()
    at, streak, window = 0, 0, 16
    while streak < count:
        # The weights stand still between mistakes, so a window of rows is tested at once.
        wrong = signed[at : at + window].dot(weights) <= 0
        first = int(wrong.argmax())
        if not wrong[first]:
            at, streak, window = (
                (at + len(wrong)) % count,
                streak + len(wrong),
                min(2 * window, 8192),
            )
            continue
        runs.append(streak + first)
        if len(mistakes) == most:
            return _best(signed, np.array(mistakes), np.array(runs[1:])), mistakes, False
        mistakes.append(at + first)
        weights += signed[at + first]
        at, streak, window = (at + first + 1) % count, 0, max(16, window // 2)
        if not len(mistakes) % 10_000:
            progress.step(f"{len(mistakes):,} updates")
    return weights, mistakes, True


def _best(signed: Array, mistakes: Array, runs: Array) -> Array:
    """The weights with fewest errors, among all if that is cheap, else among the longest-lived."""
    budget = max(int(1e8 // len(signed)), 20)
    candidate = np.zeros(len(runs), dtype=bool)
    candidate[np.argsort(-runs, kind="stable")[:budget]] = True
    size = max(int(4e6 // max(signed.shape)), 1)
    weights, best, fewest = np.zeros(signed.shape[1]), np.zeros(signed.shape[1]), np.inf
    for start in range(0, len(mistakes), size):
        path = weights + np.cumsum(signed[mistakes[start : start + size]], axis=0)
        weights, chosen = path[-1], path[candidate[start : start + size]]
        errors = np.count_nonzero(chosen @ signed.T <= 0, axis=1)
        if len(errors) and errors.min() < fewest:
            best, fewest = chosen[errors.argmin()], errors.min()
    return best


def longest_row(signed: Array) -> float:
    """R."""
    return float(np.sqrt(np.square(signed).sum(axis=1).max()))


def mistake_bound(signed: Array) -> float:
    """(R·B)², where B is the least ‖a‖ with signed·a ≥ 1. Infinite if there is no such a."""
    from scipy.optimize import nnls

    unit = signed / (longest_row(signed) or 1.0)

    def shortest(rows: Array) -> Array | None:
        # Lawson and Hanson's least-distance program, as non-negative least squares.
        system = np.vstack([unit[rows].T, np.ones(len(rows))])
        multipliers, distance = nnls(system, np.eye(len(system))[-1], maxiter=30 * len(rows))
        if distance < _INSEPARABLE:
            return None
        support = unit[rows[multipliers > 0]]
        return np.asarray(np.linalg.lstsq(support, np.ones(len(support)), rcond=None)[0])

    weights = on_binding_rows(unit, shortest, 1 - FEASIBILITY)
    if weights is None or (least := (unit @ weights).min()) <= 0:
        return np.inf
    return float(weights @ weights / least**2)
