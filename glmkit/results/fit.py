"""`glm`, and the fit that users hold. The fit delegates; the work is done elsewhere."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from glmkit._util import progress
from glmkit._util.arrays import quiet
from glmkit.errors import GlmkitError, refuse_unknown
from glmkit.families.base import ExponentialFamily
from glmkit.formula.terms import updated
from glmkit.inference import anova, coefficients, collinearity, effects, margins, quality, rowwise
from glmkit.inference.check import check
from glmkit.inference.subject import SAMPLE_ROWS, Subject
from glmkit.links import Link
from glmkit.model.build import announce, build
from glmkit.model.frame import prepare
from glmkit.model.options import Options
from glmkit.model.predict import Query, most_likely
from glmkit.model.spec import ROLES
from glmkit.model.training import Training
from glmkit.results.base import Estimator
from glmkit.tables.table import Table


def glm(formula: str, data: Any, family: Any = "gaussian", **options: Any) -> "Fit":
    """Fit a generalized linear model.

    Parameters
    ----------
    formula : str
        In R's or patsy's syntax, such as "y ~ ns(age, 3) + race * smoke".
    data : frame, mapping or path
        A pandas, polars or Dask frame, an Arrow table, a mapping of columns, or a file.
    family : str or ExponentialFamily
    link : str or Link, optional
    weights, freq_weights, offset, exposure, trials, cluster : str, Series or array, optional
        A column's name, a Series aligned on the index, or a value for each row.
    event : label, optional
        Which of two labels is the success. By default True, or the second in order.
    reference : mapping, optional
        {column: level}.
    missing : {"drop", "raise"}
    cov : {"HC0", "HC1", "HC2", "HC3"}, optional
    firth : bool
        Mean bias reduction, which gives finite estimates under separation.
    method : {"irls", "gradient", "sgd"}
    step, batch_size, seed : optional
        For the gradient methods.
    start, max_iter, tol : optional
    env : mapping, optional
        Functions and constants of your own, for the formula.
    progress : bool, optional
        By default, long work shows progress on a terminal.

    Examples
    --------
    >>> import glmkit as gk
    >>> doctors = gk.datasets.load("doctors")
    >>> fit = gk.glm("deaths ~ age + smoker", doctors, "poisson", exposure="person_years")
    >>> print(f"{fit.table(exponentiate=True).estimate['smoker[T.yes]']:.3f}")
    1.426
    """
    refuse_unknown(options, Options.names())
    return _fit(formula, data, Options(family, **options))


@quiet
def _fit(formula: str, data: Any, options: Options) -> "Fit":
    (family, link), _, _ = options.resolve(), options.settings, options.covariance
    with progress.showing("Fitting", options.progress):
        dataset = prepare(formula, data, family, options.request)
        training = Training.of(dataset, options, link)
        model, facts = build(training)
    announce(facts)
    return Fit(Subject(model, facts, dataset, training))


class Fit(Estimator):
    """A fitted generalized linear model. Make one with `glm` or `load`."""

    # Estimates

    @property
    def family(self) -> ExponentialFamily:
        """With what was estimated: `.theta` or `.precision`."""
        return self._model.family

    @property
    def link(self) -> Link:
        return self._model.link

    @property
    def event(self) -> Any:
        """The label whose probability a yes-or-no model gives; otherwise None."""
        return self._model.labels[1] if self.family._outcome == "binary" else None

    @property
    def separated(self) -> tuple[str, ...]:
        """The coefficients that are infinite, for any class."""
        infinite = np.isinf(self._model.estimates).reshape(len(self._model.coef), -1).any(axis=1)
        return tuple(self._model.index[infinite])

    def conf_int(self, alpha: float = 0.05, method: str = "wald") -> Table:
        """Columns `lower` and `upper`. `method` is "wald" or "profile"."""
        return self.table(ci=method, alpha=alpha)[["lower", "upper"]]  # type: ignore[no-any-return]

    @quiet
    def table(self, exponentiate: bool = False, ci: str = "wald", alpha: float = 0.05) -> Table:
        """Estimates, errors, tests and intervals; as odds or rate ratios if `exponentiate`."""
        return coefficients.coefficient_table(self._subject, exponentiate, ci, alpha)

    # Statistics

    @property
    def deviance(self) -> float:
        return float(self._subject.statistic("deviance"))

    @property
    def null_deviance(self) -> float:
        return float(self._subject.statistic("null_deviance"))

    @property
    def llf(self) -> float:
        """The log-likelihood, at the maximum-likelihood dispersion. NaN for quasi families."""
        return float(self._subject.statistic("llf"))

    @property
    def aic(self) -> float:
        return float(self._subject.information_criteria()[0])

    @property
    def bic(self) -> float:
        return self._subject.information_criteria()[1]

    @property
    def dispersion(self) -> float:
        return self._model.dispersion

    @property
    def on_boundary(self) -> bool:
        """Whether the optimum is on the edge of the region of valid means."""
        return self._facts.status == "edge"

    @property
    def n_iter(self) -> int:
        return len(self._facts.history) - 1

    @property
    def history(self) -> pd.DataFrame:
        """The deviance at the start and after each iteration, or each epoch of "sgd"."""
        return self._subject.history()

    @quiet
    def pseudo_r2(self) -> pd.Series:
        """The share of deviance explained, and McFadden's, Cox and Snell's and Nagelkerke's."""
        null, is_discrete = (
            np.float64(self._subject.statistic("null_llf")),
            self.family._outcome not in ("amount", "shares"),
        )
        cox_snell = -np.expm1(2 * (null - self.llf) / self.nobs)
        return pd.Series(
            {
                "deviance": 1 - np.divide(self.deviance, self.null_deviance),
                "mcfadden": 1 - self.llf / null if is_discrete else np.nan,
                "cox_snell": cox_snell,
                "nagelkerke": cox_snell / -np.expm1(2 * null / self.nobs)
                if is_discrete
                else np.nan,
            }
        )

    # Prediction

    def predict(
        self,
        data: Any = None,
        scale: str = "response",
        interval: str | None = None,
        *,
        alpha: float = 0.05,
        unseen: str = "error",
        **columns: Any,
    ) -> Any:
        """Predictions on the rows' index, NaN where an input is missing. Lazy for a Dask frame.

        Parameters
        ----------
        data : optional
            By default, the rows that were fitted.
        scale : {"response", "link"}
        interval : {"confidence", "prediction"}, optional
        alpha : float
        unseen : {"error", "reference", "nan"}
            What to do with a level that the model never saw.
        **columns
            `offset`, `exposure`, `trials` or `weights` for these rows, in place of the columns
            that the model remembers.
        """
        refuse_unknown(
            columns,
            ("offset", "exposure", "trials", "weights", "interval", "unseen", "scale", "alpha"),
        )
        return self._predict(data, Query(scale, interval, alpha, unseen, columns))

    def predict_class(self, data: Any = None, *, unseen: str = "error") -> Any:
        """The likeliest label of each row."""
        if self.family._outcome not in ("binary", "classes") and self._model.coef.ndim == 1:
            raise GlmkitError(f"The {self.family._title} family has no classes. Use predict().")
        return self._predict(data, Query(unseen=unseen), partial(most_likely, self._model))

    @quiet
    def simulate(self, n: int = 1, seed: int | None = None) -> Any:
        """`n` new responses for each fitted row, drawn from the fitted model."""
        return rowwise.simulate(self._model, self._subject.rows("simulate()"), n, seed)

    # Tests and effects

    @quiet
    def anova(self, type: int = 2) -> Table:
        """A test for each term: likelihood ratio, F if φ is estimated, Wald if robust or Firth."""
        return anova.anova(self._subject, type)

    @quiet
    def drop1(self) -> Table:
        """The test of dropping each term that no interaction contains."""
        return anova.drop1(self._subject)

    @quiet
    def marginal_effects(
        self, variables: str | Sequence[str] | None = None, *, alpha: float = 0.05
    ) -> Table:
        """Each variable's average effect on the mean response, through every term that uses it."""
        return margins.marginal_effects(self._subject, variables, alpha)

    @quiet
    def contrasts(
        self,
        factor: str,
        by: str | None = None,
        *,
        adjust: str | None = None,
        exponentiate: bool = False,
        alpha: float = 0.05,
    ) -> Table:
        """Pairwise differences of levels. `adjust` is "holm", "bonferroni", "tukey" or "fdr"."""
        return effects.contrasts(self._subject, factor, by, adjust, exponentiate, alpha)

    @quiet
    def effect(
        self,
        variable: str,
        by: str | None = None,
        *,
        at: Any = None,
        scale: str = "response",
        alpha: float = 0.05,
    ) -> Table:
        """Predictions with a band along one variable, the others at their mean or mode."""
        return effects.effect(self._subject, variable, by, at, scale, alpha)

    # Diagnostics

    @quiet
    def residuals(self, kind: str = "deviance", *, seed: int | None = 0) -> Any:
        """ "deviance", "pearson", "response", "working" or "quantile" residuals."""
        return rowwise.residuals(self._model, self._subject.rows("residuals()"), kind, seed)

    @quiet
    def influence(self) -> Any:
        """Each row's `leverage`, `cooks_distance` and standardized deviance `std_resid`."""
        return rowwise.influence(self._subject, self._subject.rows("influence()"))

    @quiet
    def vif(self) -> Table:
        """Generalized variance inflation factors, by term."""
        return collinearity.vif(self._subject)

    @quiet
    def auc(self, data: Any = None) -> float:
        """The area under the ROC curve."""
        quality.require_binary(self._model, "auc()")
        dataset = self._bound(data, "auc() without data")
        if not dataset.table.in_memory and dataset.counts.used > SAMPLE_ROWS:
            raise GlmkitError(
                "auc() ranks every row, which is not done on Dask. Pass a sample as data."
            )
        return quality.roc(quality.Outcomes.of(self._model, dataset))[2]

    @quiet
    def calibration(self, data: Any = None, *, bins: int = 10) -> Table:
        """Observed against predicted probability, in bins of equal size."""
        quality.require_binary(self._model, "calibration()")
        outcomes, notes = self._outcomes(data)
        return self._subject.table(quality.calibration(outcomes, bins), notes)

    @quiet
    def lift(self, data: Any = None, *, bins: int = 10) -> Table:
        """Actual and expected totals and rates, in bins of equal exposure by predicted rate."""
        quality.require_single(self._model, "lift()")
        outcomes, notes = self._outcomes(data)
        return self._subject.table(quality.lift(outcomes, bins), notes)

    @quiet
    def actual_vs_expected(self, by: str, data: Any = None, *, bins: int = 10) -> Table:
        """Actual and expected totals by any column of the data, in the model or not."""
        quality.require_single(self._model, "actual_vs_expected()")
        dataset = self._bound(data, "actual_vs_expected() without data")
        if not dataset.table.in_memory:
            raise GlmkitError(
                "On Dask, group predict()'s result yourself, or pass a sample as data."
            )
        dataset.table.require([by], "by= names")
        used = np.concatenate(dataset.parts.sum(lambda columns: [columns.positions]))
        outcomes = quality.Outcomes.of(self._model, dataset)
        return self._subject.table(
            quality.totals_by(outcomes, dataset.table.frame[by].iloc[used], bins)
        )

    @quiet
    def check(self) -> Table:
        """Findings ranked by severity, each with its `evidence` and its `remedy`."""
        return check(self._subject)

    def refit(self, formula: str | None = None, **changes: Any) -> "Fit":
        """The model again, with another formula, other `data` or other options.

        In the formula, "." stands for what was there before: ". ~ . + age".
        """
        refuse_unknown(changes, ["data", *Options.names()])
        data, options = changes.pop("data", None), self._subject.options()
        if "family" in changes:
            options = replace(options, link=None, start=None)
        if formula is not None:
            options = replace(options, start=None)
        if data is None:
            attached = [
                f"({role})" for role in ROLES if not isinstance(getattr(options, role), str)
            ]
            data = self._subject.rows("refit() without data").table.supplied(attached)
        text = self.formula if formula is None else updated(self._model.spec.spelt_out(), formula)
        return _fit(text, data, replace(options, **changes))
