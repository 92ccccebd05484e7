from collections.abc import Iterator

import numpy as np

from glmkit._util.arrays import Array
from glmkit.families.binomial import Binomial
from glmkit.families.support import Violation


class Bernoulli(Binomial):
    """One yes-or-no outcome per row: p(y) = μ^y·(1 − μ)^(1 − y)."""

    name = "bernoulli"
    takes_trials = False

    def log_b(self, y: Array, dispersion: float | Array = 1.0) -> Array:
        return np.zeros_like(y, dtype=float)

    def violations(self, y: Array, trials: Array | None) -> Iterator[Violation]:
        yield Violation(
            (y != 0) & (y != 1),
            "a yes-or-no response is 0 or 1",
            'name the event of two other values with event=; for counts, use family="binomial"',
        )
