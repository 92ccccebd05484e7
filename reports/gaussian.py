"""Linear regression: ammonia lost from a nitric acid plant."""

from pathlib import Path

import glmkit as gk

fit = gk.glm("loss ~ air_flow + water_temp + acid", gk.datasets.load("stackloss"))
fit.report(
    Path(__file__).with_suffix(".html"),
    title="Ammonia lost from a nitric acid plant",
    labels={
        "loss": "stack loss",
        "air_flow": "Air flow",
        "water_temp": "Water temperature",
        "acid": "Acid concentration",
    },
)
