"""Negative binomial regression: doctor visits in the RAND Health Insurance Experiment."""

from pathlib import Path

import glmkit as gk

fit = gk.glm(
    "visits ~ coinsurance + health + ns(diseases, 2) * deductible",
    gk.datasets.load("visits"),
    family="negative_binomial",
)
fit.report(Path(__file__).with_suffix(".html"), title="Does cost sharing reduce doctor visits?")
