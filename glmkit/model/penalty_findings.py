"""What a reader must know of how cross-validation chose a penalty's strength."""

from collections.abc import Iterator, Sequence

import numpy as np

from glmkit.errors import counted, joined
from glmkit.model.findings import Finding
from glmkit.model.penalty import PenaltyPath
from glmkit.tables.table import number


def choice_findings(path: PenaltyPath, at: int) -> Iterator[Finding]:
    """Of the choice of the strength in row `at` of the path."""
    losses = path.columns["cv_loss"]
    if len(losses) == 1:
        return
    best = int(np.nanargmin(losses))
    # Where the next strength has no loss, the choice was forced, and the grid is not to blame.
    is_cut_short = not np.isfinite(losses[best : best + 2]).all()
    if not is_cut_short and (finding := _end_of_the_grid(path, at, best)) is not None:
        yield finding
    for is_lost, cause, remedy in [
        (
            np.isnan(losses),
            "Some fold did not converge",
            "Use the family's default link, or raise max_iter.",
        ),
        (
            np.isinf(losses),
            "Some held-out row had an invalid mean or an infinite deviance",
            "Look for outlying predictors, or use the family's default link.",
        ),
    ]:
        if is_lost.any():
            yield Finding(
                "unfinished path",
                "warning" if is_cut_short else "note",
                f"{cause} at {counted(int(is_lost.sum()), 'strength')} of {len(losses)}, so the "
                "choice was among the others.",
                remedy,
            )


def _end_of_the_grid(path: PenaltyPath, at: int, best: int) -> Finding | None:
    strengths = path.columns["strength"]
    chose = f"Cross-validation chose a strength of {number(strengths[at])}"
    if at == 0 and not path.columns["nonzero"][0]:
        margin = " by more than one standard error" if best else ""
        evidence = (
            f"{chose}, at the end of the grid, where every penalised coefficient is 0: no "
            f"penalised term helps to predict held-out rows{margin}."
        )
        remedy = "Look for other predictors, or more rows."
    elif at == 0:
        evidence = (
            f"{chose}, the strongest at the end of the grid, so a stronger one may be better."
        )
        remedy = (
            "Give gk.ElasticNet(strength=[...]) larger values, or leave out the penalised terms."
        )
    elif best == len(strengths) - 1:
        evidence = (
            "The held-out deviance is least at the end of the grid, a strength of "
            f"{number(strengths[best])}, so a weaker penalty may be better."
        )
        remedy = (
            "Give gk.ElasticNet(strength=[...]) smaller values. With many more rows than columns, "
            "you may need no penalty."
        )
    else:
        return None
    return Finding("end of the grid", "warning", evidence, remedy)


def fold_findings(lone_classes: Sequence[str], lost_slopes: Sequence[str]) -> Iterator[Finding]:
    """Of the outcomes and the free coefficients that lie wholly in one fold."""
    if lone_classes:
        yield Finding(
            "too rare for the folds",
            "note",
            f"The rows with {joined(lone_classes)} lie in one fold, and the other folds could not "
            "predict them. They were never held out, so cv_loss says nothing of them.",
            "Pool rare classes, or choose other folds.",
        )
    if lost_slopes:
        yield Finding(
            "too rare for the folds",
            "note",
            f"Some fold's training rows give no finite estimate of {joined(lost_slopes)}, which "
            "the penalty leaves free, so that fold was fitted without it.",
            "Pool rare levels, or take the term out of unpenalized.",
        )
