"""Generalized variance inflation factors (Fox and Monette)."""

import numpy as np
import pandas as pd
from scipy import sparse

from glmkit.errors import GlmkitError
from glmkit.inference.subject import Subject
from glmkit.tables.table import Table


def vif(fit: Subject) -> Table:
    model = fit.model
    if not model.design.has_intercept or model.direction is not None:
        raise GlmkitError(
            "Variance inflation needs a model with an intercept and finite estimates."
        )
    inverse, own, rank = fit.inverse_information, model.basis.own_columns, model.basis.rank
    transform = sparse.block_diag(
        [sparse.csr_array(model.basis.as_matrix)[own]] * model.classes, format="csr"
    )
    slopes = np.flatnonzero(np.arange(len(inverse)) % rank)
    # The intercept is in no later working column's way, so dropping it commutes with the basis.
    transform = transform[slopes][:, slopes]
    covariance = inverse[np.ix_(slopes, slopes)]
    scale = 1 / np.sqrt(covariance.diagonal())
    information = np.linalg.inv(covariance * scale * scale[:, None]) * scale * scale[:, None]
    undo = np.linalg.inv(transform.toarray()) if model.basis.mixed else None
    found = {}
    for term in model.design.ordered_terms:
        at = np.flatnonzero(np.isin(own[slopes % rank], model.design.layout.spans[term]))
        if len(at):
            # GVIF = det(the term's covariance) × det(its own information).
            spread = (transform[at] @ (transform[at] @ covariance).T).T
            alone = (
                information[np.ix_(at, at)]
                if undo is None
                else undo[:, at].T @ information @ undo[:, at]
            )
            log = np.linalg.slogdet(spread)[1] + np.linalg.slogdet(alone)[1]
            found[":".join(term)] = (np.exp(log), len(at), np.exp(log / (2 * len(at))))
    frame = pd.DataFrame(list(found.values()), list(found), ["gvif", "df", "se_inflation"])
    return fit.table(
        frame,
        ["se_inflation is gvif^(1/(2·df)): how many times wider collinearity makes the intervals."],
    )
