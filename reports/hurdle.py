"""Hurdle model: whether people see a doctor at all, and how often if they do."""

from pathlib import Path

import glmkit as gk

fit = gk.glm(
    "visits ~ coinsurance + health + diseases",
    gk.datasets.load("visits"),
    family="negative_binomial",
    hurdle="~ coinsurance + deductible + diseases",
)
fit.report(Path(__file__).with_suffix(".html"), title="Does cost sharing keep people away?")
