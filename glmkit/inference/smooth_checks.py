"""Whether each smooth has enough knots, and whether a cyclic one joins the right ends."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from glmkit._util import limits
from glmkit._util.arrays import Array
from glmkit.data.columns import Columns
from glmkit.formula.design import Curve, Design
from glmkit.formula.expression import Call
from glmkit.formula.terms import Expression, Term
from glmkit.inference.working import Working, WorkingRows, sum_of_squares_tail
from glmkit.linalg.rows import GROUPED, MAIN
from glmkit.model.findings import Finding
from glmkit.model.state import FitState

# The finer bases that are tried have so many times the knots.
_REFINEMENTS = (2, 4)
# With many rows any misfit is significant. It counts from this share of the curve's own size.
_MISFIT = 0.05
# A direction with under this share of the largest information is rounding error.
_ROUNDING = 1e-9
# The usual lengths of a cycle: of a week, a year, a day, an hour and a circle.
_CYCLES = (4, 7, 12, 24, 52, 60, 360, 365)


class _Smooth(NamedTuple):
    design: Design
    term: Term
    call: Call
    argument: Expression
    knots: Array
    is_cyclic: bool

    @classmethod
    def of(cls, design: Design, term: Term) -> "_Smooth":
        expression = design.factors[term[0]].expression
        call = expression.node
        assert isinstance(call, Call)
        state = design.scope.states[call.key]
        argument = Expression.parse(expression.source[slice(*call.args[0].span)])
        return cls(design, term, call, argument, np.array(state["knots"]), state["is_cyclic"])

    def values(self, columns: Columns) -> Array:
        return np.asarray(self.design.scope.evaluate(self.argument, columns), dtype=float)

    def distinct(self, fit: FitState) -> Array:
        found = fit.at_hand.rows.sum(lambda rows: [np.unique(self.values(rows.origin))])
        return np.unique(np.concatenate(found))

    def wrapped(self, x: Array) -> Array:
        low, high = self.knots[[0, -1]]
        return np.asarray(low + (x - low) % (high - low)) if self.is_cyclic else x

    def text_with(self, option: str, value: str) -> str:
        """The term as it could be typed, with one option changed."""
        source = self.design.factors[self.term[0]].expression.source
        options = {name: source[slice(*node.span)] for name, node in self.call.options}
        options[option] = value
        for name in self.term[1:]:
            options["by"] = self.design.factors[name].expression.text
        return f"s({', '.join([self.argument.text, *(f'{k}={v}' for k, v in options.items())])})"


def _smooths(fit: FitState) -> list[_Smooth]:
    design = fit.model.spec.design
    return [_Smooth.of(design, term) for term in design.terms if design.is_smooth(term)]


def tied_ends(fit: FitState) -> list[Finding] | None:
    """Whole numbers at both ends of a cycle are neighbours, as December and January are."""
    if not (cyclic := [smooth for smooth in _smooths(fit) if smooth.is_cyclic]):
        return None
    findings = []
    for smooth in cyclic:
        values, (low, high) = smooth.distinct(fit), smooth.knots[[0, -1]]
        if (values % 1).any() or (values[0], values[-1]) != (low, high) or high - low in _CYCLES:
            continue
        if "period" in dict(smooth.call.options) and high - low + 1 not in _CYCLES:
            continue
        name, period = smooth.argument.name, f"c({low - 0.5:.15g}, {high + 0.5:.15g})"
        evidence = (
            f"{':'.join(smooth.term)} joins the ends of its range, so it gives {name} = "
            f"{high:.15g} the very same effect as {name} = {low:.15g}."
        )
        remedy = (
            f"If they are one step apart, write {smooth.text_with('period', period)}. Otherwise "
            "give period= the ends of the whole cycle."
        )
        findings.append(Finding("ends of a cycle tied", "warning", evidence, remedy))
    return findings


def too_few_knots(fit: FitState, working: Working, chance: float) -> list[Finding] | None:
    """Score tests for the detail that more knots could follow and the curve's own cannot."""
    if not (curves := fit.model.spec.design.curves):
        return None
    findings, each = [], chance / len(curves) / len(_REFINEMENTS)
    for smooth in _smooths(fit):
        values, k = np.unique(smooth.wrapped(smooth.distinct(fit))), len(smooth.knots)
        values = np.union1d(values, smooth.knots[[0, -1]])
        counts = sorted({min(times * k, len(values), limits.SPLINE_DF) for times in _REFINEMENTS})
        bases = [np.quantile(values, np.linspace(0, 1, count)) for count in counts if count > k]
        own = (curve for curve in curves if curve.term == smooth.term and bases)
        needed = {curve.name: _knots_needed(working, smooth, curve, bases, each) for curve in own}
        if short := {name: count for name, count in needed.items() if count > k}:
            name = max(short, key=short.__getitem__)
            evidence = (
                f"The residuals follow {smooth.argument.name} in more detail than the {k} knots "
                f"of {name} can, so the curve is too smooth and its band too narrow."
            )
            remedy = f"Write {smooth.text_with('k', str(short[name]))}."
            findings.append(Finding("k too small", "warning", evidence, remedy))
    return findings


class _Sums(NamedTuple):
    """For some added columns A: Aᵀs, AᵀWA, XᵀWA and ZᵀWA."""

    score: Array
    gram: Array
    with_coefficients: Array
    with_effects: Any
    #: The totals of the rows' squared scores and of their weights.
    spread: Array


def _knots_needed(
    working: Working, smooth: _Smooth, curve: Curve, bases: list[Array], chance: float
) -> int:
    """Each basis is tested beyond those before it, from the curve's own without its penalty."""
    every = [smooth.knots, *bases]
    sums: _Sums = working.blocks.sum(partial(_block_sums, working, smooth, curve, every))
    model, effects = working.conditional.model, working.conditional.effects
    score, variance, crossed = sums.score, sums.gram, sums.with_coefficients
    if effects is not None:
        followed = effects.random.solve(sums.with_effects)
        variance = variance - sums.with_effects.T @ followed
        crossed = crossed - effects.random.crossed.T @ followed
    variance = variance - crossed.T @ model.covariance @ crossed
    # Overdispersion must not pass for detail.
    inflation = max(sums.spread[0] / sums.spread[1], 1.0)
    floor = _ROUNDING * sums.gram.diagonal().max()
    coef = model.coef[list(curve.columns)]
    size = coef @ model.smoothness[smooth.design.curves.index(curve)].gram @ coef
    needed = 0
    for at, knots in enumerate(every):
        count = len(knots) - smooth.is_cyclic
        lengths, axes = linalg.eigh(variance[:count, :count])
        lengths, axes = lengths[lengths > floor], axes[:, lengths > floor]
        along, pulls = axes.T @ score[:count], variance[count:, :count] @ axes
        if at and len(lengths):
            excess = along**2 @ (1 / lengths) - inflation * len(lengths)
            p = sum_of_squares_tail(along @ along / inflation, lengths)
            if p < chance and excess > _MISFIT**2 * size:
                needed = len(knots)
        score = score[count:] - pulls @ (along / lengths)
        variance = variance[count:, count:] - (pulls / lengths) @ pulls.T
    return needed


def _block_sums(
    working: Working, smooth: _Smooth, curve: Curve, bases: list[Array], block: WorkingRows
) -> _Sums:
    from scipy.interpolate import CubicSpline  # slow to import

    model, effects, rows = working.conditional.model, working.conditional.effects, block.rows
    x, by = smooth.values(rows.origin), _multiplier(smooth, curve, rows.origin)
    pieces = []
    for knots in bases:
        units = np.eye(len(knots))
        if smooth.is_cyclic:
            units = np.vstack([units[:-1, :-1], units[0, :-1]])
        ends = "periodic" if smooth.is_cyclic else "natural"
        pieces.append(CubicSpline(knots, units, bc_type=ends)(x))
    added = np.hstack(pieces) * by[:, None]
    weighted = added * block.weights[:, None]
    basis = model.stack.bases[MAIN]
    crossed = np.zeros((model.stack.size, added.shape[1]))
    products = basis.prepare(rows.matrices[MAIN]).tdot(weighted)
    crossed[model.stack.span(MAIN)] = basis.reduce(products)
    grouped = 0.0 if effects is None else effects.columns(rows.matrices[GROUPED]).tdot(weighted)
    spread = np.array([by**2 @ block.squares, by**2 @ block.weights])
    return _Sums(block.scores @ added, added.T @ weighted, crossed, grouped, spread)


def _multiplier(smooth: _Smooth, curve: Curve, columns: Columns) -> Array:
    """What `by` multiplies the curve by on each row."""
    if len(smooth.term) == 1:
        return np.ones(len(columns))
    name = smooth.term[1]
    factor = smooth.design.factors[name]
    values = replace(smooth.design, factors={name: factor}).values(columns)[name]
    if factor.levels is None or curve.level is None:
        return np.asarray(values, dtype=float).ravel()
    return np.asarray(values == list(factor.levels).index(curve.level), dtype=float)
