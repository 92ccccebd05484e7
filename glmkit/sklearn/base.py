"""What the regressor and the classifier share: a call of `glm`, and its predictions."""

from dataclasses import fields, replace
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import (
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from glmkit._util.arrays import Array, quiet
from glmkit.api import glm
from glmkit.data.frames import as_source
from glmkit.data.sources import Source
from glmkit.errors import DataError, GlmkitError, counted, joined, quote, require_choice
from glmkit.formula.terms import Expression
from glmkit.linalg.rows import MAIN
from glmkit.model.arrays import as_frame
from glmkit.model.finite import finite_model
from glmkit.model.model import Model
from glmkit.model.penalty import ElasticNet, as_penalty
from glmkit.model.predict import Query, predict
from glmkit.results.base import state_of
from glmkit.sklearn.inputs import as_weights, fold_labels, in_memory, sides

_FOLDS = "(folds)"


class BaseGLM(BaseEstimator):  # type: ignore[misc]
    def __init__(
        self,
        formula: str | None = None,
        family: Any = "gaussian",
        link: Any = None,
        penalty: Any = None,
        *,
        cv: Any = None,
        unseen: str = "error",
    ) -> None:
        self.formula = formula
        self.family = family
        self.link = link
        self.penalty = penalty
        self.cv = cv
        self.unseen = unseen

    def set_params(self, **params: Any) -> Self:
        """Set parameters. `penalty__strength` and its like set one argument of the penalty."""
        nested = [name for name in params if name.startswith("penalty__")]
        changes = {name.removeprefix("penalty__"): params.pop(name) for name in nested}
        super().set_params(**params)
        if changes:
            for name in changes:
                require_choice(
                    "argument of the penalty", name, [f.name for f in fields(ElasticNet)]
                )
            if (penalty := as_penalty(self.penalty)) is None:
                raise GlmkitError(f'{nested[0]} needs a penalty to change. Pass penalty="ridge".')
            self.penalty = replace(penalty, **changes)
        return self

    def _inputs(self, X: Any, y: Any, sample_weight: Any) -> tuple[Source, str, str, Array, Any]:
        """The predictors, the response's name, the formula, the response and the weights."""
        require_choice("unseen", self.unseen, ("error", "reference"))
        if self.formula is None:
            least = 1 if self.penalty is None else 2  # one row has no spread to standardise by
            X, y = validate_data(self, X, y, dtype=np.float64, ensure_min_samples=least)
            source, name, right = self._array_source(X), None, "."
        else:
            source, (name, right) = in_memory(X), sides(self.formula)
            if y is None and name in source.names:
                y = source.frame[name]
            elif y is None:
                raise DataError(
                    f"{type(self).__name__} requires y to be passed, but the target y is None. "
                    "Pass y, or name a column of X on the left of the formula."
                )
            y = column_or_1d(y, warn=True)
            check_consistent_length(source.frame.index, y)
            features = [column for column in source.names if column != name]
            self.n_features_in_ = len(features)
            self.__dict__.pop("feature_names_in_", None)
            if not isinstance(X, np.ndarray | list | tuple):
                self.feature_names_in_ = np.array(features, dtype=object)
        if name is None:
            name = "y"
            while name in source.names:
                name += "_"
        formula = f"{Expression.column(name).text} ~ {right}"
        return source, name, formula, y, as_weights(sample_weight, len(y))

    def _array_source(self, X: Array) -> Source:
        names = getattr(self, "feature_names_in_", None)
        return as_source(as_frame(X, None if names is None else list(names)))

    @quiet
    def _fit(self, formula: str, data: Any, family: Any, weights: Any) -> tuple[Array, Array]:
        """The slopes, with a row for each predictor of the mean, and the intercepts."""
        penalty = as_penalty(self.penalty)
        if penalty is not None and self.cv is not None:
            if isinstance(self.cv, Integral):
                penalty = replace(penalty, folds=int(self.cv))
            else:
                penalty = replace(penalty, folds=_FOLDS)
                data = data.assign(**{_FOLDS: fold_labels(self.cv, data)})
        self.fit_ = glm(
            formula, data, family, link=self.link, weights=weights, missing="raise", penalty=penalty
        )
        state = state_of(self.fit_)
        if state.model.is_separated and state.model.spec.is_mixed:
            infinite = joined(state.model.sections.columns_where(np.isinf(state.model.estimates)))
            raise DataError(
                f"The data is separated, so {infinite} cannot be given a finite estimate beside "
                "random effects or smooths. Pool levels, or write the factor f as (1 | f)."
            )
        if state.model.absorbed is not None:
            return self._with_absorbed(state.model)
        self._model = model = finite_model(state)
        estimates = np.nan_to_num(model.estimates, nan=0.0)
        rows = {section.part: section.rows for section in model.sections.each}
        table = np.array([estimates[s.rows] for s in model.sections.each if s.part == MAIN])
        if (part := model.mean_model.intercept_part) is not None:
            return table, -estimates[rows[part]]
        if model.spec.design.has_intercept:
            return table[:, 1:], table[:, 0]
        return table, np.zeros(len(table))

    def _with_absorbed(self, model: Model) -> tuple[Array, Array]:
        """The intercept is the average effect. Scorers cannot take the limit of an infinite one."""
        if separated := state_of(self.fit_).counts.separated:
            raise DataError(
                f"The data is separated: {counted(separated, 'row')} "
                "can be fitted only at infinity, as in an absorbed level with one class or only "
                "zeros. Pool levels, write the factor f as (1 | f), or use gk.glm."
            )
        self._model = model
        return np.nan_to_num(model.estimates, nan=0.0)[None], model.coef[:1]

    @quiet
    def _predict(self, X: Any, scale: str = "response") -> Array:
        check_is_fitted(self)
        if self.formula is None:
            source = self._array_source(validate_data(self, X, dtype=np.float64, reset=False))
        else:
            source = in_memory(X, list(getattr(self, "feature_names_in_", ())) or None)
        found = predict(self._model, source, Query(scale, unseen=self.unseen), lambda block: block)
        values = np.array(found, dtype=float)
        if (gaps := np.isnan(values).reshape(len(values), -1).any(axis=1)).any():
            raise DataError(
                f"X has a missing value (NaN) in row {quote(found.index[gaps.argmax()])}, so it "
                "has no prediction. Impute it in an earlier step, or write impute(x) or addNA(g) "
                "in a formula."
            )
        return values

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")
