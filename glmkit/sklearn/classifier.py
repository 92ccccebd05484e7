"""The estimator of a class."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from glmkit._util.arrays import Array
from glmkit.errors import DataError, GlmkitError, listing
from glmkit.families import as_family
from glmkit.families.support import ResponseKind
from glmkit.sklearn.base import BaseGLM
from glmkit.sklearn.inputs import with_response

_TWO_CLASSES = (ResponseKind.BINARY,)
_ANY_CLASSES = (ResponseKind.CLASSES, ResponseKind.ORDERED)


class GLMClassifier(ClassifierMixin, BaseGLM):  # type: ignore[misc]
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
        super().__init__(formula, family, link, penalty, cv=cv, unseen=unseen)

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
            formula, with_response(source, name, labels), family, weights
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
