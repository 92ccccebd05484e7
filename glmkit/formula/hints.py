"""What to write in place of the functions and the bars that other programs' formulas have."""

from collections.abc import Collection, Sequence

from glmkit.errors import FormulaError, nearest
from glmkit.formula.tokens import Token, error_at
from glmkit.formula.transforms import TRANSFORMS

_ADVICE = {
    "pspline lo": "For a penalised smooth, write s(x).",
    "ti t2": "A smooth is of one variable. Write s(x) + s(z), or s(x, by=z).",
    "lspline lsp": "For a linear spline, write bs(x, knots=c(1, 2), degree=1).",
    "pol polym polynomial": "Write poly(x, 2).",
    "lag lead shift diff L d cumsum rank rollmean": (
        "It depends on other rows, so make a column first, as with pandas' shift()."
    ),
    "ln": "Write log(x).",
    "logp1 ln1p": "Write log1p(x).",
    "logit": "Write qlogis(x).",
    "expit invlogit sigmoid logistic": "Write plogis(x).",
    "probit": "Write qnorm(x).",
    "ceil": "Write ceiling(x).",
    "pow power square": "Write I(x^2).",
    "minimum maximum clip clamp": "Write pmin(x, 1), pmax(x, 0) or np.clip(x, 0, 1).",
    "if_else fifelse case_when where": "Write ifelse(test, yes, no).",
    "between": "Write I(a <= x & x <= b).",
    "isin": "Write I(x %in% c(1, 2)).",
    "isna isnull": "Write is.na(x).",
    "fillna coalesce replace_na": "Write impute(x) for its median, or impute(x, 0).",
    "fct_explicit_na fct_na_value_to_level": "Write addNA(g).",
    "fct_lump fct_lump_n fct_lump_min": "Write lump(g, 5), or lump(g, min=30).",
    "i as.character as_factor str Categorical catg": "Write factor(x).",
    "ordered as.ordered": "Write factor(x, ordered=TRUE).",
    "fct_relevel": 'Write relevel(x, ref="level").',
    "interaction paste paste0": "Cross the factors, as in a:b.",
    "qcut ntile cut2": "Write cut(x, quantile(x), include.lowest=TRUE).",
    "zscore standardise normalize": "Write scale(x).",
    "std": "Write sd(x), which keeps its value for new rows.",
    "sum prod rowSums rowMeans": "Across columns, write I(a + b). Else make a column first.",
    "var": "Write sd(x)^2.",
    "range": "Write c(min(x), max(x)).",
    "float int as.double": "Write as.numeric(x) or as.integer(x).",
    "as.Date to_datetime": 'Write days(date), or compare with text, as in date > "2024-01-31".',
    "wday dayofweek weekdays": "Write weekday(date), in which Monday is 1.",
    "cluster": 'Pass cluster="column".',
    "weights trials exposure": "It is an option of glm(), not a term.",
    "strata": "Write factor(x), which gives each stratum an intercept.",
    "Surv": "There are no survival models.",
}
_WORDS = {word: advice for words, advice in _ADVICE.items() for word in words.split()}


def function_hint(name: str, known: Collection[str]) -> str:
    """Advice on a function that is not allowed. Meaning goes before spelling."""
    bare = name.rpartition("::")[2]
    last = bare.rpartition(".")[2]
    for word in (bare, last):
        if word in _WORDS:
            return f" {_WORDS[word]}"
    if last in TRANSFORMS:
        return f" Write {last}(x), which keeps its value for new rows."
    return nearest(bare if bare in known else last, known)


def bar_error(formula: str, tokens: Sequence[Token], at: int) -> FormulaError:
    """For a bar, at this position among the tokens of a right side, that absorbs no factors."""
    bar = tokens[at]
    advice = other_uses_of_bar(formula[: bar.start], formula[bar.end :])
    return error_at(
        formula,
        bar.span,
        f"After a single bar come factors to absorb, as in y ~ x | firm + year. {advice} A random "
        "effect goes in brackets, as in (1 | g).",
    )


def other_uses_of_bar(before: str, after: str) -> str:
    """What pscl and betareg mean by a bar, in glmkit's terms."""
    second = f"~ {after.strip() or 'z'}"
    part = repr(second) if '"' in second else f'"{second}"'
    return (
        f"For a second part, keep {before.strip()} as the formula, and pass dispersion={part} for "
        f"betareg's precision, or zero_inflation={part} or hurdle={part} for pscl's zeros."
    )
