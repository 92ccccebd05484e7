"""Generalized variance inflation factors (Fox and Monette)."""

import numpy as np
import pandas as pd
from scipy import sparse

from glmkit._util.arrays import Array
from glmkit.errors import GlmkitError
from glmkit.inference.leverage import observation_derivatives
from glmkit.linalg.rows import MAIN, Rows
from glmkit.linalg.stack import Products
from glmkit.model.state import FitState
from glmkit.tables.table import Table


def vif(fit: FitState, part: str = MAIN) -> Table:
    """For the terms of one part, from the model-based covariance."""
    model, design = fit.model, fit.model.spec.designs[part]
    model.require_errors("Variance inflation")
    rows = [row for section in model.sections.each if section.part == part for row in section.rows]
    if not design.has_intercept or np.isinf(model.estimates[rows]).any():
        raise GlmkitError(
            "Variance inflation needs a model with an intercept and finite estimates."
        )
    inverse = model.covariance
    if fit.is_robust or model.absorbed is not None or not model.dispersion > 0:
        inverse = fit.solved("vif()").inverse_information()
    basis, count = model.stack.bases[part], len(model.stack.members[part])
    own = np.tile(basis.own_columns, count)
    # A wiggle that the penalty holds at 0 has no variance to inflate.
    slopes = np.flatnonzero((own > 0) & (inverse.diagonal()[model.stack.span(part)] != 0))
    # The intercept is in no later working column's way, so dropping it commutes with the basis.
    square = sparse.csr_array(basis.as_matrix)[basis.own_columns]
    transform = sparse.csr_array(sparse.block_diag([square] * count))[slopes][:, slopes]
    places = model.stack.span(part).start + slopes
    covariance = inverse[np.ix_(places, places)]
    if model.absorbed is None:
        information = _scaled_inverse(covariance)
    else:
        information = _before_absorbing(fit)[np.ix_(slopes, slopes)]
    undo = np.linalg.inv(transform.toarray()) if basis.mixed else None
    found = {}
    for term in design.ordered_terms:
        if len(at := np.flatnonzero(np.isin(own[slopes], design.layout.spans[term]))):
            # GVIF = det(the term's covariance) × det(its own information).
            spread = transform[at] @ (transform[at] @ covariance).T
            alone = (
                information[np.ix_(at, at)]
                if undo is None
                else undo[:, at].T @ information @ undo[:, at]
            )
            log = np.linalg.slogdet(spread)[1] + np.linalg.slogdet(alone)[1]
            df: float = len(at)
            if design.is_smooth(term):
                curves = zip(design.curves, model.smoothness, strict=True)
                df = max(sum(each.effective_df for c, each in curves if c.term == term), 1.0)
            found[":".join(term)] = (np.exp(log), df, np.exp(log / (2 * df)))
    frame = pd.DataFrame(list(found.values()), list(found), ["gvif", "df", "se_inflation"])
    notes = [
        "se_inflation is gvif^(1/(2·df)): how many times wider collinearity makes the intervals."
    ]
    if design.curves:
        notes.append("A smooth's df is its effective degrees of freedom, and at least 1.")
    if model.absorbed is not None:
        notes.append("The absorbed factors count among the other predictors.")
    if len(model.spec.designs) > 1:
        notes.append(f"These are the terms of the {part} part.")
    return fit.table(frame, notes)


def _before_absorbing(fit: FitState) -> Array:
    """XᵀWX of the working columns, which are centred already."""
    stack = fit.model.stack.only([MAIN])

    def block(rows: Rows) -> Products:
        weights = rows.copies * observation_derivatives(fit.model, rows).weights[0, 0]
        return stack.products(stack.prepare(rows.matrices), {(0, 0): weights})

    return stack.square(fit.rows("vif()").rows.sum(block))


def _scaled_inverse(covariance: Array) -> Array:
    scale = 1 / np.sqrt(covariance.diagonal())
    return np.asarray(np.linalg.inv(covariance * scale * scale[:, None]) * scale * scale[:, None])
