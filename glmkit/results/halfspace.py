"""Classifiers by the sign of ⟨a, x⟩: the perceptron, and the linear program."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from glmkit._util import limits, progress
from glmkit._util.arrays import Array, quiet
from glmkit.errors import DataError, require_choice, require_positive, require_seed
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
from glmkit.solvers.perceptron import longest_row, mistake_bound, perceptron_updates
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
    def mistake_bound(self) -> float:
        """(R·B)², which the updates cannot exceed. Infinite if the rows are not separable."""
        return self._of_the_rows("mistake_bound")

    @property
    def radius(self) -> float:
        """R, the length of the longest row of the design."""
        return self._of_the_rows("radius")

    @property
    def separator_norm(self) -> float:
        """B, the least ‖a‖ with y⟨a, x⟩ ≥ 1 on every row. The widest margin is 1/B."""
        return float(np.sqrt(self.mistake_bound) / (self.radius or np.nan))

    @property
    def steps(self) -> pd.DataFrame:
        """The weights at the start and after each update, with the row that caused it."""
        frame, arguments = self._state.rows("steps"), self._state.statistics["arguments"]
        signed = _signed(*dense_rows(frame, self._model.stack.bases[MAIN]))
        order = _order(len(signed), arguments.get("shuffle", False), arguments.get("seed", 0))
        most = min(self.n_updates, limits.KEPT_STEPS, limits.KEPT_COEFFICIENTS // signed.shape[1])
        mistakes = order[perceptron_updates(signed[order], most)[1]]
        changes = np.vstack([np.zeros(signed.shape[1]), signed[mistakes]])
        labels = frame.columns.sum(lambda columns: columns.index.tolist())
        rows = pd.Index([None, *(labels[at] for at in mistakes)], object, tupleize_cols=False)
        index = pd.MultiIndex.from_arrays([range(len(changes)), rows], names=["update", "row"])
        weights = arguments["learning_rate"] * changes.cumsum(axis=0)
        return pd.DataFrame(weights, index, self._model.sections.index)

    def summary(self) -> str:
        """The printed form, with R, B and the mistake bound."""
        self._work_out_bound()
        return super().summary()

    def _repr_html_(self) -> str:
        self._work_out_bound()
        return super()._repr_html_()

    def report(self, path: Any, **options: Any) -> None:
        """Write one self-contained HTML file. It takes the options of every model's report."""
        self._work_out_bound()
        super().report(path, **options)

    def save(self, path: Any) -> None:
        """Write the model as versioned JSON, with its mistake bound."""
        self._work_out_bound()  # which cannot be done later, without the rows
        super().save(path)

    @quiet
    def _work_out_bound(self) -> None:
        statistics = self._state.statistics
        if "radius" not in statistics and self._state.frame is not None:
            signed = _signed(*dense_rows(self._state.rows(), self._model.stack.bases[MAIN]))
            statistics |= {"mistake_bound": mistake_bound(signed), "radius": longest_row(signed)}

    def _of_the_rows(self, name: str) -> float:
        if name not in self._state.statistics:
            self._state.rows(name)
            self._work_out_bound()
        return float(self._state.statistics[name])

    def _fit_again(self, formula: str, data: Any, options: Options) -> FitState:
        arguments = self._state.statistics.get("arguments", {})
        return perceptron(formula, data, **arguments, **options.changed())._state


def _label(model: Model, scores: pd.Series) -> pd.Series:
    return most_likely(model, 0.5 + np.sign(scores) / 2)


def _signed(matrix: Array, y: Array) -> Array:
    return np.asarray(matrix * (2 * y - 1)[:, None])


def _order(count: int, shuffle: bool, seed: int) -> Array:
    return np.random.default_rng(seed).permutation(count) if shuffle else np.arange(count)


def _training_error(dense: Dense, coef: Array) -> dict[str, Any]:
    return {"training_error": float(np.mean((dense.matrix @ coef >= 0) != dense.y))}


@quiet
def perceptron(
    formula: str,
    data: Any,
    *,
    learning_rate: float = 1.0,
    max_updates: int = 200_000,
    shuffle: bool = False,
    seed: int = 0,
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
    shuffle : bool
        Whether to put the rows in a random order first, which `seed` draws.
    seed : int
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
    require_choice("shuffle", shuffle, (False, True))
    require_seed(seed)
    dense = Dense.of(formula, data, SignRule(Logit()), options, drop_aliased=False)
    signed = _signed(dense.matrix, dense.y)
    if shuffle:
        signed = signed[_order(len(signed), shuffle, seed or 0)]
    with progress.showing("Perceptron"):
        weights, mistakes, separated = perceptron_updates(signed, max_updates)
    count = len(mistakes)
    statistics = {"n_updates": count, **_training_error(dense, weights)}
    statistics["arguments"] = {
        "learning_rate": float(learning_rate),
        "max_updates": int(max_updates),
        "shuffle": shuffle,
        "seed": int(seed or 0),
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
