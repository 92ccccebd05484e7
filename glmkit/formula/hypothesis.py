"""Linear hypotheses written as text, such as "x1 = x2", parsed by patsy."""

from collections.abc import Sequence

import numpy as np
import patsy

from glmkit._util import limits
from glmkit._util.arrays import Array
from glmkit.errors import FormulaError, listing


def parse_hypothesis(hypothesis: str | Sequence[str], names: Sequence[str]) -> tuple[Array, Array]:
    """The matrix L and the constants c of L·coefficients = c."""
    text = hypothesis if isinstance(hypothesis, str) else ", ".join(hypothesis)
    try:
        if len(text) > limits.FORMULA_LENGTH:
            raise RecursionError
        constraint = patsy.DesignInfo(list(names)).linear_constraint(text)
    except (patsy.PatsyError, RecursionError, ValueError) as error:
        reason = "it is too long" if isinstance(error, RecursionError) else error
        raise FormulaError(
            f"Cannot read the hypothesis: {reason}\nThe coefficients are {listing(names, 20)}."
        ) from None
    return np.asarray(constraint.coefs), np.asarray(constraint.constants).ravel()
