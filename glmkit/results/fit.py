"""The fit that users hold."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from glmkit._util import progress
from glmkit._util.arrays import quiet
from glmkit.errors import GlmkitError, refuse_unknown
from glmkit.families.base import ExponentialFamily
from glmkit.formula.tokens import tokenize
from glmkit.formula.update import updated
from glmkit.inference import coefficients, quality, random_effects, rowwise, smooths
from glmkit.inference.absorbed import fixed_effects
from glmkit.inference.sandwich import with_covariance
from glmkit.links import Link
from glmkit.model.findings import announce
from glmkit.model.fitting import fit_frame
from glmkit.model.frame import model_frame
from glmkit.model.options import Options
from glmkit.model.penalty import ElasticNet
from glmkit.model.predict import Query, most_likely, require_threshold
from glmkit.model.roles import CLUSTERS, ROLES
from glmkit.model.state import FitState
from glmkit.report import words
from glmkit.results.base import WaldResults
from glmkit.tables.table import Table, noted, number

if TYPE_CHECKING:
    from glmkit.inference.rating_table import RatingTable


@quiet
def fit_formula(
    formula: str, data: Any, options: Options, takes_arrays: bool | list[str] = False
) -> "Fit":
    """The stages of one `glm` call."""
    options = options.owned()
    with progress.showing("Fitting", options.progress):
        frame = model_frame(formula, data, options.likelihood(), options, takes_arrays)
        state = with_covariance(fit_frame(frame, options))
    announce(state.findings)
    return Fit(state)


class Fit(WaldResults):
    """A fitted generalized linear model. Make one with `glm`, `glm_fit` or `load`."""

    # Estimates

    @property
    def family(self) -> ExponentialFamily:
        """With what was estimated, such as `.theta` or `.precision`."""
        return self._model.family

    @property
    def shape_error(self) -> float:
        """The standard error of an estimated θ, precision or Tweedie power; otherwise NaN."""
        return float(self._state.statistic("shape_error"))

    @property
    def link(self) -> Link:
        """The link of the main part."""
        return self._model.link

    @property
    def event(self) -> Any:
        """The label whose probability a yes-or-no model gives; otherwise None."""
        return self._model.response.event

    @property
    def separated(self) -> tuple[str, ...]:
        """The coefficients that are infinite, for any class."""
        return self._model.sections.columns_where(np.isinf(self._model.estimates))

    @property
    def penalty(self) -> ElasticNet | None:
        """With the `strength` that was chosen. None if the fit has no penalty."""
        return None if self._state.path is None else self._state.path.chosen

    @property
    def path(self) -> Table | None:
        """For a penalised fit, a row for each strength, strongest first; otherwise None.

        The columns are `strength`, the count of `nonzero` penalised coefficients, the `deviance`,
        and the mean held-out deviance `cv_loss` with its standard error `cv_se`.
        """
        if (path := self._state.path) is None:
            return None
        frame = pd.DataFrame(path.columns, copy=True).astype({"nonzero": int})
        notes = [f"The strength chosen is {number(path.strength)}."] if path.folds else []
        if not self._model.likelihood.loss_is_deviance:
            notes.append("The saturated model depends on what is estimated, so deviance is −2·llf.")
        return noted(frame, notes)

    def conf_int(self, alpha: float = 0.05, method: str = "wald") -> Table:
        """Columns `lower` and `upper`. `method` is "wald" or "profile"."""
        self._model.require_errors("Confidence intervals")
        return self.table(ci=method, alpha=alpha)[["lower", "upper"]]  # type: ignore[no-any-return]

    @quiet
    def table(self, exponentiate: bool = False, ci: str = "wald", alpha: float = 0.05) -> Table:
        """Estimates, errors, tests and intervals; as odds or rate ratios if `exponentiate`."""
        table = coefficients.coefficient_table(self._state, exponentiate, ci, alpha)
        table.attrs["notes"] = (*table.attrs["notes"], *words.unreferenced(self._state))
        return table

    # Random effects and smooths

    def random_cov(self, group: str | None = None) -> pd.DataFrame:
        """The covariance of one group's random effects. A model with one group needs no name."""
        return random_effects.random_cov(self._model, group)

    def random_effects(self, group: str | None = None) -> pd.DataFrame:
        """The most likely effects of each of a group's levels, with a column for each term."""
        values = random_effects.require_random(self._model).effects
        return random_effects.by_level(self._model, group, values)

    @quiet
    def random_errors(self, group: str | None = None) -> pd.DataFrame:
        """The standard deviations of `random_effects`, given the data and the other estimates."""
        values = random_effects.require_random(self._model).errors()
        return random_effects.by_level(self._model, group, values)

    @quiet
    def random_table(self, *, ci: str = "wald", alpha: float = 0.05) -> Table:
        """Each group's standard deviations and correlations, with "wald" or "profile" intervals."""
        return random_effects.random_table(self._state, ci, alpha)

    def fixed_effects(self) -> dict[str, pd.Series]:
        """By absorbed factor, the effect of each level. With x·β, they sum to the linear predictor.

        The largest factor carries the intercept, and the first level of each other one is 0.
        """
        return fixed_effects(self._model)

    def icc(self) -> pd.Series:
        """Each group's intraclass correlation: its share of the variance that is not explained."""
        return random_effects.intraclass_correlations(self._model)

    @property
    def edf(self) -> pd.Series:
        """The effective degrees of freedom of each term, curve and group."""
        self._model.require_errors("Degrees of freedom by term")
        return smooths.effective_df(self._model)

    # Statistics

    @property
    def deviance(self) -> float:
        """Twice the log-likelihood lost against a saturated model; with parts, −2·`llf`."""
        return float(self._state.statistic("deviance"))

    @property
    def null_deviance(self) -> float:
        """Of the intercept and offset alone."""
        return float(self._state.statistic("null_deviance"))

    @property
    def llf(self) -> float:
        """The log-likelihood, at the maximum-likelihood dispersion. NaN for quasi families.

        Random effects are integrated out of it, and under REML so are the coefficients.
        """
        return float(self._state.statistic("llf"))

    @property
    def aic(self) -> float:
        """Akaike's criterion, which counts every estimated parameter."""
        return float(self._state.information_criteria()[0])

    @property
    def bic(self) -> float:
        """Schwarz's criterion, on `nobs` observations."""
        return self._state.information_criteria()[1]

    @property
    def dispersion(self) -> float:
        """φ: 1 where the family fixes it, and NaN where a formula lets it differ by row."""
        return self._model.scale

    @property
    def on_boundary(self) -> bool:
        """Whether the optimum is on the edge of the region of valid means."""
        return self._state.status == "at_boundary"

    @property
    def n_iter(self) -> int:
        """The steps that the solver took."""
        return len(self._state.losses) - 1

    @property
    def history(self) -> pd.DataFrame:
        """The deviance at the start and after each iteration, or each epoch of "sgd"."""
        return self._state.history()

    @property
    def steps(self) -> pd.DataFrame:
        """Of a gradient method: the coefficients at the start and after each update."""
        return self._state.steps()

    @quiet
    def pseudo_r2(self) -> pd.Series:
        """The share of deviance explained, and McFadden's, Cox and Snell's and Nagelkerke's."""
        return quality.pseudo_r2(self._state)

    # Prediction

    def predict(
        self,
        data: Any = None,
        scale: str = "response",
        interval: str | None = None,
        *,
        alpha: float = 0.05,
        unseen: str = "error",
        part: str | None = None,
        random: bool = True,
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
        part : str, optional
            One part's own quantity, such as "dispersion", in place of the overall mean.
        random : bool
            Whether to add each group's own random effects. A level that the model never saw has
            none. Without them, a prediction interval is for a row of a new group.
        **columns
            `offset`, `exposure`, `trials` or `weights` for these rows, in place of the columns
            that the model remembers.
        """
        own = ("interval", "unseen", "scale", "alpha", "part", "random")
        refuse_unknown(columns, ("offset", "exposure", "trials", "weights", *own))
        return self._predict(data, Query(scale, interval, alpha, unseen, columns, part, random))

    def predict_class(
        self,
        data: Any = None,
        *,
        threshold: float | None = None,
        unseen: str = "error",
        random: bool = True,
    ) -> Any:
        """The likeliest label of each row; or the event, if its probability reaches `threshold`."""
        if not self._model.response.classes:
            raise GlmkitError(f"The {self.family.title} family has no classes. Use predict().")
        label = partial(most_likely, self._model)
        if threshold is not None:
            require_threshold(self._model, threshold)
            label = partial(label, threshold=threshold)
        return self._predict(data, Query(unseen=unseen, random=random), label)

    @quiet
    def simulate(self, n: int = 1, seed: int | None = None, *, random: bool = True) -> Any:
        """`n` new responses for each fitted row, drawn from the fitted model.

        They keep each group's estimated random effects. Without `random`, each draw has new ones.
        """
        return rowwise.simulate(self._model, self._state.rows("simulate()"), n, seed, random)

    # Tests and effects

    @quiet
    def anova(self, type: int = 2) -> Table:
        """A test for each term: likelihood ratio, F if φ is Pearson's, Wald if robust or Firth."""
        from glmkit.inference import anova

        return anova.anova(self._state, type)

    @quiet
    def drop1(self) -> Table:
        """The test of dropping each term that no interaction contains, and each random term."""
        from glmkit.inference import anova

        return anova.drop1(self._state)

    @quiet
    def marginal_effects(
        self,
        variables: str | Sequence[str] | None = None,
        *,
        by: str | Sequence[str] | None = None,
        at: Mapping[str, Any] | None = None,
        data: Any = None,
        comparison: str = "difference",
        random: bool = True,
        alpha: float = 0.05,
    ) -> Table:
        """Each variable's average effect on the mean response, through every term that uses it.

        A number has its slope, a 0/1 column the change from 0 to 1, and a factor each level
        against the reference.

        Parameters
        ----------
        variables : str or list of str, optional
        by : str or list of str, optional
            Columns of the data, in the model or not. Each subgroup gets its own average.
        at : mapping, optional
            A value or a list of values for some variables, which every row is given in turn.
        data : optional
            The rows to average over, in place of the fitted ones. They need no response.
        comparison : {"difference", "ratio"}
            A ratio is of two averaged means. For a number, it is for one unit more.
        random : bool
            Whether each row has its own group's random effects, or effects of 0.
        alpha : float
        """
        from glmkit.inference import margins

        options = margins.MarginOptions(by, at, data, comparison, random, alpha)
        return margins.marginal_effects(self._state, variables, options)

    @quiet
    def means(
        self,
        factor: str,
        by: str | Sequence[str] | None = None,
        over: str = "grid",
        *,
        random: bool = True,
        alpha: float = 0.05,
    ) -> Table:
        """The mean response at each level of a factor, with its interval.

        Parameters
        ----------
        factor : str
        by : str or list of str, optional
        over : {"grid", "rows"}
            "grid" weights the levels of other factors equally and holds numbers at their means,
            as emmeans does. "rows" gives every fitted row the level, and averages the predictions.
        random : bool
            Over rows, whether each has its own group's random effects. A grid has effects of 0.
        alpha : float
        """
        from glmkit.inference import means

        return means.means(self._state, factor, by, over, random, alpha)

    @quiet
    def contrasts(
        self,
        factor: str,
        by: str | None = None,
        *,
        adjust: str | None = None,
        exponentiate: bool = False,
        alpha: float = 0.05,
        part: str = "main",
    ) -> Table:
        """Pairwise differences of levels. `adjust` is "holm", "bonferroni", "tukey" or "fdr"."""
        from glmkit.inference import effects

        return effects.contrasts(self._state, factor, by, adjust, exponentiate, alpha, part)

    @quiet
    def effect(
        self,
        variable: str,
        by: str | None = None,
        *,
        at: Any = None,
        reference: Any = None,
        exponentiate: bool = False,
        scale: str | None = None,
        alpha: float = 0.05,
        part: str | None = None,
    ) -> Table:
        """Predictions with a band along one variable, the others at their mean or mode.

        Parameters
        ----------
        variable, by : str
        at : list, optional
            The values of the variable.
        reference : optional
            A value of the variable. Each row is then the contrast to it: a dose-response curve.
        exponentiate : bool
            Whether those contrasts are ratios.
        scale : {"response", "link"}, optional
            By default, predictions are on the response's scale and contrasts on the link's.
        alpha : float
        part : str, optional
        """
        from glmkit.inference import effects

        if scale is None:
            scale = "response" if reference is None else "link"
        query = Query(scale, "confidence", alpha, part=part)
        if reference is not None:
            return effects.against_reference(
                self._state, variable, by, at, query, reference, exponentiate
            )
        if exponentiate:
            raise GlmkitError(
                f"exponentiate=True gives ratios, which need a value of {variable!r} to compare "
                "with. Pass it as reference=."
            )
        return effects.effect(self._state, variable, by, at, query)

    @quiet
    def relativities(
        self, base: Mapping[str, Any] | None = None, *, random: bool = True, alpha: float = 0.05
    ) -> "RatingTable":
        """A rating table: a base rate, and the multiplier of each level of each variable.

        Their product is the prediction for one unit of exposure. The link must be the log.

        Parameters
        ----------
        base : mapping, optional
            For some variables, the level or value whose relativity is 1. By default it is a
            factor's reference level, 0 for a 0/1 column, and a number's most exposed value, or
            its median if it has too many values to list.
        random : bool
            Whether the levels of a random intercept get rows too.
        alpha : float
        """
        from glmkit.inference import relativities

        return relativities.relativities(self._state, base, random, alpha)

    # Diagnostics

    @quiet
    def residuals(self, kind: str = "deviance", *, seed: int | None = 0) -> Any:
        """One of "deviance", "pearson", "response", "working" and "quantile"."""
        return rowwise.residuals(self._model, self._state.rows("residuals()"), kind, seed)

    @quiet
    def influence(self) -> Any:
        """Each row's `leverage`, `cooks_distance` and standardized deviance `std_resid`."""
        return rowwise.influence(self._state, self._state.rows("influence()"))

    @quiet
    def vif(self) -> Table:
        """Generalized variance inflation factors, by term."""
        from glmkit.inference import collinearity

        return collinearity.vif(self._state)

    @quiet
    def auc(self, data: Any = None, *, unseen: str = "error") -> float:
        """The area under the ROC curve."""
        return quality.auc(self._state.on(data, unseen))

    @quiet
    def calibration(self, data: Any = None, *, bins: int = 10, unseen: str = "error") -> Table:
        """Observed against predicted probability, in bins of equal size."""
        quality.require_binary(self._model, "calibration()")
        judged = self._state.on(data, unseen)
        return judged.table(
            quality.calibration(quality.Outcomes.of(judged), bins), judged.sample_notes
        )

    @quiet
    def lift(self, data: Any = None, *, bins: int = 10, unseen: str = "error") -> Table:
        """Actual and expected totals and rates, in bins of equal exposure by predicted rate."""
        quality.require_single(self._model, "lift()")
        judged = self._state.on(data, unseen)
        return judged.table(quality.lift(quality.Outcomes.of(judged), bins), judged.sample_notes)

    @quiet
    def actual_vs_expected(
        self, by: str, data: Any = None, *, bins: int = 10, unseen: str = "error"
    ) -> Table:
        """Actual and expected totals by any column of the data, in the model or not."""
        return self._state.table(quality.actual_vs_expected(self._state.on(data, unseen), by, bins))

    @quiet
    def check(self) -> Table:
        """Findings ranked by severity, each with its `evidence` and its `remedy`."""
        from glmkit.inference.check import check

        return check(self._state)

    def refit(self, formula: str | None = None, **changes: Any) -> "Fit":
        """The model again, with another formula, other `data` or other options.

        In the formula, "." stands for what was there before: ". ~ . + age".
        """
        refuse_unknown(changes, ["data", *Options.names()])
        data, options, spec = changes.pop("data", None), self._state.options, self._model.spec
        defaults: dict[str, Any] = {}
        if "family" in changes:
            defaults = {"link": None, "start": None}
        if formula is not None:
            defaults["start"] = None
        if data is None:
            roles = (*ROLES, *CLUSTERS)
            attached = [f"({r})" for r in roles if not isinstance(options.roles.get(r), str)]
            data = self._state.rows("refit() without data").source.supplied(attached)
        text = self.formula if formula is None else updated(spec.spelt_out(), formula)
        options = replace(options, **{**defaults, **changes})
        old_folds = self._state.options.roles.get("folds")
        frees_folds = old_folds not in (None, options.roles.get("folds"))
        if frees_folds and any(token.text == "." for token in tokenize(text)):
            text = updated(spec.spelt_out(), ". ~ .")  # or "." would take in the folds' labels
        arrays = spec.takes_arrays if formula is None else spec.takes_arrays and spec.array_columns
        return fit_formula(text, data, options, arrays)

    def _fit_again(self, formula: str, data: Any, options: Options) -> FitState:
        return fit_formula(formula, data, options)._state
