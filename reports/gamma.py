"""Gamma regression: Engel's law, that food spending grows more slowly than income."""

from pathlib import Path

import glmkit as gk

fit = gk.glm("food ~ log(income)", gk.datasets.load("engel"), family="gamma", link="log")
fit.report(
    Path(__file__).with_suffix(".html"),
    title="Food spending of Belgian households, 1857",
    labels={"food": "food spending", "income": "Income (francs)"},
)
