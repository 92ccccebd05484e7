"""IRLS under an elastic net, for one fold along a path of strengths.

Each step is the penalised least-squares fit of the working response. A fit is a generator: it
yields what it wants summed over the rows, so that one pass can serve many fits.
"""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from glmkit._util.arrays import Array
from glmkit.linalg.arrow import Arrow
from glmkit.linalg.dense import Dense
from glmkit.linalg.rows import MAIN
from glmkit.solvers.active_set import Indefinite, LeastSquares, Matrix, Net
from glmkit.solvers.net import Fold, NetProblem
from glmkit.solvers.shared_pass import InformationAt, LossesAt, Request, Sums, SumsAt
from glmkit.solvers.steps import LOSS_ROUNDING, SHARES_OF_EXPECTED
from glmkit.solvers.trail import Trail

T = TypeVar("T")
Asking: TypeAlias = Generator[Request, Any, T]

# Along the path, a step that promises this share of the loss is the last, and is taken on trust.
_PATH_DECREMENT = 1e-7
# Under a weak penalty even the first step promises less, and yet moves a rare level far. So the
# last must also promise only this share of the first, or of what would otherwise be enough.
_OF_FIRST = 3e-3
# On the way to the first strength, a rough fit will do.
_ROUGH_DECREMENT = 3e-5
# A fit asks for its losses at up to so many strengths at once, with up to so many coefficients.
_BATCH = 25
_BATCH_CELLS = 100_000
# The optimality conditions hold if no coefficient alone can gain this share of the loss.
_OPTIMAL = 1e-12
# An information has aged if the decrement falls by less than this; a borrowed one is of no use if
# it falls by less than that, after so many steps.
_AGED = 1e-2
_USELESS = 0.1
_PATIENCE = 5
_STALLED = 0.1
# The damping, as a share of a column's information, and of what it would have at no limit.
_DAMPING = 1e-9
_LEAST_DAMPING = 1e-12
# A ridge of this many times the damping overcomes it, and is still too slight to matter.
_TOUCH = 1e4
# A coefficient is at a limit if it has this share of the information that it would have elsewhere.
_FLAT = 1e-8
_SUFFICIENT_DECREASE = 1e-4
_LONGEST_STEP = 10.0
_HALVINGS = 40
# Among so many columns, those that are unlikely to leave are factored once: all but the small.
_WORTH_A_CORE = 100
_SMALL = 0.25


class Curvature(NamedTuple):
    """An information, and the coefficients that it covers."""

    positions: Array
    matrix: Matrix
    diagonal: Array


@dataclass
class PenalizedIRLS:
    problem: NetProblem
    fold: Fold
    max_iter: int
    #: A fit to all the rows, whose information this one may borrow.
    lender: "PenalizedIRLS | None" = None
    coef: Array = field(init=False)
    sums: Sums = field(init=False)
    #: After a fit, `coef` plus the last step, at which nothing has been summed.
    optimum: Array = field(init=False)
    curvature: Curvature | None = None
    #: At each step for the present strength.
    losses: list[float] = field(default_factory=list)
    _squares: LeastSquares | None = None
    _trail: Trail = field(default_factory=Trail)

    def begin(self, coef: Array) -> Asking[None]:
        self.coef = self.optimum = np.where(self.fold.is_pinned, 0.0, coef)
        self.sums = yield SumsAt(self.fold.index, self.coef)
        if self.lender is not None:  # whose first information takes one more pass
            yield SumsAt(self.fold.index, self.coef)

    def fit(self, strength: float, tolerance: float = _PATH_DECREMENT) -> Asking[bool]:
        """From wherever it is. False if it did not converge."""
        net, last, is_aged = self.fold.net(strength), np.inf, False
        # If the last strength took several steps, so will this, and the first needs no full score.
        takes_several = len(self.losses) > 2 and not self.problem.takes_all_columns
        is_partial, first_target, first_decrement = False, None, np.inf
        self.losses = [self.sums.loss]
        while len(self.losses) <= self.max_iter:
            is_first = first_target is None
            guess = self._trail.guess(strength, net) if is_first else None
            change = yield from self._step(net, is_aged, guess)
            if change is None:
                return False
            decrement = self._decrement(net, change)
            if is_first:
                first_decrement = decrement
            enough = tolerance * self._scale
            if decrement <= min(enough, _OF_FIRST * max(first_decrement, enough)):
                if is_partial:  # some other column may want to enter
                    self.sums = yield SumsAt(self.fold.index, self.coef)
                    is_partial = False
                    continue
                self.optimum = self.coef + self._longest_share(change) * change
                self._trail.add(strength, self.optimum, first_target)
                return True
            if decrement > _STALLED * last and is_aged and self._is_rounding(decrement):
                return True
            if is_first:
                first_target = self.coef + change
                corrected = self._trail.corrected(strength, net, first_target) - self.coef
                if self._decrement(net, corrected) > decrement / 2:
                    change = corrected
            is_partial = is_first and takes_several
            share = yield from self._line_search(net, change, decrement, is_partial)
            if not share and is_aged and self.lender is None:
                return self._is_rounding(decrement)
            is_slow = decrement > _USELESS * last and len(self.losses) > _PATIENCE
            if is_slow or not share:
                self.lender = None
            is_aged = share < 1 or decrement > _AGED * last
            last = decrement
        return False

    def finish(self, strength: float, tol: float) -> Asking[bool]:
        """Fit to full precision, and say whether the optimality conditions hold."""
        net = self.fold.net(strength)
        if not (yield from self.fit(strength)):
            return False
        if self.fold.l1_ratio == 1:
            yield from self._even_out(net)
        yield from self.fit(strength, tol**2)
        yield from self._settle(net)
        assert self.curvature is not None
        violations, covered = net.violations(self.coef, self._score), self.curvature.positions
        bend = np.abs(self.curvature.diagonal) + np.maximum(net.l2[covered], self._damping())
        gains = violations[covered] ** 2 / bend
        return bool(
            (gains <= _OPTIMAL * self._scale).all() and not np.delete(violations, covered).any()
        )

    def effective_df(self, strength: float) -> Asking[float]:
        """The trace of the hat matrix of the active columns."""
        net = self.fold.net(strength)
        yield from self._inform(net, expected_share=1.0)
        assert self.curvature is not None and self._squares is not None
        own = net.at(self.curvature.positions)
        active = (self.coef[self.curvature.positions] != 0) | (own.l1 == 0)
        inverse = self._squares.factor(active, own.l2).inverse_diagonal()
        return float(active.sum() - inverse @ np.maximum(own.l2, self._squares.damping))

    def at_limits(self) -> Array:
        """The free coefficients of the other parts that have run off, as θ does to infinity."""
        assert self.curvature is not None
        covered, stack = self.curvature.positions, self.problem.stack
        is_flat = np.abs(self.curvature.diagonal) < _FLAT * self.problem.sizes[covered] ** 2
        is_free = self.fold.scales[covered] == 0
        is_other = covered >= stack.span(MAIN).stop
        return np.asarray(covered[is_flat & is_free & is_other & ~self.fold.is_pinned[covered]])

    def damping_of_all(self) -> Array:
        """For each coefficient. 0 for those that the information does not cover."""
        assert self.curvature is not None
        damping = np.zeros(len(self.coef))
        damping[self.curvature.positions] = self._damping()
        return damping

    @property
    def _score(self) -> Array:
        return self.sums.score / self.fold.weight

    @property
    def _scale(self) -> float:
        """The size of the loss per unit of weight. One that is no deviance may be near 0."""
        return abs(self.sums.loss) / self.fold.weight + self.problem.least_scale

    def _decrement(self, net: Net, change: Array) -> float:
        """The fall that a step's slope promises. The ridge's own curvature is no part of it."""
        slope = (self._score + net.l2 * change / 2) @ change
        return float(slope - net.rise(self.coef, self.coef + change))

    def _is_rounding(self, decrement: float) -> bool:
        return bool(decrement <= _OPTIMAL * self._scale)

    def _step(self, net: Net, is_aged: bool, guess: Array | None = None) -> Asking[Array | None]:
        """Regress the working response on X, under the penalty."""
        if self.lender is not None and self.lender.curvature is not None:
            self._use(self.lender.curvature)
        elif is_aged or not self._covers(net):
            yield from self._inform(net)
        for share in (*SHARES_OF_EXPECTED, None):
            assert self.curvature is not None and self._squares is not None
            covered, change = self.curvature.positions, np.zeros(len(self.coef))
            coef, score = self.coef[covered], self._score[covered]
            own_guess = None if guess is None else guess[covered]
            try:
                target = self._squares.minimum(coef, score, net.at(covered), own_guess)
            except Indefinite:
                if share is not None:
                    self.lender = None
                    yield from self._inform(net, share)
            else:
                change[covered] = target - coef
                return change
        return None

    def _even_out(self, net: Net) -> Asking[None]:
        """Dependent columns can share an effect in many ways. Take the limit of elastic nets."""
        squares, is_active = self.fold.scales**2, (self.coef != 0) & (self.fold.scales > 0)
        if is_active.any():
            touch = _TOUCH * np.median(self.damping_of_all()[is_active] / squares[is_active])
            for _ in range(2):
                yield from self._settle(Net(net.l1, touch * squares))

    def _settle(self, net: Net) -> Asking[None]:
        """A last step, too slight for the loss to judge, after which the zeros are exact."""
        if (change := (yield from self._step(net, is_aged=True))) is not None:
            trial: Sums = yield SumsAt(self.fold.index, self.coef + change)
            if np.isfinite(trial.loss):
                self.coef, self.sums = self.coef + change, trial

    def _covers(self, net: Net) -> bool:
        """Whether the information has every column that wants to enter."""
        if self.curvature is None:
            return False
        if len(self.curvature.positions) == len(self.coef):
            return True
        wanting = np.abs(self._score) > net.l1
        wanting[self.curvature.positions] = False
        return not wanting.any()

    def _inform(self, net: Net, expected_share: float = 0.0) -> Asking[None]:
        working = self.problem.working_set(self.coef, self._score, net)
        share = 1.0 if working.is_wide else expected_share  # which has a square root
        if not self.problem.takes_all_columns:  # so no fold is borrowing the old one
            self.curvature = self._squares = None
        matrix = yield InformationAt(self.fold.index, self.coef, self.fold.weight, share, working)
        covered, diagonal = working.positions, matrix.diagonal()
        if isinstance(matrix, Arrow) and not matrix.split and len(covered) > _WORTH_A_CORE:
            sizes = np.abs(self.coef[covered]) * np.sqrt(np.abs(diagonal))
            is_large = sizes > _SMALL * np.median(sizes[sizes > 0]) if sizes.any() else False
            matrix = Dense(matrix.corner, is_large | (net.l1[covered] == 0))
        self._use(Curvature(covered, matrix, diagonal))

    def _use(self, curvature: Curvature) -> None:
        if curvature is not self.curvature:
            self.curvature = curvature
            self._squares = LeastSquares(curvature.matrix, self._damping())

    def _damping(self) -> Array:
        assert self.curvature is not None
        covered, diagonal = self.curvature.positions, np.abs(self.curvature.diagonal)
        usual = self.problem.sizes[covered] ** 2
        # Only the main part's predictor can have units.
        is_main = covered < self.problem.stack.span(MAIN).stop
        usual[is_main] *= np.max(diagonal[is_main] / usual[is_main], initial=0.0) or 1.0
        return np.asarray(_DAMPING * diagonal + _LEAST_DAMPING * usual)

    def _longest_share(self, change: Array) -> float:
        """Where the loss is all but flat, a step could be of any length."""
        if not self.problem.likelihood.link.unitless:
            return 1.0
        sizes = self.problem.sizes
        reach = _LONGEST_STEP + np.abs(self.coef * sizes).max()
        return float(reach / max(reach, np.abs(change * sizes).max()))

    def _line_search(
        self, net: Net, change: Array, decrement: float, is_partial: bool
    ) -> Asking[float]:
        """Shorten the step until the objective falls. The share that was taken may be 0.

        If `is_partial`, the score is renewed only where the information covers it.
        """
        assert self.curvature is not None
        share, wanted = (
            self._longest_share(change),
            self.curvature.positions if is_partial else None,
        )
        for _ in range(_HALVINGS):
            coef = self.coef + share * change
            trial: Sums = yield SumsAt(self.fold.index, coef, wanted)
            rise = (trial.loss - self.sums.loss) / (2 * self.fold.weight) + net.rise(
                self.coef, coef
            )
            due = _SUFFICIENT_DECREASE * share * decrement - LOSS_ROUNDING * self._scale
            if rise <= -due and np.isfinite(trial.score).all():
                self.coef = self.optimum = coef
                if wanted is not None:
                    score = self.sums.score.copy()
                    score[wanted] = trial.score[wanted]
                    trial = trial._replace(score=score)
                self.sums = trial
                self.losses.append(trial.loss)
                return share
            share /= 2
        return 0.0


class Stretch(NamedTuple):
    """One fold's fits at some strengths."""

    #: On the rows held out, or if none are, on all. NaN where the fit did not converge.
    losses: list[float]
    #: Kept only by the fit to all the rows.
    coefs: list[Array]


def follow(
    fit: PenalizedIRLS, strengths: Sequence[float], count: Callable[[], None]
) -> Asking[Stretch]:
    """Fit each strength in turn, from the one before it, and `count` it."""
    yield from fit.begin(fit.problem.start)
    for stone in fit.problem.stepping_stones(strengths[0]):
        yield from fit.fit(stone, _ROUGH_DECREMENT)
    has_converged = bool(np.isfinite(fit.sums.loss))
    found, batch = Stretch([], []), int(np.clip(_BATCH_CELLS // len(fit.coef), 1, _BATCH))
    for first in range(0, len(strengths), batch):
        coefs, converged = [], []
        for strength in strengths[first : first + batch]:
            # Weaker penalties are only harder, so one failure ends the path.
            has_converged = has_converged and (yield from fit.fit(strength))
            coefs.append(fit.optimum)
            converged.append(has_converged)
            count()
        losses = yield LossesAt(fit.fold.index, np.array(coefs))
        found.losses.extend(np.where(converged, losses, np.nan))
        if not fit.fold.holds_out:
            found.coefs.extend(coefs)
    return found
