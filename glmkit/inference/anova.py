"""Tests of whole terms."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg

from glmkit._util import progress
from glmkit._util.arrays import Array
from glmkit.errors import GlmkitError, GlmkitWarning, joined, require_choice, warn
from glmkit.formula.coding import reference_position
from glmkit.formula.design import Design
from glmkit.formula.terms import Term
from glmkit.inference.coefficients import Wald, tail, wald
from glmkit.inference.reliability import examined
from glmkit.model.fitting import for_likelihood_ratios
from glmkit.model.model import Model
from glmkit.model.solving import solve_submodel
from glmkit.model.state import FitState
from glmkit.model.statistics import log_likelihood
from glmkit.solvers.solve import Solution
from glmkit.solvers.stopping import CONVERGED
from glmkit.tables.table import Table, number

_MEANINGS = {
    1: "after the terms before it",
    2: "after all terms that do not contain it",
    3: "after all other terms, as coded",
}
# An aliased column draws on another if it does so by more than this share.
_RCOND = 1e-9


class _Submodel(NamedTuple):
    #: NaN if it did not converge, as is the log-likelihood.
    loss: float
    size: int
    llf: float


class Question(NamedTuple):
    """Does this term matter, in the model that lacks the `absent` ones?"""

    part: str
    term: Term
    absent: frozenset[Term]


def _containing(term: Term, terms: Sequence[Term]) -> frozenset[Term]:
    return frozenset(other for other in terms if set(term) < set(other))


def anova(fit: FitState, type: int, by_wald: bool = False) -> Table:
    """Type I, II or III tests, for the terms of every part."""
    require_choice("type", type, _MEANINGS)
    questions = []
    for part, design in fit.model.spec.designs.items():
        terms = design.ordered_terms
        if type == 3:
            _check_type_three(fit.model, part, design)
        for at, term in enumerate(terms):
            absent = {
                1: frozenset(terms[at + 1 :]),
                2: _containing(term, terms),
                3: frozenset[Term](),
            }
            questions.append(Question(part, term, absent[type]))
    title = f"Type {'I' * type}: each term {_MEANINGS[type]}"
    return _tests(fit, questions, title, recode=type != 3, by_wald=by_wald)


def drop1(fit: FitState) -> Table:
    """The test of each term that no other contains."""
    questions = [
        Question(part, term, frozenset())
        for part, design in fit.model.spec.designs.items()
        for term in design.ordered_terms
        if not _containing(term, design.terms)
    ]
    title = "Each term that no other contains, dropped in turn"
    return _tests(fit, questions, title, recode=True, by_wald=False, with_aic=True)


def _tests(
    fit: FitState,
    questions: list[Question],
    title: str,
    recode: bool,
    by_wald: bool,
    with_aic: bool = False,
) -> Table:
    model, findings = fit.model, []
    model.require_errors("A test of terms")
    names = [":".join(question.term) for question in questions]
    by_wald = by_wald or fit.covariance != "model" or fit.options.firth
    aics = None
    if by_wald:
        tests = [_wald_test(model, question) for question in questions]
        found = [(df, test.chi_square) for df, test in tests]
        strongest = np.array([test.strongest for _, test in tests]).reshape(-1, model.stack.size)
        findings = examined(fit, strongest, [f"the term {name}" for name in names])
    else:
        exact, wants_aic = for_likelihood_ratios(fit), with_aic and _has_aic(fit)
        # A test may hold θ at its estimate, but an AIC needs it estimated afresh.
        is_shared = wants_aic and exact.rows().mean_model is fit.rows().mean_model
        submodels = _Submodels(exact, recode, with_llf=is_shared)
        found = _likelihood_ratios(submodels, questions)
        if wants_aic:
            aics = _aics(submodels if is_shared else _Submodels(fit, recode, True), fit, questions)
    df, chi_square = np.array(found, dtype=float).reshape(-1, 2).T
    statistic, p = tail(model, chi_square, df)
    index = pd.Index(names)
    if model.has_parts:
        index = pd.MultiIndex.from_arrays(
            [[q.part for q in questions], names], names=["part", None]
        )
    frame = pd.DataFrame({"df": df.astype(int), "statistic": statistic, "p_value": p}, index)
    test = "F" if model.df < np.inf else "chi-square" if by_wald else "likelihood-ratio chi-square"
    test = f"Wald {test}" if by_wald else test
    notes = [f"{title}; {test} tests."]
    if aics is not None:
        frame["aic"] = aics
    if with_aic:
        notes.append(_aic_note(fit))
    if np.isnan(chi_square).any():
        why = (
            "infinite estimates or a singular covariance"
            if by_wald
            else "a submodel that did not converge"
        )
        notes.append(f"A term with no statistic has {why}.")
    if (df == 0).any():
        notes.append(
            "A term with no degrees of freedom adds nothing to the terms that it is tested after."
        )
    return fit.table(frame, notes, findings, test=test)


@dataclass(frozen=True)
class _Submodels:
    """The fit without some terms. Each is fitted once."""

    fit: FitState
    recode: bool
    with_llf: bool
    known: dict[tuple[str, frozenset[Term]], _Submodel] = field(default_factory=dict)

    def without(self, part: str, dropped: frozenset[Term]) -> _Submodel:
        if (part, dropped) not in self.known:
            solution = self._solve(part, dropped) if dropped else self.fit.solved()
            loss = llf = np.nan
            if solution.status in CONVERGED:
                loss = solution.last.loss
                llf = log_likelihood(solution) if self.with_llf and dropped else np.nan
            self.known[part, dropped] = _Submodel(loss, len(solution.coef), llf)
        return self.known[part, dropped]

    def _solve(self, part: str, dropped: frozenset[Term]) -> Solution:
        frame = self.fit.rows("A likelihood-ratio test")
        design = frame.spec.designs[part]
        kept = [term for term in design.terms if term not in dropped]
        if self.recode:  # coded afresh, so that no choice of reference level matters
            spec = frame.spec.with_design(part, design.with_terms(kept))
            return solve_submodel(replace(frame, spec=spec))
        columns = np.array(sorted(at for term in kept for at in design.layout.spans[term]), np.intp)
        return solve_submodel(frame, {part: design.basis.select(columns)})


def _likelihood_ratios(submodels: _Submodels, questions: list[Question]) -> list[tuple[int, float]]:
    found, dispersion = [], np.float64(submodels.fit.model.dispersion)
    for part, term, absent in progress.counting("Testing terms", questions):
        larger, smaller = submodels.without(part, absent), submodels.without(part, absent | {term})
        rise = np.maximum(smaller.loss - larger.loss, 0.0)
        found.append((larger.size - smaller.size, rise / dispersion))
    return found


def _has_aic(fit: FitState) -> bool:
    """Whether the smaller models are fitted anyway, by a likelihood that is trusted."""
    return fit.covariance == "model" and not fit.options.firth and fit.model.family.has_density


def _aics(submodels: _Submodels, fit: FitState, questions: list[Question]) -> list[float]:
    """Of the model without each term."""
    others, found = fit.n_params - fit.model.stack.size, []
    for part, term, _ in progress.counting("AIC", questions):
        smaller = submodels.without(part, frozenset([term]))
        found.append(2 * (smaller.size + others - smaller.llf))
    return found


def _aic_note(fit: FitState) -> str:
    if not _has_aic(fit):
        return "There is no AIC with a quasi family, robust errors or Firth's method."
    aic = number(fit.information_criteria()[0], 6)
    return f"aic is that of the model without the term; with every term it is {aic}."


def _wald_test(model: Model, question: Question) -> tuple[int, Wald]:
    """The Wald statistic for dropping terms plays the part of the deviance's rise."""
    before = _hypothesis(model, question.part, question.absent)
    after = _hypothesis(model, question.part, question.absent | {question.term})
    kept = replace(model, aliases={})
    earlier, later = wald(kept, before), wald(kept, after)
    rise = np.maximum(later.chi_square - earlier.chi_square, 0.0)
    df = len(after) - len(before)
    return df, Wald(float(rise), (later.strongest - earlier.strongest) * (df > 0))


def _hypothesis(model: Model, part: str, dropped: frozenset[Term]) -> Array:
    """Rows L such that L·coef = 0 says that the other terms can give the linear predictor.

    An aliased column that stays can stand in for dropped ones, so no test may see that direction.
    """
    design, aliases = model.spec.designs[part], model.aliases.get(part, {})
    columns = {at for term in dropped for at in design.layout.spans[term]}
    tested = sorted(columns - set(aliases))
    rows = np.eye(len(tested))
    stand_ins = [null[tested].toarray() for at, null in aliases.items() if at not in columns]
    if stand_ins := [vector / np.abs(vector).max() for vector in stand_ins if vector.any()]:
        rows = linalg.null_space(np.hstack(stand_ins).T, _RCOND).T
    stack = model.stack.design
    weights = np.zeros((len(stack.members[part]), len(rows), stack.size))
    for block, a in zip(weights, stack.members[part], strict=True):
        block[:, stack.spans[a].start + np.array(tested, dtype=np.intp)] = rows
    return weights.reshape(-1, stack.size)


def _check_type_three(model: Model, part: str, design: Design) -> None:
    factors, aliased = design.factors, set(model.aliases.get(part, ()))
    for term, span in design.layout.spans.items():
        if sum(factors[name].levels is not None for name in term) > 1 and aliased & set(span):
            raise GlmkitError(
                f"Type III tests average over every cell of {':'.join(term)}, and some are empty "
                "or aliased. Use type=2, or pool levels."
            )
    crossed = {name for term in design.terms if len(term) > 1 for name in term}
    treated = [n for n in factors if n in crossed and reference_position(factors[n]) is not None]
    if treated:
        warn(
            f"Type III tests of the lower terms hold at the reference levels of {joined(treated)}. "
            f"For tests averaged over levels, write C({treated[0]}, Sum), or use type=2.",
            GlmkitWarning,
        )
