"""From blocks of rows to estimates: rank, start, iteration, separation and shape, in that order."""

from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
from scipy import sparse

from glmkit._util.arrays import Array
from glmkit.errors import DataError, GlmkitError
from glmkit.families.base import ExponentialFamily
from glmkit.linalg.basis import Basis
from glmkit.linalg.blocks import Blocks, MemoryBlocks
from glmkit.linalg.cholesky import Cholesky
from glmkit.linalg.rows import Rows
from glmkit.links import Link
from glmkit.solvers.edge import minimise
from glmkit.solvers.firth import FirthObjective, solve_adjusted
from glmkit.solvers.gradient import descend
from glmkit.solvers.newton import Path, Settings, curvature, factorise
from glmkit.solvers.objective import Objective, Point
from glmkit.solvers.rank import Rank, find_rank, without_noise
from glmkit.solvers.separation import Separation, find_separation
from glmkit.solvers.start import Starts

_PILOT_SHARE = 16
_PILOT_ROWS_PER_COLUMN = 100


@dataclass(frozen=True)
class Problem:
    rows: Blocks[Rows]
    family: ExponentialFamily
    link: Link
    basis: Basis
    outputs: tuple[int, ...]
    has_intercept: bool
    firth: bool = False
    #: The user's starting coefficients, for the design's columns.
    start: Array | None = None


@dataclass(frozen=True)
class Solution:
    objective: Objective
    theta: Array
    #: With the expected information, and without Firth's penalty.
    point: Point
    factor: Cholesky
    status: str
    losses: list[float]
    rank: Rank
    spans_constant: bool
    #: For the design's columns: where the estimates run off to, if the data is separated.
    direction: Array | None

    @property
    def family(self) -> ExponentialFamily:
        return self.objective.family_at(self.theta)

    def inverse_information(self) -> Array:
        inverse, free = self.factor.inverse(), self.objective.free
        if not len(self.objective.pinned):
            return inverse
        full = np.zeros((len(self.theta), len(self.theta)))
        full[np.ix_(free, free)] = inverse
        return full


def solve(problem: Problem, settings: Settings) -> Solution:
    rank, head_start = _pilot(problem, settings)
    objective = _objective(problem, rank)
    starts = Starts(objective, rank.gram, problem.has_intercept)
    if problem.start is not None:
        head_start = _from_user(objective, problem.start)
    path, direction = _best_path(objective, starts, head_start, settings)
    if problem.family._needs_shape:
        path = _fit_shape(path, problem.family, settings)
    if direction is not None:
        direction = _cleaned(direction, rank)
    objective, point, factor = path.objective, path.point, path.factor
    if problem.firth or factor is None or not objective.is_canonical:
        plain = Objective.evaluate(objective, path.theta, "expected")
        point = plain or Objective.evaluate(objective, point.theta, "expected") or point
        assert point.information is not None
        if (factor := factorise(objective, point.information)) is None:
            factor = curvature(objective, point)[0]  # with a ridge, so no error can be trusted
            path.status = "stuck" if path.status == "converged" else path.status
    spans = starts.constant is not None
    return Solution(
        objective, path.theta, point, factor, path.status, path.losses, rank, spans, direction
    )


def _objective(problem: Problem, rank: Rank) -> Objective:
    family = problem.family._with_shape(None) if problem.family._needs_shape else problem.family
    kind = FirthObjective if problem.firth else Objective
    return kind(problem.rows, family, problem.link, rank.basis, rank.sizes, problem.outputs)


def _pilot(problem: Problem, settings: Settings) -> tuple[Rank, Array | None]:
    """Take the rank and a start from a sixteenth of the rows, if that fit is well behaved."""
    rows, width = problem.rows, problem.basis.rank * max(problem.outputs, default=1)
    if isinstance(rows, MemoryBlocks) and len(rows.items) > 1 and settings.method == "irls":
        count = sum(len(block) for block in rows.items)
        if count >= _PILOT_SHARE * _PILOT_ROWS_PER_COLUMN * width > 0 and not problem.firth:
            few = _thinned(rows)
            rank = find_rank(few, problem.basis)
            if not rank.aliases and not rank.basis.mixed:
                objective = _objective(replace(problem, rows=few), rank)
                theta = next(iter(Starts(objective, rank.gram, problem.has_intercept)))
                if problem.has_intercept and (point := objective.evaluate(theta)) is not None:
                    rough = Settings(tol=1e-2, max_iter=8, drift=np.inf)
                    path = minimise(objective, point, rough)
                    usable = path.status == "converged" and path.objective.basis is rank.basis
                    return rank, path.theta + path.step if usable else None
    return find_rank(rows, problem.basis), None


def _thinned(rows: MemoryBlocks[Rows]) -> MemoryBlocks[Rows]:
    """Seeded draws, since every sixteenth row could miss a level of a balanced design."""
    draws = np.random.default_rng(0).integers(_PILOT_SHARE, size=max(map(len, rows.items)))

    def thin(block: Rows) -> list[Rows]:
        count = len(block) // _PILOT_SHARE
        return [block.take(np.arange(count) * _PILOT_SHARE + draws[:count])] if count else []

    parts = rows.split(thin).items
    groups = [parts[at : at + _PILOT_SHARE // 2] for at in range(0, len(parts), _PILOT_SHARE // 2)]
    return MemoryBlocks([Rows.stack(group).unpacked() for group in groups])


def _from_user(objective: Objective, start: Array) -> Array:
    theta = objective.basis.from_design(start).T.ravel()
    if objective.evaluate(theta, None) is None:
        raise GlmkitError("start gives some row a mean that is not valid. Leave it out.")
    return theta


def optimise(objective: Objective, point: Point, settings: Settings) -> Path:
    if isinstance(objective, FirthObjective):
        return solve_adjusted(objective, point, settings)
    return (minimise if settings.method == "irls" else descend)(objective, point, settings)


def _best_path(
    objective: Objective, starts: Starts, head_start: Array | None, settings: Settings
) -> tuple[Path, Array | None]:
    """Try the starts in turn until one converges."""
    best: tuple[Path, Array | None] | None = None
    tries = 0
    for theta in chain([] if head_start is None else [head_start], starts):
        if (point := objective.evaluate(theta)) is None:
            continue
        result = _run(objective, point, settings)
        if best is None or result[0].point.loss < best[0].point.loss:
            best = result
        tries += 1
        if result[0].status in ("converged", "edge") and result[0].point.loss <= (
            best[0].point.loss + 1e-9 * abs(best[0].point.loss)
        ):
            return result
        # A user who caps the iterations, or asks for a gradient method, wants that very path.
        if tries == 3 or settings.max_iter < Settings.max_iter or settings.method != "irls":
            break
    if best is None:
        raise DataError(
            f"No coefficients give every row a valid mean under the {objective.link.name} link. "
            "Add an intercept, check the offset, or choose another link."
        )
    return best


def _run(objective: Objective, point: Point, settings: Settings) -> tuple[Path, Array | None]:
    """Iterate; when the estimates drift, look for separation and go on with what is left."""
    if isinstance(objective, FirthObjective):
        return optimise(objective, point, settings), None
    newton = Settings(tol=settings.tol, drift=1e-4 * abs(point.loss))
    if settings.method == "irls":
        return _separating(objective, point, replace(newton, max_iter=settings.max_iter))
    # A gradient method cannot tell an infinite estimate from a slow one, so Newton is asked.
    probe, direction = _separating(objective, point, newton)
    if direction is not None:
        objective = probe.objective
        point = objective.evaluate(np.zeros(objective.n_coef)) or probe.point
    return descend(objective, point, settings), direction


def _separating(whole: Objective, point: Point, settings: Settings) -> tuple[Path, Array | None]:
    objective, losses, budget = whole, [point.loss], settings.max_iter
    known: Separation | None = None
    while True:
        path = minimise(objective, point, replace(settings, max_iter=budget - len(losses) + 1))
        losses = path.losses = losses + path.losses[1:]
        theta, step = path.theta, path.step
        if path.objective.basis is not whole.basis:
            design = path.objective.basis.to_design
            theta, step = (whole.basis.from_design(design(vector)) for vector in (theta, step))
        # Weights can underflow before the drift is seen, so a far estimate is suspect as well.
        far = whole.link.unitless and path.factor is not None and _is_flat(path)
        suspect = path.status not in ("converged", "edge") or far
        found = find_separation(whole, theta, step, known) if suspect else None
        if found is not None:
            known = found
            objective, theta = found.reduce(whole, theta)
        elif path.status == "drifting":
            settings = replace(settings, drift=1e-4 * float(path.point.score @ path.step))
        else:
            break
        if (restart := objective.evaluate(theta)) is None:
            break
        point = restart
    return path, None if known is None else whole.basis.to_design(whole.coef(known.direction))


def _is_flat(path: Path) -> bool:
    """Whether some column has next to no information for its size."""
    assert path.point.information is not None
    free = path.objective.free
    share = (path.point.information.diagonal() / path.objective.theta_sizes**2)[free]
    return bool(len(share) and share.min() < 1e-12 * share.max())


def _cleaned(direction: Array, rank: Rank) -> Array:
    sizes = np.resize(rank.design_sizes, direction.size)
    flat = without_noise(sparse.csc_array(direction.T.reshape(-1, 1)), sizes).toarray()
    return np.asarray(flat.reshape(direction.T.shape).T)


def _fit_shape(path: Path, family: ExponentialFamily, settings: Settings) -> Path:
    """Go on from a fit at a provisional shape, with the log of the shape as one more parameter."""
    provisional = path.objective

    def moments(rows: Rows) -> tuple[Any, ...]:
        mu = provisional.link.inverse(provisional.linear(rows, path.theta)[1])
        terms = family._shape_moments(rows.y, mu)
        if rows.closed is not None:
            terms = (
                np.where(rows.closed[:, 0], 0, terms[0]),
                np.where(rows.closed[:, 0], 0, terms[1]),
            )
        return tuple(rows.weigh(term).sum() for term in terms)

    signal, excess = provisional.rows.sum(moments)
    joint = replace(provisional, family=family, fits_shape=True)
    if excess > 1e-13 * signal:
        guess = np.log(signal / excess)
    else:
        # No overdispersion near θ = ∞, but one dominant row can hide a better fit further in.
        limit = replace(provisional, family=family._with_shape(np.inf))
        ladder = np.log([1e15, 1e3, 1e2, 10, 3, 1, 0.1])
        points = [joint.evaluate(np.append(path.theta, shape), None) for shape in ladder]
        best = int(np.argmin([np.inf if point is None else point.loss for point in points]))
        if best == 0:
            return replace(path, objective=limit)
        guess = ladder[best]
    if (point := joint.evaluate(np.append(path.theta, guess))) is None:
        return replace(path, status="stuck")
    return optimise(joint, point, settings)
