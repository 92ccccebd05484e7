"""What inference needs of a fit."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from glmkit._util.arrays import Array
from glmkit.errors import GlmkitError
from glmkit.model.frame import ModelFrame, bind
from glmkit.model.model import Model
from glmkit.model.options import Options
from glmkit.model.statistics import LAZY, Facts
from glmkit.model.training import Training
from glmkit.tables.table import Table, noted

# Diagnostics of a Dask fit use this many rows. In memory they use all.
SAMPLE_ROWS = 200_000


@dataclass(frozen=True)
class Subject:
    model: Model
    facts: Facts
    #: None for a model that was loaded without its rows.
    dataset: ModelFrame | None
    training: Training | None = None
    #: The options of the call, where there is no training to hold them.
    call: Options | None = None

    def rows(self, purpose: str) -> ModelFrame:
        if self.dataset is None:
            raise GlmkitError(
                f"{purpose} needs the fitted rows, which a saved model does not hold. "
                "Load it with gk.load(path, data=...)."
            )
        return self.dataset

    def solved(self, purpose: str) -> Training:
        self.rows(purpose)
        assert self.training is not None
        return self.training

    def on(self, data: Any) -> "Subject":
        """The same model, to be judged on other rows."""
        spec = self.model.spec
        unneeded = {"cluster"} | (
            {"weights"} if spec.roles.get("weights") == "(weights)" else set()
        )
        roles = {role: name for role, name in spec.roles.items() if role not in unneeded}
        dataset = bind(replace(spec, roles=roles), self.model.family, data)
        return Subject(self.model, replace(self.facts, counts=dataset.counts), dataset)

    def options(self) -> Options:
        options = self.call if self.training is None else self.training.options
        return options or Options()

    def history(self) -> pd.DataFrame:
        losses = np.array(self.facts.history)
        if self.model.family._shape_name:  # there, the loss is the deviance up to a constant
            losses += self.statistic("deviance") - losses[-1]
        return pd.DataFrame({"deviance": losses}).rename_axis("iteration")

    def statistic(self, name: str) -> Any:
        if name not in self.facts.computed:
            self.facts.computed[name] = LAZY[name](self.solved(name))
        return self.facts.computed[name]

    def information_criteria(self) -> tuple[float, float]:
        """AIC and BIC."""
        misfit, count = -2 * self.statistic("llf"), self.facts.n_params
        return misfit + 2 * count, float(misfit + np.log(self.facts.counts.nobs) * count)

    @cached_property
    def inverse_information(self) -> Array:
        """Of the working coefficients, at a dispersion of 1, whatever covariance is reported."""
        if self.facts.covariance == "model" and self.model.dispersion == 1:
            return self.model.covariance
        size = self.facts.n_coef
        return self.solved("Leverage").solution.inverse_information()[:size, :size]

    @cached_property
    def at_hand(self) -> ModelFrame:
        """The fitted rows in memory: all of them, or a sample of a Dask frame."""
        dataset = self.rows("This")
        return dataset if dataset.table.in_memory else dataset.sample(SAMPLE_ROWS)

    @property
    def sample_notes(self) -> list[str]:
        used, whole = self.at_hand.counts.used, self.facts.counts.used
        return [f"From a random sample of {used:,} of the {whole:,} rows."] * (used < whole)

    @property
    def errors_in_words(self) -> str:
        kind = self.facts.covariance
        if kind == "cluster":
            column = self.model.spec.roles["cluster"].strip("()")
            return f"cluster-robust, {self.facts.clusters:,} clusters of {column}"
        return {"model": "model-based", "kernel": "based on a kernel density estimate"}.get(
            kind, f"robust ({kind})"
        )

    def table(self, frame: Any, notes: Iterable[str] = (), **attrs: Any) -> Table:
        """A result, with everything that every table of this fit must say."""
        robust = [f"Standard errors: {self.errors_in_words}."] * (
            self.facts.covariance not in ("model", "none")
        )
        return noted(frame, [*notes, *robust], self.facts.notes.values(), **attrs)
