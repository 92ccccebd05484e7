"""Estimators for scikit-learn's pipelines, searches and calibration."""

try:
    from sklearn.utils.validation import validate_data as _  # noqa: F401  (new in 1.6)
except ImportError as error:
    raise ImportError(
        "glmkit.sklearn needs scikit-learn 1.6 or later, from glmkit's 'sklearn' extra: "
        "pip install 'glmkit[sklearn]'"
    ) from error

from glmkit.sklearn.classifier import GLMClassifier
from glmkit.sklearn.regressor import GLMRegressor

__all__ = ["GLMClassifier", "GLMRegressor"]
