"""Survey: smoking in a simulated sample of towns, with strata and sampling weights."""

from pathlib import Path

import numpy as np
import pandas as pd

import glmkit as gk

# Ten towns from each of four regions, and 40 people from each town. Small regions are oversampled.
rng = np.random.default_rng(1)
town = np.repeat(np.arange(40), 40)
region = town // 10
people = pd.DataFrame(
    {
        "town": town,
        "region": np.array(["north", "east", "south", "west"])[region],
        "weight": np.array([500, 1000, 2000, 4000])[region],
        "age": rng.integers(18, 80, len(town)),
        "degree": rng.choice(["no", "yes"], len(town), p=[0.65, 0.35]),
    }
)
log_odds = -0.02 * people.age - 0.7 * (people.degree == "yes") + rng.normal(0, 0.4, 40)[town]
people["smokes"] = np.where(rng.logistic(size=len(town)) < log_odds, "yes", "no")

fit = gk.glm(
    "smokes ~ age + degree",
    people,
    family="bernoulli",
    sampling_weights="weight",
    strata="region",
    cluster="town",
)
fit.report(
    Path(__file__).with_suffix(".html"),
    title="Smoking by age and education, in a simulated survey",
    labels={"age": "Age", "degree": "Has a degree"},
)
