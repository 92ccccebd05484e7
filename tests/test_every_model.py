"""Every model crossed with everything that follows a fit: it works, or is refused with a reason."""

import re

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from models_of_mixed import MODELS, every_family, fit_to
from numpy.testing import assert_allclose

import glmkit as gk
from glmkit.cli import main

METHODS = {
    "table": lambda fit, data: fit.table(),
    "ratios": lambda fit, data: fit.table(exponentiate=True),
    "cov_params": lambda fit, data: fit.cov_params(),
    "model_matrix": lambda fit, data: fit.model_matrix(data),
    "predict": lambda fit, data: fit.predict(data),
    "link": lambda fit, data: fit.predict(data, "link", "confidence"),
    "confidence": lambda fit, data: fit.predict(data, interval="confidence"),
    "prediction": lambda fit, data: fit.predict(interval="prediction"),
    "simulate": lambda fit, data: fit.simulate(2, seed=1),
    "anova": lambda fit, data: fit.anova(1),
    "drop1": lambda fit, data: fit.drop1(),
    "marginal_effects": lambda fit, data: fit.marginal_effects(),
    "contrasts": lambda fit, data: fit.contrasts("g", adjust="holm"),
    "effect": lambda fit, data: fit.effect("x", by="g"),
    **{
        f"{kind} residuals": lambda fit, data, kind=kind: fit.residuals(kind)
        for kind in ("deviance", "pearson", "response", "working", "quantile")
    },
    "influence": lambda fit, data: fit.influence(),
    "vif": lambda fit, data: fit.vif(),
    "loss": lambda fit, data: fit.loss("squared", data),
    "lift": lambda fit, data: fit.lift(data),
    "history": lambda fit, data: fit.history,
    "statistics": lambda fit, data: [fit.deviance, fit.null_deviance, fit.df_resid],
}
CLASSES = ("multinomial", "dirichlet")
CLUSTERED_EFFECTS = "poisson+absorbed"
REFUSED = {
    "ratios": (("gaussian", "bernoulli", "cauchit"), "not a ratio"),
    "link": ((CLUSTERED_EFFECTS,), "no robust interval"),
    "confidence": ((CLUSTERED_EFFECTS,), "no robust interval"),
    "prediction": (
        ("quasi", "ordinal", *CLASSES, CLUSTERED_EFFECTS),
        "only a mean|no single range|no robust interval",
    ),
    "simulate": (("quasi",), "only a mean"),
    "contrasts": (("quasibinomial",), "not a predictor"),
    "effect": (("quasibinomial",), "not a predictor"),
    "working residuals": (("ordinal", "hurdle", "zero_inflation"), "several linear predictors"),
    "quantile residuals": (("quasi", *CLASSES), "only a mean|no order"),
    "lift": (("ordinal", *CLASSES), "one mean per row"),
}


def is_refused(method, family):
    words = REFUSED.get(method, [()])[0]
    has_ratios = ("inverse_gaussian", "bernoulli+survey")
    name = re.sub("|".join(map(re.escape, has_ratios)), "", str(family))
    return any(word in name for word in words)


def numbers(answer):
    """A smooth's row has only a test, the other rows have no edf, and a random term has no F."""
    if "f_p_value" in getattr(answer, "columns", ()):
        is_fixed = ~answer.index.str.contains("|", regex=False)
        return np.append(answer[is_fixed], answer[["df", "statistic", "p_value"]])
    if "edf" not in getattr(answer, "columns", ()):
        return np.asarray(answer, dtype=float)
    plain, curves = answer[answer.edf.isna()], answer[answer.edf.notna()]
    plain = plain[~plain.index.astype(str).str.contains("|", regex=False)]
    return np.append(plain.drop(columns="edf"), curves[["edf", "statistic", "p_value"]])


@every_family
def test_every_method_works_or_says_why_not(mixed, family):
    fit = fit_to(mixed, family)
    for method, call in METHODS.items():
        if is_refused(method, family):
            with pytest.raises(gk.GlmkitError, match=REFUSED[method][1]):
                call(fit, mixed)
        else:
            assert np.isfinite(numbers(call(fit, mixed))).all(), method
    assert set(fit.check().columns) == {"finding", "severity", "evidence", "remedy"}


@every_family
def test_marginal_effects_are_the_change_in_the_mean_prediction(mixed, family):
    fit = fit_to(mixed, family)
    options = MODELS[family][1]
    counts = mixed.get(options.get("freq_weights", options.get("sampling_weights")))
    counts = mixed["count"] + mixed.spread if family == "binomial" else counts
    # Under a curved link, an average allows for what is not known of each level's own effect.
    own = str(family).startswith("gaussian") or "(1 |" not in MODELS[family][0]
    up, down = (fit.predict(mixed.assign(x=mixed.x + by), random=own) for by in (1e-5, -1e-5))
    expected = np.average(up - down, axis=0, weights=counts) / 2e-5
    assert_allclose(fit.marginal_effects("x", random=own).estimate, expected, rtol=1e-6)


@every_family
def test_the_command_and_dask_give_the_librarys_fit(mixed, family, tmp_path):
    formula, options = MODELS[family]
    fit = fit_to(mixed, family)
    lazy = fit_to(dd.from_pandas(mixed, 2), family)
    assert_allclose(lazy.table(), fit.table(), rtol=1e-6, atol=1e-9)
    mixed.to_parquet(rows := tmp_path / "rows.parquet")
    flags = [
        f"--{name.replace('_', '-')}={value}"
        for name, values in options.items()
        for value in np.atleast_1d(values)
    ]
    name = family.partition("+")[0] if isinstance(family, str) else "tweedie"
    flags += [f"--family={name}", *([] if isinstance(family, str) else ["--power=1.4"])]
    saved, scored = tmp_path / "model.json", tmp_path / "scored.parquet"
    for arguments in (
        ["fit", rows, formula, *flags, "--no-crosscheck", "--save", saved],
        ["predict", saved, rows, "-o", scored],
    ):
        result = CliRunner().invoke(main, list(map(str, arguments)))
        assert result.exit_code == 0, result.output
    predicted = pd.read_parquet(scored).filter(like="prediction")
    assert_allclose(predicted, pd.DataFrame(fit.predict(mixed)), rtol=1e-9)
