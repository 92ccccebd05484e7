"""A fit on a few of a design's columns, whose cost does not depend on how many others there are."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import sparse

from glmkit._util.arrays import Array
from glmkit.linalg.basis import Basis
from glmkit.linalg.rows import Rows
from glmkit.linalg.stack import Stack
from glmkit.solvers.rank import Rank
from glmkit.solvers.solve import Problem, Solution, solve
from glmkit.solvers.stopping import Control


def solve_on(problem: Problem, columns: Mapping[str, Array]) -> Solution:
    """With only these design columns of each part, but in terms of the whole designs."""
    needed, bases, picks = {}, {}, {}
    for part, basis in problem.bases.items():
        needed[part], bases[part] = basis.restricted(columns[part])
        picks[part] = basis.select(columns[part])
    rows = problem.rows.map(partial(_selected, needed))
    small = solve(replace(problem, rows=rows, bases=bases), Control())

    fitted = small.objective.stack
    widened = {part: _widened(fitted.bases[part], pick) for part, pick in picks.items()}
    stack = Stack(fitted.predictors, {**fitted.bases, **widened})
    ranks = {part: widened_rank(small.ranks[part], pick) for part, pick in picks.items()}
    direction = small.direction
    if direction is not None:
        direction = Stack(fitted.predictors, {**fitted.design.bases, **picks}).to_design(direction)
    return replace(
        small,
        objective=replace(small.objective, rows=problem.rows, stack=stack),
        ranks={**small.ranks, **ranks},
        direction=direction,
        rivals=(),
    )


def _selected(needed: Mapping[str, Array], rows: Rows) -> Rows:
    return replace(rows, matrices={p: rows.matrices[p].select(at) for p, at in needed.items()})


def _widened(basis: Basis, pick: Basis) -> Basis:
    transform = sparse.csc_array(pick.as_matrix @ basis.as_matrix)
    return replace(pick, transform=transform, mixed=basis.mixed)


def widened_rank(rank: Rank, pick: Basis) -> Rank:
    """The rank of the columns that `pick` selects, in terms of the whole design."""
    own = pick.own_columns
    aliases = {int(own[j]): sparse.csc_array(pick.as_matrix @ v) for j, v in rank.aliases.items()}
    sizes = np.asarray(pick.to_design(rank.design_sizes))
    return replace(rank, basis=_widened(rank.basis, pick), design_sizes=sizes, aliases=aliases)
