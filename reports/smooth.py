"""Additive model: voters' household income, as a smooth curve in their age."""

from pathlib import Path

import glmkit as gk

fit = gk.glm("income_band ~ party + s(age, by=party)", gk.datasets.load("election"))
fit.report(
    Path(__file__).with_suffix(".html"),
    title="Household income, by age and party",
    labels={"income_band": "income band", "age": "Age", "party": "Party"},
)
