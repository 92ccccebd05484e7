"""The meat of a sandwich from a survey's design, by linearisation, as in R's survey package.

Clusters are taken as drawn with replacement within strata. Without clusters, each row is one.
"""

import numpy as np
from scipy import sparse

from glmkit._util.arrays import Array
from glmkit.data.columns import Columns
from glmkit.errors import DataError, listing
from glmkit.formula.groups import Groups
from glmkit.formula.terms import Expression
from glmkit.inference.clusters import (
    Meat,
    counted_rows,
    informative_rows,
    nested_effects,
    row_scores,
    square,
)
from glmkit.linalg.rows import Rows
from glmkit.model.findings import Finding
from glmkit.model.state import FitState

# With more absorbed effects than this for each row, the errors are over 5% too small.
_MOST_EFFECTS = 0.1


def survey_meat(fit: FitState) -> Meat:
    """A cluster whose rows were all dropped is still part of the design, with a score of 0.

    So is one that has only singletons, and neither gives a degree of freedom.
    """
    model, frame, roles = fit.model, fit.rows(), fit.model.spec.roles
    names = {
        role: roles[role] for role in ("strata", "cluster", "sampling_weights") if role in roles
    }
    drawn = frame.source.columns(list(dict.fromkeys(names.values()))).split(_complete)

    def learn(*wanted: str) -> Groups | None:
        columns = [Expression.column(names[role]) for role in wanted if role in names]
        return Groups.learn(columns, model.spec.scope, drawn) if wanted[-1] in names else None

    def places(groups: Groups | None, columns: Columns) -> Array:
        if groups is None:
            return np.zeros(len(columns), dtype=np.intp)
        return groups.positions(model.spec.scope, columns)

    strata, clusters = learn("strata"), learn("strata", "cluster")
    count = 1 if strata is None else len(strata)
    if clusters is None:
        sizes = drawn.sum(lambda columns: np.bincount(places(strata, columns), minlength=count))
    else:
        home = np.zeros(len(clusters), dtype=np.intp)
        if clusters.cells is not None:
            home = clusters.cells // len(clusters.factors[1].levels)
        sizes = np.bincount(home, minlength=count)
    inflation = sizes / np.maximum(sizes - 1, 1)

    def sums(rows: Rows) -> tuple[sparse.csr_array, Array, sparse.csr_array | Array, Array | int]:
        stratum, kept = places(strata, rows.origin), counted_rows(model, rows)
        scores = sparse.diags_array(np.sqrt(inflation[stratum])) @ sparse.csr_array(
            row_scores(model, rows)
        )
        own = _totals(stratum, count, scores), np.bincount(stratum[kept], minlength=count)
        if clusters is None:
            return *own, square(sparse.csr_array(scores)), 0
        cluster = places(clusters, rows.origin)
        return (
            *own,
            _totals(cluster, len(clusters), scores),
            np.bincount(cluster[kept], minlength=len(clusters)),
        )

    by_stratum, in_stratum, by_cluster, in_cluster = frame.rows.sum(sums)
    _refuse_lonely(strata, (sizes == 1) & (in_stratum > 0), "cluster" in names)
    centres = sparse.csr_array(sparse.diags_array(1 / np.sqrt(sizes)) @ by_stratum)
    meat = (by_cluster if clusters is None else square(by_cluster)) - square(centres)
    units = int(in_stratum.sum() if clusters is None else np.count_nonzero(in_cluster))
    counts = {"cluster": units, "strata": int(np.count_nonzero(in_stratum))}
    df = units - counts["strata"]
    # As svyglm does, the slopes are taken off, while that leaves any.
    slopes = max(len(model.shown) - 1, 0)
    df = df - slopes if df > slopes else max(df, 1)
    return Meat(meat, df, {role: each for role, each in counts.items() if role in names})


def survey_findings(fit: FitState) -> list[Finding]:
    """Linearised errors have no factor n/(n − p), and absorbed effects can make p large."""
    if (absorbed := fit.model.absorbed) is None or not len(fit.model.estimates):
        return []
    rows = informative_rows(fit)
    effects = absorbed.rank - int(absorbed.is_singleton.sum()) - 1 - nested_effects(fit)
    if effects <= _MOST_EFFECTS * rows:
        return []
    evidence = (
        f"There are only {rows / effects:.2g} rows for each absorbed effect that is not within a "
        "cluster. A survey's errors do not allow for what those take from the residuals, and are "
        f"too small by about {1 - np.sqrt(1 - effects / rows):.0%}."
    )
    remedy = "Pass cluster= a column whose clusters hold whole levels, such as the factor itself."
    return [Finding("few rows for each effect", "warning", evidence, remedy)]


def _complete(columns: Columns) -> list[Columns]:
    return [complete] if len(complete := columns.complete()) else []


def _totals(places: Array, count: int, scores: sparse.csr_array) -> sparse.csr_array:
    entries = np.ones(len(places)), places, np.arange(len(places) + 1)
    return sparse.csr_array(sparse.csc_array(entries, (count, len(places))) @ scores)


def _refuse_lonely(strata: Groups | None, is_lonely: Array, has_clusters: bool) -> None:
    if not is_lonely.any():
        return
    unit = "cluster" if has_clusters else "row"
    if strata is None:
        raise DataError(f"The survey has only one {unit}, so nothing shows how {unit}s vary.")
    labels = strata.index()[is_lonely]
    subject = "Stratum {} of {!r} has" if len(labels) == 1 else "Strata {} of {!r} each have"
    raise DataError(
        f"{subject.format(listing(labels), strata.name)} only one {unit}, so nothing shows how its "
        f"{unit}s vary. Merge it with a like stratum. To analyse a part of a survey, keep all the "
        "rows and give the others a weight of 0."
    )
