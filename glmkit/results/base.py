"""What every fitted model offers, whichever way it was fitted."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from glmkit._util.arrays import quiet
from glmkit._util.atomic import PathLike
from glmkit.inference import coefficients, quality
from glmkit.inference.subject import Subject
from glmkit.model.frame import ModelFrame
from glmkit.model.predict import Query, predict
from glmkit.report import text
from glmkit.tables.table import Table

if TYPE_CHECKING:
    from glmkit.crosscheck.verdict import Crosscheck


class Predictor(ABC):
    _losses: tuple[str, ...] | None = None

    def __init__(self, subject: Subject) -> None:
        self._subject, self._model, self._facts = subject, subject.model, subject.facts

    @property
    def formula(self) -> str:
        return self._model.spec.formula

    @property
    def params(self) -> Any:
        """The coefficients: NaN if aliased, ±inf if separated. With classes, a column for each."""
        return self._model.labelled(self._model.estimates)

    @property
    def nobs(self) -> int:
        """Rows used, counting frequency weights."""
        return self._facts.counts.nobs

    @property
    def n_dropped(self) -> int:
        """Rows left out for a missing value, or for zero weight or trials."""
        return self._facts.counts.supplied - self._facts.counts.used

    @property
    def missing(self) -> dict[str, int]:
        """How many values were missing, by column."""
        return dict(self._facts.counts.missing)

    @property
    def converged(self) -> bool:
        return self._facts.status in ("converged", "edge")

    @property
    def aliased(self) -> tuple[str, ...]:
        """The columns that earlier ones determine, and that were dropped."""
        return tuple(self._model.design.names[at] for at in self._model.aliases)

    @abstractmethod
    def table(self) -> Table:
        """The coefficient table."""

    def summary(self) -> str:
        """The printed form."""
        return text.summary(self._subject, self.table())

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return text.summary_html(self._subject, self.table())

    @quiet
    def loss(self, kind: str, data: Any = None) -> float:
        """The mean loss per row, on `data` or on the fitted rows.

        `kind` is "zero_one", "squared", "absolute", "logistic" or "cross_entropy".
        """
        return quality.loss(
            self._model, self._bound(data, "loss() without data"), kind, self._losses
        )

    def report(
        self,
        path: PathLike,
        *,
        title: str | None = None,
        labels: Mapping[str, str] | None = None,
        test: Any = None,
    ) -> None:
        """Write one self-contained HTML file.

        Parameters
        ----------
        path : str or path
        title : str, optional
        labels : mapping, optional
            The words to print for columns or terms, such as {"lwt": "Mother's weight"}.
        test : data, optional
            Held-out rows on which to judge the fit.
        """
        from glmkit.report.page import write_report

        write_report(self._subject, path, title, labels or {}, test)

    def save(self, path: PathLike) -> None:
        """Write the model as versioned JSON, with no rows and no pickle. `load` reads it."""
        from glmkit.saving.document import save

        save(self._subject, path)

    def _bound(self, data: Any, purpose: str) -> ModelFrame:
        return (self._subject if data is None else self._subject.on(data)).rows(purpose)

    def _outcomes(self, data: Any) -> tuple[quality.Outcomes, list[str]]:
        subject = self._subject if data is None else self._subject.on(data)
        return quality.Outcomes.of(self._model, subject.at_hand), subject.sample_notes

    @quiet
    def _predict(self, data: Any, query: Query, finish: Any = lambda values: values) -> Any:
        source = self._subject.rows("predict() without data") if data is None else data
        return predict(self._model, source, query, finish)


class Estimator(Predictor):
    """A model whose coefficients have standard errors."""

    @property
    def bse(self) -> Any:
        return self._model.labelled(self._model.errors)

    @property
    @quiet
    def tvalues(self) -> Any:
        return self._model.labelled(self._model.estimates / self._model.errors)

    @property
    def pvalues(self) -> Any:
        return self._model.labelled(self._model.p_values(self.tvalues.to_numpy()))

    def cov_params(self) -> pd.DataFrame:
        known, index = np.isfinite(self._model.estimates.T.ravel()), self._model.flat_index
        return pd.DataFrame(
            np.where(known & known[:, None], self._model.design_covariance(), np.nan), index, index
        )

    @property
    def df_resid(self) -> int:
        return self._facts.df_resid

    @property
    def fittedvalues(self) -> Any:
        return self._predict(None, Query())

    @quiet
    def wald_test(self, hypothesis: str | Sequence[str]) -> Table:
        """A joint test of linear hypotheses, such as "x1 = x2" or "x1 = 0, x2 = 1"."""
        return coefficients.wald_test(self._subject, hypothesis)

    def crosscheck(self) -> "Crosscheck":
        """The same model fitted by statsmodels from its own start, side by side with this one."""
        from glmkit.crosscheck.verdict import crosscheck

        return crosscheck(self._subject)
