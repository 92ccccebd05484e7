"""Poisson regression with exposure: coronary deaths of British doctors."""

from pathlib import Path

import glmkit as gk

fit = gk.glm(
    "deaths ~ smoker + age", gk.datasets.load("doctors"), family="poisson", exposure="person_years"
)
fit.report(
    Path(__file__).with_suffix(".html"),
    title="Smoking and coronary deaths among British doctors",
    labels={
        "deaths": "coronary deaths",
        "smoker": "Smoker",
        "age": "Age",
        "person_years": "person-years",
    },
)
