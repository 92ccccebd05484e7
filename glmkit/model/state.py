"""The one record of a fit's state, of which all inference is a function."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from glmkit._util.arrays import quiet
from glmkit.errors import GlmkitError, joined, require_choice
from glmkit.model.findings import Finding
from glmkit.model.frame import ModelFrame, RowCounts, bind
from glmkit.model.model import WHY_NO_ERRORS, Model
from glmkit.model.options import Options
from glmkit.model.penalty import PenaltyPath
from glmkit.model.roles import GROUPS
from glmkit.model.spec import UNSEEN
from glmkit.model.statistics import Statistics
from glmkit.solvers.solve import Solution
from glmkit.solvers.stopping import CONVERGED
from glmkit.tables.table import Table, noted

if TYPE_CHECKING:
    from glmkit.solvers.mixed import MixedSolution

# Diagnostics of a Dask fit use this many rows. In memory they use all.
SAMPLE_ROWS = 200_000


@dataclass(frozen=True)
class FitState:
    """A saved model holds all but the frame and the solutions."""

    model: Model
    options: Options
    counts: RowCounts
    #: "irls", a gradient method, "lad", "perceptron", "separator" or "soft_separator".
    method: str
    status: str
    #: "model", "HC0" to "HC3", "cluster", "survey", "kernel" or "none".
    covariance: str
    #: Everything that was estimated: the coefficients, and any dispersion or shape.
    n_params: float
    df_resid: float
    #: What every table must say.
    findings: tuple[Finding, ...] = ()
    #: The loss at the start and after each step.
    losses: tuple[float, ...] = ()
    #: With several ways of clustering, of the one that has the fewest.
    clusters: int | None = None
    #: How many levels each of the roles for clusters and strata has.
    design_counts: Mapping[str, int] = field(default_factory=dict)
    #: Of a penalised fit.
    path: PenaltyPath | None = None
    #: As far as they have been computed.
    statistics: dict[str, Any] = field(default_factory=dict)
    frame: ModelFrame | None = None
    solution: Solution | None = None
    #: With random effects or smooths: the peak itself. `solution` then takes the effects as given.
    marginal: "MixedSolution | None" = None

    @property
    def converged(self) -> bool:
        return self.status in CONVERGED

    @property
    def n_coef(self) -> int:
        """The coefficients in the table that are not aliased."""
        return len(self.model.shown) - (self.model.absorbed is not None)

    @property
    def has_errors(self) -> bool:
        return self.covariance != "none"

    @property
    def is_robust(self) -> bool:
        return self.has_errors and self.options.covariance != "model"

    @property
    def is_restricted(self) -> bool:
        """Whether it was fitted by REML."""
        spec = self.model.spec
        return spec.is_mixed and self.options.is_restricted(spec, self.model.likelihood)

    @property
    def settled_options(self) -> Options:
        """With the strength that cross-validation chose, so that no fit need choose it again."""
        return (
            self.options if self.path is None else replace(self.options, penalty=self.path.chosen)
        )

    def rows(self, purpose: str = "This") -> ModelFrame:
        """The fitted rows, or an error that says what needs them."""
        if self.frame is None:
            raise GlmkitError(
                f"{purpose} needs the fitted rows, which a saved model does not hold. "
                "Load it with gk.load(path, data=...)."
            )
        self.frame.source.require_unchanged()
        return self.frame

    def solved(self, purpose: str = "This") -> Solution:
        self.rows(purpose)
        assert self.solution is not None
        return self.solution

    def on(self, data: Any, unseen: str = "error") -> "FitState":
        """The same model, to be judged on other rows; on its own if `data` is None."""
        require_choice("unseen", unseen, UNSEEN)
        if data is None:
            return self
        spec = self.model.spec
        source = spec.source(data, spec.columns)
        roles = {role: name for role, name in spec.roles.items() if role not in GROUPS}
        for role in ("weights", "sampling_weights"):
            if roles.get(role) == f"({role})" and f"({role})" not in source.names:
                del roles[role]  # what would use them says so
        frame = bind(replace(spec, roles=roles, unseen=unseen), self.model.mean_model, source)
        return replace(self, counts=frame.counts, frame=frame, solution=None, marginal=None)

    @quiet
    def statistic(self, name: str) -> Any:
        if name in ("llf", "null_llf") and "sampling_weights" in self.model.spec.roles:
            self.statistics[name] = np.nan  # the weighted sum is not the likelihood of anything
        if name not in self.statistics:
            self.statistics[name] = getattr(self._statistics, name)()
        return self.statistics[name]

    @cached_property
    def _statistics(self) -> Statistics:
        return Statistics(self.model, self.rows(), self.solved())

    def information_criteria(self) -> tuple[float, float]:
        """AIC and BIC."""
        misfit = -2 * self.statistic("llf")
        return misfit + 2 * self.n_params, float(misfit + np.log(self.counts.nobs) * self.n_params)

    def history(self) -> pd.DataFrame:
        losses = np.array(self.losses)
        if self.model.spec.is_mixed:
            return pd.DataFrame({"criterion": losses}).rename_axis("iteration")
        if self.model.has_parts or self.model.family.shape_name:  # the loss differs by a constant
            losses += self.statistic("deviance") - losses[-1]
        return pd.DataFrame({"deviance": losses}).rename_axis("iteration")

    def steps(self) -> pd.DataFrame:
        """The coefficients at the start and after each update of a gradient method."""
        if not (trace := self.solved("steps").trace):
            raise GlmkitError(
                'Only method="gradient" and "sgd" keep the coefficients of each step. history has '
                "the deviances."
            )
        rounds, working = zip(*trace, strict=True)
        coef = self.model.sections.reported(self.model.stack.to_design(np.transpose(working)))
        index = pd.RangeIndex(len(trace), name="update")
        if self.method == "sgd":
            index = pd.MultiIndex.from_arrays([rounds, index], names=["epoch", "update"])
        return pd.DataFrame(coef.T, index, self.model.sections.index)

    @cached_property
    def at_hand(self) -> ModelFrame:
        """The fitted rows in memory: all of them, or a sample of a Dask frame."""
        frame = self.rows()
        return frame if frame.source.in_memory else frame.sample(SAMPLE_ROWS)

    @property
    def sample_notes(self) -> list[str]:
        used, whole = self.at_hand.counts.used, self.counts.used
        return [f"From a random sample of {used:,} of the {whole:,} rows."] if used < whole else []

    @property
    def errors_in_words(self) -> str:
        roles, counts = self.model.spec.roles, []
        for role, count in self.design_counts.items():
            what = "strata" if role == "strata" else "clusters"
            column = "" if roles[role] == f"({role})" else f" of {roles[role]}"
            counts.append(f"{count:,} {what}{column}")
        if self.covariance == "cluster":
            return f"cluster-robust, {joined(counts)}"
        if self.covariance == "survey":
            design = f"a survey of {' in '.join(counts)}" if counts else "a survey"
            return f"linearised for {design}, on {self.model.df:,.0f} degrees of freedom"
        words = {"model": "model-based", "kernel": "based on a kernel density estimate"}
        return words.get(self.covariance, f"robust ({self.covariance})")

    def table(
        self, frame: Any, notes: Iterable[str] = (), findings: Iterable[Finding] = (), **attrs: Any
    ) -> Table:
        """A result, with everything that every table of this fit must say."""
        notes = list(notes)
        if self.covariance not in ("model", "none"):
            notes.append(f"Standard errors: {self.errors_in_words}.")
        if self.path is not None:
            notes.append(f"Penalised by the {self.path.name}. {WHY_NO_ERRORS}")
        if self.model.response.is_classifier:
            attrs["outcome"] = self.model.describe({})
        return noted(frame, notes, map(str, (*self.findings, *findings)), **attrs)
