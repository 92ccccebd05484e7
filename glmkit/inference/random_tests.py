"""Tests that a variance is 0, which is on the edge of its range."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from glmkit._util import progress
from glmkit.formula.random import Grouping, Varying
from glmkit.inference.refits import as_fitted, with_spec
from glmkit.model.spec import ModelSpec
from glmkit.model.state import FitState

# Two log-likelihoods this close are of one model.
_NO_GAIN = 1e-8


class Simpler(NamedTuple):
    """The model without one random term, or without one term of its left side."""

    name: str
    spec: ModelSpec
    #: How many variances it lacks.
    variances: int


def boundary_tail(statistic: float, df: float) -> float:
    """Half the time, a parameter on the boundary adds nothing.

    With several there, this is an upper bound (Kodde and Palm, Econometrica 54, 1986).
    """
    without = special.chdtrc(df - 1, statistic) if df > 1 else float(statistic < _NO_GAIN)
    return float((special.chdtrc(df, statistic) + without) / 2)


def random_term_tests(fit: FitState, unrestricted: FitState | None) -> tuple[pd.DataFrame, str]:
    """With a note. The tests keep the fit's own criterion, and `unrestricted` gives the AICs."""
    whole, rows, simpler = as_fitted(fit), {}, list(_simpler_models(fit.model.spec))
    for name, spec, _ in progress.counting("Testing random terms", simpler):
        smaller = with_spec(fit, spec)
        df = whole.n_params - smaller.n_params
        statistic = float(np.maximum(smaller.criterion - whole.criterion, 0.0))
        rows[name] = {"df": df, "statistic": statistic, "p_value": boundary_tail(statistic, df)}
        if unrestricted is not None:
            smaller = smaller if unrestricted is fit else with_spec(unrestricted, spec)
            rows[name]["aic"] = smaller.criterion + 2 * smaller.n_params
    kind = "restricted (REML) likelihood" if fit.is_restricted else "likelihood"
    note = f"A random term has a boundary test of the ratio of the {kind}s."
    if any(each.variances > 1 for each in simpler):
        note += " Where it has several variances, the p-value is an upper bound."
    return pd.DataFrame.from_dict(rows, orient="index"), note


def _simpler_models(spec: ModelSpec) -> Iterator[Simpler]:
    for grouping in spec.groupings:
        others = [each for each in spec.groupings if each is not grouping]
        for at in range(len(grouping.terms)):
            for name, left in _simpler_terms(grouping, at):
                terms = (*grouping.terms[:at], *left, *grouping.terms[at + 1 :])
                smaller = Grouping(grouping.groups, terms)
                kept = sorted([*others, smaller] if terms else others, key=lambda each: -each.size)
                if lost := len(grouping.names) - len(smaller.names):
                    yield Simpler(name, replace(spec, groupings=tuple(kept)), lost)


def _simpler_terms(grouping: Grouping, at: int) -> Iterator[tuple[str, list[Varying]]]:
    """An intercept stays as long as a slope is correlated with it."""
    (design, is_correlated), text = grouping.terms[at], grouping.texts[at]
    if len(design.terms) == 1:
        yield text, []
        return
    for term in design.terms:
        if not (is_correlated and any(set(term) < set(other) for other in design.terms)):
            rest = design.with_terms([other for other in design.terms if other != term])
            # Independent effects of a factor that is coded afresh are not a special case of these.
            if is_correlated or set(rest.names) <= set(design.names):
                yield f"{':'.join(term) or 'Intercept'} in {text}", [Varying(rest, is_correlated)]
