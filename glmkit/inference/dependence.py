"""What clusters and sampling weights do to the noise of a diagnostic."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from glmkit._util.arrays import Array
from glmkit.inference.clusters import cluster_ways, row_clusters
from glmkit.linalg.rows import Rows
from glmkit.model.frame import ModelFrame
from glmkit.model.model import Model


@dataclass(frozen=True)
class Dependence:
    """Of rows in memory. Strata are ignored, which can only overstate the noise."""

    copies: Array
    #: Each row's sampling weight, or 1. It is one draw counted so many times, not so many draws.
    sampled: Array
    #: For each way of clustering, each row's cluster.
    clusters: tuple[Array, ...]

    @classmethod
    def of(cls, model: Model, frame: ModelFrame) -> "Dependence":
        ways = cluster_ways(replace(model, spec=frame.spec)).values()

        def block(rows: Rows) -> list[tuple[Array, ...]]:
            sampled = rows.copies if is_sampled(frame) else rows.ones()
            return [(rows.copies, sampled, *(row_clusters(way, rows) for way in ways))]

        copies, sampled, *keys = map(np.concatenate, zip(*frame.rows.sum(block), strict=True))
        return cls(copies, sampled, tuple(pd.factorize(each)[0] for each in keys))

    def take(self, rows: Array) -> "Dependence":
        clusters = tuple(each[rows] for each in self.clusters)
        return Dependence(self.copies[rows], self.sampled[rows], clusters)

    def variance(self, variances: Array, residuals: Array) -> float:
        """Of copies·residuals: the rows' own `variances`, and what the rows of a cluster share."""
        squares = self.copies * self.sampled
        total = squares @ variances
        for codes in self.clusters:
            centred = residuals - np.average(residuals, weights=self.copies)
            totals = np.bincount(codes, self.copies * centred)
            total += max(totals @ totals - squares @ centred**2, 0.0)
        return float(total)


def is_sampled(frame: ModelFrame) -> bool:
    """Whether the rows' copies are sampling weights."""
    return "sampling_weights" in frame.spec.roles


def design_effect(frame: ModelFrame) -> float:
    """Kish's: how many times unequal sampling weights inflate a variance."""
    if not is_sampled(frame):
        return 1.0
    squares, total = frame.rows.sum(lambda rows: (rows.copies @ rows.copies, rows.copies.sum()))
    return float(squares / total)
