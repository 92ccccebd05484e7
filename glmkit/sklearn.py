"""Estimators for scikit-learn's pipelines, searches and calibration."""

from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd

from glmkit._util.arrays import Array, quiet
from glmkit.api import glm
from glmkit.data.frames import as_source
from glmkit.data.sources import Source
from glmkit.errors import DataError, GlmkitError, listing, quote, require_choice
from glmkit.families import Poisson, QuasiPoisson, as_family
from glmkit.families.support import ResponseKind, fractional
from glmkit.formula.expression import Name
from glmkit.formula.terms import Expression
from glmkit.formula.tokens import tokenize
from glmkit.linalg.rows import MAIN
from glmkit.model.arrays import as_frame
from glmkit.model.finite import finite_model
from glmkit.model.penalty import as_penalty
from glmkit.model.predict import Query, predict
from glmkit.results.base import state_of

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.model_selection import check_cv
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import (
        check_array,
        check_consistent_length,
        check_is_fitted,
        column_or_1d,
        validate_data,
    )
except ImportError as error:
    raise ImportError(
        "glmkit.sklearn needs scikit-learn 1.6 or later, from glmkit's 'sklearn' extra: "
        "pip install 'glmkit[sklearn]'"
    ) from error

__all__ = ["GLMClassifier", "GLMRegressor"]

_FOLDS = "(folds)"
_TWO_CLASSES = (ResponseKind.BINARY,)
_ANY_CLASSES = (ResponseKind.CLASSES, ResponseKind.ORDERED)


class _GLM(BaseEstimator):  # type: ignore[misc]
    formula: str | None
    family: Any
    link: Any
    penalty: Any
    cv: Any
    unseen: str

    def _inputs(self, X: Any, y: Any, sample_weight: Any) -> tuple[Source, str, str, Array, Any]:
        """The predictors, the response's name, the formula, the response and the weights."""
        require_choice("unseen", self.unseen, ("error", "reference"))
        if self.formula is None:
            least = 1 if self.penalty is None else 2  # one row has no spread to standardise by
            X, y = validate_data(self, X, y, dtype=np.float64, ensure_min_samples=least)
            source, name, right = self._array_source(X), None, "."
        else:
            source, (name, right) = _in_memory(X), _sides(self.formula)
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
        return source, name, formula, y, _weights(sample_weight, len(y))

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
                data = data.assign(**{_FOLDS: _fold_labels(self.cv, data)})
        self.fit_ = glm(
            formula, data, family, link=self.link, weights=weights, missing="raise", penalty=penalty
        )
        self._model = model = finite_model(state_of(self.fit_))
        estimates = np.nan_to_num(model.estimates, nan=0.0)
        rows = {section.part: section.rows for section in model.sections.each}
        table = np.array([estimates[s.rows] for s in model.sections.each if s.part == MAIN])
        if (part := model.mean_model.intercept_part) is not None:
            return table, -estimates[rows[part]]
        if model.spec.design.has_intercept:
            return table[:, 1:], table[:, 0]
        return table, np.zeros(len(table))

    @quiet
    def _predict(self, X: Any, scale: str = "response") -> Array:
        check_is_fitted(self)
        if self.formula is None:
            source = self._array_source(validate_data(self, X, dtype=np.float64, reset=False))
        else:
            source = _in_memory(X, list(getattr(self, "feature_names_in_", ())) or None)
        found = predict(self._model, source, Query(scale, unseen=self.unseen), lambda block: block)
        values = np.array(found, dtype=float)
        if (gaps := np.isnan(values).reshape(len(values), -1).any(axis=1)).any():
            raise DataError(
                f"X has a missing value (NaN) in row {quote(found.index[gaps.argmax()])}, so it "
                "has no prediction. Impute it in an earlier step."
            )
        return values

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")


def _in_memory(X: Any, names: list[str] | None = None) -> Source:
    source = as_source(as_frame(X, names))
    if not source.in_memory:
        raise DataError("scikit-learn's estimators take rows in memory. For Dask, use gk.glm.")
    return source


def _with_response(source: Source, name: str, y: Any) -> pd.DataFrame:
    """By position, in place of any column of that name. X itself is left alone."""
    frame = source.frame[[column for column in dict.fromkeys(source.names) if column != name]]
    return pd.concat([frame, pd.Series(y, frame.index, name=name, copy=True)], axis=1)


def _sides(formula: str) -> tuple[str | None, str]:
    """The name on the left, if there is one, and the right side."""
    if not isinstance(formula, str):
        raise GlmkitError(f'formula must be text such as "~ age + sex", not {quote(formula)}.')
    tilde = next((token.start for token in tokenize(formula) if token.text == "~"), -1)
    left, right = formula[: max(tilde, 0)].strip(), formula[tilde + 1 :].strip()
    if not left:
        return None, right
    if not isinstance(node := Expression.parse(left).node, Name):
        raise GlmkitError(
            f"The left side of the formula can only name y, but it is {left}. scikit-learn scores "
            "predictions against y as given, so transform y first, or choose a link."
        )
    return node.name, right


def _fold_labels(cv: Any, data: pd.DataFrame) -> Array:
    """The split that holds out each row. The response is the last column."""
    labels, times_held = np.zeros((2, len(data)), dtype=int)
    is_complement = True
    for at, (train, test) in enumerate(check_cv(cv).split(data, data.iloc[:, -1].to_numpy())):
        labels[test] = at
        times_held[test] += 1
        is_complement &= len(train) + len(test) == len(data)
    if not is_complement or (times_held != 1).any():
        raise GlmkitError(
            "cv must hold out each row exactly once, and train on all the others, as KFold does. "
            "For other splits, search over the penalty with GridSearchCV."
        )
    return labels


def _weights(sample_weight: Any, count: int) -> Array | None:
    if sample_weight is None:
        return None
    if np.isscalar(sample_weight):
        sample_weight = np.full(count, sample_weight)
    weights = check_array(sample_weight, ensure_2d=False, dtype=float, input_name="sample_weight")
    if weights.shape != (count,):
        raise DataError(f"sample_weight has shape {weights.shape}, but X has {count:,} rows.")
    if not weights.any():
        raise DataError("Every sample_weight is zero, so no rows are left to fit.")
    return np.asarray(weights)


class GLMRegressor(RegressorMixin, _GLM):  # type: ignore[misc]
    """A generalized linear model of a number.

    Parameters
    ----------
    formula : str, optional
        Such as "~ ns(age, 3) + region", for a frame. Without one, each column of X is a number
        with a slope.
    family : str or ExponentialFamily
    link : str or Link, optional
    penalty : str or ElasticNet, optional
    cv : int, splitter or iterable of splits, optional
        The folds that choose a penalty's strength, in place of its own.
    unseen : {"error", "reference"}
        What to do with a level that the fitted rows did not have.

    Attributes
    ----------
    coef_ : array
        A slope for each column of the design. It is 0 if aliased, and finite under separation.
    intercept_ : float
    fit_ : Fit
        The whole fit, with its table, diagnostics and report.

    Examples
    --------
    >>> model = GLMRegressor(family="poisson").fit([[0], [1], [2]], [3, 6, 12])
    >>> model.predict([[3]]).round(3).tolist()
    [24.0]
    """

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

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the model. `y` may be left out if the formula's left side names a column of X."""
        family = as_family(self.family)
        if family.response_kind.is_vector:
            raise GlmkitError(
                f"The {family.title} family predicts several columns. Use GLMClassifier or gk.glm."
            )
        source, name, formula, y, weights = self._inputs(X, y, sample_weight)
        y = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
        # scikit-learn models rates as Poisson. The estimates are the same, but not the likelihood.
        if type(family) is Poisson and fractional(y).any():
            family = QuasiPoisson()
        slopes, intercepts = self._fit(formula, _with_response(source, name, y), family, weights)
        self.coef_, self.intercept_ = slopes[0], float(intercepts[0])
        return self

    def predict(self, X: Any) -> Array:
        """The mean of each row."""
        return self._predict(X)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        try:
            tags.target_tags.positive_only = as_family(self.family).mean_range[0] >= 0
        except GlmkitError:  # fit() says what is wrong with the family
            return tags
        return tags


class GLMClassifier(ClassifierMixin, _GLM):  # type: ignore[misc]
    """A generalized linear model of a class: logistic for two, and softmax for more.

    Parameters
    ----------
    formula : str, optional
        Such as "~ ns(age, 3) + region", for a frame. Without one, each column of X is a number
        with a slope.
    family : str or ExponentialFamily, optional
        By default "bernoulli" or "multinomial". "ordinal" takes the classes in sorted order, or
        in that of an ordered category.
    link : str or Link, optional
    penalty : str or ElasticNet, optional
    cv : int, splitter or iterable of splits, optional
        The folds that choose a penalty's strength, in place of its own.
    unseen : {"error", "reference"}
        What to do with a level that the fitted rows did not have.

    Attributes
    ----------
    classes_ : array
    coef_ : array
        One row of slopes, or for softmax a row for each class. A slope is 0 if aliased, and
        finite under separation.
    intercept_ : array
        One for each row of `coef_`. For "ordinal", minus each threshold.
    fit_ : Fit
        The whole fit, with its table, diagnostics and report.

    Examples
    --------
    >>> model = GLMClassifier().fit([[0], [0], [0], [1], [1], [1]], list("aababb"))
    >>> model.predict_proba([[1]]).round(3).tolist(), model.predict([[1]]).tolist()
    ([[0.333, 0.667]], ['b'])
    """

    def __init__(
        self,
        formula: str | None = None,
        family: Any = None,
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

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the model. `y` may be left out if the formula's left side names a column of X."""
        given = y
        source, name, formula, y, weights = self._inputs(X, y, sample_weight)
        check_classification_targets(y)
        classes = np.unique(y if weights is None else y[weights != 0])
        if len(classes) < 2:
            raise DataError(f"y has only one class, {listing(classes)}. There is nothing to model.")
        default = "bernoulli" if len(classes) == 2 else "multinomial"
        family = as_family(default if self.family is None else self.family)
        if family.response_kind not in (*_TWO_CLASSES, *_ANY_CLASSES):
            raise GlmkitError(f"The {family.title} family has no classes. Use GLMRegressor.")
        if family.response_kind in _TWO_CLASSES and len(classes) > 2:
            raise DataError(
                f"Only binary classification is supported by the {family.title} family, but y has "
                f"the classes {listing(classes)}. Leave family out."
            )
        order = pd.Index(classes)
        dtype = getattr(source.frame[name] if given is None else given, "dtype", None)
        if family.response_kind is ResponseKind.ORDERED and getattr(dtype, "ordered", False):
            order = dtype.categories[dtype.categories.isin(classes)]  # type: ignore[union-attr]
        # A class that only weightless rows have is never read.
        labels = pd.Categorical.from_codes(order.get_indexer(y).clip(0), order, ordered=True)
        slopes, intercepts = self._fit(
            formula, _with_response(source, name, labels), family, weights
        )
        if self._model.mean_model.by_class:
            slopes, intercepts = (_for_softmax(v, len(classes)) for v in (slopes, intercepts))
        self._places = order.get_indexer(classes)
        self.classes_, self.coef_, self.intercept_ = classes, slopes, intercepts
        return self

    def predict_proba(self, X: Any) -> Array:
        """A column for each of `classes_`."""
        chances = self._predict(X)
        if chances.ndim == 1:
            return np.column_stack([1 - chances, chances])
        return chances[:, self._places]

    def decision_function(self, X: Any) -> Array:
        """For two classes, a score that is positive for the second; else a column for each."""
        check_is_fitted(self)
        model = self._model
        if not model.response.is_vector:
            return np.asarray(self._predict(X, "link") - model.link(np.array(0.5)))
        if model.mean_model.by_class:
            scores = _for_softmax(self._predict(X, "link").T, len(self.classes_)).T
            return scores[:, 0] if len(self.classes_) == 2 else scores
        scores = np.log(np.maximum(self.predict_proba(X), np.finfo(float).tiny))
        return np.asarray(scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores)

    def predict(self, X: Any) -> Array:
        """The likeliest class of each row."""
        scores = self.decision_function(X)
        best = (scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(axis=1)
        return np.asarray(self.classes_[best])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        try:
            kind = as_family(self.family or "multinomial").response_kind
        except GlmkitError:  # fit() says what is wrong with the family
            return tags
        tags.classifier_tags.multi_class = kind not in _TWO_CLASSES
        return tags


def _for_softmax(values: Array, classes: int) -> Array:
    """A row for every class, with 0 for a reference; or for two, the second less the first."""
    if len(values) < classes:
        values = np.concatenate([np.zeros_like(values[:1]), values])
    return np.diff(values, axis=0) if classes == 2 else values
