"""`load`: a saved model, with its rows again if they are given."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from glmkit._util.arrays import quiet
from glmkit._util.atomic import PathLike
from glmkit.errors import DataError, GlmkitError
from glmkit.families import as_family
from glmkit.inference.subject import Subject
from glmkit.linear.absolute import MedianFit
from glmkit.linear.halfspaces import Halfspace, Perceptron
from glmkit.model.build import build
from glmkit.model.frame import bind
from glmkit.model.training import Training
from glmkit.results.base import Predictor
from glmkit.results.fit import Fit
from glmkit.saving import document
from glmkit.saving.decode import decode

_LINEAR: dict[str, Callable[[Subject], Predictor]] = {
    "perceptron": Perceptron,
    "separator": Halfspace,
    "soft_separator": Halfspace,
    "lad": MedianFit,
}


@quiet
def load(path: PathLike, *, data: Any = None, env: Mapping[str, Any] | None = None) -> Any:
    """Open a model that `save` wrote. No code in the file is run.

    Parameters
    ----------
    path : str or path
    data : optional
        The rows that were fitted, for what needs them: residuals, term tests, a full report.
    env : mapping, optional
        Your own functions, constants, family or link that the model uses, by name.

    Examples
    --------
    >>> import glmkit as gk, pathlib, tempfile
    >>> path = pathlib.Path(tempfile.mkdtemp()) / "engel.json"
    >>> gk.glm("food ~ log(income)", gk.datasets.load("engel"), "gamma", link="log").save(path)
    >>> round(gk.load(path).predict({"income": [1000]})[0].item())
    644
    """
    saved = document.read(path)
    try:
        subject = decode(saved, env or {})
    except GlmkitError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise GlmkitError(
            f"'{path}' is not a valid saved model ({type(error).__name__}: {error})."
        ) from None
    kind = _LINEAR.get(subject.facts.method, Fit)
    return kind(subject if data is None else _with_rows(subject, data, kind))


def _with_rows(subject: Subject, data: Any, kind: Callable[[Subject], Predictor]) -> Subject:
    options, facts = subject.options(), subject.facts
    dataset = bind(subject.model.spec, as_family(options.family), data)
    whole = replace(subject, dataset=dataset)
    if kind is Fit:
        training = Training.of(dataset, options, subject.model.link)
        model, fresh = build(training)
        whole = Subject(model, fresh, dataset, training)
        same = np.allclose(
            model.estimates, subject.model.estimates, rtol=1e-6, atol=1e-9, equal_nan=True
        )
        same = same and np.isclose(
            whole.statistic("deviance"), facts.computed["deviance"], rtol=1e-8
        )
    else:
        name, loss = (
            ("mean_absolute_error", "absolute")
            if kind is MedianFit
            else ("training_error", "zero_one")
        )
        same = bool(np.isclose(kind(whole).loss(loss), facts.computed[name], rtol=1e-8))
    if not same or dataset.counts.nobs != facts.counts.nobs:
        raise DataError(
            f"These are not the {facts.counts.used:,} rows that the model was fitted on. For other "
            "rows, use predict(data), loss(kind, data) or refit(data=...)."
        )
    return whole
