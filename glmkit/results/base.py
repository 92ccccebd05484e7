"""What every fitted model offers, whichever way it was fitted."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from glmkit._util import progress
from glmkit._util.arrays import quiet
from glmkit._util.atomic import PathLike
from glmkit.errors import GlmkitError, attribute_hint
from glmkit.inference import coefficients, quality, scores
from glmkit.model.findings import announce
from glmkit.model.matrix import model_matrix
from glmkit.model.options import Options
from glmkit.model.predict import Query, predict
from glmkit.model.state import FitState
from glmkit.report import text
from glmkit.tables.table import Table

if TYPE_CHECKING:
    from glmkit.crosscheck.verdict import Crosscheck


class Results(ABC):
    """A fitted linear predictor."""

    _losses: tuple[str, ...] | None = None

    def __init__(self, state: FitState) -> None:
        self._state = state
        self._model = state.model

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            hint = attribute_hint(name, dir(type(self)))
            raise AttributeError(f"A {type(self).__name__} has no attribute {name!r}.{hint}")

    @property
    def formula(self) -> str:
        """As it was typed."""
        return self._model.spec.formula

    @property
    def params(self) -> Any:
        """The coefficients: NaN if aliased, ±inf if separated.

        With classes there is a column for each, and with parts the index is (part, coefficient).
        """
        return self._model.sections.labelled(self._model.estimates)

    @property
    def nobs(self) -> int:
        """Rows used, counting frequency weights."""
        return self._state.counts.nobs

    @property
    def n_dropped(self) -> int:
        """Rows left out for a missing value, for zero weight or trials, or by absorbed effects."""
        return self._state.counts.supplied - self._state.counts.used

    @property
    def missing(self) -> dict[str, int]:
        """How many values were missing, by column."""
        return dict(self._state.counts.missing)

    @property
    def converged(self) -> bool:
        """Whether the optimum was reached."""
        return self._state.converged

    @property
    def aliased(self) -> tuple[str, ...]:
        """The columns that earlier ones determine, and that were dropped."""
        return self._model.sections.columns_where(np.isnan(self._model.estimates))

    @abstractmethod
    def table(self) -> Table:
        """The coefficient table."""

    def summary(self) -> str:
        """The printed form."""
        return text.summary(self._state, self.table())

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return text.summary_html(self._state, self.table())

    @quiet
    def model_matrix(self, data: Any = None, *, part: str = "main") -> Any:
        """The design as a frame, with patsy's names and values: of the fitted rows, or of `data`.

        Aliased columns are there too. Rows with a missing input are left out.

        Examples
        --------
        >>> import glmkit as gk
        >>> fit = gk.glm("y ~ g", {"y": [1, 2, 4], "g": ["a", "b", "b"]})
        >>> fit.model_matrix({"g": ["b"]})
           Intercept  g[T.b]
        0        1.0     1.0
        """
        rows = self._state.rows("model_matrix() without data") if data is None else data
        return model_matrix(self._model.spec, part, rows)

    @quiet
    def loss(self, kind: str, data: Any = None, *, unseen: str = "error") -> float:
        """The mean loss per row, on `data` or on the fitted rows.

        `kind` is "zero_one", "squared", "absolute", "logistic", "cross_entropy" or "deviance",
        which alone is weighted as the fit is. With `unseen="nan"`, rows with a level that the
        model never saw are left out.
        """
        frame = self._state.on(data, unseen).rows("loss() without data")
        return quality.loss(self._model, frame, kind, self._losses)

    @quiet
    def score(self, data: Any = None, *, unseen: str = "error") -> pd.Series:
        """How well the model predicts `data`, or the fitted rows, weighted as the fit is.

        Parameters
        ----------
        data : optional
            Rows with the response.
        unseen : {"error", "reference", "nan"}
            What to do with a level that the model never saw. "nan" leaves its rows out.

        Returns
        -------
        Series
            Those of `deviance`, `absolute_error`, `d2`, `actual_to_expected`, `gini`, `auc`,
            `log_loss`, `brier` and `accuracy` that have a meaning for the model.

        Examples
        --------
        >>> import glmkit as gk
        >>> fit = gk.glm("y ~ x", {"x": [0, 1, 2], "y": [1, 3, 5]})
        >>> fit.score({"x": [3, 4], "y": [6, 10]})[["deviance", "d2"]].round(6).tolist()
        [1.0, 0.75]
        """
        judged = self._state.on(data, unseen)
        with progress.showing("Scoring", self._state.options.progress):
            values, findings = scores.score(judged)
        announce([*(() if data is None else scores.dropped_rows(judged.rows())), *findings])
        return values

    @quiet
    def cross_validate(self, folds: Any = 10, *, seed: int = 0, unseen: str = "reference") -> Table:
        """A row of `score` for each fold, from the whole model fitted again to the other folds.

        Parameters
        ----------
        folds : int, str, Series or array
            How many folds to draw, or each row's label as a column's name or as values. Drawn
            folds keep clusters whole, and spread each class evenly.
        seed : int
        unseen : {"reference", "nan", "error"}
            What to do with a level that only one fold has. The first two warn.

        Examples
        --------
        >>> import glmkit as gk
        >>> fit = gk.glm("food ~ log(income)", gk.datasets.load("engel"), "gamma", link="log")
        >>> fit.cross_validate(5).shape
        (5, 4)
        """
        from glmkit.inference import validation

        return validation.cross_validate(self._state, self._fit_again, folds, seed, unseen)

    @abstractmethod
    def _fit_again(self, formula: str, data: Any, options: Options) -> FitState:
        """A model of this kind."""

    def report(
        self,
        path: PathLike,
        *,
        title: str | None = None,
        labels: Mapping[str, str] | None = None,
        test: Any = None,
        unseen: str = "error",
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
        unseen : {"error", "reference", "nan"}
            What to do with a level of `test` that the model never saw.
        """
        from glmkit.report.page import write_report

        write_report(self._state, path, title, labels or {}, quiet(self._state.on)(test, unseen))

    def save(self, path: PathLike) -> None:
        """Write the model as versioned JSON, with no rows and no pickle. `load` reads it."""
        from glmkit.saving.document import save

        save(self._state, path)

    @quiet
    def _predict(self, data: Any, query: Query, finish: Callable[[Any], Any] = lambda x: x) -> Any:
        rows = self._state.rows("predict() without data") if data is None else data
        if query.interval and self._model.absorbed and self._state.is_robust:
            raise GlmkitError(
                "An absorbed effect has no robust standard error, since its rows' residuals sum to "
                "0, and so a row has no robust interval. Use the fit with model-based errors."
            )
        return predict(self._model, rows, query, finish)


def state_of(results: Results) -> FitState:
    """For the plots and the command."""
    if not isinstance(results, Results):
        raise GlmkitError(f"This needs a fitted model, not a {type(results).__name__}.")
    return results._state


class WaldResults(Results):
    """A model whose coefficients have standard errors."""

    @property
    def bse(self) -> Any:
        """The standard errors, laid out as `params` is."""
        self._model.require_errors("Standard errors")
        return self._model.sections.labelled(self._model.errors)

    @property
    @quiet
    def tvalues(self) -> Any:
        """Each estimate over its standard error."""
        self._model.require_errors("Test statistics")
        return self._model.sections.labelled(self._model.estimates / self._model.errors)

    @property
    @quiet
    def pvalues(self) -> Any:
        """Two-sided, from t where the dispersion is Pearson's, and otherwise from z."""
        model = self._model
        model.require_errors("P-values")
        statistics = model.estimates / model.errors
        return model.sections.labelled(model.p_values(statistics, model.coefficient_df))

    def cov_params(self) -> pd.DataFrame:
        """The covariance of the coefficients, NaN for those that are aliased or infinite."""
        self._model.require_errors("A covariance")
        known, index = np.isfinite(self._model.estimates), self._model.sections.index
        covariance = np.where(known & known[:, None], self._model.reported_covariance(), np.nan)
        return pd.DataFrame(covariance, index, index)

    @property
    def df_resid(self) -> float:
        """`nobs` less the coefficients that were estimated, or their effective number."""
        return self._state.df_resid

    @property
    def fittedvalues(self) -> Any:
        """The prediction for each row that was used."""
        return self._predict(None, Query())

    @quiet
    def wald_test(self, hypothesis: str | Sequence[str]) -> Table:
        """A joint test of linear hypotheses, such as "x1 = x2" or "x1 = 0, x2 = 1"."""
        return coefficients.wald_test(self._state, hypothesis)

    def crosscheck(self) -> "Crosscheck":
        """The same model fitted by statsmodels from the raw rows, side by side with this one."""
        from glmkit.crosscheck.verdict import crosscheck

        return crosscheck(self._state)
