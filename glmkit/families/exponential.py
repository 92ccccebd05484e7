import numpy as np

from glmkit._util.arrays import Array
from glmkit.families.gamma import Gamma


class Exponential(Gamma):
    """Waiting times: p(y) = exp(−y/μ) / μ, the Gamma with φ = 1."""

    name = "exponential"
    estimates_dispersion = False
    title = "exponential"

    def log_b(self, y: Array, dispersion: float | Array = 1.0) -> Array:
        return np.zeros_like(y, dtype=float)
