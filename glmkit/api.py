"""`glm`, `glm_fit` and `load`: the three ways to a fit."""

from collections.abc import Mapping
from typing import Any

from glmkit._util.arrays import quiet
from glmkit._util.atomic import PathLike
from glmkit.errors import GlmkitError, refuse_unknown, require_choice
from glmkit.model.arrays import check_intercept, with_response
from glmkit.model.options import Options
from glmkit.results.base import Results
from glmkit.results.fit import Fit, fit_formula
from glmkit.results.halfspace import Halfspace, Perceptron
from glmkit.results.median import MedianFit

_BY_METHOD: dict[str, type[Results]] = {
    "perceptron": Perceptron,
    "separator": Halfspace,
    "soft_separator": Halfspace,
    "lad": MedianFit,
}


def glm(formula: str, data: Any, family: Any = "gaussian", **options: Any) -> Fit:
    """Fit a generalized linear model.

    Parameters
    ----------
    formula : str
        In R's or patsy's syntax, such as "y ~ s(age) + race * smoke + (1 | clinic)".
    data : frame, mapping or path
        A pandas, polars or Dask frame, an Arrow table, a mapping of columns, or a file.
    family : str or ExponentialFamily
    link : str or Link, optional
    dispersion : str, optional
        A formula such as "~ z" for the log of φ, θ or the precision.
    zero_inflation, hurdle : str, optional
        A formula for the logit of a structural zero, or of any zero.
    weights, freq_weights, offset, exposure, trials, cluster : str, Series or array, optional
        A column's name, a value for each row, or a Series, which is aligned on the data's index
        if it has one. A list of clusters, such as ["firm", "year"], gives multiway errors.
    sampling_weights, strata : str, Series or array, optional
        A survey's design, with `cluster` for its primary sampling units.
    event : label, optional
        Which of two labels is the success. By default True, or the second in order.
    reference : mapping or "largest", optional
        {column: level}; or for each factor, the level with the most exposure, weight or rows.
    missing : {"drop", "raise"}
    cov : {"HC0", "HC1", "HC2", "HC3"}, optional
    firth : bool
        Mean bias reduction, which gives finite estimates under separation.
    penalty : {"lasso", "ridge", "elastic_net"} or ElasticNet, optional
        Shrink the coefficients, by a strength that cross-validation chooses.
    reml : bool, optional
        With random effects: whether to use the restricted likelihood. By default a Gaussian model
        does, and the others do not.
    method : {"irls", "gradient", "sgd"}
    step, batch_size, shuffle, seed : optional
        For the gradient methods. `seed` also draws a penalty's folds.
    start, max_iter, tol : optional
    env : mapping, optional
        Functions and constants of your own, for the formula.
    progress : bool, optional
        By default, long work shows progress on a terminal.

    Examples
    --------
    >>> import glmkit as gk
    >>> doctors = gk.datasets.load("doctors")
    >>> fit = gk.glm("deaths ~ age + smoker", doctors, "poisson", exposure="person_years")
    >>> print(f"{fit.table(exponentiate=True).estimate['smoker[T.yes]']:.3f}")
    1.426
    """
    refuse_unknown(options, Options.names())
    return fit_formula(formula, data, Options(family, **options))


def glm_fit(
    X: Any, y: Any, family: Any = "gaussian", *, intercept: bool = True, **options: Any
) -> Fit:
    """Fit a generalized linear model to arrays, with no formula.

    Parameters
    ----------
    X : array or frame
        A column for each predictor. An array's columns are named x1, x2 and so on.
    y : array, Series or frame
        The response. Several columns are what `cbind` would give.
    family : str or ExponentialFamily
    intercept : bool
    **options
        As in `glm`.

    Examples
    --------
    >>> import glmkit as gk
    >>> fit = gk.glm_fit([[0], [1], [2]], [3, 6, 12], "poisson")
    >>> fit.params.round(3).to_dict(), fit.predict([[3]]).round(3).tolist()
    ({'Intercept': 1.099, 'x1': 0.693}, [24.0])
    """
    refuse_unknown(options, Options.names())
    require_choice("intercept", intercept, (False, True))
    source, response = with_response(X, y)
    if intercept:
        check_intercept(source)
    formula = f"{response} ~ ." if intercept else f"{response} ~ . - 1"
    return fit_formula(formula, source, Options(family, **options), takes_arrays=True)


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
    from glmkit.saving import document
    from glmkit.saving.decode import decode
    from glmkit.saving.rows import with_rows

    try:
        state = decode(document.read(path), env or {})
        kind = _BY_METHOD.get(state.method, Fit)
        kind(state).summary()  # which reads every field, and so finds one of the wrong type
    except GlmkitError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        raise GlmkitError(
            f"'{path}' is not a valid saved model ({type(error).__name__}: {error})."
        ) from None
    return kind(state if data is None else with_rows(state, data))
