"""Tests of whole terms."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg, special

from glmkit._util import progress
from glmkit._util.arrays import Array
from glmkit.errors import GlmkitError, GlmkitWarning, joined, require_choice, warn
from glmkit.formula.coding import reference_position
from glmkit.formula.design import Design
from glmkit.formula.terms import Term
from glmkit.inference.coefficients import SATTERTHWAITE, Wald, denominator_df, tail, wald
from glmkit.inference.random_tests import random_term_tests
from glmkit.inference.refits import as_fitted, by_maximum_likelihood, with_columns, with_spec
from glmkit.inference.reliability import examined
from glmkit.inference.smooths import smooth_tests
from glmkit.linalg.rows import MAIN
from glmkit.model.findings import Finding
from glmkit.model.fitting import for_likelihood_ratios
from glmkit.model.model import Model
from glmkit.model.solving import solve_submodel
from glmkit.model.spec import ModelSpec
from glmkit.model.state import FitState
from glmkit.model.statistics import log_likelihood
from glmkit.solvers.stopping import CONVERGED
from glmkit.tables.table import Table, number

_MEANINGS = {
    1: "after the terms before it",
    2: "after all terms that do not contain it",
    3: "after all other terms, as coded",
}
_LIKELIHOOD_RATIO = "likelihood-ratio chi-square"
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


class _Tests(NamedTuple):
    #: A row for each question, or for each curve of a smooth, by part and name.
    frame: pd.DataFrame
    name: str
    notes: list[str]
    findings: list[Finding]


def _containing(term: Term, design: Design) -> frozenset[Term]:
    """A smooth neither contains nor is contained in another term."""
    others = (other for other in design.terms if not design.is_smooth(other))
    return frozenset(other for other in others if set(term) < set(other))


def anova(fit: FitState, type: int, by_wald: bool = False) -> Table:
    """Type I, II or III tests, for the terms of every part."""
    require_choice("type", type, _MEANINGS)
    fit.model.require_errors("A test of terms")
    questions = []
    for part, design in fit.model.spec.designs.items():
        terms = design.ordered_terms
        if type == 3:
            _check_type_three(fit.model, part, design)
        for at, term in enumerate(terms):
            absent = {
                1: frozenset(later for later in terms[at + 1 :] if not design.is_smooth(later)),
                2: _containing(term, design),
                3: frozenset[Term](),
            }
            questions.append(Question(part, term, absent[type]))
    if by_wald or _needs_wald(fit):
        tests = _wald_tests(fit, questions)
    elif fit.model.random is not None:
        tests = _mixed_tests(fit, by_maximum_likelihood(fit), questions, recode=type != 3)
    else:
        tests = _plain_tests(fit, questions, recode=type != 3)
    return _table(fit, tests, f"Type {'I' * type}: each term {_MEANINGS[type]}")


def drop1(fit: FitState) -> Table:
    """The test of each term that no other contains, random ones included."""
    fit.model.require_errors("A test of terms")
    questions = [
        Question(part, term, frozenset())
        for part, design in fit.model.spec.designs.items()
        for term in design.ordered_terms
        if not _containing(term, design)
    ]
    unrestricted = by_maximum_likelihood(fit)
    if _needs_wald(fit):
        tests = _wald_tests(fit, questions)
    elif fit.model.random is not None:
        tests = _mixed_tests(fit, unrestricted, questions, recode=True, with_aic=True)
    else:
        tests = _plain_tests(fit, questions, recode=True, with_aic=_has_aic(fit))
    if fit.model.random is not None:
        random, note = random_term_tests(fit, unrestricted if _has_aic(fit) else None)
        frame = pd.concat([tests.frame, pd.concat({MAIN: random})])
        tests = tests._replace(frame=frame, notes=[*tests.notes, note])
    tests.notes.append(_aic_note(unrestricted))
    return _table(fit, tests, "Each term that no other contains, dropped in turn")


def _needs_wald(fit: FitState) -> bool:
    """Whether the likelihood is distrusted, has a penalty, or is dear to maximise again."""
    is_special = bool(fit.model.smoothness or fit.model.absorbed)
    return fit.covariance != "model" or fit.options.firth or is_special


def _table(fit: FitState, tests: _Tests, title: str) -> Table:
    frame, notes = tests.frame.rename_axis(["part", None]), tests.notes
    if (frame["statistic"].isna() & (frame["df"] != 0)).any():
        why = (
            "infinite estimates or a singular covariance"
            if tests.name.startswith("Wald")
            else "a submodel that did not converge"
        )
        notes.append(f"A term with no statistic has {why}.")
    if (frame["df"] == 0).any():
        notes.append(
            "A term with no degrees of freedom adds nothing to the terms that it is tested after."
        )
    frame = frame.iloc[np.argsort(frame.index.get_level_values("part") != MAIN, kind="stable")]
    frame = frame if fit.model.has_parts else frame.droplevel("part")
    notes = [f"{title}; {tests.name} tests.", *notes]
    return fit.table(frame, notes, tests.findings, test=tests.name)


def _frame(questions: list[Question], df: Array, statistic: Array, p: Array) -> pd.DataFrame:
    labels = [[q.part for q in questions], [":".join(q.term) for q in questions]]
    columns = {"df": df.astype(int), "statistic": statistic, "p_value": p}
    return pd.DataFrame(columns, pd.MultiIndex.from_arrays(labels))


def _plain_tests(
    fit: FitState, questions: list[Question], recode: bool, with_aic: bool = False
) -> _Tests:
    exact = for_likelihood_ratios(fit)
    # A test may hold θ at its estimate, but an AIC needs it estimated afresh.
    is_shared = with_aic and exact.rows().mean_model is fit.rows().mean_model
    submodels = _Submodels(exact, recode, with_llf=is_shared)
    df, rise = _rises(submodels, questions)
    frame = _frame(questions, df, *tail(fit.model, rise / np.float64(exact.model.dispersion), df))
    if with_aic:
        submodels = submodels if is_shared else _Submodels(fit, recode, True)
        frame["aic"] = _aics(submodels, fit.n_params - fit.model.stack.size, questions)
    return _Tests(frame, "F" if fit.model.df < np.inf else _LIKELIHOOD_RATIO, [], [])


def _mixed_tests(
    fit: FitState,
    unrestricted: FitState,
    questions: list[Question],
    recode: bool,
    with_aic: bool = False,
) -> _Tests:
    """Likelihood ratios, and for a linear model the F tests that hold better in small samples."""
    submodels, notes = _Submodels(unrestricted, recode, with_llf=True), []
    df, rise = _rises(submodels, questions)
    rise = np.where(df > 0, rise, np.nan)
    frame = _frame(questions, df, rise, special.chdtrc(df, rise))
    if unrestricted is not fit:
        notes.append(
            "REML does not compare models with different fixed effects, so these were fitted "
            "again by maximum likelihood."
        )
    if fit.model.covariance_slopes is not None:
        by_wald = _wald_tests(fit, questions).frame
        frame[["f_statistic", "den_df", "f_p_value"]] = by_wald[["statistic", "den_df", "p_value"]]
        notes.append(
            f"With few groups a likelihood ratio's p-value is too small, so prefer f_p_value. "
            f"{SATTERTHWAITE}"
        )
    if with_aic:
        frame["aic"] = _aics(submodels, 0, questions)
    return _Tests(frame, _LIKELIHOOD_RATIO, notes, [])


def _wald_tests(fit: FitState, questions: list[Question]) -> _Tests:
    model, notes = fit.model, []
    plain = [q for q in questions if not model.spec.designs[q.part].is_smooth(q.term)]
    tests = [_wald_test(model, question) for question in plain]
    df, chi_square = np.array([(df, test.chi_square) for df, test in tests]).reshape(-1, 2).T
    strongest = np.array([test.strongest for _, test in tests]).reshape(
        len(tests), model.stack.size
    )
    findings = examined(fit, strongest, [f"the term {':'.join(q.term)}" for q in plain])
    den_df = None
    if model.covariance_slopes is not None:
        den_df = np.array([denominator_df(model, _contrasts(model, q)) for q in plain])
        notes.append(SATTERTHWAITE)
    frame = _frame(plain, df, *tail(model, chi_square, df, den_df))
    if den_df is not None:
        frame["den_df"] = den_df
    if model.smoothness:
        curves = smooth_tests(model).rename(columns={"ref_df": "df"})
        if den_df is not None:
            curves["den_df"] = model.df
        frame = pd.concat([frame, pd.concat({MAIN: curves})])
        notes.append(
            "A curve has Wood's test that it is 0, after all other terms, on reference degrees of "
            "freedom a little above its effective ones, edf. Every test keeps the other curves, "
            "and takes their smoothness as known."
        )
    return _Tests(frame, "Wald F" if model.df < np.inf else "Wald chi-square", notes, findings)


@dataclass(frozen=True)
class _Submodels:
    """The fit without some terms. Each is fitted once."""

    fit: FitState
    recode: bool
    with_llf: bool
    known: dict[tuple[str, frozenset[Term]], _Submodel] = field(default_factory=dict)

    def without(self, part: str, dropped: frozenset[Term]) -> _Submodel:
        if (part, dropped) not in self.known:
            solve = self._plain if self.fit.model.random is None else self._mixed
            self.known[part, dropped] = solve(part, dropped)
        return self.known[part, dropped]

    def _plain(self, part: str, dropped: frozenset[Term]) -> _Submodel:
        frame = self.fit.rows("A likelihood-ratio test")
        if not dropped:
            solution = self.fit.solved()
        elif self.recode:
            solution = solve_submodel(replace(frame, spec=self._recoded(part, dropped)))
        else:
            basis = frame.spec.designs[part].basis.select(self._columns(part, dropped))
            solution = solve_submodel(frame, {part: basis})
        loss = llf = np.nan
        if solution.status in CONVERGED:
            loss = solution.last.loss
            llf = log_likelihood(solution) if self.with_llf and dropped else np.nan
        return _Submodel(loss, len(solution.coef), llf)

    def _mixed(self, part: str, dropped: frozenset[Term]) -> _Submodel:
        if not dropped:
            found = as_fitted(self.fit)
        elif self.recode:
            found = with_spec(self.fit, self._recoded(part, dropped))
        else:
            found = with_columns(self.fit, {part: self._columns(part, dropped)})
        return _Submodel(found.criterion, found.n_params, -found.criterion / 2)

    def _recoded(self, part: str, dropped: frozenset[Term]) -> ModelSpec:
        """Coded afresh, so that no choice of reference level matters."""
        spec = self.fit.model.spec
        kept = [term for term in spec.designs[part].terms if term not in dropped]
        return spec.with_design(part, spec.designs[part].with_terms(kept))

    def _columns(self, part: str, dropped: frozenset[Term]) -> Array:
        spans = self.fit.model.spec.designs[part].layout.spans
        return np.array(sorted(at for t in spans if t not in dropped for at in spans[t]), np.intp)


def _rises(submodels: _Submodels, questions: list[Question]) -> tuple[Array, Array]:
    """For each question, the parameters that are lost and the rise in the loss."""
    found = []
    for part, term, absent in progress.counting("Testing terms", questions):
        larger, smaller = submodels.without(part, absent), submodels.without(part, absent | {term})
        found.append((larger.size - smaller.size, np.maximum(smaller.loss - larger.loss, 0.0)))
    df, rise = np.array(found, dtype=float).reshape(-1, 2).T
    return df, rise


def _has_aic(fit: FitState) -> bool:
    """Whether the smaller models are fitted anyway, by a likelihood that is trusted."""
    return not _needs_wald(fit) and fit.model.family.has_density


def _aics(submodels: _Submodels, others: float, questions: list[Question]) -> list[float]:
    """Of the model without each term, which has `others` parameters beyond its size."""
    found = []
    for part, term, _ in progress.counting("AIC", questions):
        smaller = submodels.without(part, frozenset([term]))
        found.append(2 * (smaller.size + others - smaller.llf))
    return found


def _aic_note(fit: FitState) -> str:
    if fit.model.smoothness or (fit.model.absorbed and not fit.is_robust):
        what = "a smooth" if fit.model.smoothness else "absorbed factors"
        return f"With {what}, refit() and gk.compare() give the AIC of a model without a term."
    if not _has_aic(fit):
        return "There is no AIC with a quasi family, robust errors or Firth's method."
    aic = number(fit.information_criteria()[0], 6)
    how = "" if fit.model.random is None else ", by maximum likelihood"
    return f"aic is that of the model without the term{how}; with every term it is {aic}."


def _wald_test(model: Model, question: Question) -> tuple[int, Wald]:
    """The Wald statistic for dropping terms plays the part of the deviance's rise."""
    before = _hypothesis(model, question.part, question.absent)
    after = _hypothesis(model, question.part, question.absent | {question.term})
    kept = replace(model, aliases={})
    earlier, later = wald(kept, before), wald(kept, after)
    rise = np.maximum(later.chi_square - earlier.chi_square, 0.0)
    df = len(after) - len(before)
    return df, Wald(float(rise), (later.strongest - earlier.strongest) * (df > 0))


def _contrasts(model: Model, question: Question) -> Array:
    """The working combinations that a term's test adds, made independent of the absent terms'."""
    before = _hypothesis(model, question.part, question.absent)
    after = _hypothesis(model, question.part, question.absent | {question.term})
    if not len(before):
        return model.combine(after)[1]
    own = model.combine(linalg.null_space(before @ after.T, _RCOND).T @ after)[1]
    given = model.combine(before)[1]
    errors = model.standard_errors(given)
    given = given / np.where(errors > 0, errors, 1.0)[:, None]
    pulls = given @ model.covariance
    if not np.isfinite(pulls).all():
        return own[:0]
    return np.asarray(own - np.linalg.lstsq(pulls @ given.T, pulls @ own.T)[0].T @ given)


def _hypothesis(model: Model, part: str, dropped: frozenset[Term]) -> Array:
    """Rows L such that L·coef = 0 says that the other terms can give the linear predictor.

    An aliased column that stays can stand in for dropped ones, so no test may see that direction.
    The line of s(x) is not one: beside x, the curve is only the bend, and x has the slope's test.
    """
    design, aliases = model.spec.designs[part], model.aliases.get(part, {})
    columns = {at for term in dropped for at in design.layout.spans[term]}
    tested = sorted(columns - set(aliases))
    rows = np.eye(len(tested))
    barred = columns.union(*(curve.columns for curve in design.curves))
    stand_ins = [null[tested].toarray() for at, null in aliases.items() if at not in barred]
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
    plain = [term for term in design.terms if not design.is_smooth(term)]
    crossed = {name for term in plain if len(term) > 1 for name in term}
    treated = [n for n in factors if n in crossed and reference_position(factors[n]) is not None]
    if treated:
        warn(
            f"Type III tests of the lower terms hold at the reference levels of {joined(treated)}. "
            f"For tests averaged over levels, write C({treated[0]}, Sum), or use type=2.",
            GlmkitWarning,
        )
