"""Logistic mixed model: the 1996 vote, with a random intercept for each band of income."""

from pathlib import Path

import glmkit as gk

fit = gk.glm(
    "vote ~ age + education + (1 | income_band)", gk.datasets.load("election"), family="bernoulli"
)
fit.report(
    Path(__file__).with_suffix(".html"),
    title="The 1996 vote by age, education and income",
    labels={"age": "Age", "education": "Education", "income_band": "Income band"},
)
