"""Classifiers by the sign of ⟨a, x⟩: the perceptron, and the linear program."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from glmkit._util import progress
from glmkit._util.arrays import Array, quiet
from glmkit.errors import DataError, require_choice, require_positive
from glmkit.families.bernoulli import Bernoulli
from glmkit.linear import updates
from glmkit.linear.common import Dense, dense_rows
from glmkit.model.model import Model
from glmkit.model.predict import Query, most_likely
from glmkit.results.base import Predictor
from glmkit.solvers.programs import least_kinked_loss, separating_direction
from glmkit.tables.table import Table


class Halfspace(Predictor):
    """A rule that gives the event where ⟨a, x⟩ ≥ 0. It has no probabilities or standard errors."""

    _losses = ("zero_one", "logistic")

    @property
    def event(self) -> Any:
        """The label on the positive side."""
        return self._model.spec.response.classes[1]

    def table(self) -> Table:
        frame = pd.DataFrame({"estimate": self._model.estimates}, self._model.index)
        return self._subject.table(
            frame, ["A halfspace has no likelihood, and so no standard errors."]
        )

    def predict(self, data: Any = None, scale: str = "response", *, unseen: str = "error") -> Any:
        """The user's own labels; or ⟨a, x⟩, with scale="link"."""
        require_choice("scale", scale, ("response", "link"))
        query = Query("link", unseen=unseen)
        return (
            self._predict(data, query)
            if scale == "link"
            else self._predict(data, query, partial(_label, self._model))
        )

    def predict_class(self, data: Any = None, *, unseen: str = "error") -> Any:
        return self.predict(data, unseen=unseen)


class Perceptron(Halfspace):
    @property
    def n_updates(self) -> int:
        return int(self._facts.computed["n_updates"])

    @property
    @quiet
    def mistake_bound(self) -> float:
        """(R·B)², which the updates cannot exceed. Infinite if the rows are not separable."""
        if "mistake_bound" not in self._facts.computed:
            rows = dense_rows(self._subject.rows("mistake_bound"), self._model.basis)
            self._facts.computed["mistake_bound"] = updates.mistake_bound(_signed(*rows))
        return float(self._facts.computed["mistake_bound"])

    def save(self, path: Any) -> None:
        _ = self.mistake_bound  # it cannot be worked out later, without the rows
        super().save(path)


def _label(model: Model, scores: pd.Series) -> pd.Series:
    return most_likely(model, 0.5 + np.sign(scores) / 2)


def _signed(matrix: Array, y: Array) -> Array:
    return np.asarray(matrix * (2 * y - 1)[:, None])


def _training_error(dense: Dense, coef: Array) -> dict[str, Any]:
    return {"training_error": float(np.mean((dense.matrix @ coef >= 0) != dense.y))}


@quiet
def perceptron(
    formula: str,
    data: Any,
    *,
    learning_rate: float = 1.0,
    max_updates: int = 200_000,
    **options: Any,
) -> Perceptron:
    """Rosenblatt's perceptron: from a = 0, add y·x for each row, in order, that has y⟨a, x⟩ ≤ 0.

    Parameters
    ----------
    formula : str
        The response has two labels. "- 1" leaves out the intercept.
    data : frame, mapping or path
    learning_rate : float
        From a start at 0, it scales the weights and changes nothing else.
    max_updates : int
        At this cap it warns, and keeps the best weights that it met.
    **options
        `event`, `reference`, `missing` and `env`, as in `glm`.

    Examples
    --------
    >>> import glmkit as gk
    >>> iris = gk.datasets.load("iris").query("species != 'virginica'")
    >>> fit = gk.perceptron("species ~ petal_length + petal_width", iris)
    >>> fit.converged and fit.n_updates <= fit.mistake_bound
    True
    """
    require_positive("learning_rate", learning_rate)
    require_positive("max_updates", max_updates, whole=True)
    dense = Dense.of(formula, data, Bernoulli(), options, drop_aliased=False)
    with progress.showing("Perceptron"):
        weights, count, separated = updates.run(_signed(dense.matrix, dense.y), max_updates)
    computed = {"n_updates": count, **_training_error(dense, weights)}
    computed["arguments"] = {"learning_rate": float(learning_rate), "max_updates": int(max_updates)}
    shortfall = (
        None
        if separated
        else (
            f"The perceptron did not converge in {count:,} updates: the classes are not "
            "separable, or only narrowly. It keeps its best weights, which get "
            f"{computed['training_error']:.1%} of the rows wrong. Raise max_updates, or use "
            "gk.linear_separator(soft=True) or gk.glm."
        )
    )
    return Perceptron(
        dense.subject("perceptron", learning_rate * weights, computed, shortfall=shortfall)
    )


@quiet
def linear_separator(formula: str, data: Any, *, soft: bool = False, **options: Any) -> Halfspace:
    """Solve the linear program y⟨a, x⟩ ≥ 1 for every row.

    Parameters
    ----------
    formula : str
    data : frame, mapping or path
    soft : bool
        Minimise the sum of the violations, where otherwise any violation is an error.
    **options
        `event`, `reference`, `missing` and `env`, as in `glm`.

    Examples
    --------
    >>> import glmkit as gk
    >>> iris = gk.datasets.load("iris").query("species != 'virginica'")
    >>> gk.linear_separator("species ~ sepal_length + sepal_width", iris).loss("zero_one")
    0.0
    """
    require_choice("soft", soft, (False, True))
    dense = Dense.of(formula, data, Bernoulli(), options)
    signed = _signed(dense.matrix, dense.y) / dense.sizes
    coef = separating_direction(sparse.csr_array(signed), all_or_none=True)
    if coef is not None:
        coef = coef / (signed @ coef).min()
    elif soft:
        coef = least_kinked_loss(signed, np.ones(len(signed)), over=0)
    else:
        raise DataError(
            f"The two classes of {dense.dataset.spec.response.name!r} are not linearly separable "
            "by these terms. Pass soft=True to minimise the violations, or use gk.glm."
        )
    coef = coef / dense.sizes
    computed = {**_training_error(dense, coef), "arguments": {"soft": soft}}
    return Halfspace(dense.subject("soft_separator" if soft else "separator", coef, computed))
