"""Logged columns, and the coefficients that are elasticities."""

from collections.abc import Mapping

import numpy as np

from glmkit.formula.expression import walk
from glmkit.formula.logs import logarithm, natural_log_of
from glmkit.formula.terms import Term
from glmkit.links import Identity, Log
from glmkit.model.model import Model
from glmkit.report.naming import term_label
from glmkit.tables.table import number


def is_logged(model: Model, column: str) -> bool:
    """Whether some term of the model reads the column through its logarithm."""
    nodes = (node for f in model.spec.factors.values() for node in walk(f.expression.node))
    return any(found[0] == column for found in map(logarithm, nodes) if found)


def elasticities(model: Model) -> dict[Term, str]:
    """The terms log(x) whose coefficient is d log(y) / d log(x), with their columns."""
    if model.has_parts or model.response.is_vector:
        return {}
    is_log_linear = natural_log_of(model.response.expression.node) is not None
    if not isinstance(model.link, Identity if is_log_linear else Log):
        return {}
    design, found = model.spec.design, dict[Term, str]()
    uses = [name for term in design.terms for name in design.inputs(term)]
    uses += [*model.spec.offset_variables, *model.spec.roles.values()]
    for term in design.terms:
        column = natural_log_of(design.factors[term[0]].expression.node) if term else None
        if len(term) == 1 and column and uses.count(column) == 1:
            found[term] = column
    return found


def elasticity_notes(model: Model, labels: Mapping[str, str]) -> list[str]:
    notes, design = [], model.spec.design
    name = natural_log_of(model.response.expression.node) or model.response.name
    is_risk = model.response.is_classifier or model.response.is_indicator
    outcome = "the risk" if is_risk else labels.get(name, name)
    for term, column in elasticities(model).items():
        (row,) = model.sections.each[0].rows_of(design.layout.spans[term])
        value = float(model.estimates[row])
        if np.isfinite(value) and value:
            notes.append(
                f"The coefficient of {term_label(design, term, labels)} is an elasticity: where "
                f"{labels.get(column, column)} is 1% higher, {outcome} is about "
                f"{number(abs(value), 3)}% {'higher' if value > 0 else 'lower'}."
            )
    return notes
