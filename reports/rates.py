"""Rate model: claims of a simulated motor portfolio, with relativities and held-out scores."""

from pathlib import Path

import numpy as np
import pandas as pd

import glmkit as gk

AREAS = {"rural": 0.7, "town": 1, "city": 1.4}
AGES = {"18-24": 2, "25-39": 1.2, "40-59": 1, "60+": 0.9}
USES = {"private": 1, "business": 1.3}

rng = np.random.default_rng(1)
n = 60_000
policies = pd.DataFrame(
    {
        "years": rng.choice([0.1, 0.5, 1], n, p=[0.2, 0.3, 0.5]),
        "area": rng.choice(list(AREAS), n, p=[0.2, 0.5, 0.3]),
        "age": rng.choice(list(AGES), n, p=[0.1, 0.3, 0.4, 0.2]),
        "use": rng.choice(list(USES), n, p=[0.85, 0.15]),
    }
)
rate = 0.1 * policies.area.map(AREAS) * policies.age.map(AGES) * policies.use.map(USES)
policies["claims"] = rng.poisson(rate * policies.years)

fit = gk.glm(
    "claims ~ area + age + use",
    policies[:40_000],
    family="poisson",
    exposure="years",
    reference="largest",
)
fit.report(
    Path(__file__).with_suffix(".html"),
    title="Claim frequency in a simulated motor portfolio",
    labels={"area": "Area", "age": "Driver's age", "use": "Use", "years": "policy-years"},
    test=policies[40_000:],
)
