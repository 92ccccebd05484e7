"""Classifiers by the sign of ⟨a, x⟩: the perceptron, and the linear program."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from glmkit._util import progress
from glmkit._util.arrays import Array, quiet
from glmkit.errors import DataError, require_choice, require_positive
from glmkit.likelihoods.means import SignRule
from glmkit.linalg.rows import MAIN
from glmkit.links import Logit
from glmkit.model.dense import Dense, dense_rows
from glmkit.model.findings import Finding
from glmkit.model.model import Model
from glmkit.model.options import Options
from glmkit.model.predict import Query, most_likely, require_threshold
from glmkit.model.state import FitState
from glmkit.results.base import Results
from glmkit.solvers.linear_programs import least_kinked_loss, separating_direction
from glmkit.solvers.perceptron import mistake_bound, perceptron_updates
from glmkit.tables.table import Table


class Halfspace(Results):
    """A rule that gives the event where ⟨a, x⟩ ≥ 0. It has no probabilities or standard errors."""

    _losses = ("zero_one", "logistic")

    @property
    def event(self) -> Any:
        """The label on the positive side."""
        return self._model.response.event

    def table(self) -> Table:
        """The weights."""
        frame = pd.DataFrame({"estimate": self._model.estimates}, self._model.sections.index)
        return self._state.table(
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

    def predict_class(
        self, data: Any = None, *, threshold: float | None = None, unseen: str = "error"
    ) -> Any:
        """The same as `predict`. A `threshold` is refused, since there are no probabilities."""
        if threshold is not None:
            require_threshold(self._model, threshold)
        return self.predict(data, unseen=unseen)

    def _fit_again(self, formula: str, data: Any, options: Options) -> FitState:
        soft = self._state.method == "soft_separator"
        return linear_separator(formula, data, soft=soft, **options.changed())._state


class Perceptron(Halfspace):
    """A halfspace found by `perceptron`."""

    @property
    def n_updates(self) -> int:
        """How many mistakes it corrected."""
        return int(self._state.statistics["n_updates"])

    @property
    @quiet
    def mistake_bound(self) -> float:
        """(R·B)², which the updates cannot exceed. Infinite if the rows are not separable."""
        if "mistake_bound" not in self._state.statistics:
            rows = dense_rows(self._state.rows("mistake_bound"), self._model.stack.bases[MAIN])
            self._state.statistics["mistake_bound"] = mistake_bound(_signed(*rows))
        return float(self._state.statistics["mistake_bound"])

    def save(self, path: Any) -> None:
        """Write the model as versioned JSON, with its mistake bound."""
        _ = self.mistake_bound  # it cannot be worked out later, without the rows
        super().save(path)

    def _fit_again(self, formula: str, data: Any, options: Options) -> FitState:
        arguments = self._state.statistics.get("arguments", {})
        return perceptron(formula, data, **arguments, **options.changed())._state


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
    dense = Dense.of(formula, data, SignRule(Logit()), options, drop_aliased=False)
    with progress.showing("Perceptron"):
        weights, count, separated = perceptron_updates(_signed(dense.matrix, dense.y), max_updates)
    statistics = {"n_updates": count, **_training_error(dense, weights)}
    statistics["arguments"] = {
        "learning_rate": float(learning_rate),
        "max_updates": int(max_updates),
    }
    findings = []
    if not separated:
        evidence = (
            f"The perceptron did not converge in {count:,} updates: the classes are not separable, "
            "or only narrowly. It keeps its best weights, which get "
            f"{statistics['training_error']:.1%} of the rows wrong."
        )
        remedy = "Raise max_updates, or use gk.linear_separator(soft=True) or gk.glm."
        findings.append(Finding("no convergence", "serious", evidence, remedy))
    status = "converged" if separated else "max_iter"
    return Perceptron(
        dense.state(
            "perceptron", learning_rate * weights, statistics, findings=findings, status=status
        )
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
    dense = Dense.of(formula, data, SignRule(Logit()), options)
    signed = _signed(dense.matrix, dense.y) / dense.rank.sizes
    coef = separating_direction(sparse.csr_array(signed), all_or_none=True)
    if coef is not None:
        coef = coef / (signed @ coef).min()
    elif soft:
        coef = least_kinked_loss(signed, np.ones(len(signed)), over=0)
    else:
        raise DataError(
            f"The two classes of {dense.frame.spec.response.name!r} are not linearly separable "
            "by these terms. Pass soft=True to minimise the violations, or use gk.glm."
        )
    coef = coef / dense.rank.sizes
    statistics = {**_training_error(dense, coef), "arguments": {"soft": soft}}
    return Halfspace(dense.state("soft_separator" if soft else "separator", coef, statistics))
