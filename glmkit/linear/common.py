"""What the perceptron, the separator and `lad` share: a dense design, and no likelihood."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from glmkit._util import limits
from glmkit._util.arrays import Array
from glmkit.errors import GlmkitError, LimitError, refuse_unknown
from glmkit.families.base import ExponentialFamily
from glmkit.inference.subject import Subject
from glmkit.linalg.basis import Basis
from glmkit.model import explain
from glmkit.model.build import announce
from glmkit.model.frame import ModelFrame, prepare
from glmkit.model.model import Model
from glmkit.model.options import Options
from glmkit.model.statistics import Facts
from glmkit.solvers.rank import find_rank


def dense_rows(dataset: ModelFrame, basis: Basis) -> tuple[Array, Array]:
    """The working columns and the response, whole."""
    if (cells := dataset.counts.used * basis.rank) > limits.DENSE_CELLS:
        raise LimitError(
            f"This method needs the design in full, and its {cells:,} cells are past the limit of "
            f"{limits.DENSE_CELLS:,}. Use fewer rows or levels."
        )
    blocks = dataset.rows.sum(lambda rows: [(basis.to_sparse(rows.matrix).toarray(), rows.y)])
    matrix, y = map(np.concatenate, zip(*blocks, strict=True))
    return matrix, y


@dataclass(frozen=True)
class Dense:
    dataset: ModelFrame
    options: Options
    basis: Basis
    aliases: dict[int, Any]
    #: The root mean square of each column.
    sizes: Array
    matrix: Array
    y: Array

    @classmethod
    def of(
        cls,
        formula: str,
        data: Any,
        family: ExponentialFamily,
        given: dict[str, Any],
        drop_aliased: bool = True,
    ) -> "Dense":
        refuse_unknown(
            given, ["reference", "missing", "env", *["event"] * (family._outcome == "binary")]
        )
        options = Options(family, **given)
        dataset = prepare(formula, data, family, replace(options.request, labelled=True))
        design = dataset.spec.design
        if not dataset.table.in_memory:
            raise GlmkitError(
                "Only gk.glm runs on Dask. Pass a sample: data.sample(frac=0.01).compute()."
            )
        if design.offsets or dataset.spec.response.parts or not design.names:
            raise GlmkitError(
                "This model needs at least one term, and takes no offset() or cbind()."
            )
        rank = find_rank(dataset.rows, design.basis) if drop_aliased else None
        basis, sizes = (
            (rank.basis, rank.sizes) if rank else (design.basis, np.ones(len(design.names)))
        )
        return cls(
            dataset,
            options,
            basis,
            rank.aliases if rank else {},
            sizes,
            *dense_rows(dataset, basis),
        )

    def subject(
        self,
        method: str,
        coef: Array,
        computed: dict[str, Any],
        *,
        covariance: Array | None = None,
        shortfall: str | None = None,
    ) -> Subject:
        dataset, family = self.dataset, self.dataset.family
        df = dataset.counts.nobs - len(coef)
        spread = np.zeros((0, 0)) if covariance is None else covariance
        model = Model(
            dataset.spec,
            family,
            family.default_link,
            self.basis.to_design(coef),
            self.basis,
            spread,
            self.aliases,
            df=df,
        )
        notes = {
            "convergence": shortfall,
            "aliasing": explain.aliasing(model) if self.aliases else None,
        }
        facts = Facts(
            counts=dataset.counts,
            status="exhausted" if shortfall else "converged",
            history=(),
            covariance="none" if covariance is None else "kernel",
            clusters=None,
            method=method,
            firth=False,
            n_coef=len(coef),
            n_params=len(coef),
            df_resid=df,
            notes={kind: note for kind, note in notes.items() if note},
            computed=computed,
        )
        announce(facts)
        return Subject(model, facts, dataset, call=self.options)
