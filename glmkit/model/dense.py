"""What the perceptron, the separator and `lad` share: a dense design, and no likelihood."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from glmkit._util import limits
from glmkit._util.arrays import Array
from glmkit.errors import GlmkitError, LimitError, refuse_unknown
from glmkit.likelihoods.means import MeanModel
from glmkit.linalg.basis import Basis
from glmkit.linalg.rows import MAIN
from glmkit.linalg.stack import Stack
from glmkit.model import explain
from glmkit.model.findings import Finding, announce
from glmkit.model.frame import ModelFrame, model_frame
from glmkit.model.model import Model
from glmkit.model.options import Options
from glmkit.model.state import FitState
from glmkit.solvers.rank import Rank, find_rank


def dense_rows(frame: ModelFrame, basis: Basis) -> tuple[Array, Array]:
    """The working columns and the response, whole."""
    if (cells := frame.counts.used * basis.rank) > limits.DENSE_CELLS:
        raise LimitError(
            f"This method needs the design in full, and its {cells:,} cells are past the limit of "
            f"{limits.DENSE_CELLS:,}. Use fewer rows or levels."
        )
    blocks = frame.rows.sum(lambda rows: [(basis.to_sparse(rows.matrices[MAIN]).toarray(), rows.y)])
    matrix, y = map(np.concatenate, zip(*blocks, strict=True))
    return matrix, y


@dataclass(frozen=True)
class Dense:
    frame: ModelFrame
    options: Options
    rank: Rank
    matrix: Array
    y: Array

    @classmethod
    def of(
        cls,
        formula: str,
        data: Any,
        rule: MeanModel,
        given: Mapping[str, Any],
        drop_aliased: bool = True,
    ) -> "Dense":
        refuse_unknown(
            given, ["reference", "missing", "env", *(["event"] if rule.takes_any_labels else [])]
        )
        options = Options(**given).owned()
        frame = model_frame(formula, data, rule, options)
        design = frame.spec.design
        if not frame.source.in_memory:
            raise GlmkitError(
                "Only gk.glm runs on Dask. Pass a sample: data.sample(frac=0.01).compute()."
            )
        if design.offsets or not design.names:
            raise GlmkitError(
                "This model needs at least one term, and takes no offset() or cbind()."
            )
        ones = np.ones(len(design.names))
        rank = Rank(design.basis, ones, ones, {}, np.diag(ones[:0]))
        if drop_aliased:
            rank = find_rank(
                frame.rows.map(lambda rows: (rows.matrices[MAIN], rows.ones())), design.basis
            )
        return cls(frame, options, rank, *dense_rows(frame, rank.basis))

    def state(
        self,
        method: str,
        coef: Array,
        statistics: dict[str, Any],
        *,
        covariance: Array | None = None,
        findings: Iterable[Finding] = (),
        status: str = "converged",
    ) -> FitState:
        """Of the fit with these working coefficients. It warns of the findings."""
        frame, stack = self.frame, Stack((MAIN,), {MAIN: self.rank.basis})
        df = frame.counts.nobs - len(coef)
        spread = np.zeros((0, 0)) if covariance is None else covariance
        aliases = {MAIN: self.rank.aliases}
        model = Model(
            frame.spec, frame.mean_model, stack, stack.to_design(coef), spread, aliases, df=df
        )
        findings = (*findings, *([explain.aliasing(model)] if model.aliased else []))
        announce(findings)
        kind = "none" if covariance is None else "kernel"
        return FitState(
            model,
            self.options,
            frame.counts,
            method,
            status,
            kind,
            len(coef),
            df,
            findings,
            statistics=statistics,
            frame=frame,
        )
