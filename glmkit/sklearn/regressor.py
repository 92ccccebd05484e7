"""The estimator of a number."""

from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils.validation import check_array

from glmkit._util.arrays import Array
from glmkit.errors import GlmkitError
from glmkit.families import Poisson, QuasiPoisson, as_family
from glmkit.families.support import fractional
from glmkit.sklearn.base import BaseGLM
from glmkit.sklearn.inputs import with_response


class GLMRegressor(RegressorMixin, BaseGLM):  # type: ignore[misc]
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
        slopes, intercepts = self._fit(formula, with_response(source, name, y), family, weights)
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
