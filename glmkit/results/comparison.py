"""`compare`, and what it returns."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from glmkit._util.arrays import quiet
from glmkit._util.atomic import PathLike
from glmkit.errors import GlmkitError
from glmkit.model.state import FitState
from glmkit.report import words
from glmkit.results.base import state_of
from glmkit.results.fit import Fit
from glmkit.tables.table import Table, noted


class Comparison:
    """Fits side by side.

    Attributes
    ----------
    coefficients : frame
        An estimate and a standard error for each model.
    statistics : frame
        A row for each model: parameters, deviance, log-likelihood, AIC, BIC, AICc, ΔAIC, the
        Akaike weight, and the test against the model before it where one is nested in the other.
    scores : frame or None
        With `test`, a row of held-out scores for each model.
    """

    def __init__(
        self, fits: Mapping[str, FitState], test: Any = None, unseen: str = "error"
    ) -> None:
        from glmkit.inference import comparison, held_out

        try:
            comparison.require_same_rows(fits)
        except GlmkitError as error:
            if test is None:
                raise
            raise GlmkitError(
                f"{error} To judge them on held-out rows alone, use each fit's score(), and "
                "gk.plot.double_lift(a, b, data=rows)."
            ) from None
        self._fits = dict(fits)
        self.coefficients: Table = comparison.coefficients(fits)
        self.coefficients.attrs["notes"] += tuple(words.unreferenced(*fits.values()))
        self.statistics: Table = comparison.statistics(fits)
        self.scores: Table | None = None
        self._judged = self._fits
        if test is not None:
            judged, findings = held_out.on_common_rows(list(fits.values()), test, unseen)
            self._judged = dict(zip(fits, judged, strict=True))
            self.scores = held_out.score_table(self._judged, findings)

    def _formulas(self) -> Table:
        rows = {
            name: {
                "formula": words.formulas_in_line(fit),
                "family": words.family(fit),
                "penalty": words.penalty(fit).get("Penalty", "none"),
                **words.explained(fit),
            }
            for name, fit in self._fits.items()
        }
        table = pd.DataFrame.from_dict(rows, orient="index")
        is_penalised = any(fit.path is not None for fit in self._fits.values())
        return noted(table if is_penalised else table.drop(columns="penalty"))

    def __repr__(self) -> str:
        return "\n\n".join(map(repr, self._tables()))

    def _repr_html_(self) -> str:
        return "".join(table._repr_html_() for table in self._tables())

    def _printed_coefficients(self) -> Table:
        """Without the warnings, which `statistics` repeats, or a long lasso's zeros."""
        is_zero = (self.coefficients.fillna(0) == 0).all(axis=1)
        table, hidden = words.without_zeros(self.coefficients, is_zero, self._fits.values())
        return noted(table, [*self.coefficients.attrs["notes"], *hidden])

    def _tables(self) -> list[Table]:
        tables = [self._formulas(), self._printed_coefficients(), self.statistics]
        return tables if self.scores is None else [*tables, self.scores]

    def report(
        self, path: PathLike, *, title: str | None = None, labels: Mapping[str, str] | None = None
    ) -> None:
        """Write the comparison as one self-contained HTML file."""
        from glmkit.report.page import write_comparison

        write_comparison(
            self._fits, self.statistics, self._judged, self.scores, path, title, labels or {}
        )


@quiet
def compare(
    *fits: Fit, names: Sequence[str] | None = None, test: Any = None, unseen: str = "error"
) -> Comparison:
    """Compare fits of the same rows. Each is tested against the one before, if they are nested.

    REML fits are fitted again by maximum likelihood, unless all have the same fixed effects.

    Parameters
    ----------
    *fits : Fit
    names : sequence of str, optional
    test : data, optional
        Held-out rows. Every fit is scored on those that all of them can predict.
    unseen : {"error", "reference", "nan"}
        What to do with a level of `test` that a model never saw.

    Examples
    --------
    >>> import glmkit as gk
    >>> doctors = gk.datasets.load("doctors")
    >>> small = gk.glm("deaths ~ age", doctors, "poisson", exposure="person_years")
    >>> gk.compare(small, small.refit(". ~ . + smoker")).statistics.statistic.round(2).tolist()
    [nan, 11.86]
    """
    if len(fits) < 2 or not all(isinstance(fit, Fit) for fit in fits):
        raise GlmkitError(
            "compare() takes two or more fits made by gk.glm, as in compare(a, b, test=rows). "
            "Compare other models by score()."
        )
    names = (
        [f"model {at + 1}" for at in range(len(fits))] if names is None else list(map(str, names))
    )
    if len(set(names)) != len(fits) or len(names) != len(fits):
        raise GlmkitError(f"names must hold {len(fits)} different names, one for each fit.")
    return Comparison(
        {name: state_of(fit) for name, fit in zip(names, fits, strict=True)}, test, unseen
    )
