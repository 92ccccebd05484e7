"""`regression_table`, and the checks of its options."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from glmkit._util.arrays import quiet
from glmkit.errors import GlmkitError, listing, nearest, quote, require_alpha, require_choice
from glmkit.inference.coefficients import ratio_on_request
from glmkit.model.state import FitState
from glmkit.results.base import Results, state_of

if TYPE_CHECKING:
    from glmkit.tables.paper import Paper

_STARS = (0.05, 0.01, 0.001)
_MOST_DIGITS = 15
Names = str | Sequence[str]


@quiet
def regression_table(
    *fits: Results | Sequence[Results],
    names: Sequence[str] | None = None,
    exponentiate: bool | Sequence[bool] = False,
    labels: Mapping[Any, str] | None = None,
    keep: Names | None = None,
    drop: Names = (),
    collapse: Names = (),
    intercept: bool | None = None,
    uncertainty: str = "interval",
    p_values: bool | str | None = None,
    stars: bool | Sequence[float] = False,
    counts: bool | None = None,
    statistics: Names = (),
    ci: str = "wald",
    alpha: float = 0.05,
    digits: int | None = None,
    title: str | None = None,
    notes: Names = (),
) -> "Paper":
    """Fits side by side as a paper prints them, on any rows or responses.

    Parameters
    ----------
    *fits : model or list of models
        One for each column. The fits in a list share a column, as crude estimates do.
    names : sequence of str, optional
        The columns' headings.
    exponentiate : bool or sequence of bool
        Show odds, rate or other ratios: in every column, or in some.
    labels : mapping, optional
        The words for a column, a term, or a level given as (column, level).
    keep, drop : str or sequence of str
        The terms to show, in this order, or to leave out. A column stands for all its terms.
    collapse : str or sequence of str
        The terms to show as one row, as a spline is.
    intercept : bool, optional
        Show intercepts and thresholds. By default, not with `keep`, nor among ratios alone.
    uncertainty : {"interval", "error"}
        An interval beside each estimate, or a standard error in brackets below it.
    p_values : bool or "term", optional
        "term" gives one for each term in place of one for each level. By default, with intervals.
    stars : bool or sequence of float
        True marks p < 0.05, 0.01 and 0.001. A sequence gives other cuts.
    counts : bool, optional
        Show the rows and events of each level. By default, with intervals.
    statistics : str or sequence of str
        More rows at the foot: "deviance", "llf", "aic", "bic" or "pseudo_r2".
    ci : {"wald", "profile"}
    alpha : float
    digits : int, optional
        The decimals of every estimate. By default, they suit its error.
    title : str, optional
    notes : str or sequence of str
        Your own, to follow the table's.

    Returns
    -------
    table
        It prints, and has `to_docx`, `to_excel`, `to_latex`, `to_html`, `to_markdown`,
        `to_frame` and `notes`.

    Examples
    --------
    >>> import glmkit as gk
    >>> doctors = gk.datasets.load("doctors")
    >>> fit = gk.glm("deaths ~ smoker + age", doctors, "poisson", exposure="person_years")
    >>> table = gk.regression_table(fit, exponentiate=True, keep="smoker")
    >>> table.to_frame().loc["yes"].tolist()
    ['5', '630', '142,247', '1.43', '1.15 to 1.76', '<0.001']
    """
    from glmkit.report.regression import foot, layout, panels
    from glmkit.report.regression.style import Style
    from glmkit.tables.paper import Paper

    columns = _columns(fits)
    headings = _headings(names, len(columns))
    ratios = _ratios(exponentiate, columns)
    states = [fit for column in columns for fit in column]
    require_choice("uncertainty", uncertainty, ("interval", "error"))
    require_choice("p_values", p_values, (True, False, "term", None))
    require_choice("counts", counts, (True, False, None))
    require_choice("intercept", intercept, (True, False, None))
    require_choice("interval method", ci, ("wald", "profile"))
    require_alpha(alpha)
    for name in (statistics := _texts("statistics", statistics)):
        require_choice("statistic", name, foot.STATISTICS)
    if digits is not None and (type(digits) is not int or not 0 <= digits <= _MOST_DIGITS):
        raise GlmkitError(f"digits must be a whole number from 0 to 15, not {quote(digits)}.")
    kept = None if keep is None else _terms("keep", keep, states)
    if intercept is None:
        intercept = not all(ratios) if kept is None else "Intercept" in kept
    style = Style(
        labels=_labels({} if labels is None else labels, states),
        keep=kept,
        drop=_terms("drop", drop, states),
        collapse=_terms("collapse", collapse, states),
        intercept=intercept,
        uncertainty=uncertainty,
        p_values=uncertainty == "interval" if p_values is None else p_values,
        stars=_stars(stars),
        counts=uncertainty == "interval" if counts is None else counts,
        statistics=statistics,
        ci=ci,
        alpha=alpha,
        digits=digits,
    )
    each = [panels.panel(*given, style) for given in zip(headings, columns, ratios, strict=True)]
    return Paper(layout.grid(each, style, str(title or ""), _texts("notes", notes)))


def _columns(fits: Sequence[Any]) -> list[list[FitState]]:
    lists = [list(own) if isinstance(own, list | tuple) else [own] for own in fits]
    if not lists or not all(lists):
        raise GlmkitError(
            "regression_table() needs a fit for each column, as in regression_table(a, b)."
        )
    if any(isinstance(own, Mapping) for own in fits):
        raise GlmkitError("For a mapping, use regression_table(*fits.values(), names=list(fits)).")
    return [list(map(state_of, own)) for own in lists]


def _headings(names: Any, count: int) -> list[str]:
    if names is None:
        return [f"({at + 1})" for at in range(count)] if count > 1 else [""]
    is_one = isinstance(names, str) or not isinstance(names, Iterable)
    texts = [" ".join(str(name).split()) for name in ([names] if is_one else names)]
    if len(texts) != count or len(set(filter(None, texts))) != count:
        raise GlmkitError(
            f"names must hold a different name for each of the {count} columns, but is "
            f"{quote(names)}. A list of fits is one column."
        )
    return texts


def _ratios(exponentiate: Any, columns: list[list[FitState]]) -> list[bool]:
    chosen = [exponentiate] * len(columns) if np.ndim(exponentiate) == 0 else list(exponentiate)
    if len(chosen) != len(columns) or not all(isinstance(x, bool | np.bool_) for x in chosen):
        raise GlmkitError(
            f"exponentiate must be True, False, or one of those for each of the {len(columns)} "
            f"columns, not {quote(exponentiate)}."
        )
    possible = [all(ratio_on_request(fit.model) for fit in column) for column in columns]
    for at, column in enumerate(columns):
        if chosen[at] and not possible[at]:
            remedy = f"Use exponentiate={possible}." if any(possible) else "Leave exponentiate out."
            raise GlmkitError(
                f"In column {at + 1}, exp(coefficient) is not a ratio of anything under the "
                f"{column[0].model.link.name} link. {remedy}"
            )
    return list(map(bool, chosen))


def _texts(option: str, given: Any) -> tuple[str, ...]:
    texts = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    if not all(isinstance(text, str) for text in texts):
        raise GlmkitError(f"{option} must be text or a list of texts, not {quote(given)}.")
    return texts


def _known(fits: list[FitState]) -> list[str]:
    from glmkit.report.regression.terms import term_names

    designs = [design for fit in fits for design in fit.model.spec.designs.values()]
    return sorted({name for d in designs for term in d.terms for name in term_names(d, term)})


def _terms(option: str, given: Any, fits: list[FitState]) -> tuple[str, ...]:
    names = _texts(option, given)
    known = _known(fits) if names else []
    for name in names:
        if name not in known:
            raise GlmkitError(
                f"{option} names {name!r}, which is neither a term nor a predictor of these fits."
                f"{nearest(name, known)} The choices are {listing(known, 20)}."
            )
    return names


def _labels(labels: Any, fits: list[FitState]) -> dict[Any, str]:
    from glmkit.report.naming import require_known

    if not isinstance(labels, Mapping) or any(isinstance(x, Mapping) for x in labels.values()):
        raise GlmkitError(
            "labels must map a column, a term or a (column, level) to words, such as "
            "{'smoke': 'Smoking', ('smoke', 1): 'Yes'}."
        )
    known = {*_known(fits), *(name for fit in fits for name in fit.model.spec.columns)}
    require_known(labels, fits, known)
    return {key: str(text) for key, text in labels.items()}


def _stars(stars: Any) -> tuple[float, ...]:
    if isinstance(stars, bool):
        return _STARS if stars else ()
    cuts = list(stars) if isinstance(stars, Iterable) else [stars]
    if not all(isinstance(cut, float) and 0 < cut < 1 for cut in cuts):
        raise GlmkitError(
            f"stars must be True, False or p-values such as [0.1, 0.05, 0.01], not {quote(stars)}."
        )
    return tuple(sorted(set(cuts), reverse=True))
