"""Several fits of the same rows, side by side."""

from collections.abc import Mapping
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy import special

from glmkit.errors import GlmkitError
from glmkit.inference.subject import Subject
from glmkit.linalg.cholesky import dependent_columns
from glmkit.linalg.rows import Rows
from glmkit.tables.table import Table, noted


def require_same_rows(fits: Mapping[str, Subject]) -> None:
    (first_name, first), *others = fits.items()
    for name, fit in others:
        sizes = (first.facts.counts.used, fit.facts.counts.used)
        if sizes[0] != sizes[1]:
            raise GlmkitError(
                f"{first_name} was fitted on {sizes[0]:,} rows and {name} on {sizes[1]:,}, so "
                "they cannot be compared. Drop the rows that are incomplete for either, and fit "
                "both again."
            )
        if fit.statistic("fingerprint") != first.statistic("fingerprint"):
            raise GlmkitError(
                f"{first_name} and {name} differ in their rows, response or weights, so they "
                "cannot be compared."
            )


def coefficients(fits: Mapping[str, Subject]) -> Table:
    parts = {
        name: pd.DataFrame(
            {"estimate": fit.model.estimates.T.ravel(), "std_error": fit.model.errors.T.ravel()},
            fit.model.flat_names,
        )
        for name, fit in fits.items()
    }
    return noted(pd.concat(parts, axis=1, sort=False), warnings=_warnings(fits))


def _warnings(fits: Mapping[str, Subject]) -> list[str]:
    return [f"{name}: {note}" for name, fit in fits.items() for note in fit.facts.notes.values()]


def statistics(fits: Mapping[str, Subject]) -> Table:
    rows = {
        name: (
            fit.facts.n_params,
            fit.statistic("deviance"),
            fit.statistic("llf"),
            *fit.information_criteria(),
        )
        for name, fit in fits.items()
    }
    frame = pd.DataFrame(
        list(rows.values()), list(rows), ["parameters", "deviance", "llf", "aic", "bic"]
    )
    frame[["df", "statistic", "p_value"]] = np.nan
    notes = []
    for (before, earlier), (name, later) in pairwise(fits.items()):
        small, large = sorted([earlier, later], key=lambda fit: fit.facts.n_params)
        if reason := _why_no_test(small, large):
            notes.append(f"{name} is not tested against {before}: {reason}.")
            continue
        kind, *test = _test(small, large)
        frame.loc[name, ["df", "statistic", "p_value"]] = test
        notes.append(f"{name} against {before}: {kind} test.")
    if (
        len({fit.model.family._outcome in ("count", "binary", "classes") for fit in fits.values()})
        > 1
    ):
        notes.append(
            "A probability and a density are in different units, so AIC and BIC do not compare "
            "them."
        )
    return noted(frame, notes, _warnings(fits))


def _estimates_shape(fit: Subject) -> bool:
    return fit.model.family._shape_name is not None and fit.facts.n_params > fit.facts.n_coef


def _is_limit_of(small: Subject, large: Subject) -> bool:
    """Whether the smaller family is the larger one at an infinite shape."""
    limit = large.model.family._limit_family
    return _estimates_shape(large) and type(small.model.family) is limit


def _why_no_test(small: Subject, large: Subject) -> str | None:
    pair = (small, large)
    if any(fit.facts.covariance != "model" or fit.facts.firth for fit in pair):
        return "robust errors and Firth's penalty call for wald_test()"
    if any(fit.facts.status not in ("converged", "edge") for fit in pair):
        return "one of them did not converge"
    families = [fit.model.family for fit in pair]
    estimated = map(_estimates_shape, pair)
    same = families[0].name == families[1].name and (
        all(estimated) or repr(families[0]) == repr(families[1])
    )
    if not (same or _is_limit_of(small, large)) or small.model.link != large.model.link:
        return "their families or links differ"
    if small.facts.n_params == large.facts.n_params:
        return "they have as many parameters, so neither is nested in the other"
    if (
        small.dataset is None
        or not small.dataset.table.in_memory
        or large.dataset is None
        or not large.dataset.table.in_memory
    ):
        designs = [fit.model.design for fit in pair]
        terms = [{frozenset(term) for term in design.terms} for design in designs]
        shifts = [
            (
                [o.name for o in d.offsets],
                [f.model.spec.roles.get(r) for r in ("offset", "exposure")],
            )
            for d, f in zip(designs, pair, strict=True)
        ]
        return (
            None
            if terms[0] <= terms[1] and shifts[0] == shifts[1]
            else "their terms are not nested"
        )
    return None if _spans(small, large) else "they are not nested"


def _spans(small: Subject, large: Subject) -> bool:
    """Whether the larger design reproduces a generic predictor of the smaller, offset and all."""
    rng = np.random.default_rng(0)
    sizes = small.solved("A test of nesting").solution.objective.sizes
    generic = small.model.basis.expand(rng.uniform(1, 2, len(sizes)) / sizes)

    def target(rows: Rows) -> list[pd.Series]:
        linear = small.model.basis.prepare(rows.matrix).dot(generic)
        return [linear if rows.offset is None else linear + rows.offset]

    wanted = np.concatenate(small.rows("").rows.sum(target))
    labels = [
        np.concatenate(
            fit.rows("").rows.sum(
                lambda rows: [pd.util.hash_pandas_object(rows.origin.index).to_numpy()]
            )
        )
        for fit in (small, large)
    ]
    wanted = wanted[np.argsort(labels[0], kind="stable")][
        np.argsort(np.argsort(labels[1], kind="stable"))
    ]
    basis, blocks = large.model.basis, large.rows("").rows.sum(lambda rows: [rows])
    gram, start = np.zeros((basis.rank + 1, basis.rank + 1)), 0
    for rows in blocks:
        matrix, part = basis.prepare(rows.matrix), wanted[start : start + len(rows)]
        part, start = part if rows.offset is None else part - rows.offset, start + len(rows)
        gram[:-1, :-1] += basis.reduce_square(matrix.gram(rows.ones()).matrix())
        gram[-1] += np.append(basis.reduce(matrix.tdot(part)), part @ part)
    gram[:, -1] = gram[-1]
    return basis.rank in dependent_columns(gram, 1e-10)[0]


def _test(small: Subject, large: Subject) -> tuple[str, int, float, float]:
    df, model = large.facts.n_params - small.facts.n_params, large.model
    if model.family.estimates_dispersion:
        ratio = (
            max(small.statistic("deviance") - large.statistic("deviance"), 0.0)
            / df
            / np.float64(model.dispersion)
        )
        return "F", df, ratio, special.fdtrc(df, model.df, ratio)
    statistic = max(2 * (large.statistic("llf") - small.statistic("llf")), 0.0)
    p = special.chdtrc(df, statistic)
    if _is_limit_of(small, large):  # θ = ∞ is an edge, which halves the tail
        p = (p + (special.chdtrc(df - 1, statistic) if df > 1 else float(statistic == 0))) / 2
        return "boundary likelihood-ratio", df, statistic, p
    return "likelihood-ratio", df, statistic, p
