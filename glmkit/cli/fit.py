"""`glmkit fit`."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import click
import pandas as pd

import glmkit as gk
from glmkit.cli import inputs
from glmkit.cli.console import echo
from glmkit.data.files import STANDARD_INPUT
from glmkit.errors import GlmkitError, require_choice
from glmkit.families import FAMILIES
from glmkit.links import LINKS
from glmkit.model.model import WHY_NO_ERRORS
from glmkit.model.penalty import as_penalty
from glmkit.model.roles import CLUSTERS
from glmkit.results.base import WaldResults
from glmkit.tables.paper import Paper
from glmkit.tables.table import Table, noted

_MODELS: dict[str, Callable[..., Any]] = {
    "glm": gk.glm,
    "perceptron": gk.perceptron,
    "separator": gk.linear_separator,
    "lad": gk.lad,
}
_SHOWN = (
    "exponentiate",
    "ci",
    "anova",
    "drop1",
    "wald_test",
    "marginal_effects",
    "contrasts",
    "by",
    "adjust",
    "effect",
    "vif",
    "check",
    "compare",
)
_OF_SCORES = ("test", "cross_validate", "unseen")
_OF_PENALTY = ("strength", "l1_ratio", "unpenalized", "no_standardize", "folds", "rule")
_ON_ERRORS = ("ci", "anova", "drop1", "wald_test", "adjust", "vif")
_FOR_ALL = ("event", "reference", "missing")
_OWN = {"perceptron": ("learning_rate", "max_updates"), "separator": ("soft",), "lad": ()}
_SHARED_WITH_GLM = {"perceptron": ("shuffle", "seed")}
#: For these flags False is a choice, and None is the default.
_ON_OR_OFF = ("reml", "shuffle")
_EXPORTS = {
    ".csv": "to_csv",
    ".md": "to_markdown",
    ".tex": "to_latex",
    ".docx": "to_docx",
    ".xlsx": "to_excel",
    ".html": "to_html",
}
_PLAIN_BY_DEFAULT = (".csv", ".md", ".tex")


@click.command()
@click.argument("data")
@click.argument("formula")
@click.option(
    "--model",
    type=click.Choice(list(_MODELS)),
    default="glm",
    help="A GLM, or another linear predictor.",
)
@click.option("-f", "--family", help=f"{', '.join(FAMILIES)}. Default: gaussian.")
@click.option("--link", help=f"{', '.join(list(LINKS)[:-1])}. Default: the family's.")
@click.option("--power", type=float, help="Hold the Tweedie power fixed, between 1 and 2.")
@click.option("--theta", type=float, help="Hold the negative binomial's theta fixed.")
@click.option("--dispersion", metavar="FORMULA", help="Predictors of the dispersion, as '~ x'.")
@click.option("--zero-inflation", metavar="FORMULA", help="Predictors of extra zeros, as '~ x'.")
@click.option("--hurdle", metavar="FORMULA", help="Predictors of zero against more, as '~ x'.")
@click.option("--weights", metavar="COLUMN", help="Precision weights.")
@click.option("--freq-weights", metavar="COLUMN", help="How many times each row counts.")
@click.option("--offset", metavar="COLUMN", help="Added to the linear predictor.")
@click.option("--exposure", metavar="COLUMN", help="Time or size at risk; its log is the offset.")
@click.option("--trials", metavar="COLUMN", help="The trials behind each count of successes.")
@click.option("--event", metavar="LABEL", help="Which of two labels is the success.")
@click.option(
    "--reference",
    metavar="COLUMN=LEVEL",
    multiple=True,
    help="A factor's reference level; or 'largest', for the largest level of every factor.",
)
@click.option(
    "--missing", type=click.Choice(["drop", "raise"]), help="What to do with incomplete rows."
)
@click.option("--cov", metavar="HC0|HC1|HC2|HC3", help="Robust standard errors.")
@click.option(
    "--cluster",
    metavar="COLUMN",
    multiple=True,
    help="Cluster-robust standard errors. Repeat it to cluster in several ways.",
)
@click.option("--sampling-weights", metavar="COLUMN", help="A survey's weights.")
@click.option("--strata", metavar="COLUMN", help="A survey's strata.")
@click.option(
    "--reml/--no-reml",
    default=None,
    help="Estimate the variances of random effects by REML. Default: for a Gaussian response.",
)
@click.option("--firth", is_flag=True, help="Bias reduction; finite estimates under separation.")
@click.option("--penalty", metavar="lasso|ridge|elastic_net", help="Shrink the coefficients.")
@click.option(
    "--strength",
    type=float,
    multiple=True,
    help="The penalty's strength. Among several, or by default 100, cross-validation chooses.",
)
@click.option("--l1-ratio", type=float, help="The lasso's share of an elastic net. Default: 0.5.")
@click.option("--unpenalized", metavar="TERM", multiple=True, help="A term to leave free.")
@click.option("--no-standardize", is_flag=True, help="Penalise the columns on their own scales.")
@click.option("--folds", metavar="COUNT|COLUMN", help="For choosing the strength. Default: 10.")
@click.option("--rule", metavar="min|1se", help="Which strength to choose. Default: min.")
@click.option("--method", metavar="irls|gradient|sgd", help="How to fit. Default: irls.")
@click.option("--step", type=float, help="The step of a gradient method.")
@click.option("--batch-size", type=int, help="Rows in each step of sgd.")
@click.option(
    "--shuffle/--no-shuffle",
    default=None,
    help="Take the rows in a random order. Default: on for sgd, and off for the perceptron.",
)
@click.option("--seed", type=int, help="For shuffling, and for any folds.")
@click.option("--max-iter", type=int, help="The most iterations.")
@click.option("--tol", type=float, help="The step below which the fit has converged.")
@click.option("--learning-rate", type=float, help="For the perceptron.")
@click.option("--max-updates", type=int, help="The perceptron's cap.")
@click.option("--soft", is_flag=True, help="Let the separator minimise its violations.")
@click.option("--exponentiate", is_flag=True, help="Also print odds or rate ratios.")
@click.option("--ci", type=click.Choice(["wald", "profile"]), help="Also print these intervals.")
@click.option(
    "--anova",
    type=click.IntRange(1, 3),
    is_flag=False,
    flag_value=2,
    metavar="[TYPE]",
    help="Test each term; type 2 by default.",
)
@click.option("--drop1", is_flag=True, help="Test dropping each term.")
@click.option(
    "--wald-test", metavar="HYPOTHESIS", multiple=True, help="Test a hypothesis, such as 'x1 = x2'."
)
@click.option("--marginal-effects", is_flag=True, help="Print average marginal effects.")
@click.option(
    "--contrasts", metavar="FACTOR", multiple=True, help="Compare a factor's levels in pairs."
)
@click.option(
    "--effect", metavar="VARIABLE", multiple=True, help="Print predictions along a variable."
)
@click.option("--by", metavar="VARIABLE", help="Split --contrasts and --effect by this variable.")
@click.option(
    "--adjust", metavar="holm|bonferroni|tukey|fdr", help="Adjust --contrasts for multiplicity."
)
@click.option("--vif", is_flag=True, help="Print variance inflation factors.")
@click.option("--check", is_flag=True, help="Print findings, with remedies.")
@click.option(
    "--compare",
    metavar="FORMULA",
    multiple=True,
    help="Compare with another formula, such as '. ~ . + x'.",
)
@click.option(
    "--test", metavar="DATA", help="Held-out rows to score, also for --compare and --report."
)
@click.option(
    "--cross-validate",
    metavar="COUNT|COLUMN",
    help="Fit the model again without each of these folds, and score it there.",
)
@click.option(
    "--unseen",
    type=click.Choice(["error", "reference", "nan"]),
    help="What to do with a new level in the rows of --test or --cross-validate.",
)
@click.option(
    "--crosscheck/--no-crosscheck",
    default=True,
    help="Check the fit against statsmodels. Default: on.",
)
@click.option(
    "--table",
    metavar="FILE",
    help="Write the coefficient table as .csv, .md, .tex, .docx, .xlsx or .html.",
)
@click.option(
    "--table-style",
    type=click.Choice(["plain", "interval", "error"]),
    help="One row for each coefficient, or a table for a paper with intervals or errors. "
    "Default: plain for .csv, .md and .tex, and otherwise interval.",
)
@click.option("--report", metavar="FILE", help="Write an HTML report.")
@click.option("--title", help="The title of the report, and of a table for a paper.")
@click.option(
    "--label",
    metavar="COLUMN=TEXT",
    multiple=True,
    help="Words for a column in the report, and in a table for a paper.",
)
@click.option("--save", metavar="FILE", help="Save the model as JSON, for 'glmkit predict'.")
@click.option("--scheduler", metavar="ADDRESS", help="Fit Parquet data on this Dask cluster.")
@inputs.file_options
def fit(
    data: str, formula: str, model: str, scheduler: str | None, crosscheck: bool, **options: Any
) -> None:
    """Fit FORMULA to DATA, and print the coefficient table.

    DATA is a CSV, TSV, Parquet or xlsx file, or the name of a bundled data set. A Parquet folder
    or a quoted pattern is fitted through Dask, and need not fit in memory.

    \b
    glmkit fit election "vote ~ party + age" --family bernoulli --exponentiate --report vote.html
    glmkit fit iris "species ~ petal_length" --family multinomial
    glmkit fit grunfeld "invest ~ value | firm + year" --cluster firm
    glmkit fit engel "food ~ income" --model lad
    """
    reading = inputs.take_file_options(options)
    given = {
        name: value
        for name, value in options.items()
        if value is not None and value != () and (value is not False or name in _ON_OR_OFF)
    }
    shown = {name: given.pop(name) for name in _SHOWN if name in given}
    outputs: dict[str, Any] = {
        name: given.pop(name)
        for name in ("table", "table_style", "report", "title", "label", "save", *_OF_SCORES)
        if name in given
    }
    _check_flags(model, given, shown, outputs, data)
    seed = given.get("seed", 0)
    is_piped = outputs.get("test") == STANDARD_INPUT
    with inputs.cluster(scheduler):
        if "test" in outputs:
            outputs["test"] = inputs.resolve(outputs["test"], reading)
        result = _MODELS[model](
            formula, inputs.resolve(data, reading, scheduler is not None), **_arguments(given)
        )
        compared = cache(lambda: [result, *map(result.refit, shown["compare"])])
        # Files come first, since whoever reads the output may stop at any line.
        try:
            table = _table(result, shown)
            if _is_for_paper(outputs):
                fits = compared() if "compare" in shown else [result]
                _write(result, _paper_table(fits, shown, outputs), outputs)
            else:
                _write(result, table, outputs)
        except GlmkitError:
            echo(str(result))  # the fit may have taken long, and is not at fault
            raise
        if is_piped and "report" in outputs:  # a pipe is read once, and the report has the scores
            del outputs["test"]
        judged = _judged(result, compared if "compare" in shown else None, outputs, seed)
        sections = chain(_sections(result, table, shown), judged)
        for text in _printed(result, sections, crosscheck):
            if not echo(text):
                break


def _check_flags(
    model: str, given: dict[str, Any], shown: dict[str, Any], outputs: dict[str, Any], data: str
) -> None:
    others = {name for names in _OWN.values() for name in names}
    own = (*_FOR_ALL, *_OWN.get(model, ()), *_SHARED_WITH_GLM.get(model, ()))
    for name in (*given, *shown):
        if name in others if model == "glm" else name not in own:
            raise GlmkitError(f"--{name.replace('_', '-')} does not apply to --model {model}.")
    needs = {
        "table_style": ["table"],
        "unseen": ["test", "cross_validate"],
        "by": ["contrasts", "effect"],
        "adjust": ["contrasts"],
    }
    for name, wanted in needs.items():
        if name in (outputs | shown) and not set(wanted) & set(outputs | shown):
            flags = " or --".join(wanted).replace("_", "-")
            raise GlmkitError(f"--{name.replace('_', '-')} goes with --{flags}.")
    if "penalty" in given and (refused := [name for name in _ON_ERRORS if name in shown]):
        flag = refused[0].replace("_", "-")
        raise GlmkitError(f"--{flag} does not go with --penalty. {WHY_NO_ERRORS}")
    if "table" in outputs:
        _check_table(outputs)
    for name in ("title", "label"):
        if name in outputs and "report" not in outputs and not _is_for_paper(outputs):
            raise GlmkitError(
                f"--{name} goes with --report, or with a --table whose --table-style is "
                "interval or error."
            )
    for name in {"table", "report", "save"} & set(outputs):
        if Path(outputs[name]).resolve() == Path(data).resolve():
            raise GlmkitError(f"--{name} would overwrite the data, '{data}'. Give another name.")


def _suffix(outputs: dict[str, Any]) -> str:
    return Path(outputs["table"]).suffix.lower()


def _is_for_paper(outputs: dict[str, Any]) -> bool:
    if "table_style" in outputs:
        return bool(outputs["table_style"] != "plain")
    return "table" in outputs and _suffix(outputs) not in _PLAIN_BY_DEFAULT


def _check_table(outputs: dict[str, Any]) -> None:
    require_choice("table format", _suffix(outputs), _EXPORTS)
    if not hasattr(Paper if _is_for_paper(outputs) else Table, _EXPORTS[_suffix(outputs)]):
        raise GlmkitError(
            f"--table-style {outputs['table_style']} cannot be written as {_suffix(outputs)}. "
            "Leave it out, or use .xlsx."
        )


def _paper_table(fits: list[Any], shown: dict[str, Any], outputs: dict[str, Any]) -> Paper:
    return gk.regression_table(
        *fits,
        exponentiate=shown.get("exponentiate", False),
        labels=_pairs("label", outputs.get("label", ())),
        uncertainty=outputs.get("table_style", "interval"),
        ci=shown.get("ci", "wald"),
        title=outputs.get("title"),
    )


def _pairs(flag: str, texts: tuple[str, ...]) -> dict[str, str]:
    if not all("=" in text for text in texts):
        raise GlmkitError(f"--{flag} takes the form column=value.")
    return dict(text.split("=", 1) for text in texts)


def _arguments(given: dict[str, Any]) -> dict[str, Any]:
    arguments, family = dict(given), given.get("family", "").lower()
    if "reference" in given:
        arguments["reference"] = _reference(given["reference"])
    if "cluster" in given:
        ways = list(dict.fromkeys(given["cluster"]))
        if len(ways) > len(CLUSTERS):
            raise GlmkitError(f"--cluster takes at most {len(CLUSTERS)} columns, not {len(ways)}.")
        arguments["cluster"] = ways if len(ways) > 1 else ways[0]
    for flag, name in (("power", "tweedie"), ("theta", "negative_binomial")):
        if flag in given and family != name:
            raise GlmkitError(f"--{flag} goes with --family {name}.")
        if flag in given:
            arguments["family"] = FAMILIES[name](arguments.pop(flag))  # type: ignore[call-arg]
    details = {name: arguments.pop(name) for name in _OF_PENALTY if name in given}
    if details:
        arguments["penalty"] = _penalty(given.get("penalty"), details)
    return arguments


def _reference(texts: tuple[str, ...]) -> str | dict[str, str]:
    if "largest" not in texts:
        return _pairs("reference", texts)
    if set(texts) != {"largest"}:
        raise GlmkitError(
            "--reference largest goes with no other --reference. To except a factor, write "
            "relevel(g, 'level') in the formula."
        )
    return "largest"


def _penalty(name: str | None, details: dict[str, Any]) -> gk.ElasticNet:
    if (named := as_penalty(name)) is None:
        raise GlmkitError(f"--{next(iter(details)).replace('_', '-')} goes with --penalty.")
    if "l1_ratio" in details and name != "elastic_net":
        raise GlmkitError("--l1-ratio goes with --penalty elastic_net.")
    if "folds" in details:
        details["folds"] = _count_or_column(details["folds"])
    standardize = not details.pop("no_standardize", False)
    return replace(named, standardize=standardize, **details)


def _count_or_column(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def _table(result: Any, shown: dict[str, Any]) -> Any:
    if isinstance(result, gk.Fit):
        return result.table(shown.get("exponentiate", False), shown.get("ci", "wald"))
    return result.table()


def _printed(result: Any, sections: Iterator[tuple[str, Any]], crosscheck: bool) -> Iterator[str]:
    """The output, each part worked out only when the one before it has been read."""
    yield str(result)
    for title, section in sections:
        yield f"\n{title}\n{section!r}"
    if crosscheck and isinstance(result, WaldResults):
        outcome = result.crosscheck()
        yield f"\n{outcome!r}" if len(outcome.table) <= 60 else f"\nCross-check: {outcome.message}"


def _sections(result: Any, table: Any, shown: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    if "exponentiate" in shown or "ci" in shown:
        intervals = ", with intervals" if "lower" in table else ""
        yield f"{table.attrs['scale'].capitalize()}{intervals}", table
    if "anova" in shown:
        yield "Term tests", result.anova(shown["anova"])
    for hypothesis in shown.get("wald_test", ()):
        yield "Hypothesis", result.wald_test(hypothesis)
    for factor in shown.get("contrasts", ()):
        ratios = shown.get("exponentiate", False)
        yield (
            f"Contrasts of {factor}",
            result.contrasts(
                factor, shown.get("by"), adjust=shown.get("adjust"), exponentiate=ratios
            ),
        )
    for variable in shown.get("effect", ()):
        yield f"Effect of {variable}", result.effect(variable, shown.get("by"))
    titles = {
        "drop1": "Dropping terms",
        "marginal_effects": "Marginal effects",
        "vif": "Collinearity",
        "check": "Findings",
    }
    yield from ((title, getattr(result, name)()) for name, title in titles.items() if name in shown)


def _judged(
    result: Any, compared: Callable[[], list[Any]] | None, outputs: dict[str, Any], seed: int
) -> Iterator[tuple[str, Any]]:
    test = outputs.get("test")
    unseen = {"unseen": outputs["unseen"]} if "unseen" in outputs else {}
    if compared is not None:
        yield "Comparison", gk.compare(*compared(), test=test, **unseen)
    elif test is not None:
        yield "Held-out scores", noted(result.score(test, **unseen).to_frame("score"))
    if "cross_validate" in outputs:
        given = _count_or_column(outputs["cross_validate"])
        folds = result.cross_validate(given, seed=seed, **unseen)
        # A fold with no score leaves the mean without one, rather than flattering it.
        mean = folds.mean(skipna=False).to_frame("mean").T
        table = pd.concat([folds, mean]).rename_axis("fold")
        yield "Cross-validation", noted(table, **folds.attrs)


def _write(result: Any, table: Any, outputs: dict[str, Any]) -> None:
    if "table" in outputs:
        getattr(table, _EXPORTS[_suffix(outputs)])(outputs["table"])
    if "save" in outputs:
        result.save(outputs["save"])
    if "report" in outputs:
        result.report(
            outputs["report"],
            title=outputs.get("title"),
            labels=_pairs("label", outputs.get("label", ())),
            test=outputs.get("test"),
            unseen=outputs.get("unseen", "error"),
        )
    for name in ("table", "save", "report"):
        if name in outputs:
            echo(f"Wrote {outputs[name]}", err=True)
