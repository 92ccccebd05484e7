"""What statsmodels can check of a model with random effects or smooths, and what it finds."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from glmkit._util.arrays import Array
from glmkit.crosscheck.mixed import Estimates, LinearMixed
from glmkit.crosscheck.raw import RawRows
from glmkit.crosscheck.reference import NoSuchModel
from glmkit.crosscheck.smooth import smooth_reference
from glmkit.errors import joined
from glmkit.inference.random_effects import parameters
from glmkit.likelihoods.tweedie import POWER
from glmkit.linalg.rows import MAIN
from glmkit.model.model import Model
from glmkit.model.state import FitState

# Variances are found by a search on differences, and the likelihood is flat around them.
_TOLERANCE = 1e-4
# A criterion has no natural 0, so only its absolute error means anything.
_SAME_CRITERION = 1e-5


class Outcome(NamedTuple):
    status: str
    message: str
    frame: pd.DataFrame


def require_counterpart(model: Model) -> None:
    if model.has_parts or POWER in model.constants:
        what = "random effects" if model.spec.groupings else "smooths"
        raise NoSuchModel(f"{what} in a model with several parts")
    if model.spec.groupings and not model.likelihood.is_linear:
        raise NoSuchModel(
            "a marginal likelihood for this family and link. Its MixedLM is Gaussian, and its "
            "Bayesian mixed GLMs have priors, so they estimate something else"
        )
    if model.is_separated:
        raise NoSuchModel("infinite estimates, which separation calls for")


def marginal_outcome(fit: FitState, rows: RawRows) -> Outcome:
    return _linear(fit, rows) if fit.model.likelihood.is_linear else _at_our_smoothness(fit, rows)


def _linear(fit: FitState, rows: RawRows) -> Outcome:
    reference, model = LinearMixed(rows, fit.is_restricted), fit.model
    theirs = reference.estimates(reference.search())
    frame = _side_by_side(fit, rows, theirs)
    name = "restricted likelihood" if fit.is_restricted else "likelihood"
    if frame["agrees"].all():
        message = (
            f"statsmodels agrees to 4 digits on every quantity. The {name} of its MixedLM was "
            "maximised from the raw rows and a start of its own, and the criterion is −2 times its "
            "log. Standard errors take the variances as known."
        )
        return Outcome("agrees", message, frame)
    # Only now are our variances used, to tell a poor search there from a fault here.
    random = [] if model.random is None else [c / model.scale for c in model.random.covariances]
    curves = [np.full((1, 1), deviation**2) for deviation in _deviations(fit)]
    at_ours = reference.estimates(reference.roots_of([*random, *curves]))
    found, there = (each.statistics["criterion"] for each in (theirs, at_ours))
    if there < found + _SAME_CRITERION and _side_by_side(fit, rows, at_ours)["agrees"].all():
        reason = (
            f"it stopped at a criterion of {found:.9g}, and glmkit's variances give it {there:.9g}"
            if there < found - _SAME_CRITERION
            else f"it found other variances with the same criterion, {found:.9g}"
        )
        message = (
            f"statsmodels did not settle on a better or the same answer: {reason}. At glmkit's "
            "variances it agrees on every quantity, but that does not confirm the variances."
        )
        return Outcome("failed", message, frame)
    message = _differing(fit, frame)
    if found < there - _SAME_CRITERION:
        message += f" Its variances fit better: the criterion is {found:.9g} against {there:.9g}."
    return Outcome("differs", message, frame)


def _at_our_smoothness(fit: FitState, rows: RawRows) -> Outcome:
    model = fit.model
    frame = _side_by_side(
        fit, rows, smooth_reference(rows, model.family, model.link, _deviations(fit))
    )
    taken = "The smoothness of each curve"
    if model.likelihood.family.needs_shape:
        taken += f", like {model.family.shape_name},"
    taken += (
        " was taken from glmkit and is not checked, since statsmodels cannot choose it by REML."
    )
    if not frame["agrees"].all():
        return Outcome("differs", f"{_differing(fit, frame)} {taken}", frame)
    message = (
        "At glmkit's smoothness, statsmodels' penalised likelihood on patsy's splines, from the "
        "raw rows and its own start, agrees to 4 digits on every quantity."
    )
    return Outcome("agrees", f"{message} {taken}", frame)


def _differing(fit: FitState, frame: pd.DataFrame) -> str:
    differing = joined(dict.fromkeys(frame.index[~frame["agrees"]].get_level_values(0)))
    ours = "" if fit.converged else " glmkit did not converge."
    return f"statsmodels differs in: {differing}.{ours}"


def _deviations(fit: FitState) -> list[float]:
    """Of each curve's wiggles, in units of the √φ that the criterion chose."""
    found = fit.marginal
    assert found is not None
    unit = np.exp(found.coef[-1] / 2) if fit.model.likelihood.uses_pearson else 1.0
    roots = found.peak.mode.roots[len(found.effects.components) :]
    return [abs(root.item()) / unit for root in roots]


def _readings(model: Model) -> tuple[list[str], Array, int]:
    """The plain coefficients and then each curve at its knots, and how many are coefficients."""
    design, own = model.spec.design, model.stack.bases[MAIN].own_columns
    units = np.eye(len(design.names))
    plain = np.setdiff1d(own, [at for curve in design.curves for at in curve.columns])
    names, weights = [design.names[at] for at in plain], [units[plain]]
    for curve in design.curves:
        state = design.scope.states[design.factors[curve.term[0]].expression.node.key]
        names += [f"{curve.name} at knot {at + 1}" for at in range(len(state["knots"]))]
        weights.append(np.array(state["values"]) @ units[curve.columns])
    return names, np.vstack(weights)[:, own], len(plain)


def _side_by_side(fit: FitState, raw: RawRows, theirs: Estimates) -> pd.DataFrame:
    model, own = fit.model, fit.model.stack.bases[MAIN].own_columns
    names, weights, plain = _readings(model)
    values = weights @ model.estimates[own], weights @ theirs.params
    squares = model.reported_covariance()[np.ix_(own, own)], theirs.covariance
    errors = [np.sqrt(np.abs(((weights @ each) * weights).sum(axis=1))) for each in squares]
    # A cyclic curve may be 0 with no error at all, so it is measured against the mean row's error.
    noise, centre = errors[0].copy(), raw.matrices[MAIN].mean(axis=0)
    noise[plain:] += np.sqrt(abs(centre @ theirs.covariance @ centre))
    rows = []
    for at, name in enumerate(names):
        kinds = ("coefficient", "standard error") if at < plain else ("curve", "error of curve")
        for kind, (ours, other) in zip(kinds, (values, errors), strict=True):
            rows.append((kind, name, ours[at], other[at], max(abs(ours[at]), noise[at])))
    curves = zip(model.spec.design.curves, model.smoothness, theirs.effective_df, strict=True)
    for curve, smoothness, other in curves:
        lines = np.isin(curve.columns, own).sum() - len(curve.wiggles)
        ours = smoothness.effective_df
        rows.append(("edf", curve.name, ours, lines + other, max(ours, 1.0)))
    rows += _variances(fit, theirs)
    for name, other in theirs.statistics.items():
        ours = np.sqrt(model.scale) if name == "residual sd" else fit.statistic(name)
        size = _SAME_CRITERION / _TOLERANCE if name == "criterion" else ours
        rows.append((name, "", ours, other, size))
    frame = pd.DataFrame(rows, columns=["quantity", "term", "glmkit", "statsmodels", "size"])
    frame["agrees"] = (frame["glmkit"] - frame["statsmodels"]).abs() <= _TOLERANCE * frame.pop(
        "size"
    )
    order = np.argsort(pd.factorize(frame["quantity"])[0], kind="stable")
    return frame.iloc[order].set_index(["quantity", "term"])


def _variances(fit: FitState, theirs: Estimates) -> list[tuple[str, str, float, float, float]]:
    """Variances and covariances, which unlike correlations have a value on the boundary too."""
    if (random := fit.model.random) is None:
        return []
    rows = []
    for each in parameters(fit.model):
        i, j = each.columns[0], each.columns[-1]
        ours, other = random.covariances[each.component], theirs.covariances[each.component]
        sizes = ours.diagonal() + theirs.resolutions[each.component]
        name = f"{each.group}: {each.name.partition('(')[2][:-1]}"
        kind = "variance" if i == j else "covariance"
        rows.append((kind, name, ours[i, j], other[i, j], np.sqrt(sizes[i] * sizes[j])))
    return rows
