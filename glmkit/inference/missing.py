"""Whether the rows dropped for a missing predictor differ from those that were used."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import special

from glmkit._util.arrays import Array
from glmkit.data.keys import cluster_keys
from glmkit.errors import DataError, counted, joined, quote
from glmkit.formula.design import Design
from glmkit.inference.clusters import cluster_ways
from glmkit.inference.dependence import is_sampled
from glmkit.linalg.rows import MAIN, Rows
from glmkit.model.findings import Finding
from glmkit.model.folds import with_separated_rows
from glmkit.model.frame import ModelFrame, bind
from glmkit.model.roles import GROUPS
from glmkit.model.state import FitState

# Dropped rows differ if their mean is this many standard deviations from the others'.
_DIFFERENT = 0.1
_LEAST_DROPPED = 10


def telling_missing_values(fit: FitState, chance: float) -> list[Finding] | None:
    """Do the rows dropped for a missing predictor have another response than those used?"""
    frame, spec, response = fit.rows(), fit.model.spec, fit.model.response
    if not fit.counts.incomplete:
        return None
    frame = with_separated_rows(frame)
    read = (*spec.scope.inputs(response.expression), *spec.offset_variables)
    alone = Design(
        replace(spec.scope, columns=tuple(dict.fromkeys(read))), {}, (), spec.design.offsets
    )
    roles = {role: name for role, name in spec.roles.items() if role not in GROUPS}

    def without_predictors(*names: str) -> ModelFrame:
        """The rows that have the response and these columns, weighted on the fit's own scale."""
        own = replace(alone, scope=replace(alone.scope, columns=(*{*read, *names},)))
        bare = replace(spec, designs={MAIN: own}, roles=roles, groupings=(), absorbed=())
        found = bind(bare, frame.mean_model, frame.source)
        return replace(found, spec=replace(found.spec, weight_scale=frame.spec.weight_scale))

    def amounts(rows: Rows) -> tuple[Array, Array]:
        """The response, and the exposure or trials that it is of, with axes (class, row)."""
        y = frame.mean_model.modelled(rows.y).reshape(len(rows), -1).T
        exposure = np.exp(rows.offset(MAIN)) if fit.model.is_rate else rows.ones()
        return y * (rows.repeats / rows.copies), exposure * rows.repeats / rows.copies + 0 * y

    def moments(rows: Rows) -> Array:
        actual, size = amounts(rows)
        sampled = rows.copies if is_sampled(frame) else rows.ones()
        each = [np.ones_like(size) / sampled, actual, size, actual**2, actual * size, size**2]
        each.append(size * sampled)
        return np.asarray(np.array(each) @ rows.copies)

    def by_level(own: ModelFrame, names: tuple[str, ...], rate: Array) -> pd.DataFrame:
        """How far each level's total is above its due."""

        def block(rows: Rows) -> list[pd.DataFrame]:
            actual, size = amounts(rows)
            excess = pd.DataFrame(((actual - rate[:, None] * size) * rows.copies).T)
            keys = [cluster_keys(rows.origin.as_written(name)) for name in names]
            return [excess.groupby(keys).sum()]

        return pd.concat(own.rows.sum(block)).groupby(level=list(range(len(names)))).sum()

    try:
        everyone = without_predictors()
        whole, used = everyone.rows.sum(moments), frame.rows.sum(moments)
    except DataError:  # a dropped row has a response that the model cannot take
        return None
    dropped = whole - used
    _, actual, size, squares, products, sizes, _ = whole
    rate = actual / size
    variance = (squares - 2 * rate * products + rate**2 * sizes) / size
    rates = dropped[1] / dropped[2], used[1] / used[2]
    noise = variance * (dropped[-1] / dropped[2] ** 2 + used[-1] / used[2] ** 2)
    ways = [*cluster_ways(fit.model).values()]
    for groups in spec.every_group:
        ways.append(tuple(name for each in groups.expressions for name in spec.scope.inputs(each)))
    for way in dict.fromkeys(ways):  # a level's rows are alike, and may be dropped together
        labelled = without_predictors(*way)
        of_all, of_used = (by_level(each, way, rate) for each in (labelled, frame))
        of_used = of_used.reindex(of_all.index, fill_value=0.0)
        shares = (of_all - of_used) / dropped[2] - of_used / used[2]
        noise = np.maximum(noise, np.square(shares.to_numpy()).sum(axis=0))
    z = np.abs(rates[0] - rates[1]) / np.sqrt(noise)
    at = int(np.nan_to_num(z).argmax())
    is_large = abs(rates[0][at] - rates[1][at]) > _DIFFERENT * min(
        np.sqrt(variance[at]), abs(rate[at]) or np.inf
    )
    count = round(dropped[0, 0])
    if count >= _LEAST_DROPPED and z[at] > -special.ndtri(chance / 2 / len(z)) and is_large:
        form = ".0%" if response.is_classifier else ".3g"
        label = response.classes[at] if response.is_vector else response.event
        what = (
            f"the mean of {response.name}"
            if label is None
            else f"the share of {response.name} = {quote(label)}"
        )
        columns = joined(name for name in fit.counts.missing if name not in everyone.counts.missing)
        return [
            Finding(
                "missing values",
                "warning",
                f"In the {counted(count, 'row')} dropped for a missing {columns}, {what} "
                f"is {rates[0][at]:{form}}, against {rates[1][at]:{form}} in the rows used.",
                "The fit describes only the complete rows. To keep the others, write "
                "impute(x) + is.na(x) for a number, or addNA(g) for a factor.",
            )
        ]
    return []
