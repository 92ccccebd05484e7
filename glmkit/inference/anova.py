"""Tests of whole terms."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import pandas as pd

from glmkit._util import progress
from glmkit.errors import GlmkitWarning, joined, require_choice, warn
from glmkit.formula.coding import reference_position
from glmkit.formula.terms import Term
from glmkit.inference.coefficients import tail, wald_chi_square
from glmkit.inference.subject import Subject
from glmkit.tables.table import Table


def _containing(term: Term, terms: Sequence[Term]) -> list[Term]:
    return [other for other in terms if set(term) < set(other)]


def anova(fit: Subject, type: int, wald: bool = False) -> Table:
    require_choice("type", type, (1, 2, 3))
    terms = fit.model.design.ordered_terms
    if type == 3:
        _warn_if_coding_matters(fit, terms)
    absent = {
        term: {1: terms[at + 1 :], 2: _containing(term, terms), 3: []}[type]
        for at, term in enumerate(terms)
    }
    meaning = {
        1: "after the terms before it",
        2: "after all terms that do not contain it",
        3: "after all other terms, as coded",
    }
    return _tests(
        fit, absent, f"Type {'I' * type}: each term {meaning[type]}", recode=type != 3, wald=wald
    )


def drop1(fit: Subject) -> Table:
    terms = fit.model.design.ordered_terms
    droppable: dict[Term, list[Term]] = {term: [] for term in terms if not _containing(term, terms)}
    return _tests(
        fit, droppable, "Each term that no other contains, dropped in turn", recode=True, wald=False
    )


def _tests(
    fit: Subject, absent: dict[Term, list[Term]], title: str, recode: bool, wald: bool
) -> Table:
    """Test each term in the model from which its `absent` terms are left out."""
    model = fit.model
    wald = wald or fit.facts.covariance != "model" or fit.facts.firth
    measure = cache(
        lambda dropped: _wald(fit, dropped) if wald else _refitted(fit, dropped, recode)
    )
    found = []
    with progress.showing("Testing terms"):
        for term, others in absent.items():
            (loss, size), (worse, fewer) = (
                measure(frozenset(others)),
                measure(frozenset([*others, term])),
            )
            found.append((size - fewer, np.maximum(worse - loss, 0.0)))
    df, chi_square = np.array(found, dtype=float).reshape(-1, 2).T
    statistic, p = tail(model, chi_square, df)
    frame = pd.DataFrame(
        {"df": df.astype(int), "statistic": statistic, "p_value": p}, [":".join(t) for t in absent]
    )
    test = ("Wald " if wald else "likelihood-ratio " * (model.df == np.inf)) + (
        "chi-square" if model.df == np.inf else "F"
    )
    notes = [f"{title}; {test} tests."]
    if np.isnan(chi_square).any():
        why = (
            "has infinite estimates or a singular covariance"
            if wald
            else "has a submodel that did not converge"
        )
        notes.append(f"A term with no statistic {why}.")
    return fit.table(frame, notes, test=test)


def _refitted(fit: Subject, dropped: frozenset[Term], recode: bool) -> tuple[float, int]:
    """The scaled deviance and the number of coefficients without some terms."""
    training, design = fit.solved("A likelihood-ratio test"), fit.model.design
    if not dropped and not training.solution.objective.fits_shape and fit.facts.method == "irls":
        solution = training.solution
    elif recode:  # coded afresh, so that no choice of reference level matters
        smaller = design.with_terms([term for term in design.terms if term not in dropped])
        solution = training.submodel(training.dataset.with_design(smaller))
    else:
        kept = [
            at for term, span in design.layout.spans.items() if term not in dropped for at in span
        ]
        solution = training.submodel(
            training.dataset, basis=design.basis.select(np.array(kept, dtype=np.intp))
        )
    loss = solution.point.loss if solution.status in ("converged", "edge") else np.nan
    return float(np.divide(loss, fit.model.dispersion)), solution.objective.n_coef


def _wald(fit: Subject, dropped: frozenset[Term]) -> tuple[float, int]:
    """The Wald statistic for dropping some terms plays the part of the deviance's rise."""
    model = fit.model
    columns = [
        at for term in dropped for at in model.design.layout.spans[term] if at not in model.aliases
    ]
    flat = sorted(a * len(model.coef) + at for a in range(model.classes) for at in columns)
    if not flat:
        return 0.0, 0
    weights = np.zeros((len(flat), model.coef.size))
    weights[np.arange(len(flat)), flat] = 1.0
    return wald_chi_square(model.without_aliases(), weights), -len(flat)


def _warn_if_coding_matters(fit: Subject, terms: Sequence[Term]) -> None:
    factors = fit.model.design.factors
    crossed = {name for term in terms if len(term) > 1 for name in term}
    if treated := [
        name
        for name in factors
        if name in crossed and reference_position(factors[name]) is not None
    ]:
        warn(
            f"Type III tests of the lower terms hold at the reference levels of {joined(treated)}. "
            f"For tests averaged over levels, write C({treated[0]}, Sum), or use type=2.",
            GlmkitWarning,
        )
