"""A comparison of nested models: does smoking matter less with age?"""

from pathlib import Path

import glmkit as gk

base = gk.glm(
    "deaths ~ age", gk.datasets.load("doctors"), family="poisson", exposure="person_years"
)
fits = base, base.refit(". ~ . + smoker"), base.refit(". ~ . * smoker")
gk.compare(*fits, names=["Age", "Additive", "Crossed"]).report(
    Path(__file__).with_suffix(".html"), title="Does smoking matter less with age?"
)
